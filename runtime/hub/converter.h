// Writes a GGUF file of a chosen type, from a folder of safetensors or from another GGUF file.
#pragma once

#include <algorithm>
#include <filesystem>
#include <string>
#include <vector>

#include "core/dequantize.h"
#include "core/gguf_writer.h"
#include "core/quantize.h"
#include "runtime/hub/quant_mix.h"
#include "runtime/hub/reporter.h"
#include "runtime/hub/safetensors_model.h"
#include "runtime/model/model_file.h"
#include "runtime/platform/memory.h"
#include "runtime/platform/signals.h"
#include "runtime/platform/storage.h"
#include "runtime/platform/topology.h"

namespace ix {

// Raise it whenever the same input gives another file: cached conversions are then made again.
inline constexpr uint32_t kConverterVersion = 1;

class Converter {
 public:
  Converter(const QuantMix& mix, int threads, Reporter& reporter)
      : mix_(mix), threads_(threads > 0 ? threads : default_threads()), reporter_(reporter) {}

  // `name` becomes general.name.
  void convert(const ModelFolder& folder, const std::string& name, const std::filesystem::path& output) {
    const SafetensorsModel model(folder, name);
    write(model.metadata(), model.tensors(), output);
  }

  void convert(const ModelFile& file, const std::filesystem::path& output) {
    if (file.tensors().empty()) fail("the input holds only a vocabulary; give a file with a model's weights");
    std::vector<SourceTensor> tensors;
    for (const Tensor& tensor : file.tensors()) tensors.push_back({tensor});
    Metadata metadata = file.metadata();
    for (const char* key : {"split.no", "split.count", "split.tensors.count"}) metadata.erase(key);
    write(std::move(metadata), tensors, output);
  }

 private:
  static constexpr int64_t kChunkValues = 1 << 22;  // bounds the memory, and the wait after Ctrl-C

  void write(Metadata metadata, const std::vector<SourceTensor>& sources, const std::filesystem::path& output) {
    const std::vector<Tensor> targets = plan(metadata, sources);
    metadata.set("general.file_type", mix_.file_type);
    metadata.set("general.quantization_version", uint32_t{2});
    metadata.set("inference_x.converter_version", kConverterVersion);
    uint64_t done = 0, total = 0;
    for (const Tensor& target : targets) total += type_info(target.type).bytes(target.values());

    const InterruptScope interrupts;  // so that Ctrl-C removes the draft
    AtomicFile file(output);
    require_free_space(output, total);
    GgufWriter writer(std::move(metadata), targets, [&](std::string_view bytes) { file.write(bytes); });
    const std::string task = fmt::format("Converting to {}", mix_.name);
    std::vector<uint8_t> chunk;
    for (size_t i = 0; i < sources.size(); ++i) {
      const Matrix matrix(sources[i], targets[i].type);
      const int64_t chunk_rows = std::max<int64_t>(kChunkValues / matrix.columns, 1);
      for (int64_t first = 0; first < matrix.rows; first += chunk_rows) {
        InterruptScope::throw_if_interrupted();
        reporter_.progress(task, done, total);
        convert_rows(matrix, first, std::min(chunk_rows, matrix.rows - first), chunk);
        writer.write(chunk);
        done += chunk.size();
        if (sources[i].shape.size() > 1) release_file_pages(sources[i].data);  // only matrices are surely mapped
      }
    }
    InterruptScope::throw_if_interrupted();
    reporter_.progress(task, total, total);
    file.commit();
  }

  std::vector<Tensor> plan(const Metadata& metadata, const std::vector<SourceTensor>& sources) {
    const bool has_output = std::ranges::count(sources, "output.weight", &Tensor::name) > 0;
    const TypeChooser chooser(mix_, metadata, has_output);
    std::vector<Tensor> targets;
    bool rounds_twice = false;
    for (const Tensor& source : sources) {
      if (source.data.empty()) fail("tensor {} is empty; download the model again", source.name);
      const TensorType type = targets.emplace_back(Tensor{source.name, chooser.choose(source), source.shape, {}}).type;
      rounds_twice |=
          type != source.type && type_info(type).block_values > 1 && type_info(source.type).block_values > 1;
    }
    if (rounds_twice) reporter_.note("The input is quantized already. An F16 or BF16 one gives a better result.");
    return targets;
  }

  // A tensor as rows. A bias that is reordered has rows of one value.
  struct Matrix {
    Matrix(const SourceTensor& tensor, TensorType target)
        : source(tensor),
          type(target),
          columns(tensor.shape.size() == 1 && tensor.interleaved_head != 0 ? 1 : tensor.shape[0]),
          rows(tensor.values() / columns),
          source_row_bytes(type_info(tensor.type).bytes(columns)),
          row_bytes(type_info(target).bytes(columns)) {}

    [[nodiscard]] const uint8_t* source_row(int64_t row) const {
      if (const int64_t head = source.interleaved_head) row = row / head * head + row % 2 * (head / 2) + row % head / 2;
      return source.data.data() + row * source_row_bytes;
    }

    const SourceTensor& source;
    TensorType type;
    int64_t columns, rows;
    size_t source_row_bytes, row_bytes;
  };

  void convert_rows(const Matrix& matrix, int64_t first, int64_t count, std::vector<uint8_t>& out) const {
    out.resize(count * matrix.row_bytes);
    const bool keeps_blocks = matrix.type == matrix.source.type && type_info(matrix.type).block_values > 1;
    std::string problem;  // an exception cannot leave a parallel region
#pragma omp parallel num_threads(threads_)
    {
      std::vector<float> values(matrix.columns);
#pragma omp for schedule(dynamic, 16)
      for (int64_t row = 0; row < count; ++row) {
        try {
          if (keeps_blocks) {
            std::copy_n(matrix.source_row(first + row), matrix.row_bytes, &out[row * matrix.row_bytes]);
          } else {
            dequantize(matrix.source.type, matrix.source_row(first + row), values.data(), values.size());
            quantize(matrix.type, values, &out[row * matrix.row_bytes]);
          }
        } catch (const Error& error) {
#pragma omp critical
          problem = error.what();
        }
      }
    }
    if (!problem.empty()) fail("in tensor {}, {}", matrix.source.name, problem);
  }

  const QuantMix& mix_;
  int threads_;
  Reporter& reporter_;
};

}  // namespace ix
