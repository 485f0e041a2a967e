// The layers of a model or of a draft head, and their workspace: all that lies between the embeddings and the LM head.
#pragma once

#include <cassert>
#include <optional>
#include <vector>

#include "runtime/model/embedding.h"
#include "runtime/model/ffn/dense.h"
#include "runtime/model/ffn/moe.h"
#include "runtime/model/hyper_connections.h"
#include "runtime/model/mixers/attention.h"
#include "runtime/model/mixers/compressed_attention.h"
#include "runtime/model/mixers/delta_net.h"
#include "runtime/model/mixers/mamba2.h"
#include "runtime/model/mixers/mla.h"
#include "runtime/model/mixers/short_conv.h"

namespace ix {

class LayerStack {
 public:
  explicit LayerStack(const Model& model)
      : model_(model),
        config_(model.config),
        projector_(model),
        grouped_(model),
        embedding_(model, projector_),
        paged_(model),
        attention_(model, projector_, paged_),
        mla_(model, projector_, grouped_, paged_),
        moe_(model, projector_, grouped_) {
    if (const auto* config = config_.find_mixer<DeltaNetConfig>()) delta_net_.emplace(model, *config, projector_);
    if (const auto* config = config_.find_mixer<ShortConvConfig>()) short_conv_.emplace(model, *config, projector_);
    if (const auto* config = config_.find_mixer<Mamba2Config>(); kHasMamba && config != nullptr)
      mamba_.emplace(model, *config, projector_);
    if (kHasSparseAttention && config_.architecture.compresses_attention)
      compressed_.emplace(model, projector_, grouped_, paged_);
    if (config_.has_hyper_connections()) hyper_connections_.emplace(model, projector_);
    for (const LayerConfig& layer : config_.layers) {
      projected_size_ = std::max(projected_size_, layer.projected_size());
      intermediate_size_ =
          std::max({intermediate_size_, layer.mixer_output_size(), layer.ffn_size, config_.per_layer_input_size});
    }
  }

  [[nodiscard]] Projector& projector() { return projector_; }
  [[nodiscard]] Embedding& embedding() { return embedding_; }
  [[nodiscard]] PagedAttention& paged_attention() { return paged_; }
  [[nodiscard]] Moe& moe() { return moe_; }
  [[nodiscard]] const Moe& moe() const { return moe_; }
  [[nodiscard]] size_t token_count() const { return tokens_.size(); }
  [[nodiscard]] size_t output_count() const { return output_tokens_.size(); }

  // It comes before the parallel region, which cannot throw.
  void begin_step(Batch batch, int threads) {
    list_tokens(batch);
    reserve_workspace(threads);
  }

  void list_tokens(Batch batch) {
    batch_ = batch;
    tokens_.clear();
    output_tokens_.clear();
    for (const Span& span : batch_) {
      assert(span.size() > 0 && span.logits >= 0 && span.logits <= span.size());
      assert(span.position >= 0 && span.cache_index >= 0);
      assert(!config_.architecture.is_encoder || span.cache_index == 0);  // an encoder takes a text whole
      model_.kv.check_tables(span);
      for (int i = 0; i < span.size(); ++i) {
        tokens_.push_back({&span, i, static_cast<int>(tokens_.size())});
        if (i >= span.first_output() && i < span.first_output() + span.logits) output_tokens_.push_back(tokens_.back());
      }
    }
  }

  [[nodiscard]] Step step_of(Worker& worker, Profile* profile) const {
    return {.worker = worker,
            .config = config_,
            .batch = batch_,
            .tokens = tokens_,
            .output_tokens = output_tokens_,
            .residual = residual_.rows(),
            .sublayer_out = config_.keeps_outputs_apart() ? sublayer_out_.rows() : residual_.rows(),
            .projected = projected_.rows(),
            .intermediate = intermediate_.rows(),
            .profile = profile};
  }

  // Once for each token before the first layer, within the phase that makes its input.
  void begin_token(const Step& step, int row) const {
    paged_.compute_rope_angles(step.tokens[row]);
    if (config_.keeps_outputs_apart()) std::fill_n(step.sublayer_out[row], config_.hidden_size, 0);
    if (config_.has_hyper_connections()) hyper_connections_->begin_token(step.residual[row]);
  }

  // x += mixer(norm(x)), then x += ffn(norm(x)).
  void run_layer(Step& step) {
    const LayerWeights& w = model_.weights().layers[step.layer];
    run_mixer(step, w.mixer, read_residual(step, w.mixer_connection, w.mixer_norm));
    if (step.tokens.empty()) return;  // a chunk of prefill that wants no logits ends once all is stored
    add_residual(step, w.mixer_post_norm);
    step.end_phase(Phase::MixerOut);

    if (!config_.layers[step.layer].has_ffn()) return;
    run_ffn(step, w, read_residual(step, w.ffn_connection, w.ffn_norm));
    add_residual(step, w.ffn_post_norm, w.per_layer_input ? 1 : w.output_scale);
    step.end_phase(Phase::Down);

    if (w.per_layer_input) {
      embedding_.run_per_layer_input(step, *w.per_layer_input);
      add_residual(step, w.per_layer_input->post_norm, w.output_scale);
      step.end_phase(Phase::PerLayerInput);
    }
  }

  // Leaves the LM head's input at the start of each row of the residual.
  void end_layers(Step& step) {
    if (config_.has_hyper_connections() && !step.tokens.empty())
      hyper_connections_->read(step, model_.weights().output_connection);
  }

 private:
  void run_mixer(Step& step, const MixerWeights& weights, NormedRows input) {
    const MixerConfig& config = config_.layers[step.layer].mixer;
    if (const auto* attention = std::get_if<AttentionWeights>(&weights)) {
      attention_.run(step, std::get<AttentionConfig>(config), *attention, input);
    } else if (const auto* mla = std::get_if<MlaWeights>(&weights)) {
      mla_.run(step, std::get<MlaConfig>(config), *mla, input);
    } else if (const auto* compressed = std::get_if<CompressedAttentionWeights>(&weights);
               kHasSparseAttention && compressed != nullptr) {
      compressed_->run(step, std::get<CompressedAttentionConfig>(config), *compressed, input);
    } else if (const auto* delta_net = std::get_if<DeltaNetWeights>(&weights)) {
      delta_net_->run(step, *delta_net, input);
    } else if (const auto* short_conv = std::get_if<ShortConvWeights>(&weights)) {
      short_conv_->run(step, *short_conv, input);
    } else if (const auto* mamba = std::get_if<Mamba2Weights>(&weights); kHasMamba && mamba != nullptr) {
      mamba_->run(step, *mamba, input);
    }
  }

  void run_ffn(Step& step, const LayerWeights& w, NormedRows input) {
    if (w.moe() != nullptr) {
      moe_.run(step, *w.moe(), input);
    } else {
      run_dense_ffn(step, projector_, w.dense_ffn(), input);
    }
  }

  NormedRows read_residual(Step& step, const HyperConnectionWeights& connection, const std::vector<float>& norm) {
    if (config_.has_hyper_connections()) hyper_connections_->read(step, connection);
    return normalized(step.residual, norm);
  }

  // Completes a residual connection. Unless its output is kept apart, the sublayer's last projection has made the
  // addition already, so a pre-norm model spends no phase here. `scale` multiplies the sum; only sandwich-norm models
  // have one.
  void add_residual(Step& step, const std::vector<float>& post_norm, float scale = 1) const {
    if (config_.has_hyper_connections()) return hyper_connections_->write(step);
    if (post_norm.empty()) return;
    const int hidden_size = config_.hidden_size;
    step.worker.parallel_for(step.size(), [&](int t) {
      float *output = step.sublayer_out[t], *residual = step.residual[t];
      model_.normalize(output, post_norm.data(), hidden_size, output, config_.architecture.post_norm_epsilon);
      if (!config_.keeps_outputs_apart()) return;
      model_.kernels.add_weighted(output, 1, hidden_size, residual);
      std::fill_n(output, hidden_size, 0);
      if (scale != 1) model_.kernels.add_weighted(residual, scale - 1, hidden_size, residual);
    });
  }

  void reserve_workspace(int threads) {
    const auto tokens = static_cast<int>(tokens_.size());
    residual_.reserve(tokens, config_.residual_size() * sizeof(float));
    if (config_.keeps_outputs_apart()) sublayer_out_.reserve(tokens, config_.hidden_size * sizeof(float));
    projected_.reserve(tokens, projected_size_ * sizeof(float));
    intermediate_.reserve(tokens, intermediate_size_ * sizeof(float));
    projector_.reserve(tokens);
    grouped_.reserve(tokens);
    embedding_.reserve(tokens);
    mla_.begin_step(batch_, tokens);
    if (kHasSparseAttention && compressed_) compressed_->begin_step(batch_, tokens);
    moe_.begin_step(tokens);
    paged_.begin_step(batch_, tokens, threads, projected_.rows(), intermediate_.rows());
  }

  const Model& model_;
  const Config& config_;
  Projector projector_;
  GroupedMatmul grouped_;
  Embedding embedding_;
  PagedAttention paged_;
  Attention attention_;
  Mla mla_;
  std::optional<DeltaNet> delta_net_;
  std::optional<ShortConv> short_conv_;
  std::optional<Mamba2> mamba_;
  std::optional<CompressedAttention> compressed_;
  std::optional<HyperConnections> hyper_connections_;
  Moe moe_;
  // What Step refers to.
  Batch batch_;
  std::vector<BatchToken> tokens_, output_tokens_;
  int projected_size_ = 0, intermediate_size_ = 0;
  ScratchRows residual_, sublayer_out_, projected_, intermediate_;
};

}  // namespace ix
