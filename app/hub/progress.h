/* One download's progress on standard error: a bar on a terminal, one line elsewhere, nothing for a small file. */
#ifndef LOCKSTEP_HUB_PROGRESS_H
#define LOCKSTEP_HUB_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    const char *name;
    uint64_t first, done, total; /* bytes: held at the start, held now, and of the whole file */
    double started, drawn;       /* seconds */
    bool bar;
} hub_progress;

hub_progress hub_progress_start(const char *name, uint64_t done, uint64_t total);
void hub_progress_update(hub_progress *progress, uint64_t done);

/* Leaves the cursor at the start of a new line, whether or not the download was completed. */
void hub_progress_end(const hub_progress *progress);

#endif
