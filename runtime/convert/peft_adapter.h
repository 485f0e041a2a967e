// Reads a LoRA adapter that PEFT saved, for a model in GGUF: its matrices get GGUF's names, and GGUF's order of rows
// and columns. This is the work of convert_lora_to_gguf.py, except that it needs no config.json of the base model.
#pragma once

#include <charconv>

#include "core/safetensors.h"
#include "core/strings.h"
#include "runtime/convert/config/family_aliases.h"
#include "runtime/convert/config/multimodal.h"
#include "runtime/convert/model_folder.h"
#include "runtime/convert/tensors/lazy_tensor.h"
#include "runtime/model/architecture.h"
#include "runtime/model/lora_adapter.h"

namespace ix {

class PeftReader {
 public:
  static constexpr std::string_view kWeights = "adapter_model.safetensors";

  // `model` is the base model's metadata, and `path` is for messages.
  PeftReader(JsonFile config, const Metadata& model, std::string path)
      : config_(std::move(config)), keys_(model), family_(family_of(model)), adapter_{std::move(path), {}} {
    check_config();
  }

  static LoraAdapter read(const ModelFolder& folder, const Metadata& model) {
    const std::string path = folder.path().string();
    if (!folder.has(ModelFolder::kAdapterConfig))
      fail("{} has no {}; give --lora a GGUF adapter or a folder that PEFT saved", path, ModelFolder::kAdapterConfig);
    if (!folder.has(kWeights)) fail("{} has no {}; save the adapter with safe_serialization=True", path, kWeights);
    const MappedFile file(folder.path() / kWeights);
    return PeftReader(folder.json(ModelFolder::kAdapterConfig), model, path)
        .read(SafetensorsParser(file.bytes(), file.name()).parse());
  }

  LoraAdapter read(const std::vector<StoredTensor>& tensors) && {
    for (const auto& [name, pair] : adapter_.pair_up(tensors, ".lora_A.weight", ".lora_B.weight")) add(name, pair);
    return std::move(adapter_);
  }

 private:
  static const Family& family_of(const Metadata& model) {
    const Family* family = find_family(&Family::architecture, find_architecture(model).name);
    if (family == nullptr) fail("PEFT's adapters cannot be read for this architecture; convert the adapter to GGUF");
    return *family;
  }

  // Each of these computes something else than W + scale * B * A, or assumes that W was changed.
  void check_config() const {
    if (config_["peft_type"] != "LORA") fail("{} is not a LoRA adapter; merge it with PEFT", adapter_.path);
    const auto refuse = [&](const char* key) {
      fail("{} sets {}, which is not supported; merge it with PEFT", config_.name(), key);
    };
    for (const char* key : {"use_dora", "use_qalora", "use_bdlora", "alpha_pattern", "layer_replication",
                            "alora_invocation_tokens", "arrow_config", "target_parameters"})
      if (!config_[key].empty() && config_[key] != false) refuse(key);
    const JsonFile::Node& start = config_["init_lora_weights"];
    if (start.is_string() && !is_among(start.get<std::string>(), "gaussian eva orthogonal"))
      refuse("init_lora_weights");
  }

  void add(const std::string& name, const LoraAdapter::StoredPair& pair) {
    constexpr float kDefaultAlpha = 8;
    const auto [gguf_name, transform] = map_name(name);
    const int rank = adapter_.rank_of(pair);
    for (const Tensor* tensor : {pair.a, pair.b})
      if (const auto& stored = static_cast<const StoredTensor&>(*tensor); !stored.is_float())
        refuse_dtype(stored.name, adapter_.path, stored.dtype);
    std::vector<float> a = LoraAdapter::values_of(*pair.a), b = LoraAdapter::values_of(*pair.b);
    if (transform == Transform::PermuteRope && family_.permutes_qk) interleave_halves(b, rank, gguf_name);
    if (transform == Transform::ReorderVRows && family_.reorders_v_heads) reorder_v_heads(b, rank, name);
    if (transform == Transform::ReorderVColumns && family_.reorders_v_heads)
      for (size_t columns = a.size() / rank, at = 0; at < a.size(); at += columns)
        reorder_v_heads(std::span(a).subspan(at, columns), 1, name);

    const auto divisor = static_cast<float>(config_["use_rslora"] == true ? std::sqrt(rank) : rank);
    const float scale = config_.find<float>("lora_alpha").value_or(kDefaultAlpha) / divisor;
    if (!adapter_.matrices.try_emplace(gguf_name, a, b, rank, scale).second) adapter_.refuse_matrix(name);
  }

  // From base_model.model.model.layers.3.self_attn.q_proj to blk.3.attn_q.weight.
  [[nodiscard]] std::pair<std::string, Transform> map_name(const std::string& name) const {
    using enum Transform;
    if (name.ends_with(".lm_head")) return {"output.weight", Copy};
    const size_t at = name.find(fmt::format(".{}", family_.layer_prefix));
    // A vision or audio tower has layers of the same names.
    const auto is_in = [&](std::string_view tower) { return name.find(fmt::format(".{}", tower)) < at; };
    if (at == std::string::npos || std::ranges::any_of(kOtherModalityPrefixes, is_in) || is_in("mtp"))
      adapter_.refuse_matrix(name);
    unsigned layer = 0;
    const char* end = name.data() + name.size();
    const auto [rest, error] = std::from_chars(&name[at + 1 + family_.layer_prefix.size()], end, layer);
    for (const TensorMapping& entry : tensor_map::kLayer) {
      if (error != std::errc() || std::string_view(rest, end) != fmt::format(".{}", entry.hf_name)) continue;
      // GPT-2's matrices are stored transposed, but not its adapters' factors.
      for (const Transform known : {Copy, PermuteRope, Transpose, ReorderVRows, ReorderVColumns})
        if (entry.transform == known) return {fmt::format("blk.{}.{}.weight", layer, entry.gguf_name), known};
    }
    adapter_.refuse_matrix(name);
  }

  // Row `to` of `width` values becomes what row source_of(to) was.
  template <class SourceOf>
  static void reorder(std::span<float> values, size_t width, const SourceOf& source_of) {
    const std::vector<float> stored(values.begin(), values.end());
    for (size_t to = 0; to < values.size() / width; ++to)
      std::copy_n(&stored[source_of(to) * width], width, &values[to * width]);
  }

  // See Family::permutes_qk.
  void interleave_halves(std::span<float> b, size_t rank, const std::string& gguf_name) const {
    size_t heads = keys_.size("attention.head_count", INT32_MAX);
    if (gguf_name.ends_with("attn_k.weight"))
      heads = keys_.size("attention.head_count_kv", INT32_MAX, static_cast<int>(heads));
    if (b.size() / rank % (2 * heads) != 0)
      fail("{} was made for another model: its {} does not fit this one's heads; give its own base model",
           adapter_.path, gguf_name);
    const auto head_dim = static_cast<int64_t>(b.size() / rank / heads);
    reorder(b, rank, [&](int64_t row) { return stored_rope_row(row, head_dim); });
  }

  // See Family::reorders_v_heads. The value heads have the last rows, either one each or head_dim each.
  void reorder_v_heads(std::span<float> values, size_t width, const std::string& name) const {
    const int64_t value_heads = keys_.size("ssm.time_step_rank", INT32_MAX),
                  key_heads = keys_.size("ssm.group_count", INT32_MAX);
    const auto rows = static_cast<int64_t>(values.size() / width);
    const int64_t value_rows = rows == value_heads ? rows : keys_.size("ssm.inner_size", INT32_MAX);
    if (value_rows > rows || value_rows % value_heads != 0 || value_heads % key_heads != 0)
      adapter_.refuse_matrix(name);
    reorder(values.last(value_rows * width), value_rows / value_heads * width,
            [&](int64_t head) { return stored_v_head(head, key_heads, value_heads); });
  }

  JsonFile config_;
  ArchitectureKeys keys_;
  const Family& family_;
  LoraAdapter adapter_;
};

}  // namespace ix
