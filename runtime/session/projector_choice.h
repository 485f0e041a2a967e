// Finds a model's image encoder: in the file that --mmproj names, in the model's own file, or beside it.
#pragma once

#include <memory>
#include <string>

#include "runtime/engine/prompt.h"
#include "runtime/model/projector_files.h"
#include "runtime/session/draft_head_choice.h"
#include "runtime/vision/vision.h"

namespace ix {

struct ProjectorOptions {
  std::string path;       // --mmproj
  bool searches = false;  // for one, if there is no path
  std::string found;      // the search's result, if a front knows it
};

// An encoder that nobody asked for by name must never keep the model from running.
class ProjectorChoice {
 public:
  ProjectorChoice() = default;

  // `open` may refuse a file. It enters the encoder's memory in `load`.
  ProjectorChoice(const ModelFile& model, LoadOptions& load, const ProjectorOptions& options, const OpenFile& open) {
    if (!options.path.empty()) {
      use(model, std::make_unique<ModelFile>(open(options.path)), load);
      load = with_room(load);
      return;
    }
    if (!options.searches || find_architecture(model.metadata()).is_encoder) return;
    const bool is_inside = holds_image_encoder(model);
    std::optional<std::filesystem::path> beside;
    if (!is_inside) beside = options.found.empty() ? projector_beside(model.shards()[0].name()) : options.found;
    if (!is_inside && !beside) return;
    const ModelPlan plain(model, load);
    try {
      use(model, beside ? std::make_unique<ModelFile>(open(*beside)) : nullptr, load);
      check_room(plain, ModelPlan(model, with_room(load)));
      load = with_room(load);
    } catch (const Error& error) {
      vision_.reset();
      note_ = fmt::format("images are off, since {} is not used: {}",
                          beside ? beside->filename().string() : "the model's image encoder", cause_of(error));
    }
  }

  // Null if the model reads only text.
  [[nodiscard]] const Vision* vision() const { return vision_.get(); }
  // Why an encoder that was found is not used, or empty.
  [[nodiscard]] const std::string& note() const { return note_; }

 private:
  void use(const ModelFile& model, std::unique_ptr<ModelFile> own_file, const LoadOptions& load) {
    file_ = std::move(own_file);
    vision_ = std::make_shared<Vision>(file_ ? *file_ : model, Config(model.metadata(), load), load);
    const std::string_view placeholder = vision_->kind().placeholder;
    if (!has_special_token(model.metadata(), placeholder))
      fail("the model has no special token {} for this encoder's images; use this model's own mmproj file",
           placeholder);
  }

  static bool has_special_token(const Metadata& metadata, std::string_view text) {
    constexpr int kControl = 3, kUserDefined = 4;
    const auto tokens = metadata.list<std::string_view>("tokenizer.ggml.tokens");
    const auto types = metadata.list<int>("tokenizer.ggml.token_type");
    const size_t token = std::ranges::find(tokens, text) - tokens.begin();
    return token < std::min(tokens.size(), types.size()) && (types[token] == kControl || types[token] == kUserDefined);
  }

  [[nodiscard]] size_t reserved_bytes() const { return vision_->memory_bytes() + kCachedEmbeddingBytes; }

  [[nodiscard]] LoadOptions with_room(LoadOptions load) const {
    load.taken_ram += reserved_bytes();
    if (vision_->attention() != ImageAttention::Causal)
      load.max_step_tokens = std::max(load.max_step_tokens, vision_->max_crop_tokens());
    return load;
  }

  void check_room(const ModelPlan& plain, const ModelPlan& seeing) const {
    const MemoryPlan &without = plain.memory(), &with = seeing.memory();
    if (!seeing.shortage().empty() || with.context < std::min(without.context, MemoryPlan::kUsefulContext) ||
        with.experts.on_disk() != without.experts.on_disk())
      fail("the memory has no room for its {} MiB, which a larger --ram would give", reserved_bytes() >> 20);
  }

  std::unique_ptr<const ModelFile> file_;
  std::shared_ptr<const Vision> vision_;  // a unique_ptr would need the destructor, which WebAssembly does not link
  std::string note_;
};

}  // namespace ix
