// A model in Ollama's store: a manifest that names a blob for each layer.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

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
      : store_(std::move(store)), json_(read(path), path.string()) {}

  // The GGUF file. A model for MLX or in the cloud has none.
  [[nodiscard]] std::optional<std::filesystem::path> weights() const { return layer("model"); }
  [[nodiscard]] bool has_adapter() const { return layer("adapter").has_value(); }

  // The PARAMETER lines.
  [[nodiscard]] JsonFile parameters() const { return object_in(layer("params")); }

  // Without the PARAMETER lines. Licences, image projectors and draft models are ignored: they do not change the text.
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
    return store_ / "blobs" / ("sha256-" + digest.substr(kHash.size()));
  }

  // If several layers have this media type, the last one counts, as in Ollama.
  [[nodiscard]] std::optional<std::filesystem::path> layer(const std::string& kind) const {
    std::optional<std::filesystem::path> found;
    for (const JsonFile::Node& each : json_["layers"])
      if (JsonFile::member(each, "mediaType") == "application/vnd.ollama.image." + kind) found = blob(each);
    return found;
  }

  std::filesystem::path store_;
  JsonFile json_;
};

}  // namespace ix
