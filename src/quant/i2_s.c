/* I2_S: ternary codes 0, 1, 2 for -1, 0, +1, and one f32 scale after the whole tensor.
 * A block is 128 codes in 32 bytes: code e is in byte e % 32, with the first 32 in the highest bits. Blocks run over
 * the flattened tensor, so a row may start inside one. */
#include "quant/i2_s.h"

#include "base/memory.h"
#include "quant/blocks.h"
#include "quant/random.h"
#include "quant/slice.h"

enum { BLOCK_WEIGHTS = 128, BLOCK_BYTES = 32, TRAILER_BYTES = 32 };

/* `block_bytes` is a constant. */
LS_INLINE void unpack_blocks(ls_row out, const ls_tensor *tensor, size_t row, size_t block_bytes) {
    for (size_t column = 0; column < tensor->columns;) {
        const size_t e = row * tensor->columns + column, block_weights = 4 * block_bytes;
        const size_t run = LS_MIN(block_bytes - e % block_bytes, tensor->columns - column);
        const uint8_t *restrict bytes = tensor->data + e / block_weights * block_bytes + e % block_bytes;
        uint8_t *restrict codes = out.codes + column;
        const unsigned shift = 6 - 2 * (unsigned)(e % block_weights / block_bytes);
        for (size_t i = 0; i < run; i++) codes[i] = bytes[i] >> shift & 3;
        column += run;
    }
}

static void unpack(ls_row out, const ls_tensor *tensor, size_t row) { unpack_blocks(out, tensor, row, BLOCK_BYTES); }

static void store(uint8_t *out, ls_row row, size_t columns) {
    for (size_t e = 0; e < columns; e++)
        out[e / BLOCK_WEIGHTS * BLOCK_BYTES + e % BLOCK_BYTES] |= row.codes[e]
                                                                  << (6 - e % BLOCK_WEIGHTS / BLOCK_BYTES * 2);
}

#define I2_S_FORMAT                                                                                                    \
    .name = "i2_s", .block_weights = BLOCK_WEIGHTS, .block_bytes = BLOCK_BYTES, .trailer_bytes = TRAILER_BYTES,        \
    .layout = LS_LAYOUT_TERNARY

const ls_format ls_format_i2_s = {I2_S_FORMAT,      .gguf_type = 36, .gguf_file_type = 40,
                                  .unpack = unpack, .store = store,  .randomize = ls_random_ternary_row};

/* ---- The other packings ---- */

/* An Arm build has blocks of half the size. */
static void unpack_arm(ls_row out, const ls_tensor *tensor, size_t row) {
    unpack_blocks(out, tensor, row, BLOCK_BYTES / 2);
}

/* An x86 build without ACT_PARALLEL has a column of four rows in each byte, the first in the highest bits. */
static void unpack_four_rows(ls_row out, const ls_tensor *tensor, size_t row) {
    ls_read_field(out.codes, tensor->data + row / 4 * tensor->columns, tensor->columns, 6 - 2 * (row % 4), 2);
}

static const ls_format arm = {I2_S_FORMAT, .gguf_type = -1, .unpack = unpack_arm};
static const ls_format four_rows = {I2_S_FORMAT, .gguf_type = -1, .unpack = unpack_four_rows};
static const ls_format *const packings[LS_I2_S_PACKINGS] = {&ls_format_i2_s, &arm, &four_rows};

enum { SAMPLE = 256 /* neurons, and weights of each */, DEVIATIONS = 12 /* from chance, that count as proof */ };

/* The top left corner of a matrix, as -1, 0 and 1. */
static void read_corner(int8_t corner[][SAMPLE], const ls_tensor *t, const ls_format *packing, size_t side,
                        uint8_t *row) {
    for (size_t r = 0; r < side; r++) {
        packing->unpack((ls_row){.codes = row}, t, r);
        for (size_t c = 0; c < side; c++) corner[r][c] = (int8_t)(row[c] - 1);
    }
}

ls_status ls_i2_s_sample(ls_i2_s_evidence *evidence, const ls_tensor *up, const ls_tensor *down, ls_error *err) {
    if (up->format != &ls_format_i2_s || down->format != &ls_format_i2_s || up->rows != down->columns ||
        up->columns != down->rows)
        return LS_OK;
    const size_t side = LS_MIN(LS_MIN(up->rows, up->columns), SAMPLE) / 4 * 4;
    struct {
        int8_t in[SAMPLE][SAMPLE], out[SAMPLE][SAMPLE];
        uint8_t row[];
    } *work = ls_calloc(1, sizeof *work + LS_MAX(up->rows, up->columns));
    ls_slice ups = {0}, downs = {0};
    ls_status status = work ? ls_slice_read(&ups, up, 0, side, NULL, err) : ls_out_of_memory(err);
    if (status == LS_OK) status = ls_slice_read(&downs, down, 0, side, NULL, err);
    for (size_t p = 0; p < LS_I2_S_PACKINGS && status == LS_OK; p++) {
        read_corner(work->in, &ups.tensor, packings[p], side, work->row);
        read_corner(work->out, &downs.tensor, packings[p], side, work->row);
        for (size_t neuron = 0; neuron < side; neuron++) {
            int dot = 0, chance = 0;
            for (size_t i = 0; i < side; i++) {
                const int product = work->in[neuron][i] * work->out[i][neuron];
                dot += product;
                chance += product * product;
            }
            evidence->alignment[p] += chance ? (double)dot * dot / chance : 1;
        }
    }
    evidence->neurons += side;
    ls_free(ups.memory);
    ls_free(downs.memory);
    ls_free(work);
    return status;
}

/* By chance the alignment is chi-squared. Another packing must be far above that, and twice as far as any before it. */
void ls_i2_s_settle(const ls_i2_s_evidence *evidence, ls_tensor *tensor) {
    if (tensor->format != &ls_format_i2_s) return;
    const double chance = (double)evidence->neurons, proof = DEVIATIONS * sqrt(2 * chance);
    size_t best = 0;
    for (size_t p = 1; p < LS_I2_S_PACKINGS; p++)
        if (evidence->alignment[p] - chance > proof + 2 * LS_MAX(evidence->alignment[best] - chance, 0)) best = p;
    if (packings[best] != &four_rows || tensor->rows % 4 == 0) tensor->format = packings[best];
}
