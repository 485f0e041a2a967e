// An Ollama model's Modelfile, apart from its weights and its sampling parameters.
#pragma once

#include <string>
#include <utility>
#include <vector>

namespace ix {

struct Modelfile {
  std::string system, go_template, renderer;
  bool has_parser = false;
  std::vector<std::pair<std::string, std::string>> messages;  // role and content
  std::vector<std::string> stops;
  int max_tokens = -1;
  std::string digest;  // of all that, for fingerprints; empty if there is none of it
};

}  // namespace ix
