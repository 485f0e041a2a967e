#include "runtime/cli/chat.h"

#include "runtime/cli/answer.h"

namespace ix {

void run_chat(const Options& options) { Chat(options).run(options.prompt); }
void run_answer(const Options& options) { answer_once(options); }

}  // namespace ix
