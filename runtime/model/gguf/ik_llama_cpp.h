// Normalizes what ik_llama.cpp, and other forks of llama.cpp, write for draft heads.
#pragma once

#include <optional>
#include <string_view>
#include <utility>

#include "core/features.h"
#include "runtime/model/gguf/model_header.h"

namespace ix::ik_llama_cpp_gguf {

// Its ordering gives each token's cluster, and llama.cpp's each cluster's tokens. The values tell the two apart.
inline constexpr std::pair<const char*, const char*> kTensorRenames[] = {
    {"mtp_pre_proj.weight", "nextn.pre_projection.weight"},
    {"mtp_post_proj.weight", "nextn.post_projection.weight"},
    {"mtp_centroids.weight", "masked_embd_centroids.weight"},
    {"mtp.centroids.weight", "masked_embd_centroids.weight"},
    {"mtp_token_ordering.weight", "masked_embd_ordering"},
    {"mtp.token_ordering.weight", "masked_embd_ordering"},
    {"mtp.pre_projection.weight", "nextn.pre_projection.weight"},
    {"mtp.post_projection.weight", "nextn.post_projection.weight"},
};

// Its converter writes these keys even for an assistant without clusters.
inline void normalize_clusters(ModelHeader& header) {
  if (header.find<bool>("use_ordered_embeddings") == false) {
    header.tensors.erase("masked_embd_centroids.weight");
    header.tensors.erase("masked_embd_ordering");
    header.erase("centroid_top_k");
  }
  // The tensors say the same.
  for (const std::string_view key : {"use_ordered_embeddings", "centroid_count", "n_centroids"}) header.erase(key);
}

inline void normalize(ModelHeader& header) {
  // A coarser copy of the LM head, for drafts. Ours read only a few rows of the real one.
  header.tensors.erase("output_extra.weight");
  if (header.architecture() == "gemma4_mtp" || header.architecture() == "gemma4_assistant")
    header.rename_architecture("gemma4-assistant");
  if (!kDraftsWithModels || header.architecture() != "gemma4-assistant") return;
  for (const std::string_view key : {"backbone_embedding_length", "n_embd_backbone"})
    header.rename(key, "embedding_length_out");
  // They describe the target, whose own file says the same.
  for (const std::string_view key : {"requires_target_arch", "attention.k_eq_v"}) header.erase(key);
  for (const auto& [from, to] : kTensorRenames) header.rename_tensor(from, to);
  normalize_clusters(header);
  // Every block of an assistant drafts, and none has a KV cache.
  if (const std::optional<uint32_t> blocks = header.find<uint32_t>("block_count")) {
    header.set_if_absent("nextn_predict_layers", *blocks);
    header.set_if_absent("attention.shared_kv_layers", *blocks);
  }
}

}  // namespace ix::ik_llama_cpp_gguf
