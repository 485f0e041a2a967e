// The two members of `struct stat` that macOS names otherwise.
#pragma once

#include <sys/stat.h>

namespace ix::os {

#ifdef __APPLE__
inline timespec modified_time(const struct stat& file) { return file.st_mtimespec; }
inline timespec changed_time(const struct stat& file) { return file.st_ctimespec; }
#else
inline timespec modified_time(const struct stat& file) { return file.st_mtim; }
inline timespec changed_time(const struct stat& file) { return file.st_ctim; }
#endif

}  // namespace ix::os
