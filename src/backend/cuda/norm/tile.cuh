// A tile is what a warp holds in registers: 32 floats a lane, placed as lockstep/warp.cuh describes. That is one chunk
// of a row, two rows of up to 512, or four or more of up to 256.
//
// Memory is read and written in aligned units of 16 bytes, wherever a row starts. A lane whose columns straddle two
// units reads both and shifts; on the way out the shift goes through shared memory, and only a run's ends go singly.
#ifndef LS_BACKEND_CUDA_NORM_TILE_CUH
#define LS_BACKEND_CUDA_NORM_TILE_CUH

#include "backend/cuda/runtime/floats.cuh"

#include <type_traits>

constexpr unsigned CACHE_LINE = 128;
constexpr unsigned OCTETS = LS_SUM_CHUNK / LS_SUM_LANES; // runs of eight columns in a lane

// The same value, but the compiler cannot tell. What follows from it is then worked out where it is used, and not kept
// from an earlier operand or round in registers that the tile needs.
LS_DEVICE unsigned opaque(unsigned value) {
    asm volatile("" : "+r"(value));
    return value;
}

// A lane holds a part of ROWS rows.
template <unsigned ROWS> struct Tile {
    static constexpr unsigned STEPS = OCTETS / ROWS, LENGTH = STEPS * PER_LANE;
    using Values = float[ROWS][LENGTH];

    size_t row; // its first
    unsigned chunk;
    unsigned rows, count; // how many rows and columns it has. With no rows, it still starts at one that exists
    unsigned sharing;     // 2 to this power rows lie side by side across the warp

    __device__ __forceinline__ size_t first() const { return size_t(chunk) * LS_SUM_CHUNK; }
    __device__ __forceinline__ unsigned side_bits() const { return STEPS == 1 ? sharing : 0; }
    __device__ __forceinline__ unsigned lanes() const { return WARP >> side_bits(); }
    __device__ __forceinline__ unsigned member(unsigned lane) const { return lane & (lanes() - 1); }

    __device__ __forceinline__ bool is_full() const { return count == lanes() * LENGTH && rows == ROWS << side_bits(); }

    // Within the tile.
    __device__ __forceinline__ unsigned row_of(unsigned octet, unsigned lane) const {
        return (octet / STEPS * WARP + (STEPS == 1 ? lane : 0)) << side_bits() >> 5;
    }
    __device__ __forceinline__ unsigned column_of(unsigned octet, unsigned lane) const {
        return octet % STEPS * LS_SUM_LANES + member(lane) * PER_LANE;
    }

    // Sets the places past the rows' ends, which after a load hold anything, to value(row).
    template <typename Value> __device__ __forceinline__ void pad_each(Values &x, Value value) const {
        if (count == lanes() * LENGTH) return;
        const int left = int(count - column_of(0, opaque(lane_id())));
        LS_UNROLL
        for (int i = 0; i < int(ROWS * LENGTH); i++) {
            const int r = i / int(LENGTH), at = i % int(LENGTH);
            if (at / int(PER_LANE) * LS_SUM_LANES + at % int(PER_LANE) >= left) x[r][at] = value(r);
        }
    }

    __device__ __forceinline__ void pad(Values &x, float value) const {
        pad_each(x, [=](int) { return value; });
    }
};

// Where one of a lane's units lies, and how many bytes of the row are left from there.
struct UnitPlace {
    char *address;
    int left;
};

// An operand's part of a tile, for elements of SIZE bytes.
template <unsigned SIZE, unsigned ROWS> struct Region {
    static constexpr unsigned OCTET_UNITS = SIZE * PER_LANE / UNIT;

    const Tile<ROWS> &tile;
    char *base;
    size_t pitch;

    __device__ __forceinline__ Region(const Tile<ROWS> &tile, const ls_rows &operand)
        : tile(tile), base(static_cast<char *>(operand.data) + (tile.row * operand.stride + tile.first()) * SIZE),
          pitch(operand.stride * SIZE) {}

    __device__ __forceinline__ bool starts_aligned() const {
        return (uintptr_t(base) | (ROWS > 1 ? pitch : 0)) % UNIT == 0;
    }
    __device__ __forceinline__ bool ends_aligned() const { return tile.count * SIZE % UNIT == 0; }

    __device__ __forceinline__ UnitPlace place(unsigned unit, unsigned lane) const {
        const unsigned octet = unit / OCTET_UNITS, row = tile.row_of(octet, lane);
        const unsigned offset = tile.column_of(octet, lane) * SIZE + unit % OCTET_UNITS * UNIT;
        return {base + row * pitch + offset, row < tile.rows ? int(tile.count * SIZE - offset) : 0};
    }

    __device__ __forceinline__ void prefetch_row(unsigned row) const {
        const uintptr_t start = uintptr_t(base + row * pitch) / UNIT * UNIT;
        if (tile.count * SIZE >= UNIT) prefetch(reinterpret_cast<const void *>(start), tile.count * SIZE / UNIT * UNIT);
    }

    // A unit that lies outside the tile reads one inside it, which is cheaper than not reading.
    __device__ __forceinline__ UnitPlace source(unsigned unit, unsigned lane) const {
        const unsigned octet = unit / OCTET_UNITS, row = tile.row_of(octet, lane), bytes = tile.count * SIZE;
        const unsigned offset =
            min(tile.column_of(octet, lane) * SIZE + unit % OCTET_UNITS * UNIT, (bytes - 1) / UNIT * UNIT);
        return {base + (row < tile.rows ? row : 0) * pitch + offset, int(bytes - offset)};
    }
};

// The 16 bytes that start `shift` bytes into two adjacent units.
LS_DEVICE uint4 window(uint4 low, uint4 high, unsigned shift) {
    uint32_t w[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    LS_UNROLL
    for (unsigned i = 0; i < 6; i++) w[i] = shift & 8 ? w[i + 2] : w[i];
    LS_UNROLL
    for (unsigned i = 0; i < 5; i++) w[i] = shift & 4 ? w[i + 1] : w[i];
    const auto word = [&](unsigned i) { return __funnelshift_r(w[i], w[i + 1], shift * 8); };
    return {word(0), word(1), word(2), word(3)};
}

// For a shift that a warp's lanes share: calls use(shift) with its whole words as a constant, which leaves `window`
// with no selecting to do.
template <typename Use> LS_DEVICE void with_shift(unsigned shift, Use use) {
    switch (shift / 4) {
    case 0: return use(shift % 4);
    case 1: return use(shift % 4 | 4);
    case 2: return use(shift % 4 | 8);
    default: return use(shift % 4 | 12);
    }
}

// ---- Loading ----

LS_DEVICE uint4 load_unit(const char *address) { return *reinterpret_cast<const uint4 *>(address); }

LS_DEVICE uint4 load_window(const char *address, unsigned shift) {
    const char *low = address - shift;
    return window(load_unit(low), load_unit(low + UNIT), shift);
}

// Near an operand's end, where a wide load might run off it.
static __device__ __noinline__ uint4 load_carefully(UnitPlace place) {
    if (place.left >= int(2 * UNIT)) return load_window(place.address, uintptr_t(place.address) % UNIT);
    uint32_t words[4] = {};
    LS_UNROLL
    for (int i = 0; i < 8; i++)
        if (2 * i < place.left) words[i / 2] |= reinterpret_cast<const uint16_t *>(place.address)[i] << i % 2 * 16;
    return {words[0], words[1], words[2], words[3]};
}

struct Assign {
    __device__ float operator()(float, float loaded) const { return loaded; }
};
struct Add {
    __device__ float operator()(float x, float loaded) const { return x + loaded; }
};
struct Multiply {
    __device__ float operator()(float x, float loaded) const { return x * loaded; }
};

template <bool FROM_SHARED, ls_type TYPE, unsigned ROWS, typename Combine>
LS_DEVICE void load_typed(float *x, const Tile<ROWS> &tile, const ls_rows &operand, size_t total_rows, Combine combine,
                          unsigned ahead) {
    constexpr unsigned SIZE = ls_type_bytes(TYPE), PER_UNIT = UNIT / SIZE;
    constexpr bool FILLS = std::is_same_v<Combine, Assign>;
    const Region<SIZE, ROWS> region(tile, operand);
    if (ahead) region.prefetch_row(ahead);
    // Beside a tile that is already full, the registers have room for only four loads at a time.
    const auto each_unit = [&](unsigned loads, auto load) {
        const unsigned lane = opaque(lane_id());
        LS_UNROLL
        for (unsigned u = 0; u < OCTETS * PER_LANE / PER_UNIT; u++) {
            if (!FILLS && u && u * loads % 4 == 0) __syncwarp();
            const Eight values = unpack_unit(load(u, lane), TYPE);
            LS_UNROLL
            for (unsigned i = 0; i < PER_UNIT; i++) x[u * PER_UNIT + i] = combine(x[u * PER_UNIT + i], values.at[i]);
        }
    };
    if (FROM_SHARED || (tile.is_full() && region.starts_aligned()))
        return each_unit(1, [&](unsigned u, unsigned lane) { return load_unit(region.place(u, lane).address); });

    // A wide load may run past the tile, but not past the operand.
    const size_t rows_after = total_rows - tile.row - max(tile.rows, 1U);
    const bool followed = rows_after * operand.stride + (operand.width - tile.first() - tile.count) >= 3 * PER_UNIT;
    const auto each_window = [&](auto place_of, auto shift_of) {
        each_unit(2, [&](unsigned u, unsigned lane) {
            const unsigned second = u % region.OCTET_UNITS; // half of an f32 octet, which shares a load with the first
            const char *address = place_of(u - second, lane).address + second * UNIT;
            return load_window(address, shift_of(address));
        });
    };
    if (region.starts_aligned() && (region.ends_aligned() || followed)) {
        each_unit(1, [&](unsigned u, unsigned lane) { return load_unit(region.source(u, lane).address); });
    } else if (!followed) {
        each_unit(1, [&](unsigned u, unsigned lane) { return load_carefully(region.source(u, lane)); });
    } else if (ROWS == 1 && FILLS && tile.is_full()) { // most of a wide row
        with_shift(uintptr_t(region.base) % UNIT, [&](unsigned shift) {
            each_window([&](unsigned u, unsigned lane) { return region.place(u, lane); },
                        [=](const char *) { return shift; });
        });
    } else {
        each_window([&](unsigned u, unsigned lane) { return region.source(u, lane); },
                    [&](const char *address) { return unsigned(uintptr_t(ROWS == 1 ? region.base : address) % UNIT); });
    }
}

// x = combine(x, the operand), which has `total_rows` rows or a stride of 0. If `ahead` is not 0, the same
// columns of the row that much further on are sent for too.
template <bool FROM_SHARED = false, unsigned ROWS, typename Combine>
LS_DEVICE void load_tile(typename Tile<ROWS>::Values &x, const Tile<ROWS> &tile, const ls_rows &operand,
                         size_t total_rows, Combine combine, unsigned ahead = 0) {
    if (operand.type == LS_BF16)
        load_typed<FROM_SHARED, LS_BF16>(x[0], tile, operand, total_rows, combine, ahead);
    else if (operand.type == LS_F16)
        load_typed<FROM_SHARED, LS_F16>(x[0], tile, operand, total_rows, combine, ahead);
    else
        load_typed<FROM_SHARED, LS_F32>(x[0], tile, operand, total_rows, combine, ahead);
}

// ---- Storing ----

// The shared memory that a warp needs to store a tile that is not aligned.
LS_CONSTANT unsigned tile_buffer_units(unsigned size) { return LS_SUM_CHUNK * size / UNIT + 1; }

// As one instruction. Left to itself, the compiler makes a branch of it and moves the work for `unit` inside.
LS_DEVICE void store_if(bool wanted, char *address, uint4 unit) {
    asm volatile(
        "{\n\t.reg .pred wanted;\n\tsetp.ne.u32 wanted, %0, 0;\n\t@wanted st.global.v4.u32 [%1], {%2,%3,%4,%5};\n}" ::
            "r"(unsigned(wanted)),
        "l"(address), "r"(unit.x), "r"(unit.y), "r"(unit.z), "r"(unit.w));
}

// A team of lanes copies a run of up to PASSES * lanes units from an aligned buffer to any place.
template <typename Element, unsigned PASSES, bool WHOLE_WARP>
LS_DEVICE void store_run(char *to, const uint4 *buffer, unsigned bytes, unsigned member, unsigned lanes) {
    const unsigned head = min(bytes, unsigned(-uintptr_t(to) % UNIT)), units = (bytes - head) / UNIT;
    // Turning the lanes round keeps each store to whole cache lines, and leaves the run's two ends to the last.
    const unsigned turn = -uintptr_t(to + head) % CACHE_LINE / UNIT & (lanes - 1);
    const auto store_units = [&](unsigned shift) {
        LS_UNROLL
        for (unsigned pass = 0; pass < PASSES; pass++) {
            const unsigned next = turn + pass * lanes + member,
                           i = pass + 1 < PASSES ? next : next & (PASSES * lanes - 1);
            store_if(i < units, to + head + i * UNIT, window(buffer[i], buffer[i + 1], shift));
        }
    };
    if constexpr (WHOLE_WARP)
        with_shift(head, store_units);
    else
        store_units(head);
#pragma unroll 1
    for (unsigned i = member * sizeof(Element); i < bytes - units * UNIT; i += lanes * sizeof(Element)) {
        const unsigned at = (i < head ? i : i + units * UNIT) / sizeof(Element);
        reinterpret_cast<Element *>(to)[at] = reinterpret_cast<const Element *>(buffer)[at];
    }
}

LS_DEVICE void store_unit(UnitPlace place, uint4 unit, bool surely = false) {
    if (surely)
        *reinterpret_cast<uint4 *>(place.address) = unit;
    else
        store_if(place.left > 0, place.address, unit);
}

// Two lanes trade halves of their f32 octets, so that each store fills whole sectors of 32 bytes.
template <unsigned ROWS>
LS_DEVICE void store_traded(const Region<4, ROWS> &region, unsigned lane, unsigned octet, uint4 low, uint4 high) {
    const unsigned odd = lane % 2;
    const uint4 given = odd ? low : high;
    const auto trade = [](uint32_t word) { return __shfl_xor_sync(ALL_LANES, word, 1); };
    const uint4 taken = {trade(given.x), trade(given.y), trade(given.z), trade(given.w)};
    const auto place = [&](unsigned owner) {
        const UnitPlace first = region.place(2 * octet, owner);
        return UnitPlace{first.address + odd * UNIT, first.left - int(odd * UNIT)};
    };
    store_unit(place(lane - odd), odd ? taken : low);
    store_unit(place(lane | 1), odd ? high : taken);
}

template <bool TO_SHARED, unsigned SIZE, unsigned ROWS>
LS_DEVICE void store_units(const uint4 (&units)[OCTETS * SIZE / 2], const Region<SIZE, ROWS> &region, uint4 *buffer) {
    constexpr unsigned OCTET_UNITS = Region<SIZE, ROWS>::OCTET_UNITS;
    const unsigned lane = opaque(lane_id());
    const Tile<ROWS> &tile = region.tile;
    const auto store_aligned = [&](bool full) {
        LS_UNROLL
        for (unsigned i = 0; i < OCTETS * OCTET_UNITS; i++) {
            if constexpr (TO_SHARED || SIZE == 2)
                store_unit(region.place(i, lane), units[i], full);
            else if (i % 2 == 0)
                store_traded(region, lane, i / 2, units[i], units[i + 1]);
        }
    };
    if (TO_SHARED || (SIZE == 2 && tile.is_full() && region.starts_aligned())) return store_aligned(true);
    if (region.starts_aligned() && region.ends_aligned()) return store_aligned(false);
    __syncwarp();
    LS_UNROLL
    for (unsigned i = 0; i < OCTETS * OCTET_UNITS; i++)
        buffer[(i / OCTET_UNITS * WARP + lane) * OCTET_UNITS + i % OCTET_UNITS] = units[i];
    __syncwarp();
    const unsigned member = tile.member(lane), leader = Tile<ROWS>::STEPS == 1 ? lane - member : 0;
#pragma unroll 1
    for (unsigned octet = 0; octet < OCTETS; octet += Tile<ROWS>::STEPS) {
        const UnitPlace run = region.place(octet * OCTET_UNITS, leader);
        store_run<std::conditional_t<SIZE == 2, uint16_t, uint32_t>, Tile<ROWS>::STEPS * OCTET_UNITS, ROWS == 1>(
            run.address, buffer + (octet * WARP + leader) * OCTET_UNITS, run.left, member, tile.lanes());
    }
}

// `buffer` is the warp's own. It is not used if the operand's rows start and end aligned.
template <bool TO_SHARED = false, unsigned ROWS>
LS_DEVICE void store_tile(const typename Tile<ROWS>::Values &x, const Tile<ROWS> &tile, const ls_rows &operand,
                          uint4 *buffer) {
    const float *flat = x[0];
    if (operand.type == LS_F32) {
        uint4 units[2 * OCTETS];
        LS_UNROLL
        for (unsigned i = 0; i < 2 * OCTETS; i++) units[i] = pack_unit(flat + 4 * i, LS_F32);
        return store_units<TO_SHARED, 4>(units, Region<4, ROWS>(tile, operand), buffer);
    }
    uint4 units[OCTETS];
    const auto pack = [&](ls_type type) {
        LS_UNROLL
        for (unsigned i = 0; i < OCTETS; i++) units[i] = pack_unit(flat + PER_LANE * i, type);
    };
    operand.type == LS_F16 ? pack(LS_F16) : pack(LS_BF16);
    store_units<TO_SHARED, 2>(units, Region<2, ROWS>(tile, operand), buffer);
}

// ---- The C4 order ----

// A block copies its rows to a row-major image in shared memory and back, with adjacent threads on
// adjacent rows, which is how they lie in global memory. Its warps then take their tiles from the image as from any
// other rows.

// Starts a copy to shared memory by way of the first-level cache. The form that bypasses it is several times slower
// when adjacent threads write far apart.
template <typename Quad> LS_DEVICE void copy_scattered(Quad *to, const Quad *from) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(shared_address(to)), "l"(from), "n"(sizeof(Quad))
                 : "memory");
}

struct Image {
    char *bytes;
    size_t row, first;    // where it starts in the operands
    unsigned rows, count; // that exist
    unsigned row_bits;    // it has room for 2 to this power rows...
    unsigned room;        // ...of this many columns

    // The extra unit puts adjacent rows in different banks.
    LS_INLINE unsigned pitch(unsigned room, unsigned size) { return room * size + UNIT; }

    __device__ __forceinline__ ls_rows as_rows(ls_type type) const {
        const unsigned stride = type == LS_F32 ? pitch(room, 4) / 4 : pitch(room, 2) / 2;
        return {bytes, room, stride, type, LS_ROW_MAJOR};
    }

    // The same tile, counted from the image's corner.
    template <unsigned ROWS> __device__ __forceinline__ Tile<ROWS> within(Tile<ROWS> tile) const {
        tile.row = threadIdx.z * ROWS << tile.side_bits();
        tile.chunk = threadIdx.y;
        return tile;
    }

    // If `ahead` is not 0, the rows that much further on are sent for too.
    template <typename Quad, bool OUT>
    __device__ __forceinline__ void copy(const ls_rows &operand, unsigned ahead) const {
        const unsigned threads = WARP * blockDim.y * blockDim.z,
                       thread = opaque((threadIdx.z * blockDim.y + threadIdx.y) * WARP + threadIdx.x);
        Quad *corner = static_cast<Quad *>(operand.data) + first / LS_QUAD * operand.stride + row;
        const bool aligned = uintptr_t(corner) % sizeof(Quad) == 0;
        const unsigned quads = LS_CEIL_DIV(count, LS_QUAD), step = max(threads >> row_bits, 1U);
        const auto each_quad = [&](auto move) {
#pragma unroll 1
            for (unsigned r = thread & ((1U << row_bits) - 1); r < rows; r += threads) {
                Quad *shared = reinterpret_cast<Quad *>(bytes + r * pitch(room, sizeof(Quad) / LS_QUAD));
                Quad *global = corner + (thread >> row_bits) * operand.stride + r;
                const auto next = [&](unsigned quad) {
                    move(OUT ? global : shared + quad, OUT ? shared + quad : global);
                    global += step * operand.stride;
                };
                unsigned quad = thread >> row_bits;
#pragma unroll 1
                for (; aligned && quad + 3 * step < quads; quad += 4 * step) {
                    LS_UNROLL
                    for (unsigned i = 0; i < 4; i++) next(quad + i * step);
                }
#pragma unroll 1
                for (; quad < quads; quad += step) next(quad);
            }
        };
        if (aligned && OUT)
            each_quad([](Quad *to, const Quad *from) { *to = *from; });
        else if (aligned)
            each_quad([=](Quad *to, const Quad *from) {
                copy_scattered(to, from);
                if (ahead) asm volatile("prefetch.global.L2 [%0];" ::"l"(from + ahead));
            });
        else
            each_quad([](Quad *to, const Quad *from) {
#pragma unroll 1
                for (unsigned i = 0; i < sizeof(Quad) / 2; i++)
                    reinterpret_cast<uint16_t *>(to)[i] = reinterpret_cast<const uint16_t *>(from)[i];
            });
    }

    template <bool OUT> __device__ __forceinline__ void copy(const ls_rows &operand, unsigned ahead = 0) const {
        operand.type == LS_F32 ? copy<uint4, OUT>(operand, ahead) : copy<uint2, OUT>(operand, ahead);
    }

    // The whole block calls these together.
    template <unsigned ROWS, typename Combine>
    __device__ __forceinline__ void load(typename Tile<ROWS>::Values &x, const Tile<ROWS> &tile, const ls_rows &operand,
                                         Combine combine, unsigned ahead) const {
        __syncthreads();
        copy<false>(operand, ahead);
        __pipeline_commit();
        __pipeline_wait_prior(0);
        __syncthreads();
        load_tile<true>(x, within(tile), as_rows(operand.type), 0, combine);
    }

    template <unsigned ROWS>
    __device__ __forceinline__ void store(typename Tile<ROWS>::Values &x, const Tile<ROWS> &tile,
                                          const ls_rows &operand) const {
        tile.pad(x, 0);
        __syncthreads();
        store_tile<true>(x, within(tile), as_rows(operand.type), nullptr);
        __syncthreads();
        copy<true>(operand);
    }
};

#endif
