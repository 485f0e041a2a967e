// The weights of an image encoder and its projector. Making them reads only the norms and the biases.
#pragma once

#include <cmath>

#include "runtime/vision/encoder_config.h"
#include "runtime/vision/encoder_tensors.h"

namespace ix {

// From merged patches to the text model's embeddings.
struct ProjectorWeights {
  std::vector<float> shift = {}, scale = {};  // (x - shift) * scale comes first, if the file has them
  EncoderNorm norm = {};
  std::vector<EncoderLinear> linears = {};  // a GELU comes before the last, if there are several
};

struct EncoderLayer {
  EncoderNorm attention_norm, ffn_norm;
  EncoderNorm attention_post_norm, ffn_post_norm, query_norm, key_norm, value_norm;  // any may be absent
  EncoderLinear query, key, value, out, gate, up, down;                              // the gate may be absent
  std::vector<float> output_scale;                                                   // one value, or none
  std::optional<ProjectorWeights> deepstack;                                         // of the layer's output
};

class EncoderWeights {
 public:
  EncoderNorm pixel_norm, patch_norm, position_norm;  // before and after the patch embedding, and after the positions'
  EncoderLinear patch_embedding;
  StoredMatrix positions;
  std::vector<EncoderLayer> layers;
  EncoderNorm output_norm;
  ProjectorWeights projector;

  EncoderWeights(const ModelHeader& header, const EncoderConfig& config, int text_size, const KernelTable& kernels,
                 const EncoderArithmetic& arithmetic)
      : config_(config), text_size_(text_size), tensors_(header, kernels, arithmetic) {
    bind_embedding();
    // Eight bits for a whole patch would lose faint text.
    patch_embedding.arithmetic = &kernels.encoder.floats;
    for (int layer = 0; layer < config.layers; ++layer) layers.push_back(bind_layer(layer));
    output_norm = tensors_.optional_norm(std::string(config.kind.patch_norm), config.hidden_size,
                                         !config.kind.uses_rms_norm, config.norm_epsilon);
    bind_projector();
    // Audio; a row of the text model's own embeddings; and a last layer, where the features come from the one before.
    for (const char* unused : {"a.", "mm.a.", "v.token_embd."}) tensors_.ignore(unused);
    tensors_.ignore(fmt::format("v.blk.{}.", config.layers));
    tensors_.check_all_used();
  }

  // Features of a token after the merge.
  [[nodiscard]] int merged_size() const {
    return config_.hidden_size * (config_.kind.merging == Merging::Average ? 1 : config_.merge * config_.merge);
  }

  // Floats for each token: the projector's, then each deepstack layer's.
  [[nodiscard]] int embedding_size() const {
    const auto has_deepstack = [](const EncoderLayer& layer) { return layer.deepstack.has_value(); };
    return text_size_ * (1 + static_cast<int>(std::ranges::count_if(layers, has_deepstack)));
  }

  std::vector<EncoderLinear*> linears() {
    std::vector<EncoderLinear*> all = {&patch_embedding};
    const auto add_projector = [&](ProjectorWeights& weights) {
      for (EncoderLinear& linear : weights.linears) all.push_back(&linear);
    };
    for (EncoderLayer& w : layers) {
      all.insert(all.end(), {&w.key, &w.value, &w.query, &w.out, &w.gate, &w.up, &w.down});
      if (w.deepstack) add_projector(*w.deepstack);
    }
    add_projector(projector);
    std::erase_if(all, [](const EncoderLinear* linear) { return !linear->exists(); });
    return all;
  }

 private:
  static constexpr float kPyTorchEpsilon = 1e-5f;  // of a LayerNorm that the model's config says nothing of

  void bind_embedding() {
    const int hidden_size = config_.hidden_size, pixels = 3 * config_.patch_size * config_.patch_size;
    pixel_norm = tensors_.optional_norm("v.patch_norm.1", pixels, true, kPyTorchEpsilon);
    patch_norm = tensors_.optional_norm("v.patch_norm.2", hidden_size, true, kPyTorchEpsilon);
    position_norm = tensors_.has("v.pre_ln.weight")
                        ? tensors_.norm("v.pre_ln", hidden_size, !config_.kind.uses_rms_norm, config_.norm_epsilon)
                        : tensors_.optional_norm("v.patch_norm.3", hidden_size, true, kPyTorchEpsilon);
    patch_embedding = tensors_.linear("v.patch_embd", pixels, hidden_size, patch_kernel_reader());
    if (config_.kind.positions == PositionEmbedding::None) return;
    positions = tensors_.matrix("v.position_embd.weight", hidden_size);
    const auto side = static_cast<int>(std::lround(std::sqrt(positions.rows)));
    if (config_.kind.positions == PositionEmbedding::PerAxis ? positions.rows % 2 != 0 : side * side != positions.rows)
      tensors_.refuse_shape("v.position_embd.weight");
  }

  // A kernel for video spans two frames, and a picture is both. llama.cpp has a tensor for each frame, and Ollama one
  // of [output][channel][frame][row][column].
  std::function<void(int, float*)> patch_kernel_reader() {
    const std::string name = "v.patch_embd.weight";
    const int hidden_size = config_.hidden_size, plane = config_.patch_size * config_.patch_size;
    const StoredMatrix first = tensors_.matrix(name, has_frames_inside() ? 2 * plane : 3 * plane,
                                               has_frames_inside() ? 3 * hidden_size : hidden_size);
    if (has_frames_inside())
      return [first, plane](int row, float* out) {
        std::vector<float> frames(first.columns);
        for (int channel = 0; channel < 3; ++channel) {
          first.read_row(3 * row + channel, frames.data());
          for (int i = 0; i < plane; ++i) *out++ = frames[i] + frames[plane + i];
        }
      };
    const StoredMatrix second =
        tensors_.has(name + ".1") ? tensors_.matrix(name + ".1", 3 * plane, hidden_size) : StoredMatrix();
    return [first, second](int row, float* out) {
      first.read_row(row, out);
      std::vector<float> frame(second.columns);
      if (second.tensor != nullptr) second.read_row(row, frame.data());
      for (const float value : frame) *out++ += value;
    };
  }

  bool has_frames_inside() {
    const int plane = config_.patch_size * config_.patch_size;
    return tensors_.values_of("v.patch_embd.weight") == int64_t{6} * plane * config_.hidden_size;
  }

  EncoderLayer bind_layer(int index) {
    const std::string prefix = fmt::format("v.blk.{}.", index);
    const int hidden_size = config_.hidden_size, heads_size = config_.heads * config_.head_dim;
    const bool centers = !config_.kind.uses_rms_norm;
    const float epsilon = config_.norm_epsilon;
    EncoderLayer w;
    w.attention_norm = tensors_.norm(prefix + "ln1", hidden_size, centers, epsilon);
    w.ffn_norm = tensors_.norm(prefix + "ln2", hidden_size, centers, epsilon);
    w.attention_post_norm = tensors_.optional_norm(prefix + "attn_post_norm", hidden_size, centers, epsilon);
    w.ffn_post_norm = tensors_.optional_norm(prefix + "ffn_post_norm", hidden_size, centers, epsilon);
    w.query_norm = tensors_.optional_norm(prefix + "attn_q_norm", config_.head_dim, centers, epsilon);
    w.key_norm = tensors_.optional_norm(prefix + "attn_k_norm", config_.head_dim, centers, epsilon);
    if (config_.kind.normalizes_values) w.value_norm = {config_.head_dim, false, epsilon};
    if (tensors_.has(prefix + "attn_qkv.weight")) {
      const EncoderLinear fused = tensors_.linear(prefix + "attn_qkv", hidden_size, 3 * heads_size);
      w.query = EncoderTensors::part_of(fused, 0, 3);
      w.key = EncoderTensors::part_of(fused, 1, 3);
      w.value = EncoderTensors::part_of(fused, 2, 3);
    } else {
      w.query = tensors_.linear(prefix + "attn_q", hidden_size, heads_size);
      w.key = tensors_.linear(prefix + "attn_k", hidden_size, heads_size);
      w.value = tensors_.linear(prefix + "attn_v", hidden_size, heads_size);
    }
    w.out = tensors_.linear(prefix + "attn_out", heads_size, hidden_size);
    w.up = tensors_.linear(prefix + "ffn_up", hidden_size);
    if (tensors_.has(prefix + "ffn_gate.weight")) w.gate = tensors_.linear(prefix + "ffn_gate", hidden_size, w.up.rows);
    w.down = tensors_.linear(prefix + "ffn_down", w.up.rows, hidden_size);
    w.output_scale = tensors_.optional_floats(prefix + "out_scale.weight", 1);

    const std::string deepstack = fmt::format("v.deepstack.{}.", index);
    if (!tensors_.has(deepstack + "fc1.weight")) return w;
    w.deepstack = {.norm = tensors_.norm(deepstack + "norm", merged_size(), true, epsilon)};
    bind_linears({deepstack + "fc1", deepstack + "fc2"}, *w.deepstack);
    return w;
  }

  void bind_projector() {
    const EncoderKind& kind = config_.kind;
    projector.shift = tensors_.optional_floats("v.std_bias", merged_size());
    projector.scale = tensors_.optional_floats("v.std_scale", merged_size());
    const std::string norm(kind.merged_norm_name);
    if (kind.merged_norm == MergedNorm::LayerNorm)
      projector.norm = tensors_.optional_norm(norm, merged_size(), true, kPyTorchEpsilon);
    if (kind.merged_norm == MergedNorm::RmsNorm)
      projector.norm = tensors_.norm(norm, merged_size(), false, config_.norm_epsilon);
    if (kind.merged_norm == MergedNorm::RmsNormWithoutWeights)
      projector.norm = {merged_size(), false, config_.norm_epsilon};

    std::vector<std::string> names;
    for (const std::string_view name : kind.linears)
      if (!name.empty()) names.emplace_back(name);
    // Where nothing is merged, a layer that would only merge is left out.
    if (names.size() == kind.linears.size() && !tensors_.has(names[0] + ".weight")) names.erase(names.begin());
    bind_linears(names, projector);
  }

  void bind_linears(const std::vector<std::string>& names, ProjectorWeights& weights) {
    int columns = merged_size();
    for (const std::string& name : names) {
      const int rows = &name == &names.back() ? text_size_ : 0;
      if (rows > 0 && tensors_.values_of(name + ".weight") != int64_t{rows} * columns)
        fail("the image encoder was made for a model of another size; use this model's own mmproj file");
      weights.linears.push_back(config_.kind.transposed_linears ? tensors_.transposed_linear(name, columns, rows)
                                                                : tensors_.linear(name, columns, rows));
      columns = weights.linears.back().rows;
    }
  }

  const EncoderConfig& config_;
  const int text_size_;
  EncoderTensors tensors_;
};

}  // namespace ix
