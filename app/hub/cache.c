#include "hub/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define RECORD "snapshots.json"

enum { COMMIT_DIGITS = 40 };

const char *hub_snapshot_commit(const json_t *snapshot) {
    return json_string_value(json_object_get(snapshot, "commit"));
}

const json_t *hub_snapshot_files(const json_t *snapshot) { return json_object_get(snapshot, "files"); }

static bool is_file_name(const json_t *name) {
    return json_is_string(name) && hub_is_inner_path(json_string_value(name));
}

static bool is_valid(const json_t *snapshot) {
    const char *commit = hub_snapshot_commit(snapshot);
    const json_t *files = hub_snapshot_files(snapshot);
    for (size_t i = 0; i < json_array_size(files); i++)
        if (!is_file_name(json_array_get(files, i))) return false;
    return json_is_array(files) && commit && hub_is_hex(commit, COMMIT_DIGITS);
}

json_t *hub_snapshot_from_api(const json_t *model_info) {
    const json_t *siblings = json_object_get(model_info, "siblings");
    json_t *files = json_array();
    for (size_t i = 0; i < json_array_size(siblings); i++) {
        json_t *name = json_object_get(json_array_get(siblings, i), "rfilename");
        if (is_file_name(name)) json_array_append(files, name);
    }
    json_t *snapshot = json_pack("{sOsO}", "commit", json_object_get(model_info, "sha"), "files", files);
    json_decref(files);
    if (json_is_array(siblings) && is_valid(snapshot)) return snapshot;
    json_decref(snapshot);
    return NULL;
}

bool hub_cache_locate(char folder[HUB_PATH_MAX], const char *repo, ls_error *err) {
    const char *base = hub_setting("HF_HOME"), *rest = "";
    if (!base) {
        base = hub_setting("XDG_CACHE_HOME");
        rest = "/huggingface";
    }
    if (!base) base = "~/.cache";
    const bool tilde = strcmp(base, "~") == 0 || hub_starts_with(base, "~/");
    const char *home = tilde ? hub_setting("HOME") : "";
    if (!home) return hub_fail(err, "HOME is not set; set HF_HOME to a folder for downloaded models");
    return hub_path(folder, err, "%s%s%s/lockstep/%s", home, tilde ? base + 1 : base, rest, repo);
}

json_t *hub_cache_snapshots(const char *folder) {
    char path[HUB_PATH_MAX];
    json_t *record = hub_path(path, NULL, "%s/" RECORD, folder) ? json_load_file(path, 0, NULL) : NULL;
    json_t *snapshots = json_array();
    for (size_t i = 0; i < json_array_size(record); i++)
        if (is_valid(json_array_get(record, i))) json_array_append(snapshots, json_array_get(record, i));
    json_decref(record);
    return snapshots;
}

bool hub_cache_lock(const char *folder, int *descriptor, ls_error *err) {
    char path[HUB_PATH_MAX];
    if (!hub_path(path, err, "%s/lock", folder) || !hub_make_parents(path, err)) return false;
    *descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC, DEFFILEMODE);
    if (*descriptor < 0) return hub_fail_writing(path, err);
    if (flock(*descriptor, LOCK_EX | LOCK_NB) == 0) return true;
    if (errno != EWOULDBLOCK) return hub_fail_writing(path, err);
    fprintf(stderr, "waiting for another process to finish its download\n");
    return flock(*descriptor, LOCK_EX) == 0 || hub_fail_writing(path, err);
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

bool hub_cache_record(const char *folder, json_t *snapshot, ls_error *err) {
    json_t *snapshots = hub_cache_snapshots(folder);
    for (size_t i = json_array_size(snapshots); i-- > 0;)
        if (strcmp(hub_snapshot_commit(json_array_get(snapshots, i)), hub_snapshot_commit(snapshot)) == 0)
            json_array_remove(snapshots, i);
    const bool recorded = json_array_insert(snapshots, 0, snapshot) == 0 ? write_record(folder, snapshots, err)
                                                                         : hub_fail(err, HUB_NO_MEMORY);
    json_decref(snapshots);
    return recorded;
}

bool hub_make_parents(const char *path, ls_error *err) {
    char parent[HUB_PATH_MAX];
    for (const char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        if (!hub_path(parent, err, "%.*s", (int)(slash - path), path)) return false;
        if (mkdir(parent, ACCESSPERMS) != 0 && errno != EEXIST) return hub_fail_writing(parent, err);
    }
    return true;
}

bool hub_publish(int descriptor, const char *from, const char *to, ls_error *err) {
    if (!hub_make_parents(to, err)) return false;
    return (fsync(descriptor) == 0 && rename(from, to) == 0) || hub_fail_writing(to, err);
}

bool hub_fail_writing(const char *path, ls_error *err) {
    const bool full = errno == ENOSPC || errno == EDQUOT || errno == EFBIG;
    return hub_fail(err, "cannot write %s: %s; %s, or set HF_HOME to another folder", path, strerror(errno),
                    full ? "make room and run the command again to resume" : "check the path and its permissions");
}
