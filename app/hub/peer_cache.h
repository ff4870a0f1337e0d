/* huggingface_hub's cache, which is only ever read. A repository's folder there holds:
 *   refs/REVISION            its commit
 *   snapshots/COMMIT/PATH    a link to a blob, for each file that was fetched
 *   blobs/HASH               for a large file, that is its SHA-256
 *   trees/COMMIT.json        all of the commit's files; only some downloads write it */
#ifndef LOCKSTEP_HUB_PEER_CACHE_H
#define LOCKSTEP_HUB_PEER_CACHE_H

#include "hub/snapshot.h"
#include "hub/text.h"

bool hub_peer_locate(char folder[HUB_PATH_MAX], const char *repo);

/* The snapshot of a revision, or NULL. If *is_partial, it lists only the files that were fetched. */
json_t *hub_peer_snapshot(const char *folder, const char *revision, bool *is_partial);

/* Arrays of strings: every repository as owner/name; and one's branches and tags. */
json_t *hub_peer_repos(void);
json_t *hub_peer_revisions(const char *folder);

#endif
