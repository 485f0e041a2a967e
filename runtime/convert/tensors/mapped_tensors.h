// All of a checkpoint's tensors, under GGUF's names and in GGUF's layout.
#pragma once

#include <string>
#include <vector>

#include "runtime/convert/model_metadata.h"
#include "runtime/convert/tensors/hf_checkpoint.h"
#include "runtime/convert/tensors/tensor_mapper.h"

namespace ix {

class MappedTensors {
 public:
  // Fails unless the checkpoint has exactly the tensors that config.json calls for.
  MappedTensors(const ModelMetadata& model, HfCheckpoint checkpoint)
      : hparams_(model.hparams()), checkpoint_(std::move(checkpoint)) {
    collect_tensors(model.has_pooling());
  }
  MappedTensors(const MappedTensors&) = delete;

  [[nodiscard]] const std::vector<LazyTensor>& tensors() const { return tensors_; }

 private:
  void collect_tensors(bool has_pooling) {
    for (const auto& [name, factors] : hparams_.rope_factors()) {
      const std::span bytes(reinterpret_cast<const uint8_t*>(factors.data()), factors.size() * sizeof(float));
      tensors_.push_back(LazyTensor::whole({name, TensorType::F32, {std::ssize(factors)}, bytes}));
    }
    const Family& family = hparams_.family();
    const std::string root(checkpoint_.has_any(std::string(family.layer_prefix)) ? "" : family.model_prefix);
    const auto hf_prefix = [&](uint64_t layer) { return fmt::format("{}{}{}.", root, family.layer_prefix, layer); };
    if (hparams_.ties_embeddings()) recover_tied_embedding(root);
    TensorMapper outside(hparams_, checkpoint_, tensors_, root);
    outside.map_all(tensor_map::kBeforeLayers, hparams_.outside_parts());
    for (uint32_t layer = 0; layer < hparams_.layers(); ++layer) {
      TensorMapper(hparams_, checkpoint_, tensors_, hf_prefix(layer), layer)
          .map_all(tensor_map::kLayer, hparams_.parts(layer));
      // Gemma 4 is published with K and V tensors even in the layers that share another layer's KV cache.
      for (const char* unused : {"self_attn.k_", "self_attn.v_"})
        if (hparams_.per_layer().shares_kv(layer)) checkpoint_.skip_all(hf_prefix(layer) + unused);
    }
    for (uint64_t extra = 0; extra < hparams_.mtp_layers(); ++extra)
      checkpoint_.skip_all(hf_prefix(hparams_.layers() + extra));
    outside.map_all(tensor_map::kAfterLayers, hparams_.outside_parts());
    const bool needs_lm_head = !hparams_.ties_embeddings() && !hparams_.is_encoder() && !has_pooling;
    if (needs_lm_head || checkpoint_.has("lm_head.weight"))
      TensorMapper(hparams_, checkpoint_, tensors_).map(tensor_map::kOutput);
    checkpoint_.check_all_consumed();
  }

  // Safetensors stores a shared tensor once, under either of its names.
  void recover_tied_embedding(const std::string& root) {
    for (const TensorMapping& entry : tensor_map::kBeforeLayers)
      if (entry.gguf_name == "token_embd" && checkpoint_.has(fmt::format("{}{}.weight", root, entry.hf_name))) return;
    checkpoint_.rename("lm_head.weight", root + "embed_tokens.weight");
  }

  const Hparams& hparams_;
  HfCheckpoint checkpoint_;
  std::vector<LazyTensor> tensors_;
};

}  // namespace ix
