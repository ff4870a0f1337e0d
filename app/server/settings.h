#ifndef SERVER_SETTINGS_H
#define SERVER_SETTINGS_H

#include <lockstep/model.h>

typedef struct {
    const char *const *items;
    size_t count;
} name_list;

/* All that it points to must outlive the server. */
typedef struct {
    const ls_model *model; /* with a fingerprint */
    const ls_tokenizer *tokenizer;
    ls_context *context;
    size_t sequences; /* of that context */
    const char *name;
    const char *host; /* as it was given to server_bind */
    name_list api_keys, allowed_origins, allowed_hosts;
    size_t queue; /* replies that may wait for a sequence */
    size_t connections;
    unsigned idle_seconds;
    bool speculates;
    const uint64_t *seed; /* for a request with none; NULL for a random one */
} server_settings;

#endif
