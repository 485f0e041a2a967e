// Reads tokenizer.model: the few fields that matter of SentencePiece's protocol buffer.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/error.h"

namespace ix {

class SentencePieceModel {
 public:
  struct Piece {
    std::string text;
    float score = 0;
    int32_t type = 1;  // numbered as in GGUF
  };

  // `name` is for messages.
  SentencePieceModel(std::string_view file, std::string name) : name_(std::move(name)) {
    bool is_bpe = false;
    for (const Field& field : fields(file)) {
      if (field.number == kPieces) pieces_.push_back(read_piece(field.bytes));
      if (field.number == kTrainer) is_bpe = integer(field.bytes, kModelType, 0) == kBpe;
      if (field.number == kNormalizer) adds_dummy_prefix_ = integer(field.bytes, kAddDummyPrefix, 1) != 0;
    }
    if (pieces_.empty() || !is_bpe) damaged();
  }

  [[nodiscard]] const std::vector<Piece>& pieces() const { return pieces_; }
  [[nodiscard]] bool adds_dummy_prefix() const { return adds_dummy_prefix_; }

 private:
  // Field numbers and enum values from sentencepiece_model.proto.
  static constexpr uint64_t kPieces = 1, kTrainer = 2, kNormalizer = 3;       // ModelProto
  static constexpr uint64_t kText = 1, kScore = 2, kType = 3, kLastType = 6;  // SentencePiece
  static constexpr uint64_t kModelType = 3, kBpe = 2;                         // TrainerSpec
  static constexpr uint64_t kAddDummyPrefix = 3;                              // NormalizerSpec

  struct Field {
    uint64_t number = 0, integer = 0;
    std::string_view bytes;
  };

  [[nodiscard]] Piece read_piece(std::string_view message) const {
    Piece piece;
    for (const Field& field : fields(message)) {
      if (field.number == kText) piece.text = field.bytes;
      if (field.number == kScore && field.bytes.size() == 4) std::memcpy(&piece.score, field.bytes.data(), 4);
      if (field.number == kType && field.integer <= kLastType) piece.type = static_cast<int32_t>(field.integer);
    }
    if (piece.text.empty()) damaged();
    return piece;
  }

  [[nodiscard]] uint64_t integer(std::string_view message, uint64_t number, uint64_t fallback) const {
    for (const Field& field : fields(message))
      if (field.number == number) return field.integer;
    return fallback;
  }

  [[nodiscard]] std::vector<Field> fields(std::string_view message) const {
    enum Wire : uint8_t { Varint = 0, Fixed64 = 1, Sized = 2, Fixed32 = 5 };
    std::vector<Field> found;
    while (!message.empty()) {
      const uint64_t tag = varint(message);
      Field& field = found.emplace_back(Field{tag >> 3, 0, {}});
      // clang-format off
      switch (tag & 7) {
        case Varint:  field.integer = varint(message); break;
        case Fixed64: field.bytes = take(message, 8); break;
        case Sized:   field.bytes = take(message, varint(message)); break;
        case Fixed32: field.bytes = take(message, 4); break;
        default:      damaged();
      }
      // clang-format on
    }
    return found;
  }

  uint64_t varint(std::string_view& rest) const {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const auto byte = static_cast<uint8_t>(take(rest, 1)[0]);
      value |= uint64_t{byte & 127u} << shift;
      if (byte < 128) return value;
    }
    damaged();
  }

  std::string_view take(std::string_view& rest, uint64_t bytes) const {
    if (bytes > rest.size()) damaged();
    const std::string_view taken = rest.substr(0, bytes);
    rest.remove_prefix(bytes);
    return taken;
  }

  [[noreturn]] void damaged() const {
    fail("{} is not a whole SentencePiece model of the BPE kind; download it again, or use another model", name_);
  }

  std::string name_;
  std::vector<Piece> pieces_;
  bool adds_dummy_prefix_ = true;
};

}  // namespace ix
