// Finds the stored tensors for a role, and cuts GGUF's weight and bias from them.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "runtime/hub/checkpoint.h"
#include "runtime/hub/model_config.h"

namespace ix {

class TensorCutter {
 public:
  // The prefixes are a layer's, or empty.
  TensorCutter(const ModelConfig& config, Checkpoint& checkpoint, std::vector<SourceTensor>& out,
               std::string source_prefix = "", std::string gguf_prefix = "")
      : config_(config),
        checkpoint_(checkpoint),
        out_(out),
        source_prefix_(std::move(source_prefix)),
        gguf_prefix_(std::move(gguf_prefix)),
        experts_(config.size(Extent::Experts)) {}

  void cut_layer(LayerParts parts) {
    std::span<const TensorRole> rest = roles::kLayer;
    while (!rest.empty()) {
      const auto differs = [&](const TensorRole& role) {
        return role.part != rest[0].part || role.gguf != rest[0].gguf;
      };
      const size_t count = std::ranges::find_if(rest, differs) - rest.begin();
      if (parts.has(rest[0].part)) cut(stored_one_of(rest.first(count)));
      rest = rest.subspan(count);
    }
  }

  void cut(const TensorRole& role) {
    const int64_t columns = config_.size(role.columns), rows = config_.size(role.rows);
    if (role.rows == Extent::None) {
      const float offset = role.gguf.ends_with("norm") ? config_.family().norm_offset : 0;
      return add(role, {columns},
                 {{.stored = checkpoint_.take(weight_name(role), {columns}), .rows = 1, .offset = offset}});
    }
    switch (role.cut) {
      case Cut::Whole:
      case Cut::Rotated:
        return cut_matrix(role, columns, rows);
      case Cut::EachExpert:
        return stack_experts(role, columns, rows);
      case Cut::Stacked:
      case Cut::FirstHalf:
      case Cut::SecondHalf:
        return cut_stacked(role, columns, rows);
      case Cut::Columns:
      case Cut::EvenColumns:
      case Cut::OddColumns:
        return cut_interleaved(role, columns, rows);
      case Cut::HeadKeys:
      case Cut::HeadValues:
        return cut_heads(role, columns, rows);
    }
  }

 private:
  [[nodiscard]] std::string stem(const TensorRole& role, int64_t expert = 0) const {
    return source_prefix_ + fmt::format(fmt::runtime(role.source), expert);
  }

  // Parameters that are no module's have no suffix.
  [[nodiscard]] std::string weight_name(const TensorRole& role, int64_t expert = 0) const {
    const std::string name = stem(role, expert);
    return checkpoint_.has(name) ? name : name + ".weight";
  }

  [[nodiscard]] const TensorRole& stored_one_of(std::span<const TensorRole> alternatives) const {
    if (alternatives.size() == 1) return alternatives[0];
    std::vector<std::string> names;
    for (const TensorRole& role : alternatives) {
      if (checkpoint_.has(weight_name(role))) return role;
      names.push_back(stem(role));
    }
    checkpoint_.lacks(fmt::format("{}", fmt::join(names, " or ")));
  }

  void add(const TensorRole& role, Checkpoint::Shape shape, std::vector<Slab> slabs, bool is_bias = false) {
    const char* suffix = is_bias || role.part == LayerPart::ScoreBias ? "bias" : "weight";
    out_.push_back({fmt::format("{}{}.{}", gguf_prefix_, role.gguf, suffix), std::move(shape), std::move(slabs)});
  }

  // A layer's matrix may have a bias.
  void cut_matrix(const TensorRole& role, int64_t columns, int64_t rows) {
    const int64_t head = role.cut == Cut::Rotated && config_.family().interleaves_rope ? config_.size(Extent::Head) : 0;
    const auto slab = [&](StoredRows stored) { return Slab{.stored = stored, .rows = rows, .interleaved_head = head}; };
    add(role, {columns, rows}, {slab(checkpoint_.take(weight_name(role), {columns, rows}))});
    if (const std::string bias = stem(role) + ".bias"; !source_prefix_.empty() && checkpoint_.has(bias))
      add(role, {rows}, {slab(checkpoint_.take_values(bias, {rows}))}, true);
  }

  void stack_experts(const TensorRole& role, int64_t columns, int64_t rows) {
    std::vector<Slab> slabs;
    for (int64_t expert = 0; expert < experts_; ++expert)
      // NOLINTNEXTLINE(performance-inefficient-vector-operation): the count is only the config's claim so far
      slabs.push_back({checkpoint_.take(weight_name(role, expert), {columns, rows}), rows});
    add(role, {columns, rows, experts_}, std::move(slabs));
  }

  void cut_stacked(const TensorRole& role, int64_t columns, int64_t rows) {
    const int64_t stored_rows = role.cut == Cut::Stacked ? rows : 2 * rows;
    const StoredRows stored = checkpoint_.take(weight_name(role), {columns, stored_rows, experts_});
    std::vector<Slab> slabs;
    slabs.reserve(experts_);
    for (int64_t expert = 0; expert < experts_; ++expert)
      slabs.push_back({stored, rows, expert * stored_rows + (role.cut == Cut::SecondHalf ? rows : 0)});
    add(role, {columns, rows, experts_}, std::move(slabs));
  }

  void cut_interleaved(const TensorRole& role, int64_t columns, int64_t rows) {
    const int64_t step = role.cut == Cut::Columns ? 1 : 2, first = role.cut == Cut::OddColumns ? 1 : 0;
    std::vector<Slab> slabs;
    if (checkpoint_.has(stem(role) + "_blocks")) {
      const StoredRows stored = checkpoint_.take_mxfp4(stem(role), columns, step * rows, experts_);
      slabs.push_back({stored, rows * experts_, first, step});
    } else {
      const StoredRows stored = checkpoint_.take(weight_name(role), {step * rows, columns, experts_});
      for (int64_t expert = 0; expert < experts_; ++expert)
        slabs.push_back({stored, rows, first, step, 0, expert * columns, columns});
    }
    add(role, {columns, rows, experts_}, std::move(slabs));
    const StoredRows biases = checkpoint_.take_values(stem(role) + "_bias", {step * rows, experts_});
    add(role, {rows, experts_}, {{biases, rows * experts_, first, step}}, true);
  }

  void cut_heads(const TensorRole& role, int64_t columns, int64_t rows) {
    const int64_t heads = config_.size(Extent::Heads), key_rows = config_.size(Extent::UnrotatedKey);
    const int64_t head_rows = key_rows + config_.size(Extent::HeadValue);
    const StoredRows stored = checkpoint_.take(weight_name(role), {config_.size(Extent::Latent), heads * head_rows});
    std::vector<Slab> slabs;
    for (int64_t start = 0; start < heads * head_rows; start += head_rows)
      slabs.push_back(role.cut == Cut::HeadKeys
                          ? Slab{.stored = stored, .rows = rows, .transposed_from = start, .transposed_rows = key_rows}
                          : Slab{.stored = stored, .rows = rows, .first = start + key_rows});
    add(role, {columns, rows, heads}, std::move(slabs));
  }

  const ModelConfig& config_;
  Checkpoint& checkpoint_;
  std::vector<SourceTensor>& out_;
  std::string source_prefix_, gguf_prefix_;
  int64_t experts_;
};

}  // namespace ix
