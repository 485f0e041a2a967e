// The readers of what the program stores for itself: prefix pages, signatures and saved chats.
#pragma once

#include "runtime/cli/chat/saved_chat.h"
#include "runtime/engine/kv/disk_cache.h"
#include "runtime/identity.h"
#include "tests/fuzz/checks.h"

namespace ix::fuzz {

// Only a page with its checksum may load, and any other file leaves zeros.
inline void prefix_page(const std::string& input) {
  static DiskCache store(".", 1 << 20, "", nullptr);
  std::array<uint8_t, 32> page = {1};
  saved("prefixes-1/page", input);
  const bool is_loaded = store.load({"page", {std::span(page).first(8), std::span(page).subspan(8)}});
  const std::string start = input.substr(0, page.size());
  require(is_loaded == input.starts_with(start + Digest().add("page" + start).finish()));
  require(is_loaded ? std::ranges::equal(page, bytes_of(input).first(page.size())) : page == decltype(page){});
}

// Only the genuine one may verify, whatever its blanks.
inline void signature(const std::string& input) {
  const auto without_blanks = [](std::string text) {
    std::erase_if(text, [](char byte) { return std::string_view(" \t\r\n").find(byte) != std::string_view::npos; });
    return text;
  };
  static const MappedFile model("../signed.gguf");
  saved("../signed.gguf.sig", input);
  Signature({&model, 1}).verify({"../signer.pub"});
  require(without_blanks(input) == without_blanks(read_file("../signature")));
}

// What loads is the same after saving.
inline void saved_chat(const std::string& input) {
  const Transcript transcript = load_chat(saved("chat.json", input));
  save_chat(transcript, "chat.json");
  const auto add_images = [](std::span<const SharedImage> images, Json& message) {
    for (const SharedImage& image : images) message["images"].push_back(data_url_of(*image));
  };
  require(load_chat("chat.json").to_json(0, add_images) == transcript.to_json(0, add_images));
}

inline void stored(const std::string& input) {
  if (input.starts_with('P')) return prefix_page(input);
  if (input.starts_with('i')) return signature(input);
  saved_chat(input);
}

}  // namespace ix::fuzz
