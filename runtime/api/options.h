// From ix_load's JSON to a Session's options. The keys are the option table's `library_key`s.
#pragma once

#include "runtime/lossy/sidecars.h"
#include "runtime/session/options/json_options.h"
#include "runtime/session/options/resolve.h"

namespace ix {

inline SessionOptions library_options(const Json& json, const ModelFile& file) {
  const Settings settings = read_library_options(Field(&json));
  const std::string path = file.shards()[0].name();
  SessionOptions served = resolve_settings(settings, file.metadata());
  served.name = std::filesystem::path(path).filename().string();
  if (settings.lossy.sparsity > 0) {
    served.load = with_sparsity(file, settings.load, settings.lossy.sparsity, [&] {
      const auto found = Sidecars(file, path).find(CalibrationPart::Masks, settings.lossy.calibration);
      if (!found) fail("sparsity needs a calibration; make one with `inference-x calibrate`");
      return *found;
    });
  }
#ifdef __EMSCRIPTEN__
  served.engine.has_thread = false;
  served.load.streams_experts = false;
#endif
  return served;
}

}  // namespace ix
