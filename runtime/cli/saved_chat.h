// Chats on disk: {"version": 1, "messages": [...]}. docs/chat.md describes the format.
#pragma once

#include <filesystem>
#include <string>

#include "runtime/cli/conversation.h"
#include "runtime/cli/options/prompt_input.h"

namespace ix {

inline constexpr int kSavedChatVersion = 1;
inline constexpr size_t kMaxSavedChatBytes = 64 << 20;

// The error holds only the cause.
inline Transcript parse_chat(const Json& json) {
  if (!json.contains("version") || !json["version"].is_number()) fail("it has no version number");
  if (json["version"] != kSavedChatVersion)
    fail("it has version {}, and this program reads version {}", json["version"].dump(), kSavedChatVersion);
  if (!json.contains("messages") || !json["messages"].is_array()) fail("it has no list of messages");
  Transcript transcript;
  size_t number = 0;
  for (const Json& message : json["messages"]) {
    ++number;
    const auto text = [&](const char* key, bool required) {
      if (!required && (!message.contains(key) || message[key].is_null())) return std::string();
      if (!message.contains(key) || !message[key].is_string()) fail("message {} has no text for \"{}\"", number, key);
      return message[key].get<std::string>();
    };
    const std::string role = text("role", true);
    if (role == "system" && number == 1) {
      transcript.system = text("content", true);
    } else if (role == "user") {
      transcript.messages.push_back({Message::Role::User, text("content", true)});
    } else if (role == "assistant") {
      transcript.messages.push_back(
          {Message::Role::Assistant, text("content", true), text("reasoning_content", false)});
    } else {
      fail("message {} has a role other than user, assistant or (for the first) system", number);
    }
  }
  return transcript;
}

inline Transcript load_chat(const std::filesystem::path& path) {
  const size_t size = MappedFile(path).bytes().size();  // also refuses folders, pipes and devices
  if (size > kMaxSavedChatBytes)
    fail("{} is not a saved chat: it is over {} MiB; check the path", path.string(), kMaxSavedChatBytes >> 20);
  std::string text = read_text(std::filesystem::absolute(path));
  try {
    return parse_chat(parse_json(std::move(text)));
  } catch (const Error& error) {
    fail("cannot load {}: {}; correct it, or give a file that /save wrote", path.string(), error.what());
  }
}

// Replaces an earlier chat, but no other file: a slip of the name must not cost a model or a document.
inline void save_chat(const Transcript& transcript, const std::filesystem::path& path) {
  std::error_code unreadable;  // then writing fails too, and says why
  const bool exists = std::filesystem::exists(path, unreadable);
  try {
    if (exists && !MappedFile(path).bytes().empty()) load_chat(path);
  } catch (const Error&) {
    fail("{} exists and is not a saved chat; choose another name", path.string());
  }
  const std::string text = Json{{"version", kSavedChatVersion}, {"messages", transcript.to_json()}}.dump(2) + "\n";
  if (text.size() > kMaxSavedChatBytes) fail("the chat is over {} MiB; /clear it", kMaxSavedChatBytes >> 20);
  AtomicFile file(exists ? std::filesystem::canonical(path) : path);  // through a link, not over it
  if (exists) file.set_permissions(std::filesystem::status(path).permissions());
  file.write(text);
  file.commit();
}

}  // namespace ix
