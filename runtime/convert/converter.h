// Writes a GGUF file of a chosen type, from a Transformers folder or from another GGUF file: the work of
// convert_hf_to_gguf.py and llama-quantize in one pass. config/ and vocab/ make the metadata, and tensors/ the tensors.
#pragma once

#include <algorithm>
#include <cassert>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "core/dequantize.h"
#include "core/gguf_writer.h"
#include "core/quantize.h"
#include "runtime/convert/lora_merge.h"
#include "runtime/convert/progress_reporter.h"
#include "runtime/convert/quant_mix.h"
#include "runtime/convert/quant_recipe.h"
#include "runtime/convert/tensors/encoder_tensor_map.h"
#include "runtime/convert/tensors/mapped_tensors.h"
#include "runtime/model/model_file.h"
#include "runtime/platform/memory.h"
#include "runtime/platform/parallel.h"
#include "runtime/platform/signals.h"
#include "runtime/platform/storage.h"
#include "runtime/platform/topology.h"
#include "runtime/vision/vision.h"

namespace ix {

// Raise it whenever the same input gives another file: cached conversions are then made again.
// tests/e2e/test_conversion_cache.py notices if that is forgotten.
inline constexpr uint32_t kConverterVersion = 4;

// Where a conversion puts the model's image encoder.
inline std::filesystem::path projector_path_of(const std::filesystem::path& model) {
  return model.parent_path() / ("mmproj-" + model.filename().string());
}

class Converter {
 public:
  // Without a mix, the recipe alone gives the types.
  Converter(const QuantMix* mix, QuantRecipe recipe, int threads, ProgressReporter& reporter)
      : mix_(mix),
        recipe_(std::move(recipe)),
        threads_(threads > 0 ? threads : default_threads()),
        reporter_(reporter) {}

  // If set, it gets the model's metadata, and gives the LoRA adapters that are merged into the weights.
  std::function<std::vector<ScaledAdapter>(const Metadata&)> open_adapters;

  // `name` becomes general.name. An image encoder goes to a second file, which is written first: whoever finds the
  // model may take it that the conversion is complete.
  void convert(const ModelFolder& folder, const std::string& name, const std::filesystem::path& output) {
    const ModelMetadata model(folder);
    const MappedTensors mapped(model, HfCheckpoint(folder, model.hparams().json()));
    Metadata metadata = model.metadata();
    metadata.set("general.name", name);
    model.hparams().write_mtp_layers(mapped.mtp_layers(), metadata);
    if (!mapped.mtp_fault().empty())
      reporter_.note(fmt::format("A multi-token prediction block is left out: {}.", mapped.mtp_fault()));
    const bool has_projector = convert_encoder(folder, metadata, mapped.tensors(), projector_path_of(output));
    try {
      write_model(std::move(metadata), mapped.tensors(), output);
    } catch (...) {
      if (has_projector && !std::filesystem::exists(output)) std::filesystem::remove(projector_path_of(output));
      throw;
    }
  }

  void convert(const ModelFile& file, const std::filesystem::path& output) {
    if (file.tensors().empty()) fail("the input holds only a vocabulary; give a file with a model's weights");
    std::vector<LazyTensor> tensors;
    for (const Tensor& tensor : file.tensors()) tensors.push_back(LazyTensor::whole(tensor));
    Metadata metadata = file.unsplit_metadata();
    metadata.erase_all(kCalibrationPrefix);  // a calibration holds only for the weights that it was made from
    write_model(std::move(metadata), tensors, output);
  }

 private:
  static constexpr int64_t kChunkValues = 1 << 22;  // bounds the memory, and the wait after Ctrl-C
  static constexpr uint32_t kGgmlQuantVersion = 2;

  // The text model runs without its encoder, so one that cannot be converted is only left out.
  bool convert_encoder(const ModelFolder& folder, const Metadata& text_model,
                       const std::vector<LazyTensor>& text_tensors, const std::filesystem::path& output) {
    const EncoderFamily* family = find_encoder_family(folder.config());
    if (family == nullptr) return false;
    const Config text_config(text_model, {});
    const auto leave_out = [&](const Error& error) {
      reporter_.note(fmt::format("The image encoder is left out: {}.", cause_of(error)));
      return false;
    };
    std::optional<EncoderHparams> hparams;
    std::optional<MappedEncoderTensors> mapped;
    try {
      mapped.emplace(folder, hparams.emplace(folder, *family, text_config.hidden_size));
    } catch (const Error& error) {
      return leave_out(error);
    }
    if (mapped->tensors().empty()) return false;
    std::vector<LazyTensor> tensors = mapped->tensors();
    if (family->projector_type == "pixtral") add_row_break(text_model, text_tensors, tensors);
    write_encoder(hparams->metadata(), tensors, output);
    try {
      const ModelFile written(output);
      const Vision runnable(written, text_config, {});
    } catch (const Error& error) {
      std::filesystem::remove(output);
      return leave_out(error);
    }
    return true;
  }

  // Only llama.cpp needs this copy of a row of the text model's embeddings.
  static void add_row_break(const Metadata& text_model, const std::vector<LazyTensor>& text_tensors,
                            std::vector<LazyTensor>& tensors) {
    const auto tokens = text_model.list<std::string_view>("tokenizer.ggml.tokens");
    RowRange row = std::ranges::find(text_tensors, "token_embd.weight", &LazyTensor::name)->ranges[0];
    row.first = std::ranges::find(tokens, "[IMG_BREAK]") - tokens.begin();
    if (row.first >= std::exchange(row.rows, 1)) return;
    tensors.push_back({"v.token_embd.img_break", {row.columns()}, {row}});
  }

  // The engine quantizes an encoder in its own way as it loads it, so the file keeps 16 bits or more.
  void write_encoder(Metadata metadata, const std::vector<LazyTensor>& sources, const std::filesystem::path& output) {
    const QuantMix& mix = type_info(mix_->base).block_values == 1 ? *mix_ : quant_mix("F16");
    std::vector<Tensor> targets;
    for (const LazyTensor& source : sources) {
      const bool is_matrix = source.shape.size() == 2 && !source.name.starts_with("v.position_embd.");
      targets.push_back({source.name, is_matrix ? mix.base : TensorType::F32, source.shape, {}});
    }
    metadata.set("general.file_type", mix.file_type);
    write(std::move(metadata), sources, targets, {}, "Converting the image encoder", output);
  }

  void write_model(Metadata metadata, const std::vector<LazyTensor>& sources, const std::filesystem::path& output) {
    const std::vector<ScaledAdapter> adapters = open_adapters ? open_adapters(metadata) : std::vector<ScaledAdapter>();
    check_mergeable(adapters, sources);
    const std::vector<Tensor> targets = choose_types(metadata, sources);
    if (mix_ != nullptr) {
      metadata.set("general.file_type", mix_->file_type);
    } else {
      metadata.erase("general.file_type");
    }
    const std::string task = fmt::format("Converting to {}", mix_ != nullptr ? mix_->name : "fractal precision");
    write(std::move(metadata), sources, targets, adapters, task, output);
  }

  void write(Metadata metadata, const std::vector<LazyTensor>& sources, const std::vector<Tensor>& targets,
             const std::vector<ScaledAdapter>& adapters, const std::string& task, const std::filesystem::path& output) {
    metadata.set("general.quantization_version", kGgmlQuantVersion);
    metadata.set("inference_x.converter_version", kConverterVersion);
    uint64_t done = 0, total = 0;
    for (const Tensor& target : targets) total += target.stored_bytes();

    const InterruptScope interrupts;  // so that Ctrl-C removes the temporary file
    AtomicFile file(output);
    require_free_space(output, total);
    GgufWriter writer(std::move(metadata), targets, [&](std::string_view bytes) { file.write(bytes); });
    std::vector<uint8_t> chunk;
    for (size_t i = 0; i < sources.size(); ++i) {
      const LoraMerge merge(adapters, sources[i]);
      int64_t rows_before = 0;
      for (const RowRange& range : sources[i].ranges) {
        const int64_t chunk_rows = std::max<int64_t>(kChunkValues / range.columns(), 1);
        for (int64_t first = 0; first < range.rows; first += chunk_rows) {
          InterruptScope::throw_if_interrupted();
          reporter_.progress(task, done, total);
          convert_rows(range, merge, targets[i], rows_before, first, std::min(chunk_rows, range.rows - first), chunk);
          writer.write(chunk);
          done += chunk.size();
          if (sources[i].shape.size() == 1) continue;  // a vector may be RoPE's factors, which are in no file
          release_file_pages(range.stored.data);
          release_file_pages(range.stored.scales);
        }
        rows_before += range.rows;
      }
    }
    assert(done == total);
    InterruptScope::throw_if_interrupted();
    reporter_.progress(task, total, total);
    file.commit();
  }

  // Returns the output's tensors, with no data.
  std::vector<Tensor> choose_types(const Metadata& metadata, const std::vector<LazyTensor>& sources) {
    const bool has_output = std::ranges::count(sources, "output.weight", &LazyTensor::name) > 0;
    std::optional<TypeChooser> chooser;
    if (mix_ != nullptr) chooser.emplace(*mix_, metadata, has_output);
    std::vector<Tensor> targets;
    bool requantizes = false;
    for (const LazyTensor& source : sources) {
      Tensor& target = targets.emplace_back(Tensor{source.name, source.type(), source.shape, {}});
      const TensorType stored = target.type;
      if (chooser) target.type = chooser->choose(target);
      if (const auto own = recipe_.types.find(target.name); own != recipe_.types.end()) target.type = own->second;
      check_importance(target);
      const bool was_quantized = type_info(stored).block_values > 1 || stored == TensorType::F8_E4M3;
      requantizes |= was_quantized && target.type != stored && type_info(target.type).block_values > 1;
    }
    const auto is_weighted = [&](const Tensor& target) { return recipe_.importance.contains(target.name); };
    if (!recipe_.importance.empty() && std::ranges::none_of(targets, is_weighted))
      fail("the importance matrix names none of this model's tensors; give this model's own");
    if (requantizes && chooser)
      reporter_.note("The input is quantized already. An F16 or BF16 one gives a better result.");
    return targets;
  }

  void check_importance(const Tensor& target) const {
    const auto found = recipe_.importance.find(target.name);
    if (found == recipe_.importance.end()) return;
    // There is a value for each column, and for stacked experts there may be such a set for each expert.
    const int64_t size = std::ssize(found->second);
    const int64_t columns = target.shape[0];
    if (size != columns && (target.shape.size() != 3 || size != columns * target.shape[2]))
      fail("the importance matrix has {} values for {}, which has {} columns; give this model's own", size, target.name,
           columns);
  }

  [[nodiscard]] std::span<const float> importance_of(const Tensor& target, int64_t row) const {
    const auto found = recipe_.importance.find(target.name);
    if (found == recipe_.importance.end()) return {};
    const int64_t columns = target.shape[0];
    const int64_t expert = std::ssize(found->second) > columns ? row / target.shape[1] : 0;
    return std::span(found->second).subspan(expert * columns, columns);
  }

  // Converts `count` rows of the range from `first` on. In the target, `rows_before` rows precede the range.
  void convert_rows(const RowRange& range, const LoraMerge& merge, const Tensor& target, int64_t rows_before,
                    int64_t first, int64_t count, std::vector<uint8_t>& out) const {
    const size_t row_bytes = type_info(target.type).bytes(range.columns());
    out.resize(count * row_bytes);
    // With a mix, floats always go through quantize(): they may need transform_values(), and must be finite.
    const bool is_float = type_info(target.type).block_values == 1 && !holds_indices(target.type);
    const bool copies_blocks = target.type == range.stored.type && (mix_ == nullptr || !is_float) && merge.empty();
    std::string error_message;  // an exception cannot leave a parallel region
    std::mutex error_mutex;
    parallel_for_ranges(threads_, count, [&](int64_t begin, int64_t end) {
      std::vector<uint8_t> stored(type_info(range.stored.type).bytes(range.columns()));
      std::vector<float> values(range.columns());
      for (int64_t row = begin; row < end; ++row) {
        try {
          if (copies_blocks) {
            range.read_row(first + row, &out[row * row_bytes]);
          } else {
            range.read_row(first + row, stored.data());
            dequantize(range.stored.type, stored.data(), values.data(), values.size());
            range.transform_values(values);
            merge.add_to(rows_before + first + row, values);
            quantize(target.type, values, &out[row * row_bytes], importance_of(target, rows_before + first + row));
          }
        } catch (const Error& error) {
          const std::scoped_lock lock(error_mutex);
          error_message = error.what();
        }
      }
    });
    if (!error_message.empty()) fail("in tensor {}, {}", target.name, error_message);
  }

  const QuantMix* mix_;
  QuantRecipe recipe_;
  int threads_;
  ProgressReporter& reporter_;
};

}  // namespace ix
