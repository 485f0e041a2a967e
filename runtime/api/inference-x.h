/* inference-x as a library. docs/library.md has the options and examples.
 *
 * Any thread may call any function, and requests that run at once share the model's steps. One chat is run by one
 * thread at a time. Text is UTF-8. A function that fails returns NULL or IX_FAILED, and ix_error() then says why. */
#ifndef INFERENCE_X_H
#define INFERENCE_X_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ix_model ix_model;
typedef struct ix_chat ix_chat;

enum { IX_FAILED = -1, IX_DONE = 0, IX_RUNNING = 1, IX_CANCELLED = 2 };

/* IX_CALL is a tool's name, and its IX_ARGUMENTS follow. IX_PROGRESS is "PREFILLED/ALL", in prompt tokens. */
enum { IX_TEXT, IX_THINKING, IX_CALL, IX_ARGUMENTS, IX_PROGRESS };

/* `text` is whole characters and ends with a zero. It lasts until the callback returns. */
typedef void (*ix_on_part)(void* user, int32_t kind, const char* text, size_t size);

const char* ix_version(void);
/* Of this thread's last failure. It lasts until its next one. */
const char* ix_error(void);

/* Opens a GGUF file. `options` is a JSON object, or NULL. */
ix_model* ix_load(const char* path, const char* options);
/* The memory goes once its chats are freed too. No other call on this handle may be running. */
void ix_unload(ix_model* model);

int32_t ix_context_size(const ix_model* model);
int32_t ix_vocabulary_size(const ix_model* model);
/* 0 unless it is an embedding model. */
int32_t ix_embedding_size(const ix_model* model);

/* Returns the number of tokens, and writes as many as fit. With `special`, BOS and the like are added, and the text may
 * spell control tokens. */
int32_t ix_tokenize(const ix_model* model, const char* text, size_t size, int32_t special, int32_t* tokens,
                    int32_t capacity);

/* `request` is the body of OpenAI's /v1/chat/completions, or with a "prompt" instead of messages, of /v1/completions.
 */
ix_chat* ix_chat_start(ix_model* model, const char* request);
/* Passes on the first choice's parts, on this thread, until the answer ends or `milliseconds` have passed; a negative
 * number is no limit. `on_part` may be NULL. Returns one of the four states. */
int32_t ix_chat_run(ix_chat* chat, int32_t milliseconds, ix_on_part on_part, void* user);
/* The reply so far, as that route gives it. It lasts until the next call of this, or until the chat is freed. */
const char* ix_chat_reply(ix_chat* chat);
/* From any thread, or from the callback. */
void ix_chat_cancel(ix_chat* chat);
void ix_chat_free(ix_chat* chat);

/* Writes ix_embedding_size() values for each text. Returns IX_DONE. */
int32_t ix_embed(ix_model* model, const char* const* texts, int32_t count, float* vectors);
/* Writes ix_vocabulary_size() logits, of the token that would follow these. Returns IX_DONE. */
int32_t ix_logits(ix_model* model, const int32_t* tokens, int32_t count, float* logits);

#ifdef __cplusplus
}
#endif

#endif
