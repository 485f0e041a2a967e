// A session's fingerprint: a hash of all that can change an answer and that a request does not say itself.
#pragma once

#include <string>

#include "runtime/model/fingerprint.h"
#include "runtime/session/session_options.h"

namespace ix {

// Reads all the weights, on so many threads. `vision` may be null.
inline std::string make_fingerprint(const Model& model, const Vision* vision, const SessionOptions& options,
                                    int threads) {
  Digest digest;
  digest.add(content_digest(model, threads)).add(computation_digest(model));
  digest.add(fmt::to_string(model.memory().context)).add(options.answer_settings);
  if (kSeesImages && vision != nullptr) digest.add(vision->digest());
  return "fp_" + digest.finish().substr(0, 16);
}

}  // namespace ix
