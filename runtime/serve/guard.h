// Who may call: keys, the origins of web pages, and the names that a loopback server answers to.
#pragma once

#include <arpa/inet.h>
#include <openssl/crypto.h>

#include <algorithm>
#include <string>
#include <vector>

#include "core/digest.h"
#include "runtime/serve/http.h"
#include "runtime/text/utf8.h"

namespace ix {

inline bool is_loopback(const std::string& host) {
  in_addr address = {};
  return host == "localhost" || host.ends_with(".localhost") || host == "::1" ||
         (inet_aton(host.c_str(), &address) != 0 && ntohl(address.s_addr) >> 24 == 127);
}

class Guard {
 public:
  // In both lists, * is any.
  Guard(const std::string& bound_host, const std::vector<std::string>& keys, std::vector<std::string> origins,
        std::vector<std::string> hosts)
      : checks_host_(is_loopback(ascii_lowercase(bound_host)) || !hosts.empty()),
        origins_(std::move(origins)),
        hosts_(std::move(hosts)) {
    for (const std::string& key : keys) digests_.push_back(Digest().add(key).finish());
  }

  // A page on the web can send requests to loopback, and can even point a name of its own at it to read the replies.
  void check_source(HttpCall& call) const {
    const std::string authority = ascii_lowercase(call.header("Host")), origin = call.header("Origin");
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

  // Returns the digest of the client's key, or nothing if the server has no keys. Digests are compared, so the time
  // tells nothing of a key's length either.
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
