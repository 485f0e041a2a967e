// The fields that every generating route takes. No two dialects give one name different meanings, so each takes them
// all.
#pragma once

#include <algorithm>
#include <charconv>
#include <string>
#include <vector>

#include "runtime/serve/dialects/field_fates.h"
#include "runtime/serve/task.h"

namespace ix {

// A request's own replace the model's.
inline void read_stops(const Field& body, Task& task) {
  constexpr size_t kMostStops = 64, kLongestStop = 1024;
  bool is_first = true;
  for (const char* name : {"stop", "stop_sequences", "stopping_strings"}) {
    const Field field = body[name];
    const auto add = [&](const Field& stop) {
      if (stop.text().size() > kLongestStop) stop.refuse("is longer than {} bytes", kLongestStop);
      if (!stop.text().empty() && std::ranges::count(task.stops, stop.text()) == 0) task.stops.push_back(stop.text());
    };
    if (field && std::exchange(is_first, false)) task.stops.clear();
    if (field.is_list() && field.json().size() > kMostStops) field.refuse("has more than {} strings", kMostStops);
    if (field.is_text()) {
      add(field);
    } else {
      field.each(add);
    }
  }
}

// OpenAI's {"id": bias}, or llama-server's [[id, bias]]. A bias of false, or of -100 or less, bans the token.
inline void read_biases(const Field& field, int vocabulary, SamplingOptions& sampling) {
  const auto add = [&](Token token, const Field& bias) {
    const float amount = bias.is(false) ? -100 : bias.number(-1e30f, 1e30f);
    if (amount <= -100) {
      sampling.banned.push_back(token);
    } else {
      sampling.biases.emplace_back(token, amount);
    }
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

// llama-server's list of the samplers to apply, as names or as one letter each. One that is left out is off. The order
// is fixed here, so another is refused, but only where it matters: among the samplers that have an effect.
inline void read_samplers(const Field& field, SamplingOptions& sampling) {
  if (!field) return;
  enum { Penalties, TopK, TopP, MinP, Temperature, Count };
  constexpr std::string_view kNames[Count] = {"e penalties", "k top_k top-k topk", "p top_p top-p topp nucleus",
                                              "m min_p min-p minp", "t temperature temp"};
  const bool penalizes =
      sampling.repeat_penalty != 1 || sampling.presence_penalty != 0 || sampling.frequency_penalty != 0;
  const bool has_effect[Count] = {penalizes, sampling.top_k > 0, sampling.top_p < 1, sampling.min_p > 0,
                                  sampling.temperature != 1};
  bool is_on[Count] = {};
  int last = -1;
  // The other samplers are turned on by fields of their own, which are refused.
  const auto add = [&](std::string_view name) {
    for (int sampler = 0; sampler < Count; ++sampler) {
      if (!is_listed(name, kNames[sampler]) || !has_effect[sampler]) continue;
      if (sampler <= last) field.refuse("must keep the order penalties, top_k, top_p, min_p, temperature");
      is_on[sampler] = true;
      last = sampler;
    }
  };
  if (field.is_text()) {
    for (const char& letter : field.text()) add({&letter, 1});
  } else {
    field.each([&](const Field& name) { add(name.text()); });
  }
  if (!is_on[Penalties]) {
    sampling.repeat_penalty = 1;
    sampling.presence_penalty = 0;
    sampling.frequency_penalty = 0;
  }
  if (!is_on[TopK]) sampling.top_k = 0;
  if (!is_on[TopP]) sampling.top_p = 1;
  if (!is_on[MinP]) sampling.min_p = 0;
  if (!is_on[Temperature]) sampling.temperature = 1;
}

inline void read_sampling(const Field& body, Api api, int vocabulary, SamplingOptions& sampling) {
  body["temperature"].read(sampling.temperature, 0.f, 1e3f);
  body["top_p"].read(sampling.top_p, 0.f, 1.f);
  body["min_p"].read(sampling.min_p, 0.f, 1.f);
  body["top_k"].read(sampling.top_k, -1);
  body["presence_penalty"].read(sampling.presence_penalty, -1e3f, 1e3f);
  body["frequency_penalty"].read(sampling.frequency_penalty, -1e3f, 1e3f);
  if ((api & kOpenAiApis) != 0 && (body["presence_penalty"] || body["frequency_penalty"]))
    sampling.penalizes_answer_only = true;
  (body["repeat_penalty"] | body["repetition_penalty"]).read(sampling.repeat_penalty, 1e-3f, 1e3f);
  body["repeat_last_n"].read(sampling.repeat_last_n, -1);
  if (const Field seed = body["seed"]; seed && !seed.is(-1)) {
    if (!seed.json().is_number_integer()) seed.refuse("must be a whole number");
    sampling.seed = seed.json().get<uint64_t>();
  }
  read_biases(body["logit_bias"], vocabulary, sampling);
}

// Every provider has a switch of its own, and clients send them to chat completions too.
inline void read_thinking(const Field& body, Task& task) {
  const auto read_switch = [&](const Field& field) {
    if (field) task.thinking = field.flag();
  };
  read_switch(body["enable_thinking"]);
  read_switch(body["chat_template_kwargs"]["enable_thinking"]);
  if (const Field think = body["think"]; think.is_text()) {
    task.set_effort(think);
  } else {
    read_switch(think);
  }
  if (const Field thinking = body["thinking"]; thinking.is_flag()) {
    read_switch(thinking);
  } else if (thinking) {
    const std::string type = thinking["type"].text_or("enabled");
    if (!is_listed(type, "enabled adaptive between_tools disabled"))
      thinking["type"].refuse("must be enabled, adaptive, between_tools or disabled");
    task.thinking = type != "disabled";
    thinking["budget_tokens"].read(task.thinking_budget, 0);
  }
  if (const Field reasoning = body["reasoning"]; reasoning.is_flag()) {
    read_switch(reasoning);
  } else {
    read_switch(reasoning["enabled"]);
    reasoning["max_tokens"].read(task.thinking_budget, -1);
    task.set_effort(reasoning["effort"]);
  }
  task.set_effort(body["reasoning_effort"] | body["output_config"]["effort"]);
  (body["thinking_budget_tokens"] | body["reasoning_budget_tokens"]).read(task.thinking_budget, -1);
  if (const Field format = body["reasoning_format"]; format && !format.is("auto")) {
    if (!format.is("none") && !format.is("deepseek")) format.refuse("must be auto, deepseek or none");
    task.splits_thinking = format.is("deepseek");
  }
}

// An answer can follow only one of these, so two are refused.
inline void read_constraint(const Field& body, Task& task) {
  bool is_taken = false;
  const auto take = [&](const Field& field) {
    if (std::exchange(is_taken, true))
      field.refuse("cannot be used with another grammar, schema or format; give only one");
  };
  const Field grammar = body["grammar"] | body["grammar_string"];
  if (grammar && !grammar.text().empty()) {
    take(grammar);
    task.set_grammar(grammar.text());
  }
  // Forms such as SillyTavern's send both fields, and {} for a schema that was left blank.
  if (const Field schema = body["json_schema"]; schema && !(grammar && schema.is(Json::object()))) {
    take(schema);
    task.set_schema(schema);
  }
  const Field text_format = body["text"].is_empty() ? Field(nullptr) : body["text"]["format"];
  for (const Field& format :
       {body["response_format"], text_format, body["output_config"]["format"] | body["output_format"]}) {
    if (format.is_empty() || format["type"].is("text")) continue;
    take(format);
    task.set_format(format, format["json_schema"] | format);
  }
}

inline Field max_tokens_field(const Field& body) {
  return body["max_completion_tokens"] | body["max_output_tokens"] | body["n_predict"] | body["max_tokens"] |
         body["max_new_tokens"] | body["num_predict"];
}

inline void read_common(const Field& body, Api api, int vocabulary, Task& task) {
  for (std::string& name : check_fields(body, api)) task.ignore(std::move(name));
  read_sampling(body, api, vocabulary, task.sampling);
  read_stops(body, task);
  max_tokens_field(body).read(task.max_tokens, -1);
  if (body["prompt_cache_options"]["prewarm"].flag()) task.max_tokens = 0;
  task.stream = body["stream"].flag(task.stream);
  task.cache_salt = body["cache_salt"].text_or(task.cache_salt);
  task.caches_prompt = body["cache_prompt"].flag(task.caches_prompt);
  task.ignore_eos = (body["ignore_eos"] | body["ban_eos_token"]).flag(task.ignore_eos);
  task.parallel_calls = body["parallel_tool_calls"].flag(task.parallel_calls);
  if (const Field variables = body["chat_template_kwargs"]) task.variables.update(variables.object());
  read_thinking(body, task);
  read_constraint(body, task);
  if (const Field extra = body["extra_params"]; !extra.is_empty()) read_common(extra, kExtraParams, vocabulary, task);
  read_samplers(body["samplers"], task.sampling);
}

// How a prompt ends whose last message is the assistant's.
inline void read_continuation(const Field& body, Task& task) {
  const Field continues = body["continue_final_message"];
  task.adds_generation_prompt = body["add_generation_prompt"].flag(true);
  const bool wants_new_answer = body["add_generation_prompt"].is(true);
  const bool names_a_part = continues.is("content") || continues.is("reasoning_content");
  task.may_continue = names_a_part || continues.flag(task.may_continue && !wants_new_answer);
}

}  // namespace ix
