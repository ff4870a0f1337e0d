/* Matmul for every layout: a strip of 64 rows, in four panels of 16, by up to 128 tokens, a span of 256 columns at a
 * time.
 *
 * A lane is an output row and the input is broadcast, so nothing is summed across lanes. The register tile is
 * LS_TILE_PANELS by LS_TILE_TOKENS vectors of sums, as each vector.h has room for. For a prompt, the span is unpacked
 * to bytes once and stays in the first-level cache while all the tokens pass over it. One token is bound by memory, so
 * its tile is more panels, streamed while they are packed, with prefetches to keep the bus full. */
#include "backend/cpu/simd/simd.h"

#include <stdalign.h>

enum {
    MAX_TILE_TOKENS = 6,
    CACHE_LINE = 64,
    SLICE_COLUMNS = 16,          /* every stretch is a whole number of slices */
    NEAR_BYTES = 1024,           /* how far ahead a near prefetch reads */
    SUBSCALED_NEAR_BYTES = 4096, /* a whole span and more, since its sub-scales lie last and are needed first */
    WIDEN_FROM_TOKENS = 12 /* from here on, splitting even plain codes into bytes once beats doing it in each tile */
};
_Static_assert(WIDEN_FROM_TOKENS - LS_TILE_TOKENS >= 0, "widened codes serve a whole tile at least");

/* A panel's span, with a byte for each code, and its sub-scales as the tile takes them. With LS_MATRIX_DOTS, each two
 * groups are zipped, so that a row has eight adjacent codes. */
typedef struct {
    alignas(CACHE_LINE) uint8_t codes[LS_SPAN / LS_GROUP][LS_VECTOR_BYTES];
    uint8_t subscales[LS_SPAN / 16][LS_VECTOR_BYTES];
} widened_panel;

/* One span of a strip. */
typedef struct {
    const uint8_t *start; /* of the first panel's */
    size_t panel_bytes;
    unsigned count;
    bool prefetch_near;
    const widened_panel *widened; /* likewise, if the tile's shape says so */
} span_view;

/* Constant at each call, so that a tile compiles to straight code over registers. */
typedef struct {
    ls_layout layout;
    unsigned panels, tokens;
    bool widened, prefetches;
} tile_shape;

#define EACH_PANEL(p)                                                                                                  \
    LS_UNROLL                                                                                                          \
    for (unsigned(p) = 0; (p) < shape.panels; (p)++)
#define EACH_TOKEN(t)                                                                                                  \
    LS_UNROLL                                                                                                          \
    for (unsigned(t) = 0; (t) < shape.tokens; (t)++)
#define EACH_OUTPUT(p, t)                                                                                              \
    EACH_PANEL (p)                                                                                                     \
        EACH_TOKEN (t)

/* The end of a loop that must stay one. GCC writes out two turns despite LS_ROLLED, and the tile outgrows the cache of
 * decoded instructions. */
LS_INLINE unsigned hidden(unsigned count) {
    if (count == 2) __asm__("" : "+r"(count));
    return count;
}

LS_INLINE const uint8_t *span_at(const span_view *w, size_t panel) { return w->start + panel * w->panel_bytes; }

LS_INLINE const uint8_t *block_at(const span_view *w, ls_layout layout, size_t panel, size_t b) {
    return span_at(w, panel) + ls_span_header_bytes(layout) + b * ls_block_bytes(layout);
}

/* Zen 5 fills the memory bus from its first-level cache. Other cores need the second, even Zen 4, from which
 * VP2INTERSECT tells it apart in compilers that are older than either. */
LS_INLINE bool prefers_near_prefetch(void) {
#ifdef __AVX512F__
    return __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512vp2intersect");
#else
    return false;
#endif
}

/* The processor's own prefetcher does not run far enough ahead to fill the memory bus. This brings either what soon
 * follows `place` to the first-level cache, or the same bytes of the next strip to the second, which can have more
 * misses in flight. Only calls in the order of their addresses fill the bus: the processor then joins in. */
LS_INLINE void prefetch_bytes(const span_view *w, ls_layout layout, const uint8_t *place, unsigned bytes) {
    const size_t near = ls_subscale_columns(layout) ? SUBSCALED_NEAR_BYTES : NEAR_BYTES;
    place += w->prefetch_near ? near : LS_STRIP_PANELS * w->panel_bytes;
    /* Otherwise a compiler gathers a tile's prefetches in one burst, from addresses that it has had to spill. */
    __asm__ volatile("" : "+r"(place));
    if (!w->prefetch_near) {
        LS_UNROLL
        for (unsigned i = 0; i < bytes; i += CACHE_LINE) __builtin_prefetch(place + i, 0, 1);
    } else if (layout != LS_LAYOUT_Q8) { /* whose own loads come densely enough that more only get in their way */
        LS_UNROLL
        for (unsigned i = 0; i < bytes; i += CACHE_LINE) __builtin_prefetch(place + i, 0, 3);
    }
}

/* From block b of each panel's span. Narrow dots have prefetch_in_step instead. */
LS_INLINE void prefetch(const span_view *w, size_t b, unsigned bytes, tile_shape shape) {
    if (LS_DOTS_ARE_NARROW || !shape.prefetches) return;
    EACH_PANEL (p) prefetch_bytes(w, shape.layout, block_at(w, shape.layout, p, b), bytes);
}

LS_INLINE void prefetch_block(const span_view *w, size_t b, tile_shape shape) {
    prefetch(w, b, ls_block_bytes(shape.layout), shape);
}

LS_INLINE void prefetch_header(const span_view *w, tile_shape shape) {
    if (LS_DOTS_ARE_NARROW || !shape.prefetches || !ls_layout_is_on_grid(shape.layout)) return;
    EACH_PANEL (p) prefetch_bytes(w, shape.layout, span_at(w, p), ls_span_header_bytes(shape.layout));
}

LS_INLINE void add_to(float *out, ls_vf x) { ls_vf_store(out, LS_LANES, ls_vf_add(ls_vf_load(out, LS_LANES), x)); }

/* ls_grid_term, for a span that starts with its scales. */
LS_INLINE ls_vf grid_terms(ls_vf dots, float input_scale, const uint8_t *span) {
    return ls_vf_mul(ls_vf_mul(dots, ls_vf_splat(input_scale)), ls_vf_load((const float *)span, LS_LANES));
}

/* ---- Integer codes ---- */

typedef ls_vi tile_dots[LS_STRIP_PANELS][MAX_TILE_TOKENS];

/* Bits [from, from + bits) of each byte, moved to start at bit `to`. */
LS_INLINE ls_vi byte_field(ls_vi bytes, unsigned from, unsigned bits, unsigned to) {
    if (bits == 8) return bytes;
    const ls_vi moved = from >= to ? ls_vi_right(bytes, (int)(from - to)) : ls_vi_left(bytes, (int)(to - from));
    return ls_vi_and(moved, ls_vi_splat((int32_t)((((1U << bits) - 1) << to) * 0x01010101U)));
}

LS_INLINE ls_vi plane_group(const uint8_t *base, ls_plane plane, unsigned group, unsigned to) {
    return byte_field(ls_vi_load(base + ls_group_place(plane, group)), ls_group_shift(plane, group), plane.bits, to);
}

/* Codes that fill their bytes lose their offset on the way to a dot instruction that takes them as signed. */
LS_INLINE bool loses_offset(ls_layout layout) { return LS_DOTS_ARE_SIGNED && ls_layout_offset(layout) > INT8_MAX; }

/* A group of a block's weights, as bytes that otherwise still have the offset. */
LS_INLINE ls_vi group_codes(const uint8_t *block, ls_layout layout, unsigned group) {
    const uint64_t signs = loses_offset(layout) ? 0x8080808080808080 : 0;
    const ls_vi low = plane_group(block, ls_low_plane(layout), group, 0);
    const ls_plane high = ls_high_plane(layout);
    const ls_vi codes = high.bits ? ls_vi_xor(low, plane_group(block, high, group, ls_low_bits(layout))) : low;
    if (ls_layout_has(layout, LS_CODEBOOK))
        return ls_vi_look_up(ls_codebook(layout, 0) ^ signs, ls_codebook(layout, 1) ^ signs, codes);
    return signs ? ls_vi_xor(codes, ls_vi_splat((int32_t)signs)) : codes;
}

/* Codes that are wider than the dot instruction takes go through it in parts, a nibble at a time. */
LS_INLINE unsigned code_bits(ls_layout layout) {
    if (!ls_layout_has(layout, LS_CODEBOOK)) return ls_layout_bits(layout);
    return ls_layout_offset(layout) <= 16 ? 5 : ls_layout_offset(layout) <= 32 ? 6 : 8; /* levels are under twice it */
}
LS_INLINE unsigned code_parts(ls_layout layout) { return code_bits(layout) <= LS_DOT_BITS ? 1 : 2; }
LS_INLINE unsigned part_bits(ls_layout layout) { return code_bits(layout) / code_parts(layout); }

LS_INLINE ls_vi code_part(ls_vi codes, ls_layout layout, unsigned part) {
    return code_parts(layout) == 1 ? codes : byte_field(codes, part * part_bits(layout), part_bits(layout), 0);
}

/* Of a group of four sub-scales, the even or the odd ones, as the 16-bit halves of each lane. */
LS_INLINE ls_vi subscale_pair(const uint8_t *span, ls_layout layout, ls_term term, unsigned group, unsigned odd) {
    const unsigned place = term * ls_subscale_count(layout) / LS_GROUP + group;
    return ls_vi_signed_bytes(plane_group(span, ls_subscale_plane(layout), place, 0), odd);
}

/* The columns that each of these integer sub-scales serves, or 0. */
LS_INLINE unsigned subscale_columns(ls_layout l) {
    return ls_layout_has(l, LS_CENTRES) ? LS_BLOCK : ls_subscale_columns(l);
}
LS_INLINE unsigned subscale_count(ls_layout l) {
    return ls_layout_has(l, LS_CENTRES) ? LS_SPAN_BLOCKS : ls_subscale_count(l);
}

/* The sub-scales and centres of two blocks, as the halves of each lane; and the sub-scales alone. */
LS_INLINE ls_vi centred_pair(const uint8_t *span, size_t pair) {
    return ls_vi_load(span + LS_GRID_HEADER + pair * LS_VECTOR_BYTES);
}
LS_INLINE ls_vi without_centres(ls_vi pair) {
    return ls_vi_and(pair, ls_vi_splat(((1 << LS_CENTRE_SHIFT) - 1) * 0x00010001));
}

/* Block b's sub-scales on the grid, where there are no centres. Bytes are loaded to the top of their lanes. */
LS_INLINE ls_vf float_subscales(const uint8_t *span, ls_layout layout, size_t b) {
    if (layout == LS_LAYOUT_GRID_FP4) {
        const ls_vi nibbles = ls_vi_and(ls_vi_right(ls_vi_load(span + LS_GRID_HEADER), (int)b * 4), ls_vi_splat(15));
        return ls_vf_from_int(ls_vi_look_up(0x4020100804020100, 0, nibbles));
    }
    const uint8_t *first = span + ls_grid_subscale_place(layout, 0, (unsigned)b);
    return ls_vf_from_int(ls_vi_right_signed(ls_vi_load(first - (LS_GROUP - 1)), 24));
}

/* Sub-scale j of a group, for the scale. */
LS_INLINE ls_vi scale_subscale(const uint8_t *span, ls_layout layout, unsigned group, unsigned j) {
    if (ls_layout_has(layout, LS_CENTRES))
        return ls_dots_subscale(without_centres(centred_pair(span, 2 * group + j / 2)), j % 2);
    return ls_dots_subscale(subscale_pair(span, layout, LS_OF_SCALE, group, j % 2), j / 2);
}

LS_INLINE ls_vi widened_codes(const uint8_t *block, ls_layout layout, unsigned group) {
    if (!LS_MATRIX_DOTS) return group_codes(block, layout, group);
    const ls_vf even = ls_vf_from_bits(group_codes(block, layout, group & ~1U));
    const ls_vf odd = ls_vf_from_bits(group_codes(block, layout, group | 1));
    return ls_vf_bits(group % 2 ? ls_vf_zip_high(even, odd) : ls_vf_zip_low(even, odd));
}

LS_INLINE void widen(widened_panel *out, const span_view *w, ls_layout layout) {
    const unsigned groups = ls_block_columns(layout) / LS_GROUP;
    LS_ROLLED
    for (unsigned p = 0; p < LS_STRIP_PANELS; p++) {
        LS_ROLLED
        for (size_t b = 0; b < w->count; b++) {
            LS_UNROLL
            for (unsigned g = 0; g < groups; g++)
                ls_vi_store(out[p].codes[b * groups + g], widened_codes(block_at(w, layout, p, b), layout, g));
        }
        LS_UNROLL
        for (unsigned j = 0; j < subscale_count(layout); j++)
            ls_vi_store(out[p].subscales[j], scale_subscale(span_at(w, p), layout, j / LS_GROUP, j % LS_GROUP));
        if (!ls_input_has_subscales(layout)) continue;
        LS_UNROLL
        for (unsigned b = 0; b < LS_SPAN_BLOCKS; b++)
            ls_vi_store(out[p].subscales[b], ls_vf_bits(float_subscales(span_at(w, p), layout, b)));
    }
}

/* Some columns of a block. */
typedef struct {
    size_t block, first; /* in widened codes, `first` may lead beyond the block */
    unsigned count;
} stretch;

/* Narrow dots take so many instructions for each line that the bus would fall idle between one block's burst of
 * prefetches and the next. So a stretch stands for its share of the span's bytes, rounded up to whole lines so that
 * none is missed, and its steps fetch those evenly. */
LS_INLINE void prefetch_in_step(const span_view *w, stretch s, unsigned step, unsigned steps, tile_shape shape) {
    const ls_layout layout = shape.layout;
    const unsigned slice_bytes = ls_span_bytes(layout) / (LS_SPAN / SLICE_COLUMNS);
    const unsigned lines = LS_CEIL_DIV(s.count / SLICE_COLUMNS * slice_bytes, CACHE_LINE);
    const unsigned line = LS_CEIL_DIV(step * lines, steps), end_line = LS_CEIL_DIV((step + 1) * lines, steps);
    const size_t slice = s.block * (ls_block_columns(layout) / SLICE_COLUMNS) + s.first / SLICE_COLUMNS;
    const size_t offset = slice * slice_bytes + (size_t)line * CACHE_LINE;
    if (!LS_DOTS_ARE_NARROW || !shape.prefetches || line == end_line) return;
    EACH_PANEL (p) prefetch_bytes(w, layout, span_at(w, p) + offset, (end_line - line) * CACHE_LINE);
}

#if LS_MATRIX_DOTS
_Static_assert(LS_TILE_TOKENS % 2 == 0, "a matrix has two tokens");

/* As add_dots, for widened codes. Here dots[p][t] has half of the rows for both of a pair of tokens. */
LS_INLINE void add_matrix_dots(tile_dots sums, const span_view *w, stretch s, const ls_vi *subscales,
                               const ls_code_span *x, tile_shape shape) {
    const size_t first = s.block * ls_block_columns(shape.layout) + s.first;
    tile_dots dots;
    EACH_OUTPUT (p, t)
        dots[p][t] = subscales ? ls_vi_splat(0) : ls_matrix_dots_join(sums[p][t & ~1U], sums[p][t | 1], t % 2);
    LS_UNROLL
    for (unsigned i = 0; i < s.count; i += 2 * LS_GROUP)
        EACH_OUTPUT (p, t)
            dots[p][t] = ls_matrix_dots_add(dots[p][t], ls_vi_load(w->widened[p].codes[(first + i) / LS_GROUP + t % 2]),
                                            x[t & ~1U].codes + first + i, x[t | 1].codes + first + i);
    EACH_OUTPUT (p, t) {
        const ls_vi own = ls_matrix_dots_split(dots[p][t & ~1U], dots[p][t | 1], t % 2);
        sums[p][t] = subscales ? ls_dots_end_times(sums[p][t], own, subscales[p], 0) : own;
    }
}
#endif

/* Adds the stretch's integer dots to `sums`, each times its panel's sub-scale if there are `subscales`. Each part of
 * the codes goes in runs that the dot instruction's sums have room for. */
LS_INLINE void add_dots(tile_dots sums, const span_view *w, stretch s, const ls_vi *subscales, const ls_code_span *x,
                        tile_shape shape) {
#if LS_MATRIX_DOTS
    if (shape.widened) {
        add_matrix_dots(sums, w, s, subscales, x, shape);
        return;
    }
#endif
    const ls_layout layout = shape.layout;
    const unsigned parts = code_parts(layout), groups = s.count / LS_GROUP;
    const unsigned run = LS_MIN(groups, (unsigned)LS_DOT_ROOM >> part_bits(layout)), runs = groups / run;
    const unsigned vectors = LS_MIN(run, ls_low_plane(layout).vectors), fields = run / vectors;
    const size_t skipped = s.block * (ls_block_columns(layout) / LS_GROUP);
    LS_UNROLL
    for (unsigned pass = 0; pass < parts * runs; pass++) {
        const unsigned part = pass / runs;
        const int shift = (int)(part * part_bits(layout));
        const size_t first = s.first / LS_GROUP + (size_t)(pass % runs) * run;
        /* Loading the block again is cheaper than the spills that come of the compiler keeping it. */
        if (part || (LS_DOTS_ARE_NARROW && subscales)) __asm__ volatile("" : : : "memory");
        tile_dots dots;
        ls_vi codes[LS_STRIP_PANELS];
        LS_UNROLL
        for (unsigned i = 0; i < run; i++) {
            const size_t group = first + (i % fields * vectors + i / fields); /* those of one vector in turn */
            prefetch_in_step(w, s, pass * run + i, parts * groups, shape);
            EACH_PANEL (p) {
                codes[p] = shape.widened ? ls_vi_load(w->widened[p].codes[skipped + group])
                                         : group_codes(block_at(w, layout, p, s.block), layout, (unsigned)group);
                codes[p] = code_part(codes[p], layout, part);
                if (shape.tokens > 1) LS_VI_HOLD(codes[p]);
            }
            EACH_TOKEN (t) {
                const ls_vi inputs = ls_vi_load_splat(x[t].codes + (skipped + group) * LS_GROUP);
                EACH_PANEL (p)
                    dots[p][t] = i ? ls_dots_add(dots[p][t], codes[p], inputs)
                                   : ls_dots_begin(subscales ? ls_vi_splat(0) : sums[p][t], shift, codes[p], inputs);
            }
        }
        EACH_OUTPUT (p, t)
            sums[p][t] = subscales ? ls_dots_end_times(sums[p][t], dots[p][t], subscales[p], shift)
                                   : ls_dots_end(sums[p][t], dots[p][t], shift);
    }
}

/* The scales or the minima of a block or a span. */
LS_INLINE ls_vf unit_scales(const uint8_t *unit, ls_layout layout, ls_term term) {
    const uint8_t *scales = unit + ls_unit_code_bytes(layout) + (size_t)term * LS_HALVES_BYTES;
    if (ls_layout_has(layout, LS_EIGHTHS)) return ls_vf_mul(ls_vf_load_f16(scales), ls_vf_splat(ls_scale_unit(layout)));
    return ls_layout_has(layout, LS_POWERS) ? ls_vf_from_bits(ls_vi_left(ls_vi_load_u8(scales), 23))
                                            : ls_vf_load_f16(scales);
}

LS_INLINE ls_vi block_start(const ls_code_span *x, size_t i, ls_layout layout) {
    const bool offset = !ls_layout_has(layout, LS_MINIMA) && !loses_offset(layout);
    return offset ? ls_vi_load_splat(&x->start[i]) : ls_vi_splat(LS_MAGIC_BITS);
}

LS_INLINE ls_vf block_scales(const span_view *w, size_t panel, size_t b, tile_shape shape) {
    if (!ls_layout_is_on_grid(shape.layout))
        return unit_scales(block_at(w, shape.layout, panel, b), shape.layout, LS_OF_SCALE);
    return shape.widened ? ls_vf_from_bits(ls_vi_load(w->widened[panel].subscales[b]))
                         : float_subscales(span_at(w, panel), shape.layout, b);
}

/* On the grid both scales of a block are its sub-scales, and no step rounds until the span's end. */
LS_INLINE void block_scaled_tile(float *out, const span_view *w, const ls_code_span *x, tile_shape shape) {
    const ls_layout layout = shape.layout;
    const bool minima = ls_layout_has(layout, LS_MINIMA);
    ls_vf sums[LS_STRIP_PANELS][MAX_TILE_TOKENS], scales[LS_STRIP_PANELS];
    EACH_OUTPUT (p, t) sums[p][t] = ls_vf_splat(0);
    prefetch_header(w, shape);
    LS_ROLLED
    for (size_t b = 0; b < w->count; b++) {
        prefetch_block(w, b, shape);
        LS_UNROLL
        for (unsigned first = 0; first < ls_block_columns(layout); first += LS_BLOCK) {
            const size_t i = (b * ls_block_columns(layout) + first) / LS_BLOCK;
            tile_dots dots;
            EACH_OUTPUT (p, t) dots[p][t] = LS_DOTS_ARE_NARROW ? ls_vi_splat(0) : block_start(x + t, i, layout);
            add_dots(dots, w, (stretch){b, first, LS_BLOCK}, NULL, x, shape);
            EACH_PANEL (p) scales[p] = block_scales(w, p, b, shape);
            EACH_TOKEN (t) {
                const ls_vf scale = ls_vf_splat(x[t].scale[i]), bias = ls_vf_splat(x[t].bias[i]);
                /* The dots started at LS_MAGIC_BITS, so the inner fma is exactly float(dot) * scale. */
                EACH_PANEL (p) {
                    if (LS_DOTS_ARE_NARROW) dots[p][t] = ls_vi_add(dots[p][t], block_start(x + t, i, layout));
                    sums[p][t] = ls_vf_fma(ls_vf_fma(ls_vf_from_bits(dots[p][t]), scale, bias), scales[p], sums[p][t]);
                    if (minima)
                        sums[p][t] =
                            ls_vf_fma(ls_vf_splat(x[t].total[i]),
                                      unit_scales(block_at(w, layout, p, b), layout, LS_OF_MINIMUM), sums[p][t]);
                }
            }
        }
    }
    EACH_OUTPUT (p, t)
        add_to(out + t * LS_STRIP + p * LS_PANEL,
               ls_layout_is_on_grid(layout) ? grid_terms(sums[p][t], x[t].span_scale, span_at(w, p)) : sums[p][t]);
}

/* sum + the span's integers, in the units of its scale or its minimum. */
LS_INLINE ls_vf add_span_term(ls_vf sum, ls_vi dots, const ls_code_span *x, const uint8_t *span, ls_layout layout,
                              ls_term term) {
    return ls_vf_fma(ls_vf_mul(ls_vf_from_int(dots), ls_vf_splat(x->scale[0])), unit_scales(span, layout, term), sum);
}

/* Adds the dots of a span, each stretch times its sub-scale. Packed codes need constant shifts, so there the loop is
 * unrolled over a group of sub-scales. */
LS_INLINE void add_subscaled_dots(tile_dots dots, const span_view *w, const ls_code_span *x, tile_shape shape) {
    const ls_layout layout = shape.layout;
    const unsigned columns = subscale_columns(layout), block = ls_block_columns(layout), count = subscale_count(layout);
    const unsigned groups = count / LS_GROUP, group_blocks = LS_GROUP * columns / block;
    ls_vi subscales[LS_STRIP_PANELS];
    if (shape.widened) {
        LS_ROLLED
        for (size_t j = 0; j < count; j++) {
            EACH_PANEL (p) subscales[p] = ls_vi_load(w->widened[p].subscales[j]);
            add_dots(dots, w, (stretch){0, j * columns, columns}, subscales, x, shape);
        }
        return;
    }
    LS_ROLLED
    for (size_t group = 0; group < hidden(groups); group++) {
        LS_UNROLL
        for (unsigned j = 0; j < LS_GROUP; j++) {
            const stretch s = {group * group_blocks + j * columns / block, j * columns % block, columns};
            if (s.first == 0) prefetch_block(w, s.block, shape);
            EACH_PANEL (p) subscales[p] = scale_subscale(span_at(w, p), layout, (unsigned)group, j);
            add_dots(dots, w, s, subscales, x, shape);
        }
    }
    if (!ls_layout_is_on_grid(layout))
        prefetch(w, ls_span_blocks(layout), ls_span_bytes(layout) - ls_subscale_plane(layout).start, shape);
}

LS_INLINE void subscaled_tile(float *out, const span_view *w, const ls_code_span *x, tile_shape shape) {
    const ls_layout layout = shape.layout;
    const unsigned groups = ls_subscale_count(layout) / LS_GROUP;
    const ls_term summed = ls_layout_has(layout, LS_MINIMA) ? LS_OF_MINIMUM : LS_OF_SCALE;
    tile_dots dots, bases;
    ls_vi subscales[LS_STRIP_PANELS];
    EACH_OUTPUT (p, t) dots[p][t] = bases[p][t] = ls_vi_splat(0);
    add_subscaled_dots(dots, w, x, shape);
    /* The sums of the inputs, times the sub-scales: that is the minima's share, or else what the offset has added. */
    LS_ROLLED
    for (unsigned group = 0; group < groups; group++) {
        LS_UNROLL
        for (unsigned odd = 0; odd < 2; odd++) {
            EACH_PANEL (p) subscales[p] = subscale_pair(span_at(w, p), layout, summed, group, odd);
            EACH_OUTPUT (p, t)
                bases[p][t] = ls_dot_i16(bases[p][t], subscales[p], ls_vi_load_splat(x[t].sums[group][odd]));
        }
    }
    EACH_OUTPUT (p, t) {
        const uint8_t *span = span_at(w, p);
        if (summed == LS_OF_SCALE && !loses_offset(layout))
            dots[p][t] =
                ls_vi_sub(dots[p][t], ls_vi_left(bases[p][t], __builtin_ctz((unsigned)ls_layout_offset(layout))));
        ls_vf sum = add_span_term(ls_vf_splat(0), dots[p][t], x + t, span, layout, LS_OF_SCALE);
        if (summed == LS_OF_MINIMUM) sum = add_span_term(sum, bases[p][t], x + t, span, layout, LS_OF_MINIMUM);
        add_to(out + t * LS_STRIP + p * LS_PANEL, sum);
    }
}

/* Codes keep their offset, which is 8 of the centres' units, so that comes off the centres. */
LS_INLINE void centred_tile(float *out, const span_view *w, const ls_code_span *x, tile_shape shape) {
    tile_dots dots;
    EACH_OUTPUT (p, t) dots[p][t] = ls_vi_splat(0);
    prefetch_header(w, shape);
    LS_ROLLED
    for (size_t pair = 0; pair < LS_SPAN_BLOCKS / 2; pair++)
        EACH_PANEL (p) {
            const ls_vi both = centred_pair(span_at(w, p), pair);
            const ls_vi bases =
                ls_vi_sub_i16(ls_vi_right_signed_i16(both, LS_CENTRE_SHIFT), ls_vi_left(without_centres(both), 3));
            EACH_TOKEN (t) dots[p][t] = ls_dot_i16(dots[p][t], bases, ls_vi_load_splat(x[t].block_sums + 2 * pair));
        }
    add_subscaled_dots(dots, w, x, shape);
    EACH_OUTPUT (p, t)
        add_to(out + t * LS_STRIP + p * LS_PANEL, grid_terms(ls_vf_from_int(dots[p][t]), x[t].scale[0], span_at(w, p)));
}

/* Where a row has one scale, `out` holds integers until ternary_finish. */
LS_INLINE void ternary_tile(float *out, const span_view *w, const ls_code_span *x, tile_shape shape) {
    const bool by_span = shape.layout == LS_LAYOUT_TERNARY_SPANS;
    tile_dots sums;
    EACH_OUTPUT (p, t)
        sums[p][t] = by_span ? ls_vi_load_splat(x[t].start) : ls_vi_load(out + t * LS_STRIP + p * LS_PANEL);
    LS_ROLLED
    for (size_t b = 0; b < w->count; b++) {
        prefetch_block(w, b, shape);
        add_dots(sums, w, (stretch){b, 0, ls_block_columns(shape.layout)}, NULL, x, shape);
    }
    if (by_span) prefetch(w, ls_span_blocks(shape.layout), LS_HALVES_BYTES, shape);
    EACH_OUTPUT (p, t) {
        float *place = out + t * LS_STRIP + p * LS_PANEL;
        if (by_span)
            add_to(place, add_span_term(ls_vf_splat(0), sums[p][t], x + t, span_at(w, p), shape.layout, LS_OF_SCALE));
        else
            ls_vi_store(place, sums[p][t]);
    }
}

LS_INLINE void ternary_finish(float *out, const ls_matrix *m, size_t strip, const ls_code_span *x, size_t tokens,
                              ls_layout layout) {
    for (size_t t = 0; t < tokens; t++) {
        for (size_t p = 0; p < LS_STRIP_PANELS; p++, out += LS_PANEL) {
            ls_vf scales = ls_vf_load(ls_panel_row_scales(m, strip * LS_STRIP_PANELS + p), LS_LANES);
            ls_vf sums = ls_vf_load(out, LS_LANES);
            if (layout == LS_LAYOUT_TERNARY) {
                sums = ls_vf_from_int(ls_vi_add(ls_vf_bits(sums), ls_vi_splat(x[t].start[0])));
                scales = ls_vf_mul(scales, ls_vf_splat(x[t].scale[0]));
            }
            ls_vf_store(out, LS_LANES, ls_vf_mul(sums, scales));
        }
    }
}

/* ---- The grid: 16-bit dots, of two columns at a time ---- */

LS_INLINE void grid_tile(float *out, const span_view *w, const ls_grid_span *x, tile_shape shape) {
    ls_vi dots[LS_STRIP_PANELS][MAX_TILE_TOKENS], weights[LS_STRIP_PANELS];
    EACH_OUTPUT (p, t) dots[p][t] = ls_vi_splat(0);
    if (shape.prefetches)
        EACH_PANEL (p) prefetch_bytes(w, shape.layout, span_at(w, p), LS_GRID_HEADER);
#pragma GCC unroll 2
    for (size_t pair = 0; pair < (size_t)w->count * LS_GRID_BLOCK / 2; pair++) {
        EACH_PANEL (p) {
            const uint8_t *codes = span_at(w, p) + LS_GRID_HEADER + pair * LS_VECTOR_BYTES;
            if (shape.prefetches) prefetch_bytes(w, shape.layout, codes, LS_VECTOR_BYTES);
            weights[p] = ls_vi_load(codes);
        }
        EACH_TOKEN (t) {
            const ls_vi inputs = ls_vi_load_splat(x[t].codes + 2 * pair);
            EACH_PANEL (p) dots[p][t] = ls_dot_i16(dots[p][t], weights[p], inputs);
        }
    }
    EACH_OUTPUT (p, t)
        add_to(out + t * LS_STRIP + p * LS_PANEL, grid_terms(ls_vf_from_int(dots[p][t]), x[t].scale, span_at(w, p)));
}

/* ---- F32 ---- */

LS_INLINE const uint8_t *float_place(const span_view *w, size_t panel, size_t column) {
    return span_at(w, panel) + column * LS_VECTOR_BYTES;
}

LS_INLINE ls_vf float_column(const span_view *w, size_t panel, size_t column) {
    return ls_vf_from_bits(ls_vi_load(float_place(w, panel, column)));
}

/* One token reads the weights once, in order, with all of its chains side by side. */
LS_INLINE void lone_float_tile(float *out, const span_view *w, const ls_float_span *x, tile_shape shape) {
    ls_vf chains[LS_STRIP_PANELS][LS_CHAINS];
    EACH_PANEL (p) chains[p][0] = chains[p][1] = chains[p][2] = chains[p][3] = ls_vf_splat(0);
    for (size_t i = 0; i < (size_t)w->count * LS_BLOCK; i += LS_CHAINS) {
        LS_UNROLL
        for (size_t c = 0; c < LS_CHAINS; c++) {
            EACH_PANEL (p) {
                prefetch_bytes(w, shape.layout, float_place(w, p, i + c), CACHE_LINE);
                chains[p][c] = ls_vf_fma(float_column(w, p, i + c), ls_vf_splat(x->values[i + c]), chains[p][c]);
            }
        }
    }
    EACH_PANEL (p)
        add_to(out + p * LS_PANEL,
               ls_vf_add(ls_vf_add(ls_vf_add(chains[p][0], chains[p][1]), chains[p][2]), chains[p][3]));
}

/* Many tokens take one chain after another, which leaves the registers to the tile. */
LS_INLINE void float_tile(float *out, const span_view *w, const ls_float_span *x, tile_shape shape) {
    ls_vf sums[LS_STRIP_PANELS][MAX_TILE_TOKENS];
    EACH_OUTPUT (p, t) sums[p][t] = ls_vf_splat(-0.0F); /* -0 + x is x, for every x */
    for (size_t c = 0; c < LS_CHAINS; c++) {
        ls_vf chains[LS_STRIP_PANELS][MAX_TILE_TOKENS], weights[LS_STRIP_PANELS];
        EACH_OUTPUT (p, t) chains[p][t] = ls_vf_splat(0);
        for (size_t i = c; i < (size_t)w->count * LS_BLOCK; i += LS_CHAINS) {
            EACH_PANEL (p) weights[p] = float_column(w, p, i);
            EACH_TOKEN (t)
                EACH_PANEL (p) chains[p][t] = ls_vf_fma(weights[p], ls_vf_splat(x[t].values[i]), chains[p][t]);
        }
        EACH_OUTPUT (p, t) sums[p][t] = ls_vf_add(sums[p][t], chains[p][t]);
    }
    EACH_OUTPUT (p, t) add_to(out + t * LS_STRIP + p * LS_PANEL, sums[p][t]);
}

/* ---- The loops around the tiles ---- */

/* Runs as many tiles of this shape as fit in tokens [first, end), and returns the first token that is left. */
LS_INLINE size_t run_tiles(float *out, span_view w, const uint8_t *input, size_t first, size_t end, tile_shape shape) {
    for (; first + shape.tokens <= end; first += shape.tokens) {
        const void *x = input + first * ls_input_span_bytes(shape.layout);
        LS_ROLLED
        for (size_t turn = 0, p = 0; turn < hidden(LS_STRIP_PANELS / shape.panels); turn++, p += shape.panels) {
            float *corner = out + first * LS_STRIP + p * LS_PANEL;
            const span_view part = {span_at(&w, p), w.panel_bytes, w.count, w.prefetch_near, w.widened + p};
            if (ls_layout_is_ternary(shape.layout))
                ternary_tile(corner, &part, x, shape);
            else if (ls_layout_has(shape.layout, LS_CENTRES))
                centred_tile(corner, &part, x, shape);
            else if (ls_subscale_columns(shape.layout))
                subscaled_tile(corner, &part, x, shape);
            else if (!ls_layout_is_float(shape.layout))
                block_scaled_tile(corner, &part, x, shape);
            else if (shape.layout == LS_LAYOUT_GRID)
                grid_tile(corner, &part, x, shape);
            else if (shape.tokens == 1)
                lone_float_tile(corner, &part, x, shape);
            else
                float_tile(corner, &part, x, shape);
        }
    }
    return first;
}

LS_INLINE void matmul(float *out, const ls_matrix *m, size_t strip, const void *input, size_t tokens,
                      ls_layout layout) {
    widened_panel panels[LS_STRIP_PANELS];
    const bool floats = layout == LS_LAYOUT_F32, grid = layout == LS_LAYOUT_GRID;
    const bool plain = floats || ls_layout_is_ternary(layout) || layout == LS_LAYOUT_Q4 ||
                       layout == LS_LAYOUT_GRID_Q4 || layout == LS_LAYOUT_Q8;
    /* A full tile gains only from prefetches that come in step. Of widened or grid tiles, only the first makes them. */
    const tile_shape full = {layout, LS_TILE_PANELS, floats ? LS_FLOAT_TILE_TOKENS : LS_TILE_TOKENS,
                             .prefetches = LS_DOTS_ARE_NARROW};
    const tile_shape leading = {layout, LS_TILE_PANELS, LS_TILE_TOKENS, .widened = !grid, .prefetches = true};
    const tile_shape following = {layout, LS_TILE_PANELS, LS_TILE_TOKENS, .widened = !grid};
    /* More panels are more streams from memory, but these layouts have too much to keep in registers for each. */
    const bool crowded = subscale_columns(layout) && (code_bits(layout) % 2 || code_parts(layout) > 1);
    const tile_shape lone = {layout, crowded ? LS_TILE_PANELS : LS_LONE_TOKEN_PANELS, 1, .prefetches = true};
    memset(out, 0, tokens * LS_STRIP * sizeof *out);
    for (size_t span = 0; span < ls_matrix_spans(m); span++) {
        const span_view w = {ls_matrix_span(m, layout, strip * LS_STRIP_PANELS, span), m->panel_bytes,
                             ls_matrix_span_blocks(m, layout, span), prefers_near_prefetch(), panels};
        const uint8_t *x = (const uint8_t *)input + span * tokens * ls_input_span_bytes(layout);
        size_t done = 0;
        if (ls_layout_bits(layout) < 8 + LS_MATRIX_DOTS && tokens >= (plain ? WIDEN_FROM_TOKENS : LS_TILE_TOKENS)) {
            widen(panels, &w, layout);
            if (LS_DOTS_ARE_NARROW) done = run_tiles(out, w, x, done, LS_TILE_TOKENS, leading);
            done = run_tiles(out, w, x, done, tokens, following);
        } else if (grid) {
            done = run_tiles(out, w, x, done, LS_MIN(tokens, LS_TILE_TOKENS), leading);
            done = run_tiles(out, w, x, done, tokens, following);
        } else if (plain) {
            done = run_tiles(out, w, x, done, tokens, full);
        }
        run_tiles(out, w, x, done, tokens, lone);
    }
    if (ls_layout_is_ternary(layout)) ternary_finish(out, m, strip, input, tokens, layout);
}

#define DEFINE(layout)                                                                                                 \
    __attribute__((noinline)) static void matmul_##layout(float *out, const ls_matrix *m, size_t strip,                \
                                                          const void *input, size_t tokens) {                          \
        matmul(out, m, strip, input, tokens, layout);                                                                  \
    }
LS_EACH_LAYOUT(DEFINE)

void LS_ISA(ls_matmul)(float *out, const ls_matrix *weights, size_t strip, const void *input, size_t tokens) {
    assert(tokens <= LS_CPU_TOKEN_GROUP && strip < ls_matrix_strips(weights));
    switch (weights->layout) {
    default: break; /* the others are only ever looked up */
#define CASE(layout)                                                                                                   \
    case layout: matmul_##layout(out, weights, strip, input, tokens); break;
        LS_EACH_LAYOUT(CASE)
    }
}
