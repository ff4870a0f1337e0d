#ifndef LS_CHAT_TEMPLATES_H
#define LS_CHAT_TEMPLATES_H

#include "tokenizer/vocabulary.h"

/* A template for a GGUF file that has none, as Ollama's of these architectures have not; or NULL. */
const char *ls_usual_template(const ls_vocabulary *vocabulary, ls_str architecture);

#endif
