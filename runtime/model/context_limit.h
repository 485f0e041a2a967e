// The longest context that a model is made for. Past it, RoPE reaches angles that training never showed.
#pragma once

#include <algorithm>

#include "runtime/model/config.h"

namespace ix {

// A file's context_length may leave out what its YaRN scaling adds.
inline int longest_context(const Metadata& metadata) {
  const ArchitectureKeys keys(metadata);
  const int trained = keys.size("context_length", Config::kMaxContext);
  if (keys.find<std::string_view>("rope.scaling.type") != "yarn") return trained;
  const double original = keys.size("rope.scaling.original_context_length", Config::kMaxContext, trained);
  const double scaled = original * keys.positive("rope.scaling.factor", 1);
  return static_cast<int>(std::clamp<double>(scaled, trained, Config::kMaxContext));
}

// Caps the context at that, unless the user scales RoPE by a flag, and so means to go past it.
inline LoadOptions with_capped_context(const Metadata& metadata, LoadOptions options) {
  const RopeOverrides& rope = options.rope;
  const bool is_scaled = rope.scaling != RopeScaling::None && rope.freq_scale.value_or(1) < 1;
  const bool has_larger_base =
      rope.freq_base.value_or(0) > ArchitectureKeys(metadata).positive("rope.freq_base", 10000);
  if (!is_scaled && !has_larger_base) options.context = std::min(options.context, longest_context(metadata));
  return options;
}

}  // namespace ix
