// Converts a model folder's tokenizer files into GGUF's tokenizer.* keys (set_vocab in convert_hf_to_gguf.py).
#pragma once

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "core/metadata.h"
#include "core/strings.h"
#include "runtime/convert/config/family_aliases.h"
#include "runtime/convert/model_folder.h"
#include "runtime/convert/vocab/added_token_reader.h"
#include "runtime/convert/vocab/sentencepiece_model.h"
#include "runtime/convert/vocab/special_vocab.h"
#include "runtime/convert/vocab/tiktoken_model.h"
#include "runtime/convert/vocab/tokenizer_pipeline.h"

namespace ix {

class VocabConverter {
 public:
  // `size` is the number of the embedding's rows. A row that has no token gets a padding token.
  VocabConverter(const ModelFolder& folder, const JsonFile& config, size_t size, Metadata& out)
      : folder_(folder),
        config_(config),
        tokenizer_(folder.json("tokenizer.json")),
        tokenizer_config_(folder.json("tokenizer_config.json")),
        out_(out),
        pipeline_(tokenizer_, tokenizer_config_, out),
        scores_(size, kPaddingScore),
        types_(size, Unused) {
    for (size_t id = 0; id < size; ++id) tokens_.push_back(fmt::format("[PAD{}]", id));
  }

  void convert() {
    const Format format = detect_format();
    out_.set("tokenizer.ggml.pre", format == Format::Tiktoken ? "kimi-k2" : "default");
    const std::string_view tokenizer_model = read_tokens(format);
    out_.set("tokenizer.ggml.model", tokenizer_model);
    add_tokens(format);
    if (format == Format::Gemma4Bpe) {
      write_merges();
      make_gemma_tags_visible();
    }
    out_.set("tokenizer.ggml.tokens", tokens_);
    out_.set("tokenizer.ggml.token_type", types_);
    if (is_among(tokenizer_model, "llama gemma4 t5")) out_.set("tokenizer.ggml.scores", scores_);
    if (const auto adds = tokenizer_config_.find<bool>("add_prefix_space"))
      out_.set("tokenizer.ggml.add_space_prefix", *adds);
    SpecialVocab(folder_, config_, tokenizer_, tokenizer_config_, tokens_, out_)
        .write(format == Format::WordPiece, format == Format::Tiktoken);
    if (format == Format::Unigram) write_unigram_tokens();
    write_chat_templates();
  }

 private:
  using Node = JsonFile::Node;
  enum Type : int32_t { Normal = 1, Unknown, Control, UserDefined, Unused, Byte };  // tokenizer.ggml.token_type
  static constexpr float kPaddingScore = -10000, kAddedScore = -1000, kNeverMerged = -1e9;

  enum class Format {
    WordPiece,
    Unigram,
    Tiktoken,
    ByteLevelBpe,
    SentencePieceProto,  // tokenizer.model
    SentencePieceJson,   // tokenizer.json's BPE with byte fallback, whose merges become scores
    Gemma4Bpe,           // the same, but GGUF keeps the merges too
  };

  [[nodiscard]] const Node& model(const char* key) const { return JsonFile::member(tokenizer_["model"], key); }

  [[nodiscard]] bool has_bpe_json() const { return model("type") == "BPE" || !model("merges").is_null(); }

  [[nodiscard]] Format detect_format() const {
    if (folder_.has("tiktoken.model") && !folder_.has("tokenizer.json") && !folder_.has("tokenizer.model"))
      return Format::Tiktoken;
    if (has_bpe_json()) {
      if (model("byte_fallback") != true) return Format::ByteLevelBpe;
      const Family* family = find_family(&Family::model_type, config_.find<std::string>("model_type").value_or(""));
      if (family != nullptr && family->architecture.starts_with("gemma4")) return Format::Gemma4Bpe;
      return folder_.has("tokenizer.model") ? Format::SentencePieceProto : Format::SentencePieceJson;
    }
    if (model("vocab").is_array() && !model("unk_id").is_null() && model("byte_fallback") != true)
      return Format::Unigram;
    if (!model("max_input_chars_per_word").is_null()) return Format::WordPiece;
    if (folder_.has("tokenizer.model")) return Format::SentencePieceProto;
    fail(
        "{} has no tokenizer.model and no tokenizer.json of the BPE, WordPiece or Unigram kind; add the model's "
        "tokenizer files",
        folder_.path().string());
  }

  // Returns the value of tokenizer.ggml.model.
  std::string_view read_tokens(Format format) {
    switch (format) {
      case Format::WordPiece:
        read_wordpiece();
        return "bert";
      case Format::Unigram:
        read_unigram();
        return "t5";
      case Format::Tiktoken:
        read_tiktoken();
        return "gpt2";
      case Format::ByteLevelBpe:
        read_vocab();
        write_merges();
        pipeline_.write_byte_level();
        return "gpt2";
      case Format::SentencePieceProto:
        read_sentencepiece_model();
        return "llama";
      default:
        read_sentencepiece_json();
        pipeline_.write_sentencepiece(std::nullopt, format == Format::Gemma4Bpe);
        return format == Format::Gemma4Bpe ? "gemma4" : "llama";
    }
  }

  void read_vocab() {
    if (!model("vocab").is_object()) tokenizer_.invalid("model.vocab", "an object");
    for (const auto& [text, node] : model("vocab").items())
      set_token(tokenizer_.as<uint32_t>(node, "each id of model.vocab"), text, Normal, kNeverMerged);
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

  void write_merges() {
    std::vector<std::string> lines;
    for (const auto& [left, right] : merges())
      lines.push_back(replaced(left, " ", "Ġ") + ' ' + replaced(right, " ", "Ġ"));
    out_.set("tokenizer.ggml.merges", lines);
  }

  // llama.cpp parses reasoning and tool calls from the detokenized text, which leaves control tokens out.
  void make_gemma_tags_visible() {
    for (size_t id = 0; id < tokens_.size(); ++id)
      for (const char* tag : {"<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<|tool_response>",
                              "<tool_response|>", "<|\"|>"})
        if (tokens_[id] == tag) types_[id] = UserDefined;
  }

  void read_wordpiece() {
    if (JsonFile::member(tokenizer_["normalizer"], "type") != "BertNormalizer" ||
        model("continuing_subword_prefix") != "##")
      fail("{} is a WordPiece tokenizer other than BERT's; use a GGUF file of this model", tokenizer_.name());
    read_vocab();
    // WordPiece marks a word's later pieces with ##. GGUF marks its first piece with ▁ instead.
    for (size_t id = 0; id < tokens_.size(); ++id)
      if (types_[id] == Normal) tokens_[id] = tokens_[id].starts_with("##") ? tokens_[id].substr(2) : "▁" + tokens_[id];
    pipeline_.write_bert();
  }

  void read_unigram() {
    for (size_t id = 0; const Node& entry : model("vocab")) {
      if (!entry.is_array() || entry.size() != 2)
        tokenizer_.invalid("each entry of model.vocab", "a piece and its score");
      set_token(id, tokenizer_.as<std::string>(entry[0], "each piece"), Normal,
                tokenizer_.as<float>(entry[1], "each score"));
      ++id;
    }
    pipeline_.write_unigram();
  }

  // XLM-RoBERTa puts a second EOS between the texts of a pair.
  void write_unigram_tokens() {
    const auto unknown = tokenizer_.as<uint32_t>(model("unk_id"), "unk_id");
    if (unknown >= tokens_.size()) tokenizer_.invalid("unk_id", "the id of a token");
    out_.set("tokenizer.ggml.unknown_token_id", unknown);
    if (const auto eos = out_.find<uint32_t>("tokenizer.ggml.eos_token_id")) {
      out_.set("tokenizer.ggml.seperator_token_id", *eos);
      out_.set("tokenizer.ggml.add_sep_token", true);
    }
  }

  // The pre-tokenizer and the reserved tokens are in Kimi's Python class, so only its name tells what they are.
  void read_tiktoken() {
    constexpr size_t kReserved = 256;
    if (tokenizer_config_["tokenizer_class"] != "TikTokenTokenizer")
      fail("{} has a tiktoken.model that is not Kimi's; use a GGUF file of this model", folder_.path().string());
    const TiktokenModel file(folder_.read("tiktoken.model"), (folder_.path() / "tiktoken.model").string());
    for (size_t id = 0; id < file.size(); ++id) set_token(id, file.text(id), Normal, kNeverMerged);
    for (size_t id = file.size(); id < file.size() + kReserved; ++id)
      if (id < tokens_.size()) set_token(id, fmt::format("<|reserved_token_{}|>", id), Control, kAddedScore);
    out_.set("tokenizer.ggml.merges", file.merges());
  }

  void read_sentencepiece_model() {
    const SentencePieceModel file(folder_.read("tokenizer.model"), (folder_.path() / "tokenizer.model").string());
    // User-defined pieces stay normal ones, as in other converters: a space would be put after a special token.
    for (size_t id = 0; id < file.pieces().size(); ++id) {
      const SentencePieceModel::Piece& piece = file.pieces()[id];
      set_token(id, piece.text, piece.type == UserDefined ? Normal : piece.type, piece.score);
    }
    pipeline_.write_sentencepiece(has_bpe_json() ? std::nullopt : std::optional(file.adds_dummy_prefix()), false);
  }

  // SentencePiece merges by score, so a token's score is its rank among the merges.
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
  }

  void add_tokens(Format format) {
    const bool is_wordpiece = format == Format::WordPiece;
    std::vector<AddedToken> added;
    for (auto& [id, entry] : AddedTokenReader(folder_, tokenizer_, tokenizer_config_).take()) {
      if (id >= tokens_.size() || types_[id] == Byte) continue;  // a padding token may have no row
      AddedToken& token = added.emplace_back(std::move(entry.token));
      const std::string spaced = replaced(token.text, "▁", " ");
      const bool is_in_model = types_[id] != Unused && (is_wordpiece || tokens_[id] == token.text);
      if (!is_in_model) token.flags |= AddedToken::NotInModelVocab;
      if (entry.is_special || format == Format::Tiktoken) {
        set_token(id, token.text, Control, kAddedScore);
      } else if (!is_in_model) {
        set_token(id, is_wordpiece ? "▁" + token.text : spaced, UserDefined, kAddedScore);
      } else if (format == Format::SentencePieceProto) {
        // SentencePiece matches a user-defined piece with spaces in place of ▁. A token with flags keeps its score,
        // because merges may still produce it where a flag such as single_word prevents the match.
        token.text = spaced;
        set_token(id, spaced, UserDefined, token.flags == 0 ? kAddedScore : scores_[id]);
      } else if (spaced == token.text) {  // with a ▁ it stays normal, since merges make it from a space
        types_[id] = UserDefined;
      }
    }
    write_added_tokens(added, out_);
  }

  void set_token(size_t id, std::string text, int32_t type, float score) {
    if (id >= tokens_.size())
      fail("the tokenizer in {} has more than the model's {} tokens; use the model's own tokenizer files",
           folder_.path().string(), tokens_.size());
    tokens_[id] = std::move(text);
    types_[id] = type;
    scores_[id] = score;
  }

  void write_chat_templates() {
    const std::string key = "tokenizer.chat_template";
    const Node& templates = tokenizer_config_["chat_template"];
    if (templates.is_array()) {
      std::vector<std::string> names;
      for (const Node& entry : templates) {
        const auto name = tokenizer_config_.require<std::string>(entry, "name");
        out_.set(name == "default" ? key : key + "." + name, tokenizer_config_.require<std::string>(entry, "template"));
        if (name != "default") names.push_back(name);
      }
      if (!names.empty()) out_.set(key + "s", names);
    } else if (!templates.is_null()) {
      out_.set(key, tokenizer_config_.as<std::string>(templates, "chat_template"));
    } else if (const auto own = folder_.json(ModelFolder::kProcessorTemplate).find<std::string>("chat_template")) {
      out_.set(key, *own);
    }
    if (folder_.has("chat_template.jinja")) {  // it takes precedence, as in Transformers
      const std::string text = replaced(folder_.read("chat_template.jinja"), "\r\n", "\n");
      out_.set(key, without_byte_order_mark(text));
    }
  }

  const ModelFolder& folder_;
  const JsonFile& config_;
  JsonFile tokenizer_, tokenizer_config_;
  Metadata& out_;
  TokenizerPipeline pipeline_;
  std::vector<std::string> tokens_;
  std::vector<float> scores_;
  std::vector<int32_t> types_;
};

}  // namespace ix
