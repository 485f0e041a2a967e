// The sign and verify commands, and --trust.
#pragma once

#include "runtime/cli/commands.h"
#include "runtime/identity.h"
#include "runtime/model/model_file.h"
#include "runtime/platform/file_guard.h"

namespace ix {

inline ModelFile open_trusted(const std::filesystem::path& path, const std::vector<std::string>& key_files) {
  ModelFile file(path);
  if (!key_files.empty()) Signature(file.shards()).verify(key_files);
  return file;
}

inline void sign_model(const Options& options) {
  const SigningKey key = SigningKey::read_private(options.signing_key);
  const ModelFile file(locate_model(options));
  const Signature signature(file.shards());
  FileGuard::check_output(signature.path());
  signature.write(key);
  fmt::print("Wrote {}\n", signature.path());
}

inline void verify_model(const Options& options) {
  const ModelFile file(locate_model(options));
  fmt::print("Signed by {}\n", Signature(file.shards()).verify(options.model.trusted));
}

}  // namespace ix
