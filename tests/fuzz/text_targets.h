// The readers of templates, grammars, schemas, tool calls and requests.
#pragma once

#include "runtime/cli/terminal/screen.h"
#include "runtime/protocol/anthropic.h"
#include "runtime/protocol/completions.h"
#include "runtime/protocol/embeddings.h"
#include "runtime/protocol/llama.h"
#include "runtime/protocol/ollama.h"
#include "runtime/protocol/rerank.h"
#include "runtime/protocol/responses.h"
#include "runtime/serve/request_cost.h"
#include "tests/fuzz/checks.h"

namespace ix::fuzz {

inline SessionOptions small_session(Pooling pooling) {
  SessionOptions options;
  options.load.threads = 1;
  options.load.max_step_tokens = 8;
  options.load.pooling = pooling;
  options.fixed_seed = true;
  return options;
}

// seeds.py writes the file.
template <Pooling kPooling = Pooling::None>
Session& model() {
  static const ModelFile file("../model.gguf");
  static Session served(file, small_session(kPooling));
  return served;
}

inline const Json& tools() {
  static const Json list = Json::parse(R"([{"type": "function", "function": {"name": "edit", "parameters": {
    "type": "object", "properties": {"path": {"type": "string"}, "line": {"type": "integer"}, "tags": {"type": "array"}}}}}])");
  return list;
}

inline void templates(const std::string& input) {
  static const Json variables = {
      {"messages", Json::parse(R"([{"role": "user", "content": "Größe"}, {"role": "assistant", "content": ""}])")},
      {"tools", tools()},
      {"text", " a 東京\n"},
      {"words", {"pear", "Apple"}},
      {"nothing", nullptr}};
  std::ignore = jinja::Template(input).render(variables, [](auto...) { return false; }, {});
}

inline void go_templates(const std::string& input) {
  static const Json variables = {{"messages", Json::parse(R"([{"role": "system", "content": "S"},
    {"role": "user", "content": "Größe"}, {"role": "assistant", "content": "", "tool_calls": [
    {"id": "a", "function": {"name": "edit", "arguments": {"line": 1}}}]}, {"role": "tool", "content": "R"}])")},
                                 {"tools", tools()}};
  std::ignore = go_template::Template(input).render(variables, {});
}

// A schema or a grammar, and then some steps within it.
inline void grammar(const std::string& input) {
  static const TokenTrie trie(model().tokenizer());
  const std::string gbnf = input.starts_with('{') ? schema_to_gbnf(parse_json(input), input.size() % 2 == 0) : input;
  GrammarConstraint constraint(std::make_shared<const Grammar>(gbnf, model().tokenizer()), trie);
  for (size_t step = 0; step < 12 && !constraint.can_end(); ++step) {
    std::vector<float> logits(model().tokenizer().size());
    for (size_t i = 0; i < logits.size(); ++i) logits[i] = float((i + 1) * (input.size() + step) * 31 % 257);
    constraint.mask(logits);
    const auto best = std::ranges::max_element(logits);
    if (std::isinf(*best)) return;
    constraint.accept(static_cast<Token>(best - logits.begin()));
  }
}

// Harmony's messages, as the text that the parser of calls is given.
inline std::string from_harmony(std::string_view text, const ToolCallSyntax& syntax) {
  harmony::Parser reader(*syntax.harmony, harmony::Start::InHeader, &syntax);
  std::string answer;
  for (size_t size = 0; !text.empty(); text.remove_prefix(size)) {
    const std::string_view tag = text.substr(0, text.find('>') + 1);
    size = syntax.harmony->is_tag(tag) ? tag.size() : utf8_length(text[0]);
    answer += (syntax.harmony->is_tag(tag) ? reader.push_tag(tag) : reader.push(text.substr(0, size))).content;
  }
  return answer;
}

// However an answer is cut, the parts are the same.
inline void calls(const std::string& input) {
  const std::string valid = replace_invalid_bytes(input);
  for (const ToolCallSyntax& syntax : tool_call_syntaxes()) {
    const std::string text = syntax.harmony != nullptr ? from_harmony(valid, syntax) : valid;
    std::string shown[2];
    for (const bool by_character : {false, true}) {
      ToolCallParser parser(syntax, tools());
      const auto show = [&](const std::vector<OutputDelta>& parts) {
        for (const auto& [kind, part] : parts) {
          require(part == replace_invalid_bytes(part));
          shown[by_character ? 1 : 0] += kind == OutputDelta::Kind::ToolCall ? "«" + part + "»" : part;
        }
      };
      for (size_t at = 0; at < text.size();) {
        const size_t size = by_character ? utf8_length(text[at]) : text.size();
        show(parser.push(text.substr(at, size)));
        at += size;
      }
      show(parser.flush(input.size() % 2 == 0));
    }
    // Thinking that is held back in case it ends in calls is never lost.
    ToolCallsInReasoning thinking(syntax, schemas_of(tools()));
    const std::string certain = thinking.push(text);
    require(certain + thinking.release() == text);
    require(shown[0] == shown[1]);
  }
}

template <class Kind>
void ask(const Json& body) try {
  const Kind dialect(model(), Field(&body));
  std::ignore = json_text(dialect.full_response(*model().start(dialect.task)));
} catch (const Error&) {
  return;
}

template <class Kind, class... Shape>
void ask_about_texts(Session& session, const Json& body, Shape... shape) try {
  Kind request(session, Field(&body), "", shape...);
  while (!request.poll(std::chrono::seconds(1))) {
  }
  std::ignore = json_text(request.reply());
} catch (const Error&) {
  return;
}

inline void requests(const std::string& input) {
  const std::string excerpt = raw_json::excerpt(input, input.size() / 3);
  require(request_cost::of_body(input, 100, true).bytes >= input.size());
  const Json body = parse_json(input);
  try {
    parse_json(excerpt);
  } catch (const Error&) {
    require(false);  // an excerpt of valid JSON is valid
  }
  if (!body.is_object()) return;
  ask<ChatDialect>(body);
  ask<CompletionsDialect>(body);
  ask<LlamaDialect>(body);
  ask<ResponsesDialect>(body);
  ask<AnthropicDialect>(body);
  ask<InfillDialect>(body);
  ask<OllamaChatDialect>(body);
  ask<OllamaGenerateDialect>(body);
  ask_about_texts<RerankRequest>(model<Pooling::Rank>(), body);
  ask_about_texts<EmbeddingsRequest>(model<Pooling::Mean>(), body, EmbeddingsRequest::Shape::Ollama);
}

inline void markdown(const std::string& input) {
  constexpr size_t kPieceBytes = 7;
  MarkdownStream stream({.columns = 20, .rows = 6});
  Utf8Stream characters;
  for (size_t at = 0; at < input.size(); at += kPieceBytes)
    std::ignore = stream.add(printable(characters.push(input.substr(at, kPieceBytes))));
  std::ignore = stream.finish();
}

}  // namespace ix::fuzz
