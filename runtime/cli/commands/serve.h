// `serve` and --serve: finds or loads the models, starts the server, and shuts it down gracefully on a signal.
#pragma once

#include <future>

#include "runtime/cli/catalog.h"
#include "runtime/engine/kv/disk_cache.h"
#include "runtime/platform/environment.h"
#include "runtime/platform/signals.h"
#include "runtime/serve/fixed_models.h"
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

// `given` has its Modelfile's options already.
inline OpenedModel open_served(const Options& given) {
  Options options = prepare_model(given);
  if (!options.gives_context && options.load.context == 0) options.load.context = options.serve.default_context;
  auto file = std::make_shared<const ModelFile>(open_model(options));
  SessionOptions chosen = choose_served(options, *file, choose_grammar(options));
  if (options.system_prompt) {  // as a Modelfile's SYSTEM, for the chats that have none
    chosen.chat_template.system = *options.system_prompt;
    chosen.answer_settings += "\n-sys " + *options.system_prompt;
  }
  if (options.serve.disk_cache > 0 && !find_architecture(file->metadata()).is_encoder)
    chosen.open_disk_cache = [flags = options.serve](const Model& model) { return open_disk_cache(flags, model); };
  return {std::move(file), std::move(chosen), options.gives_context};
}

inline void make_room_for_texts(OpenedModel& model) {
  if (Config(model.file->metadata(), model.options.load).pooling != Pooling::None)
    model.options.engine.max_waiting += kMaxWaitingTexts;
}

inline void log_loaded(const Session& session) {
  warn_of_template(session);
  log_line(fmt::format("{}: {} tokens of context, {}", session.name(), session.context(), session.model().describe()));
}

inline OpenedModel open_embedder(const Options& options, MemoryLedger& ledger) {
  auto file = std::make_shared<const ModelFile>(open_model(options.embedder));
  SessionOptions chosen;
  const std::string& given = options.embedder.path;
  chosen.name = std::filesystem::exists(given) ? served_name(options.embedder) : given;
  chosen.load = ledger.add_small_model(*file, CacheType::F16, 0);
  chosen.load.pooling = options.load.pooling;
  if (Config(file->metadata(), chosen.load).pooling == Pooling::None)
    fail("{} names no pooling, so it is no embedding model; give another, or --pooling", given);
  chosen.engine.max_running = options.parallel;
  chosen.engine.max_waiting = kMaxWaitingTexts;
  return {std::move(file), std::move(chosen)};
}

inline FixedModels::Member load_member(OpenedModel model, const ModelSource& source) {
  const std::string path = model.file->shards()[0].name();
  ModelEntry entry = refresh_entry({.name = model.options.name, .path = path, .bytes = model.file->bytes()});
  auto session = std::make_unique<Session>(*model.file, model.options);
  return {std::move(entry), std::move(model), std::move(session),
          [source, path](const std::string& name) { return names_another_model(name, source, path); }};
}

struct ModelsAndBudget {
  std::unique_ptr<ServedModels> models;
  size_t request_bytes = 0;
};

inline ModelsAndBudget load_one_model(const Options& options) {
  OpenedModel model = open_served(apply_modelfile(options));
  MemoryLedger ledger(model.options.load);
  std::vector<FixedModels::Member> members;
  if (options.embedder.is_given()) {
    members.push_back(load_member(open_embedder(options, ledger), options.embedder));
    ledger.note_loaded(members[0].session->model().memory());
  }
  const size_t request_bytes = ledger.add_requests();
  model.options.load = ledger.main_options();
  if (options.embedder.is_given()) model.options.load.pooling = Pooling::None;  // --pooling was for the embedder
  make_room_for_texts(model);
  members.insert(members.begin(), load_member(std::move(model), options.model));
  if (const std::vector<std::string>& names = options.serve.aliases; !names.empty())
    members[0].entry.aliases.assign(names.begin() + 1, names.end());
  log_loaded(*members[0].session);
  return {std::make_unique<FixedModels>(std::move(members)), request_bytes};
}

inline ModelsAndBudget offer_many_models(const Options& options) {
  const ServeFlags& flags = options.serve;
  MemoryLedger ledger(options.load);
  const size_t request_bytes = ledger.add_requests();
  // A server lives long, beside other programs, and its models are sure to fill what it takes.
  const size_t memory =
      options.load.ram != 0 ? options.load.ram : os::available_memory() / 8 * 7 - ledger.main_options().taken_ram;
  auto catalog = std::make_unique<LocalCatalog>(options, [](const Options& each) {
    OpenedModel model = open_served(each);
    make_room_for_texts(model);
    return model;
  });
  auto pool = std::make_unique<ModelPool>(
      std::move(catalog), PoolOptions{.memory = memory,
                                      .max_models = flags.max_models > 0 ? flags.max_models : INT32_MAX,
                                      .keep_alive = KeepAlive(flags.keep_alive),
                                      .loads_on_request = flags.loads_on_request,
                                      .on_loaded = log_loaded,
                                      .on_unloaded = [](const std::string& name) { log_line(name + ": unloaded"); }});
  const size_t count = pool->list().size();
  log_line(fmt::format("{} model{} on offer, within {} of memory", count, count == 1 ? " is" : "s are",
                       readable_bytes(memory)));
  for (const Preset& preset : flags.presets)
    if (preset.loads_at_start)
      std::ignore =
          pool->acquire(pool->find(preset.name, ModelUse::Any), {.keep_alive = KeepAlive(-1), .is_explicit = true});
  return {std::move(pool), request_bytes};
}

// Needs a TerminationScope. After SIGTERM, running requests get --drain seconds to finish. Returns whether Ctrl-C came.
inline bool run_until_signal(HttpServer& server, Routes& routes, Responder& responder, RequestBudget& budget,
                             const ServeFlags& flags) {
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
      interrupted = InterruptScope::is_pending();
    } while (!interrupted && !is_over() && running.wait_for(kPoll) != std::future_status::ready);
  };
  wait_until([] { return TerminationScope::count() > 0; });
  responder.state = Responder::State::Draining;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(flags.drain);
  wait_until([&] {
    return server.active_calls() == 0 || TerminationScope::count() > 1 || std::chrono::steady_clock::now() > deadline;
  });
  interrupts.reset();  // another Ctrl-C ends the process at once
  responder.state = Responder::State::Aborting;
  do {
    server.stop();
  } while (running.wait_for(kPoll) != std::future_status::ready);
  running.get();
  return interrupted;
}

inline void serve(const Options& options) {
  const ServeFlags& flags = options.serve;
  const BrokenPipeScope broken_pipes;
  os::return_large_blocks();
  HttpServer server(flags.host, flags.port, std::chrono::seconds(flags.timeout));
  auto [models, request_bytes] = flags.has_many_models ? offer_many_models(options) : load_one_model(options);
  RequestBudget budget(request_bytes);
  Responder responder(*models, budget, {std::chrono::seconds(flags.heartbeat), std::chrono::seconds(flags.timeout)});
  Routes routes(responder, Guard({flags.host, flags.keys, flags.origins, flags.hosts, flags.replaces_ollama}),
                {flags.serves_page, flags.replaces_ollama});
  if (!is_loopback(ascii_lowercase(flags.host)) && flags.keys.empty())
    log_line("warning: anyone who can reach this address can use the model; see --api-key");

  const TerminationScope terminations;
  const bool interrupted = run_until_signal(server, routes, responder, budget, flags);
  models.reset();  // they finish writing the disk cache, while signals are still caught
  if (interrupted) throw Interrupted();
  if (TerminationScope::count() == 0)
    fail("the server can no longer accept connections; check the limits on open files");
}

}  // namespace ix
