// One of the ranks after the first, while it holds a share of a model. It runs the steps that it is told, and decides
// nothing.
#pragma once

#include <array>

#include "runtime/engine/kv/page_pool.h"
#include "runtime/engine/pipeline/step_message.h"
#include "runtime/model/runner.h"

namespace ix {

class Stage {
 public:
  explicit Stage(const Model& model)
      : is_last_(model.share.end == std::ssize(model.config.layers)),
        runner_(model),
        pools_{Pool(model.kv.page_bytes), Pool(model.kv.open_page_bytes), Pool(model.kv.window_page_bytes),
               Pool(model.kv.state_bytes)} {}

  // Returns the message for the next rank.
  Ring::Message run(const Ring::Message& message) {
    StepMessage step;
    read_message(message, step, residuals_);
    for (const auto& [from, to] : step.copies)
      if (const size_t bytes = pools_.at(from.pool).page_bytes; bytes > 0) std::memcpy(page(to), page(from), bytes);
    runner_.forward_layers(step.batch([&](PageId id) { return page(id); }, false), residuals_);
    return is_last_ ? make_message(MessageKind::Stepped, residuals_)
                    : make_message(MessageKind::Step, step, residuals_);
  }

 private:
  struct Pool {
    explicit Pool(size_t bytes) : page_bytes(bytes), memory(bytes) {}

    size_t page_bytes;  // 0 where only rank 0's draft head has such pages
    PageMemory memory;
    std::vector<uint8_t*> pages;
  };

  uint8_t* page(PageId id) {
    Pool& pool = pools_.at(id.pool);
    if (pool.page_bytes == 0) return nullptr;
    while (pool.pages.size() <= id.index)
      if (pool.pages.emplace_back(pool.memory.add()) == nullptr) throw std::bad_alloc();
    return pool.pages[id.index];
  }

  bool is_last_;
  ModelRunner runner_;
  std::array<Pool, PageId::kNoPage> pools_;
  std::vector<float> residuals_;
};

}  // namespace ix
