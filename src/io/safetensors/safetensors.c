/* A safetensors file is the length of its header, the header in JSON, and the data. An index may list several. */
#include "io/safetensors/safetensors.h"

#include "base/memory.h"
#include "io/json_file.h"
#include "io/safetensors/quantized.h"

#define SINGLE_NAME "model.safetensors"
#define INDEX_NAME "model.safetensors.index.json"

/* These play no part in a model's text: tables that it works out, its vision, and its draft layers. */
#define SKIPPED "*rotary_emb.inv_freq* *vision_tower.* *multi_modal_projector.* visual.* *.visual.* mtp.* *.mtp.*"

enum { LENGTH_BYTES = 8, LOOKALIKE_BYTES = 2048, LONGEST_HEADER = 100000000 /* the format's own limit */ };
enum { MOST_SHARDS = 1024, LONGEST_HEADERS = 8 << 20 /* together */, MODULE_TENSORS = 4 /* if it is quantized */ };

static const struct {
    const char *dtype;
    const ls_format *format;
} dtypes[] = {
    {"F32", &ls_format_f32},     {"F16", &ls_format_f16}, {"BF16", &ls_format_bf16}, {"U8", &ls_format_ternary_rows},
    {"F8_E4M3", &ls_stored_fp8}, {"I8", &ls_stored_i8},   {"I32", &ls_stored_i32},   {"I64", &ls_stored_i64},
};

static const ls_format *format_of(const char *dtype) {
    for (size_t i = 0; i < LS_COUNT(dtypes); i++)
        if (strcmp(dtypes[i].dtype, dtype) == 0) return dtypes[i].format;
    return NULL;
}

static bool read_count(const json_t *array, size_t index, size_t *count) {
    int64_t value;
    if (!ls_json_integer(json_array_get(array, index), &value) || value < 0) return false;
    *count = (size_t)value;
    return true;
}

static bool read_shape(ls_tensor *tensor, const json_t *shape) {
    const size_t rank = json_array_size(shape);
    tensor->rows = tensor->columns = 1;
    if (!json_is_array(shape) || (rank > 0 && !read_count(shape, rank - 1, &tensor->columns))) return false;
    for (size_t i = 0, dimension; i + 1 < rank; i++)
        if (!read_count(shape, i, &dimension) || !ls_tensor_stack(tensor, dimension)) return false;
    return ls_tensor_stack(tensor, tensor->format->block_weights); /* a packed byte holds several rows */
}

bool ls_folder_skips(const ls_source *source, const char *name) {
    const ls_str whole = ls_str_of(name);
    return ls_name_matches(whole, SKIPPED) || ls_name_matches(whole, source->config.architecture->skipped);
}

static ls_status add_tensor(ls_source *source, const char *name, const json_t *record, ls_disk_place data,
                            ls_error *err) {
    if (ls_folder_skips(source, name)) return LS_OK;
    const char *path = data.file->path;
    const char *dtype = json_string_value(json_object_get(record, "dtype"));
    const json_t *offsets = json_object_get(record, "data_offsets");
    ls_tensor tensor = {.name = name, .format = dtype ? format_of(dtype) : NULL};
    if (dtype && !tensor.format) {
        const ls_status status =
            ls_fail(err, LS_ERR_UNSUPPORTED,
                    "%s: tensor %s has type %s, which Lockstep lacks; use the model's F32, F16 or BF16 weights", path,
                    name, dtype);
        return ls_go_past(source->findings, status, ls_str_of(dtype), err);
    }
    size_t begin, end;
    if (!tensor.format || !read_shape(&tensor, json_object_get(record, "shape")) || !read_count(offsets, 0, &begin) ||
        !read_count(offsets, 1, &end) || begin > end || end - begin != ls_tensor_bytes(&tensor))
        return ls_fail(err, LS_ERR_FORMAT,
                       "%s is damaged: the type, shape and offsets of tensor %s do not agree; download it again", path,
                       name);
    if (end > data.file->size - data.offset)
        return ls_fail(err, LS_ERR_FORMAT, "%s is cut: tensor %s runs past its end; download it again", path, name);
    tensor.stored = ls_disk_advance(data, begin);
    return ls_source_add(source, &tensor, err);
}

/* What the files of a folder have had so far. An index can name one file many times, through links. */
typedef struct {
    size_t header_bytes, tensors;
    size_t allowance; /* times the limits */
} totals;

static ls_status read_header_length(const ls_disk_file *file, size_t *out, ls_error *err) {
    uint8_t bytes[LOOKALIKE_BYTES];
    const ls_file start = {bytes, LS_MIN(file->size, sizeof bytes)};
    LS_TRY(ls_disk_read(bytes, (ls_disk_place){file, 0}, start.size, err));
    uint64_t length = UINT64_MAX;
    if (file->size >= LENGTH_BYTES) memcpy(&length, bytes, LENGTH_BYTES);
    *out = length;
    if (length <= LONGEST_HEADER && length <= file->size - LENGTH_BYTES) return LS_OK;
    /* A believable length may well begin with some signature's bytes. */
    const char *other = length > LONGEST_HEADER ? ls_file_lookalike(&start) : NULL;
    return ls_fail(err, LS_ERR_FORMAT, "%s is %s", file->path,
                   other ? other : "cut, or not a safetensors file; download it again");
}

static ls_status read_header(const ls_disk_file *file, size_t length, json_t **out, ls_error *err) {
    uint8_t *text = ls_realloc(NULL, length, 1);
    ls_status status =
        text ? ls_disk_read(text, (ls_disk_place){file, LENGTH_BYTES}, length, err) : ls_out_of_memory(err);
    if (status == LS_OK) status = ls_json_parse(file->path, text, length, out, err);
    ls_free(text);
    return status;
}

static ls_status read_shard(ls_source *source, const char *folder, const char *path, totals *seen, ls_error *err) {
    size_t length;
    json_t *header;
    LS_TRY(ls_disk_open(path, &source->shards[source->shard_count], err));
    const ls_disk_file *file = source->shards[source->shard_count++];
    LS_TRY(read_header_length(file, &length, err));
    seen->header_bytes += length;
    LS_TRY(ls_file_check_count(folder, "bytes of safetensors headers", seen->header_bytes,
                               seen->allowance * LONGEST_HEADERS, err));
    LS_TRY(read_header(file, length, &header, err));
    json_object_del(header, "__metadata__");
    seen->tensors += json_object_size(header);
    const ls_disk_place data = {file, LENGTH_BYTES + length};
    ls_status status = ls_file_check_count(folder, "tensors", seen->tensors, seen->allowance * LS_MAX_TENSORS, err);
    for (void *at = json_object_iter(header); at && status == LS_OK; at = json_object_iter_next(header, at))
        status = add_tensor(source, json_object_iter_key(at), json_object_iter_value(at), data, err);
    json_decref(header);
    return status;
}

static ls_status add_name(json_t *names, const char *name, ls_error *err) {
    return json_object_set_new(names, name, json_null()) == 0 ? LS_OK : ls_out_of_memory(err);
}

static ls_status list_indexed(json_t *names, json_t *weight_map, const char *folder, ls_error *err) {
    for (void *at = json_object_iter(weight_map); at && json_object_size(names) <= MOST_SHARDS;
         at = json_object_iter_next(weight_map, at)) {
        const char *name = json_string_value(json_object_iter_value(at));
        if (!name || !*name || strchr(name, '/') || strcmp(name, "..") == 0)
            return ls_fail(err, LS_ERR_FORMAT,
                           "%s: " INDEX_NAME " puts tensor %s elsewhere than in a file of this folder; download the "
                           "model again",
                           folder, json_object_iter_key(at));
        LS_TRY(add_name(names, name, err));
    }
    if (json_object_size(names) >= 1 && json_object_size(names) <= MOST_SHARDS) return LS_OK;
    return ls_fail(err, LS_ERR_FORMAT,
                   "%s: the weight_map of " INDEX_NAME " must name from 1 to %d files; download the model again",
                   folder, MOST_SHARDS);
}

/* Puts the names of the folder's files of weights into an object, as its keys. */
static ls_status list_shards(json_t *names, const char *folder, ls_error *err) {
    if (ls_folder_has(folder, SINGLE_NAME)) return add_name(names, SINGLE_NAME, err);
    if (ls_folder_has(folder, INDEX_NAME)) {
        json_t *index;
        LS_TRY(ls_json_read(folder, INDEX_NAME, &index, err));
        const ls_status status = list_indexed(names, json_object_get(index, "weight_map"), folder, err);
        json_decref(index);
        return status;
    }
    if (ls_folder_has(folder, "pytorch_model.bin") || ls_folder_has(folder, "pytorch_model.bin.index.json"))
        return ls_fail(err, LS_ERR_UNSUPPORTED,
                       "%s has its weights only as PyTorch pickles; save them as safetensors with transformers",
                       folder);
    return ls_fail(err, LS_ERR_IO, "%s has neither " SINGLE_NAME " nor " INDEX_NAME "; download the model's weights",
                   folder);
}

ls_status ls_folder_read_tensors(ls_source *source, const char *folder, bool quantized, ls_error *err) {
    json_t *names = json_object();
    ls_status status = names ? list_shards(names, folder, err) : ls_out_of_memory(err);
    if (status == LS_OK) {
        source->shards = ls_calloc(json_object_size(names), sizeof(ls_disk_file *));
        if (!source->shards) status = ls_out_of_memory(err);
    }
    totals seen = {.allowance = quantized ? MODULE_TENSORS : 1};
    for (void *at = json_object_iter(names); at && status == LS_OK; at = json_object_iter_next(names, at)) {
        char *path = ls_path_join(folder, json_object_iter_key(at));
        status = path ? read_shard(source, folder, path, &seen, err) : ls_out_of_memory(err);
        ls_free(path);
    }
    json_decref(names);
    return status;
}
