/* A file is a checksum and then the driver's data, because drivers trust what they are given. */
#include "backend/vulkan/runtime/pipelines.h"

#include "base/memory.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PATH_BYTES = 4096, LARGEST_FILE = 256 << 20 };

static uint64_t checksum(const uint8_t *bytes, size_t count) {
    uint64_t sum = count;
    for (size_t i = 0; i < count; i += sizeof sum) {
        uint64_t word = 0;
        memcpy(&word, bytes + i, LS_MIN(sizeof word, count - i));
        sum = ls_random(sum, word);
    }
    return sum;
}

/* One for each model of GPU, which a new driver or a new release finds out of date and replaces. */
static bool find_path(const ls_vk_gpu *gpu, char path[PATH_BYTES]) {
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    const bool has_cache = cache && *cache == '/';
    if (!has_cache && !(home && *home)) return false;
    return snprintf(path, PATH_BYTES, "%s%s/lockstep/vulkan-%04x-%04x.bin", has_cache ? cache : home,
                    has_cache ? "" : "/.cache", gpu->properties.vendorID, gpu->properties.deviceID) < PATH_BYTES;
}

/* What makes the pipelines in a file of any use. */
static uint64_t edition(const ls_vk_gpu *gpu) {
    uint64_t sum = ls_random(checksum(gpu->properties.pipelineCacheUUID, VK_UUID_SIZE), gpu->properties.driverVersion);
    for (const ls_vk_module *m = ls_vk_modules; m->name; m++)
        sum = ls_random(sum, checksum((const uint8_t *)m->words, m->count * sizeof *m->words));
    return sum;
}

static uint8_t *read_data(const ls_vk_gpu *gpu, FILE *file, size_t *bytes) {
    struct stat about;
    uint64_t sum;
    if (fstat(fileno(file), &about) != 0 || about.st_size > LARGEST_FILE || about.st_size <= (off_t)sizeof sum)
        return NULL;
    const size_t size = (size_t)about.st_size - sizeof sum;
    uint8_t *data = ls_calloc(size, 1);
    if (data && fread(&sum, sizeof sum, 1, file) == 1 && fread(data, size, 1, file) == 1 &&
        sum == (checksum(data, size) ^ edition(gpu))) {
        *bytes = size;
        return data;
    }
    ls_free(data);
    return NULL;
}

VkResult ls_vk_cache_load(ls_vk_pipelines *p) {
    char path[PATH_BYTES];
    FILE *file = find_path(p->gpu, path) ? fopen(path, "rb") : NULL;
    uint8_t *data = file ? read_data(p->gpu, file, &p->saved_bytes) : NULL;
    if (file) fclose(file);
    const VkPipelineCacheCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO, .initialDataSize = p->saved_bytes, .pInitialData = data};
    const VkResult result = ls_vk.CreatePipelineCache(p->device, &info, NULL, &p->cache);
    ls_free(data);
    return result;
}

static void make_folders(char *path) {
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, S_IRWXU);
        *slash = '/';
    }
}

/* Under another name at first, so that no other process reads half of it. There is one such name, so a draft that a
 * killed process left is used again. Whoever holds its lock writes it, unless the last holder has just renamed it. */
static bool write_file(char *path, uint64_t sum, const uint8_t *data, size_t bytes) {
    char draft[PATH_BYTES + sizeof ".part"];
    snprintf(draft, sizeof draft, "%s.part", path);
    make_folders(path);
    const int file = open(draft, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (file < 0) return false;
    struct stat held, named;
    const bool ours = flock(file, LOCK_EX | LOCK_NB) == 0 && fstat(file, &held) == 0 && stat(draft, &named) == 0 &&
                      held.st_ino == named.st_ino;
    const bool saved = ours && ftruncate(file, 0) == 0 && write(file, &sum, sizeof sum) == sizeof sum &&
                       write(file, data, bytes) == (ssize_t)bytes && rename(draft, path) == 0;
    if (ours && !saved) unlink(draft);
    close(file);
    return saved;
}

void ls_vk_cache_save(ls_vk_pipelines *p) {
    char path[PATH_BYTES];
    size_t bytes = 0;
    if (p->saved_count == p->count) return;
    p->saved_count = p->count;
    if (!find_path(p->gpu, path) || ls_vk.GetPipelineCacheData(p->device, p->cache, &bytes, NULL) != VK_SUCCESS ||
        bytes == p->saved_bytes)
        return;
    uint8_t *data = ls_calloc(bytes, 1);
    if (data && ls_vk.GetPipelineCacheData(p->device, p->cache, &bytes, data) == VK_SUCCESS &&
        write_file(path, checksum(data, bytes) ^ edition(p->gpu), data, bytes))
        p->saved_bytes = bytes;
    ls_free(data);
}
