// Many texts that go through a model once each, and give some numbers instead of an answer: what embedding and
// reranking share.
#pragma once

#include <cmath>

#include "runtime/session/session.h"

namespace ix {

struct TextBatchOptions {
  bool truncates = false;      // otherwise a text that is too long is an error
  int max_tokens = INT32_MAX;  // where to truncate, if that is before the end of the context
  std::string cache_salt = {};
  bool caches_prompts = true;
  std::vector<float> adapter_scales = {};
  bool normalizes = true;  // embeddings
  std::string field = {};  // of the request, for errors. Its {} is the text's index
};

class TextBatch {
 public:
  static constexpr size_t kMaxInputs = 2048;  // texts in one request

  TextBatch(const TextBatch&) = delete;

  int tokens = 0;  // of all the texts

  // Waits up to `timeout` for an event. True once all the results are there.
  bool poll(std::chrono::milliseconds timeout) {
    while (missing_ > 0) {
      std::optional<Event> event = channel_->next(std::exchange(timeout, {}));
      if (!event) break;
      if (event->kind != Event::Kind::Done) continue;
      if (event->finish == Finish::Failed || event->finish == Finish::Cancelled) throw engine_failure(*event);
      take(*event);
      --missing_;
    }
    return missing_ == 0;
  }

 protected:
  TextBatch() = default;
  virtual ~TextBatch() {
    if (channel_) channel_->cancel();
  }

  // request_for(index) gives a text's prompt and its kind of output.
  template <class RequestFor>
  void submit(Session& session, size_t count, const TextBatchOptions& options, const RequestFor& request_for) {
    std::vector<Request> requests;
    requests.reserve(count);
    for (size_t index = 0; index < count; ++index) {
      try {
        Request& request = requests.emplace_back(request_for(index));
        session.check_length(request.prompt.size(), request.output_kind == OutputKind::Embed ? 0 : 1);
        set_caching(request, options.cache_salt, options.caches_prompts);
        request.adapter_scales = options.adapter_scales;
        tokens += static_cast<int>(request.prompt.size());
      } catch (const PromptTooLong& error) {
        if (options.field.empty()) throw;
        throw error.of_field(replaced(options.field, "{}", fmt::to_string(index)));
      }
    }
    channel_ = session.submit(std::move(requests));
    missing_ = count;
  }

  // A text's tokens, without BOS and EOS. Of a huge one, only so many that it is sure to be truncated.
  static std::vector<Token> encode(const Session& session, std::string_view text, bool truncates) {
    const auto encode_start = [&](size_t bytes) {
      return session.tokenizer().encode(text.substr(0, bytes), false, false);
    };
    if (truncates) return encode_at_least(session.context(), text.size(), encode_start);
    return encode_unless_huge(text.size(), session.context(), SIZE_MAX, encode_start);
  }

 private:
  virtual void take(Event& done) = 0;

  size_t missing_ = 0;
  std::shared_ptr<EventChannel> channel_;
};

}  // namespace ix
