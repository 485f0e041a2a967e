// The flags that only the server has.
#pragma once

#include "runtime/cli/options/flags.h"
#include "runtime/protocol/duration.h"

namespace ix {

inline void add_address_flags(FlagParser& flags, ServeFlags& serve) {
  flags.text({"--host HOST", "The server's address (default: 127.0.0.1)", "LLAMA_ARG_HOST"}, serve.host);
  flags.number({"--port N", "The port; 0 takes a free one (default: 11434, and 8080 with --serve)", "LLAMA_ARG_PORT"},
               serve.port, 0, 65535);
}

inline void add_many_models_flags(FlagParser& flags, ServeFlags& serve) {
  flags.group("Many models (with no -m, all that `list` shows)");
  flags.text({"--models-dir PATH", "Offer the models in this folder instead", "LLAMA_ARG_MODELS_DIR"},
             serve.models_folder);
  flags.text({"--models-preset FILE", "Flags for each model, in llama-server's INI format", "LLAMA_ARG_MODELS_PRESET"},
             serve.presets_file);
  flags.value({"--keep-alive --sleep-idle-seconds TIME",
               "Unload a model that is idle for so long; -1: never (default: 5m)", "OLLAMA_KEEP_ALIVE"},
              [&](const std::string& text) {
                const std::optional<KeepAlive> time = parse_duration(trimmed(text, " \"'"));  // as Ollama reads it
                if (!time) throw UsageError("seconds, or a duration such as 10m");
                serve.keep_alive = time->count();
              });
  flags.number({"--models-max N", "Most that are loaded at once (default: 0, as many as fit)",
                "LLAMA_ARG_MODELS_MAX OLLAMA_MAX_LOADED_MODELS"},
               serve.max_models, 0, INT32_MAX);
  flags.toggle({"--models-autoload --no-models-autoload", "Load a model when a request names it (default)",
                "LLAMA_ARG_MODELS_AUTOLOAD"},
               serve.loads_on_request);
}

inline void add_server_flags(FlagParser& flags, Options& options) {
  ServeFlags& serve = options.serve;
  const auto list = [&](const FlagParser::Flag& flag, std::vector<std::string>& target) {
    const auto append = [&target](const std::string& text) {
      const size_t before = target.size();
      for (const std::string& item : CLI::detail::split(text, ','))
        if (std::string word = CLI::detail::trim_copy(item); !word.empty()) target.push_back(std::move(word));
      if (target.size() == before) throw UsageError("one or more, with commas between them");
    };
    flags.value(flag, append)->take_all();
  };
  constexpr int kDay = 86400;
  add_address_flags(flags, serve);
  list({"-a --alias NAMES", "The model's name in replies, and any others that it answers to", "LLAMA_ARG_ALIAS"},
       serve.aliases);
  list({"--api-key LIST", "Keys, one of which clients must send", "LLAMA_API_KEY"}, serve.keys);
  list({"--cors-origins LIST", "Other sites whose pages may call; * is any", "LLAMA_ARG_CORS_ORIGINS"}, serve.origins);
  list({"--allowed-hosts LIST", "Names to answer to besides localhost; * is any"}, serve.hosts);
  add_option(flags, options, "-np");
  flags.number({"--queue N", "Most answers that wait; more get a 429 (default: 256)"}, serve.queue, 0, 1 << 16);
  flags.number({"-to --timeout SECONDS", "Longest wait for a slow or idle client (default: 30)", "LLAMA_ARG_TIMEOUT"},
               serve.timeout, 1, kDay);
  flags.value({"--heartbeat --sse-ping-interval SECONDS", "Longest silence in a stream; -1: any (default: 15)",
               "LLAMA_ARG_SSE_PING_INTERVAL"},
              [&](const std::string& text) { serve.heartbeat = text == "-1" ? kDay : parse_number(text, 1, kDay); });
  flags.toggle({"--ui --webui --no-ui --no-webui", "Serve the chat page (default)", "LLAMA_ARG_UI LLAMA_ARG_WEBUI"},
               serve.serves_page);
  add_option(flags, options, "--cache-prompt");
  add_option(flags, options, "--prefill-assistant");
  flags.number({"--drain SECONDS", "Time for answers to finish after SIGTERM or SIGHUP (default: 25)"}, serve.drain, 0,
               kDay);
  // The library takes bytes, and llama.cpp's flag takes MiB.
  flags.value(flag_of(option_named("-cram")), [&](const std::string& text) {
    const int mebibytes = parse_number(text, -1, INT32_MAX);
    options.cache_ram = mebibytes < 0 ? SIZE_MAX : size_t(mebibytes) << 20;
  });
  static constexpr size_t kDefaultDiskCache = size_t{8} << 30;
  // Values are applied in this order, so a size, even 0, wins over the one that a folder implies.
  flags.value({"--disk-cache-dir PATH", "Keep long prompts on disk there (default: ~/.cache/inference-x)"},
              [&](const std::string& text) {
                serve.disk_cache_folder = text;
                serve.disk_cache = kDefaultDiskCache;
              });
  flags.optional_value({"--disk-cache [SIZE]", "Keep long prompts on disk, up to SIZE or 8G (default: off)"},
                       [&](const std::string& text) {
                         if (text == FlagParser::kNoValue) {
                           serve.disk_cache = kDefaultDiskCache;
                         } else {
                           serve.disk_cache = text == "0" ? 0 : parse_size(text);
                         }
                       });
}

}  // namespace ix
