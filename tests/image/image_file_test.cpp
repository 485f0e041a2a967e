// What a picture's header alone decides, and the errors. tests/reference compares the pixels with Pillow's.
#include "runtime/image/image_file.h"

#include <gtest/gtest.h>

#include "core/error.h"

namespace ix::image_file_test {

using namespace std::string_literals;

// One grey component, and neither tables nor pixels.
std::string jpeg_header(int width, int height) {
  const auto big_endian = [](int value) {
    return std::string{static_cast<char>(value >> 8), static_cast<char>(value)};
  };
  return "\xff\xd8\xff\xc0\0\x0b\x08"s + big_endian(height) + big_endian(width) + "\1\1\x11\0"s +
         "\xff\xda\0\x08\1\1\0\0\x3f\0"s;
}

std::string error_of(const std::string& bytes) try {
  std::ignore = ImageFile(bytes, "cat").decode();
  return "";
} catch (const Error& error) {
  return error.what();
}

TEST(ImageFile, TheHeaderGivesTheSizeWithoutThePixels) {
  const ImageFile file(jpeg_header(8000, 8000), "cat");
  EXPECT_EQ(file.size().area(), kMaxImagePixels);
  EXPECT_STREQ(file.media_type(), "image/jpeg");
  EXPECT_TRUE(error_of(jpeg_header(30, 20)).starts_with("cat cannot be read as JPEG ("));
}

TEST(ImageFile, TooManyPixelsAreRefusedFromTheHeader) {
  EXPECT_THROW(ImageFile(jpeg_header(8000, 8001), "cat"), Error);
  EXPECT_EQ(error_of(jpeg_header(65000, 65000)),
            "cat has 65000 x 65000 pixels, and the limit is 64 megapixels; scale it down");
}

TEST(ImageFile, EveryPartOfAHeaderIsRefused) {
  const std::string header = jpeg_header(30, 20);
  for (size_t length = 3; length < header.size(); ++length)
    EXPECT_EQ(error_of(header.substr(0, length)),
              "cat cannot be read as JPEG (the file ends early); copy or export it again");
  EXPECT_EQ(error_of("\x89PNG\r\n\x1a\n"), "cat cannot be read as PNG (the file ends early); copy or export it again");
  EXPECT_EQ(error_of("RIFF\x40\0\0\0WEBP"s),
            "cat cannot be read as WebP (the file ends early); copy or export it again");
}

TEST(ImageFile, OtherFilesAreToldWhichFormatsAreRead) {
  EXPECT_EQ(error_of(""), "cat is empty; give a JPEG, PNG or WebP image");
  EXPECT_EQ(error_of("BMW is no bitmap"), "cat is not an image in a known format; give a JPEG, PNG or WebP image");
  for (const auto& [start, format] : {std::pair{"\0\0\0\x18"s + "ftypheic", "HEIC"}, {"<svg xmlns=", "SVG"}})
    EXPECT_EQ(error_of(start),
              fmt::format("cat is in the {} format, which is not supported; convert it to JPEG, PNG or WebP", format));
}

TEST(ImageResize, KeepsAFlatColourInAnyShape) {
  const auto flat = [](ImageSize size) {
    Image image{size, {}};
    for (int64_t i = 0; i < size.area(); ++i) image.rgb.insert(image.rgb.end(), {0, 100, 255});
    return image;
  };
  const ImageSize sizes[] = {{1, 1}, {1, 50}, {50, 1}, {16, 16}, {129, 17}};
  for (const Filter filter : {Filter::Lanczos, Filter::Bilinear, Filter::Bicubic})
    for (const ImageSize from : sizes)
      for (const ImageSize to : sizes) EXPECT_EQ(resize(flat(from), to, filter).rgb, flat(to).rgb);
}

}  // namespace ix::image_file_test
