// llama.cpp's flags that are accepted and have no effect, because no result depends on them.
#pragma once

#include <vector>

#include "runtime/cli/options/flag_parser.h"

namespace ix {

inline const std::vector<ForeignFlag>& harmless_flags() {
  static const std::vector<ForeignFlag> flags = {
      // They place work on GPUs, cores and memory nodes.
      {"-ngl --gpu-layers --n-gpu-layers X", "LLAMA_ARG_N_GPU_LAYERS"},
      {"-dev --device X", "LLAMA_ARG_DEVICE"},
      {"-sm --split-mode X", "LLAMA_ARG_SPLIT_MODE"},
      {"-ts --tensor-split X", "LLAMA_ARG_TENSOR_SPLIT"},
      {"-mg --main-gpu X", "LLAMA_ARG_MAIN_GPU"},
      {"-ot --override-tensor X", "LLAMA_ARG_OVERRIDE_TENSOR"},
      {"-cmoe --cpu-moe", "LLAMA_ARG_CPU_MOE"},
      {"-ncmoe --n-cpu-moe X", "LLAMA_ARG_N_CPU_MOE"},
      {"-ncffn --n-cpu-ffn X", "LLAMA_ARG_N_CPU_FFN"},
      {"--moe-cache-mib X", "LLAMA_ARG_MOE_CACHE_MIB"},
      {"--moe-cache-cpu-share X", "LLAMA_ARG_MOE_CACHE_CPU_SHARE"},
      {"-kvo --kv-offload -nkvo --no-kv-offload", "LLAMA_ARG_KV_OFFLOAD"},
      {"--op-offload --no-op-offload"},
      {"--no-host", "LLAMA_ARG_NO_HOST"},
      {"-fit --fit X", "LLAMA_ARG_FIT"},
      {"-fitt --fit-target X", "LLAMA_ARG_FIT_TARGET"},
      {"-fitc --fit-ctx X", "LLAMA_ARG_FIT_CTX"},
      {"-bs --backend-sampling", "LLAMA_ARG_BACKEND_SAMPLING"},
      {"--numa X", "LLAMA_ARG_NUMA"},
      {"-C --cpu-mask -Cr --cpu-range -Cb --cpu-mask-batch -Crb --cpu-range-batch --cpu-strict --cpu-strict-batch "
       "--prio --prio-batch --poll --poll-batch X"},
      {"--threads-http X", "LLAMA_ARG_THREADS_HTTP"},

      // They tune loading, attention and caches, which work another way here.
      {"-fa --flash-attn", "LLAMA_ARG_FLASH_ATTN"},
      {"-lzm --lazy-mode X", "LLAMA_ARG_LAZY_MODE"},
      {"--warmup --no-warmup"},
      {"--swa-full", "LLAMA_ARG_SWA_FULL"},
      {"-kvu --kv-unified -no-kvu --no-kv-unified", "LLAMA_ARG_KV_UNIFIED"},
      {"-cb --cont-batching -nocb --no-cont-batching", "LLAMA_ARG_CONT_BATCHING"},
      {"-ctxcp --ctx-checkpoints --swa-checkpoints X", "LLAMA_ARG_CTX_CHECKPOINTS"},
      {"-cms --checkpoint-min-step X", "LLAMA_ARG_CHECKPOINT_MIN_SPACING_NT"},
      {"--cache-idle-slots --no-cache-idle-slots", "LLAMA_ARG_CACHE_IDLE_SLOTS"},
      {"--cache-reuse X", "LLAMA_ARG_CACHE_REUSE"},
      {"-sps --slot-prompt-similarity X"},
      {"-mmp --mmap --no-mmap", "LLAMA_ARG_MMAP"},
      {"-dio --direct-io -ndio --no-direct-io", "LLAMA_ARG_DIO"},
      {"-dt --defrag-thold X", "LLAMA_ARG_DEFRAG_THOLD"},

      // The same in ik_llama.cpp.
      {"-fmoe --fused-moe -rtr --run-time-repack"},
      {"-mla --mla-use X"},

      // They tune speculation, which never changes an answer.
      {"--spec-type X", "LLAMA_ARG_SPEC_TYPE"},
      {"--spec-default --mtp"},
      {"-lcs --lookup-cache-static -lcd --lookup-cache-dynamic --spec-draft-threads -td --threads-draft "
       "--spec-draft-threads-batch -tbd --threads-batch-draft --spec-draft-cpu-mask -Cd --cpu-mask-draft "
       "--spec-draft-cpu-range -Crd --cpu-range-draft --spec-draft-cpu-mask-batch -Cbd --cpu-mask-batch-draft "
       "--spec-draft-cpu-range-batch -Crbd --cpu-range-batch-draft --spec-draft-cpu-strict --cpu-strict-draft "
       "--spec-draft-cpu-strict-batch --cpu-strict-batch-draft --spec-draft-prio --prio-draft "
       "--spec-draft-prio-batch --prio-batch-draft --spec-draft-poll --poll-draft --spec-draft-poll-batch "
       "--poll-batch-draft X"},
      {"--spec-draft-type-k -ctkd --cache-type-k-draft X", "LLAMA_ARG_SPEC_DRAFT_CACHE_TYPE_K"},
      {"--spec-draft-type-v -ctvd --cache-type-v-draft X", "LLAMA_ARG_SPEC_DRAFT_CACHE_TYPE_V"},
      {"--spec-draft-override-tensor -otd --override-tensor-draft X"},
      {"--spec-draft-cpu-moe -cmoed --cpu-moe-draft", "LLAMA_ARG_SPEC_DRAFT_CPU_MOE"},
      {"--spec-draft-n-cpu-moe --spec-draft-ncmoe -ncmoed --n-cpu-moe-draft X", "LLAMA_ARG_SPEC_DRAFT_N_CPU_MOE"},
      {"--spec-draft-device -devd --device-draft X"},
      {"--spec-draft-ngl -ngld --gpu-layers-draft --n-gpu-layers-draft X", "LLAMA_ARG_N_GPU_LAYERS_DRAFT"},
      {"--spec-draft-n-min X", "LLAMA_ARG_SPEC_DRAFT_N_MIN"},
      {"--draft-min --draft-n-min X", "LLAMA_ARG_DRAFT_MIN"},
      {"--spec-draft-n-ubatch X", "LLAMA_ARG_SPEC_DRAFT_N_UBATCH"},
      {"--spec-draft-p-split --draft-p-split X", "LLAMA_ARG_SPEC_DRAFT_P_SPLIT"},
      {"--spec-draft-p-min --draft-p-min X", "LLAMA_ARG_SPEC_DRAFT_P_MIN"},
      {"--spec-draft-backend-sampling --no-spec-draft-backend-sampling", "LLAMA_ARG_SPEC_DRAFT_BACKEND_SAMPLING"},
      {"--spec-draft-sampling X", "LLAMA_ARG_SPEC_DRAFT_SAMPLING"},
      {"--spec-ngram-mod-n-min --spec-ngram-mod-n-max --spec-ngram-mod-n-match --spec-ngram-simple-size-n "
       "--spec-ngram-simple-size-m --spec-ngram-simple-min-hits --spec-ngram-map-k-size-n --spec-ngram-map-k-size-m "
       "--spec-ngram-map-k-min-hits --spec-ngram-map-k4v-size-n --spec-ngram-map-k4v-size-m "
       "--spec-ngram-map-k4v-min-hits --spec-ngram-size-n --spec-ngram-size-m --spec-ngram-min-hits X"},
      {"-cd --ctx-size-draft X", "LLAMA_ARG_CTX_SIZE_DRAFT"},

      // They ask for what happens anyway.
      {"--jinja", "LLAMA_ARG_JINJA"},
      {"--no-context-shift", "LLAMA_ARG_NO_CONTEXT_SHIFT"},
      {"--embedding --embeddings", "LLAMA_ARG_EMBEDDINGS"},
      {"--metrics", "LLAMA_ARG_ENDPOINT_METRICS"},
      {"--slots --no-slots", "LLAMA_ARG_ENDPOINT_SLOTS"},
      {"--no-skip-chat-parsing", "LLAMA_ARG_NO_SKIP_CHAT_PARSING"},
      {"--no-log-jsonl", "LLAMA_ARG_NO_LOG_JSONL"},
      {"--no-ui-mcp-proxy --no-webui-mcp-proxy", "LLAMA_ARG_NO_UI_MCP_PROXY"},
      {"-no-ag --no-agent", "LLAMA_ARG_NO_AGENT"},
      {"--no-cors-credentials", "LLAMA_ARG_NO_CORS_CREDENTIALS"},

      // They decorate what is shown beside the results.
      {"--display-prompt --no-display-prompt"},
      {"--verbose-prompt"},
      {"--show-timings --no-show-timings", "LLAMA_ARG_SHOW_TIMINGS"},
      {"--perf --no-perf", "LLAMA_ARG_PERF"},
      {"-ptc --print-token-count X"},
      {"--simple-io --log-disable"},
      {"--log-prefix --no-log-prefix", "LLAMA_ARG_LOG_PREFIX LLAMA_LOG_PREFIX"},
      {"--log-colors X", "LLAMA_ARG_LOG_COLORS LLAMA_LOG_COLORS"},
      {"-lv --verbosity --log-verbosity X", "LLAMA_ARG_LOG_VERBOSITY LLAMA_LOG_VERBOSITY"},
      {"--tags X", "LLAMA_ARG_TAGS"},

      // For the commands that read no images.
      {"--mmproj-auto --no-mmproj --no-mmproj-auto", "LLAMA_ARG_MMPROJ_AUTO"},
      {"--image-min-tokens X", "LLAMA_ARG_IMAGE_MIN_TOKENS"},
      {"--image-max-tokens X", "LLAMA_ARG_IMAGE_MAX_TOKENS"},

      // They only adjust a feature whose own flag is refused.
      {"--adaptive-decay X"},
      {"-gaw --grp-attn-w X", "LLAMA_ARG_GRP_ATTN_W"},
      {"--mmproj-offload --no-mmproj-offload", "LLAMA_ARG_MMPROJ_OFFLOAD"},
      {"-mmdev --mmproj-device X"},
      {"--mtmd-batch-max-tokens X", "LLAMA_ARG_MTMD_BATCH_MAX_TOKENS"},
      {"--video-fps X", "LLAMA_ARG_VIDEO_FPS"},
      {"--video-timestamp-interval X", "LLAMA_ARG_VIDEO_TIMESTAMP_INTERVAL"},
      {"--video-ffmpeg-dir X", "LLAMA_ARG_VIDEO_FFMPEG_DIR"},
      {"--media-allow-private-urls", "LLAMA_ARG_MEDIA_ALLOW_PRIVATE_URLS"},
      {"--ui-mcp-proxy-allow-private-urls", "LLAMA_ARG_UI_MCP_PROXY_ALLOW_PRIVATE_URLS"},
      {"--allow-unauthenticated-tools", "LLAMA_ARG_ALLOW_UNAUTHENTICATED_TOOLS"},
      {"--tools-runtime X", "LLAMA_ARG_TOOLS_RUNTIME"},
      {"--models-memory-margin X", "LLAMA_ARG_MODELS_MEMORY_MARGIN"},

      // Some commands honour these. For the others they have no meaning.
      {"-np --parallel -cram --cache-ram X"},
      {"--spm-infill --lora-init-without-apply --models-autoload --no-models-autoload"},
      {"--models-max X"},
      {"--no-speculate -co --color --ui --webui --no-ui --no-webui --cache-prompt --no-cache-prompt"},
  };
  return flags;
}

}  // namespace ix
