// A model's GGUF file, or all the shards of a split one, mapped and checked.
#pragma once

#include <filesystem>
#include <list>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/gguf.h"
#include "runtime/model/gguf/normalize.h"
#include "runtime/platform/file_watch.h"

namespace ix {

class ModelFile {
 public:
  // `path` may be any shard.
  explicit ModelFile(const std::filesystem::path& path) {
    open(path);
    for (const MappedFile& shard : mappings_) watches_.emplace_back(shard);
    header_ = normalize_header(whole_);
  }
  ModelFile(ModelFile&&) = default;
  ModelFile(const ModelFile&) = delete;  // the header points at the tensors

  // With keys and tensor names normalized to those that the model code reads.
  [[nodiscard]] const ModelHeader& header() const { return header_; }
  [[nodiscard]] const Metadata& metadata() const { return header_.metadata; }

  // As the file has them, for inspecting, copying and hashing it.
  [[nodiscard]] uint32_t version() const { return whole_.version; }
  [[nodiscard]] const Metadata& stored_metadata() const { return whole_.metadata; }
  [[nodiscard]] const std::vector<Tensor>& tensors() const { return whole_.tensors; }

  // For writing a copy that is not split.
  [[nodiscard]] Metadata unsplit_metadata() const {
    Metadata copy = stored_metadata();
    copy.erase_all("split.");
    return copy;
  }

  [[nodiscard]] const Tensor* find(const std::string& name) const {
    const auto found = index_.find(name);
    return found == index_.end() ? nullptr : &whole_.tensors[found->second];
  }

  [[nodiscard]] const std::vector<MappedFile>& shards() const { return mappings_; }

  // Some weights are read from the mapping at each step, so a file that is overwritten in place would change the model.
  void check_unchanged() const {
    auto watch = watches_.begin();
    for (const MappedFile& shard : mappings_) {
      if (watch->has_changed(shard))
        fail("{} changed while it was in use; start again, and never write over a model while it runs",
             std::filesystem::path(shard.name()).filename().string());
      ++watch;
    }
  }

  // Null if the byte is in none of them.
  [[nodiscard]] const MappedFile* shard_with(const uint8_t* byte) const {
    for (const MappedFile& shard : mappings_)
      if (uintptr_t(byte) - uintptr_t(shard.bytes().data()) < shard.bytes().size()) return &shard;
    return nullptr;
  }

  [[nodiscard]] size_t bytes() const {
    size_t total = 0;
    for (const MappedFile& mapping : mappings_) total += mapping.bytes().size();
    return total;
  }

  static std::string shard_suffix(int shard, int count) {
    return fmt::format("-{:05}-of-{:05}.gguf", shard + 1, count);
  }

 private:
  void open(const std::filesystem::path& path) {
    Gguf given = open_shard(path);
    const int count = given.metadata.get<uint16_t>("split.count", 1);
    if (count <= 1) {
      adopt(std::move(given), path);
      return;
    }
    const std::string name = path.string(), suffix = shard_suffix(given.metadata.require<uint16_t>("split.no"), count);
    if (!name.ends_with(suffix))
      fail("{} is one of {} shards, so its name must end in {}; restore the shards' names", name, count, suffix);
    mappings_.clear();
    for (int shard = 0; shard < count; ++shard) {
      const std::string sibling = name.substr(0, name.size() - suffix.size()) + shard_suffix(shard, count);
      if (!std::filesystem::exists(sibling)) fail("the shard {} is missing; download all {} shards", sibling, count);
      Gguf part = open_shard(sibling);
      if (part.metadata.get<int>("split.no", -1) != shard || part.metadata.get<int>("split.count", 0) != count)
        fail("{} is not shard {} of {}; download it again", sibling, shard + 1, count);
      adopt(std::move(part), sibling);
    }
    if (stored_metadata().get<size_t>("split.tensors.count", tensors().size()) != tensors().size())
      fail("the shards of {} do not hold the tensors that the first one lists; download them again", name);
  }

  Gguf open_shard(const std::filesystem::path& path) {
    return GgufParser(mappings_.emplace_back(path).bytes(), path.string()).parse();
  }

  void adopt(Gguf part, const std::filesystem::path& path) {
    if (mappings_.size() == 1) {
      whole_.version = part.version;
      whole_.metadata = std::move(part.metadata);
    }
    for (Tensor& tensor : part.tensors) {
      if (!index_.emplace(tensor.name, whole_.tensors.size()).second)
        fail("{} repeats tensor {} of an earlier shard; download the shards again", path.string(), tensor.name);
      whole_.tensors.push_back(std::move(tensor));
    }
  }

  std::vector<MappedFile> mappings_;
  std::list<FileWatch> watches_;  // one for each mapping
  Gguf whole_;
  ModelHeader header_;
  std::unordered_map<std::string, size_t> index_;
};

}  // namespace ix
