// --serve: loads the models, starts the server, and shuts it down gracefully on a signal.
#pragma once

#include <future>

#include "runtime/cli/commands.h"
#include "runtime/cli/options/served_options.h"
#include "runtime/engine/kv/disk_cache.h"
#include "runtime/platform/environment.h"
#include "runtime/platform/signals.h"
#include "runtime/serve/routes.h"

namespace ix {

// The server is of use without a disk cache, unless the user asked for one in a certain place.
inline std::unique_ptr<PrefixStore> open_disk_cache(const ServeFlags& flags, const Model& model) try {
  const std::filesystem::path folder = flags.disk_cache_folder;
  return std::make_unique<DiskCache>(folder.empty() ? user_cache_folder() / "inference-x" : folder, flags.disk_cache,
                                     page_origin(model),
                                     [](const std::string& warning) { log_line("warning: " + warning); });
} catch (const std::exception& error) {
  if (!flags.disk_cache_folder.empty()) throw;
  log_line(fmt::format("warning: prompts will not be saved: {}", error.what()));
  return nullptr;
}

// A request may have thousands of short texts, and each takes a place in the engine's queue.
inline constexpr size_t kMaxWaitingTexts = 16 * Embeddings::kMaxInputs;

inline SessionOptions embedder_options(const Options& options, const ModelFile& file, MemoryLedger& ledger) {
  SessionOptions chosen;
  const std::string& given = options.embedder.path;
  chosen.name = std::filesystem::exists(given) ? served_name(options.embedder) : given;
  chosen.load = ledger.add_small_model(file, CacheType::F16, 0);
  chosen.load.pooling = options.load.pooling;
  if (Config(file.metadata(), chosen.load).pooling == Pooling::None)
    fail("{} names no pooling, so it is no embedding model; give another, or --pooling", given);
  chosen.engine.max_running = options.parallel;
  chosen.engine.max_waiting = kMaxWaitingTexts;
  return chosen;
}

// Needs a TerminationScope. After SIGTERM, running requests get --drain seconds to finish. Returns whether Ctrl-C came.
inline bool run_until_signal(HttpServer& server, Routes& routes, RequestBudget& budget, const ServeFlags& flags) {
  constexpr std::chrono::milliseconds kPoll{50};
  std::optional<InterruptScope> interrupts(std::in_place);
  log_line(fmt::format("listening on http://{}:{}",
                       flags.host.find(':') == std::string::npos ? flags.host : "[" + flags.host + "]", server.port()));
  std::future<void> running = std::async(std::launch::async, [&] {
    server.run(
        budget, [&](HttpCall& call) { routes.handle(call); }, [&](HttpCall& call) { log_line(routes.finish(call)); });
  });

  bool interrupted = false;
  const auto wait_until = [&](const auto& is_over) {
    do {
      interrupted |= InterruptScope::take();
    } while (!interrupted && !is_over() && running.wait_for(kPoll) != std::future_status::ready);
  };
  wait_until([] { return TerminationScope::count() > 0; });
  routes.state = Routes::State::Draining;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(flags.drain);
  wait_until([&] {
    return server.active_calls() == 0 || TerminationScope::count() > 1 || std::chrono::steady_clock::now() > deadline;
  });
  interrupts.reset();  // another Ctrl-C ends the process at once
  routes.state = Routes::State::Aborting;
  do {
    server.stop();
  } while (running.wait_for(kPoll) != std::future_status::ready);
  running.get();
  return interrupted;
}

inline void serve(const Options& options) {
  const ServeFlags& flags = options.serve;
  const BrokenPipeScope broken_pipes;
  return_large_blocks_to_the_system();
  HttpServer server(flags.host, flags.port, std::chrono::seconds(flags.timeout));
  const ModelFile file = open_model(options);
  SessionOptions chosen = choose_served(options, file, choose_grammar(options));
  if (flags.disk_cache > 0 && !find_architecture(file.metadata()).is_encoder)
    chosen.open_disk_cache = [&](const Model& model) { return open_disk_cache(flags, model); };

  MemoryLedger ledger(chosen.load);
  std::optional<ModelFile> embedder_file;
  std::optional<Session> embedder;
  if (!options.embedder.path.empty()) {
    embedder_file.emplace(open_model(options.embedder));
    embedder.emplace(*embedder_file, embedder_options(options, *embedder_file, ledger));
    ledger.note_loaded(embedder->model().memory());
  }
  RequestBudget budget(ledger.add_requests());
  chosen.load = ledger.main_options();
  if (embedder) {
    chosen.load.pooling = Pooling::None;  // --pooling was for the embedder
  } else if (Config(file.metadata(), chosen.load).pooling != Pooling::None) {
    chosen.engine.max_waiting += kMaxWaitingTexts;
  }
  auto session = std::make_unique<Session>(file, std::move(chosen));

  const auto is_other_model = [&](const std::string& name) {
    if (!embedder) return names_another_model(name, options.model, file.shards()[0].name());
    return name == session->name() || names_another_model(name, options.embedder, embedder_file->shards()[0].name());
  };
  Routes routes(
      *session, embedder ? *embedder : *session, Guard(flags.host, flags.keys, flags.origins, flags.hosts), budget,
      {std::chrono::seconds(flags.heartbeat), std::chrono::seconds(flags.timeout), flags.serves_page, is_other_model});
  warn_of_template(*session);
  if (!is_loopback(ascii_lowercase(flags.host)) && flags.keys.empty())
    log_line("warning: anyone who can reach this address can use the model; see --api-key");
  log_line(
      fmt::format("{}: {} tokens of context, {}", session->name(), session->context(), session->model().describe()));

  const TerminationScope terminations;
  const bool interrupted = run_until_signal(server, routes, budget, flags);
  session.reset();  // it finishes writing the disk cache, while signals are still caught
  if (interrupted) throw Interrupted();
  if (TerminationScope::count() == 0)
    fail("the server can no longer accept connections; check the limits on open files");
}

}  // namespace ix
