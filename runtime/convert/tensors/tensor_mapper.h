// Applies rows of the tensor map to one layer of a checkpoint, or to what is outside the layers. This is
// modify_tensors in convert_hf_to_gguf.py, except that it only builds lazy views.
#pragma once

#include <cassert>
#include <span>
#include <string>
#include <vector>

#include "runtime/convert/config/hparams.h"
#include "runtime/convert/tensors/hf_checkpoint.h"

namespace ix {

class TensorMapper {
 public:
  TensorMapper(const Hparams& hparams, HfCheckpoint& checkpoint, std::vector<LazyTensor>& out,
               std::string hf_prefix = "", std::optional<uint32_t> layer = {})
      : hparams_(hparams),
        checkpoint_(checkpoint),
        out_(out),
        hf_prefix_(std::move(hf_prefix)),
        gguf_prefix_(layer ? fmt::format("blk.{}.", *layer) : ""),
        layer_(layer.value_or(0)),
        experts_(hparams.size(Dim::Experts)) {}

  // Maps the rows of `table` that belong to one of `parts`.
  void map_all(std::span<const TensorMapping> table, LayerParts parts) {
    while (!table.empty()) {
      const auto differs = [&](const TensorMapping& entry) {
        return entry.part != table[0].part || entry.gguf_name != table[0].gguf_name;
      };
      const size_t alternatives = std::ranges::find_if(table, differs) - table.begin();
      if (parts.has(table[0].part)) map(find_stored(table.first(alternatives)));
      table = table.subspan(alternatives);
    }
  }

  void map(const TensorMapping& entry) {
    const int64_t columns = hparams_.size(entry.columns, layer_);
    const int64_t rows = hparams_.size(entry.rows, layer_);
    switch (entry.transform) {
      case Transform::Ones:
      case Transform::QueryScale:
        return add_constant(entry, columns);
      case Transform::Copy:
      case Transform::PermuteRope:
      case Transform::Transpose:
      case Transform::ReorderVColumns:
        return entry.rows == Dim::None ? map_vector(entry, columns) : map_matrix(entry, columns, rows);
      case Transform::Indices:
        return add(entry, {columns, rows}, {{checkpoint_.take_indices(weight_name(entry), {columns, rows}), rows}});
      case Transform::SqueezeConv:
        return map_convolution(entry, columns, rows);
      case Transform::Reshape:
      case Transform::ReshapeNegativeExp:
        return reshape(entry, columns, rows);
      case Transform::ReorderVRows:
      case Transform::NegativeExp:
        if (entry.rows == Dim::None) return map_vector(entry, columns);
        return add(entry, {columns, rows}, reorder_v_rows(entry, take(entry, {columns, rows}), rows));
      case Transform::SplitQkvz:
        return split_qkvz(entry, columns, rows);
      case Transform::StackExperts:
        return stack_experts(entry, columns, rows);
      case Transform::Prestacked:
        return map_prestacked(entry, columns, rows);
      case Transform::FirstHalf:
      case Transform::SecondHalf:
        if (entry.part == LayerPart::Experts) return map_prestacked(entry, columns, rows);
        return map_half(entry, columns, rows);
      case Transform::TransposeExperts:
      case Transform::EvenColumns:
      case Transform::OddColumns:
        return map_transposed_experts(entry, columns, rows);
      case Transform::MlaKeys:
      case Transform::MlaValues:
        return split_kv_b(entry, columns, rows);
    }
  }

 private:
  [[nodiscard]] std::string stem(const TensorMapping& entry, int64_t expert = 0) const {
    return hf_prefix_ + fmt::format(fmt::runtime(entry.hf_name), expert);
  }

  // A bare nn.Parameter has no ".weight".
  [[nodiscard]] std::string weight_name(const TensorMapping& entry, int64_t expert = 0) const {
    const std::string name = stem(entry, expert);
    return checkpoint_.has(name) ? name : name + ".weight";
  }

  [[nodiscard]] const TensorMapping& find_stored(std::span<const TensorMapping> alternatives) const {
    if (alternatives.size() == 1) return alternatives[0];
    for (const TensorMapping& entry : alternatives)
      if (checkpoint_.has(weight_name(entry))) return entry;
    checkpoint_.fail_missing(weight_name(alternatives[0]) + ", or one in its place");
  }

  StoredRows take(const TensorMapping& entry, const HfCheckpoint::Shape& shape) {
    return checkpoint_.take(weight_name(entry), shape);
  }

  void add(const TensorMapping& entry, HfCheckpoint::Shape shape, std::vector<RowRange> ranges) {
    const std::string name = fmt::format("{}{}{}", gguf_prefix_, entry.gguf_name, entry.gguf_suffix);
    out_.push_back({name, std::move(shape), std::move(ranges)});
  }

  void add_bias(const TensorMapping& entry, HfCheckpoint::Shape shape, const RowRange& range) {
    out_.push_back({fmt::format("{}{}.bias", gguf_prefix_, entry.gguf_name), std::move(shape), {range}});
  }

  void map_vector(const TensorMapping& entry, int64_t size) {
    if (entry.transform != Transform::Copy)
      return add(entry, {size}, reorder_v_rows(entry, checkpoint_.take_vector(weight_name(entry), {size}), size));
    // Gated DeltaNet's norm has no offset, even where the family's other norms do.
    const bool has_offset = entry.gguf_name.ends_with("norm") && entry.part != LayerPart::DeltaNet &&
                            (entry.part != LayerPart::OutputNorm || hparams_.family().offsets_output_norm);
    const float offset = has_offset ? hparams_.family().norm_offset : 0;
    add(entry, {size}, {{.stored = take(entry, {size}), .rows = 1, .offset = offset}});
    if (hparams_.uses_layer_norm() || entry.part == LayerPart::Indexer)
      add_bias(entry, {size}, {checkpoint_.take(stem(entry) + ".bias", {size}), 1});
  }

  void add_constant(const TensorMapping& entry, int64_t size) {
    static constexpr uint8_t kZeros[Config::kMaxHeadDim * sizeof(float)] = {};
    const float value = entry.transform == Transform::QueryScale ? hparams_.query_scale() : 1;
    add(entry, {size}, {{.stored = {TensorType::F32, kZeros, size}, .rows = 1, .offset = value}});
  }

  void map_convolution(const TensorMapping& entry, int64_t taps, int64_t channels) {
    add(entry, {taps, channels}, reorder_v_rows(entry, take(entry, {taps, 1, channels}), channels));
    if (const std::string bias = stem(entry) + ".bias"; entry.part == LayerPart::Mamba && checkpoint_.has(bias))
      add_bias(entry, {channels}, {checkpoint_.take(bias, {channels}), 1});
  }

  void reshape(const TensorMapping& entry, int64_t columns, int64_t rows) {
    StoredRows stored = take(entry, {columns * rows});
    stored.columns = columns;
    add(entry, {columns, rows},
        {{.stored = stored, .rows = rows, .negative_exp = entry.transform == Transform::ReshapeNegativeExp}});
  }

  void map_matrix(const TensorMapping& entry, int64_t columns, int64_t rows) {
    const Family& family = hparams_.family();
    const bool permutes = entry.transform == Transform::PermuteRope && family.permutes_qk;
    const int64_t head_dim = permutes ? hparams_.size(Dim::HeadDim) : 0;
    const bool transposes = entry.transform == Transform::Transpose;
    const StoredRows stored = transposes ? take(entry, {rows, columns}) : take(entry, {columns, rows});
    RowRange weight{.stored = stored, .rows = rows, .permuted_head_dim = head_dim};
    if (transposes) weight.transposed_rows = columns;
    if (entry.transform == Transform::ReorderVColumns && family.reorders_v_heads) {
      weight.column_groups = hparams_.per_layer().key_heads;
      weight.column_run = hparams_.size(Dim::DeltaHeadDim);
    }
    if (entry.rows == Dim::MaxPositions) {
      weight.first = hparams_.first_position();
      weight.rows -= weight.first;
    }
    add(entry, {columns, weight.rows}, {weight});

    // Only a layer's matrices and a reranker's head may have a bias.
    const std::string bias = stem(entry) + ".bias";
    if (entry.hf_name == "ffn.gate") return checkpoint_.skip_all(bias);  // not of its logits: see RouterBias
    if ((gguf_prefix_.empty() && !entry.gguf_name.starts_with("cls")) || !checkpoint_.has(bias)) return;
    add_bias(entry, {rows},
             {.stored = checkpoint_.take_vector(bias, {rows}), .rows = rows, .permuted_head_dim = head_dim});
  }

  // The value heads have the last rows, either one each or head_dim each. Any Q and K rows before them stay in place.
  [[nodiscard]] std::vector<RowRange> reorder_v_rows(const TensorMapping& entry, const StoredRows& stored,
                                                     int64_t rows) const {
    const RowRange whole{.stored = stored, .rows = rows, .negative_exp = entry.transform == Transform::NegativeExp};
    if (!hparams_.family().reorders_v_heads) return {whole};
    const int64_t value_heads = hparams_.size(Dim::DeltaHeads);
    const int64_t head_rows = rows == value_heads ? 1 : hparams_.size(Dim::DeltaHeadDim);
    const int64_t qk_rows = rows - value_heads * head_rows;
    assert(qk_rows >= 0);
    std::vector<RowRange> ranges(1 + value_heads, whole);
    ranges[0].rows = qk_rows;
    for (int64_t head = 0; head < value_heads; ++head) {
      ranges[1 + head].rows = head_rows;
      ranges[1 + head].first = qk_rows + stored_v_head(head, hparams_.per_layer().key_heads, value_heads) * head_rows;
    }
    return ranges;
  }

  // The stored rows are [key head][Q, K, V, Z]. GGUF has [Q, K, V][key head] in one tensor, and Z in another.
  void split_qkvz(const TensorMapping& entry, int64_t columns, int64_t rows) {
    const int64_t groups = hparams_.per_layer().key_heads;
    const int64_t key_rows = hparams_.per_layer().key_head_dim;
    const int64_t value_rows = hparams_.size(Dim::DeltaValues) / groups;
    const int64_t group_rows = 2 * key_rows + 2 * value_rows;
    const StoredRows stored = take(entry, {columns, groups * group_rows});
    std::vector<RowRange> ranges;
    const auto gather = [&](int64_t first, int64_t count) {
      for (; first < groups * group_rows; first += group_rows) ranges.push_back({stored, count, first});
    };
    if (entry.rows == Dim::DeltaValues) {
      gather(2 * key_rows + value_rows, value_rows);
    } else {
      gather(0, key_rows);
      gather(key_rows, key_rows);
      gather(2 * key_rows, value_rows);
    }
    add(entry, {columns, rows}, std::move(ranges));
  }

  void stack_experts(const TensorMapping& entry, int64_t columns, int64_t rows) {
    std::vector<RowRange> ranges;
    for (int64_t expert = 0; expert < experts_; ++expert)
      // NOLINTNEXTLINE(performance-inefficient-vector-operation): no tensor has confirmed the config's count yet
      ranges.push_back({checkpoint_.take(weight_name(entry, expert), {columns, rows}), rows});
    add(entry, {columns, rows, experts_}, std::move(ranges));
  }

  void map_half(const TensorMapping& entry, int64_t columns, int64_t rows) {
    const int64_t first = entry.transform == Transform::SecondHalf ? rows : 0;
    add(entry, {columns, rows}, {{take(entry, {columns, 2 * rows}), rows, first}});
  }

  void map_prestacked(const TensorMapping& entry, int64_t columns, int64_t rows) {
    const int64_t stored_rows = entry.transform == Transform::Prestacked ? rows : 2 * rows;
    const int64_t first = entry.transform == Transform::SecondHalf ? rows : 0;
    // Qwen3-VL is published as [expert][input][output]. As in Transformers, the shape tells.
    const HfCheckpoint::Shape usual = {columns, stored_rows, experts_}, transposed = {stored_rows, columns, experts_};
    const bool is_transposed = usual != transposed && checkpoint_.has_shape(weight_name(entry), transposed);
    const StoredRows stored = take(entry, is_transposed ? transposed : usual);
    std::vector<RowRange> ranges;
    ranges.reserve(experts_);
    for (int64_t expert = 0; expert < experts_; ++expert) {
      RowRange& range =
          ranges.emplace_back(RowRange{stored, rows, is_transposed ? first : expert * stored_rows + first});
      range.transposed_from = expert * columns;
      range.transposed_rows = is_transposed ? columns : 0;
    }
    add(entry, {columns, rows, experts_}, std::move(ranges));
  }

  // gpt-oss stores its experts as [expert][input][output] in floats, but as [expert][output][input] in MXFP4.
  void map_transposed_experts(const TensorMapping& entry, int64_t columns, int64_t rows) {
    const int64_t step = entry.transform == Transform::TransposeExperts ? 1 : 2;
    const int64_t first = entry.transform == Transform::OddColumns ? 1 : 0;
    std::vector<RowRange> ranges;
    if (checkpoint_.has(stem(entry) + "_blocks")) {
      const StoredRows stored = checkpoint_.take_mxfp4(stem(entry), columns, step * rows, experts_);
      ranges.push_back({stored, rows * experts_, first, step});
    } else {
      RowRange range{take(entry, {step * rows, columns, experts_}), rows, first, step};
      range.transposed_rows = columns;
      for (int64_t expert = 0; expert < experts_; ++expert) {
        range.transposed_from = expert * columns;
        ranges.push_back(range);
      }
    }
    add(entry, {columns, rows, experts_}, std::move(ranges));
    const StoredRows biases = checkpoint_.take_vector(stem(entry) + "_bias", {step * rows, experts_});
    add_bias(entry, {rows, experts_}, {biases, rows * experts_, first, step});
  }

  // The rows of kv_b_proj are [head][qk_nope_head_dim keys, v_head_dim values].
  void split_kv_b(const TensorMapping& entry, int64_t columns, int64_t rows) {
    const int64_t heads = hparams_.size(Dim::Heads);
    const int64_t key_rows = hparams_.size(Dim::QkNopeDim);
    const int64_t head_rows = key_rows + hparams_.size(Dim::VHeadDim);
    const StoredRows stored = take(entry, {hparams_.size(Dim::KvLoraRank), heads * head_rows});
    std::vector<RowRange> ranges;
    for (int64_t start = 0; start < heads * head_rows; start += head_rows) {
      if (entry.transform == Transform::MlaKeys) {
        ranges.push_back({.stored = stored, .rows = rows, .transposed_from = start, .transposed_rows = key_rows});
      } else {
        ranges.push_back({.stored = stored, .rows = rows, .first = start + key_rows});
      }
    }
    add(entry, {columns, rows, heads}, std::move(ranges));
  }

  const Hparams& hparams_;
  HfCheckpoint& checkpoint_;
  std::vector<LazyTensor>& out_;
  std::string hf_prefix_, gguf_prefix_;
  uint32_t layer_;
  int64_t experts_;
};

}  // namespace ix
