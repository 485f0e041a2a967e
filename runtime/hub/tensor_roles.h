// What Transformers and GGUF call each tensor, its shape, and how GGUF's is cut from the stored ones.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>

namespace ix {

// A group of tensors that a layer has or lacks as a whole.
enum class LayerPart {
  Always,
  Queries,
  LowRankQueries,
  KeysAndValues,
  FusedHeads,  // queries, keys and values
  Latent,
  HeadNorms,
  WideNorms,  // over all of a token's queries, and over all its keys
  Sinks,
  FfnNorm,
  PostAttentionNorm,  // the same norm, as some architectures name it
  BranchNorms,        // after attention, and before and after the FFN
  Dense,
  FusedDense,
  Router,
  ScoreBias,
  Experts,
  InterleavedExperts,
  SharedExpert,
  SharedExpertGate,
};

class LayerParts {
 public:
  constexpr LayerParts(std::initializer_list<LayerPart> parts) {
    for (const LayerPart part : parts) add(part);
  }

  constexpr void add(LayerPart part) { bits_ |= bit(part); }
  constexpr void add(LayerParts parts) { bits_ |= parts.bits_; }
  [[nodiscard]] constexpr bool has(LayerPart part) const { return (bits_ & bit(part)) != 0; }

 private:
  static constexpr uint32_t bit(LayerPart part) { return 1u << static_cast<int>(part); }

  uint32_t bits_ = 0;
};

// clang-format off
enum class Extent {
  None, One, Width, Vocabulary,
  Heads, Head, Queries, Keys, AllHeads, Mixed,
  QueryRank, Latent, LatentAndRope, UnrotatedKey, HeadValue,
  Ffn, GateAndUp, Experts, ExpertFfn, SharedFfn,
};
// clang-format on

enum class Cut {
  Whole,
  Rotated,      // whole, with its rows reordered if the family interleaves RoPE's pairs
  EachExpert,   // a tensor for each expert, whose number stands for the {} in its name
  Stacked,      // one tensor for all experts
  FirstHalf,    // of each expert's rows in such a tensor
  SecondHalf,   //
  Columns,      // stacked, with each expert transposed unless it is in MXFP4
  EvenColumns,  // the same, with two matrices' outputs alternating
  OddColumns,   //
  HeadKeys,     // each head's key rows, transposed so that they can be absorbed into its query
  HeadValues,   // each head's value rows, which follow those
};

struct TensorRole {
  LayerPart part;
  std::string_view source, gguf;  // without the layer's prefix, and without .weight or .bias
  Extent columns, rows = Extent::None;
  Cut cut = Cut::Whole;
};

namespace roles {

using enum Extent;
using enum Cut;

inline constexpr TensorRole kEmbedding = {LayerPart::Always, "model.embed_tokens", "token_embd", Width, Vocabulary};
inline constexpr TensorRole kOutputNorm = {LayerPart::Always, "model.norm", "output_norm", Width};
inline constexpr TensorRole kOutput = {LayerPart::Always, "lm_head", "output", Width, Vocabulary};

// Neighbours with one part and one GGUF name are alternatives: publishers and releases of Transformers differ.
// clang-format off
inline constexpr TensorRole kLayer[] = {
    {LayerPart::Always,             "input_layernorm",                          "attn_norm",           Width},
    {LayerPart::Queries,            "self_attn.q_proj",                         "attn_q",              Width,     Queries, Rotated},
    {LayerPart::LowRankQueries,     "self_attn.q_a_proj",                       "attn_q_a",            Width,     QueryRank},
    {LayerPart::LowRankQueries,     "self_attn.q_a_layernorm",                  "attn_q_a_norm",       QueryRank},
    {LayerPart::LowRankQueries,     "self_attn.q_b_proj",                       "attn_q_b",            QueryRank, Queries},
    {LayerPart::KeysAndValues,      "self_attn.k_proj",                         "attn_k",              Width,     Keys, Rotated},
    {LayerPart::KeysAndValues,      "self_attn.v_proj",                         "attn_v",              Width,     Keys},
    {LayerPart::FusedHeads,         "self_attn.qkv_proj",                       "attn_qkv",            Width,     AllHeads},
    {LayerPart::Latent,             "self_attn.kv_a_proj_with_mqa",             "attn_kv_a_mqa",       Width,     LatentAndRope},
    {LayerPart::Latent,             "self_attn.kv_a_layernorm",                 "attn_kv_a_norm",      Latent},
    {LayerPart::Latent,             "self_attn.kv_b_proj",                      "attn_k_b",            UnrotatedKey, Latent, HeadKeys},
    {LayerPart::Latent,             "self_attn.kv_b_proj",                      "attn_v_b",            Latent,    HeadValue, HeadValues},
    {LayerPart::HeadNorms,          "self_attn.q_norm",                         "attn_q_norm",         Head},
    {LayerPart::HeadNorms,          "self_attn.k_norm",                         "attn_k_norm",         Head},
    {LayerPart::WideNorms,          "self_attn.q_norm",                         "attn_q_norm",         Queries},
    {LayerPart::WideNorms,          "self_attn.k_norm",                         "attn_k_norm",         Keys},
    {LayerPart::Sinks,              "self_attn.sinks",                          "attn_sinks",          Heads},
    {LayerPart::Always,             "self_attn.o_proj",                         "attn_output",         Mixed,     Width},
    {LayerPart::BranchNorms,        "post_attention_layernorm",                 "post_attention_norm", Width},
    {LayerPart::BranchNorms,        "pre_feedforward_layernorm",                "ffn_norm",            Width},
    {LayerPart::BranchNorms,        "post_feedforward_layernorm",               "post_ffw_norm",       Width},
    {LayerPart::FfnNorm,            "post_attention_layernorm",                 "ffn_norm",            Width},
    {LayerPart::PostAttentionNorm,  "post_attention_layernorm",                 "post_attention_norm", Width},

    {LayerPart::FusedDense,         "mlp.gate_up_proj",                         "ffn_up",              Width,     GateAndUp},
    {LayerPart::FusedDense,         "mlp.down_proj",                            "ffn_down",            Ffn,       Width},
    {LayerPart::Dense,              "mlp.gate_proj",                            "ffn_gate",            Width,     Ffn},
    {LayerPart::Dense,              "mlp.up_proj",                              "ffn_up",              Width,     Ffn},
    {LayerPart::Dense,              "mlp.down_proj",                            "ffn_down",            Ffn,       Width},

    {LayerPart::Router,             "mlp.gate",                                 "ffn_gate_inp",        Width,     Experts},
    {LayerPart::Router,             "mlp.router",                               "ffn_gate_inp",        Width,     Experts},
    {LayerPart::Router,             "block_sparse_moe.gate",                    "ffn_gate_inp",        Width,     Experts},
    {LayerPart::Router,             "block_sparse_moe.router",                  "ffn_gate_inp",        Width,     Experts},
    {LayerPart::Router,             "block_sparse_moe.router.layer",            "ffn_gate_inp",        Width,     Experts},
    {LayerPart::ScoreBias,          "mlp.gate.e_score_correction_bias",         "exp_probs_b",         Experts},
    {LayerPart::ScoreBias,          "mlp.e_score_correction_bias",              "exp_probs_b",         Experts},
    {LayerPart::ScoreBias,          "block_sparse_moe.e_score_correction_bias", "exp_probs_b",         Experts},

    {LayerPart::Experts,            "mlp.experts.{}.gate_proj",                 "ffn_gate_exps",       Width,     ExpertFfn, EachExpert},
    {LayerPart::Experts,            "mlp.experts.gate_up_proj",                 "ffn_gate_exps",       Width,     ExpertFfn, FirstHalf},
    {LayerPart::Experts,            "block_sparse_moe.experts.{}.w1",           "ffn_gate_exps",       Width,     ExpertFfn, EachExpert},
    {LayerPart::Experts,            "block_sparse_moe.experts.gate_up_proj",    "ffn_gate_exps",       Width,     ExpertFfn, FirstHalf},
    {LayerPart::Experts,            "block_sparse_moe.input_linear",            "ffn_gate_exps",       Width,     ExpertFfn, FirstHalf},
    {LayerPart::Experts,            "mlp.experts.{}.up_proj",                   "ffn_up_exps",         Width,     ExpertFfn, EachExpert},
    {LayerPart::Experts,            "mlp.experts.gate_up_proj",                 "ffn_up_exps",         Width,     ExpertFfn, SecondHalf},
    {LayerPart::Experts,            "block_sparse_moe.experts.{}.w3",           "ffn_up_exps",         Width,     ExpertFfn, EachExpert},
    {LayerPart::Experts,            "block_sparse_moe.experts.gate_up_proj",    "ffn_up_exps",         Width,     ExpertFfn, SecondHalf},
    {LayerPart::Experts,            "block_sparse_moe.input_linear",            "ffn_up_exps",         Width,     ExpertFfn, SecondHalf},
    {LayerPart::Experts,            "mlp.experts.{}.down_proj",                 "ffn_down_exps",       ExpertFfn, Width,     EachExpert},
    {LayerPart::Experts,            "mlp.experts.down_proj",                    "ffn_down_exps",       ExpertFfn, Width,     Stacked},
    {LayerPart::Experts,            "block_sparse_moe.experts.{}.w2",           "ffn_down_exps",       ExpertFfn, Width,     EachExpert},
    {LayerPart::Experts,            "block_sparse_moe.experts.down_proj",       "ffn_down_exps",       ExpertFfn, Width,     Stacked},
    {LayerPart::Experts,            "block_sparse_moe.output_linear",           "ffn_down_exps",       ExpertFfn, Width,     Stacked},
    {LayerPart::InterleavedExperts, "mlp.experts.gate_up_proj",                 "ffn_gate_exps",       Width,     ExpertFfn, EvenColumns},
    {LayerPart::InterleavedExperts, "mlp.experts.gate_up_proj",                 "ffn_up_exps",         Width,     ExpertFfn, OddColumns},
    {LayerPart::InterleavedExperts, "mlp.experts.down_proj",                    "ffn_down_exps",       ExpertFfn, Width,     Columns},

    {LayerPart::SharedExpert,       "mlp.shared_experts.gate_proj",             "ffn_gate_shexp",      Width,     SharedFfn},
    {LayerPart::SharedExpert,       "mlp.shared_expert.gate_proj",              "ffn_gate_shexp",      Width,     SharedFfn},
    {LayerPart::SharedExpert,       "mlp.shared_experts.up_proj",               "ffn_up_shexp",        Width,     SharedFfn},
    {LayerPart::SharedExpert,       "mlp.shared_expert.up_proj",                "ffn_up_shexp",        Width,     SharedFfn},
    {LayerPart::SharedExpert,       "mlp.shared_experts.down_proj",             "ffn_down_shexp",      SharedFfn, Width},
    {LayerPart::SharedExpert,       "mlp.shared_expert.down_proj",              "ffn_down_shexp",      SharedFfn, Width},
    {LayerPart::SharedExpertGate,   "mlp.shared_expert_gate",                   "ffn_gate_inp_shexp",  Width,     One},
};
// clang-format on

}  // namespace roles
}  // namespace ix
