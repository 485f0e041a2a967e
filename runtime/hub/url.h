// URLs, parsed by libcurl. Nothing is decoded and encoded again, since that would break a signed URL.
#pragma once

#include <curl/curl.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "core/strings.h"

namespace ix {

struct Url {
  std::string text, scheme, host, port;

  // Empty unless it is a well-formed http or https address. With a `base`, it may be relative, as in a Location.
  static std::optional<Url> parse(const std::string& address, const Url* base = nullptr) {
    const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> handle(curl_url(), curl_url_cleanup);
    const auto set = [&](const std::string& text) {
      return !text.empty() && curl_url_set(handle.get(), CURLUPART_URL, text.c_str(), 0) == CURLUE_OK;
    };
    if ((base != nullptr && !set(base->text)) || !set(address)) return std::nullopt;
    const auto get = [&](CURLUPart part, unsigned flags = 0) {
      char* value = nullptr;
      curl_url_get(handle.get(), part, &value, flags);
      const std::unique_ptr<char, decltype(&curl_free)> owner(value, curl_free);
      return std::string(value != nullptr ? value : "");
    };
    Url url{get(CURLUPART_URL), get(CURLUPART_SCHEME), get(CURLUPART_HOST), get(CURLUPART_PORT, CURLU_DEFAULT_PORT)};
    if (url.scheme != "http" && url.scheme != "https") return std::nullopt;
    return url;
  }

  // Appends `path`, and percent-encodes it.
  [[nodiscard]] Url join(const std::string& path) const {
    const std::unique_ptr<char, decltype(&curl_free)> encoded(curl_easy_escape(nullptr, path.c_str(), 0), curl_free);
    if (!encoded) throw std::bad_alloc();
    Url url = *this;
    if (!url.text.ends_with('/')) url.text += '/';
    url.text += replaced(encoded.get(), "%2F", "/");
    return url;
  }

  [[nodiscard]] bool same_origin(const Url& other) const {
    return scheme == other.scheme && uppercase(host) == uppercase(other.host) && port == other.port;
  }
};

}  // namespace ix
