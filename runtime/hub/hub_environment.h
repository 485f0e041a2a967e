// huggingface_hub's environment variables (HF_HOME, HF_TOKEN, HF_ENDPOINT and so on), with the same meanings.
#pragma once

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <string>

#include "core/strings.h"
#include "runtime/platform/environment.h"
#include "runtime/platform/files.h"

namespace ix {

// As Python's expandvars: $NAME and ${NAME} stand for a variable's value, and stay as they are if it is not set.
inline std::string expand_variables(std::string text) {
  constexpr const char* kNameCharacters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";
  for (size_t at = text.find('$'); at != std::string::npos; at = text.find('$', at)) {
    const bool is_braced = text[at + 1] == '{';
    const size_t start = at + (is_braced ? 2 : 1);
    const size_t end = std::min(text.find_first_not_of(kNameCharacters, start), text.size());
    const auto value = environment({text.substr(start, end - start).c_str()});
    if (!value || (is_braced && text[end] != '}')) {
      at = end;
      continue;
    }
    text.replace(at, end - at + (is_braced ? 1 : 0), *value);
    at += value->size();
  }
  return text;
}

inline std::optional<std::filesystem::path> hub_path_variable(std::initializer_list<const char*> names) {
  const auto text = environment(names);
  if (!text) return std::nullopt;
  return expanded_path(expand_variables(*text));
}

inline bool hub_flag_is_true(std::initializer_list<const char*> names) {
  const std::string value = uppercase(environment(names).value_or(""));
  return value == "1" || value == "TRUE" || value == "YES" || value == "ON";
}

inline std::filesystem::path hub_home_folder() {
  const auto folder = hub_path_variable({"HF_HOME"});
  return folder ? *folder : user_cache_folder() / "huggingface";
}

inline std::filesystem::path hub_cache_folder() {
  const auto folder = hub_path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"});
  return folder ? *folder : hub_home_folder() / "hub";
}

inline bool hub_is_offline() { return hub_flag_is_true({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}); }

inline std::string hub_endpoint() { return environment({"HF_ENDPOINT"}).value_or("https://huggingface.co"); }

inline std::chrono::seconds hub_timeout() {
  constexpr long kDefaultSeconds = 30, kMaxSeconds = 24L * 60 * 60;
  const long seconds = std::strtol(environment({"HF_HUB_DOWNLOAD_TIMEOUT"}).value_or("").c_str(), nullptr, 10);
  return std::chrono::seconds(seconds > 0 ? std::min(seconds, kMaxSeconds) : kDefaultSeconds);
}

// HF_TOKEN, else what `hf auth login` saved.
inline std::string implicit_hub_token() {
  if (hub_flag_is_true({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return "";
  if (const auto token = environment({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"})) return *token;
  auto file = hub_path_variable({"HF_TOKEN_PATH"});
  if (!file && environment({"HF_HOME", "XDG_CACHE_HOME", os::kHomeVariable})) file = hub_home_folder() / "token";
  std::error_code unreadable;
  return file && std::filesystem::exists(*file, unreadable) ? read_file(*file) : "";
}

// Empty if there is none.
inline std::string hub_token(const std::string& given) {
  std::string token = trimmed(given.empty() ? implicit_hub_token() : given);
  if (std::ranges::any_of(token, [](unsigned char c) { return c <= ' ' || c > '~'; }))
    fail("the Hugging Face token holds a space or a control character; check -hft, HF_TOKEN and HF_TOKEN_PATH");
  return token;
}

}  // namespace ix
