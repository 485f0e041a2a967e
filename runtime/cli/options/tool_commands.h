// The flags of the commands that fetch, convert, measure and sign, and what they mean together.
#pragma once

#include "runtime/cli/options/arguments.h"
#include "runtime/cli/options/batch_flags.h"

namespace ix::commands {

inline void require_model(Arguments& line) { line.require_model(); }

inline void declare_merge(Arguments& line) {
  line.flags.group("Output");
  line.flags.text({"-o --output FILE", "The file to write (its parts are found beside it unless they are named)"},
                  line.options.output);
  add_overwrite_flag(line.flags, line.options.batch);
}

inline void finish_merge(Arguments& line) {
  if (line.options.output.empty() && line.operands.size() != 1)
    line.wrong("give the -o of the runs, or -o OUT and the parts");
  if (line.options.output.empty()) {
    line.options.output = line.operands[0];
  } else {
    line.options.batch.parts = line.operands;
  }
}

inline void declare_pull(Arguments& line) {
  line.flags.group("Model");
  add_hub_flags(line.flags, line.options.model);
  add_option(line.flags, line.options, "--speculate", "Download the model's draft head too (default)");
  add_option(line.flags, line.options, "--mmproj-auto", "Download the model's image encoder too (default)");
}

inline void finish_pull(Arguments& line) {
  if (!line.operands.empty() && line.flags.given("--hf-repo")) line.wrong("give one repository");
  if (!line.operands.empty()) {
    line.options.model.path = line.operands[0];
    line.options.model.repo.clear();  // from a variable
  }
  if (!line.options.model.is_given())
    line.wrong("no model: give MODEL[:TAG] from Ollama's registry, or OWNER/REPO[:QUANT]");
}

inline void nothing(Arguments& /*line*/) {}

inline void finish_remove(Arguments& line) {
  if (line.operands.empty()) line.wrong("no model: give a name from `inference-x list`");
  line.options.removed_models = line.operands;
}

inline void declare_convert(Arguments& line) {
  line.flags.group("Output");
  line.flags.value(
      {"--type TYPE", "F32, F16, BF16, Q8_0 (default), Q6_K, Q5_K_M, Q4_K_M, Q4_0, Q3_K_S or fractal[:GOAL]"},
      [&](const std::string& text) {
        line.options.convert_type = text;
        const size_t colon = text.find(':');
        if (CLI::detail::to_lower(text.substr(0, colon)) != "fractal") return;
        line.options.lossy.fractal =
            colon == std::string::npos ? PrecisionGoal() : parse_fractal_goal(text.substr(colon + 1), false);
      });
  line.flags.text({"--imatrix FILE", "An importance matrix, from llama-imatrix or calibrate"}, line.options.imatrix);
  add_lora_flags(line.flags, line.options, "Merge this LoRA adapter into the weights");
  add_option(line.flags, line.options, "--calibration");
}

inline void finish_convert(Arguments& line) {
  if (line.operands.size() != 2) line.wrong("give the model to read and the file to write");
  line.options.convert_input = line.operands[0];
  line.options.convert_output = line.operands[1];
}

inline void declare_inspect(Arguments& line) {
  add_model_flags(line.flags, line.options.model);
  add_lora_flags(line.flags, line.options);
  line.flags.group("Output");
  line.flags.toggle({"--json", "Print JSON"}, line.options.json);
  add_load_flags(line.flags, line.options, "Context to plan for (default: 0, the model's own)");
  add_option(line.flags, line.options, "--speculate", "Plan for the model's draft head too (default)");
  add_drafter_flags(line.flags, line.options);
  add_lossy_flags(line.flags, line.options, false);
}

inline void finish_inspect(Arguments& line) {
  line.require_model();
  line.finish_drafter();
}

inline void declare_tokenize(Arguments& line) {
  add_model_flags(line.flags, line.options.model);
  line.flags.group("Text");
  line.flags.text({"-p --prompt TEXT", "The text"}, line.options.prompt);
  line.flags.text({"-f --file FILE", "A file's bytes, as they are; - is standard input"}, line.file);
  line.declare_escapes();
  line.flags.toggle({"--stdin", "As -f -"}, line.from_input);
  line.flags.toggle({"--ids", "Print [1, 2, 3] instead of a token on each line"}, line.options.ids);
  line.flags.toggle({"--no-bos", "Add no BOS or EOS token"}, line.options.add_bos);
  line.flags.toggle({"--no-parse-special", "Take control tokens as plain text"}, line.options.parse_special);
}

inline void finish_tokenize(Arguments& line) {
  line.require_model();
  if (int(line.options.prompt.has_value()) + int(line.file.has_value()) + int(line.from_input) != 1)
    line.wrong("give the text with one of -p, -f and --stdin");
  line.expand(line.options.prompt);
  if (!line.options.prompt) line.options.prompt = read_bytes(line.file.value_or("-"));
}

inline void declare_perplexity(Arguments& line) {
  add_model_flags(line.flags, line.options.model);
  add_lora_flags(line.flags, line.options);
  line.flags.group("Measurement");
  line.flags.text({"-f --file FILE", "The text; - is standard input"}, line.file);
  line.declare_encoding("the text");
  line.flags.number({"--chunks N", "Most chunks to score (default: -1, all)"}, line.options.chunks, -1, INT32_MAX);
  line.flags.text({"--kl-divergence-base --save-all-logits FILE", "Write the logits there"}, line.options.kl_base);
  line.flags.toggle({"--kl-divergence", "Compare with that file instead; it has the text"}, line.options.kl_divergence);
  line.flags.ignore({"--no-escape"});
  add_load_flags(line.flags, line.options, "Tokens in a chunk (default: 512)");
  add_lossy_flags(line.flags, line.options, false);
}

inline void finish_perplexity(Arguments& line) {
  line.require_model();
  if (line.options.chunks == 0) line.wrong("--chunks 0 would score nothing");
  if (line.options.kl_divergence && line.options.kl_base.empty())
    line.wrong("--kl-divergence needs --kl-divergence-base FILE");
  if (!line.file && !line.options.kl_divergence) line.wrong("no text: give -f FILE");
  if (line.file) line.options.prompt = read_decoded(*line.file, line.options.encoding);
}

inline void declare_bench(Arguments& line) {
  const auto list = [&](const FlagParser::Flag& flag, std::vector<int>& target, int least, int most) {
    // The first use of the flag replaces the default, and later ones add to it.
    const auto append = [=, &target, is_default = true](const std::string& text) mutable {
      if (is_default) target.clear();
      is_default = false;
      for (const std::string& item : CLI::detail::split(text, ',')) target.push_back(parse_number(item, least, most));
    };
    line.flags.value(flag, append)->take_all();
  };
  BenchFlags& bench = line.options.bench;
  add_model_flags(line.flags, line.options.model);
  add_lora_flags(line.flags, line.options);
  line.flags.group("Measurement (a LIST such as 128,512 gives a row for each)");
  list({"-p --n-prompt LIST", "Prompt tokens; 0 skips (default: 512)"}, bench.prompts, 0, kMaxTokens / 4);
  list({"-n --n-gen LIST", "Generated tokens; 0 skips (default: 128)"}, bench.generations, 0, kMaxTokens / 4);
  list({"-d --n-depth LIST", "Tokens already in the context (default: 0)"}, bench.depths, 0, kMaxTokens / 4);
  list({"-np --parallel LIST", "Streams at once (default: 1)"}, bench.streams, 1, 4096);
  list({"-t --threads LIST", "Threads; several show the scaling (default: the physical cores)", "LLAMA_ARG_THREADS"},
       bench.threads, -1, kMaxThreads);
  list({"--draft LIST", "Draft tokens that each decode step proposes and verifies (default: 0)"}, bench.drafts, 0,
       kDefaultMaxDraftTokens);
  add_option(line.flags, line.options, "--speculate", "Propose them with the model's drafter (default)");
  add_drafter_flags(line.flags, line.options);
  line.flags.number({"-r --repetitions N", "Runs of each row (default: 5)"}, bench.repetitions, 1, 1 << 20);
  line.flags.value({"-o --output FORMAT", "md (default) or json"}, [&](const std::string& text) {
    constexpr std::string_view kFormats[] = {"md", "json"};
    bench.json = kFormats[parse_choice(text, kFormats)] == "json";
  });
  line.flags.toggle({"--profile", "Show where the time goes"}, bench.profile);
  line.flags.toggle({"--balance", "Compute how busy decode would keep each -t, on a machine of any size"},
                    bench.balance);
  add_load_flags(line.flags, line.options, "");
  add_lossy_flags(line.flags, line.options, false);
}

inline void finish_bench(Arguments& line) {
  line.require_model();
  line.finish_drafter();
  const Options& options = line.options;
  const bool names_drafter = line.flags.given("--model-draft") || line.flags.given("--hf-repo-draft");
  if (names_drafter && std::ranges::max(options.bench.drafts) == 0) line.wrong("-md and -hfd need --draft N");
  if (options.bench.balance && (options.bench.profile || line.flags.given("--draft") || line.flags.given("--n-prompt")))
    line.wrong("--balance is for plain decode steps; leave out -p, --draft and --profile");
}

inline void declare_calibrate(Arguments& line) {
  add_model_flags(line.flags, line.options.model);
  line.flags.group("Calibration");
  line.flags.texts({"-f --file FILE", "Texts like those that the model will see (default: a built-in one)"},
                   line.files);
  line.declare_encoding("the texts");
  line.flags.text({"-o --output --output-file FILE", "Where to write (default: beside the model, where it is found)"},
                  line.options.output);
  line.flags.toggle({"--embed", "Write a copy of the model that holds the calibration"}, line.options.embed);
  line.flags.optional_value(
      {"--fractal [GOAL]", "Also make and measure this precision map"},
      [&](const std::string& text) { line.options.lossy.fractal = parse_fractal_goal(text, false); });
  add_option(line.flags, line.options, "-t");
  add_option(line.flags, line.options, "--isa");
}

inline void finish_calibrate(Arguments& line) {
  line.require_model();
  std::vector<std::string> texts;
  texts.reserve(line.files.size());
  for (const std::string& path : line.files) texts.push_back(read_text(path, line.options.encoding));
  if (!texts.empty()) line.options.prompt = join_texts(std::move(texts));
}

inline void declare_sign(Arguments& line) {
  add_source_flags(line.flags, line.options.model);
  line.flags.group("Signature");
  line.flags.text({"--key FILE", "A private Ed25519 key in PEM"}, line.options.signing_key);
}

inline void require_signed_file(Arguments& line) {
  if (!line.operands.empty() && (line.flags.given("--model") || line.flags.given("--hf-repo")))
    line.wrong("give one file");
  if (!line.operands.empty()) {
    line.options.model.path = line.operands[0];
    line.options.model.repo.clear();  // from a variable
  }
  line.require_model();
}

inline void finish_sign(Arguments& line) {
  require_signed_file(line);
  if (line.options.signing_key.empty()) line.wrong("no key: give --key FILE");
}

inline void declare_verify(Arguments& line) { add_model_flags(line.flags, line.options.model); }

inline void finish_verify(Arguments& line) {
  require_signed_file(line);
  if (line.options.model.trusted.empty()) line.wrong("no key: give --trust FILE");
}

}  // namespace ix::commands
