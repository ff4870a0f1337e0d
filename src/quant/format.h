/* Weight formats as files store them. Each is one descriptor in this folder and one entry in LS_EACH_FORMAT. */
#ifndef LS_QUANT_FORMAT_H
#define LS_QUANT_FORMAT_H

#include "base/disk.h"
#include "base/error.h"
#include "quant/weight.h"

typedef struct ls_format ls_format;
typedef struct ls_module ls_module;

/* From index `first` on come heads of `size`. The file has those of each of `groups` together, and they belong in
 * turns: the first of every group, and then the second. With no size, nothing moves. */
typedef struct {
    size_t first, size, groups;
} ls_grouped_heads;

/* A matrix, or with one row a vector, in its file format. */
typedef struct {
    const char *name;
    const ls_format *format;
    size_t rows, columns;
    const uint8_t *data;     /* if it is in memory, at any alignment */
    float scale;             /* the ternary formats: weight = code * scale */
    const float *row_scales; /* if not NULL, in place of that */
    /* Rows 2i and 2i + 1 of each head of this many rows belong at i and i + half, as in Q and K of a GGUF llama.
     * 0: the rows are in order. For a vector, the same of its values. */
    size_t interleaved_head;
    ls_grouped_heads grouped_rows, grouped_columns; /* see ls_stored_column */
    size_t stack;                                   /* the rows are those of this many matrices; 0 for one */
    const uint8_t *exponents;                       /* of ls_format_mxfp4_apart */
    const ls_module *modules;                       /* unless NULL, where each matrix lies (module.h)... */
    size_t module_row;                              /* ...from this row of its module on */
    unsigned twin;   /* 1 or 2: its values, or in a block format its rows, take turns with another tensor's */
    bool transposed; /* floats only: the file has each matrix's columns one after another */
    bool rotated;    /* each row has had its columns' signs and then a Hadamard transform, as its input must too */
    bool less_one;   /* float vectors only: the file has 1 less than each value... */
    bool logarithm;  /* ...or the logarithm of minus each */
    ls_disk_place stored, stored_exponents; /* if it is in a file. Only a slice of it has `data`... */
    size_t first_row;                       /* ...which starts at this row */
    uint64_t seed;                          /* if it is in neither, its weights are random: this names them... */
    float mean, deviation;                  /* ...and gives their spread. Only the float formats take a mean */
} ls_tensor;

/* One row in the terms of its compute layout. */
typedef struct {
    uint8_t *codes; /* a byte for each weight; in the float layouts, the values themselves */
    /* These are there for every layout of codes, whether or not it uses them. */
    uint16_t *scales, *minima; /* see ls_scale_value; one for each block or span */
    int8_t *subscales;         /* ls_span_subscales for each span */
} ls_row;

struct ls_format {
    const char *name;
    int32_t gguf_type;                   /* -1 if GGUF has no such type */
    uint32_t block_weights, block_bytes; /* a tensor is a whole number of blocks... */
    uint32_t trailer_bytes;              /* ...and then these, which begin with its f32 scale */
    ls_layout layout;                    /* holds every value of this format exactly, but for NVFP4's least scales */
    ls_layout multiplied;                /* unless 0, what its layers' matrices get in place of ls_multiplied_layout */
    const ls_format *usual_quant; /* unless NULL, what these floats are converted to if nothing else is asked for */
    void (*unpack)(ls_row out, const ls_tensor *tensor, size_t row);
    /* Rounds floats, padded with zeros to whole blocks, to this format. NULL if that makes no sense. */
    void (*quantize)(ls_row out, const float *values, size_t count);
    /* The reverse of `unpack`, for a row of whole blocks, into zeroed bytes. NULL if Lockstep writes no such files. */
    void (*store)(uint8_t *out, ls_row row, size_t columns);
    /* Randomizes a row of a seeded tensor. */
    void (*randomize)(ls_row out, const ls_tensor *tensor, uint64_t row_seed);
    uint32_t gguf_file_type; /* general.file_type of a file that is mostly of this, if Lockstep writes such */
};

/* The formats that users name and GGUF files hold. */
/* clang-format off */
#define LS_EACH_FORMAT(X)                                                                                              \
    X(f32) X(f16) X(bf16) X(q8_0) X(q4_0) X(i2_s) X(tq2_0) X(tq1_0) X(q2_0) X(q4_1) X(q5_0) X(q5_1)                     \
    X(q2_k) X(q3_k) X(q4_k) X(q5_k) X(q6_k) X(iq4_nl) X(iq4_xs) X(mxfp4)                                               \
    X(iq1_s) X(iq1_m) X(iq2_xxs) X(iq2_xs) X(iq2_s) X(iq3_xxs) X(iq3_s) X(nvfp4) X(q1_0) X(pq2_0) X(ptq1_0)
/* clang-format on */
#define LS_DECLARE_FORMAT(name) extern const ls_format ls_format_##name;
LS_EACH_FORMAT(LS_DECLARE_FORMAT)

/* The ternary forms of safetensors: four rows to a byte, and master weights that are rounded as they are read.
 * Both count `rows` as the logical matrix does. */
extern const ls_format ls_format_ternary_rows;
extern const ls_format ls_format_ternary_f32, ls_format_ternary_f16, ls_format_ternary_bf16;

/* MXFP4 as safetensors has it, with the codes in one tensor and the exponents in another. */
extern const ls_format ls_format_mxfp4_apart;

LS_INLINE ls_layout ls_format_multiplied(const ls_format *f) {
    return f->multiplied ? f->multiplied : ls_multiplied_layout(f->layout);
}

/* Where a tensor that may have a twin has what would be at this place without one. */
LS_INLINE size_t ls_twinned_place(const ls_tensor *tensor, size_t place) {
    return tensor->twin ? 2 * place + tensor->twin - 1 : place;
}

/* Whether each row lies in the file as it is, and with no other tensor's between. */
LS_INLINE bool ls_has_whole_rows(const ls_tensor *t) { return !t->transposed && !t->twin && !t->grouped_columns.size; }

/* Where the file has what belongs at this index, of `count`. */
LS_INLINE size_t ls_grouped_place(ls_grouped_heads g, size_t index, size_t count) {
    if (!g.size || index < g.first) return index;
    const size_t head = (index - g.first) / g.size, each = (count - g.first) / g.size / g.groups;
    return index + (head % g.groups * each + head / g.groups - head) * g.size;
}

/* Unless NULL, the column of the file that each of the matrix's holds. */
const uint32_t *ls_column_order(const ls_tensor *tensor);

/* Where the file has a column of a matrix with no such order. If that is rotated, its input is regrouped instead. */
LS_INLINE size_t ls_stored_column(const ls_tensor *t, size_t i) {
    return t->rotated ? i : ls_grouped_place(t->grouped_columns, i, t->columns);
}

/* Turns a tensor of float master weights into the ternary one that BitNet's training makes of it. Reads it whole. */
ls_status ls_tensor_round_to_ternary(ls_tensor *tensor, ls_error *err);

/* Those of LS_EACH_FORMAT, ending with NULL; and look-ups that return NULL for no match. */
extern const ls_format *const ls_formats[];
const ls_format *ls_format_named(const char *name);
const ls_format *ls_format_of_gguf_type(uint32_t type);
void ls_list_formats(char list[LS_LIST_SIZE]);

/* What the embedding and the head get in a model of this format. Their errors reach the logits undamped, so that is
 * never fewer than 8 bits. */
const ls_format *ls_head_format(const ls_format *format);

/* The bytes that a file takes for the tensor. */
size_t ls_tensor_bytes(const ls_tensor *tensor);

#endif
