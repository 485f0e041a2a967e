// The engine thread. Fronts only submit requests; each step serves all that are running, in one batch.
#pragma once

#include <chrono>
#include <functional>
#include <future>
#include <limits>
#include <list>
#include <memory>
#include <thread>

#include "runtime/engine/admission.h"
#include "runtime/engine/prefix_keeper.h"
#include "runtime/engine/speculator.h"
#include "runtime/engine/step_planner.h"
#include "runtime/model/context_limit.h"
#include "runtime/model/key_probe.h"
#include "runtime/platform/memory_reserve.h"

namespace ix {

struct SchedulerOptions {
  int most_running = std::numeric_limits<int>::max();
  size_t most_waiting = std::numeric_limits<int>::max();
  std::optional<size_t> kept_bytes;  // of pages that no request holds; by default, one context's
  std::function<std::unique_ptr<PrefixStore>(const Model&)> open_store;
  Speculation speculation = {};
  int most_kept_tokens = Config::kLongestContext;  // a second bound on kept_bytes
  double shared_step_seconds = 0.35;               // how long a prompt may hold up other requests
  bool has_thread = true;  // false: one thread does all, and a step runs whenever it waits for an event
};

struct EngineStatus {
  int running = 0, waiting = 0, pages_in_use = 0, pages_kept = 0;
  int64_t computed_tokens = 0, preemptions = 0, guesses = 0, right_guesses = 0;
  ExpertTraffic experts = {};
  int64_t admission_attempts = 0;
};

// The queue is full. The same request may succeed later.
struct Busy : Error {
  using Error::Error;
};

class Scheduler {
 public:
  // Returns once the weights are loaded. The file must outlive the scheduler.
  Scheduler(const ModelFile& file, const LoadOptions& load_options, SchedulerOptions options = {})
      : options_(std::move(options)),
        asked_context_(load_options.context),
        load_options_(with_capped_context(file.metadata(), load_options)),
        suppressed_(file.metadata().list<Token>("tokenizer.ggml.suppress_tokens")),
        draft_(options_.speculation.draft
                   ? std::make_unique<DraftModel>(*options_.speculation.draft, file, load_options_)
                   : nullptr),
        model_(file, with_key_tunings(file, beside_the_draft(load_options_))),
        transformer_(model_),
        cache_(model_.plan(), keeping()),
        admission_(model_.plan(), cache_, options_.most_running),
        keeper_(cache_, model_.plan().page, options_.open_store ? options_.open_store(model_) : nullptr),
        planner_(model_, model_.options.chunk, options_.shared_step_seconds),
        speculator_(model_, draft_.get(), options_.speculation) {
    const auto load_weights = [this] {
      model_.load();
      if (draft_) draft_->load();
    };
    if (!options_.has_thread) {
      load_weights();
      return;
    }
    // On the engine thread, so that the team that packs the weights is the one that reads them.
    std::packaged_task<void()> load(load_weights);
    std::future<void> loaded = load.get_future();
    thread_ = std::thread([this, load = std::move(load)]() mutable {
      MemoryReserve::entitle_this_thread();
      load();
      while (await_work()) step();
      keeper_.collect(true);
    });
    try {
      loaded.get();
    } catch (...) {
      stop();
      throw;
    }
  }
  Scheduler(const Scheduler&) = delete;
  ~Scheduler() { stop(); }

  [[nodiscard]] const Model& model() const { return model_; }
  [[nodiscard]] int context() const { return model_.plan().context; }

  // Empty unless the context is shorter than was asked for.
  [[nodiscard]] std::string context_note() const {
    if (asked_context_ <= context()) return "";
    return fmt::format(
        "the context is {} tokens, not {}: the model is made for no more, unless --rope-scale stretches it", context(),
        asked_context_);
  }

  [[nodiscard]] EngineStatus status() const {
    const std::lock_guard lock(mutex_);
    EngineStatus now = status_;
    now.waiting += static_cast<int>(arrivals_.size());
    return now;
  }

  // All are taken, or none.
  std::shared_ptr<Generation> submit(std::vector<Request> requests) {
    const std::function<void()> one_step = [this] { await_work() ? step() : void(); };
    auto generation = std::make_shared<Generation>(requests.size(), options_.has_thread ? nullptr : one_step);
    std::list<Job> jobs;
    for (Request& request : requests) {
      check(request);
      request.sampling.banned.insert(request.sampling.banned.end(), suppressed_.begin(), suppressed_.end());
      jobs.emplace_back(std::move(request), generation, static_cast<int>(jobs.size()), model_);
    }
    const std::lock_guard lock(mutex_);
    const size_t present = status_.running + status_.waiting + arrivals_.size();
    if (present > 0 && present + jobs.size() > options_.most_running + options_.most_waiting)
      fail<Busy>("{} requests are running or waiting, and the queue is full; try again later", present);
    arrivals_.splice(arrivals_.end(), jobs);
    wake_.notify_one();
    return generation;
  }

  std::shared_ptr<Generation> submit(Request request) { return submit(std::vector{std::move(request)}); }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kLoadingTime{200}, kSavingPoll{20};
  static constexpr std::chrono::microseconds kPause{200};

  [[nodiscard]] LoadOptions beside_the_draft(LoadOptions load) const {
    if (draft_) load.taken_ram += draft_->model().plan().budget;
    return load;
  }

  void release(Job& job) {
    cache_.release(job.sequence);
    if (draft_) draft_->cache().release(job.draft_sequence);
  }

  [[nodiscard]] Keeping keeping() const {
    constexpr int kMostCheckpoints = 256, kTokensForOne = 512;
    const MemoryPlan& plan = model_.plan();
    if (model_.config.architecture.is_encoder) return {};
    if (!options_.kept_bytes) return {plan.pages_for(plan.context)};
    const size_t bytes = *options_.kept_bytes / (plan.has_states() ? 2 : 1);
    const auto pages = static_cast<int>(std::min<size_t>(
        bytes / (plan.page + plan.window_page / 8), std::min(plan.pages, plan.pages_for(options_.most_kept_tokens))));
    // Open pages only spare reading a block's start again, and are as large as a block each.
    return {pages, pages / 8, std::min(kMostCheckpoints, options_.most_kept_tokens / kTokensForOne), bytes};
  }

  void check(const Request& request) const {
    const std::span<const Token> prompt = request.prompt;
    if (!request.embeds) require_decoder(model_.file.metadata());
    if (request.embeds && model_.config.pooling == Pooling::None)
      fail("this model names no pooling, so it gives no embeddings; use an embedding model, or --pooling");
    if (prompt.empty()) fail("the prompt is empty; give some text");
    if (std::ssize(prompt) + (request.embeds ? 0 : 1) > context())
      fail("the prompt is too long: {} tokens leave no room in a context of {}; shorten it or raise -c", prompt.size(),
           context());
    for (const Token token : prompt) model_.check_token(token);
  }

  void stop() {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    wake_.notify_one();
    if (thread_.joinable()) thread_.join();
  }

  // False when it is time to stop, or without a thread when there is nothing to do.
  bool await_work() {
    for (std::unique_lock lock(mutex_);;) {
      jobs_.splice(jobs_.end(), arrivals_);
      for (Job& job : jobs_) {
        if (stopping_ || job.cancelled()) job.finish({.finish = Finish::Cancelled});
        if (job.done()) keeper_.save(job), release(job);
      }
      jobs_.remove_if([](const Job& job) { return job.done(); });
      keeper_.collect(false);
      const auto running = static_cast<int>(std::ranges::count(jobs_, true, &Job::running));
      status_ = {running,
                 static_cast<int>(jobs_.size()) - running,
                 cache_.pages_in_use() + cache_.open_pages_in_use(),
                 cache_.pages_kept(),
                 computed_tokens_,
                 preemptions_,
                 guesses_,
                 right_guesses_,
                 transformer_.expert_traffic(),
                 admission_.attempts()};
      if (stopping_ || !jobs_.empty() || !options_.has_thread) return !stopping_ && !jobs_.empty();
      keeper_.is_saving() ? void(wake_.wait_for(lock, kSavingPoll)) : wake_.wait(lock);
    }
  }

  void step() try {
    admission_.admit(jobs_);
    const Clock::time_point deadline = Clock::now() + kLoadingTime;
    for (Job& job : jobs_) job.share = job.running ? prepare(job, deadline) : 0;
    planner_.plan(jobs_, cache_);
    gather();
    if (spans_.empty()) return pause();

    const Clock::time_point start = Clock::now();
    transformer_.forward(spans_, [&](int span, int token, std::span<float> logits) {
      stepping_[span]->use_logits(spans_[span].position + token, logits);
    });
    const double seconds = std::chrono::duration<double>(Clock::now() - start).count();
    planner_.learn(spans_, seconds);
    speculator_.learn(stepping_, seconds);
    for (size_t i = 0; i < spans_.size(); ++i) {
      Job& job = *stepping_[i];
      const bool was_reading = !job.has_read_prompt();
      const int kept = job.share - job.guesses() + job.right_guesses();
      computed_tokens_ += kept, guesses_ += job.guesses(), right_guesses_ += job.right_guesses();
      cache_.extend(job.sequence, spans_[i].tokens.first(kept), job.right_guesses());
      job.advance(seconds, context());
      if (was_reading && job.has_read_prompt()) {
        keeper_.save(job);
        admission_.note_new_prefix();
      }
      if (!job.done() && job.sequence.scope() != job.wanted_scope()) restart(job);
    }
  } catch (const NoWorkspace& error) {
    // The job with most tokens is what made the step too large.
    for (Job* job : stepping_) job->drop_guesses();
    (*std::ranges::max_element(stepping_, {}, &Job::share))->fail_with(error);
  } catch (const std::exception& error) {
    for (Job& job : jobs_) {
      job.fail_with(error);
      cache_.discard(job.sequence);  // its state may be partly moved on
      if (draft_) draft_->cache().discard(job.draft_sequence);
    }
  }

  // How many tokens the job could read in this step.
  int prepare(Job& job, Clock::time_point deadline) try {
    return keeper_.catch_up(job, deadline) ? std::min(job.readable(), cache_.most_in_step(job.sequence)) : 0;
  } catch (const std::exception& error) {
    job.fail_with(error);
    return 0;
  }

  // The jobs that run are all waiting, as for their masks, and the threads that make those need the cores.
  void pause() const {
    if (options_.has_thread) std::this_thread::sleep_for(kPause);
  }

  // It waits for its pages again, and then reads all of its tokens in their new scope.
  void restart(Job& job) {
    release(job);
    job.enter_scope();
    job.running = false;
  }

  void gather() {
    spans_.clear(), stepping_.clear();
    for (Job& job : jobs_)
      if (job.share > 0 && make_room(job)) stepping_.push_back(&job);
    if (!stepping_.empty()) speculator_.guess(stepping_, cache_);
    for (const Job* job : stepping_) {
      const auto tokens = std::span(job->tokens).subspan(job->sequence.size(), job->share);
      spans_.push_back(cache_.span(job->sequence, tokens, job->logits_wanted(), job->guesses()));
      spans_.back().in_order = job->guesses() > 0 || job->embeds(), spans_.back().hidden = job->embeds();
    }
  }

  // Takes pages from the youngest jobs if need be, and at last from this one. They resume later.
  bool make_room(Job& job) {
    for (auto youngest = jobs_.rbegin(); job.running && !cache_.reserve(job.sequence, job.share); ++youngest) {
      if (&*youngest == &jobs_.front()) {
        // Nothing is left in the oldest job's way but pages that are being saved, and the system's own limits.
        if (!keeper_.is_saving()) job.fail_with(std::bad_alloc());
        keeper_.collect(true);
      }
      if (!youngest->running) continue;
      release(*youngest);
      youngest->running = false, youngest->share = 0, ++preemptions_;
    }
    return job.running;
  }

  const SchedulerOptions options_;
  const int asked_context_;
  const LoadOptions load_options_;
  const std::vector<Token> suppressed_;  // banned in every request, whichever front it comes from
  std::unique_ptr<DraftModel> draft_;
  Model model_;
  Transformer transformer_;
  KvStore cache_;
  Admission admission_;
  PrefixKeeper keeper_;
  StepPlanner planner_;
  Speculator speculator_;
  std::list<Job> jobs_;  // the oldest first
  std::vector<Span> spans_;
  std::vector<Job*> stepping_;  // the job of each span
  int64_t computed_tokens_ = 0, preemptions_ = 0, guesses_ = 0, right_guesses_ = 0;

  mutable std::mutex mutex_;  // for the next four
  std::condition_variable wake_;
  std::list<Job> arrivals_;
  EngineStatus status_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace ix
