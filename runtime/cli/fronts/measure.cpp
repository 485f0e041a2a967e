#include "runtime/cli/bench.h"
#include "runtime/cli/inspect.h"
#include "runtime/cli/perplexity.h"

void ix::run_bench(const Options& options) { print_benchmarks(options); }
void ix::run_inspect(const Options& options) { print_inspection(options); }
void ix::run_perplexity(const Options& options) { Perplexity(options).run(); }
