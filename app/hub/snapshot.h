/* A repository at one commit, in the form that snapshots.json stores:
 * {"commit": "<40 hexadecimal digits>", "files": ["config.json", ...], "revision": "v1"}.
 * With no "revision", it was the head of main. */
#ifndef LOCKSTEP_HUB_SNAPSHOT_H
#define LOCKSTEP_HUB_SNAPSHOT_H

#include <jansson.h>
#include <stdbool.h>

enum { COMMIT_DIGITS = 40 };

/* Leaves out the names that are no safe paths. NULL if the commit is none, or memory ran out. */
json_t *hub_snapshot_make(const char *commit, const char *revision, const json_t *names);

json_t *hub_snapshot_from_api(const json_t *model_info, const char *revision); /* NULL if that describes no model */

/* The rest take only snapshots for which this holds, as it does for those made above. */
bool hub_snapshot_is_valid(const json_t *snapshot);

const char *hub_snapshot_commit(const json_t *snapshot);
const char *hub_snapshot_revision(const json_t *snapshot);

/* Whether it is what `revision` stood for once, or has that commit. */
bool hub_snapshot_is_of(const json_t *snapshot, const char *revision);

const char *hub_snapshot_file(const json_t *snapshot, size_t index); /* NULL past the last */
bool hub_snapshot_lists(const json_t *snapshot, const char *file);

#endif
