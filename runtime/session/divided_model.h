// How rank 0 has the other ranks open their shares of a model, and close them again.
#pragma once

#include <filesystem>

#include "runtime/engine/pipeline/wire.h"
#include "runtime/model/model.h"
#include "runtime/model/model_hash.h"

namespace ix {

// Tells apart two models under one name, without reading what other ranks will load.
inline std::string quick_digest(const ModelFile& file) {
  Digest digest;
  for (const auto& [key, value] : file.metadata().entries()) digest.add(key).add(value.bytes);
  digest.add(model_hash(file));
  for (const MappedFile& shard : file.shards()) release_file_pages(shard.bytes());
  return digest.finish();
}

struct OpenMessage {
  std::string path, digest;
  LoadOptions load;  // only what decides the logits and the layout of pages
  // Each rank adds to these.
  PageCounts counts = {};
  std::vector<std::string> notes = {};
  std::string error = {};

  template <class Wire, class Self>
  static void fields(Wire& wire, Self& self) {
    auto& load = self.load;
    wire(self.path, self.digest, self.counts, self.notes, self.error);
    wire(load.context, load.max_step_tokens, load.key_type, load.value_type, load.key_tunings, load.rope, load.pooling);
    wire(load.isa, load.rank_memory, load.feeds_draft_head);
  }

  void add_rank(const Ring& ring, const ModelPlan& model) {
    const MemoryPlan& plan = model.memory();
    plan.constrain(counts);
    const int first = model.share.first, last = model.share.end - 1;
    notes.push_back(fmt::format(
        "rank {} on {} (process {}): {}, {} of weights{}; {}", ring.rank, ring.host, os::process_id(),
        first == last ? fmt::format("layer {}", first) : fmt::format("layers {} to {}", first, last),
        readable_bytes(plan.weight_bytes), plan.experts.on_disk() ? " and experts on disk" : "", model.describe()));
  }
};

inline void check_no_adapters_on_ranks(const auto& adapters) {
  if (!adapters.empty()) fail<UsageError>("several ranks run no adapter; merge it with `convert --lora`");
}

// While it exists, the other ranks hold their layers of rank 0's model.
class OtherRanks {
 public:
  // They start to load. The model's pages are limited to what all have room for.
  explicit OtherRanks(Model& model) : ring_(*model.options.ring) {
    if (ring_.has_model) fail("the ranks hold another model, and can run only one at a time");
    check_no_adapters_on_ranks(model.options.adapters);  // an Ollama model may bring its own
    if (const std::string problem = model.shortage(); !problem.empty()) fail("on rank 0, {}, or add ranks", problem);
    OpenMessage open{std::filesystem::absolute(model.file.shards()[0].name()).string(), quick_digest(model.file),
                     model.options};
    open.load.isa = model.kernels.name;  // or the logits would depend on where the layers are cut
    open.load.feeds_draft_head = model.draft_head() != nullptr;
    open.add_rank(ring_, model);
    send_around(ring_, MessageKind::Open, open);
    if (!open.error.empty()) {
      send_around(ring_, MessageKind::Close);
      throw Error(open.error);
    }
    ring_.has_model = true;
    model.limit_pages(open.counts);
    notes_ = std::move(open.notes);
  }
  OtherRanks(const OtherRanks&) = delete;

  ~OtherRanks() {
    send_around(ring_, MessageKind::Close);
    ring_.has_model = false;
  }

  void wait_until_loaded() const { send_around(ring_, MessageKind::Ready); }
  // A line for each rank.
  [[nodiscard]] const std::vector<std::string>& notes() const { return notes_; }

 private:
  Ring& ring_;
  std::vector<std::string> notes_;
};

}  // namespace ix
