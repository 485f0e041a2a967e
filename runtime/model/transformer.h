// The forward pass.
#pragma once

#include <cstring>
#include <functional>
#include <vector>

#include "runtime/model/attention.h"
#include "runtime/model/latent.h"
#include "runtime/model/masked_ffn.h"
#include "runtime/model/moe.h"

namespace ix {

// Gets the logits of a span's token, and may change them. It runs on the step's threads, and must not throw.
using LogitsSink = std::function<void(int span, int token, std::span<float> logits)>;

class Transformer {
 public:
  explicit Transformer(const Model& model)
      : model_(model),
        config_(model.config),
        kernels_(model.kernels),
        team_(model.most_threads()),
        projector_(model),
        stacks_(model),
        latent_(model, projector_, stacks_),
        mixture_(model, projector_, stacks_),
        masked_(model, projector_) {
    embedding_rows_.reserve(model.most_threads(), row_bytes(model.weights().embedding()));
    seal_scratch_.reserve(model.most_threads(), model.largest([&](const LayerConfig& l) {
      return kernels_.attention_scratch_bytes(l.head, 0);
    }));
    plans_.resize(config_.layers.size());
    for (size_t layer = 0; layer < config_.layers.size(); ++layer) {
      const bool last = layer + 1 == config_.layers.size();
      const auto alike = std::ranges::find(config_.layers, config_.layers[layer]) - config_.layers.begin();
      plan_of_layer_.push_back(last ? layer : alike);
    }
  }

  Profile* profile = nullptr;
  // Sees each layer's queries and keys after RoPE, on one of the step's threads.
  std::function<void(int layer, Rows queries, Rows keys)> observer;
  // For calibration. The second sees, and may change, each layer's input.
  int first_layer = 0;
  std::function<void(int layer, Rows residual)> before_layer;
  [[nodiscard]] Projector& projector() { return projector_; }
  [[nodiscard]] MaskedFfn& masked_ffn() { return masked_; }

  // Sends every token to the same experts, so that a rough look at a huge model reads little of it.
  void use_first_experts() { mixture_.use_first_experts(); }
  [[nodiscard]] ExpertTraffic expert_traffic() const { return mixture_.traffic(); }

  // Adds the batch's tokens to their sequences' KV pages, and gives `sink` the logits that were asked for.
  void forward(Batch batch, const LogitsSink& sink) {
    lay_out(batch);
    if (profile != nullptr) profile->since = Profile::Clock::now();
    const int threads = tokens_.size() > batch.size() ? model_.options.batch_threads : model_.options.threads;
    team_.run(threads, [&](Worker& worker) {
      embed(worker);
      for (int layer = first_layer; layer < std::ssize(config_.layers); ++layer) run_layer(worker, layer);
      if (!sealing_.empty()) seal(worker);
      if (!mixture_.has_failed()) emit_logits(worker, batch, sink);
    });
    mixture_.end_step();
  }

 private:
  // Rows of logits at a time: enough to amortize reading the output matrix, without hundreds of megabytes.
  static constexpr int kLogitRows = 48;

  struct TokenPlace {
    Token token;
    int position, span, index;  // index: in its span
    uint8_t* page;
  };

  void lay_out(Batch batch) {
    tokens_.clear(), wanted_.clear(), sealing_.clear();
    for (size_t s = 0; s < batch.size(); ++s)
      for (int i = 0; i < batch[s].size(); ++i) {
        const Span& span = batch[s];
        model_.check_token(span.tokens[i]);
        if (i >= span.size() - span.logits) wanted_.push_back(static_cast<int>(tokens_.size()));
        const int position = span.position + i;
        const int page = (model_.has_blocks() ? position % kBlockTokens : position) / kPageTokens;
        tokens_.push_back({span.tokens[i], position, static_cast<int>(s), i, span.pages[page]});
        if (model_.has_blocks() && (position + 1) % kBlockTokens == 0) sealing_.push_back(&span);
      }

    const auto reserve = [&](Slots& slots, size_t floats) { slots.reserve(tokens_.size(), floats * sizeof(float)); };
    reserve(residual_, config_.width);
    if (config_.architecture.branch_norms) reserve(branch_, config_.width);
    reserve(turns_, size_t{2} * config_.rope_width);
    reserve(qkv_,
            model_.largest([](const LayerConfig& l) { return l.query_width() + l.key_width() + l.value_width(); }));
    reserve(hidden_, model_.largest([](const LayerConfig& l) { return std::max(l.mixed_width(), l.ffn_width); }));
    logits_.reserve(std::min<size_t>(wanted_.size(), kLogitRows), model_.vocabulary() * sizeof(float));
    projector_.reserve(static_cast<int>(tokens_.size()));
    stacks_.reserve(static_cast<int>(tokens_.size()));
    latent_.reserve(static_cast<int>(tokens_.size()));
    masked_.reserve(static_cast<int>(tokens_.size()));
    mixture_.begin_step(static_cast<int>(tokens_.size()));
    for (size_t layer = 0; layer < config_.layers.size(); ++layer)
      if (plan_of_layer_[layer] == layer)
        plans_[layer].make(model_, config_.layers[layer], batch, layer + 1 == config_.layers.size(), qkv_.rows(),
                           hidden_.rows());
  }

  void embed(Worker& worker) {
    const Matrix& table = model_.weights().embedding();
    worker.share(static_cast<int>(tokens_.size()), [&](int t) {
      kernels_.read_row(table, tokens_[t].token, embedding_rows_[worker.index]);
      dequantize(table.type, embedding_rows_[worker.index], residual_.rows()[t], config_.width);
      if (config_.embedding_scale != 1)
        for (float& value : std::span(residual_.rows()[t], config_.width)) value *= config_.embedding_scale;
      model_.rope().turns(tokens_[t].position, turns_.rows()[t]);
      if (config_.architecture.window_base > 0)
        model_.window_rope().turns(tokens_[t].position, turns_.rows()[t] + config_.rope_width);
      if (config_.architecture.branch_norms) std::fill_n(branch_.rows()[t], config_.width, 0);
    });
    end(worker, Phase::Embed);
  }

  void run_layer(Worker& worker, int layer) {
    const LayerConfig& sizes = config_.layers[layer];
    const LayerWeights& w = model_.weights().layers[layer];
    const Rows residual = residual_.rows(), hidden = hidden_.rows();  // [token][width], [token][heads or FFN]
    const Rows queries = qkv_.rows(), keys = queries.from_column(sizes.query_width());
    const Rows values = keys.from_column(sizes.key_width());
    const Rows out = config_.architecture.branch_norms ? branch_.rows() : residual;  // where results are added
    int tokens = static_cast<int>(tokens_.size());

    if (before_layer) worker.once([&] { before_layer(layer, residual); });
    const bool is_latent = sizes.latent.rank > 0;
    if (is_latent) {
      latent_.project(worker, layer, residual, tokens, queries, keys);
    } else {
      projector_.run(worker, residual, tokens, w.attention_norm.data(),
                     {{&w.query, queries}, {&w.key, keys}, {&w.value, values}});
    }
    end(worker, Phase::QueryKeyValue);
    rotate_and_store(worker, layer, queries, keys, values);
    end(worker, Phase::RopeAndStore);
    if (observer && worker.index == 0) observer(layer, queries, keys);

    // Past the last layer's keys and values, only the tokens that want logits matter.
    const bool is_last = layer + 1 == std::ssize(config_.layers);
    if (is_last) {
      tokens = static_cast<int>(wanted_.size());
      if (tokens == 0) return;
      for (int row = 0; worker.index == 0 && row < tokens; ++row)
        if (wanted_[row] != row) std::memcpy(residual[row], residual[wanted_[row]], config_.width * sizeof(float));
    }
    plans_[plan_of_layer_[layer]].run(worker, model_, layer);
    end(worker, Phase::Attend);
    projector_.run(worker, is_latent ? latent_.expand(worker, layer, hidden, tokens) : hidden, tokens, nullptr,
                   {{.linear = &w.attention_out, .out = out, .accumulate = true}});
    join_branch(worker, w.attention_out_norm, tokens);
    end(worker, Phase::AttentionOut);

    if (sizes.has_experts) return mixture_.run(worker, layer, residual, hidden, tokens, profile);
    if (w.ffn.is_masked()) {
      masked_.run(worker, layer, residual, out, hidden, tokens, profile,
                  [&](int row) { return tokens_[is_last ? wanted_[row] : row].position; });
    } else {
      projector_.run(worker, residual, tokens, w.ffn_norm.data(),
                     {{.linear = &w.ffn.up, .out = hidden, .gate = &w.ffn.gate}});
      end(worker, Phase::GateUp);
      projector_.run(worker, hidden, tokens, nullptr, {{.linear = &w.ffn.down, .out = out, .accumulate = true}});
    }
    join_branch(worker, w.ffn_out_norm, tokens);
    end(worker, Phase::Down);
  }

  // If results go to the branch: adds it, normalized, to the residual, and leaves it zero for the next.
  void join_branch(Worker& worker, const std::vector<float>& norm, int tokens) {
    if (norm.empty()) return;
    worker.share(tokens, [&](int t) {
      float* branch = branch_.rows()[t];
      kernels_.rms_norm(branch, norm.data(), config_.norm_epsilon, config_.width, branch);
      kernels_.add_weighted(branch, 1, config_.width, residual_.rows()[t]);
      std::fill_n(branch, config_.width, 0);
    });
  }

  void rotate_and_store(Worker& worker, int layer, Rows queries, Rows keys, Rows values) {
    const LayerConfig& sizes = config_.layers[layer];
    const LayerWeights& w = model_.weights().layers[layer];
    const int tokens = static_cast<int>(tokens_.size()), group = sizes.heads / sizes.kv_heads,
              width = sizes.head.key_width;
    const bool whole_norms = config_.architecture.head_norms == HeadNorms::AllHeads;
    const auto normalize = [&](float* row, const std::vector<float>& norm) {
      if (!norm.empty()) kernels_.rms_norm(row, norm.data(), config_.norm_epsilon, static_cast<int>(norm.size()), row);
    };
    if (whole_norms)
      worker.share(tokens, [&](int t) { normalize(queries[t], w.query_norm), normalize(keys[t], w.key_norm); });
    // Head by head, since neighbouring tokens share the cache lines of a page.
    worker.share(sizes.kv_heads * tokens, [&](int item) {
      const int kv_head = item / tokens, t = item % tokens;
      const float* turns = turns_.rows()[t] + (sizes.turning == Turning::Windowed ? config_.rope_width : 0);
      const auto tuned = [&](const std::vector<float> KeyTuning::* part) {
        const std::vector<KeyTuning>& tunings = model_.options.key_tunings;
        return tunings.empty() ? nullptr : (tunings[layer].*part).data() + kv_head * width;
      };
      const auto rotate = [&](float* head, const std::vector<float>& norm, const float* centre, const float* scales) {
        if (!whole_norms) normalize(head, norm);
        if (sizes.turning != Turning::None)
          kernels_.rope(head + sizes.latent.rank, turns, config_.rope_width, config_.architecture.rope_pairs);
        if (is_turbo(model_.options.key_type)) kernels_.rotate(head, width, centre, scales);
      };
      for (int head = kv_head * group; head < (kv_head + 1) * group; ++head)
        rotate(queries[t] + head * width, w.query_norm, nullptr, tuned(&KeyTuning::query_scales));
      if (const float scale = model_.rope().query_scale(tokens_[t].position); scale != 1)
        for (float& value : std::span(queries[t] + kv_head * group * width, group * width)) value *= scale;
      float *key = keys[t] + kv_head * width, *value = values[t] + kv_head * sizes.head.value_width;
      rotate(key, w.key_norm, tuned(&KeyTuning::centre), tuned(&KeyTuning::key_scales));
      if (is_turbo(sizes.head.value_type)) kernels_.rotate(value, sizes.head.value_width, nullptr, nullptr);
      kernels_.store_head(sizes.head.open(), key, value, tokens_[t].position % kPageTokens,
                          tokens_[t].page + model_.head_offset(layer, kv_head));
    });
  }

  void seal(Worker& worker) {
    const auto layers = static_cast<int>(config_.layers.size());
    const auto heads = static_cast<int>(model_.largest([](const LayerConfig& l) { return l.kv_heads; }));
    worker.share(static_cast<int>(sealing_.size()) * layers * heads, [&](int item) {
      const Span& span = *sealing_[item / heads / layers];
      const int layer = item / heads % layers, head = item % heads;
      if (head >= config_.layers[layer].kv_heads) return;
      kernels_.seal(config_.layers[layer].head, span.pages.data(), model_.head_offset(layer, head),
                    span.blocks[span.position / kBlockTokens] + model_.block_offset(layer, head),
                    seal_scratch_[worker.index]);
    });
    end(worker, Phase::RopeAndStore);
  }

  void emit_logits(Worker& worker, Batch batch, const LogitsSink& sink) {
    const Weights& w = model_.weights();
    const Rows residual = residual_.rows(), logits = logits_.rows();
    for (int first = 0; first < static_cast<int>(wanted_.size()); first += kLogitRows) {
      const int rows = std::min(kLogitRows, static_cast<int>(wanted_.size()) - first);
      projector_.run(worker, residual.from_row(first), rows, w.output_norm.data(), {{&w.output, logits}});
      if (config_.logit_cap > 0)
        worker.share(rows, [&](int row) { kernels_.soft_cap(logits[row], config_.logit_cap, model_.vocabulary()); });
      const auto place = [&](int row) -> const TokenPlace& { return tokens_[wanted_[first + row]]; };
      const auto follows = [&](int row) {
        return row > 0 && row < rows && place(row).span == place(row - 1).span && batch[place(row).span].in_order;
      };
      worker.share(rows, [&](int row) {
        if (follows(row)) return;
        do sink(place(row).span, place(row).index, {logits[row], static_cast<size_t>(model_.vocabulary())});
        while (follows(++row));
      });
    }
    end(worker, Phase::Logits);
  }

  void end(const Worker& worker, Phase phase) const { end_phase(profile, worker, phase); }

  const Model& model_;
  const Config& config_;
  const KernelTable& kernels_;
  Team team_;
  Projector projector_;
  StackProjector stacks_;
  LatentHeads latent_;
  Mixture mixture_;
  MaskedFfn masked_;
  std::vector<AttentionPlan> plans_;  // layers of the same sizes share the first one's
  std::vector<size_t> plan_of_layer_;
  std::vector<TokenPlace> tokens_;
  std::vector<int> wanted_;           // the tokens that want logits
  std::vector<const Span*> sealing_;  // the spans that end a block
  Slots residual_, branch_, turns_, qkv_, hidden_, logits_, embedding_rows_, seal_scratch_;
};

}  // namespace ix
