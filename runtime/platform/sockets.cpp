#include "runtime/platform/sockets.h"

#include <algorithm>
#include <climits>
#include <memory>

#ifdef _WIN32
#include "runtime/platform/windows/socket_api.h"
#else
#include "runtime/platform/posix/socket_api.h"
#endif

namespace ix {
namespace {

socket_api::Native native(SocketHandle handle) { return static_cast<socket_api::Native>(handle); }

int at_most_int(size_t size) { return static_cast<int>(std::min<size_t>(size, INT_MAX)); }

// Also true after an error or a hang-up, which the next call then reports.
bool wait_for(SocketHandle socket, short events, Socket::Clock::time_point deadline) {
  pollfd watched = {native(socket), events, 0};
  while (true) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Socket::Clock::now()).count();
    const int ready = socket_api::poll_one(watched, static_cast<int>(std::clamp<int64_t>(left, 0, INT_MAX)));
    if (ready >= 0 || socket_api::last_error() != socket_api::kInterrupted) return ready > 0;
  }
}

bool would_block(ptrdiff_t outcome) { return outcome < 0 && socket_api::last_error() == socket_api::kWouldBlock; }

using Address = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

// No host means all of this machine's addresses. Null if there is no such address.
Address resolve(const char* host, int port, int family = AF_UNSPEC) {
  addrinfo wanted = {};
  wanted.ai_flags = AI_PASSIVE;
  wanted.ai_family = family;
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  return {getaddrinfo(host, std::to_string(port).c_str(), &wanted, &found) == 0 ? found : nullptr, freeaddrinfo};
}

// 0 if it can be bound. Nothing listens there meanwhile, so no firewall asks the user.
int error_of_binding(const addrinfo& address) {
  const socket_api::Native probe = socket(address.ai_family, SOCK_STREAM, 0);
  if (probe == socket_api::Native(-1)) return socket_api::last_error();
  socket_api::allow_reuse(probe);
  const bool is_bound = bind(probe, address.ai_addr, static_cast<socklen_t>(address.ai_addrlen)) == 0;
  const int error = is_bound ? 0 : socket_api::last_error();
  socket_api::close_socket(probe);
  return error;
}

}  // namespace

bool is_ipv4_loopback(const std::string& text) { return ntohl(inet_addr(text.c_str())) >> 24 == 127; }

void allow_address_reuse(SocketHandle listener) { socket_api::allow_reuse(native(listener)); }

void maximize_listen_backlog(SocketHandle listener) { listen(native(listener), SOMAXCONN); }

bool would_shadow_a_server(const std::string& host, int port) {
  if (!socket_api::kAllowsShadowing) return false;
  const Address own = resolve(host.c_str(), port);
  const Address all = own ? resolve(nullptr, port, own->ai_family) : Address(nullptr, freeaddrinfo);
  return all && error_of_binding(*all) == socket_api::kAddressInUse;
}

BindFailure why_cannot_bind(const std::string& host, int port) {
  const Address address = resolve(host.c_str(), port);
  if (!address) return {"no such address"};
  const int error = error_of_binding(*address);
  const bool is_in_use = error == 0 || error == socket_api::kAddressInUse;  // or it was a moment ago
  return {socket_api::describe(is_in_use ? socket_api::kAddressInUse : error), is_in_use};
}

void allow_many_connections() { socket_api::raise_descriptor_limit(); }

Socket::Socket(SocketHandle handle) : handle_(handle) { socket_api::make_nonblocking(native(handle_)); }

Socket::~Socket() { socket_api::close_socket(native(handle_)); }

bool Socket::wait_readable(Clock::time_point deadline) const { return wait_for(handle_, POLLIN, deadline); }

bool Socket::peer_has_closed() const {
  if (socket_api::kPeerClosed != 0) return wait_for(handle_, socket_api::kPeerClosed, Clock::now());
  char byte = 0;
  const ptrdiff_t got = recv(native(handle_), &byte, 1, MSG_PEEK);
  return got <= 0 && !would_block(got);
}

ptrdiff_t Socket::receive(char* out, size_t size, Clock::time_point deadline) const {
  while (true) {
    const ptrdiff_t got = recv(native(handle_), out, at_most_int(size), 0);
    if (!would_block(got) || !wait_readable(deadline)) return got;
  }
}

ptrdiff_t Socket::send(const char* data, size_t size, Clock::time_point deadline) const {
  while (true) {
    const ptrdiff_t sent = ::send(native(handle_), data, at_most_int(size), socket_api::kSendFlags);
    if (!would_block(sent) || !wait_for(handle_, POLLOUT, deadline)) return sent;
  }
}

void Socket::shut_down_writing() const { shutdown(native(handle_), socket_api::kShutWriting); }

std::string Socket::peer_address() const {
  sockaddr_storage address = {};
  socklen_t size = sizeof address;
  auto* peer = reinterpret_cast<sockaddr*>(&address);
  char name[NI_MAXHOST] = "";
  if (getpeername(native(handle_), peer, &size) == 0)
    getnameinfo(peer, size, name, sizeof name, nullptr, 0, NI_NUMERICHOST);
  return name;
}

}  // namespace ix
