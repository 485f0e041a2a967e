// A model in Ollama's store: a manifest that names a blob for each layer.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "core/digest.h"
#include "core/json_file.h"
#include "core/strings.h"
#include "runtime/hub/modelfile.h"
#include "runtime/platform/files.h"
#include "runtime/text/utf8.h"

namespace ix {

class OllamaManifest {
 public:
  // `path` is that of the manifest, within `store`/manifests.
  OllamaManifest(std::filesystem::path store, const std::filesystem::path& path)
      : OllamaManifest(std::move(store), read(path), path.string()) {}
  OllamaManifest(std::filesystem::path store, std::string_view text, std::string name)
      : store_(std::move(store)), json_(text, std::move(name)), digest_(Digest().add(text).finish()) {}

  // Ollama's ID of the model.
  [[nodiscard]] const std::string& digest() const { return digest_; }

  // The path and the size of each layer, and of the configuration.
  [[nodiscard]] std::map<std::filesystem::path, uint64_t> blobs() const {
    std::map<std::filesystem::path, uint64_t> found;
    const auto add = [&](const JsonFile::Node& each) { found[blob(each)] = json_.require<uint64_t>(each, "size"); };
    for (const JsonFile::Node& each : json_["layers"]) add(each);
    if (!json_["config"].is_null()) add(json_["config"]);
    return found;
  }

  static std::string hash_in(const std::filesystem::path& blob) {
    return blob.filename().string().substr(kBlobPrefix.size());
  }

  // The GGUF file. A model for MLX or in the cloud has none.
  [[nodiscard]] std::optional<std::filesystem::path> weights() const { return layer("model"); }
  [[nodiscard]] std::vector<std::filesystem::path> adapters() const { return layers("adapter"); }
  // Newer models have their image encoder in the GGUF file instead.
  [[nodiscard]] std::optional<std::filesystem::path> projector() const { return layer("projector"); }

  // The PARAMETER lines.
  [[nodiscard]] JsonFile parameters() const { return object_in(layer("params")); }

  // Without the PARAMETER lines. Licences and draft models are ignored: they do not change the text.
  [[nodiscard]] Modelfile modelfile() const {
    Modelfile file;
    if (const auto path = layer("system")) file.system = replace_invalid_bytes(read(*path));
    for (const char* kind : {"prompt", "template"})  // the first is the older name
      if (const auto path = layer(kind)) file.go_template = replace_invalid_bytes(read(*path));
    if (const JsonFile::Node& config = json_["config"]; !config.is_null()) {
      const JsonFile settings = object_in(blob(config));
      file.renderer = settings.find<std::string>("renderer").value_or("");
      file.has_parser = !settings.find<std::string>("parser").value_or("").empty();
    }
    if (const auto path = layer("messages")) {
      const JsonFile list(R"({"messages": )" + read(*path) + "}", path->string());
      for (const JsonFile::Node& message : list["messages"]) {
        const auto role = list.require<std::string>(message, "role");
        if (role != "system" && role != "user" && role != "assistant")
          list.invalid("role", "system, user or assistant");
        file.messages.emplace_back(role, list.require<std::string>(message, "content"));
      }
    }
    return file;
  }

 private:
  static constexpr std::string_view kBlobPrefix = "sha256-";

  static std::string read(const std::filesystem::path& path) {
    constexpr size_t kMaxBytes = 16 << 20;
    const MappedFile file(path);
    if (file.bytes().size() > kMaxBytes) fail("{} is too large for its part of an Ollama model", path.string());
    return {reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size()};
  }

  static JsonFile object_in(const std::optional<std::filesystem::path>& path) {
    return path ? JsonFile(read(*path), path->string()) : JsonFile("{}", "");
  }

  [[nodiscard]] std::filesystem::path blob(const JsonFile::Node& layer) const {
    constexpr std::string_view kHash = "sha256:";
    const auto digest = json_.require<std::string>(layer, "digest");
    if (!digest.starts_with(kHash) || !is_hex(digest.substr(kHash.size()), 64)) json_.invalid("digest", "a SHA-256");
    return store_ / "blobs" / std::string(kBlobPrefix).append(digest, kHash.size());
  }

  [[nodiscard]] std::vector<std::filesystem::path> layers(const std::string& kind) const {
    std::vector<std::filesystem::path> found;
    for (const JsonFile::Node& each : json_["layers"])
      if (JsonFile::member(each, "mediaType") == "application/vnd.ollama.image." + kind) found.push_back(blob(each));
    return found;
  }

  // If several layers have this media type, the last one counts, as in Ollama.
  [[nodiscard]] std::optional<std::filesystem::path> layer(const std::string& kind) const {
    const std::vector<std::filesystem::path> found = layers(kind);
    return found.empty() ? std::nullopt : std::optional(found.back());
  }

  std::filesystem::path store_;
  JsonFile json_;
  std::string digest_;
};

}  // namespace ix
