// The one request type that every dialect translates to, and the fields that dialects have in common.
#pragma once

#include <charconv>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "runtime/engine/request.h"
#include "runtime/serve/fields.h"
#include "runtime/text/grammar/schema.h"
#include "runtime/text/tokenizer.h"

namespace ix {

inline constexpr int kMostChoices = 128, kMostAlternatives = 20;

struct Task {
  enum class Calls { None, Auto, Required };

  Json messages = nullptr;                  // a chat, as ChatTemplate takes it
  std::vector<std::vector<Token>> prompts;  // or texts to complete
  Json variables = Json::object();          // for the template
  bool may_continue = true;                 // a last message that is the assistant's
  bool adds_generation_prompt = true;

  Json tools = Json::array();  // as chat completions have them
  Calls calls = Calls::Auto;
  std::set<std::string> allowed_tools;  // empty: all
  bool parallel_calls = true;

  std::optional<bool> thinking;
  std::optional<bool> splits_thinking;  // from the answer's text; if unset, as the server does
  int thinking_budget = -1;
  std::string grammar;  // GBNF
  Json schema;          // that the grammar was made from, if any: a finished answer is checked against it

  std::string cache_salt;     // tasks with different salts share no cached prefix
  bool caches_prompt = true;  // if not, no cached prefix is used, and none is left behind
  bool truncates = false;     // the oldest turns are dropped until the prompt fits

  SamplingOptions sampling;
  int max_tokens = -1, choices = 1;  // choices for each prompt
  std::vector<std::string> stops;
  int alternatives = -1;
  bool echo = false, ignore_eos = false, stream = false;

  std::string ignored;  // the request's unknown fields and hosted tools, as a list that is safe in a header

  void add_tool(const Field& name, const Field& description, const Field& parameters, const Field& strict) {
    add_tool(name.name(), description.text_or(""), parameters ? parameters.object() : Json(), strict.flag());
  }

  void add_tool(const std::string& name, const std::string& description, const Json& parameters, bool strict) {
    Json function = {{"name", name}, {"description", description}, {"parameters", parameters}};
    if (parameters.is_null()) function["parameters"] = {{"type", "object"}, {"properties", Json::object()}};
    if (strict) function["strict"] = true;
    tools.push_back({{"type", "function"}, {"function", std::move(function)}});
  }

  void set_calls(const Field& mode) {
    const std::string name = mode.text_or("auto");
    if (name != "auto" && name != "none" && name != "required" && name != "any")
      mode.refuse("cannot be '{:.40}'", name);
    calls = name == "auto" ? Calls::Auto : name == "none" ? Calls::None : Calls::Required;
  }

  void force_call(const std::string& name) { calls = Calls::Required, allowed_tools = {name}, parallel_calls = false; }

  void set_schema(const Field& schema, bool strict) try {
    grammar = schema_to_gbnf(schema.json(), strict);
    this->schema = schema.json();
  } catch (const ApiError&) {
    throw;
  } catch (const Error& error) {
    schema.refuse("cannot be used: {}", error.what());
  }

  // `details` has the schema: in chat completions it is inside `format`, and elsewhere it is `format` itself.
  void set_format(const Field& format, const Field& details) {
    const std::string type = format ? format["type"].text() : "text";
    if (type == "text") return;
    if (type != "json_object" && type != "json_schema")
      format["type"].refuse("must be text, json_object or json_schema");
    if (const Field schema = details["schema"] | format["schema"]; schema || type == "json_schema")
      return set_schema(schema, details["strict"].flag());
    grammar = schema_to_gbnf({{"type", "object"}}, false);
  }

  void set_effort(const Field& effort) {
    if (effort.is("none") || effort.is("minimal")) {
      thinking = false;
    } else if (effort) {
      variables["reasoning_effort"] = effort.text();
    }
  }
};

inline void read_stops(const Field& field, Task& task) {
  constexpr size_t kMostStops = 64, kLongestStop = 1024;
  const auto add = [&](const Field& stop) {
    if (stop.text().size() > kLongestStop) stop.refuse("is longer than {} bytes", kLongestStop);
    if (!stop.text().empty()) task.stops.push_back(stop.text());
    if (task.stops.size() > kMostStops) field.refuse("has more than {} strings", kMostStops);
  };
  if (field) task.stops.clear();  // a request's own replace the model's
  field.is_text() ? add(field) : field.each(add);
}

// OpenAI's {"id": bias}, or llama-server's [[id, bias]]. A bias of false, or of -100 or less, bans the token.
inline void read_biases(const Field& field, int vocabulary, SamplingOptions& sampling) {
  const auto add = [&](Token token, const Field& bias) {
    const float amount = bias.is(false) ? -100 : bias.number(-1e30f, 1e30f);
    amount <= -100 ? sampling.banned.push_back(token) : sampling.biases.push_back({token, amount});
  };
  if (!field.is_object()) {
    if (field.is_list() && field.json().size() > size_t(vocabulary))
      field.refuse("has more pairs than there are tokens");
    return field.each([&](const Field& pair) {
      std::vector<Field> both;
      pair.each([&](const Field& item) { both.push_back(item); });
      if (both.size() != 2) pair.refuse("must be a token's id and its bias");
      add(both[0].number(0, vocabulary - 1), both[1]);
    });
  }
  for (const auto& item : field.object().items()) {
    const std::string& key = item.key();
    Token token = -1;
    if (std::from_chars(key.data(), key.data() + key.size(), token).ptr != key.data() + key.size() || token < 0 ||
        token >= vocabulary)
      field.refuse("has the key '{:.40}', which is none of this model's token ids, 0 to {}", key, vocabulary - 1);
    add(token, field[key]);
  }
}

// Fields of OpenAI and llama-server that would change the answer, each with the value that asks for nothing.
inline void refuse_unsupported(const Field& body) {
  static const Json neutral = Json::parse(R"({
    "best_of": 1, "suffix": "", "audio": null, "modalities": ["text"], "web_search_options": null, "functions": [],
    "background": false, "previous_response_id": "", "conversation": null, "mirostat": 0, "dry_multiplier": 0,
    "xtc_probability": 0, "typical_p": 1, "top_n_sigma": -1, "dynatemp_range": 0, "lora": [], "grammar_lazy": false})");
  for (const auto& item : neutral.items())
    if (const Field field = body[item.key()]; field && !field.is(item.value()))
      field.refuse("is not supported; leave it out");
}

inline Field max_tokens_field(const Field& body) {
  return body["max_completion_tokens"] | body["max_output_tokens"] | body["n_predict"] | body["max_tokens"];
}

// No two dialects give one name different meanings, so each takes them all.
inline void read_common(const Field& body, int vocabulary, Task& task) {
  refuse_unsupported(body);
  SamplingOptions& sampling = task.sampling;
  body["temperature"].read(sampling.temperature, 0.f, 1e3f);
  body["top_p"].read(sampling.top_p, 0.f, 1.f);
  body["min_p"].read(sampling.min_p, 0.f, 1.f);
  body["top_k"].read(sampling.top_k, -1);
  body["presence_penalty"].read(sampling.presence_penalty, -1e3f, 1e3f);
  body["frequency_penalty"].read(sampling.frequency_penalty, -1e3f, 1e3f);
  (body["repeat_penalty"] | body["repetition_penalty"]).read(sampling.repeat_penalty, 1e-3f, 1e3f);
  body["repeat_last_n"].read(sampling.repeat_last_n, -1);
  if (const Field seed = body["seed"]; seed && !seed.is(-1)) {
    if (!seed.json().is_number_integer()) seed.refuse("must be a whole number");
    sampling.seed = seed.json().get<uint64_t>();
  }
  read_biases(body["logit_bias"], vocabulary, sampling);
  read_stops(body["stop"] | body["stop_sequences"], task);
  max_tokens_field(body).read(task.max_tokens, -1);
  task.stream = body["stream"].flag();
  task.cache_salt = body["cache_salt"].text_or(task.cache_salt);
  task.caches_prompt = body["cache_prompt"].flag(task.caches_prompt);
  task.ignore_eos = body["ignore_eos"].flag(task.ignore_eos);

  const Field variables = body["chat_template_kwargs"];
  if (variables) task.variables = variables.object();
  if (variables["enable_thinking"]) task.thinking = variables["enable_thinking"].flag();
  (body["thinking_budget_tokens"] | body["reasoning_budget_tokens"]).read(task.thinking_budget, -1);

  if (const std::string grammar = body["grammar"].text_or(""); !grammar.empty()) task.grammar = grammar;
  if (body["json_schema"]) task.set_schema(body["json_schema"], false);
  task.set_format(body["response_format"], body["response_format"]["json_schema"]);
}

}  // namespace ix
