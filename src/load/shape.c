/* "shape:NAME:TYPE": seeded random weights at a real model's sizes. Committed digests depend on every number here. */
#include "base/error.h"
#include "base/memory.h"
#include "load/loader.h"

#include <stdio.h>

#define NORM_EPSILON 1e-5F
#define NORM_DEVIATION 0.06F
#define TERNARY_VARIANCE_INVERSE 1.5F /* of codes spread evenly over -1, 0, +1 */
#define FNV_BASIS 0xCBF29CE484222325ULL
#define FNV_PRIME 0x100000001B3ULL

typedef struct {
    const char *architecture;
    ls_activation activation;
    bool sub_norms;
} family;

static const family llama = {"llama", LS_SILU, false}, bitnet = {"bitnet", LS_RELU_SQUARED, true};

typedef struct {
    const char *name;
    const family *family;
    uint32_t width, ffn_width, layers, heads, kv_heads, head_size, vocabulary, context_length;
    float rope_base;
    bool tied_head;
} shape;

/* The tiny ones are for tests, and have awkward sizes on purpose. */
static const shape shapes[] = {
    {"bitnet-2b", &bitnet, 2560, 6912, 30, 20, 5, 128, 128256, 4096, 5e5F, true},
    {"llama-3.2-1b", &llama, 2048, 8192, 16, 32, 8, 64, 128256, 131072, 5e5F, true},
    {"smollm2-135m", &llama, 576, 1536, 30, 9, 3, 64, 49152, 8192, 1e5F, true},
    {"llama-3.1-8b", &llama, 4096, 14336, 32, 32, 8, 128, 128256, 131072, 5e5F, false},
    {"tiny-llama", &llama, 288, 544, 2, 6, 2, 48, 515, 2048, 1e4F, false},
    {"tiny-bitnet", &bitnet, 384, 640, 2, 3, 1, 128, 515, 2048, 5e5F, true},
};

static uint64_t seed_of(const char *name) {
    uint64_t hash = FNV_BASIS;
    for (; *name; name++) hash = (hash ^ (uint8_t)*name) * FNV_PRIME;
    return hash;
}

/* One row makes a norm's gains, whatever the format. */
static ls_status add(ls_source *source, const char *name, const ls_format *format, size_t rows, size_t columns,
                     ls_error *err) {
    ls_tensor tensor = {.name = name, .format = format, .rows = rows, .columns = columns, .seed = seed_of(name)};
    if (rows == 1) {
        tensor.format = &ls_format_f32;
        tensor.mean = 1;
        tensor.deviation = NORM_DEVIATION;
    } else {
        tensor.deviation = 1.0F / sqrtf((float)columns);
        if (ls_layout_is_ternary(format->layout)) tensor.scale = tensor.deviation * sqrtf(TERNARY_VARIANCE_INVERSE);
    }
    return ls_source_add(source, &tensor, err);
}

static ls_status add_layer(ls_source *source, const shape *s, unsigned layer, const ls_format *format, ls_error *err) {
    const size_t q = (size_t)s->heads * s->head_size, kv = (size_t)s->kv_heads * s->head_size;
    const size_t sub_norm_rows = s->family->sub_norms ? 1 : 0;
    const struct {
        const char *name;
        size_t rows, columns;
    } parts[] = {
        {"attn_norm", 1, s->width},
        {"attn_q", q, s->width},
        {"attn_k", kv, s->width},
        {"attn_v", kv, s->width},
        {"attn_sub_norm", sub_norm_rows, q},
        {"attn_output", s->width, q},
        {"ffn_norm", 1, s->width},
        {"ffn_gate", s->ffn_width, s->width},
        {"ffn_up", s->ffn_width, s->width},
        {"ffn_sub_norm", sub_norm_rows, s->ffn_width},
        {"ffn_down", s->width, s->ffn_width},
    };
    for (size_t i = 0; i < LS_COUNT(parts); i++) {
        char name[LS_GGUF_NAME_SIZE];
        snprintf(name, sizeof name, "blk.%u.%s.weight", layer, parts[i].name);
        if (parts[i].rows) LS_TRY(add(source, name, format, parts[i].rows, parts[i].columns, err));
    }
    return LS_OK;
}

/* Published models keep the embedding and the head at 8 bits or more. */
static const ls_format *head_format(const ls_format *format) {
    if (ls_layout_is_ternary(format->layout)) return &ls_format_f16;
    return ls_layout_is_float(format->layout) ? format : &ls_format_q8_0;
}

static ls_status build(ls_source *source, const shape *s, const ls_format *format, ls_error *err) {
    source->config = (ls_config){.architecture = s->family->architecture,
                                 .layers = s->layers,
                                 .width = s->width,
                                 .ffn_width = s->ffn_width,
                                 .heads = s->heads,
                                 .kv_heads = s->kv_heads,
                                 .head_size = s->head_size,
                                 .vocabulary = s->vocabulary,
                                 .context_length = s->context_length,
                                 .norm_epsilon = NORM_EPSILON,
                                 .activation = s->family->activation,
                                 .tied_head = s->tied_head,
                                 .rope_base = s->rope_base,
                                 .rope_factor = 1};
    LS_TRY(add(source, LS_EMBEDDING_NAME, head_format(format), s->vocabulary, s->width, err));
    for (unsigned layer = 0; layer < s->layers; layer++) LS_TRY(add_layer(source, s, layer, format, err));
    LS_TRY(add(source, "output_norm.weight", format, 1, s->width, err));
    return s->tied_head ? LS_OK : add(source, LS_HEAD_NAME, head_format(format), s->vocabulary, s->width, err);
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
    const ls_format *format = name[length] ? ls_format_named(name + length + 1) : NULL;
    char known[LS_LIST_SIZE] = "";
    if (!s) {
        for (size_t i = 0; i < LS_COUNT(shapes); i++) ls_list_append(known, shapes[i].name);
        return ls_fail(err, LS_ERR_ARGUMENT, "%s names no known shape; in shape:NAME:TYPE, NAME is one of %s", path,
                       known);
    }
    if (!format) {
        ls_list_formats(known);
        return ls_fail(err, LS_ERR_ARGUMENT, "%s names no known type; in shape:NAME:TYPE, TYPE is one of %s", path,
                       known);
    }
    LS_TRY(build(source, s, format, err));
    LS_TRY(ls_config_check(&source->config, path, err));
    return ls_source_index(source, path, err);
}
