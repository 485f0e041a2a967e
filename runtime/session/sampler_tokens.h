// Gives the sampler what DRY and the infill stage need to know of the vocabulary.
#pragma once

#include <set>

#include "runtime/engine/sampling/sampling_options.h"
#include "runtime/text/json.h"
#include "runtime/text/tokenizer/tokenizer.h"

namespace ix {

// A breaker may lie within a token, or start at the end of one and go on in others.
inline BreakerTokens breaker_tokens(const Json& breakers, const Tokenizer& tokenizer) {
  std::set<std::vector<Token>> found;
  for (const Json& each : breakers) {
    const std::string_view breaker = each.get_ref<const std::string&>();
    if (breaker.empty()) continue;
    for (Token token = 0; token < tokenizer.size(); ++token) {
      const std::string_view piece = tokenizer.piece_or_name(token);
      if (piece.find(breaker) != std::string_view::npos) found.insert({token});
    }
    for (size_t cut = 1; cut < breaker.size(); ++cut) {
      std::vector<Token> spelling = tokenizer.encode(breaker.substr(cut), false, false);
      spelling.insert(spelling.begin(), kNoToken);
      for (Token token = 0; token < tokenizer.size(); ++token) {
        const std::string_view piece = tokenizer.piece_or_name(token);
        if (!piece.ends_with(breaker.substr(0, cut)) || piece.find(breaker) != std::string_view::npos) continue;
        spelling[0] = token;
        found.insert(spelling);
      }
    }
  }
  return {found.begin(), found.end()};
}

// The tokenizer must outlive the options. `may_end` is false under a grammar, which decides where an answer ends.
inline void add_sampler_tokens(SamplingOptions& sampling, const Tokenizer& tokenizer, bool may_end) {
  if (sampling.has_effect(SamplerStage::Dry))
    sampling.breakers =
        std::make_shared<BreakerTokens>(breaker_tokens(parse_json(sampling.dry_sequence_breakers), tokenizer));
  if (sampling.stages.find(static_cast<char>(SamplerStage::Infill)) == std::string::npos) return;
  InfillTokens infill{[&tokenizer](Token token) { return tokenizer.piece(token); }, tokenizer.end_tokens(), {}};
  if (may_end && tokenizer.eos() && std::ranges::count(sampling.banned, *tokenizer.eos()) == 0)
    infill.fallback_end = tokenizer.eos();
  sampling.infill = std::make_shared<InfillTokens>(std::move(infill));
}

}  // namespace ix
