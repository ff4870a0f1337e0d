#include "hub/ollama.h"

#include "hub/folder.h"
#include "hub/settings.h"

#include <string.h>
#include <strings.h>
#include <unistd.h>

#define LAYER "application/vnd.ollama.image."
#define DIGEST "sha256:"
#define SERVICE_STORE "/usr/share/ollama/.ollama/models" /* where its installer's service keeps them on Linux */

enum { DIGEST_DIGITS = 64, NAME_STEPS = 3 };

/* HOST/OWNER/NAME/TAG */
static bool complete_name(const char *name, char steps[HUB_PATH_MAX]) {
    static const char *const defaults[NAME_STEPS] = {"registry.ollama.ai/library/", "registry.ollama.ai/", ""};
    size_t slashes = 0;
    const char *last = name;
    for (; strchr(last, '/'); slashes++) last = strchr(last, '/') + 1;
    const char *end = last + strcspn(last, ":");
    return slashes < NAME_STEPS &&
           hub_path(steps, NULL, "%s%.*s/%s", defaults[slashes], (int)(end - name), name, *end ? end + 1 : "latest") &&
           hub_is_inner_path(steps);
}

/* Appends the entry of a folder that has this name, in either case. */
static bool descend(char path[HUB_PATH_MAX], const char *step, size_t length) {
    char below[HUB_PATH_MAX];
    json_t *entries = hub_entries(path);
    bool found = false;
    for (size_t i = 0; !found && i < json_array_size(entries); i++) {
        const char *entry = json_string_value(json_array_get(entries, i));
        found = strlen(entry) == length && strncasecmp(entry, step, length) == 0 &&
                hub_path(below, NULL, "%s/%s", path, entry);
    }
    json_decref(entries);
    return found && hub_path(path, NULL, "%s", below);
}

static bool find_manifest(const char *store, const char *steps, char path[HUB_PATH_MAX]) {
    bool found = hub_path(path, NULL, "%s/manifests", store);
    for (size_t length; found && *steps; steps += length + !!steps[length])
        found = descend(path, steps, length = strcspn(steps, "/"));
    return found;
}

/* Of the first layer of a type, or NULL. */
static const char *digest_of(const json_t *manifest, const char *type) {
    const json_t *layers = json_object_get(manifest, "layers");
    for (size_t i = 0; i < json_array_size(layers); i++) {
        const json_t *layer = json_array_get(layers, i);
        const char *own = json_string_value(json_object_get(layer, "mediaType"));
        if (own && strcmp(own, type) == 0) return json_string_value(json_object_get(layer, "digest"));
    }
    return NULL;
}

static bool find_blob(const char *model, const char *store, const json_t *manifest, char path[HUB_PATH_MAX],
                      ls_error *err) {
    const char *digest = digest_of(manifest, LAYER "model");
    if (digest_of(manifest, LAYER "adapter"))
        return hub_fail(err, "%.200s has an adapter, which Lockstep cannot apply; use a model with it merged in",
                        model);
    if (manifest && !digest)
        return hub_fail(err, "%.200s has no GGUF file, as cloud and MLX models have not; use another tag", model);
    if (digest && hub_starts_with(digest, DIGEST) && hub_is_hex(digest + strlen(DIGEST), DIGEST_DIGITS) &&
        hub_path(path, NULL, "%s/blobs/sha256-%s", store, digest + strlen(DIGEST)) && access(path, F_OK) == 0)
        return true;
    return hub_fail(err, "%.200s is damaged or unreadable in %.200s; get it again with `ollama pull`", model, store);
}

bool hub_ollama_find(const char *model, char path[HUB_PATH_MAX], ls_error *err) {
    const char *name = model + strlen(HUB_OLLAMA_SCHEME), *chosen = hub_setting("OLLAMA_MODELS"),
               *home = hub_setting("HOME");
    char steps[HUB_PATH_MAX], own[HUB_PATH_MAX];
    if (!complete_name(name, steps))
        return hub_fail(err, "'%.200s' is not a name of Ollama's; write ollama:NAME or ollama:NAME:TAG", model);
    if (!hub_path(own, err, "%s/.ollama/models", home ? home : "")) return false;
    const char *stores[] = {chosen ? chosen : own, chosen ? NULL : SERVICE_STORE, NULL};
    for (const char **store = stores; *store; store++) {
        if (!find_manifest(*store, steps, path)) continue;
        json_t *manifest = json_load_file(path, 0, NULL);
        const bool found = find_blob(model, *store, manifest, path, err);
        json_decref(manifest);
        return found;
    }
    return hub_fail(err, "%.200s is not in %.200s; run `ollama pull %.200s`, or set OLLAMA_MODELS", model, *stores,
                    name);
}
