/* Python's operators. */
#ifndef LS_CHAT_JINJA_OPERATORS_H
#define LS_CHAT_JINJA_OPERATORS_H

#include "chat/jinja/value.h"

/* For the operators from JINJA_ADD on. */
jinja_value ls_jinja_calculate(jinja_run *run, jinja_operator op, jinja_value left, jinja_value right);
jinja_value ls_jinja_negate(jinja_run *run, jinja_value number);

/* a[index] and a[start:stop:step], of a string or a list. */
jinja_value ls_jinja_element(jinja_run *run, jinja_value owner, int64_t index);
jinja_value ls_jinja_slice(jinja_run *run, jinja_value owner, jinja_value start, jinja_value stop, jinja_value step);

#endif
