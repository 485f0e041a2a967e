// --choices: the probability of each label, read from the logits where the labels' tokens part ways.
#pragma once

#include <cmath>
#include <deque>
#include <map>
#include <numeric>
#include <set>

#include "runtime/batch/work.h"
#include "runtime/serve/served_model.h"

namespace ix {

class Labels {
 public:
  struct Fork {
    std::set<size_t> labels;  // that it leads to; with one, nothing more needs computing
    std::map<Token, Fork> next;
  };

  Labels(const ServedModel& model, std::vector<std::string> names) : model_(model), names_(std::move(names)) {
    const Json question = Json::array({{{"role", "user"}, {"content", "?"}}});
    std::vector<std::pair<size_t, std::vector<Token>>> spellings;
    for (size_t label = 0; label < names_.size(); ++label)
      for (const std::string& text : spellings_of(names_[label]))
        spellings.emplace_back(label, answered(question, text));
    const std::vector<Token> first = answered(question, names_[0]);
    ptrdiff_t common = std::ssize(first);
    for (const auto& [label, tokens] : spellings)
      common = std::min(common, std::ranges::mismatch(first, tokens).in1 - first.begin());
    first_tokens_ = first.size() - common;
    for (const auto& [label, tokens] : spellings) {
      Fork* fork = &root_;
      for (const Token token : std::span(tokens).subspan(common)) fork->labels.insert(label), fork = &fork->next[token];
      fork->labels.insert(label);
      for (const Token end : model.tokenizer().end_tokens()) fork->next[end].labels.insert(label);
    }
    check_apart(root_);
  }

  [[nodiscard]] const Fork& root() const { return root_; }
  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }

  [[nodiscard]] std::vector<Token> prompt_for(const Json& messages) const {
    std::vector<Token> tokens = answered(messages, names_[0]);
    tokens.resize(tokens.size() - first_tokens_);
    return tokens;
  }

 private:
  // Models start an answer with a capital, whatever the list has.
  [[nodiscard]] std::set<std::string> spellings_of(const std::string& name) const {
    std::string other = name;
    other[0] = static_cast<char>(std::toupper(static_cast<uint8_t>(name[0])));
    return {name, std::ranges::count(names_, other) > 0 ? name : other};
  }

  // As an answer that has begun, which every template writes past any thinking.
  [[nodiscard]] std::vector<Token> answered(const Json& messages, const std::string& answer) const {
    Task task = model_.new_task();
    task.messages = messages, task.thinking = false;
    task.messages.push_back({{"role", "assistant"}, {"content", answer}});
    return model_.encode(model_.render(task));
  }

  void check_apart(const Fork& fork) const {
    if (fork.next.empty() && fork.labels.size() > 1)
      fail<UsageError>("this model cannot tell '{}' from '{}'; rename one", names_[*fork.labels.begin()],
                       names_[*fork.labels.rbegin()]);
    for (const auto& [token, next] : fork.next) check_apart(next);
  }

  const ServedModel& model_;
  std::vector<std::string> names_;
  Fork root_;
  size_t first_tokens_ = 0;  // of the first label, past what all have in common
};

// A fork is asked about once the one before it is done, so that only its own tokens are computed.
class LabelWork : public RowWork {
 public:
  LabelWork(ServedModel& model, const Labels& labels, const Json& messages)
      : model_(model), labels_(labels), odds_(labels.names().size()) {
    follow(labels.root(), labels.prompt_for(messages), 1);
  }

  std::optional<Outcome> poll(std::chrono::milliseconds patience) override {
    while (!asked_.empty()) {
      const std::optional<Event> event = asked_.front().generation->next(std::exchange(patience, {}));
      if (!event) return std::nullopt;
      if (event->kind != Event::Kind::Done) continue;
      if (event->finish == Finish::Failed) throw ApiError(500, event->error);
      share_out(asked_.front());
      asked_.pop_front();
    }
    const auto best = std::ranges::max_element(odds_);
    return Outcome{.text = labels_.names()[best - odds_.begin()],
                   .probability = *best / std::accumulate(odds_.begin(), odds_.end(), 0.0)};
  }

 private:
  static constexpr double kNegligible = 1e-5;

  struct Reader : Constraint {
    std::vector<Token> tokens;
    std::vector<float> logits;

    void mask(std::span<float> all) override {
      for (const Token token : tokens) logits.push_back(all[token]);
    }
    void accept(Token /*token*/) override {}
  };

  struct Question {
    const Labels::Fork* fork;
    std::vector<Token> tokens;
    double odds;
    std::shared_ptr<Reader> reader;
    std::shared_ptr<Generation> generation;
  };

  void follow(const Labels::Fork& fork, std::vector<Token> tokens, double odds) {
    if (fork.labels.size() == 1) return void(odds_[*fork.labels.begin()] += odds);
    if (odds < kNegligible) return;
    if (fork.next.size() == 1) {
      tokens.push_back(fork.next.begin()->first);
      return follow(fork.next.begin()->second, std::move(tokens), odds);
    }
    const auto reader = std::make_shared<Reader>();
    for (const auto& [token, next] : fork.next) reader->tokens.push_back(token);
    Request request{.prompt = tokens, .max_tokens = 1, .end_tokens = {}, .sampling = {}, .constraint = reader};
    request.sampling.temperature = 0;
    asked_.push_back({&fork, std::move(tokens), odds, reader, model_.submit(std::move(request))});
  }

  void share_out(const Question& question) {
    const std::vector<float>& logits = question.reader->logits;
    const float top = std::ranges::max(logits);
    double total = 0;
    for (const float logit : logits) total += std::exp(double(logit - top));
    for (size_t i = 0; const auto& [token, next] : question.fork->next) {
      std::vector<Token> tokens = next.labels.size() > 1 ? question.tokens : std::vector<Token>();
      tokens.push_back(token);
      follow(next, std::move(tokens), question.odds * std::exp(double(logits[i++] - top)) / total);
    }
  }

  ServedModel& model_;
  const Labels& labels_;
  std::vector<double> odds_;
  std::deque<Question> asked_;
};

}  // namespace ix
