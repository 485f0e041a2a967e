// Writes the logits of given answers to chats with images, for comparing with Transformers'.
//   image_logits MODEL OPTIONS CHATS
// OPTIONS is the C library's JSON. CHATS is a JSON list of {"messages", "answer"}: an answer is tokens, and a message's
// content is a string or a list of {"text"} and {"path"}. For each chat it writes the prompt's length and tokens as
// int32, and then as floats the logits that precede each token of the answer.
#include <cstdio>

#include "runtime/api/options.h"
#include "runtime/session/session.h"

namespace {

using namespace ix;

template <class T>
void write(const std::vector<T>& values) {
  std::ignore = std::fwrite(values.data(), sizeof(T), values.size(), stdout);
}

Task task_of(const Session& session, const Json& messages) {
  Task task = session.new_task();
  for (const Json& message : messages) {
    std::string content;
    for (const Json& part : message["content"]) {
      if (!part.contains("path")) {
        content += (part.is_string() ? part : part["text"]).get<std::string>();
        continue;
      }
      const MappedFile file(part["path"].get<std::string>());
      content +=
          task.add_image(std::make_shared<ImageFile>(std::string(file.bytes().begin(), file.bytes().end()), "it"));
    }
    task.messages.push_back({{"role", message["role"]}, {"content", content}});
  }
  return task;
}

std::vector<float> next_logits(Session& session, const PromptTokens& prompt) {
  std::span<const SharedImage> images = prompt.images;
  const auto channel = session.submit(
      {.prompt = session.image_prompts().segments_of(prompt.tokens, images), .output_kind = OutputKind::Logits});
  for (;;) {
    const std::optional<Event> event = channel->next(std::chrono::seconds(1));
    if (!event || event->kind != Event::Kind::Done) continue;
    if (event->finish == Finish::Failed) throw Error(event->error);
    return event->logits;
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const ModelFile file(arguments.at(0));
  SessionOptions options = library_options(parse_json(arguments.at(1)), file);
  options.warms_up = false;
  Session session(file, options);
  for (const std::string& note : session.notes()) std::ignore = std::fputs(note.c_str(), stderr);
  for (const Json& chat : parse_json(arguments.at(2))) {
    const Task task = task_of(session, chat["messages"]);
    PromptTokens prompt = session.encode_prompt(session.render(task), task);
    write(std::vector{static_cast<int32_t>(prompt.tokens.size())});
    write(prompt.tokens);
    for (const Token token : chat["answer"]) {
      write(next_logits(session, prompt));
      prompt.tokens.push_back(token);
    }
  }
} catch (const std::exception& error) {
  std::ignore = std::fputs(error.what(), stderr);
  return 1;
}
