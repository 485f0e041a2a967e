// Where each layer keeps what it knows of a sequence: in its pages, in their windowed parts, or in its state.
#pragma once

#include <utility>
#include <vector>

#include "runtime/model/batch.h"
#include "runtime/model/config.h"

namespace ix {

// A recurrent head's part of the state: a delta net's memory, then the inputs of the last tokens.
struct HeadState {
  int padded_values, memory_floats, record_floats, floats;

  explicit HeadState(const RecurrentConfig& sizes)
      : padded_values(padded(sizes.value_width, DeltaTask::kColumnUnit)),
        memory_floats(sizes.key_width * padded_values),
        record_floats(sizes.head_channels() + (sizes.is_delta_net() ? 2 : 0)),
        floats(padded(memory_floats + (sizes.taps - 1 + kMostTentative) * record_floats, 16)) {}

  static int padded(int size, int unit) { return (size + unit - 1) / unit * unit; }
};

class KvLayout {
 public:
  const bool has_blocks;  // the cache is a turbo one
  // Bytes. With a turbo cache the first two are of a block, and open pages hold every layer.
  size_t page = 0, window_page = 0, open_page = 0, state = 0;
  int window = 0;  // of the layers in the windowed parts

  KvLayout(const Config& config, const LoadOptions& options, const KernelTable& kernels)
      : has_blocks(is_turbo(options.key_type) ||
                   (is_turbo(options.value_type) && !config.architecture.latent_attention)) {
    const int context = options.context > 0 ? options.context : config.trained_context;
    for (const LayerConfig& sizes : config.layers) {
      if (sizes.kv_source >= 0) {
        places_.push_back(Place(places_[sizes.kv_source]));
        continue;
      }
      Place& place = places_.emplace_back();
      if (sizes.is_recurrent()) {
        place.head = take(state, sizes.recurrent.heads, sizeof(float) * HeadState(sizes.recurrent).floats);
        continue;
      }
      place.is_windowed = sizes.window > 0 && sizes.window < context;
      if (place.is_windowed) window = sizes.window;
      // An encoder is done with a layer's keys before the next layer's are made.
      const size_t before = config.architecture.is_encoder ? std::exchange(page, 0) : 0;
      size_t& part = place.is_windowed ? window_page : page;
      place.head = take(has_blocks ? open_page : part, sizes.kv_heads, kernels.head_bytes(sizes.head.open()));
      if (has_blocks) place.block = take(part, sizes.kv_heads, kernels.block_bytes(sizes.head));
      page = std::max(page, before);
    }
    page = std::max<size_t>(page, 64);  // pages also index the tokens, even where every layer has a window
  }

  // Where a head lies in each page or in the state, and in each block.
  [[nodiscard]] size_t head_offset(int layer, int head) const { return places_[layer].head.of(head); }
  [[nodiscard]] size_t block_offset(int layer, int head) const { return places_[layer].block.of(head); }

  [[nodiscard]] uint8_t* const* pages_of(const Span& span, int layer) const {
    return (places_[layer].is_windowed && !has_blocks ? span.windows : span.pages).data();
  }
  [[nodiscard]] uint8_t* const* blocks_of(const Span& span, int layer) const {
    return (places_[layer].is_windowed && has_blocks ? span.windows : span.blocks).data();
  }
  [[nodiscard]] uint8_t* head_of(const TokenPlace& token, int layer, int head) const {
    const int position = has_blocks ? token.position() % kBlockTokens : token.position();
    return pages_of(*token.span, layer)[position / kPageTokens] + head_offset(layer, head);
  }

 private:
  struct Heads {
    size_t start = 0, bytes = 0;

    [[nodiscard]] size_t of(int head) const { return start + head * bytes; }
  };

  struct Place {
    Heads head, block;
    bool is_windowed = false;
  };

  static Heads take(size_t& end, int heads, size_t bytes) { return {std::exchange(end, end + heads * bytes), bytes}; }

  std::vector<Place> places_;
};

}  // namespace ix
