// The chat page's files, which the build embeds from page/.
#pragma once

#include <string_view>

#include "runtime/serve/http.h"

namespace ix {

struct PageFile {
  std::string_view name, text;
};

inline constexpr PageFile kPageFiles[] = {
#include "page_files.inc"
};

inline void send_page_file(HttpCall& call, const PageFile& file) {
  const char* type = file.name.ends_with(".js")    ? "text/javascript"
                     : file.name.ends_with(".css") ? "text/css"
                     : file.name.ends_with(".svg") ? "image/svg+xml"
                                                   : "text/html";
  call.set_header("Content-Security-Policy",
                  "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
                  "base-uri 'none'; form-action 'none'; frame-ancestors 'none'");
  call.set_header("Cache-Control", "no-cache");
  call.reply(200, fmt::format("{}; charset=utf-8", type), std::string(file.text));
}

}  // namespace ix
