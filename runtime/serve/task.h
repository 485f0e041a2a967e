// The one request type that every dialect translates to.
#pragma once

#include <algorithm>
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

  void ignore(std::string name) {
    constexpr size_t kLongestName = 64, kLongestList = 1024;
    if (ignored.size() > kLongestList) return;
    name.resize(std::min(name.size(), kLongestName));
    for (char& byte : name)
      if (byte <= ' ' || byte > '~' || byte == ',') byte = '?';
    ignored.append(ignored.empty() ? "" : ", ").append(name);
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

  void force_call(const std::string& name) {
    calls = Calls::Required;
    allowed_tools = {name};
    parallel_calls = false;
  }

  // The request's `list` has left these of its tools to choose from.
  void allow_only(std::set<std::string> names, const Field& list) {
    if (names.empty() && calls == Calls::Required) list.refuse("has no tool that the model can call");
    if (names.empty()) calls = Calls::None;
    allowed_tools = std::move(names);
  }

  void set_grammar(std::string gbnf) {
    grammar = std::move(gbnf);
    schema = nullptr;
  }

  // Every schema is as good as strict: what the grammar cannot enforce is checked in the finished answer.
  void set_schema(const Field& schema) try {
    grammar = schema_to_gbnf(schema.json(), false);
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
      return set_schema(schema);
    const Json any_object = {{"type", "object"}};
    set_schema(Field(&any_object));
  }

  void set_effort(const Field& effort) {
    if (effort.is("none") || effort.is("minimal")) {
      thinking = false;
    } else if (effort && !effort.is("")) {
      variables["reasoning_effort"] = effort.text();
    }
  }
};

}  // namespace ix
