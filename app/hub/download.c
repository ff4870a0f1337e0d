#include "hub/download.h"

#include "hub/cache.h"
#include "hub/progress.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { READ_BYTES = 1 << 16, PART_LIFE_SECONDS = 7 * 24 * 60 * 60 };

/* The beginning of a file. */
typedef struct {
    char path[HUB_PATH_MAX];
    int descriptor;
    sha256 hash; /* of all that it holds, so hash.length is its size */
    hub_progress progress;
} part_file;

static void key_of(const char *name, char key[SHA256_DIGITS + 1]) {
    sha256 hash = sha256_start();
    sha256_add(&hash, name, strlen(name));
    sha256_hex(hash, key);
}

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
    char buffer[READ_BYTES];
    ssize_t count;
    while ((count = read(part->descriptor, buffer, sizeof buffer)) > 0) sha256_add(&part->hash, buffer, (size_t)count);
    return count == 0 || hub_fail_writing(part->path, err);
}

static bool empty_part(part_file *part, ls_error *err) {
    part->hash = sha256_start();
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
    sha256_add(&part->hash, data, size);
    hub_progress_update(&part->progress, part->hash.length);
    return true;
}

static bool fill(hub_client *client, const char *route, part_file *part, uint64_t size, ls_error *err) {
    if (part->hash.length >= size) return true;
    part->progress = hub_progress_start(strrchr(route, '/') + 1, part->hash.length, size);
    const bool filled = hub_get_rest(client, route, part->hash.length, size, append, part, err);
    hub_progress_end(&part->progress);
    return filled;
}

static bool matches(const part_file *part, const hub_file_facts *facts) {
    char digest[SHA256_DIGITS + 1];
    sha256_hex(part->hash, digest);
    return part->hash.length == facts->size && (!*facts->sha256 || strcmp(digest, facts->sha256) == 0);
}

bool hub_download(hub_client *client, const hub_file *file, ls_error *err) {
    char route[HUB_PATH_MAX];
    hub_file_facts facts;
    part_file part = {.descriptor = -1, .hash = sha256_start()};
    bool ok = hub_path(route, err, "%s/resolve/%s/%s", file->repo, file->commit, file->name) &&
              hub_describe(client, route, &facts, err) && open_part(&part, file, &facts, err);
    const bool resumed = part.hash.length > 0;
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
