// A tokenizer for every syntax of tool calls.
#pragma once

#include "runtime/text/tokenizer/tokenizer.h"
#include "tests/support/tool_calls.h"

namespace ix::tool_calls {

// A token for each byte, and control tokens for the markers but Qwen's and GLM's, which have text.
inline const Metadata& vocabulary() {
  static const Metadata metadata = [] {
    Texts tokens{"<unk>",           "<s>",       "</s>",       "<|im_end|>",  "<tool_call>", "</tool_call>",
                 "<tool_response>", "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"};
    std::vector<int32_t> kinds{2, 3, 3, 3, 4, 4, 4, 4, 4, 4, 4};
    const auto add = [&](std::string_view text, TokenType type) {
      tokens.emplace_back(text);
      kinds.push_back(int32_t(type));
    };
    for (const char* end : {"<|call|>", "<|return|>"}) add(end, TokenType::Control);
    for (const ToolCallSyntax& each : tool_call_syntaxes())
      for (const std::string_view marker : each.markers)
        if (std::ranges::count(tokens, marker) == 0) add(marker, TokenType::Control);
    for (int byte = 0; byte < 256; ++byte) add(kByteAlphabet.encode(std::string{char(byte)}), TokenType::Normal);
    Metadata made;
    made.set("tokenizer.ggml.model", "gpt2");
    made.set("tokenizer.ggml.pre", "gpt-2");
    made.set("tokenizer.ggml.tokens", tokens);
    made.set("tokenizer.ggml.token_type", kinds);
    made.set("tokenizer.ggml.merges", Texts{"a b"});
    made.set("tokenizer.ggml.bos_token_id", uint32_t{1});
    made.set("tokenizer.ggml.eos_token_id", uint32_t{2});
    return made;
  }();
  return metadata;
}

inline const Tokenizer& tokenizer() {
  static const Tokenizer tokenizer(vocabulary());
  return tokenizer;
}

}  // namespace ix::tool_calls
