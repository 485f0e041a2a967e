// Notices that a mapped file was written in place. Replacing or deleting it leaves the mapping as it was.
#pragma once

#include <atomic>
#include <string>

#include "runtime/platform/files.h"

namespace ix {

// Any thread may use it.
class FileWatch {
 public:
  explicit FileWatch(const MappedFile& file) : samples_(samples_of(file)) {}

  [[nodiscard]] bool has_changed(const MappedFile& file) const {
    const os::FileStatus& opened = file.status();
    const std::optional<os::FileVersion> now = os::file_version(file.descriptor());
    if (!now || now->size != opened.size) return true;
    if (now->modified.tv_sec != opened.modified.tv_sec || now->modified.tv_nsec != opened.modified.tv_nsec) return true;
    // `cp -p` can preserve the size and mtime, but never ctime. A rename changes ctime too, so when it has changed,
    // or the disk keeps none, some samples of the bytes decide.
    const int64_t changed = now->changed_nanoseconds;
    if (changed != 0 && changed == verified_ctime_) return false;
    if (samples_of(file) != samples_) return true;
    verified_ctime_ = changed;
    return false;
  }

 private:
  static std::string samples_of(const MappedFile& file) {
    constexpr size_t kSamples = 16, kSampleBytes = 64;
    const std::string_view bytes(reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size());
    std::string samples;
    for (size_t i = 0; i < kSamples; ++i) samples += bytes.substr(bytes.size() / kSamples * i, kSampleBytes);
    return samples;
  }

  const std::string samples_;
  mutable std::atomic<int64_t> verified_ctime_ = 0;  // the last ctime at which the samples still matched
};

}  // namespace ix
