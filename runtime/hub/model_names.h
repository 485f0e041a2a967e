// Which of the models on this machine a name means.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/spelling.h"
#include "runtime/convert/quant_mix.h"
#include "runtime/hub/ollama_name.h"

namespace ix {

// Each also takes what those before it take. Letter case never counts.
enum class NameMatch {
  Whole,  // but for a tag, or the file's name in a repository
  Parts,  // as clients spell it: without the owner or .gguf, as REPO:QUANT, or with Ollama's hf.co/ and :latest
  Words,  // as people type it: any words of it
};

class ModelNames {
 public:
  explicit ModelNames(std::vector<std::string> names) : names_(std::move(names)) {}

  // Its index. Fails if the best matches are several.
  [[nodiscard]] std::optional<size_t> find(const std::string& name, NameMatch match) const {
    const std::string whole = uppercase(name);
    const std::string bare = uppercase(hub_repository_in(name).value_or(without_ollama_host(name)));
    std::vector<size_t> found =
        those_that([&](const std::string& own) { return own == whole || own == whole + ":LATEST"; });
    if (!found.empty()) return found[0];  // two stores may have it
    found = those_that([&](const std::string& own) { return is_start_of(own, whole); });
    if (found.empty() && match >= NameMatch::Parts) {
      found = those_that(
          [&](const std::string& own) { return own == bare || own == bare + ":LATEST" || own + ":LATEST" == bare; });
      if (found.empty())
        found = those_that([&](const std::string& own) { return is_start_of(own, bare) || is_part_of(own, bare); });
    }
    if (found.empty() && match == NameMatch::Words)
      found = those_that([&](const std::string& own) { return has_words(own, bare); });
    for (const size_t other : found)
      if (names_[other] != names_[found[0]])
        fail("'{:.200}' could be {} or {}; give a whole name from `inference-x list`", name, names_[found[0]],
             names_[other]);
    return found.empty() ? std::nullopt : std::optional(found[0]);
  }

  // " (did you mean X?)", or nothing.
  [[nodiscard]] std::string suggestion(const std::string& name) const {
    Suggestion nearest(name);
    for (const std::string& own : names_) {
      nearest.consider(own);
      for (const std::string& part : parts_of(own)) {
        nearest.consider(part, own);
        for (const char mark : {':', '-'}) nearest.consider(part.substr(0, part.find(mark)), own);
      }
    }
    return nearest.question();
  }

 private:
  template <class Test>
  [[nodiscard]] std::vector<size_t> those_that(const Test& test) const {
    std::vector<size_t> found;
    for (size_t i = 0; i < names_.size(); ++i)
      if (test(uppercase(names_[i]))) found.push_back(i);
    return found;
  }

  static std::string without_ollama_host(const std::string& name) {
    const std::string rest = after_ollama_host(name).value_or(name);
    return after_prefix(rest, {"library/"}).value_or(rest);
  }

  static bool is_start_of(const std::string& own, const std::string& wanted) {
    return own.starts_with(wanted + ":") || (own.starts_with(wanted + "/") && wanted.find('/') != std::string::npos);
  }

  // What is between its slashes, less the owner and the extension.
  static std::vector<std::string> parts_of(const std::string& name) {
    std::vector<std::string> parts;
    for (const std::filesystem::path& part : std::filesystem::path(name))
      parts.push_back((uppercase(part.extension().string()) == ".GGUF" ? part.stem() : part).string());
    if (parts.size() > 1) parts.erase(parts.begin());
    return parts;
  }

  static bool is_part_of(const std::string& own, const std::string& wanted) {
    // An Ollama name's owner and tag tell it from other models of that name.
    if (own.find(':') != std::string::npos) return false;
    const std::string repo = wanted.substr(0, wanted.find(':')),
                      quant = wanted.substr(std::min(repo.size() + 1, wanted.size()));
    const bool is_converted_so = quant == kDefaultQuantMix && !own.ends_with(".GGUF");
    const bool has_quant =
        quant.empty() || quant == "LATEST" || is_converted_so || has_words(own.substr(own.rfind('/') + 1), quant);
    return has_quant && (own == repo || is_start_of(own, repo) || own.ends_with("/" + repo) ||
                         std::ranges::count(parts_of(own), repo) > 0);
  }

  // A dot before a digit is within a word, so that qwen3 is not qwen3.5.
  static bool has_words(const std::string& own, const std::string& wanted) {
    const auto is_gap = [&](size_t at) {
      if (at >= own.size() || std::string_view("/:-").find(own[at]) != std::string_view::npos) return true;
      return own[at] == '.' && std::isdigit(static_cast<uint8_t>(own[at + 1])) == 0;
    };
    for (size_t at = own.find(wanted); at != std::string::npos && !wanted.empty(); at = own.find(wanted, at + 1))
      if ((at == 0 || is_gap(at - 1)) && is_gap(at + wanted.size())) return true;
    return false;
  }

  std::vector<std::string> names_;
};

}  // namespace ix
