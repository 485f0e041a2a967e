// One HTTP request and its response, as a route sees them, with the limits on what a client may send.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "runtime/protocol/api_error.h"
#include "runtime/serve/connection.h"
#include "runtime/serve/request_budget.h"

namespace ix {

class HttpCall {
 public:
  using Send = std::function<bool(std::string_view)>;  // false once the client is gone
  static constexpr size_t kMaxHeadBytes = 64 << 10, kMaxBodyBytes = 32 << 20;

  std::string method, path, client;
  std::string log_note;
  int status = 0;
  const Connection::Clock::time_point started = Connection::Clock::now();

  std::string key_digest;       // of the client's API key, if the server has any
  RequestBudget::Lease memory;  // held until the reply is sent
  bool has_image_data = false;  // as in request_cost::BodyCost
  std::shared_ptr<void> model;  // keeps the request's model loaded for as long

  HttpCall(Connection& connection, RequestBudget& budget) : memory(budget), connection_(connection) {}

  [[nodiscard]] std::string header(const std::string& name) const { return request_->get_header_value(name); }
  [[nodiscard]] std::string parameter(const std::string& name) const { return request_->get_param_value(name); }
  [[nodiscard]] bool client_has_left() const { return connection_.has_left(); }
  void set_header(const std::string& name, const std::string& value) { response_->set_header(name, value); }

  // 0 for a body that comes in chunks.
  [[nodiscard]] size_t content_length() const {
    const uint64_t bytes = std::strtoull(header("Content-Length").c_str(), nullptr, 10);
    check_body_size(bytes);
    return bytes;
  }

  // Each byte is charged `cost` bytes of the request budget, and a body that does not fit is refused.
  std::string read_body(size_t cost) {
    if (const std::string coding = header("Content-Encoding"); !coding.empty() && coding != "identity")
      throw ApiError(415, "the body is compressed; send it as it is");
    std::string body;
    body.reserve(content_length());
    connection_.allow(2 * kMaxBodyBytes);  // chunks have overhead
    const auto append = [&](const char* data, size_t size) {
      const size_t total = body.size() + size;
      check_body_size(total);
      if (total * cost > memory.bytes()) memory.acquire(total * cost);
      body.append(data, size);
      return true;
    };
    if (body_unread_) body_unread_ = !(*reader_)(append);
    if (body_unread_)
      throw ApiError(connection_.is_late() ? 408 : 400, "the body did not arrive whole and in time; send it again");
    return body;
  }

  void reply(int code, const std::string& type, std::string body) {
    status = code;
    response_->status = code;
    response_->set_content(std::move(body), type);
  }
  void reply(const Json& body) { reply(200, "application/json", json_text(body)); }
  void reply(const ApiError& error) { reply(error.status, "application/json", json_text(error.body())); }

  // `produce` runs once the headers are sent. If it throws, the connection closes.
  void reply_with_events(const std::string& type, std::function<void(const Send&)> produce) {
    status = 200;
    response_->status = status;
    set_header("Cache-Control", "no-cache");
    set_header("X-Accel-Buffering", "no");
    const auto provider = [produce = std::move(produce)](size_t /*offset*/, httplib::DataSink& sink) {
      produce([&](std::string_view text) { return text.empty() || sink.write(text.data(), text.size()); });
      sink.done();
      return true;
    };
    if (request_->version == "HTTP/1.0") return response_->set_content_provider(type, provider);
    response_->set_chunked_content_provider(type, provider);
  }

 private:
  friend class HttpServer;

  static void check_body_size(uint64_t bytes) {
    if (bytes > kMaxBodyBytes)
      throw ApiError(413, fmt::format("the body is larger than {} MiB; send less", kMaxBodyBytes >> 20));
  }

  Connection& connection_;
  const httplib::Request* request_ = nullptr;
  httplib::Response* response_ = nullptr;
  const httplib::ContentReader* reader_ = nullptr;
  bool body_unread_ = true;
};

}  // namespace ix
