#include "hub/folder.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool hub_fail_writing(const char *path, ls_error *err) {
    const bool full = errno == ENOSPC || errno == EDQUOT || errno == EFBIG;
    return hub_fail(err, "cannot write %s: %s; %s, or set HF_HOME to another folder", path, strerror(errno),
                    full ? "make room and run the command again to resume" : "check the path and its permissions");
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

json_t *hub_entries(const char *folder) {
    struct dirent **entries = NULL;
    const int count = scandir(folder, &entries, NULL, alphasort);
    json_t *names = json_array();
    for (int i = 0; i < count; i++) {
        if (hub_is_inner_path(entries[i]->d_name)) json_array_append_new(names, json_string(entries[i]->d_name));
        free(entries[i]);
    }
    free(entries);
    return names;
}

json_t *hub_files_below(const char *folder) {
    json_t *files = json_array(), *paths = hub_entries(folder); /* which grow as folders are met */
    for (size_t i = 0; i < json_array_size(paths); i++) {
        const char *inner = json_string_value(json_array_get(paths, i));
        char path[HUB_PATH_MAX];
        struct stat about;
        if (!hub_path(path, NULL, "%s/%s", folder, inner) || lstat(path, &about) != 0) continue;
        json_t *entries = S_ISDIR(about.st_mode) ? hub_entries(path) : NULL;
        for (size_t j = 0; j < json_array_size(entries); j++)
            json_array_append_new(paths, json_sprintf("%s/%s", inner, json_string_value(json_array_get(entries, j))));
        json_decref(entries);
        if (stat(path, &about) == 0 && S_ISREG(about.st_mode)) json_array_append(files, json_array_get(paths, i));
    }
    json_decref(paths);
    return files;
}
