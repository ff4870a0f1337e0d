/* Matmul for every layout, one strip and one span at a time.
 *
 * A lane is an output row and the input is broadcast, so nothing is summed across lanes. The span of weights stays in
 * the first-level cache while all the tokens pass over it, in register tiles of a few panels by a few tokens. */
#include "backend/cpu/simd/simd.h"

#include <stdalign.h>

enum {
    MAX_TILE_TOKENS = 6,
    CACHE_LINE = 64,
    WIDEN_FROM_TOKENS = 12 /* from here on, splitting narrow codes into bytes once beats doing it in each tile */
};

/* One span of a strip. */
typedef struct {
    const uint8_t *blocks; /* of the first panel */
    size_t panel_bytes;
    unsigned count;
    const uint16_t *scales; /* of the first panel, if the layout has them for each span */
    const uint8_t *bytes;   /* the same codes a byte each, as [panel][group][LS_VECTOR_BYTES], if they were widened */
} span_view;

/* Constant at each call, so that a tile compiles to straight code over registers. */
typedef struct {
    ls_layout layout;
    unsigned panels, tokens;
    bool widened;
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

LS_INLINE const uint8_t *block_at(const span_view *w, ls_layout layout, size_t panel, size_t b) {
    return w->blocks + panel * w->panel_bytes + b * ls_block_bytes(layout);
}

/* The processor's own prefetcher does not run far enough ahead to fill the memory bus. This brings the same place in
 * the next strip to the second-level cache, which can have more misses in flight than the first. */
LS_INLINE void prefetch_line(const span_view *w, const uint8_t *place) {
    __builtin_prefetch(place + LS_STRIP_PANELS * w->panel_bytes, 0, 1);
}

LS_INLINE void prefetch(const span_view *w, ls_layout layout, size_t panel, size_t b) {
    LS_UNROLL
    for (unsigned i = 0; i < ls_block_bytes(layout); i += CACHE_LINE)
        prefetch_line(w, block_at(w, layout, panel, b) + i);
}

LS_INLINE void add_to(float *out, ls_vf x) { ls_vf_store(out, LS_LANES, ls_vf_add(ls_vf_load(out, LS_LANES), x)); }

/* ---- Integer codes ---- */

/* Bits [shift, shift + bits) of each byte. */
LS_INLINE ls_vi byte_field(ls_vi bytes, unsigned shift, unsigned bits) {
    if (bits == 8) return bytes;
    return ls_vi_and(ls_vi_right(bytes, (int)shift), ls_vi_splat((int32_t)((1U << bits) - 1) * 0x01010101));
}

LS_INLINE size_t widened_offset(ls_layout layout, size_t panel, size_t b, size_t group) {
    return (panel * LS_SPAN + b * ls_block_columns(layout) + group * LS_GROUP) * LS_PANEL;
}

LS_INLINE void widen(uint8_t *bytes, const span_view *w, ls_layout layout) {
    const unsigned bits = ls_layout_bits(layout), vectors = ls_block_vectors(layout);
    for (unsigned p = 0; p < LS_STRIP_PANELS; p++)
        for (unsigned b = 0; b < w->count; b++) {
            LS_UNROLL
            for (size_t g = 0; g < ls_block_columns(layout) / LS_GROUP; g++) {
                const ls_vi packed = ls_vi_load(block_at(w, layout, p, b) + g % vectors * LS_VECTOR_BYTES);
                ls_vi_store(bytes + widened_offset(layout, p, b, g), byte_field(packed, g / vectors * bits, bits));
            }
        }
}

/* Adds the integer dots of block b to `sums`. Codes wider than the dot instruction takes go through it in planes. */
LS_INLINE void block_dots(ls_vi sums[][MAX_TILE_TOKENS], const span_view *w, size_t b, const ls_code_span *x,
                          tile_shape shape) {
    const ls_layout layout = shape.layout;
    const unsigned bits = ls_layout_bits(layout), vectors = ls_block_vectors(layout);
    const unsigned plane_bits = LS_MIN(bits, LS_DOT_BITS), fields = 8 / bits;
    LS_UNROLL
    for (unsigned plane = 0; plane < bits; plane += plane_bits) {
        /* Loading the block again is cheaper than the spills that come of the compiler keeping it. */
        if (plane) __asm__ volatile("" : : : "memory");
        ls_vi dots[LS_STRIP_PANELS][MAX_TILE_TOKENS], codes[LS_STRIP_PANELS];
        EACH_OUTPUT (p, t) dots[p][t] = ls_dots_begin(sums[p][t]);
        LS_UNROLL
        for (size_t v = 0; v < vectors; v++) {
            LS_UNROLL
            for (unsigned field = 0; field < fields; field++) {
                const size_t group = (size_t)field * vectors + v;
                EACH_PANEL (p) {
                    codes[p] = shape.widened ? ls_vi_load(w->bytes + widened_offset(layout, p, b, group))
                                             : byte_field(ls_vi_load(block_at(w, layout, p, b) + v * LS_VECTOR_BYTES),
                                                          field * bits + plane, plane_bits);
                }
                EACH_TOKEN (t) {
                    const ls_vi inputs = ls_vi_load_splat(x[t].codes + b * ls_block_columns(layout) + group * LS_GROUP);
                    EACH_PANEL (p) dots[p][t] = ls_dots_add(dots[p][t], codes[p], inputs);
                }
            }
        }
        EACH_OUTPUT (p, t) sums[p][t] = ls_dots_end(sums[p][t], dots[p][t], (int)plane);
    }
}

LS_INLINE void block_scaled_tile(float *out, const span_view *w, const ls_code_span *x, tile_shape shape) {
    ls_vf sums[LS_STRIP_PANELS][MAX_TILE_TOKENS];
    EACH_OUTPUT (p, t) sums[p][t] = ls_vf_splat(0);
    for (size_t b = 0; b < w->count; b++) {
        ls_vi dots[LS_STRIP_PANELS][MAX_TILE_TOKENS];
        ls_vf scales[LS_STRIP_PANELS];
        EACH_PANEL (p)
            if (shape.tokens < LS_TILE_TOKENS) prefetch(w, shape.layout, p, b);
        EACH_OUTPUT (p, t) dots[p][t] = ls_vi_load_splat(&x[t].start[b]);
        block_dots(dots, w, b, x, shape);
        EACH_PANEL (p) scales[p] = ls_vf_load_f16(block_at(w, shape.layout, p, b) + ls_block_code_bytes(shape.layout));
        EACH_TOKEN (t) {
            const ls_vf scale = ls_vf_splat(x[t].scale[b]), bias = ls_vf_splat(x[t].bias[b]);
            /* The dots started at LS_MAGIC_BITS, so the inner fma is exactly float(dot) * scale. */
            EACH_PANEL (p)
                sums[p][t] = ls_vf_fma(ls_vf_fma(ls_vf_from_bits(dots[p][t]), scale, bias), scales[p], sums[p][t]);
        }
    }
    EACH_OUTPUT (p, t) add_to(out + t * LS_STRIP + p * LS_PANEL, sums[p][t]);
}

/* Where a row has one scale, `out` holds integers until ternary_finish. */
LS_INLINE void ternary_tile(float *out, const span_view *w, const ls_code_span *x, tile_shape shape) {
    const bool by_span = shape.layout == LS_LAYOUT_TERNARY_SPANS;
    ls_vi sums[LS_STRIP_PANELS][MAX_TILE_TOKENS];
    EACH_OUTPUT (p, t)
        sums[p][t] = by_span ? ls_vi_load_splat(x[t].start) : ls_vi_load(out + t * LS_STRIP + p * LS_PANEL);
    for (size_t b = 0; b < w->count; b++) {
        EACH_PANEL (p)
            if (shape.tokens < LS_TILE_TOKENS) prefetch(w, shape.layout, p, b);
        block_dots(sums, w, b, x, shape);
    }
    EACH_OUTPUT (p, t) {
        float *place = out + t * LS_STRIP + p * LS_PANEL;
        if (by_span) {
            const ls_vf scales = ls_vf_load_f16((const uint8_t *)w->scales + p * w->panel_bytes);
            const ls_vf scaled = ls_vf_mul(ls_vf_from_int(sums[p][t]), ls_vf_splat(x[t].scale[0]));
            add_to(place, ls_vf_fma(scaled, scales, ls_vf_splat(0)));
        } else {
            ls_vi_store(place, sums[p][t]);
        }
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

/* ---- Floats ---- */

LS_INLINE ls_vf float_column(const span_view *w, ls_layout layout, size_t panel, size_t column) {
    const uint8_t *values = block_at(w, layout, panel, 0) + column * LS_PANEL * ls_layout_bits(layout) / 8;
    if (layout == LS_LAYOUT_F16) return ls_vf_load_f16(values);
    return ls_vf_from_bits(layout == LS_LAYOUT_BF16 ? ls_vi_left(ls_vi_load_u16(values), 16) : ls_vi_load(values));
}

/* One token reads the weights once, in order, with all of its chains in registers. */
LS_INLINE void lone_float_tile(float *out, const span_view *w, const ls_float_span *x, tile_shape shape) {
    ls_vf chains[LS_STRIP_PANELS][LS_CHAINS];
    EACH_PANEL (p) chains[p][0] = chains[p][1] = chains[p][2] = chains[p][3] = ls_vf_splat(0);
    for (size_t i = 0; i < (size_t)w->count * LS_BLOCK; i += LS_CHAINS) {
        LS_UNROLL
        for (size_t c = 0; c < LS_CHAINS; c++) {
            const size_t offset = (i + c) * LS_PANEL * ls_layout_bits(shape.layout) / 8;
            EACH_PANEL (p) {
                if (c * LS_PANEL * ls_layout_bits(shape.layout) / 8 % CACHE_LINE == 0)
                    prefetch_line(w, block_at(w, shape.layout, p, 0) + offset);
                chains[p][c] =
                    ls_vf_fma(float_column(w, shape.layout, p, i + c), ls_vf_splat(x->values[i + c]), chains[p][c]);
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
            EACH_PANEL (p) weights[p] = float_column(w, shape.layout, p, i);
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
        for (size_t p = 0; p < LS_STRIP_PANELS; p += shape.panels) {
            float *corner = out + first * LS_STRIP + p * LS_PANEL;
            const span_view part = {block_at(&w, shape.layout, p, 0), w.panel_bytes, w.count,
                                    w.scales + p * w.panel_bytes / sizeof *w.scales,
                                    w.bytes + widened_offset(shape.layout, p, 0, 0)};
            if (ls_layout_is_ternary(shape.layout))
                ternary_tile(corner, &part, x, shape);
            else if (!ls_layout_is_float(shape.layout))
                block_scaled_tile(corner, &part, x, shape);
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
    alignas(CACHE_LINE) uint8_t bytes[LS_STRIP * LS_SPAN];
    const bool floats = ls_layout_is_float(layout);
    const tile_shape full = {layout, LS_TILE_PANELS, floats ? LS_FLOAT_TILE_TOKENS : LS_TILE_TOKENS, false};
    const tile_shape widened = {layout, LS_TILE_PANELS, LS_TILE_TOKENS, true};
    const tile_shape lone = {layout, floats ? LS_TILE_PANELS : LS_LONE_TOKEN_PANELS, 1, false};
    memset(out, 0, tokens * LS_STRIP * sizeof *out);
    for (size_t span = 0; span < ls_matrix_spans(m); span++) {
        const span_view w = {m->data + strip * LS_STRIP_PANELS * m->panel_bytes + span * ls_span_bytes(layout),
                             m->panel_bytes, ls_matrix_span_blocks(m, layout, span),
                             ls_panel_span_scales(m, strip * LS_STRIP_PANELS, span), bytes};
        const uint8_t *x = (const uint8_t *)input + span * tokens * ls_input_span_bytes(layout);
        size_t done = 0;
        if (ls_layout_bits(layout) < 8 && tokens >= WIDEN_FROM_TOKENS) {
            widen(bytes, &w, layout);
            done = run_tiles(out, w, x, done, tokens, widened);
        }
        done = run_tiles(out, w, x, done, tokens, full);
        run_tiles(out, w, x, done, tokens, lone);
    }
    if (ls_layout_is_ternary(layout)) ternary_finish(out, m, strip, input, tokens, layout);
}

#define DEFINE(layout)                                                                                                 \
    static void matmul_##layout(float *out, const ls_matrix *m, size_t strip, const void *input, size_t tokens) {      \
        matmul(out, m, strip, input, tokens, layout);                                                                  \
    }
LS_EACH_LAYOUT(DEFINE)

void LS_ISA(ls_matmul)(float *out, const ls_matrix *weights, size_t strip, const void *input, size_t tokens) {
#define ENTRY(layout) [layout] = matmul_##layout,
    static ls_matmul_fn *const by_layout[LS_LAYOUTS] = {LS_EACH_LAYOUT(ENTRY)};
    by_layout[weights->layout](out, weights, strip, input, tokens);
}
