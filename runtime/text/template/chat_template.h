// Renders messages into a model's prompt, like Transformers' apply_chat_template. template_choice.h picks the template.
#pragma once

#include <algorithm>
#include <ctime>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "runtime/text/harmony/template_input.h"
#include "runtime/text/jinja/template.h"
#include "runtime/text/output_parser.h"
#include "runtime/text/partial_reasoning.h"
#include "runtime/text/reasoning_parser.h"
#include "runtime/text/template/capability_probe.h"
#include "runtime/text/template/gemma_turns.h"
#include "runtime/text/template/glm4_messages.h"
#include "runtime/text/template/image_parts.h"
#include "runtime/text/template/message_adapter.h"
#include "runtime/text/template/modelfile_preamble.h"
#include "runtime/text/template/reasoning_effort.h"
#include "runtime/text/template/template_choice.h"
#include "runtime/text/tokenizer/tokenizer.h"
#include "runtime/text/tools/schema_adapter.h"

namespace ix {

struct TemplateInput {
  Json messages;  // as in OpenAI's chat completions, like the tools; all text is valid UTF-8
  Json tools = nullptr;
  bool add_generation_prompt = true;
  std::time_t now = std::time(nullptr);  // for templates that print the date
  Json variables = Json::object();       // chat_template_kwargs; they override those of the options
  bool continue_final_message = false;   // assistant prefill: the prompt ends inside the last message
  bool follows_earlier_turns = false;    // which the caller has as tokens
  std::string_view image_text = {};      // what the model's template writes for an image; empty: there are none
};

class ChatTemplate {
 public:
  ChatTemplate(const Metadata& metadata, const Tokenizer& tokenizer, const TemplateOptions& options)
      : chosen_(TemplateChooser(metadata, tokenizer).choose(options)),
        template_(with_error_context([&] { return parse(chosen_); })),
        variables_(options.variables),
        preamble_(options, tokenizer),
        syntax_(&ToolCallSyntax::used_by(chosen_.source)),
        tags_(ReasoningTags::used_by(chosen_.source)) {
    variables_["bos_token"] = tokenizer.text(tokenizer.bos().value_or(kNoToken));
    variables_["eos_token"] = tokenizer.text(tokenizer.eos().value_or(kNoToken));
    if (!variables_.contains("documents")) variables_["documents"] = nullptr;  // as Transformers passes it
    if (chosen_.reasons_by_default && !variables_.contains("enable_thinking")) variables_["enable_thinking"] = true;
    reads_only_parts_ = kSeesImages && !chosen_.is_go && shows_only_parts();
    const auto render_effort = [&](const Json& variables) { return render_user_turn(Json::array(), variables); };
    efforts_ = ReasoningEfforts(render_effort, chosen_.source, syntax_->harmony);
    has_hidden_switch_ = hides_no_think();
    const auto render_chat = [&](const Json& messages, const Json& tools) { return render_text({messages, tools}); };
    caps_ = CapabilityProbe(render_chat, *syntax_, tags_).run();
    trusted_texts_ = preamble_.trusted_texts();
    trusted_texts_.insert(trusted_texts_.end(), {tags_.opening(), std::string(tags_.close)});
  }

  // Adapts the messages to the template's capabilities. May be called from several threads at once.
  [[nodiscard]] std::vector<TextRun> render(TemplateInput input) const {
    if (!input.variables.is_object()) fail("a template's variables must be a JSON object; give names and values");
    const std::optional<PartialReasoning> reasoning =
        input.continue_final_message ? prepare_assistant_prefill(input) : std::nullopt;
    if (kHasModelfiles) preamble_.add_to(input.messages, caps_.supports_late_system, input.follows_earlier_turns);
    std::vector<TextRun> runs =
        apply_trust_marks(with_error_context([&] { return render_adapted(input); }), *syntax_, trusted_texts_);
    if (reasoning) {
      reasoning->append_to(runs, tags_, syntax_->harmony);
    } else if (input.continue_final_message) {
      cut_at_prefill_end(runs);
    }
    return runs;
  }

  // How to parse what the model generates after this prompt, tool calls aside. `continues` is for an assistant prefill.
  [[nodiscard]] OutputFormat output_format(std::span<const TextRun> prompt, bool continues = false) const {
    const std::string_view last = prompt.empty() ? std::string_view() : prompt.back().text;
    // Skip the text of the assistant prefill, to see what the template wrote last.
    while (continues && !prompt.empty() && !prompt.back().trusted) prompt = prompt.first(prompt.size() - 1);
    OutputFormat format{.tags = tags_, .starts_in_reasoning = tags_.left_open(prompt), .continues = continues};
    if (syntax_->harmony != nullptr) {
      format.harmony = syntax_->harmony;
      format.starts_in_reasoning =
          continues && !prompt.empty() && prompt.back().text.ends_with(format.harmony->reasoning_header);
      format.harmony_start = format.starts_in_reasoning ? harmony::Start::InReasoning : harmony::Start::InContent;
      if (!continues && last.ends_with(harmony::kAssistant)) format.harmony_start = harmony::Start::InHeader;
    } else if (!continues) {
      format.strips_first_space = !last.empty() && kBlanks.find(last.back()) == std::string_view::npos;
      if (format.strips_first_space && !format.starts_in_reasoning) format.lead = tags_.before_open;
    }
    return format;
  }

  [[nodiscard]] const std::string& name() const { return chosen_.name; }
  [[nodiscard]] bool is_fallback() const { return chosen_.is_fallback; }  // nothing in the model names a format
  [[nodiscard]] const std::string& note() const { return chosen_.note; }
  [[nodiscard]] const ToolCallSyntax& tool_syntax() const { return *syntax_; }
  [[nodiscard]] const std::string& source() const { return chosen_.source; }

  // OLMo 3 Think's template has only the opening tag.
  [[nodiscard]] bool supports_reasoning() const {
    return syntax_->harmony != nullptr || mentions(tags_.close) || mentions(tags_.opening());
  }

 private:
  static constexpr char kPrefillEnd = '\xFE';  // marks the end of an assistant prefill; UTF-8 has no such byte

  static constexpr const char* kNoThink = "/no_think";

  using Parsed = std::variant<jinja::Template, go_template::Template>;

  static Parsed parse(const ChosenTemplate& chosen) {
    if (kHasModelfiles && chosen.is_go) return go_template::Template(chosen.source);
    return jinja::Template(chosen.source);
  }

  template <class Work>
  std::invoke_result_t<Work> with_error_context(Work work) const {
    try {
      return work();
    } catch (const jinja::RaisedException& raised) {
      fail("{} refuses these messages: {}; change them, or choose another with --chat-template", name(), raised.what());
    } catch (const Error& error) {
      fail("{} fails: {}; choose another with --chat-template or --chat-template-file", name(), error.what());
    }
  }

  // Templates build special tokens from roles ('<|' + role + '|>'), so the standard roles are trusted. Depth 2 is
  // messages[i].role.
  static bool is_trusted(std::string_view key, std::string_view text, int depth) {
    if (depth == 0) return key == "bos_token" || key == "eos_token";
    return depth == 2 && key == "role" && is_among(text, "system developer user assistant tool");
  }

  [[nodiscard]] std::vector<TextRun> render_adapted(const TemplateInput& input) const {
    const auto render_for = [&](const TemplateCapabilities& caps) {
      MessageAdapter::Adapted chat = MessageAdapter(caps, *syntax_, tags_).adapt(input.messages, input.tools);
      for (Json& tool : chat.tools) adapt_schema(tool["function"]);
      std::vector<TextRun> runs = render_with_images(std::move(chat), input);
      if (caps.supports_tool_calls && syntax_->notation == Notation::Gemma)
        reopen_gemma_turns(runs, input.add_generation_prompt);
      return runs;
    };
    try {
      return render_for(caps_);
    } catch (const Error&) {
      const auto has_calls = [](const Json& message) { return message.contains("tool_calls"); };
      if (!caps_.supports_tool_calls || (input.tools.empty() && std::ranges::none_of(input.messages, has_calls))) throw;
    }
    // No probe foresees every schema or order of tool calls that a template fails on, so retry with them as plain text.
    TemplateCapabilities plain = caps_;
    plain.supports_tool_calls = false;
    plain.supports_tools = false;
    plain.supports_orphan_results = false;
    return render_for(plain);
  }

  // A template that knows no images gets their marks as text.
  [[nodiscard]] std::vector<TextRun> render_with_images(MessageAdapter::Adapted chat,
                                                        const TemplateInput& input) const {
    if (kSeesImages && !input.image_text.empty()) try {
        MessageAdapter::Adapted parted = chat;
        const std::vector<size_t> images = split_into_image_parts(parted.messages);
        std::vector<TextRun> runs = render_template(std::move(parted), input);
        if (restore_image_marks(runs, input.image_text, images)) return runs;
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): if the parts are not the cause, it fails again below
      }
    return render_template(std::move(chat), input);
  }

  // Some vision models' templates show nothing of a content that is a string.
  [[nodiscard]] bool shows_only_parts() const {
    constexpr const char* kProbe = "a probe's text";
    Json messages = Json::array({{{"role", "user"}, {"content", kProbe}}});
    const auto is_shown = [&] {
      try {
        return render_text({messages, Json::array()}).find(kProbe) != std::string::npos;
      } catch (const Error&) {
        return false;
      }
    };
    if (is_shown()) return false;
    wrap_texts_in_parts(messages);
    return is_shown();
  }

  [[nodiscard]] bool mentions(std::string_view text) const { return source().find(text) != std::string::npos; }

  // Nemotron Nano v2's template ignores enable_thinking. It looks for a command in the messages, and removes it.
  [[nodiscard]] bool hides_no_think() const {
    if (!mentions(kNoThink)) return false;
    const std::string plain = render_user_turn(Json::array(), {{"enable_thinking", false}});
    try {
      const Json message{{"role", "user"}, {"content", std::string("?") + kNoThink}};
      const std::string switched = render_text({Json::array({message}), Json::array()}, {{"enable_thinking", false}});
      return switched != plain && switched.find(kNoThink) == std::string::npos;
    } catch (const Error&) {
      return false;
    }
  }

  static void add_no_think(Json& messages) {
    const auto is_user = [](const Json& message) { return has_role(message, "user"); };
    const auto last = std::find_if(messages.rbegin(), messages.rend(), is_user);
    if (last != messages.rend()) append_content((*last)["content"], kNoThink, "");
  }

  void adapt_schema(Json& function) const {
    const auto render_tool = [&](const Json& parameters) {
      const Json probed{{"name", "probe"}, {"description", "probe"}, {"parameters", parameters}};
      return render_user_turn(Json::array({{{"type", "function"}, {"function", probed}}}), Json::object());
    };
    ToolSchemaAdapter(*schema_probe_, render_tool).adapt(function);
  }

  // For probes. The date is fixed, so that two prompts differ only by their input.
  [[nodiscard]] std::string render_text(MessageAdapter::Adapted chat, const Json& variables = Json::object()) const {
    std::string text;
    for (const TextRun& run : render_template(std::move(chat), {.messages = {}, .now = 0, .variables = variables}))
      text += run.text;
    return text;
  }

  // Renders a chat of one user message. Empty if the template fails.
  [[nodiscard]] std::string render_user_turn(const Json& tools, const Json& variables) const {
    try {
      return render_text({Json::array({{{"role", "user"}, {"content", "?"}}}), tools}, variables);
    } catch (const Error&) {
      return "";
    }
  }

  [[nodiscard]] std::vector<TextRun> render_template(MessageAdapter::Adapted chat, const TemplateInput& input) const {
    Json variables = variables_;
    variables.update(input.variables);
    // These two are trusted, so a request must not override them.
    for (const char* name : {"bos_token", "eos_token"}) variables[name] = variables_[name];
    if (has_hidden_switch_ && json_member(variables, "enable_thinking") == false) add_no_think(chat.messages);
    if (syntax_->calls_in_metadata) chat.messages = as_glm4_messages(std::move(chat.messages));
    if (reads_only_parts_) wrap_texts_in_parts(chat.messages);
    variables["messages"] = std::move(chat.messages);
    variables["tools"] = std::move(chat.tools);
    variables["add_generation_prompt"] = input.add_generation_prompt;
    efforts_.adapt(variables);
    if (syntax_->harmony != nullptr) harmony::adapt_template_input(*syntax_->harmony, variables);
    std::tm local{};
    localtime_r(&input.now, &local);
    if (kHasModelfiles && chosen_.is_go) return std::get<go_template::Template>(template_).render(variables, local);
    return std::get<jinja::Template>(template_).render(variables, is_trusted, local);
  }

  // Removes the final message and returns it if it begins with reasoning. Otherwise it marks the end of its content.
  std::optional<PartialReasoning> prepare_assistant_prefill(TemplateInput& input) const {
    if (input.messages.empty() || !has_role(input.messages.back(), "assistant"))
      fail("only an assistant's message can be continued; end the conversation with one");
    std::optional<PartialReasoning> reasoning = PartialReasoning::of(input.messages.back(), tags_);
    input.add_generation_prompt = reasoning.has_value();
    if (reasoning) {
      input.messages.erase(input.messages.size() - 1);
      input.variables.update({{"enable_thinking", true}, {"thinking", true}});
    } else {
      input.messages.back().erase("tool_calls");  // they would come after the content
      append_content(input.messages.back()["content"], std::string{kPrefillEnd}, "");
    }
    return reasoning;
  }

  // Drops what the template wrote after the assistant prefill, such as its end-of-turn token.
  void cut_at_prefill_end(std::vector<TextRun>& runs) const {
    while (!runs.empty() && runs.back().text.find(kPrefillEnd) == std::string::npos) runs.pop_back();
    if (runs.empty()) fail("{} leaves out the message to continue; choose another with --chat-template", name());
    runs.back().text.resize(runs.back().text.rfind(kPrefillEnd));
    if (runs.back().text.empty()) runs.pop_back();
  }

  ChosenTemplate chosen_;
  Parsed template_;
  Json variables_;
  ModelfilePreamble preamble_;
  const ToolCallSyntax* syntax_;
  ReasoningTags tags_;
  ReasoningEfforts efforts_;
  bool reads_only_parts_ = false;
  bool has_hidden_switch_ = false;  // kNoThink in a message turns reasoning off
  TemplateCapabilities caps_;
  std::vector<std::string> trusted_texts_;  // for apply_trust_marks
  std::shared_ptr<SchemaProbe> schema_probe_ = std::make_shared<SchemaProbe>();
};

}  // namespace ix
