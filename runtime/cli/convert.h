// The convert command.
#pragma once

#include <filesystem>

#include "runtime/cli/commands.h"
#include "runtime/cli/outputs.h"
#include "runtime/cli/transfer_progress.h"
#include "runtime/hub/converter.h"
#include "runtime/lossy/sidecars.h"

namespace ix {

// From llama-imatrix, in either of its forms, or from a calibration.
inline Importance read_importance(const std::string& path) {
  const MappedFile file(path);
  try {
    const bool is_gguf = std::string_view(reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size())
                             .starts_with(kGgufMagic);
    const Gguf gguf = is_gguf ? GgufParser(file.bytes(), path).parse() : Gguf{};
    Importance found = !is_gguf ? importance_in_dat(file.bytes())
                       : CalibrationKeys::are_in(gguf.metadata)
                           ? CalibrationKeys::read(gguf.metadata, nullptr).importance()
                           : importance_in_gguf(gguf);
    if (found.empty()) fail("it holds no importance matrix");
    for (const auto& [name, values] : found)
      if (!std::ranges::all_of(values, [](float value) { return value >= 0 && std::isfinite(value); }))
        fail("it is damaged");
    return found;
  } catch (const Error& error) {
    const std::string_view reason = error.what();
    fail("{} cannot be used: {}; give --imatrix a file from llama-imatrix or `inference-x calibrate`", path,
         reason.substr(0, reason.find(';')));
  }
}

inline void convert_model(const Options& options) {
  const QuantMix* mix = options.lossy.fractal ? nullptr : &quant_mix(options.convert_type);
  const std::optional<ModelFolder> folder = ModelFolder::at(options.convert_input);
  if (folder && mix == nullptr)
    fail<UsageError>("--type fractal needs a GGUF file; convert the folder to F16 or Q8_0 first");
  const Importance importance = options.imatrix.empty() ? Importance() : read_importance(options.imatrix);
  Recipe recipe = mix == nullptr ? fractal_recipe(options, options.convert_input) : Recipe{};
  if (!importance.empty()) recipe.importance = importance;
  TransferProgress progress;
  Converter converter(mix, recipe, options.load.threads, progress);
  if (folder) return converter.convert(*folder, folder->name(), options.convert_output);
  const ModelFile model(options.convert_input);
  FileGuard::add_input(Sidecars(model, options.convert_input).beside_the_model());  // read or not, it is the model's
  converter.convert(model, options.convert_output);
}

}  // namespace ix
