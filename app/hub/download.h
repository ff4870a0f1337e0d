/* How one file comes into the cache. */
#ifndef LOCKSTEP_HUB_DOWNLOAD_H
#define LOCKSTEP_HUB_DOWNLOAD_H

#include "hub/http.h"

#include <jansson.h>

typedef struct {
    const char *repo, *commit, *name; /* where it is on the hub */
    const char *folder;               /* the repository's, in the cache; the caller holds its lock */
    const char *path;                 /* where it goes */
} hub_file;

/* Links to a copy that is on this machine. Failing that, it is downloaded: resumed, checked, and under its own name
 * only once it is whole. */
bool hub_download(hub_client *client, const hub_file *file, ls_error *err);

/* Gives the path of the unfinished download of a file, if there is one in the repository's `folder`. */
bool hub_find_part(const char *folder, const char *name, char path[HUB_PATH_MAX]);

/* Removes the unfinished files that nobody will resume: in the repository's `folder`, whose lock the caller holds,
 * those of files that `snapshot` no longer lists, unless it is NULL; and anywhere in the cache, those that have not
 * grown for a week. */
void hub_remove_stray_parts(const char *folder, const json_t *snapshot);

#endif
