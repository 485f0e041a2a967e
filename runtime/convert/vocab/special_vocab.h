// Writes the GGUF keys for BOS, EOS and the other special tokens, as gguf-py's SpecialVocab does.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "core/metadata.h"
#include "runtime/convert/model_folder.h"

namespace ix {

class SpecialVocab {
 public:
  // `tokens` is the converted vocabulary.
  SpecialVocab(const ModelFolder& folder, const JsonFile& config, const JsonFile& tokenizer,
               const JsonFile& tokenizer_config, std::span<const std::string> tokens, Metadata& out)
      : folder_(folder),
        config_(config),
        tokenizer_(tokenizer),
        tokenizer_config_(tokenizer_config),
        tokens_(tokens),
        out_(out) {}

  void write(bool is_wordpiece, bool is_tiktoken) {
    write_special_token_ids();
    write_add_bos_eos(is_wordpiece, is_tiktoken);
    write_eos_tokens();
    write_suppressed_tokens();
  }

 private:
  using Node = JsonFile::Node;

  // A token's text in tokenizer_config.json takes precedence over its id in config.json. "seperator" is GGUF's
  // spelling.
  void write_special_token_ids() {
    constexpr std::pair<const char*, const char*> kNames[] = {
        {"bos", "bos"}, {"eos", "eos"}, {"unk", "unknown"}, {"pad", "padding"}, {"sep", "seperator"}, {"mask", "mask"}};
    for (const auto& [name, gguf_name] : kNames) {
      const Node& entry = tokenizer_config_[fmt::format("{}_token", name)];
      const Node& text = entry.is_object() ? JsonFile::member(entry, "content") : entry;
      const auto found = text.is_string() ? std::ranges::find(tokens_, text.get<std::string>()) : tokens_.end();
      std::vector<uint32_t> ids = token_ids(config_[fmt::format("{}_token_id", name)]);
      if (found != tokens_.end()) ids = {static_cast<uint32_t>(found - tokens_.begin())};
      if (!ids.empty()) out_.set(fmt::format("tokenizer.ggml.{}_token_id", gguf_name), ids.front());
    }
  }

  // The first three tokens that end generation go under eos, eot and eom. If there are more, all are also listed.
  void write_eos_tokens() {
    std::vector<int32_t> eos_ids = out_.list<int32_t>("tokenizer.ggml.eos_token_id");
    const JsonFile generation = folder_.json("generation_config.json");
    const JsonFile& source = generation["eos_token_id"].is_null() ? config_ : generation;
    std::vector<bool> seen(tokens_.size());
    for (const int32_t id : eos_ids) seen[id] = true;
    for (const uint32_t id : token_ids(source["eos_token_id"])) {
      if (!seen[id]) eos_ids.push_back(static_cast<int32_t>(id));
      seen[id] = true;
    }
    constexpr const char* kKeys[] = {"eos", "eot", "eom"};
    for (size_t i = 0; i < std::min(eos_ids.size(), std::size(kKeys)); ++i)
      out_.set(fmt::format("tokenizer.ggml.{}_token_id", kKeys[i]), static_cast<uint32_t>(eos_ids[i]));
    if (eos_ids.size() > std::size(kKeys)) out_.set("tokenizer.ggml.eos_token_ids", eos_ids);
  }

  void write_suppressed_tokens() {
    const JsonFile generation = folder_.json("generation_config.json");
    const std::vector<uint32_t> ids = token_ids(generation["suppress_tokens"]);
    if (!ids.empty()) out_.set("tokenizer.ggml.suppress_tokens", std::vector<int32_t>(ids.begin(), ids.end()));
  }

  // One id or a list. Configs also hold -1 and stale ids, which name no token.
  [[nodiscard]] std::vector<uint32_t> token_ids(const Node& node) const {
    std::vector<uint32_t> ids;
    for (const Node& id : node)
      if (id.is_number_unsigned() && id.get<uint64_t>() < tokens_.size()) ids.push_back(id.get<uint32_t>());
    return ids;
  }

  // tokenizer_config.json may say whether encoding adds BOS and EOS. Otherwise the post-processor's template shows it.
  void write_add_bos_eos(bool is_wordpiece, bool is_tiktoken) {
    bool adds_bos = !folder_.has("tokenizer.json") && !is_tiktoken;  // SentencePiece's default
    bool adds_eos = false;
    const auto read_template = [&](const Node& processor) {
      const Node& parts = JsonFile::member(processor, "single");
      if (!parts.is_array() || parts.empty()) return;
      adds_bos = parts.front().contains("SpecialToken");
      adds_eos = parts.back().contains("SpecialToken");
      // BERT names these nowhere else, and Qwen's embedding models end a text with another token than their chats.
      write_id_from_template(parts.back(), "tokenizer.ggml.eos_token_id");
      if (is_wordpiece) write_id_from_template(parts.back(), "tokenizer.ggml.seperator_token_id");
      if (const char* key = "tokenizer.ggml.bos_token_id"; is_wordpiece || !out_.has(key))
        write_id_from_template(parts.front(), key);
    };
    read_template(tokenizer_["post_processor"]);
    for (const Node& processor : JsonFile::member(tokenizer_["post_processor"], "processors")) read_template(processor);
    out_.set("tokenizer.ggml.add_bos_token", tokenizer_config_.find<bool>("add_bos_token").value_or(adds_bos));
    out_.set("tokenizer.ggml.add_eos_token", tokenizer_config_.find<bool>("add_eos_token").value_or(adds_eos));
  }

  void write_id_from_template(const Node& part, const char* key) {
    const Node& text = JsonFile::member(JsonFile::member(part, "SpecialToken"), "id");
    const auto found = text.is_string() ? std::ranges::find(tokens_, text.get<std::string>()) : tokens_.end();
    if (found != tokens_.end()) out_.set(key, static_cast<uint32_t>(found - tokens_.begin()));
  }

  const ModelFolder& folder_;
  const JsonFile &config_, &tokenizer_, &tokenizer_config_;
  std::span<const std::string> tokens_;
  Metadata& out_;
};

}  // namespace ix
