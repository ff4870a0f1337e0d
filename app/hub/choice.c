#include "hub/choice.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { NAMES_BYTES = 240 };

/* ---- Split models ---- */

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

unsigned long hub_count_parts(const char *file) {
    const split_name split = parse_split(file);
    return split.parts ? split.parts : 1;
}

bool hub_name_part(const char *file, unsigned long part, char out[HUB_PATH_MAX], ls_error *err) {
    const split_name split = parse_split(file);
    if (split.parts == 0) return hub_path(out, err, "%s", file);
    return hub_path(out, err, "%.*s-%05lu-of-%05lu.gguf", split.stem_length, file, part, split.parts);
}

bool hub_model_of(const char *file, char model[HUB_PATH_MAX], ls_error *err) {
    return hub_name_part(hub_is_gguf(file) ? file : HUB_FOLDER, 1, model, err);
}

/* ---- GGUF files ---- */

/* As a whole word, in either case: Q4_0 is not in Q4_0_8_8, nor F16 in BF16. A file's own name counts too. */
static bool has_quant(const char *file, const char *quant) {
    for (const char *at = file; (at = strcasestr(at, quant)); at++)
        if ((at == file || strchr("-._/", at[-1])) && strchr("-./", at[strlen(quant)])) return true;
    return false;
}

static bool is_called(const char *file, const char *word) {
    const char *slash = strrchr(file, '/');
    return strcasestr(slash ? slash + 1 : file, word);
}

bool hub_is_projector(const char *file) { return is_called(file, "mmproj"); }

typedef struct {
    size_t count; /* a split model counts once */
    const char *first;
    char some[NAMES_BYTES]; /* as many of the names as fit */
} gguf_list;

/* Those in a folder and of a quantization, either of which may be empty. An importance matrix is no model,
 * though a model that was made with one may have that word in its name too. */
static gguf_list list_ggufs(const json_t *snapshot, const char *folder, const char *quant) {
    gguf_list lists[2] = {0};
    const char *file;
    for (size_t i = 0; (file = hub_snapshot_file(snapshot, i)); i++) {
        if (!hub_is_gguf(file) || parse_split(file).part > 1 || hub_is_projector(file)) continue;
        if (!hub_starts_with(file, folder) || (*quant && !has_quant(file, quant))) continue;
        gguf_list *list = &lists[is_called(file, "imatrix")];
        if (list->count++ == 0) list->first = file;
        const size_t used = strlen(list->some), room = sizeof list->some - used;
        if (strlen(file) + sizeof ", " <= room) snprintf(list->some + used, room, "%s%s", used ? ", " : "", file);
    }
    return lists[lists[0].count == 0];
}

/* Of several, the one that llama.cpp would take. */
static const char *usual_gguf(const json_t *snapshot, const char *folder) {
    gguf_list list = list_ggufs(snapshot, folder, "Q4_K_M");
    if (list.count == 0) list = list_ggufs(snapshot, folder, "Q4_0");
    return list.count == 1 ? list.first : NULL;
}

static bool refuse(const hub_name *name, const json_t *snapshot, const gguf_list *matches, ls_error *err) {
    const gguf_list all = list_ggufs(snapshot, "", "");
    if (matches->count > 1)
        return hub_fail(err, "hf:%s has %zu GGUF files%s%.40s; name one as hf:%s/FILE, for example: %s", name->repo,
                        matches->count, *name->quant ? " for " : "", name->quant, name->repo, matches->some);
    if (all.count > 0)
        return hub_fail(err, "hf:%s has no file %s%.200s; it has, for example: %s", name->repo,
                        hub_is_gguf(name->file) ? "" : "for ", *name->file ? name->file : name->quant, all.some);
    if (*name->file || *name->quant)
        return hub_fail(err, "hf:%s has no GGUF file; name the repository alone%s", name->repo,
                        *name->quant ? ", and convert it with --quant" : "");
    return hub_fail(err, "hf:%s has neither " HUB_WEIGHTS " nor a GGUF file; use a repository that has one",
                    name->repo);
}

static const char *choose(const hub_name *name, const json_t *snapshot, hub_need need, const gguf_list *matches) {
    const bool is_plain = !*name->file && !*name->quant;
    if (is_plain && (hub_snapshot_lists(snapshot, HUB_WEIGHTS) || hub_snapshot_lists(snapshot, HUB_SHARD_INDEX)))
        return HUB_FOLDER;
    if (matches->count == 1) return matches->first;
    if (is_plain && need == HUB_TOKENIZER && hub_snapshot_lists(snapshot, HUB_TOKENIZER_FILE)) return HUB_FOLDER;
    return *name->quant ? NULL : usual_gguf(snapshot, name->file);
}

bool hub_choose(const hub_name *name, const json_t *snapshot, hub_need need, char model[HUB_PATH_MAX], ls_error *err) {
    const gguf_list matches = list_ggufs(snapshot, name->file, name->quant);
    const bool is_named = hub_is_gguf(name->file);
    if (is_named && hub_snapshot_lists(snapshot, name->file)) return hub_model_of(name->file, model, err);
    const char *chosen = is_named ? NULL : choose(name, snapshot, need, &matches);
    return chosen ? hub_model_of(chosen, model, err) : refuse(name, snapshot, &matches, err);
}
