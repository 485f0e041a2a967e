// The tensors in a folder's safetensors files. Taking one checks its shape and marks it as consumed, so that both a
// missing tensor and a left-over one are errors.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/safetensors.h"
#include "core/strings.h"
#include "runtime/convert/config/multimodal.h"
#include "runtime/convert/model_folder.h"
#include "runtime/convert/tensors/lazy_tensor.h"

namespace ix {

class HfCheckpoint {
 public:
  using Shape = std::vector<int64_t>;  // in GGUF's order, the reverse of PyTorch's

  HfCheckpoint(const ModelFolder& folder, const JsonFile& config) : folder_name_(folder.path().string()) {
    read_fp8_settings(config);
    for (const std::string& file : folder.weight_files()) open(folder, file);
  }

  // For a dry run before the weights are downloaded. Any shape is accepted, and the rows that are taken have no data.
  static HfCheckpoint from_names(const ModelFolder& folder, const std::vector<std::string>& names) {
    HfCheckpoint listed(folder.path().string());
    for (const std::string& name : names) listed.add({{name, TensorType::F32, {}, {}}, "F32"});
    return listed;
  }

  [[nodiscard]] bool has(const std::string& name) const { return entries_.contains(name); }

  [[nodiscard]] bool has_shape(const std::string& name, const Shape& shape) const {
    return has(name) && entries_.at(name).tensor.shape == shape;
  }

  [[nodiscard]] bool has_any(const std::string& prefix) const {
    const auto first = entries_.lower_bound(prefix);
    return first != entries_.end() && first->first.starts_with(prefix);
  }

  // A float tensor, or an FP8 or MXFP4 matrix with its scales.
  StoredRows take(const std::string& name, const Shape& shape) {
    if (is_mxfp4(name)) return take_codes_and_exponents(name, shape);
    const StoredTensor& tensor = consume(name, shape);
    if (names_only_) skip_fp8_scales(name);
    if (tensor.is_float()) return {tensor.type, tensor.data, shape[0]};
    if (tensor.type != TensorType::F8_E4M3 || shape.size() != 2 || !is_fp8_) fail_dtype(tensor);
    const bool has_blocks = fp8_block_rows_ > 0;
    const int64_t block_rows = has_blocks ? fp8_block_rows_ : shape[1];
    const int64_t block_columns = has_blocks ? fp8_block_columns_ : shape[0];
    const auto blocks = [](int64_t size, int64_t block) { return (size + block - 1) / block; };
    const std::string scale_name = has(short_scale_name(name)) ? short_scale_name(name) : name + "_scale_inv";
    Shape scale_shape = {blocks(shape[0], block_columns), blocks(shape[1], block_rows)};
    // A single scale is saved with no, one or two dimensions.
    if (!has_blocks && has(scale_name)) scale_shape.assign(entries_.at(scale_name).tensor.shape.size(), 1);
    const StoredTensor& scales = consume(scale_name, scale_shape);
    if (!scales.is_float() && scales.dtype != kExponentDtype) fail_dtype(scales);
    skip_fp8_scales(name);
    return {TensorType::F32, tensor.data, shape[0],   StoredRows::Encoding::Fp8,
            scales.type,     scales.data, block_rows, block_columns};
  }

  // A vector, or one for each expert. Each value is a row, so that it can be reordered with its matrix's rows.
  StoredRows take_vector(const std::string& name, const Shape& shape) {
    const StoredTensor& tensor = consume(name, shape);
    if (!tensor.is_float()) fail_dtype(tensor);
    return {tensor.type, tensor.data, 1};
  }

  StoredRows take_indices(const std::string& name, const Shape& shape) {
    const StoredTensor& tensor = consume(name, shape);
    if (tensor.type == TensorType::I32) return {tensor.type, tensor.data, shape[0]};
    if (!names_only_ && tensor.type != TensorType::I64)
      fail("tensor {} of {} has the type {} instead of I64; use another release of this model", name, folder_name_,
           tensor.dtype);
    return {TensorType::I32, tensor.data, shape[0], StoredRows::Encoding::Int64};
  }

  // From NAME_blocks, which has 16 bytes for each block of 32 values, and NAME_scales.
  StoredRows take_mxfp4(const std::string& name, int64_t columns, int64_t rows, int64_t experts) {
    if (columns % 32 != 0)
      fail("tensor {}_blocks of {} cannot have rows of {} values; use the model's own config.json", name, folder_name_,
           columns);
    const StoredTensor& codes = consume(name + "_blocks", {16, columns / 32, rows, experts});
    const StoredTensor& scales = consume(name + "_scales", {columns / 32, rows, experts});
    for (const StoredTensor* tensor : {&codes, &scales})
      if (!names_only_ && tensor->dtype != kByteDtype) fail_dtype(*tensor);
    return {TensorType::MXFP4, codes.data, columns, StoredRows::Encoding::Mxfp4, TensorType::I8, scales.data};
  }

  void skip_all(const std::string& prefix) {
    for (auto at = entries_.lower_bound(prefix); at != entries_.end() && at->first.starts_with(prefix); ++at)
      at->second.consumed = true;
  }

  // Does nothing if there is no such tensor.
  void rename(const std::string& from, const std::string& to) {
    auto entry = entries_.extract(from);
    if (entry.empty()) return;
    entry.key() = to;
    entries_.insert(std::move(entry));
  }

  void check_all_consumed(const std::string& prefix = "") const {
    for (const auto& [name, entry] : entries_) {
      if (!name.starts_with(prefix)) continue;
      // Transformers saves the shared expert even when its width is 0.
      const bool may_be_empty =
          names_only_ ? name.find(".shared_expert") != std::string::npos : entry.tensor.data.empty();
      if (!entry.consumed && !may_be_empty)
        fail("{} holds tensor {}, which its config.json does not call for; {}", folder_name_, name, kMismatchAdvice);
    }
  }

  [[noreturn]] void fail_missing(const std::string& name) const {
    fail("{} lacks tensor {}, which its config.json calls for; {}", folder_name_, name, kMismatchAdvice);
  }

 private:
  static constexpr std::string_view kMismatchAdvice =
      "use the config.json that these weights were saved with, or another release of this model";

  struct Entry {
    StoredTensor tensor;
    bool consumed = false;
  };

  explicit HfCheckpoint(std::string folder_name) : folder_name_(std::move(folder_name)), names_only_(true) {}

  // DeepSeek V4 has NAME.scale beside NAME.weight.
  static std::string short_scale_name(const std::string& weight) {
    return weight.substr(0, weight.rfind('.')) + ".scale";
  }

  // Its experts have two 4-bit codes in each byte.
  [[nodiscard]] bool is_mxfp4(const std::string& name) const {
    return has(name) && entries_.at(name).tensor.type == TensorType::I8 && has(short_scale_name(name));
  }

  StoredRows take_codes_and_exponents(const std::string& name, const Shape& shape) {
    if (shape.size() != 2 || shape[0] % 32 != 0) fail_dtype(entries_.at(name).tensor);
    const StoredTensor& codes = consume(name, {shape[0] / 2, shape[1]});
    const StoredTensor& exponents = consume(short_scale_name(name), {shape[0] / 32, shape[1]});
    if (exponents.dtype != kExponentDtype) fail_dtype(exponents);
    return {TensorType::MXFP4, codes.data, shape[0], StoredRows::Encoding::Mxfp4, TensorType::I8, exponents.data};
  }

  // Only engines that also quantize the activations to FP8 need activation_scale.
  void skip_fp8_scales(const std::string& weight) {
    skip_all(weight + "_scale_inv");
    if (weight.ends_with(".weight")) skip_all(short_scale_name(weight));
    skip_all(weight.substr(0, weight.rfind('.')) + ".activation_scale");
  }

  void read_fp8_settings(const JsonFile& config) {
    is_fp8_ = JsonFile::member(config["quantization_config"], "quant_method") == "fp8";
    const std::string key = "weight_block_size";
    const JsonFile::Node& sizes = JsonFile::member(config["quantization_config"], key);
    if (sizes.is_null()) return;
    if (sizes.is_array() && sizes.size() == 2) {
      fp8_block_rows_ = config.as<uint32_t>(sizes[0], key);
      fp8_block_columns_ = config.as<uint32_t>(sizes[1], key);
    }
    if (fp8_block_rows_ == 0 || fp8_block_columns_ == 0) config.invalid(key, "two positive whole numbers");
  }

  // Empty for a tensor that is not converted: other modalities, other heads, and buffers that older checkpoints store.
  static std::string name_in_text_model(std::string name) {
    if (name.ends_with("LayerNorm.gamma") || name.ends_with("LayerNorm.beta"))
      name = replaced(replaced(name, ".gamma", ".weight"), ".beta", ".bias");
    std::string inner = name.starts_with("model.") ? name.substr(name.find('.') + 1) : name;
    if (inner.starts_with("mtp.")) return inner;
    if (inner.starts_with("cls.")) return "";
    for (const char* end : {"rotary_emb.inv_freq", "embeddings.position_ids", ".attn.bias", ".attn.masked_bias"})
      if (name.ends_with(end)) return "";
    return name_without_wrapper(name);
  }

  void open(const ModelFolder& folder, const std::string& file) {
    if (file == ModelFolder::kWeights && !folder.has(file) &&
        (folder.has("pytorch_model.bin") || folder.has("pytorch_model.bin.index.json")))
      fail("{} has its weights as pytorch_model.bin, which cannot be converted; save them as safetensors",
           folder_name_);
    if (!folder.has(file)) fail("{} has no {}; download the model's safetensors weights", folder_name_, file);
    const std::filesystem::path path = folder.path() / file;
    for (const StoredTensor& tensor : SafetensorsParser(files_.emplace_back(path).bytes(), path.string()).parse())
      add(tensor);
  }

  void add(const StoredTensor& tensor) {
    for (const char* part : {".lora_A.", ".lora_B.", ".lora_embedding_", ".base_layer."})
      if (tensor.name.find(part) != std::string::npos) refuse_adapter(folder_name_, "tensor " + tensor.name);
    const std::string name = name_in_text_model(tensor.name);
    if (!name.empty() && !entries_.emplace(name, Entry{tensor}).second)
      fail("{} holds tensor {} twice; use the shards of one release of this model", folder_name_, tensor.name);
  }

  const StoredTensor& consume(const std::string& name, const Shape& shape) {
    const auto entry = entries_.find(name);
    if (entry == entries_.end()) fail_missing(name);
    const StoredTensor& found = entry->second.tensor;
    if (!names_only_ && found.shape != shape)
      fail("tensor {} of {} is [{}], but config.json makes it [{}]; use the model's own config.json", name,
           folder_name_, fmt::join(found.shape.rbegin(), found.shape.rend(), ", "),
           fmt::join(shape.rbegin(), shape.rend(), ", "));
    entry->second.consumed = true;
    return found;
  }

  [[noreturn]] void fail_dtype(const StoredTensor& tensor) const {
    refuse_dtype(tensor.name, folder_name_, tensor.dtype);
  }

  std::string folder_name_;
  bool names_only_ = false, is_fp8_ = false;
  int64_t fp8_block_rows_ = 0, fp8_block_columns_ = 0;  // 0 if the whole matrix has one scale
  std::vector<MappedFile> files_;
  std::map<std::string, Entry> entries_;
};

}  // namespace ix
