// Pictures that the user names by their paths, in the terminal or in a batch's rows. The server never does this.
#pragma once

#include <filesystem>

#include "runtime/image/image_file.h"
#include "runtime/platform/files.h"

namespace ix {

// Errors start with `name`, unless the file cannot be opened.
inline SharedImage read_image(const std::filesystem::path& path, std::string name) {
  constexpr size_t kMaxBytes = size_t{256} << 20;   // so that a video or a model, named by mistake, is not read
  if (MappedFile(path).bytes().size() > kMaxBytes)  // which also refuses folders, pipes and devices
    fail("{} is over {} MiB; give a smaller JPEG, PNG or WebP image", name, kMaxBytes >> 20);
  return std::make_shared<const ImageFile>(read_file(path), std::move(name));
}

}  // namespace ix
