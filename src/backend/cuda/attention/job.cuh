// What the kernels of LS_OP_ATTENTION share: where a row's chunks are, and the sizes that they are compiled for.
#ifndef LS_BACKEND_CUDA_ATTENTION_JOB_CUH
#define LS_BACKEND_CUDA_ATTENTION_JOB_CUH

#include "backend/cuda/attention/core.cuh"
#include "backend/cuda/runtime/mbarrier.cuh"

#include <type_traits>

template <unsigned D> struct Job {
    ls_op op;
    const ls_batch_row *rows; // these three are null outside a plan
    const ls_cuda_tile *tiles;
    uint8_t *const *pages;
    size_t max_pages;
    unsigned row_count;

    __device__ ls_batch_row row(unsigned r) const { return ls_attention_row(&op.attention, rows, r); }
    __device__ unsigned first_chunk(unsigned position) const {
        return ls_oldest_key(position, op.attention.window) / LS_CHUNK;
    }
    __device__ ls_cuda_tile tile(unsigned index) const {
        const unsigned first = index * LS_CUDA_TILE_ROWS;
        return tiles ? tiles[index] : ls_cuda_tile{first, min(row_count - first, unsigned(LS_CUDA_TILE_ROWS))};
    }
    __device__ Chunk<D> *chunk(const ls_batch_row &row, unsigned index, unsigned kv_head) const {
        const ls_attention_op &a = op.attention;
        if (a.ring) return reinterpret_cast<Chunk<D> *>(a.ring) + size_t(index % a.ring_pages) * a.kv_heads + kv_head;
        uint8_t *page = pages[(a.first_table + row.sequence) * max_pages + index];
        return reinterpret_cast<Chunk<D> *>(page + a.cache_offset) + kv_head;
    }
    __device__ unsigned sharing() const { return op.attention.heads / op.attention.kv_heads; }
    __device__ size_t slot(unsigned row, unsigned head) const { return size_t(row) * op.attention.heads + head; }
    __device__ void *output(unsigned row, unsigned head) const {
        return ls_rows_part(op.dst, row, head * op.attention.head_size, 0).data;
    }
};

template <unsigned D> static Job<D> job_of(const ls_cuda_pass *pass, const ls_op *op, size_t rows) {
    return {*op, pass->rows, pass->tiles, pass->pages, pass->max_pages, unsigned(rows)};
}

// Calls `use` with the padded head size as a constant.
template <typename Use> static auto with_padded_head(size_t head_size, Use use) {
    if (head_size <= 64) return use(std::integral_constant<unsigned, 64>());
    if (head_size <= 128) return use(std::integral_constant<unsigned, 128>());
    return use(std::integral_constant<unsigned, LS_MAX_HEAD>());
}

// Attends row by row, over up to `chunks` each. If it `stores`, each row is of another sequence, and brings its own key
// and value to the cache; otherwise they are there once the previous kernel has finished.
void attend_rows(ls_cuda_pass *pass, const ls_op *op, size_t rows, size_t chunks, bool stores);
size_t attend_rows_bytes(const ls_op *op, size_t pairs); // of a row and a chunk

// Attends tile by tile, with the queries in scratch memory as [row][head].
void attend_tiles(ls_cuda_pass *pass, const ls_op *op, size_t rows, size_t tiles);

#endif
