/* Decides which files a model consists of. The same walk over them checks a cache and, given a client, fills ours. */
#include "hub/hub.h"

#include "hub/cache.h"
#include "hub/download.h"
#include "hub/ollama.h"
#include "hub/peer_cache.h"
#include "hub/settings.h"

#include <lockstep/model.h>

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ADDED_TOKENS "added_tokens.json"

enum { MAX_REPLY_BYTES = 64 << 20 };

static const char *const small_files[] = {"config.json",
                                          "generation_config.json",
                                          "hf_quant_config.json",
                                          HUB_TOKENIZER_FILE,
                                          "tokenizer_config.json",
                                          "special_tokens_map.json",
                                          "chat_template.jinja",
                                          "chat_template.json",
                                          "additional_chat_templates/tool_use.jinja",
                                          "modules.json",
                                          "1_Pooling/config.json",
                                          "sentence_bert_config.json",
                                          "config_sentence_transformers.json"};

typedef struct {
    const char *repo;
    hub_need need;
    const char *folder;     /* which has one for each commit */
    const json_t *snapshot; /* the commit being walked */
    hub_client *client;     /* NULL while only looking in a cache */
    char result[HUB_PATH_MAX];
} job;

/* ---- A model's files ---- */

static bool is_listed(const job *j, const char *name) { return hub_snapshot_lists(j->snapshot, name); }

/* Makes sure of one listed file, and gives its path. */
static bool obtain(const job *j, const char *name, char path[HUB_PATH_MAX], ls_error *err) {
    const hub_file file = {j->repo, hub_snapshot_commit(j->snapshot), name, j->folder, path};
    if (!hub_path(path, err, "%s/%s/%s", file.folder, file.commit, name)) return false;
    return access(path, F_OK) == 0 || (j->client && hub_download(j->client, &file, err));
}

static bool obtain_shard(const job *j, const char *name, ls_error *err) {
    char path[HUB_PATH_MAX];
    if (name && is_listed(j, name)) return obtain(j, name, path, err);
    return hub_fail(err, "hf:%s: " HUB_SHARD_INDEX " names '%.200s', which is not in the repository; use another model",
                    j->repo, name ? name : "");
}

static bool obtain_weights(const job *j, ls_error *err) {
    char path[HUB_PATH_MAX];
    if (is_listed(j, HUB_WEIGHTS)) return obtain(j, HUB_WEIGHTS, path, err);
    if (!obtain(j, HUB_SHARD_INDEX, path, err)) return false;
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

/* The result is the first part, which holds the tokenizer and leads to the others. */
static bool obtain_gguf(job *j, const char *first, ls_error *err) {
    const unsigned long needed = j->need == HUB_TOKENIZER ? 1 : hub_count_parts(first);
    char part[HUB_PATH_MAX], path[HUB_PATH_MAX];
    for (unsigned long i = 1; i <= needed; i++) {
        if (!hub_name_part(first, i, part, err)) return false;
        if (!is_listed(j, part))
            return hub_fail(err, "hf:%s lacks %.200s, one of the model's parts; use another model", j->repo, part);
    }
    for (unsigned long i = 1; i <= needed; i++)
        if (!hub_name_part(first, i, part, err) || !obtain(j, part, i == 1 ? j->result : path, err)) return false;
    return true;
}

static bool obtain_model(job *j, const char *model, ls_error *err) {
    return hub_is_gguf(model) ? obtain_gguf(j, model, err) : obtain_folder(j, err);
}

static bool obtain_named(job *j, const hub_name *name, const char *folder, const json_t *snapshot, ls_error *err) {
    char model[HUB_PATH_MAX];
    j->folder = folder;
    j->snapshot = snapshot;
    const bool ok = hub_choose(name, snapshot, j->need, model, err) && obtain_model(j, model, err);
    j->folder = NULL;
    j->snapshot = NULL;
    return ok;
}

bool hub_is_whole(const char *folder, const json_t *snapshot, const char *model) {
    return obtain_model(&(job){.repo = "", .need = HUB_EVERYTHING, .folder = folder, .snapshot = snapshot}, model,
                        NULL);
}

/* ---- The caches. Looking takes no lock and writes nothing: a file that has its name is whole ---- */

static bool find_in_cache(job *j, const hub_name *name, const char *folder) {
    json_t *snapshots = hub_cache_snapshots(folder);
    bool found = false;
    for (size_t i = 0; !found && i < json_array_size(snapshots); i++) {
        const json_t *snapshot = json_array_get(snapshots, i);
        found = hub_snapshot_is_of(snapshot, name->revision) && obtain_named(j, name, folder, snapshot, NULL);
    }
    json_decref(snapshots);
    return found;
}

/* Without the list of a commit's files, a folder may lack one that changes the replies, and the GGUF file that is there
 * may not be the usual one. So unless the name picks a file, that is a last resort. */
static bool find_in_peer_cache(job *j, const hub_name *name, bool last_resort) {
    char peer[HUB_PATH_MAX], folder[HUB_PATH_MAX];
    if (!hub_peer_locate(peer, name->repo) || !hub_path(folder, NULL, "%s/snapshots", peer)) return false;
    bool is_partial;
    json_t *snapshot = hub_peer_snapshot(peer, name->revision, &is_partial);
    const bool found = snapshot && (!is_partial || last_resort || hub_is_gguf(name->file) || *name->quant) &&
                       obtain_named(j, name, folder, snapshot, NULL);
    json_decref(snapshot);
    return found;
}

/* ---- The hub ---- */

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

static json_t *request_snapshot(hub_client *client, const hub_name *name, ls_error *err) {
    reply body = {0};
    json_t *snapshot = NULL;
    if (hub_get_listing(client, collect, &body, err)) {
        json_t *info = json_loadb(body.bytes, body.size, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL);
        snapshot = hub_snapshot_from_api(info, name->revision);
        json_decref(info);
        if (!snapshot)
            hub_set_error(err, "hf:%s: the reply is not a model hub's; check HF_ENDPOINT and any proxy", name->repo);
    }
    free(body.bytes);
    return snapshot;
}

/* Sets *answered once the hub has listed the files. */
static bool download(job *j, const hub_name *name, const char *folder, bool *answered, ls_error *err) {
    if (hub_switch("HF_HUB_OFFLINE"))
        return hub_fail(err,
                        "hf:%s cannot be downloaded, as HF_HUB_OFFLINE is set; unset it, or try `" HUB_OFFLINE_COMMAND
                        "`, which needs no download",
                        name->repo);
    j->client = hub_client_open(name, err);
    json_t *snapshot = j->client ? request_snapshot(j->client, name, err) : NULL;
    *answered = snapshot != NULL;
    int lock = -1;
    const bool ok = snapshot && hub_cache_lock(folder, &lock, err) && hub_cache_record(folder, snapshot, err) &&
                    obtain_named(j, name, folder, snapshot, err);
    if (ok) hub_remove_stray_parts(folder, strcmp(name->revision, HUB_MAIN) == 0 ? snapshot : NULL);
    hub_cache_unlock(lock);
    json_decref(snapshot);
    hub_client_close(j->client);
    j->client = NULL;
    return ok;
}

static char *own_copy(const char *path, ls_error *err) {
    char *copy = strdup(path);
    if (!copy) hub_set_error(err, HUB_NO_MEMORY);
    return copy;
}

static char *resolve(const char *model, hub_need need, bool newest, ls_error *err) {
    hub_name name;
    char folder[HUB_PATH_MAX];
    if (hub_starts_with(model, HUB_OLLAMA_SCHEME))
        return hub_ollama_find(model, folder, err) ? own_copy(folder, err) : NULL;
    if (!hub_parse_name(model, &name, err) || !hub_cache_locate(folder, name.repo, err)) return NULL;
    job j = {.repo = name.repo, .need = need};
    bool answered = false;
    bool found = !newest && (find_in_cache(&j, &name, folder) || find_in_peer_cache(&j, &name, false));
    found = found || download(&j, &name, folder, &answered, err);
    found = found || (!newest && !answered && find_in_peer_cache(&j, &name, true));
    return found ? own_copy(j.result, err) : NULL;
}

char *hub_resolve(const char *model, hub_need need, ls_error *err) { return resolve(model, need, false, err); }

char *hub_pull(const char *model, ls_error *err) { return resolve(model, HUB_EVERYTHING, true, err); }
