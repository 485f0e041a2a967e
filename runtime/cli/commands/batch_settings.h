// Describes a batch run by all that decides its output, so that it resumes only with the same settings.
#pragma once

#include "runtime/batch/layout.h"
#include "runtime/batch/progress.h"
#include "runtime/cli/options/served_options.h"
#include "runtime/model/fingerprint.h"
#include "runtime/model/model_hash.h"
#include "runtime/session/options/answer_settings.h"
#include "runtime/session/options/sampler_list.h"
#include "runtime/text/tokenizer/tokenizer_settings.h"

namespace ix {

// A file that was converted or split again is the same model; one with another template or RoPE base is not.
inline std::string hash_with_settings(const ModelFile& file) {
  const std::string architecture(file.stored_metadata().require<std::string_view>("general.architecture"));
  std::map<std::string, std::string_view> settings;
  for (const auto& [key, value] : file.stored_metadata().entries())
    if (key.starts_with("tokenizer.") || key.starts_with("general.sampling.") || key.starts_with(architecture + "."))
      settings[key] = value.bytes;
  // Files that earlier versions converted lack these keys. A run that began on one must resume on a new conversion.
  if (has_added_tokens(file.metadata()))
    for (const char* key : {kNfcKey, kPrependSchemeKey, "tokenizer.ggml.suppress_tokens"}) settings.erase(key);
  Digest digest;
  for (const auto& [key, bytes] : settings) digest.add(key).add(bytes);
  return digest.add(model_hash(file)).finish();
}

// Of the encoder that a session with these options would use, whatever its file's path.
inline std::string image_encoder_digest(const Options& options, const ModelFile& file) {
  SessionOptions served = choose_served(options, file, "");
  const ProjectorChoice choice(file, served.load, served.projector, served.open_companion);
  return choice.vision() != nullptr ? choice.vision()->digest() : "none";
}

// The names and the spelling of the values are stored in users' progress files.
inline std::map<std::string, std::string> describe_run(const Options& options, const ModelFile& file,
                                                       const BatchInput& input, const RowLayout& layout) {
  std::map<std::string, std::string> settings = answer_settings(options);
  settings["model"] = hash_with_settings(file);
  settings["input"] = input.hash();
  settings["kind of output"] = layout.name();
  if (options.batch.prompt_template) settings["--prompt-template"] = *options.batch.prompt_template;
  if (!options.images.empty()) settings["--image"] = fmt::to_string(fmt::join(options.images, "\n"));
  if (input.may_have_images()) settings[Progress::kImageEncoder] = image_encoder_digest(options, file);
  if (options.system_prompt) settings["-sys"] = *options.system_prompt;
  if (!options.batch.labels.empty()) settings["--choices"] = fmt::to_string(fmt::join(options.batch.labels, ","));
  if (!options.modelfile.digest.empty()) settings["Modelfile"] = options.modelfile.digest;
  // What --sparsity took from its calibration, whatever the file's path. What --fractal took is in the model's hash.
  if (options.load.masks) settings["--calibration"] = digest_of(*options.load.masks);
  if (!options.load.adapters.empty()) settings["--lora"] = digest_of(options.load.adapters);
  // The stages that are left out are stored as their options, so the list counts only if it reorders the rest.
  if (!reorders_samplers(options)) settings.erase("--samplers");
  // Without -n a batch run has a limit of its own, so `-n -1` is not its default and is stored as -2.
  if (options.max_tokens < 0 && options.batch.fallback_max_tokens < 0) settings["-n"] = "-2";
  for (auto& [name, value] : settings) value = replace_invalid_bytes(value);
  return settings;
}

}  // namespace ix
