/* The form of a conversation, as data, and how to tell it from a model's Jinja template. */
#ifndef LS_CHAT_CHAT_FORMAT_H
#define LS_CHAT_CHAT_FORMAT_H

#include "text/bytes.h"

typedef enum { LS_SYSTEM, LS_USER, LS_ASSISTANT, LS_ROLE_COUNT } ls_role;

/* `begin`, then for each message: `open`, its role's heading, its content, `close` and `gap`. The cue for the reply is
 * `open` and the assistant's heading. */
typedef struct {
    const char *begin, *open, *close; /* control tokens; NULL for none */
    const char *headings[LS_ROLE_COUNT], *gap;
    bool trims; /* content loses the white space at its ends */
} ls_chat_style;

typedef struct ls_chat {
    const ls_chat_style *style; /* NULL: not one that we know */
    char *default_system;       /* opens a conversation that has no system message; or NULL */
    bool has_template;
} ls_chat_format;

/* Fills a zeroed format. `source` is the template, and is empty if the model has none. */
ls_status ls_chat_format_recognise(ls_chat_format *format, ls_span source, bool is_bitnet, ls_error *err);
void ls_chat_format_release(ls_chat_format *format);

#endif
