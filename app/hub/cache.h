/* One repository's folder in the cache. Its layout is a promise to users: see docs/downloads.md. */
#ifndef LOCKSTEP_HUB_CACHE_H
#define LOCKSTEP_HUB_CACHE_H

#include "hub/text.h"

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

/* Creates the folders that lead to `path`. */
bool hub_make_parents(const char *path, ls_error *err);

/* Gives the open file at `from` the name `to`, so that after any crash `to` is either whole or as it was. */
bool hub_publish(int descriptor, const char *from, const char *to, ls_error *err);

/* Explains errno after a failure to write `path`, and returns false. */
bool hub_fail_writing(const char *path, ls_error *err);

#endif
