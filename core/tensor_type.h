// The tensor types of GGUF (ggml_type), and the sizes of their blocks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>

namespace ix {

enum class TensorType : uint32_t {
  F32 = 0,
  F16 = 1,
  Q4_0 = 2,
  Q4_1 = 3,
  Q5_0 = 6,
  Q5_1 = 7,
  Q8_0 = 8,
  Q2_K = 10,
  Q3_K = 11,
  Q4_K = 12,
  Q5_K = 13,
  Q6_K = 14,
  IQ2_XXS = 16,
  IQ2_XS = 17,
  IQ3_XXS = 18,
  IQ1_S = 19,
  IQ4_NL = 20,
  IQ3_S = 21,
  IQ2_S = 22,
  IQ4_XS = 23,
  I8 = 24,
  I16 = 25,
  I32 = 26,
  I64 = 27,
  F64 = 28,
  IQ1_M = 29,
  BF16 = 30,
  TQ1_0 = 34,
  TQ2_0 = 35,
  MXFP4 = 39,
  NVFP4 = 40,
  Q1_0 = 41,
  Q2_0 = 42,
  F8_E4M3 = 43,
};

struct TypeInfo {
  TensorType type;
  std::string_view name;
  int block_values, block_bytes;

  [[nodiscard]] constexpr size_t bytes(size_t values) const { return values / block_values * block_bytes; }
};

// clang-format off
inline constexpr TypeInfo kTensorTypes[] = {
    {TensorType::F32,     "F32",       1,   4},
    {TensorType::F16,     "F16",       1,   2},
    {TensorType::BF16,    "BF16",      1,   2},
    {TensorType::F8_E4M3, "F8_E4M3",   1,   1},
    {TensorType::Q4_0,    "Q4_0",     32,  18},
    {TensorType::Q4_1,    "Q4_1",     32,  20},
    {TensorType::Q5_0,    "Q5_0",     32,  22},
    {TensorType::Q5_1,    "Q5_1",     32,  24},
    {TensorType::Q8_0,    "Q8_0",     32,  34},
    {TensorType::Q2_K,    "Q2_K",    256,  84},
    {TensorType::Q3_K,    "Q3_K",    256, 110},
    {TensorType::Q4_K,    "Q4_K",    256, 144},
    {TensorType::Q5_K,    "Q5_K",    256, 176},
    {TensorType::Q6_K,    "Q6_K",    256, 210},
    {TensorType::IQ1_S,   "IQ1_S",   256,  50},
    {TensorType::IQ1_M,   "IQ1_M",   256,  56},
    {TensorType::IQ2_XXS, "IQ2_XXS", 256,  66},
    {TensorType::IQ2_XS,  "IQ2_XS",  256,  74},
    {TensorType::IQ2_S,   "IQ2_S",   256,  82},
    {TensorType::IQ3_XXS, "IQ3_XXS", 256,  98},
    {TensorType::IQ3_S,   "IQ3_S",   256, 110},
    {TensorType::IQ4_NL,  "IQ4_NL",   32,  18},
    {TensorType::IQ4_XS,  "IQ4_XS",  256, 136},
    {TensorType::TQ1_0,   "TQ1_0",   256,  54},
    {TensorType::TQ2_0,   "TQ2_0",   256,  66},
    {TensorType::MXFP4,   "MXFP4",    32,  17},
    {TensorType::NVFP4,   "NVFP4",    64,  36},
    {TensorType::Q1_0,    "Q1_0",    128,  18},
    {TensorType::Q2_0,    "Q2_0",     64,  18},
    {TensorType::I8,      "I8",        1,   1},
    {TensorType::I16,     "I16",       1,   2},
    {TensorType::I32,     "I32",       1,   4},
    {TensorType::I64,     "I64",       1,   8},
    {TensorType::F64,     "F64",       1,   8},
};
// clang-format on

// Null for a number that GGUF does not define.
constexpr const TypeInfo* find_type(uint32_t id) {
  for (const TypeInfo& info : kTensorTypes)
    if (static_cast<uint32_t>(info.type) == id) return &info;
  return nullptr;
}

// The types that ggml numbers but that hold no weights in today's files: those of activations, and those that it has
// dropped. Empty for any other number.
constexpr std::string_view unused_type_name(uint32_t id) {
  // clang-format off
  constexpr std::pair<uint32_t, std::string_view> kNames[] = {
      {4, "Q4_2"}, {5, "Q4_3"}, {9, "Q8_1"}, {15, "Q8_K"}, {31, "Q4_0_4_4"}, {32, "Q4_0_4_8"}, {33, "Q4_0_8_8"},
      {36, "IQ4_NL_4_4"}, {37, "IQ4_NL_4_8"}, {38, "IQ4_NL_8_8"}};
  // clang-format on
  for (const auto& [number, name] : kNames)
    if (number == id) return name;
  return "";
}

// The weight types that only ik_llama.cpp reads. Empty for any other number.
constexpr std::string_view foreign_type_name(uint32_t id) {
  // clang-format off
  constexpr std::pair<uint32_t, std::string_view> kNames[] = {
      {133, "Q6_0"}, {134, "IQ1_BN"}, {135, "IQ2_BN"}, {137, "IQ2_K"}, {138, "IQ3_K"}, {139, "IQ4_K"}, {140, "IQ5_K"},
      {141, "IQ6_K"}, {144, "IQ4_KS"}, {145, "IQ2_KS"}, {146, "IQ4_KSS"}, {151, "Q8_KV"}, {152, "IQ5_KS"},
      {153, "IQ2_KT"}, {154, "IQ3_KT"}, {155, "IQ4_KT"}, {156, "IQ3_KS"}, {157, "IQ2_KL"}, {158, "IQ1_KT"},
      {202, "Q4_0_R8"}, {206, "Q5_0_R4"}, {208, "Q8_0_R8"}, {210, "Q2_K_R4"}, {211, "Q3_K_R4"}, {212, "Q4_K_R4"},
      {213, "Q5_K_R4"}, {214, "Q6_K_R4"}, {216, "IQ2_XXS_R4"}, {217, "IQ2_XS_R4"}, {218, "IQ3_XXS_R4"},
      {219, "IQ1_S_R4"}, {220, "IQ4_NL_R4"}, {221, "IQ3_S_R4"}, {222, "IQ2_S_R4"}, {223, "IQ4_XS_R8"},
      {229, "IQ1_M_R4"}, {230, "BF16_R16"}, {233, "Q6_0_R4"}, {335, "IQ2_BN_R4"}, {337, "IQ2_K_R4"}, {338, "IQ3_K_R4"},
      {339, "IQ4_K_R4"}, {340, "IQ5_K_R4"}, {344, "IQ4_KS_R4"}, {352, "IQ5_KS_R4"}, {353, "MXFP4_R8"},
      {397, "Q8_K_R16"}, {398, "Q8_KV_R8"}, {399, "Q8_K_R8"}};
  // clang-format on
  for (const auto& [number, name] : kNames)
    if (number == id) return name;
  return "";
}

constexpr const TypeInfo& type_info(TensorType type) { return *find_type(static_cast<uint32_t>(type)); }

}  // namespace ix
