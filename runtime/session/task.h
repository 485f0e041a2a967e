// A task is what every front asks of a Session: a chat or some prompts, and how to generate the answers.
#pragma once

#include <ctime>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/features.h"
#include "runtime/engine/request.h"
#include "runtime/image/image_file.h"
#include "runtime/session/line_limits.h"
#include "runtime/session/options/settings.h"
#include "runtime/text/image_marks.h"
#include "runtime/text/json.h"
#include "runtime/text/output_parser.h"

namespace ix {

inline constexpr int kMaxChoices = 128;
inline constexpr int kMaxTopLogprobs = 20;

struct Task : TaskOptions {
  enum class ToolChoice { None, Auto, Required };

  Json messages = nullptr;          // a chat, as ChatTemplate takes it
  Json variables = Json::object();  // for the chat template
  std::optional<std::time_t> now;   // for templates that print the date; if unset, the clock's
  bool may_continue = true;         // a last message that is the assistant's is continued, not answered
  bool adds_generation_prompt = true;
  bool truncates = false;             // the oldest turns are dropped until the prompt fits
  std::vector<Token> earlier_tokens;  // come before the chat's own, in place of BOS: Ollama's `context`

  std::vector<SharedImage> images;  // that the marks in the messages stand for
  std::string_view image_text;      // as in TemplateInput; the session sets it, if its model sees images

  // Session::start makes these from `messages`. Without messages, the front gives them.
  std::vector<std::vector<Token>> prompts;
  std::vector<SharedImage> prompt_images;  // those of all the prompts, in the order of their tokens
  OutputFormat output_format;              // the default is a raw completion's

  Json tools = Json::array();  // as ChatTemplate takes them
  ToolChoice tool_choice = ToolChoice::Auto;
  std::set<std::string> allowed_tools;  // empty: all
  bool parallel_calls = true;

  std::optional<bool> reasoning;         // if unset, as the chat template does
  std::optional<bool> splits_reasoning;  // reasoning is a part of its own; if unset, SessionOptions decides
  std::string grammar;                   // GBNF
  Json schema;  // that the grammar was made from, if any: a finished answer is checked against it

  std::string cache_salt;             // tasks with different salts share no cached prefix
  std::vector<float> adapter_scales;  // one for each LoRA adapter; empty: those that they were loaded with

  int choices = 1;  // answers for each prompt
  std::vector<std::string> stops;
  LineLimits line_limits;
  int top_logprobs = -1;  // from 0 up, each token comes with its logprob and so many of the likeliest
  bool echo = false;      // the prompt's tokens get logprobs too

  [[nodiscard]] bool sees_images() const { return kSeesImages && !image_text.empty(); }

  // Returns the mark to write in a message's text, where the model is to see the image.
  std::string add_image(SharedImage image) {
    images.push_back(std::move(image));
    return image_mark(images.size() - 1);
  }
};

}  // namespace ix
