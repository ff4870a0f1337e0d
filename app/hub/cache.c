#include "hub/cache.h"

#include "hub/folder.h"
#include "hub/settings.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define RECORD "snapshots.json"

bool hub_cache_locate(char folder[HUB_PATH_MAX], const char *repo, ls_error *err) {
    char root[HUB_PATH_MAX];
    return hub_place(root, NULL, "lockstep", err) && hub_path(folder, err, "%s/%s", root, repo);
}

json_t *hub_cache_repos(void) {
    char folder[HUB_PATH_MAX];
    json_t *owners = hub_cache_locate(folder, "", NULL) ? hub_entries(folder) : NULL, *repos = json_array();
    for (size_t i = 0; i < json_array_size(owners); i++) {
        const char *owner = json_string_value(json_array_get(owners, i));
        json_t *names = hub_cache_locate(folder, owner, NULL) ? hub_entries(folder) : NULL;
        for (size_t j = 0; j < json_array_size(names); j++)
            json_array_append_new(repos, json_sprintf("%s/%s", owner, json_string_value(json_array_get(names, j))));
        json_decref(names);
    }
    json_decref(owners);
    return repos;
}

json_t *hub_cache_snapshots(const char *folder) {
    char path[HUB_PATH_MAX];
    json_t *record = hub_path(path, NULL, "%s/" RECORD, folder) ? json_load_file(path, 0, NULL) : NULL;
    json_t *snapshots = json_array();
    for (size_t i = 0; i < json_array_size(record); i++)
        if (hub_snapshot_is_valid(json_array_get(record, i))) json_array_append(snapshots, json_array_get(record, i));
    json_decref(record);
    return snapshots;
}

static bool wait_for_lock(const char *path, int *descriptor, ls_error *err) {
    if (!hub_make_parents(path, err)) return false;
    *descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC, DEFFILEMODE);
    if (*descriptor < 0) return hub_fail_writing(path, err);
    if (flock(*descriptor, LOCK_EX | LOCK_NB) == 0) return true;
    if (errno != EWOULDBLOCK) return hub_fail_writing(path, err);
    fprintf(stderr, "waiting for another process to finish its download\n");
    return flock(*descriptor, LOCK_EX) == 0 || hub_fail_writing(path, err);
}

/* The last holder may have removed the folder, and the lock with it. */
bool hub_cache_lock(const char *folder, int *descriptor, ls_error *err) {
    char path[HUB_PATH_MAX];
    if (!hub_path(path, err, "%s/lock", folder)) return false;
    while (wait_for_lock(path, descriptor, err)) {
        struct stat held, named;
        if (fstat(*descriptor, &held) == 0 && stat(path, &named) == 0 && held.st_ino == named.st_ino) return true;
        hub_cache_unlock(*descriptor);
        *descriptor = -1;
    }
    return false;
}

/* Closing alone would leave the lock with any child that was forked in the meantime. */
void hub_cache_unlock(int descriptor) {
    if (descriptor < 0) return;
    flock(descriptor, LOCK_UN);
    close(descriptor);
}

static bool write_record(const char *folder, const json_t *snapshots, ls_error *err) {
    char path[HUB_PATH_MAX], draft[HUB_PATH_MAX];
    if (!hub_path(path, err, "%s/" RECORD, folder) || !hub_path(draft, err, "%s.part", path)) return false;
    FILE *file = fopen(draft, "w");
    if (!file) return hub_fail_writing(draft, err);
    const bool written = json_dumpf(snapshots, file, JSON_INDENT(1)) == 0 && fflush(file) == 0;
    const bool published = written ? hub_publish(fileno(file), draft, path, err) : hub_fail_writing(draft, err);
    fclose(file);
    return published;
}

static bool is_same(const json_t *a, const json_t *b) {
    return strcmp(hub_snapshot_commit(a), hub_snapshot_commit(b)) == 0 &&
           strcmp(hub_snapshot_revision(a), hub_snapshot_revision(b)) == 0;
}

bool hub_cache_record(const char *folder, json_t *snapshot, ls_error *err) {
    json_t *snapshots = hub_cache_snapshots(folder);
    for (size_t i = json_array_size(snapshots); i-- > 0;)
        if (is_same(json_array_get(snapshots, i), snapshot)) json_array_remove(snapshots, i);
    const bool recorded = json_array_insert(snapshots, 0, snapshot) == 0 ? write_record(folder, snapshots, err)
                                                                         : hub_fail(err, HUB_NO_MEMORY);
    json_decref(snapshots);
    return recorded;
}

static void remove_entry(const char *folder, const char *name) {
    char path[HUB_PATH_MAX];
    if (hub_path(path, NULL, "%s/%s", folder, name)) remove(path);
}

void hub_cache_tidy(const char *folder) {
    remove_entry(folder, "parts");
    json_t *entries = hub_entries(folder);
    const bool is_empty = json_array_size(entries) == 2; /* the record and the lock */
    json_decref(entries);
    char owner[HUB_PATH_MAX];
    if (!is_empty || !hub_path(owner, NULL, "%.*s", (int)(strrchr(folder, '/') - folder), folder)) return;
    remove_entry(folder, RECORD);
    remove_entry(folder, "lock");
    rmdir(folder);
    rmdir(owner);
}
