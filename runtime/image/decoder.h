// What ImageFile needs of each format's library.
#pragma once

#include <memory>
#include <string_view>

#include "core/error.h"
#include "runtime/image/canvas.h"

namespace ix {

// Its constructor reads the header, and allocates nothing for the pixels. The file's bytes must outlive it.
class ImageDecoder {
 public:
  // The library's reason, to which ImageFile adds the file's name and advice.
  struct Failure : Error {
    using Error::Error;
  };
  static constexpr const char* kTruncated = "the file ends early";

  ImageDecoder() = default;
  ImageDecoder(const ImageDecoder&) = delete;
  ImageDecoder& operator=(const ImageDecoder&) = delete;
  virtual ~ImageDecoder() = default;

  [[nodiscard]] virtual ImageSize stored_size() const = 0;
  [[nodiscard]] virtual std::string_view exif() const = 0;  // empty if there is none
  virtual void draw(Canvas& canvas) = 0;                    // once
};

std::unique_ptr<ImageDecoder> open_jpeg(std::string_view bytes);
std::unique_ptr<ImageDecoder> open_png(std::string_view bytes);
std::unique_ptr<ImageDecoder> open_webp(std::string_view bytes);

}  // namespace ix
