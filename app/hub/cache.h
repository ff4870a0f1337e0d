/* One repository's folder in the cache. Its layout is a promise to users: see docs/downloads.md. */
#ifndef LOCKSTEP_HUB_CACHE_H
#define LOCKSTEP_HUB_CACHE_H

#include "hub/snapshot.h"
#include "hub/text.h"

bool hub_cache_locate(char folder[HUB_PATH_MAX], const char *repo, ls_error *err);

/* Returns an array of every repository that has a folder, as owner/name. */
json_t *hub_cache_repos(void);

/* Returns an array of the recorded snapshots, newest first. A missing or damaged record counts as empty. */
json_t *hub_cache_snapshots(const char *folder);

/* Creates the folder and waits to be its only writer. Unlocking, or dying, lets the next one in. */
bool hub_cache_lock(const char *folder, int *descriptor, ls_error *err);
void hub_cache_unlock(int descriptor); /* accepts -1 */

/* Records `snapshot` as the newest. The caller holds the lock. */
bool hub_cache_record(const char *folder, json_t *snapshot, ls_error *err);

/* Removes the folder if only its record and its lock are left, which the caller holds. */
void hub_cache_tidy(const char *folder);

#endif
