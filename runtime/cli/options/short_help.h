// What --help shows of the commands that have many flags: examples, and the flags that most people need.
#pragma once

#include <string_view>

namespace ix {

struct ShortHelp {
  std::string_view examples = {}, flags = {};  // without flags, --help lists them all
};

inline constexpr ShortHelp kChatHelp = {
    R"(  inference-x run qwen3:4b                  Chat. A model that is not here yet is pulled
  inference-x run qwen3:4b "Why is the sky blue?"
  inference-x -m model.gguf -p "Summarize:" <notes.txt
  inference-x -hf HuggingFaceTB/SmolLM2-360M-Instruct
  inference-x serve                         Offer all your models to apps, in place of Ollama
  inference-x ls                            Show the models that are here
)",
    "-m -hf -p -f --continue --image -sys -j -n -c --temp -rea --lora --ram -t"};

inline constexpr ShortHelp kRunHelp = {
    R"(  inference-x run qwen3:4b                  From Ollama's store, or its registry
  inference-x run smollm2 "Hello"           Any words of a name in `ls` that only one model has
  inference-x run HuggingFaceTB/SmolLM2-360M-Instruct
  inference-x run model.gguf "Summarize:" <notes.txt
)",
    "-f --continue --image -i -sys -j -n -c --temp -rea --lora --ram -t --offline"};

inline constexpr ShortHelp kServeHelp = {
    R"(  inference-x serve                         All that `ls` shows, on Ollama's port
  inference-x serve --ram 12G --models-dir ~/models --models-preset presets.ini
  inference-x serve -m qwen3:4b -m nomic-embed-text
  inference-x --serve -m model.gguf         One model, on llama-server's port
)",
    "-m -hf --models-dir --models-preset --keep-alive --host --port --api-key --ram -c -np --lora -t"};

inline constexpr ShortHelp kBatchHelp = {
    R"(  inference-x --batch prompts.txt -o answers.jsonl -m qwen3:4b
  inference-x --batch reviews.csv -o labelled.csv -m qwen3:4b --prompt-template "{text}" --choices good,bad
)",
    "-m -hf --batch -o --prompt-template --image --choices -j -sys --limit -n --temp -np"};

}  // namespace ix
