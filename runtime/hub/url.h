// Web addresses, kept exactly as they were written: a signed one breaks if it is decoded or encoded again.
#pragma once

#include <algorithm>
#include <cctype>
#include <charconv>
#include <optional>
#include <string>
#include <string_view>

#include "core/error.h"

namespace ix {

struct Url {
  bool secure = true;
  std::string credentials;  // user:password, still encoded
  std::string host;
  int port = 0;
  std::string target;  // the path and the query

  // Nothing unless it is a well-formed http or https address.
  static std::optional<Url> parse(std::string_view text) {
    Url url;
    url.secure = text.starts_with("https://");
    if (!url.secure && !text.starts_with("http://")) return std::nullopt;
    if (std::ranges::any_of(text, [](unsigned char c) { return c <= ' ' || c == 127; })) return std::nullopt;
    text = text.substr(0, text.find('#')).substr(text.find("//") + 2);
    std::string_view authority = text.substr(0, text.find_first_of("/?"));
    url.target = text.substr(authority.size());
    if (!url.target.starts_with('/')) url.target.insert(0, 1, '/');
    if (const size_t at = authority.rfind('@'); at != std::string_view::npos) {
      url.credentials = authority.substr(0, at);
      authority.remove_prefix(at + 1);
    }
    url.port = url.secure ? 443 : 80;
    if (const size_t colon = authority.rfind(':'); colon != std::string_view::npos && !authority.ends_with(']')) {
      const char* end = authority.data() + authority.size();
      const auto [stop, error] = std::from_chars(authority.data() + colon + 1, end, url.port);
      if (stop != end || error != std::errc() || url.port < 1 || url.port > 65535) return std::nullopt;
      authority = authority.substr(0, colon);
    }
    url.host = authority.starts_with('[') ? authority.substr(1, authority.size() - 2) : authority;
    return url.host.empty() ? std::nullopt : std::optional(url);
  }

  [[nodiscard]] bool same_origin(const Url& other) const {
    return secure == other.secure && host == other.host && port == other.port;
  }

  // Where a Location header leads from here.
  [[nodiscard]] std::optional<Url> follow(const std::string& location) const {
    if (location.empty()) return std::nullopt;
    if (location.substr(0, location.find_first_of("/?")).ends_with(':')) return parse(location);
    const std::string scheme = secure ? "https:" : "http:";
    if (location.starts_with("//")) return parse(scheme + location);
    const std::string folder =
        location.starts_with('/') ? "" : target.substr(0, target.rfind('/', target.find('?')) + 1);
    return parse(fmt::format("{}//[{}]:{}{}{}", scheme, host, port, folder, location));
  }
};

inline std::string encode_path(std::string_view path) {
  std::string out;
  for (const unsigned char c : path) {
    const bool plain = std::isalnum(c) != 0 || std::string_view("/-._~").find(char(c)) != std::string_view::npos;
    out += plain && c < 128 ? std::string(1, char(c)) : fmt::format("%{:02X}", c);
  }
  return out;
}

inline std::string percent_decode(std::string_view text) {
  std::string out;
  for (size_t at = 0; at < text.size(); ++at) {
    auto byte = static_cast<unsigned char>(text[at]);
    if (byte == '%' && at + 2 < text.size())
      at = std::from_chars(&text[at + 1], &text[at] + 3, byte, 16).ptr - text.data() - 1;
    out += static_cast<char>(byte);
  }
  return out;
}

}  // namespace ix
