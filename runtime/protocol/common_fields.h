// Reads the request fields that every generating route takes. No two APIs give one name different meanings, so each
// route takes them all.
#pragma once

#include <algorithm>
#include <charconv>
#include <string>
#include <vector>

#include "runtime/protocol/api_task.h"
#include "runtime/protocol/field_fates.h"
#include "runtime/session/options/json_options.h"
#include "runtime/session/session.h"

namespace ix {

// A request's stop strings replace those of the model's Modelfile.
inline void read_stops(const Field& body, ApiTask& task) {
  constexpr size_t kMaxStops = 64, kMaxStopBytes = 1024;
  if (body["stop"] || body["stop_sequences"] || body["stopping_strings"]) task.stops.clear();
  for (const char* name : {"stop", "stop_sequences", "stopping_strings"}) {
    const Field field = body[name];
    const auto add = [&](const Field& stop) {
      if (stop.text().size() > kMaxStopBytes) stop.refuse("is longer than {} bytes", kMaxStopBytes);
      if (!stop.text().empty() && std::ranges::count(task.stops, stop.text()) == 0) task.stops.push_back(stop.text());
    };
    if (field.is_list() && field.json().size() > kMaxStops) field.refuse("has more than {} strings", kMaxStops);
    if (field.is_text()) {
      add(field);
    } else {
      field.each(add);
    }
  }
}

// OpenAI's {"id": bias}, or llama-server's [[id, bias]]. A text in place of an id stands for each of its tokens. A bias
// of false, or of -100 or less, bans the token.
inline void read_biases(const Field& field, const Tokenizer& tokenizer, SamplingOptions& sampling) {
  constexpr float kBanningBias = -100;
  constexpr size_t kMaxTextBytes = 256;
  const int vocabulary = tokenizer.size();
  const auto add = [&](Token token, const Field& bias) {
    const float amount = bias.is(false) ? kBanningBias : bias.number(-1e30f, 1e30f);
    if (amount <= kBanningBias) {
      sampling.banned.push_back(token);
    } else {
      sampling.biases.emplace_back(token, amount);
    }
    if (sampling.banned.size() + sampling.biases.size() > size_t(vocabulary))
      field.refuse("has more entries than there are tokens");
  };
  const auto add_text = [&](const std::string& text, const Field& bias) {
    if (text.size() > kMaxTextBytes) field.refuse("has a text of more than {} bytes", kMaxTextBytes);
    for (const Token token : tokenizer.encode(text, false, false)) add(token, bias);
  };
  if (!field.is_object()) {
    return field.each([&](const Field& pair) {
      std::vector<Field> both;
      pair.each([&](const Field& item) { both.push_back(item); });
      if (both.size() != 2) pair.refuse("must be a token's id and its bias");
      if (both[0].is_text()) return add_text(both[0].text(), both[1]);
      add(both[0].number(0, vocabulary - 1), both[1]);
    });
  }
  for (const auto& item : field.object().items()) {
    const std::string& key = item.key();
    Token token = -1;
    const char* end = key.data() + key.size();
    if (std::from_chars(key.data(), end, token).ptr != end) {
      add_text(key, field[key]);
      continue;
    }
    if (token < 0 || token >= vocabulary)
      field.refuse("has the key '{:.40}', which is none of this model's token ids, 0 to {}", key, vocabulary - 1);
    add(token, field[key]);
  }
}

// llama-server's [{"id": 0, "scale": 0.5}], in which an adapter that is left out is off. Empty for the scales that the
// adapters were loaded with, so that such a request shares their cached prefixes.
inline std::vector<float> read_adapter_scales(const Field& list, const Session& session) {
  constexpr float kMaxScale = 1e3;
  const std::vector<ScaledAdapter>& adapters = session.model().options.adapters;
  std::vector<float> scales(adapters.size());
  list.each([&](const Field& entry) {
    if (entry["scale"].is(0)) return;
    const float scale = entry["scale"].number(-kMaxScale, kMaxScale);
    if (adapters.empty()) list.refuse("names an adapter, and none is loaded; start the server with --lora");
    scales[entry["id"].number(0, static_cast<int>(adapters.size()) - 1)] = scale;
  });
  if (std::ranges::equal(scales, adapters, {}, {}, &ScaledAdapter::scale)) scales.clear();
  return scales;
}

// Rows of the option table point into Settings, so `read` gets those of the task as one.
template <class Read>
void change_settings(ApiTask& task, const Read& read) {
  Settings settings;
  std::swap(settings.task_options(), task.task_options());
  read(settings);
  std::swap(settings.task_options(), task.task_options());
}

// Every provider has its own way to turn reasoning on and off, and clients send them to chat completions too.
inline void read_reasoning(const Field& body, ApiTask& task) {
  const auto read_switch = [&](const Field& field) {
    if (field) task.reasoning = field.flag();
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
    if (!is_among(type, "enabled adaptive between_tools disabled"))
      thinking["type"].refuse("must be enabled, adaptive, between_tools or disabled");
    task.reasoning = type != "disabled";
    thinking["budget_tokens"].read(task.reasoning_budget, 0);
  }
  if (const Field reasoning = body["reasoning"]; reasoning.is_flag()) {
    read_switch(reasoning);
  } else {
    read_switch(reasoning["enabled"]);
    reasoning["max_tokens"].read(task.reasoning_budget, -1);
    task.set_effort(reasoning["effort"]);
  }
  task.set_effort(body["reasoning_effort"] | body["output_config"]["effort"]);
  if (const Field format = body["reasoning_format"]; format && !format.is("auto")) {
    if (!format.is("none") && !format.is("deepseek")) format.refuse("must be auto, deepseek or none");
    task.splits_reasoning = format.is("deepseek");
  }
}

// An answer can follow only one of these, so two are refused.
inline void read_constraint(const Field& body, ApiTask& task) {
  bool is_taken = false;
  const auto take = [&](const Field& field) {
    if (is_taken) field.refuse("cannot be used with another grammar, schema or format; give only one");
    is_taken = true;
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

inline Field max_tokens_field(const Field& body) { return request_field(option_named("-n"), body); }

inline void read_common(const Field& body, Api api, const Session& session, ApiTask& task) {
  for (std::string& name : check_fields(body, api)) task.ignore(std::move(name));
  if (const Field variables = body["chat_template_kwargs"]) task.variables.update(variables.object());
  read_reasoning(body, task);
  change_settings(task, [&](Settings& settings) { read_request_options(body, settings); });
  if ((api & kOpenAiApis) != 0 && (body["presence_penalty"] || body["frequency_penalty"]))
    task.sampling.penalizes_answer_only = true;
  read_biases(body["logit_bias"], session.tokenizer(), task.sampling);
  read_stops(body, task);
  if (body["prompt_cache_options"]["prewarm"].flag()) task.max_tokens = 0;
  task.stream = body["stream"].flag(task.stream);
  task.cache_salt = body["cache_salt"].text_or(task.cache_salt);
  task.parallel_calls = body["parallel_tool_calls"].flag(task.parallel_calls);
  read_constraint(body, task);
  if (const Field lora = body["lora"]; !lora.is_empty()) task.adapter_scales = read_adapter_scales(lora, session);
  body["n_indent"].read(task.line_limits.min_indent, 0);
  body["t_max_predict_ms"].read(task.line_limits.max_milliseconds, -1);
  if (const Field extra = body["extra_params"]; !extra.is_empty()) read_common(extra, kExtraParams, session, task);
}

// Whether a last message that is the assistant's is continued, or followed by a new answer.
inline void read_continuation(const Field& body, ApiTask& task) {
  const Field continues = body["continue_final_message"];
  task.adds_generation_prompt = body["add_generation_prompt"].flag(true);
  const bool wants_new_answer = body["add_generation_prompt"].is(true);
  const bool names_a_part = continues.is("content") || continues.is("reasoning_content");
  task.may_continue = names_a_part || continues.flag(task.may_continue && !wants_new_answer);
}

}  // namespace ix
