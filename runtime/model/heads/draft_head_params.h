// The tensors that a draft head has besides its layers, and how to tell that a file holds one.
#pragma once

#include <memory>
#include <numeric>

#include "runtime/model/config.h"
#include "runtime/model/gguf/model_header.h"
#include "runtime/model/heads/shortlist.h"

namespace ix {

inline bool has_mtp_head(const ModelHeader& header) {
  return find_architecture(header.metadata).has_mtp && header.layer_tensor("nextn.eh_proj.weight") != nullptr;
}

// An assistant, or an MTP head without its model's layers.
inline bool is_only_draft_head(const ModelHeader& header) {
  return !find_architecture(header.metadata).assists.empty() ||
         (has_mtp_head(header) && header.tensor("blk.0.attn_norm.weight") == nullptr);
}

struct DraftHeadWeights {
  std::vector<float> embedding_norm, hidden_norm;  // of the two inputs; an assistant has none
  Linear in;                                       // from a token's embedding, joined with the hidden state before it
  Linear out;                                      // an assistant's, back to its target's hidden size
  Matrix lm_head;                                  // as the file has it; no rows if the target's serves
  float lm_head_scale = 1;
  // A clustered LM head first scores each cluster's centroid, and then only the tokens of the best clusters.
  Linear centroids;
  std::shared_ptr<const std::vector<Token>> clustered_tokens;  // [cluster][token]
  int top_clusters = 0;

  // `tensors` has the prefix blk.N.nextn.
  static DraftHeadWeights of_mtp(TensorBinder& tensors, int hidden_size, int vocabulary) {
    DraftHeadWeights w;
    w.embedding_norm = tensors.norm("enorm", hidden_size);
    w.hidden_norm = tensors.norm("hnorm", hidden_size);
    w.in = tensors.linear("eh_proj", 2 * hidden_size, hidden_size);
    if (!tensors.has_weights("shared_head_head")) return w;
    const Linear lm_head = tensors.linear("shared_head_head", hidden_size, vocabulary);
    w.lm_head = lm_head.matrix;
    w.lm_head_scale = lm_head.scales[0];
    return w;
  }

  static DraftHeadWeights of_assistant(TensorBinder& tensors, const ModelHeader& header, const Config& config,
                                       int target_hidden_size, int vocabulary) {
    constexpr int kDefaultTopClusters = 32;  // Transformers'
    DraftHeadWeights w;
    w.in = tensors.linear("nextn.pre_projection", 2 * target_hidden_size, config.hidden_size);
    w.out = tensors.linear("nextn.post_projection", config.hidden_size, target_hidden_size);
    w.lm_head = tensors.matrix("token_embd", config.hidden_size, vocabulary);
    if (!tensors.has_weights("masked_embd_centroids")) return w;

    const int clusters = tensors.rows_of("masked_embd_centroids.weight");
    if (vocabulary % clusters != 0) fail("the draft head's clusters differ in size; convert or download it again");
    w.centroids = tensors.linear("masked_embd_centroids", config.hidden_size, clusters);
    w.clustered_tokens = std::make_shared<std::vector<Token>>(
        tokens_by_cluster(tensors.indices("masked_embd_ordering", vocabulary, vocabulary), clusters));
    w.top_clusters =
        ArchitectureKeys(header.metadata).size("centroid_top_k", clusters, std::min(clusters, kDefaultTopClusters));
    return w;
  }

  // The part of its own LM head that is repacked: all the rows by cluster, or else those of the common tokens.
  [[nodiscard]] Linear resident_lm_head() const {
    if (lm_head.rows == 0) return {};
    Linear whole{lm_head, 1, file_bytes(lm_head), {}, {lm_head_scale}};
    if (!clustered_tokens) return whole.slice(0, common_tokens(lm_head.rows));
    whole.matrix.row_indices = clustered_tokens->data();
    return whole;
  }

 private:
  // Transformers stores the tokens in this order. ik_llama.cpp stores each token's cluster instead.
  static std::vector<Token> tokens_by_cluster(std::vector<int> stored, int clusters) {
    std::vector<Token> tokens(stored.size());
    std::iota(tokens.begin(), tokens.end(), 0);
    if (std::ranges::max(stored) < clusters) {
      std::ranges::stable_sort(tokens, {}, [&](Token token) { return stored[token]; });
      return tokens;
    }
    std::vector<int> sorted = stored;
    std::ranges::sort(sorted);
    if (sorted != tokens) fail("the draft head's clusters repeat a token; convert or download it again");
    return stored;
  }
};

}  // namespace ix
