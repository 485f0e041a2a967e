// HTTP requests on libcurl, with the proxy and the certificates that the environment names.
#pragma once

#include <curl/curl.h>

#include <chrono>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "core/error.h"
#include "core/strings.h"
#include "runtime/hub/url.h"
#include "runtime/platform/certificates.h"
#include "runtime/platform/environment.h"

namespace ix {

// An error after which a retry may succeed.
struct TransientError : Error {
  using Error::Error;
};

struct HttpResponse {
  long status = 0;
  std::map<std::string, std::string> headers;  // by upper-case name

  [[nodiscard]] bool is_success() const { return status / 100 == 2; }
  [[nodiscard]] bool is_redirect() const { return status / 100 == 3; }
  [[nodiscard]] bool has(const std::string& name) const { return headers.contains(uppercase(name)); }
  // Empty if it is absent.
  [[nodiscard]] std::string header(const std::string& name) const {
    return has(name) ? headers.at(uppercase(name)) : "";
  }
};

struct HttpRequest {
  enum class Method { Get, Head };

  Method method = Method::Get;
  Url url;
  std::map<std::string, std::string> headers;
  std::string body;                // if there is one, it is a POST
  std::chrono::seconds timeout{};  // the longest wait for any data
  bool uses_proxy = true;
  const char* address_variable = "HF_ENDPOINT";  // for the advice if the server cannot be reached
  // Both see only a successful response, and may throw. `on_body` returns whether it wants more.
  std::function<void(const HttpResponse&)> on_headers;
  std::function<bool(std::string_view)> on_body;
};

// libcurl's callbacks for one request.
class HttpTransfer {
 public:
  using Clock = std::chrono::steady_clock;

  HttpTransfer(CURL* curl, const HttpRequest& request) : curl_(curl), request_(request) {
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, &callback<&HttpTransfer::on_header_line>);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, this);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, &callback<&HttpTransfer::on_body_chunk>);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, this);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, &check_timeout);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, this);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  }
  HttpTransfer(const HttpTransfer&) = delete;

  // A transfer that we aborted ourselves, because we had all that we wanted, is no failure.
  CURLcode perform() {
    const CURLcode code = curl_easy_perform(curl_);
    if (exception_) std::rethrow_exception(exception_);
    if (has_headers_ && (!wants_more_ || !response_.is_success())) return CURLE_OK;
    return code == CURLE_OK && !has_headers_ ? CURLE_GOT_NOTHING : code;
  }

  [[nodiscard]] bool has_headers() const { return has_headers_; }
  [[nodiscard]] const HttpResponse& response() const { return response_; }

 private:
  // The body of a redirect or an error is drained, up to this size, so that the connection can be reused.
  static constexpr size_t kMaxIgnoredBytes = 1 << 20;

  // No exception may pass through libcurl.
  template <void (HttpTransfer::*Handler)(std::string_view)>
  static size_t callback(char* data, size_t /*one*/, size_t size, void* context) {
    auto& self = *static_cast<HttpTransfer*>(context);
    try {
      (self.*Handler)({data, size});
    } catch (...) {
      self.exception_ = std::current_exception();
      return 0;
    }
    self.last_data_at_ = Clock::now();
    return self.wants_more_ ? size : 0;
  }

  // libcurl's own limit (LOW_SPEED_TIME) is on an average speed, and notices a stall several seconds late.
  static int check_timeout(void* context, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    const auto& self = *static_cast<const HttpTransfer*>(context);
    return Clock::now() - self.last_data_at_ >= self.request_.timeout ? 1 : 0;
  }

  void on_header_line(std::string_view line) {
    if (has_headers_) return;  // a trailer
    if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
      ignore(line);
      response_.headers[uppercase(std::string(line.substr(0, colon)))] = trimmed(std::string(line.substr(colon + 1)));
    }
    if (!without_trailing_blanks(line).empty()) return;
    curl_easy_getinfo(curl_, CURLINFO_RESPONSE_CODE, &response_.status);
    has_headers_ = response_.status >= 200;
    if (!has_headers_) response_.headers.clear();  // an interim response
    if (response_.is_success() && request_.on_headers) request_.on_headers(response_);
  }

  void on_body_chunk(std::string_view chunk) {
    if (!response_.is_success() || !request_.on_body) return ignore(chunk);
    wants_more_ = request_.on_body(chunk);
  }

  void ignore(std::string_view text) {
    ignored_bytes_ += text.size();
    wants_more_ = ignored_bytes_ <= kMaxIgnoredBytes;
  }

  CURL* curl_;
  const HttpRequest& request_;
  HttpResponse response_;
  bool has_headers_ = false, wants_more_ = true;
  size_t ignored_bytes_ = 0;
  Clock::time_point last_data_at_ = Clock::now();
  std::exception_ptr exception_;
};

// Keeps its connections from one request to the next.
class HttpClient {
 public:
  HttpClient() {
    if (!curl_) fail("libcurl cannot start; check its installation");
  }

  // Follows no redirect.
  HttpResponse send(const HttpRequest& request) {
    std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(nullptr, curl_slist_free_all);
    for (const auto& [name, value] : request.headers)
      headers.reset(curl_slist_append(headers.release(), (name + ": " + value).c_str()));

    curl_easy_reset(curl_.get());
    set(CURLOPT_URL, request.url.text.c_str());
    set(CURLOPT_NOBODY, long{request.method == HttpRequest::Method::Head});
    if (!request.body.empty()) set(CURLOPT_POSTFIELDS, request.body.c_str());
    set(CURLOPT_HTTPHEADER, headers.get());
    set(CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});  // one transfer at a time gains nothing from HTTP/2
    set(CURLOPT_BUFFERSIZE, kBufferBytes);
    set(CURLOPT_CONNECTTIMEOUT, static_cast<long>(std::min(request.timeout, kConnectTimeout).count()));
    set(CURLOPT_ERRORBUFFER, detail_);
    set_proxy(request.uses_proxy ? proxy_for(request.url) : "");
    set_certificates();

    HttpTransfer transfer(curl_.get(), request);
    const CURLcode code = transfer.perform();
    if (code == CURLE_OK) return transfer.response();
    if (transfer.has_headers())
      fail<TransientError>("the download from {} was cut short; run the command again to resume", request.url.host);
    fail_to_reach(request, code);
  }

 private:
  static constexpr long kBufferBytes = 256 << 10;
  static constexpr std::chrono::seconds kConnectTimeout{10};

  template <class Value>
  void set(CURLoption option, Value value) {
    curl_easy_setopt(curl_.get(), option, value);
  }

  // libcurl itself ignores the upper-case HTTP_PROXY, which huggingface_hub honours.
  static std::string proxy_for(const Url& url) {
    const bool is_secure = url.scheme == "https";
    return environment({is_secure ? "https_proxy" : "http_proxy", is_secure ? "HTTPS_PROXY" : "HTTP_PROXY", "all_proxy",
                        "ALL_PROXY"})
        .value_or("");
  }

  void set_proxy(const std::string& proxy) {
    set(CURLOPT_PROXY, proxy.c_str());
    // Where the address has no port, libcurl would take 1080.
    if (proxy.starts_with("http://") || proxy.find("://") == std::string::npos) set(CURLOPT_PROXYPORT, 80L);
    set(CURLOPT_NOPROXY, replaced(environment({"no_proxy", "NO_PROXY"}).value_or(""), "*.", ".").c_str());
    set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  }

  void set_certificates() {
    // Windows would refuse a certificate whose list of revocations it cannot fetch, as behind a company's proxy.
    set(CURLOPT_SSL_OPTIONS, long{CURLSSLOPT_REVOKE_BEST_EFFORT});
    std::optional<std::filesystem::path> bundle = path_variable({"SSL_CERT_FILE"});
    const char* built_in = curl_version_info(CURLVERSION_NOW)->cainfo;
    std::error_code absent;
    if (!bundle && !os::kTlsUsesSystemStore && (built_in == nullptr || !std::filesystem::exists(built_in, absent)))
      bundle = system_certificate_bundle();
    if (bundle) {
      set(CURLOPT_CAINFO, bundle->string().c_str());
      set(CURLOPT_PROXY_CAINFO, bundle->string().c_str());
    }
    if (const auto folder = path_variable({"SSL_CERT_DIR"})) {
      set(CURLOPT_CAPATH, folder->string().c_str());
      set(CURLOPT_PROXY_CAPATH, folder->string().c_str());
    }
  }

  [[noreturn]] void fail_to_reach(const HttpRequest& request, CURLcode code) const {
    const std::string& host = request.url.host;
    std::string cause = detail_[0] != '\0' ? detail_ : curl_easy_strerror(code);
    if (code == CURLE_ABORTED_BY_CALLBACK) cause = fmt::format("silent for {} s", request.timeout.count());
    // libcurl's message would quote the proxy's URL, password included.
    if (cause.starts_with("Unsupported proxy"))
      fail("{}_PROXY or ALL_PROXY is not a proxy's address; set it as in http://proxy:3128",
           uppercase(request.url.scheme));
    if (code == CURLE_SSL_CACERT_BADFILE)
      fail("cannot read the certificate authorities ({}); install ca-certificates, or check SSL_CERT_FILE", cause);
    if (code == CURLE_PEER_FAILED_VERIFICATION)
      fail("the certificate of {} is not trusted ({}); if your network has its own authority, set SSL_CERT_FILE", host,
           cause);
    long tunnel_status = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_HTTP_CONNECTCODE, &tunnel_status);
    fail<TransientError>("cannot reach {}{} ({}); check the network, {} and HTTPS_PROXY", host,
                         tunnel_status != 0 ? " through the proxy" : "", cause, request.address_variable);
  }

  char detail_[CURL_ERROR_SIZE] = {};  // outlives the handle, which may write to it while it closes
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl_{curl_easy_init(), curl_easy_cleanup};
};

}  // namespace ix
