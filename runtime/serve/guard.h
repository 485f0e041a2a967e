// Access control: API keys, CORS origins, and the Host names that a loopback server answers to.
#pragma once

#include <openssl/crypto.h>

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "core/digest.h"
#include "core/strings.h"
#include "runtime/platform/sockets.h"
#include "runtime/serve/http_call.h"
#include "runtime/text/utf8.h"

namespace ix {

inline bool is_loopback(const std::string& host) {
  return host == "localhost" || host.ends_with(".localhost") || host == "::1" || is_ipv4_loopback(host);
}

struct GuardOptions {
  std::string bound_host;
  std::vector<std::string> keys;
  std::vector<std::string> origins;  // one * matches anything, and "localhost" this machine on any port
  std::vector<std::string> hosts;    // likewise with *
  // As Ollama does, it answers to the pages and the desktop apps of this machine, and to its containers.
  bool admits_local_apps = false;
};

class Guard {
 public:
  explicit Guard(GuardOptions options)
      : options_(std::move(options)), is_on_loopback_(is_loopback(ascii_lowercase(options_.bound_host))) {
    for (const std::string& key : std::exchange(options_.keys, {})) digests_.push_back(Digest().add(key).finish());
  }

  // A web page can send requests to loopback, which the check of Origin refuses. By DNS rebinding it could even read
  // the replies, which the check of Host prevents.
  void check_source(HttpCall& call) const {
    const std::string authority = ascii_lowercase(call.header("Host"));
    const std::string origin = call.header("Origin");
    const std::string host = host_in(authority);
    const bool is_local_app =
        options_.admits_local_apps && is_among(host, "0.0.0.0 host.docker.internal host.containers.internal");
    if ((is_on_loopback_ || !options_.hosts.empty()) && !host.empty() && !is_loopback(host) && !is_local_app &&
        !lists(options_.hosts, host))
      throw ApiError(
          403, fmt::format("this server does not answer to the name '{:.100}'; start it with --allowed-hosts", host));
    if (origin.empty() || origin == "http://" + authority || origin == "https://" + authority) return;
    if (!admits_origin(ascii_lowercase(origin)))
      throw ApiError(403,
                     fmt::format("pages from '{:.100}' may not use this server; start it with --cors-origins", origin));
    call.set_header("Access-Control-Allow-Origin", origin);
    call.set_header("Vary", "Origin");
  }

  // Returns the digest of the client's key, or an empty string if the server has no keys. Digests are compared in
  // constant time, so the time reveals nothing of a key, not even its length.
  [[nodiscard]] std::string check_key(const HttpCall& call) const {
    const std::string authorization = call.header("Authorization");
    std::string known;
    for (const std::string& key :
         {call.header("X-Api-Key"),
          ascii_lowercase(authorization).starts_with("bearer ") ? authorization.substr(7) : ""}) {
      const std::string given = Digest().add(key).finish();
      for (const std::string& digest : digests_)
        if (CRYPTO_memcmp(given.data(), digest.data(), digest.size()) == 0) known = digest;
    }
    if (known.empty() && !digests_.empty())
      throw ApiError(401, "the API key is missing or wrong; send it as 'Authorization: Bearer KEY' or 'x-api-key: KEY'",
                     "invalid_api_key");
    return known;
  }

  // For the routes that fetch or delete models, after check_key(). Without keys, only this machine's own user may: not
  // a client that a proxy passes on, nor a page of some site that --cors-origins admits.
  void check_owner(const HttpCall& call) const {
    if (!digests_.empty()) return;
    const auto has_header = [&](const char* name) { return !call.header(name).empty(); };
    const bool is_proxied =
        !options_.hosts.empty() ||
        std::ranges::any_of(std::array{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-IP", "Via"},
                            has_header);
    const std::string origin = ascii_lowercase(call.header("Origin"));
    if (!is_on_loopback_ || is_proxied || !(origin.empty() || is_local_page(origin) || is_desktop_app(origin)))
      throw ApiError(403,
                     "pulling and deleting models need a key, unless the server is on loopback with no proxy; start it "
                     "with --api-key");
  }

 private:
  static std::string host_in(const std::string& authority) {
    return authority.starts_with('[') ? authority.substr(1, authority.find(']') - 1)
                                      : authority.substr(0, authority.find(':'));
  }

  static bool is_local_page(const std::string& origin) {
    return (origin.starts_with("http://") || origin.starts_with("https://")) &&
           is_loopback(host_in(origin.substr(origin.find("//") + 2)));
  }

  // No web site has an origin of these schemes.
  static bool is_desktop_app(const std::string& origin) {
    return is_among(origin.substr(0, origin.find("://")), "app file tauri vscode-webview vscode-file");
  }

  [[nodiscard]] bool admits_origin(const std::string& origin) const {
    if (is_local_page(origin) && (options_.admits_local_apps || std::ranges::count(options_.origins, "localhost") > 0))
      return true;
    return (options_.admits_local_apps && is_desktop_app(origin)) || lists(options_.origins, origin);
  }

  static bool lists(const std::vector<std::string>& list, const std::string& name) {
    return std::ranges::any_of(list, [&](const std::string& given) {
      const std::string entry = ascii_lowercase(given);
      const size_t star = entry.find('*');
      if (star == std::string::npos) return entry == name;
      return name.starts_with(entry.substr(0, star)) && name.substr(star).ends_with(entry.substr(star + 1));
    });
  }

  GuardOptions options_;
  bool is_on_loopback_;
  std::vector<std::string> digests_;
};

}  // namespace ix
