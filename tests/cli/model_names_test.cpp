#include "runtime/hub/model_names.h"

#include <gtest/gtest.h>

namespace ix::model_names_test {

int find(const std::string& name, NameMatch match) {
  const ModelNames names({"qwen3.5:4b", "ann/llama:latest", "Org/Small-360M-Instruct", "org/Big-GGUF/big-Q4_K_M.gguf",
                          "org/Big-GGUF/big-Q8_0.gguf", "hf.co/ann/other:Q4"});
  const std::optional<size_t> index = names.find(name, match);
  return index ? static_cast<int>(*index) : -1;
}

TEST(ModelNames, ClientsSpellThemInSeveralWays) {
  const std::pair<const char*, int> cases[] = {{"QWEN3.5", 0},
                                               {"library/qwen3.5:4b", 0},
                                               {"ollama.com/ann/llama", 1},
                                               {"small-360m-instruct", 2},
                                               {"Org/Small-360M-Instruct:latest", 2},
                                               {"hf.co/Org/Small-360M-Instruct", 2},
                                               {"org/Big-GGUF:Q8_0", 4},
                                               {"hf.co/org/Big-GGUF:q4_k_m", 3},
                                               {"big-Q8_0", 4},
                                               {"big-Q8_0.gguf", 4},
                                               {"hf.co/ann/other", 5},
                                               // None of these is that model.
                                               {"qwen3.5:latest", -1},
                                               {"qwen3.5:9b", -1},
                                               {"llama", -1},
                                               {"small", -1},
                                               {"org", -1},
                                               {"org/Big-GGUF:Q4", -1},
                                               {"", -1}};
  for (const auto& [name, index] : cases) EXPECT_EQ(find(name, NameMatch::Parts), index) << name;
  EXPECT_THROW(find("org/Big-GGUF", NameMatch::Parts), Error);
}

TEST(ModelNames, PeopleMayTypeAnyWords) {
  const std::pair<const char*, int> cases[] = {{"small", 2}, {"360m-instruct", 2}, {"q8_0", 4},
                                               {"llama", 1}, {"qwen3", -1},        {"sma", -1}};
  for (const auto& [name, index] : cases) EXPECT_EQ(find(name, NameMatch::Words), index) << name;
  EXPECT_THROW(find("big", NameMatch::Words), Error);
}

TEST(Spelling, CountsASwapAsOneMistake) {
  EXPECT_EQ(edit_distance("serve", "sevre"), 1);
  EXPECT_EQ(edit_distance("kitten", "sitting"), 3);
  EXPECT_EQ(edit_distance("", "ab"), 2);
}

}  // namespace ix::model_names_test
