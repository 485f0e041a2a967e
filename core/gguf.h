// Parses a GGUF file (version 2 or 3) that is already in memory. The file is untrusted input, and is checked
// throughout.
#pragma once

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <unordered_set>
#include <vector>

#include "core/heap_sort.h"
#include "core/metadata.h"
#include "core/tensor_type.h"

namespace ix {

inline constexpr std::string_view kGgufMagic = "GGUF";
inline constexpr uint32_t kGgufDefaultAlignment = 32;

struct Tensor {
  std::string name;
  TensorType type = TensorType::F32;
  std::vector<int64_t> shape;     // the fastest-changing dimension first: a matrix is {columns, rows}
  std::span<const uint8_t> data;  // in the file's memory

  [[nodiscard]] int64_t columns() const { return shape.empty() ? 1 : shape[0]; }
  [[nodiscard]] int64_t rows() const { return shape.size() < 2 ? 1 : shape[1]; }

  [[nodiscard]] int64_t values() const {
    int64_t product = 1;
    for (const int64_t size : shape) product *= size;
    return product;
  }

  // The size that the type and shape imply. It is not a size_t, which has 32 bits in WebAssembly.
  [[nodiscard]] uint64_t stored_bytes() const {
    const TypeInfo& info = type_info(type);
    return values() / info.block_values * info.block_bytes;
  }
};

struct Gguf {
  uint32_t version = 3;
  Metadata metadata;
  std::vector<Tensor> tensors;
};

class GgufParser {
 public:
  // `name` is for messages.
  GgufParser(std::span<const uint8_t> file, std::string name)
      : file_(file), file_size_(file.size()), name_(std::move(name)) {}

  Gguf parse() {
    Gguf gguf;
    gguf.version = read_version();
    const uint64_t tensors = read_count(kSmallestTensorEntry), keys = read_count(kSmallestKeyEntry);
    for (uint64_t i = 0; i < keys; ++i) {
      const std::string key(read_string());
      if (gguf.metadata.has(key)) damaged(fmt::format("the key {} appears twice", key));
      gguf.metadata.put(key, read_value(key));
    }
    std::vector<uint64_t> offsets;
    for (uint64_t i = 0; i < tensors; ++i) {
      gguf.tensors.push_back(read_tensor());
      offsets.push_back(read<uint64_t>());
    }
    locate(gguf.tensors, offsets, gguf.metadata.get<uint32_t>("general.alignment", kGgufDefaultAlignment));
    return gguf;
  }

  // For a parser that was given only the start of a file, as from an HTTP range request. The tensors get no data.
  // Returns nothing if the header is longer than that start.
  std::optional<Gguf> parse_header(uint64_t file_size) {
    file_size_ = std::max<uint64_t>(file_size, file_.size());
    header_only_ = true;
    try {
      return parse();
    } catch (const IncompleteHeader&) {
      return std::nullopt;
    }
  }

 private:
  struct IncompleteHeader : std::exception {};

  static constexpr size_t kSmallestKeyEntry = 13, kSmallestTensorEntry = 24, kMaxDimensions = 4;
  static constexpr uint64_t kMaxValues = uint64_t{1} << 48;  // leaves room to multiply by a block's bytes

  uint32_t read_version() {
    const std::string_view head(reinterpret_cast<const char*>(file_.data()), std::min<size_t>(file_.size(), 32));
    if (head.starts_with("version https://git-lfs"))
      fail("{} is a Git LFS pointer, not the model; run `git lfs pull` or use -hf", name_);
    if (!head.starts_with(kGgufMagic) && !kGgufMagic.starts_with(head))
      fail("{} is not a GGUF file; give a .gguf file or a folder of safetensors", name_);
    take(kGgufMagic.size());
    const auto version = read<uint32_t>();
    if (version != 0 && (version & 0xffff) == 0) fail("{} is a big-endian GGUF file; use a little-endian one", name_);
    if (version != 2 && version != 3)
      fail("{} is GGUF version {}, and only 2 and 3 are supported; get a current file of this model", name_, version);
    return version;
  }

  Value read_value(const std::string& key) {
    Value value;
    value.type = read<ValueType>();
    value.is_array = value.type == ValueType::Array;
    if (value.is_array) value.type = read<ValueType>();
    const size_t size = value_size(value.type);
    if (size == 0 && value.type != ValueType::String) damaged(fmt::format("the key {} has an unknown type", key));
    if (value.is_array) value.count = read_count(size != 0 ? size : sizeof(uint64_t));
    const size_t start = at_;
    if (size != 0) {
      take(size * value.count);
    } else {
      for (uint64_t i = 0; i < value.count; ++i) read_string();
    }
    value.bytes.assign(reinterpret_cast<const char*>(file_.data()) + start, at_ - start);
    return value;
  }

  Tensor read_tensor() {
    Tensor tensor;
    tensor.name = read_string();
    const auto dimensions = read<uint32_t>();
    if (dimensions > kMaxDimensions) damaged(fmt::format("tensor {} has {} dimensions", tensor.name, dimensions));
    uint64_t values = 1;
    for (uint32_t i = 0; i < dimensions; ++i) {
      const auto size = read<uint64_t>();
      if (size > kMaxValues / values) damaged(fmt::format("tensor {} has an impossible size", tensor.name));
      values *= std::max<uint64_t>(size, 1);
      tensor.shape.push_back(static_cast<int64_t>(size));
    }
    if (tensor.shape.empty()) tensor.shape.push_back(1);
    const auto id = read<uint32_t>();
    const TypeInfo* info = find_type(id);
    if (const std::string_view foreign = foreign_type_name(id); !foreign.empty())
      fail("{} uses the type {}, which only ik_llama.cpp reads; use a standard file of this model, such as Q4_K_M",
           name_, foreign);
    if (const std::string_view unused = unused_type_name(id); !unused.empty())
      fail("tensor {} of {} has the type {}, which is not supported; use a Q4_K_M, Q8_0 or F16 file of this model",
           tensor.name, name_, unused);
    if (info == nullptr)
      fail("tensor {} of {} has the unknown type {}; use a Q4_K_M, Q8_0 or F16 file of this model", tensor.name, name_,
           id);
    if (tensor.shape[0] % info->block_values != 0)
      damaged(fmt::format("the rows of tensor {} are not whole {} blocks", tensor.name, info->name));
    tensor.type = info->type;
    return tensor;
  }

  void locate(std::vector<Tensor>& tensors, const std::vector<uint64_t>& offsets, uint32_t alignment) const {
    if (!std::has_single_bit(alignment)) damaged("general.alignment is not a power of two");
    const uint64_t start = (uint64_t{at_} + alignment - 1) / alignment * alignment;
    std::unordered_set<std::string_view> names;
    std::vector<std::pair<uint64_t, uint64_t>> extents;
    for (size_t i = 0; i < tensors.size(); ++i) {
      Tensor& tensor = tensors[i];
      if (!names.insert(tensor.name).second) damaged(fmt::format("tensor {} appears twice", tensor.name));
      if (offsets[i] % alignment != 0 || offsets[i] > kMaxValues)
        damaged(fmt::format("tensor {} has an impossible offset", tensor.name));
      const uint64_t bytes = tensor.stored_bytes();
      if (start + offsets[i] + bytes > file_size_) cut_short();
      if (!header_only_) tensor.data = file_.subspan(start + offsets[i], bytes);
      extents.emplace_back(offsets[i], offsets[i] + bytes);
    }
    // Overlaps would let a small file ask for any amount of memory.
    heap_sort(extents);
    for (size_t i = 1; i < extents.size(); ++i)
      if (extents[i].first < extents[i - 1].second) damaged("two tensors overlap");
  }

  const char* take(uint64_t bytes) {
    if (bytes > file_size_ - at_) cut_short();
    if (bytes > file_.size() - at_) throw IncompleteHeader();
    return reinterpret_cast<const char*>(file_.data()) + std::exchange(at_, at_ + bytes);
  }

  template <class T>
  T read() {
    T number;
    std::memcpy(&number, take(sizeof number), sizeof number);
    return number;
  }

  // A count is accepted only if the rest of the file could hold that many items.
  uint64_t read_count(size_t item_bytes) {
    const auto count = read<uint64_t>();
    if (count > (file_size_ - at_) / item_bytes) cut_short();
    return count;
  }

  std::string_view read_string() {
    const auto length = read<uint64_t>();
    return {take(length), static_cast<size_t>(length)};
  }

  [[noreturn]] void cut_short() const {
    fail("{} is cut short: its contents go past its {} bytes; download it again", name_, file_size_);
  }

  [[noreturn]] void damaged(const std::string& why) const { fail("{} is damaged: {}; download it again", name_, why); }

  std::span<const uint8_t> file_;
  uint64_t file_size_;
  bool header_only_ = false;
  std::string name_;
  size_t at_ = 0;
};

}  // namespace ix
