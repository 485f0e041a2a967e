// Converts the normalizer and the pre-tokenizer of tokenizer.json into the GGUF keys that text/tokenizer/ reads.
// A step that those keys cannot express is refused.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/json_file.h"
#include "runtime/convert/vocab/pre_tokenizer_name.h"
#include "runtime/text/tokenizer/character_map.h"
#include "runtime/text/tokenizer/tokenizer_settings.h"

namespace ix {

class TokenizerPipeline {
 public:
  TokenizerPipeline(const JsonFile& tokenizer, const JsonFile& tokenizer_config, Metadata& out)
      : tokenizer_(tokenizer), tokenizer_config_(tokenizer_config), out_(out) {}

  void write_bert() {
    const Node& normalizer = tokenizer_["normalizer"];
    const bool lowercases =
        tokenizer_config_.find<bool>("do_lower_case").value_or(field(normalizer, "lowercase") != false);
    out_.set("tokenizer.ggml.normalizer.lowercase", lowercases);
    out_.set("tokenizer.ggml.normalizer.strip_accents",
             tokenizer_.find<bool>(normalizer, "strip_accents").value_or(lowercases));
    for (const char* option : {"clean_text", "handle_chinese_chars"})
      if (field(normalizer, option) == false) out_.set(vendor_tokenizer_key("normalizer.") + option, false);
  }

  void write_byte_level() {
    for (const Node* step : steps("normalizer")) write_unicode_normalizer(*step);
    const std::vector<const Node*> pre_tokenizers = steps("pre_tokenizer");
    std::string description;
    for (const Node* step : pre_tokenizers) {
      description += describe_step(*step);
      if (field(*step, "type") != "ByteLevel" || field(*step, "add_prefix_space") != true) continue;
      if (step != pre_tokenizers.back()) refuse("pre-tokenizer", *step);
      out_.set(vendor_tokenizer_key("byte_level.add_prefix_space"), true);
    }
    const bool ignores_merges = tokenizer_.find<bool>(tokenizer_["model"], "ignore_merges").value_or(false);
    const KnownPreTokenizer* known = find_pre_tokenizer(description, ignores_merges);
    if (known == nullptr) refuse("pre-tokenizer", tokenizer_["pre_tokenizer"]);
    out_.set("tokenizer.ggml.pre", known->name);
    out_.set(vendor_tokenizer_key("ignore_merges"), ignores_merges);
  }

  // Converters have spelled SentencePiece's remove_extra_whitespaces with several steps.
  void write_unigram() {
    bool removes_extra_spaces = false, adds_space = false;
    for (const Node* step : steps("normalizer")) {
      const Node& type = field(*step, "type");
      if (type == "Precompiled") {
        const std::string digits = tokenizer_.find<std::string>(*step, "precompiled_charsmap").value_or("");
        const std::string bytes = from_base64(digits);
        if (bytes.empty() != digits.empty()) tokenizer_.invalid("precompiled_charsmap", "Base64");
        if (!bytes.empty()) out_.set(kCharacterMapKey, std::vector<uint8_t>(bytes.begin(), bytes.end()));
      } else if (type == "Strip" || (type == "Replace" && field(field(*step, "pattern"), "Regex") == " {2,}")) {
        removes_extra_spaces = true;
      } else {
        write_unicode_normalizer(*step);
      }
    }
    for (const Node* step : steps("pre_tokenizer")) {
      if (field(*step, "type") == "WhitespaceSplit") {
        removes_extra_spaces = true;
        continue;
      }
      if (field(*step, "type") != "Metaspace" || field(*step, "replacement") != "▁") refuse("pre-tokenizer", *step);
      adds_space = field(*step, "add_prefix_space") != false && field(*step, "prepend_scheme") != "never";
    }
    out_.set("tokenizer.ggml.add_space_prefix", adds_space);
    out_.set("tokenizer.ggml.remove_extra_whitespaces", removes_extra_spaces);
  }

  // `dummy_prefix` is tokenizer.model's add_dummy_prefix, and is given only if there is no tokenizer.json to go by.
  void write_sentencepiece(std::optional<bool> dummy_prefix, bool keeps_merges) {
    const SpaceHandling spaces = dummy_prefix ? spaces_from_model(*dummy_prefix) : spaces_from_json();
    const bool adds_space = spaces.prepends || spaces.scheme.value_or("never") != "never";
    if (!adds_space || keeps_merges) out_.set("tokenizer.ggml.add_space_prefix", adds_space);
    if (!spaces.scheme) return;
    out_.set(kPrependSchemeKey, *spaces.scheme);
    out_.set(vendor_tokenizer_key("metaspace.split"), spaces.splits);
    out_.set(vendor_tokenizer_key("normalizer.prepend"), spaces.prepends);
    out_.set(vendor_tokenizer_key("normalizer.replace_spaces"), spaces.replaces);
  }

 private:
  using Node = JsonFile::Node;

  struct SpaceHandling {
    bool prepends = false, replaces = false;           // the normalizer's Prepend and Replace
    std::optional<std::string> scheme = std::nullopt;  // Metaspace's prepend_scheme, if there is that step
    bool splits = false;
  };

  static const Node& field(const Node& node, const char* key) { return JsonFile::member(node, key); }

  // The steps of "normalizer" or "pre_tokenizer", with each Sequence flattened.
  [[nodiscard]] std::vector<const Node*> steps(const char* stage) const {
    std::vector<const Node*> found;
    flatten(tokenizer_[stage], found);
    return found;
  }

  static void flatten(const Node& step, std::vector<const Node*>& found) {
    if (field(step, "type") == "Sequence") {
      for (const char* list : {"normalizers", "pretokenizers"})
        for (const Node& inner : field(step, list)) flatten(inner, found);
    } else if (!step.is_null()) {
      found.push_back(&step);
    }
  }

  void write_unicode_normalizer(const Node& step) {
    if (field(step, "type") == "NFC") {
      out_.set(kNfcKey, true);
    } else if (field(step, "type") == "Lowercase") {
      out_.set("tokenizer.ggml.normalizer.lowercase", true);
    } else {
      refuse("normalizer", step);
    }
  }

  [[nodiscard]] SpaceHandling spaces_from_model(bool adds_space) const {
    // In Transformers' legacy mode a space is also added after every special token. Without it, only at the start.
    if (adds_space && tokenizer_config_["legacy"] == false) return {.scheme = "first"};
    return {.prepends = adds_space};
  }

  SpaceHandling spaces_from_json() {
    SpaceHandling spaces;
    const auto matches_a_space = [](const Node& step) { return field(field(step, "pattern"), "String") == " "; };
    for (const Node* step : steps("normalizer")) {
      const Node& type = field(*step, "type");
      if (type == "Prepend" && (field(*step, "prepend") == "▁" || field(*step, "prepend") == " ")) {
        spaces.prepends = true;
      } else if (type == "Replace" && matches_a_space(*step) && field(*step, "content") == "▁") {
        spaces.replaces = true;
      } else {
        write_unicode_normalizer(*step);
      }
    }
    for (const Node* step : steps("pre_tokenizer")) {
      const Node& type = field(*step, "type");
      // Gemma splits on spaces after its normalizer has replaced them all, which does nothing.
      if (type == "Split" && matches_a_space(*step) && spaces.replaces) continue;
      if (type != "Metaspace" || field(*step, "replacement") != "▁") refuse("pre-tokenizer", *step);
      spaces.scheme = tokenizer_.find<std::string>(*step, "prepend_scheme").value_or("always");
      if (!is_among(*spaces.scheme, "never first always"))
        tokenizer_.invalid("prepend_scheme", "never, first or always");
      if (field(*step, "add_prefix_space") == false) spaces.scheme = "never";  // the option's older name
      spaces.splits = field(*step, "split") != false;
    }
    return spaces;
  }

  [[noreturn]] void refuse(std::string_view stage, const Node& step) const {
    fail("{} has an unknown {} ({:.40}); use a GGUF file of this model", tokenizer_.name(), stage,
         field(step, "type").dump());
  }

  const JsonFile& tokenizer_;
  const JsonFile& tokenizer_config_;
  Metadata& out_;
};

}  // namespace ix
