#include "hub/peer_cache.h"

#include "hub/folder.h"
#include "hub/settings.h"

#include <stdio.h>
#include <string.h>

#define PREFIX "models--"

static bool locate_root(char root[HUB_PATH_MAX]) {
    return hub_place(root, hub_setting("HF_HUB_CACHE") ? "HF_HUB_CACHE" : "HUGGINGFACE_HUB_CACHE", "hub", NULL);
}

bool hub_peer_locate(char folder[HUB_PATH_MAX], const char *repo) {
    char root[HUB_PATH_MAX];
    const int owner = (int)strcspn(repo, "/");
    return locate_root(root) && hub_path(folder, NULL, "%s/" PREFIX "%.*s--%s", root, owner, repo, repo + owner + 1);
}

static bool read_commit(const char *folder, const char *revision, char commit[HUB_PATH_MAX]) {
    if (hub_is_hex(revision, COMMIT_DIGITS)) return hub_path(commit, NULL, "%s", revision);
    char path[HUB_PATH_MAX];
    FILE *file = hub_path(path, NULL, "%s/refs/%s", folder, revision) ? fopen(path, "r") : NULL;
    if (!file) return false;
    commit[fread(commit, 1, COMMIT_DIGITS, file)] = '\0';
    fclose(file);
    return hub_is_hex(commit, COMMIT_DIGITS);
}

static json_t *read_tree(const char *folder, const char *commit) {
    char path[HUB_PATH_MAX];
    json_t *tree = hub_path(path, NULL, "%s/trees/%s.json", folder, commit) ? json_load_file(path, 0, NULL) : NULL;
    json_t *files = json_object_get(tree, "files");
    json_t *names = json_integer_value(json_object_get(tree, "format_version")) == 1 && files ? json_array() : NULL;
    for (void *entry = json_object_iter(files); entry; entry = json_object_iter_next(files, entry))
        json_array_append_new(names, json_string(json_object_iter_key(entry)));
    json_decref(tree);
    return names;
}

json_t *hub_peer_snapshot(const char *folder, const char *revision, bool *is_partial) {
    char commit[HUB_PATH_MAX], path[HUB_PATH_MAX];
    if (!read_commit(folder, revision, commit) || !hub_path(path, NULL, "%s/snapshots/%s", folder, commit)) return NULL;
    json_t *names = read_tree(folder, commit);
    *is_partial = !names;
    if (!names) names = hub_files_below(path);
    json_t *snapshot = hub_snapshot_make(commit, revision, names);
    json_decref(names);
    return snapshot;
}

/* The hub allows no two dashes in a row in a name. */
json_t *hub_peer_repos(void) {
    char root[HUB_PATH_MAX];
    json_t *entries = locate_root(root) ? hub_entries(root) : NULL, *repos = json_array();
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const char *entry = json_string_value(json_array_get(entries, i));
        if (!hub_starts_with(entry, PREFIX)) continue;
        const char *owner = entry + strlen(PREFIX), *dashes = strstr(owner, "--");
        if (dashes) json_array_append_new(repos, json_sprintf("%.*s/%s", (int)(dashes - owner), owner, dashes + 2));
    }
    json_decref(entries);
    return repos;
}

json_t *hub_peer_revisions(const char *folder) {
    char path[HUB_PATH_MAX];
    return hub_path(path, NULL, "%s/refs", folder) ? hub_files_below(path) : NULL;
}
