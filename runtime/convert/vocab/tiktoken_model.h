// A tiktoken.model file, as a byte-level BPE vocabulary. Each line has a token's bytes in Base64, and its rank.
#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "core/strings.h"
#include "runtime/text/tokenizer/byte_bpe.h"

namespace ix {

class TiktokenModel {
 public:
  // `name` is for messages.
  TiktokenModel(std::string_view file, const std::string& name) {
    for (size_t at = file.find_first_not_of("\r\n"); at != std::string_view::npos;) {
      const std::string_view line = file.substr(at, file.find_first_of("\r\n", at) - at);
      const std::string_view digits = line.substr(0, line.find(' '));
      std::string bytes = from_base64(digits);
      if (bytes.empty() || line.substr(digits.size()) != fmt::format(" {}", tokens_.size()))
        fail("{} does not give token {} as Base64 and its rank; download it again", name, tokens_.size());
      ranks_.emplace(bytes, static_cast<Token>(tokens_.size()));
      tokens_.push_back(std::move(bytes));
      at = file.find_first_not_of("\r\n", at + line.size());
    }
    if (tokens_.empty()) fail("{} has no tokens; download it again", name);
  }

  [[nodiscard]] size_t size() const { return tokens_.size(); }
  [[nodiscard]] std::string text(size_t rank) const { return kByteAlphabet.encode(tokens_[rank]); }

  // The file lists no merges. A token's merge is the pair that BPE leaves of its bytes, using only lower ranks.
  [[nodiscard]] std::vector<std::string> merges() const {
    std::vector<std::string> lines;
    PairMerger merger;
    for (size_t rank = 0; rank < size(); ++rank) {
      const auto find_merge = [&](const PairMerger::Symbol& left, const PairMerger::Symbol& right) {
        const auto found = ranks_.find(std::string(left.text).append(right.text));
        if (found == ranks_.end() || size_t(found->second) >= rank) return Merge();
        return Merge{found->second, static_cast<float>(found->second)};
      };
      std::vector<std::string> parts;
      for (const char& byte : tokens_[rank]) merger.add({&byte, 1}, kNoToken);
      merger.finish_word(find_merge,
                         [&](const PairMerger::Symbol& part) { parts.push_back(kByteAlphabet.encode(part.text)); });
      if (parts.size() == 2) lines.push_back(parts[0] + ' ' + parts[1]);
    }
    return lines;
  }

 private:
  std::vector<std::string> tokens_;
  std::unordered_map<std::string, Token> ranks_;
};

}  // namespace ix
