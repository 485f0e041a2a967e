#include "runtime/serve/residency.h"

#include <gtest/gtest.h>

#include "runtime/protocol/duration.h"

namespace ix::residency_test {

// The names of those that drain, then that of the model to load. Residents are listed from the least recently used on.
std::string plan(std::vector<Tenant> residents, const std::vector<Tenant>& wanted, Room total = {10, 9}) {
  std::vector<Tenant*> pointers;
  for (Tenant& resident : residents) {
    resident.last_used += std::chrono::seconds(pointers.size());
    pointers.push_back(&resident);
  }
  std::vector<const Tenant*> waiting;
  waiting.reserve(wanted.size());
  for (const Tenant& each : wanted) waiting.push_back(&each);
  const std::optional<size_t> next = plan_residency(pointers, waiting, total);
  std::string text;
  for (const Tenant& resident : residents) text += resident.is_draining ? resident.name : "";
  return text + ">" + (next ? wanted[*next].name : "");
}

TEST(Residency, LoadsWhatFits) {
  EXPECT_EQ(plan({{"a", 5}}, {{"b", 5}}), ">b");
  EXPECT_EQ(plan({{"a", 5}}, {{"b", 5}}, {10, 1}), "a>");
  EXPECT_EQ(plan({{"a", 5, 1, false, true}}, {}), ">");  // the request that it drained for has left
}

TEST(Residency, PrefersIdleThenDrainingThenMortalThenOldModels) {
  EXPECT_EQ(plan({{"a", 5}, {"b", 5}}, {{"c", 5}}), "a>");
  EXPECT_EQ(plan({{"a", 5, 0, true}, {"b", 5}}, {{"c", 5}}), "b>");
  EXPECT_EQ(plan({{"a", 5, 1}, {"b", 5, 1, false, true}}, {{"c", 5}}), "b>");
  EXPECT_EQ(plan({{"a", 5, 1, false, true}, {"b", 5, 0, true}}, {{"c", 5}}), "b>");
}

TEST(Residency, UnloadsNoMoreThanItMust) {
  EXPECT_EQ(plan({{"a", 1}, {"b", 8}}, {{"c", 8}}), "b>");
  EXPECT_EQ(plan({{"a", 3}, {"b", 7}}, {{"c", 8}}), "ab>");
  EXPECT_EQ(plan({{"a", 1}, {"b", 1, 1}}, {{"b", 2}}), "b>");  // another version of itself
}

TEST(Residency, ALaterModelGoesAheadOnlyIfThatDelaysNobody) {
  EXPECT_EQ(plan({{"a", 7, 1}}, {{"b", 7}, {"c", 3}}), "a>c");
  EXPECT_EQ(plan({{"a", 7, 1}}, {{"b", 8}, {"c", 3}}), "a>");
}

TEST(KeepAlive, IsSecondsOrADurationOfGos) {
  const std::pair<const char*, double> right[] = {{"90", 90},   {"-1", -1},    {"0", 0},       {"1h30m", 5400},
                                                  {"-1m", -60}, {"1.5s", 1.5}, {"250ms", 0.25}};
  for (const auto& [text, seconds] : right) EXPECT_EQ(parse_duration(text), KeepAlive(seconds)) << text;
  for (const char* text : {"", "-", "m", "5d", "1h30", "1..2s", "5 m", "1e3"})
    EXPECT_FALSE(parse_duration(text)) << text;
}

}  // namespace ix::residency_test
