// All of a checkpoint's tensors, under GGUF's names and in GGUF's layout.
#pragma once

#include <deque>
#include <iterator>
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
    for (const ModelMetadata::DenseModule& module : model.dense_modules()) map_dense_module(module);
  }
  MappedTensors(const MappedTensors&) = delete;

  [[nodiscard]] const std::vector<LazyTensor>& tensors() const { return tensors_; }
  // The multi-token prediction blocks among them.
  [[nodiscard]] uint32_t mtp_layers() const { return mtp_layers_; }
  // Why the checkpoint's next such block is left out. Empty if it has no other.
  [[nodiscard]] const std::string& mtp_fault() const { return mtp_fault_; }

 private:
  // A checkpoint without an LM head may have no prefix, and Transformers may save any family's under "model.".
  [[nodiscard]] std::string find_root() const {
    const Family& family = hparams_.family();
    for (const char* root : {"", "model."})
      if (checkpoint_.has_any(fmt::format("{}{}", root, family.layer_prefix))) return root;
    return std::string(family.model_prefix);
  }

  // Each has a folder of its own, with a checkpoint of one matrix.
  void map_dense_module(const ModelMetadata::DenseModule& module) {
    HfCheckpoint& checkpoint = module_checkpoints_.emplace_back(module.folder, module.folder.json("config.json"));
    const HfCheckpoint::Shape shape = {module.inputs, module.outputs};
    tensors_.push_back(
        {module.gguf_name + ".weight", shape, {{checkpoint.take("linear.weight", shape), module.outputs}}});
    checkpoint.check_all_consumed();
  }

  void collect_tensors(bool has_pooling) {
    for (const auto& [name, factors] : hparams_.rope_factors()) {
      const std::span bytes(reinterpret_cast<const uint8_t*>(factors.data()), factors.size() * sizeof(float));
      tensors_.push_back(LazyTensor::whole({name, TensorType::F32, {std::ssize(factors)}, bytes}));
    }
    const Family& family = hparams_.family();
    const std::string root = find_root();
    const auto hf_prefix = [&](uint64_t layer) { return fmt::format("{}{}{}.", root, family.layer_prefix, layer); };
    checkpoint_.rename("head.weight", "lm_head.weight");  // DeepSeek V4's name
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
    for (uint32_t extra = 0; extra < hparams_.max_mtp_layers(); ++extra) {
      const bool is_apart = !family.mtp_prefix.empty();
      const std::string head = is_apart ? std::string(family.mtp_prefix) : hf_prefix(hparams_.layers() + extra);
      const std::string layer = is_apart ? head + "layers.0." : head;
      if (mtp_layers_ == extra && checkpoint_.has_any(head)) map_mtp_block(head, layer);
      checkpoint_.skip_all(head);
    }
    checkpoint_.skip_all("mtp.");  // a family whose head is not known
    if (family.is_assistant()) map_assistant();
    outside.map_all(tensor_map::kAfterLayers, hparams_.outside_parts());
    TensorMapper(hparams_, checkpoint_, tensors_).map_all(tensor_map::kReranker, hparams_.outside_parts());
    // An encoder's heads for pretraining.
    for (const std::string& unused : {root + "pooler.", std::string("lm_head.")})
      if (hparams_.is_encoder()) checkpoint_.skip_all(unused);
    const bool needs_lm_head = !hparams_.ties_embeddings() && !hparams_.is_encoder() && !has_pooling;
    if (needs_lm_head || (checkpoint_.has("lm_head.weight") && !hparams_.is_encoder()))
      TensorMapper(hparams_, checkpoint_, tensors_).map(tensor_map::kOutput);
    checkpoint_.check_all_consumed();
  }

  // The model runs without the block, so one that does not fit is only left out. Pruning experts, for one, often
  // passes over it.
  void map_mtp_block(const std::string& head_prefix, const std::string& layer_prefix) {
    const uint32_t layer = hparams_.layers() + mtp_layers_;
    std::vector<LazyTensor> block;
    try {
      TensorMapper(hparams_, checkpoint_, block, layer_prefix, layer)
          .map_all(tensor_map::kLayer, hparams_.parts(layer));
      TensorMapper head(hparams_, checkpoint_, block, head_prefix, layer);
      head.map_all(tensor_map::kMtp, {LayerPart::Always});
      for (const TensorMapping& entry : tensor_map::kOptionalMtp)
        if (checkpoint_.has(fmt::format("{}{}.weight", head_prefix, entry.hf_name))) head.map(entry);
      checkpoint_.check_all_consumed(layer_prefix);
    } catch (const Error& error) {
      mtp_fault_ = cause_of(error);  // its advice is meant for a conversion that fails
      return;
    }
    std::ranges::move(block, std::back_inserter(tensors_));
    ++mtp_layers_;
  }

  void map_assistant() {
    TensorMapper(hparams_, checkpoint_, tensors_).map_all(tensor_map::kAssistant, hparams_.outside_parts());
    if (!hparams_.outside_parts().has(LayerPart::Centroids)) {
      checkpoint_.skip_all("masked_embedding.");
      return;
    }
    const int64_t tokens = hparams_.size(Dim::Vocab);
    const StoredRows ordering = checkpoint_.take_indices("masked_embedding.token_ordering", {tokens});
    tensors_.push_back({"masked_embd_ordering", {tokens}, {{ordering, 1}}});
  }

  // Safetensors stores a shared tensor once, under either of its names.
  void recover_tied_embedding(const std::string& root) {
    for (const TensorMapping& entry : tensor_map::kBeforeLayers)
      if (entry.gguf_name == "token_embd" && checkpoint_.has(fmt::format("{}{}.weight", root, entry.hf_name))) return;
    checkpoint_.rename("lm_head.weight", root + "embed_tokens.weight");
  }

  const Hparams& hparams_;
  HfCheckpoint checkpoint_;
  std::deque<HfCheckpoint> module_checkpoints_;
  std::vector<LazyTensor> tensors_;
  uint32_t mtp_layers_ = 0;
  std::string mtp_fault_;
};

}  // namespace ix
