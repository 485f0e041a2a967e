// Reads a safetensors file that is already in memory: a 64-bit length, that much JSON, then the tensors' bytes.
// Nothing in it is trusted.
#pragma once

#include <algorithm>
#include <cstring>
#include <span>
#include <string>
#include <vector>

#include "core/gguf.h"
#include "core/json_file.h"

namespace ix {

inline constexpr std::string_view kByteDtype = "U8";
inline constexpr std::string_view kExponentDtype = "F8_E8M0";  // a byte e stands for 2^(e - 127)

// GGUF has no type for unsigned bytes, exponents or truth values, so such a tensor has the `type` I8, which is as wide.
struct StoredTensor : Tensor {
  std::string dtype;

  // FP8 does not count: its values mean nothing without their scales.
  [[nodiscard]] bool is_float() const {
    return type == TensorType::F32 || type == TensorType::F16 || type == TensorType::BF16;
  }
};

[[noreturn]] inline void refuse_dtype(std::string_view tensor, std::string_view file, std::string_view dtype) {
  fail("tensor {} of {} has the type {}; use a release of this model in F32, F16 or BF16, or a GGUF file", tensor, file,
       dtype);
}

class SafetensorsParser {
 public:
  // `name` is for messages.
  SafetensorsParser(std::span<const uint8_t> file, std::string name) : file_(file), name_(std::move(name)) {}

  // In the order of the file's data, with shapes in GGUF's order: the reverse of the file's.
  [[nodiscard]] std::vector<StoredTensor> parse() const {
    const std::string_view text = header_text();
    const JsonFile header(text, "the header of " + name_);
    const std::span<const uint8_t> data = file_.subspan(sizeof(uint64_t) + text.size());
    std::vector<StoredTensor> tensors;
    for (const auto& [name, entry] : header.root().items())
      if (name != "__metadata__") tensors.push_back(read_tensor(header, name, entry, data));

    const auto extent = [](const Tensor& tensor) { return std::pair(tensor.data.data(), tensor.data.size()); };
    std::ranges::sort(tensors, {}, extent);
    for (size_t i = 1; i < tensors.size(); ++i)
      if (tensors[i].data.data() < std::to_address(tensors[i - 1].data.end())) damaged("two tensors overlap");
    return tensors;
  }

 private:
  static constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit
  static constexpr int64_t kMaxValues = int64_t{1} << 48;

  [[nodiscard]] std::string_view header_text() const {
    const std::string_view all(reinterpret_cast<const char*>(file_.data()), file_.size());
    if (all.starts_with("version https://git-lfs"))
      fail("{} is a Git LFS pointer, not the weights; run `git lfs pull` or use -hf", name_);
    uint64_t length = 0;
    if (all.size() <= sizeof length) cut_short();
    std::memcpy(&length, all.data(), sizeof length);
    if (length > kMaxHeaderBytes || all[sizeof length] != '{')
      fail("{} is not a safetensors file; download it again", name_);
    if (length > all.size() - sizeof length) cut_short();
    return all.substr(sizeof length, length);
  }

  [[nodiscard]] StoredTensor read_tensor(const JsonFile& header, const std::string& name, const JsonFile::Node& entry,
                                         std::span<const uint8_t> data) const {
    const auto dtype = header.require<std::string>(entry, "dtype");
    StoredTensor tensor{{name, type_of(name, dtype), {}, {}}, dtype};
    const auto& shape = JsonFile::member(entry, "shape");
    const auto& offsets = JsonFile::member(entry, "data_offsets");
    if (!shape.is_array() || !offsets.is_array() || offsets.size() != 2)
      damaged(fmt::format("tensor {} lacks a shape or two offsets", name));

    int64_t values = 1;
    for (auto dimension = shape.rbegin(); dimension != shape.rend(); ++dimension) {
      const auto size = header.as<int64_t>(*dimension, "each dimension");
      if (size > kMaxValues / values) damaged(fmt::format("tensor {} has an impossible size", name));
      values *= std::max<int64_t>(size, 1);
      tensor.shape.push_back(size);
    }
    const auto start = header.as<uint64_t>(offsets[0], "each offset");
    const auto end = header.as<uint64_t>(offsets[1], "each offset");
    if (start + tensor.stored_bytes() != end)
      damaged(fmt::format("the offsets of tensor {} do not fit its shape", name));
    if (end > data.size()) cut_short();
    tensor.data = data.subspan(start, end - start);
    return tensor;
  }

  [[nodiscard]] TensorType type_of(const std::string& tensor, const std::string& dtype) const {
    for (const TensorType type : {TensorType::F32, TensorType::F16, TensorType::BF16, TensorType::F8_E4M3,
                                  TensorType::I8, TensorType::I32, TensorType::I64})
      if (type_info(type).name == dtype) return type;
    if (dtype == kByteDtype || dtype == kExponentDtype || dtype == "BOOL") return TensorType::I8;
    refuse_dtype(tensor, name_, dtype);
  }

  [[noreturn]] void cut_short() const {
    fail("{} is cut short: its contents go past its {} bytes; download it again", name_, file_.size());
  }

  [[noreturn]] void damaged(const std::string& why) const { fail("{} is damaged: {}; download it again", name_, why); }

  std::span<const uint8_t> file_;
  std::string name_;
};

}  // namespace ix
