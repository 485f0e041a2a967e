// What Transformers and GGUF call each tensor, its shape, and how GGUF's is cut from the stored ones.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>

namespace ix {

// A group of tensors that a layer has or lacks as a whole.
enum class Part {
  Always,
  Queries,
  LowRankQueries,
  KeysAndValues,
  Latent,
  HeadNorms,
  WideNorms,  // over all of a token's queries, and over all its keys
  Sinks,
  FfnNorm,
  PostAttentionNorm,  // the same norm, as some architectures name it
  Dense,
  Router,
  ScoreBias,
  Experts,
  InterleavedExperts,
  SharedExpert,
  SharedExpertGate,
};

class Parts {
 public:
  constexpr Parts(std::initializer_list<Part> parts) {
    for (const Part part : parts) add(part);
  }

  constexpr void add(Part part) { bits_ |= bit(part); }
  constexpr void add(Parts parts) { bits_ |= parts.bits_; }
  [[nodiscard]] constexpr bool has(Part part) const { return (bits_ & bit(part)) != 0; }

 private:
  static constexpr uint32_t bit(Part part) { return 1u << static_cast<int>(part); }

  uint32_t bits_ = 0;
};

// clang-format off
enum class Extent {
  None, One, Width, Vocabulary,
  Heads, Head, Queries, Keys, Mixed,
  QueryRank, Latent, LatentAndRope, UnrotatedKey, HeadValue,
  Ffn, Experts, ExpertFfn, SharedFfn,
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
  Part part;
  std::string_view source, gguf;  // without the layer's prefix, and without .weight or .bias
  Extent columns, rows = Extent::None;
  Cut cut = Cut::Whole;
};

namespace roles {

using enum Extent;
using enum Cut;

inline constexpr TensorRole kEmbedding = {Part::Always, "model.embed_tokens", "token_embd", Width, Vocabulary};
inline constexpr TensorRole kOutputNorm = {Part::Always, "model.norm", "output_norm", Width};
inline constexpr TensorRole kOutput = {Part::Always, "lm_head", "output", Width, Vocabulary};

// Neighbours with one part and one GGUF name are alternatives: publishers and releases of Transformers differ.
// clang-format off
inline constexpr TensorRole kLayer[] = {
    {Part::Always,             "input_layernorm",                          "attn_norm",           Width},
    {Part::Queries,            "self_attn.q_proj",                         "attn_q",              Width,     Queries, Rotated},
    {Part::LowRankQueries,     "self_attn.q_a_proj",                       "attn_q_a",            Width,     QueryRank},
    {Part::LowRankQueries,     "self_attn.q_a_layernorm",                  "attn_q_a_norm",       QueryRank},
    {Part::LowRankQueries,     "self_attn.q_b_proj",                       "attn_q_b",            QueryRank, Queries},
    {Part::KeysAndValues,      "self_attn.k_proj",                         "attn_k",              Width,     Keys, Rotated},
    {Part::KeysAndValues,      "self_attn.v_proj",                         "attn_v",              Width,     Keys},
    {Part::Latent,             "self_attn.kv_a_proj_with_mqa",             "attn_kv_a_mqa",       Width,     LatentAndRope},
    {Part::Latent,             "self_attn.kv_a_layernorm",                 "attn_kv_a_norm",      Latent},
    {Part::Latent,             "self_attn.kv_b_proj",                      "attn_k_b",            UnrotatedKey, Latent, HeadKeys},
    {Part::Latent,             "self_attn.kv_b_proj",                      "attn_v_b",            Latent,    HeadValue, HeadValues},
    {Part::HeadNorms,          "self_attn.q_norm",                         "attn_q_norm",         Head},
    {Part::HeadNorms,          "self_attn.k_norm",                         "attn_k_norm",         Head},
    {Part::WideNorms,          "self_attn.q_norm",                         "attn_q_norm",         Queries},
    {Part::WideNorms,          "self_attn.k_norm",                         "attn_k_norm",         Keys},
    {Part::Sinks,              "self_attn.sinks",                          "attn_sinks",          Heads},
    {Part::Always,             "self_attn.o_proj",                         "attn_output",         Mixed,     Width},
    {Part::FfnNorm,            "post_attention_layernorm",                 "ffn_norm",            Width},
    {Part::PostAttentionNorm,  "post_attention_layernorm",                 "post_attention_norm", Width},

    {Part::Dense,              "mlp.gate_proj",                            "ffn_gate",            Width,     Ffn},
    {Part::Dense,              "mlp.up_proj",                              "ffn_up",              Width,     Ffn},
    {Part::Dense,              "mlp.down_proj",                            "ffn_down",            Ffn,       Width},

    {Part::Router,             "mlp.gate",                                 "ffn_gate_inp",        Width,     Experts},
    {Part::Router,             "mlp.router",                               "ffn_gate_inp",        Width,     Experts},
    {Part::Router,             "block_sparse_moe.gate",                    "ffn_gate_inp",        Width,     Experts},
    {Part::Router,             "block_sparse_moe.router",                  "ffn_gate_inp",        Width,     Experts},
    {Part::Router,             "block_sparse_moe.router.layer",            "ffn_gate_inp",        Width,     Experts},
    {Part::ScoreBias,          "mlp.gate.e_score_correction_bias",         "exp_probs_b",         Experts},
    {Part::ScoreBias,          "mlp.e_score_correction_bias",              "exp_probs_b",         Experts},
    {Part::ScoreBias,          "block_sparse_moe.e_score_correction_bias", "exp_probs_b",         Experts},

    {Part::Experts,            "mlp.experts.{}.gate_proj",                 "ffn_gate_exps",       Width,     ExpertFfn, EachExpert},
    {Part::Experts,            "mlp.experts.gate_up_proj",                 "ffn_gate_exps",       Width,     ExpertFfn, FirstHalf},
    {Part::Experts,            "block_sparse_moe.experts.{}.w1",           "ffn_gate_exps",       Width,     ExpertFfn, EachExpert},
    {Part::Experts,            "block_sparse_moe.experts.gate_up_proj",    "ffn_gate_exps",       Width,     ExpertFfn, FirstHalf},
    {Part::Experts,            "block_sparse_moe.input_linear",            "ffn_gate_exps",       Width,     ExpertFfn, FirstHalf},
    {Part::Experts,            "mlp.experts.{}.up_proj",                   "ffn_up_exps",         Width,     ExpertFfn, EachExpert},
    {Part::Experts,            "mlp.experts.gate_up_proj",                 "ffn_up_exps",         Width,     ExpertFfn, SecondHalf},
    {Part::Experts,            "block_sparse_moe.experts.{}.w3",           "ffn_up_exps",         Width,     ExpertFfn, EachExpert},
    {Part::Experts,            "block_sparse_moe.experts.gate_up_proj",    "ffn_up_exps",         Width,     ExpertFfn, SecondHalf},
    {Part::Experts,            "block_sparse_moe.input_linear",            "ffn_up_exps",         Width,     ExpertFfn, SecondHalf},
    {Part::Experts,            "mlp.experts.{}.down_proj",                 "ffn_down_exps",       ExpertFfn, Width,     EachExpert},
    {Part::Experts,            "mlp.experts.down_proj",                    "ffn_down_exps",       ExpertFfn, Width,     Stacked},
    {Part::Experts,            "block_sparse_moe.experts.{}.w2",           "ffn_down_exps",       ExpertFfn, Width,     EachExpert},
    {Part::Experts,            "block_sparse_moe.experts.down_proj",       "ffn_down_exps",       ExpertFfn, Width,     Stacked},
    {Part::Experts,            "block_sparse_moe.output_linear",           "ffn_down_exps",       ExpertFfn, Width,     Stacked},
    {Part::InterleavedExperts, "mlp.experts.gate_up_proj",                 "ffn_gate_exps",       Width,     ExpertFfn, EvenColumns},
    {Part::InterleavedExperts, "mlp.experts.gate_up_proj",                 "ffn_up_exps",         Width,     ExpertFfn, OddColumns},
    {Part::InterleavedExperts, "mlp.experts.down_proj",                    "ffn_down_exps",       ExpertFfn, Width,     Columns},

    {Part::SharedExpert,       "mlp.shared_experts.gate_proj",             "ffn_gate_shexp",      Width,     SharedFfn},
    {Part::SharedExpert,       "mlp.shared_expert.gate_proj",              "ffn_gate_shexp",      Width,     SharedFfn},
    {Part::SharedExpert,       "mlp.shared_experts.up_proj",               "ffn_up_shexp",        Width,     SharedFfn},
    {Part::SharedExpert,       "mlp.shared_expert.up_proj",                "ffn_up_shexp",        Width,     SharedFfn},
    {Part::SharedExpert,       "mlp.shared_experts.down_proj",             "ffn_down_shexp",      SharedFfn, Width},
    {Part::SharedExpert,       "mlp.shared_expert.down_proj",              "ffn_down_shexp",      SharedFfn, Width},
    {Part::SharedExpertGate,   "mlp.shared_expert_gate",                   "ffn_gate_inp_shexp",  Width,     One},
};
// clang-format on

}  // namespace roles
}  // namespace ix
