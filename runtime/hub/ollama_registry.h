// Ollama's registry, which speaks the part of Docker's protocol that pulling needs: a manifest, and blobs by their
// digest.
#pragma once

#include "runtime/hub/hub_environment.h"
#include "runtime/hub/ollama_name.h"
#include "runtime/hub/remote_file.h"

namespace ix {

struct NotInRegistry : Error {
  using Error::Error;
};

class OllamaRegistry {
 public:
  explicit OllamaRegistry(OllamaName name) : name_(std::move(name)) {}

  [[nodiscard]] std::string manifest() const {
    constexpr size_t kMaxBytes = 1 << 20;
    HttpRequest request = make_request("manifests/" + name_.tag);
    request.headers["Accept"] = "application/vnd.docker.distribution.manifest.v2+json";
    std::string text;
    request.on_body = [&](std::string_view piece) {
      text += piece;
      if (text.size() > kMaxBytes) fail_bad_response("an endless manifest");
      return true;
    };
    send(request);
    if (!trimmed(text).starts_with('{')) fail_bad_response("a page that is not a manifest");
    return text;
  }

  // `hash` is a SHA-256 in hex. The result must not outlive this.
  [[nodiscard]] RemoteFile blob(const std::string& hash) const {
    HttpRequest request = make_request("blobs/");
    request.url.text += "sha256:" + hash;
    return {"sha256:" + hash, name_.text(), std::move(request), [this](HttpRequest each) { send(std::move(each)); },
            [this](const std::string& what) { fail_bad_response(what); }};
  }

 private:
  static constexpr const char* kVariable = "IX_OLLAMA_REGISTRY";

  static Url endpoint() {
    const std::optional<Url> url =
        Url::parse(environment({kVariable}).value_or(fmt::format("https://{}", OllamaName::kHost)));
    if (!url) fail("{} is not an http or https address; correct or unset it", kVariable);
    return *url;
  }

  [[nodiscard]] HttpRequest make_request(const std::string& path) const {
    HttpRequest request;
    request.url = endpoint_.join(fmt::format("v2/{}/{}/{}", name_.owner, name_.model, path));
    request.headers = {{"User-Agent", "inference-x"}, {"Accept-Encoding", "identity"}};
    request.timeout = hub_timeout();
    request.address_variable = kVariable;
    return request;
  }

  // A blob is served from another host, by a signed address.
  void send(HttpRequest request) const {
    constexpr int kMaxRedirects = 10;
    for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
      const HttpResponse response = client_.send(request);
      if (response.is_success()) return;
      if (!response.is_redirect()) fail_with_status(response.status, request.url);
      const std::optional<Url> next = Url::parse(response.header("Location"), &request.url);
      // A manifest has no digest to check, so it must not come in the clear.
      if (!next || (next->scheme == "http" && endpoint_.scheme == "https"))
        fail_bad_response("a redirect that cannot be followed");
      request.url = *next;
    }
    fail_bad_response("too many redirects");
  }

  [[noreturn]] void fail_with_status(long status, const Url& url) const {
    const std::string answer = fmt::format("{} answered {} for {}", url.host, status, name_.text());
    if (status >= 500 || status == 429 || status == 408 || !url.same_origin(endpoint_))
      fail<TransientError>("{}; try again later", answer);
    if (status == 404)
      fail<NotInRegistry>("Ollama's registry has no model {}; check its name and its tag", name_.text());
    fail("{}; a private model must be pulled with Ollama, and then runs here", answer);
  }

  [[noreturn]] void fail_bad_response(const std::string& what) const {
    fail("{} sent {}; check {} and the network, or try again later", endpoint_.host, what, kVariable);
  }

  OllamaName name_;
  Url endpoint_ = endpoint();
  mutable HttpClient client_;  // only its open connections change
};

}  // namespace ix
