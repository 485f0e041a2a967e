// A client's socket as cpp-httplib reads it, with limits on bytes and time that the library lacks.
#pragma once

#include <httplib.h>
#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>

#include <chrono>
#include <string>

#include "runtime/platform/files.h"

namespace ix {

class Connection : public httplib::Stream {
 public:
  using Clock = std::chrono::steady_clock;

  Connection(int socket, Clock::duration patience) : socket_(socket), patience_(patience) {}

  // What is read from now on may be so long, and must all come within the patience.
  void allow(size_t bytes) { budget_ = bytes, deadline_ = Clock::now() + patience_; }
  [[nodiscard]] bool is_late() const { return Clock::now() >= deadline_; }
  [[nodiscard]] bool has_input(Clock::duration wait) const {
    return is_readable() || await(POLLIN, Clock::now() + wait);
  }
  [[nodiscard]] bool has_left() const { return await(POLLRDHUP, Clock::now()); }

  // Closing with unread input resets the connection, and the client then loses the reply.
  void linger(Clock::duration most) {
    shutdown(socket(), SHUT_WR);
    const Clock::time_point end = Clock::now() + most;
    while (Clock::now() < end && await(POLLIN, end) && recv(socket(), buffer_, sizeof buffer_, 0) > 0) {
    }
  }

  // The library refuses a header of over 8 KiB, such as a long cookie, and a system's compiled copy cannot be told
  // otherwise. So from here to the head's end, long headers are kept from it, to be added to the request afterwards.
  void start_head() {
    head_ = Head::RequestLine;
    line_.clear();
    long_headers.clear();
  }

  httplib::Headers long_headers;

  ssize_t read(char* out, size_t size) override {
    while (line_.empty() && head_ != Head::Ended) read_head_line();
    if (line_.empty()) return receive(out, size);
    size = line_.copy(out, size, line_read_);
    line_read_ += size;
    if (line_read_ == line_.size()) line_.clear();
    return static_cast<ssize_t>(size);
  }

  ssize_t write(const char* data, size_t size) override {
    for (const Clock::time_point end = Clock::now() + patience_;;) {
      const ssize_t sent = ::send(socket(), data, size, MSG_NOSIGNAL | MSG_DONTWAIT);
      if (sent >= 0 || errno != EAGAIN || !await(POLLOUT, end)) return sent;
    }
  }

  void get_remote_ip_and_port(std::string& ip, int& /*port*/) const override {
    sockaddr_storage address = {};
    socklen_t size = sizeof address;
    char name[NI_MAXHOST] = "";
    if (auto* peer = reinterpret_cast<sockaddr*>(&address); getpeername(socket(), peer, &size) == 0)
      getnameinfo(peer, size, name, sizeof name, nullptr, 0, NI_NUMERICHOST);
    ip = name;
  }

  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  [[nodiscard]] socket_t socket() const override { return socket_.get(); }
  [[nodiscard]] bool is_readable() const override { return !unread_.empty(); }

  // Debian 13's release requires the first of these, and later ones the others.
  // NOLINTBEGIN(modernize-use-override)
  [[nodiscard]] bool is_writable() const { return true; }
  [[nodiscard]] bool wait_readable() const { return true; }
  [[nodiscard]] bool wait_writable() const { return true; }
  [[nodiscard]] time_t duration() const { return 0; }
  // NOLINTEND(modernize-use-override)

 private:
  enum class Head { RequestLine, Headers, Ended };

  void read_head_line() {
    constexpr size_t kLongLine = 4096;
    constexpr const char* kBlanks = " \t\r\n";
    line_read_ = 0;
    for (char byte = 0; byte != '\n' && receive(&byte, 1) == 1;) line_ += byte;
    const bool is_whole = line_.ends_with("\r\n");
    const size_t colon = line_.find(':'), start = line_.find_first_not_of(kBlanks, colon + 1);
    const bool is_header = head_ == Head::Headers && colon < line_.find_first_of(kBlanks) && start < line_.size();
    head_ = is_whole && line_.size() > 2 ? Head::Headers : Head::Ended;
    if (!is_whole || !is_header || line_.size() < kLongLine) return;
    long_headers.emplace(line_.substr(0, colon), line_.substr(start, line_.find_last_not_of(kBlanks) + 1 - start));
    line_.clear();
  }

  ssize_t receive(char* out, size_t size) {
    if (unread_.empty()) {
      const ssize_t got =
          budget_ > 0 && !is_late() && await(POLLIN, deadline_) ? recv(socket(), buffer_, sizeof buffer_, 0) : -1;
      if (got <= 0) return got;
      unread_ = {buffer_, static_cast<size_t>(got)};
    }
    if (budget_ == 0) return -1;
    size = unread_.copy(out, std::min(size, budget_));
    unread_.remove_prefix(size);
    budget_ -= size;
    return static_cast<ssize_t>(size);
  }

  [[nodiscard]] bool await(short events, Clock::time_point end) const {
    for (pollfd watched = {socket(), events, 0};;) {
      const auto left = std::chrono::ceil<std::chrono::milliseconds>(end - Clock::now()).count();
      const int ready = poll(&watched, 1, static_cast<int>(std::max<int64_t>(left, 0)));
      if (ready >= 0 || errno != EINTR) return ready > 0;
    }
  }

  FileDescriptor socket_;
  const Clock::duration patience_;
  Clock::time_point deadline_;
  size_t budget_ = 0;
  char buffer_[1 << 14];
  std::string_view unread_;
  Head head_ = Head::Ended;
  std::string line_;  // of the head, until the library has read it all
  size_t line_read_ = 0;
};

}  // namespace ix
