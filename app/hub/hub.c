/* Decides which files a model consists of. The same walk over them checks the cache and, given a client, fills it. */
#include "hub/hub.h"

#include "hub/cache.h"

#include <lockstep/model.h>

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define SCHEME "hf:"
#define TOKENIZER "tokenizer.json"
#define ADDED_TOKENS "added_tokens.json"
#define WEIGHTS "model.safetensors"
#define SHARD_INDEX "model.safetensors.index.json"

enum { MAX_REPLY_BYTES = 64 << 20, CHOICES_BYTES = 240 };

static const char *const small_files[] = {"config.json",
                                          "generation_config.json",
                                          TOKENIZER,
                                          "tokenizer_config.json",
                                          "special_tokens_map.json",
                                          "chat_template.jinja",
                                          "chat_template.json",
                                          "additional_chat_templates/tool_use.jinja"};

typedef struct {
    char repo[HUB_PATH_MAX]; /* owner/name */
    const char *gguf;        /* the file that the user named, or NULL */
    hub_need need;
    char folder[HUB_PATH_MAX]; /* the repository's, in the cache */
    const json_t *snapshot;    /* the commit being walked */
    hub_client *client;        /* NULL while only looking in the cache */
    char result[HUB_PATH_MAX];
} job;

static bool is_gguf(const char *name) { return hub_ends_with(name, ".gguf"); }

static bool parse_model(job *j, const char *model, ls_error *err) {
    static const char allowed[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-";
    const char *owner = hub_starts_with(model, SCHEME) ? model + strlen(SCHEME) : "";
    const char *slash = owner + strspn(owner, allowed);
    if (*slash == '/' && hub_is_inner_path(owner)) {
        const char *end = slash + 1 + strspn(slash + 1, allowed);
        j->gguf = *end == '/' && is_gguf(end) ? end + 1 : NULL;
        if (j->gguf || !*end) return hub_path(j->repo, err, "%.*s", (int)(end - owner), owner);
    }
    return hub_fail(err, "'%.200s' is not a hub name; write hf:owner/name or hf:owner/name/file.gguf", model);
}

static size_t file_count(const job *j) { return json_array_size(hub_snapshot_files(j->snapshot)); }

static const char *file_name(const job *j, size_t index) {
    return json_string_value(json_array_get(hub_snapshot_files(j->snapshot), index));
}

static bool is_listed(const job *j, const char *name) {
    for (size_t i = 0; i < file_count(j); i++)
        if (strcmp(file_name(j, i), name) == 0) return true;
    return false;
}

/* Makes sure of one listed file, and gives its path. */
static bool obtain(const job *j, const char *name, char path[HUB_PATH_MAX], ls_error *err) {
    const hub_file file = {j->repo, hub_snapshot_commit(j->snapshot), name, j->folder, path};
    if (!hub_path(path, err, "%s/%s/%s", file.folder, file.commit, name)) return false;
    return access(path, F_OK) == 0 || (j->client && hub_download(j->client, &file, err));
}

static bool obtain_shard(const job *j, const char *name, ls_error *err) {
    char path[HUB_PATH_MAX];
    if (name && is_listed(j, name)) return obtain(j, name, path, err);
    return hub_fail(err, "hf:%s: " SHARD_INDEX " names '%.200s', which is not in the repository; use another model",
                    j->repo, name ? name : "");
}

static bool obtain_weights(const job *j, ls_error *err) {
    char path[HUB_PATH_MAX];
    if (is_listed(j, WEIGHTS)) return obtain(j, WEIGHTS, path, err);
    if (!obtain(j, SHARD_INDEX, path, err)) return false;
    json_t *index = json_load_file(path, 0, NULL), *map = json_object_get(index, "weight_map");
    bool ok = json_object_size(map) > 0 || hub_fail(err, "%s names no weights; use another model", path);
    for (void *entry = json_object_iter(map); ok && entry; entry = json_object_iter_next(map, entry))
        ok = obtain_shard(j, json_string_value(json_object_iter_value(entry)), err);
    json_decref(index);
    return ok;
}

/* The weights come last, so a folder that has them lacks nothing else. */
static bool obtain_folder(job *j, ls_error *err) {
    char path[HUB_PATH_MAX];
    /* Older releases did not fetch this, and their folders count as whole. It comes first, so that ours all have it. */
    if (j->client && is_listed(j, ADDED_TOKENS) && !obtain(j, ADDED_TOKENS, path, err)) return false;
    for (size_t i = 0; i < sizeof small_files / sizeof *small_files; i++)
        if (is_listed(j, small_files[i]) && !obtain(j, small_files[i], path, err)) return false;
    if (!hub_path(j->result, err, "%s/%s", j->folder, hub_snapshot_commit(j->snapshot))) return false;
    if (j->need == HUB_TOKENIZER) return true;
    if (j->client && ls_model_check_folder(j->result, err) != LS_OK)
        return false; /* before gigabytes are spent on it */
    return obtain_weights(j, err);
}

/* A GGUF model is one file, or parts that are named as in STEM-00002-of-00005.gguf. */
typedef struct {
    int stem_length;
    unsigned long part, parts; /* both 0 if the name is not that of a part */
} split_name;

static split_name parse_split(const char *name) {
    static const char form[] = "-#####-of-#####.gguf";
    if (strlen(name) < strlen(form)) return (split_name){0};
    const char *end = name + strlen(name) - strlen(form);
    for (size_t i = 0; form[i]; i++)
        if (form[i] == '#' ? !isdigit((unsigned char)end[i]) : end[i] != form[i]) return (split_name){0};
    const split_name split = {(int)(end - name), strtoul(end + 1, NULL, 10), strtoul(strrchr(end, '-') + 1, NULL, 10)};
    return split.part >= 1 && split.part <= split.parts ? split : (split_name){0};
}

static bool name_part(char out[HUB_PATH_MAX], const char *name, split_name split, unsigned long part, ls_error *err) {
    return hub_path(out, err, "%.*s-%05lu-of-%05lu.gguf", split.stem_length, name, part, split.parts);
}

/* Whichever part is named, the result is the first, which holds the tokenizer and leads to the others. */
static bool obtain_gguf(job *j, const char *name, ls_error *err) {
    const split_name split = parse_split(name);
    if (split.parts == 0) return obtain(j, name, j->result, err);
    const unsigned long needed = j->need == HUB_TOKENIZER ? 1 : split.parts;
    char part[HUB_PATH_MAX], path[HUB_PATH_MAX];
    for (unsigned long i = 1; i <= needed; i++) {
        if (!name_part(part, name, split, i, err)) return false;
        if (!is_listed(j, part))
            return hub_fail(err, "hf:%s lacks %.200s, one of the model's parts; use another model", j->repo, part);
    }
    for (unsigned long i = 1; i <= needed; i++)
        if (!name_part(part, name, split, i, err) || !obtain(j, part, i == 1 ? j->result : path, err)) return false;
    return true;
}

typedef struct {
    size_t count; /* a split model counts once */
    const char *first;
    char some[CHOICES_BYTES]; /* as many of the names as fit */
} gguf_choices;

static gguf_choices list_ggufs(const job *j) {
    gguf_choices choices = {0};
    for (size_t i = 0; i < file_count(j); i++) {
        const char *name = file_name(j, i);
        if (!is_gguf(name) || parse_split(name).part > 1) continue;
        if (choices.count++ == 0) choices.first = name;
        const size_t used = strlen(choices.some), room = sizeof choices.some - used;
        if (strlen(name) + sizeof ", " <= room) snprintf(choices.some + used, room, "%s%s", used ? ", " : "", name);
    }
    return choices;
}

static bool obtain_model(job *j, ls_error *err) {
    if (j->gguf && is_listed(j, j->gguf)) return obtain_gguf(j, j->gguf, err);
    const gguf_choices ggufs = list_ggufs(j);
    if (j->gguf && ggufs.count == 0) return hub_fail(err, "hf:%s has no GGUF file; name the repository alone", j->repo);
    if (j->gguf)
        return hub_fail(err, "hf:%s has no file %.200s; it has, for example: %s", j->repo, j->gguf, ggufs.some);

    if (is_listed(j, WEIGHTS) || is_listed(j, SHARD_INDEX)) return obtain_folder(j, err);
    if (ggufs.count == 1) return obtain_gguf(j, ggufs.first, err);
    if (j->need == HUB_TOKENIZER && is_listed(j, TOKENIZER)) return obtain_folder(j, err);
    if (ggufs.count == 0)
        return hub_fail(err, "hf:%s has neither " WEIGHTS " nor a GGUF file; use a repository that has one", j->repo);
    return hub_fail(err, "hf:%s has %zu GGUF files; name one as hf:%s/FILE, for example: %s", j->repo, ggufs.count,
                    j->repo, ggufs.some);
}

/* Takes no lock and writes nothing: a file that has its name is whole. */
static bool find_in_cache(job *j) {
    json_t *snapshots = hub_cache_snapshots(j->folder);
    bool found = false;
    for (size_t i = 0; !found && i < json_array_size(snapshots); i++) {
        j->snapshot = json_array_get(snapshots, i);
        found = obtain_model(j, NULL);
    }
    json_decref(snapshots);
    return found;
}

static bool may_download(const job *j, ls_error *err) {
    static const char *const yes[] = {"1", "on", "yes", "true"};
    const char *offline = hub_setting("HF_HUB_OFFLINE");
    for (size_t i = 0; offline && i < sizeof yes / sizeof *yes; i++)
        if (strcasecmp(offline, yes[i]) == 0)
            return hub_fail(
                err,
                "hf:%s is not in the cache, and HF_HUB_OFFLINE is set; unset it, or try `" HUB_OFFLINE_COMMAND
                "`, which needs no download",
                j->repo);
    return true;
}

typedef struct {
    char *bytes;
    size_t size;
} reply;

static bool collect(void *context, uint64_t position, const char *data, size_t size, ls_error *err) {
    reply *r = context;
    if (position + size > MAX_REPLY_BYTES)
        return hub_fail(err, "the hub's list of files is too long; check HF_ENDPOINT");
    char *grown = realloc(r->bytes, position + size + 1);
    if (!grown) return hub_fail(err, HUB_NO_MEMORY);
    memcpy(grown + position, data, size);
    *r = (reply){grown, position + size};
    return true;
}

static json_t *request_snapshot(const job *j, ls_error *err) {
    char route[HUB_PATH_MAX];
    reply body = {0};
    json_t *snapshot = NULL;
    if (hub_path(route, err, "api/models/%s/revision/main", j->repo) &&
        hub_get(j->client, route, collect, &body, err)) {
        json_t *info = json_loadb(body.bytes, body.size, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL);
        snapshot = hub_snapshot_from_api(info);
        json_decref(info);
        if (!snapshot)
            hub_set_error(err, "hf:%s: the reply is not a model hub's; check HF_ENDPOINT and any proxy", j->repo);
    }
    free(body.bytes);
    return snapshot;
}

static bool download(job *j, ls_error *err) {
    j->client = hub_client_open(j->repo, err);
    json_t *snapshot = j->client ? request_snapshot(j, err) : NULL;
    j->snapshot = snapshot;
    int lock = -1;
    const bool ok = snapshot && hub_cache_lock(j->folder, &lock, err) && hub_cache_record(j->folder, snapshot, err) &&
                    obtain_model(j, err);
    if (ok) hub_remove_stray_parts(j->folder, hub_snapshot_files(snapshot));
    hub_cache_unlock(lock);
    json_decref(snapshot);
    hub_client_close(j->client);
    return ok;
}

char *hub_resolve(const char *model, hub_need need, ls_error *err) {
    job j = {.need = need};
    if (!parse_model(&j, model, err) || !hub_cache_locate(j.folder, j.repo, err)) return NULL;
    if (!find_in_cache(&j) && !(may_download(&j, err) && download(&j, err))) return NULL;
    char *path = strdup(j.result);
    if (!path) hub_set_error(err, HUB_NO_MEMORY);
    return path;
}
