// What flags put in Options. Errors, files and pipes are tested on the binary, in tests/e2e/test_options.py.
#include <gtest/gtest.h>

#include "runtime/cli/options/parse_options.h"

namespace ix::options_test {

Options parse(const std::string& line) {
  EXPECT_NE(std::freopen(os::kNullDevice, "r", stdin), nullptr);  // a single answer would wait for the runner's pipe
  const std::vector<std::string> arguments = CLI::detail::split(line, ' ');
  return CommandLine(arguments).parse().value();
}

Options chat(const std::string& flags) { return parse("-m model -i " + flags); }

TEST(Options, ChooseBetweenChatAndAnswer) {
  EXPECT_EQ(chat("-p hi").command, Command::Chat);
  EXPECT_EQ(parse("-m model -cnv -p hi").command, Command::Chat);
  EXPECT_EQ(chat("-st -p hi").command, Command::Answer);
  const Options raw = parse("-m model -no-cnv -p hi");
  EXPECT_EQ(raw.command, Command::Answer);
  EXPECT_TRUE(raw.raw_completion);
  EXPECT_EQ(raw.prompt, "hi");
}

TEST(Options, ValuesAreTakenAsTheyAre) {
  for (const std::string value : {"-hf", "--", "--top_k", "[a,b]", "a=b", "tokenize", "\"a\"", "++", "{}"}) {
    EXPECT_EQ(chat("-p " + value).prompt, value);
    EXPECT_EQ(chat("--system_prompt=" + value).system_prompt, value);
  }
  EXPECT_EQ(chat("--system-prompt=").system_prompt, "");
  EXPECT_EQ(chat(R"(-sys a\n\x41\\n\q\x4)").system_prompt, "a\nA\\n\\q\\x4");
  EXPECT_EQ(chat(R"(-e -sys a\n --no-escape)").system_prompt, R"(a\n)");
}

TEST(Options, Loading) {
  const LoadOptions load = chat("-c 9 --ctx_size 64 -t 3 -tb 4 -ctk q8_0 --ram 1.5G -nr --mlock --isa avx2").load;
  EXPECT_EQ(std::tie(load.context, load.threads, load.batch_threads, load.isa), std::tuple(64, 3, 4, "avx2"));
  EXPECT_EQ(std::tie(load.key_type, load.value_type), std::tuple(CacheType::Q8_0, CacheType::F16));
  EXPECT_EQ(load.ram, size_t{3} << 29);
  EXPECT_TRUE(load.lock_memory && !load.repack);
  EXPECT_EQ(chat("-b 32 -ub 64").load.max_step_tokens, 32);
  EXPECT_EQ(chat("-ub 1024 -b 2048").load.max_step_tokens, 1024);
  EXPECT_TRUE(chat("--load-mode mmap+mlock").load.lock_memory);
  EXPECT_FALSE(chat("--load-mode none").load.lock_memory);
}

TEST(Options, OtherCacheTypesGetTheNearest) {
  EXPECT_EQ(chat("-ctk q5_1").load.key_type, CacheType::Q8_0);
  EXPECT_EQ(chat("-ctv bf16").load.value_type, CacheType::F16);
  EXPECT_EQ(chat("-ctk iq4_nl").load.key_type, chat("-ctk turbo4").load.key_type);
}

TEST(Options, Rope) {
  const RopeOverrides rope =
      chat(
          "--rope-scaling yarn --rope-scale 4 --rope-freq-base 1e6 --yarn-orig-ctx 128 --yarn-ext-factor 0 "
          "--yarn-attn-factor 2 --yarn-beta-fast 16 --yarn-beta-slow 3")
          .load.rope;
  EXPECT_EQ(rope.scaling, RopeScaling::Yarn);
  EXPECT_EQ(std::tie(rope.freq_scale, rope.freq_base, rope.yarn_original_context), std::tuple(0.25f, 1e6f, 128));
  EXPECT_EQ(std::tie(rope.yarn_ext_factor, rope.yarn_attn_factor, rope.yarn_beta_fast, rope.yarn_beta_slow),
            std::tuple(0.f, 2.f, 16.f, 3.f));
}

TEST(Options, Sampling) {
  const Options options = chat(
      "--temp 0 --top-k 5 --top-p .5 --min-p 0.25 --repeat-penalty 2 --repeat-last-n -1 "
      "--presence-penalty -3 --frequency-penalty 4 -s 7 --ignore-eos");
  const SamplingOptions& s = options.sampling;
  EXPECT_EQ(std::tie(s.temperature, s.top_k, s.top_p, s.min_p, s.seed), std::tuple(0.f, 5, .5f, .25f, 7u));
  EXPECT_EQ(std::tie(s.repeat_penalty, s.repeat_last_n, s.presence_penalty, s.frequency_penalty, options.ignore_eos),
            std::tuple(2.f, -1, -3.f, 4.f, true));
  EXPECT_EQ(chat("--reasoning on").reasoning, true);
  EXPECT_EQ(chat("--reasoning off").reasoning, false);
}

TEST(Options, TypicalPIsOffIfASamplerListLeavesItOut) {
  EXPECT_EQ(chat("--typical 0.5").sampling.typical_p, 0.5f);
  EXPECT_EQ(chat("--typical-p 0.5 --sampler-seq edskypmxt").sampling.typical_p, 0.5f);
  EXPECT_EQ(chat("--typical-p 0.5 --samplers Top_K;typical_p").sampling.typical_p, 0.5f);
  EXPECT_EQ(chat("--samplers Top_K;temperature").sampling.top_k, 40);
  EXPECT_EQ(chat("--sampling-seq t").sampling.top_k, 0);
  EXPECT_EQ(chat("--sampler-seq tk").sampling.stages, "tk");
  EXPECT_THROW(chat("--sampler-seq tz"), UsageError);
  EXPECT_EQ(chat("--typical-p 0.5 --samplers penalties;top_k;top_p;min_p;temperature").sampling.typical_p, 1);
}

TEST(Options, ALoadModeLocksMemoryWhateverTheSwitchSays) {
  EXPECT_TRUE(chat("-lm mlock --mlock=false").load.lock_memory);
  EXPECT_TRUE(chat("-lm mmap --mlock").load.lock_memory);
  EXPECT_FALSE(chat("-lm mmap").load.lock_memory);
}

TEST(Options, ThreeFlagsTurnReasoningOff) {
  for (const std::string flag : {"--reasoning off", "--reasoning-effort none", "--reasoning-budget 0"}) {
    const Options options = chat("--reasoning on " + flag);
    EXPECT_EQ(std::tie(options.reasoning, options.reasoning_effort), std::tuple(false, "")) << flag;
  }
}

TEST(Options, ASwitchWithoutItsFlagStaysUnset) {
  EXPECT_FALSE(chat("-c 0").preserves_reasoning.has_value());
  EXPECT_EQ(chat("--no-reasoning-preserve --reasoning-preserve").preserves_reasoning, true);
  EXPECT_EQ(chat("--reasoning-preserve --no-reasoning-preserve").preserves_reasoning, false);
}

TEST(Options, LlamaCppsWordsForUnsetLeaveThingsUnset) {
  const Options options =
      chat("-t -1 -s -1 -n -2 --rope-freq-base 0 --yarn-orig-ctx 0 --yarn-ext-factor -1 --reasoning auto");
  const RopeOverrides& rope = options.load.rope;
  EXPECT_EQ(std::tie(options.load.threads, options.max_tokens), std::tuple(0, -1));
  EXPECT_FALSE(options.has_seed() || option_named("--temp").is_given(options) || options.reasoning);
  EXPECT_FALSE(rope.freq_base || rope.yarn_original_context || rope.yarn_ext_factor);
}

TEST(Options, TheDiskCacheIsOffUnlessAskedFor) {
  const auto bytes = [](const std::string& flags) { return parse("-m model --serve" + flags).serve.disk_cache; };
  EXPECT_EQ(bytes(""), 0);
  EXPECT_EQ(bytes(" --disk-cache"), size_t{8} << 30);
  EXPECT_EQ(bytes(" --disk-cache --port 1"), size_t{8} << 30);
  EXPECT_EQ(bytes(" --disk-cache-dir folder"), size_t{8} << 30);
  EXPECT_EQ(bytes(" --disk-cache 2M --disk-cache-dir folder"), size_t{2} << 20);
  EXPECT_EQ(bytes(" --disk-cache 0 --disk-cache-dir folder"), 0);
}

TEST(Options, BenchTakesLists) {
  const BenchFlags bench = parse("bench -m model -p 16,32 -p 64 -n 0 -np 1,4 -r 2 -o json -fa 1 --profile").bench;
  EXPECT_EQ(bench.prompts, (std::vector{16, 32, 64}));
  EXPECT_EQ(bench.generations, std::vector{0});
  EXPECT_EQ(bench.depths, std::vector{0});
  EXPECT_EQ(bench.streams, (std::vector{1, 4}));
  EXPECT_EQ(std::tie(bench.repetitions, bench.json, bench.profile), std::tuple(2, true, true));
}

}  // namespace ix::options_test
