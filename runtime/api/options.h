// From ix_load's JSON to how the model is loaded and served.
#pragma once

#include "runtime/lossy/masks.h"
#include "runtime/lossy/sidecars.h"
#include "runtime/serve/served_model.h"

namespace ix {

class LibraryOptions {
 public:
  // A misspelt option would be silently without effect, so it is an error.
  static ServedOptions read(const Json& json, const ModelFile& file) {
    LibraryOptions reader(json);
    ServedOptions served = reader.served(file);
    for (const auto& item : reader.root_.object().items())
      if (!reader.known_.contains(item.key())) reader.root_[item.key()].refuse("is no option of ix_load");
    return served;
  }

 private:
  explicit LibraryOptions(const Json& json) : root_(&json) {}

  Field operator[](const std::string& key) { return root_[*known_.insert(key).first]; }

  static int choice(const Field& field, std::span<const std::string_view> names) {
    const auto found = std::ranges::find(names, field.text_or(std::string(names[0])));
    if (found == names.end()) field.refuse("must be one of {}", fmt::join(names, ", "));
    return static_cast<int>(found - names.begin());
  }

  ServedOptions served(const ModelFile& file) {
    LibraryOptions& own = *this;
    ServedOptions served;
    served.name = std::filesystem::path(file.shards()[0].name()).filename().string();
    served.load = load(file);
    served.format.choice = own["chat_template"].text_or("");
    served.defaults.sampling = SamplingOptions::of_model(file.metadata());
    SchedulerOptions& engine = served.scheduler;
    engine.most_running = kUsualMostRunning;
    engine.speculation.most_guesses = own["speculate"].flag(true) ? kUsualMostGuesses : 0;
    own["parallel"].read(engine.most_running, 1);
    if (own["cache_ram"]) engine.kept_bytes = bytes(own["cache_ram"]);
#ifdef __EMSCRIPTEN__
    engine.has_thread = false, served.load.streams_experts = false;
#endif
    return served;
  }

  LoadOptions load(const ModelFile& file) {
    constexpr std::string_view kPoolings[] = {"model", "mean", "cls", "last"};
    LibraryOptions& own = *this;
    LoadOptions load;
    own["threads"].read(load.threads, 0, 1024);
    own["context"].read(load.context, 0, Config::kLongestContext);
    own["batch"].read(load.chunk, 1, 1 << 16);
    if (own["ram"]) load.ram = bytes(own["ram"]);
    load.isa = own["isa"].text_or(""), load.repack = own["repack"].flag(true);
    load.key_type = static_cast<CacheType>(choice(own["cache_type_k"], kCacheTypeNames));
    load.value_type = static_cast<CacheType>(choice(own["cache_type_v"], kCacheTypeNames));
    load.pooling = static_cast<Pooling>(choice(own["pooling"], kPoolings));
    const std::string calibration = own["calibration"].text_or("");
    if (own["sparsity"] && !own["sparsity"].is(0)) {
      const Model plain(file, load);
      check_maskable(plain);
      const auto found = Sidecars(file, file.shards()[0].name()).find(CalibrationPart::Masks, calibration);
      if (!found) fail("sparsity needs a calibration; make one with `inference-x calibrate`");
      load.masks = choose_masks(found->layers, plain, own["sparsity"].number(0.0, 0.9));
    }
    return load;
  }

  static size_t bytes(const Field& field) {
    return static_cast<size_t>(std::min(field.number(0.0, 1e18), double(SIZE_MAX)));
  }

  Field root_;
  std::set<std::string> known_;
};

}  // namespace ix
