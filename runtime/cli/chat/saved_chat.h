// Chats on disk: {"version": 2, "messages": [...]}. docs/chat.md describes the format.
#pragma once

#include <filesystem>
#include <string>

#include "runtime/cli/conversation.h"
#include "runtime/cli/options/prompt_input.h"
#include "runtime/image/data_url.h"

namespace ix {

// A chat without images is written as version 1, which earlier releases read too.
inline constexpr int kTextChatVersion = 1, kSavedChatVersion = 2;
inline constexpr size_t kMaxSavedChatBytes = 64 << 20;

inline std::vector<SharedImage> parse_saved_images(const Json& list, size_t message_number) {
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), std::mem_fn(&Json::is_string)))
    fail("message {} has no list of data URLs for \"images\"", message_number);
  std::vector<SharedImage> images;
  for (const Json& url : list)
    images.push_back(image_from_data(url.get_ref<const std::string&>(),
                                     fmt::format("image {} of message {}", images.size() + 1, message_number)));
  return images;
}

// The error holds only the cause.
inline Transcript parse_chat(const Json& json) {
  if (!json.contains("version") || !json["version"].is_number()) fail("it has no version number");
  if (json["version"] != kTextChatVersion && json["version"] != kSavedChatVersion)
    fail("it has version {}, and this program reads up to version {}", json["version"].dump(), kSavedChatVersion);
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
    if (json["version"] == kTextChatVersion || !message.contains("images")) continue;
    if (role != "user") fail("message {} has images, and is not the user's", number);
    transcript.messages.back().images = parse_saved_images(message["images"], number);
  }
  return transcript;
}

struct SavedChat {
  Transcript transcript;
  Json model;  // null unless the history wrote the file
};

inline SavedChat read_saved_chat(const std::filesystem::path& path) {
  const size_t size = MappedFile(path).bytes().size();  // also refuses folders, pipes and devices
  if (size > kMaxSavedChatBytes)
    fail("{} is not a saved chat: it is over {} MiB; check the path", path.string(), kMaxSavedChatBytes >> 20);
  std::string text = read_text(std::filesystem::absolute(path).string());
  try {
    const Json json = parse_json(std::move(text));
    return {parse_chat(json), json.value("model", Json())};
  } catch (const Error& error) {
    fail("cannot load {}: {}; correct it, or give a file that /save wrote", path.string(), error.what());
  }
}

inline Transcript load_chat(const std::filesystem::path& path) { return read_saved_chat(path).transcript; }

inline std::string chat_text(const Transcript& transcript, const Json& more_keys = Json::object()) {
  Json chat = {{"version", transcript.has_images() ? kSavedChatVersion : kTextChatVersion}};
  chat.update(more_keys);
  chat["messages"] = transcript.to_json(0, [](std::span<const SharedImage> images, Json& message) {
    for (const SharedImage& image : images) message["images"].push_back(data_url_of(*image));
  });
  std::string text = chat.dump(2) + "\n";
  if (text.size() > kMaxSavedChatBytes) fail("the chat is over {} MiB; /clear it", kMaxSavedChatBytes >> 20);
  return text;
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
  AtomicFile::replace(path, chat_text(transcript));
}

}  // namespace ix
