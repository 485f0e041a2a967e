// Where each layer keeps what it knows of a sequence. Full attention has its heads in the sequence's KV pages (vLLM's
// blocks). Sliding-window layers have pages of their own, which are freed as the window moves on. Recurrent layers have
// a state.
//
// A draft head lives in the same pages, so that the prefix cache, checkpoints and the disk cache keep its part too.
// That is the model's last hidden state of each token, and an MTP head's own keys and values.
#pragma once

#include <cassert>
#include <utility>
#include <vector>

#include "runtime/model/layer_share.h"

namespace ix {

class KvLayout {
 public:
  const bool is_turbo_cache;
  // With a turbo cache, page_bytes and window_page_bytes are those of sealed blocks. An open page holds every
  // attention layer, with a window or without.
  size_t page_bytes = 0, window_page_bytes = 0, open_page_bytes = 0, state_bytes = 0;
  int sliding_window = 0;  // 0 if no layer has one that is shorter than the context

  // `draft_head` may be null.
  KvLayout(const Config& config, const LayerShare& share, const Config* draft_head, const LoadOptions& options,
           const KernelTable& kernels)
      : is_turbo_cache(is_turbo(options.key_type) || (is_turbo(options.value_type) && !config.architecture.uses_mla)) {
    const int context = options.context > 0 ? options.context : config.trained_context;
    for (const LayerConfig& layer : config.layers) {
      const AttentionConfig* attention = layer.attention();
      LayerOffsets offsets;
      if (!share.has(static_cast<int>(layers_.size()))) {
        offsets = allocate_stand_in(layer, context);
      } else if (layer.is_recurrent()) {
        offsets.heads = allocate(state_bytes, layer.state_layout().heads, layer.state_layout().head_bytes());
      } else if (attention != nullptr && !attention->stores_kv()) {
        offsets = layers_[attention->kv_source];
      } else if (attention != nullptr) {
        // An encoder is done with a layer's keys before it makes the next layer's, so all its layers overlap.
        const size_t overlapped = config.architecture.is_encoder ? std::exchange(page_bytes, 0) : 0;
        offsets = allocate_attention(*attention, context, kernels);
        page_bytes = std::max(page_bytes, overlapped);
        if (kHasSparseAttention && attention->head.is_gathered) allocate_rows(*attention, offsets);
      }
      layers_.push_back(offsets);
    }
    if (draft_head != nullptr) allocate_draft_head(*draft_head, config.hidden_size, context, kernels);
    // The prefix cache indexes tokens by their pages, so there must be pages even if every layer has a window.
    page_bytes = std::max(page_bytes, kStandInBytes);
  }

  // The same memory, as the draft head's layers see it.
  [[nodiscard]] KvLayout of_draft_head() const {
    KvLayout view = *this;
    view.layers_ = draft_layers_;
    view.state_bytes = 0;
    return view;
  }

  // How far back a sequence needs its window pages, the current position included; 0 if it has none.
  [[nodiscard]] int window_reach() const { return std::max(sliding_window, hidden_states_.is_sliding ? 2 : 0); }

  // The F16 hidden state of one of the span's tokens, or of the token before them.
  [[nodiscard]] uint16_t* hidden_state(const Span& span, int cache_index) const {
    if (is_turbo_cache && cache_index / kTurboBlockTokens < span.cache_index / kTurboBlockTokens)
      return sealed_hidden_state(span, cache_index);
    uint8_t* page = (hidden_states_.is_sliding && !is_turbo_cache ? span.windows : span.pages)[page_index(cache_index)];
    return reinterpret_cast<uint16_t*>(page + hidden_states_.heads.offset(cache_index % kPageTokens));
  }
  // A sealed block keeps only its last token's.
  [[nodiscard]] uint16_t* sealed_hidden_state(const Span& span, int cache_index) const {
    uint8_t* block = (hidden_states_.is_sliding ? span.windows : span.sealed_blocks)[cache_index / kTurboBlockTokens];
    return reinterpret_cast<uint16_t*>(block + hidden_states_.sealed_heads.offset(0));
  }

  // Where a head lies in each page or in the state, and in each sealed block.
  [[nodiscard]] size_t head_offset(int layer, int head) const { return layers_[layer].heads.offset(head); }
  [[nodiscard]] size_t sealed_head_offset(int layer, int head) const {
    return layers_[layer].sealed_heads.offset(head);
  }

  // The tables in which a layer finds its pages and its sealed blocks.
  [[nodiscard]] uint8_t* const* pages_of(const Span& span, int layer) const {
    return (layers_[layer].is_sliding && !is_turbo_cache ? span.windows : span.pages).data();
  }
  [[nodiscard]] uint8_t* const* sealed_blocks_of(const Span& span, int layer) const {
    return (layers_[layer].is_sliding && is_turbo_cache ? span.windows : span.sealed_blocks).data();
  }

  // A head within the page that holds the token's KV slot.
  [[nodiscard]] uint8_t* head_of(const BatchToken& token, int layer, int head) const {
    return pages_of(*token.span, layer)[page_index(token.cache_index())] + head_offset(layer, head);
  }

  // The F16 rows of a gathered layout: a token's key and its inputs to the compressors, and an entry.
  [[nodiscard]] uint16_t* gathered_key(const Span& span, int layer, int index) const {
    return layers_[layer].keys.row(pages_of(span, layer)[index / kPageTokens], index % kPageTokens);
  }
  [[nodiscard]] uint16_t* compressor_inputs(const Span& span, int layer, int index) const {
    return layers_[layer].compressor_inputs.row(pages_of(span, layer)[index / kPageTokens], index % kPageTokens);
  }
  [[nodiscard]] uint16_t* entry(const Span& span, int layer, int index) const {
    const int ratio = layers_[layer].compress_ratio, last_token = (index + 1) * ratio - 1;
    return layers_[layer].entries.row(span.pages[last_token / kPageTokens], last_token % kPageTokens / ratio);
  }
  // [dimension][entry of the page]
  [[nodiscard]] uint16_t* indexer_keys(const Span& span, int layer, int page) const {
    return layers_[layer].indexer_keys.row(span.pages[page], 0);
  }

  // Asserts that the span has memory for all that a step writes.
  void check_tables([[maybe_unused]] const Span& span) const {
    [[maybe_unused]] const auto has_entry = [](std::span<uint8_t* const> table, int index) {
      return index < std::ssize(table) && table[index] != nullptr;
    };
    [[maybe_unused]] const int last = span.cache_end() - 1;
    assert(has_entry(span.pages, page_index(span.cache_index)) && has_entry(span.pages, page_index(last)));
    if (is_turbo_cache) {
      assert(span.cache_index / kTurboBlockTokens == last / kTurboBlockTokens);
      assert(!completes_block(span) || has_entry(span.sealed_blocks, last / kTurboBlockTokens));
      assert(!completes_block(span) || window_reach() == 0 || has_entry(span.windows, last / kTurboBlockTokens));
    } else {
      assert(window_reach() == 0 || has_entry(span.windows, page_index(last)));
    }
    if (state_bytes > 0) {
      assert(span.state != nullptr && span.drafts_to_replay <= std::min(span.cache_index, kMaxRecurrentDrafts));
      assert(span.unverified_tokens <= std::min(span.drafts_to_replay + span.size(), kMaxRecurrentDrafts));
    }
  }

  [[nodiscard]] bool completes_block(const Span& span) const {
    return is_turbo_cache && span.cache_end() % kTurboBlockTokens == 0;
  }

 private:
  static constexpr size_t kStandInBytes = 64;

  struct Heads {
    size_t start = 0, head_bytes = 0;

    [[nodiscard]] size_t offset(int head) const { return start + head * head_bytes; }
    // Where rows of F16 values take the place of heads.
    [[nodiscard]] uint16_t* row(uint8_t* page, int index) const {
      return reinterpret_cast<uint16_t*>(page + offset(index));
    }
  };

  struct LayerOffsets {
    Heads heads, sealed_heads;
    Heads keys, compressor_inputs, entries, indexer_keys;  // of a gathered layout
    int compress_ratio = 0;
    bool is_sliding = false;
  };

  // Grows `size` by so many heads.
  static Heads allocate(size_t& size, int heads, size_t head_bytes) {
    return {std::exchange(size, size + heads * head_bytes), head_bytes};
  }

  // An encoder takes a text whole, so its windows free no page.
  static bool slides(const AttentionConfig& attention, int context) {
    return attention.sliding_window > 0 && attention.sliding_window < context && attention.lookahead == 0;
  }

  // For a layer of another rank. Rank 0 manages the memory of all, so it needs every kind of page that any has.
  LayerOffsets allocate_stand_in(const LayerConfig& layer, int context) {
    const AttentionConfig* attention = layer.attention();
    LayerOffsets offsets;
    offsets.is_sliding = attention != nullptr && slides(*attention, context);
    if (layer.is_recurrent()) state_bytes = std::max(state_bytes, kStandInBytes);
    if (attention != nullptr && is_turbo_cache) open_page_bytes = std::max(open_page_bytes, kStandInBytes);
    if (offsets.is_sliding) {
      sliding_window = attention->sliding_window;
      window_page_bytes = std::max(window_page_bytes, kStandInBytes);
    }
    return offsets;
  }

  LayerOffsets allocate_attention(const AttentionConfig& attention, int context, const KernelTable& kernels) {
    LayerOffsets offsets;
    offsets.is_sliding = slides(attention, context);
    if (offsets.is_sliding) sliding_window = attention.sliding_window;
    size_t& lasting = offsets.is_sliding ? window_page_bytes : page_bytes;
    offsets.heads = allocate(is_turbo_cache ? open_page_bytes : lasting, attention.kv_heads,
                             kernels.head_bytes(attention.head.open()));
    if (is_turbo_cache)
      offsets.sealed_heads = allocate(lasting, attention.kv_heads, kernels.sealed_head_bytes(attention.head));
    return offsets;
  }

  void allocate_rows(const AttentionConfig& attention, LayerOffsets& offsets) {
    // Whole cache lines, since attention's heads must stay aligned.
    const auto allocate_halves = [](size_t& size, int rows, int halves) {
      return allocate(size, rows, round_up(halves * static_cast<int>(sizeof(uint16_t)), 64));
    };
    offsets.keys = {offsets.heads.start, offsets.heads.head_bytes / kPageTokens};
    offsets.compress_ratio = attention.compress_ratio;
    if (attention.compress_ratio == 0) return;
    offsets.compressor_inputs =
        allocate_halves(offsets.is_sliding ? window_page_bytes : page_bytes, kPageTokens, attention.compressor_inputs);
    // With no compressor, each token's key is an entry.
    offsets.entries = attention.compressor_inputs == 0
                          ? offsets.keys
                          : allocate_halves(page_bytes, attention.page_entries(), attention.head.key_dim);
    offsets.indexer_keys = allocate_halves(page_bytes, 1, attention.indexer_dim * attention.page_entries());
  }

  void allocate_draft_head(const Config& head, int hidden_size, int context, const KernelTable& kernels) {
    for (const LayerConfig& layer : head.layers) {
      const AttentionConfig& attention = *layer.attention();
      draft_layers_.push_back(attention.stores_kv() ? allocate_attention(attention, context, kernels)
                                                    : layers_[attention.kv_source]);
    }
    // Only the last token's hidden state is ever read. A model that resumes from checkpoints anyway keeps them in
    // window pages, which are soon freed. Any other can resume at any token, so it keeps them all.
    hidden_states_.is_sliding = sliding_window > 0 || state_bytes > 0;
    const size_t row_bytes = round_up(hidden_size * static_cast<int>(sizeof(uint16_t)), 64);
    size_t& lasting = hidden_states_.is_sliding ? window_page_bytes : page_bytes;
    hidden_states_.heads = allocate(is_turbo_cache ? open_page_bytes : lasting, kPageTokens, row_bytes);
    if (is_turbo_cache) hidden_states_.sealed_heads = allocate(lasting, 1, row_bytes);
  }

  // In Span::pages, which with a turbo cache starts at the open block.
  [[nodiscard]] int page_index(int cache_index) const {
    return (is_turbo_cache ? cache_index % kTurboBlockTokens : cache_index) / kPageTokens;
  }

  std::vector<LayerOffsets> layers_, draft_layers_;
  LayerOffsets hidden_states_;  // a row for each slot takes the place of a head
};

}  // namespace ix
