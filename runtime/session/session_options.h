// All that a front decides about a Session before the model loads.
#pragma once

#include <string>

#include "runtime/session/loader.h"
#include "runtime/session/task.h"
#include "runtime/text/template/chat_template.h"

namespace ix {

struct SessionOptions : LoaderOptions {
  std::string name;
  TemplateOptions chat_template;
  bool has_chat_template = true;  // if not, only raw prompts are taken, and a broken template does no harm
  Task defaults;                  // its max_tokens is also the most that a task gets
  bool fixed_seed = false;        // otherwise each task starts with a random one
  bool splits_reasoning = true;   // the default of Task::splits_reasoning
  int fallback_max_tokens = -1;   // of a task that sets none, if `defaults` has none either
  std::string answer_settings;    // the settings that can change an answer, as text for the fingerprint
  bool warms_up = true;           // the token trie and the fingerprint are made at the start, and not on first use
};

}  // namespace ix
