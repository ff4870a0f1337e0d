/* One repository's folder in the cache. Its layout is a promise to users: see docs/downloads.md. */
#ifndef LOCKSTEP_HUB_CACHE_H
#define LOCKSTEP_HUB_CACHE_H

#include "hub/http.h"

#include <jansson.h>

/* A snapshot is a repository at one commit, in the form that snapshots.json stores:
 * {"commit": "<40 hexadecimal digits>", "files": ["config.json", ...]}. Only valid ones leave this file. */
json_t *hub_snapshot_from_api(const json_t *model_info); /* NULL if that is not a description of a model */
const char *hub_snapshot_commit(const json_t *snapshot);
const json_t *hub_snapshot_files(const json_t *snapshot);

bool hub_cache_locate(char folder[HUB_PATH_MAX], const char *repo, ls_error *err);

/* Returns an array of the recorded snapshots, newest first. A missing or damaged record counts as empty. */
json_t *hub_cache_snapshots(const char *folder);

/* Creates the folder and waits to be its only writer. Unlocking, or dying, lets the next one in. */
bool hub_cache_lock(const char *folder, int *descriptor, ls_error *err);
void hub_cache_unlock(int descriptor); /* accepts -1 */

/* Records `snapshot` as the newest. The caller holds the lock. */
bool hub_cache_record(const char *folder, json_t *snapshot, ls_error *err);

typedef struct {
    const char *repo, *commit, *name; /* where it is on the hub */
    const char *folder;               /* the repository's, in the cache; the caller holds its lock */
    const char *path;                 /* where it goes */
} hub_file;

/* Brings one file in: resumed, checked, and under its own name only once it is whole. */
bool hub_download(hub_client *client, const hub_file *file, ls_error *err);

/* Removes the unfinished files that nobody will resume: in the repository's `folder`, whose lock the caller holds,
 * those of files that it no longer lists; and anywhere in the cache, those that have not grown for a week. */
void hub_remove_stray_parts(const char *folder, const json_t *files);

#endif
