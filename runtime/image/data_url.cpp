#include "runtime/image/data_url.h"

#include <openssl/evp.h>

#include <algorithm>
#include <cctype>
#include <optional>

#include "core/error.h"
#include "core/strings.h"

namespace ix {
namespace {

constexpr size_t kGroupDigits = 4, kGroupBytes = 3;
constexpr size_t kChunkGroups = 4096;  // OpenSSL counts in int, and a chunk stays in the cache

bool is_blank(char letter) { return letter == ' ' || letter == '\n' || letter == '\r' || letter == '\t'; }

// `lowercase` is the text to find at the start.
bool starts_in_any_case(std::string_view text, std::string_view lowercase) {
  const auto matches = [](char wanted, char letter) {
    return wanted == std::tolower(static_cast<unsigned char>(letter));
  };
  return std::ranges::equal(lowercase, text.substr(0, lowercase.size()), matches);
}

// `digits` has no padding. Only the last chunk may end inside a group.
bool append_decoded(std::string& digits, std::string& bytes) {
  const size_t count = digits.size() * kGroupBytes / kGroupDigits;
  if (digits.size() % kGroupDigits == 1) return false;
  while (digits.size() % kGroupDigits != 0) digits += 'A';
  unsigned char decoded[kChunkGroups * kGroupBytes];
  const int written =
      EVP_DecodeBlock(decoded, reinterpret_cast<const unsigned char*>(digits.data()), static_cast<int>(digits.size()));
  if (written != static_cast<int>(digits.size() / kGroupDigits * kGroupBytes)) return false;
  bytes.append(reinterpret_cast<const char*>(decoded), count);
  digits.clear();
  return true;
}

std::optional<std::string> decode_base64(std::string_view text) {
  text = text.substr(0, text.find_last_not_of("= \t\r\n") + 1);
  if (text.find('=') != std::string_view::npos) return std::nullopt;  // OpenSSL would read it as a zero
  std::string bytes, digits;
  bytes.reserve(text.size() / kGroupDigits * kGroupBytes + kGroupBytes);
  for (char letter : text) {
    if (is_blank(letter)) continue;
    if (letter == '-') letter = '+';
    if (letter == '_') letter = '/';
    digits += letter;
    if (digits.size() == kChunkGroups * kGroupDigits && !append_decoded(digits, bytes)) return std::nullopt;
  }
  if (!digits.empty() && !append_decoded(digits, bytes)) return std::nullopt;
  return bytes;
}

}  // namespace

SharedImage image_from_data(std::string_view text, std::string name) {
  constexpr std::string_view kEncoding = "base64";
  constexpr size_t kMaxHeadBytes = 256;
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  if (starts_in_any_case(text, "data:")) {
    const size_t comma = text.substr(0, kMaxHeadBytes).find(',');
    if (comma == std::string_view::npos || comma < kEncoding.size() ||
        !starts_in_any_case(text.substr(comma - kEncoding.size()), kEncoding))
      fail("{} is a data URL without Base64; start it as in data:image/png;base64,", name);
    text.remove_prefix(comma + 1);
  } else if (text.substr(0, kMaxHeadBytes).find_first_of(":.\\") != std::string_view::npos) {
    fail("{} is a URL or a path, and those are never fetched or opened; send the image itself, in Base64", name);
  }
  std::optional<std::string> bytes = decode_base64(text);
  if (!bytes) fail("{} is not valid Base64; encode the image's file again", name);
  return std::make_shared<const ImageFile>(std::move(*bytes), std::move(name));
}

std::string data_url_of(const ImageFile& image) {
  std::string url = fmt::format("data:{};base64,", image.media_type());
  unsigned char digits[kChunkGroups * kGroupDigits + 1];  // OpenSSL ends them with a zero
  for (size_t at = 0; at < image.bytes().size(); at += kChunkGroups * kGroupBytes) {
    const std::string_view chunk = std::string_view(image.bytes()).substr(at, kChunkGroups * kGroupBytes);
    const int count =
        EVP_EncodeBlock(digits, reinterpret_cast<const unsigned char*>(chunk.data()), static_cast<int>(chunk.size()));
    url.append(reinterpret_cast<const char*>(digits), count);
  }
  return url;
}

}  // namespace ix
