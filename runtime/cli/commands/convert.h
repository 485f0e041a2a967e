// The convert command: a Transformers folder or a GGUF file in, and a GGUF file of the chosen type out.
#pragma once

#include <filesystem>

#include "runtime/cli/adapters.h"
#include "runtime/cli/commands.h"
#include "runtime/cli/locate.h"
#include "runtime/cli/outputs.h"
#include "runtime/cli/terminal/transfer_progress.h"
#include "runtime/convert/converter.h"
#include "runtime/lossy/sidecars.h"

namespace ix {

// An importance matrix is one of llama-imatrix's two formats, or a part of a calibration.
inline Importance parse_importance(const MappedFile& file, const std::string& path) {
  const std::string_view text(reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size());
  if (!text.starts_with(kGgufMagic)) return importance_in_dat(file.bytes());
  const Gguf gguf = GgufParser(file.bytes(), path).parse();
  if (!CalibrationKeys::are_in(gguf.metadata)) return importance_in_gguf(gguf);
  return CalibrationKeys::read(gguf.metadata, nullptr).importance();
}

inline Importance read_importance(const std::string& path) {
  const MappedFile file(path);
  try {
    Importance found = parse_importance(file, path);
    if (found.empty()) fail("it holds no importance matrix");
    for (const auto& [name, values] : found)
      if (!std::ranges::all_of(values, [](float value) { return value >= 0 && std::isfinite(value); }))
        fail("it is damaged");
    return found;
  } catch (const Error& error) {
    fail("{} cannot be used: {}; give --imatrix a file from llama-imatrix or `inference-x calibrate`", path,
         cause_of(error));
  }
}

// A name from `list` stands for the model's original files. A Modelfile would be lost, so Ollama's models need a path.
inline std::string path_to_convert(const std::string& input) {
  const std::optional<LocalModel> model = find_local_model({input});
  if (model && model->manifest)
    fail("{} has a Modelfile, which GGUF cannot hold; for its bare weights give {}", model->name, model->path.string());
  return model ? model->path.string() : input;
}

inline void convert_model(Options options) {
  options.convert_input = path_to_convert(options.convert_input);
  const QuantMix* mix = options.lossy.fractal ? nullptr : &quant_mix(options.convert_type);
  const std::optional<ModelFolder> folder = ModelFolder::at(options.convert_input);
  if (folder && mix == nullptr)
    fail<UsageError>("--type fractal needs a GGUF file; convert the folder to F16 or Q8_0 first");
  const Importance importance = options.imatrix.empty() ? Importance() : read_importance(options.imatrix);
  QuantRecipe recipe = mix == nullptr ? fractal_recipe(options, options.convert_input) : QuantRecipe{};
  if (!importance.empty()) recipe.importance = importance;
  TransferProgress progress;
  Converter converter(mix, recipe, options.load.threads, progress);
  converter.open_adapters = [&](const Metadata& metadata) { return open_adapters(options, metadata); };
  if (folder) return converter.convert(*folder, folder->name(), options.convert_output);
  const ModelFile model(options.convert_input);
  // The output must not replace the model's calibration, even if this conversion did not read it.
  FileGuard::add_input(Sidecars(model, options.convert_input).beside_model());
  converter.convert(model, options.convert_output);
}

}  // namespace ix
