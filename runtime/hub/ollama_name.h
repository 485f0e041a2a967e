// A model's name in Ollama's registry: [OWNER/]MODEL[:TAG].
#pragma once

#include <algorithm>
#include <filesystem>
#include <optional>
#include <string>

#include "core/error.h"
#include "runtime/platform/os.h"
#include "runtime/text/utf8.h"

namespace ix {

// What is left of `name` after one of these starts, in any letter case. Nothing if it has none.
inline std::optional<std::string> after_prefix(std::string_view name, std::initializer_list<std::string_view> starts) {
  for (const std::string_view scheme : {"https://", ""})
    for (const std::string_view start : starts)
      if (const std::string both = std::string(scheme).append(start);
          ascii_lowercase(name.substr(0, both.size())) == both)
        return std::string(name.substr(both.size()));
  return std::nullopt;
}

// Ollama writes a Hugging Face repository as hf.co/OWNER/NAME[:QUANT].
inline std::optional<std::string> hub_repository_in(std::string_view name) {
  constexpr std::string_view kNoQuant = ":latest";
  std::optional<std::string> repo = after_prefix(name, {"hf.co/", "huggingface.co/"});
  if (repo && repo->ends_with(kNoQuant)) repo->resize(repo->size() - kNoQuant.size());
  return repo;
}

inline std::optional<std::string> after_ollama_host(std::string_view name) {
  return after_prefix(name, {"ollama.com/", "registry.ollama.ai/"});
}

struct OllamaName {
  static constexpr const char *kHost = "registry.ollama.ai", *kDefaultOwner = "library";

  std::string owner = kDefaultOwner, model, tag = "latest";

  // Each part is safe in a path and in a URL. A name cannot choose another host.
  explicit OllamaName(const std::string& text) : model(after_ollama_host(text).value_or(text)) {
    if (const size_t slash = model.find('/'); slash != std::string::npos) {
      owner = model.substr(0, slash);
      model.erase(0, slash + 1);
    }
    if (const size_t colon = model.find(':'); colon != std::string::npos) {
      tag = model.substr(colon + 1);
      model.erase(colon);
    }
    if (!is_valid(owner, "_-") || !is_valid(model, "_-.") || !is_valid(tag, "_-."))
      fail<UsageError>(
          "'{:.100}' is not a name in Ollama's registry; write MODEL[:TAG] as in qwen3:4b, or hf.co/OWNER/NAME", text);
  }

  // As `list` shows it.
  [[nodiscard]] std::string text() const {
    return fmt::format("{}{}:{}", owner == kDefaultOwner ? "" : owner + "/", model, tag);
  }
  // Of its manifest, within a store's folder of them.
  [[nodiscard]] std::filesystem::path path() const { return std::filesystem::path(kHost) / owner / model / tag; }

 private:
  static bool is_valid(std::string_view part, std::string_view marks) {
    constexpr size_t kMaxBytes = 80;
    const auto is_allowed = [&](char c) {
      return std::isalnum(static_cast<uint8_t>(c)) != 0 || marks.find(c) != std::string_view::npos;
    };
    return !part.empty() && part.size() <= kMaxBytes && part[0] != '.' && part[0] != '-' &&
           std::ranges::all_of(part, is_allowed) && os::is_ordinary_path(part);
  }
};

}  // namespace ix
