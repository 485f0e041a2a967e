// The tensor name map, as in gguf-py's tensor_mapping.py: each tensor's name in Transformers and in GGUF, its shape,
// and the transform from the one layout to the other.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>

namespace ix {

// A group of tensors that a layer has or lacks as a whole.
enum class LayerPart {
  Always,
  InputNorm,
  AttentionOut,
  Queries,
  LowRankQueries,
  Keys,
  Values,
  FusedQkv,
  Mla,
  Indexer,              // of sparse attention
  CompressedAttention,  // DeepSeek V4's, without the next two
  Compressor,
  CompressedIndexer,
  HyperConnections,
  QueryNorm,
  KeyNorm,
  FullQkNorms,      // over all heads at once, not over each head
  ConstantQkNorms,  // the checkpoint has no weights for them, and GGUF has constant ones
  AttentionSinks,
  AttentionGate,
  FfnNorm,
  PostAttentionNorm,  // FfnNorm, under the GGUF name that some architectures use
  SandwichNorms,      // Gemma's: after attention, and before and after the FFN
  OutputNorms,        // on the outputs of attention and of the FFN
  PostNorms,          // BERT's: after each residual addition, and nowhere else
  DeltaNet,           // Gated DeltaNet, without its input projections
  DeltaSplitInput,    // Qwen3.5's four input projections
  DeltaFusedInput,    // Qwen3-Next's two
  ShortConv,
  Mamba,
  PerLayerInput,  // reads Gemma 4's per-layer embedding
  LayerScale,
  DenseFfn,
  FfnGate,
  FusedGateUp,
  Router,
  RouterBias,
  RoutingTable,
  Experts,
  InterleavedExperts,  // gpt-oss's, whose gate and up outputs alternate
  UngatedExperts,      // with a shared one
  LatentExperts,       // the projections before and after the experts
  SharedExpert,
  SharedExpertGate,
  ExpertsBesideFfn,  // the MoE runs in parallel with a dense FFN

  // These are outside the layers.
  PositionEmbedding,
  TokenTypes,  // with a norm on the embedding
  PerLayerEmbedding,
  OutputNorm,
  Lfm2OutputNorm,  // which GGUF calls token_embd_norm
  Assistant,       // the projections from and to the target's hidden state
  Centroids,       // of an assistant's clustered LM head
  Pooler,          // BERT's layer before its classifier
  Classifier,      // of a reranker
};

class LayerParts {
 public:
  constexpr LayerParts(std::initializer_list<LayerPart> parts) {
    for (const LayerPart part : parts) add(part);
  }

  constexpr void add(LayerPart part) { bits_ |= bit(part); }
  constexpr void add(LayerParts parts) { bits_ |= parts.bits_; }
  constexpr LayerParts operator|(LayerParts parts) const {
    parts.add(*this);
    return parts;
  }
  constexpr void remove(LayerParts parts) { bits_ &= ~parts.bits_; }
  [[nodiscard]] constexpr bool is_empty() const { return bits_ == 0; }
  [[nodiscard]] constexpr bool has(LayerPart part) const { return (bits_ & bit(part)) != 0; }

 private:
  static constexpr uint64_t bit(LayerPart part) { return uint64_t{1} << static_cast<int>(part); }

  static_assert(static_cast<int>(LayerPart::Classifier) < 64);
  uint64_t bits_ = 0;
};

// A symbolic size of a tensor's axis. Hparams::size() defines each.
// clang-format off
enum class Dim {
  None, One, Hidden, TwoHidden, ThreeHidden, Vocab, MaxPositions, TokenTypes, PerLayerDim, PerLayerTotal,
  Heads, HeadDim, Queries, Keys, Qkv, AttnOut,                                  // attention
  QLoraRank, KvLoraRank, KvLoraAndRope, QkNopeDim, VHeadDim,                    // MLA
  ConvKernel, DeltaHeads, DeltaBetaAlpha, DeltaHeadDim, DeltaValues, DeltaQkv,  // Gated DeltaNet
  MambaHeads, MambaGroups, MambaInner, MambaGroupSize, MambaConv, MambaProjected,
  IndexerHeads, IndexerHeadDim, IndexerQueries, IndexerWidth,
  CompressRatio, EntryGroups, CompressorWidth, OutputGroupIn, OutputRanks,      // compressed attention
  Streams, AllStreams, StreamMixes, Three,                                      // hyper-connections
  Ffn, GateAndUp, Experts, TopK, ExpertWidth, ExpertFfn, SharedFfn,
  TargetHidden, TwoTargetHidden, Centroids,                                     // an assistant
};
// clang-format on

enum class Transform {
  Copy,
  PermuteRope,         // Q or K: its rows are permuted if Family::permutes_qk
  Transpose,           // GPT-2's Conv1D stores the transposed matrix
  SqueezeConv,         // [channels, 1, kernel] to [channels, kernel], and then as ReorderVRows
  ReorderVRows,        // the rows of the value heads are reordered if Family::reorders_v_heads
  ReorderVColumns,     // the same for columns
  NegativeExp,         // A_log to -exp(A_log), and then as ReorderVRows
  Reshape,             // a vector to a matrix of the same values
  ReshapeNegativeExp,  // the same for A_log, to -exp(A_log)
  Indices,             // whole numbers
  Ones,                // a vector that the checkpoint lacks
  QueryScale,          // the same, filled with qk_scale_factor
  SplitQkvz,           // takes Q, K and V, or else the gate Z, from rows that are grouped by key head
  StackExperts,        // from a tensor for each expert, whose index replaces the {} in its name
  Prestacked,          // from one tensor for all experts
  FirstHalf,           // the gate rows of a fused gate_up, for each expert if there are experts
  SecondHalf,          // its up rows
  TransposeExperts,    // prestacked, with each expert transposed unless it is in MXFP4
  EvenColumns,         // the same, taking the gate from outputs that alternate between gate and up
  OddColumns,          // the same, taking up
  MlaKeys,             // each head's key rows of kv_b_proj, transposed so that the query can absorb them
  MlaValues,           // each head's value rows of kv_b_proj
};

struct TensorMapping {
  LayerPart part;
  std::string_view hf_name, gguf_name;  // without the layer's prefix, and without .weight or .bias
  Dim columns, rows = Dim::None;        // of the GGUF tensor; a vector has no rows
  Transform transform = Transform::Copy;
  std::string_view gguf_suffix = ".weight";
};

namespace tensor_map {

using enum Dim;
using enum Transform;

inline constexpr TensorMapping kOutput = {LayerPart::Always, "lm_head", "output", Hidden, Vocab};

// Adjacent rows with the same part and GGUF name are alternatives, of which a checkpoint has one: the names differ
// between families, publishers and releases of Transformers.
// clang-format off
inline constexpr TensorMapping kBeforeLayers[] = {
    {LayerPart::Always,             "embed_tokens",                             "token_embd",           Hidden, Vocab},
    {LayerPart::Always,             "wte",                                      "token_embd",           Hidden, Vocab},
    {LayerPart::Always,             "embeddings",                               "token_embd",           Hidden, Vocab},
    {LayerPart::Always,             "embed",                                    "token_embd",           Hidden, Vocab},
    {LayerPart::Always,             "embeddings.word_embeddings",               "token_embd",           Hidden, Vocab},
    {LayerPart::PositionEmbedding,  "wpe",                                      "position_embd",        Hidden, MaxPositions},
    {LayerPart::PositionEmbedding,  "embeddings.position_embeddings",           "position_embd",        Hidden, MaxPositions},
    {LayerPart::TokenTypes,         "embeddings.token_type_embeddings",         "token_types",          Hidden, TokenTypes},
    {LayerPart::TokenTypes,         "embeddings.LayerNorm",                     "token_embd_norm",      Hidden},
    {LayerPart::TokenTypes,         "emb_ln",                                   "token_embd_norm",      Hidden},
    {LayerPart::PerLayerEmbedding,  "embed_tokens_per_layer",                   "per_layer_token_embd", PerLayerTotal, Vocab},
    {LayerPart::PerLayerEmbedding,  "per_layer_model_projection",               "per_layer_model_proj", Hidden, PerLayerTotal},
    {LayerPart::PerLayerEmbedding,  "per_layer_projection_norm",                "per_layer_proj_norm",  PerLayerDim},
};

inline constexpr TensorMapping kAfterLayers[] = {
    {LayerPart::OutputNorm,         "norm",                                     "output_norm",          Hidden},
    {LayerPart::OutputNorm,         "ln_f",                                     "output_norm",          Hidden},
    {LayerPart::OutputNorm,         "norm_f",                                   "output_norm",          Hidden},
    {LayerPart::Lfm2OutputNorm,     "embedding_norm",                           "token_embd_norm",      Hidden},
    {LayerPart::HyperConnections,   "hc_head_fn",                               "output_hc_fn",         AllStreams, Streams},
    {LayerPart::HyperConnections,   "hc_head.hc_fn",                            "output_hc_fn",         AllStreams, Streams},
    {LayerPart::HyperConnections,   "hc_head_base",                             "output_hc_base",       Streams},
    {LayerPart::HyperConnections,   "hc_head.hc_base",                          "output_hc_base",       Streams},
    {LayerPart::HyperConnections,   "hc_head_scale",                            "output_hc_scale",      One},
    {LayerPart::HyperConnections,   "hc_head.hc_scale",                         "output_hc_scale",      One},
};

// These are outside the checkpoint's "model.".
inline constexpr TensorMapping kAssistant[] = {
    {LayerPart::Assistant,          "pre_projection",                           "nextn.pre_projection",   TwoTargetHidden, Hidden},
    {LayerPart::Assistant,          "post_projection",                          "nextn.post_projection",  Hidden, TargetHidden},
    {LayerPart::Centroids,          "masked_embedding.centroids",               "masked_embd_centroids",  Hidden, Centroids},
};

inline constexpr TensorMapping kReranker[] = {
    {LayerPart::Pooler,             "bert.pooler.dense",                        "cls",                    Hidden, Hidden},
    {LayerPart::Pooler,             "classifier.dense",                         "cls",                    Hidden, Hidden},
    {LayerPart::Classifier,         "classifier",                               "cls.output",             Hidden, One},
    {LayerPart::Classifier,         "classifier.out_proj",                      "cls.output",             Hidden, One},
    {LayerPart::Classifier,         "score",                                    "cls.output",             Hidden, One},
};

// What a multi-token prediction (MTP) block has beyond a layer's tensors.
inline constexpr TensorMapping kMtp[] = {
    {LayerPart::Always,             "eh_proj",                                  "nextn.eh_proj",          TwoHidden, Hidden},
    {LayerPart::Always,             "fc",                                       "nextn.eh_proj",          TwoHidden, Hidden},
    {LayerPart::Always,             "enorm",                                    "nextn.enorm",            Hidden},
    {LayerPart::Always,             "pre_fc_norm_embedding",                    "nextn.enorm",            Hidden},
    {LayerPart::Always,             "hnorm",                                    "nextn.hnorm",            Hidden},
    {LayerPart::Always,             "pre_fc_norm_hidden",                       "nextn.hnorm",            Hidden},
    {LayerPart::Always,             "shared_head.norm",                         "nextn.shared_head_norm", Hidden},
    {LayerPart::Always,             "norm",                                     "nextn.shared_head_norm", Hidden},
};

// The trunk's serve where these are absent.
inline constexpr TensorMapping kOptionalMtp[] = {
    {LayerPart::Always,             "embed_tokens",                             "nextn.embed_tokens",     Hidden, Vocab},
    {LayerPart::Always,             "shared_head.head",                         "nextn.shared_head_head", Hidden, Vocab},
};

inline constexpr TensorMapping kLayer[] = {
    {LayerPart::InputNorm,          "input_layernorm",                          "attn_norm",            Hidden},
    {LayerPart::InputNorm,          "operator_norm",                            "attn_norm",            Hidden},
    {LayerPart::InputNorm,          "ln_1",                                     "attn_norm",            Hidden},
    {LayerPart::InputNorm,          "norm",                                     "attn_norm",            Hidden},
    {LayerPart::InputNorm,          "attn_norm",                                "attn_norm",            Hidden},
    {LayerPart::Queries,            "self_attn.q_proj",                         "attn_q",               Hidden, Queries, PermuteRope},
    {LayerPart::Queries,            "attention.self.query",                     "attn_q",               Hidden, Queries},
    {LayerPart::Queries,            "mixer.q_proj",                             "attn_q",               Hidden, Queries},
    {LayerPart::LowRankQueries,     "self_attn.q_a_proj",                       "attn_q_a",             Hidden, QLoraRank},
    {LayerPart::LowRankQueries,     "self_attn.q_a_layernorm",                  "attn_q_a_norm",        QLoraRank},
    {LayerPart::LowRankQueries,     "self_attn.q_b_proj",                       "attn_q_b",             QLoraRank, Queries},
    {LayerPart::Keys,               "self_attn.k_proj",                         "attn_k",               Hidden, Keys, PermuteRope},
    {LayerPart::Keys,               "attention.self.key",                       "attn_k",               Hidden, Keys},
    {LayerPart::Keys,               "mixer.k_proj",                             "attn_k",               Hidden, Keys},
    {LayerPart::Values,             "self_attn.v_proj",                         "attn_v",               Hidden, Keys},
    {LayerPart::Values,             "attention.self.value",                     "attn_v",               Hidden, Keys},
    {LayerPart::Values,             "mixer.v_proj",                             "attn_v",               Hidden, Keys},
    {LayerPart::FusedQkv,           "self_attn.qkv_proj",                       "attn_qkv",             Hidden, Qkv},
    {LayerPart::FusedQkv,           "attn.Wqkv",                                "attn_qkv",             Hidden, Qkv},
    {LayerPart::FusedQkv,           "attn.c_attn",                              "attn_qkv",             Hidden, Qkv, Transpose},
    {LayerPart::Mla,                "self_attn.kv_a_proj_with_mqa",             "attn_kv_a_mqa",        Hidden, KvLoraAndRope},
    {LayerPart::Mla,                "self_attn.kv_a_layernorm",                 "attn_kv_a_norm",       KvLoraRank},
    {LayerPart::Mla,                "self_attn.kv_b_proj",                      "attn_k_b",             QkNopeDim, KvLoraRank, MlaKeys},
    {LayerPart::Mla,                "self_attn.kv_b_proj",                      "attn_v_b",             KvLoraRank, VHeadDim, MlaValues},
    {LayerPart::Indexer,            "self_attn.indexer.wq_b",                   "indexer.attn_q_b",     QLoraRank, IndexerQueries},
    {LayerPart::Indexer,            "self_attn.indexer.wk",                     "indexer.attn_k",       Hidden, IndexerHeadDim},
    {LayerPart::Indexer,            "self_attn.indexer.k_norm",                 "indexer.k_norm",       IndexerHeadDim},
    {LayerPart::Indexer,            "self_attn.indexer.weights_proj",           "indexer.proj",         Hidden, IndexerHeads},
    {LayerPart::QueryNorm,          "self_attn.q_norm",                         "attn_q_norm",          HeadDim},
    {LayerPart::QueryNorm,          "self_attn.q_layernorm",                    "attn_q_norm",          HeadDim},
    {LayerPart::KeyNorm,            "self_attn.k_norm",                         "attn_k_norm",          HeadDim},
    {LayerPart::KeyNorm,            "self_attn.k_layernorm",                    "attn_k_norm",          HeadDim},
    {LayerPart::FullQkNorms,        "self_attn.q_norm",                         "attn_q_norm",          Queries},
    {LayerPart::FullQkNorms,        "self_attn.k_norm",                         "attn_k_norm",          Keys},
    {LayerPart::AttentionSinks,     "self_attn.sinks",                          "attn_sinks",           Heads},
    {LayerPart::AttentionSinks,     "attn.attn_sink",                           "attn_sinks",           Heads},
    {LayerPart::ConstantQkNorms,    "",                                         "attn_q_norm",          HeadDim, None, QueryScale},
    {LayerPart::ConstantQkNorms,    "",                                         "attn_k_norm",          HeadDim, None, Ones},
    {LayerPart::AttentionGate,      "self_attn.gate_proj",                      "attn_gate",            Hidden, Queries},
    {LayerPart::AttentionOut,       "self_attn.o_proj",                         "attn_output",          AttnOut, Hidden},
    {LayerPart::AttentionOut,       "self_attn.out_proj",                       "attn_output",          AttnOut, Hidden},
    {LayerPart::AttentionOut,       "attn.out_proj",                            "attn_output",          AttnOut, Hidden},
    {LayerPart::AttentionOut,       "attention.output.dense",                   "attn_output",          AttnOut, Hidden},
    {LayerPart::AttentionOut,       "attn.c_proj",                              "attn_output",          AttnOut, Hidden, Transpose},
    {LayerPart::AttentionOut,       "mixer.o_proj",                             "attn_output",          AttnOut, Hidden},

    {LayerPart::CompressedAttention, "attn.wq_a",                                "attn_q_a",             Hidden, QLoraRank},
    {LayerPart::CompressedAttention, "attn.q_norm",                              "attn_q_a_norm",        QLoraRank},
    {LayerPart::CompressedAttention, "attn.wq_b",                                "attn_q_b",             QLoraRank, Queries},
    {LayerPart::CompressedAttention, "attn.wkv",                                 "attn_kv",              Hidden, HeadDim},
    {LayerPart::CompressedAttention, "attn.kv_norm",                             "attn_kv_a_norm",       HeadDim},
    {LayerPart::CompressedAttention, "attn.norm",                                "attn_kv_a_norm",       HeadDim},
    {LayerPart::CompressedAttention, "attn.wo_a",                                "attn_output_a",        OutputGroupIn, OutputRanks},
    {LayerPart::CompressedAttention, "attn.wo_b",                                "attn_output_b",        OutputRanks, Hidden},
    {LayerPart::Compressor,         "attn.compressor.wkv",                      "attn_compressor_kv",   Hidden, CompressorWidth},
    {LayerPart::Compressor,         "attn.compressor.wgate",                    "attn_compressor_gate", Hidden, CompressorWidth},
    {LayerPart::Compressor,         "attn.compressor.ape",                      "attn_compressor_ape",  CompressorWidth, CompressRatio},
    {LayerPart::Compressor,         "attn.compressor.norm",                     "attn_compressor_norm", HeadDim},
    {LayerPart::CompressedIndexer,  "attn.indexer.compressor.wkv",              "indexer_compressor_kv", Hidden, IndexerWidth},
    {LayerPart::CompressedIndexer,  "attn.indexer.compressor.wgate",            "indexer_compressor_gate", Hidden, IndexerWidth},
    {LayerPart::CompressedIndexer,  "attn.indexer.compressor.ape",              "indexer_compressor_ape", IndexerWidth, CompressRatio},
    {LayerPart::CompressedIndexer,  "attn.indexer.compressor.norm",             "indexer_compressor_norm", IndexerHeadDim},
    {LayerPart::CompressedIndexer,  "attn.indexer.wq_b",                        "indexer.attn_q_b",     QLoraRank, IndexerQueries},
    {LayerPart::CompressedIndexer,  "attn.indexer.weights_proj",                "indexer.proj",         Hidden, IndexerHeads},
    {LayerPart::HyperConnections,   "hc_attn_fn",                               "hc_attn_fn",           AllStreams, StreamMixes},
    {LayerPart::HyperConnections,   "hc_attn_base",                             "hc_attn_base",         StreamMixes},
    {LayerPart::HyperConnections,   "hc_attn_scale",                            "hc_attn_scale",        Three},
    {LayerPart::HyperConnections,   "hc_ffn_fn",                                "hc_ffn_fn",            AllStreams, StreamMixes},
    {LayerPart::HyperConnections,   "hc_ffn_base",                              "hc_ffn_base",          StreamMixes},
    {LayerPart::HyperConnections,   "hc_ffn_scale",                             "hc_ffn_scale",         Three},

    {LayerPart::DeltaSplitInput,    "linear_attn.in_proj_qkv",                  "attn_qkv",             Hidden, DeltaQkv, ReorderVRows},
    {LayerPart::DeltaSplitInput,    "linear_attn.in_proj_z",                    "attn_gate",            Hidden, DeltaValues, ReorderVRows},
    {LayerPart::DeltaSplitInput,    "linear_attn.in_proj_b",                    "ssm_beta",             Hidden, DeltaHeads, ReorderVRows},
    {LayerPart::DeltaSplitInput,    "linear_attn.in_proj_a",                    "ssm_alpha",            Hidden, DeltaHeads, ReorderVRows},
    {LayerPart::DeltaFusedInput,    "linear_attn.in_proj_qkvz",                 "attn_qkv",             Hidden, DeltaQkv, SplitQkvz},
    {LayerPart::DeltaFusedInput,    "linear_attn.in_proj_qkvz",                 "attn_gate",            Hidden, DeltaValues, SplitQkvz},
    {LayerPart::DeltaFusedInput,    "linear_attn.in_proj_ba",                   "ssm_ba",               Hidden, DeltaBetaAlpha},
    {LayerPart::DeltaNet,           "linear_attn.conv1d",                       "ssm_conv1d",           ConvKernel, DeltaQkv, SqueezeConv},
    {LayerPart::DeltaNet,           "linear_attn.A_log",                        "ssm_a",                DeltaHeads, None, NegativeExp, ""},
    {LayerPart::DeltaNet,           "linear_attn.dt_bias",                      "ssm_dt",               DeltaHeads, None, ReorderVRows, ".bias"},
    {LayerPart::DeltaNet,           "linear_attn.norm",                         "ssm_norm",             DeltaHeadDim},
    {LayerPart::DeltaNet,           "linear_attn.out_proj",                     "ssm_out",              DeltaValues, Hidden, ReorderVColumns},
    {LayerPart::ShortConv,          "conv.in_proj",                             "shortconv.in_proj",    Hidden, ThreeHidden},
    {LayerPart::ShortConv,          "conv.conv",                                "shortconv.conv",       ConvKernel, Hidden, SqueezeConv},
    {LayerPart::ShortConv,          "conv.out_proj",                            "shortconv.out_proj",   Hidden, Hidden},
    {LayerPart::Mamba,              "mamba.in_proj",                            "ssm_in",               Hidden, MambaProjected},
    {LayerPart::Mamba,              "mixer.in_proj",                            "ssm_in",               Hidden, MambaProjected},
    {LayerPart::Mamba,              "mamba.conv1d",                             "ssm_conv1d",           ConvKernel, MambaConv, SqueezeConv},
    {LayerPart::Mamba,              "mixer.conv1d",                             "ssm_conv1d",           ConvKernel, MambaConv, SqueezeConv},
    {LayerPart::Mamba,              "mamba.A_log",                              "ssm_a",                One, MambaHeads, ReshapeNegativeExp, ""},
    {LayerPart::Mamba,              "mixer.A_log",                              "ssm_a",                One, MambaHeads, ReshapeNegativeExp, ""},
    {LayerPart::Mamba,              "mamba.D",                                  "ssm_d",                One, MambaHeads, Reshape, ""},
    {LayerPart::Mamba,              "mixer.D",                                  "ssm_d",                One, MambaHeads, Reshape, ""},
    {LayerPart::Mamba,              "mamba.dt_bias",                            "ssm_dt",               MambaHeads, None, Copy, ".bias"},
    {LayerPart::Mamba,              "mixer.dt_bias",                            "ssm_dt",               MambaHeads, None, Copy, ".bias"},
    {LayerPart::Mamba,              "mamba.norm",                               "ssm_norm",             MambaGroupSize, MambaGroups, Reshape},
    {LayerPart::Mamba,              "mixer.norm",                               "ssm_norm",             MambaGroupSize, MambaGroups, Reshape},
    {LayerPart::Mamba,              "mamba.out_proj",                           "ssm_out",              MambaInner, Hidden},
    {LayerPart::Mamba,              "mixer.out_proj",                           "ssm_out",              MambaInner, Hidden},

    {LayerPart::SandwichNorms,      "post_attention_layernorm",                 "post_attention_norm",  Hidden},
    {LayerPart::SandwichNorms,      "pre_feedforward_layernorm",                "ffn_norm",             Hidden},
    {LayerPart::SandwichNorms,      "post_feedforward_layernorm",               "post_ffw_norm",        Hidden},
    {LayerPart::OutputNorms,        "post_self_attn_layernorm",                 "post_attention_norm",  Hidden},
    {LayerPart::OutputNorms,        "post_attention_layernorm",                 "post_attention_norm",  Hidden},
    {LayerPart::OutputNorms,        "post_mlp_layernorm",                       "post_ffw_norm",        Hidden},
    {LayerPart::OutputNorms,        "post_feedforward_layernorm",               "post_ffw_norm",        Hidden},
    {LayerPart::FfnNorm,            "post_attention_layernorm",                 "ffn_norm",             Hidden},
    {LayerPart::FfnNorm,            "ffn_norm",                                 "ffn_norm",             Hidden},
    {LayerPart::FfnNorm,            "ln_2",                                     "ffn_norm",             Hidden},
    {LayerPart::PostAttentionNorm,  "post_attention_layernorm",                 "post_attention_norm",  Hidden},
    {LayerPart::PostNorms,          "attention.output.LayerNorm",               "attn_output_norm",     Hidden},
    {LayerPart::PostNorms,          "norm1",                                    "attn_output_norm",     Hidden},
    {LayerPart::PostNorms,          "output.LayerNorm",                         "layer_output_norm",    Hidden},
    {LayerPart::PostNorms,          "norm2",                                    "layer_output_norm",    Hidden},
    {LayerPart::PerLayerInput,      "per_layer_input_gate",                     "inp_gate",             Hidden, PerLayerDim},
    {LayerPart::PerLayerInput,      "per_layer_projection",                     "proj",                 PerLayerDim, Hidden},
    {LayerPart::PerLayerInput,      "post_per_layer_input_norm",                "post_norm",            Hidden},
    {LayerPart::LayerScale,         "layer_scalar",                             "layer_output_scale",   One},

    {LayerPart::FusedGateUp,        "mlp.gate_up_proj",                         "ffn_up",               Hidden, GateAndUp},
    {LayerPart::FusedGateUp,        "mlp.down_proj",                            "ffn_down",             Ffn, Hidden},
    {LayerPart::FfnGate,            "mlp.gate_proj",                            "ffn_gate",             Hidden, Ffn},
    {LayerPart::FfnGate,            "feed_forward.w1",                          "ffn_gate",             Hidden, Ffn},
    {LayerPart::FfnGate,            "mlp.fc12",                                 "ffn_gate",             Hidden, Ffn},
    {LayerPart::FfnGate,            "shared_mlp.input_linear",                  "ffn_gate",             Hidden, Ffn, FirstHalf},
    {LayerPart::DenseFfn,           "mlp.up_proj",                              "ffn_up",               Hidden, Ffn},
    {LayerPart::DenseFfn,           "feed_forward.w3",                          "ffn_up",               Hidden, Ffn},
    {LayerPart::DenseFfn,           "mlp.fc11",                                 "ffn_up",               Hidden, Ffn},
    {LayerPart::DenseFfn,           "mixer.up_proj",                            "ffn_up",               Hidden, Ffn},
    {LayerPart::DenseFfn,           "intermediate.dense",                       "ffn_up",               Hidden, Ffn},
    {LayerPart::DenseFfn,           "mlp.c_fc",                                 "ffn_up",               Hidden, Ffn, Transpose},
    {LayerPart::DenseFfn,           "shared_mlp.input_linear",                  "ffn_up",               Hidden, Ffn, SecondHalf},
    {LayerPart::DenseFfn,           "mlp.down_proj",                            "ffn_down",             Ffn, Hidden},
    {LayerPart::DenseFfn,           "feed_forward.w2",                          "ffn_down",             Ffn, Hidden},
    {LayerPart::DenseFfn,           "mlp.fc2",                                  "ffn_down",             Ffn, Hidden},
    {LayerPart::DenseFfn,           "mixer.down_proj",                          "ffn_down",             Ffn, Hidden},
    {LayerPart::DenseFfn,           "output.dense",                             "ffn_down",             Ffn, Hidden},
    {LayerPart::DenseFfn,           "mlp.c_proj",                               "ffn_down",             Ffn, Hidden, Transpose},
    {LayerPart::DenseFfn,           "shared_mlp.output_linear",                 "ffn_down",             Ffn, Hidden},

    {LayerPart::Router,             "mlp.gate",                                 "ffn_gate_inp",         Hidden, Experts},
    {LayerPart::Router,             "mlp.router",                               "ffn_gate_inp",         Hidden, Experts},
    {LayerPart::Router,             "block_sparse_moe.gate",                    "ffn_gate_inp",         Hidden, Experts},
    {LayerPart::Router,             "block_sparse_moe.router",                  "ffn_gate_inp",         Hidden, Experts},
    {LayerPart::Router,             "block_sparse_moe.router.layer",            "ffn_gate_inp",         Hidden, Experts},
    {LayerPart::Router,             "feed_forward.gate",                        "ffn_gate_inp",         Hidden, Experts},
    {LayerPart::Router,             "router.proj",                              "ffn_gate_inp",         Hidden, Experts},
    {LayerPart::Router,             "mixer.gate",                               "ffn_gate_inp",         Hidden, Experts},
    {LayerPart::Router,             "ffn.gate",                                 "ffn_gate_inp",         Hidden, Experts},
    {LayerPart::RoutingTable,       "ffn.gate.tid2eid",                         "ffn_gate_tid2eid",     TopK, Vocab, Indices},
    {LayerPart::RouterBias,         "mlp.gate.e_score_correction_bias",         "exp_probs_b",          Experts, None, Copy, ".bias"},
    {LayerPart::RouterBias,         "mlp.e_score_correction_bias",              "exp_probs_b",          Experts, None, Copy, ".bias"},
    {LayerPart::RouterBias,         "block_sparse_moe.e_score_correction_bias", "exp_probs_b",          Experts, None, Copy, ".bias"},
    {LayerPart::RouterBias,         "feed_forward.expert_bias",                 "exp_probs_b",          Experts, None, Copy, ".bias"},
    {LayerPart::RouterBias,         "ffn.gate.bias",                            "exp_probs_b",          Experts, None, Copy, ".bias"},
    {LayerPart::RouterBias,         "mixer.gate.e_score_correction_bias",       "exp_probs_b",          Experts, None, Copy, ".bias"},
    {LayerPart::ExpertsBesideFfn,   "router.scale",                             "ffn_gate_inp",         Hidden, None, Copy, ".scale"},
    {LayerPart::ExpertsBesideFfn,   "router.per_expert_scale",                  "ffn_down_exps",        Experts, None, Copy, ".scale"},
    {LayerPart::ExpertsBesideFfn,   "pre_feedforward_layernorm_2",              "pre_ffw_norm_2",       Hidden},
    {LayerPart::ExpertsBesideFfn,   "post_feedforward_layernorm_1",             "post_ffw_norm_1",      Hidden},
    {LayerPart::ExpertsBesideFfn,   "post_feedforward_layernorm_2",             "post_ffw_norm_2",      Hidden},

    {LayerPart::Experts,            "mlp.experts.{}.gate_proj",                 "ffn_gate_exps",        Hidden, ExpertFfn, StackExperts},
    {LayerPart::Experts,            "mlp.experts.gate_up_proj",                 "ffn_gate_exps",        Hidden, ExpertFfn, FirstHalf},
    {LayerPart::Experts,            "block_sparse_moe.experts.{}.w1",           "ffn_gate_exps",        Hidden, ExpertFfn, StackExperts},
    {LayerPart::Experts,            "block_sparse_moe.experts.gate_up_proj",    "ffn_gate_exps",        Hidden, ExpertFfn, FirstHalf},
    {LayerPart::Experts,            "block_sparse_moe.input_linear",            "ffn_gate_exps",        Hidden, ExpertFfn, FirstHalf},
    {LayerPart::Experts,            "feed_forward.experts.{}.w1",               "ffn_gate_exps",        Hidden, ExpertFfn, StackExperts},
    {LayerPart::Experts,            "ffn.experts.{}.w1",                        "ffn_gate_exps",        Hidden, ExpertFfn, StackExperts},
    {LayerPart::Experts,            "experts.gate_up_proj",                     "ffn_gate_exps",        Hidden, ExpertFfn, FirstHalf},
    {LayerPart::Experts,            "mlp.experts.{}.up_proj",                   "ffn_up_exps",          Hidden, ExpertFfn, StackExperts},
    {LayerPart::Experts,            "mlp.experts.gate_up_proj",                 "ffn_up_exps",          Hidden, ExpertFfn, SecondHalf},
    {LayerPart::Experts,            "block_sparse_moe.experts.{}.w3",           "ffn_up_exps",          Hidden, ExpertFfn, StackExperts},
    {LayerPart::Experts,            "block_sparse_moe.experts.gate_up_proj",    "ffn_up_exps",          Hidden, ExpertFfn, SecondHalf},
    {LayerPart::Experts,            "block_sparse_moe.input_linear",            "ffn_up_exps",          Hidden, ExpertFfn, SecondHalf},
    {LayerPart::Experts,            "feed_forward.experts.{}.w3",               "ffn_up_exps",          Hidden, ExpertFfn, StackExperts},
    {LayerPart::Experts,            "ffn.experts.{}.w3",                        "ffn_up_exps",          Hidden, ExpertFfn, StackExperts},
    {LayerPart::Experts,            "experts.gate_up_proj",                     "ffn_up_exps",          Hidden, ExpertFfn, SecondHalf},
    {LayerPart::Experts,            "mlp.experts.{}.down_proj",                 "ffn_down_exps",        ExpertFfn, Hidden, StackExperts},
    {LayerPart::Experts,            "mlp.experts.down_proj",                    "ffn_down_exps",        ExpertFfn, Hidden, Prestacked},
    {LayerPart::Experts,            "block_sparse_moe.experts.{}.w2",           "ffn_down_exps",        ExpertFfn, Hidden, StackExperts},
    {LayerPart::Experts,            "block_sparse_moe.experts.down_proj",       "ffn_down_exps",        ExpertFfn, Hidden, Prestacked},
    {LayerPart::Experts,            "block_sparse_moe.output_linear",           "ffn_down_exps",        ExpertFfn, Hidden, Prestacked},
    {LayerPart::Experts,            "feed_forward.experts.{}.w2",               "ffn_down_exps",        ExpertFfn, Hidden, StackExperts},
    {LayerPart::Experts,            "ffn.experts.{}.w2",                        "ffn_down_exps",        ExpertFfn, Hidden, StackExperts},
    {LayerPart::Experts,            "experts.down_proj",                        "ffn_down_exps",        ExpertFfn, Hidden, Prestacked},
    {LayerPart::InterleavedExperts, "mlp.experts.gate_up_proj",                 "ffn_gate_exps",        Hidden, ExpertFfn, EvenColumns},
    {LayerPart::InterleavedExperts, "mlp.experts.gate_up_proj",                 "ffn_up_exps",          Hidden, ExpertFfn, OddColumns},
    {LayerPart::InterleavedExperts, "mlp.experts.down_proj",                    "ffn_down_exps",        ExpertFfn, Hidden, TransposeExperts},
    {LayerPart::UngatedExperts,     "mixer.experts.{}.up_proj",                 "ffn_up_exps",          ExpertWidth, ExpertFfn, StackExperts},
    {LayerPart::UngatedExperts,     "mixer.experts.up_proj",                    "ffn_up_exps",          ExpertWidth, ExpertFfn, Prestacked},
    {LayerPart::UngatedExperts,     "mixer.experts.{}.down_proj",               "ffn_down_exps",        ExpertFfn, ExpertWidth, StackExperts},
    {LayerPart::UngatedExperts,     "mixer.experts.down_proj",                  "ffn_down_exps",        ExpertFfn, ExpertWidth, Prestacked},
    {LayerPart::UngatedExperts,     "mixer.shared_experts.up_proj",             "ffn_up_shexp",         Hidden, SharedFfn},
    {LayerPart::UngatedExperts,     "mixer.shared_experts.down_proj",           "ffn_down_shexp",       SharedFfn, Hidden},
    {LayerPart::LatentExperts,      "mixer.fc1_latent_proj",                    "ffn_latent_down",      Hidden, ExpertWidth},
    {LayerPart::LatentExperts,      "mixer.fc2_latent_proj",                    "ffn_latent_up",        ExpertWidth, Hidden},

    {LayerPart::SharedExpert,       "mlp.shared_experts.gate_proj",             "ffn_gate_shexp",       Hidden, SharedFfn},
    {LayerPart::SharedExpert,       "mlp.shared_expert.gate_proj",              "ffn_gate_shexp",       Hidden, SharedFfn},
    {LayerPart::SharedExpert,       "ffn.shared_experts.w1",                    "ffn_gate_shexp",       Hidden, SharedFfn},
    {LayerPart::SharedExpert,       "shared_mlp.input_linear",                  "ffn_gate_shexp",       Hidden, SharedFfn, FirstHalf},
    {LayerPart::SharedExpert,       "mlp.shared_experts.up_proj",               "ffn_up_shexp",         Hidden, SharedFfn},
    {LayerPart::SharedExpert,       "mlp.shared_expert.up_proj",                "ffn_up_shexp",         Hidden, SharedFfn},
    {LayerPart::SharedExpert,       "ffn.shared_experts.w3",                    "ffn_up_shexp",         Hidden, SharedFfn},
    {LayerPart::SharedExpert,       "shared_mlp.input_linear",                  "ffn_up_shexp",         Hidden, SharedFfn, SecondHalf},
    {LayerPart::SharedExpert,       "mlp.shared_experts.down_proj",             "ffn_down_shexp",       SharedFfn, Hidden},
    {LayerPart::SharedExpert,       "mlp.shared_expert.down_proj",              "ffn_down_shexp",       SharedFfn, Hidden},
    {LayerPart::SharedExpert,       "ffn.shared_experts.w2",                    "ffn_down_shexp",       SharedFfn, Hidden},
    {LayerPart::SharedExpert,       "shared_mlp.output_linear",                 "ffn_down_shexp",       SharedFfn, Hidden},
    {LayerPart::SharedExpertGate,   "mlp.shared_expert_gate",                   "ffn_gate_inp_shexp",   Hidden, One},
};
// clang-format on

}  // namespace tensor_map
}  // namespace ix
