/* The models that the caches hold: listing them, and removing one. */
#ifndef LOCKSTEP_HUB_STOCK_H
#define LOCKSTEP_HUB_STOCK_H

#include <lockstep/base.h>

typedef struct {
    const char *name; /* one that stands for this model and commit */
    const char *commit;
    uint64_t bytes;
    bool is_whole;
    bool is_borrowed; /* its weights are in huggingface_hub's cache */
} hub_entry;

typedef void hub_entry_fn(void *user, const hub_entry *entry);

/* Of huggingface_hub's cache, only the models that are whole and can be run. It makes no request. */
void hub_list(hub_entry_fn *visit, void *user);

/* Removes one model at one commit from our cache, and says how much space that freed. */
bool hub_remove(const char *model, uint64_t *freed, ls_error *err);

#endif
