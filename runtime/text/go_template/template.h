// Renders an Ollama model's TEMPLATE, with the data that Ollama's template/template.go would give it.
#pragma once

#include <ctime>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/text/go_template/evaluator.h"
#include "runtime/text/jinja/template.h"
#include "runtime/text/tools/definitions.h"

namespace ix::go_template {

// Errors read "line 3: cause".
class Template {
 public:
  explicit Template(std::string_view source) {
    if (source.size() > jinja::kMaxSourceBytes) fail("it is longer than {} MiB", jinja::kMaxSourceBytes >> 20);
    jinja::with_line_numbers([&](int& line) {
      Parser parser(source, line);
      root_ = parser.run();
      reads_think_level_ = parser.reads("ThinkLevel");
      reads_messages_ = parser.reads("Messages");
      if (reads_messages_) return;
      // A legacy template covers one turn. For the last turn it stops at .Response, where the model goes on.
      if (!parser.reads("Response")) root_.children.push_back(Parser("{{ .Response }}", line).run());
      last_turn_ = root_;
      cut_after_response(last_turn_);
    });
  }

  // `variables` are those that a Jinja template would get.
  [[nodiscard]] std::vector<TextRun> render(const Json& variables, const std::tm& now) const {
    return jinja::with_line_numbers([&](int& line) {
      Text out;
      const auto run = [&](const Node& tree, Json data) {
        const Json& enable_thinking = json_member(variables, "enable_thinking");
        const std::string level = reads_think_level_ ? text_at(variables, "reasoning_effort") : "";
        // In Ollama a reasoning effort also turns .Think on, and templates read .ThinkLevel only if .Think is set.
        data["Think"] = enable_thinking == true || !level.empty();
        data["IsThinkSet"] = enable_thinking.is_boolean() || !level.empty();
        data["ThinkLevel"] = level;
        Evaluator(now, line, out).run(tree, jinja::to_value(data, "", 0, is_trusted));
      };
      const Json messages = collate(json_member(variables, "messages"));
      if (reads_messages_) {
        run(root_,
            {{"System", all_system(messages)}, {"Messages", messages}, {"Tools", json_member(variables, "tools")}});
      } else {
        const std::vector<Json> turns = as_turns(messages);
        for (const Json& turn : turns) run(&turn == &turns.back() ? last_turn_ : root_, turn);
      }
      return out.runs();
    });
  }

 private:
  // Templates build special tokens from roles. Depth 3 is .Messages[i].Role.
  static bool is_trusted(std::string_view key, std::string_view text, int depth) {
    return depth == 3 && key == "Role" && is_among(text, "system user assistant tool");
  }

  static std::string text_at(const Json& object, std::string_view key) {
    const Json& value = json_member(object, key);
    if (!value.is_null() && !value.is_string()) fail("'{}' is not text", key);
    return value.is_null() ? "" : value.get<std::string>();
  }

  // Ollama's collate: consecutive messages of one role are merged, except tool results. The keys are Ollama's fields.
  static Json collate(const Json& messages) {
    Json collated = Json::array();
    for (const Json& message : messages) {
      const std::string role = text_at(message, "role");
      if (collated.empty() || collated.back()["Role"] != role || role == "tool") {
        collated.push_back(
            {{"Role", role},
             {"Content", text_at(message, "content")},
             {"Thinking", text_at(message, message.contains("thinking") ? "thinking" : "reasoning_content")},
             {"ToolCalls", Json::array()},
             {"ToolName", text_at(message, "name")},
             {"ToolCallID", text_at(message, "tool_call_id")}});
      } else {
        collated.back()["Content"].get_ref<std::string&>() += "\n\n" + text_at(message, "content");
      }
      Json& calls = collated.back()["ToolCalls"];
      for (const Json& call : json_member(message, "tool_calls")) {
        Json function = json_member(call, "function");
        function["index"] = calls.size();
        calls.push_back({{"ID", text_at(call, "id")}, {"Function", std::move(function)}});
      }
    }
    return collated;
  }

  static std::string all_system(const Json& messages) {
    std::string text;
    for (const Json& message : messages)
      if (message["Role"] == "system") text += (text.empty() ? "" : "\n\n") + text_at(message, "Content");
    return text;
  }

  static const char* legacy_field(std::string_view role) {
    if (role == "system") return "System";
    return role == "user" ? "Prompt" : "Response";
  }

  // A legacy template, which reads no .Messages, is run once for each .Prompt and its .Response.
  static std::vector<Json> as_turns(const Json& messages) {
    const Json empty{{"System", ""}, {"Prompt", ""}, {"Response", ""}};
    std::vector<Json> turns{empty};
    for (const Json& message : messages) {
      const std::string role = text_at(message, "Role");
      if (role == "tool") continue;
      const bool is_answered = !text_at(turns.back(), "Response").empty();
      const bool is_asked = !text_at(turns.back(), "Prompt").empty();
      if ((role != "assistant" && is_answered) || (role == "system" && is_asked)) turns.push_back(empty);
      turns.back()[legacy_field(role)] = message["Content"];
    }
    return turns;
  }

  static bool reads_response(const Node& node) {
    const auto is_response = [](const Node& name) { return name.text == "Response"; };
    if (node.kind == Node::Kind::Fields && std::ranges::any_of(node.children, is_response)) return true;
    return std::ranges::any_of(node.children, reads_response);
  }

  // Drops all that follows the first action that prints .Response. Returns whether there is one.
  static bool cut_after_response(Node& block) {
    for (auto at = block.children.begin(); at != block.children.end(); ++at) {
      bool is_last = false;
      if (at->kind == Node::Kind::Pipeline || at->kind == Node::Kind::Block) {
        is_last = reads_response(*at);
      } else if (!at->children.empty()) {
        is_last = cut_after_response(at->children[1]) || cut_after_response(at->children[2]);
      }
      if (!is_last) continue;
      block.children.erase(at + 1, block.children.end());
      return true;
    }
    return false;
  }

  Node root_{Node::Kind::Block};
  Node last_turn_{Node::Kind::Block};
  bool reads_messages_ = false;
  bool reads_think_level_ = false;
};

}  // namespace ix::go_template
