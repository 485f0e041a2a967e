// What must hold for every row of the option table, so that a new row is tested by being there.
#include <gtest/gtest.h>

#include "runtime/session/options/answer_settings.h"
#include "runtime/session/options/json_options.h"
#include "runtime/session/options/sampler_list.h"

namespace ix::option_table_test {

// A value within the option's range that is not its default.
Json other_value(const Option& option) {
  const OptionValues& values = option.values;
  switch (values.kind) {
    case OptionValues::Switch:
      return option.default_text() != "true";
    case OptionValues::Real:
      return 0.25;
    case OptionValues::Choice:
    case OptionValues::Word:
    case OptionValues::Text:
      return values.choices.empty() ? "text" : std::string(values.choices.back());
    case OptionValues::Texts:
      return Json::array({"text"});
    case OptionValues::Stages:
      return "txmpyksde";  // all of them, so that none is turned off
    default:
      return values.kind == OptionValues::Integer && values.max < 3 ? 1 : 3;
  }
}

Settings with_other_value(const Option& option) {
  const Json value = other_value(option);
  Settings settings;
  read_option(option, Field(&value), settings);
  return settings;
}

TEST(OptionTable, NoTwoRowsShareAName) {
  for (const auto column : {&Option::flags, &Option::variables, &Option::request_fields, &Option::library_key,
                            &Option::modelfile, &Option::gguf_key}) {
    std::set<std::string_view> seen;
    for (const Option& option : kOptions) {
      for (std::string_view names = option.*column; !names.empty();) {
        const std::string_view name = take_name(names);
        const bool is_value_name = column == &Option::flags && !name.starts_with('-');
        EXPECT_TRUE(is_value_name || seen.insert(name).second) << name;
      }
    }
  }
}

TEST(OptionTable, EachRowHasAFieldOfItsOwnAndOfItsKind) {
  for (const Option& option : kOptions) {
    const Settings settings = with_other_value(option);
    for (const Option& other : kOptions)
      EXPECT_EQ(other.text(settings) != other.default_text(), &other == &option) << option.name() << other.name();
    if (option.values.kind == OptionValues::Choice) continue;
    const Json value = other_value(option);
    EXPECT_EQ(option.text(settings), value.is_string() ? value.get<std::string>() : value.dump()) << option.name();
  }
}

// A member outside TaskOptions would be read from the request, and then dropped.
TEST(OptionTable, EachRequestFieldReachesTheTask) {
  for (const Option& option : kOptions) {
    if (*option.request_fields == '\0') continue;
    Settings kept;
    kept.task_options() = with_other_value(option).task_options();
    EXPECT_NE(option.text(kept), option.default_text()) << option.name() << " needs its member in TaskOptions";
  }
}

TEST(OptionTable, WhatChangesAnAnswerIsRecorded) {
  EXPECT_TRUE(answer_settings({}).empty());
  for (const Option& option : kOptions) {
    const Settings settings = with_other_value(option);
    EXPECT_EQ(answer_settings(settings).contains(option.name()), option.changes_answer) << option.name();
    const bool is_in_fingerprint = option.changes_answer && !is_among(option.name(), "--seed -c --isa");
    EXPECT_EQ(!fingerprint_settings(settings).empty(), is_in_fingerprint) << option.name();
  }
}

TEST(OptionTable, ADefaultIsRecordedOnlyWhereItOverridesTheModel) {
  const Json body = {{"temperature", 0.8}, {"presence_penalty", 0}};
  Settings settings;
  read_request_options(Field(&body), settings);
  EXPECT_EQ(answer_settings(settings), (std::map<std::string, std::string>{{"--temp", "0.8"}}));
  EXPECT_TRUE(is_default_setting("--presence-penalty", "0"));
  EXPECT_FALSE(is_default_setting("--temp", "0.8"));
  EXPECT_EQ(fingerprint_settings(settings), "");
}

// Progress files have these spellings.
TEST(OptionTable, ACacheTypeIsRecordedByNameAndOtherChoicesByNumber) {
  const Json options = {{"cache_type_v", "turbo4"}, {"pooling", "cls"}};
  EXPECT_EQ(answer_settings(read_library_options(Field(&options))),
            (std::map<std::string, std::string>{{"-ctv", "turbo4"}, {"--pooling", "2"}}));
}

TEST(OptionTable, JsonHasNullForTheDefaultAndNoNumber) {
  for (const char* text : {R"({"threads": -1})", R"({"parallel": 0})", R"({"temperature": 1})", R"({"": 1})"}) {
    const Json options = parse_json(text);
    EXPECT_THROW(read_library_options(Field(&options)), Error) << text;
  }
  const Json options = parse_json(R"({"threads": null, "pooling": "cls", "cache_ram": 1e6, "repack": false})");
  const Settings settings = read_library_options(Field(&options));
  EXPECT_EQ(std::tie(settings.load.threads, settings.load.pooling, settings.cache_ram, settings.load.repack),
            std::tuple(0, Pooling::First, size_t{1000000}, false));
}

TEST(OptionTable, ASamplerListTurnsOffWhatItLeavesOut) {
  Settings settings;
  settings.sampling.repeat_penalty = 2;
  settings.sampling.frequency_penalty = 1;
  Settings reordered = settings;
  choose_samplers("top_k;penalties;xtc;dry", reordered);
  EXPECT_EQ(reordered.sampling.stages, "kexd");
  EXPECT_TRUE(reorders_samplers(reordered));
  reordered.sampling.top_k = 0;
  EXPECT_FALSE(reorders_samplers(reordered));
  EXPECT_THROW(choose_samplers("top_k;penalty", reordered), UsageError);
  choose_samplers("edp", settings);
  EXPECT_EQ(settings.sampling.stages, "");
  const SamplingOptions& s = settings.sampling;
  EXPECT_EQ(std::tie(s.repeat_penalty, s.frequency_penalty, s.top_k, s.top_p, s.min_p, s.temperature),
            std::tuple(2.f, 1.f, 0, 0.95f, 0.f, 1.f));
}

TEST(OptionTable, AModelCannotTurnOnAStageThatASamplerListLeavesOut) {
  Settings settings;
  choose_samplers("top_k;temperature", settings);
  EXPECT_TRUE(option_named("--repeat-penalty").is_given(settings));
  EXPECT_FALSE(option_named("--top-k").is_given(settings));
}

TEST(OptionTable, SamplingIsDescribedByTheStagesThatHaveAnEffect) {
  SamplingOptions sampling;
  EXPECT_EQ(describe_sampling(sampling), "temp 0.8, top-k 40, top-p 0.95, min-p 0.05");
  sampling.temperature = 1;
  sampling.presence_penalty = 0.5f;
  sampling.top_k = -1;
  EXPECT_EQ(describe_sampling(sampling), "temp 1, presence-penalty 0.5, top-p 0.95, min-p 0.05");
}

}  // namespace ix::option_table_test
