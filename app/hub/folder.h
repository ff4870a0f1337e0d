/* Reading and writing the caches' folders. */
#ifndef LOCKSTEP_HUB_FOLDER_H
#define LOCKSTEP_HUB_FOLDER_H

#include "hub/text.h"

#include <jansson.h>

/* Explains errno. Its value is false. */
bool hub_fail_writing(const char *path, ls_error *err);

/* Creates the folders that lead to `path`. */
bool hub_make_parents(const char *path, ls_error *err);

/* Gives the open file at `from` the name `to`, so that after any crash `to` is either whole or as it was. */
bool hub_publish(int descriptor, const char *from, const char *to, ls_error *err);

/* The names of a folder's entries, as a sorted array. One that cannot be read has none. */
json_t *hub_entries(const char *folder);

/* The paths, from there, of its files at any depth. A link to a file counts, and one to a folder is not followed. */
json_t *hub_files_below(const char *folder);

#endif
