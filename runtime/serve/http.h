// cpp-httplib's server, with a thread for each connection.
#pragma once

#include <atomic>
#include <functional>
#include <string>
#include <thread>

#include "runtime/platform/memory_reserve.h"
#include "runtime/platform/threads.h"
#include "runtime/serve/http_call.h"

namespace ix {

class HttpServer : private httplib::Server {
 public:
  using Handle = std::function<void(HttpCall&)>;
  static constexpr int kMaxConnections = 512, kOllamasPort = 11434;

  // Binds at once, so that a port in use is found before a model is loaded. Port 0 is any that is free.
  HttpServer(const std::string& host, int port, std::chrono::seconds timeout) : timeout_(timeout) {
    set_tcp_nodelay(true);
    set_keep_alive_timeout(timeout.count());
    set_keep_alive_max_count(1 << 30);
    set_socket_options(allow_address_reuse);  // the library's SO_REUSEPORT would let two servers share a port
    if (port == 0) {
      port_ = bind_to_any_port(host);
    } else if (!would_shadow_a_server(host, port) && bind_to_port(host, port)) {
      port_ = port;
    }
    if (port_ < 0) {
      const BindFailure why = why_cannot_bind(host, port);
      fail("cannot listen on {} port {}: {}; {}choose another --host or --port", host, port, why.reason,
           why.is_in_use && port == kOllamasPort ? "stop Ollama, or " : "");
    }
    allow_many_connections();
    maximize_listen_backlog(svr_sock_);  // the library's backlog is 5
  }

  [[nodiscard]] int port() const { return port_; }
  [[nodiscard]] int active_calls() const { return active_calls_; }

  // Returns after stop(). `finished` is called for every request, even one that was too malformed for `handle`.
  void run(RequestBudget& budget, Handle handle, Handle finished) {
    MemoryReserve::entitle_this_thread();
    budget_ = &budget;
    handle_ = std::move(handle);
    finished_ = std::move(finished);
    new_task_queue = [this] { return new ThreadPerConnection(connections_); };
    // The library lets only a route read a body, so prepare_request sends every POST to this one. Its router, which
    // uses std::regex, thus never sees a client's path.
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
    // An unread body would be taken for the next request, so such a connection closes.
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
  struct ThreadPerConnection : httplib::TaskQueue {
    std::atomic<int>& count;

    explicit ThreadPerConnection(std::atomic<int>& connections) : count(connections) {}

    // After false, the library closes the socket.
    bool enqueue(std::function<void()> serve) override try {
      const std::function<void()> serve_and_leave = [serve, &threads = count] {
        serve();
        --threads;
      };
      std::function<void()> copy = serve_and_leave;
      if (++count > kMaxConnections || !Thread::try_detached(std::move(copy))) {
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

  // Sets the thread's current call and counts it, until the scope ends.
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
    Connection connection(socket, timeout_);
    if (refusing_) {
      refuse(connection);
      return true;
    }
    while (await_request(connection) && serve_request(connection)) continue;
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
      connection.allow(HttpCall::kMaxHeadBytes);
      connection.start_head();
      is_open = process(connection, was_closed);
      if (call.status != 0) finished_(call);
    }
    call.memory.resize(0);
    call.model.reset();
    if (call.status != 0 && call.body_unread_) connection.linger(std::chrono::seconds(2));
    return is_open && !was_closed && !call.body_unread_;
  }

  bool await_request(Connection& connection) const {
    connection.allow(0);
    while (!stopping_ && !connection.is_late())
      if (connection.has_input(std::chrono::milliseconds(250))) return true;
    return false;
  }

  bool process(Connection& connection, bool& closed) {
    int port = 0;
    connection.get_remote_ip_and_port(call_->client, port);
    return process_request(connection, call_->client, port, "", 0, false, closed, prepare_request);
  }

  // Turns off what the library would do unasked: compression holds a stream back, ranges multiply a response, and a
  // form's body is parsed another way.
  static void prepare_request(httplib::Request& request) {
    for (const auto& [name, value] : call_->connection_.long_headers) request.headers.emplace(name, value);
    call_->method = request.method;
    if (request.method == "DELETE") request.method = "POST";  // Ollama's has a body
    call_->path = std::exchange(request.path, "/");
    const std::string length = request.get_header_value("Content-Length");
    call_->body_unread_ = request.has_header("Transfer-Encoding") || (!length.empty() && length != "0");
    request.ranges.clear();
    for (const char* name : {"Accept-Encoding", "Content-Type", "Upgrade"}) request.headers.erase(name);
  }

  void dispatch(const httplib::Request& request, httplib::Response& response) {
    call_->request_ = &request;
    call_->response_ = &response;
    handle_(*call_);
  }

  static inline thread_local HttpCall* call_ = nullptr;
  static inline thread_local bool refusing_ = false;
  const std::chrono::seconds timeout_;
  int port_ = -1;
  RequestBudget* budget_ = nullptr;
  Handle handle_, finished_;
  std::atomic<int> connections_ = 0, active_calls_ = 0;
  std::atomic<bool> stopping_ = false;
};

}  // namespace ix
