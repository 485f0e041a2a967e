// What differs between releases of cpp-httplib, for a client that must pass signed addresses on untouched.
#pragma once

#include <httplib.h>
#include <openssl/bio.h>
#include <openssl/ssl.h>

#include <memory>
#include <string>
#include <string_view>
#include <type_traits>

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
class EscapingClient : public Base {
 public:
  using Base::Base;

 private:
  bool process_socket(const typename Base::Socket& socket, std::function<bool(Stream&)> callback) override {
    EscapingStream<Stream> stream(socket.sock, socket.ssl);
    return callback(stream);
  }
};

template <class Base>
std::unique_ptr<httplib::ClientImpl> make_verbatim_client(const std::string& host, int port) {
  constexpr bool kDecodesLocation = std::string_view(CPPHTTPLIB_VERSION) < "0.14";
  auto client = std::make_unique<std::conditional_t<kDecodesLocation, EscapingClient<Base>, Base>>(host, port);
  if constexpr (requires { client->set_path_encode(false); }) {
    client->set_path_encode(false);
  } else {
    client->set_url_encode(false);
  }
  return client;
}

}  // namespace ix::compat
