// Where the hub and the caches are. The variables are those of huggingface_hub, with the same meanings.
#pragma once

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <string>

#include "core/strings.h"
#include "runtime/hub/url.h"
#include "runtime/platform/environment.h"
#include "runtime/platform/files.h"

namespace ix {

inline std::filesystem::path hub_home_folder() {
  const auto folder = path_variable({"HF_HOME"});
  return folder ? *folder : user_cache_folder() / "huggingface";
}

inline std::filesystem::path hub_cache_folder() {
  const auto folder = path_variable({"HF_HUB_CACHE"});
  return folder ? *folder : hub_home_folder() / "hub";
}

inline bool hub_is_offline() {
  const std::string value = uppercase(environment({"HF_HUB_OFFLINE"}).value_or(""));
  return value == "1" || value == "TRUE" || value == "YES" || value == "ON";
}

// Its target ends in a slash.
inline Url hub_endpoint() {
  auto url = Url::parse(environment({"HF_ENDPOINT"}).value_or("https://huggingface.co"));
  if (!url) fail("HF_ENDPOINT is not an http or https address; correct or unset it");
  if (!url->target.ends_with('/')) url->target += '/';
  return *url;
}

inline std::chrono::seconds hub_timeout() {
  const long seconds = std::strtol(environment({"HF_HUB_DOWNLOAD_TIMEOUT"}).value_or("").c_str(), nullptr, 10);
  return std::chrono::seconds(seconds > 0 ? std::min(seconds, 86'400L) : 30);
}

// `given`, else HF_TOKEN, else what `hf auth login` saved. Empty if there is none.
inline std::string hub_token(const std::string& given) {
  std::string token = given.empty() ? environment({"HF_TOKEN"}).value_or("") : given;
  if (token.empty() && environment({"HF_HOME", "XDG_CACHE_HOME", "HOME"})) {
    std::error_code unreadable;
    if (const auto file = hub_home_folder() / "token"; std::filesystem::exists(file, unreadable))
      token = read_file(file);
  }
  token = trimmed(token);
  if (std::ranges::any_of(token, [](unsigned char c) { return c <= ' ' || c > '~'; }))
    fail("the Hugging Face token holds a space or a control character; check -hft and HF_TOKEN");
  return token;
}

}  // namespace ix
