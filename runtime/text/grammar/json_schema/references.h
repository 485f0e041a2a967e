// Resolves a JSON Schema's `$ref`s. It never reads anything outside the schema.
#pragma once

#include <map>
#include <set>
#include <unordered_map>

#include "runtime/text/grammar/scanner.h"
#include "runtime/text/json.h"

namespace ix::gbnf {

inline const std::string& text_of(const Json& string) { return string.get_ref<const std::string&>(); }

// Identifies subschemas by their addresses, so the document must not change or move.
class References {
 public:
  static constexpr const char* kKeywords[] = {"$ref", "$dynamicRef", "$recursiveRef"};

  explicit References(const Json& document) : document_(document) {
    const std::string_view draft = string_member(document, "$schema");
    constexpr std::string_view kOldDraftPrefix = "/draft-0";
    const size_t at = draft.find(kOldDraftPrefix);
    const size_t digit_at = at + kOldDraftPrefix.size();
    if (at != std::string_view::npos && digit_at < draft.size()) old_draft_ = draft[digit_at] - '0';
    targets_[""] = &document;
    index(document, "", false);
  }

  // Up to draft 7, the keywords beside a `$ref` mean nothing.
  [[nodiscard]] bool ignores_siblings(const Json& schema) const {
    return old_draft_ > 0 && !string_member(schema, "$ref").empty();
  }

  // Null if the reference has no target, or a dynamic one that depends on the path that a validator took.
  [[nodiscard]] const Json* resolve(const Json& schema, std::string_view keyword, std::string_view reference) const {
    const size_t hash = std::min(reference.find('#'), reference.size());
    const std::string fragment = percent_decoded(reference.substr(std::min(hash + 1, reference.size())));
    if (keyword != "$ref" && dynamic_anchors_.count(fragment) > 1) return nullptr;
    const auto base = bases_.find(&schema);
    const Json* target = find(join(base == bases_.end() ? "" : base->second, reference.substr(0, hash)), fragment);
    // Some schema generators give every subschema an `$id`, and still mean the root by "#".
    return target || hash > 0 ? target : find("", fragment);
  }

 private:
  static constexpr size_t kMaxUriBytes = 2048;  // every reference keeps a copy of its base

  static std::string_view string_member(const Json& object, const char* name) {
    const auto found = object.find(name);
    return found != object.end() && found->is_string() ? std::string_view(text_of(*found)) : "";
  }

  static std::string percent_decoded(std::string_view text) {
    std::string decoded;
    for (Scanner scanner{text}; !scanner.rest.empty();) {
      decoded += scanner.take_while([](char c) { return c != '%'; });
      if (scanner.take("%")) decoded += char(scanner.take_hex(2).value_or('%'));
    }
    return decoded;
  }

  // Resolves a relative URI against `base`. Neither has a fragment.
  static std::string join(std::string base, std::string_view relative) {
    if (relative.empty()) return base;
    if (relative.find(':') < relative.find('/')) return std::string(relative);
    const size_t host = base.find("//");
    const size_t path = host == std::string::npos ? 0 : std::min(base.find('/', host + 2), base.size());
    if (relative.starts_with('/')) return base.substr(0, path) + std::string(relative);
    const auto drop_last_segment = [&] {
      const size_t slash = base.rfind('/');
      base.resize(slash == std::string::npos ? 0 : std::max(slash, path));
    };
    drop_last_segment();
    Scanner scanner{relative};
    scanner.take("./");
    while (scanner.take("../")) drop_last_segment();
    return (base.empty() ? "" : base + "/") + std::string(scanner.rest);
  }

  // If `keys_are_names`, the keys of `value` are the author's own, as under `properties`, and not keywords.
  void index(const Json& value, std::string base, bool keys_are_names) {
    if (value.is_array())
      for (const Json& item : value) index(item, base, false);
    if (!value.is_object()) return;
    if (!keys_are_names) note_identifiers(value, base);
    for (const auto& [key, inner] : value.get_ref<const Json::object_t&>()) {
      if (inner.is_structured() || inner.is_boolean()) members_[{&value, key}] = &inner;
      const bool is_data = key == "enum" || key == "const" || key == "default" || key == "examples";
      const bool has_names = key == "properties" || key == "definitions" || key == "$defs";
      if (inner.is_structured() && (keys_are_names || !is_data)) index(inner, base, !keys_are_names && has_names);
    }
  }

  void note_identifiers(const Json& schema, std::string& base) {
    std::string_view id = string_member(schema, "$id");
    if (id.empty() && old_draft_ <= 4) id = string_member(schema, "id");
    if (id.size() + base.size() > kMaxUriBytes) fail("the schema's '$id' is longer than {} bytes", kMaxUriBytes);
    if (!id.empty() && (!ignores_siblings(schema) || &schema == &document_)) {
      const size_t hash = std::min(id.find('#'), id.size());
      base = join(base, id.substr(0, hash));
      targets_.emplace(hash + 1 < id.size() ? base + std::string(id.substr(hash)) : base, &schema);
      if (&schema == &document_) targets_.emplace(base, &schema);
    }
    for (const char* keyword : {"$anchor", "$dynamicAnchor"})
      if (const std::string_view name = string_member(schema, keyword); !name.empty())
        targets_.emplace(base + "#" + std::string(name), &schema);
    if (const std::string_view name = string_member(schema, "$dynamicAnchor"); !name.empty())
      dynamic_anchors_.emplace(name);
    if (schema.contains("$recursiveAnchor")) dynamic_anchors_.emplace("");
    for (const char* keyword : kKeywords)
      if (!base.empty() && schema.contains(keyword)) bases_[&schema] = base;
  }

  [[nodiscard]] const Json* find(const std::string& uri, const std::string& fragment) const {
    const bool is_anchor = !fragment.empty() && fragment[0] != '/';
    const auto named = targets_.find(is_anchor ? uri + "#" + fragment : uri);
    const Json* target = named == targets_.end() ? nullptr : named->second;
    for (Scanner path{fragment}; target && !is_anchor && path.take("/");)
      target = child(*target, {path.take_while([](char c) { return c != '/'; })});
    return target;
  }

  // One step of a JSON pointer.
  [[nodiscard]] const Json* child(const Json& parent, Scanner step) const {
    if (parent.is_array()) {
      const size_t at = step.take_count().value_or(kUnbounded);
      return at < parent.size() && step.rest.empty() ? &parent[at] : nullptr;
    }
    std::string name;
    while (!step.rest.empty()) {
      if (step.take("~0")) {
        name += '~';
      } else {
        name += step.take("~1") ? "/" : to_utf8(take_code_point(step.rest));
      }
    }
    const auto found = members_.find({&parent, name});
    return found == members_.end() ? nullptr : found->second;
  }

  const Json& document_;
  int old_draft_ = 0;                           // 3 to 7; 0 for a later one, or if the schema names none
  std::map<std::string, const Json*> targets_;  // by URI, with a fragment for anchors
  std::multiset<std::string> dynamic_anchors_;
  std::unordered_map<const Json*, std::string> bases_;                       // of the schemas that have a reference
  std::map<std::pair<const Json*, std::string_view>, const Json*> members_;  // avoids Json's linear search
};

}  // namespace ix::gbnf
