// The few socket calls in which Linux and macOS differ from Windows, and from each other.
#pragma once

#include <arpa/inet.h>
#include <fcntl.h>
#include <netdb.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <string>

namespace ix::socket_api {

using Native = int;
constexpr int kWouldBlock = EWOULDBLOCK, kInterrupted = EINTR, kAddressInUse = EADDRINUSE, kShutWriting = SHUT_WR;
constexpr int kSendFlags = MSG_NOSIGNAL;
// The event for a peer that has closed, even behind unread bytes. 0 where there is none.
#ifdef __linux__
constexpr short kPeerClosed = POLLRDHUP;
constexpr bool kAllowsShadowing = false;
#else
constexpr short kPeerClosed = 0;
constexpr bool kAllowsShadowing = true;
#endif

inline int last_error() { return errno; }
inline std::string describe(int error) { return std::strerror(error); }
inline int poll_one(pollfd& watched, int milliseconds) { return poll(&watched, 1, milliseconds); }
inline void close_socket(Native socket) { close(socket); }
inline void make_nonblocking(Native socket) { fcntl(socket, F_SETFL, fcntl(socket, F_GETFL) | O_NONBLOCK); }

// Unlike SO_REUSEPORT, this lets no second server share the port.
inline void allow_reuse(Native listener) {
  const int on = 1;
  setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
}

inline void raise_descriptor_limit() {
  constexpr rlim_t kEnough = 1024;
  rlimit limit = {};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= kEnough) return;
  limit.rlim_cur = std::min(kEnough, limit.rlim_max);
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace ix::socket_api
