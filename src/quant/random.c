#include "quant/random.h"

#include "base/memory.h"

static float codebook_mean_square(ls_layout l) {
    const unsigned count = 1U << ls_layout_bits(l);
    int squares = 0;
    for (unsigned code = 0; code < count; code++) squares += ls_code_level(l, code) * ls_code_level(l, code);
    return (float)squares / (float)count;
}

/* Of the integers from -reach to reach, in steps of one. */
static float mean_square(float reach) { return reach * (reach + 1) / 3; }

/* Returns their mean square. Those of a minimum are near those of the scale, which keeps the weights centred. */
static float random_subscales(int8_t *subscales, ls_layout l, size_t spans, uint64_t seed) {
    enum { TOP = 15 };
    const size_t count = ls_subscale_count(l);
    const bool minima = ls_layout_has(l, LS_MINIMA);
    if (!count) return 1;
    for (size_t s = 0; s < spans; s++, subscales += ls_span_subscales(l))
        for (size_t j = 0; j < count; j++) {
            const uint64_t bits = ls_random(seed, s * count + j);
            subscales[j] = (int8_t)(minima ? (int)(bits % (TOP + 1)) : (int)(bits % (2 * TOP + 1)) - TOP);
            if (minima) subscales[count + j] = (int8_t)(subscales[j] ^ (int)(bits >> 63));
        }
    return minima ? TOP * (2 * TOP + 1) / 6.0F : mean_square(TOP);
}

void ls_random_row(ls_row out, const ls_tensor *tensor, uint64_t seed) {
    const ls_layout l = tensor->format->layout;
    const bool minima = ls_layout_has(l, LS_MINIMA), codebook = ls_layout_has(l, LS_CODEBOOK);
    const unsigned levels = (1U << ls_layout_bits(l)) - !(minima || codebook);
    const size_t units = LS_CEIL_DIV(tensor->columns, ls_unit_columns(l));
    const float centre = (float)(levels - 1) / 2;
    ls_random_codes(out.codes, tensor->columns, seed,
                    minima || codebook ? 0 : (unsigned)ls_layout_offset(l) - levels / 2, levels);
    const float squares = (codebook ? codebook_mean_square(l) : mean_square(centre)) *
                          random_subscales(out.subscales, l, units, seed + 1);
    ls_random_scales(out.scales, units, seed, tensor->deviation / sqrtf(squares) / ls_scale_unit(l));
    for (size_t i = 0; i < units; i++) {
        out.scales[i] ^= (uint16_t)(ls_random(seed + 2, i) & 0x8000);
        out.minima[i] = ls_f32_to_f16(-centre * ls_f16_to_f32(out.scales[i]));
    }
}

void ls_random_ternary_row(ls_row out, const ls_tensor *tensor, uint64_t seed) {
    ls_random_codes(out.codes, tensor->columns, seed, 0, 3);
    ls_random_scales(out.scales, LS_CEIL_DIV(tensor->columns, LS_SPAN), seed, 1);
}
