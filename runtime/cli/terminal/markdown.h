// Markdown as a terminal's lines, through md4c.
#pragma once

#include <md4c.h>

#include <utility>

#include "core/error.h"
#include "core/strings.h"
#include "runtime/cli/terminal/markdown_shield.h"
#include "runtime/cli/terminal/markdown_table.h"

namespace ix {

struct MarkdownLines {
  std::vector<StyledText> lines;
  size_t settled = 0;  // if the text ends with a line break, more text cannot change this many of them
  bool ends_in_code = false;
};

class MarkdownLayout {
 public:
  // `text` is valid UTF-8, and has no control characters but tabs and line breaks.
  static MarkdownLines of(std::string_view text, int width) {
    MarkdownLayout layout(width);
    MD_PARSER parser = {};
    parser.flags = MD_FLAG_TABLES | MD_FLAG_STRIKETHROUGH | MD_FLAG_NOHTML;
    parser.enter_block = call<&MarkdownLayout::enter_block>;
    parser.leave_block = call<&MarkdownLayout::leave_block>;
    parser.enter_span = call<&MarkdownLayout::enter_span>;
    parser.leave_span = call<&MarkdownLayout::leave_span>;
    parser.text = [](MD_TEXTTYPE type, const char* piece, MD_SIZE size, void* self) {
      static_cast<MarkdownLayout*>(self)->add_text(type, {piece, size});
      return 0;
    };
    const std::string source = shielded(text);
    md_parse(source.data(), source.size(), &parser, &layout);
    return std::move(layout.result_);
  }

 private:
  static constexpr int kNarrowest = 12;

  // A quote, a list or an item.
  struct Container {
    std::string mark = {};    // before its next line
    std::string indent = {};  // before those after that
    int64_t number = -1;      // of an ordered list's next item
  };

  struct Span {
    uint8_t styles = 0;
    size_t start = 0;       // in text_
    const char* mark = "";  // its asterisks, if they are shown, as in 2*3*4
  };

  explicit MarkdownLayout(int width) : width_(width) {}

  template <auto kMethod, class Type>
  static int call(Type type, void* detail, void* self) {
    (static_cast<MarkdownLayout*>(self)->*kMethod)(type, detail);
    return 0;
  }

  void enter_block(MD_BLOCKTYPE type, void* detail) {
    end_text();  // an item of a tight list has no paragraph
    spans_.clear();
    if (containers_.empty() && table_.rows.empty() && type != MD_BLOCK_THEAD && type != MD_BLOCK_TR &&
        !result_.lines.empty())
      result_.lines.emplace_back();
    is_in_code_ = type == MD_BLOCK_CODE;
    result_.ends_in_code = is_in_code_;
    if (type == MD_BLOCK_QUOTE) containers_.push_back({"│ ", "│ "});
    if (type == MD_BLOCK_UL) containers_.emplace_back();
    if (type == MD_BLOCK_OL) containers_.push_back({.number = static_cast<MD_BLOCK_OL_DETAIL*>(detail)->start});
    if (type == MD_BLOCK_LI) enter_item();
    if (type == MD_BLOCK_HR) add_line(StyledText(room(), {U'─', kFaint}));
    if (type == MD_BLOCK_TR) table_.rows.emplace_back();
    if (type == MD_BLOCK_TH) add_column(static_cast<MD_BLOCK_TD_DETAIL*>(detail)->align);
    if (type == MD_BLOCK_H || type == MD_BLOCK_TH) spans_.push_back({kBold});
    if (type == MD_BLOCK_H && static_cast<MD_BLOCK_H_DETAIL*>(detail)->level <= 2) spans_.back().styles |= kUnderlined;
  }

  void leave_block(MD_BLOCKTYPE type, void* /*detail*/) {
    spans_.clear();
    is_in_code_ = false;
    if (type == MD_BLOCK_TH || type == MD_BLOCK_TD) table_.rows.back().push_back(std::exchange(text_, {}));
    if (type == MD_BLOCK_TABLE) add_block(std::exchange(table_, {}).lines(room()));
    end_text();
    if (type == MD_BLOCK_LI && containers_.back().mark != containers_.back().indent) add_line({});
    if (type == MD_BLOCK_QUOTE || type == MD_BLOCK_UL || type == MD_BLOCK_OL || type == MD_BLOCK_LI)
      containers_.pop_back();
  }

  void enter_item() {
    int64_t& number = containers_.back().number;
    const std::string mark = number < 0 ? "• " : fmt::format("{}. ", number++);
    containers_.push_back({mark, std::string(count_characters(mark), ' ')});
  }

  void add_column(MD_ALIGN alignment) {
    using enum MarkdownTable::Alignment;
    table_.alignments.push_back(alignment == MD_ALIGN_RIGHT ? Right : Left);
    if (alignment == MD_ALIGN_CENTER) table_.alignments.back() = Centre;
  }

  void enter_span(MD_SPANTYPE type, void* /*detail*/) {
    Span span = {styles(), text_.size()};
    if (type == MD_SPAN_EM) span.styles |= kItalic;
    if (type == MD_SPAN_STRONG) span.styles |= kBold;
    if (type == MD_SPAN_DEL) span.styles |= kStruck;
    if (type == MD_SPAN_CODE) span.styles |= kCode;
    if (type == MD_SPAN_A || type == MD_SPAN_IMG) span.styles |= kUnderlined;
    // Models write products and powers with asterisks, and hardly ever emphasis within a word.
    const bool follows_operand = !text_.empty() && is_operand(text_.back().code);
    if (follows_operand && (type == MD_SPAN_EM || type == MD_SPAN_STRONG)) {
      span = {styles(), text_.size(), type == MD_SPAN_EM ? "*" : "**"};
      append(text_, span.mark, styles());
    }
    spans_.push_back(span);
  }

  void leave_span(MD_SPANTYPE type, void* detail) {
    // md4c 0.4 pairs a mark in a link's address with one after it, as in [a](*b)*, and then ends what it never began.
    if (spans_.empty()) return;
    const Span span = spans_.back();
    spans_.pop_back();
    append(text_, span.mark, styles());
    if (type != MD_SPAN_A && type != MD_SPAN_IMG) return;
    const MD_ATTRIBUTE& target = type == MD_SPAN_A ? static_cast<MD_SPAN_A_DETAIL*>(detail)->href
                                                   : static_cast<MD_SPAN_IMG_DETAIL*>(detail)->src;
    const std::string_view address(target.text, target.size);
    const StyledText as_label = restored(address, span.styles);
    if (!std::ranges::equal(as_label, std::span(text_).subspan(span.start)))
      append(text_, restored(fmt::format(" ({})", address), kFaint));
  }

  void add_text(MD_TEXTTYPE type, std::string_view piece) {
    result_.ends_in_code = is_in_code_;
    if (type == MD_TEXT_BR || type == MD_TEXT_SOFTBR) return append(text_, "\n");
    if (!is_in_code_) {
      const std::string spaced = replaced(piece, "\t", " ");
      return append(text_, restored(table_.rows.empty() ? spaced : replaced(spaced, "<br>", "\n"), styles()));
    }
    // Code is neither wrapped nor indented beyond its container, so that it can be copied.
    for (const Glyph& glyph : restored(piece, kCode)) {
      if (glyph.code != '\n') text_.push_back(glyph);
      if (glyph.code == '\n') add_line(std::exchange(text_, {}));
    }
    result_.settled = result_.lines.size();
  }

  static StyledText restored(std::string_view piece, uint8_t styles) {
    StyledText text;
    append(text, piece, styles);
    for (Glyph& glyph : text) glyph.code = unshielded(glyph.code);
    return text;
  }

  static bool is_operand(int32_t code) { return code < 0x80 && (std::isalnum(code) != 0 || code == ')'); }

  [[nodiscard]] uint8_t styles() const { return spans_.empty() ? 0 : spans_.back().styles; }

  [[nodiscard]] int room() const {
    int columns = width_;
    for (const Container& container : containers_) columns -= count_characters(container.indent);
    return std::max(columns, kNarrowest);
  }

  void end_text() {
    if (!text_.empty()) add_block(wrapped(std::exchange(text_, {}), room()));
  }

  void add_block(const std::vector<StyledText>& lines) {
    result_.settled = result_.lines.size();
    for (const StyledText& line : lines) add_line(line);
  }

  void add_line(const StyledText& text) {
    StyledText& line = result_.lines.emplace_back();
    for (Container& container : containers_) append(line, std::exchange(container.mark, container.indent));
    append(line, text);
  }

  int width_;
  MarkdownLines result_;
  std::vector<Container> containers_;
  std::vector<Span> spans_;
  StyledText text_;  // of the block, the cell or the line of code that is being read
  bool is_in_code_ = false;
  MarkdownTable table_;
};

}  // namespace ix
