// The first chat, which `make chat` opens while the whole program is compiled, refuses what it was built without.
#include "core/error.h"
#include "runtime/cli/commands.h"
#include "runtime/convert/quant_recipe.h"
#include "runtime/text/schema_validator.h"

namespace ix {
namespace {

[[noreturn]] void refuse_left_out() {
  fail<UsageError>("that needs the whole program; leave this first chat, and start ./inference-x when it is built");
}

}  // namespace

void run_serve(const Options& /*options*/) { refuse_left_out(); }
void run_batch(const Options& /*options*/) { refuse_left_out(); }
void run_merge(const Options& /*options*/) { refuse_left_out(); }
void run_bench(const Options& /*options*/) { refuse_left_out(); }
void run_inspect(const Options& /*options*/) { refuse_left_out(); }
void run_tokenize(const Options& /*options*/) { refuse_left_out(); }
void run_perplexity(const Options& /*options*/) { refuse_left_out(); }
void run_calibrate(const Options& /*options*/) { refuse_left_out(); }

QuantRecipe fractal_recipe(const Options& /*options*/, const std::filesystem::path& /*model_path*/) {
  refuse_left_out();
}

Options prepare_lossy(const Options& options) {
  if (options.lossy.has_masks() || options.lossy.fractal) refuse_left_out();
  return options;
}

SchemaValidator::SchemaValidator(const Json& /*schema*/) { refuse_left_out(); }

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): the real one has state
std::optional<std::string> SchemaValidator::find_violation(std::string_view /*answer*/) const { refuse_left_out(); }

}  // namespace ix
