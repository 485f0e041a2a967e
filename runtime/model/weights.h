// All of a model's tensors, bound to their roles. The matrices point into the mapped file until packing.h repacks them.
#pragma once

#include "runtime/model/gguf/model_header.h"
#include "runtime/model/heads/classifier.h"
#include "runtime/model/heads/draft_head_params.h"
#include "runtime/model/layer_share.h"
#include "runtime/model/layer_weights.h"
#include "runtime/model/rope.h"

namespace ix {

// Of a model, or of its draft head. What it lacks is empty.
class Weights {
 public:
  Matrix own_embedding;  // the token embeddings; no rows if they are tied to the LM head
  std::vector<float> position_embeddings, token_type_embeddings, embedding_norm;
  Matrix per_layer_embeddings;  // [token][layer][per_layer_input_size]
  Linear per_layer_projection;  // makes the same shape from a token's embedding
  std::vector<float> per_layer_norm;
  RopeDivisors rope_divisors;
  std::vector<LayerWeights> layers;
  HyperConnectionWeights output_connection;
  std::vector<float> output_norm;
  Linear output;  // the LM head
  Classifier classifier;
  std::vector<FloatLayer> pooled_layers;  // sentence-transformers' Dense modules, which follow the pooling
  DraftHeadWeights draft;

  Weights(const ModelHeader& header, const Config& config, const KernelTable& kernels,
          std::span<const ScaledAdapter> adapters = {})
      : experts_(config.experts) {
    if (is_only_draft_head(header)) fail("this file is a draft head, not a model; give it to -md, and its model to -m");
    TensorBinder tensors(header.tensors, kernels, adapters);
    // Only the text model runs, not the vision or audio towers. An MTP head has Weights of its own.
    for (const char* unused : {"v.", "mm.", "model.vision_tower.", "a.", "mtp."}) tensors.ignore(unused);
    const size_t blocks = ArchitectureKeys(header.metadata).size("block_count", kMaxLayers);
    for (size_t block = config.layers.size(); block < blocks; ++block) tensors.ignore(fmt::format("blk.{}.", block));

    const int vocabulary = tensors.rows_of("token_embd.weight");
    bind_embeddings_and_head(tensors, config, vocabulary);
    if (kReranks) classifier = Classifier(tensors, config);
    bind_layers(tensors, config, vocabulary);
    tensors.check_all_used();
    if (const size_t tokens = header.token_count(); tokens > 0 && tokens != size_t(vocabulary))
      fail("the model has {} tokens but {} embeddings; convert or download it again", tokens, vocabulary);
  }

  // A draft head's. It has an embedding or an LM head only where it does not use its target's.
  Weights(const ModelHeader& header, const Config& config, const KernelTable& kernels, const Config& target_config,
          const Weights& target)
      : experts_(config.experts) {
    const int vocabulary = target.embedding().rows;
    if (const Tensor* embedding = header.tensor("token_embd.weight");
        embedding != nullptr && embedding->rows() != vocabulary)
      fail(kHeadOfAnotherModel);
    TensorBinder tensors(header.tensors, kernels);
    bind_layers(tensors, config, vocabulary);
    if (config.is_assistant()) {
      tensors.prefix = "";
      draft = DraftHeadWeights::of_assistant(tensors, header, config, target_config.hidden_size, vocabulary);
      output_norm = tensors.norm("output_norm", config.hidden_size);
      // Its queries must rotate as the target's keys do, and ik_llama.cpp's converter leaves these out.
      if (rope_divisors.always.empty() && config.rotary_dim == target_config.rotary_dim)
        rope_divisors = target.rope_divisors;
    } else {
      tensors.prefix = fmt::format("blk.{}.nextn.", config.first_block);
      draft = DraftHeadWeights::of_mtp(tensors, config.hidden_size, vocabulary);
      output_norm = tensors.has_weights("shared_head_norm") ? tensors.norm("shared_head_norm", config.hidden_size)
                                                            : target.output_norm;
      if (tensors.has_weights("embed_tokens"))
        own_embedding = tensors.matrix("embed_tokens", config.hidden_size, vocabulary);
    }
    output = draft.resident_lm_head();
  }

  // The other ranks' matrices keep their shapes, but no longer exist, so nothing counts or reads them.
  void keep_only(const LayerShare& share) {
    std::vector<Linear*> others;
    for (int layer = 0; layer < std::ssize(layers); ++layer)
      if (!share.has(layer)) layers[layer].list_linears(/*with_routed_experts=*/true, others);
    if (!share.has_heads()) others.insert(others.end(), {&output_connection.logits, &output});
    for (Linear* linear : others) linear->count = 0;
  }

  [[nodiscard]] const Matrix& embedding() const { return own_embedding.rows > 0 ? own_embedding : output.matrix; }

  // Only single rows of these are read, so they stay in the file.
  [[nodiscard]] std::array<const Matrix*, 3> tables() const {
    return {&own_embedding, &per_layer_embeddings, &draft.lm_head};
  }

  // The linear layers in the order of their use: all of them, or those that every token goes through.
  [[nodiscard]] std::vector<Linear*> all() { return linears(true); }
  [[nodiscard]] std::vector<Linear*> dense() { return linears(false); }
  [[nodiscard]] std::vector<const Linear*> dense() const {
    const std::vector<Linear*> list = const_cast<Weights*>(this)->dense();
    return {list.begin(), list.end()};
  }

  // The gate, up and down stacks of every MoE layer.
  [[nodiscard]] std::vector<const Linear*> routed_experts() const {
    std::vector<const Linear*> list;
    for (const LayerWeights& layer : layers)
      if (layer.moe() != nullptr) std::ranges::copy(layer.moe()->experts.parts(), std::back_inserter(list));
    std::erase_if(list, [](const Linear* linear) { return !linear->exists(); });
    return list;
  }

  [[nodiscard]] size_t expert_file_bytes() const {
    size_t bytes = 0;
    for (const Linear* linear : routed_experts()) bytes += file_bytes(linear->matrix) * linear->count;
    return bytes;
  }

  // The sum of size(matrix) over the matrices that a step of so many tokens is expected to read.
  template <class Size>
  [[nodiscard]] double sum_for_a_step(const Size& size, int tokens = 1) const {
    double sum = 0;
    for (const Linear* linear : dense()) sum += double(size(linear->matrix)) * linear->count;
    const double active_fraction = 1 - std::pow(1 - double(experts_.top_k) / std::max(1, experts_.count), tokens);
    for (const Linear* linear : routed_experts()) sum += double(size(linear->matrix)) * linear->count * active_fraction;
    return sum;
  }

  // The work that prefill skips for a token that wants no logits: all that follows the last keys and values.
  [[nodiscard]] double logits_only_multiply_adds(const Config& config) const {
    double sum = multiply_adds(output.matrix);
    for (int layer = config.last_prefill_layer; layer < std::ssize(layers); ++layer) {
      const LayerWeights& w = layers[layer];
      const auto* attention = std::get_if<AttentionWeights>(&w.mixer);
      if (attention != nullptr && layer > config.last_storing_layer) sum += multiply_adds(attention->query.matrix);
      sum += std::visit([](const auto& kind) { return multiply_adds(kind.out.matrix); }, w.mixer);
      for (const Linear* linear : w.dense_ffn().parts()) sum += multiply_adds(linear->matrix);
      if (w.moe() != nullptr)
        for (const Linear* stack : w.moe()->experts.parts()) sum += multiply_adds(stack->matrix) * experts_.top_k;
      if (w.per_layer_input) sum += 2 * multiply_adds(w.per_layer_input->gate.matrix);
    }
    return sum;
  }

 private:
  std::vector<Linear*> linears(bool with_routed_experts) {
    std::vector<Linear*> list = {&per_layer_projection, &draft.in};
    for (LayerWeights& layer : layers) layer.list_linears(with_routed_experts, list);
    list.insert(list.end(), {&output_connection.logits, &draft.out, &draft.centroids, &output});
    std::erase_if(list, [](const Linear* linear) { return !linear->exists(); });
    return list;
  }

  void bind_layers(TensorBinder& tensors, const Config& config, int vocabulary) {
    const auto divisors = [&](const char* name) { return tensors.optional_floats(name, config.rotary_dim / 2); };
    rope_divisors = {divisors("rope_freqs.weight"), divisors("rope_factors_short.weight"),
                     divisors("rope_factors_long.weight")};
    for (const LayerConfig& layer : config.layers) {
      tensors.prefix = fmt::format("blk.{}.", config.first_block + layers.size());
      layers.emplace_back(tensors, config, layer, vocabulary);
    }
  }

  void bind_embeddings_and_head(TensorBinder& tensors, const Config& config, int vocabulary) {
    const Architecture& architecture = config.architecture;
    const int hidden_size = config.hidden_size;
    const bool tied = !tensors.has("output.weight") && !architecture.is_encoder;
    if (!tied) own_embedding = tensors.matrix("token_embd", hidden_size, vocabulary);
    if (architecture.learned_positions)
      position_embeddings = tensors.floats("position_embd.weight", hidden_size, config.trained_context);
    if (config.per_layer_input_size > 0) {
      const int all_layers = config.per_layer_input_size * static_cast<int>(config.layers.size());
      per_layer_embeddings = tensors.matrix("per_layer_token_embd", all_layers, vocabulary);
      per_layer_projection = tensors.linear("per_layer_model_proj", hidden_size, all_layers);
      per_layer_projection.scale_by(1 / std::sqrt(static_cast<float>(hidden_size)));
      per_layer_norm = tensors.norm("per_layer_proj_norm", config.per_layer_input_size);
    }
    if (architecture.normalizes_embedding) embedding_norm.assign(hidden_size, 1);
    // A model that normalizes after each layer has its one other norm before the first, and not after the last.
    if (architecture.norms == NormPlacement::Post) {
      if (const std::string types = "token_types.weight"; tensors.has(types))
        token_type_embeddings = tensors.floats(types, hidden_size, tensors.rows_of(types));
      embedding_norm = tensors.norm("token_embd_norm", hidden_size, architecture.uses_layer_norm);
    } else {
      output_norm = tensors.norm(std::string(architecture.output_norm), hidden_size, architecture.uses_layer_norm);
    }
    if (config.has_hyper_connections())
      output_connection = {tensors, config, config.hyper_connections, "output_hc", /*only_reads=*/true};
    if (architecture.is_encoder) return bind_pooled_layers(tensors, hidden_size);
    output = tensors.linear(tied ? "token_embd" : "output", hidden_size, vocabulary);
    output.scale_by(config.logit_scale);
  }

  // GGUF names them by their folders, 2_Dense and 3_Dense.
  void bind_pooled_layers(TensorBinder& tensors, int hidden_size) {
    if (!tensors.has_weights("dense_2")) return;
    const int inner_size = tensors.rows_of("dense_2.weight");
    pooled_layers.emplace_back(tensors, "dense_2", hidden_size, inner_size);
    pooled_layers.emplace_back(tensors, "dense_3", inner_size, hidden_size);
  }

  MoeConfig experts_;
};

}  // namespace ix
