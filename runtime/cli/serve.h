// --serve: starts the server, and ends it in good order on a signal.
#pragma once

#include <future>

#include "runtime/cli/commands.h"
#include "runtime/cli/served_options.h"
#include "runtime/engine/prefix_files.h"
#include "runtime/model/companion.h"
#include "runtime/platform/environment.h"
#include "runtime/platform/signals.h"
#include "runtime/serve/routes.h"

namespace ix {

// The server is of use without a disk cache, unless the user asked for one in a certain place.
inline std::unique_ptr<PrefixStore> open_disk_cache(const ServeFlags& flags, const Model& model) try {
  const std::filesystem::path folder = flags.disk_cache_folder;
  return std::make_unique<PrefixFiles>(folder.empty() ? user_cache_folder() / "inference-x" : folder, flags.disk_cache,
                                       page_origin(model),
                                       [](const std::string& warning) { log_line("warning: " + warning); });
} catch (const std::exception& error) {
  if (!flags.disk_cache_folder.empty()) throw;
  log_line(fmt::format("warning: prompts will not be saved: {}", error.what()));
  return nullptr;
}

// A request may have thousands of short texts, and each is a job.
inline constexpr size_t kMostWaitingTexts = 16 * Embeddings::kMostInputs;

inline ServedOptions choose_embedder(const Options& options, const ModelFile& file) {
  ServedOptions served;
  const std::string& given = options.embedder.path;
  served.name = std::filesystem::exists(given) ? served_name(options.embedder) : given;
  served.load = companion_options(file, options.load, CacheType::F16, 0);
  served.load.pooling = options.load.pooling;
  if (Config(file.metadata(), served.load).pooling == Pooling::None)
    fail("{} names no pooling, so it is no embedding model; give another, or --pooling", given);
  served.scheduler.most_running = options.serve.parallel, served.scheduler.most_waiting = kMostWaitingTexts;
  return served;
}

inline void serve(const Options& options) {
  using namespace std::chrono_literals;
  const ServeFlags& flags = options.serve;
  const BrokenPipeScope broken_pipes;
  return_large_blocks_to_the_system();
  HttpServer server(flags.host, flags.port, std::chrono::seconds(flags.timeout));
  const ModelFile file = open_model(options.model);
  ServedOptions served = choose_served(options, file, choose_grammar(options));
  if (flags.disk_cache > 0 && !find_architecture(file.metadata()).is_encoder)
    served.scheduler.open_store = [&](const Model& model) { return open_disk_cache(flags, model); };
  std::optional<ModelFile> embedder_file;
  std::optional<ServedModel> embedder;
  if (!options.embedder.path.empty()) {
    embedder_file.emplace(open_model(options.embedder));
    embedder.emplace(*embedder_file, choose_embedder(options, *embedder_file));
    served.load.taken_ram = ram_taken_by_loaded(embedder->scheduler().model().plan(), options.load.ram);
    served.load.pooling = Pooling::None;
  } else if (Config(file.metadata(), served.load).pooling != Pooling::None) {
    served.scheduler.most_waiting += kMostWaitingTexts;
  }
  // --ram is the model's alone. What is available must also hold the requests.
  const size_t ram = options.load.ram != 0 ? options.load.ram : available_memory();
  RequestBudget budget(RequestBudget::beside(ram));
  if (options.load.ram == 0) served.load.taken_ram += std::min(RequestBudget::beside(ram), ram / 16);
  auto model = std::make_unique<ServedModel>(file, std::move(served));
  const auto is_other_model = [&](const std::string& name) {
    if (!embedder) return names_another_model(name, options.model, file.shards()[0].name());
    return name == model->name() || names_another_model(name, options.embedder, embedder_file->shards()[0].name());
  };
  Routes routes(
      *model, embedder ? *embedder : *model, Guard(flags.host, flags.keys, flags.origins, flags.hosts), budget,
      {std::chrono::seconds(flags.heartbeat), std::chrono::seconds(flags.timeout), flags.serves_page, is_other_model});

  warn_of_template(*model);
  if (!is_loopback(ascii_lowercase(flags.host)) && flags.keys.empty())
    log_line("warning: anyone who can reach this address can use the model; see --api-key");
  const TerminationScope terminations;
  std::optional<InterruptScope> interrupts(std::in_place);
  log_line(fmt::format("{}: {} tokens of context, {}", model->name(), model->scheduler().context(),
                       model->scheduler().model().describe()));
  log_line(fmt::format("listening on http://{}:{}",
                       flags.host.find(':') == std::string::npos ? flags.host : "[" + flags.host + "]", server.port()));
  std::future<void> running = std::async(std::launch::async, [&] {
    server.run(
        budget, [&](HttpCall& call) { routes.handle(call); }, [&](HttpCall& call) { log_line(routes.finish(call)); });
  });

  bool interrupted = false;
  const auto pause_unless = [&](bool reason) {
    interrupted |= InterruptScope::take();
    return !reason && !interrupted && running.wait_for(50ms) != std::future_status::ready;
  };
  while (pause_unless(TerminationScope::count() > 0)) {
  }
  routes.state = Routes::State::Draining;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(flags.drain);
  while (pause_unless(server.active_calls() == 0 || TerminationScope::count() > 1 ||
                      std::chrono::steady_clock::now() > deadline)) {
  }
  interrupts.reset();  // another Ctrl-C ends the process at once
  routes.state = Routes::State::Aborting;
  do server.stop();
  while (running.wait_for(50ms) != std::future_status::ready);
  running.get();
  model.reset();  // it finishes saving prompts
  if (interrupted) throw Interrupted();
  if (TerminationScope::count() == 0)
    fail("the server can no longer accept connections; check the limits on open files");
}

}  // namespace ix
