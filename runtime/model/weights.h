// Binds a file's tensors to their roles. The matrices still point into the file: see packing.h.
#pragma once

#include <array>

#include "runtime/model/rope.h"
#include "runtime/model/tensor_binder.h"

namespace ix {

struct Ffn {
  Linear gate, up, down;

  [[nodiscard]] std::array<const Linear*, 3> parts() const { return {&gate, &up, &down}; }
  [[nodiscard]] bool is_masked() const { return down.layout == Linear::Layout::Neurons; }

  void prepare_for(const NeuronMask& mask) {
    if (mask.neurons.empty()) return;
    gate.keep_rows(mask.neurons), up.keep_rows(mask.neurons);
    up.layout = Linear::Layout::Rows, down.layout = Linear::Layout::Neurons;
  }
};

struct LayerWeights {
  std::vector<float> attention_norm, query_norm, key_norm, ffn_norm, sinks;
  std::vector<float> attention_out_norm, ffn_out_norm;
  Linear query, key, value, attention_out;

  // In latent attention, `key` makes the latent, and `query` may start from a narrow copy of its input.
  std::vector<float> narrow_query_norm;
  Linear narrow_query, into_latent, out_of_latent;

  Ffn ffn;  // beside experts, the shared one
  Ffn experts;
  Linear router, shared_weight;
  std::vector<float> choice_bias;
};

class Weights {
 public:
  Matrix own_embedding;  // no rows if the output matrix serves
  std::vector<LayerWeights> layers;
  std::vector<float> output_norm;
  RopeDivisors rope_divisors;
  Linear output;

  Weights(const ModelFile& file, const Config& config, const KernelTable& kernels) : experts_(config.experts) {
    TensorBinder bind(file, kernels);
    const int vocabulary = bind.rows_of("token_embd.weight"), width = config.width;
    const bool tied = !bind.has("output.weight");
    if (!tied) own_embedding = bind.matrix("token_embd", width, vocabulary);
    output = bind.linear(tied ? "token_embd" : "output", width, vocabulary);
    output.scale_by(config.logit_scale);
    output_norm = bind.floats("output_norm.weight", width);
    const auto divisors = [&](const char* name) { return bind.optional_floats(name, config.rope_width / 2); };
    rope_divisors = {divisors("rope_freqs.weight"), divisors("rope_factors_short.weight"),
                     divisors("rope_factors_long.weight")};
    for (const LayerConfig& sizes : config.layers) {
      const std::string block = fmt::format("blk.{}.", layers.size());
      LayerBinder binder{bind, config, sizes, block, layers.emplace_back()};
      binder.bind_layer();
    }
    bind.check_all_used(layers.size(), ArchitectureKeys(file.metadata()).size("block_count", kMostLayers));
    if (const auto tokens = file.metadata().entries().find("tokenizer.ggml.tokens");
        tokens != file.metadata().entries().end() && tokens->second.count != size_t(vocabulary))
      fail("the model has {} tokens but {} embeddings; convert or download it again", tokens->second.count, vocabulary);
  }

  [[nodiscard]] const Matrix& embedding() const { return own_embedding.rows > 0 ? own_embedding : output.matrix; }

  // In the order of use.
  template <class Self>
  static auto linears_of(Self& self, bool with_experts) {
    std::vector<decltype(&self.output)> found;
    for (auto& l : self.layers) {
      found.insert(found.end(), {&l.narrow_query, &l.query, &l.key, &l.value, &l.into_latent, &l.out_of_latent,
                                 &l.attention_out, &l.router, &l.shared_weight, &l.ffn.gate, &l.ffn.up, &l.ffn.down});
      if (with_experts) found.insert(found.end(), {&l.experts.gate, &l.experts.up, &l.experts.down});
    }
    found.push_back(&self.output);
    std::erase_if(found, [](const Linear* linear) { return linear->count == 0; });
    return found;
  }
  // What every token is multiplied by.
  [[nodiscard]] std::vector<Linear*> dense() { return linears_of(*this, false); }
  [[nodiscard]] std::vector<const Linear*> dense() const { return linears_of(*this, false); }
  [[nodiscard]] std::vector<Linear*> all() { return linears_of(*this, true); }

  // Of some size, over the matrices that a step of so many tokens is expected to use.
  template <class Size>
  [[nodiscard]] double sum_for_a_step(const Size& size, int tokens = 1) const {
    double sum = 0;
    for (const Linear* linear : dense()) sum += double(size(linear->matrix)) * linear->count;
    const double share = 1 - std::pow(1 - double(experts_.used) / std::max(1, experts_.count), tokens);
    for (const LayerWeights& layer : layers)
      for (const Linear* linear : layer.experts.parts()) sum += double(size(linear->matrix)) * linear->count * share;
    return sum;
  }

 private:
  struct LayerBinder {
    TensorBinder& bind;
    const Config& config;
    const LayerConfig& sizes;
    const std::string& block;
    LayerWeights& layer;

    Linear linear(const std::string& name, int columns, int rows, int count = 1) {
      return bind.linear(block + name, columns, rows, count);
    }
    std::vector<float> norm(std::string_view name, int size) {
      return bind.floats(fmt::format("{}{}.weight", block, name), size);
    }
    [[nodiscard]] bool has(const std::string& name) const { return bind.has(block + name + ".weight"); }

    void bind_layer() {
      layer.attention_norm = norm("attn_norm", config.width);
      sizes.latent.rank > 0 ? bind_latent_attention() : bind_attention();
      layer.ffn_norm = norm(config.architecture.ffn_norm, config.width);
      if (config.architecture.branch_norms)
        layer.attention_out_norm = norm("post_attention_norm", config.width),
        layer.ffn_out_norm = norm("post_ffw_norm", config.width);
      if (sizes.ffn_width > 0) layer.ffn = ffn(sizes.has_experts ? "_shexp" : "", sizes.ffn_width, 1);
      if (sizes.has_experts) bind_experts();
      for (Linear* last : {&layer.attention_out, &layer.ffn.down, &layer.experts.down})
        last->scale_by(config.residual_scale);
    }

    void bind_attention() {
      const int queries = sizes.query_width(), keys = sizes.key_width(), values = sizes.value_width();
      if (has("attn_qkv")) {
        const Linear all = linear("attn_qkv", config.width, queries + keys + values);
        layer.query = all.part(0, queries), layer.key = all.part(queries, keys),
        layer.value = all.part(queries + keys, values);
      } else {
        layer.query = linear("attn_q", config.width, queries);
        layer.key = linear("attn_k", config.width, keys);
        layer.value = linear("attn_v", config.width, values);
      }
      layer.attention_out = linear("attn_output", sizes.mixed_width(), config.width);
      if (config.architecture.sinks) layer.sinks = norm("attn_sinks", sizes.heads);
      const HeadNorms norms = config.architecture.head_norms;
      if (norms == HeadNorms::None || (norms == HeadNorms::EachHeadIfPresent && !has("attn_q_norm"))) return;
      layer.query_norm = norm("attn_q_norm", norms == HeadNorms::AllHeads ? sizes.query_width() : sizes.head.key_width);
      layer.key_norm = norm("attn_k_norm", norms == HeadNorms::AllHeads ? sizes.key_width() : sizes.head.key_width);
    }

    void bind_latent_attention() {
      const auto [rank, query_rank, key_width, value_width] = sizes.latent;
      const int heads = sizes.heads, still = key_width - config.rope_width;
      if (has("attn_q")) {
        layer.query = linear("attn_q", config.width, heads * key_width);
      } else {
        layer.narrow_query = linear("attn_q_a", config.width, query_rank);
        layer.narrow_query_norm = norm("attn_q_a_norm", query_rank);
        layer.query = linear("attn_q_b", query_rank, heads * key_width);
      }
      layer.key = linear("attn_kv_a_mqa", config.width, sizes.head.key_width);
      layer.key_norm = norm("attn_kv_a_norm", rank);
      layer.attention_out = linear("attn_output", heads * value_width, config.width);
      // Files from the time of the change have both forms.
      if (has("attn_kv_b") || !has("attn_k_b")) {
        const Matrix whole = bind.matrix(block + "attn_kv_b", rank, heads * (still + value_width));
        const Linear both{whole, heads, file_bytes(whole) / heads, {}, std::vector<float>(heads, 1)};
        layer.out_of_latent = both.part(still, value_width);
        layer.into_latent = both;
        layer.into_latent.matrix = {whole.type == TensorType::F32 ? whole.type : TensorType::F16, rank, still,
                                    whole.data};
        layer.into_latent.transposed_from = whole.type;
      }
      if (!has("attn_k_b")) return;
      layer.into_latent = linear("attn_k_b", still, rank, heads);
      layer.out_of_latent = linear("attn_v_b", rank, value_width, heads);
    }

    void bind_experts() {
      const ExpertConfig& experts = config.experts;
      layer.router = linear("ffn_gate_inp", config.width, experts.count);
      layer.choice_bias = bind.optional_floats(block + "exp_probs_b.bias", experts.count);
      layer.experts = ffn("_exps", experts.width, experts.count);
      if (config.architecture.weighted_shared_expert)
        layer.shared_weight = linear("ffn_gate_inp_shexp", config.width, 1);
    }

    Ffn ffn(const std::string& suffix, int width, int count) {
      const bool gate_in_up = config.architecture.gate_in_up;
      if (!gate_in_up && !has("ffn_gate_up" + suffix))
        return {linear("ffn_gate" + suffix, config.width, width, count),
                linear("ffn_up" + suffix, config.width, width, count),
                linear("ffn_down" + suffix, width, config.width, count)};
      const Linear both = linear((gate_in_up ? "ffn_up" : "ffn_gate_up") + suffix, config.width, 2 * width, count);
      return {both.part(0, width), both.part(width, width), linear("ffn_down" + suffix, width, config.width, count)};
    }
  };

  ExpertConfig experts_;
};

}  // namespace ix
