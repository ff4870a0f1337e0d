#include "base/error.h"
#include "base/memory.h"
#include "plan/placement.h"

#include <stdio.h>

#ifndef LS_WITH_CUDA
static bool describe_no_cuda(unsigned index, ls_device_info *info) {
    (void)index;
    snprintf(info->description, sizeof info->description, "this build has no CUDA back end, which needs nvcc");
    return false;
}

const ls_backend ls_backend_cuda = {.name = "cuda", .describe = describe_no_cuda};
#endif

#ifndef LS_WITH_VULKAN
static bool describe_no_vulkan(unsigned index, ls_device_info *info) {
    (void)index;
    snprintf(info->description, sizeof info->description,
             "this build has no Vulkan back end, which needs glslang and the Vulkan headers");
    return false;
}

const ls_backend ls_backend_vulkan = {.name = "vulkan", .describe = describe_no_vulkan};
#endif

/* Slowest first. */
static const ls_backend *const backends[] = {&ls_backend_cpu, &ls_backend_vulkan, &ls_backend_cuda};

size_t ls_device_list(ls_device_info *devices, size_t capacity) {
    ls_device_info info, alias = {.name = "cpu"};
    ls_backend_cpu.describe(0, &info);
    snprintf(alias.description, sizeof alias.description, "the same as %s, with %u threads", info.name,
             ls_default_threads());
    if (capacity) devices[0] = alias;
    size_t count = 1;
    for (size_t b = 0; b < LS_COUNT(backends); b++)
        for (unsigned i = 0; backends[b]->describe(i, &info); i++, count++)
            if (count < capacity) devices[count] = info;
    return count;
}

static ls_status find_in(const ls_backend *backend, const char *name, ls_target *out, ls_error *err) {
    ls_device_info info;
    for (*out = (ls_target){backend, 0}; backend->describe(out->index, &info); out->index++)
        if (strcmp(name, info.name) == 0 || strcmp(name, backend->name) == 0) return LS_OK;
    return ls_fail(err, LS_ERR_DEVICE, "device '%s' is absent: %s; choose one that `lockstep devices` lists", name,
                   info.description);
}

ls_status ls_target_find(const char *name, ls_target *out, ls_error *err) {
    for (size_t b = LS_COUNT(backends); b-- > 0;) {
        const ls_backend *backend = backends[b];
        if (!name) {
            if (find_in(backend, backend->name, out, NULL) == LS_OK &&
                (!backend->suits_default || backend->suits_default(out->index)))
                return LS_OK;
        } else if (strcspn(name, ":") == strlen(backend->name) &&
                   !strncmp(name, backend->name, strlen(backend->name))) {
            return find_in(backend, name, out, err);
        }
    }
    return ls_fail(err, LS_ERR_DEVICE, "there is no device '%s'; choose one that `lockstep devices` lists",
                   name ? name : "cpu");
}

ls_status ls_device_report(const char *name, char *text, size_t size, ls_error *err) {
    if (!text || !size) return ls_fail(err, LS_ERR_ARGUMENT, "a device's report needs room for its text");
    *text = '\0';
    ls_target device;
    LS_TRY(ls_target_find(name, &device, err));
    return device.backend->report ? device.backend->report(device.index, text, size, err) : LS_OK;
}

static ls_status add_named(ls_device_set *set, const char *names, const char *name, ls_error *err) {
    ls_target device;
    LS_TRY(ls_target_find(name, &device, err));
    if (device.backend->on_host ? set->spills : set->gpu_count == LS_MAX_GPUS)
        return ls_fail(err, LS_ERR_DEVICE, "'%s' names too many devices; use at most %d GPUs and one CPU", names,
                       LS_MAX_GPUS);
    set->spills |= device.backend->on_host;
    *(device.backend->on_host ? &set->host : &set->gpus[set->gpu_count++]) = device;
    return LS_OK;
}

/* Only CUDA's list is known to hold no integrated GPU, which would be slower than the CPU whose memory it takes. */
static ls_status add_fastest(ls_device_set *set, ls_error *err) {
    ls_target device;
    ls_device_info info;
    LS_TRY(ls_target_find(NULL, &device, err));
    set->spills = true;
    if (device.backend->on_host) return LS_OK;
    set->only_if_needed = true;
    do set->gpus[set->gpu_count++] = device;
    while (device.backend == &ls_backend_cuda && set->gpu_count < LS_MAX_GPUS &&
           device.backend->describe(++device.index, &info));
    return LS_OK;
}

ls_status ls_device_set_find(const char *names, size_t cap, ls_device_set *set, ls_error *err) {
    *set = (ls_device_set){.host = {&ls_backend_cpu, 0}, .cap = cap};
    if (!names) return add_fastest(set, err);
    for (const char *rest = names;; rest++) {
        char name[LS_LIST_SIZE];
        const size_t length = strcspn(rest, ",");
        snprintf(name, sizeof name, "%.*s", (int)LS_MIN(length, sizeof name - 1), rest);
        LS_TRY(add_named(set, names, name, err));
        if (!*(rest += length)) break;
    }
    set->spills |= cap != 0;
    return LS_OK;
}
