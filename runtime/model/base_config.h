// The hyperparameters that hold for a whole model. Each kind of layer reads its own from here on; Config has them all.
#pragma once

#include "runtime/model/architecture.h"
#include "runtime/model/load_options.h"

namespace ix {

struct BaseConfig {
  // Limits on what a file may claim, so that products of sizes cannot overflow.
  static constexpr int kMaxHeads = 1024, kMaxHeadDim = 1024, kMaxSize = 1 << 20, kMaxConvKernel = 16;
  static constexpr int kMaxContext = 1 << 30;

  Architecture architecture;
  int hidden_size = 0;
  int trained_context = 0;
  int rotary_dim = 0;            // how many of a head's dimensions RoPE rotates
  int swa_rotary_dim = 0;        // the same for sliding-window layers with a RoPE of their own; else 0
  int per_layer_input_size = 0;  // of the extra embedding that each layer has for a token; 0: none
  float norm_epsilon = 0;
  float embedding_scale = 1, residual_scale = 1, logit_scale = 1, attention_scale = 0;
  float attention_softcap = 0, logit_softcap = 0;  // 0: none
  Pooling pooling = Pooling::None;                 // None: it is no embedding model or reranker
};

}  // namespace ix
