// The three requests that huggingface_hub makes of one repository. Mirrors serve no others.
#pragma once

#include <charconv>
#include <chrono>
#include <set>
#include <string>

#include "core/json_file.h"
#include "runtime/hub/http.h"
#include "runtime/hub/hub_settings.h"

namespace ix {

struct Revision {
  std::string commit;
  std::set<std::string> files;
};

struct Blob {
  std::string hash;  // 64 digits are a SHA-256, and 40 a Git blob's SHA-1
  uint64_t size = 0;
};

// Whatever it returns is safe to use in a path.
class HubApi {
 public:
  HubApi(std::string repo, const std::string& token) : repo_(std::move(repo)), token_(hub_token(token)) {}

  [[nodiscard]] Revision latest(std::chrono::seconds timeout) const {
    HttpRequest request = make_request("GET", "api/models/" + repo_ + "/revision/main");
    request.timeout = timeout;
    std::string text;
    request.on_body = [&](std::string_view piece) {
      if ((text += piece).size() > kMaxListingBytes) refuse("an endless list of files");
    };
    exchange(request, repo_);
    if (!trimmed(text).starts_with('{')) refuse("a page that is not the hub's");
    const JsonFile listing(text, "the hub's description of " + repo_);
    Revision revision{listing.require<std::string>(listing.root(), "sha"), {}};
    if (!is_hex(revision.commit, 40)) refuse("an unsafe commit name");
    for (const auto& sibling : listing["siblings"])
      revision.files.insert(listing.require<std::string>(sibling, "rfilename"));
    if (!std::ranges::all_of(revision.files, is_safe_path)) refuse("an unsafe file name");
    return revision;
  }

  [[nodiscard]] Blob describe(const std::string& commit, const std::string& file) const {
    const httplib::Response head = exchange(file_request("HEAD", commit, file), file + " of " + repo_);
    const bool is_linked = head.has_header("X-Linked-Etag");
    std::string etag = head.get_header_value(is_linked ? "X-Linked-Etag" : "ETag");
    Blob blob{trimmed(etag.erase(0, etag.starts_with("W/") ? 2 : 0), "\""), 0};
    if (!is_hex(blob.hash, 64) && !is_hex(blob.hash, 40)) refuse("no usable hash for " + file);
    // A redirect's Content-Length is that of its own text.
    const bool has_own_size = is_success(head.status) && !head.has_header("X-Linked-Size");
    const std::string size = head.get_header_value(has_own_size ? "Content-Length" : "X-Linked-Size");
    if (std::from_chars(size.data(), size.data() + size.size(), blob.size).ec != std::errc())
      refuse("no size for " + file);
    return blob;
  }

  // Asks for the bytes from `offset` on. Calls `restart` first if the server sends the whole file instead.
  void read(const std::string& commit, const std::string& file, uint64_t offset, const std::function<void()>& restart,
            std::function<void(std::string_view)> receive) const {
    HttpRequest request = file_request("GET", commit, file);
    if (offset > 0) request.headers.emplace("Range", fmt::format("bytes={}-", offset));
    request.on_head = [&](const httplib::Response& head) {
      if (head.status != 206) return restart();
      if (!head.get_header_value("Content-Range").starts_with(fmt::format("bytes {}-", offset)))
        refuse("the wrong part of " + file);
    };
    request.on_body = std::move(receive);
    exchange(request, file + " of " + repo_);
  }

  [[noreturn]] void refuse(const std::string& what) const {
    fail("{} sent {}; check HF_ENDPOINT and the network, or try again later", endpoint_.host, what);
  }

 private:
  static constexpr size_t kMaxListingBytes = 50'000'000;
  static constexpr int kMaxRedirects = 10;

  static bool is_safe_path(const std::string& name) {
    const std::string framed = '/' + name + '/';
    return std::ranges::none_of(name, [](unsigned char c) { return c < ' ' || c == 127; }) &&
           std::ranges::none_of(std::array{"//", "/./", "/../"},
                                [&](const char* part) { return framed.find(part) != std::string::npos; });
  }

  [[nodiscard]] HttpRequest make_request(const char* method, const std::string& path) const {
    HttpRequest request{method,        endpoint_, {{"User-Agent", "inference-x"}, {"Accept-Encoding", "identity"}},
                        hub_timeout(), {},        {}};
    request.url.target += encode_path(path);
    if (!token_.empty()) request.headers.emplace("Authorization", "Bearer " + token_);
    return request;
  }

  [[nodiscard]] HttpRequest file_request(const char* method, const std::string& commit, const std::string& file) const {
    return make_request(method, fmt::format("{}/resolve/{}/{}", repo_, commit, file));
  }

  // A HEAD stops at a redirect that leaves the hub or describes the file: a CDN's ETag is not the file's hash.
  httplib::Response exchange(HttpRequest request, const std::string& subject) const {
    for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
      httplib::Response response = send(request);
      if (is_success(response.status)) return response;
      if (response.status / 100 != 3) reject(response, request.url, subject);
      const std::optional<Url> next = request.url.follow(response.get_header_value("Location"));
      if (!next) refuse("a redirect that leads nowhere");
      const bool leaves = !next->same_origin(endpoint_);
      if (request.method == "HEAD" && (leaves || response.has_header("X-Linked-Etag"))) return response;
      if (leaves) request.headers.erase("Authorization");
      request.url = *next;
    }
    refuse("too many redirects");
  }

  [[noreturn]] void reject(const httplib::Response& response, const Url& url, const std::string& subject) const {
    const int status = response.status;
    const std::string answer = fmt::format("{} answered {} for {}", url.host, status, subject);
    if (status >= 500 || status == 429 || status == 408) fail<TransientError>("{}; try again later", answer);
    if (response.get_header_value("X-Error-Code") == "GatedRepo")
      fail("{} is gated; accept its terms on its page, and give your token with -hft or HF_TOKEN", repo_);
    if (status == 401 || status == 403 || status == 404)
      fail("{}; check the name, and for a private or gated model give a valid token with -hft or HF_TOKEN", answer);
    fail("{}; check HF_ENDPOINT and the proxy", answer);
  }

  std::string repo_, token_;
  Url endpoint_ = hub_endpoint();
};

}  // namespace ix
