// Pictures inside JSON, as data URLs or as bare Base64.
#pragma once

#include <string>
#include <string_view>

#include "runtime/image/image_file.h"

namespace ix {

// The bytes decide the format, whatever the media type says. Line breaks, the URL-safe alphabet and missing padding
// are taken. Anything that points elsewhere, such as an http URL or a path, is an error that starts with `name`.
SharedImage image_from_data(std::string_view text, std::string name);

std::string data_url_of(const ImageFile& image);

}  // namespace ix
