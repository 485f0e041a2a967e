// Which chat template a model gets: the user's, Ollama's, the file's or a built-in one.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/features.h"
#include "core/strings.h"
#include "runtime/text/go_template/template.h"
#include "runtime/text/template/builtin_templates.h"
#include "runtime/text/tokenizer/tokenizer.h"

namespace ix {

struct TemplateOptions {
  std::string choice;               // a built-in name or Jinja text; empty: the model's own
  Json variables = Json::object();  // chat_template_kwargs, such as enable_thinking

  // From an Ollama model's manifest.
  std::string go_template = {};
  std::string renderer = {};  // names a format that is compiled into Ollama
  bool has_parser = false;    // it names one of Ollama's output parsers
  std::string system = {};
  bool adds_system = true;       // to a chat that does not start with one
  Json history = Json::array();  // messages that come before every chat's own
};

struct ChosenTemplate {
  std::string name;  // for messages
  std::string source;
  bool is_go = false;
  bool is_fallback = false;         // ChatML, because nothing in the model names a format
  bool reasons_by_default = false;  // as in Ollama, enable_thinking defaults to true
  std::string note = {};            // for the user, if a template was passed over
};

class TemplateChooser {
 public:
  TemplateChooser(const Metadata& metadata, const Tokenizer& tokenizer)
      : metadata_(metadata),
        tokenizer_(tokenizer),
        gguf_source_(metadata.get<std::string_view>("tokenizer.chat_template", "")) {}

  [[nodiscard]] ChosenTemplate choose(const TemplateOptions& options) const {
    if (is_jinja(options.choice)) return {"the given chat template", options.choice};
    if (!options.choice.empty()) return by_name(options.choice);
    const std::string& go = options.go_template;
    if (!kHasModelfiles || (options.renderer.empty() && go.empty()))
      return is_jinja(gguf_source_) ? from_gguf() : by_vocabulary();
    if (options.renderer.empty() && (options.has_parser || !prefers_gguf_to(go)))
      return {.name = "the model's Ollama template", .source = go, .is_go = true, .reasons_by_default = go_reasons(go)};
    ChosenTemplate chosen = options.renderer.empty() ? from_gguf() : by_renderer(options.renderer);
    // Models with a renderer carry this placeholder.
    if (!go.empty() && without_trailing_blanks(go) != "{{ .Prompt }}")
      chosen.note = fmt::format("as in Ollama, the Modelfile's TEMPLATE gives way to {}", chosen.name);
    return chosen;
  }

 private:
  static bool has(std::string_view source, std::string_view text) {
    return source.find(text) != std::string_view::npos;
  }
  static bool is_jinja(std::string_view text) { return has(text, "{{") || has(text, "{%"); }
  static bool go_reasons(std::string_view source) { return has(source, ".Thinking"); }

  [[nodiscard]] ChosenTemplate from_gguf() const { return {"the model's chat template", std::string(gguf_source_)}; }

  static ChosenTemplate by_name(std::string_view name) {
    std::string names;
    for (const BuiltinTemplate& each : builtin_templates()) {
      if (each.name == name) return {fmt::format("the built-in {} template", name), each.source};
      names += fmt::format("{}, ", each.name);
    }
    fail<UsageError>("'{:.40}' is not a chat template; give {}or Jinja text", name, names);
  }

  [[nodiscard]] ChosenTemplate by_vocabulary() const {
    const auto is_token = [&](std::string_view text) { return tokenizer_.find(text).has_value(); };
    for (const BuiltinTemplate& each : builtin_templates())
      if (std::ranges::all_of(each.markers, is_token) && (!each.condition || each.condition(metadata_)))
        return by_name(each.name);
    ChosenTemplate fallback = by_name("chatml");
    fallback.is_fallback = true;
    return fallback;
  }

  // The built-in template that matches one of Ollama's renderers.
  [[nodiscard]] ChosenTemplate by_renderer(std::string_view renderer) const {
    struct Renderer {
      std::string_view name, builtin;
      std::string_view settings = {};  // Jinja that comes first, where Ollama's format differs from the publisher's
    };
    const Renderer renderers[] = {{"gemma4", builtin::is_small_gemma4(metadata_) ? "gemma4-small" : "gemma4"},
                                  {"gemma4-small", "gemma4-small"},
                                  {"gemma4-large", "gemma4"},
                                  {"qwen3-coder", "qwen3-coder"},
                                  {"qwen3-vl-instruct", "qwen2.5"},
                                  {"qwen3-vl-thinking", "qwen3-thinking"},
                                  {"qwen3.5", "qwen3.5"},
                                  {"qwen3.8", "qwen3.8"},
                                  {"ornith", "ornith"},
                                  {"deepseek3.1", "deepseek3.1"},
                                  {"glm-4.7", "glm-4.7", "{% set clear_thinking = clear_thinking | default(false) %}"},
                                  {"lfm2", "lfm2"},
                                  {"lfm2-thinking", "lfm2"}};
    for (const Renderer& each : renderers) {
      if (each.name != renderer) continue;
      ChosenTemplate chosen = by_name(each.builtin);
      chosen.source.insert(0, each.settings);
      chosen.reasons_by_default = true;
      return chosen;
    }
    if (is_jinja(gguf_source_)) return from_gguf();
    fail(
        "the model asks for Ollama's renderer '{:.40}', which is not built in; give its format with "
        "--chat-template-file",
        renderer);
  }

  // Ollama prefers the GGUF's template to a Go template that can do less: shouldPreferChatTemplate in server/images.go.
  [[nodiscard]] bool prefers_gguf_to(std::string_view go) const {
    const bool is_harmony = has(go, "<|start|>") && has(go, "<|end|>");
    if (!is_jinja(gguf_source_) || is_harmony) return false;
    const bool gguf_tools = has(gguf_source_, "tools") || has(gguf_source_, "tool_call");
    const bool gguf_reasons = has(gguf_source_, "</think>");
    const bool gguf_results = has(gguf_source_, "tool_calls") && shows_results(gguf_source_);
    const bool go_tools = has(go, ".Tools");
    const bool go_results = go_tools && has(go, ".ToolCalls") && shows_results(go);
    const int gguf_capabilities = int{gguf_tools} + int{gguf_reasons};
    const int go_capabilities = int{go_tools} + int{go_reasons(go)} + int{has(go, ".Suffix")};
    if (gguf_capabilities > go_capabilities) return gguf_results || !go_results;
    return gguf_capabilities == go_capabilities && gguf_reasons == go_reasons(go) && go_tools && gguf_results &&
           !go_results;
  }

  static bool shows_results(std::string_view source) {
    constexpr std::string_view kSigns[] = {"tool_response", "tool_results", "TOOL_RESULTS",      "ipython",
                                           "== 'tool'",     R"(== "tool")", R"(eq .Role "tool")"};
    return std::ranges::any_of(kSigns, [&](std::string_view sign) { return has(source, sign); });
  }

  const Metadata& metadata_;
  const Tokenizer& tokenizer_;
  std::string_view gguf_source_;  // tokenizer.chat_template
};

}  // namespace ix
