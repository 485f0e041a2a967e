// The forward pass of DeepSeek V4's attention.
//
// The compressors have no recurrent state. Each token's inputs to them lie beside its key in the window's pages, and a
// group's last token makes the entry, which goes into that token's lasting page. So a page still depends only on the
// tokens up to its end, and the prefix cache and speculation need not know of entries.
#pragma once

#include "runtime/model/grouped_matmul.h"
#include "runtime/model/mixers/indexer.h"
#include "runtime/model/projector.h"

namespace ix {

class CompressedAttention {
 public:
  CompressedAttention(const Model& model, Projector& projector, GroupedMatmul& grouped, PagedAttention& paged)
      : model_(model), kernels_(model.kernels), projector_(projector), grouped_(grouped), paged_(paged) {
    for (size_t layer = 0; layer < model.config.layers.size(); ++layer) {
      const auto& config = std::get<CompressedAttentionConfig>(model.config.layers[layer].mixer);
      const auto& w = std::get<CompressedAttentionWeights>(model.weights().layers[layer].mixer);
      grouped.add_stack(w.out_down, config.output_groups);
      latent_size_ = config.latent_size();
      inputs_size_ = std::max(inputs_size_, config.attention.compressor_inputs);
      if (config.indexer.exists() && !indexer_) indexer_.emplace(model, config.indexer, config.attention, paged);
    }
    pooled_inputs_.reserve(model.max_threads(), sizeof(uint16_t*) * CompressedAttentionConfig::kMaxRatio);
  }

  void begin_step(Batch batch, int tokens) {
    latents_.reserve(tokens, sizeof(float) * latent_size_);
    compressor_inputs_.reserve(tokens, sizeof(float) * inputs_size_);
    if (indexer_) indexer_->begin_step(batch, tokens);
  }

  void run(Step& step, const CompressedAttentionConfig& config, const CompressedAttentionWeights& w, NormedRows input) {
    const AttentionConfig& attention = config.attention;
    project(step, config, w, input);
    step.end_phase(Phase::MixerIn);

    paged_.rope_and_store(step, attention, [&](int row, int /*kv_head*/) {
      const QkvRows qkv = attention.split(step.projected);
      for (int head = 0; head < attention.heads; ++head)
        normalize(qkv.queries[row] + head * attention.head.key_dim, w.query_norm);
      normalize(qkv.keys[row], w.key_norm);
      if (attention.compress_ratio > 0) store_compressor_inputs(step, config, w, step.tokens[row]);
      if (config.indexer.exists()) indexer_->rotate_queries(step.tokens[row]);
    });
    if (attention.compress_ratio > 0)
      step.worker.parallel_for(step.size(), [&](int row) { store_entry(step, config, w, step.tokens[row]); });
    if (!step.keep_only_output_tokens(step.projected, config.projected_size())) return;

    if (config.indexer.exists()) indexer_->select(step);
    paged_.attend(step, w.sinks);
    step.worker.parallel_for(step.size(),
                             [&](int row) { undo_rope(attention, step.tokens[row], step.intermediate[row]); });
    step.end_phase(Phase::Attend);

    grouped_.run_each(step.worker, w.out_down, step.size(), step.intermediate, w.out_down.matrix.columns,
                      latents_.rows(), config.output_rank);
    projector_.project_out(step, latents_.rows(), w.out);
  }

 private:
  // In place.
  void normalize(float* values, const std::vector<float>& weights) const {
    kernels_.rms_norm(values, weights.data(), model_.config.norm_epsilon, static_cast<int>(weights.size()), values);
  }

  void project(Step& step, const CompressedAttentionConfig& config, const CompressedAttentionWeights& w,
               NormedRows input) {
    const QkvRows qkv = config.attention.split(step.projected);
    const Rows values = compressor_inputs_.rows(), gates = values.from_column(w.compressor.value.matrix.rows);
    projector_.run(step, input,
                   {{&w.query_down, latents_.rows()},
                    {&w.key, qkv.keys},
                    {&w.compressor.value, values},
                    {&w.compressor.gate, gates}});
    const NormedRows query_latents = normalized(latents_.rows(), w.query_down_norm);
    if (!config.indexer.exists()) return projector_.run(step, query_latents, {{&w.query, qkv.queries}});

    const Rows indexer_values = gates.from_column(w.compressor.gate.matrix.rows);
    const Rows indexer_gates = indexer_values.from_column(w.indexer_compressor.value.matrix.rows);
    projector_.run(step, input,
                   {{&w.indexer_compressor.value, indexer_values},
                    {&w.indexer_compressor.gate, indexer_gates},
                    {&w.indexer.head_weights, indexer_->inputs().head_weights}});
    projector_.run(step, query_latents, {{&w.query, qkv.queries}, indexer_->query_projection(w.indexer)});
  }

  void store_compressor_inputs(const Step& step, const CompressedAttentionConfig& config,
                               const CompressedAttentionWeights& w, const BatchToken& token) const {
    const int in_group = token.cache_index() % config.attention.compress_ratio;
    float* inputs = compressor_inputs_.rows()[token.row];
    float* values = inputs;
    for (const CompressorWeights* compressor : {&w.compressor, &w.indexer_compressor}) {
      const int width = compressor->gate.matrix.rows;
      if (width > 0) kernels_.add_weighted(&compressor->position_bias[in_group * width], 1, width, values + width);
      values += 2 * width;
    }
    kernels_.store_halves(inputs, config.attention.compressor_inputs,
                          model_.kv.compressor_inputs(*token.span, step.layer, token.cache_index()));
  }

  // If the token completes a group. The entry has the position of the group's first token.
  void store_entry(const Step& step, const CompressedAttentionConfig& config, const CompressedAttentionWeights& w,
                   const BatchToken& token) const {
    const AttentionConfig& attention = config.attention;
    const int ratio = attention.compress_ratio, head_dim = attention.head.key_dim;
    if ((token.cache_index() + 1) % ratio != 0) return;
    const int index = token.cache_index() / ratio, position = token.position() + 1 - ratio;
    float cos_sin[BaseConfig::kMaxHeadDim], entry[BaseConfig::kMaxHeadDim];
    model_.rope().cos_sin({position, position, position}, false, cos_sin);
    const auto compress = [&](const CompressorWeights& compressor, int first_input) {
      const auto size = static_cast<int>(compressor.norm.size());
      pool(step, config, token, first_input, size, entry);
      normalize(entry, compressor.norm);
      kernels_.rope(entry + size - attention.rotary_dim, cos_sin, attention.rotary_dim, RopePairs::Adjacent);
    };
    compress(w.compressor, 0);
    kernels_.store_halves(entry, head_dim, model_.kv.entry(*token.span, step.layer, index));
    if (!config.indexer.exists()) return;
    compress(w.indexer_compressor, config.compressor_inputs(head_dim));
    indexer_->store_key(step, *token.span, index, entry);
  }

  // Pools the group that ends with this token, and in CSA the group before it. There a token's first values and gates
  // are for the next group's entry, and its second ones for its own group's.
  void pool(const Step& step, const CompressedAttentionConfig& config, const BatchToken& last, int first_input,
            int size, float* out) const {
    const int ratio = config.attention.compress_ratio, groups = config.groups_per_entry();
    const int end = last.cache_index() + 1, start = end - groups * ratio;
    auto* values = reinterpret_cast<const uint16_t**>(pooled_inputs_[step.worker.index]);
    int count = 0;
    for (int index = std::max(0, start); index < end; ++index)
      values[count++] =
          model_.kv.compressor_inputs(*last.span, step.layer, index) + first_input + (index - start) / ratio * size;
    kernels_.softmax_pool(values, count, /*gate_offset=*/groups * size, size, out);
  }

  // The values are keys, so they carry RoPE. Rotating the result back by the query's angle leaves only distances in it.
  void undo_rope(const AttentionConfig& attention, const BatchToken& token, float* heads) const {
    const int pairs = attention.rotary_dim / 2;
    const float* forward = paged_.rope_angles_of(token, attention);
    float backward[BaseConfig::kMaxHeadDim];
    std::copy_n(forward, pairs, backward);
    std::transform(forward + pairs, forward + 2 * pairs, backward + pairs, std::negate());
    for (int head = 0; head < attention.heads; ++head)
      kernels_.rope(heads + head * attention.head.value_dim + attention.rotary_offset, backward, attention.rotary_dim,
                    RopePairs::Adjacent);
  }

  const Model& model_;
  const KernelTable& kernels_;
  Projector& projector_;
  GroupedMatmul& grouped_;
  PagedAttention& paged_;
  std::optional<Indexer> indexer_;
  int latent_size_ = 0, inputs_size_ = 0;
  ScratchRows latents_;            // [token][q_lora_rank] before attention, and [token][group][output_rank] after
  ScratchRows compressor_inputs_;  // [token][values, gates, the indexer's values, its gates]
  ScratchRows pooled_inputs_;      // for each thread, a pointer to each token's inputs
};

}  // namespace ix
