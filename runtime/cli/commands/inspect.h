// The inspect command: a file's metadata and tensors, and the memory that running it would take. It reads no weights.
#pragma once

#include <nlohmann/json.hpp>

#include "runtime/cli/options/drafter_options.h"

namespace ix {
namespace inspection {

using Json = nlohmann::ordered_json;

// Escapes control characters, so a file cannot write to the terminal.
inline std::string to_text(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

// A long array, such as the vocabulary, is given by its length and first elements.
inline Json describe(const Value& value) {
  constexpr size_t kMaxWholeList = 256, kShown = 8;
  const bool whole = value.count <= kMaxWholeList;
  Json elements = Json::array();
  value.for_each([&](auto element) {
    if (whole || elements.size() < kShown) elements.push_back(element);
  });
  if (!value.is_array) return elements[0];
  return whole ? elements : Json{{"length", value.count}, {"first", elements}};
}

inline Json expert_plan(const ModelPlan& model) {
  const ExpertPlan& plan = model.memory().experts;
  const MoeConfig& config = model.config.experts;
  const size_t all = model.weights().expert_file_bytes();
  return {{"count", config.count},
          {"used", config.top_k},
          {"bytes", all},
          {"bytes_per_token", all / config.count * config.top_k},
          {"on_disk", plan.on_disk()},
          {"cache_bytes", plan.bytes},
          {"cached_per_layer", plan.on_disk() ? std::ranges::max(plan.layer_slots) : config.count}};
}

inline void print_expert_plan(const Json& plan) {
  const auto size = [&](const char* key) { return readable_bytes(plan[key].get<size_t>()); };
  const int count = plan["count"];
  const int used = plan["used"];
  fmt::print("  experts    a token uses {} of {} a layer: {} of {}, {:.3g} times less than all\n", used, count,
             size("bytes_per_token"), size("bytes"), double(count) / used);
  if (plan["on_disk"].get<bool>())
    fmt::print("             read from disk into a cache of {}, which keeps up to {} a layer\n", size("cache_bytes"),
               plan["cached_per_layer"].get<int>());
}

inline Json memory_plan(const ModelFile& file, const Options& options) try {
  LoaderOptions loader;
  choose_drafter(options, loader);
  const TargetAndDrafter models(file, with_capped_context(file.metadata(), options.load), loader, options.speculate);
  const Model& model = models.target();
  const MemoryPlan& plan = model.memory();
  Json json = {{"isa", model.kernels.name},
               {"threads", model.options.threads},
               {"context", plan.context},
               {"weights_bytes", plan.weight_bytes},
               {"workspace_bytes", plan.workspace_bytes},
               {"kv_bytes_per_token", plan.page_bytes / plan.page_tokens},
               {"kv_open_bytes", kTurboBlockPages * plan.open_page_bytes},
               {"kv_bytes_at_full_context", plan.kv_bytes(plan.context)},
               {"available_bytes", plan.budget}};
  for (size_t layer = 0; layer < model.config.layers.size(); ++layer) {
    if (model.config.layers[layer].attention() == nullptr) continue;
    const HeadLayout& head = model.config.head_layout(layer);
    const std::string keys(kCacheTypeNames[static_cast<int>(head.key_type)]);
    const std::string values(kCacheTypeNames[static_cast<int>(head.value_type)]);
    json["key_layers"][keys].push_back(layer);
    json["value_layers"][head.values_in_keys ? "within the keys" : values].push_back(layer);
  }
  if (const Model* head = model.draft_head())
    json["draft_head"] = {{"file", head->file.shards()[0].name()}, {"weights_bytes", head->memory().weight_bytes}};
  for (const std::string& note : models.notes()) json["notes"].push_back(note);
  if (model.kv.sliding_window > 0) {
    json["window"] = model.kv.sliding_window;
    json["window_bytes"] = plan.window_pages_per_sequence * plan.window_page_bytes;
  }
  if (plan.state_bytes > 0) json["state_bytes"] = plan.state_bytes;
  if (model.config.experts.count > 0) json["experts"] = expert_plan(model);
  if (!model.shortage().empty()) json["problem"] = model.shortage();
  return json;
} catch (const UsageError&) {
  throw;
} catch (const Error& error) {
  return {{"problem", error.what()}};
}

inline void print_memory_plan(const Json& plan) {
  const auto size = [&](const char* key) { return readable_bytes(plan[key].get<size_t>()); };
  fmt::print("  kernels    {}, {} threads\n  weights    {}\n  workspace  up to {}\n", plan["isa"].get<std::string>(),
             plan["threads"].get<int>(), size("weights_bytes"), size("workspace_bytes"));
  fmt::print("  KV cache   {} bytes a token, taken as used; {} at the context of {}\n  available  {}\n",
             plan["kv_bytes_per_token"].get<size_t>(), size("kv_bytes_at_full_context"), plan["context"].get<int>(),
             size("available_bytes"));
  for (const std::string side : {"key", "value"})
    for (const auto& [type, layers] : plan[side + "_layers"].items())
      fmt::print("  {:<10} {} in {}\n", side + "s", type,
                 plan[side + "_layers"].size() == 1 && !plan.contains("state_bytes") ? "all layers"
                                                                                     : "layers " + layers.dump());
  if (plan.contains("experts")) print_expert_plan(plan["experts"]);
  if (plan.contains("draft_head"))
    fmt::print("  draft head {}, from {}; counted above\n",
               readable_bytes(plan["draft_head"]["weights_bytes"].get<size_t>()), to_text(plan["draft_head"]["file"]));
  if (plan.contains("window"))
    fmt::print("  windows    up to {} a request, in the layers that see {} tokens; counted above\n",
               size("window_bytes"), plan["window"].get<int>());
  if (plan.contains("state_bytes"))
    fmt::print("  state      {} a request, in the recurrent layers; counted above\n", size("state_bytes"));
  if (plan["kv_open_bytes"] != 0)
    fmt::print("  open pages {} a request, for its last {} tokens at 8 bits; counted above\n", size("kv_open_bytes"),
               kTurboBlockTokens);
}

inline void print_text(const ModelFile& file, const Json& plan) {
  const auto bare = [](const std::string& name) {
    const std::string quoted = to_text(name);
    return quoted.substr(1, quoted.size() - 2);
  };
  int64_t parameters = 0;
  for (const Tensor& tensor : file.tensors()) parameters += tensor.values();
  fmt::print("GGUF version {}, {}, {} tensors, {:.1f} M parameters\n\nMetadata\n", file.version(),
             readable_bytes(file.bytes()), file.tensors().size(), double(parameters) / 1e6);
  for (const auto& [key, value] : file.stored_metadata().entries()) {
    const std::string text = to_text(describe(value));
    fmt::print("  {:<44} {:.100}{}\n", bare(key), text, text.size() > 100 ? " ..." : "");
  }
  fmt::print("\nTensors\n");
  for (const Tensor& tensor : file.tensors())
    fmt::print("  {:<36} {:<8} {:<20} {:>11}\n", bare(tensor.name), type_info(tensor.type).name,
               fmt::format("{}", fmt::join(tensor.shape, " x ")), readable_bytes(tensor.data.size()));
  fmt::print("\nMemory plan\n");
  if (plan.contains("isa")) print_memory_plan(plan);
  for (const Json& note : plan.value("notes", Json::array())) fmt::print("  note: {}\n", bare(note));
  if (plan.contains("problem")) fmt::print("  cannot run: {}\n", bare(plan["problem"]));
}

inline void print_json(const ModelFile& file, const Json& plan) {
  Json::object_t metadata;  // appended to, since looking a key up in an ordered object takes linear time
  for (const auto& [key, value] : file.stored_metadata().entries())
    metadata.Container::emplace_back(key, describe(value));
  Json tensors = Json::array();
  for (const Tensor& tensor : file.tensors())
    tensors.push_back({{"name", tensor.name},
                       {"type", type_info(tensor.type).name},
                       {"shape", tensor.shape},
                       {"bytes", tensor.data.size()}});
  fmt::print("{}\n", to_text({{"version", file.version()},
                              {"bytes", file.bytes()},
                              {"metadata", metadata},
                              {"tensors", tensors},
                              {"plan", plan}},
                             2));
}

}  // namespace inspection

inline void print_inspection(const Options& options) {
  const ModelFile file = open_model(options);
  const inspection::Json plan = inspection::memory_plan(file, options);
  if (options.json) return inspection::print_json(file, plan);
  inspection::print_text(file, plan);
}

}  // namespace ix
