// The messages between the ranks of an MPI job. Only reading them is fuzzed, since a rank trusts what they ask for.
#pragma once

#include "runtime/engine/pipeline/step_message.h"
#include "runtime/session/divided_model.h"
#include "tests/fuzz/checks.h"

namespace ix::fuzz {

// What was read must be written as the same bytes.
template <class... Values>
void read_and_write_again(const Ring::Message& message, Values... values) {
  read_message(message, values...);
  const Ring::Message written = make_message(kind_of(message), values...);
  require(written.size() <= message.size() && std::equal(written.begin(), written.end(), message.begin()));
}

inline void wire(const std::string& input) {
  if (input.empty()) return;
  const Ring::Message message(input.begin(), input.end());
  if (kind_of(message) == MessageKind::Open) return read_and_write_again(message, OpenMessage{});
  read_and_write_again(message, StepMessage{}, std::vector<float>{});
}

}  // namespace ix::fuzz
