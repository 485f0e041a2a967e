// Requests and their answers, for tests of the engine.
#pragma once

#include "runtime/engine/engine.h"
#include "runtime/model/key_probe.h"
#include "runtime/platform/threads.h"
#include "runtime/session/memory_ledger.h"
#include "tests/support/tiny_model.h"

namespace ix::testing {

// What an engine is handed.
struct TestModels {
  TestModels(const ModelFile& file, const LoadOptions& load, const ModelFile* draft_file)
      : target_model(file, with_key_tunings(file, load)) {
    target_model.load();
    if (draft_file == nullptr) return;
    draft_model.emplace(*draft_file,
                        MemoryLedger(load).add_small_model(*draft_file, draft_cache_type(load), load.context));
    draft_model->load();
  }

  Model target_model;
  std::optional<Model> draft_model;
};

// An engine that loads its own models.
class TestEngine : private TestModels, public Engine {
 public:
  TestEngine(const ModelFile& file, const LoadOptions& load, const EngineOptions& options = {},
             const ModelFile* draft_file = nullptr, std::unique_ptr<PrefixStore> disk_cache = nullptr)
      : TestModels(file, load, draft_file),
        Engine(target_model, options, draft_model ? &*draft_model : nullptr, std::move(disk_cache)) {}
};

struct Answer {
  std::vector<Token> tokens;
  Event done;
};

inline Answer collect(const std::shared_ptr<EventChannel>& channel) {
  for (Answer answer;;) {
    const std::optional<Event> event = channel->next(std::chrono::minutes(2));
    if (!event) throw Error("the engine did not answer");
    if (event->kind == Event::Kind::Token) answer.tokens.push_back(event->token);
    if (event->kind != Event::Kind::Done) continue;
    answer.done = *event;
    return answer;
  }
}

inline Request request(std::vector<Token> prompt, int max_tokens) {
  Request made{.prompt = std::move(prompt), .max_tokens = max_tokens};
  made.sampling.temperature = 3;
  made.sampling.seed = 5;
  return made;
}

inline LoadOptions with_context(int context) {
  LoadOptions options;
  options.context = context;
  options.threads = 2;
  if (context > 2048) options.rope.freq_scale = 2048 / static_cast<float>(context);  // past the tiny models' own
  return options;
}

inline std::vector<Token> joined(std::span<const Token> first, std::span<const Token> second) {
  std::vector<Token> both(first.begin(), first.end());
  both.insert(both.end(), second.begin(), second.end());
  return both;
}

// Allows only what continues a cycle, but for one free token in each round.
class Cycle : public LogitsProcessor {
 public:
  void mask(std::span<float> logits) override {
    for (int token = 0; count_ % 11 != 10 && token < std::ssize(logits); ++token)
      if (token != count_ % 11) logits[token] = kBannedLogit;
  }
  void accept(Token /*token*/) override { ++count_; }

 private:
  int count_ = 0;
};

// Keeps the logits of each first draft token, which a constraint sees just before the target's.
class DraftRecorder : public LogitsProcessor {
 public:
  std::map<int, std::vector<float>> drafts;  // by the number of tokens generated before

  void mask(std::span<float> logits) override {
    if (!previous_.empty()) drafts[count_] = previous_;
    previous_.assign(logits.begin(), logits.end());
  }
  void accept(Token /*token*/) override {
    ++count_;
    previous_.clear();
  }

 private:
  int count_ = 0;
  std::vector<float> previous_;
};

// Copies pages on a thread of its own, as the store on disk does.
class MemoryStore : public PrefixStore {
 public:
  using Pages = std::map<std::string, std::vector<uint8_t>>;

  explicit MemoryStore(Pages& pages) : pages_(pages) {}

  [[nodiscard]] std::string name(const std::string& previous, Content content) const override {
    return previous + std::string(reinterpret_cast<const char*>(content.data()), content.size_bytes());
  }
  [[nodiscard]] bool has(const std::string& name) const override {
    const std::lock_guard lock(mutex_);
    return pages_.contains(name);
  }
  bool load(const Entry& entry) override {
    const std::lock_guard lock(mutex_);
    const uint8_t* bytes = pages_.at(entry.name).data();
    for (const std::span<uint8_t> buffer : entry.buffers) {
      std::copy_n(bytes, buffer.size(), buffer.data());
      bytes += buffer.size();
    }
    return true;
  }
  std::future<void> save(std::vector<Entry> entries) override {
    return writer_.run([this, entries] {
      std::this_thread::sleep_for(std::chrono::milliseconds(30));  // so that the engine wants the pages back
      const std::lock_guard lock(mutex_);
      for (const auto& [name, buffers] : entries) {
        std::vector<uint8_t>& bytes = pages_[name];
        bytes.clear();
        for (const std::span<uint8_t> buffer : buffers) bytes.insert(bytes.end(), buffer.begin(), buffer.end());
      }
    });
  }

 private:
  Pages& pages_;
  mutable std::mutex mutex_;
  BackgroundQueue writer_;
};

}  // namespace ix::testing
