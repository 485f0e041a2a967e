// Reads the conventions by which people name GGUF files.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "core/strings.h"

namespace ix {

// What a GGUF file's relative path tells of it. Letter case and the kind of separator are ignored.
struct GgufName {
  std::string folder;  // empty, or with a closing slash. An MTP folder counts as the one that holds it
  std::string model;   // the words that are no quantization, shard number or mark of a head or a projector
  std::string quant;
  int bits = 8;  // a head that names no quantization is small, so it is taken for one of middling precision
  bool is_later_shard = false;
  bool is_projector = false;
  bool is_imatrix = false;
  bool has_mtp_prefix = false;
  bool is_in_mtp_folder = false;
  // Whole models have these words too: one that includes its head, or a fine-tune that is called an assistant.
  bool has_mtp_word = false;
  bool has_assistant_word = false;

  explicit GgufName(const std::string& file) : folder(file.substr(0, file.rfind('/') + 1)) {
    constexpr std::string_view kMtpFolder = "/MTP/";
    const std::string stem = uppercase(std::filesystem::path(file).stem().string());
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

  // As mmproj-F16.gguf and mmproj-model-f16.gguf.
  [[nodiscard]] bool names_no_model() const { return model.empty() || model == "MODEL " || model == "GGML MODEL "; }

  [[nodiscard]] bool is_surely_a_head() const { return has_mtp_prefix || is_in_mtp_folder; }

  [[nodiscard]] bool may_be_head() const {
    return !is_later_shard && !is_projector && !is_imatrix &&
           (is_surely_a_head() || has_mtp_word || has_assistant_word);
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
      } else if (word == "MMPROJ") {
        is_projector = true;
      } else if (word == "IMATRIX") {
        is_imatrix = true;
      } else if (!is_among(word, "UD I1")) {  // unsloth's and mradermacher's marks of how they quantized
        model += word + ' ';
      }
    }
  }
};

}  // namespace ix
