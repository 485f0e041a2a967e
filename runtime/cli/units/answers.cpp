// Compiles the commands that generate text. They share the Session, which takes long to compile.
#include "runtime/cli/commands/answer.h"
#include "runtime/cli/commands/chat.h"
#ifndef IX_FIRST_CHAT
#include "runtime/cli/commands/batch.h"
#include "runtime/cli/commands/serve.h"
#endif

namespace ix {

void run_chat(const Options& options) { chat(options); }
void run_answer(const Options& options) { answer_once(options); }
#ifndef IX_FIRST_CHAT
void run_serve(const Options& options) { serve(options); }
void run_batch(const Options& options) { BatchCommand(options).run(); }
void run_merge(const Options& options) { merge_shards(options); }
#endif

}  // namespace ix
