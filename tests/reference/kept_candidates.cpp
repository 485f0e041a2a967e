// Prints the candidates that the sampler keeps, for comparing with llama.cpp's.
//   kept_candidates MODEL <CASES
// Each line is JSON: a request's `options`, a `history`, and `steps`, each with its `logits`. For each step it prints a
// line with the candidates' weights, which are probabilities but for a factor. With Mirostat, a step has the token that
// is to count as `sampled`.
#include <iostream>

#include "runtime/engine/sampling/sampler.h"
#include "runtime/kernel_dispatch.h"
#include "runtime/model/model_file.h"
#include "runtime/session/options/json_options.h"
#include "runtime/session/sampler_tokens.h"

namespace {

void print(const std::vector<ix::Candidate>& candidates, float temperature) {
  ix::Json weights = ix::Json::object();
  for (const auto& [logit, token] : candidates)
    weights[std::to_string(token)] = temperature > 0 ? std::exp((logit - candidates[0].logit) / temperature) : 1;
  std::cout << weights << '\n';
}

}  // namespace

int main(int /*argc*/, char** argv) try {
  using namespace ix;
  const ModelFile file(argv[1]);
  const Tokenizer tokenizer(file.metadata());
  const KernelTable& kernels = pick_kernels("");
  for (std::string line; std::getline(std::cin, line);) {
    const Json given = parse_json(line);
    Settings settings;
    read_request_options(Field(&given["options"]), settings);
    add_sampler_tokens(settings.sampling, tokenizer, true);
    Sampler sampler(settings.sampling, kernels);
    Mirostat mirostat(settings.sampling, kernels);
    for (const Json& step : given["steps"]) {
      auto logits = step["logits"].get<std::vector<float>>();
      if (settings.sampling.mirostat == 0) {
        sampler.sample(logits, given["history"].get<std::vector<Token>>());
        print(sampler.candidates(), sampler.temperature());
        continue;
      }
      Candidates candidates(kernels);
      candidates.start(logits, logits.size());
      mirostat.truncate(candidates);
      print(candidates.list(), settings.sampling.temperature);
      if (std::ranges::count(candidates.list(), step["sampled"].get<Token>(), &Candidate::token) > 0)
        mirostat.observe(candidates, step["sampled"]);
    }
  }
} catch (const std::exception& error) {
  std::cerr << error.what();
  return 1;
}
