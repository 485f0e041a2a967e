// A step, as rank 0 tells it to the others. Rank 0 alone decides which KV pages a sequence has. It gives each page a
// number, and every rank keeps its own layers' part of the page under that number. Since all the ranks see the same
// steps and page copies in the same order, the prefix cache needs no other message.
#pragma once

#include <functional>
#include <vector>

#include "runtime/engine/pipeline/wire.h"
#include "runtime/model/batch.h"

namespace ix {

struct PageId {
  enum Pool : uint8_t { kMain, kOpen, kWindow, kState, kNoPage };

  uint32_t pool : 3 = kNoPage;
  uint32_t index : 29 = 0;  // among those of its pool
};

struct PageCopy {
  PageId from, to;
};

// A span that owns what it refers to.
class SpanMessage {
 public:
  using IdOf = std::function<PageId(PageId::Pool, uint8_t* page)>;
  using PageOf = std::function<uint8_t*(PageId)>;

  SpanMessage() = default;
  SpanMessage(const Span& span, bool is_turbo_cache, const IdOf& id_of)
      : span_(span),
        tokens_(span.tokens.begin(), span.tokens.end()),
        images_(span.images.begin(), span.images.end()),
        pages_(span.pages, is_turbo_cache ? PageId::kOpen : PageId::kMain, id_of),
        sealed_blocks_(span.sealed_blocks, PageId::kMain, id_of),
        windows_(span.windows, PageId::kWindow, id_of),
        state_({&span.state, 1}, PageId::kState, id_of) {}

  template <class Wire, class Self>
  static void fields(Wire& wire, Self& self) {
    wire(self.span_, self.tokens_, self.images_, self.pages_.ids, self.sealed_blocks_.ids, self.windows_.ids,
         self.state_.ids);
  }

  // Only rank 0 has the images' embeddings.
  Span span(const PageOf& page_of, bool is_on_first_rank) {
    for (ImageSpan& image : images_)
      if (!is_on_first_rank) image.embeddings = nullptr;
    Span span = span_;
    span.tokens = tokens_;
    span.images = images_;
    span.pages = pages_.resolve(page_of);
    span.sealed_blocks = sealed_blocks_.resolve(page_of);
    span.windows = windows_.resolve(page_of);
    span.state = state_.resolve(page_of)[0];
    span.adapter_scales = {};
    return span;
  }

 private:
  struct PageTable {
    std::vector<PageId> ids;
    std::vector<uint8_t*> pages;

    PageTable() = default;
    PageTable(std::span<uint8_t* const> table, PageId::Pool pool, const IdOf& id_of) {
      for (uint8_t* page : table) ids.push_back(page != nullptr ? id_of(pool, page) : PageId{});
    }

    std::span<uint8_t* const> resolve(const PageOf& page_of) {
      pages.clear();
      for (const PageId id : ids) pages.push_back(id.pool != PageId::kNoPage ? page_of(id) : nullptr);
      return pages;
    }
  };

  Span span_;  // for its numbers and flags
  std::vector<Token> tokens_;
  std::vector<ImageSpan> images_;
  PageTable pages_, sealed_blocks_, windows_, state_;
};

// The residual stream follows it in the message.
struct StepMessage {
  std::vector<PageCopy> copies;  // that rank 0 has made since the step before
  std::vector<SpanMessage> spans;

  template <class Wire, class Self>
  static void fields(Wire& wire, Self& self) {
    wire(self.copies, self.spans);
  }

  std::vector<Span> batch(const SpanMessage::PageOf& page_of, bool is_on_first_rank) {
    std::vector<Span> batch;
    batch.reserve(spans.size());
    for (SpanMessage& message : spans) batch.push_back(message.span(page_of, is_on_first_rank));
    return batch;
  }
};

}  // namespace ix
