// Turns messages into a model's prompt, by the template that template_choice.h picks.
#pragma once

#include <ctime>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "runtime/text/answer_reader.h"
#include "runtime/text/begun_thought.h"
#include "runtime/text/chat_opening.h"
#include "runtime/text/effort_levels.h"
#include "runtime/text/gemma_turns.h"
#include "runtime/text/harmony/template_input.h"
#include "runtime/text/jinja/template.h"
#include "runtime/text/message_fitter.h"
#include "runtime/text/template_choice.h"
#include "runtime/text/thinking.h"
#include "runtime/text/tokenizer.h"
#include "runtime/text/tools/schema_fitter.h"

namespace ix {

struct TemplateInput {
  Json messages;  // as in OpenAI's chat completions, like the tools; all text is valid UTF-8
  Json tools = nullptr;
  bool add_generation_prompt = true;
  std::time_t now = std::time(nullptr);  // for templates that print the date
  Json variables = Json::object();       // over those of the options
  bool continue_last = false;            // the prompt ends with the content of the last message, an assistant's
};

class ChatTemplate {
 public:
  ChatTemplate(const Metadata& metadata, const Tokenizer& tokenizer, const TemplateOptions& options)
      : origin_(TemplateChooser(metadata, tokenizer).choose(options)),
        template_(explaining_errors([&] { return parse(origin_); })),
        variables_(options.variables),
        opening_(options, tokenizer),
        syntax_(&ToolSyntax::used_by(origin_.source)),
        tags_(ThinkingTags::used_by(origin_.source)) {
    variables_["bos_token"] = tokenizer.text(tokenizer.bos().value_or(kNoToken));
    variables_["eos_token"] = tokenizer.text(tokenizer.eos().value_or(kNoToken));
    if (!variables_.contains("documents")) variables_["documents"] = nullptr;  // as Transformers passes it
    if (origin_.thinks_by_default && !variables_.contains("enable_thinking")) variables_["enable_thinking"] = true;
    const auto render_effort = [&](const Json& variables) { return render_question(Json::array(), variables); };
    efforts_ = EffortLevels(render_effort, origin_.source, syntax_->is_harmony);
    const auto render_chat = [&](const Json& messages, const Json& tools) { return render_text({messages, tools}); };
    abilities_ = TemplateProbe(render_chat, *syntax_, tags_).run();
    own_texts_ = opening_.own_texts();
    own_texts_.insert(own_texts_.end(), {tags_.opening(), std::string(tags_.close)});
  }

  // Fits the messages to what the template can do. May be called from several threads at once.
  [[nodiscard]] std::vector<TextSpan> render(TemplateInput input) const {
    if (!input.variables.is_object()) fail("a template's variables must be a JSON object; give names and values");
    const std::optional<BegunThought> thought = input.continue_last ? prepare_to_continue(input) : std::nullopt;
    opening_.add_to(input.messages, abilities_.late_system);
    std::vector<TextSpan> spans =
        trust_own_tags(explaining_errors([&] { return render_fitted(input); }), *syntax_, own_texts_);
    if (thought) {
      thought->append_to(spans, tags_, syntax_->is_harmony);
    } else if (input.continue_last) {
      cut_at_mark(spans);
    }
    return spans;
  }

  // How the answer to a rendered prompt is written, calls apart.
  [[nodiscard]] AnswerFormat answer_format(std::span<const TextSpan> prompt, bool continues = false) const {
    const std::string_view last = prompt.empty() ? std::string_view() : prompt.back().text;
    // What a continued message has said so far follows the template's last words.
    while (continues && !prompt.empty() && !prompt.back().trusted) prompt = prompt.first(prompt.size() - 1);
    AnswerFormat format{.tags = tags_, .opens_thinking = tags_.left_open(prompt), .continues = continues};
    if (syntax_->is_harmony) {
      format.opens_thinking = continues && !prompt.empty() && prompt.back().text.ends_with(harmony::kThinkingHeader);
      format.harmony = format.opens_thinking ? harmony::Start::InThinking : harmony::Start::InText;
      if (!continues && last.ends_with(harmony::kAssistant)) format.harmony = harmony::Start::InHeader;
    } else if (!continues) {
      format.needs_space = !last.empty() && kBlanks.find(last.back()) == std::string_view::npos;
      if (format.needs_space && !format.opens_thinking) format.lead = tags_.before_open;
    }
    return format;
  }

  [[nodiscard]] const std::string& name() const { return origin_.name; }
  [[nodiscard]] bool is_a_guess() const { return origin_.is_a_guess; }  // nothing in the model names a format
  [[nodiscard]] const std::string& note() const { return origin_.note; }
  [[nodiscard]] bool knows_thinking() const { return source().find(thinking_tags().close) != std::string::npos; }
  [[nodiscard]] ThinkingTags thinking_tags() const { return tags_; }
  [[nodiscard]] const ToolSyntax& tool_syntax() const { return *syntax_; }
  [[nodiscard]] const std::string& source() const { return origin_.source; }

 private:
  static constexpr char kEndOfLast = '\xFE';  // not a byte of UTF-8

  using Parsed = std::variant<jinja::Template, go_template::Template>;

  static Parsed parse(const ChosenTemplate& chosen) {
    return chosen.is_go ? Parsed(go_template::Template(chosen.source)) : Parsed(jinja::Template(chosen.source));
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

  [[nodiscard]] std::vector<TextSpan> render_fitted(const TemplateInput& input) const {
    const auto render_for = [&](const TemplateAbilities& abilities) {
      MessageFitter::Fitted chat = MessageFitter(abilities, *syntax_, tags_).fit(input.messages, input.tools);
      for (Json& tool : chat.tools) fit_schema(tool["function"]);
      std::vector<TextSpan> spans = render_as_given(std::move(chat), input);
      if (abilities.calls && syntax_->notation == Notation::Gemma)
        reopen_gemma_turns(spans, input.add_generation_prompt);
      return spans;
    };
    try {
      return render_for(abilities_);
    } catch (const Error&) {
      const auto has_calls = [](const Json& message) { return message.contains("tool_calls"); };
      if (!abilities_.calls || (input.tools.empty() && std::ranges::none_of(input.messages, has_calls))) throw;
    }
    // No probe foresees every schema or order of calls that a template trips over, but as text they all pass.
    TemplateAbilities plain = abilities_;
    plain.calls = plain.tool_list = plain.stray_results = false;
    return render_for(plain);
  }

  void fit_schema(Json& function) const {
    const auto render_tool = [&](const Json& parameters) {
      const Json probed{{"name", "probe"}, {"description", "probe"}, {"parameters", parameters}};
      return render_question(Json::array({{{"type", "function"}, {"function", probed}}}), Json::object());
    };
    SchemaFitter(*schema_probe_, render_tool).fit(function);
  }

  // For probes. The clock stands still, so that two prompts differ only by what was given.
  [[nodiscard]] std::string render_text(MessageFitter::Fitted chat, const Json& variables = Json::object()) const {
    std::string text;
    for (const TextSpan& span : render_as_given(std::move(chat), {.messages = {}, .now = 0, .variables = variables}))
      text += span.text;
    return text;
  }

  // Empty if the template fails.
  [[nodiscard]] std::string render_question(const Json& tools, const Json& variables) const {
    try {
      return render_text({Json::array({{{"role", "user"}, {"content", "?"}}}), tools}, variables);
    } catch (const Error&) {
      return "";
    }
  }

  [[nodiscard]] std::vector<TextSpan> render_as_given(MessageFitter::Fitted chat, const TemplateInput& input) const {
    Json variables = variables_;
    variables.update(input.variables);
    for (const char* own : {"bos_token", "eos_token"}) variables[own] = variables_[own];
    variables["messages"] = std::move(chat.messages);
    variables["tools"] = std::move(chat.tools);
    variables["add_generation_prompt"] = input.add_generation_prompt;
    efforts_.fit(variables);
    if (syntax_->is_harmony) harmony::fit_template_input(variables);
    std::tm local{};
    localtime_r(&input.now, &local);
    if (origin_.is_go) return std::get<go_template::Template>(template_).render(variables, local);
    return std::get<jinja::Template>(template_).render(variables, is_trusted, local);
  }

  // Takes the last message out if it begins with thinking, and otherwise marks its end.
  std::optional<BegunThought> prepare_to_continue(TemplateInput& input) const {
    if (input.messages.empty() || !has_role(input.messages.back(), "assistant"))
      fail("only an assistant's message can be continued; end the conversation with one");
    std::optional<BegunThought> thought = BegunThought::of(input.messages.back(), tags_);
    input.add_generation_prompt = thought.has_value();
    if (thought) {
      input.messages.erase(input.messages.size() - 1);
      input.variables.update({{"enable_thinking", true}, {"thinking", true}});
    } else {
      input.messages.back().erase("tool_calls");  // they would come after the content
      append_content(input.messages.back()["content"], std::string{kEndOfLast}, "");
    }
    return thought;
  }

  void cut_at_mark(std::vector<TextSpan>& spans) const {
    while (!spans.empty() && spans.back().text.find(kEndOfLast) == std::string::npos) spans.pop_back();
    if (spans.empty()) fail("{} leaves out the message to continue; choose another with --chat-template", name());
    spans.back().text.resize(spans.back().text.rfind(kEndOfLast));
    if (spans.back().text.empty()) spans.pop_back();
  }

  ChosenTemplate origin_;
  Parsed template_;
  Json variables_;
  ChatOpening opening_;
  const ToolSyntax* syntax_;
  ThinkingTags tags_;
  EffortLevels efforts_;
  TemplateAbilities abilities_;
  std::vector<std::string> own_texts_;  // for trust_own_tags
  std::shared_ptr<SchemaProbe> schema_probe_ = std::make_shared<SchemaProbe>();
};

}  // namespace ix
