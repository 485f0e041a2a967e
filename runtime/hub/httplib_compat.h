// Cures for cpp-httplib's client, in old releases such as Debian 12's and in new ones. A client serves one request.
#pragma once

#include <fmt/format.h>
#include <httplib.h>
#include <openssl/bio.h>
#include <openssl/ssl.h>

#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "runtime/hub/url.h"

namespace ix::compat {

// Old releases percent-decode every header, Location too, and that cannot be undone. This stream hands them
// each % of a response's head as %25. It is a template so that newer releases, whose Stream differs, never compile it.
template <class Stream>
class EscapingStream : public Stream {
 public:
  EscapingStream(socket_t socket, SSL* ssl)
      : socket_(socket), ssl_(ssl), plain_(BIO_new_socket(socket, BIO_NOCLOSE), BIO_free) {}

  ssize_t read(char* out, size_t size) override {
    if (head_end_ == "\r\n\r\n") return receive(out, size);
    if (!pending_.empty()) {
      *out = pending_.front();
      pending_.remove_prefix(1);
      return 1;
    }
    if (++head_bytes_ > kMaxHeadBytes || receive(out, 1) != 1) return -1;
    if (*out == '%') pending_ = "25";
    head_end_ = head_end_.substr(1) + *out;
    return 1;
  }

  ssize_t write(const char* data, size_t size) override {
    return ssl_ != nullptr ? SSL_write(ssl_, data, int(size)) : BIO_write(plain_.get(), data, int(size));
  }

  // The socket blocks, with the timeouts that the library has set on it.
  [[nodiscard]] bool is_readable() const override { return true; }
  [[nodiscard]] bool is_writable() const override { return true; }
  void get_remote_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  [[nodiscard]] socket_t socket() const override { return socket_; }

 private:
  static constexpr size_t kMaxHeadBytes = 1 << 16;

  ssize_t receive(char* out, size_t size) {
    return ssl_ != nullptr ? SSL_read(ssl_, out, int(size)) : BIO_read(plain_.get(), out, int(size));
  }

  socket_t socket_;
  SSL* ssl_;
  std::unique_ptr<BIO, decltype(&BIO_free)> plain_;
  std::string head_end_ = "....";
  std::string_view pending_;
  size_t head_bytes_ = 0;
};

template <class Base, class Stream = httplib::Stream>
class MendedClient : public Base {
 public:
  using Base::Base;

 private:
  bool process_socket(const typename Base::Socket& socket, std::function<bool(Stream&)> callback) override {
    EscapingStream<Stream> stream(socket.sock, socket.ssl);
    return callback(stream);
  }

  // Their own tunnel deadlocks when the proxy's answer closes the connection or is HTTP/1.0, and it sends the proxy's
  // password on to the server. So this opens the tunnel, and then hides the proxy from the library.
  bool create_and_connect_socket(typename Base::Socket& socket, httplib::Error& error) override {
    // NOLINTNEXTLINE(bugprone-parent-virtual-call): SSLClient's is private, and only calls this one
    if (!this->httplib::ClientImpl::create_and_connect_socket(socket, error)) return false;
    if (!std::is_same_v<Base, httplib::SSLClient> || std::exchange(this->proxy_host_, "").empty()) return true;
    std::string request = fmt::format("CONNECT {0}:{1} HTTP/1.1\r\nHost: {0}:{1}\r\n", this->host_, this->port_);
    if (const std::string user = std::exchange(this->proxy_basic_auth_username_, ""); !user.empty()) {
      const auto [name, value] =
          httplib::make_basic_authentication_header(user, this->proxy_basic_auth_password_, true);
      request += fmt::format("{}: {}\r\n", name, value);
    }
    request += "\r\n";
    EscapingStream<Stream> stream(socket.sock, nullptr);
    stream.write(request.data(), request.size());
    std::string answer;
    for (char c = 0; !answer.ends_with("\r\n\r\n") && stream.read(&c, 1) == 1;) answer += c;
    if (answer.starts_with("HTTP/1.0 200") || answer.starts_with("HTTP/1.1 200")) return true;
    error = httplib::Error::Connection;
    return false;
  }
};

// New releases decode a query and encode it again, and they too send the proxy's password through the tunnel.
// The request line is still in their buffer when the headers are due.
inline ssize_t rewrite_head(httplib::Stream& stream, const httplib::Headers& headers, const Url& url) {
  auto& buffer = dynamic_cast<httplib::detail::BufferStream&>(stream);
  std::string head = buffer.get_buffer();
  if (const size_t query = head.find('?'); query != std::string::npos)
    head = head.substr(0, query) + url.target.substr(url.target.find('?')) + " HTTP/1.1\r\n";
  const bool is_for_proxy = !url.secure || head.starts_with("CONNECT");
  for (const auto& [name, value] : headers)
    if (is_for_proxy || name != "Proxy-Authorization") head += fmt::format("{}: {}\r\n", name, value);
  buffer = {};
  return stream.write(head + "\r\n");
}

// It sends `url`'s target, and reports a Location, byte for byte.
template <class Base>
std::unique_ptr<httplib::ClientImpl> make_verbatim_client(const Url& url) {
  constexpr bool kIsOld = std::string_view(CPPHTTPLIB_VERSION) < "0.14";
  auto client = std::make_unique<std::conditional_t<kIsOld, MendedClient<Base>, Base>>(url.host, url.port);
  if constexpr (requires { client->set_path_encode(false); }) {
    client->set_path_encode(false);
  } else {
    client->set_url_encode(false);
  }
  if constexpr (!kIsOld)
    client->set_header_writer([url](auto& stream, auto& headers) { return rewrite_head(stream, headers, url); });
  return client;
}

}  // namespace ix::compat
