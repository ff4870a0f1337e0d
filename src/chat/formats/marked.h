/* Formats whose reasoning and calls lie between control tokens of their own. The rest is read as in tags.c, since
 * fine-tunes keep the vocabulary and change the format, and the markup that this emits is that format's too. */
#ifndef LS_CHAT_FORMATS_MARKED_H
#define LS_CHAT_FORMATS_MARKED_H

#include "chat/formats/calls.h"
#include "chat/formats/tags.h"

typedef struct ls_marks {
    const char *think, *end_think; /* these may be NULL... */
    const char *label;             /* ...as may this word, which follows the first */
    const char *call, *end_call;   /* without the second, a call ends at the next or with the reply */
    const char *within_call;       /* a list for ls_name_matches, of the control tokens that a call's text has */
    bool (*take_calls)(ls_reply_parser *parser, ls_str *text, ls_bytes *calls); /* see ls_take_json_call */
    void (*stream_call)(ls_reply_parser *parser, ls_str text);                  /* and ls_stream_json_call */
} ls_marks;

typedef struct {
    ls_tags_parser tags;
    bool in_call, at_label;
} ls_marked_parser;

/* Those of the format whose tokens the vocabulary has, or NULL. */
const ls_marks *ls_marks_of(const ls_vocabulary *vocabulary);
/* The same if the model reasons between them, and not between <think> tags. */
const ls_marks *ls_reasoning_marks(const ls_vocabulary *vocabulary);

bool ls_marked_start(ls_reply_parser *parser, const int32_t *prompt, size_t count);
bool ls_marked_control(ls_reply_parser *parser, ls_str spelling);
void ls_marked_read(ls_reply_parser *parser);
void ls_marked_finish(ls_reply_parser *parser, bool cut);

#define LS_MARKED_PARSER(own_marks)                                                                                    \
    .marks = (own_marks), .size = sizeof(ls_marked_parser), .start = ls_marked_start, .control = ls_marked_control,    \
    .read = ls_marked_read, .finish = ls_marked_finish

#endif
