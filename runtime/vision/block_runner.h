// An image encoder's forward pass over one token block, on one thread: a vision transformer (ViT), then the projector.
#pragma once

#include <cmath>
#include <span>

#include "core/rounded_math.h"
#include "runtime/model/workspace.h"
#include "runtime/vision/encoder_weights.h"
#include "runtime/vision/image_layout.h"
#include "runtime/vision/patch_positions.h"

namespace ix {

// A crop that is being encoded. Its patches are counted by rows, and lie in token blocks.
struct CropState {
  const Image* image = nullptr;
  ImageLayout::Crop crop;
  ImageSize grid;               // in patches
  int first_block = 0;          // of the workspace
  float* embeddings = nullptr;  // the result, [token][embedding_size]

  [[nodiscard]] int patches() const { return static_cast<int>(grid.area()); }
  [[nodiscard]] int blocks() const { return ceil_div(patches(), kBlockTokens); }
  // The last block is filled up with copies of the last patch.
  [[nodiscard]] Patch patch(int block, int lane) const {
    const int index = std::min(block * kBlockTokens + lane, patches() - 1);
    return {index % grid.width, index / grid.width};
  }
};

// What lasts from one phase to the next, for each token block.
class EncoderWorkspace {
 public:
  EncoderWorkspace(const EncoderConfig& config, const EncoderArithmetic& arithmetic, int blocks)
      : residual_bytes_(residual_bytes(config)),
        page_bytes_(arithmetic.page_bytes(config.head_dim)),
        heads_(config.heads),
        residuals_(blocks * residual_bytes_),
        pages_(blocks * heads_ * page_bytes_),
        cos_sin_(blocks * cos_sin_bytes(config)),
        cos_sin_bytes_(cos_sin_bytes(config)) {}

  static size_t block_bytes(const EncoderConfig& config, const EncoderArithmetic& arithmetic) {
    return residual_bytes(config) + config.heads * arithmetic.page_bytes(config.head_dim) + cos_sin_bytes(config);
  }

  [[nodiscard]] float* residual(const CropState& crop, int block) const {
    return reinterpret_cast<float*>(residuals_.data() + (crop.first_block + block) * residual_bytes_);
  }
  // [rotary pair][cosines, sines][token]
  [[nodiscard]] float* cos_sin(const CropState& crop, int block) const {
    return reinterpret_cast<float*>(cos_sin_.data() + (crop.first_block + block) * cos_sin_bytes_);
  }
  // The present layer's keys and values. A crop's pages of one head lie back to back.
  [[nodiscard]] uint8_t* page(const CropState& crop, int head, int block) const {
    return pages_.data() + (crop.first_block * heads_ + size_t(head) * crop.blocks() + block) * page_bytes_;
  }

 private:
  static size_t residual_bytes(const EncoderConfig& config) {
    return sizeof(float) * kBlockTokens * round_up(config.hidden_size, kGroupSize);
  }
  static size_t cos_sin_bytes(const EncoderConfig& config) { return sizeof(float) * kBlockTokens * config.head_dim; }

  size_t residual_bytes_, page_bytes_, heads_;
  Memory residuals_, pages_, cos_sin_;
  size_t cos_sin_bytes_;
};

class BlockRunner {
 public:
  // `max_features` is the most rows or columns of any linear layer.
  BlockRunner(const EncoderConfig& config, const EncoderWeights& weights, const KernelTable& kernels, int max_features)
      : config_(config),
        weights_(weights),
        kernels_(kernels),
        positions_(config, weights.positions),
        rotary_pairs_(rotary_pairs(config)),
        table_row_(config.hidden_size) {
    scratch_.reserve(kScratchBlocks, scratch_bytes(max_features) / kScratchBlocks);
  }

  // Only the start of each block is ever touched in the layers, so most of it is not even in memory until the
  // projector.
  static size_t scratch_bytes(int max_features) {
    return kScratchBlocks * sizeof(float) * kBlockTokens * round_up(max_features + 1, kGroupSize);
  }

  void embed(const EncoderWorkspace& workspace, const CropState& crop, int block) {
    float *residual = workspace.residual(crop, block), *pixels = floats(kFirst);
    for (int lane = 0; lane < kBlockTokens; ++lane) read_patch(crop, crop.patch(block, lane), pixels + lane);
    normalize(weights_.pixel_norm, pixels, pixels);
    project(weights_.patch_embedding, pixels, residual);
    normalize(weights_.patch_norm, residual, residual);
    for (int lane = 0; lane < kBlockTokens; ++lane) {
      const Patch patch = crop.patch(block, lane);
      positions_.for_each_term(patch, crop.grid, [&](int row, float weight) {
        weights_.positions.read_row(row, table_row_.data());
        for (int i = 0; i < config_.hidden_size; ++i) residual[i * kBlockTokens + lane] += weight * table_row_[i];
      });
      float* cos_sin = workspace.cos_sin(crop, block) + lane;
      for (const RotaryPair& pair : rotary_pairs_) {
        cos_sin[0] = rounded::cos(pair.angle(patch));
        cos_sin[kBlockTokens] = rounded::sin(pair.angle(patch));
        cos_sin += 2 * kBlockTokens;
      }
    }
    normalize(weights_.position_norm, residual, residual);
  }

  // The first half of a layer. All of a crop's blocks must finish it before any starts the second.
  void store_keys_and_values(const EncoderLayer& w, const EncoderWorkspace& workspace, const CropState& crop,
                             int block) {
    float *input = floats(kFirst), *keys = floats(kSecond), *values = input;
    normalize(w.attention_norm, workspace.residual(crop, block), input);
    pack_input(w.key, input, kInput);
    const Scratch value_input = share_input(w.key, w.value, input);
    multiply(w.key, kInput, keys);
    multiply(w.value, value_input, values);
    for (int head = 0; head < config_.heads; ++head) {
      float *key = keys + head * head_floats(), *value = values + head * head_floats();
      normalize(w.key_norm, key, key);
      rotate(key, workspace.cos_sin(crop, block));
      normalize(w.value_norm, value, value);
      w.key.arithmetic->store_page(key, value, config_.head_dim, workspace.page(crop, head, block));
    }
  }

  // x += attention(norm(x)), then x += ffn(norm(x)).
  void finish_layer(const EncoderLayer& w, const EncoderWorkspace& workspace, const CropState& crop, int block) {
    float *residual = workspace.residual(crop, block), *heads = floats(kFirst);
    normalize(w.attention_norm, residual, heads);
    project(w.query, heads, heads);
    const float scale = config_.kind.unscaled_scores ? 1 : 1 / std::sqrt(static_cast<float>(config_.head_dim));
    for (int head = 0; head < config_.heads; ++head) {
      float* queries = heads + head * head_floats();
      normalize(w.query_norm, queries, queries);
      rotate(queries, workspace.cos_sin(crop, block));
      w.key.arithmetic->attend({workspace.page(crop, head, 0), crop.patches(), config_.head_dim, scale, queries});
    }
    pack_input(w.out, heads, kInput);
    add_to_residual(w.out, kInput, w.attention_post_norm, residual);

    run_ffn(w, residual);
    if (!w.output_scale.empty())
      kernels_.add_weighted(residual, w.output_scale[0] - 1, config_.hidden_size * kBlockTokens, residual);
  }

  void normalize_output(const EncoderWorkspace& workspace, const CropState& crop, int block) const {
    normalize(weights_.output_norm, workspace.residual(crop, block), workspace.residual(crop, block));
  }

  // For a block of merged tokens. It writes their embeddings from the feature `offset` on.
  void run_projector(const ProjectorWeights& w, const EncoderWorkspace& workspace, const CropState& crop, int block,
                     int offset) {
    const int first = block * kBlockTokens;
    const int tokens = std::min(kBlockTokens, config_.tokens_in(crop.crop.size) - first);
    float* features = floats(kFirst);
    std::fill_n(features, weights_.merged_size() * kBlockTokens, 0);
    for (int lane = 0; lane < tokens; ++lane) merge(workspace, crop, first + lane, features + lane);
    for (size_t i = 0; i < w.shift.size() * kBlockTokens; ++i) features[i] -= w.shift[i / kBlockTokens];
    for (size_t i = 0; i < w.scale.size() * kBlockTokens; ++i) features[i] *= w.scale[i / kBlockTokens];
    normalize(w.norm, features, features);
    for (const EncoderLinear& linear : w.linears) {
      if (&linear == &w.linears.back() && w.linears.size() > 1)
        kernels_.activate(features, Gating::GeluErf, linear.columns * kBlockTokens, features);
      project(linear, features, features);
    }
    for (int lane = 0; lane < tokens; ++lane) {
      float* embedding = crop.embeddings + size_t(first + lane) * weights_.embedding_size() + offset;
      for (int i = 0; i < w.linears.back().rows; ++i) embedding[i] = features[i * kBlockTokens + lane];
    }
  }

 private:
  // Two token blocks of floats, and three packed inputs.
  enum Scratch { kFirst, kSecond, kInput, kOtherInput, kIntermediate, kScratchBlocks };
  static constexpr int kGroupFloats = kGroupSize * kBlockTokens;

  [[nodiscard]] float* floats(Scratch which) const { return scratch_.rows()[which]; }
  [[nodiscard]] int head_floats() const { return config_.head_dim * kBlockTokens; }
  static const Clamp* pointer_to(const std::optional<Clamp>& clamp) { return clamp ? &*clamp : nullptr; }

  // [channel][row][column], into one lane of a block.
  void read_patch(const CropState& crop, Patch patch, float* lane) const {
    const int side = config_.patch_size;
    const size_t stride = size_t{3} * crop.image->size.width;
    const uint8_t* corner =
        &crop.image
             ->rgb[(crop.crop.top + patch.row * side) * stride + size_t{3} * (crop.crop.left + patch.column * side)];
    for (int channel = 0; channel < 3; ++channel) {
      const float mean = 255 * config_.mean[channel], scale = 1 / (255 * config_.deviation[channel]);
      for (int y = 0; y < side; ++y)
        for (int x = 0; x < side; ++x, lane += kBlockTokens)
          *lane = (float(corner[y * stride + size_t{3} * x + channel]) - mean) * scale;
    }
  }

  // A norm that does not exist does nothing, so then `out` must be `in`.
  void normalize(const EncoderNorm& norm, const float* in, float* out) const {
    if (!norm.exists()) return;
    const auto data_or_null = [](const std::vector<float>& values) { return values.empty() ? nullptr : values.data(); };
    kernels_.encoder.normalize(in, norm.size, norm.centers, data_or_null(norm.weights), data_or_null(norm.biases),
                               norm.epsilon, out);
  }

  void rotate(float* head, const float* cos_sin) const {
    for (const RotaryPair& pair : rotary_pairs_) {
      kernels_.encoder.rotate(head + pair.first * kBlockTokens, head + pair.second * kBlockTokens, cos_sin);
      cos_sin += 2 * kBlockTokens;
    }
  }

  void pack_input(const EncoderLinear& linear, const float* in, Scratch input) const {
    linear.arithmetic->pack_input(in, linear.columns, pointer_to(linear.input_clamp), scratch_[input]);
  }

  // `packed` has `in` as its input, in kInput. That serves `other` too, unless the two clamp it.
  [[nodiscard]] Scratch share_input(const EncoderLinear& packed, const EncoderLinear& other, const float* in) const {
    if (packed.input_clamp == other.input_clamp) return kInput;
    pack_input(other, in, kOtherInput);
    return kOtherInput;
  }

  void multiply_group(const EncoderLinear& linear, int group, Scratch input, float* out,
                      bool accumulate = false) const {
    linear.arithmetic->multiply({.weights = linear.packed + group * linear.group_bytes(),
                                 .input = scratch_[input],
                                 .columns = round_up(linear.columns, kGroupSize),
                                 .bias = &linear.bias[size_t(group) * kGroupSize],
                                 .clamp = pointer_to(linear.output_clamp),
                                 .accumulate = accumulate,
                                 .out = out});
  }

  void multiply(const EncoderLinear& linear, Scratch input, float* out, bool accumulate = false) const {
    for (int group = 0; group < linear.groups(); ++group)
      multiply_group(linear, group, input, out + group * kGroupFloats, accumulate);
  }

  // `out` may be `in`.
  void project(const EncoderLinear& linear, const float* in, float* out) const {
    pack_input(linear, in, kInput);
    multiply(linear, kInput, out);
  }

  void add_to_residual(const EncoderLinear& linear, Scratch input, const EncoderNorm& post_norm,
                       float* residual) const {
    if (!post_norm.exists() && !linear.output_clamp) return multiply(linear, input, residual, /*accumulate=*/true);
    float* output = floats(kFirst);
    multiply(linear, input, output);
    normalize(post_norm, output, output);
    kernels_.add_weighted(output, 1, config_.hidden_size * kBlockTokens, residual);
  }

  // Each group of intermediate features is packed for the down projection while it is in L1.
  void run_ffn(const EncoderLayer& w, float* residual) const {
    float *input = floats(kFirst), *up = floats(kFirst), *gate = floats(kSecond);
    normalize(w.ffn_norm, residual, input);
    pack_input(w.up, input, kInput);
    const Scratch gate_input = w.gate.exists() ? share_input(w.up, w.gate, input) : kInput;
    const EncoderArithmetic& arithmetic = *w.down.arithmetic;
    for (int group = 0; group < w.up.groups(); ++group) {
      multiply_group(w.up, group, kInput, up);
      if (w.gate.exists()) {
        multiply_group(w.gate, group, gate_input, gate);
        kernels_.gate(up, gate, config_.gating, kGroupFloats, up);
      } else {
        kernels_.activate(up, config_.gating, kGroupFloats, up);
      }
      arithmetic.pack_input(up, std::min(kGroupSize, w.up.rows - group * kGroupSize), pointer_to(w.down.input_clamp),
                            scratch_[kIntermediate] + arithmetic.input_bytes(group * kGroupSize));
    }
    add_to_residual(w.down, kIntermediate, w.ffn_post_norm, residual);
  }

  // Adds a square of patches to one lane of a block of zeros.
  void merge(const EncoderWorkspace& workspace, const CropState& crop, int token, float* lane) const {
    const int side = config_.merge, count = side * side, hidden_size = config_.hidden_size;
    const int columns = crop.grid.width / side;
    const Merging merging = config_.kind.merging;
    const float scale = config_.kind.scales_merged ? std::sqrt(static_cast<float>(hidden_size)) : 1;
    const float weight = merging == Merging::Average ? scale / static_cast<float>(count) : scale;
    const int stride = merging == Merging::ConcatenateByChannel ? count : 1;
    for (int i = 0; i < count; ++i) {
      const int patch = (token / columns * side + i / side) * crop.grid.width + token % columns * side + i % side;
      const float* in = workspace.residual(crop, patch / kBlockTokens) + patch % kBlockTokens;
      int start = merging == Merging::ConcatenateByChannel ? i : 0;
      if (merging == Merging::Concatenate) start = i * hidden_size;
      for (int feature = 0; feature < hidden_size; ++feature)
        lane[(start + feature * stride) * kBlockTokens] += weight * in[feature * kBlockTokens];
    }
  }

  const EncoderConfig& config_;
  const EncoderWeights& weights_;
  const KernelTable& kernels_;
  const LearnedPositions positions_;
  const std::vector<RotaryPair> rotary_pairs_;
  std::vector<float> table_row_;
  ScratchRows scratch_;
};

}  // namespace ix
