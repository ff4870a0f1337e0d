#include "hub/stock.h"

#include "hub/cache.h"
#include "hub/download.h"
#include "hub/folder.h"
#include "hub/hub.h"
#include "hub/peer_cache.h"

#include <lockstep/model.h>

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* ---- What the caches hold of one repository ---- */

typedef struct {
    json_t *snapshot;
    char model[HUB_PATH_MAX];
    uint64_t bytes, linked_bytes;
    bool is_whole, is_peers;
} item;

/* Ours come first, and the newest first. */
typedef struct {
    const char *repo;
    char folder[HUB_PATH_MAX];
    item *items;
    size_t count;
} stock;

static void release(stock *s) {
    for (size_t i = 0; i < s->count; i++) json_decref(s->items[i].snapshot);
    free(s->items);
}

static bool has_same_files(const item *a, const json_t *snapshot, const char *model) {
    return strcmp(hub_snapshot_commit(a->snapshot), hub_snapshot_commit(snapshot)) == 0 && strcmp(a->model, model) == 0;
}

/* Adds one if there is none. NULL if memory ran out. */
static item *item_for(stock *s, json_t *snapshot, const char *file) {
    item added = {.snapshot = snapshot};
    if (!hub_model_of(file, added.model, NULL)) return NULL;
    for (size_t i = 0; i < s->count; i++)
        if (s->items[i].snapshot == snapshot && strcmp(s->items[i].model, added.model) == 0) return &s->items[i];
    item *grown = realloc(s->items, (s->count + 1) * sizeof *grown);
    if (!grown) return NULL;
    s->items = grown;
    grown[s->count] = added;
    json_incref(snapshot);
    return &grown[s->count++];
}

/* A part does not say which commit it is for. It counts for the newest that lacks its file: the first to be asked. */
static bool claim_part(const stock *s, json_t *claimed, const char *file, char path[HUB_PATH_MAX]) {
    return claimed && !json_object_get(claimed, file) && hub_find_part(s->folder, file, path) &&
           json_object_set_new(claimed, file, json_true()) == 0;
}

static void count_files(stock *s, const char *folder, json_t *snapshot, json_t *claimed) {
    const size_t first = s->count;
    const char *file;
    for (size_t i = 0; (file = hub_snapshot_file(snapshot, i)); i++) {
        char path[HUB_PATH_MAX];
        struct stat link, about;
        if (!hub_path(path, NULL, "%s/%s/%s", folder, hub_snapshot_commit(snapshot), file)) continue;
        if (lstat(path, &link) != 0 && !(claim_part(s, claimed, file, path) && lstat(path, &link) == 0)) continue;
        item *it = item_for(s, snapshot, file);
        if (!it || stat(path, &about) != 0) continue;
        it->bytes += (uint64_t)about.st_size;
        if (S_ISLNK(link.st_mode)) it->linked_bytes += (uint64_t)about.st_size;
    }
    for (size_t i = first; i < s->count; i++) s->items[i].is_whole = hub_is_whole(folder, snapshot, s->items[i].model);
}

/* It holds encoders, image models and projectors too, and the files that ours link to. */
static bool is_worth_listing(const stock *s, size_t ours, const item *it, const char *folder) {
    for (size_t i = 0; i < ours; i++)
        if (s->items[i].is_whole && has_same_files(&s->items[i], it->snapshot, it->model)) return false;
    char path[HUB_PATH_MAX];
    if (!it->is_whole || !hub_path(path, NULL, "%s/%s", folder, hub_snapshot_commit(it->snapshot))) return false;
    return hub_is_gguf(it->model) ? !hub_is_projector(it->model) : ls_model_check_folder(path, NULL) == LS_OK;
}

static void count_peers(stock *s) {
    char peer[HUB_PATH_MAX], folder[HUB_PATH_MAX];
    if (!hub_peer_locate(peer, s->repo) || !hub_path(folder, NULL, "%s/snapshots", peer)) return;
    const size_t ours = s->count;
    json_t *revisions = hub_peer_revisions(peer);
    for (size_t i = 0; i < json_array_size(revisions); i++) {
        bool is_partial;
        json_t *snapshot = hub_peer_snapshot(peer, json_string_value(json_array_get(revisions, i)), &is_partial);
        if (snapshot) count_files(s, folder, snapshot, NULL);
        json_decref(snapshot);
    }
    json_decref(revisions);
    size_t kept = ours;
    for (size_t i = ours; i < s->count; i++) {
        s->items[i].is_peers = true;
        if (is_worth_listing(s, ours, &s->items[i], folder))
            s->items[kept++] = s->items[i];
        else
            json_decref(s->items[i].snapshot);
    }
    s->count = kept;
}

/* `repo` and `folder` are set. */
static void take_stock(stock *s) {
    json_t *snapshots = hub_cache_snapshots(s->folder), *claimed = json_object();
    for (size_t i = 0; i < json_array_size(snapshots); i++)
        count_files(s, s->folder, json_array_get(snapshots, i), claimed);
    json_decref(claimed);
    json_decref(snapshots);
    count_peers(s);
}

/* ---- Names ---- */

static bool is_meant(const item *it, const hub_name *name, hub_need need) {
    char model[HUB_PATH_MAX];
    return hub_snapshot_is_of(it->snapshot, name->revision) && hub_choose(name, it->snapshot, need, model, NULL) &&
           strcmp(model, it->model) == 0;
}

/* Of ours, the one that would be run; or else an unfinished one; or else one of huggingface_hub's; or NULL. */
static const item *find_for(const stock *s, const hub_name *name, hub_need need) {
    const item *found = NULL;
    for (size_t i = 0; i < s->count; i++) {
        const item *it = &s->items[i];
        if (!is_meant(it, name, need)) continue;
        if (it->is_whole && !it->is_peers) return it;
        if (!found) found = it;
    }
    return found;
}

/* A tokenizer that was fetched beside GGUF files has no name but the repository's, while they have their own. */
static const item *find(const stock *s, const hub_name *name) {
    const item *it = find_for(s, name, HUB_TOKENIZER);
    return it ? it : find_for(s, name, HUB_EVERYTHING);
}

static bool name_at(const stock *s, const item *it, const char *revision, char out[HUB_PATH_MAX]) {
    const bool is_main = strcmp(revision, HUB_MAIN) == 0;
    return hub_path(out, NULL, "hf:%s%s%s%s%s", s->repo, *it->model ? "/" : "", it->model, is_main ? "" : "@",
                    is_main ? "" : revision);
}

/* By its revision, unless that now stands for another commit. */
static void name_item(const stock *s, const item *it, char out[HUB_PATH_MAX]) {
    hub_name name;
    if (!name_at(s, it, hub_snapshot_revision(it->snapshot), out) || !hub_parse_name(out, &name, NULL) ||
        find(s, &name) != it)
        name_at(s, it, hub_snapshot_commit(it->snapshot), out);
}

/* ---- Listing ---- */

static void list_repo(const char *repo, hub_entry_fn *visit, void *user) {
    stock s = {.repo = repo};
    if (!hub_cache_locate(s.folder, repo, NULL)) return;
    take_stock(&s);
    for (size_t i = 0; i < s.count; i++) {
        const item *it = &s.items[i];
        char name[HUB_PATH_MAX];
        name_item(&s, it, name);
        visit(user, &(hub_entry){name, hub_snapshot_commit(it->snapshot), it->bytes, it->is_whole,
                                 it->is_peers || it->linked_bytes > it->bytes / 2});
    }
    release(&s);
}

void hub_list(hub_entry_fn *visit, void *user) {
    json_t *repos = hub_cache_repos(), *peers = hub_peer_repos(), *seen = json_object();
    json_array_extend(repos, peers);
    for (size_t i = 0; i < json_array_size(repos); i++) {
        const char *repo = json_string_value(json_array_get(repos, i));
        if (!json_object_get(seen, repo)) list_repo(repo, visit, user);
        json_object_set_new(seen, repo, json_true());
    }
    json_decref(seen);
    json_decref(peers);
    json_decref(repos);
}

/* ---- Removing ---- */

static bool check_removable(const stock *s, const item *it, const hub_name *name, const char *model, ls_error *err) {
    char other[HUB_PATH_MAX], by_commit[HUB_PATH_MAX];
    if (!it && s->count) {
        name_item(s, s->items, other);
        return hub_fail(err, "%.200s is not in the cache, but %.200s is; 'lockstep list' gives every name", model,
                        other);
    }
    if (!it) return hub_fail(err, "%.200s is not in the cache; 'lockstep list' gives the names of what is", model);
    if (it->is_peers)
        return hub_fail(err, "%.200s is in huggingface_hub's cache, which Lockstep only reads; use `hf cache rm`",
                        model);
    if (strcmp(name->revision, hub_snapshot_commit(it->snapshot)) == 0) return true;
    for (const item *twin = s->items; twin != s->items + s->count; twin++) {
        if (twin == it || twin->is_peers || !has_same_files(twin, it->snapshot, it->model)) continue;
        name_at(s, it, hub_snapshot_commit(it->snapshot), by_commit);
        return hub_fail(err, "%.200s has the same files as the revision %.100s; to remove both, name %s", model,
                        hub_snapshot_revision(twin->snapshot), by_commit);
    }
    return true;
}

static bool remove_file(const char *path, uint64_t *freed, ls_error *err) {
    struct stat about;
    if (lstat(path, &about) != 0 || unlink(path) != 0)
        return hub_fail(err, "cannot remove %s: %s; check its permissions", path, strerror(errno));
    if (S_ISREG(about.st_mode) && about.st_nlink == 1) *freed += (uint64_t)about.st_size;
    return true;
}

/* What lies behind a link to a folder is someone else's. `path` is inside the repository's folder. */
static bool check_no_link_leads_to(const stock *s, const char *path, ls_error *err) {
    char parent[HUB_PATH_MAX];
    struct stat about;
    for (const char *slash = path + strlen(s->folder); (slash = strchr(slash + 1, '/'));)
        if (hub_path(parent, NULL, "%.*s", (int)(slash - path), path) && lstat(parent, &about) == 0 &&
            S_ISLNK(about.st_mode))
            return hub_fail(err, "%s is a link out of the cache; remove the link, or its files, yourself", parent);
    return true;
}

/* Only what the snapshot lists is removed, and then the folders that this leaves empty. */
static bool remove_item(const stock *s, const item *it, uint64_t *freed, ls_error *err) {
    const char *file;
    for (size_t i = 0; (file = hub_snapshot_file(it->snapshot, i)); i++) {
        char model[HUB_PATH_MAX], path[HUB_PATH_MAX], part[HUB_PATH_MAX];
        struct stat about;
        if (!hub_model_of(file, model, NULL) || strcmp(model, it->model) != 0) continue;
        if (!hub_path(path, err, "%s/%s/%s", s->folder, hub_snapshot_commit(it->snapshot), file) ||
            !check_no_link_leads_to(s, path, err))
            return false;
        const bool is_there = lstat(path, &about) == 0;
        if ((is_there || hub_find_part(s->folder, file, part)) && !remove_file(is_there ? path : part, freed, err))
            return false;
        for (char *slash; (slash = strrchr(path, '/')) > path + strlen(s->folder); rmdir(path)) *slash = '\0';
    }
    return true;
}

bool hub_remove(const char *model, uint64_t *freed, ls_error *err) {
    *freed = 0;
    hub_name name;
    stock s = {.repo = name.repo};
    int lock = -1;
    if (!hub_parse_name(model, &name, err) || !hub_cache_locate(s.folder, name.repo, err)) return false;
    bool ok = access(s.folder, F_OK) != 0 || hub_cache_lock(s.folder, &lock, err);
    if (ok) take_stock(&s);
    const item *it = find(&s, &name);
    ok = ok && check_removable(&s, it, &name, model, err) && remove_item(&s, it, freed, err);
    if (ok) hub_cache_tidy(s.folder);
    hub_cache_unlock(lock);
    release(&s);
    return ok;
}
