// Finds a model's draft head, in its file or beside it, and decides whether to load it.
#pragma once

#include <functional>
#include <memory>

#include "runtime/model/draft_head_files.h"
#include "runtime/model/model_plan.h"

namespace ix {

using OpenFile = std::function<ModelFile(const std::filesystem::path&)>;

// Nobody asked for this head by name, so it must never keep the model from running.
class DraftHeadChoice {
 public:
  DraftHeadChoice() = default;

  // `open` is for the files beside the model, and may refuse one.
  DraftHeadChoice(const ModelFile& model, const LoadOptions& load, const OpenFile& open) {
    const bool is_in_file = has_mtp_head(model.header());
    const auto paths = is_in_file ? std::vector<std::filesystem::path>() : draft_heads_beside(model.shards()[0].name());
    if (!is_in_file && paths.empty()) return;
    const ModelPlan plain(model, load);
    if (plain.config.pooling != Pooling::None || !plain.shortage().empty()) return;
    if (is_in_file) try_head(plain, "the model's draft head", [&] { return &model; });
    for (const std::filesystem::path& path : paths) {
      try_head(plain, "the draft head " + path.filename().string(), [&] {
        beside_ = std::make_unique<ModelFile>(open(path));
        return beside_.get();
      });
      if (file_ != nullptr) return;
    }
    beside_.reset();
  }

  // Null if there is none to load.
  [[nodiscard]] const ModelFile* file() const { return file_; }
  // Why a head that was found is not used, or that it shortens the context.
  [[nodiscard]] const std::vector<std::string>& notes() const { return notes_; }

 private:
  // Where memory limits the context, a head may shorten it, but not below this.
  static constexpr int kLongContext = 32768;

  void try_head(const ModelPlan& plain, const std::string& name, const std::function<const ModelFile*()>& open) try {
    LoadOptions load = plain.options;
    load.draft_head_file = open();
    const ModelPlan plan(plain.file, load);
    // Each draft token needs experts of its own, so reading those from disk costs more than it gains.
    if (!plan.shortage().empty() || plan.memory().experts.on_disk()) fail("the memory has no room for it");
    const int context = plan.memory().context;
    if (context < std::min(plain.memory().context, kLongContext))
      fail("it would cut the context to {0} tokens, which -c {0} allows", context);
    file_ = load.draft_head_file;
    if (context < plain.memory().context)
      notes_.push_back(
          fmt::format("{} leaves memory for a context of {} tokens; with a higher -c, up to {}, it is left out", name,
                      context, plain.memory().context));
  } catch (const Error& error) {
    notes_.push_back(fmt::format("{} is not used: {}", name, cause_of(error)));
  }

  std::unique_ptr<const ModelFile> beside_;
  const ModelFile* file_ = nullptr;
  std::vector<std::string> notes_;
};

}  // namespace ix
