// From the flags to a model that takes tasks: what the server and batch runs share.
#pragma once

#include "runtime/cli/generation_flags.h"
#include "runtime/serve/served_model.h"

namespace ix {

inline void log_line(const std::string& line) { print_message("{}\n", line); }

inline void warn_of_template(const ServedModel& model) {
  if (model.format().is_a_guess() && !model.embeds())
    log_line("warning: the model has no chat template, so ChatML is a guess; see --chat-template");
  if (!model.format().note().empty()) log_line("note: " + model.format().note());
  if (!model.scheduler().context_note().empty()) log_line("note: " + model.scheduler().context_note());
}

inline std::string served_name(const ModelSource& source) {
  if (!source.repo.empty()) return source.repo;
  return std::filesystem::absolute(source.path + "/").lexically_normal().parent_path().filename().string();
}

// `grammar` is choose_grammar()'s, which a batch run asks for before it fetches the model.
inline ServedOptions choose_served(const Options& options, const ModelFile& file, std::string grammar) {
  const ServeFlags& flags = options.serve;
  ServedOptions served;
  served.name = flags.alias.empty() ? served_name(options.model) : flags.alias;
  served.load = options.load;
  served.scheduler = {flags.parallel, static_cast<size_t>(flags.queue), flags.cache_ram, nullptr,
                      choose_speculation(options)};
  served.format = choose_template(options);
  served.fixed_seed = options.sampling.seed.has_value();
  served.split_thinking = !options.keep_thinking;
  Task& defaults = served.defaults;
  defaults.sampling = choose_sampling(options.sampling, file.metadata());
  defaults.ignore_eos = options.sampling.ignore_eos;
  defaults.max_tokens = options.max_tokens;
  defaults.stops = options.modelfile.stops;
  served.usual_max_tokens = options.modelfile.max_tokens;
  served.modelfile_digest = options.modelfile.digest;
  defaults.caches_prompt = flags.caches_prompts;
  defaults.may_continue = flags.continues_answers;
  if (!options.json_schema.empty()) defaults.schema = parse_json(options.json_schema);
  defaults.grammar = std::move(grammar);
  if (const Json thinking = served.format.variables.value("enable_thinking", Json()); thinking.is_boolean())
    defaults.thinking = thinking.get<bool>();
  defaults.thinking_budget = options.reasoning_budget;
  return served;
}

}  // namespace ix
