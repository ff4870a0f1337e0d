#include "io/gguf/gguf.h"

#include "base/error.h"
#include "base/memory.h"
#include "io/file.h"
#include "numerics/maths.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "numbers are copied from the file as they stand");

#define MAGIC "GGUF"

/* For a string, the size of its length. */
static const uint8_t type_bytes[LS_GGUF_TYPES] = {
    [LS_GGUF_U8] = 1,     [LS_GGUF_I8] = 1,  [LS_GGUF_U16] = 2, [LS_GGUF_I16] = 2,
    [LS_GGUF_U32] = 4,    [LS_GGUF_I32] = 4, [LS_GGUF_F32] = 4, [LS_GGUF_BOOL] = 1,
    [LS_GGUF_STRING] = 8, [LS_GGUF_U64] = 8, [LS_GGUF_I64] = 8, [LS_GGUF_F64] = 8};

/* Sets of types. */
enum {
    SIGNED = 1 << LS_GGUF_I8 | 1 << LS_GGUF_I16 | 1 << LS_GGUF_I32 | 1 << LS_GGUF_I64,
    INTEGERS = SIGNED | 1 << LS_GGUF_U8 | 1 << LS_GGUF_U16 | 1 << LS_GGUF_U32 | 1 << LS_GGUF_U64,
    NUMBERS = INTEGERS | 1 << LS_GGUF_F32 | 1 << LS_GGUF_F64
};

enum {
    OLDEST_VERSION = 2,
    SMALLEST_KEY = 8 + 4 + 1,        /* bytes: name, type, value */
    SMALLEST_RECORD = 8 + 4 + 4 + 8, /* name, rank, type, offset */
};

enum { LONGEST_HEADER = 128 << 20, READ_AHEAD = 64 << 10 };

typedef struct {
    ls_str name, stored;
    ls_gguf_array value;
} entry;

struct ls_gguf {
    ls_disk_file *file;
    uint8_t *header; /* has room for the longest, and is filled as far as the parser gets */
    size_t loaded;
    entry *keys; /* sorted by name */
    ls_gguf_tensor *tensors;
    size_t key_count, tensor_count, header_bytes;
    size_t data_start; /* past the end, if the file has no data */
};

/* ---- Reading the header ---- */

/* After the first fault every read gives zeros, so callers check once. */
typedef struct {
    const uint8_t *at;
    size_t left, allowed; /* bytes of the file, and of the longest header */
    const char *fault;
    ls_gguf *gguf;
    ls_status status; /* of reading the file */
    ls_error *err;
} reader;

static bool require(reader *r, bool condition, const char *fault) {
    if (!condition && !r->fault) r->fault = fault;
    return !r->fault;
}

static bool has_room(reader *r, uint64_t count, size_t size) {
    return require(r, count <= r->left / size, "it ends inside its header") &&
           require(r, count <= r->allowed / size, "its header is past the limit of 128 MiB");
}

static bool load(reader *r, size_t count) {
    ls_gguf *gguf = r->gguf;
    const size_t at = (size_t)(r->at - gguf->header), loaded = gguf->loaded;
    if (at + count <= loaded) return true;
    gguf->loaded = at + LS_MIN(count + READ_AHEAD, LS_MIN(r->left, r->allowed));
    r->status = ls_disk_read(gguf->header + loaded, (ls_disk_place){gguf->file, loaded}, gguf->loaded - loaded, r->err);
    return require(r, r->status == LS_OK, "it cannot be read");
}

static const uint8_t *read_bytes(reader *r, uint64_t count) {
    if (!has_room(r, count, 1) || !load(r, count)) return NULL;
    r->at += count;
    r->left -= count;
    r->allowed -= count;
    return r->at - count;
}

static uint64_t read_unsigned(reader *r, size_t size) {
    uint64_t value = 0;
    const uint8_t *bytes = read_bytes(r, size);
    if (bytes) memcpy(&value, bytes, size);
    return value;
}

static uint32_t read_u32(reader *r) { return (uint32_t)read_unsigned(r, sizeof(uint32_t)); }
static uint64_t read_u64(reader *r) { return read_unsigned(r, sizeof(uint64_t)); }

static ls_str read_string(reader *r) {
    const uint64_t length = read_u64(r);
    const char *data = (const char *)read_bytes(r, length);
    return data ? (ls_str){data, length} : (ls_str){"", 0};
}

static void read_key(reader *r, entry *key) {
    const uint8_t *start = r->at;
    key->name = read_string(r);
    uint32_t type = read_u32(r);
    uint64_t count = 1;
    if (type == LS_GGUF_ARRAY) {
        type = read_u32(r);
        count = read_u64(r);
    }
    if (!require(r, type < LS_GGUF_TYPES && type != LS_GGUF_ARRAY, "a key has an unknown type")) return;
    if (!has_room(r, count, type_bytes[type])) return;
    key->value = (ls_gguf_array){count, r->at, type};
    if (type == LS_GGUF_STRING)
        for (uint64_t i = 0; i < count && !r->fault; i++) read_string(r);
    else
        read_bytes(r, count * type_bytes[type]);
    key->stored = (ls_str){(const char *)start, (size_t)(r->at - start)};
}

static void read_record(reader *r, ls_gguf_tensor *tensor) {
    const ls_str name = read_string(r);
    if (!require(r, name.length < sizeof tensor->name && !memchr(name.data, 0, name.length), "a tensor has a bad name"))
        return;
    memcpy(tensor->name, name.data, name.length);
    const uint32_t rank = read_u32(r);
    require(r, rank <= LS_GGUF_MAX_RANK, "a tensor has more than four dimensions");
    for (uint32_t i = 0; i < LS_GGUF_MAX_RANK; i++) tensor->dimensions[i] = i < rank ? read_u64(r) : 1;
    tensor->type = read_u32(r);
    tensor->offset = read_u64(r);
}

static int compare_keys(const void *left, const void *right) {
    const ls_str a = ((const entry *)left)->name, b = ((const entry *)right)->name;
    return a.length == b.length ? memcmp(a.data, b.data, a.length) : a.length < b.length ? -1 : 1;
}

static void sort_keys(reader *r, ls_gguf *gguf) {
    qsort(gguf->keys, gguf->key_count, sizeof *gguf->keys, compare_keys);
    for (size_t i = 1; i < gguf->key_count; i++)
        require(r, compare_keys(&gguf->keys[i - 1], &gguf->keys[i]) != 0, "a key occurs twice");
}

static ls_status refuse_foreign(const ls_gguf *gguf, ls_error *err) {
    const ls_file *file = &(ls_file){gguf->header, gguf->loaded};
    const size_t json_start = sizeof(uint64_t); /* in a safetensors file */
    const char *other = ls_file_lookalike(file);
    if (file->size > json_start && file->data[json_start - 1] == 0 && file->data[json_start] == '{')
        other = "a lone safetensors file; give the folder that holds it and its config.json";
    else if (!other && file->data[0] == '{')
        other = "JSON, not a GGUF file; give the model's folder, or download the file again";
    return ls_fail(err, LS_ERR_FORMAT, "%s is %s", gguf->file->path,
                   other ? other : "not a GGUF file; give a GGUF file or a Hugging Face model folder");
}

static ls_status check_signature(reader *r, const ls_gguf *gguf, ls_error *err) {
    if (!load(r, 1)) return r->status;
    if (memcmp(r->at, MAGIC, LS_MIN(r->left, strlen(MAGIC))) != 0) return refuse_foreign(gguf, err);
    read_bytes(r, strlen(MAGIC));
    const uint32_t version = read_u32(r);
    if (r->fault || (version >= OLDEST_VERSION && version <= LS_GGUF_VERSION)) return LS_OK;
    if (version != 0 && __builtin_bswap32(version) <= LS_GGUF_VERSION)
        return ls_fail(err, LS_ERR_UNSUPPORTED, "%s is a big-endian GGUF file; use the little-endian one",
                       gguf->file->path);
    return ls_fail(err, LS_ERR_UNSUPPORTED, "%s is GGUF version %u; convert the model to version %d or %d",
                   gguf->file->path, version, OLDEST_VERSION, LS_GGUF_VERSION);
}

ls_status ls_gguf_add_to_tally(const ls_gguf *gguf, ls_gguf_tally *tally, ls_error *err) {
    tally->keys += gguf->key_count;
    tally->tensors += gguf->tensor_count;
    tally->bytes += gguf->header_bytes;
    LS_TRY(ls_file_check_count(gguf->file->path, "keys", tally->keys, LS_MAX_KEYS, err));
    LS_TRY(ls_file_check_count(gguf->file->path, "tensors", tally->tensors, LS_MAX_TENSORS, err));
    return ls_file_check_count(gguf->file->path, "bytes of header", tally->bytes, LONGEST_HEADER, err);
}

static ls_status read_header(ls_gguf *gguf, ls_error *err) {
    gguf->header = ls_realloc(NULL, LS_MIN(gguf->file->size, LONGEST_HEADER), 1);
    if (!gguf->header) return ls_out_of_memory(err);
    reader r = {gguf->header, gguf->file->size, LONGEST_HEADER, .gguf = gguf, .err = err};
    LS_TRY(check_signature(&r, gguf, err));
    gguf->tensor_count = read_u64(&r);
    gguf->key_count = read_u64(&r);
    if (has_room(&r, gguf->key_count, SMALLEST_KEY) && has_room(&r, gguf->tensor_count, SMALLEST_RECORD)) {
        LS_TRY(ls_gguf_add_to_tally(gguf, &(ls_gguf_tally){0}, err));
        gguf->keys = ls_calloc(gguf->key_count, sizeof *gguf->keys);
        gguf->tensors = ls_calloc(gguf->tensor_count, sizeof *gguf->tensors);
        if (!gguf->keys || !gguf->tensors) return ls_out_of_memory(err);
    }
    for (size_t i = 0; i < gguf->key_count && !r.fault; i++) read_key(&r, &gguf->keys[i]);
    for (size_t i = 0; i < gguf->tensor_count && !r.fault; i++) read_record(&r, &gguf->tensors[i]);
    LS_TRY(r.status);
    if (!r.fault) sort_keys(&r, gguf);

    int64_t alignment = LS_GGUF_ALIGNMENT;
    if (!r.fault) LS_TRY(ls_gguf_get_integer(gguf, "general.alignment", &alignment, err));
    if (!require(&r, alignment > 0 && (alignment & (alignment - 1)) == 0, "its alignment is not a power of two"))
        return ls_fail(err, LS_ERR_FORMAT, "%s is cut or damaged: %s; download it again", gguf->file->path, r.fault);
    gguf->header_bytes = gguf->file->size - r.left;
    gguf->data_start = LS_ROUND_UP(gguf->header_bytes, (size_t)alignment);
    return LS_OK;
}

static ls_status open_file(const char *path, ls_gguf **out, ls_error *err) {
    *out = NULL;
    ls_gguf *gguf = ls_calloc(1, sizeof *gguf);
    if (!gguf) return ls_out_of_memory(err);
    ls_status status = ls_disk_open(path, &gguf->file, err);
    if (status == LS_OK) status = read_header(gguf, err);
    if (status == LS_OK)
        *out = gguf;
    else
        ls_gguf_close(gguf);
    return status;
}

void ls_gguf_close(ls_gguf *gguf) {
    if (!gguf) return;
    ls_disk_close(gguf->file);
    ls_free(gguf->header);
    ls_free(gguf->tensors);
    ls_free(gguf->keys);
    ls_free(gguf);
}

const char *ls_gguf_path(const ls_gguf *gguf) { return gguf->file->path; }

/* ---- Values ---- */

static uint64_t next_bits(ls_gguf_array *array) {
    assert(array->count > 0);
    uint64_t bits = 0;
    memcpy(&bits, array->next, type_bytes[array->type]);
    array->next += type_bytes[array->type];
    array->count--;
    return bits;
}

int64_t ls_gguf_next_integer(ls_gguf_array *array) {
    const uint64_t bits = next_bits(array), sign = 1ULL << (8 * type_bytes[array->type] - 1);
    return (int64_t)(SIGNED >> array->type & 1 ? (bits ^ sign) - sign : LS_MIN(bits, INT64_MAX));
}

double ls_gguf_next_number(ls_gguf_array *array) {
    if (array->type == LS_GGUF_F32) return ls_from_bits((uint32_t)next_bits(array));
    if (array->type != LS_GGUF_F64) return (double)ls_gguf_next_integer(array);
    const uint64_t bits = next_bits(array);
    double number;
    memcpy(&number, &bits, sizeof number);
    return number;
}

ls_str ls_gguf_next_string(ls_gguf_array *array) {
    const size_t length = next_bits(array);
    const ls_str string = {(const char *)array->next, length};
    array->next += length;
    return string;
}

/* ---- Look-ups ---- */

static const entry *find(const ls_gguf *gguf, ls_str name) {
    const entry wanted = {.name = name};
    return bsearch(&wanted, gguf->keys, gguf->key_count, sizeof wanted, compare_keys);
}

bool ls_gguf_has(const ls_gguf *gguf, const char *key) { return find(gguf, ls_str_of(key)) != NULL; }

ls_str ls_gguf_stored(const ls_gguf *gguf, ls_str name) {
    const entry *found = find(gguf, name);
    return found ? found->stored : (ls_str){0};
}

ls_gguf_array ls_gguf_value(const ls_gguf *gguf, size_t index) { return gguf->keys[index].value; }

bool ls_gguf_key(const ls_gguf *gguf, size_t index, ls_str *name, ls_str *stored) {
    if (index >= gguf->key_count) return false;
    *name = gguf->keys[index].name;
    *stored = gguf->keys[index].stored;
    return true;
}

typedef struct {
    const char *words;
    unsigned types;
    bool lone;
} expectation;

static ls_status get(const ls_gguf *gguf, const char *key, expectation wanted, ls_gguf_array *value, ls_error *err) {
    const entry *found = find(gguf, ls_str_of(key));
    if (!found) return LS_OK;
    if (!(wanted.types >> found->value.type & 1) || (wanted.lone && found->value.count != 1))
        return ls_fail(err, LS_ERR_FORMAT, "%s: %s is not %s; download or convert the model again", gguf->file->path,
                       key, wanted.words);
    *value = found->value;
    return LS_OK;
}

ls_status ls_gguf_get_bool(const ls_gguf *gguf, const char *key, bool *value, ls_error *err) {
    ls_gguf_array found = {0};
    LS_TRY(get(gguf, key, (expectation){"true or false", 1 << LS_GGUF_BOOL, true}, &found, err));
    if (found.count) *value = next_bits(&found) != 0;
    return LS_OK;
}

ls_status ls_gguf_get_integer(const ls_gguf *gguf, const char *key, int64_t *value, ls_error *err) {
    ls_gguf_array found = {0};
    LS_TRY(get(gguf, key, (expectation){"an integer", INTEGERS, true}, &found, err));
    if (found.count) *value = ls_gguf_next_integer(&found);
    return LS_OK;
}

ls_status ls_gguf_get_number(const ls_gguf *gguf, const char *key, double *value, ls_error *err) {
    ls_gguf_array found = {0};
    LS_TRY(get(gguf, key, (expectation){"a number", NUMBERS, true}, &found, err));
    if (found.count) *value = ls_gguf_next_number(&found);
    return LS_OK;
}

ls_status ls_gguf_get_string(const ls_gguf *gguf, const char *key, ls_str *value, ls_error *err) {
    ls_gguf_array found = {0};
    LS_TRY(get(gguf, key, (expectation){"a string", 1 << LS_GGUF_STRING, true}, &found, err));
    if (found.count) *value = ls_gguf_next_string(&found);
    return LS_OK;
}

ls_status ls_gguf_get_integers(const ls_gguf *gguf, const char *key, ls_gguf_array *value, ls_error *err) {
    return get(gguf, key, (expectation){"made of integers", INTEGERS | 1 << LS_GGUF_BOOL, false}, value, err);
}

ls_status ls_gguf_get_numbers(const ls_gguf *gguf, const char *key, ls_gguf_array *value, ls_error *err) {
    return get(gguf, key, (expectation){"made of numbers", NUMBERS, false}, value, err);
}

ls_status ls_gguf_get_strings(const ls_gguf *gguf, const char *key, ls_gguf_array *value, ls_error *err) {
    return get(gguf, key, (expectation){"made of strings", 1 << LS_GGUF_STRING, false}, value, err);
}

/* ---- Tensors ---- */

const ls_gguf_tensor *ls_gguf_tensors(const ls_gguf *gguf, size_t *count) {
    *count = gguf->tensor_count;
    return gguf->tensors;
}

ls_disk_place ls_gguf_tensor_place(const ls_gguf *gguf, const ls_gguf_tensor *tensor, size_t bytes) {
    if (gguf->data_start > gguf->file->size) return (ls_disk_place){0};
    const size_t room = gguf->file->size - gguf->data_start;
    if (tensor->offset > room || bytes > room - tensor->offset) return (ls_disk_place){0};
    return (ls_disk_place){gguf->file, gguf->data_start + tensor->offset};
}

/* ---- A model in several files, named STEM-00001-of-0000N.gguf. The first has the keys. ---- */

#define ENDING "-%05u-of-%05u.gguf"

enum { ENDING_LENGTH = sizeof "-00001-of-00002.gguf" - 1 };

static ls_status read_place(const ls_gguf *gguf, const char *path, unsigned *index, unsigned *count, ls_error *err) {
    int64_t number = 0, parts = 1;
    LS_TRY(ls_gguf_get_integer(gguf, "split.no", &number, err));
    LS_TRY(ls_gguf_get_integer(gguf, "split.count", &parts, err));
    if (parts == 0) parts = 1; /* as in a file that was merged again */
    if (number < 0 || number >= parts || parts > LS_GGUF_MAX_PARTS)
        return ls_fail(err, LS_ERR_FORMAT, "%s claims to be part %lld of %lld of a split model; download it again",
                       path, (long long)number, (long long)parts);
    *index = (unsigned)number;
    *count = (unsigned)parts;
    return LS_OK;
}

ls_status ls_gguf_part_count(const ls_gguf *gguf, unsigned *count, ls_error *err) {
    unsigned index;
    return read_place(gguf, ls_gguf_path(gguf), &index, count, err);
}

static ls_status open_checked(const char *path, unsigned index, unsigned count, ls_gguf **out, ls_error *err) {
    unsigned found_index, found_count;
    LS_TRY(open_file(path, out, err));
    LS_TRY(read_place(*out, path, &found_index, &found_count, err));
    if (found_index == index && found_count == count) return LS_OK;
    return ls_fail(err, LS_ERR_FORMAT, "%s holds part %u of %u, against its name; download the split model again", path,
                   found_index + 1, found_count);
}

ls_status ls_gguf_open_part(const ls_gguf *known, unsigned index, ls_gguf **out, ls_error *err) {
    const char *known_path = ls_gguf_path(known);
    const size_t length = strlen(known_path);
    char ending[2 * ENDING_LENGTH];
    unsigned own, count;
    *out = NULL;
    LS_TRY(read_place(known, known_path, &own, &count, err));
    snprintf(ending, sizeof ending, ENDING, own + 1, count);
    if (length < ENDING_LENGTH || strcmp(known_path + length - ENDING_LENGTH, ending) != 0)
        return ls_fail(err, LS_ERR_IO,
                       "%s is one part of a split model; give it back a name that ends in %s, beside the others",
                       known_path, ending);
    char *path = ls_strndup(known_path, length);
    if (!path) return ls_out_of_memory(err);
    snprintf(ending, sizeof ending, ENDING, index + 1, count);
    memcpy(path + length - ENDING_LENGTH, ending, ENDING_LENGTH + 1);
    const ls_status status = open_checked(path, index, count, out, err);
    ls_free(path);
    if (status == LS_OK) return LS_OK;
    ls_gguf_close(*out);
    *out = NULL;
    return status;
}

ls_status ls_gguf_open(const char *path, ls_gguf **out, ls_error *err) {
    ls_gguf *given;
    unsigned index = 0, count;
    *out = NULL;
    LS_TRY(open_file(path, &given, err));
    ls_status status = read_place(given, path, &index, &count, err);
    if (status == LS_OK && index == 0) {
        *out = given;
        return LS_OK;
    }
    if (status == LS_OK) status = ls_gguf_open_part(given, 0, out, err);
    ls_gguf_close(given);
    return status;
}
