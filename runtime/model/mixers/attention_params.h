// The hyperparameters and tensors of an attention layer (MHA or GQA).
#pragma once

#include "runtime/model/base_config.h"
#include "runtime/model/batch.h"
#include "runtime/model/tensor_binder.h"

namespace ix {

// Which of a model's RoPEs a layer applies.
enum class RopeKind { Main, SlidingWindow, None };

// The parts of a token's projected row.
struct QkvRows {
  Rows queries, keys, values;  // [token][head][dim]
  Rows gates;                  // [token][head][query, gate] if the gates are in attn_q, or else [token][head][gate]
};

struct AttentionConfig {
  int heads = 0, kv_heads = 0;
  HeadLayout head;         // head_dim, and the cache's types
  int sliding_window = 0;  // 0: full attention
  int lookahead = 0;       // an encoder's window also has this many later positions
  RopeKind rope = RopeKind::Main;
  int rotary_offset = 0, rotary_dim = 0;  // RoPE rotates this range of a head's dimensions
  int kv_source = -1;                     // the layer, or the target's, whose KV cache it reads; -1: its own
  AttentionGate gate = AttentionGate::None;
  bool masks_first_key = false, masks_own_key = false;  // in a draft head: see AttentionTask
  // Where the head's layout is gathered, a token sees its window, if there is one, and entries of the cache.
  int compress_ratio = 0;                      // how many tokens an entry stands for; 0: there are none
  int top_k = 0;                               // if positive, it sees only so many entries, which an indexer selects
  int indexer_dim = 0, compressor_inputs = 0;  // what the cache also holds for each entry, and for each token

  // Config fills in what depends on other layers: rotary_dim and kv_source.
  AttentionConfig(const ArchitectureKeys& keys, const BaseConfig& model, int layer, const LoadOptions& options) {
    const Architecture& architecture = model.architecture;
    heads = keys.size("attention.head_count", std::min(model.hidden_size, BaseConfig::kMaxHeads), {}, layer);
    kv_heads = keys.size("attention.head_count_kv", heads, heads, layer);
    if (heads % kv_heads != 0) keys.out_of_range("attention.head_count_kv", kv_heads);

    const auto applies = [&](const char* list, int exception_period) {
      return keys.at_layer<bool>(list, layer).value_or(exception_period == 0 || (layer + 1) % exception_period != 0);
    };
    if (applies("attention.sliding_window_pattern", architecture.full_attention_period))
      sliding_window = std::max(0, keys.find<int>("attention.sliding_window").value_or(0));
    if (architecture.is_encoder && sliding_window > 0) center_window(keys, architecture);
    if (architecture.learned_positions || !applies("attention.rope_pattern", architecture.no_rope_period)) {
      rope = RopeKind::None;
    } else if (sliding_window > 0 && architecture.swa_rope_base > 0) {
      rope = RopeKind::SlidingWindow;
    }

    const std::string suffix = key_suffix(architecture);
    head = {options.key_type, options.value_type,
            keys.size("attention.key_length" + suffix, BaseConfig::kMaxHeadDim, model.hidden_size / heads),
            keys.size("attention.value_length" + suffix, BaseConfig::kMaxHeadDim, model.hidden_size / heads)};
    gate = architecture.attention_gate;
    if ((gate != AttentionGate::None || architecture.values_from_keys) && head.value_dim != head.key_dim)
      keys.out_of_range("attention.value_length" + suffix, head.value_dim);
  }

  bool operator==(const AttentionConfig&) const = default;

  // Of the GGUF keys that give this layer's head sizes.
  [[nodiscard]] std::string key_suffix(const Architecture& architecture) const {
    return sliding_window > 0 && architecture.has_swa_head_dims ? "_swa" : "";
  }
  [[nodiscard]] bool stores_kv() const { return kv_source < 0; }
  [[nodiscard]] int group_size() const { return heads / kv_heads; }

  // How many entries are complete at the token with this index, and how many keys it sees in a gathered layout.
  [[nodiscard]] int entries_at(int index) const { return compress_ratio > 0 ? (index + 1) / compress_ratio : 0; }
  [[nodiscard]] int keys_at(int index) const {
    return std::min(sliding_window, index + 1) + std::min(entries_at(index), top_k > 0 ? top_k : INT32_MAX);
  }
  // An entry lies in the page of its last token.
  [[nodiscard]] int page_entries() const { return ceil_div(kPageTokens, compress_ratio); }

  // Floats for each token.
  [[nodiscard]] int query_size() const { return heads * head.key_dim; }
  [[nodiscard]] int key_size() const { return kv_heads * head.key_dim; }
  [[nodiscard]] int value_size() const { return head.values_in_keys ? 0 : kv_heads * head.value_dim; }
  [[nodiscard]] int gates_size() const {
    if (gate == AttentionGate::None) return 0;
    return query_size() * (gate == AttentionGate::InQueries ? 2 : 1);
  }
  [[nodiscard]] int projected_size() const { return query_size() + key_size() + value_size() + gates_size(); }
  [[nodiscard]] int mixer_output_size() const { return heads * head.value_dim; }

  [[nodiscard]] QkvRows split(Rows projected) const {
    const Rows keys = projected.from_column(query_size());
    const Rows values = keys.from_column(key_size());
    return {projected, keys, values, values.from_column(value_size())};
  }

 private:
  // An encoder's window reaches half of its size to either side. BERT has none, whatever its file says.
  void center_window(const ArchitectureKeys& keys, const Architecture& architecture) {
    if (sliding_window == 1) keys.out_of_range("attention.sliding_window", sliding_window);
    lookahead = architecture.full_attention_period > 0 ? sliding_window / 2 : 0;
    sliding_window = lookahead > 0 ? lookahead + 1 : 0;
  }
};

struct AttentionWeights {
  Linear query, key, value, out;  // a layer that reads another's KV cache has no key or value
  Linear gate;                    // exists only where it is not part of `query`
  std::vector<float> query_norm, key_norm, value_norm, sinks;  // any may be empty

  AttentionWeights(TensorBinder& tensors, const BaseConfig& model, const AttentionConfig& config) {
    const Architecture& architecture = model.architecture;
    const int query_rows = config.query_size() * (config.gate == AttentionGate::InQueries ? 2 : 1);
    tensors.allow_fused("attn_qkv",
                        {{"attn_q", query_rows}, {"attn_k", config.key_size()}, {"attn_v", config.value_size()}});
    query = tensors.linear("attn_q", model.hidden_size, query_rows);
    if (config.stores_kv()) {
      key = tensors.linear("attn_k", model.hidden_size, config.key_size());
      if (tensors.has_weights("attn_v") || !architecture.values_from_keys)
        value = tensors.linear("attn_v", model.hidden_size, config.value_size());
    } else {
      // The first files of Gemma 4 have these all the same.
      for (const char* unused : {"attn_k.", "attn_v.", "attn_k_norm."}) tensors.ignore(unused);
    }
    if (config.gate == AttentionGate::Separate) gate = tensors.linear("attn_gate", model.hidden_size, query_rows);
    out = tensors.linear("attn_output", config.mixer_output_size(), model.hidden_size);
    if (architecture.has_sinks) sinks = tensors.floats("attn_sinks.weight", config.heads);
    if (architecture.normalizes_values) value_norm.assign(config.head.value_dim, 1);

    if (architecture.qk_norm == QkNorm::None) return;
    if (architecture.qk_norm == QkNorm::PerHeadIfPresent && !tensors.has_weights("attn_q_norm")) return;
    const bool per_head = architecture.qk_norm != QkNorm::AllHeads;
    query_norm = tensors.norm("attn_q_norm", per_head ? config.head.key_dim : query_rows);
    if (config.stores_kv()) key_norm = tensors.norm("attn_k_norm", per_head ? config.head.key_dim : config.key_size());
  }

  std::vector<Linear*> linears() { return {&query, &key, &value, &gate, &out}; }
};

}  // namespace ix
