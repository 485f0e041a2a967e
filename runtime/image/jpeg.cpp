// JPEG, through libjpeg-turbo.
#include <cstdio>  // jpeglib.h uses FILE without including it

// jerror.h numbers its messages by what jpeglib.h has configured.
#include <jpeglib.h>

#include <jerror.h>

#include "runtime/image/decoder.h"
#include "runtime/image/error_trap.h"

namespace ix {
namespace {

// Encoders write about ten. A scan can take a few bytes and still costs a pass over the whole picture.
constexpr int kMaxScans = 100;

class JpegDecoder final : public ImageDecoder {
 public:
  explicit JpegDecoder(std::string_view bytes) {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = on_error;
    errors_.emit_message = on_message;
    progress_.progress_monitor = on_progress;
    trap_.run([&] {
      jpeg_create_decompress(&jpeg_);
      jpeg_.progress = &progress_;
      jpeg_mem_src(&jpeg_, reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
      jpeg_save_markers(&jpeg_, JPEG_APP0 + 1, 0xffff);
      jpeg_read_header(&jpeg_, TRUE);
      may_lack_end_marker_ = !jpeg_has_multiple_scans(&jpeg_) && !jpeg_.arith_code;
    });
  }

  [[nodiscard]] ImageSize stored_size() const override {
    return {static_cast<int>(jpeg_.image_width), static_cast<int>(jpeg_.image_height)};
  }

  [[nodiscard]] std::string_view exif() const override {
    for (auto* marker = jpeg_.marker_list; marker; marker = marker->next) {
      const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (data.starts_with(kExifPrefix)) return data;
    }
    return {};
  }

  // What follows the last row is not read, so nothing there can fail.
  void draw(Canvas& canvas) override {
    const bool is_cmyk = jpeg_.out_color_space == JCS_CMYK;  // YCCK too
    if (!is_cmyk) jpeg_.out_color_space = JCS_RGB;
    const ImageSize size = stored_size();
    std::vector<uint8_t> pixels(4 * size.width);
    trap_.run([&] {
      jpeg_start_decompress(&jpeg_);
      uint8_t* row = pixels.data();
      for (int y = 0; y < size.height; ++y) {
        jpeg_read_scanlines(&jpeg_, &row, 1);
        if (is_cmyk) {
          canvas.put_inverted_cmyk({y, size.width}, row);
        } else {
          canvas.put_rgb({y, size.width}, row);
        }
      }
    });
  }

 private:
  // A member, so that it is destroyed when the constructor fails too.
  struct Decompressor : jpeg_decompress_struct {
    ~Decompressor() { jpeg_destroy_decompress(this); }
  };

  static JpegDecoder& owner(j_common_ptr jpeg) { return *static_cast<JpegDecoder*>(jpeg->client_data); }

  static void on_error(j_common_ptr jpeg) {
    char reason[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, reason);
    owner(jpeg).trap_.raise(owner(jpeg).is_past_end_ ? kTruncated : reason);
  }

  // After most warnings the library would go on with grey or shifted pixels.
  static void on_message(j_common_ptr jpeg, int level) {
    if (level >= 0) return;  // a trace
    switch (jpeg->err->msg_code) {
      case JWRN_ADOBE_XFORM:
      case JWRN_EXTRANEOUS_DATA:
      case JWRN_JFIF_MAJOR:
      case JWRN_NOT_SEQUENTIAL:
        return;
      case JWRN_JPEG_EOF:
        owner(jpeg).is_past_end_ = true;
        if (owner(jpeg).may_lack_end_marker_) return;
        [[fallthrough]];
      default:
        on_error(jpeg);
    }
  }

  static void on_progress(j_common_ptr jpeg) {
    if (owner(jpeg).jpeg_.input_scan_number > kMaxScans) owner(jpeg).trap_.raise("it has too many progressive scans");
  }

  ErrorTrap trap_;
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  Decompressor jpeg_{};
  bool may_lack_end_marker_ = false;  // a lone Huffman scan warns again if any of its own bits are missing
  bool is_past_end_ = false;
};

}  // namespace

std::unique_ptr<ImageDecoder> open_jpeg(std::string_view bytes) { return std::make_unique<JpegDecoder>(bytes); }

}  // namespace ix
