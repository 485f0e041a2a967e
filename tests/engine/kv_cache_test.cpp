// The paged KV cache and its manager, without an engine.
#include <gtest/gtest.h>

#include "runtime/engine/kv/kv_manager.h"
#include "tests/support/engine.h"

namespace ix::testing::kv_cache_test {

TEST(KvManager, AWindowedLayerHoldsOnlyItsWindow) {
  const ModelPlan model(tiny_stateful()[1], with_context(2000));
  KvManager kv(model.memory(), {});
  KvManager::Sequence sequence;
  for (const Token token : random_tokens(2000, 1)) {
    ASSERT_TRUE(kv.reserve(sequence, 1));
    kv.extend(sequence, std::array{content_hash(token)});
    ASSERT_LE(std::ranges::count_if(sequence.running_state.window_table, std::identity()), 3);
  }
  EXPECT_EQ(model.memory().window_page_bytes, model.memory().page_bytes);
}

// A page's bytes stand for its tokens, so any mix-up of pages shows.
TEST(PagedCache, KeepsEverySequenceWholeUnderRandomUse) {
  PagedCache cache(kPageTokens, kPageTokens, 12, 4);
  std::mt19937 random(1);
  std::vector<PagedCache::Sequence> sequences(4);
  std::vector<std::vector<ContentHash>> texts(sequences.size());
  int hits = 0;
  for (int round = 0; round < 3000; ++round) {
    const size_t which = random() % sequences.size();
    PagedCache::Sequence& sequence = sequences[which];
    std::vector<ContentHash>& text = texts[which];
    if (sequence.size() == std::ssize(text) || random() % 8 == 0) {
      cache.release(sequence);
      text.assign(1 + random() % 250, content_hash(7));
      text[random() % text.size()] = content_hash(Token(random() % 3));
      while (cache.reuse_page(sequence, text)) continue;
      cache.reuse_partial_page(sequence, text);
      hits += sequence.size();
    } else if (random() % 4 == 0) {
      cache.reuse_page(sequence, text);
    } else if (const int count = 1 + int(random() % (text.size() - sequence.size())); cache.reserve(sequence, count)) {
      for (int at = sequence.size(); at < sequence.size() + count; ++at)
        sequence.table()[at / kPageTokens][at % kPageTokens] = uint8_t(text[at]);
      cache.extend(sequence, std::span(text).subspan(sequence.size(), count));
    }
    for (size_t s = 0; s < sequences.size(); ++s)
      for (int at = 0; at < sequences[s].size(); ++at)
        ASSERT_EQ(sequences[s].table()[at / kPageTokens][at % kPageTokens], uint8_t(texts[s][at]));
  }
  EXPECT_GT(hits, 10000);
  for (PagedCache::Sequence& sequence : sequences) cache.release(sequence);
  EXPECT_EQ(cache.pages_in_use(), 0);
}

}  // namespace ix::testing::kv_cache_test
