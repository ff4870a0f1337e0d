#include "models/shares.h"

#include "base/memory.h"

#include <stdarg.h>
#include <stdio.h>

enum { MIB = 1 << 20 };

__attribute__((format(printf, 3, 4))) static void append(char *text, size_t size, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + strlen(text), size - strlen(text), format, arguments);
    va_end(arguments);
}

#define SAY(shares, ...) append((shares)->line, sizeof((shares)->line), __VA_ARGS__)

static const char *plural(uint32_t count) { return count == 1 ? "" : "s"; }

/* Such as "cpu:avx2 has 2 layers and the experts of 30 more (11040 MiB)". */
static void say_share(ls_shares *s, const ls_graph *g, unsigned index, const ls_model_share *share) {
    const uint32_t others = share->expert_layers - LS_MIN(share->expert_layers, share->layers);
    SAY(s, "%s%s ", *s->line ? ", " : "", share->device);
    if (share->layers) SAY(s, "has %u layer%s", share->layers, plural(share->layers));
    if (others && share->layers) SAY(s, " and the experts of %u more", others);
    if (others && !share->layers) SAY(s, "has the experts of %u layer%s", others, plural(others));
    if (!others && !share->layers)
        SAY(s, "%s",
            g->ops[g->count - 1].device == index ? "has the head"
            : g->ops->device == index            ? "has the embedding"
                                                 : "runs long prompts");
    SAY(s, " (%zu MiB)", (size_t)LS_CEIL_DIV(share->weight_bytes + share->work_bytes + share->cache_bytes, MIB));
}

static ls_status find_room(const ls_graph *g, unsigned index, uint64_t *room, ls_error *err) {
    const ls_target device = g->devices[index].memory.device;
    size_t available, total;
    LS_TRY(ls_target_memory(device, &available, &total, err));
    const size_t limit = g->quotas[index].limit;
    *room = device.backend->on_host ? ls_available_memory() : limit ? LS_MIN(limit, available) : available;
    return LS_OK;
}

ls_status ls_shares_describe(ls_shares *s, const ls_graph *g, ls_error *err) {
    for (unsigned index = 0; index < g->device_count; index++) {
        const ls_graph_device *d = &g->devices[index];
        if (!d->op_count) continue;
        ls_device_info *info = &s->infos[s->count];
        ls_model_share *share = &s->all[s->count++];
        d->memory.device.backend->describe(d->memory.device.index, info);
        *share = (ls_model_share){info->name,
                                  d->layers,
                                  d->expert_layers,
                                  d->weight_bytes,
                                  d->work_bytes,
                                  d->cache_bytes,
                                  .bytes_per_token = d->token_bytes};
        LS_TRY(find_room(g, index, &share->room, err));
        if (g->is_split || s->count == 1)
            append(s->devices, sizeof s->devices, "%s%s", s->count > 1 ? "," : "", info->name);
        say_share(s, g, index, share);
    }
    if (s->count == 1 && s->all->layers && !g->devices->op_count)
        SAY(s, ", since the GPU has too little room");
    else
        SAY(s, ", with room for %zu tokens", g->tokens);
    return LS_OK;
}

ls_status ls_shares_check_room(const ls_graph *g, size_t bytes, ls_error *err) {
    double total = 0;
    for (size_t i = 0; i < g->device_count; i++) total += (double)g->devices[i].weight_bytes;
    for (const ls_graph_device *d = g->devices; d < g->devices + g->device_count; d++) {
        if (!d->weight_bytes) continue;
        const double wanted = (double)bytes * ((double)d->weight_bytes / total);
        const size_t own = wanted < (double)(SIZE_MAX / 2) ? (size_t)wanted : SIZE_MAX / 2;
        LS_TRY(ls_target_check_room(d->memory.device, own, "the model", err));
        const size_t available = d->memory.device.backend->on_host ? ls_available_memory() : SIZE_MAX;
        if (own > available)
            return ls_fail(err, LS_ERR_MEMORY,
                           "the model needs %zu MiB of memory, but only %zu are free; use a smaller one",
                           LS_CEIL_DIV(own, MIB), available / MIB);
    }
    return LS_OK;
}
