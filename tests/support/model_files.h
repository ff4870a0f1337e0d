/* Small GGUF and safetensors files for tests, sound or not, in a scratch folder. Any failure fails the test. */
#ifndef LS_TESTS_MODEL_FILES_H
#define LS_TESTS_MODEL_FILES_H

#include <stddef.h>
#include <stdint.h>

#include <jansson.h>

/* ---- The scratch folder ---- */

/* A cmocka setup and teardown, which make and remove it. */
int model_folder_create(void **state);
int model_folder_remove(void **state);
#define model_file_test(test) cmocka_unit_test_setup_teardown(test, model_folder_create, model_folder_remove)

const char *model_folder(void);

/* These, and the writers below, give a path that lasts until the next is given. */
const char *model_file_path(const char *name);
const char *model_file_write(const char *name, const void *data, size_t size);
const char *model_file_write_text(const char *name, const char *text);

size_t model_file_size(const char *path);
void model_file_patch(const char *path, size_t offset, uint64_t value, size_t size);

/* ---- GGUF ---- */

enum {
    GGUF_U8,
    GGUF_I8,
    GGUF_U16,
    GGUF_I16,
    GGUF_U32,
    GGUF_I32,
    GGUF_F32,
    GGUF_BOOL,
    GGUF_STRING,
    GGUF_ARRAY,
    GGUF_U64,
    GGUF_I64,
    GGUF_F64
};
enum { GGML_F32 = 0, GGML_F16 = 1, GGML_Q4_0 = 2, GGML_Q8_0 = 8, GGML_Q8_K = 15, GGML_I2_S = 36 };

typedef struct {
    uint8_t bytes[4096];
    size_t size;
} draft_bytes;

/* Start from zeros. Nothing needs freeing. */
typedef struct {
    draft_bytes keys, records, data;
    size_t key_count, tensor_count;
    size_t alignment; /* 0: 32. Writing the key is up to the caller */
} gguf_draft;

/* Values are f32 or f64 for those types, and otherwise integers cut to the type's width. */
void gguf_add_number(gguf_draft *draft, const char *key, uint32_t type, double value);
void gguf_add_numbers(gguf_draft *draft, const char *key, uint32_t type, const double *values, size_t count);
void gguf_add_string(gguf_draft *draft, const char *key, const char *value);
void gguf_add_strings(gguf_draft *draft, const char *key, const char *const *values, size_t count);

/* With `rows` 0 it has one dimension. With `data` NULL it is zeros. */
void gguf_add_tensor(gguf_draft *draft, const char *name, uint32_t type, uint64_t rows, uint64_t columns,
                     const void *data, size_t size);

/* The last tensor is not padded, so that the file needs every one of its bytes. */
const char *gguf_write(const gguf_draft *draft, const char *name);

/* ---- safetensors ---- */

/* Start from zeros. Writing it empties it again. */
typedef struct {
    json_t *header;
    draft_bytes data;
} safetensors_draft;

/* `shape` is JSON: "[2, 4]". With `data` NULL it is zeros. */
void safetensors_add(safetensors_draft *draft, const char *name, const char *dtype, const char *shape, const void *data,
                     size_t size);
const char *safetensors_write(safetensors_draft *draft, const char *name);
const char *safetensors_write_raw(const char *name, const char *header, const void *data, size_t size);

#endif
