// llama.cpp's flags that are refused by name, because ignoring them would change a result or drop a safeguard.
// A flag that a command declares, from the option table or otherwise, wins over its entry here.
#pragma once

#include <vector>

#include "runtime/cli/options/flag_parser.h"

namespace ix {

struct RefusedFlags {
  // The commands that refuse their variables. One environment serves them all, and `tokenize` has no use for a TLS key.
  enum class Scope { Model, Answers, Server };

  Scope scope;
  std::string reason;
  std::vector<ForeignFlag> flags;
};

inline const std::vector<RefusedFlags>& refused_flags() {
  using enum RefusedFlags::Scope;
  static const std::vector<RefusedFlags> groups = {
      {Answers, "adaptive-p is the one sampler of llama.cpp's that is missing", {{"--adaptive-target X", "", {"-1"}}}},
      {Answers,
       "only requests to the server take logit_bias and stop",
       {{"-l --logit-bias X"}, {"-r --reverse-prompt X"}}},
      {Answers,
       "a full context is never shifted: an answer ends there, and a chat drops its oldest turns",
       {{"--context-shift", "LLAMA_ARG_CONTEXT_SHIFT"}, {"--keep X", "", {"0"}}}},
      {Answers, "--rope-scaling stretches the context", {{"-gan --grp-attn-n X", "LLAMA_ARG_GRP_ATTN_N", {"1"}}}},
      {Answers, "chat templates are always run as Jinja", {{"--no-jinja", "LLAMA_ARG_NO_JINJA"}}},
      {Answers,
       "reasoning and tool calls are always parsed, and control tokens are not shown",
       {{"--skip-chat-parsing", "LLAMA_ARG_SKIP_CHAT_PARSING"}, {"-sp --special"}}},
      {Answers,
       "--reasoning-budget ends the reasoning with the model's own tag",
       {{"--reasoning-budget-message X", "LLAMA_ARG_THINK_BUDGET_MESSAGE"}}},
      {Answers,
       "the chat template frames each turn, and -i starts a chat in which a backslash continues a line",
       {{"-if --interactive-first -mli --multiline-input --in-prefix-bos"}, {"--in-prefix --in-suffix X"}}},
      {Answers,
       "prompts are text from -p, -f or a pipe, and pictures from --image or in a request",
       {{"-bf --binary-file X"}, {"--audio --video X"}, {"--media-path X"}}},
      {Answers,
       "give --mmproj a file, or let -hf fetch the model's own",
       {{"-mmu --mmproj-url X", "LLAMA_ARG_MMPROJ_URL"}}},
      {Answers,
       "only the server keeps prompts on disk, with --disk-cache",
       {{"--prompt-cache X"},
        {"--prompt-cache-all --prompt-cache-ro"},
        {"--slot-save-path X", "LLAMA_ARG_SLOT_SAVE_PATH"},
        {"--log-prompts-dir X"}}},
      {Answers,
       "draft tokens are always verified",
       {{"--spec-synth-len X", "LLAMA_ARG_SPEC_SYNTH_LEN"}, {"--spec-synth-rates X", "LLAMA_ARG_SPEC_SYNTH_RATES"}}},
      {Model,
       "only LoRA adapters change a model here",
       {{"--control-vector --control-vector-scaled --control-vector-layer-range X"}}},
      {Model,
       "the model's metadata is used as it is; gguf-set-metadata can change a copy",
       {{"--override-kv X"}, {"--attention X"}}},
      {Model,
       "models come from -m or -hf, and shards are found beside the first",
       {{"-mu --model-url X", "LLAMA_ARG_MODEL_URL"},
        {"-dr --docker-repo X", "LLAMA_ARG_DOCKER_REPO"},
        {"--ple X", "LLAMA_ARG_SHARD"},
        {"--embd-gemma-default --fim-qwen-1.5b-default --fim-qwen-3b-default --fim-qwen-7b-default "
         "--fim-qwen-7b-spec --fim-qwen-14b-spec --fim-qwen-30b-default --gpt-oss-20b-default "
         "--gpt-oss-120b-default --vision-gemma-4b-default --vision-gemma-12b-default"}}},
      {Model, "-md or -hfd names an MTP head, an assistant or a whole model to draft with", {{"--dflash --eagle3"}}},
      {Model,
       "the model runs on this machine's CPU, or with inference-x-mpi on several machines'",
       {{"--rpc X", "LLAMA_ARG_RPC"}, {"--server-base X"}, {"--list-devices"}}},
      {Model,
       "`inference-x inspect` shows the memory plan, and `verify` checks a signed file",
       {{"-fitp --fit-print X", "LLAMA_ARG_FIT_ESTIMATE", {"off"}}, {"--check-tensors"}}},
      {Model, "logs are plain text", {{"--log-jsonl", "LLAMA_ARG_LOG_JSONL"}}},
      {Model,
       "`inference-x list` shows the models, and make install sets up completion",
       {{"-cl --cache-list"}, {"--completion-bash"}}},
      {Model,
       "perplexity scores disjoint chunks of a text; lm-eval can run other tasks against --serve",
       {{"--ppl-stride X", "", {"0"}},
        {"--ppl-output-type X", "", {"0"}},
        {"--hellaswag --winogrande --multiple-choice"},
        {"--hellaswag-tasks --winogrande-tasks --multiple-choice-tasks X"}}},
      {Model, "tokenize prints a line for each token, which `wc -l` counts", {{"--show-count"}}},
      {Server,
       "the server speaks plain HTTP at the root of one port; put a reverse proxy in front of it",
       {{"--ssl-key-file X", "LLAMA_ARG_SSL_KEY_FILE"},
        {"--ssl-cert-file X", "LLAMA_ARG_SSL_CERT_FILE"},
        {"--api-prefix X", "LLAMA_ARG_API_PREFIX"},
        {"--reuse-port", "LLAMA_ARG_REUSE_PORT"},
        {"--connect", "LLAMA_ARG_CONNECT"},
        {"--connect-code X", "LLAMA_ARG_CONNECT_CODE"}}},
      {Server,
       "--cors-origins is the only CORS setting, and cookies are never allowed",
       {{"--cors-methods X", "LLAMA_ARG_CORS_METHODS"},
        {"--cors-headers X", "LLAMA_ARG_CORS_HEADERS"},
        {"--cors-credentials", "LLAMA_ARG_CORS_CREDENTIALS"}}},
      {Server,
       "the chat page is built in, and keeps its settings in the browser",
       {{"--path X", "LLAMA_ARG_STATIC_PATH"},
        {"--ui-config --webui-config X", "LLAMA_ARG_UI_CONFIG LLAMA_ARG_WEBUI_CONFIG"},
        {"--ui-config-file --webui-config-file X", "LLAMA_ARG_UI_CONFIG_FILE LLAMA_ARG_WEBUI_CONFIG_FILE"}}},
      {Server,
       "the server runs no tools; clients do",
       {{"--tools X", "LLAMA_ARG_TOOLS"},
        {"-ag --agent", "LLAMA_ARG_AGENT"},
        {"--ui-mcp-proxy --webui-mcp-proxy", "LLAMA_ARG_UI_MCP_PROXY"},
        {"--mcp-servers-config X", "LLAMA_ARG_MCP_SERVERS_CONFIG"},
        {"--mcp-servers-json X", "LLAMA_ARG_MCP_SERVERS_JSON"}}},
      {Server, "a model keeps the settings that it was loaded with", {{"--props", "LLAMA_ARG_ENDPOINT_PROPS"}}},
      {Server, "-c sets the context of each request", {{"--kv-unified-per-slot X", "LLAMA_ARG_KV_UNIFIED_PER_SLOT"}}},
      {Server, "embeddings have unit length", {{"--embd-normalize X", "", {"2"}}}},
      {Model,
       "`inference-x calibrate` makes an importance matrix, and has flags of its own",
       {{"--in-file -ofreq --output-frequency --output-format --save-frequency --chunk --from-chunk X"},
        {"--process-output --nextn --ppl --no-ppl --show-statistics --parse-special"}}},
      {Model,
       "`inference-x bench` takes lists for -p, -n and -np",
       {{"-pps -tgs"}, {"-npp -ntg -npl -ns --sequences X"}}},
      {Model, "embeddings come from --serve or --batch", {{"--embd-output-format --embd-separator --cls-separator X"}}},
      {Model,
       "it is for speech, diffusion or training, which are not done here",
       {{"--tts-lang --tts-voice --tts-speaker-file --tts-speaker-text --diffusion-steps --diffusion-eps "
         "--diffusion-algorithm --diffusion-alg-temp --diffusion-block-length --diffusion-cfg-scale "
         "--diffusion-add-gumbel-noise -lr --learning-rate -lr-min --learning-rate-min -decay-epochs "
         "--learning-rate-decay-epochs -wd --weight-decay -val-split --val-split -epochs --epochs -opt --optimizer "
         "X"},
        {"--diffusion-visual"}}},
      {Model,
       "it is for one of llama.cpp's example programs",
       {{"--context-file --chunk-size --chunk-separator --junk --pos --positive-file --negative-file --pca-batch "
         "--pca-iter --method --logits-output-dir --tensor-filter X"},
        {"--check --save-logits"}}},
  };
  return groups;
}

}  // namespace ix
