// The commands that ask a running server, through Ollama's API: ps and stop.
#pragma once

#include <ctime>
#include <iomanip>
#include <sstream>

#include "core/json_file.h"
#include "runtime/cli/options/options.h"
#include "runtime/cli/terminal/controls.h"
#include "runtime/hub/http.h"

namespace ix {

// With a `body`, it is a POST.
inline JsonFile ask_server(const ServeFlags& server, const std::string& path, const std::string& body = "") {
  constexpr size_t kMaxReplyBytes = 16 << 20;
  const std::string host = server.host == "0.0.0.0" ? "127.0.0.1" : server.host;
  const std::string address =
      fmt::format("http://{}:{}", host.find(':') == std::string::npos ? host : "[" + host + "]", server.port);
  const std::optional<Url> url = Url::parse(address + path);
  if (!url) fail<UsageError>("{} is no address; check --host and OLLAMA_HOST", address);
  HttpRequest request;
  request.url = *url;
  request.body = body;
  request.timeout = std::chrono::seconds(30);
  request.uses_proxy = false;
  if (!server.keys.empty())
    request.headers["Authorization"] = "Bearer " + server.keys[0].substr(0, server.keys[0].find(','));
  std::string text;
  request.on_body = [&](std::string_view piece) { return text.append(piece).size() < kMaxReplyBytes; };
  long status = 0;
  try {
    status = HttpClient().send(request).status;
  } catch (const TransientError&) {
    fail("no server answers at {}; start one with `inference-x serve`, or give its --port", address);
  }
  if (status == 401) fail("the server at {} needs its key; give it with --api-key", address);
  if (status == 404 && !body.empty()) fail("the server has no such model; see `inference-x ps`");
  if (status == 400 && !body.empty())
    fail("the server at {} unloads nothing, since a server of one model keeps it loaded; stop the server", address);
  if (status != 200) fail("the server at {} answered {}; check that it is inference-x or Ollama", address, status);
  return {text, "the answer of " + address};
}

// From RFC 3339's time to "4 minutes".
inline std::string time_until(const std::string& time) {
  constexpr double kMinute = 60, kHour = 3600, kYear = 3e7;
  std::tm parts = {};
  std::istringstream(time) >> std::get_time(&parts, "%Y-%m-%dT%H:%M:%S");
  const std::chrono::sys_days day = std::chrono::year(1900 + parts.tm_year) / (1 + parts.tm_mon) / parts.tm_mday;
  double seconds = std::chrono::duration<double>(day - std::chrono::system_clock::now()).count() +
                   kHour * parts.tm_hour + kMinute * parts.tm_min + parts.tm_sec;
  // Ollama gives its local time, and then the offset.
  if (const size_t sign = time.find_last_of("+-"); sign != std::string::npos && sign + 6 == time.size())
    seconds -= (time[sign] == '-' ? -1 : 1) *
               (kHour * std::strtod(&time[sign + 1], nullptr) + kMinute * std::strtod(&time[sign + 4], nullptr));
  if (seconds > kYear) return "never";
  if (seconds > 2 * kHour) return fmt::format("in {:.0f} hours", seconds / kHour);
  return seconds > 2 * kMinute ? fmt::format("in {:.0f} minutes", seconds / kMinute)
                               : fmt::format("in {:.0f} s", std::max(seconds, 0.0));
}

inline void list_running_models(const Options& options) {
  const JsonFile reply = ask_server(options.serve, "/api/ps");
  const auto name_of = [&](const JsonFile::Node& model) {
    return without_controls(reply.require<std::string>(model, "name"), "");
  };
  size_t width = 4;
  for (const JsonFile::Node& model : reply["models"]) width = std::max(width, name_of(model).size());
  fmt::print("{:{}}  {:>8}  CONTEXT  UNLOADS\n", "NAME", width, "MEMORY");
  for (const JsonFile::Node& model : reply["models"])
    fmt::print("{:{}}  {:5.1f} GB  {:7}  {}\n", name_of(model), width, reply.require<double>(model, "size") / 1e9,
               reply.find<int>(model, "context_length").value_or(0),
               time_until(reply.require<std::string>(model, "expires_at")));
}

inline void stop_model(const Options& options) {
  const JsonFile::Node request = {{"model", options.model.path}, {"keep_alive", 0}};
  ask_server(options.serve, "/api/generate", request.dump(-1, ' ', false, JsonFile::Node::error_handler_t::replace));
}

}  // namespace ix
