// These share the engine, templates and grammars, which take long to compile.
#include "runtime/cli/answer.h"
#include "runtime/cli/batch.h"
#include "runtime/cli/chat.h"
#include "runtime/cli/serve.h"

namespace ix {

void run_chat(const Options& options) { chat(options); }
void run_answer(const Options& options) { answer_once(options); }
void run_serve(const Options& options) { serve(options); }
void run_batch(const Options& options) { BatchCommand(options).run(); }
void run_merge(const Options& options) { merge_shards(options); }

}  // namespace ix
