/* "shape:NAME:TYPE": seeded random weights at a real model's sizes. Committed digests depend on every number here. */
#include "base/error.h"
#include "base/memory.h"
#include "load/loader.h"

#include <stdio.h>

#define NORM_DEVIATION 0.06F
#define TERNARY_VARIANCE_INVERSE 1.5F /* of codes spread evenly over -1, 0, +1 */
#define FNV_BASIS 0xCBF29CE484222325ULL
#define FNV_PRIME 0x100000001B3ULL

typedef struct {
    const char *name, *architecture;
    uint32_t width, ffn_width, layers, heads, kv_heads, head_size, vocabulary, context_length;
    float rope_base, epsilon;
    uint32_t window;
    bool tied_head;
} shape;

/* The tiny ones are for tests, and have awkward sizes on purpose. */
static const shape shapes[] = {
    {"bitnet-2b", "bitnet", 2560, 6912, 30, 20, 5, 128, 128256, 4096, 5e5F, 1e-5F, 0, true},
    {"llama-3.2-1b", "llama", 2048, 8192, 16, 32, 8, 64, 128256, 131072, 5e5F, 1e-5F, 0, true},
    {"smollm2-135m", "llama", 576, 1536, 30, 9, 3, 64, 49152, 8192, 1e5F, 1e-5F, 0, true},
    {"llama-3.1-8b", "llama", 4096, 14336, 32, 32, 8, 128, 128256, 131072, 5e5F, 1e-5F, 0, false},
    {"qwen3-0.6b", "qwen3", 1024, 3072, 28, 16, 8, 128, 151936, 40960, 1e6F, 1e-6F, 0, true},
    {"gemma3-1b", "gemma3", 1152, 6912, 26, 4, 1, 256, 262144, 32768, 1e6F, 1e-6F, 512, true},
    {"gpt2-124m", "gpt2", 768, 3072, 12, 12, 12, 64, 50257, 1024, 1e4F, 1e-5F, 0, true},
    {"tiny-llama", "llama", 288, 544, 2, 6, 2, 48, 515, 2048, 1e4F, 1e-5F, 0, false},
    {"tiny-bitnet", "bitnet", 384, 640, 2, 3, 1, 128, 515, 2048, 5e5F, 1e-5F, 0, true},
    {"tiny-qwen2", "qwen2", 160, 288, 2, 4, 2, 40, 515, 2048, 1e6F, 1e-6F, 0, true},
    {"tiny-qwen3", "qwen3", 256, 512, 2, 4, 2, 128, 515, 2048, 1e6F, 1e-6F, 0, true},
    {"tiny-gemma3", "gemma3", 96, 160, 7, 2, 1, 80, 515, 2048, 1e6F, 1e-6F, 21, true},
    {"tiny-gpt2", "gpt2", 96, 384, 2, 3, 3, 32, 515, 600, 1e4F, 1e-5F, 0, true},
};

/* The formats of a TYPE. In a mix, the values and the down projections of some layers have the finer one. */
typedef struct {
    const ls_format *usual, *finer, *head;
} recipe;

#define MIXED_TYPE "q4_k_m"

static recipe recipe_named(const char *type) {
    if (strcmp(type, MIXED_TYPE) == 0) return (recipe){&ls_format_q4_k, &ls_format_q6_k, &ls_format_q6_k};
    const ls_format *format = ls_format_named(type);
    return (recipe){format, format, format ? ls_head_format(format) : NULL};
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

/* One row makes a norm's gains or a bias, whatever the format. */
static ls_status add(ls_source *source, const char *name, const ls_format *format, size_t rows, size_t columns,
                     ls_error *err) {
    ls_tensor tensor = {.name = name, .format = format, .rows = rows, .columns = columns, .seed = seed_of(name)};
    if (rows == 1) {
        tensor.format = &ls_format_f32;
        tensor.mean = strstr(name, ".bias") ? 0 : 1;
        tensor.deviation = NORM_DEVIATION;
    } else {
        tensor.deviation = 1.0F / sqrtf((float)columns);
        if (ls_layout_is_ternary(format->layout)) tensor.scale = tensor.deviation * sqrtf(TERNARY_VARIANCE_INVERSE);
    }
    return ls_source_add(source, &tensor, err);
}

/* With no rows, it is absent. */
typedef struct {
    const char *name;
    size_t rows, columns;
    bool biased;
} module;

static ls_status add_modules(ls_source *source, const char *prefix, const module *modules, size_t count,
                             const ls_format *usual, const ls_format *finer, ls_error *err) {
    for (const module *m = modules; m < modules + count; m++) {
        const ls_format *format = strcmp(m->name, "attn_v") == 0 || strcmp(m->name, "ffn_down") == 0 ? finer : usual;
        char name[LS_GGUF_NAME_SIZE];
        snprintf(name, sizeof name, "%s%s.weight", prefix, m->name);
        if (m->rows) LS_TRY(add(source, name, format, m->rows, m->columns, err));
        snprintf(name, sizeof name, "%s%s.bias", prefix, m->name);
        if (m->rows && m->biased) LS_TRY(add(source, name, format, 1, m->rows > 1 ? m->rows : m->columns, err));
    }
    return LS_OK;
}

static ls_status add_layer(ls_source *source, const shape *s, unsigned layer, recipe r, ls_error *err) {
    const ls_family *family = ls_family_named(s->architecture);
    const size_t q = (size_t)s->heads * s->head_size, kv = (size_t)s->kv_heads * s->head_size;
    const bool gpt2 = family->pass == LS_PASS_GPT2, biased = family->traits & LS_QKV_BIASES;
    const bool sub = family->traits & LS_SUB_NORMS, post = family->traits & LS_POST_NORMS,
               heads = family->traits & LS_HEAD_NORMS;
    const module modules[] = {
        {"attn_norm", 1, s->width, gpt2},
        {"attn_qkv", gpt2 ? q + 2 * kv : 0, s->width, true},
        {"attn_q", gpt2 ? 0 : q, s->width, biased},
        {"attn_k", gpt2 ? 0 : kv, s->width, biased},
        {"attn_v", gpt2 ? 0 : kv, s->width, biased},
        {"attn_q_norm", heads, s->head_size, false},
        {"attn_k_norm", heads, s->head_size, false},
        {"attn_sub_norm", sub, q, false},
        {"attn_output", s->width, q, gpt2},
        {"post_attention_norm", post, s->width, false},
        {"ffn_norm", 1, s->width, gpt2},
        {"ffn_gate", gpt2 ? 0 : s->ffn_width, s->width, false},
        {"ffn_up", s->ffn_width, s->width, gpt2},
        {"ffn_sub_norm", sub, s->ffn_width, false},
        {"ffn_down", s->width, s->ffn_width, gpt2},
        {"post_ffw_norm", post, s->width, false},
    };
    char prefix[16];
    snprintf(prefix, sizeof prefix, "blk.%u.", layer);
    return add_modules(source, prefix, modules, LS_COUNT(modules), r.usual,
                       is_finer(layer, s->layers) ? r.finer : r.usual, err);
}

static ls_status build(ls_source *source, const shape *s, recipe r, ls_error *err) {
    const ls_family *family = ls_family_named(s->architecture);
    const bool gpt2 = family->pass == LS_PASS_GPT2;
    source->config = (ls_config){.architecture = s->architecture,
                                 .layers = s->layers,
                                 .width = s->width,
                                 .ffn_width = s->ffn_width,
                                 .heads = s->heads,
                                 .kv_heads = s->kv_heads,
                                 .head_size = s->head_size,
                                 .vocabulary = s->vocabulary,
                                 .context_length = s->context_length,
                                 .norm_epsilon = s->epsilon,
                                 .activation = family->defaults.activation,
                                 .tied_head = s->tied_head,
                                 .rope = {.base = s->rope_base, .factor = 1},
                                 .window_rope_base = family->defaults.window_rope_base,
                                 .window = s->window};
    if (s->window) ls_config_set_period(&source->config, family->window_period);
    for (unsigned layer = 0; layer < s->layers; layer++) LS_TRY(add_layer(source, s, layer, r, err));
    if (gpt2) LS_TRY(add(source, "position_embd.weight", &ls_format_f32, s->context_length, s->width, err));
    const module outer[] = {{"token_embd", s->vocabulary, s->width, false},
                            {"output_norm", 1, s->width, gpt2},
                            {"output", s->tied_head ? 0 : s->vocabulary, s->width, false}};
    return add_modules(source, "", outer, LS_COUNT(outer), r.head, r.head, err);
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
    const recipe r = recipe_named(name[length] ? name + length + 1 : "");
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
    LS_TRY(build(source, s, r, err));
    LS_TRY(ls_config_check(&source->config, path, err));
    return ls_source_index(source, path, err);
}
