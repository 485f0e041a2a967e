// Chat formats for model files that carry no template, under llama.cpp's names.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ix {

struct BuiltinTemplate {
  std::string_view name;
  std::string_view marker;  // a token that only this family's vocabularies have
  std::string source;
};

// Mistral's versions differ in the space after a tag, and in whether the system message has tags of its own.
inline std::string mistral_template(bool spaced, bool system_tags) {
  return std::string("{% set space = '") + (spaced ? " " : "") + "' %}{{ bos_token }}{% for m in messages %}" +
         "{% if m.role == 'user' %}[INST]{{ space }}{{ m.content }}[/INST]"
         "{% elif m.role == 'assistant' %}{{ space }}{{ m.content }}{{ eos_token }}" +
         (system_tags ? "{% else %}[SYSTEM_PROMPT]{{ space }}{{ m.content }}[/SYSTEM_PROMPT]" : "") +
         "{% endif %}{% endfor %}";
}

// The first whose marker a vocabulary has is the one for it. Those without a system role get it in the first turn.
inline std::vector<BuiltinTemplate> builtin_templates() {
  const auto turns = [](std::string_view start, std::string_view each, std::string_view opening) {
    return std::string(start) + "{% for m in messages %}" + std::string(each) +
           "{% endfor %}{% if add_generation_prompt %}" + std::string(opening) + "{% endif %}";
  };
  return {
      {"kimi-k2", "<|im_middle|>",
       turns("", "<|im_{{ m.role }}|>{{ m.role }}<|im_middle|>{{ m.content }}<|im_end|>",
             "<|im_assistant|>assistant<|im_middle|>")},
      {"deepseek3", "<｜Assistant｜>",
       turns("{{ bos_token }}",
             "{% if m.role == 'user' %}<｜User｜>{{ m.content }}"
             "{% elif m.role == 'assistant' %}<｜Assistant｜>{{ m.content }}<｜end▁of▁sentence｜>"
             "{% else %}{{ m.content }}{% endif %}",
             "<｜Assistant｜>")},
      {"chatml", "<|im_start|>",
       turns("", "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n", "<|im_start|>assistant\n")},
      {"llama3", "<|start_header_id|>",
       turns("{{ bos_token }}", "<|start_header_id|>{{ m.role }}<|end_header_id|>\n\n{{ m.content | trim }}<|eot_id|>",
             "<|start_header_id|>assistant<|end_header_id|>\n\n")},
      {"gemma", "<start_of_turn>",
       turns("{{ bos_token }}",
             "{% if m.role != 'system' %}<start_of_turn>{{ 'model' if m.role == 'assistant' else m.role }}\n"
             "{{ m.content | trim }}<end_of_turn>\n{% endif %}",
             "<start_of_turn>model\n")},
      {"phi3", "<|assistant|>", turns("", "<|{{ m.role }}|>\n{{ m.content }}<|end|>\n", "<|assistant|>\n")},
      {"mistral-v7", "[SYSTEM_PROMPT]", mistral_template(true, true)},
      {"mistral-v7-tekken", "[SYSTEM_PROMPT]", mistral_template(false, true)},
      {"mistral-v3", "[INST]", mistral_template(true, false)},
      {"mistral-v3-tekken", "[INST]", mistral_template(false, false)},
  };
}

}  // namespace ix
