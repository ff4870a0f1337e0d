/* Turning operations into commands. A recorder remembers its first failure, and then does nothing more. */
#ifndef LS_BACKEND_VULKAN_RUNTIME_RECORD_H
#define LS_BACKEND_VULKAN_RUNTIME_RECORD_H

#include "backend/vulkan/runtime/device.h"
#include "base/memory.h"

enum {
    LS_VK_SAMPLES_AT_ONCE = 32, /* each needs four times its logits in scratch memory */
    LS_VK_FEW_ROWS = 8,         /* so few go through attention and matmul one by one */
    LS_VK_SPLIT_CHUNKS = 4096   /* the most (row, chunk) pairs whose partial results a second shader merges */
};

typedef struct {
    uint32_t first, count;
} ls_vk_tile;

/* All that decides the commands of a pass: passes of one shape share a command buffer. */
typedef struct {
    size_t begin, end; /* of the operations */
    size_t rows, outputs, samples;
    size_t sampled; /* 1 if any sample has a temperature */
    size_t tiles;   /* attention goes either tile by tile... */
    size_t chunks;  /* ...or row by row, over up to this many chunks */
    size_t runs;    /* see ls_batch */
    size_t apart;   /* 1 if no two rows are of one sequence */
} ls_vk_shape;

typedef struct {
    ls_vk_device *device;
    VkCommandBuffer commands;
    ls_status status;
    ls_error *err;
    bool needs_order; /* a shader has been launched since the last barrier */
    bool defers;      /* a launch whose pipeline is not compiled is left out, for the caller to record again */
    uint64_t scratch;

    /* The batch, and where its arrays are on the device. Outside a plan, this is all zeros. */
    ls_vk_shape shape;
    uint64_t rows, outputs, samples, tiles, runs, sampled, pages, states;
    size_t max_pages;
} ls_vk_recorder;

typedef struct {
    size_t x, y, z;
} ls_vk_grid;

enum { LS_VK_GRID_SIDE = 65535 }; /* on any device */

/* For a shader that numbers its workgroups with `workgroup()`. */
ls_vk_grid ls_vk_line(size_t workgroups);

/* A line of workgroups of `group` threads, with at least `threads` in all. */
static inline ls_vk_grid ls_vk_cover(size_t threads, size_t group) { return ls_vk_line(LS_CEIL_DIV(threads, group)); }

/* After all that was launched before it. */
void ls_vk_launch(ls_vk_recorder *r, ls_vk_shader shader, ls_vk_variant variant, const void *arguments, size_t bytes,
                  ls_vk_grid grid);

#define LS_VK_LAUNCH(r, shader, variant, arguments, grid)                                                              \
    do {                                                                                                               \
        _Static_assert(sizeof(arguments) <= LS_VK_ARGUMENT_BYTES, "too large for push constants");                     \
        ls_vk_launch(r, LS_VK_SHADER_##shader, variant, &(arguments), sizeof(arguments), grid);                        \
    } while (0)

/* Refuses `what` if the driver would end a thread's loops before they had made this many turns. */
void ls_vk_require_turns(ls_vk_recorder *r, size_t turns, const char *what);

ls_vk_rows ls_vk_operand(ls_vk_recorder *r, ls_rows rows);

/* Whether the shaders' ALIGNED holds for an operand, as it does for one that is absent. */
bool ls_vk_is_aligned(ls_rows rows);

/* A software device takes far longer to compile a pipeline than to run it, so it gets a few general ones. */
static inline bool ls_vk_specializes(const ls_vk_recorder *r) { return !ls_vk_is_software(r->device->gpu); }

static inline uint32_t ls_vk_extras(const ls_vk_recorder *r, uint32_t needed) {
    return ls_vk_specializes(r) ? needed : LS_VK_WITH_ALL;
}

/* Sets ALIGNED and TYPE for these operands. */
ls_vk_variant ls_vk_variant_for(const ls_vk_recorder *r, const ls_rows *operands, size_t count, uint32_t group);

/* An operation's fast version. backend.c lists them. */
typedef struct {
    void (*record)(ls_vk_recorder *r, const ls_op *op, size_t rows);
    size_t (*scratch_bytes)(const ls_op *op, size_t rows,
                            const ls_plan *plan); /* or NULL; so is the plan, outside one */
} ls_vk_operation;

/* Gives a matmul's rows their places, for tiles of LS_VK_TILE_TOKENS. */
void ls_vk_group_by_expert(ls_vk_recorder *r, const ls_experts *experts, size_t rows, uint64_t places);

size_t ls_vk_chunk_bytes(size_t head_size);

#endif
