// Quantizing to int8, a span to a warp.
#ifndef LS_BACKEND_CUDA_MATMUL_QUANTIZE_CUH
#define LS_BACKEND_CUDA_MATMUL_QUANTIZE_CUH

#include "backend/cuda/runtime/floats.cuh"

// That of the lane's block of columns or, if `block` is 0, of the whole row.
LS_DEVICE ls_quantizer lane_quantizer(const Eight &x, unsigned block, ls_quantizer row) {
    if (block == 0) return row;
    const uint32_t size = largest_magnitude(x);
    return ls_block_quantizer(block == LS_BLOCK ? quad_max(size) : __reduce_max_sync(ALL_LANES, size));
}

LS_DEVICE uint2 quantize_eight(const Eight &x, ls_quantizer q) {
    const auto two = [&](unsigned i) {
        return __byte_perm(low_code_bits(q, x.at[i]), low_code_bits(q, x.at[i + 1]), 0x40);
    };
    const uint32_t kept = q.multiplier == 0 ? 0 : UINT32_MAX;
    return {__byte_perm(two(0), two(2), 0x5410) & kept, __byte_perm(two(4), two(6), 0x5410) & kept};
}

LS_DEVICE bool is_whole(const int8_t *codes, int64_t left) {
    return left >= PER_LANE && reinterpret_cast<uintptr_t>(codes) % sizeof(uint2) == 0;
}

// Eight codes, of which `left` exist; the rest are zeros.
LS_DEVICE uint2 load_codes(const int8_t *codes, int64_t left) {
    if (is_whole(codes, left)) return *reinterpret_cast<const uint2 *>(codes);
    uint64_t bytes = 0;
    for (int i = 0; i < min(left, int64_t(PER_LANE)); i++) bytes |= uint64_t(uint8_t(codes[i])) << 8 * i;
    return {uint32_t(bytes), uint32_t(bytes >> 32)};
}

LS_DEVICE void save_codes(int8_t *codes, int64_t left, uint2 eight) {
    if (is_whole(codes, left)) {
        *reinterpret_cast<uint2 *>(codes) = eight;
        return;
    }
    const uint64_t bytes = uint64_t(eight.y) << 32 | eight.x;
    for (int i = 0; i < min(left, int64_t(PER_LANE)); i++) codes[i] = int8_t(bytes >> 8 * i);
}

#endif
