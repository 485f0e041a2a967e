#include "runtime/text/json.h"

#include <gtest/gtest.h>

#include <random>

#include "runtime/serve/raw_json.h"

namespace ix::json_test {

std::string random_json(std::mt19937& random, int depth) {
  static const std::vector<std::string> scalars = {"null",  "true",         "-3", "18446744073709551615",
                                                   "1.5e3", R"("a\\ud800")"};
  const size_t kind = random() % (depth > 0 ? 3 : 1);
  if (kind == 0) return scalars[random() % scalars.size()];
  std::string items;
  for (size_t i = 0, count = random() % 6; i < count; ++i) {
    if (i > 0) items += ',';
    if (kind == 2) items += fmt::format(R"("{}":)", random() % 4);  // keys often repeat
    items += random_json(random, depth - 1);
  }
  return kind == 1 ? "[" + items + "]" : "{" + items + "}";
}

TEST(ParseJson, BuildsWhatTheLibraryBuilds) {
  std::mt19937 random(1);
  for (int i = 0; i < 500; ++i) {
    const std::string text = random_json(random, 4);
    EXPECT_EQ(parse_json(text).dump(), Json::parse(text).dump()) << text;
  }
}

TEST(ParseJson, HasLimitsOnDepthAndKeys) {
  const auto nested = [](size_t depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_TRUE(parse_json(nested(64)).is_array());
  EXPECT_THROW(parse_json(nested(65)), Error);
  std::string members = R"("0":0)";
  for (int key = 1; key < 4096; ++key) members += fmt::format(R"(,"{}":0)", key);
  EXPECT_EQ(parse_json("{" + members + "}").size(), 4096);
  EXPECT_THROW(parse_json("{" + members + R"(,"more":0})"), Error);
}

TEST(ParseJson, ReadsALoneSurrogateAsTheReplacementCharacter) {
  EXPECT_EQ(parse_json(R"("\ud83d\ude00 \ud83d \ude00\ud83d")"), "\U0001F600 \uFFFD \uFFFD\uFFFD");
}

TEST(RawJson, AnExcerptIsValidAndHasTheStartsOfTheStrings) {
  const std::vector<std::string> pieces = {"a", "\\", "\"", "\n", "é", "\u4E2D", "\x01"};
  std::mt19937 random(1);
  for (int round = 0; round < 100; ++round) {
    std::string text;
    for (int i = 0; i < 1000; ++i) text += pieces[random() % pieces.size()];
    const std::string body = Json{{"a", text}, {"b", {"", text}}}.dump(-1, ' ', round % 2 == 0);
    const Json cut = parse_json(raw_json::excerpt(body, 600 + random() % 400));
    const auto& start = cut["b"][1].get_ref<const std::string&>();
    EXPECT_TRUE(text.starts_with(start));
    EXPECT_GT(start.size(), 50);
    EXPECT_LT(start.size(), 500);
  }
}

}  // namespace ix::json_test
