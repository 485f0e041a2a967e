// Finds, by their names, the files beside a model that may hold its draft head: an MTP head or a Gemma 4 assistant.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "core/strings.h"

namespace ix {

// What a GGUF file's relative path tells of it. Letter case and the kind of separator are ignored.
struct GgufName {
  std::string folder;  // empty, or with a closing slash. An MTP folder counts as the one that holds it
  std::string model;   // the words that are no quantization, shard number or mark of a head
  std::string quant;
  int bits = 8;  // a head that names no quantization is small, so it is taken for one of middling precision
  bool is_later_shard = false;
  bool is_projector_or_imatrix = false;
  bool has_mtp_prefix = false;
  bool is_in_mtp_folder = false;
  // Whole models have these words too: one that includes its head, or a fine-tune that is called an assistant.
  bool has_mtp_word = false;
  bool has_assistant_word = false;

  explicit GgufName(const std::string& file) : folder(file.substr(0, file.rfind('/') + 1)) {
    constexpr std::string_view kMtpFolder = "/MTP/";
    const std::string stem = uppercase(std::filesystem::path(file).stem());
    has_mtp_prefix = stem.starts_with("MTP-");
    is_in_mtp_folder = uppercase('/' + folder).ends_with(kMtpFolder);
    if (is_in_mtp_folder) folder.resize(folder.size() + 1 - kMtpFolder.size());
    std::vector<std::string> words = words_of(stem);
    if (const size_t count = words.size(); count > 3 && words[count - 2] == "OF" && words.back().size() == 5) {
      is_later_shard = words[count - 3] != "00001";
      words.resize(count - 3);
    }
    read(words);
  }

  [[nodiscard]] bool is_surely_a_head() const { return has_mtp_prefix || is_in_mtp_folder; }

  [[nodiscard]] bool may_be_head() const {
    return !is_later_shard && !is_projector_or_imatrix && (is_surely_a_head() || has_mtp_word || has_assistant_word);
  }

  // A mark that the model's own name has tells nothing: the file may be another quantization of the whole model.
  [[nodiscard]] bool may_be_head_of(const GgufName& target) const {
    if (!may_be_head() || !target.folder.starts_with(folder)) return false;
    return (has_mtp_prefix && !target.has_mtp_prefix) || (is_in_mtp_folder && !target.is_in_mtp_folder) ||
           (has_mtp_word && !target.has_mtp_word) || (has_assistant_word && !target.has_assistant_word);
  }

 private:
  static std::vector<std::string> words_of(const std::string& text) {
    std::vector<std::string> words(1);
    for (const char c : text) {
      if (std::string_view("-_. ").find(c) == std::string_view::npos) {
        words.back() += c;
      } else if (!words.back().empty()) {
        words.emplace_back();
      }
    }
    return words;
  }

  // The bits of a weight, if the word starts a quantization's name, as Q4 does Q4_K_M. Otherwise 0.
  static int bits_of(const std::string& word) {
    const size_t digits = word.find_last_not_of("0123456789") + 1;
    if (digits == word.size() || word.size() - digits > 2) return 0;
    return is_among(word.substr(0, digits), "Q IQ TQ F BF FP MXFP NVFP") ? std::stoi(word.substr(digits)) : 0;
  }

  void read(const std::vector<std::string>& words) {
    bool is_in_quant = false;
    for (const std::string& word : words) {
      if (is_in_quant && is_among(word, "0 1 4 8 K XXS XS S M L XL NL MOE")) {
        quant += '_' + word;
        continue;
      }
      is_in_quant = bits_of(word) > 0;
      if (is_in_quant) {
        quant = word;
        bits = bits_of(word);
      } else if (word == "MTP") {
        has_mtp_word = true;
      } else if (word == "ASSISTANT") {
        has_assistant_word = true;
      } else if (is_among(word, "MMPROJ IMATRIX")) {
        is_projector_or_imatrix = true;
      } else if (!is_among(word, "UD I1")) {  // unsloth's and mradermacher's marks of how they quantized
        model += word + ' ';
      }
    }
  }
};

// A repository holds one model, so any head in it will do. In a folder of many, a head must have the model's name:
// that of its base or of a fine-tune has the right shapes, and would take memory to draft badly.
enum class HeadSearch { Repository, Folder };

// The candidates among `files`, best first. They and `model` are relative to one folder. Only its header can confirm
// that a candidate is a head, and fits the model.
inline std::vector<std::string> rank_draft_heads(const std::set<std::string>& files, const std::string& model,
                                                 HeadSearch search) {
  const GgufName target(model);
  std::multimap<std::tuple<bool, bool, size_t, bool, bool, int, int>, std::string> ranked;
  for (const std::string& file : files) {
    if (!file.ends_with(".gguf")) continue;
    const GgufName head(file);
    const bool has_other_name = head.model != target.model;
    if (!head.may_be_head_of(target) || (has_other_name && search == HeadSearch::Folder)) continue;
    // A repository that has an MTP folder keeps the head that it recommends outside it.
    ranked.emplace(
        std::tuple(has_other_name, !head.is_surely_a_head(), target.folder.size() - head.folder.size(),
                   head.is_in_mtp_folder, head.quant != target.quant, std::abs(head.bits - target.bits), -head.bits),
        file);
  }
  std::vector<std::string> heads;
  heads.reserve(ranked.size());
  for (const auto& [rank, file] : ranked) heads.push_back(file);
  return heads;
}

// The files of `folder` and of its MTP folder, relative to `root`. What cannot be read is left out.
inline std::set<std::string> files_with_mtp_folder(const std::filesystem::path& folder,
                                                   const std::filesystem::path& root) {
  std::set<std::string> files;
  std::error_code unreadable;
  for (std::filesystem::directory_iterator entry(folder, unreadable), end; entry != end; entry.increment(unreadable)) {
    if (entry->is_regular_file(unreadable)) {
      files.insert(entry->path().lexically_relative(root));
    } else if (uppercase(entry->path().filename()) == "MTP" && uppercase(folder.filename()) != "MTP") {
      files.merge(files_with_mtp_folder(entry->path(), root));
    }
  }
  return files;
}

// The candidates on the disk, best first. Links are not resolved, since the hub cache's lead to blobs without names.
inline std::vector<std::filesystem::path> draft_heads_beside(const std::filesystem::path& model) {
  using Path = std::filesystem::path;
  std::error_code unreadable;
  const Path file = std::filesystem::absolute(model, unreadable).lexically_normal();
  if (unreadable) return {};
  Path root = file.parent_path().parent_path();
  HeadSearch search = HeadSearch::Folder;
  for (Path folder = file.parent_path(); folder.has_relative_path(); folder = folder.parent_path()) {
    const Path parent = folder.parent_path();
    if (parent.filename() != "snapshots" || !parent.parent_path().filename().string().starts_with("models--")) continue;
    root = folder;
    search = HeadSearch::Repository;
    break;
  }
  std::set<std::string> files = files_with_mtp_folder(root, root);
  for (Path folder = file.parent_path(); folder != root && folder.has_relative_path(); folder = folder.parent_path())
    files.merge(files_with_mtp_folder(folder, root));
  std::vector<Path> heads;
  for (const std::string& head : rank_draft_heads(files, file.lexically_relative(root), search))
    heads.push_back(root / head);
  return heads;
}

}  // namespace ix
