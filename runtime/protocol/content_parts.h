// The parts of a message's or a tool result's content, in any dialect, as the text that the model reads.
#pragma once

#include <optional>
#include <string>

#include "runtime/protocol/image_input.h"

namespace ix {

struct PartType {
  enum Kind { Text, Reasoning, Refusal, Document, SearchResult, ToolName, Summary, Encrypted, Image, File, Ignored };
  Kind kind;
  std::string_view types;
};

inline constexpr PartType kPartTypes[] = {
    {PartType::Text, "text input_text output_text summary_text"},
    {PartType::Reasoning, "thinking reasoning reasoning_text"},
    {PartType::Refusal, "refusal"},
    {PartType::Document, "document"},
    {PartType::SearchResult, "search_result"},
    {PartType::ToolName, "tool_reference"},
    {PartType::Summary, "compaction"},
    {PartType::Encrypted, "encrypted_content"},
    {PartType::Image, "image image_url input_image computer_screenshot"},
    {PartType::File,
     "file input_file input_audio audio_url input_video input_video_reference video_url container_upload "
     "browser_state"},
    // Another provider's bookkeeping, which its own models are not shown or which only they can read.
    {PartType::Ignored, "redacted_thinking fallback mcp_tool_listing"},
};

// Models are trained with nothing between an image and the text beside it.
inline void append_line(std::string& text, std::string_view more, std::string_view separator = "\n") {
  const bool touches_image = kSeesImages && (more.starts_with(image_mark_start()) || ends_with_image_mark(text));
  if (!text.empty() && !more.empty() && !touches_image) text += separator;
  text += more;
}

struct ContentText {
  // The images go to the task, if its model sees.
  explicit ContentText(Task& task) : task_(task) {}

  std::string text, reasoning;
  // Of the first image or attachment that the model cannot be shown. In `text` each is a placeholder.
  std::optional<RequestError> refusal;

  // Templates show reasoning only in the assistant's messages, so elsewhere such a part counts as text.
  bool is_assistant = false;

  // A string, a part, an array of them, or absent.
  void add(const Field& content) {
    if (!content.is_list()) return add_part(content);
    content.each([&](const Field& part) { add_part(part); });
  }

  void add_placeholder(const Field& part, const char* what) {
    if (!refusal)
      refusal.emplace(part.path() + " is not text, and this model reads only text" +
                          (task_.sees_images() ? " and images" : "") + "; send the message without it",
                      part.path());
    append_line(text, std::string("[") + what + " that this model cannot see]");
  }

  // `image` is a content part, or the data itself. Returns its mark, or a placeholder that says what is wrong with it:
  // an agent whose tool gave a GIF can then convert it, where an error would end its work.
  std::string take_image(const Field& image) {
    check_image_count(task_.images.size());
    try {
      return task_.add_image(read_image_data(image.is_object() ? image_data_of(image) : image));
    } catch (const RequestError& error) {
      if (!refusal) refusal = error;
      return fmt::format("[an image that cannot be shown: {}]", error.what());
    }
  }

 private:
  void add_part(const Field& part) {
    if (!part) return;
    if (!part.is_object()) return append_line(text, part.text());
    switch (row_for_type(part, kPartTypes, "text").kind) {
      case PartType::Text:
        return append_line(text, part["text"].text());
      case PartType::Reasoning:
        return add_reasoning(part["thinking"] | part["text"] | part["reasoning"]);
      case PartType::Refusal:
        return add(part["refusal"]);
      case PartType::Document:
        return add_document(part);
      case PartType::SearchResult:
        add_labelled("Title: ", part["title"]);
        add_labelled("Source: ", part["source"]);
        return add(part["content"]);
      case PartType::ToolName:
        return add_labelled("Available tool: ", part["tool_name"]);
      case PartType::Summary:
        return add(part["content"]);
      case PartType::Encrypted:
        return add_encrypted(part);
      case PartType::Image:
        if (kSeesImages && task_.sees_images()) return append_line(text, take_image(part));
        return add_placeholder(part, "an image");
      case PartType::File:
        return add_placeholder(part, "an attachment");
      case PartType::Ignored:
        return;
    }
  }

  // Mistral's clients nest text parts in it.
  void add_reasoning(const Field& content) {
    ContentText inner(task_);
    inner.add(content);
    append_line(is_assistant ? reasoning : text, inner.text);
  }

  void add_document(const Field& part) {
    add_labelled("Title: ", part["title"]);
    add_labelled("Context: ", part["context"]);
    const Field source = part["source"];
    if (source["type"].is("text")) return append_line(text, source["data"].text());
    if (source["type"].is("content")) return add(source["content"]);
    add_placeholder(part, "an attachment");
  }

  // Codex puts a subagent's task here, as plain text unless OpenAI's servers have made a Fernet token of it.
  void add_encrypted(const Field& part) {
    constexpr std::string_view kFernetStart = "gAAAAA";
    const std::string& content = part["encrypted_content"].text();
    if (content.starts_with(kFernetStart)) return add_placeholder(part, "encrypted text");
    append_line(text, content);
  }

  void add_labelled(const char* label, const Field& value) {
    if (!value.is_empty()) append_line(text, label + value.text());
  }

  Task& task_;
};

}  // namespace ix
