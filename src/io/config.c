#include "io/config.h"

#include "base/error.h"
#include "base/memory.h"
#include "io/architecture.h"
#include "numerics/maths64.h"
#include "plan/plan.h"

#include <float.h>
#include <inttypes.h>

#define DAMAGED "; download or convert the model again"

void ls_config_set_period(ls_config *c, uint32_t period) {
    for (uint32_t i = 0; i < LS_MAX_LAYERS; i++) c->windowed[i] = i < c->layers && i % period != period - 1;
}

void ls_config_set_window(ls_config *c, uint32_t window) {
    c->window = window < c->context_length ? window : 0;
    ls_config_set_period(c, c->window ? LS_EVERY_LAYER : 1);
}

void ls_config_set_yarn(ls_config *c) {
    enum { BETA_SLOW = 1, BETA_FAST = 32 };
    c->rope.yarn = true;
    c->rope.low_factor = BETA_SLOW;
    c->rope.high_factor = BETA_FAST;
    /* Users add YaRN to a config and leave its context as it was, unless the model was trained with it. */
    const double reach = c->rope.original_context * c->rope.factor;
    if (!c->architecture->defaults.rope.yarn && reach > c->context_length)
        c->context_length = (uint32_t)fmin(reach, LS_MAX_CONTEXT);
}

void ls_config_set_yarn_ratio(ls_config *c, double own, double divisor) {
    const double growth = c->rope.factor > 1 ? LS_YARN_GROWTH * ls_log64(c->rope.factor) : 0;
    c->rope.attention_factor = (float)((1 + own * growth) / (1 + divisor * growth));
}

ls_config ls_config_of_windows(const ls_config *c) {
    ls_config windows = *c;
    windows.head_size = c->window_head_size;
    windows.kv_heads = c->window_kv_heads;
    windows.rope = (ls_rope_config){.base = c->window_rope_base, .factor = 1};
    return windows;
}

static const struct {
    const char *name;
    ls_activation activation;
} activations[] = {
    {"silu", LS_SILU},     {"swish", LS_SILU},     {"relu2", LS_RELU_SQUARED}, {"gelu_pytorch_tanh", LS_GELU},
    {"gelu_new", LS_GELU}, {"gelu_fast", LS_GELU}, {"gelu", LS_GELU_ERF}};

void ls_config_read_activation(ls_keys *k, const char *key, ls_config *c) {
    ls_str name;
    if (!ls_keys_text(k, key, &name)) return;
    char known[LS_LIST_SIZE] = "";
    for (size_t i = 0; i < LS_COUNT(activations); i++) {
        c->activation = activations[i].activation;
        if (ls_str_is(name, activations[i].name)) return;
        ls_list_append(known, activations[i].name);
    }
    ls_keys_refuse(k, key, name, known);
}

const char *ls_activation_name(ls_activation activation) {
    size_t i = 0;
    while (i + 1 < LS_COUNT(activations) && activations[i].activation != activation) i++;
    return activations[i].name;
}

static ls_status check_sizes(const ls_config *c, const char *path, ls_error *err) {
    const struct {
        const char *name;
        uint64_t value, limit;
    } sizes[] = {
        {"layer count", c->layers, LS_MAX_LAYERS},
        {"hidden size", c->hidden_size, LS_MAX_COLUMNS},
        {"intermediate size", c->intermediate_size, LS_MAX_COLUMNS},
        {"head size", c->head_size, LS_MAX_HEAD},
        {"size of all heads", (uint64_t)c->heads * c->head_size, LS_MAX_COLUMNS},
        {"vocabulary", c->vocabulary, LS_MAX_VOCABULARY},
        {"context length", c->context_length, LS_MAX_CONTEXT},
    };
    for (size_t i = 0; i < LS_COUNT(sizes); i++)
        if (sizes[i].value < 1 || sizes[i].value > sizes[i].limit)
            return ls_fail(err, LS_ERR_UNSUPPORTED,
                           "%s: its %s is %" PRIu64 "; use a model where that is from 1 to %" PRIu64, path,
                           sizes[i].name, sizes[i].value, sizes[i].limit);
    if (c->kv_heads == 0 || c->heads % c->kv_heads != 0)
        return ls_fail(err, LS_ERR_FORMAT, "%s: %u heads cannot share %u KV heads evenly" DAMAGED, path, c->heads,
                       c->kv_heads);
    if (c->head_size % 2 != 0)
        return ls_fail(err, LS_ERR_FORMAT, "%s: RoPE cannot pair up a head size of %u" DAMAGED, path, c->head_size);
    return LS_OK;
}

static ls_status check_layers(const ls_config *c, const char *path, ls_error *err) {
    const ls_delta_heads d = c->delta;
    if (c->rotary_dim % 2 != 0 || c->rotary_dim > c->head_size)
        return ls_fail(err, LS_ERR_FORMAT, "%s: RoPE cannot turn %u channels of a head of %u" DAMAGED, path,
                       c->rotary_dim, c->head_size);
    if (c->experts > LS_MAX_EXPERTS || c->experts_per_token > LS_MIN(c->experts, LS_MAX_CHOSEN))
        return ls_fail(err, LS_ERR_UNSUPPORTED,
                       "%s chooses %u of %u experts; use a model that chooses up to %d of up to %d", path,
                       c->experts_per_token, c->experts, LS_MAX_CHOSEN, LS_MAX_EXPERTS);
    if (c->shared_expert_size > LS_MAX_COLUMNS)
        return ls_fail(err, LS_ERR_UNSUPPORTED,
                       "%s: its shared expert's size is %u; use a model where that is up to %d", path,
                       c->shared_expert_size, LS_MAX_COLUMNS);
    if (!c->full_attention_interval) return LS_OK;
    if (d.size % LS_DELTA_ROUND != 0 || d.size > LS_MAX_DELTA_SIZE || c->conv_kernel != LS_TAPS ||
        (uint64_t)d.value_heads * d.size > LS_MAX_COLUMNS)
        return ls_fail(
            err, LS_ERR_UNSUPPORTED,
            "%s: its delta net has %u heads of %u, and %u taps; use a model with %d taps, heads of a multiple of %d "
            "up to %d, and up to %d channels in all",
            path, d.value_heads, d.size, c->conv_kernel, LS_TAPS, LS_DELTA_ROUND, LS_MAX_DELTA_SIZE, LS_MAX_COLUMNS);
    if (d.value_heads % d.key_heads != 0)
        return ls_fail(err, LS_ERR_FORMAT, "%s: %u value heads cannot share %u key heads evenly" DAMAGED, path,
                       d.value_heads, d.key_heads);
    return LS_OK;
}

/* NaN fails both comparisons. */
static ls_status check_number(double value, double least, const char *name, const char *path, ls_error *err) {
    if (value >= least && value <= FLT_MAX) return LS_OK;
    return ls_fail(err, LS_ERR_FORMAT, "%s: its %s cannot be %g" DAMAGED, path, name, value);
}

static ls_status check_kinds_of_layer(const ls_config *c, const char *path, ls_error *err) {
    const ls_config windows = ls_config_of_windows(c);
    LS_TRY(check_sizes(&windows, path, err));
    LS_TRY(check_number(c->window_rope_base, 1, "RoPE base for windows", path, err));
    const size_t owners = c->layers - LS_MIN(c->shared_kv_layers, c->layers);
    for (size_t i = owners; i < c->layers; i++)
        if (!memchr(c->windowed, c->windowed[i], owners))
            return ls_fail(err, LS_ERR_FORMAT, "%s: layer %zu has no earlier layer's cache to share" DAMAGED, path, i);
    const uint64_t ffn = (uint64_t)LS_MAX(c->intermediate_size, c->shared_expert_size) << c->doubles_ffn;
    if (LS_MAX(ffn, (uint64_t)c->layers * c->layer_input_size) <= LS_MAX_COLUMNS &&
        (!c->experts || c->shared_expert_size))
        return LS_OK;
    return ls_fail(
        err, LS_ERR_UNSUPPORTED,
        "%s: its intermediate size, or that of all its layers' embeddings, is out of range; use a model where "
        "those are from 1 to %d",
        path, LS_MAX_COLUMNS);
}

static ls_status check_encoder(const ls_config *c, const char *path, ls_error *err) {
    if (c->head_size <= LS_MAX_PACKED_HEAD && c->context_length <= LS_MAX_ENCODER_CONTEXT) return LS_OK;
    return ls_fail(err, LS_ERR_UNSUPPORTED,
                   "%s has heads of %u and a context of %u; use an encoder where those are up to %d and %d", path,
                   c->head_size, c->context_length, LS_MAX_PACKED_HEAD, LS_MAX_ENCODER_CONTEXT);
}

ls_status ls_config_check(const ls_config *c, const char *path, ls_error *err) {
    LS_TRY(check_sizes(c, path, err));
    LS_TRY(check_layers(c, path, err));
    if (c->architecture->is_encoder) LS_TRY(check_encoder(c, path, err));
    if (c->window_head_size) LS_TRY(check_kinds_of_layer(c, path, err));
    if (c->logit_cap != 0) LS_TRY(check_number(c->logit_cap, FLT_MIN, "logit cap", path, err));
    LS_TRY(check_number(c->norm_epsilon, FLT_MIN, "norm epsilon", path, err));
    LS_TRY(check_number(c->rope.base, 1, "RoPE base", path, err));
    LS_TRY(check_number(c->rope.factor, 1, "RoPE scaling factor", path, err));
    LS_TRY(check_number(c->attention_scale, 0, "attention scale", path, err));
    if (c->window_rope_base != 0) LS_TRY(check_number(c->window_rope_base, 1, "RoPE base for windows", path, err));
    LS_TRY(check_number(c->rope.attention_factor, 0, "RoPE attention factor", path, err));
    if (c->rope.original_context == 0 || c->rope.longrope) return LS_OK;
    LS_TRY(check_number(c->rope.low_factor, FLT_MIN, "RoPE low-frequency factor", path, err));
    return check_number(c->rope.high_factor - c->rope.low_factor, FLT_MIN,
                        "gap from the low to the high RoPE frequency factor", path, err);
}
