// From -md, -hfd and --trust to the loader's choice of a drafter, and its way to open the files beside a model.
#pragma once

#include "runtime/cli/commands.h"
#include "runtime/session/loader.h"

namespace ix {

inline void choose_drafter(const Options& options, LoaderOptions& loader) {
  if (options.speculate && options.max_draft_tokens > 0 && options.draft.is_given())
    loader.draft_file = std::make_shared<ModelFile>(open_model(options.draft));
  loader.open_companion = [trusted = options.model.trusted](const std::filesystem::path& path) {
    ModelSource source;
    source.located = path.string();
    source.trusted = trusted;
    return open_model(source);
  };
}

}  // namespace ix
