// The flags of the server and of the commands that ask one, and what they mean together.
#pragma once

#include "runtime/cli/options/answering_commands.h"
#include "runtime/cli/options/server_flags.h"

namespace ix::commands {

// OLLAMA_HOST is [http://]HOST[:PORT], and either part may be left out.
inline void read_ollama_host(Arguments& line) {
  constexpr int kOllamasPort = 11434;
  ServeFlags& serve = line.options.serve;
  std::string host = trimmed(environment({"OLLAMA_HOST"}).value_or(""), " \"'/");
  int port = kOllamasPort;
  if (line.flags.is_set("--host") && line.flags.is_set("--port")) return;
  try {
    if (host.starts_with("http://")) host.erase(0, host.find("//") + 2);
    if (host.find('/') != std::string::npos)
      throw UsageError("HOST:PORT, since the server speaks plain HTTP at its root");
    // An IPv6 address has colons of its own, and needs brackets before a port.
    const size_t colon = host.rfind(':');
    if (colon != std::string::npos && (colon == host.find(':') || host[colon - 1] == ']')) {
      port = parse_number(host.substr(colon + 1), 0, 65535);
      host.erase(colon);
    }
  } catch (const UsageError& rule) {
    fail<UsageError>("OLLAMA_HOST cannot be used; it must be, or end in, {}", rule.what());
  }
  if (!line.flags.is_set("--port")) serve.port = port;
  if (!line.flags.is_set("--host") && !host.empty()) serve.host = trimmed(host, "[]");
}

inline void read_key_files(Arguments& line) {
  for (const std::string& path : line.key_files) {
    std::vector<std::string>& keys = line.options.serve.keys;
    const size_t before = keys.size();
    std::string text = read_text(path);
    std::ranges::replace(text, '\r', '\n');
    for (std::string& key : CLI::detail::split(text, '\n')) {
      CLI::detail::trim(key);
      if (!key.empty() && !key.starts_with('#')) keys.push_back(key);
    }
    if (keys.size() == before) fail("{} holds no key; put one on each line", path);
  }
}

inline void declare_serve(Arguments& line) {
  add_model_flags(line.flags, line.options.model, &line.model_paths);
  add_lora_flags(line.flags, line.options);
  line.flags.toggle({"--lora-init-without-apply", "Use the adapters only where a request asks for them"},
                    line.starts_without_adapters);
  add_many_models_flags(line.flags, line.options.serve);
  line.flags.group("Server");
  line.flags.ignore({"--serve"});
  add_server_flags(line.flags, line.options);
  line.flags.texts({"--api-key-file FILE", "More keys, one on each line", "LLAMA_ARG_API_KEY_FILE"}, line.key_files);
  line.flags.text({"--embedding-model M", "A second model, to embed or rerank: a path, a name or a repository"},
                  line.options.embedder.path);
  add_option(line.flags, line.options, "--pooling");
  line.flags.toggle(
      {"--rerank --reranking", "As --pooling rank, for a reranker that is not known as one", "LLAMA_ARG_RERANKING"},
      line.reranks);
  add_option(line.flags, line.options, "--spm-infill");
  declare_system_prompt(line);
  declare_generation(line);
}

// Whether there is one model, which is then options.model, or many.
inline void choose_models(Arguments& line) {
  ServeFlags& serve = line.options.serve;
  ModelSource &model = line.options.model, &embedder = line.options.embedder;
  embedder.trusted = model.trusted;
  embedder.token = model.token;
  embedder.offline = model.offline;
  embedder.may_be_repo = true;
  std::vector<std::string>& paths = line.model_paths;
  for (auto at = paths.begin(); at != paths.end();)
    at = std::find(paths.begin(), at, *at) != at ? paths.erase(at) : at + 1;
  // A script's unset variable must not put every model on offer.
  if (std::ranges::count(paths, "") > 0 || (line.flags.given("--hf-repo") && model.repo.empty()))
    line.wrong("no model: -m or -hf is empty");

  const bool is_one = paths.size() == 1 || (paths.empty() && (!model.repo.empty() || embedder.is_given()));
  serve.has_many_models = !is_one || !serve.models_folder.empty() || !serve.presets_file.empty();
  if (!serve.has_many_models) {
    if (!paths.empty()) model.path = paths[0];
    if (!model.is_given()) model = std::exchange(embedder, {});  // an embedding model that is given alone
    if (line.flags.given("--keep-alive") && serve.keep_alive >= 0)
      line.wrong("a server of one model keeps it loaded; --keep-alive is for many");
    return;
  }
  if (!model.repo.empty()) serve.models.push_back(model);
  if (embedder.is_given()) paths.push_back(embedder.path);
  for (const std::string& path : paths) serve.models.emplace_back(embedder).path = path;
  model.repo.clear();
  model.repo_file.clear();
  embedder.path.clear();
}

inline void finish_serve(Arguments& line) {
  choose_models(line);
  finish_generation(line);
  read_system_prompt(line, std::nullopt);
  if (line.reranks) option_named("--pooling").give(line.options).set(static_cast<double>(Pooling::Rank));
  if (line.starts_without_adapters)
    for (AdapterSource& adapter : line.options.adapters) adapter.scale = 0;
  if (line.options.serve.host.empty()) line.wrong("--host is empty");
  read_key_files(line);
}

// `serve` stands in for `ollama serve`, so it reads Ollama's variables too.
inline void finish_ollama_serve(Arguments& line) {
  ServeFlags& serve = line.options.serve;
  serve.replaces_ollama = true;
  read_ollama_host(line);
  for (const std::string& origin : CLI::detail::split(environment({"OLLAMA_ORIGINS"}).value_or(""), ','))
    if (!origin.empty()) serve.origins.push_back(trimmed(origin, " \"'"));
  try {
    serve.default_context = parse_number(environment({"OLLAMA_CONTEXT_LENGTH"}).value_or("0"), 0, kMaxTokens);
  } catch (const UsageError& rule) {
    fail<UsageError>("OLLAMA_CONTEXT_LENGTH must be {}; correct or unset it", rule.what());
  }
  finish_serve(line);
}

inline void declare_client(Arguments& line) {
  line.flags.group("Server (default: where `inference-x serve` listens)");
  add_address_flags(line.flags, line.options.serve);
  line.flags.texts({"--api-key KEY", "Its key, if it has any", "LLAMA_API_KEY"}, line.options.serve.keys);
}

inline void finish_stop(Arguments& line) {
  if (line.operands.empty()) line.wrong("no model: give a name from `inference-x ps`");
  line.options.model.path = line.operands[0];
  read_ollama_host(line);
}

}  // namespace ix::commands
