// The Hugging Face Hub's API for one repository. It makes only the requests of huggingface_hub's model_info,
// get_hf_file_metadata and hf_hub_download, because mirrors serve no others.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <optional>
#include <set>
#include <string>

#include "core/json_file.h"
#include "runtime/hub/http.h"
#include "runtime/hub/hub_environment.h"
#include "runtime/hub/remote_file.h"

namespace ix {

struct Revision {
  std::string commit;
  std::set<std::string> files;
};

// Every commit, hash and file name that it returns has been checked to be safe in a path.
class HubApi {
 public:
  HubApi(std::string repo, const std::string& token) : repo_(std::move(repo)), token_(hub_token(token)) {}

  // The commit that `main` points to, and its files.
  [[nodiscard]] Revision model_info(std::chrono::seconds timeout) const {
    HttpRequest request = make_request(Method::Get, "api/models/" + repo_ + "/revision/main");
    request.timeout = timeout;
    std::string text;
    request.on_body = [&](std::string_view piece) {
      text += piece;
      if (text.size() > kMaxListingBytes) fail_bad_response("an endless list of files");
      return true;
    };
    send_with_redirects(request, repo_);
    if (!trimmed(text).starts_with('{')) fail_bad_response("a page that is not the hub's");
    const JsonFile listing(text, "the hub's description of " + repo_);
    Revision revision{listing.require<std::string>(listing.root(), "sha"), {}};
    if (!is_hex(revision.commit, 40)) fail_bad_response("an unsafe commit name");
    for (const auto& sibling : listing["siblings"])
      revision.files.insert(listing.require<std::string>(sibling, "rfilename"));
    if (!std::ranges::all_of(revision.files, is_safe_path)) fail_bad_response("an unsafe file name");
    return revision;
  }

  [[nodiscard]] FileMetadata file_metadata(const std::string& commit, const std::string& file) const {
    const HttpResponse head = send_with_redirects(file_request(Method::Head, commit, file), display_name(file));
    std::string etag = head.header(head.has("X-Linked-Etag") ? "X-Linked-Etag" : "ETag");
    if (etag.starts_with("W/")) etag.erase(0, 2);  // a weak ETag
    FileMetadata blob{trimmed(etag, "\""), {}};
    if (!is_hex(blob.hash, 64) && !is_hex(blob.hash, 40)) fail_bad_response("no usable hash for " + file);
    if (head.has("X-Linked-Size")) {
      blob.size = leading_number(head.header("X-Linked-Size"));
      if (!blob.size) fail_bad_response("no size for " + file);
    } else if (head.is_success()) {  // a redirect's Content-Length is that of its own text
      blob.size = leading_number(head.header("Content-Length"));
    }
    return blob;
  }

  // It must not outlive this.
  [[nodiscard]] RemoteFile file(const std::string& commit, const std::string& name) const {
    return {name, display_name(name), file_request(Method::Get, commit, name),
            [this, name](HttpRequest request) { send_with_redirects(std::move(request), display_name(name)); },
            [this](const std::string& what) { fail_bad_response(what); }};
  }

  // For messages.
  [[nodiscard]] std::string display_name(const std::string& file) const { return file + " of " + repo_; }

  [[noreturn]] void fail_bad_response(const std::string& what) const {
    fail("{} sent {}; check HF_ENDPOINT and the network, or try again later", endpoint_.host, what);
  }

 private:
  using Method = HttpRequest::Method;

  static constexpr size_t kMaxListingBytes = 50'000'000, kMaxReasonBytes = 200;
  static constexpr int kMaxRedirects = 10;

  static bool is_safe_path(const std::string& name) {
    const std::string framed = '/' + name + '/';
    return std::ranges::none_of(name, [](unsigned char c) { return c < ' ' || c == 127; }) &&
           os::is_ordinary_path(name) && std::ranges::none_of(std::array{"//", "/./", "/../"}, [&](const char* part) {
             return framed.find(part) != std::string::npos;
           });
  }

  static Url endpoint() {
    const std::optional<Url> url = Url::parse(hub_endpoint());
    if (!url) fail("HF_ENDPOINT is not an http or https address; correct or unset it");
    return *url;
  }

  [[nodiscard]] HttpRequest make_request(Method method, const std::string& path) const {
    HttpRequest request;
    request.method = method;
    request.url = endpoint_.join(path);
    request.headers = {{"User-Agent", "inference-x"}, {"Accept-Encoding", "identity"}};
    request.timeout = hub_timeout();
    if (!token_.empty()) request.headers["Authorization"] = "Bearer " + token_;
    return request;
  }

  [[nodiscard]] HttpRequest file_request(Method method, const std::string& commit, const std::string& file) const {
    return make_request(method, fmt::format("{}/resolve/{}/{}", repo_, commit, file));
  }

  // A HEAD stops at a redirect that has the file's metadata, because a CDN's own ETag is not the file's hash.
  // The token is sent to the hub's origin only.
  HttpResponse send_with_redirects(HttpRequest request, const std::string& subject) const {
    for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
      HttpResponse response = client_.send(request);
      if (response.is_success()) return response;
      if (!response.is_redirect()) fail_with_status(response, request.url, subject);
      const std::optional<Url> next = Url::parse(response.header("Location"), &request.url);
      if (!next) fail_bad_response("a redirect that leads nowhere");
      const bool leaves_hub = !next->same_origin(endpoint_);
      const bool has_metadata = response.has("X-Linked-Etag") || (leaves_hub && response.has("ETag"));
      if (request.method == Method::Head && has_metadata) return response;
      if (leaves_hub) request.headers.erase("Authorization");
      request.url = *next;
    }
    fail_bad_response("too many redirects");
  }

  // The hub's explanation, cut to printable ASCII so that it is safe for a terminal.
  static std::string error_message(const HttpResponse& response) {
    std::string reason = response.header("X-Error-Message").substr(0, kMaxReasonBytes);
    std::erase_if(reason, [](unsigned char c) { return c < ' ' || c > '~'; });
    return reason.empty() ? "" : " (" + reason + ")";
  }

  [[noreturn]] void fail_with_status(const HttpResponse& response, const Url& url, const std::string& subject) const {
    const long status = response.status;
    const std::string answer =
        fmt::format("{} answered {} for {}{}", url.host, status, subject, error_message(response));
    if (status >= 500 || status == 429 || status == 408) {
      if (const auto wait = retry_after(response)) throw RateLimited(answer, *wait);
      fail<TransientError>("{}; try again later", answer);
    }
    if (response.header("X-Error-Code") == "GatedRepo")
      fail("{} is gated; accept its terms on its page, and give your token with -hft or HF_TOKEN", repo_);
    if (status == 403 && !url.same_origin(endpoint_))
      fail<TransientError>("{}, at an address that the hub signed; check the proxy, or try again later", answer);
    if (status == 401 || status == 403 || status == 404)
      fail("{}; check the name, and for a private or gated model give a valid token with -hft or HF_TOKEN", answer);
    fail("{}; check HF_ENDPOINT and the proxy", answer);
  }

  std::string repo_, token_;
  Url endpoint_ = endpoint();
  mutable HttpClient client_;  // only its open connections change
};

}  // namespace ix
