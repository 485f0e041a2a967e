// Access control: API keys, CORS origins, and the Host names that a loopback server answers to.
#pragma once

#include <openssl/crypto.h>

#include <algorithm>
#include <string>
#include <vector>

#include "core/digest.h"
#include "runtime/platform/sockets.h"
#include "runtime/serve/http_call.h"
#include "runtime/text/utf8.h"

namespace ix {

inline bool is_loopback(const std::string& host) {
  return host == "localhost" || host.ends_with(".localhost") || host == "::1" || is_ipv4_loopback(host);
}

class Guard {
 public:
  // In `origins` and `hosts`, * matches anything.
  Guard(const std::string& bound_host, const std::vector<std::string>& keys, std::vector<std::string> origins,
        std::vector<std::string> hosts)
      : checks_host_(is_loopback(ascii_lowercase(bound_host)) || !hosts.empty()),
        origins_(std::move(origins)),
        hosts_(std::move(hosts)) {
    for (const std::string& key : keys) digests_.push_back(Digest().add(key).finish());
  }

  // A web page can send requests to loopback, which the check of Origin refuses. By DNS rebinding it could even read
  // the replies, which the check of Host prevents.
  void check_source(HttpCall& call) const {
    const std::string authority = ascii_lowercase(call.header("Host"));
    const std::string origin = call.header("Origin");
    const std::string host = authority.starts_with('[') ? authority.substr(1, authority.find(']') - 1)
                                                        : authority.substr(0, authority.find(':'));
    if (checks_host_ && !host.empty() && !is_loopback(host) && !lists(hosts_, host))
      throw ApiError(
          403, fmt::format("this server does not answer to the name '{:.100}'; start it with --allowed-hosts", host));
    if (origin.empty() || origin == "http://" + authority || origin == "https://" + authority) return;
    if (!lists(origins_, ascii_lowercase(origin)))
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

 private:
  static bool lists(const std::vector<std::string>& list, const std::string& name) {
    return std::ranges::any_of(
        list, [&](const std::string& entry) { return entry == "*" || ascii_lowercase(entry) == name; });
  }

  bool checks_host_;
  std::vector<std::string> digests_, origins_, hosts_;
};

}  // namespace ix
