// One HTTP request, through the proxy that the environment names.
#pragma once

#include <chrono>
#include <exception>
#include <functional>
#include <sstream>
#include <string>
#include <string_view>

#include "core/strings.h"
#include "runtime/hub/httplib_compat.h"
#include "runtime/hub/url.h"
#include "runtime/platform/environment.h"
#include "runtime/platform/signals.h"

namespace ix {

// Trying again may help.
struct TransientError : Error {
  using Error::Error;
};

struct HttpRequest {
  std::string method;
  Url url;
  httplib::Headers headers;
  std::chrono::seconds timeout{};  // of silence
  // Both see only a successful response, and may throw.
  std::function<void(const httplib::Response&)> on_head;
  std::function<void(std::string_view)> on_body;
};

inline bool is_success(int status) { return status / 100 == 2; }

inline bool bypasses_proxy(const std::string& host) {
  std::istringstream list(environment({"no_proxy", "NO_PROXY"}).value_or(""));
  for (std::string domain; std::getline(list, domain, ',');) {
    std::erase(domain, ' ');
    if (domain == "*") return true;
    domain.erase(0, domain.find_first_not_of("*."));
    if (host == domain || host.ends_with("." + domain)) return true;
  }
  return false;
}

inline std::optional<Url> proxy_for(const Url& url) {
  const auto text =
      url.secure ? environment({"https_proxy", "HTTPS_PROXY"}) : environment({"http_proxy", "HTTP_PROXY"});
  if (!text || bypasses_proxy(url.host)) return std::nullopt;
  auto proxy = Url::parse(text->find("://") == std::string::npos ? "http://" + *text : *text);
  if (!proxy || proxy->secure)
    fail("{}_PROXY is not an http:// address; set it as in http://proxy:3128", url.secure ? "HTTPS" : "HTTP");
  return proxy;
}

inline std::unique_ptr<httplib::ClientImpl> make_client(const HttpRequest& request, const std::optional<Url>& proxy) {
  const Url& url = request.url;
  auto client = url.secure ? compat::make_verbatim_client<httplib::SSLClient>(url)
                           : compat::make_verbatim_client<httplib::ClientImpl>(url);
  client->set_connection_timeout(std::min(request.timeout, std::chrono::seconds(10)));
  client->set_read_timeout(request.timeout);
  if (proxy) {
    client->set_proxy(proxy->host, proxy->port);
    if (const size_t colon = proxy->credentials.find(':'); colon != std::string::npos)
      client->set_proxy_basic_auth(percent_decode(proxy->credentials.substr(0, colon)),
                                   percent_decode(proxy->credentials.substr(colon + 1)));
  }
  return client;
}

// Returns the response's status and headers. Follows no redirect.
inline httplib::Response send(const HttpRequest& request) {
  const BrokenPipeScope pipes;
  const std::optional<Url> proxy = proxy_for(request.url);
  const auto client = make_client(request, proxy);
  httplib::Response head;
  std::exception_ptr thrown;  // the library does not expect exceptions from its callbacks
  const auto guarded = [&](const auto& callback, const auto& argument) {
    try {
      if (callback) callback(argument);
    } catch (...) {
      thrown = std::current_exception();
    }
    return !thrown;
  };
  const auto on_head = [&](const httplib::Response& response) {
    head.status = response.status, head.headers = response.headers;
    return is_success(head.status) && guarded(request.on_head, head);
  };
  const auto on_body = [&](const char* data, size_t size) {
    return guarded(request.on_body, std::string_view(data, size));
  };
  const httplib::Result result = request.method == "HEAD"
                                     ? client->Head(request.url.target, request.headers)
                                     : client->Get(request.url.target, request.headers, on_head, on_body);
  if (thrown) std::rethrow_exception(thrown);
  // New releases return a proxy's refusal of the tunnel as if it were the server's answer.
  const bool is_from_proxy = proxy && request.method == "GET" && head.status < 0;
  if (result && !is_from_proxy) return *result;
  if (head.status > 0 && !is_success(head.status)) return head;

  const std::string peer = request.url.host + (proxy ? " through the proxy " + proxy->host : "");
  if (uppercase(httplib::to_string(result.error())).find("VERIFICATION") != std::string::npos)  // enums differ
    fail("the certificate of {} is not trusted; if your network has its own authority, set SSL_CERT_FILE", peer);
  if (head.status > 0)
    fail<TransientError>("the download from {} was cut short; run the command again to resume", peer);
  fail<TransientError>("cannot reach {} ({}); check the network, HF_ENDPOINT and HTTPS_PROXY", peer,
                       result ? std::to_string(result->status) : httplib::to_string(result.error()));
}

}  // namespace ix
