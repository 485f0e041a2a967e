// The forward pass. Prefill and decode take the same path, and one batch can hold both. A step is one parallel region,
// whose phases end at barriers.
#pragma once

#include <cassert>
#include <functional>
#include <optional>
#include <vector>

#include "runtime/model/embedding.h"
#include "runtime/model/ffn/dense.h"
#include "runtime/model/ffn/masked.h"
#include "runtime/model/ffn/moe.h"
#include "runtime/model/heads/lm_head.h"
#include "runtime/model/mixers/attention.h"
#include "runtime/model/mixers/delta_net.h"
#include "runtime/model/mixers/mla.h"
#include "runtime/model/mixers/short_conv.h"

namespace ix {

// A step was too large for the memory. Nothing of it was computed.
struct NoWorkspace : OutOfMemory {
  using OutOfMemory::OutOfMemory;
};

class ModelRunner {
 public:
  explicit ModelRunner(const Model& model)
      : model_(model),
        config_(model.config),
        team_(model.max_threads()),
        projector_(model),
        grouped_(model),
        embedding_(model, projector_),
        paged_(model),
        attention_(model, projector_, paged_),
        mla_(model, projector_, grouped_, paged_),
        masked_ffn_(model, projector_),
        moe_(model, projector_, grouped_),
        lm_head_(model, projector_) {
    if (const auto* config = config_.find_mixer<DeltaNetConfig>()) delta_net_.emplace(model, *config, projector_);
    if (const auto* config = config_.find_mixer<ShortConvConfig>()) short_conv_.emplace(model, *config, projector_);
    for (const LayerConfig& layer : config_.layers) {
      projected_size_ = std::max(projected_size_, layer.projected_size());
      intermediate_size_ =
          std::max({intermediate_size_, layer.mixer_output_size(), layer.ffn_size, config_.per_layer_input_size});
    }
  }

  Profile* profile = nullptr;
  // For calibration, which starts at a later layer and sees or replaces each layer's input.
  int first_layer = 0;
  std::function<void(int layer, Rows residual)> before_layer;
  [[nodiscard]] Projector& projector() { return projector_; }
  [[nodiscard]] PagedAttention& paged_attention() { return paged_; }
  [[nodiscard]] MaskedFfn& masked_ffn() { return masked_ffn_; }

  // Routes every token to the same experts, so that a rough probe of a huge model reads little of it.
  void use_first_experts() { moe_.use_first_experts(); }
  [[nodiscard]] ExpertTraffic expert_traffic() const { return moe_.traffic(); }

  // Writes the batch's tokens into their sequences' KV caches, and gives `sink` the logits that were asked for.
  void forward(Batch batch, const LogitsSink& sink) {
    model_.file.check_unchanged();  // a file that has shrunk cannot be read at all
    try {
      list_tokens(batch);
      reserve_workspace(batch);
    } catch (const OutOfMemory& error) {
      throw NoWorkspace(error.what());
    }
    if (profile != nullptr) profile->since = Profile::Clock::now();
    const bool is_pure_decode = tokens_.size() == batch.size();
    team_.run(is_pure_decode ? model_.options.threads : model_.options.batch_threads, [&](Worker& worker) {
      Step step = {.worker = worker,
                   .config = config_,
                   .batch = batch,
                   .tokens = tokens_,
                   .output_tokens = output_tokens_,
                   .residual = residual_.rows(),
                   .sublayer_out = has_sandwich_norms() ? sublayer_out_.rows() : residual_.rows(),
                   .projected = projected_.rows(),
                   .intermediate = intermediate_.rows(),
                   .profile = profile};
      embed(step);
      for (step.layer = first_layer; step.layer < std::ssize(config_.layers) && step.size() > 0; ++step.layer) {
        if (before_layer) worker.single([&] { before_layer(step.layer, step.residual); });
        run_layer(step, model_.weights().layers[step.layer]);
      }
      paged_.seal_blocks(step);
      if (!moe_.has_failed()) lm_head_.run(step, sink);
    });
    moe_.end_step();
    model_.file.check_unchanged();
  }

 private:
  // x += mixer(norm(x)), then x += ffn(norm(x)).
  void run_layer(Step& step, const LayerWeights& w) {
    run_mixer(step, w.mixer, normalized(step.residual, w.mixer_norm));
    if (step.tokens.empty()) return;  // a chunk of prefill that wants no logits ends once all is stored
    add_residual(step, w.mixer_post_norm);
    step.end_phase(Phase::MixerOut);

    run_ffn(step, w, normalized(step.residual, w.ffn_norm));
    add_residual(step, w.ffn_post_norm, w.per_layer_input ? 1 : w.output_scale);
    step.end_phase(Phase::Down);

    if (w.per_layer_input) {
      embedding_.run_per_layer_input(step, *w.per_layer_input);
      add_residual(step, w.per_layer_input->post_norm, w.output_scale);
      step.end_phase(Phase::PerLayerInput);
    }
  }

  void run_mixer(Step& step, const MixerWeights& weights, NormedRows input) {
    const MixerConfig& config = config_.layers[step.layer].mixer;
    if (const auto* attention = std::get_if<AttentionWeights>(&weights)) {
      attention_.run(step, std::get<AttentionConfig>(config), *attention, input);
    } else if (const auto* mla = std::get_if<MlaWeights>(&weights)) {
      mla_.run(step, std::get<MlaConfig>(config), *mla, input);
    } else if (const auto* delta_net = std::get_if<DeltaNetWeights>(&weights)) {
      delta_net_->run(step, *delta_net, input);
    } else {
      short_conv_->run(step, std::get<ShortConvWeights>(weights), input);
    }
  }

  void run_ffn(Step& step, const LayerWeights& w, NormedRows input) {
    if (w.moe() != nullptr) {
      moe_.run(step, *w.moe(), input);
    } else if (w.dense_ffn().is_masked()) {
      masked_ffn_.run(step, w.dense_ffn(), input);
    } else {
      run_dense_ffn(step, projector_, w.dense_ffn(), input);
    }
  }

  // With sandwich norms, a sublayer's output goes to rows of its own, which are zero between sublayers.
  [[nodiscard]] bool has_sandwich_norms() const { return config_.architecture.norms == NormPlacement::Sandwich; }

  // Completes a residual connection. Without sandwich norms, the sublayer's last projection has made the addition
  // already, so a pre-norm model spends no phase here. `scale` multiplies the sum; only sandwich-norm models have one.
  void add_residual(Step& step, const std::vector<float>& post_norm, float scale = 1) const {
    if (post_norm.empty()) return;
    const int hidden_size = config_.hidden_size;
    step.worker.parallel_for(step.size(), [&](int t) {
      float *output = step.sublayer_out[t], *residual = step.residual[t];
      model_.normalize(output, post_norm.data(), hidden_size, output);
      if (!has_sandwich_norms()) return;
      model_.kernels.add_weighted(output, 1, hidden_size, residual);
      std::fill_n(output, hidden_size, 0);
      if (scale != 1) model_.kernels.add_weighted(residual, scale - 1, hidden_size, residual);
    });
  }

  void embed(Step& step) {
    step.worker.parallel_for(step.size(), [&](int t) {
      embedding_.embed(step.worker.index, step.tokens[t], step.residual[t]);
      paged_.compute_rope_angles(step.tokens[t]);
      if (has_sandwich_norms()) std::fill_n(step.sublayer_out[t], config_.hidden_size, 0);
    });
    embedding_.make_per_layer_inputs(step);
    step.end_phase(Phase::Embed);
  }

  void list_tokens(Batch batch) {
    tokens_.clear();
    output_tokens_.clear();
    for (const Span& span : batch) {
      assert(span.size() > 0 && span.logits >= 0 && span.logits <= span.size());
      assert(span.position >= 0 && span.cache_index >= 0);
      assert(!config_.architecture.is_encoder || span.cache_index == 0);  // an encoder takes a text whole
      model_.kv.check_tables(span);
      for (int i = 0; i < span.size(); ++i) {
        model_.check_token(span.tokens[i]);
        tokens_.push_back({&span, i, static_cast<int>(tokens_.size())});
        if (i >= span.size() - span.logits) output_tokens_.push_back(tokens_.back());
      }
    }
  }

  // It all happens before the parallel region, which cannot throw.
  void reserve_workspace(Batch batch) {
    const auto tokens = static_cast<int>(tokens_.size());
    residual_.reserve(tokens, config_.hidden_size * sizeof(float));
    if (has_sandwich_norms()) sublayer_out_.reserve(tokens, config_.hidden_size * sizeof(float));
    projected_.reserve(tokens, projected_size_ * sizeof(float));
    intermediate_.reserve(tokens, intermediate_size_ * sizeof(float));
    lm_head_.reserve(output_tokens_.size());
    projector_.reserve(tokens);
    grouped_.reserve(tokens);
    embedding_.reserve(tokens);
    masked_ffn_.reserve(tokens);
    mla_.reserve(tokens);
    moe_.begin_step(tokens);
    paged_.begin_step(batch, tokens, projected_.rows(), intermediate_.rows());
  }

  const Model& model_;
  const Config& config_;
  ThreadTeam team_;
  Projector projector_;
  GroupedMatmul grouped_;
  Embedding embedding_;
  PagedAttention paged_;
  Attention attention_;
  Mla mla_;
  std::optional<DeltaNet> delta_net_;
  std::optional<ShortConv> short_conv_;
  MaskedFfn masked_ffn_;
  Moe moe_;
  LmHead lm_head_;
  // What Step refers to.
  std::vector<BatchToken> tokens_, output_tokens_;
  int projected_size_ = 0, intermediate_size_ = 0;
  ScratchRows residual_, sublayer_out_, projected_, intermediate_;
};

}  // namespace ix
