// The MPI program. Rank 0 runs the command, and the other ranks serve it until it ends. They never read the command
// line, so only the model's file has to be on their hosts.
#pragma once

#include <thread>

#include "core/version.h"
#include "runtime/cli/commands.h"
#include "runtime/engine/pipeline/stage.h"
#include "runtime/platform/signals.h"
#include "runtime/session/divided_model.h"

namespace ix {

struct JoinMessage {
  std::string version;  // first, since only the same version can read the rest
  LoadOptions load;     // only how each rank is to use its machine, and the memory of those that have joined

  template <class Wire, class Self>
  static void fields(Wire& wire, Self& self) {
    auto& load = self.load;
    wire(self.version, load.threads, load.batch_threads, load.ram, load.repack, load.lock_memory);
    wire(load.streams_experts, load.expert_prefetch, load.rank_memory);
  }
};

inline std::string version_for_ranks() { return fmt::format("{} of commit {}", kVersion, kCommit); }

// Ranks that share a host divide its memory, and its cores too unless mpirun has done that.
inline LoadOptions with_part_of_host(LoadOptions load, const Ring& ring) {
  load.rank = ring.rank;
  if (load.ram == 0 && ring.host_ranks > 1) load.ram = os::available_memory() / ring.host_ranks;
  if (load.threads <= 0 && ring.core_ranks > 1) load.threads = std::max(1, default_threads() / ring.core_ranks);
  load.rank_memory.push_back(load.ram != 0 ? load.ram : os::available_memory());
  const unsigned cpus = std::thread::hardware_concurrency();
  if (load.threads <= 0 && ring.host_ranks == 1 && os::usable_cpus().size() < cpus)
    print_message("note: rank {} may use {} of its host's {} CPUs; give mpirun --bind-to none for all\n", ring.rank,
                  os::usable_cpus().size(), cpus);
  return load;
}

class LaterRank {
 public:
  explicit LaterRank(Ring& ring) : ring_(ring) {}

  // Any failure but a refusal to open a model ends the job. A signal is for rank 0, which may still need this one.
  void serve() try {
    const SignalScope interrupts(os::Signal::Interrupt, SIG_IGN), terminations(os::Signal::Terminate, SIG_IGN);
    for (MessageKind kind = MessageKind::Join; kind != MessageKind::Leave;) {
      const Ring::Message message = ring_.receive();
      kind = kind_of(message);
      handle(kind, message);
    }
    ring_.leave();
  } catch (const std::bad_alloc&) {
    print_message("error: {}\n", with_rank("the memory ran out; give a smaller --ram"));
  } catch (const std::exception& error) {
    print_message("error: {}\n", with_rank(error.what()));
  }

 private:
  [[nodiscard]] std::string with_rank(std::string_view problem) const {
    return fmt::format("on rank {} ({}), {}", ring_.rank, ring_.host, problem);
  }

  void handle(MessageKind kind, const Ring::Message& message) {
    if (kind == MessageKind::Join) return join(message);
    if (kind == MessageKind::Open) return open(message);
    if (kind == MessageKind::Step) return ring_.send(stage_.value().run(message));
    if (kind == MessageKind::Close) close();
    ring_.send(message);
  }

  void join(const Ring::Message& message) {
    JoinMessage join;
    read_message(message, join.version);
    if (join.version != version_for_ranks())
      fail("the program is version {}, and rank 0's is {}; install the same one", version_for_ranks(), join.version);
    read_message(message, join);
    machine_ = with_part_of_host(join.load, ring_);
    join.load.rank_memory = machine_.rank_memory;
    ring_.send(make_message(MessageKind::Join, join));
  }

  // The message goes on before the weights are read, so that all the ranks load at once.
  void open(const Ring::Message& message) {
    OpenMessage open{.path = {}, .digest = {}, .load = machine_};
    read_message(message, open);
    try {
      if (open.error.empty()) plan(open);
    } catch (const Error& error) {
      open.error = with_rank(error.what());
    }
    ring_.send(make_message(MessageKind::Open, open));
    if (!open.error.empty()) return;
    model_->load();
    stage_.emplace(*model_);
  }

  void plan(OpenMessage& open) {
    if (!std::filesystem::exists(open.path))
      fail("there is no {}; put the model at that path on every host", open.path);
    file_.emplace(open.path);
    if (quick_digest(*file_) != open.digest) fail("{} is not the model that rank 0 has; copy it again", open.path);
    model_.emplace(*file_, open.load);
    if (const std::string problem = model_->shortage(); !problem.empty()) fail("{}, or add ranks", problem);
    open.add_rank(ring_, *model_);
  }

  void close() {
    stage_.reset();
    model_.reset();
    file_.reset();
  }

  Ring& ring_;
  LoadOptions machine_;
  std::optional<ModelFile> file_;
  std::optional<Model> model_;
  std::optional<Stage> stage_;
};

inline void check_runs_on_ranks(const Options& options) {
  using enum Command;
  const Command command = options.command;
  if (command != Chat && command != Answer && command != Serve && command != Batch)
    fail<UsageError>("only a chat, a server or a batch runs on several ranks; use inference-x for this command");
  if (options.serve.has_many_models) fail<UsageError>("several ranks serve one model; give one -m");
  if (!options.model.trusted.empty())
    fail<UsageError>("--trust would check only rank 0's copy; run `inference-x verify` on each host instead");
  if (options.serve.disk_cache > 0) fail<UsageError>("several ranks keep no disk cache; leave out --disk-cache");
  if (options.lossy.has_masks()) fail<UsageError>("--sparsity does not work on several ranks; leave it out");
  check_no_adapters_on_ranks(options.adapters);
}

// On rank 0, while it exists, the other ranks serve it.
class ServedByRanks {
 public:
  explicit ServedByRanks(Ring& ring) : ring_(ring) {}
  ServedByRanks(const ServedByRanks&) = delete;

  ~ServedByRanks() {
    if (ring_.size > 1) send_around(ring_, MessageKind::Leave);
    ring_.leave();
  }

  void add_to(Options& options) const {
    if (ring_.size == 1) return;
    check_runs_on_ranks(options);
    JoinMessage join{version_for_ranks(), options.load};
    options.load = with_part_of_host(options.load, ring_);
    join.load.rank_memory = options.load.rank_memory;
    send_around(ring_, MessageKind::Join, join);
    options.load.rank_memory = join.load.rank_memory;
    options.load.ring = &ring_;
  }

 private:
  Ring& ring_;
};

inline void run_on_ranks(int argc, char** argv, void (*run)(const Options&)) {
  const std::unique_ptr<Ring> ring = join_mpi_ring();
  if (ring->rank > 0) return LaterRank(*ring).serve();
  const ServedByRanks ranks(*ring);
  is_output_relayed = !input_is_terminal();  // which it never is under mpirun
  std::optional<Options> options = parse_command_line(argc, argv, /*ranks_are_shards=*/false);
  if (!options) return;
  ranks.add_to(*options);
  run(*options);
}

}  // namespace ix
