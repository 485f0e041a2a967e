// Requests and their answers, for tests of the engine.
#pragma once

#include "runtime/engine/engine.h"
#include "runtime/model/key_probe.h"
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

}  // namespace ix::testing
