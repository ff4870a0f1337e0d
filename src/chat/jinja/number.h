/* Numbers to and from text, as Python writes them, whatever the locale's decimal point. */
#ifndef LS_CHAT_JINJA_NUMBER_H
#define LS_CHAT_JINJA_NUMBER_H

#include "chat/jinja/value.h"

enum { JINJA_NUMBER_SIZE = 64 };

/* The fewest digits that read back as this finite number. */
void ls_jinja_format_float(char text[JINJA_NUMBER_SIZE], double number);

/* Reads the unsigned decimal number that a text starts with, and gives its length, which is 0 if there is none. */
size_t ls_jinja_read_number(jinja_run *run, ls_str text, bool whole_only, jinja_value *number);

#endif
