// From a task's messages to the text of its prompt, and to the format that the answer will have.
#pragma once

#include <span>
#include <vector>

#include "runtime/session/task.h"
#include "runtime/text/template/chat_template.h"

namespace ix {

inline bool continues_last_message(const Task& task) {
  const Json& last = task.messages.back();
  return task.may_continue && last["role"] == "assistant" && !last.contains("tool_calls");
}

inline std::vector<TextRun> render_chat(const ChatTemplate& chat_template, const Task& task) {
  TemplateInput input{.messages = task.messages, .variables = task.variables};
  if (task.now) input.now = *task.now;
  if (!task.tools.empty()) input.tools = task.tools;
  if (task.reasoning) {
    // Qwen's templates read the first name, and DeepSeek's the second.
    input.variables["enable_thinking"] = *task.reasoning;
    input.variables["thinking"] = *task.reasoning;
  }
  if (!task.images.empty()) input.image_text = task.image_text;
  input.follows_earlier_turns = !task.earlier_tokens.empty();
  input.continue_final_message = continues_last_message(task);
  input.add_generation_prompt = !input.continue_final_message && task.adds_generation_prompt;
  return chat_template.render(std::move(input));
}

// `prompt` is what render_chat gave for the task.
inline OutputFormat output_format_of(const ChatTemplate& chat_template, const Task& task,
                                     std::span<const TextRun> prompt) {
  OutputFormat format = chat_template.output_format(prompt, continues_last_message(task));
  if (!task.tools.empty() && task.tool_choice != Task::ToolChoice::None) format.syntax = &chat_template.tool_syntax();
  if (!task.grammar.empty()) format.strips_first_space = false;  // the grammar decides how the answer starts
  return format;
}

}  // namespace ix
