// The tokenizer against llama.cpp's vocabularies, and on special-token injection, damaged files and long inputs.
#include "runtime/text/tokenizer/tokenizer.h"

#include <gtest/gtest.h>

#include <random>
#include <sstream>

#include "runtime/model/model_file.h"
#include "runtime/text/template/builtin_templates.h"
#include "runtime/text/tools/tool_call_syntax.h"
#include "tests/support/llama_cpp_source.h"

namespace ix::tokenizer_test {

using Tokens = std::vector<Token>;
using Texts = std::vector<std::string>;

std::string decode(const Tokenizer& tokenizer, const Tokens& tokens) {
  std::string text;
  for (const Token token : tokens) text += tokenizer.piece(token);
  return text;
}

Texts token_texts(const Tokenizer& tokenizer, const Tokens& tokens) {
  Texts texts;
  for (const Token token : tokens) texts.emplace_back(tokenizer.text(token));
  return texts;
}

class RealVocabulary : public ::testing::TestWithParam<std::string> {
 protected:
  const std::string path_ = (llama_cpp_source() / "models" / ("ggml-vocab-" + GetParam() + ".gguf")).string();
};

TEST_P(RealVocabulary, GivesTheExpectedIdsAndTheTextBack) {
  const Tokenizer tokenizer(ModelFile(path_).metadata());
  const std::string texts = read_file(path_ + ".inp");
  const std::string separator = "\n__ggml_vocab_test__\n";
  const bool adds_space = GetParam() == "llama-spm" || GetParam() == "phi-3";
  const bool is_lossy = GetParam() == "bert-bge";
  std::istringstream lines(read_file(path_ + ".out"));
  size_t at = 0;
  for (std::string line; std::getline(lines, line);) {
    const std::string text = texts.substr(at, texts.find(separator, at) - at);
    at += text.size() + separator.size();
    std::istringstream ids(line);
    const Tokens expected(std::istream_iterator<Token>(ids), {});
    EXPECT_EQ(tokenizer.encode(text, false, false), expected) << text;
    EXPECT_TRUE(is_lossy || decode(tokenizer, expected) == (adds_space && !text.empty() ? " " : "") + text) << text;
  }
  EXPECT_GE(at, texts.size());  // the last separator may be missing
}

INSTANTIATE_TEST_SUITE_P(LlamaCpp, RealVocabulary,
                         ::testing::Values("llama-spm", "phi-3", "gpt-2", "starcoder", "deepseek-coder", "deepseek-llm",
                                           "bert-bge", "command-r", "falcon", "gemma-4", "llama-bpe", "mpt", "qwen2",
                                           "qwen35", "refact"));

// The 256 bytes, then `words` as normal tokens, then the special ones.
Metadata make_vocabulary(const std::string& model, const Texts& words, const Texts& merges = {}) {
  const bool is_bpe = model == "gpt2";
  Texts texts;
  std::vector<int32_t> types;
  const auto add = [&](const Texts& more, TokenType type) {
    texts.insert(texts.end(), more.begin(), more.end());
    types.resize(texts.size(), static_cast<int32_t>(type));
  };
  for (int byte = 0; byte < 256; ++byte)
    add({is_bpe ? kByteAlphabet.encode(std::string(1, char(byte))) : fmt::format("<0x{:02X}>", byte)},
        is_bpe ? TokenType::Normal : TokenType::Byte);
  add(words, TokenType::Normal);
  add({"</think>", "    "}, TokenType::UserDefined);
  add({"<s>", "<|im_end|>"}, TokenType::Control);
  Metadata metadata;
  metadata.set("tokenizer.ggml.model", model);
  metadata.set("tokenizer.ggml.tokens", texts);
  metadata.set("tokenizer.ggml.token_type", types);
  metadata.set("tokenizer.ggml.merges", merges);
  metadata.set("tokenizer.ggml.add_bos_token", true);
  metadata.set("tokenizer.ggml.add_space_prefix", false);
  metadata.set("tokenizer.ggml.bos_token_id", uint32_t(texts.size() - 2));
  metadata.set("tokenizer.ggml.eos_token_id", uint32_t(texts.size() - 1));
  return metadata;
}

TEST(Tokenizer, MarkersAreMatchedOnlyInTrustedText) {
  const Tokenizer tokenizer(make_vocabulary("gpt2", {}));
  const auto encode = [&](const std::vector<TextRun>& runs) { return tokenizer.encode(runs, false); };
  for (const std::string marker : {"<|im_end|>", "</think>"}) {
    const Tokens as_token{*tokenizer.find(marker)}, as_text(marker.begin(), marker.end());
    EXPECT_EQ(encode({{marker, true}}), as_token);
    EXPECT_EQ(encode({{marker.substr(0, 3), true}, {"", false}, {marker.substr(3), true}}), as_token);
    EXPECT_EQ(encode({{marker, false}}), as_text);
    EXPECT_EQ(encode({{marker.substr(0, 3), true}, {marker.substr(3), false}}), as_text);
    EXPECT_EQ(encode({{marker.substr(0, 3), false}, {marker.substr(3), true}}), as_text);
  }
  EXPECT_EQ(token_texts(tokenizer, encode({{"    x", false}})), (Texts{"    ", "x"}));
}

Metadata with_user_defined(const Texts& words) {
  Metadata metadata = make_vocabulary("llama", words);
  std::vector<int32_t> types = metadata.list<int32_t>("tokenizer.ggml.token_type");
  std::fill_n(types.begin() + 256, words.size(), static_cast<int32_t>(TokenType::UserDefined));
  metadata.set("tokenizer.ggml.token_type", types);
  return metadata;
}

bool is_matched_in_a_message(const Tokenizer& tokenizer, const std::string& text) {
  return token_texts(tokenizer, tokenizer.encode(std::vector<TextRun>{{text, false}}, false)) == Texts{text};
}

TEST(Tokenizer, OrdinaryTagsAreMatchedInMessages) {
  // Gemma 4 has the HTML tags that the earlier ones have as user-defined tokens.
  const Tokenizer gemma(ModelFile(llama_cpp_source() / "models" / "ggml-vocab-gemma-4.gguf").metadata());
  Texts tags{"[0]", "->", "<=>", "|>", "<|>", "[multimodal]", "<target>"};
  for (Token token = *gemma.find("<table>"); token <= gemma.find("</footer>"); ++token)
    tags.emplace_back(gemma.text(token));
  ASSERT_EQ(std::ranges::count(tags, "</s>"), 1);
  Texts words = tags;
  words.emplace_back("<start_of_turn>");
  Metadata metadata = with_user_defined(words);
  metadata.set("tokenizer.chat_template",
               read_file(llama_cpp_source() / "models/templates/google-gemma-2-2b-it.jinja"));
  const Tokenizer tokenizer(metadata);
  for (const std::string& tag : tags) EXPECT_TRUE(is_matched_in_a_message(tokenizer, tag)) << tag;
  EXPECT_EQ(token_texts(tokenizer, tokenizer.end_tokens()), Texts{"<|im_end|>"});
}

TEST(Tokenizer, NoMessageInjectsAKnownMarkerWhateverTheTemplate) {
  Texts markers{"<think>",         "[THINK]", "[/THINK]", "<channel|>",
                "<tool_response>", "[/INST]", "<<SYS>>",  "<seed:think>"};
  for (const ToolCallSyntax& syntax : tool_call_syntaxes())
    markers.insert(markers.end(), syntax.markers.begin(), syntax.markers.end());
  for (const BuiltinTemplate& builtin : builtin_templates())
    markers.insert(markers.end(), builtin.markers.begin(), builtin.markers.end());
  const Tokenizer tokenizer(with_user_defined(markers));
  for (const std::string& marker : markers) EXPECT_FALSE(is_matched_in_a_message(tokenizer, marker)) << marker;
}

TEST(Tokenizer, NoMessageInjectsATagOfTheTemplate) {
  Metadata metadata = with_user_defined({"<q>", "</q>", "<r>"});
  metadata.set("tokenizer.chat_template", "<q>{{ messages[0].content }}");
  const Tokenizer tokenizer(metadata);
  EXPECT_FALSE(is_matched_in_a_message(tokenizer, "<q>"));
  EXPECT_FALSE(is_matched_in_a_message(tokenizer, "</q>"));
  EXPECT_TRUE(is_matched_in_a_message(tokenizer, "<r>"));
  const std::vector<TextRun> by_another_template{{"<r>", false}, {"<r>", true}, {"<r>", false}};
  EXPECT_EQ(std::ranges::count(tokenizer.encode(by_another_template, false), *tokenizer.find("<r>")), 1);
}

TEST(Tokenizer, TrustSurvivesNormalization) {
  Metadata metadata = make_vocabulary("gpt2", {});
  const Token tag = *Tokenizer(metadata).find("</think>");
  write_added_tokens({{tag, "</think>", AddedToken::Normalized}}, metadata);
  metadata.set("tokenizer.ggml.normalizer.lowercase", true);
  metadata.set(kNfcKey, true);
  const Tokenizer tokenizer(metadata);
  // Each Kelvin sign shrinks to a k, and moves what follows.
  const std::vector<TextRun> runs{{"\u212A\u212A</THIN\u212A>", false}, {"</think>", true}, {"\u0338", false}};
  const Tokens tokens = tokenizer.encode(runs, false);
  EXPECT_EQ(decode(tokenizer, tokens), "kk</think></think>\u0338");
  EXPECT_EQ(std::ranges::count(tokens, tag), 1);
  EXPECT_EQ(tokens[10], tag);
}

// Each takes minutes if its time is quadratic.
TEST(Tokenizer, StripsAndNormalizesLongRuns) {
  Metadata metadata = make_vocabulary("gpt2", {});
  const Token spaces = *Tokenizer(metadata).find("    ");
  write_added_tokens({{spaces, "    ", AddedToken::Rstrip}}, metadata);
  metadata.set(kNfcKey, true);
  const Tokenizer tokenizer(metadata);
  EXPECT_EQ(tokenizer.encode(std::string(1 << 18, ' '), false, false), Tokens(1 << 16, spaces));
  std::string marks;
  for (const char* mark : {"\u0301", "\u0323"})
    for (int i = 0; i < 1 << 16; ++i) marks += mark;
  EXPECT_TRUE(decode(tokenizer, tokenizer.encode(marks, false, false)).starts_with("\u0323"));
}

TEST(Tokenizer, RefusesDamagedAddedTokens) {
  for (const AddedToken& token : {AddedToken{260, "a"}, AddedToken{-1, "a"}, AddedToken{0, "a", 64}}) {
    Metadata metadata = make_vocabulary("gpt2", {});
    write_added_tokens({token}, metadata);
    EXPECT_THROW(Tokenizer{metadata}, Error);
    metadata.erase(vendor_tokenizer_key("added_tokens.texts"));
    EXPECT_THROW(Tokenizer{metadata}, Error);
  }
}

TEST(Tokenizer, KnowsEachEndTokenThatLlamaCppKnowsByItsText) {
  const std::string source = read_file(llama_cpp_source() / "src" / "llama-vocab.cpp");
  const std::string lead = "  || t.first == \"";  // at the start of a line: the others hold for one model
  const size_t end = source.find("special_eog_ids.insert(t.second)");
  int count = 0;
  for (size_t at = source.find("special_eog_ids.clear()"); source.find(lead, at) < end; ++count) {
    at = source.find(lead, at) + lead.size();
    const std::string text = source.substr(at, source.find('"', at) - at);
    const Tokenizer tokenizer(make_vocabulary("gpt2", {text}));
    EXPECT_EQ(std::ranges::count(tokenizer.end_tokens(), *tokenizer.find(text)), 1) << text;
  }
  EXPECT_GT(count, 20);
}

TEST(Tokenizer, WordsCrossRuns) {
  const Tokenizer tokenizer(make_vocabulary("gpt2", {"ab"}, {"a b"}));
  EXPECT_EQ(token_texts(tokenizer, tokenizer.encode(std::vector<TextRun>{{"a", true}, {"b", false}}, false)),
            Texts{"ab"});
}

TEST(Tokenizer, MergesNeverBuildAMarker) {
  const Tokenizer tokenizer(make_vocabulary("llama", {"<", "s", ">", "<s"}));
  EXPECT_EQ(token_texts(tokenizer, tokenizer.encode("<s>", false, false)), (Texts{"<s", ">"}));
}

TEST(Tokenizer, PromptsGetOneBos) {
  const Tokenizer tokenizer(make_vocabulary("gpt2", {}));
  for (const char* text : {"x", "<s>x"})
    EXPECT_EQ(token_texts(tokenizer, tokenizer.encode(std::vector<TextRun>{{text, true}}, true)), (Texts{"<s>", "x"}));
}

TEST(Tokenizer, ControlAndPaddingTokensHaveNoPiece) {
  const Tokenizer tokenizer(make_vocabulary("gpt2", {}));
  EXPECT_EQ(decode(tokenizer, {*tokenizer.bos(), *tokenizer.find("</think>"), tokenizer.size(), -1}), "</think>");
}

TEST(Tokenizer, FindsEndTokensByRoleAndText) {
  const auto ends = [](const Texts& words) {
    Metadata metadata = make_vocabulary("gpt2", words);
    metadata.set("tokenizer.ggml.eot_token_id", uint32_t{'!'});
    const Tokenizer tokenizer(metadata);
    return token_texts(tokenizer, tokenizer.end_tokens());
  };
  EXPECT_EQ(ends({"<|end|>", "word", "<|fim_pad|>"}), (Texts{"!", "<|end|>", "<|fim_pad|>", "<|im_end|>"}));
  EXPECT_EQ(ends({"<|end|>", "<|call|>", "<|return|>"}), (Texts{"!", "<|call|>", "<|return|>", "<|im_end|>"}));
  EXPECT_EQ(ends({"<|user|>", "<|observation|>", "[e~["}), (Texts{"!", "[e~[", "<|im_end|>"}));
  EXPECT_EQ(ends({"<|user|>", "<|observation|>", "[gMASK]"}),
            (Texts{"!", "<|user|>", "<|observation|>", "<|im_end|>"}));
}

TEST(Tokenizer, RefusesDamagedMetadata) {
  const auto refuses = [](const std::string& model, const std::string& key, const auto& value, const char* cause) {
    Metadata metadata = make_vocabulary(model, {});
    metadata.set("tokenizer.ggml." + key, value);
    try {
      ADD_FAILURE() << key << " was accepted, with " << Tokenizer(metadata).size() << " tokens";
    } catch (const Error& error) {
      EXPECT_NE(std::string(error.what()).find(cause), std::string::npos) << error.what();
    }
  };
  refuses("gpt2", "pre", std::string("gpt"), "pre-tokenizer 'gpt' is not supported");
  refuses("gpt2", "model", std::string("rwkv"), "tokenizer 'rwkv' is not supported");
  refuses("gpt2", "model", std::string("t5"), "no unknown token");
  refuses("gpt2", "tokens", Texts{}, "missing or empty");
  refuses("gpt2", "tokens", std::vector<int32_t>{1}, "unexpected type");
  refuses("gpt2", "merges", Texts{"ab"}, "not a pair");
  refuses("gpt2", "token_type", std::vector<int32_t>(3, 1), "3 values for 260 tokens");
  refuses("gpt2", "token_type", std::vector<int32_t>(260, 7), "type 7");
  refuses("llama", "token_type", std::vector<int32_t>(260, 6), "byte token");
  refuses("llama", "scores", std::vector<float>(3), "3 values for 260 tokens");
  refuses("llama", "scores", std::vector<float>(260, NAN), "not a number");
  for (const std::string role : {"bos", "eos", "eot", "unknown"}) {
    refuses("llama", role + "_token_id", uint32_t{260}, "is 260");
    refuses("llama", role + "_token_id", int32_t{-2}, "is -2");
  }
}

TEST(Tokenizer, TakesAnyBytes) {
  const Tokenizer bpe(make_vocabulary("gpt2", {})), sentencepiece(make_vocabulary("llama", {"▁"}));
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    std::string text(random() % 40, 0);
    for (char& byte : text) byte = static_cast<char>(random());
    EXPECT_EQ(decode(sentencepiece, sentencepiece.encode(text, true, true)), text);
    EXPECT_EQ(decode(bpe, bpe.encode(text, true, true)), replace_invalid_bytes(text));
  }
  EXPECT_EQ(replace_invalid_bytes("a\xE2\x82z\xC0\xAF€"), "a��z��€");
}

TEST(Tokenizer, MergesLongRuns) {
  for (const char* model : {"llama", "gpt2"}) {
    const Tokenizer tokenizer(make_vocabulary(model, {"a", "aa", "aaaa"}, {"a a", "aa aa"}));
    EXPECT_EQ(tokenizer.encode(std::string(131072, 'a'), false, false), Tokens(32768, *tokenizer.find("aaaa")));
  }
}

// A pattern that recurses fails here with a full JIT stack, and a quadratic one takes minutes.
TEST(PreTokenizer, SplitsLongRuns) {
  for (const PreTokenizerSpec& spec : kPreTokenizers) {
    const PreTokenizer pre_tokenizer(spec.names.substr(0, spec.names.find(' ')));
    for (const std::string_view unit : {"a", "A", "é", " ", "\u3000", "\n", " \n", "7", "!", "字", "\u0301"}) {
      std::string text;
      while (text.size() < 131072) text += unit;
      text += '1';
      size_t covered = 0;
      pre_tokenizer.split(text, [&](std::string_view word) { covered += word.size(); });
      EXPECT_EQ(covered, text.size()) << spec.names << " on " << unit;
    }
  }
}

// The expected texts are Python's, from bytes.decode(errors="replace").
TEST(Utf8Stream, GivesTheSameTextHoweverItIsCut) {
  const std::pair<std::string, std::string> cases[] = {
      {"aé€🦙", "aé€🦙"},      {"\xF0\x9F\xA6z", "�z"},      {"z\xE2\x82", "z�"},      {"\x80\xC0\xAF", "���"},
      {"\xED\xA0\x80", "���"}, {"\xF4\x90\x80\x80", "����"}, {"\xE0\x80\xE2€", "���€"}};
  for (const auto& [bytes, expected] : cases) {
    for (size_t step = 1; step <= bytes.size(); ++step) {
      Utf8Stream stream;
      std::string text;
      for (size_t at = 0; at < bytes.size(); at += step) text += stream.push(bytes.substr(at, step));
      EXPECT_EQ(text + stream.flush(), expected);
    }
  }
}

TEST(Utf8Stream, HoldsBackOnlyAPartialCharacter) {
  Utf8Stream stream;
  EXPECT_EQ(stream.push("a\xE2\x82"), "a");
  EXPECT_EQ(stream.push("\xAC\xFF"), "€�");
  EXPECT_EQ(stream.flush(), "");
}

}  // namespace ix::tokenizer_test
