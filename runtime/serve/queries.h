// The routes that ask about the model or its tokens, and generate nothing.
#pragma once

#include <fmt/chrono.h>

#include "core/version.h"
#include "runtime/protocol/anthropic.h"
#include "runtime/protocol/llama.h"
#include "runtime/serve/responder.h"

namespace ix::queries {

// With the fields of OpenAI, Anthropic and llama-server. A model's task and context are known once it is loaded.
inline Json model(const ModelEntry& entry, std::span<const LoadedModel> loaded, bool sees_images) {
  const std::time_t created = std::chrono::system_clock::to_time_t(entry.modified);
  Json json = {{"id", entry.name},
               {"object", "model"},
               {"created", created},
               {"owned_by", "inference-x"},
               {"type", "model"},
               {"display_name", entry.name},
               {"created_at", fmt::format("{:%FT%TZ}", fmt::gmtime(created))},
               {"aliases", entry.aliases},
               {"architecture", {{"input_modalities", Json::array({"text"})}}},
               {"status", {{"value", "unloaded"}}}};
  if (sees_images) json["architecture"]["input_modalities"].push_back("image");
  for (const LoadedModel& each : loaded) {
    if (each.entry.name != entry.name) continue;
    json["status"]["value"] = each.task != nullptr ? "loaded" : "loading";
    if (each.task != nullptr) json["task"] = each.task;
    json["max_model_len"] = each.context;
  }
  return json;
}

inline Json models(ServedModels& served) {
  const std::vector<ModelEntry> entries = served.list();
  const std::vector<LoadedModel> loaded = served.loaded();
  Json data = Json::array();
  Json summaries = Json::array();  // where llama-server's clients look for "multimodal"
  for (const ModelEntry& entry : entries) {
    const bool sees_images = served.sees_images(entry);
    data.push_back(model(entry, loaded, sees_images));
    Json capabilities = Json::array({"completion"});
    if (sees_images) capabilities.push_back("multimodal");
    summaries.push_back({{"name", entry.name}, {"model", entry.name}, {"capabilities", std::move(capabilities)}});
  }
  return {{"object", "list"},
          {"data", std::move(data)},
          {"models", std::move(summaries)},
          {"has_more", false},
          {"first_id", entries.empty() ? Json() : Json(entries.front().name)},
          {"last_id", entries.empty() ? Json() : Json(entries.back().name)}};
}

// Where llama-server gives a path, these give only the file's name: the rest is none of a client's business.
inline std::string file_name_of(const std::string& path) {
  return std::filesystem::path(trimmed(path, "/")).filename().string();
}

inline Json props(const Session& session) {
  const Tokenizer& tokenizer = session.tokenizer();
  return {{"model_alias", session.name()},
          {"model_path", file_name_of(session.model().file.shards()[0].name())},
          {"default_generation_settings",
           {{"n_ctx", session.context()}, {"params", generation_settings(session.new_task())}}},
          {"total_slots", session.max_running()},
          {"chat_template", session.chat_template().source()},
          {"bos_token", tokenizer.text(tokenizer.bos().value_or(kNoToken))},
          {"eos_token", tokenizer.text(tokenizer.eos().value_or(kNoToken))},
          {"modalities", {{"vision", session.sees_images()}, {"audio", false}}},
          {"media_marker", kMediaMarker},
          {"build_info", fmt::format("inference-x {}", kVersion)}};
}

// Requests have no slots here, so these only tell how many run.
inline Json slots(const Session& session) {
  constexpr int kMaxSlots = 1024;
  const int running = session.engine().status().running;
  Json list = Json::array();
  for (int id = 0; id < std::min(session.max_running(), kMaxSlots); ++id)
    list.push_back({{"id", id}, {"n_ctx", session.context()}, {"is_processing", id < running}});
  return list;
}

inline Json adapters(const Session& session) {
  Json list = Json::array();
  for (const ScaledAdapter& each : session.model().options.adapters)
    list.push_back({{"id", list.size()}, {"path", file_name_of(each.adapter->path)}, {"scale", each.scale}});
  return list;
}

inline Json tokenize(const Session& session, const Field& body, HttpCall& call) {
  check_fields(body, kTokenizeApi);
  const bool with_pieces = body["with_pieces"].flag();
  const std::vector<Token> ids =
      session.tokenizer().encode(body["content"].text(), body["add_special"].flag(), body["parse_special"].flag(true));
  call.memory.add(ids.size() * (with_pieces ? request_cost::kPerDescribedToken / 2 : request_cost::kPerToken));
  Json tokens = Json::array();
  for (const Token token : ids) {
    const std::string bytes = with_pieces ? session.bytes_of(token) : "";
    const Json piece =
        replace_invalid_bytes(bytes) == bytes ? Json(bytes) : Json(std::vector<uint8_t>(bytes.begin(), bytes.end()));
    tokens.push_back(with_pieces ? Json{{"id", token}, {"piece", piece}} : Json(token));
  }
  return {{"tokens", std::move(tokens)}};
}

inline Json detokenize(const Session& session, const Field& body, HttpCall& call) {
  check_fields(body, kDetokenizeApi);
  if (!body["tokens"]) body["tokens"].refuse("is required");
  const std::vector<Token> tokens = read_tokens(body["tokens"], session.tokenizer());
  size_t bytes = 0;
  for (const Token token : tokens) bytes += session.tokenizer().piece_or_name(token).size();
  call.memory.add(bytes * request_cost::kPerByte);
  std::string content;
  for (const Token token : tokens) content += session.bytes_of(token);
  return {{"content", std::move(content)}};
}

inline Json apply_template(const Session& session, const Field& body, HttpCall& call) {
  const ChatDialect dialect(session, body);
  Responder::charge_for_text(call, dialect.task, 0);
  std::string prompt;
  for (const TextRun& run : session.render(dialect.task)) prompt += run.text;
  return {{"prompt", with_media_markers(prompt)}};
}

template <class DialectType>
Json count_tokens(const Session& session, const Field& body, HttpCall& call) {
  const DialectType dialect(session, body);
  Responder::charge_for_text(call, dialect.task, SIZE_MAX);
  return {{"input_tokens", session.encode_chat(dialect.task).size()}};
}

}  // namespace ix::queries
