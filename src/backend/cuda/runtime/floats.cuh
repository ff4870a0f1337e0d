// Reading and writing floats of any storage type, at any alignment.
#ifndef LS_BACKEND_CUDA_RUNTIME_FLOATS_CUH
#define LS_BACKEND_CUDA_RUNTIME_FLOATS_CUH

#include "backend/cuda/runtime/common.cuh"

#include <cuda_fp16.h>

constexpr unsigned UNIT = sizeof(uint4); // the widest access

LS_INLINE bool is_aligned(const void *place) { return reinterpret_cast<uintptr_t>(place) % UNIT == 0; }

LS_DEVICE float2 unpack_pair(uint32_t bits, ls_type type) {
    return type == LS_F16 ? __half22float2(*reinterpret_cast<const __half2 *>(&bits))
                          : float2{ls_from_bits(bits << 16), ls_from_bits(bits & 0xFFFF0000)};
}

LS_DEVICE uint32_t pack_pair(float low, float high, ls_type type) {
    uint32_t bits;
    if (type == LS_F16)
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    else
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
}

// Of f32 there are only four.
LS_DEVICE Eight unpack_unit(uint4 unit, ls_type type) {
    if (type == LS_F32)
        return {{ls_from_bits(unit.x), ls_from_bits(unit.y), ls_from_bits(unit.z), ls_from_bits(unit.w)}};
    const float2 a = unpack_pair(unit.x, type), b = unpack_pair(unit.y, type), c = unpack_pair(unit.z, type),
                 d = unpack_pair(unit.w, type);
    return {{a.x, a.y, b.x, b.y, c.x, c.y, d.x, d.y}};
}

// As many of x as make a unit.
LS_DEVICE uint4 pack_unit(const float *x, ls_type type) {
    if (type == LS_F32) return {ls_bits(x[0]), ls_bits(x[1]), ls_bits(x[2]), ls_bits(x[3])};
    return {pack_pair(x[0], x[1], type), pack_pair(x[2], x[3], type), pack_pair(x[4], x[5], type),
            pack_pair(x[6], x[7], type)};
}

LS_DEVICE float get_float(const void *array, ls_type type, size_t i) {
    return type == LS_F32 ? static_cast<const float *>(array)[i]
                          : unpack_pair(static_cast<const uint16_t *>(array)[i], type).x;
}

LS_DEVICE void set_float(void *array, ls_type type, size_t i, float x) {
    if (type == LS_F32)
        static_cast<float *>(array)[i] = x;
    else
        static_cast<uint16_t *>(array)[i] = uint16_t(pack_pair(x, 0, type));
}

// Elements i and i + 1 of n, where i is even.
LS_DEVICE void set_pair(void *array, ls_type type, unsigned i, unsigned n, float2 x) {
    if (type == LS_F32 && i + 1 < n && is_aligned(array)) {
        static_cast<float2 *>(array)[i / 2] = x;
        return;
    }
    if (i < n) set_float(array, type, i, x.x);
    if (i + 1 < n) set_float(array, type, i + 1, x.y);
}

// Columns from `first` on, with zeros from column `end` on.
LS_DEVICE Eight load_eight(ls_rows rows, size_t row, size_t first, size_t end) {
    const void *place = ls_rows_part(rows, row, first, 0).data;
    if (first + PER_LANE <= end && is_aligned(place)) {
        if (rows.type == LS_F32) return load_eight(static_cast<const float *>(place), 0, PER_LANE);
        const uint4 unit = *static_cast<const uint4 *>(place);
        return rows.type == LS_F16 ? unpack_unit(unit, LS_F16) : unpack_unit(unit, LS_BF16);
    }
    Eight x;
    LS_UNROLL
    for (unsigned i = 0; i < PER_LANE; i++) x.at[i] = first + i < end ? get_float(place, rows.type, i) : 0.0F;
    return x;
}

LS_DEVICE void store_eight(ls_rows rows, size_t row, size_t first, size_t end, const Eight &x) {
    void *place = ls_rows_part(rows, row, first, 0).data;
    if (first + PER_LANE <= end && is_aligned(place)) {
        uint4 *units = static_cast<uint4 *>(place);
        units[0] = pack_unit(x.at, rows.type);
        if (rows.type == LS_F32) units[1] = pack_unit(x.at + PER_LANE / 2, LS_F32);
        return;
    }
    LS_UNROLL
    for (unsigned i = 0; i < PER_LANE; i++)
        if (first + i < end) set_float(place, rows.type, i, x.at[i]);
}

#endif
