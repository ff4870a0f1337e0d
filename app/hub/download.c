#include "hub/download.h"

#include "hub/cache.h"
#include "hub/folder.h"
#include "hub/peer_cache.h"
#include "hub/progress.h"

#include <dirent.h>
#include <fcntl.h>
#include <nettle/base16.h>
#include <nettle/sha2.h>
#include <nettle/version.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { READ_BYTES = 1 << 16, PART_LIFE_SECONDS = 7 * 24 * 60 * 60 };

/* ---- Parts ---- */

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

static bool count_contents(part_file *part) {
    char buffer[READ_BYTES];
    ssize_t count;
    while ((count = read(part->descriptor, buffer, sizeof buffer)) > 0) count_bytes(part, buffer, (size_t)count);
    return count == 0;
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
        !hub_path(part->path, err, "%s/%s-%s", folder, key, version) || !hub_make_parents(part->path, err))
        return false;
    remove_other_versions(folder, key, version);

    part->descriptor = open(part->path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, DEFFILEMODE);
    if (part->descriptor < 0) return hub_fail_writing(part->path, err);
    return count_contents(part) || hub_fail_writing(part->path, err);
}

static bool empty_part(part_file *part, ls_error *err) {
    sha256_init(&part->hash);
    part->size = 0;
    return ftruncate(part->descriptor, 0) == 0 || hub_fail_writing(part->path, err);
}

static bool append(void *context, uint64_t position, const char *data, size_t size, ls_error *err) {
    part_file *part = context;
    if (position == 0 && !empty_part(part, err)) return false;
    for (size_t done = 0; done < size;) {
        const ssize_t count = write(part->descriptor, data + done, size - done);
        if (count < 0) return hub_fail_writing(part->path, err);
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

bool hub_find_part(const char *folder, const char *name, char path[HUB_PATH_MAX]) {
    char key[SHA256_DIGITS + 1];
    key_of(name, key);
    json_t *parts = hub_path(path, NULL, "%s/parts", folder) ? hub_entries(path) : NULL;
    bool found = false;
    for (size_t i = 0; !found && i < json_array_size(parts); i++) {
        const char *part = json_string_value(json_array_get(parts, i));
        found = hub_starts_with(part, key) && hub_path(path, NULL, "%s/parts/%s", folder, part);
    }
    json_decref(parts);
    return found;
}

/* ---- Copies that need no download ---- */

static bool has_size(const char *path, const hub_file_facts *facts) {
    struct stat about;
    return stat(path, &about) == 0 && (uint64_t)about.st_size == facts->size;
}

/* A symbolic link, so that huggingface_hub can still free the space. The file then counts as not fetched. */
static bool link_to_peer(const hub_file *file, const hub_file_facts *facts) {
    char peer[HUB_PATH_MAX], path[HUB_PATH_MAX];
    if (!hub_peer_locate(peer, file->repo)) return false;
    const bool found =
        (hub_path(path, NULL, "%s/snapshots/%s/%s", peer, file->commit, file->name) && has_size(path, facts)) ||
        (*facts->sha256 && hub_path(path, NULL, "%s/blobs/%s", peer, facts->sha256) && has_size(path, facts));
    char *target = found ? realpath(path, NULL) : NULL;
    const bool linked = target && symlink(target, file->path) == 0;
    free(target);
    return linked;
}

/* Most commits leave the weights as they were. A hard link lets either commit be removed. */
static bool link_to_other_commit(const hub_file *file, const hub_file_facts *facts) {
    json_t *commits = *facts->sha256 ? hub_entries(file->folder) : NULL;
    bool linked = false;
    for (size_t i = 0; !linked && i < json_array_size(commits); i++) {
        part_file copy = {0};
        const char *commit = json_string_value(json_array_get(commits, i));
        if (!hub_path(copy.path, NULL, "%s/%s/%s", file->folder, commit, file->name) || !has_size(copy.path, facts))
            continue;
        copy.descriptor = open(copy.path, O_RDONLY | O_CLOEXEC);
        if (copy.descriptor < 0) continue;
        sha256_init(&copy.hash);
        linked = count_contents(&copy) && matches(&copy, facts) && link(copy.path, file->path) == 0;
        close(copy.descriptor);
    }
    json_decref(commits);
    return linked;
}

static bool link_to_copy(const hub_file *file, const hub_file_facts *facts) {
    char part[HUB_PATH_MAX];
    unlink(file->path); /* a link whose file has gone */
    if (!hub_make_parents(file->path, NULL) || !(link_to_peer(file, facts) || link_to_other_commit(file, facts)))
        return false;
    if (hub_find_part(file->folder, file->name, part)) unlink(part);
    return true;
}

/* ---- A download ---- */

bool hub_download(hub_client *client, const hub_file *file, ls_error *err) {
    char route[HUB_PATH_MAX];
    hub_file_facts facts;
    if (!hub_path(route, err, "%s/resolve/%s/%s", file->repo, file->commit, file->name) ||
        !hub_describe(client, route, &facts, err))
        return false;
    if (link_to_copy(file, &facts)) return true;

    part_file part = {.descriptor = -1};
    sha256_init(&part.hash);
    bool ok = open_part(&part, file, &facts, err);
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
    ok = ok && hub_publish(part.descriptor, part.path, file->path, err);
    if (part.descriptor >= 0) close(part.descriptor);
    return ok;
}

/* ---- Stray parts ---- */

static bool is_part_of_any(const char *part, const json_t *snapshot) {
    char key[SHA256_DIGITS + 1];
    const char *file;
    for (size_t i = 0; (file = hub_snapshot_file(snapshot, i)); i++) {
        key_of(file, key);
        if (hub_starts_with(part, key)) return true;
    }
    return false;
}

/* With no `snapshot`, only age counts. */
static void sweep_repository(const char *folder, const json_t *snapshot) {
    char path[HUB_PATH_MAX];
    DIR *parts = hub_path(path, NULL, "%s/parts", folder) ? opendir(path) : NULL;
    if (!parts) return;
    struct stat about;
    for (const struct dirent *entry; (entry = readdir(parts));) {
        const char *name = entry->d_name;
        if (strspn(name, "0123456789abcdef") != SHA256_DIGITS || fstatat(dirfd(parts), name, &about, 0) != 0) continue;
        if (time(NULL) - about.st_mtime > PART_LIFE_SECONDS || (snapshot && !is_part_of_any(name, snapshot)))
            unlinkat(dirfd(parts), name, 0);
    }
    closedir(parts);
}

static void sweep_unless_locked(const char *repo) {
    char folder[HUB_PATH_MAX], path[HUB_PATH_MAX];
    if (!hub_cache_locate(folder, repo, NULL) || !hub_path(path, NULL, "%s/lock", folder)) return;
    const int lock = open(path, O_RDWR | O_CLOEXEC);
    if (lock >= 0 && flock(lock, LOCK_EX | LOCK_NB) == 0) sweep_repository(folder, NULL);
    hub_cache_unlock(lock);
}

void hub_remove_stray_parts(const char *folder, const json_t *snapshot) {
    sweep_repository(folder, snapshot);
    json_t *repos = hub_cache_repos();
    for (size_t i = 0; i < json_array_size(repos); i++)
        sweep_unless_locked(json_string_value(json_array_get(repos, i)));
    json_decref(repos);
}
