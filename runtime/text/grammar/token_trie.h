// The vocabulary as a trie of token pieces, for computing the token mask of a DFA state.
//
// Walking one trie of all the tokens would take a millisecond wherever most of them match, as inside a string. So the
// vocabulary is sliced by the characters that tokens use, as in llguidance. If the DFA accepts every text of a slice's
// characters up to some length, and none beyond it, the slice's mask is precomputed. Only the other slices are walked.
#pragma once

#include "runtime/text/grammar/automaton.h"

namespace ix {

using TokenMask = std::vector<uint64_t>;  // a bit for each token, set if it is allowed

// Owns its data, and is thread-safe.
class TokenTrie {
 public:
  explicit TokenTrie(const Tokenizer& tokenizer) : end_tokens_(tokenizer.end_tokens()) {
    const std::string lower = "abcdefghijklmnopqrstuvwxyz";
    const std::string letters = lower + "ABCDEFGHIJKLMNOPQRSTUVWXYZ";
    const std::string word = letters + "0123456789_";
    const std::string unescaped = word + " !#$%&'()*+,-./:;<=>?@[]^`{|}~";
    // A token goes in the first slice that has all its characters. The last slice takes the rest.
    slices_ = {{lower},       {letters},   {lower + " "},         {letters + " "},   {word},
               {word + ".-"}, {unescaped}, {letters + " ", true}, {unescaped, true}, {}};
    std::array<unsigned, 256> slices_with{};  // for each byte, a bit for each slice
    for (size_t i = 0; i < slices_.size(); ++i) {
      for (const char byte : slices_[i].ascii) slices_with[uint8_t(byte)] |= 1U << i;
      for (int byte = 0x80; byte < 0x100 && slices_[i].has_non_ascii; ++byte) slices_with[byte] |= 1U << i;
    }
    std::vector<Entries> entries(slices_.size());
    for (Token token = 0; token < tokenizer.size(); ++token) {
      const std::string_view piece = tokenizer.piece(token);
      pieces_.add(piece);
      longest_ = std::max(longest_, piece.size());
      if (piece.empty() || std::ranges::binary_search(end_tokens_, token)) continue;
      unsigned fitting = count_characters(piece) <= kSliceLength && replace_invalid_bytes(piece) == piece ? ~0U : 0;
      for (const char byte : piece) fitting &= slices_with[uint8_t(byte)];
      entries[fitting ? std::countr_zero(fitting) : slices_.size() - 1].emplace_back(piece, token);
    }
    for (size_t i = 0; i < slices_.size(); ++i) fill(slices_[i], entries[i]);
  }

  [[nodiscard]] int size() const { return pieces_.size(); }
  [[nodiscard]] std::string_view piece(Token token) const { return token >= 0 && token < size() ? pieces_[token] : ""; }
  [[nodiscard]] const std::vector<Token>& end_tokens() const { return end_tokens_; }

  // The tokens whose bytes the DFA accepts from `state`, except EOS tokens. Bits from size() on mean nothing.
  TokenMask matching_tokens(gbnf::Automaton& automaton, gbnf::State state) const {
    TokenMask mask = no_tokens();
    const Slice& widest = slices_[slices_.size() - 2];
    const Slice& leftovers = slices_.back();
    const std::optional<int> common = uniform_length(widest, automaton, state);  // holds for the narrower ones too
    walk(leftovers, automaton, state, mask);
    for (const Slice& slice : std::span(slices_).first(slices_.size() - 1)) {
      const std::optional<int> length = common || &slice == &widest ? common : uniform_length(slice, automaton, state);
      if (!length) {
        walk(slice, automaton, state, mask);
      } else if (*length > 0) {
        unite(mask, slice.up_to_length[*length]);
      }
    }
    return mask;
  }

 private:
  using Entries = std::vector<std::pair<std::string_view, Token>>;
  using States = std::vector<gbnf::State>;

  static constexpr int kSliceLength = 16;     // characters; longer tokens go to the last slice, which is always walked
  static constexpr size_t kMaxFrontier = 24;  // with more states than this at one length, walking is as quick

  // Stored in depth-first order, so that a walk skips a subtree by jumping forward.
  struct Node {
    uint32_t byte : 8;
    uint32_t depth : 24;
    uint32_t after_subtree;
    Token token;  // size() if none ends here, so that the walk sets a spare bit instead of branching
  };

  struct Slice {
    std::string ascii;
    bool has_non_ascii = false;
    std::vector<Node> nodes = {};
    std::vector<TokenMask> up_to_length = {};  // [n] has the slice's tokens of at most n characters
  };

  [[nodiscard]] TokenMask no_tokens() const { return TokenMask(size() / 64 + 1); }

  static void unite(TokenMask& mask, const TokenMask& more) {
    std::ranges::transform(mask, more, mask.begin(), std::bit_or());
  }

  void fill(Slice& slice, Entries& entries) const {
    std::ranges::sort(entries);
    std::vector<size_t> path;
    const auto climb_to = [&](size_t depth) {
      for (; path.size() > depth; path.pop_back()) slice.nodes[path.back()].after_subtree = slice.nodes.size();
    };
    std::string_view previous;
    for (const auto& [piece, token] : entries) {
      const size_t shared = std::ranges::mismatch(piece, previous).in1 - piece.begin();
      climb_to(std::min(shared, piece.size() - 1));  // a second token with the same bytes gets a leaf of its own
      while (path.size() < piece.size()) {
        slice.nodes.push_back({uint8_t(piece[path.size()]), uint32_t(path.size()), 0, size()});
        path.push_back(slice.nodes.size() - 1);
      }
      slice.nodes.back().token = token;
      previous = piece;
    }
    climb_to(0);
    if (slice.ascii.empty()) return;
    slice.up_to_length.assign(kSliceLength + 1, no_tokens());
    for (const auto& [piece, token] : entries) gbnf::set_bit(slice.up_to_length[count_characters(piece)], token);
    for (int length = 1; length <= kSliceLength; ++length)
      unite(slice.up_to_length[length], slice.up_to_length[length - 1]);
  }

  void walk(const Slice& slice, gbnf::Automaton& automaton, gbnf::State state, TokenMask& mask) const {
    States path(longest_ + 1, state);
    for (size_t at = 0, end = slice.nodes.size(); at < end;) {
      const Node& node = slice.nodes[at];
      const gbnf::State next = automaton.advance(path[node.depth], node.byte);
      if (next == gbnf::kDead) {
        at = node.after_subtree;
      } else {
        path[node.depth + 1] = next;
        gbnf::set_bit(mask, node.token);
        ++at;
      }
    }
  }

  // The length up to which the DFA accepts every text of the slice's characters, provided that it accepts none longer.
  static std::optional<int> uniform_length(const Slice& slice, gbnf::Automaton& automaton, gbnf::State state) {
    States frontier{state};
    for (int length = 0; length < kSliceLength; ++length) {
      States next;
      for (const gbnf::State from : frontier) {
        for (const char byte : slice.ascii) insert(next, automaton.advance(from, uint8_t(byte)));
        if (slice.has_non_ascii && !add_non_ascii(automaton, from, next)) return {};
      }
      std::ranges::sort(next);
      if (next[0] == gbnf::kDead) return next.size() == 1 ? std::optional(length) : std::nullopt;
      if (next.size() > kMaxFrontier) return {};
      if (next == frontier) break;
      frontier = std::move(next);
    }
    return kSliceLength;
  }

  // Inserts unless present. The states are few, and mostly repeat the last.
  static void insert(States& states, gbnf::State state) {
    if (!states.empty() && states.back() == state) return;
    if (std::ranges::find(states, state) == states.end()) states.push_back(state);
  }

  // Adds the states that the characters of two to four bytes lead to. Returns false for an irregular class, such as
  // \p{L}, which has more states inside its characters than a walk of the trie would ever visit.
  static bool add_non_ascii(gbnf::Automaton& automaton, gbnf::State from, States& out) {
    struct Form {  // the valid first two bytes of UTF-8
      int first_lead, last_lead, first_second, last_second;
    };
    constexpr Form kForms[] = {{0xC2, 0xDF, 0x80, 0xBF}, {0xE0, 0xE0, 0xA0, 0xBF}, {0xE1, 0xEC, 0x80, 0xBF},
                               {0xED, 0xED, 0x80, 0x9F}, {0xEE, 0xEF, 0x80, 0xBF}, {0xF0, 0xF0, 0x90, 0xBF},
                               {0xF1, 0xF3, 0x80, 0xBF}, {0xF4, 0xF4, 0x80, 0x8F}};
    const auto step = [&](const States& states, int first, int last) {
      States next;
      for (const gbnf::State state : states)
        for (int byte = first; byte <= last; ++byte) insert(next, automaton.advance(state, uint8_t(byte)));
      return next;
    };
    for (const Form& form : kForms) {
      States states = step(step({from}, form.first_lead, form.last_lead), form.first_second, form.last_second);
      if (states.size() > kMaxFrontier / 4) return false;
      for (size_t read = 2; read < utf8_length(form.first_lead); ++read) states = step(states, 0x80, 0xBF);
      for (const gbnf::State state : states) insert(out, state);
    }
    return true;
  }

  StringTable pieces_;
  std::vector<Token> end_tokens_;
  std::vector<Slice> slices_;
  size_t longest_ = 0;
};

}  // namespace ix
