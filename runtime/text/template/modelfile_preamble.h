// What a Modelfile puts before every chat: its SYSTEM and MESSAGE lines.
#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <vector>

#include "runtime/text/template/message.h"
#include "runtime/text/template/template_choice.h"
#include "runtime/text/text_run.h"
#include "runtime/text/tokenizer/tokenizer.h"

namespace ix {

// These come from the model's author, like its template, so they are trusted to hold special tokens, as in Ollama.
class ModelfilePreamble {
 public:
  ModelfilePreamble(const TemplateOptions& options, const Tokenizer& tokenizer)
      : system_(options.system), adds_system_(options.adds_system && !system_.empty()), history_(options.history) {
    if (!kHasModelfiles) return;
    marked_system_ = mark_trusted(system_, tokenizer);
    for (Json& message : history_) message["content"] = mark_trusted(message["content"].get<std::string>(), tokenizer);
    std::ranges::sort(trusted_texts_, std::greater(), &std::string::size);
  }

  // The chat's own system message replaces the Modelfile's. As in Ollama it goes after the Modelfile's messages, if the
  // template supports a late system message. Earlier turns have had those messages already.
  void add_to(Json& messages, bool supports_late_system, bool follows_earlier_turns) const {
    const bool has_system = !messages.empty() && has_role(messages[0], "system");
    const bool has_modelfile_system = has_system && json_member(messages[0], "content") == system_;
    if (has_modelfile_system) messages[0]["content"] = marked_system_;
    const bool system_leads = has_modelfile_system || (has_system && !supports_late_system);
    if (!follows_earlier_turns)
      messages.insert(messages.begin() + (system_leads ? 1 : 0), history_.begin(), history_.end());
    if (!has_system && adds_system_)
      messages.insert(messages.begin(), Json{{"role", "system"}, {"content", marked_system_}});
  }

  // For apply_trust_marks.
  [[nodiscard]] const std::vector<std::string>& trusted_texts() const { return trusted_texts_; }

 private:
  // Puts kTrustMark before a text that holds special tokens. It goes after any whitespace, which templates trim.
  std::string mark_trusted(std::string text, const Tokenizer& tokenizer) {
    const TextRun as_message{text, false};
    const TextRun as_template{text, true};
    if (tokenizer.encode({&as_message, 1}, false) == tokenizer.encode({&as_template, 1}, false)) return text;
    const size_t start = std::min(text.find_first_not_of(kBlanks), text.size());
    trusted_texts_.push_back(trimmed(text));
    return text.insert(start, 1, kTrustMark);
  }

  std::string system_;
  bool adds_system_;
  Json history_;
  std::string marked_system_;
  std::vector<std::string> trusted_texts_;
};

}  // namespace ix
