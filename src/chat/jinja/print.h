/* Values as text. The strings inside a value keep their marks. Its numbers, quotes and brackets are marked literal,
 * since the variables may have chosen them. */
#ifndef LS_CHAT_JINJA_PRINT_H
#define LS_CHAT_JINJA_PRINT_H

#include "chat/jinja/value.h"

/* Python's str(). */
jinja_text ls_jinja_str(jinja_run *run, jinja_value value);

/* The str() of each item, with the separator between them. */
jinja_text ls_jinja_join(jinja_run *run, jinja_items items, jinja_text separator);

/* The options of Python's json.dumps. */
typedef struct {
    jinja_text comma, colon;
    const jinja_text *indent; /* NULL keeps it all on one line */
    bool ensure_ascii, sort_keys;
} jinja_json_style;

extern const jinja_json_style ls_jinja_one_line; /* the default */

jinja_text ls_jinja_json(jinja_run *run, jinja_value value, const jinja_json_style *style);

/* Python's `format % values` and `format.format(...)`, without widths, precisions or paths into a value. */
jinja_text ls_jinja_format_percent(jinja_run *run, jinja_text format, jinja_items values);
jinja_text ls_jinja_format_braces(jinja_run *run, jinja_text format, jinja_items values, const jinja_dict *named);

#endif
