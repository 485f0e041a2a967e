// A model that a server offers, as far as it is known without opening it.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace ix {

struct ModelEntry {
  std::string name;
  std::vector<std::string> aliases = {};
  std::string source = {};          // what -m would be given. It never comes from a request
  std::filesystem::path path = {};  // a GGUF file, or a folder of safetensors
  uint64_t bytes = 0;
  std::chrono::system_clock::time_point modified = {};
  std::string digest = {};      // changes whenever the model does
  std::string parameters = {};  // a Modelfile's, one on each line
};

// `done` and `total` are bytes, and 0 where the task has none. It may throw, to end the pull.
using PullProgress = std::function<void(std::string_view task, uint64_t done, uint64_t total)>;

}  // namespace ix
