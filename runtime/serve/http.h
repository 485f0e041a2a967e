// cpp-httplib's server, with a thread for each connection and limits on what a client may send.
#pragma once

#include <atomic>
#include <functional>
#include <string>
#include <thread>

#include "runtime/platform/memory_reserve.h"
#include "runtime/platform/threads.h"
#include "runtime/serve/api_error.h"
#include "runtime/serve/connection.h"
#include "runtime/serve/request_budget.h"

namespace ix {

// One request and its reply.
class HttpCall {
 public:
  using Send = std::function<bool(std::string_view)>;  // false once the client is gone
  static constexpr size_t kMostHeadBytes = 64 << 10, kMostBodyBytes = 32 << 20;

  std::string method, path, client, note;  // the note is for the log
  int status = 0;
  const Connection::Clock::time_point started = Connection::Clock::now();

  std::string key_digest;       // of the client's API key, if the server has any
  RequestBudget::Lease memory;  // held until the reply is sent

  HttpCall(Connection& connection, RequestBudget& budget) : memory(budget), connection_(connection) {}

  [[nodiscard]] std::string header(const std::string& name) const { return request_->get_header_value(name); }
  [[nodiscard]] bool client_has_left() const { return connection_.has_left(); }
  void set_header(const std::string& name, const std::string& value) { response_->set_header(name, value); }

  // 0 for a body that comes in chunks.
  [[nodiscard]] size_t announced_body_bytes() const {
    const uint64_t bytes = std::strtoull(header("Content-Length").c_str(), nullptr, 10);
    check_body_size(bytes);
    return bytes;
  }

  // It is an error for the body to outgrow the request's memory, of which each byte takes `cost`.
  std::string read_body(size_t cost) {
    if (const std::string coding = header("Content-Encoding"); !coding.empty() && coding != "identity")
      throw ApiError(415, "the body is compressed; send it as it is");
    std::string body;
    body.reserve(announced_body_bytes());
    connection_.allow(2 * kMostBodyBytes);  // chunks have overhead
    const auto append = [&](const char* data, size_t size) {
      const size_t total = body.size() + size;
      check_body_size(total);
      if (total * cost > memory.bytes()) memory.admit(total * cost);
      body.append(data, size);
      return true;
    };
    if (body_unread_) body_unread_ = !(*reader_)(append);
    if (body_unread_)
      throw ApiError(connection_.is_late() ? 408 : 400, "the body did not arrive whole and in time; send it again");
    return body;
  }

  void reply(int code, const std::string& type, std::string body) {
    response_->status = status = code;
    response_->set_content(std::move(body), type);
  }
  void reply(const Json& body) { reply(200, "application/json", json_text(body)); }
  void reply(const ApiError& error) { reply(error.status, "application/json", json_text(error.body())); }

  // `produce` runs once the head is sent. If it throws, the connection closes.
  void reply_with_events(std::function<void(const Send&)> produce) {
    response_->status = status = 200;
    set_header("Cache-Control", "no-cache");
    set_header("X-Accel-Buffering", "no");
    const auto provider = [produce = std::move(produce)](size_t /*offset*/, httplib::DataSink& sink) {
      produce([&](std::string_view text) { return text.empty() || sink.write(text.data(), text.size()); });
      sink.done();
      return true;
    };
    if (request_->version == "HTTP/1.0") return response_->set_content_provider("text/event-stream", provider);
    response_->set_chunked_content_provider("text/event-stream", provider);
  }

 private:
  friend class HttpServer;

  static void check_body_size(uint64_t bytes) {
    if (bytes > kMostBodyBytes)
      throw ApiError(413, fmt::format("the body is larger than {} MiB; send less", kMostBodyBytes >> 20));
  }

  Connection& connection_;
  const httplib::Request* request_ = nullptr;
  httplib::Response* response_ = nullptr;
  const httplib::ContentReader* reader_ = nullptr;
  bool body_unread_ = true;
};

class HttpServer : private httplib::Server {
 public:
  using Handle = std::function<void(HttpCall&)>;
  static constexpr int kMostConnections = 512;

  // Binds at once, so that a port in use is found before a model is loaded. Port 0 is any that is free.
  HttpServer(const std::string& host, int port, std::chrono::seconds patience) : patience_(patience) {
    set_tcp_nodelay(true);
    set_keep_alive_timeout(patience.count());
    set_keep_alive_max_count(1 << 30);
    set_socket_options([](socket_t socket) {  // the library's SO_REUSEPORT lets two servers share a port
      const int on = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    });
    errno = 0;
    port_ = port == 0 ? bind_to_any_port(host) : bind_to_port(host, port) ? port : -1;
    if (port_ < 0)
      fail("cannot listen on {} port {}: {}; choose another --host or --port", host, port,
           errno != 0 ? std::strerror(errno) : "no such address");
    ::listen(svr_sock_, SOMAXCONN);  // the library's backlog is 5
  }

  [[nodiscard]] int port() const { return port_; }
  [[nodiscard]] int active_calls() const { return active_calls_; }

  // Returns after stop(). `finished` hears of every request, even of one that was too malformed for `handle`.
  void run(RequestBudget& budget, Handle handle, Handle finished) {
    MemoryReserve::entitle_this_thread();
    budget_ = &budget;
    handle_ = std::move(handle), finished_ = std::move(finished);
    new_task_queue = [this] { return new ThreadEach(connections_); };
    // Only a route can read a body, so all posts go to one. Its pattern never meets a client's path.
    Post("/",
         [this](const httplib::Request& request, httplib::Response& response, const httplib::ContentReader& reader) {
           call_->reader_ = &reader;
           dispatch(request, response);
         });
    set_pre_routing_handler([this](const httplib::Request& request, httplib::Response& response) {
      if (request.method == "POST") return HandlerResponse::Unhandled;
      dispatch(request, response);
      return HandlerResponse::Handled;
    });
    set_error_handler(Handler([](const httplib::Request& /*request*/, httplib::Response& response) {
      if (call_->status != 0) return;
      call_->response_ = &response;
      call_->reply(ApiError(call_->connection_.is_late() ? 408 : response.status,
                            "the request's head is malformed, too long or too slow"));
    }));
    // What is left of a request could not be told from the next one.
    set_post_routing_handler([](const httplib::Request& /*request*/, httplib::Response& response) {
      if (!call_->body_unread_ || response.has_header("Connection")) return;
      response.headers.erase("Keep-Alive");
      response.set_header("Connection", "close");
    });
    if (!stopping_) listen_after_bind();
  }

  // Any thread may call it, and again until run() has returned.
  void stop() {
    stopping_ = true;
    if (is_running() && svr_sock_ != INVALID_SOCKET) httplib::Server::stop();
  }

 private:
  // A stream holds its thread for as long as it lasts, so a pool would leave other clients waiting.
  struct ThreadEach : httplib::TaskQueue {
    std::atomic<int>& count;

    explicit ThreadEach(std::atomic<int>& connections) : count(connections) {}

    // After false, the library closes the socket.
    bool enqueue(std::function<void()> serve) override try {
      const std::function<void()> serve_and_leave = [serve, &threads = count] {
        serve();
        --threads;
      };
      std::function<void()> copy = serve_and_leave;
      if (++count > kMostConnections || !run_detached(std::move(copy))) {
        refusing_ = true;
        serve_and_leave();
      }
      return true;
    } catch (const std::bad_alloc&) {
      return false;
    }

    void shutdown() override {
      while (count > 0) std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
  };

  // Makes a call the thread's own, and counts it, however it ends.
  struct ActiveCall {
    std::atomic<int>& count;

    ActiveCall(HttpCall& call, std::atomic<int>& calls) : count(calls) {
      call_ = &call;
      ++count;
    }
    ActiveCall(const ActiveCall&) = delete;
    ~ActiveCall() {
      call_ = nullptr;
      --count;
    }
  };

  // A failure that no reply can report, such as a lack of memory for one, ends only this connection.
  bool process_and_close_socket(socket_t socket) override try {
    Connection connection(socket, patience_);
    if (refusing_) {
      refuse(connection);
      return true;
    }
    while (await_request(connection) && serve_request(connection)) {
    }
    return true;
  } catch (const std::exception&) {
    return false;
  }

  // On the thread that accepts, which cannot wait long.
  static void refuse(Connection& connection) {
    const std::string body = json_text(ApiError(429, "the server has too many connections; try again later").body());
    const std::string reply = fmt::format(
        "HTTP/1.1 429 Too Many Requests\r\nRetry-After: 1\r\nConnection: close\r\nContent-Type: application/json\r\n"
        "Content-Length: {}\r\n\r\n{}",
        body.size(), body);
    connection.write(reply.data(), reply.size());
    connection.linger(std::chrono::milliseconds(20));
  }

  // False if the connection is to close.
  bool serve_request(Connection& connection) {
    MemoryReserve::fill();
    HttpCall call(connection, *budget_);
    bool is_open = false, was_closed = false;
    {
      const ActiveCall active(call, active_calls_);
      connection.allow(HttpCall::kMostHeadBytes);
      connection.start_head();
      is_open = process(connection, was_closed);
      if (call.status != 0) finished_(call);
    }
    call.memory.resize(0);
    if (call.status != 0 && call.body_unread_) connection.linger(std::chrono::seconds(2));
    return is_open && !was_closed && !call.body_unread_;
  }

  bool await_request(Connection& connection) const {
    for (connection.allow(0); !stopping_ && !connection.is_late();)
      if (connection.has_input(std::chrono::milliseconds(250))) return true;
    return false;
  }

  bool process(Connection& connection, bool& closed) {
    int port = 0;
    connection.get_remote_ip_and_port(call_->client, port);
    return process_request(connection, call_->client, port, "", 0, false, closed, take_over);
  }

  // Compression would hold a stream back, ranges multiply a reply, and a form's body is read another way.
  static void take_over(httplib::Request& request) {
    for (const auto& [name, value] : call_->connection_.long_headers) request.headers.emplace(name, value);
    call_->method = request.method, call_->path = std::exchange(request.path, "/");
    const std::string length = request.get_header_value("Content-Length");
    call_->body_unread_ = request.has_header("Transfer-Encoding") || (!length.empty() && length != "0");
    request.ranges.clear();
    for (const char* name : {"Accept-Encoding", "Content-Type", "Upgrade"}) request.headers.erase(name);
  }

  void dispatch(const httplib::Request& request, httplib::Response& response) {
    call_->request_ = &request, call_->response_ = &response;
    handle_(*call_);
  }

  static inline thread_local HttpCall* call_ = nullptr;
  static inline thread_local bool refusing_ = false;
  const std::chrono::seconds patience_;
  int port_;
  RequestBudget* budget_ = nullptr;
  Handle handle_, finished_;
  std::atomic<int> connections_ = 0, active_calls_ = 0;
  std::atomic<bool> stopping_ = false;
};

}  // namespace ix
