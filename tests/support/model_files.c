#include "support/model_files.h"

#include "numerics/maths.h"

#include <ftw.h>
#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include <cmocka.h>

enum { GGUF_VERSION = 3, DEFAULT_ALIGNMENT = 32, OPEN_FOLDERS = 8 };

/* ---- The scratch folder ---- */

static char folder[PATH_MAX / 2];

int model_folder_create(void **state) {
    (void)state;
    const char *parent = getenv("TMPDIR");
    snprintf(folder, sizeof folder, "%s/lockstep-XXXXXX", parent && *parent ? parent : "/tmp");
    return mkdtemp(folder) ? 0 : -1;
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *place) {
    (void)about, (void)kind, (void)place;
    return remove(path);
}

int model_folder_remove(void **state) {
    (void)state;
    return nftw(folder, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
}

const char *model_folder(void) { return folder; }

const char *model_file_path(const char *name) {
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return path;
}

static void write_at(const char *path, const char *mode, size_t offset, const void *data, size_t size) {
    FILE *file = fopen(path, mode);
    assert_non_null(file);
    assert_int_equal(fseek(file, (long)offset, SEEK_SET), 0);
    assert_int_equal(fwrite(data, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
}

const char *model_file_write(const char *name, const void *data, size_t size) {
    const char *path = model_file_path(name);
    write_at(path, "wb", 0, data, size);
    return path;
}

const char *model_file_write_text(const char *name, const char *text) {
    return model_file_write(name, text, strlen(text));
}

size_t model_file_size(const char *path) {
    struct stat about;
    assert_int_equal(stat(path, &about), 0);
    return (size_t)about.st_size;
}

void model_file_patch(const char *path, size_t offset, uint64_t value, size_t size) {
    write_at(path, "r+b", offset, &value, size);
}

/* ---- Bytes ---- */

/* NULL stands for zeros, which a draft holds already. */
static void put(draft_bytes *out, const void *data, size_t size) {
    assert_true(size <= sizeof out->bytes - out->size);
    if (data) memcpy(out->bytes + out->size, data, size);
    out->size += size;
}

static void put_u32(draft_bytes *out, uint32_t value) { put(out, &value, sizeof value); }
static void put_u64(draft_bytes *out, uint64_t value) { put(out, &value, sizeof value); }

static void put_string(draft_bytes *out, const char *text) {
    put_u64(out, strlen(text));
    put(out, text, strlen(text));
}

/* ---- GGUF ---- */

static void put_number(draft_bytes *out, uint32_t type, double value) {
    if (type == GGUF_F64)
        put(out, &value, sizeof value);
    else if (type == GGUF_F32)
        put_u32(out, ls_bits((float)value));
    else
        put(out, &(int64_t){(int64_t)value}, type == GGUF_BOOL ? 1 : type >= GGUF_U64 ? 8 : 1U << type / 2);
}

static void align(const gguf_draft *draft, draft_bytes *out) {
    put(out, NULL, -out->size % (draft->alignment ? draft->alignment : DEFAULT_ALIGNMENT));
}

static void start_key(gguf_draft *draft, const char *key, uint32_t type) {
    draft->key_count++;
    put_string(&draft->keys, key);
    put_u32(&draft->keys, type);
}

static void start_array(gguf_draft *draft, const char *key, uint32_t type, size_t count) {
    start_key(draft, key, GGUF_ARRAY);
    put_u32(&draft->keys, type);
    put_u64(&draft->keys, count);
}

void gguf_add_number(gguf_draft *draft, const char *key, uint32_t type, double value) {
    start_key(draft, key, type);
    put_number(&draft->keys, type, value);
}

void gguf_add_numbers(gguf_draft *draft, const char *key, uint32_t type, const double *values, size_t count) {
    start_array(draft, key, type, count);
    for (size_t i = 0; i < count; i++) put_number(&draft->keys, type, values[i]);
}

void gguf_add_string(gguf_draft *draft, const char *key, const char *value) {
    start_key(draft, key, GGUF_STRING);
    put_string(&draft->keys, value);
}

void gguf_add_strings(gguf_draft *draft, const char *key, const char *const *values, size_t count) {
    start_array(draft, key, GGUF_STRING, count);
    for (size_t i = 0; i < count; i++) put_string(&draft->keys, values[i]);
}

void gguf_add_tensor(gguf_draft *draft, const char *name, uint32_t type, uint64_t rows, uint64_t columns,
                     const void *data, size_t size) {
    align(draft, &draft->data);
    draft->tensor_count++;
    put_string(&draft->records, name);
    put_u32(&draft->records, rows ? 2 : 1);
    put_u64(&draft->records, columns);
    if (rows) put_u64(&draft->records, rows);
    put_u32(&draft->records, type);
    put_u64(&draft->records, draft->data.size);
    put(&draft->data, data, size);
}

const char *gguf_write(const gguf_draft *draft, const char *name) {
    draft_bytes file = {0};
    put(&file, "GGUF", strlen("GGUF"));
    put_u32(&file, GGUF_VERSION);
    put_u64(&file, draft->tensor_count);
    put_u64(&file, draft->key_count);
    put(&file, draft->keys.bytes, draft->keys.size);
    put(&file, draft->records.bytes, draft->records.size);
    if (draft->tensor_count) align(draft, &file);
    put(&file, draft->data.bytes, draft->data.size);
    return model_file_write(name, file.bytes, file.size);
}

/* ---- safetensors ---- */

void safetensors_add(safetensors_draft *draft, const char *name, const char *dtype, const char *shape, const void *data,
                     size_t size) {
    if (!draft->header) draft->header = json_pack("{s{ss}}", "__metadata__", "format", "pt");
    const json_int_t begin = (json_int_t)draft->data.size;
    put(&draft->data, data, size);
    json_t *record = json_pack("{sssos[II]}", "dtype", dtype, "shape", json_loads(shape, 0, NULL), "data_offsets",
                               begin, (json_int_t)draft->data.size);
    assert_int_equal(json_object_set_new(draft->header, name, record), 0);
}

const char *safetensors_write_raw(const char *name, const char *header, const void *data, size_t size) {
    draft_bytes file = {0};
    put_string(&file, header);
    put(&file, data, size);
    return model_file_write(name, file.bytes, file.size);
}

const char *safetensors_write(safetensors_draft *draft, const char *name) {
    char header[sizeof draft->data.bytes] = "";
    assert_in_range(json_dumpb(draft->header, header, sizeof header, JSON_COMPACT), 1, sizeof header - 1);
    const char *path = safetensors_write_raw(name, header, draft->data.bytes, draft->data.size);
    json_decref(draft->header);
    *draft = (safetensors_draft){0};
    return path;
}
