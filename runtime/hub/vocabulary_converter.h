// A model folder's tokenizer files, turned into GGUF's tokenizer.* keys.
#pragma once

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "core/metadata.h"
#include "core/strings.h"
#include "runtime/hub/model_folder.h"
#include "runtime/hub/pre_tokenizer_name.h"
#include "runtime/hub/sentencepiece_model.h"
#include "runtime/hub/tiktoken_model.h"

namespace ix {

class VocabularyConverter {
 public:
  // `size` is the embedding's rows. Those that no token uses get a filler.
  VocabularyConverter(const ModelFolder& folder, const JsonFile& config, size_t size, Metadata& out)
      : folder_(folder),
        config_(config),
        tokenizer_(folder.json("tokenizer.json")),
        settings_(folder.json("tokenizer_config.json")),
        out_(out),
        scores_(size, kFillerScore),
        types_(size, Unused) {
    for (size_t id = 0; id < size; ++id) texts_.push_back(fmt::format("[PAD{}]", id));
  }

  void convert() {
    const bool is_bpe = model("type") == "BPE" || !model("merges").is_null();
    const bool is_byte_level = is_tiktoken() || (is_bpe && model("byte_fallback") != true);
    const bool is_wordpiece = !is_bpe && !model("max_input_chars_per_word").is_null();
    const bool keeps_merges = is_bpe && !is_byte_level && config_["model_type"] == "gemma4_text";
    if (is_wordpiece) {
      read_wordpiece();
    } else if (is_tiktoken()) {
      read_tiktoken();
    } else if (is_byte_level) {
      read_byte_level();
    } else if (folder_.has("tokenizer.model") && !keeps_merges) {
      read_sentencepiece_model();
    } else if (is_bpe) {
      read_sentencepiece_json();
    } else {
      fail(
          "{} has no tokenizer.model and no tokenizer.json of the BPE or WordPiece kind; add the model's tokenizer "
          "files",
          folder_.path().string());
    }
    read_added_tokens();
    out_.set("tokenizer.ggml.model", is_byte_level  ? "gpt2"
                                     : is_wordpiece ? "bert"
                                     : keeps_merges ? "gemma4"
                                                    : "llama");
    if (keeps_merges) write_merges(), show_gemma_tags();
    out_.set("tokenizer.ggml.pre", is_tiktoken()   ? "kimi-k2"
                                   : is_byte_level ? pre_tokenizer_name(tokenizer_)
                                                   : "default");
    out_.set("tokenizer.ggml.tokens", texts_);
    out_.set("tokenizer.ggml.token_type", types_);
    if (!is_byte_level && !is_wordpiece) out_.set("tokenizer.ggml.scores", scores_);
    if (const auto adds = settings_.find<bool>("add_prefix_space")) out_.set("tokenizer.ggml.add_space_prefix", *adds);
    name_special_tokens();
    read_framing();
    name_end_tokens();
    read_chat_templates();
  }

 private:
  using Node = JsonFile::Node;
  enum Type : int32_t { Normal = 1, Unknown, Control, UserDefined, Unused, Byte };
  static constexpr float kFillerScore = -10000, kAddedScore = -1000, kNeverMerged = -1e9;

  [[nodiscard]] const Node& model(const char* key) const { return JsonFile::member(tokenizer_["model"], key); }

  [[nodiscard]] bool is_tiktoken() const {
    return folder_.has("tiktoken.model") && !folder_.has("tokenizer.json") && !folder_.has("tokenizer.model");
  }

  void read_vocab() {
    if (!model("vocab").is_object()) tokenizer_.invalid("model.vocab", "an object");
    for (const auto& [text, node] : model("vocab").items())
      place(tokenizer_.as<uint32_t>(node, "each id of model.vocab"), text, Normal, kNeverMerged);
  }

  // Older files write a merge as "left right", newer ones as a pair.
  [[nodiscard]] std::vector<std::pair<std::string, std::string>> merges() const {
    std::vector<std::pair<std::string, std::string>> pairs;
    for (const Node& merge : model("merges")) {
      const auto text = [&](const Node& node) { return tokenizer_.as<std::string>(node, "each merge"); };
      if (merge.is_array() && merge.size() == 2) {
        pairs.emplace_back(text(merge[0]), text(merge[1]));
      } else {
        const std::string both = text(merge);
        const size_t space = both.find(' ', 1);
        if (space == std::string::npos) tokenizer_.invalid("each merge", "two tokens");
        pairs.emplace_back(both.substr(0, space), both.substr(space + 1));
      }
    }
    return pairs;
  }

  void read_byte_level() { read_vocab(), write_merges(); }

  void write_merges() {
    std::vector<std::string> lines;
    for (const auto& [left, right] : merges())
      lines.push_back(replaced(left, " ", "Ġ") + ' ' + replaced(right, " ", "Ġ"));
    out_.set("tokenizer.ggml.merges", lines);
  }

  // llama.cpp finds thinking and calls only by tags that it prints.
  void show_gemma_tags() {
    for (size_t id = 0; id < texts_.size(); ++id)
      for (const char* tag : {"<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<|tool_response>",
                              "<tool_response|>", "<|\"|>"})
        if (texts_[id] == tag) types_[id] = UserDefined;
  }

  void read_wordpiece() {
    const Node& normalizer = tokenizer_["normalizer"];
    if (JsonFile::member(normalizer, "type") != "BertNormalizer" || model("continuing_subword_prefix") != "##")
      fail("{} is a WordPiece tokenizer other than BERT's; use a GGUF file of this model", tokenizer_.name());
    read_vocab();
    for (size_t id = 0; id < texts_.size(); ++id)
      if (types_[id] == Normal) texts_[id] = texts_[id].starts_with("##") ? texts_[id].substr(2) : "▁" + texts_[id];
    const bool lowercases =
        settings_.find<bool>("do_lower_case").value_or(JsonFile::member(normalizer, "lowercase") != false);
    out_.set("tokenizer.ggml.normalizer.lowercase", lowercases);
    out_.set("tokenizer.ggml.normalizer.strip_accents",
             tokenizer_.find<bool>(normalizer, "strip_accents").value_or(lowercases));
  }

  // The pre-tokenizer and the reserved tokens are in Kimi's Python class, so only its name tells what they are.
  void read_tiktoken() {
    constexpr size_t kReserved = 256;
    if (settings_["tokenizer_class"] != "TikTokenTokenizer")
      fail("{} has a tiktoken.model that is not Kimi's; use a GGUF file of this model", folder_.path().string());
    const TiktokenModel file(folder_.read("tiktoken.model"), (folder_.path() / "tiktoken.model").string());
    for (size_t id = 0; id < file.size(); ++id) place(id, file.text(id), Normal, kNeverMerged);
    for (size_t id = file.size(); id < file.size() + kReserved; ++id)
      add(id, fmt::format("<|reserved_token_{}|>", id), true);
    out_.set("tokenizer.ggml.merges", file.merges());
  }

  void read_sentencepiece_model() {
    const SentencePieceModel file(folder_.read("tokenizer.model"), (folder_.path() / "tokenizer.model").string());
    // User-defined pieces stay normal ones, as in other converters: a space would be put after a special token.
    for (size_t id = 0; const auto& piece : file.pieces())
      place(id++, piece.text, piece.type == UserDefined ? Normal : piece.type, piece.score);
    if (!file.adds_space()) out_.set("tokenizer.ggml.add_space_prefix", false);
  }

  // SentencePiece merges by score, so a token's score is its place among the merges.
  void read_sentencepiece_json() {
    read_vocab();
    for (float score = 0; const auto& [left, right] : merges()) {
      if (const auto id = tokenizer_.find<uint32_t>(model("vocab"), left + right))
        scores_[*id] = std::max(scores_[*id], score);
      --score;
    }
    for (int byte = 0; byte < 256; ++byte)
      if (const auto id = tokenizer_.find<uint32_t>(model("vocab"), fmt::format("<0x{:02X}>", byte)))
        types_[*id] = Byte;
    if (!prepends_space(tokenizer_["normalizer"]) && !prepends_space(tokenizer_["pre_tokenizer"]))
      out_.set("tokenizer.ggml.add_space_prefix", false);
  }

  static bool prepends_space(const Node& step) {
    const auto field = [&](const char* key) -> const Node& { return JsonFile::member(step, key); };
    if (field("type") == "Metaspace") return field("prepend_scheme") != "never" && field("add_prefix_space") != false;
    return field("type") == "Prepend" || std::ranges::any_of(field("normalizers"), prepends_space) ||
           std::ranges::any_of(field("pretokenizers"), prepends_space);
  }

  // Each release of Transformers keeps them in another place.
  void read_added_tokens() {
    const JsonFile oldest = folder_.json("added_tokens.json");
    for (const auto& [text, id] : oldest.root().items()) add(oldest.as<uint32_t>(id, "each id"), text, false);
    const bool all_special = is_tiktoken();
    const auto add_entry = [&](const JsonFile& file, const Node& id, const Node& entry) {
      add(file.as<uint32_t>(id, "each added token's id"), file.require<std::string>(entry, "content"),
          all_special || file.find<bool>(entry, "special").value_or(false));
    };
    for (const Node& entry : tokenizer_["added_tokens"]) add_entry(tokenizer_, JsonFile::member(entry, "id"), entry);
    for (const auto& [id, entry] : settings_["added_tokens_decoder"].items())
      add_entry(settings_, std::strtod(id.c_str(), nullptr), entry);
  }

  void add(size_t id, const std::string& text, bool special) {
    if (id >= texts_.size() || types_[id] == Byte) return;  // a padding token may have no row
    // Publishers forget to mark some markers as special.
    const auto framed = [&](const char* left, const char* right) {
      return text.starts_with(left) && text.ends_with(right);
    };
    special = special || framed("<|", "|>") || framed("<｜", "｜>") || framed("<unused", ">") || text == "<pad>" ||
              text == "<mask>";
    place(id, special ? text : replaced(text, "▁", " "), special ? Control : UserDefined, kAddedScore);
  }

  void place(size_t id, std::string text, int32_t type, float score) {
    if (id >= texts_.size())
      fail("the tokenizer in {} has more than the model's {} tokens; use the model's own tokenizer files",
           folder_.path().string(), texts_.size());
    texts_[id] = std::move(text), types_[id] = type, scores_[id] = score;
  }

  // By their text in tokenizer_config.json, else by their id in config.json.
  void name_special_tokens() {
    constexpr std::pair<const char*, const char*> kNames[] = {
        {"bos", "bos"}, {"eos", "eos"}, {"unk", "unknown"}, {"pad", "padding"}, {"sep", "seperator"}, {"mask", "mask"}};
    for (const auto& [name, gguf_name] : kNames) {
      const Node& entry = settings_[fmt::format("{}_token", name)];
      const Node& text = entry.is_object() ? JsonFile::member(entry, "content") : entry;
      const auto found = text.is_string() ? std::ranges::find(texts_, text.get<std::string>()) : texts_.end();
      std::vector<uint32_t> ids = token_ids(config_[fmt::format("{}_token_id", name)]);
      if (found != texts_.end()) ids = {static_cast<uint32_t>(found - texts_.begin())};
      if (!ids.empty()) out_.set(fmt::format("tokenizer.ggml.{}_token_id", gguf_name), ids.front());
    }
  }

  // GGUF has three keys for them. The list holds any number.
  void name_end_tokens() {
    std::vector<int32_t> ends = out_.list<int32_t>("tokenizer.ggml.eos_token_id");
    const JsonFile generation = folder_.json("generation_config.json");
    const JsonFile& source = generation["eos_token_id"].is_null() ? config_ : generation;
    std::vector<bool> seen(texts_.size());
    for (const int32_t id : ends) seen[id] = true;
    for (const uint32_t id : token_ids(source["eos_token_id"]))
      if (!seen[id]) seen[id] = true, ends.push_back(static_cast<int32_t>(id));
    constexpr const char* kKeys[] = {"eos", "eot", "eom"};
    for (size_t i = 0; i < std::min(ends.size(), std::size(kKeys)); ++i)
      out_.set(fmt::format("tokenizer.ggml.{}_token_id", kKeys[i]), static_cast<uint32_t>(ends[i]));
    if (ends.size() > std::size(kKeys)) out_.set("tokenizer.ggml.eos_token_ids", ends);
  }

  // One id or a list. Configs also hold -1 and stale ids, which name no token.
  [[nodiscard]] std::vector<uint32_t> token_ids(const Node& node) const {
    std::vector<uint32_t> ids;
    for (const Node& id : node)
      if (id.is_number_unsigned() && id.get<uint64_t>() < texts_.size()) ids.push_back(id.get<uint32_t>());
    return ids;
  }

  // Whether encoding puts BOS before a text, and EOS after it.
  void read_framing() {
    bool adds_bos = !folder_.has("tokenizer.json") && !is_tiktoken(), adds_eos = false;
    const auto read_template = [&](const Node& processor) {
      const Node& parts = JsonFile::member(processor, "single");
      if (!parts.is_array() || parts.empty()) return;
      adds_bos = parts.front().contains("SpecialToken"), adds_eos = parts.back().contains("SpecialToken");
      // BERT names these nowhere else, and Qwen's embedding models end a text with another token than their chats.
      name_by_template(parts.back(), "tokenizer.ggml.eos_token_id");
      if (const char* key = "tokenizer.ggml.bos_token_id"; !out_.has(key)) name_by_template(parts.front(), key);
    };
    read_template(tokenizer_["post_processor"]);
    for (const Node& processor : JsonFile::member(tokenizer_["post_processor"], "processors")) read_template(processor);
    out_.set("tokenizer.ggml.add_bos_token", settings_.find<bool>("add_bos_token").value_or(adds_bos));
    out_.set("tokenizer.ggml.add_eos_token", settings_.find<bool>("add_eos_token").value_or(adds_eos));
  }

  void name_by_template(const Node& part, const char* key) {
    const Node& text = JsonFile::member(JsonFile::member(part, "SpecialToken"), "id");
    const auto found = text.is_string() ? std::ranges::find(texts_, text.get<std::string>()) : texts_.end();
    if (found != texts_.end()) out_.set(key, static_cast<uint32_t>(found - texts_.begin()));
  }

  void read_chat_templates() {
    const std::string key = "tokenizer.chat_template";
    const Node& templates = settings_["chat_template"];
    if (templates.is_array()) {
      std::vector<std::string> names;
      for (const Node& entry : templates) {
        const auto name = settings_.require<std::string>(entry, "name");
        out_.set(name == "default" ? key : key + "." + name, settings_.require<std::string>(entry, "template"));
        if (name != "default") names.push_back(name);
      }
      if (!names.empty()) out_.set(key + "s", names);
    } else if (!templates.is_null()) {
      out_.set(key, settings_.as<std::string>(templates, "chat_template"));
    }
    if (folder_.has("chat_template.jinja")) {  // it wins, as in Transformers
      const std::string text = replaced(folder_.read("chat_template.jinja"), "\r\n", "\n");
      out_.set(key, without_byte_order_mark(text));
    }
  }

  const ModelFolder& folder_;
  const JsonFile& config_;
  JsonFile tokenizer_, settings_;
  Metadata& out_;
  std::vector<std::string> texts_;
  std::vector<float> scores_;
  std::vector<int32_t> types_;
};

}  // namespace ix
