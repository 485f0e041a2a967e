// One fuzzer holds all the targets, since each would take minutes to compile. FUZZ_TARGET names the one to run.
#include <map>

#include "tests/fuzz/file_targets.h"
#include "tests/fuzz/image_targets.h"
#include "tests/fuzz/rank_targets.h"
#include "tests/fuzz/serving_targets.h"
#include "tests/fuzz/stored_targets.h"
#include "tests/fuzz/text_targets.h"

namespace ix::fuzz {

// Refusing an input with our own error is right. Any other exception is a finding.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) try {
  using Target = void (*)(const std::string& input);
  static const std::map<std::string, Target> targets = {{"gguf", gguf},
                                                        {"safetensors", safetensors},
                                                        {"tokenizer", tokenizer},
                                                        {"folder", folder},
                                                        {"batch", batch},
                                                        {"sidecars", sidecars},
                                                        {"jinja", templates},
                                                        {"grammar", grammar},
                                                        {"calls", calls},
                                                        {"requests", requests},
                                                        {"stored", stored},
                                                        {"go_template", go_templates},
                                                        {"presets", presets},
                                                        {"names", names},
                                                        {"adapters", adapters},
                                                        {"images", images},
                                                        {"workbook", workbook},
                                                        {"markdown", markdown},
                                                        {"wire", wire}};
  static const Target target = targets.at(std::getenv("FUZZ_TARGET"));
  target(std::string(data, data + size));
  return 0;
} catch (const Error&) {
  return 0;
}

}  // namespace ix::fuzz
