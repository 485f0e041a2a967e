// The text files and pictures that wait for a chat's next message.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "runtime/cli/chat/saved_chat.h"
#include "runtime/cli/terminal/counted.h"
#include "runtime/cli/terminal/typed_path.h"

namespace ix {

struct Attachments {
  std::vector<SharedImage> pictures;
  std::vector<std::string> files = {};  // as the model sees them

  // Returns the number of its lines. A byte order mark wins over `encoding`.
  size_t add_file(const std::string& name, const std::string& encoding) {
    const std::filesystem::path path = typed_path(name);
    const MappedFile file(path);
    const std::string_view bytes(reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size());
    if (bytes.size() > kMaxSavedChatBytes) fail("{} is over {} MiB; give a part of it", name, kMaxSavedChatBytes >> 20);
    const std::string text =
        read_text(std::filesystem::absolute(path).string(), wide_encoding_of(bytes).value_or(encoding));
    if (without_trailing_blanks(text).empty()) fail("{} is empty; check the path", name);
    files.push_back(fmt::format("File: {0}\n{1}\n{2}\n{1}", replace_invalid_bytes(path.filename().string()),
                                fence_for(text), text));
    return 1 + std::ranges::count(text, '\n');
  }

  [[nodiscard]] std::string with_files(std::string question) const {
    std::vector<std::string> texts = files;
    texts.push_back(std::move(question));
    return join_texts(std::move(texts));
  }

  // What to tell the user if they will not be sent. `why` goes on from "left out".
  [[nodiscard]] std::vector<std::string> notes_of_loss(std::string_view why) const {
    std::vector<std::string> notes;
    if (!pictures.empty())
      notes.push_back(fmt::format("[{} left out {}; /image attaches again]", counted(pictures.size(), "picture"), why));
    if (!files.empty())
      notes.push_back(fmt::format("[{} left out {}; /read attaches again]", counted(files.size(), "file"), why));
    return notes;
  }

 private:
  // Longer than any run of backticks in the text, which would close it.
  static std::string fence_for(std::string_view text) {
    size_t longest_run = 2;
    for (size_t at = text.find('`'); at != std::string::npos;) {
      const size_t end = std::min(text.find_first_not_of('`', at), text.size());
      longest_run = std::max(longest_run, end - at);
      at = text.find('`', end);
    }
    std::string fence(longest_run + 1, '`');
    return fence;
  }
};

}  // namespace ix
