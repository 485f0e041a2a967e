// utf8proc's character properties and normalization for WebAssembly, from JavaScript: its tables would add 330 KB.
#include "runtime/text/unicode.h"

#include <emscripten/em_js.h>
#include <utf8proc.h>

namespace {

// In the order of utf8proc_category_t.
constexpr char kCategories[][3] = {"Cn", "Lu", "Ll", "Lt", "Lm", "Lo", "Mn", "Mc", "Me", "Nd",
                                   "Nl", "No", "Pc", "Pd", "Ps", "Pe", "Pi", "Pf", "Po", "Sm",
                                   "Sc", "Sk", "So", "Zs", "Zl", "Zp", "Cc", "Cf", "Cs", "Co"};

bool is_code_point(int32_t code) { return code >= 0 && code <= 0x10FFFF; }

}  // namespace

// clang-format off
EM_JS(int, category_of, (int code, const char* names, int count), {
  const pattern = (i) => String.fromCharCode(92) + "p{" + UTF8ToString(names + 3 * i) + "}";  // EM_JS eats backslashes
  category_of.tests ||= Array.from({length: count}, (_, i) => new RegExp(pattern(i), "u"));
  const character = String.fromCodePoint(code);
  return category_of.tests.findIndex((test) => test.test(character));
});

// utf8proc maps one code point to one. An uppercase form of several is left unmapped, and the only lowercase form of
// several, that of U+0130, gives its i.
EM_JS(int, change_case, (int code, int upper), {
  const character = String.fromCodePoint(code);
  const changed = [...(upper ? character.toUpperCase() : character.toLowerCase())];
  return upper && changed.length > 1 ? code : changed[0].codePointAt(0);
});

// Returns how many code points it wrote. `>>> 0` is for addresses past 2 GB, which arrive as negative numbers.
EM_JS(int, normalize_codes, (const int32_t* codes, int count, const char* form, int32_t* out), {
  const given = new Int32Array(wasmMemory.buffer, codes >>> 0, count);
  const text = Array.from(given, (code) => String.fromCodePoint(code)).join("").normalize(UTF8ToString(form));
  const result = Array.from(text, (character) => character.codePointAt(0));
  new Int32Array(wasmMemory.buffer, out >>> 0, result.length).set(result);
  return result.length;
});
// clang-format on
EM_JS_DEPS(unicode, "$UTF8ToString");

utf8proc_category_t utf8proc_category(int32_t code) {
  constexpr int kCount = sizeof kCategories / sizeof *kCategories;
  return utf8proc_category_t(is_code_point(code) ? category_of(code, kCategories[0], kCount) : 0);
}

const char* utf8proc_category_string(int32_t code) { return kCategories[utf8proc_category(code)]; }
int32_t utf8proc_tolower(int32_t code) { return is_code_point(code) ? change_case(code, 0) : code; }
int32_t utf8proc_toupper(int32_t code) { return is_code_point(code) ? change_case(code, 1) : code; }

namespace ix {

static std::vector<int32_t> normalized(std::span<const int32_t> codes, const char* form) {
  constexpr size_t kMaxParts = 4;  // that one character decomposes into
  std::vector<int32_t> out(kMaxParts * codes.size());
  out.resize(normalize_codes(codes.data(), codes.size(), form, out.data()));
  return out;
}

std::vector<int32_t> to_nfd(std::span<const int32_t> codes) { return normalized(codes, "NFD"); }
std::vector<int32_t> to_nfc(std::span<const int32_t> codes) { return normalized(codes, "NFC"); }

}  // namespace ix
