// PNG, through libpng. Like Pillow, it ignores gamma and colour profiles, and keeps the high byte of 16 bits.
#include <png.h>

#include <new>

#include "runtime/image/decoder.h"
#include "runtime/image/error_trap.h"

namespace ix {
namespace {

class PngDecoder final : public ImageDecoder {
 public:
  explicit PngDecoder(std::string_view bytes) : bytes_(bytes), unread_(bytes) {
    if (!reader_.info) throw std::bad_alloc();
    trap_.run([&] {
      png_structp png = reader_.png;
      png_set_error_fn(png, this, on_error, [](png_structp, const char*) {});
      png_set_read_fn(png, this, on_read);
      png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);  // ImageFile has its own, with a better message
      // All ancillary chunks but tRNS are skipped, whatever their size or their faults.
      png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
      png_set_chunk_malloc_max(png, 0);
      png_read_info(png, reader_.info);
    });
  }

  [[nodiscard]] ImageSize stored_size() const override {
    return {static_cast<int>(png_get_image_width(reader_.png, reader_.info)),
            static_cast<int>(png_get_image_height(reader_.png, reader_.info))};
  }

  // The chunk may follow the pixels, where libpng would reach it only by decoding them.
  [[nodiscard]] std::string_view exif() const override {
    constexpr size_t kSignatureBytes = 8, kFrameBytes = 12;  // a chunk's length, type and checksum
    for (std::string_view rest = bytes_.substr(kSignatureBytes); rest.size() >= kFrameBytes;) {
      const size_t length = png_get_uint_32(reinterpret_cast<const uint8_t*>(rest.data()));
      const std::string_view type = rest.substr(4, 4);
      if (length > rest.size() - kFrameBytes || type == "IEND") break;
      if (type == "eXIf") return rest.substr(8, length);
      rest.remove_prefix(kFrameBytes + length);
    }
    return {};
  }

  // What follows the last row is not read, so nothing there can fail.
  void draw(Canvas& canvas) override {
    const ImageSize size = stored_size();
    std::vector<uint8_t> row(4 * size.width);
    trap_.run([&] {
      png_structp png = reader_.png;
      png_set_expand(png);
      png_set_strip_16(png);
      png_set_gray_to_rgb(png);
      png_read_update_info(png, reader_.info);
      const auto read = [&](Canvas::Run run) {
        png_read_row(png, row.data(), nullptr);
        if (png_get_channels(png, reader_.info) == 4) {
          canvas.put_rgba(run, row.data());
        } else {
          canvas.put_rgb(run, row.data());
        }
      };
      if (png_get_interlace_type(png, reader_.info) == PNG_INTERLACE_NONE) {
        for (int y = 0; y < size.height; ++y) read({y, size.width});
        return;
      }
      for (int pass = 0; pass < PNG_INTERLACE_ADAM7_PASSES; ++pass) {
        const int count = PNG_PASS_COLS(size.width, pass);
        for (int y = PNG_PASS_START_ROW(pass); count > 0 && y < size.height; y += PNG_PASS_ROW_OFFSET(pass)) {
          read({y, count, PNG_PASS_START_COL(pass), PNG_PASS_COL_OFFSET(pass)});
        }
      }
    });
  }

 private:
  // A member, so that it is destroyed when the constructor fails too.
  struct Reader {
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, nullptr, nullptr);
    png_infop info = png_create_info_struct(png);

    ~Reader() { png_destroy_read_struct(&png, &info, nullptr); }
  };

  static void on_error(png_structp png, const char* reason) {
    static_cast<PngDecoder*>(png_get_error_ptr(png))->trap_.raise(reason);
  }

  static void on_read(png_structp png, uint8_t* to, size_t count) {
    std::string_view& unread = static_cast<PngDecoder*>(png_get_io_ptr(png))->unread_;
    if (count > unread.size()) png_error(png, kTruncated);
    unread.remove_prefix(unread.copy(reinterpret_cast<char*>(to), count));
  }

  std::string_view bytes_, unread_;
  ErrorTrap trap_;
  Reader reader_;
};

}  // namespace

std::unique_ptr<ImageDecoder> open_png(std::string_view bytes) { return std::make_unique<PngDecoder>(bytes); }

}  // namespace ix
