// Most of a draft step would go into the LM head, so a drafter scores only the likely tokens. Those are the common
// ones, and a shortlist of the rare ones that one sequence has used or nearly used, which so follows its language and
// subject.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "core/token.h"
#include "runtime/model/linear.h"
#include "runtime/platform/memory.h"

namespace ix {

// Vocabularies are roughly in the order of frequency, so the common tokens are the first.
inline int common_tokens(int vocabulary) {
  constexpr int kFraction = 16, kMinTokens = 4096, kWholeStrips = 256;
  return std::min(vocabulary, round_up(std::max(kMinTokens, vocabulary / kFraction), kWholeStrips));
}

// Each sequence has its own, or the acceptance of its drafts would tell of other users' words.
class Shortlist {
 public:
  static constexpr int kCapacity = 4096;

  explicit Shortlist(int vocabulary) : first_rare_(common_tokens(vocabulary)), is_listed_(vocabulary) {
    tokens_.reserve(kCapacity);
  }

  // Once the list is full, the oldest token leaves. If it is still likely, it is soon added again.
  void add(Token token) {
    if (token < first_rare_ || token >= std::ssize(is_listed_) || is_listed_[token]) return;
    is_listed_[token] = true;
    if (tokens_.size() < kCapacity) {
      tokens_.push_back(token);
    } else {
      is_listed_[std::exchange(tokens_[added_ % kCapacity], token)] = false;
    }
    ++added_;
  }

  // One for each row of matrix().
  [[nodiscard]] std::span<const Token> tokens() const { return tokens_; }
  // The tokens' rows of the LM head, as of the last copy_rows().
  [[nodiscard]] const Matrix& matrix() const { return matrix_; }

  void reserve(const Matrix& lm_head, const KernelTable& kernels) {
    if (matrix_.data != nullptr || tokens_.empty()) return;
    row_.resize(row_bytes(lm_head));
    const Matrix shape{lm_head.type, kCapacity, lm_head.columns};
    memory_ = Memory(kernels.packed_bytes(shape), /*huge_pages=*/false);  // a short answer fills only a part
    matrix_ = {shape.type, shape.rows, shape.columns, memory_.data(), /*is_repacked=*/true};
  }

  // Copies the rows of the tokens that were added since the last call. reserve() comes first.
  void copy_rows(const Matrix& lm_head, const KernelTable& kernels) {
    for (copied_ = std::max(copied_, added_ - kCapacity); copied_ < added_; ++copied_) {
      const auto row = static_cast<int>(copied_ % kCapacity);
      kernels.read_row(lm_head, tokens_[row], row_.data());
      kernels.write_row(matrix_, row, row_.data(), memory_.data());
    }
  }

 private:
  int first_rare_;
  std::vector<bool> is_listed_;  // by token
  std::vector<Token> tokens_;    // a ring
  int64_t added_ = 0, copied_ = 0;
  std::vector<uint8_t> row_;
  Memory memory_;
  Matrix matrix_;
};

}  // namespace ix
