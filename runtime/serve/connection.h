// A client's socket as a cpp-httplib stream, with the limits on bytes and time that the library lacks.
#pragma once

#include <httplib.h>

#include <chrono>
#include <string>

#include "runtime/platform/sockets.h"

namespace ix {

class Connection : public httplib::Stream {
 public:
  using Clock = Socket::Clock;

  Connection(socket_t socket, Clock::duration timeout) : socket_(socket), timeout_(timeout) {}

  // From here on, at most `bytes` may be read, and they must all arrive within the timeout.
  void allow(size_t bytes) {
    budget_ = bytes;
    deadline_ = Clock::now() + timeout_;
  }
  [[nodiscard]] bool is_late() const { return Clock::now() >= deadline_; }
  [[nodiscard]] bool has_input(Clock::duration wait) const {
    return is_readable() || socket_.wait_readable(Clock::now() + wait);
  }
  [[nodiscard]] bool has_left() const { return socket_.peer_has_closed(); }

  // Discards input for a while. Closing with unread input resets the connection, and the client then loses the reply.
  void linger(Clock::duration timeout) {
    socket_.shut_down_writing();
    const Clock::time_point end = Clock::now() + timeout;
    while (Clock::now() < end && socket_.receive(buffer_, sizeof buffer_, end) > 0) continue;
  }

  // The library refuses a header of over 8 KiB, such as a long cookie, and a system's compiled copy cannot be told
  // otherwise. So until the request's head ends, long headers go to `long_headers`, for the caller to add afterwards.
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

  ssize_t write(const char* data, size_t size) override { return socket_.send(data, size, Clock::now() + timeout_); }

  void get_remote_ip_and_port(std::string& ip, int& /*port*/) const override { ip = socket_.peer_address(); }
  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  [[nodiscard]] socket_t socket() const override { return static_cast<socket_t>(socket_.handle()); }
  [[nodiscard]] bool is_readable() const override { return !unread_.empty(); }

  // Debian 13's release of the library requires the first of these, and later releases the others, so none of them
  // can be marked override.
#ifdef __clang__
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Winconsistent-missing-override"
#endif
  // NOLINTBEGIN(modernize-use-override)
  [[nodiscard]] bool is_writable() const { return true; }
  [[nodiscard]] bool wait_readable() const { return true; }
  [[nodiscard]] bool wait_writable() const { return true; }
  [[nodiscard]] time_t duration() const { return 0; }
  // NOLINTEND(modernize-use-override)
#ifdef __clang__
#pragma clang diagnostic pop
#endif

 private:
  enum class Head { RequestLine, Headers, Ended };

  // Leaves the next line in `line_`, unless it is a long header.
  void read_head_line() {
    constexpr size_t kLongLine = 4096;
    constexpr const char* kBlanks = " \t\r\n";
    line_read_ = 0;
    for (char byte = 0; byte != '\n' && receive(&byte, 1) == 1;) line_ += byte;
    const bool is_whole = line_.ends_with("\r\n");
    const size_t colon = line_.find(':');
    const size_t start = line_.find_first_not_of(kBlanks, colon + 1);
    const bool is_header = head_ == Head::Headers && colon < line_.find_first_of(kBlanks) && start < line_.size();
    head_ = is_whole && line_.size() > 2 ? Head::Headers : Head::Ended;
    if (!is_whole || !is_header || line_.size() < kLongLine) return;
    long_headers.emplace(line_.substr(0, colon), line_.substr(start, line_.find_last_not_of(kBlanks) + 1 - start));
    line_.clear();
  }

  // A buffered read that fails once the budget or the time is spent.
  ssize_t receive(char* out, size_t size) {
    if (budget_ == 0) return -1;
    if (unread_.empty()) {
      if (is_late()) return -1;
      const ssize_t got = socket_.receive(buffer_, sizeof buffer_, deadline_);
      if (got <= 0) return got;
      unread_ = {buffer_, static_cast<size_t>(got)};
    }
    size = unread_.copy(out, std::min(size, budget_));
    unread_.remove_prefix(size);
    budget_ -= size;
    return static_cast<ssize_t>(size);
  }

  Socket socket_;
  const Clock::duration timeout_;
  Clock::time_point deadline_;
  size_t budget_ = 0;  // the bytes that may still be read
  char buffer_[1 << 14];
  std::string_view unread_;  // a part of buffer_
  Head head_ = Head::Ended;
  std::string line_;  // a line of the head, until the library has read it all
  size_t line_read_ = 0;
};

}  // namespace ix
