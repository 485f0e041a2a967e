// A picture as its file has it: JPEG, PNG or WebP. Only its header is read until an encoder needs the pixels, so a
// picture that the prefix cache knows is never decoded again.
#pragma once

#include <memory>
#include <string>

#include "runtime/image/image.h"

namespace ix {

// Decoded, that is 192 MB. Phones save 12 to 50 megapixels unless they are asked for more.
inline constexpr int64_t kMaxImagePixels = 64'000'000;
// JPEG's own limit. It bounds the buffers that hold a row, and the filters of a resize.
inline constexpr int kMaxImageSide = 65'535;

class ImageFile {
 public:
  // Fails if the header is damaged, is of another format, or states too many pixels. Errors start with `name`, such
  // as "cat.png" or "messages[0].content[1]".
  ImageFile(std::string bytes, std::string name);

  [[nodiscard]] const std::string& bytes() const { return bytes_; }
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const char* media_type() const { return media_type_; }  // such as "image/png"
  [[nodiscard]] ImageSize size() const { return size_; }                // of what decode() gives

  // Upright, as its EXIF orientation says, and on white where it is transparent. Fails if the file is damaged.
  [[nodiscard]] Image decode() const;

 private:
  std::string bytes_, name_;
  const char* media_type_ = "";
  ImageSize size_;
};

using SharedImage = std::shared_ptr<const ImageFile>;

}  // namespace ix
