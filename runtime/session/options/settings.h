// The values of the options that several fronts share. table.h says how each is spelled and what it may be.
#pragma once

#include <optional>
#include <set>
#include <string>

#include "runtime/engine/engine_options.h"
#include "runtime/engine/sampling/sampling_options.h"
#include "runtime/lossy/lossy_options.h"
#include "runtime/model/load_options.h"

namespace ix {

// The options that a request can set too. Settings has their defaults, and each Task its own values.
struct TaskOptions {
  SamplingOptions sampling;  // choose_sampling() adds the model's own defaults
  int max_tokens = -1;       // -1: until an end token or the end of the context
  bool ignore_eos = false;
  int reasoning_budget = -1;                      // tokens; -1: no limit
  bool caches_prompt = true;                      // if not, the prefix cache is neither read nor written
  int max_draft_tokens = kDefaultMaxDraftTokens;  // a request can only lower it
  bool infills_suffix_first = false;

  // This part of a Settings or a Task.
  [[nodiscard]] TaskOptions& task_options() { return *this; }
};

// A member's initializer is its option's default.
struct Settings : TaskOptions {
  LoadOptions load;
  LossyOptions lossy;

  std::string grammar, json_schema;

  std::string chat_template;                // a built-in name or Jinja text; empty: the model's own
  std::string chat_template_kwargs;         // a JSON object
  std::optional<bool> reasoning;            // unset: as the template does
  std::string reasoning_effort;             // empty: the template's own
  std::optional<bool> preserves_reasoning;  // of earlier turns
  bool keep_thinking = false;               // reasoning stays in the answer's text
  bool continues_answers = true;            // a last message that is the assistant's is continued

  std::string mmproj;        // the image encoder's file
  bool finds_mmproj = true;  // in the model's file or beside it, if none is named
  std::string found_mmproj;  // no option: the model's own, where that does not lie beside the file that runs

  bool speculate = true;
  int parallel = kDefaultMaxRunning;
  std::optional<size_t> cache_ram;  // bytes of prefix cache; unset: the front's own default

  // The Option::name() of each option that was set, even if to its default.
  std::set<std::string> given;

  [[nodiscard]] bool has_seed() const { return given.contains("--seed"); }
};

}  // namespace ix
