// SchemaValidator over jsoncons, which takes long to compile and so is included only here.
//
// Three parts of jsoncons are replaced: std::regex, which overflows the stack on a long text; `$ref`, which takes
// exponential time on a recursive union; and `multipleOf`, which divides in binary.
#include "runtime/text/schema_validator.h"

#include <jsoncons/json.hpp>
#include <regex>

#include "runtime/text/grammar/json_schema/numerals.h"
#include "runtime/text/validation/pattern_matcher.h"
#include "runtime/text/validation/schema_normalizer.h"

namespace ix::validation {

// The budget of the output that this thread is validating. jsoncons has no way to pass it along.
thread_local PatternMatcher::Budget* pattern_budget = nullptr;

}  // namespace ix::validation

// Within jsoncons::jsonschema, `std::regex` now names this class, and every other `std::` name what it always does.
namespace jsoncons::jsonschema::std {

using namespace ::std;

struct regex : ix::validation::PatternMatcher {
  enum Syntax { ECMAScript };
  regex(::std::string_view pattern, Syntax /*syntax*/) : PatternMatcher(pattern) {}
};

inline bool regex_search(::std::string_view text, const regex& pattern) {
  return pattern.is_found_in(text, *ix::validation::pattern_budget);
}

}  // namespace jsoncons::jsonschema::std

#include <jsoncons_ext/jsonschema/jsonschema.hpp>

namespace ix::validation {

namespace js = jsoncons::jsonschema;
using Document = jsoncons::json;

// The memoized result of validating one value against the target of a `$ref`.
struct Verdict {
  std::optional<js::validation_message> first_error;
  js::evaluation_results evaluated;
};

// Keyed by the schema, the value's address, its text, and the evaluation's flags. A string is keyed by its text alone,
// since a property name is validated as a temporary. The location that jsoncons passes cannot serve as the key: for
// some keywords it is the parent's.
using Verdicts = std::map<std::tuple<const void*, const void*, std::string, js::evaluation_flags>, Verdict>;
thread_local Verdicts* verdicts = nullptr;

constexpr size_t kMaxVerdicts = 200'000;
constexpr ptrdiff_t kMaxKeywordDepth = 1000;  // each level takes about a kilobyte of the stack

// Skips the errors of `allOf`, which say nothing, and which SchemaNormalizer adds where the author had none.
const js::validation_message* first_cause(const js::validation_message* error) {
  while (error->keyword() == "allOf" && !error->details().empty()) error = &error->details().front();
  return error;
}

std::string describe(const js::validation_message& error) {
  const std::string place = error.instance_location().string();
  const std::string where = place.empty() ? "the top level" : fmt::format("{:.200}", place);
  std::string keyword = error.keyword();
  std::string cause = error.message();
  constexpr std::string_view kFormatMark = PatternMatcher::kFormatMark;
  if (const size_t mark = cause.rfind(kFormatMark); keyword == "pattern" && mark != std::string::npos) {
    const size_t name = mark + kFormatMark.size();
    keyword = "format";
    cause = "it is no " + cause.substr(name, cause.find(')', name) - name);
  }
  std::string line = fmt::format("'{}' fails at {}: {:.200}", keyword, where, cause);
  std::ranges::replace_if(line, [](char byte) { return uint8_t(byte) < ' '; }, ' ');
  return replace_invalid_bytes(line);
}

}  // namespace ix::validation

namespace jsoncons::jsonschema {

template <>
walk_result ref_validator<json>::do_validate(const eval_context<json>& context, const json& instance,
                                             const jsonpointer::json_pointer& instance_location,
                                             evaluation_results& results, error_reporter& reporter, json& patch) const {
  using namespace ix::validation;
  const Verdicts::key_type key{referred_schema_, instance.is_string() ? nullptr : &instance,
                               instance.is_string() ? instance.as_string() : "", context.eval_flags()};
  auto known = verdicts->find(key);
  if (known == verdicts->end()) {
    if (std::distance(context.eval_path().begin(), context.eval_path().end()) > kMaxKeywordDepth)
      ix::fail("'$ref' goes in a circle, or more than {} keywords deep", kMaxKeywordDepth);
    if (verdicts->size() >= kMaxVerdicts) ix::fail("'$ref' is followed more than {} times", kMaxVerdicts);
    Verdict verdict;
    collecting_error_listener listener;
    referred_schema_->validate({context, "$ref"}, instance, instance_location, verdict.evaluated, listener, patch);
    if (!listener.errors.empty()) {
      const validation_message& error = *first_cause(&listener.errors.front());
      // The error's details are left out, since they would be copied at every level.
      verdict.first_error.emplace(error.keyword(), jsonpointer::json_pointer(), uri(), error.instance_location(),
                                  error.message());
    }
    known = verdicts->emplace(key, std::move(verdict)).first;
  }
  results.merge(known->second.evaluated);
  return known->second.first_error ? reporter.error(*known->second.first_error) : walk_result::advance;
}

template <>
walk_result multiple_of_validator<json>::do_validate(const eval_context<json>& context, const json& instance,
                                                     const jsonpointer::json_pointer& instance_location,
                                                     evaluation_results& /*results*/, error_reporter& reporter,
                                                     json& /*patch*/) const {
  using ix::gbnf::Decimal;
  if (!instance.is_number()) return walk_result::advance;
  // A double would round a large integer.
  ix::Json number = instance.as<double>();
  if (instance.is_uint64()) number = instance.as<uint64_t>();
  if (instance.is_int64()) number = instance.as<int64_t>();
  if (Decimal(number).is_multiple_of(Decimal(value_))) return walk_result::advance;
  return reporter.error({"multipleOf", context.eval_path(), schema_location(), instance_location,
                         fmt::format("{} is no multiple of {}", number.dump(), value_)});
}

}  // namespace jsoncons::jsonschema

namespace ix {

struct SchemaValidator::Compiled {
  validation::js::json_schema<validation::Document> schema;
};

SchemaValidator::SchemaValidator(const Json& schema) {
  using namespace validation;
  const std::string text = SchemaNormalizer::of(schema).dump(-1, ' ', false, Json::error_handler_t::replace);
  try {
    const auto options = js::evaluation_options().require_format_validation(true);
    compiled_ = std::make_shared<const Compiled>(Compiled{js::make_json_schema(Document::parse(text), options)});
  } catch (const jsoncons::json_exception& error) {
    fail("{:.200}", error.what());
  }
}

std::optional<std::string> SchemaValidator::find_violation(std::string_view answer) const {
  using namespace validation;
  PatternMatcher::Budget budget;
  Verdicts known;
  pattern_budget = &budget;
  verdicts = &known;
  std::optional<std::string> violation;
  try {
    // Our parser bounds the depth, and reads numbers as it read the schema's.
    const Document value = Document::parse(json_text(parse_json(std::string(answer))));
    compiled_->schema.validate(value, [&](const js::validation_message& error) {
      if (!violation) violation = describe(*first_cause(&error));
      return js::walk_result::abort;
    });
  } catch (const std::runtime_error& error) {
    violation = fmt::format("it cannot be checked: {}", error.what());
  }
  pattern_budget = nullptr;
  verdicts = nullptr;
  return violation;
}

}  // namespace ix
