// An editable copy of a GGUF file's metadata and tensor names. normalize.h edits it; the file is never changed.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "core/gguf.h"

namespace ix {

// The methods take keys without the architecture's prefix: "block_count" for "llama.block_count".
class ModelHeader {
 public:
  Metadata metadata;
  std::map<std::string, const Tensor*> tensors;  // by normalized name; Tensor::name stays the stored one, for messages

  ModelHeader() = default;

  // The stored tensors must outlive it.
  explicit ModelHeader(const Gguf& stored) : metadata(stored.metadata) {
    for (const Tensor& tensor : stored.tensors) tensors[tensor.name] = &tensor;
  }

  [[nodiscard]] std::string architecture() const {
    return std::string(metadata.get<std::string_view>("general.architecture", ""));
  }

  [[nodiscard]] std::string full_key(std::string_view key) const { return fmt::format("{}.{}", architecture(), key); }

  // Null if the key is absent.
  [[nodiscard]] const Value* value(std::string_view key) const {
    const auto entry = metadata.entries().find(full_key(key));
    return entry == metadata.entries().end() ? nullptr : &entry->second;
  }

  [[nodiscard]] bool has(std::string_view key) const { return value(key) != nullptr; }

  template <class T>
  [[nodiscard]] std::optional<T> find(std::string_view key) const {
    return metadata.find<T>(full_key(key));
  }

  template <class T>
  void set(std::string_view key, const T& value) {
    metadata.set(full_key(key), value);
  }

  template <class T>
  void set_if_absent(std::string_view key, const T& value) {
    if (!has(key)) set(key, value);
  }

  void erase(std::string_view key) { metadata.erase(full_key(key)); }

  // If the file has both keys, the value under the new name is kept.
  void rename(std::string_view from, std::string_view to) {
    if (has(from) && !has(to)) metadata.put(full_key(to), *value(from));
    erase(from);
  }

  void rename_architecture(std::string_view name) {
    const std::string prefix = full_key("");
    Metadata::Entries moved;
    for (const auto& [key, value] : metadata.entries())
      if (key.starts_with(prefix)) moved[key.substr(prefix.size())] = value;
    metadata.erase_all(prefix);
    metadata.set("general.architecture", name);
    for (auto& [key, value] : moved) metadata.put(full_key(key), std::move(value));
  }

  [[nodiscard]] size_t token_count() const {
    const auto tokens = metadata.entries().find("tokenizer.ggml.tokens");
    return tokens == metadata.entries().end() ? 0 : tokens->second.count;
  }

  // Null if there is none.
  [[nodiscard]] const Tensor* tensor(const std::string& name) const {
    const auto found = tensors.find(name);
    return found == tensors.end() ? nullptr : found->second;
  }

  // blk.N.`name` of any one layer. Null if no layer has it.
  [[nodiscard]] const Tensor* layer_tensor(std::string_view name) const {
    for (const auto& [full_name, tensor] : tensors)
      if (is_in_a_layer(full_name, name)) return tensor;
    return nullptr;
  }

  // A file that has both names keeps both, and loading then refuses it for the unused tensor.
  void rename_tensor(const std::string& from, const std::string& to) {
    if (tensors.contains(from) && tensors.emplace(to, tensors[from]).second) tensors.erase(from);
  }

  void rename_layer_tensors(std::string_view from, std::string_view to) {
    std::vector<std::string> layers;
    for (const auto& [name, tensor] : tensors)
      if (is_in_a_layer(name, from)) layers.push_back(name.substr(0, name.size() - from.size()));
    for (const std::string& layer : layers) rename_tensor(layer + std::string(from), layer + std::string(to));
  }

 private:
  static bool is_in_a_layer(std::string_view full_name, std::string_view name) {
    constexpr std::string_view kBlock = "blk.";
    return full_name.starts_with(kBlock) && full_name.substr(full_name.find('.', kBlock.size()) + 1) == name;
  }
};

}  // namespace ix
