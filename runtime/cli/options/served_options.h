// From the command line to a Session's options: the option table's, then those of the Modelfile and of the server.
#pragma once

#include "runtime/cli/commands.h"
#include "runtime/cli/options/drafter_options.h"
#include "runtime/session/options/resolve.h"
#include "runtime/session/session.h"
#include "runtime/text/grammar/json_schema/schema_to_gbnf.h"

namespace ix {

inline void log_line(const std::string& line) { print_message("{}\n", line); }

inline void warn_of_template(const Session& model) {
  if (model.chat_template().is_fallback() && !model.is_embedding_model() && !model.is_reranker())
    log_line("warning: the model has no chat template, so ChatML is a guess; see --chat-template");
  if (!model.chat_template().note().empty()) log_line("note: " + model.chat_template().note());
  for (const std::string& note : model.notes()) log_line("note: " + note);
}

inline std::string served_name(const ModelSource& source) {
  if (!source.repo.empty()) return source.repo;
  return std::filesystem::absolute(source.path + "/").lexically_normal().parent_path().filename().string();
}

// As GBNF; empty if answers are unconstrained.
inline std::string choose_grammar(const Options& options) try {
  return options.json_schema.empty() ? options.grammar : schema_to_gbnf(parse_json(options.json_schema), false);
} catch (const Error& error) {
  fail<UsageError>("the JSON schema cannot be used: {}", error.what());
}

inline void apply_modelfile(const Modelfile& modelfile, SessionOptions& served) {
  TemplateOptions& format = served.chat_template;
  format.go_template = modelfile.go_template;
  format.renderer = modelfile.renderer;
  format.has_parser = modelfile.has_parser;
  format.system = modelfile.system;
  for (const auto& [role, content] : modelfile.messages)
    format.history.push_back({{"role", role}, {"content", content}});
  served.defaults.stops = modelfile.stops;
  served.fallback_max_tokens = modelfile.max_tokens;
  served.answer_settings += modelfile.digest;
}

// `grammar` is choose_grammar()'s, which a batch run asks for before it fetches the model.
inline SessionOptions choose_served(const Options& options, const ModelFile& file, std::string grammar) {
  constexpr size_t kDefaultCacheRam = size_t{8} << 30;  // llama-server's
  SessionOptions served = resolve_settings(options, file.metadata());
  apply_modelfile(options.modelfile, served);
  served.name = options.serve.aliases.empty() ? served_name(options.model) : options.serve.aliases[0];
  served.engine.max_waiting = options.serve.queue;
  served.engine.prefix_cache_bytes = options.cache_ram.value_or(kDefaultCacheRam);
  choose_drafter(options, served);
  served.chat_template.adds_system = !owns_system_message(options.command);
  if (!options.json_schema.empty()) served.defaults.schema = parse_json(options.json_schema);
  served.defaults.grammar = std::move(grammar);
  return served;
}

}  // namespace ix
