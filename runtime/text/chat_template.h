// Turns messages into a model's prompt, by its own Jinja template or a built-in one.
#pragma once

#include <ctime>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/text/builtin_templates.h"
#include "runtime/text/jinja/template.h"
#include "runtime/text/thinking.h"
#include "runtime/text/tokenizer.h"

namespace ix {

struct TemplateOptions {
  std::string choice;               // a built-in name or Jinja text; empty: the model's own
  Json variables = Json::object();  // more for the template to read, such as enable_thinking
};

struct TemplateInput {
  Json messages;  // objects with a role and content
  Json tools = nullptr;
  bool add_generation_prompt = true;
  std::time_t now = std::time(nullptr);  // for templates that print the date
};

class ChatTemplate {
 public:
  ChatTemplate(const Metadata& metadata, const Tokenizer& tokenizer, const TemplateOptions& options)
      : origin_(choose(metadata, tokenizer, options.choice)),
        template_(explaining_errors([&] { return jinja::Template(origin_.source); })),
        variables_(options.variables) {
    variables_["bos_token"] = tokenizer.text(tokenizer.bos().value_or(kNoToken));
    variables_["eos_token"] = tokenizer.text(tokenizer.eos().value_or(kNoToken));
    if (!variables_.contains("documents")) variables_["documents"] = nullptr;  // as Transformers passes it
    has_system_role_ = shows_system_message();
  }

  [[nodiscard]] std::vector<TextSpan> render(TemplateInput input) const {
    if (!has_system_role_) fold_system_message(input.messages);
    return explaining_errors([&] { return render_as_given(std::move(input)); });
  }

  [[nodiscard]] const std::string& name() const { return origin_.name; }
  [[nodiscard]] bool is_a_guess() const { return origin_.is_a_guess; }  // nothing in the model names a format
  [[nodiscard]] ThinkingTags thinking_tags() const { return ThinkingTags::used_by(origin_.source); }

 private:
  struct Origin {
    std::string name, source;
    bool is_a_guess = false;
  };

  static Origin choose(const Metadata& metadata, const Tokenizer& tokenizer, std::string_view choice) {
    const auto is_jinja = [](std::string_view text) {
      return text.find("{{") != std::string_view::npos || text.find("{%") != std::string_view::npos;
    };
    if (is_jinja(choice)) return {"the given chat template", std::string(choice)};
    const auto own = metadata.get<std::string_view>("tokenizer.chat_template", "");
    if (choice.empty() && is_jinja(own)) return {"the model's chat template", std::string(own)};

    const bool is_bpe = metadata.get<std::string_view>("tokenizer.ggml.model", "") == "gpt2";
    std::string names;
    for (const auto& [name, marker, source] : builtin_templates()) {
      const bool fits = tokenizer.find(marker) && (!name.starts_with("mistral") || name.ends_with("tekken") == is_bpe);
      if (choice.empty() ? fits : choice == name) return {fmt::format("the built-in {} template", name), source};
      names += fmt::format("{}, ", name);
    }
    if (!choice.empty()) fail<UsageError>("'{:.40}' is not a chat template; give {}or Jinja text", choice, names);
    Origin fallback = choose(metadata, tokenizer, "chatml");
    fallback.is_a_guess = true;
    return fallback;
  }

  template <class Work>
  std::invoke_result_t<Work> explaining_errors(Work work) const {
    try {
      return work();
    } catch (const jinja::Refusal& refusal) {
      fail("{} refuses these messages: {}; change them, or choose another with --chat-template", name(),
           refusal.what());
    } catch (const Error& error) {
      fail("{} fails: {}; choose another with --chat-template or --chat-template-file", name(), error.what());
    }
  }

  // Templates build control tokens from roles ('<|' + role + '|>'), so the standard ones count as their own words.
  static bool is_trusted(std::string_view key, std::string_view text, int depth) {
    if (depth == 0) return key == "bos_token" || key == "eos_token";
    return depth == 2 && key == "role" && jinja::is_among(text, "system developer user assistant tool");
  }

  [[nodiscard]] std::vector<TextSpan> render_as_given(TemplateInput input) const {
    Json variables = variables_;
    variables["messages"] = std::move(input.messages);
    variables["tools"] = std::move(input.tools);
    variables["add_generation_prompt"] = input.add_generation_prompt;
    std::tm local{};
    localtime_r(&input.now, &local);
    return template_.render(variables, is_trusted, local);
  }

  // Some templates refuse a system message, and others leave it out silently.
  [[nodiscard]] bool shows_system_message() const {
    constexpr std::string_view kProbe = "4179065238";
    const Json messages{{{"role", "system"}, {"content", kProbe}}, {{"role", "user"}, {"content", "Hello"}}};
    try {
      return std::ranges::any_of(render_as_given({messages}),
                                 [&](const TextSpan& span) { return span.text.find(kProbe) != std::string::npos; });
    } catch (const Error&) {
      return false;  // any other fault shows again with the real messages
    }
  }

  // Content is a string, or an array of parts.
  static void fold_system_message(Json& messages) {
    const auto has_role = [&](size_t at, const char* role) {
      return at < messages.size() && messages[at].contains("role") && messages[at]["role"] == role;
    };
    if (!has_role(0, "system")) return;
    messages[0]["role"] = "user";
    if (!has_role(1, "user")) return;
    Json &system = messages[0]["content"], &user = messages[1]["content"];
    if (system.is_string() && user.is_string()) {
      user = system.get<std::string>() + "\n\n" + user.get<std::string>();
    } else {
      for (Json* content : {&system, &user})
        if (!content->is_array()) *content = Json::array({{{"type", "text"}, {"text", *content}}});
      user.insert(user.begin(), system.begin(), system.end());
    }
    messages.erase(0);
  }

  Origin origin_;
  jinja::Template template_;
  Json variables_;
  bool has_system_role_ = true;
};

}  // namespace ix
