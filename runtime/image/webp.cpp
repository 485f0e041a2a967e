// WebP, through libwebp. An animation gives its first frame.
#include <webp/decode.h>
#include <webp/demux.h>

#include "runtime/image/decoder.h"

namespace ix {
namespace {

class WebpDecoder final : public ImageDecoder {
 public:
  explicit WebpDecoder(std::string_view bytes) {
    const WebPData data{reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()};
    WebPDemuxState state = WEBP_DEMUX_PARSE_ERROR;
    chunks_.reset(WebPDemuxPartial(&data, &state));
    if (state == WEBP_DEMUX_PARSE_ERROR) throw Failure("its chunks are invalid or cut short");
    if (state != WEBP_DEMUX_DONE) throw Failure(kTruncated);
  }

  [[nodiscard]] ImageSize stored_size() const override {
    return {static_cast<int>(WebPDemuxGetI(chunks_.get(), WEBP_FF_CANVAS_WIDTH)),
            static_cast<int>(WebPDemuxGetI(chunks_.get(), WEBP_FF_CANVAS_HEIGHT))};
  }

  [[nodiscard]] std::string_view exif() const override {
    WebPChunkIterator found;
    if (!WebPDemuxGetChunk(chunks_.get(), "EXIF", 1, &found)) return {};
    const std::string_view data(reinterpret_cast<const char*>(found.chunk.bytes), found.chunk.size);
    WebPDemuxReleaseChunkIterator(&found);
    return data;
  }

  // The demuxer has checked that the frame lies inside the canvas.
  void draw(Canvas& canvas) override {
    WebPIterator frame;
    if (!WebPDemuxGetFrame(chunks_.get(), 1, &frame)) throw Failure("it has no frame");
    const std::unique_ptr<WebPIterator, decltype(&WebPDemuxReleaseIterator)> release(&frame, WebPDemuxReleaseIterator);
    const size_t stride = 4 * frame.width;
    std::vector<uint8_t> rgba(stride * frame.height);
    if (!WebPDecodeRGBAInto(frame.fragment.bytes, frame.fragment.size, rgba.data(), rgba.size(), stride)) {
      throw Failure("its pixels are damaged");
    }
    for (int y = 0; y < frame.height; ++y) {
      canvas.put_rgba({frame.y_offset + y, frame.width, frame.x_offset}, &rgba[y * stride]);
    }
  }

 private:
  std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)> chunks_{nullptr, WebPDemuxDelete};
};

}  // namespace

std::unique_ptr<ImageDecoder> open_webp(std::string_view bytes) { return std::make_unique<WebpDecoder>(bytes); }

}  // namespace ix
