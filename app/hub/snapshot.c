#include "hub/snapshot.h"

#include "hub/name.h"

#include <string.h>

static bool is_inner_path(const json_t *name) {
    return json_is_string(name) && hub_is_inner_path(json_string_value(name));
}

json_t *hub_snapshot_make(const char *commit, const char *revision, const json_t *names) {
    json_t *files = json_array();
    for (size_t i = 0; i < json_array_size(names); i++)
        if (is_inner_path(json_array_get(names, i))) json_array_append(files, json_array_get(names, i));
    json_t *snapshot = json_pack("{sssoss*}", "commit", commit, "files", files, "revision",
                                 strcmp(revision, HUB_MAIN) == 0 ? NULL : revision);
    if (hub_snapshot_is_valid(snapshot) && strcmp(hub_snapshot_revision(snapshot), revision) == 0) return snapshot;
    json_decref(snapshot);
    return NULL;
}

json_t *hub_snapshot_from_api(const json_t *model_info, const char *revision) {
    const json_t *siblings = json_object_get(model_info, "siblings");
    const char *commit = json_string_value(json_object_get(model_info, "sha"));
    json_t *names = json_array();
    for (size_t i = 0; i < json_array_size(siblings); i++)
        json_array_append(names, json_object_get(json_array_get(siblings, i), "rfilename"));
    json_t *snapshot = commit && json_is_array(siblings) ? hub_snapshot_make(commit, revision, names) : NULL;
    json_decref(names);
    return snapshot;
}

bool hub_snapshot_is_valid(const json_t *snapshot) {
    const char *commit = hub_snapshot_commit(snapshot);
    const json_t *files = json_object_get(snapshot, "files"), *revision = json_object_get(snapshot, "revision");
    for (size_t i = 0; i < json_array_size(files); i++)
        if (!is_inner_path(json_array_get(files, i))) return false;
    return json_is_array(files) && commit && hub_is_hex(commit, COMMIT_DIGITS) &&
           (!revision || is_inner_path(revision));
}

const char *hub_snapshot_commit(const json_t *snapshot) {
    return json_string_value(json_object_get(snapshot, "commit"));
}

const char *hub_snapshot_revision(const json_t *snapshot) {
    const char *revision = json_string_value(json_object_get(snapshot, "revision"));
    return revision ? revision : HUB_MAIN;
}

bool hub_snapshot_is_of(const json_t *snapshot, const char *revision) {
    return strcmp(hub_snapshot_revision(snapshot), revision) == 0 ||
           strcmp(hub_snapshot_commit(snapshot), revision) == 0;
}

const char *hub_snapshot_file(const json_t *snapshot, size_t index) {
    return json_string_value(json_array_get(json_object_get(snapshot, "files"), index));
}

bool hub_snapshot_lists(const json_t *snapshot, const char *file) {
    const char *name;
    for (size_t i = 0; (name = hub_snapshot_file(snapshot, i)); i++)
        if (strcmp(name, file) == 0) return true;
    return false;
}
