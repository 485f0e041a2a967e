// The chats that are saved as they go, each as a saved chat that also names its model.
#pragma once

#include <fmt/chrono.h>

#include <chrono>
#include <optional>

#include "runtime/cli/chat/saved_chat.h"
#include "runtime/cli/options/options.h"
#include "runtime/cli/terminal/controls.h"
#include "runtime/cli/terminal/counted.h"
#include "runtime/platform/environment.h"
#include "runtime/platform/storage.h"

namespace ix {

// Not in the cache's folder, which people delete without a thought.
inline std::filesystem::path chats_folder() {
  const std::optional<std::filesystem::path> state = path_variable({"XDG_STATE_HOME"});
  if (!state && !has_home_folder()) fail("neither {} nor XDG_STATE_HOME is set", os::kHomeVariable);
  return (state ? *state : home_folder() / ".local" / "state") / "inference-x" / "chats";
}

struct PastChat {
  std::filesystem::path path;
  std::string stamp;  // from before it was read
  Transcript transcript;
  ModelSource model;

  static PastChat load(const std::filesystem::path& path) {
    std::string stamp = MappedFile(path).stamp();
    SavedChat saved = read_saved_chat(path);
    const Json& model = saved.model;
    const auto text = [&](const char* key) {
      return model.contains(key) && model[key].is_string() ? model[key].get<std::string>() : "";
    };
    return {path,
            std::move(stamp),
            std::move(saved.transcript),
            {.path = text("path"), .repo = text("repo"), .repo_file = text("file")}};
  }
};

// Those that were last written come first.
inline std::vector<std::filesystem::path> past_chats() {
  std::vector<std::pair<std::filesystem::file_time_type, std::filesystem::path>> found;
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(chats_folder(), absent))
    if (entry.path().extension() == ".json") found.emplace_back(entry.last_write_time(absent), entry.path());
  std::ranges::sort(found, std::greater());
  std::vector<std::filesystem::path> paths;
  paths.reserve(found.size());
  for (const auto& [time, path] : found) paths.push_back(path);
  return paths;
}

// For --continue. It also gives the model, if the flags name none.
inline PastChat last_chat(ModelSource& model) {
  const std::vector<std::filesystem::path> paths = past_chats();
  if (paths.empty()) fail("there is no chat to continue in {}; start one", chats_folder().string());
  PastChat chat = PastChat::load(paths[0]);
  if (model.is_given()) return chat;
  if (!chat.model.is_given()) fail("{} names no model; give -m PATH or -hf REPO", paths[0].string());
  model.path = chat.model.path;
  model.repo = chat.model.repo;
  model.repo_file = chat.model.repo_file;
  model.may_be_repo = true;
  return chat;
}

// Its time, first words and length, or why it cannot be read.
inline std::string describe_past_chat(const std::filesystem::path& path) try {
  constexpr size_t kTitleBytes = 48;
  const std::vector<Message> messages = load_chat(path).messages;
  const std::string title = messages.empty() ? "" : Utf8Stream().push(messages[0].content.substr(0, kTitleBytes));
  const std::time_t written = os::status(path).value_or(os::FileStatus()).modified.tv_sec;
  return fmt::format("{:%F %R}  {} ({})", *std::localtime(&written), without_controls(title, ""),
                     counted(messages.size(), "message"));
} catch (const Error& error) {
  return error.what();
}

class ChatRecorder {
 public:
  // The next transcript is another chat's.
  void start_new() { current_ = {}; }
  void go_on_with(PastChat chat) { current_ = std::move(chat); }

  // Returns whether this is the user's first chat.
  bool save(const Transcript& transcript, const ModelSource& source) {
    const ModelSource model = from_any_folder(source);
    const bool has_same_model = model.path == current_.model.path && model.repo == current_.model.repo;
    if (transcript == current_.transcript && has_same_model) return false;
    // If another chat has gone on from the same file, each keeps its own.
    const std::optional<os::FileStatus> status = os::status(current_.path);
    const bool owns_file = status && stamp_of(*status) == current_.stamp;
    if (transcript.messages.empty()) {
      std::error_code absent;
      if (owns_file) std::filesystem::remove(current_.path, absent);  // its only question was withdrawn
      start_new();
      return false;
    }
    const bool is_first = !std::filesystem::exists(chats_folder());
    make_private_folder(chats_folder());
    const std::filesystem::path path = owns_file ? current_.path : unused_path();
    const Json about = {{"path", replace_invalid_bytes(model.path)}, {"repo", model.repo}, {"file", model.repo_file}};
    AtomicFile file(path);
    file.make_private();
    file.write(chat_text(transcript, {{"model", about}}));
    file.commit();
    current_ = {path, MappedFile(path).stamp(), transcript, model};
    return is_first;
  }

 private:
  static ModelSource from_any_folder(const ModelSource& source) {
    std::error_code absent;
    const bool is_file = std::filesystem::exists(source.path, absent);
    return {is_file ? std::filesystem::absolute(source.path).string() : source.path, source.repo, source.repo_file};
  }

  static std::filesystem::path unused_path() {
    const std::string start = fmt::format("{:%Y-%m-%d-%H%M%S}-{}", fmt::gmtime(std::time(nullptr)), os::process_id());
    std::filesystem::path path = chats_folder() / (start + ".json");
    for (int number = 2; std::filesystem::exists(path); ++number)
      path.replace_filename(fmt::format("{}-{}.json", start, number));
    return path;
  }

  PastChat current_;
};

}  // namespace ix
