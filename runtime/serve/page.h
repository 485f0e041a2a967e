// The chat page's files, which the build embeds from page/.
#pragma once

#include <string_view>

#include "runtime/serve/http_call.h"

namespace ix {

struct PageFile {
  std::string_view name, text;
};

inline constexpr PageFile kPageFiles[] = {
#include "page_files.inc"
};

inline const char* content_type(const PageFile& file) {
  if (file.name.ends_with(".js")) return "text/javascript";
  if (file.name.ends_with(".css")) return "text/css";
  return file.name.ends_with(".svg") ? "image/svg+xml" : "text/html";
}

inline void send_page_file(HttpCall& call, const PageFile& file) {
  call.set_header("Content-Security-Policy",
                  "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
                  "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'");
  call.set_header("Cache-Control", "no-cache");
  call.reply(200, fmt::format("{}; charset=utf-8", content_type(file)), std::string(file.text));
}

}  // namespace ix
