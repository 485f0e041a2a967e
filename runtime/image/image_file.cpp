#include "runtime/image/image_file.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "core/error.h"
#include "runtime/image/decoder.h"

namespace ix {
namespace {

using namespace std::string_view_literals;

struct Format {
  const char* name;
  std::string_view signature;  // a question mark is any byte
  const char* media_type = "";
  std::unique_ptr<ImageDecoder> (*open)(std::string_view) = nullptr;  // the others are known only to name them
};

constexpr Format kFormats[] = {
    {"JPEG", "\xff\xd8\xff", "image/jpeg", open_jpeg},
    {"PNG", "\x89PNG", "image/png", open_png},
    {"WebP", "RIFF????WEBP", "image/webp", open_webp},
    {"AVIF", "????ftypavi"},
    {"BMP", "BM????\0\0\0\0"sv},
    {"GIF", "GIF8"},
    {"HEIC", "????ftyphe"},
    {"HEIF", "????ftypmif1"},
    {"JPEG XL", "\xff\x0a"},
    {"JPEG XL", "????JXL "},
    {"PDF", "%PDF"},
    {"SVG", "<svg"},
    {"SVG or other XML", "<?xml"},
    {"TIFF", "II*\0"sv},
    {"TIFF", "MM\0*"sv},
};

const Format& format_of(const ImageFile& file) {
  const std::string& bytes = file.bytes();
  if (bytes.empty()) fail("{} is empty; give a JPEG, PNG or WebP image", file.name());
  const auto matches = [](char wanted, char byte) { return wanted == '?' || wanted == byte; };
  for (const Format& format : kFormats) {
    const std::string_view signature = format.signature;
    if (bytes.size() < signature.size()) continue;
    if (!std::equal(signature.begin(), signature.end(), bytes.begin(), matches)) continue;
    if (format.open) return format;
    fail("{} is in the {} format, which is not supported; convert it to JPEG, PNG or WebP", file.name(), format.name);
  }
  fail("{} is not an image in a known format; give a JPEG, PNG or WebP image", file.name());
}

template <class Use>
auto with_decoder(const ImageFile& file, const Use& use) {
  const Format& format = format_of(file);
  try {
    return use(*format.open(file.bytes()));
  } catch (const ImageDecoder::Failure& failure) {
    fail("{} cannot be read as {} ({}); copy or export it again", file.name(), format.name, failure.what());
  }
}

}  // namespace

ImageFile::ImageFile(std::string bytes, std::string name) : bytes_(std::move(bytes)), name_(std::move(name)) {
  media_type_ = format_of(*this).media_type;
  size_ = with_decoder(
      *this, [](const ImageDecoder& decoder) { return orientation_in(decoder.exif()).upright(decoder.stored_size()); });
  if (size_.area() > kMaxImagePixels) {
    fail("{} has {} x {} pixels, and the limit is {} megapixels; scale it down", name_, size_.width, size_.height,
         kMaxImagePixels / 1'000'000);
  }
  if (std::max(size_.width, size_.height) > kMaxImageSide) {
    fail("{} has {} x {} pixels, and the limit is {} a side; crop it or scale it down", name_, size_.width,
         size_.height, kMaxImageSide);
  }
}

Image ImageFile::decode() const {
  return with_decoder(*this, [](ImageDecoder& decoder) {
    Canvas canvas(decoder.stored_size(), orientation_in(decoder.exif()));
    decoder.draw(canvas);
    return std::move(canvas).finish();
  });
}

}  // namespace ix
