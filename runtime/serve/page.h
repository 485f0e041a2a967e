// Sends a file of the chat page.
#pragma once

#include <string>

#include "runtime/serve/http_call.h"
#include "runtime/serve/page_files.h"

namespace ix {

inline const char* content_type(const PageFile& file) {
  if (file.name.ends_with(".js")) return "text/javascript; charset=utf-8";
  if (file.name.ends_with(".css")) return "text/css; charset=utf-8";
  if (file.name.ends_with(".woff2")) return "font/woff2";
  return file.name.ends_with(".svg") ? "image/svg+xml; charset=utf-8" : "text/html; charset=utf-8";
}

inline void send_page_file(HttpCall& call, const PageFile& file) {
  // KaTeX sizes some symbols with style attributes.
  call.set_header("Content-Security-Policy",
                  "default-src 'none'; script-src 'self'; style-src 'self'; style-src-attr 'unsafe-inline'; "
                  "font-src 'self'; img-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'none'; "
                  "frame-ancestors 'none'");
  call.set_header("Cache-Control", "no-cache");
  call.reply(200, content_type(file), std::string(file.bytes));
}

}  // namespace ix
