/* gpt-oss replies in the harmony format: messages, each with a header that names a channel and maybe a recipient. This
 * turns their tokens into the text that other models write: <think>reasoning</think>, the answer, and <tool_call>s. */
#ifndef LS_CHAT_FORMATS_HARMONY_H
#define LS_CHAT_FORMATS_HARMONY_H

#include "tokenizer/vocabulary.h"

#define LS_THINK "<think>"
#define LS_END_THINK "</think>"

enum { LS_HARMONY_HEADER = 512, LS_HARMONY_MARKUP = 64 };

typedef enum {
    LS_HARMONY_ABSENT, /* the text is in another format */
    LS_HARMONY_NOTHING,
    LS_HARMONY_REASONING,
    LS_HARMONY_ANSWER,
    LS_HARMONY_CALL
} ls_harmony_part;

typedef struct {
    const ls_vocabulary *vocabulary;
    ls_harmony_part part; /* that of the last message, which is closed only when another kind starts */
    bool in_header, marks;
    size_t header_length;
    char header[LS_HARMONY_HEADER];
    char text[LS_HARMONY_HEADER + LS_HARMONY_MARKUP];
} ls_harmony;

bool ls_is_harmony(const ls_vocabulary *vocabulary);

/* For the reply to a prompt. The format is absent unless that ends in a header. `marks` is LS_GENERATE_MARK_TAGS. */
void ls_harmony_start(ls_harmony *harmony, const ls_vocabulary *vocabulary, const int32_t *prompt, size_t count,
                      bool marks);

/* The text for the next token, and for the one that ends the reply. It lasts until the next call. */
ls_str ls_harmony_next(ls_harmony *harmony, int32_t token);
ls_str ls_harmony_end(ls_harmony *harmony);

#endif
