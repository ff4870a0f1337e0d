#include "hub/cache.h"

#include "hub/progress.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <nettle/base16.h>
#include <nettle/sha2.h>
#include <nettle/version.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define RECORD "snapshots.json"

enum { COMMIT_DIGITS = 40, READ_BYTES = 1 << 16, PART_LIFE_SECONDS = 7 * 24 * 60 * 60 };

static bool fail_writing(const char *path, ls_error *err) {
    const bool full = errno == ENOSPC || errno == EDQUOT || errno == EFBIG;
    return hub_fail(err, "cannot write %s: %s; %s, or set HF_HOME to another folder", path, strerror(errno),
                    full ? "make room and run the command again to resume" : "check the path and its permissions");
}

/* Creates the folders that lead to `path`. */
static bool make_parents(const char *path, ls_error *err) {
    char parent[HUB_PATH_MAX];
    for (const char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        if (!hub_path(parent, err, "%.*s", (int)(slash - path), path)) return false;
        if (mkdir(parent, ACCESSPERMS) != 0 && errno != EEXIST) return fail_writing(parent, err);
    }
    return true;
}

/* Gives the open file at `from` the name `to`, so that after any crash `to` is either whole or as it was. */
static bool publish(int descriptor, const char *from, const char *to, ls_error *err) {
    if (!make_parents(to, err)) return false;
    return (fsync(descriptor) == 0 && rename(from, to) == 0) || fail_writing(to, err);
}

/* ---- Snapshots ---- */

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
    if (!hub_path(path, err, "%s/lock", folder) || !make_parents(path, err)) return false;
    *descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC, DEFFILEMODE);
    if (*descriptor < 0) return fail_writing(path, err);
    if (flock(*descriptor, LOCK_EX | LOCK_NB) == 0) return true;
    if (errno != EWOULDBLOCK) return fail_writing(path, err);
    fprintf(stderr, "waiting for another process to finish its download\n");
    return flock(*descriptor, LOCK_EX) == 0 || fail_writing(path, err);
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
    if (!file) return fail_writing(draft, err);
    const bool written = json_dumpf(snapshots, file, JSON_INDENT(1)) == 0 && fflush(file) == 0;
    const bool published = written ? publish(fileno(file), draft, path, err) : fail_writing(draft, err);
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

/* ---- Downloads ---- */

/* The beginning of a file. */
typedef struct {
    char path[HUB_PATH_MAX];
    int descriptor;
    uint64_t size;
    struct sha256_ctx hash; /* of all that it holds */
    hub_progress progress;
} part_file;

static void hex_digest(struct sha256_ctx hash, char hex[SHA256_DIGITS + 1]) {
    uint8_t digest[SHA256_DIGEST_SIZE];
#if NETTLE_VERSION_MAJOR >= 4
    sha256_digest(&hash, digest);
#else
    sha256_digest(&hash, sizeof digest, digest);
#endif
    base16_encode_update(hex, sizeof digest, digest);
    hex[SHA256_DIGITS] = '\0';
}

static void key_of(const char *name, char key[SHA256_DIGITS + 1]) {
    struct sha256_ctx hash;
    sha256_init(&hash);
    sha256_update(&hash, strlen(name), (const uint8_t *)name);
    hex_digest(hash, key);
}

static void count_bytes(part_file *part, const char *data, size_t size) {
    sha256_update(&part->hash, size, (const uint8_t *)data);
    part->size += size;
}

static void remove_other_versions(const char *folder, const char *key, const char *version) {
    DIR *parts = opendir(folder);
    if (!parts) return;
    for (const struct dirent *entry = readdir(parts); entry; entry = readdir(parts))
        if (hub_starts_with(entry->d_name, key) && !hub_ends_with(entry->d_name, version))
            unlinkat(dirfd(parts), entry->d_name, 0);
    closedir(parts);
}

/* A part is named after the file and the version of its content, so bytes of two versions never meet. */
static bool open_part(part_file *part, const hub_file *file, const hub_file_facts *facts, ls_error *err) {
    char folder[HUB_PATH_MAX], key[SHA256_DIGITS + 1];
    key_of(file->name, key);
    const char *version = *facts->sha256 ? facts->sha256 : file->commit;
    if (!hub_path(folder, err, "%s/parts", file->folder) ||
        !hub_path(part->path, err, "%s/%s-%s", folder, key, version) || !make_parents(part->path, err))
        return false;
    remove_other_versions(folder, key, version);

    part->descriptor = open(part->path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, DEFFILEMODE);
    if (part->descriptor < 0) return fail_writing(part->path, err);
    char buffer[READ_BYTES];
    ssize_t count;
    while ((count = read(part->descriptor, buffer, sizeof buffer)) > 0) count_bytes(part, buffer, (size_t)count);
    return count == 0 || fail_writing(part->path, err);
}

static bool empty_part(part_file *part, ls_error *err) {
    sha256_init(&part->hash);
    part->size = 0;
    return ftruncate(part->descriptor, 0) == 0 || fail_writing(part->path, err);
}

static bool append(void *context, uint64_t position, const char *data, size_t size, ls_error *err) {
    part_file *part = context;
    if (position == 0 && !empty_part(part, err)) return false;
    for (size_t done = 0; done < size;) {
        const ssize_t count = write(part->descriptor, data + done, size - done);
        if (count < 0) return fail_writing(part->path, err);
        done += (size_t)count;
    }
    count_bytes(part, data, size);
    hub_progress_update(&part->progress, part->size);
    return true;
}

static bool fill(hub_client *client, const char *route, part_file *part, uint64_t size, ls_error *err) {
    if (part->size >= size) return true;
    part->progress = hub_progress_start(strrchr(route, '/') + 1, part->size, size);
    const bool filled = hub_get_rest(client, route, part->size, size, append, part, err);
    hub_progress_end(&part->progress);
    return filled;
}

static bool matches(const part_file *part, const hub_file_facts *facts) {
    char digest[SHA256_DIGITS + 1];
    hex_digest(part->hash, digest);
    return part->size == facts->size && (!*facts->sha256 || strcmp(digest, facts->sha256) == 0);
}

bool hub_download(hub_client *client, const hub_file *file, ls_error *err) {
    char route[HUB_PATH_MAX];
    hub_file_facts facts;
    part_file part = {.descriptor = -1};
    sha256_init(&part.hash);
    bool ok = hub_path(route, err, "%s/resolve/%s/%s", file->repo, file->commit, file->name) &&
              hub_describe(client, route, &facts, err) && open_part(&part, file, &facts, err);
    const bool resumed = part.size > 0;
    ok = ok && fill(client, route, &part, facts.size, err);
    /* What an earlier run left was never synced, so a power cut may have spoilt it. */
    if (ok && resumed && !matches(&part, &facts))
        ok = empty_part(&part, err) && fill(client, route, &part, facts.size, err);
    if (ok && !matches(&part, &facts)) {
        unlink(part.path);
        ok = hub_fail(err, "hf:%s: %s arrived damaged (wrong SHA-256) and was discarded; run the command again",
                      file->repo, file->name);
    }
    ok = ok && publish(part.descriptor, part.path, file->path, err);
    if (part.descriptor >= 0) close(part.descriptor);
    return ok;
}

/* ---- Stray parts ---- */

static bool is_part_of_any(const char *part, const json_t *files) {
    char key[SHA256_DIGITS + 1];
    for (size_t i = 0; i < json_array_size(files); i++) {
        key_of(json_string_value(json_array_get(files, i)), key);
        if (hub_starts_with(part, key)) return true;
    }
    return false;
}

/* With no `files`, only age counts. */
static void sweep_repository(const char *folder, const json_t *files) {
    char path[HUB_PATH_MAX];
    DIR *parts = hub_path(path, NULL, "%s/parts", folder) ? opendir(path) : NULL;
    if (!parts) return;
    struct stat about;
    for (const struct dirent *entry; (entry = readdir(parts));) {
        const char *name = entry->d_name;
        if (strspn(name, "0123456789abcdef") != SHA256_DIGITS || fstatat(dirfd(parts), name, &about, 0) != 0) continue;
        if (time(NULL) - about.st_mtime > PART_LIFE_SECONDS || (files && !is_part_of_any(name, files)))
            unlinkat(dirfd(parts), name, 0);
    }
    closedir(parts);
}

/* The repositories that are `depth` folders down, but for those that are being written. */
static void sweep_below(const char *folder, int depth) { /* NOLINT(misc-no-recursion) */
    char path[HUB_PATH_MAX];
    if (depth == 0) {
        const int lock = hub_path(path, NULL, "%s/lock", folder) ? open(path, O_RDWR | O_CLOEXEC) : -1;
        if (lock >= 0 && flock(lock, LOCK_EX | LOCK_NB) == 0) sweep_repository(folder, NULL);
        hub_cache_unlock(lock);
        return;
    }
    DIR *entries = opendir(folder);
    if (!entries) return;
    for (const struct dirent *entry; (entry = readdir(entries));)
        if (hub_is_inner_path(entry->d_name) && hub_path(path, NULL, "%s/%s", folder, entry->d_name))
            sweep_below(path, depth - 1);
    closedir(entries);
}

void hub_remove_stray_parts(const char *folder, const json_t *files) {
    char cache[HUB_PATH_MAX];
    sweep_repository(folder, files);
    if (hub_cache_locate(cache, "", NULL)) sweep_below(cache, 2);
}
