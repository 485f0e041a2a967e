// What AMX's instructions and the model of them have in common. AMX has eight tile registers, each of up to 16 rows of
// 64 bytes.
#pragma once

namespace ix {
namespace {

constexpr int kAmxRegisters = 8, kAmxRows = 16, kAmxRowBytes = 64;

// The operand of LDTILECFG.
struct alignas(64) AmxConfig {
  uint8_t palette = 1, start_row = 0;
  uint8_t reserved[14] = {};
  uint16_t row_bytes[16] = {};
  uint8_t rows[16] = {};
};
static_assert(sizeof(AmxConfig) == 64);

// Which of a product's operands have signed bytes: TDPBSSD, TDPBSUD and TDPBUSD.
enum class SignedSide { Both, Left, Right };

}  // namespace
}  // namespace ix
