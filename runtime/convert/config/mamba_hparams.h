// The Mamba-2 hyperparameters of a config.json, validated and written as GGUF keys. The families' aliases give them
// Nemotron-H's names.
#pragma once

#include "runtime/convert/config/hf_config.h"

namespace ix {

struct MambaHparams {
  uint32_t heads = 0, groups = 1, head_dim = 0, state_size = 0, conv_kernel = 0;

  MambaHparams() = default;  // of a model without such layers

  explicit MambaHparams(const HfConfig& config)
      : heads(config.bounded_int("mamba_num_heads")),
        groups(config.bounded_int("n_groups")),
        state_size(config.bounded_int("ssm_state_size")),
        conv_kernel(config.bounded_int("conv_kernel")) {
    // Granite derives the heads' size, and may say "auto" for it.
    const bool is_derived = config.uses("mamba_expand");
    head_dim = is_derived ? config.bounded_int("mamba_expand") * config.positive_int("hidden_size") / heads
                          : config.bounded_int("mamba_head_dim");
    // No limit is zero and infinity, which is no number in JSON.
    const JsonFile::Node& limit = config.json()["time_step_limit"];
    if (!limit.is_null() && (!limit.is_array() || limit.size() != 2 || limit[0] != 0 || limit[1].is_number()))
      config.unsupported("a limit on Mamba's time step (time_step_limit)");
  }

  [[nodiscard]] int64_t inner_size() const { return int64_t{heads} * head_dim; }
  [[nodiscard]] int64_t conv_size() const { return inner_size() + int64_t{2} * groups * state_size; }

  void write_keys(KeyWriter set) const {
    set("ssm.conv_kernel", conv_kernel);
    set("ssm.state_size", state_size);
    set("ssm.group_count", groups);
    set("ssm.time_step_rank", heads);
    set("ssm.inner_size", static_cast<uint32_t>(inner_size()));
  }
};

}  // namespace ix
