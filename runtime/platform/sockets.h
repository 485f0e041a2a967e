// TCP sockets and IP addresses, for the HTTP server.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>

namespace ix {

using SocketHandle = uintptr_t;  // wide enough for every system's

// Whether `text` is an address in 127.0.0.0/8, in any form that the resolver accepts, such as 127.1.
bool is_ipv4_loopback(const std::string& text);

// Lets a restarted server bind its port at once, but no second server share it.
void allow_address_reuse(SocketHandle listener);
void maximize_listen_backlog(SocketHandle listener);

// Where a server listens on all addresses, Windows and macOS let another bind one of them, and take its clients.
bool would_shadow_a_server(const std::string& host, int port);

struct BindFailure {
  std::string reason;
  bool is_in_use = false;
};
// Tries again, since an HTTP library keeps no error code.
BindFailure why_cannot_bind(const std::string& host, int port);

// As far as the system allows. macOS starts a process with fewer descriptors than a server has connections.
void allow_many_connections();

// A connected socket, which it owns.
class Socket {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Socket(SocketHandle handle);
  Socket(const Socket&) = delete;
  ~Socket();

  [[nodiscard]] SocketHandle handle() const { return handle_; }
  [[nodiscard]] bool wait_readable(Clock::time_point deadline) const;
  [[nodiscard]] bool peer_has_closed() const;

  // Returns the number of bytes read, 0 at the end of the stream, or -1 on an error or at the deadline.
  ptrdiff_t receive(char* out, size_t size, Clock::time_point deadline) const;
  // Returns the number of bytes written, or -1 on an error or at the deadline. It never raises SIGPIPE.
  ptrdiff_t send(const char* data, size_t size, Clock::time_point deadline) const;
  void shut_down_writing() const;

  // In numeric form. Empty if it is unknown.
  [[nodiscard]] std::string peer_address() const;

 private:
  SocketHandle handle_;
};

}  // namespace ix
