// Picks elements out of a workbook's XML, through Expat, and holds only a few of them at a time.
#pragma once

#include <expat.h>

#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "core/strings.h"
#include "runtime/batch/lines.h"
#include "runtime/batch/workbook/zip.h"

namespace ix {

// Names are without their prefixes, which differ from one program to the next.
struct XmlElement {
  std::string name;
  std::map<std::string, std::string> attributes = {};
  std::string text = {};
  std::vector<XmlElement> children = {};

  [[nodiscard]] std::string operator[](const std::string& attribute) const {
    const auto found = attributes.find(attribute);
    return found == attributes.end() ? "" : found->second;
  }

  [[nodiscard]] const XmlElement* child(std::string_view wanted) const {
    const auto found = std::ranges::find(children, wanted, &XmlElement::name);
    return found == children.end() ? nullptr : &*found;
  }
};

class XmlReader {
 public:
  // `wanted` has the names of elements, with spaces between them.
  XmlReader(ZipReader& zip, const std::string& part, std::string_view wanted)
      : zip_(zip), part_(part), wanted_(wanted) {
    zip.open(part);
    XML_SetUserData(parser_.get(), this);
    XML_SetElementHandler(
        parser_.get(), [](void* self, const char* name, const char** pairs) { of(self).start(name, pairs); },
        [](void* self, const char*) { of(self).end(); });
    XML_SetCharacterDataHandler(parser_.get(), [](void* self, const char* text, int size) {
      if (!of(self).open_.empty()) of(self).open_.back().text.append(text, size);
    });
    // No workbook has one, and its entities could grow past any limit.
    XML_SetStartDoctypeDeclHandler(parser_.get(), [](void* self, const char*, const char*, const char*, int) {
      XML_StopParser(of(self).parser_.get(), XML_FALSE);
    });
  }
  XmlReader(const XmlReader&) = delete;

  std::optional<XmlElement> next() {
    while (ready_.empty() && !has_ended_) read_more();
    if (ready_.empty()) return std::nullopt;
    XmlElement element = std::move(ready_.front());
    ready_.pop_front();
    return element;
  }

 private:
  static constexpr int kMaxDepth = 64;

  static XmlReader& of(void* self) { return *static_cast<XmlReader*>(self); }
  static std::string local_name(std::string_view name) { return std::string(name.substr(name.find(':') + 1)); }

  void read_more() {
    const std::string bytes = zip_.read();
    has_ended_ = bytes.empty();
    if (XML_Parse(parser_.get(), bytes.data(), int(bytes.size()), has_ended_ ? 1 : 0) != XML_STATUS_OK)
      zip_.refuse(part_ + " is not the XML of a workbook");
    bytes_in_element_ = open_.empty() || !ready_.empty() ? 0 : bytes_in_element_ + bytes.size();
    if (bytes_in_element_ > kMaxRowBytes)
      fail("{} has a row of more than {} MiB; shorten or remove it", zip_.path(), kMaxRowBytes >> 20);
  }

  void start(const char* name, const char** pairs) {
    if (++depth_ > kMaxDepth) XML_StopParser(parser_.get(), XML_FALSE);
    if (open_.empty() && !is_among(local_name(name), wanted_)) return;
    open_.push_back({local_name(name)});
    for (; *pairs != nullptr; pairs += 2) open_.back().attributes[local_name(pairs[0])] = pairs[1];
  }

  void end() {
    --depth_;
    if (open_.empty()) return;
    XmlElement element = std::move(open_.back());
    open_.pop_back();
    if (open_.empty()) {
      ready_.push_back(std::move(element));
    } else {
      open_.back().children.push_back(std::move(element));
    }
  }

  ZipReader& zip_;
  std::string part_;
  std::string_view wanted_;
  std::unique_ptr<XML_ParserStruct, decltype(&XML_ParserFree)> parser_{XML_ParserCreate(nullptr), XML_ParserFree};
  std::vector<XmlElement> open_;  // a wanted element, and those within it that have not ended
  std::deque<XmlElement> ready_;
  size_t bytes_in_element_ = 0;
  int depth_ = 0;
  bool has_ended_ = false;
};

}  // namespace ix
