// TCP sockets and IP addresses, for the HTTP server.
#pragma once

#include <arpa/inet.h>
#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <chrono>
#include <string>

#include "runtime/platform/files.h"

namespace ix {

// Whether `text` is an address in 127.0.0.0/8, in any form that the resolver accepts, such as 127.1.
inline bool is_ipv4_loopback(const std::string& text) {
  in_addr address = {};
  return inet_aton(text.c_str(), &address) != 0 && ntohl(address.s_addr) >> 24 == 127;
}

// SO_REUSEADDR lets a restarted server bind its port at once. Unlike SO_REUSEPORT, it lets no second server share it.
inline void allow_address_reuse(int listener) {
  const int on = 1;
  setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
}

inline void maximize_listen_backlog(int listener) { listen(listener, SOMAXCONN); }

// A connected socket, which it owns.
class Socket {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Socket(int descriptor) : descriptor_(descriptor) {}

  [[nodiscard]] int descriptor() const { return descriptor_.get(); }
  [[nodiscard]] bool wait_readable(Clock::time_point deadline) const { return wait_for(POLLIN, deadline); }
  [[nodiscard]] bool peer_has_closed() const { return wait_for(POLLRDHUP, Clock::now()); }

  // Returns the number of bytes read, 0 at the end of the stream, or -1 on an error or at the deadline.
  ptrdiff_t receive(char* out, size_t size, Clock::time_point deadline) {
    return wait_readable(deadline) ? recv(descriptor(), out, size, 0) : -1;
  }

  // Returns the number of bytes written, or -1 on an error or at the deadline. It never raises SIGPIPE.
  ptrdiff_t send(const char* data, size_t size, Clock::time_point deadline) {
    while (true) {
      const ssize_t sent = ::send(descriptor(), data, size, MSG_NOSIGNAL | MSG_DONTWAIT);
      if (sent >= 0 || errno != EAGAIN || !wait_for(POLLOUT, deadline)) return sent;
    }
  }

  void shut_down_writing() { shutdown(descriptor(), SHUT_WR); }

  // In numeric form. Empty if it is unknown.
  [[nodiscard]] std::string peer_address() const {
    sockaddr_storage address = {};
    socklen_t size = sizeof address;
    auto* peer = reinterpret_cast<sockaddr*>(&address);
    char name[NI_MAXHOST] = "";
    if (getpeername(descriptor(), peer, &size) == 0)
      getnameinfo(peer, size, name, sizeof name, nullptr, 0, NI_NUMERICHOST);
    return name;
  }

 private:
  [[nodiscard]] bool wait_for(short events, Clock::time_point deadline) const {
    pollfd watched = {descriptor(), events, 0};
    while (true) {
      const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
      const int ready = poll(&watched, 1, static_cast<int>(std::max<int64_t>(left, 0)));
      if (ready >= 0 || errno != EINTR) return ready > 0;
    }
  }

  FileDescriptor descriptor_;
};

}  // namespace ix
