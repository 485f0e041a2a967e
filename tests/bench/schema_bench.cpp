// For scripts/measure_schemas.py. Reads a schema from each line, and writes a line of JSON: what its grammar does not
// enforce, and seeded random answers of that grammar, each with the validator's verdict.
#include <iostream>
#include <random>

#include "runtime/text/grammar/analysis.h"
#include "runtime/text/grammar/automaton.h"
#include "runtime/text/grammar/json_schema/schema_to_gbnf.h"
#include "runtime/text/schema_validator.h"

namespace ix::schema_bench {

// Schemas' grammars name no token, so any vocabulary will do.
Tokenizer byte_tokenizer() {
  std::vector<std::string> texts(256);
  for (int byte = 0; byte < 256; ++byte) texts[byte] = kByteAlphabet.encode(std::string(1, char(byte)));
  Metadata metadata;
  metadata.set("tokenizer.ggml.model", std::string("gpt2"));
  metadata.set("tokenizer.ggml.tokens", texts);
  metadata.set("tokenizer.ggml.merges", std::vector<std::string>{});
  return Tokenizer(metadata);
}

// Strings are short, and the longer the answer is, the likelier it closes what is open.
double weight_of(int byte, size_t length) {
  const double urge = double(length) / 300;
  if (byte == '}' || byte == ']') return 0.2 + urge * urge;
  if (byte == '"') return 15;
  if (byte == ',') return 3;
  return byte <= ' ' || byte >= 0x80 ? 0.01 : 1;
}

// Nothing if it grows too long.
std::optional<std::string> random_answer(const gbnf::Program& program, unsigned seed) {
  constexpr size_t kMaxBytes = 20'000;
  std::mt19937 random(seed);
  gbnf::Automaton automaton(program);
  gbnf::State state = automaton.start();
  for (std::string answer; answer.size() < kMaxBytes;) {
    if (automaton.needs_compaction()) automaton.compact({&state, 1});
    automaton.reset_budget();
    std::array<double, 257> weights{};  // the last is for ending
    for (int byte = 0; byte < 256; ++byte)
      if (automaton.advance(state, uint8_t(byte)) != gbnf::kDead) weights[byte] = weight_of(byte, answer.size());
    if (automaton.can_end(state)) weights[256] = 3;
    if (std::ranges::max(weights) == 0) fail("nothing may follow {}", answer);
    const int byte = std::discrete_distribution<int>(weights.begin(), weights.end())(random);
    if (byte == 256) return answer;
    answer += char(byte);
    state = automaton.advance(state, uint8_t(byte));
  }
  return {};
}

Json measure(const std::string& line, const Tokenizer& tokenizer, int seeds) {
  Json report{{"answers", Json::array()}};
  try {
    const Json schema = parse_json(line);
    const SchemaValidator validator(schema);
    const gbnf::Program program = gbnf::compile_program(schema_to_gbnf(schema, false), tokenizer);
    for (int seed = 0; seed < seeds; ++seed)
      if (const std::optional<std::string> answer = random_answer(program, seed))
        report["answers"].push_back({{"text", *answer}, {"violation", validator.find_violation(*answer).value_or("")}});
    try {
      schema_to_gbnf(schema, true);
    } catch (const Error& error) {
      report["unenforced"] = error.what();
    }
  } catch (const Error& error) {
    report["refused"] = error.what();
  }
  return report;
}

}  // namespace ix::schema_bench

int main(int argc, char** argv) {
  const int seeds = argc > 1 ? std::stoi(argv[1]) : 1;
  const ix::Tokenizer tokenizer = ix::schema_bench::byte_tokenizer();
  for (std::string line; std::getline(std::cin, line);)
    std::cout << ix::json_text(ix::schema_bench::measure(line, tokenizer, seeds)) << '\n';
}
