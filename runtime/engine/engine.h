// The engine: one thread that owns the KV cache, the scheduler and the model runner. Fronts submit requests from any
// thread and read events back. Each step serves all the running requests in one batch: schedule, run, postprocess.
#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <thread>

#include "runtime/engine/image_queue.h"
#include "runtime/engine/outputs.h"
#include "runtime/engine/pipeline/pipeline.h"
#include "runtime/engine/scheduler.h"
#include "runtime/engine/speculation/speculator.h"
#include "runtime/model/runner.h"
#include "runtime/platform/memory_reserve.h"

namespace ix {

struct EngineStatus {
  int running = 0, waiting = 0;  // requests
  int pages_in_use = 0, pages_cached = 0;
  // The rest are totals since the start.
  int64_t computed_tokens = 0;  // without the rejected draft tokens
  int64_t draft_tokens = 0, accepted_tokens = 0;
  int64_t preemptions = 0, admission_attempts = 0, encoded_images = 0;
  ExpertTraffic experts = {};

  // Another engine's. Without `with_gauges`, only its totals.
  void add(const EngineStatus& other, bool with_gauges) {
    for (const auto gauge :
         {&EngineStatus::running, &EngineStatus::waiting, &EngineStatus::pages_in_use, &EngineStatus::pages_cached})
      if (with_gauges) this->*gauge += other.*gauge;
    for (const auto total : {&EngineStatus::computed_tokens, &EngineStatus::draft_tokens,
                             &EngineStatus::accepted_tokens, &EngineStatus::preemptions, &EngineStatus::encoded_images})
      this->*total += other.*total;
    experts.uses += other.experts.uses;
    experts.hits += other.experts.hits;
    experts.predictions += other.experts.predictions;
    experts.correct_predictions += other.experts.correct_predictions;
    experts.bytes += other.experts.bytes;
  }
};

// The queue is full. The same request may succeed later.
struct Busy : Error {
  using Error::Error;
};

class Engine {
 public:
  // The models are loaded, and outlive the engine. Each one's memory plan is the budget of its KV cache.
  explicit Engine(const Model& target, const EngineOptions& options = {}, const Model* draft = nullptr,
                  std::unique_ptr<PrefixStore> disk_cache = nullptr)
      : model_(target),
        options_(options),
        suppressed_tokens_(target.file.metadata().list<Token>("tokenizer.ggml.suppress_tokens")),
        runner_(target),
        kv_(target.memory(), prefix_cache_limits()),
        prefix_cache_(kv_, std::move(disk_cache)),
        scheduler_(kv_, prefix_cache_, options.max_running, prefill_options()),
        speculator_(target, runner_, kv_, draft, options.speculation) {
    if constexpr (kSpansHosts) {
      if (model_.ranks() > 1) {
        pipeline_ = std::make_shared<Pipeline>(*target.options.ring, target, runner_);
        kv_.observe_copies(std::bind_front(&Pipeline::before_copy, pipeline_.get()));
      }
    }
    if (!options_.has_thread) return;
    thread_ = Thread([this] {
      MemoryReserve::entitle_this_thread();
      while (wait_for_work()) step();
      prefix_cache_.wait_for_saves();
    });
  }
  Engine(const Engine&) = delete;

  // Cancels the requests that are left.
  ~Engine() {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    wake_.notify_one();
    thread_.join();
  }

  [[nodiscard]] const Model& model() const { return model_; }
  [[nodiscard]] int context() const { return model_.memory().context; }

  [[nodiscard]] EngineStatus status() const {
    const std::lock_guard lock(mutex_);
    EngineStatus now = status_;
    now.waiting += static_cast<int>(arrivals_.size());
    return now;
  }

  // Takes all of the requests, or throws and takes none.
  std::shared_ptr<EventChannel> submit(std::vector<Request> requests) {
    const std::function<void()> one_step = [this] {
      if (wait_for_work()) step();
    };
    auto channel = std::make_shared<EventChannel>(requests.size(), options_.has_thread ? nullptr : one_step);
    std::list<Job> jobs;
    for (Request& request : requests) {
      validate(request);
      std::vector<Token>& banned = request.sampling.banned;
      banned.insert(banned.end(), suppressed_tokens_.begin(), suppressed_tokens_.end());
      std::unique_ptr<OutputHandler> handler = make_output_handler(request, model_);
      jobs.emplace_back(std::move(request), std::move(handler), channel, static_cast<int>(jobs.size()),
                        model_.rope().long_rope_threshold());
    }
    const std::lock_guard lock(mutex_);
    const size_t present = status_.running + status_.waiting + arrivals_.size();
    if (present > 0 && present + jobs.size() > options_.max_running + options_.max_waiting)
      fail<Busy>("{} requests are running or waiting, and the queue is full; try again later", present);
    arrivals_.splice(arrivals_.end(), jobs);
    wake_.notify_one();
    return channel;
  }

  std::shared_ptr<EventChannel> submit(Request request) { return submit(std::vector{std::move(request)}); }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kSavePoll{20};  // how often an idle engine looks for finished saves
  static constexpr std::chrono::microseconds kGrammarMaskPoll{200};

  static double seconds_since(Clock::time_point start) {
    return std::chrono::duration<double>(Clock::now() - start).count();
  }

  // One that rank 0 has passed on to the other ranks.
  struct StepAway {
    Pipeline::Ticket ticket;
    Schedule schedule;  // only the jobs that wait for it
    Speculator::Round round;
    Clock::time_point start, launch;
  };

  [[nodiscard]] bool has_steps_away() const { return kSpansHosts && !steps_away_.empty(); }

  void step() {
    Schedule schedule;
    try {
      if (has_steps_away() && std::ssize(steps_away_) == model_.ranks()) return finish_oldest_step();
      schedule = scheduler_.schedule();
      totals_.preemptions += std::ssize(schedule.preempted);
      for (const Job* job : schedule.preempted) speculator_.release(*job);
      const bool has_new_images = kSeesImages && image_queue_.serve(scheduler_.jobs());
      if (schedule.jobs.empty() && has_new_images) return;
      if (schedule.jobs.empty()) return has_steps_away() ? finish_oldest_step() : wait_for_other_threads();
      if (kSpansHosts && pipeline_) return launch(schedule.jobs);
      const Clock::time_point start = Clock::now();
      const Speculator::Round round = speculator_.draft(schedule.jobs);
      speculator_.measure(round, schedule.jobs, run(schedule.jobs));
      postprocess(schedule, seconds_since(start));
    } catch (const NoWorkspace&) {
      // Nothing was computed, and the job with the most tokens is what made the step too large.
      for (Job* job : schedule.jobs) job->drop_draft_tokens();
      (*std::ranges::max_element(schedule.jobs, {}, &Job::scheduled_tokens))->fail_with(std::current_exception());
    } catch (const std::exception&) {
      // The step stopped at an unknown point, so no recurrent state can be trusted.
      if (kSpansHosts && pipeline_) pipeline_->drop_all();
      steps_away_.clear();
      for (Job& job : scheduler_.jobs()) {
        job.is_away = false;
        job.fail_with(std::current_exception());
        kv_.discard(job.sequence);
        speculator_.release(job, /*keeps_state=*/false);
      }
    }
  }

  // One forward pass for all the jobs, whether they prefill, decode or verify draft tokens. Returns its seconds.
  double run(std::span<Job* const> jobs) {
    list_spans(jobs);
    const Clock::time_point start = Clock::now();
    runner_.forward(spans_, sink_for(jobs));
    return seconds_since(start);
  }

  // The start of that pass, where several ranks share the model. A job that needs no logits of it goes on at once.
  void launch(const std::vector<Job*>& jobs) {
    const Clock::time_point start = Clock::now();
    if (std::ranges::all_of(jobs, &Job::is_decoding)) pipeline_->wait_for_draft_head();
    StepAway step{0, {}, speculator_.draft(jobs), start, Clock::now()};
    list_spans(jobs);
    step.ticket = pipeline_->launch(spans_, sink_for(jobs));
    Schedule going_on;
    for (size_t i = 0; i < jobs.size(); ++i) {
      jobs[i]->is_away = pipeline_->must_come_back(spans_[i]);
      (jobs[i]->is_away ? step.schedule : going_on).jobs.push_back(jobs[i]);
    }
    // A full pipeline moves at the pace of its slowest rank, which shows in the time from one launch to the next.
    const double seconds = seconds_since(has_steps_away() ? last_launch_end_ : start);
    last_launch_end_ = Clock::now();
    steps_away_.push_back(std::move(step));
    postprocess(going_on, seconds);
  }

  void finish_oldest_step() {
    pipeline_->wait_for(steps_away_.front().ticket);
    const StepAway step = std::move(steps_away_.front());
    steps_away_.pop_front();
    for (Job* job : step.schedule.jobs) job->is_away = false;
    speculator_.measure(step.round, step.schedule.jobs, seconds_since(step.launch));
    postprocess(step.schedule, seconds_since(step.start));
  }

  void list_spans(std::span<Job* const> jobs) {
    spans_.clear();
    for (const Job* job : jobs) {
      const auto tokens = job->tokens().subspan(job->sequence.size(), job->scheduled_tokens);
      Span& span = spans_.emplace_back(kv_.span(job->sequence, tokens, job->logits_wanted(), job->draft_tokens));
      span.hidden = job->request.output_kind == OutputKind::Embed;
      span.outputs_come_first = span.hidden && pools_only_cls(model().config);
      if (span.outputs_come_first) span.logits = 1;
      span.adapter_scales = job->request.adapter_scales;
      span.images = job->images.spans();
      span.second_text = job->request.second_text;
      span.in_order = span.hidden || job->draft_tokens > 0;
    }
  }

  [[nodiscard]] LogitsSink sink_for(std::span<Job* const> jobs) const {
    return [this, jobs = std::vector(jobs.begin(), jobs.end())](int span, int token, std::span<float> row) {
      consume(*jobs[span], jobs[span]->sequence.size() + token, row);
    };
  }

  // Runs on the step's threads, so that sampling is parallel too.
  void consume(Job& job, int index, std::span<float> row) const noexcept try {
    if (job.drafts_up_to(index) > job.accepted_tokens) return;  // it follows a rejected draft token
    if (!are_finite(row)) throw Error(kNotANumber);
    job.handler->consume(job, index, row);
    if (job.drafts_up_to(index) >= 0) speculator_.observe(job, row);
  } catch (...) {
    job.keep_exception();
  }

  // `seconds` includes the drafting, since the jobs have waited for that too.
  void postprocess(const Schedule& schedule, double seconds) {
    for (const Job* job : schedule.jobs) {
      totals_.computed_tokens += job->scheduled_tokens - job->draft_tokens + job->accepted_tokens;
      totals_.draft_tokens += job->draft_tokens;
      totals_.accepted_tokens += job->accepted_tokens;
    }
    scheduler_.postprocess(schedule, seconds);
    for (const Job* job : schedule.jobs)
      if (!job->running) speculator_.release(*job);
  }

  // The running jobs are all waiting for grammar masks or images, and the threads that make those need the cores.
  void wait_for_other_threads() {
    const auto awaits_mask = [](const Job& job) { return job.running && !job.awaited_image(); };
    if (kSeesImages && image_queue_.is_encoding() && std::ranges::none_of(scheduler_.jobs(), awaits_mask))
      return image_queue_.wait_for_encoder();
    if (options_.has_thread) std::this_thread::sleep_for(kGrammarMaskPoll);
  }

  // Takes in new requests and removes finished ones. False when it is time to stop, or when an engine without a thread
  // has nothing to do.
  bool wait_for_work() {
    std::unique_lock lock(mutex_);
    for (;;) {
      scheduler_.add(arrivals_);
      for (Job& job : scheduler_.jobs()) {
        if (!job.is_away && (stopping_ || job.cancelled())) job.finish({.finish = Finish::Cancelled});
        if (job.done()) speculator_.release(job);
      }
      scheduler_.remove_done_jobs();
      update_status();
      if (has_steps_away()) return true;
      if (stopping_) return false;
      if (!scheduler_.jobs().empty()) return true;
      if (!options_.has_thread) return false;
      if (kSeesImages) image_queue_.serve(scheduler_.jobs());  // stops an encoding whose request was cancelled
      if (prefix_cache_.is_saving()) {
        wake_.wait_for(lock, kSavePoll);
      } else {
        wake_.wait(lock);
      }
    }
  }

  void update_status() {
    status_ = totals_;
    status_.running = static_cast<int>(std::ranges::count(scheduler_.jobs(), true, &Job::running));
    status_.waiting = static_cast<int>(scheduler_.jobs().size()) - status_.running;
    status_.pages_in_use = kv_.pages_in_use() + kv_.open_pages_in_use();
    status_.pages_cached = kv_.pages_cached();
    status_.admission_attempts = scheduler_.admission_attempts();
    status_.encoded_images = image_queue_.encoded_images();
    status_.experts = runner_.expert_traffic();
  }

  void validate(const Request& request) const {
    const size_t size = request.prompt.size();
    const bool embeds = request.output_kind == OutputKind::Embed;
    if (!embeds) require_decoder(model_.file.metadata());
    if (embeds && model_.config.pooling == Pooling::None)
      fail("this model names no pooling, so it gives no embeddings; use an embedding model, or --pooling");
    assert(request.adapter_scales.empty() || request.adapter_scales.size() == model_.options.adapters.size());
    if (size == 0) fail("the prompt is empty; give some text");
    if (size + (embeds ? 0 : 1) > static_cast<size_t>(context()))
      fail("the prompt is too long: {} tokens leave no room in a context of {}; shorten it or raise -c", size,
           context());
    for (const Segment& segment : request.prompt.segments) {
      for (const Token token : segment.tokens) model_.check_token(token);
      // A step ends with each block of a turbo cache, and such an image must lie within one step.
      if (kSeesImages && segment.image && segment.image->attention != ImageAttention::Causal &&
          model_.kv.is_turbo_cache)
        fail("this model cannot see images with a turbo cache; use -ctk q8_0 -ctv q8_0");
    }
    for (const Token token : request.logit_tokens) model_.check_token(token);
  }

  [[nodiscard]] PrefixCacheLimits prefix_cache_limits() const {
    constexpr int kMaxCheckpoints = 256, kTokensPerCheckpoint = 512;
    constexpr int kPagesPerExtraPage = 8;  // few open and window pages stay cached beside the main ones
    const MemoryPlan& plan = model_.memory();
    if (model_.config.architecture.is_encoder) return {};
    if (!options_.prefix_cache_bytes) return {.pages = plan.pages_for(plan.context)};
    // Checkpoints get half of the bytes.
    const size_t bytes = *options_.prefix_cache_bytes / (plan.has_states() ? 2 : 1);
    const size_t affordable = bytes / (plan.page_bytes + plan.window_page_bytes / kPagesPerExtraPage);
    const int allowed = std::min(plan.pages, plan.pages_for(options_.prefix_cache_tokens));
    const auto pages = static_cast<int>(std::min<size_t>(affordable, allowed));
    // Few open pages are kept: one takes more bytes for each token than a sealed block, and saves only 64 tokens' work.
    return {.pages = pages,
            .open_pages = pages / kPagesPerExtraPage,
            .checkpoints = std::min(kMaxCheckpoints, options_.prefix_cache_tokens / kTokensPerCheckpoint),
            .checkpoint_bytes = bytes};
  }

  // All that the scheduler is told of the model.
  [[nodiscard]] PrefillOptions prefill_options() const {
    constexpr double kAttentionSlowdown = 3;  // a multiply-add of attention, in those of a quantized matrix
    // With experts on disk, a step reads nearly all of them however short it is.
    constexpr int kMinTokensWithExpertsOnDisk = 1 << 16;
    const Weights& weights = model_.weights();
    const double matrices = weights.sum_for_a_step(multiply_adds) - multiply_adds(weights.output.matrix);
    double attention = 0;
    for (int layer = model_.share.first; layer < model_.share.end; ++layer)
      attention += model_.config.layers[layer].query_size() + model_.config.layers[layer].mixer_output_size();
    return {.max_tokens = model_.options.max_step_tokens,
            .min_tokens =
                model_.memory().experts.on_disk() ? kMinTokensWithExpertsOnDisk : PrefillOptions::kEfficientTokens,
            .shared_step_seconds = options_.shared_step_seconds,
            .attention_cost = kAttentionSlowdown * attention / matrices,
            .is_encoder = model_.config.architecture.is_encoder,
            .stages = model_.ranks()};
  }

  const Model& model_;
  const EngineOptions options_;
  const std::vector<Token> suppressed_tokens_;  // banned in every request, whichever front it comes from

  // Only the engine's thread touches these.
  ModelRunner runner_;
  KvManager kv_;
  PrefixCache prefix_cache_;
  Scheduler scheduler_;
  Speculator speculator_;
  ImageQueue image_queue_;
  std::vector<Span> spans_;
  EngineStatus totals_;
  std::shared_ptr<Pipeline> pipeline_;  // null if this process runs the whole model
  std::deque<StepAway> steps_away_;
  Clock::time_point last_launch_end_;

  mutable std::mutex mutex_;  // for the next four
  std::condition_variable wake_;
  std::list<Job> arrivals_;
  EngineStatus status_;
  bool stopping_ = false;
  Thread thread_;
};

}  // namespace ix
