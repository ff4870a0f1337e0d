/* "shape:NAME:TYPE": seeded random weights at a real model's sizes. Committed digests depend on every number here. */
#include "base/error.h"
#include "base/memory.h"
#include "io/loader.h"

#include <stdlib.h>

#define NORM_DEVIATION 0.06F
#define RATE_MEAN (-0.12F)            /* of a delta net, which then remembers for tens of tokens */
#define TERNARY_VARIANCE_INVERSE 1.5F /* of codes spread evenly over -1, 0, +1 */
#define FNV_BASIS 0xCBF29CE484222325ULL
#define FNV_PRIME 0x100000001B3ULL

enum { MOST_LAYER_TENSORS = 32 };

typedef struct {
    const char *name, *architecture;
    uint32_t width, ffn_width, layers, heads, kv_heads, head_size, vocabulary, context_length;
    float rope_base, epsilon;
    uint32_t window;
    bool tied_head;
    uint32_t experts, chosen;
    ls_delta_heads delta;
} shape;

#define PLAIN .experts = 0

/* The tiny ones are for tests, and have awkward sizes on purpose. */
static const shape shapes[] = {
    {"bitnet-2b", "bitnet", 2560, 6912, 30, 20, 5, 128, 128256, 4096, 5e5F, 1e-5F, 0, true, PLAIN},
    {"llama-3.2-1b", "llama", 2048, 8192, 16, 32, 8, 64, 128256, 131072, 5e5F, 1e-5F, 0, true, PLAIN},
    {"smollm2-135m", "llama", 576, 1536, 30, 9, 3, 64, 49152, 8192, 1e5F, 1e-5F, 0, true, PLAIN},
    {"llama-3.1-8b", "llama", 4096, 14336, 32, 32, 8, 128, 128256, 131072, 5e5F, 1e-5F, 0, false, PLAIN},
    {"qwen3-0.6b", "qwen3", 1024, 3072, 28, 16, 8, 128, 151936, 40960, 1e6F, 1e-6F, 0, true, PLAIN},
    {"gemma3-1b", "gemma3", 1152, 6912, 26, 4, 1, 256, 262144, 32768, 1e6F, 1e-6F, 512, true, PLAIN},
    {"gpt2-124m", "gpt2", 768, 3072, 12, 12, 12, 64, 50257, 1024, 1e4F, 1e-5F, 0, true, PLAIN},
    {"qwen3.5-0.8b", "qwen35", 1024, 3584, 24, 8, 2, 256, 248320, 262144, 1e7F, 1e-6F, 0, true, .delta = {16, 16, 128}},
    {"qwen3.5-4b", "qwen35", 2560, 9216, 32, 16, 4, 256, 248320, 262144, 1e7F, 1e-6F, 0, true, .delta = {16, 32, 128}},
    {"gpt-oss-20b", "gpt-oss", 2880, 2880, 24, 64, 8, 64, 201088, 131072, 15e4F, 1e-5F, 128, false, .experts = 32, 4},
    {"tiny-llama", "llama", 288, 544, 2, 6, 2, 48, 515, 2048, 1e4F, 1e-5F, 0, false, PLAIN},
    {"tiny-bitnet", "bitnet", 384, 640, 2, 3, 1, 128, 515, 2048, 5e5F, 1e-5F, 0, true, PLAIN},
    {"tiny-qwen2", "qwen2", 160, 288, 2, 4, 2, 40, 515, 2048, 1e6F, 1e-6F, 0, true, PLAIN},
    {"tiny-qwen3", "qwen3", 256, 512, 2, 4, 2, 128, 515, 2048, 1e6F, 1e-6F, 0, true, PLAIN},
    {"tiny-gemma3", "gemma3", 96, 160, 7, 2, 1, 80, 515, 2048, 1e6F, 1e-6F, 21, true, PLAIN},
    {"tiny-gpt2", "gpt2", 96, 384, 2, 3, 3, 32, 515, 600, 1e4F, 1e-5F, 0, true, PLAIN},
    {"tiny-qwen3.5", "qwen35", 96, 160, 5, 2, 1, 80, 515, 2048, 1e7F, 1e-6F, 0, true, .delta = {1, 3, 64}},
    {"tiny-gpt-oss", "gpt-oss", 288, 96, 2, 4, 2, 40, 515, 2048, 15e4F, 1e-5F, 21, false, .experts = 7, 3},
};

#define MIXED_TYPE "q4_k_m"

static ls_recipe recipe_named(const char *type, bool has_experts) {
    if (strcmp(type, MIXED_TYPE) == 0)
        return (ls_recipe){&ls_format_q4_k, &ls_format_q6_k, &ls_format_q6_k, &ls_format_q4_k};
    const ls_format *format = ls_format_named(type);
    const ls_format *others = has_experts && format == &ls_format_mxfp4 ? &ls_format_q8_0 : format;
    return (ls_recipe){others, others, format ? ls_head_format(format) : NULL, format};
}

/* As in the files that have that mix: the first and last eighths, and every third layer between. */
static bool is_finer(unsigned layer, unsigned layers) {
    return layer < layers / 8 || layer >= 7 * layers / 8 || (layer - layers / 8) % 3 == 2;
}

static uint64_t seed_of(const char *name) {
    uint64_t hash = FNV_BASIS;
    for (; *name; name++) hash = (hash ^ (uint8_t)*name) * FNV_PRIME;
    return hash;
}

static const ls_format *format_for(const ls_source *source, const ls_tensor *t) {
    const ls_recipe *r = &source->recipe;
    if (strcmp(t->name, LS_EMBEDDING_NAME) == 0 || strcmp(t->name, LS_HEAD_NAME) == 0) return r->head;
    if (!ls_is_layer_matrix(t)) return &ls_format_f32;
    const unsigned layer = (unsigned)strtoul(t->name + strlen("blk."), NULL, 10);
    const bool mixed = ls_is_in_layer(t->name, "attn_v.weight") || ls_is_in_layer(t->name, "ffn_down.weight");
    return t->stack ? r->experts : mixed && is_finer(layer, source->config.layers) ? r->finer : r->usual;
}

ls_status ls_source_synthesize(ls_source *source, const ls_tensor *wanted, const ls_tensor **out, ls_error *err) {
    *out = NULL;
    if (!source->recipe.usual || source->count == source->capacity) return LS_OK;
    ls_tensor t = *wanted;
    const bool is_bias = strstr(t.name, ".bias");
    t.format = format_for(source, &t);
    t.seed = seed_of(t.name);
    t.mean = t.rows > 1 || is_bias ? 0 : ls_is_in_layer(t.name, "ssm_a") ? RATE_MEAN : 1;
    t.deviation = t.rows == 1 || is_bias ? NORM_DEVIATION : 1.0F / sqrtf((float)t.columns);
    if (ls_layout_is_ternary(t.format->layout)) t.scale = t.deviation * sqrtf(TERNARY_VARIANCE_INVERSE);
    LS_TRY(ls_source_add(source, &t, err));
    *out = ls_source_take(source, t.name);
    return LS_OK;
}

static void configure(ls_config *c, const shape *s) {
    const ls_family *family = ls_family_named(s->architecture);
    *c = family->defaults;
    c->layers = s->layers;
    c->width = s->width;
    c->ffn_width = s->ffn_width;
    c->heads = s->heads;
    c->kv_heads = s->kv_heads;
    c->rotated = c->rotated ? c->rotated * s->head_size / c->head_size : 0;
    c->head_size = s->head_size;
    c->vocabulary = s->vocabulary;
    c->context_length = s->context_length;
    c->norm_epsilon = s->epsilon;
    c->tied_head = s->tied_head;
    c->rope.base = s->rope_base;
    c->rope.factor = LS_MAX(c->rope.factor, 1);
    c->attention_scale = 0;
    c->window = s->window;
    c->experts = s->experts;
    c->chosen = s->chosen;
    c->delta = s->delta;
    if (s->window) ls_config_set_period(c, family->window_period);
}

static const shape *find_shape(const char *name, size_t length) {
    for (size_t i = 0; i < LS_COUNT(shapes); i++)
        if (strlen(shapes[i].name) == length && memcmp(shapes[i].name, name, length) == 0) return &shapes[i];
    return NULL;
}

ls_status ls_load_shape(ls_source *source, const char *path, ls_error *err) {
    const char *name = path + strlen(LS_SHAPE_PREFIX);
    const size_t length = strcspn(name, ":");
    const shape *s = find_shape(name, length);
    const ls_recipe r = recipe_named(name[length] ? name + length + 1 : "", s && s->experts);
    char known[LS_LIST_SIZE] = "";
    if (!s) {
        for (size_t i = 0; i < LS_COUNT(shapes); i++) ls_list_append(known, shapes[i].name);
        return ls_fail(err, LS_ERR_ARGUMENT, "%s names no known shape; in shape:NAME:TYPE, NAME is one of %s", path,
                       known);
    }
    if (!r.usual) {
        ls_list_formats(known);
        ls_list_append(known, MIXED_TYPE);
        return ls_fail(err, LS_ERR_ARGUMENT, "%s names no known type; in shape:NAME:TYPE, TYPE is one of %s", path,
                       known);
    }
    configure(&source->config, s);
    source->recipe = r;
    /* All at once, since a tensor must stay where it is while the next is made. */
    source->capacity = (size_t)(s->layers + 1) * MOST_LAYER_TENSORS;
    source->entries = ls_calloc(source->capacity, sizeof *source->entries);
    return source->entries ? ls_config_check(&source->config, path, err) : ls_out_of_memory(err);
}
