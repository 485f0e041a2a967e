// The few socket calls in which Winsock differs from POSIX. The HTTP library has started it.
#pragma once

#include "runtime/platform/windows/win32.h"
// These need winsock2.h first.
#include <ws2tcpip.h>

namespace ix::socket_api {

using Native = SOCKET;
constexpr int kWouldBlock = WSAEWOULDBLOCK, kInterrupted = WSAEINTR, kAddressInUse = WSAEADDRINUSE;
constexpr int kShutWriting = SD_SEND, kSendFlags = 0;
constexpr short kPeerClosed = 0;  // there is no such event
constexpr bool kAllowsShadowing = true;

inline int last_error() { return WSAGetLastError(); }

// Windows' own texts are whole paragraphs.
inline std::string describe(int error) {
  if (error == WSAEADDRINUSE) return "Address already in use";
  if (error == WSAEADDRNOTAVAIL) return "Cannot assign requested address";
  if (error == WSAEACCES) return "Windows has reserved that port";
  return "Winsock error " + std::to_string(error);
}

inline int poll_one(pollfd& watched, int milliseconds) { return WSAPoll(&watched, 1, milliseconds); }
inline void close_socket(Native socket) { closesocket(socket); }

inline void make_nonblocking(Native socket) {
  u_long on = 1;
  ioctlsocket(socket, FIONBIO, &on);
}

// A port is free as soon as its server ends. SO_REUSEADDR here would let this server take over another's.
inline void allow_reuse(Native /*listener*/) {}

inline void raise_descriptor_limit() {}  // sockets have none

}  // namespace ix::socket_api
