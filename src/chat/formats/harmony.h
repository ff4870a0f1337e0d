/* gpt-oss's harmony format, as far as the prompt needs to know it. */
#ifndef LS_CHAT_FORMATS_HARMONY_H
#define LS_CHAT_FORMATS_HARMONY_H

#include "chat/formats/format.h"

bool ls_is_harmony(const ls_vocabulary *vocabulary);

#endif
