/* FP8, NVFP4, AWQ and GPTQ, as transformers, compressed-tensors and ModelOpt save them. */
#ifndef LS_IO_SAFETENSORS_QUANTIZED_H
#define LS_IO_SAFETENSORS_QUANTIZED_H

#include "io/source.h"

typedef enum { LS_NO_SCHEME, LS_SCALED_SCHEME, LS_GPTQ_SCHEME, LS_AWQ_SCHEME } ls_scheme_kind;

/* What a module's tensors do not show by themselves. */
typedef struct {
    ls_scheme_kind kind;
    bool symmetric, zeros_less_one; /* of GPTQ */
    bool has_zeros, only_floats;    /* of compressed-tensors: all its integers have zero points; it has no integers */
    bool ordered;                   /* with act-order, so a tensor must say which group each column is in */
    uint32_t group_size;            /* of integers; 0 if it is not said */
    uint32_t block[2];              /* the rows and columns of FP8 that share a scale; likewise */
} ls_scheme;

/* Reads a quantization_config, or returns false if its method is none of these. */
bool ls_read_scheme(ls_keys *keys, ls_str method, ls_scheme *scheme);

/* Reads the file in which ModelOpt says the same, if the folder has it. */
#define LS_MODELOPT_NAME "hf_quant_config.json"
ls_status ls_read_modelopt_file(const char *folder, ls_scheme *scheme, ls_error *err);

/* The types that only a module's tensors have, as formats with nothing but a size. */
extern const ls_format ls_stored_fp8, ls_stored_i8, ls_stored_i32, ls_stored_i64;

/* Makes one tensor, MODULE.weight, of those of each quantized module. Refuses any of those types that is left. */
ls_status ls_gather_modules(ls_source *source, const ls_scheme *scheme, const char *path, ls_error *err);

#endif
