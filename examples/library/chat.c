/* cc chat.c $(pkg-config --cflags --libs inference-x) -o chat && ./chat MODEL.gguf */
#include <inference-x.h>
#include <stdio.h>

static void print(void* stream, int32_t kind, const char* text, size_t size) {
  if (kind == IX_TEXT) fwrite(text, 1, size, stream), fflush(stream);
}

int main(int argc, char** argv) {
  const char* request = "{\"messages\": [{\"role\": \"user\", \"content\": \"Say hello.\"}], \"max_tokens\": 100}";
  ix_model* model = ix_load(argc > 1 ? argv[1] : "model.gguf", NULL);
  ix_chat* chat = model ? ix_chat_start(model, request) : NULL;
  const int failed = !chat || ix_chat_run(chat, -1, print, stdout) == IX_FAILED;
  failed ? fprintf(stderr, "error: %s\n", ix_error()) : puts("");
  ix_chat_free(chat);
  ix_unload(model);
  return failed;
}
