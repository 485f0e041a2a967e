// The engine thread. Fronts only submit requests; each step serves all that are running, in one batch.
#pragma once

#include <chrono>
#include <future>
#include <list>
#include <memory>
#include <thread>

#include "runtime/engine/kv_cache.h"
#include "runtime/engine/sampler.h"
#include "runtime/model/transformer.h"

namespace ix {

class Scheduler {
 public:
  // Returns once the weights are loaded. The file must outlive the scheduler.
  Scheduler(const ModelFile& file, const LoadOptions& options)
      : model_(file, options),
        transformer_(model_),
        cache_(model_.plan().page, model_.plan().pages, (context() + kPageTokens - 1) / kPageTokens) {
    // On the engine thread, so that the team that packs the weights is the one that reads them.
    std::packaged_task<void()> load([this] { model_.load(); });
    std::future<void> loaded = load.get_future();
    thread_ = std::thread([this, load = std::move(load)]() mutable {
      load();
      while (admit()) step();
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

  [[nodiscard]] int context() const { return model_.plan().context; }
  [[nodiscard]] std::string describe() const { return model_.describe(); }

  std::shared_ptr<Generation> submit(Request request) {
    if (request.prompt.empty()) fail("the prompt is empty; give some text");
    if (request.prompt.size() >= static_cast<size_t>(context()))
      fail("the prompt is too long: {} tokens leave no room in a context of {}; shorten it or raise -c",
           request.prompt.size(), context());
    for (const Token token : request.prompt) model_.check_token(token);
    const std::lock_guard lock(mutex_);
    const Job& job = arrivals_.emplace_back(std::move(request), model_.kernels);
    wake_.notify_one();
    return job.generation;
  }

 private:
  using Clock = std::chrono::steady_clock;
  // A step is the delay before Ctrl-C works or another stream moves. Smaller ones than this lose speed.
  static constexpr double kStepSeconds = 1;
  static constexpr int kLeastChunk = 48;

  struct Job {
    Job(Request request, const KernelTable& kernels)
        : tokens(std::move(request.prompt)),
          end_tokens(std::move(request.end_tokens)),
          max_tokens(request.max_tokens),
          sampler(std::move(request.sampling), kernels) {
      usage.prompt_tokens = static_cast<int>(tokens.size());
    }

    std::vector<Token> tokens, end_tokens;  // tokens: the prompt, then what was generated
    int max_tokens;
    Sampler sampler;
    std::shared_ptr<Generation> generation = std::make_shared<Generation>();
    KvCache::Sequence sequence;
    std::optional<Token> sampled;
    Usage usage;
    bool started = false, done = false;

    [[nodiscard]] int unread() const { return static_cast<int>(tokens.size()) - sequence.size(); }
  };

  void stop() {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    wake_.notify_one();
    thread_.join();
  }

  // Waits for work. False when it is time to stop.
  bool admit() {
    std::unique_lock lock(mutex_);
    for (;;) {
      jobs_.splice(jobs_.end(), arrivals_);
      for (Job& job : jobs_) {
        if (!job.done && (stopping_ || job.generation->cancelled())) finish(job, {.finish = Finish::Cancelled});
        if (!job.done && job.max_tokens == 0) finish(job, {.finish = Finish::MaxTokens});
      }
      jobs_.remove_if([](const Job& job) { return job.done; });
      if (stopping_ || !jobs_.empty()) return !stopping_;
      wake_.wait(lock);
    }
  }

  void step() {
    const Clock::time_point start = Clock::now();
    try {
      gather();
      transformer_.forward(spans_, [&](int span, int /*token*/, std::span<float> logits) {
        stepping_[span]->sampled = stepping_[span]->sampler.sample(logits, stepping_[span]->tokens);
      });
    } catch (const std::exception& error) {
      for (Job& job : jobs_) finish(job, {.finish = Finish::Failed, .error = error.what()});
      return;
    }
    const double seconds = std::chrono::duration<double>(Clock::now() - start).count();
    int tokens = 0;
    for (size_t i = 0; i < spans_.size(); ++i) {
      tokens += spans_[i].size();
      advance(*stepping_[i], spans_[i], seconds);
    }
    if (tokens >= kLeastChunk)
      chunk_ = static_cast<int>(std::clamp<double>(tokens * kStepSeconds / seconds, kLeastChunk, 1 << 20));
  }

  // Every job that is answering gets its token. Prompts share the rest of the step, the oldest first.
  void gather() {
    spans_.clear(), stepping_.clear();
    int room = std::min(chunk_, model_.options.chunk);
    for (Job& job : jobs_) {
      if (job.sequence.size() == 0 && room > 0) resume(job);
      const int count = job.unread() == 1 ? 1 : std::min(job.unread(), room);
      if (count <= 0) continue;
      if (!make_room(job, count)) break;
      room -= count;
      spans_.push_back({std::span(job.tokens).subspan(job.sequence.size(), count), job.sequence.size(),
                        job.sequence.table(), count == job.unread() ? 1 : 0});
      stepping_.push_back(&job);
    }
  }

  // The last token is always computed, since its logits are needed.
  void resume(Job& job) {
    cache_.release(job.sequence);
    cache_.attach(job.sequence, std::span(job.tokens).first(job.tokens.size() - 1));
    if (!job.started) job.usage.cached_tokens = job.sequence.size();
  }

  // Takes pages from younger jobs if need be; they resume later. The oldest job always fits.
  bool make_room(Job& job, int count) {
    for (auto youngest = jobs_.rbegin(); !cache_.reserve(job.sequence, count); ++youngest) {
      if (&*youngest == &job) return false;
      cache_.release(youngest->sequence);
    }
    return true;
  }

  void advance(Job& job, const Span& span, double seconds) {
    Usage& usage = job.usage;
    job.started = true;
    cache_.extend(job.sequence, span.tokens);
    (usage.generated_tokens == 0 ? usage.prompt_seconds : usage.generation_seconds) += seconds;
    usage.read_tokens = std::max(usage.read_tokens, std::min(job.sequence.size(), usage.prompt_tokens));
    if (span.logits == 0) return job.generation->publish({.kind = Event::Kind::Progress, .usage = usage});

    if (!job.sampled)
      return finish(
          job, {.finish = Finish::Failed, .error = "the model's output is not a number; convert or download it again"});
    if (std::find(job.end_tokens.begin(), job.end_tokens.end(), *job.sampled) != job.end_tokens.end())
      return finish(job, {.token = *job.sampled, .finish = Finish::EndToken});
    job.tokens.push_back(*job.sampled);
    ++usage.generated_tokens;
    job.generation->publish({.kind = Event::Kind::Token, .token = *job.sampled, .usage = usage});
    if (usage.generated_tokens == job.max_tokens) return finish(job, {.finish = Finish::MaxTokens});
    if (job.tokens.size() == static_cast<size_t>(context())) finish(job, {.finish = Finish::ContextFull});
  }

  void finish(Job& job, Event event) {
    cache_.release(job.sequence);
    job.done = true;
    event.kind = Event::Kind::Done, event.usage = job.usage;
    job.generation->publish(std::move(event));
  }

  Model model_;
  Transformer transformer_;
  KvCache cache_;
  std::list<Job> jobs_;  // the oldest first
  std::vector<Span> spans_;
  std::vector<Job*> stepping_;  // the job of each span
  int chunk_ = 2 * kLeastChunk;

  std::mutex mutex_;  // for arrivals_ and stopping_
  std::condition_variable wake_;
  std::list<Job> arrivals_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace ix
