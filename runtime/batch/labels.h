// --choices: classification by logits. The labels' tokens form a trie, and a label's probability is the product of
// the softmaxes at the nodes where it branches from the others. Nothing is generated.
#pragma once

#include <cmath>
#include <deque>
#include <map>
#include <numeric>
#include <set>

#include "runtime/batch/work.h"
#include "runtime/session/session.h"

namespace ix {

class Labels {
 public:
  struct Node {
    std::set<size_t> labels;  // those that it leads to; with only one, nothing more needs computing
    std::map<Token, Node> children;
  };

  Labels(const Session& session, std::vector<std::string> names) : session_(session), names_(std::move(names)) {
    Task question;
    question.messages = Json::array({{{"role", "user"}, {"content", "?"}}});
    std::vector<std::pair<size_t, std::vector<Token>>> answers;
    for (size_t label = 0; label < names_.size(); ++label)
      for (const std::string& text : variants_of(names_[label]))
        answers.emplace_back(label, with_answer(question, text).tokens);
    // A label is tokenized in its place, since its first token may merge with the end of the template.
    const std::vector<Token> first = with_answer(question, names_[0]).tokens;
    ptrdiff_t common_prefix = std::ssize(first);
    for (const auto& [label, tokens] : answers)
      common_prefix = std::min(common_prefix, std::ranges::mismatch(first, tokens).in1 - first.begin());
    first_label_tokens_ = first.size() - common_prefix;
    for (const auto& [label, tokens] : answers) insert(label, std::span(tokens).subspan(common_prefix));
    require_distinct(root_);
  }

  [[nodiscard]] const Node& root() const { return root_; }
  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }

  // The tokens up to the trie's root.
  [[nodiscard]] PromptTokens prompt_for(const Task& question) const {
    PromptTokens prompt = with_answer(question, names_[0]);
    prompt.tokens.resize(prompt.tokens.size() - first_label_tokens_);
    return prompt;
  }

 private:
  // Models start an answer with a capital, whatever the list has.
  [[nodiscard]] std::set<std::string> variants_of(const std::string& name) const {
    std::string capitalized = name;
    capitalized[0] = static_cast<char>(std::toupper(static_cast<uint8_t>(name[0])));
    return {name, std::ranges::count(names_, capitalized) > 0 ? name : capitalized};
  }

  // The answer is an assistant message to be continued, which every template puts after any reasoning.
  [[nodiscard]] PromptTokens with_answer(const Task& question, const std::string& answer) const {
    Task task = session_.new_task();
    task.reasoning = false;
    task.messages = question.messages;
    task.images = question.images;
    task.messages.push_back({{"role", "assistant"}, {"content", answer}});
    return session_.image_prompts().encode(session_.render(task), task.images);
  }

  // The end tokens tell a label from a longer one that starts with it.
  void insert(size_t label, std::span<const Token> tokens) {
    Node* node = &root_;
    for (const Token token : tokens) {
      node->labels.insert(label);
      node = &node->children[token];
    }
    node->labels.insert(label);
    for (const Token end : session_.tokenizer().end_tokens()) node->children[end].labels.insert(label);
  }

  void require_distinct(const Node& node) const {
    if (node.children.empty() && node.labels.size() > 1)
      fail<UsageError>("this model cannot tell '{}' from '{}'; rename one", names_[*node.labels.begin()],
                       names_[*node.labels.rbegin()]);
    for (const auto& [token, child] : node.children) require_distinct(child);
  }

  const Session& session_;
  std::vector<std::string> names_;
  Node root_;
  size_t first_label_tokens_ = 0;  // past the prefix that all labels have in common
};

// Classifies one row. A node's request follows its parent's, so the prefix cache has all but the node's own tokens.
class LabelWork : public RowWork {
 public:
  LabelWork(Session& session, const Labels& labels, const Task& question)
      : session_(session), labels_(labels), probabilities_(labels.names().size()) {
    PromptTokens prompt = labels.prompt_for(question);
    images_ = std::move(prompt.images);
    visit(labels.root(), std::move(prompt.tokens), 1);
  }

  std::optional<Outcome> poll(std::chrono::milliseconds timeout) override {
    while (!pending_.empty()) {
      const std::optional<Event> event = pending_.front().channel->next(std::exchange(timeout, {}));
      if (!event) return std::nullopt;
      if (event->kind != Event::Kind::Done) continue;
      if (event->finish == Finish::Failed) throw engine_failure(*event);
      visit_children(pending_.front(), event->logits);
      pending_.pop_front();
    }
    const auto best = std::ranges::max_element(probabilities_);
    return Outcome{.text = labels_.names()[best - probabilities_.begin()],
                   .probability = *best / std::accumulate(probabilities_.begin(), probabilities_.end(), 0.0)};
  }

 private:
  static constexpr double kNegligible = 1e-5;  // a branch this unlikely is not worth a forward pass

  // A node whose logits the engine is computing.
  struct PendingNode {
    const Labels::Node* node;
    std::vector<Token> tokens;
    double probability;
    std::shared_ptr<EventChannel> channel;
  };

  void visit(const Labels::Node& node, std::vector<Token> tokens, double probability) {
    if (node.labels.size() == 1) {
      probabilities_[*node.labels.begin()] += probability;
      return;
    }
    if (probability < kNegligible) return;
    if (node.children.size() == 1) {
      const auto& [token, child] = *node.children.begin();
      tokens.push_back(token);
      return visit(child, std::move(tokens), probability);
    }
    std::span<const SharedImage> images = images_;
    Request request{.prompt = session_.image_prompts().segments_of(tokens, images), .output_kind = OutputKind::Logits};
    for (const auto& [token, child] : node.children) request.logit_tokens.push_back(token);
    pending_.push_back({&node, std::move(tokens), probability, session_.submit(std::move(request))});
  }

  // `logits` has one for each child.
  void visit_children(const PendingNode& parent, const std::vector<float>& logits) {
    const float top = std::ranges::max(logits);
    double total = 0;
    for (const float logit : logits) total += std::exp(double(logit - top));
    for (size_t i = 0; const auto& [token, child] : parent.node->children) {
      std::vector<Token> tokens = child.labels.size() > 1 ? parent.tokens : std::vector<Token>();
      tokens.push_back(token);
      visit(child, std::move(tokens), parent.probability * std::exp(double(logits[i++] - top)) / total);
    }
  }

  Session& session_;
  const Labels& labels_;
  std::vector<SharedImage> images_;    // of the row's prompt
  std::vector<double> probabilities_;  // by label
  std::deque<PendingNode> pending_;
};

}  // namespace ix
