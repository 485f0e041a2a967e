// A file on a server, which can be read in ranges: one of the hub's, or a blob of Ollama's registry.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "runtime/hub/retries.h"

namespace ix {

struct RemoteFile {
  struct Range {
    uint64_t start = 0;
    std::optional<uint64_t> end = {};  // exclusive
  };

  // What the server is about to send.
  struct ContentRange {
    uint64_t offset = 0;  // 0 if it ignores the range
    std::optional<uint64_t> file_size;
  };

  std::string name;          // for progress
  std::string display_name;  // for errors: it says where the file is from
  HttpRequest request;
  // Follows redirects, and throws unless the answer is a success. Each call gets a new signed URL, since those expire.
  std::function<void(HttpRequest)> send;
  // Throws an error which says that the server sent this.
  std::function<void(const std::string&)> fail_bad_response;

  // `receive` returns whether it wants more.
  void read(Range range, const std::function<void(const ContentRange&)>& begin,
            std::function<bool(std::string_view)> receive) const {
    HttpRequest ranged = request;
    if (range.start > 0 || range.end)
      ranged.headers["Range"] =
          fmt::format("bytes={}-{}", range.start, range.end ? std::to_string(*range.end - 1) : "");
    ranged.on_headers = [&](const HttpResponse& head) {
      if (head.status != 206) return begin({0, leading_number(head.header("Content-Length"))});
      const std::string sent = head.header("Content-Range");
      if (!sent.starts_with(fmt::format("bytes {}-", range.start))) fail_bad_response("the wrong part of " + name);
      begin({range.start, leading_number(sent.substr(sent.find('/') + 1))});
    };
    ranged.on_body = std::move(receive);
    send(std::move(ranged));
  }
};

struct FileMetadata {
  std::string hash;              // the ETag: an LFS file's SHA-256 (64 hex digits), or a Git blob's SHA-1 (40)
  std::optional<uint64_t> size;  // for a small file, only the GET response may have it
};

}  // namespace ix
