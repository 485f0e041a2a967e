// Fill-in-the-middle (FIM): the prompt with which a code model writes what belongs between a prefix and a suffix.
#pragma once

#include <optional>

#include "runtime/session/session.h"

namespace ix {

struct InfillInput {
  struct File {
    std::string_view name, text;
  };

  std::string_view prefix, suffix;
  std::string_view start = {};   // of the line being completed. It is tokenized apart, as an editor caches the rest
  std::vector<File> files = {};  // others of the project
  bool names_project = false;    // as llama-server's /infill does, even with no other file
  bool truncates = false;        // what is furthest from the cursor is dropped until the prompt fits
};

struct InfillTokenSet {
  std::optional<Token> prefix, suffix, middle, repository, file_separator;
  bool suffix_comes_first = false;

  InfillTokenSet(const Metadata& metadata, const Tokenizer& tokenizer) {
    // A token is named by one of its keys, or else known by its text.
    const auto find = [&](std::string_view keys, std::string_view texts) -> std::optional<Token> {
      while (!keys.empty())
        if (const auto id = metadata.find<int64_t>(fmt::format("tokenizer.ggml.{}_token_id", take_name(keys)));
            id && *id >= 0 && *id < tokenizer.size())
          return static_cast<Token>(*id);
      while (!texts.empty())
        if (const std::optional<Token> token = tokenizer.find(take_name(texts))) return token;
      return std::nullopt;
    };
    // Qwen and CodeGemma, SantaCoder, StarCoder and Granite, DeepSeek, Code Llama, GLM, Falcon-H1, Seed-Coder, PLaMo.
    prefix = find("fim_pre prefix",
                  "<|fim_prefix|> <fim-prefix> <fim_prefix> <｜fim▁begin｜> <PRE> ▁<PRE> <|code_prefix|> <|prefix|> "
                  "<[fim-prefix]> <|plamo:fim_prefix|>");
    suffix = find("fim_suf suffix",
                  "<|fim_suffix|> <fim-suffix> <fim_suffix> <｜fim▁hole｜> <SUF> ▁<SUF> <|code_suffix|> <|suffix|> "
                  "<[fim-suffix]> <|plamo:fim_suffix|>");
    middle = find("fim_mid middle",
                  "<|fim_middle|> <fim-middle> <fim_middle> <｜fim▁end｜> <MID> ▁<MID> <|code_middle|> <|middle|> "
                  "<[fim-middle]> <|plamo:fim_middle|>");
    repository = find("fim_rep", "<|fim_repo|> <|repo_name|> <fim-repo> <REPO> <reponame>");
    file_separator = find("fim_sep", "<|file_sep|> <|plamo:file_separator|>");
    suffix_comes_first = prefix && tokenizer.text(*prefix) == "<[fim-prefix]>";
    if (prefix || !tokenizer.find("[PREFIX]")) return;
    // Codestral goes straight on from the prefix.
    prefix = tokenizer.find("[PREFIX]");
    suffix = tokenizer.find("[SUFFIX]");
    middle.reset();
    suffix_comes_first = true;
  }

  [[nodiscard]] bool exists() const { return prefix && suffix && (middle || suffix_comes_first); }
};

class InfillPrompt {
 public:
  std::vector<Token> tokens;
  bool is_truncated = false;

  InfillPrompt(const Session& session, const Task& task, const InfillInput& input)
      : session_(session), marks_(session.model().file.metadata(), session.tokenizer()), truncates_(input.truncates) {
    if (!marks_.exists())
      fail("{} has no tokens for filling in the middle; use a code model, such as Qwen2.5-Coder", session.name());
    std::vector<Token> project = encode_project(input), prefix = encode_end(input.prefix);
    append(prefix, encode_end(input.start));
    std::vector<Token> suffix = encode(truncates_ ? input.suffix.substr(0, max_bytes()) : input.suffix);
    if (truncates_) {
      constexpr int kMarks = 4;
      truncate(std::max(0, session.context() - kMarks - session.room_for_answer(task)), project, prefix, suffix);
    }
    prefix.insert(prefix.begin(), *marks_.prefix);
    suffix.insert(suffix.begin(), *marks_.suffix);
    if (marks_.suffix_comes_first || task.infills_suffix_first) std::swap(prefix, suffix);
    tokens = std::move(project);
    if (session.tokenizer().adds_bos()) tokens.push_back(*session.tokenizer().bos());
    append(tokens, prefix);
    append(tokens, suffix);
    if (marks_.middle) tokens.push_back(*marks_.middle);
  }

 private:
  static void append(std::vector<Token>& to, const std::vector<Token>& more) {
    to.insert(to.end(), more.begin(), more.end());
  }

  // A text of this length fills the context, but for a rare run of very long tokens.
  [[nodiscard]] size_t max_bytes() const { return size_t{16} * session_.context(); }

  // Source code that spells a special token stays text.
  [[nodiscard]] std::vector<Token> encode(std::string_view text) const {
    const auto encode_start = [&](size_t bytes) {
      return session_.tokenizer().encode(text.substr(0, bytes), false, false);
    };
    return truncates_ ? encode_start(text.size())
                      : encode_unless_huge(text.size(), session_.context(), SIZE_MAX, encode_start);
  }

  [[nodiscard]] std::vector<Token> encode_end(std::string_view text) const {
    return encode(truncates_ ? text.substr(text.size() - std::min(text.size(), max_bytes())) : text);
  }

  // Qwen2.5-Coder's format for a repository. Editors send no name for the project or the open file, so those are
  // llama-server's.
  [[nodiscard]] std::vector<Token> encode_project(const InfillInput& input) const {
    std::vector<Token> project;
    if (!input.names_project) return project;
    const auto add_heading = [&](std::optional<Token> mark, std::string_view name) {
      if (!mark) return;
      project.push_back(*mark);
      append(project, encode_end(fmt::format("{}\n", name)));
    };
    add_heading(marks_.repository, "myproject");
    for (const InfillInput::File& file : input.files) {
      add_heading(marks_.file_separator, file.name);
      if (!marks_.file_separator) append(project, encode("\n\n--- snippet ---\n\n"));
      append(project, encode_end(file.text));
    }
    add_heading(marks_.file_separator, "filename");
    return project;
  }

  // The other files go first. Then the prefix keeps three times as much as the suffix.
  void truncate(size_t room, std::vector<Token>& project, std::vector<Token>& prefix, std::vector<Token>& suffix) {
    is_truncated = project.size() + prefix.size() + suffix.size() > room;
    const auto keep_last = [](std::vector<Token>& all, size_t count) {
      all.erase(all.begin(), all.end() - static_cast<ptrdiff_t>(std::min(count, all.size())));
    };
    suffix.resize(std::min(suffix.size(), std::max(room / 4, room - std::min(room, prefix.size()))));
    keep_last(prefix, room - suffix.size());
    keep_last(project, room - suffix.size() - prefix.size());
  }

  const Session& session_;
  const InfillTokenSet marks_;
  const bool truncates_;
};

}  // namespace ix
