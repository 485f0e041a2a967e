// --serve: starts the server, and ends it in good order on a signal.
#pragma once

#include <future>

#include "runtime/cli/commands.h"
#include "runtime/cli/served_options.h"
#include "runtime/engine/prefix_files.h"
#include "runtime/platform/environment.h"
#include "runtime/platform/signals.h"
#include "runtime/serve/routes.h"

namespace ix {

// A log that cannot be written must not end the server, and fmt::print would throw.
inline void log_line(const std::string& line) { std::fputs((line + "\n").c_str(), stderr); }

// The server is of use without a disk cache, unless the user asked for one in a certain place.
inline std::unique_ptr<PrefixStore> open_disk_cache(const ServeFlags& flags, const ModelFile& file,
                                                    const Model& model) try {
  const std::filesystem::path folder = flags.disk_cache_folder;
  return std::make_unique<PrefixFiles>(folder.empty() ? user_cache_folder() / "inference-x" : folder, flags.disk_cache,
                                       page_origin(file, model), model.plan().page,
                                       [](const std::string& warning) { log_line("warning: " + warning); });
} catch (const std::exception& error) {
  if (!flags.disk_cache_folder.empty()) throw;
  log_line(fmt::format("warning: prompts will not be saved: {}", error.what()));
  return nullptr;
}

inline void serve(const Options& options) {
  using namespace std::chrono_literals;
  const ServeFlags& flags = options.serve;
  const BrokenPipeScope broken_pipes;
  HttpServer server(flags.host, flags.port, std::chrono::seconds(flags.timeout));
  const ModelFile file(locate_model(options.model));
  ServedOptions served = choose_served(options, file);
  if (flags.disk_cache > 0)
    served.scheduler.open_store = [&](const Model& model) { return open_disk_cache(flags, file, model); };
  auto model = std::make_unique<ServedModel>(file, std::move(served));
  Routes routes(*model, Guard(flags.host, flags.keys, flags.origins, flags.hosts),
                std::chrono::seconds(flags.heartbeat));

  if (model->format().is_a_guess())
    log_line("warning: the model has no chat template, so ChatML is a guess; see --chat-template");
  if (!is_loopback(flags.host) && flags.keys.empty())
    log_line("warning: anyone who can reach this address can use the model; see --api-key");
  const TerminationScope terminations;
  std::optional<InterruptScope> interrupts(std::in_place);
  log_line(fmt::format("{}: {} tokens of context, {}", model->name(), model->scheduler().context(),
                       model->scheduler().model().describe()));
  log_line(fmt::format("listening on http://{}:{}",
                       flags.host.find(':') == std::string::npos ? flags.host : "[" + flags.host + "]", server.port()));
  std::future<void> running = std::async(std::launch::async, [&] {
    server.run([&](HttpCall& call) { routes.handle(call); }, [&](HttpCall& call) { log_line(routes.finish(call)); });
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
