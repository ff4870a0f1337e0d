/* What the environment says, in huggingface_hub's variables and with its defaults. */
#ifndef LOCKSTEP_HUB_SETTINGS_H
#define LOCKSTEP_HUB_SETTINGS_H

#include "hub/text.h"

/* The value of an environment variable, or NULL if it is unset or empty. */
const char *hub_setting(const char *name);

/* Whether a variable such as HF_HUB_OFFLINE is set to 1, or to a word for yes. */
bool hub_switch(const char *name);

/* The path in `variable`, with any ~ expanded. If that is NULL or unset, the path of `name` in HF_HOME. */
bool hub_place(char out[HUB_PATH_MAX], const char *variable, const char *name, ls_error *err);

/* The URL of the hub or its mirror, with no slash at the end. */
bool hub_endpoint(char out[HUB_PATH_MAX], ls_error *err);

typedef struct {
    char text[HUB_PATH_MAX]; /* empty if there is none */
    bool is_saved;           /* by `hf auth login`, and not from HF_TOKEN */
} hub_token;

/* The token to give to that endpoint. */
bool hub_find_token(const char *endpoint, hub_token *out, ls_error *err);

#endif
