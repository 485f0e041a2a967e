// The table of supported architectures, and checked access to the GGUF keys under an architecture's name.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "core/features.h"
#include "core/kernel_table.h"
#include "core/metadata.h"
#include "core/spelling.h"

namespace ix {

// QK-norm: an RMSNorm of the queries and keys before RoPE, over each head or over all of a token's heads at once.
enum class QkNorm { None, PerHead, PerHeadIfPresent, AllHeads };

// Where the norms stand around a mixer or an FFN f.
enum class NormPlacement {
  Pre,       // x + f(norm(x))
  Sandwich,  // x + norm(f(norm(x)))
  Output,    // x + norm(f(x))
  Post,      // norm(x + f(x))
};

// What replaces attention in some layers of a hybrid model.
enum class Recurrence { None, GatedDeltaNet, ShortConvolution, Mamba2 };

// A sigmoid gate on each head's output. Its logits follow that head's rows of attn_q, or come from attn_gate.
enum class AttentionGate { None, InQueries, Separate };

// Each field names an operation, never a family. Sizes come from the file.
struct Architecture {
  std::string_view name;  // GGUF's general.architecture
  RopePairs rope_pairs = RopePairs::Halves;
  bool mrope_pairs_halves = false;  // a file with M-RoPE's sections has its rows permuted for RopePairs::Halves
  QkNorm qk_norm = QkNorm::None;
  std::string_view ffn_norm = "ffn_norm", output_norm = "output_norm";  // the names of these tensors
  NormPlacement norms = NormPlacement::Pre;
  float post_norm_epsilon = 0;        // if positive, that of the norms of a sublayer's output
  bool uses_layer_norm = false;       // LayerNorm with biases, instead of RMSNorm
  bool is_encoder = false;            // attention is bidirectional, and there is no LM head
  bool learned_positions = false;     // position embeddings, instead of RoPE
  bool scales_embedding = false;      // by sqrt(hidden_size)
  bool normalizes_embedding = false;  // by an RMSNorm without weights
  bool splits_layers = false;         // a block has a mixer or else an FFN, as feed_forward_length tells
  bool ungated_ffn = false;           // down(f(up(x))), with no gate projection
  Recurrence recurrence = Recurrence::None;
  bool tiled_value_heads = false;  // DeltaNet's value head i uses key head i % key_heads, instead of i / group size
  AttentionGate attention_gate = AttentionGate::None;
  bool normalizes_values = false;  // by an RMSNorm without weights
  bool unscaled_scores = false;    // attention scores are not divided by sqrt(head_dim)
  bool values_from_keys = false;   // a layer without attn_v takes its values from the key projection
  bool uses_mla = false;
  bool has_indexer =
      false;  // DeepSeek Sparse Attention (DSA): a token attends to the positions that an indexer selects
  bool compresses_attention = false;   // a token sees a window, and entries that stand for groups of earlier tokens
  bool has_hyper_connections = false;  // the residual is several streams
  RopePairs indexer_rope_pairs = RopePairs::Halves;
  bool has_sinks = false;  // attention sinks: each head has a learned score that joins its softmax
  // Every nth layer has full attention, and the others a sliding window (SWA). A list in the file overrides this.
  int full_attention_period = 0;
  bool has_swa_head_dims = false;  // sliding-window layers read their head_dim from keys that end in _swa
  float swa_rope_base = 0;  // if positive, those layers have an unscaled RoPE of their own, by default with this base
  int no_rope_period = 0;   // every nth layer has no RoPE (NoPE). A list in the file overrides this.
  // M-RoPE: how many pairs follow an image's rows, and how many its columns, unless the file says. Zeros: plain RoPE.
  std::array<int, 2> mrope_sections = {};
  bool exact_yarn = false;           // YaRN's correction range is not rounded to whole dimensions
  bool yarn_scales_scores = false;   // YaRN's mscale multiplies whole scores, not only the rotary dimensions
  Gating gating = Gating::Silu;      // the FFN's activation
  bool sigmoid_routing = false;      // instead of softmax. The file may override this and the next.
  bool normalized_routing = true;    // the weights of the top-k experts add up to 1
  bool gated_shared_expert = false;  // a sigmoid gate scales its output
  bool experts_beside_ffn = false;   // a dense FFN and the experts run in parallel, each between norms of its own
  bool has_mtp = false;  // the file may have a multi-token prediction (MTP) head, in a block after the last layer
  // If set, this is no whole model but a draft head for that architecture. It has queries only, and reads the target's
  // KV cache.
  std::string_view assists = {};

  [[nodiscard]] constexpr bool has_mrope() const { return mrope_sections[0] > 0; }
  // Whether a sublayer's output goes through a norm before it joins the residual stream.
  [[nodiscard]] constexpr bool normalizes_outputs() const {
    return norms == NormPlacement::Sandwich || norms == NormPlacement::Output;
  }
};

inline constexpr Architecture kArchitectures[] = {
    {.name = "llama", .rope_pairs = RopePairs::Adjacent},
    {.name = "qwen2"},
    {.name = "qwen2vl"},  // for text alone, M-RoPE is plain RoPE
    {.name = "qwen3", .qk_norm = QkNorm::PerHead},
    {.name = "qwen3vl", .qk_norm = QkNorm::PerHead, .mrope_sections = {20, 20}},
    {.name = "mistral3", .rope_pairs = RopePairs::Adjacent},
    {.name = "granite", .rope_pairs = RopePairs::Adjacent},
    {.name = "smollm3", .rope_pairs = RopePairs::Adjacent, .no_rope_period = 4},
    {.name = "phi3"},
    {.name = "glm4", .rope_pairs = RopePairs::Adjacent, .mrope_pairs_halves = true, .norms = NormPlacement::Sandwich},
    {.name = "olmo2",
     .qk_norm = QkNorm::AllHeads,
     .norms = NormPlacement::Output,
     .full_attention_period = 4,
     .swa_rope_base = 500000},
    {.name = "muse-glimmer",
     .rope_pairs = RopePairs::Adjacent,
     .qk_norm = QkNorm::PerHead,
     .norms = NormPlacement::Sandwich,
     .post_norm_epsilon = 1e-8f,
     .normalizes_embedding = true,
     .attention_gate = AttentionGate::Separate,
     .full_attention_period = 4,
     .no_rope_period = 4},
    {.name = "gemma2",
     .norms = NormPlacement::Sandwich,
     .scales_embedding = true,
     .full_attention_period = 2,
     .gating = Gating::GeluTanh},
    {.name = "gemma3",
     .qk_norm = QkNorm::PerHead,
     .norms = NormPlacement::Sandwich,
     .scales_embedding = true,
     .full_attention_period = 6,
     .swa_rope_base = 10000,
     .gating = Gating::GeluTanh},
    {.name = "gemma4",
     .qk_norm = QkNorm::PerHead,
     .norms = NormPlacement::Sandwich,
     .scales_embedding = true,
     .normalizes_values = true,
     .unscaled_scores = true,
     .values_from_keys = true,
     .full_attention_period = 1,
     .has_swa_head_dims = true,
     .swa_rope_base = 10000,
     .gating = Gating::GeluTanh,
     .experts_beside_ffn = true},
    {.name = "gemma4-assistant",
     .qk_norm = QkNorm::PerHead,
     .norms = NormPlacement::Sandwich,
     .unscaled_scores = true,
     .full_attention_period = 1,
     .has_swa_head_dims = true,
     .swa_rope_base = 10000,
     .gating = Gating::GeluTanh,
     .assists = "gemma4"},
    {.name = "gpt2",
     .uses_layer_norm = true,
     .learned_positions = true,
     .ungated_ffn = true,
     .gating = Gating::GeluTanh},
    {.name = "qwen2moe", .normalized_routing = false, .gated_shared_expert = true},
    {.name = "qwen3moe", .qk_norm = QkNorm::PerHead},
    {.name = "qwen3vlmoe", .qk_norm = QkNorm::PerHead, .mrope_sections = {20, 20}},
    {.name = "granitemoe", .rope_pairs = RopePairs::Adjacent},
    {.name = "glm4moe",
     .qk_norm = QkNorm::PerHeadIfPresent,
     .ffn_norm = "post_attention_norm",
     .sigmoid_routing = true,
     .normalized_routing = false,
     .has_mtp = true},
    {.name = "minimax-m2", .qk_norm = QkNorm::AllHeads, .sigmoid_routing = true},
    {.name = "gpt-oss",
     .ffn_norm = "post_attention_norm",
     .has_sinks = true,
     .full_attention_period = 2,
     .exact_yarn = true,
     .gating = Gating::ClampedSilu},
    {.name = "deepseek2",
     .rope_pairs = RopePairs::Adjacent,
     .uses_mla = true,
     .yarn_scales_scores = true,
     .normalized_routing = false,
     .has_mtp = true},
    {.name = "deepseek32",
     .rope_pairs = RopePairs::Adjacent,
     .uses_mla = true,
     .has_indexer = true,
     .yarn_scales_scores = true,
     .sigmoid_routing = true,
     .normalized_routing = false,
     .has_mtp = true},
    {.name = "deepseek4",
     .rope_pairs = RopePairs::Adjacent,
     .has_indexer = true,
     .compresses_attention = true,
     .has_hyper_connections = true,
     .indexer_rope_pairs = RopePairs::Adjacent,
     .swa_rope_base = 10000,
     .gating = Gating::LimitedSilu},
    {.name = "glm-dsa",
     .rope_pairs = RopePairs::Adjacent,
     .uses_mla = true,
     .has_indexer = true,
     .indexer_rope_pairs = RopePairs::Adjacent,
     .yarn_scales_scores = true,
     .sigmoid_routing = true,
     .normalized_routing = false,
     .has_mtp = true},
    {.name = "qwen3next",
     .qk_norm = QkNorm::PerHead,
     .ffn_norm = "post_attention_norm",
     .recurrence = Recurrence::GatedDeltaNet,
     .attention_gate = AttentionGate::InQueries,
     .gated_shared_expert = true,
     .has_mtp = true},
    {.name = "qwen35",
     .qk_norm = QkNorm::PerHead,
     .ffn_norm = "post_attention_norm",
     .recurrence = Recurrence::GatedDeltaNet,
     .tiled_value_heads = true,
     .attention_gate = AttentionGate::InQueries,
     .mrope_sections = {11, 10},
     .has_mtp = true},
    {.name = "qwen35moe",
     .qk_norm = QkNorm::PerHead,
     .ffn_norm = "post_attention_norm",
     .recurrence = Recurrence::GatedDeltaNet,
     .tiled_value_heads = true,
     .attention_gate = AttentionGate::InQueries,
     .mrope_sections = {11, 10},
     .gated_shared_expert = true,
     .has_mtp = true},
    {.name = "lfm2",
     .qk_norm = QkNorm::PerHead,
     .output_norm = "token_embd_norm",
     .recurrence = Recurrence::ShortConvolution},
    {.name = "lfm2moe",
     .qk_norm = QkNorm::PerHead,
     .output_norm = "token_embd_norm",
     .recurrence = Recurrence::ShortConvolution,
     .sigmoid_routing = true},
    {.name = "granitehybrid", .rope_pairs = RopePairs::Adjacent, .recurrence = Recurrence::Mamba2},
    {.name = "nemotron_h",
     .ffn_norm = "attn_norm",
     .splits_layers = true,
     .ungated_ffn = true,
     .recurrence = Recurrence::Mamba2,
     .no_rope_period = 1,
     .gating = Gating::ReluSquared},
    {.name = "nemotron_h_moe",
     .ffn_norm = "attn_norm",
     .splits_layers = true,
     .ungated_ffn = true,
     .recurrence = Recurrence::Mamba2,
     .no_rope_period = 1,
     .gating = Gating::ReluSquared,
     .sigmoid_routing = true,
     .normalized_routing = false},
    {.name = "gemma-embedding",
     .qk_norm = QkNorm::PerHead,
     .norms = NormPlacement::Sandwich,
     .is_encoder = true,
     .scales_embedding = true,
     .full_attention_period = 6,
     .swa_rope_base = 10000,
     .gating = Gating::GeluTanh},
    {.name = "bert",
     .norms = NormPlacement::Post,
     .uses_layer_norm = true,
     .is_encoder = true,
     .learned_positions = true,
     .ungated_ffn = true,
     .gating = Gating::GeluErf},
    {.name = "nomic-bert", .norms = NormPlacement::Post, .uses_layer_norm = true, .is_encoder = true},
};

// Of the same line of models if there is one, and else a good one of the same kind.
inline std::string_view nearest_architecture(std::string_view name) {
  const bool is_encoder = name.find("bert") != name.npos || name.find("embed") != name.npos;
  std::vector<std::string_view> names;
  for (const Architecture& architecture : kArchitectures)
    if (architecture.is_encoder == is_encoder && architecture.assists.empty()) names.push_back(architecture.name);
  return nearest_relative(name, names).value_or(is_encoder ? "bert" : "qwen35");
}

inline const Architecture& find_architecture(std::string_view name) {
  const Architecture* found = std::ranges::find(kArchitectures, name, &Architecture::name);
  if (found == std::end(kArchitectures))
    fail("the architecture {} is not supported; the nearest one that runs is {}", name, nearest_architecture(name));
  if ((!kHasMamba && found->recurrence == Recurrence::Mamba2) || (!kHasSparseAttention && found->has_indexer))
    fail("the architecture {} is not supported in WebAssembly; run the model with the program itself", name);
  return *found;
}

inline const Architecture& find_architecture(const Metadata& metadata) {
  // These name their model's architecture too.
  const auto kind = metadata.get<std::string_view>("general.type", "");
  if (kind == "adapter") fail("this file is a LoRA adapter, not a model; give it to --lora, and its base model to -m");
  if (kind == "calibration") fail("this file is a calibration, not a model; name the model that it was made for");
  const auto name = metadata.require<std::string_view>("general.architecture");
  if (name == "clip") fail("this file is an image encoder, not a model; give it to --mmproj, and its model to -m");
  return find_architecture(name);
}

// For the commands that need logits.
inline void require_decoder(const Metadata& metadata) {
  if (find_architecture(metadata).is_encoder)
    fail(
        "this is an embedding model or a reranker, which writes no text; use a chat model, or ask a server for "
        "/v1/embeddings or /v1/rerank");
}

inline constexpr int kMaxLayers = 1024;

// Reads keys such as llama.block_count by their short names, and checks their ranges.
class ArchitectureKeys {
 public:
  explicit ArchitectureKeys(const Metadata& metadata)
      : metadata_(metadata), prefix_(std::string(metadata.require<std::string_view>("general.architecture")) + ".") {}

  template <class T>
  [[nodiscard]] std::optional<T> find(const std::string& key) const {
    return metadata_.find<T>(prefix_ + key);
  }

  // The key may hold one value for all layers, or a list with one for each.
  template <class T>
  [[nodiscard]] std::optional<T> at_layer(const std::string& key, size_t layer) const {
    const auto entry = metadata_.entries().find(prefix_ + key);
    if (entry != metadata_.entries().end() && entry->second.count > kMaxLayers)
      out_of_range(key + "'s length", double(entry->second.count));
    const std::vector<T> values = metadata_.list<T>(prefix_ + key);
    return values.empty() ? std::nullopt : std::optional<T>(values[std::min(layer, values.size() - 1)]);
  }

  // A number from 1 to `max`. The key is required unless the fallback is within range: one that was derived from other
  // keys may not be. With no `layer`, a list must hold the same value throughout.
  [[nodiscard]] int size(const std::string& key, int max, std::optional<int> fallback = {},
                         std::optional<size_t> layer = {}) const {
    const std::optional<int> found = at_layer<int>(key, layer.value_or(0));
    if (!layer) require_one_value(key);
    if (!found && fallback && *fallback <= max) return *fallback;
    const int value = found ? *found : metadata_.require<int>(prefix_ + key);
    if (value < 1 || value > max) out_of_range(key, value);
    return value;
  }

  // In a hybrid, the layers without attention may be marked by having no KV heads.
  [[nodiscard]] bool has_no_kv_heads(size_t layer) const {
    return at_layer<int>("attention.head_count_kv", layer) == 0;
  }

  // A number from 0 to `max`. An absent key means 0.
  [[nodiscard]] int count(const std::string& key, int max) const {
    const int value = find<int>(key).value_or(0);
    if (value < 0 || value > max) out_of_range(key, value);
    return value;
  }

  // Zero means unset, as it does to llama.cpp.
  [[nodiscard]] float positive(const std::string& key, float fallback) const {
    const float value = find<float>(key).value_or(0);
    if (!std::isfinite(value) || value < 0) out_of_range(key, value);
    return value > 0 ? value : fallback;
  }

  [[noreturn]] void out_of_range(const std::string& key, double value) const {
    fail("the model's {}{} is {}, which is out of range; convert or download the model again", prefix_, key, value);
  }

 private:
  void require_one_value(const std::string& key) const {
    const std::vector<int> values = metadata_.list<int>(prefix_ + key);
    if (std::ranges::adjacent_find(values, std::not_equal_to()) != values.end())
      fail("the model's {}{} differs between its layers, which is not supported; use another model", prefix_, key);
  }

  const Metadata& metadata_;
  std::string prefix_;
};

}  // namespace ix
