#include "runtime/cli/tokenize.h"

void ix::run_tokenize(const Options& options) { print_tokens(options); }
