#include "support/source_checks.h"

#include "base/memory.h"
#include "io/file.h"
#include "support/model_files.h"

#include <unistd.h>

ls_source *source_open(const char *path) {
    ls_source *source;
    ls_error err;
    if (ls_source_open(path, &source, &err) != LS_OK) fail_msg("%s", err.message);
    return source;
}

void assert_source_refused(const char *path, ls_status status, const char *words) {
    ls_source *source;
    ls_error err = {"it opened"};
    const ls_status got = ls_source_open(path, &source, &err);
    const char *line = err.message;
    if (got != status || !strstr(line, path) || !strstr(line, words) || !strstr(line, "; ") || strchr(line, '\n'))
        fail_msg("wanted status %d and \"%s\", got status %d: %s", status, words, got, line);
    assert_null(source);
}

void assert_source_config(const ls_source *source, ls_config want) {
    const ls_config *got = ls_source_config(source);
    assert_ptr_equal(got->architecture, want.architecture);
    assert_int_equal(got->layers, want.layers);
    assert_int_equal(got->hidden_size, want.hidden_size);
    assert_int_equal(got->intermediate_size, want.intermediate_size);
    assert_int_equal(got->heads, want.heads);
    assert_int_equal(got->kv_heads, want.kv_heads);
    assert_int_equal(got->head_size, want.head_size);
    assert_int_equal(got->vocabulary, want.vocabulary);
    assert_int_equal(got->context_length, want.context_length);
    assert_int_equal(got->activation, want.activation);
    assert_int_equal(got->tied_head, want.tied_head);
    assert_true(got->norm_epsilon == want.norm_epsilon);
    assert_true(got->rope.base == want.rope.base);
    assert_true(got->rope.factor == want.rope.factor);
    assert_true(got->rope.original_context == want.rope.original_context);
    assert_true(got->rope.low_factor == want.rope.low_factor);
    assert_true(got->rope.high_factor == want.rope.high_factor);
    assert_int_equal(got->rope.yarn, want.rope.yarn);
    assert_int_equal(got->rope.truncated, want.rope.truncated);
    assert_int_equal(got->rotary_dim, want.rotary_dim);
    assert_int_equal(got->experts, want.experts);
    assert_int_equal(got->experts_per_token, want.experts_per_token);
    assert_int_equal(got->full_attention_interval, want.full_attention_interval);
    assert_memory_equal(&got->delta, &want.delta, sizeof want.delta);
    assert_int_equal(got->conv_kernel, want.conv_kernel);
    assert_int_equal(got->draft_layers, want.draft_layers);
    assert_true(got->window_rope_base == want.window_rope_base);
    assert_true(got->attention_scale == want.attention_scale);
    assert_int_equal(got->window, want.window);
    assert_memory_equal(got->windowed, want.windowed, sizeof want.windowed);
}

const ls_tensor *source_take(ls_source *source, const char *name, const ls_format *format, size_t rows,
                             size_t columns) {
    const ls_tensor *tensor = ls_source_take(source, name);
    if (!tensor || tensor->format != format || tensor->rows != rows || tensor->columns != columns)
        fail_msg("%s is not there as %s [%zu, %zu]", name, format->name, rows, columns);
    return tensor;
}

const ls_tensor *source_loaded(const ls_tensor *tensor) {
    static uint8_t bytes[4096];
    static ls_tensor loaded;
    assert_in_range(ls_tensor_bytes(tensor), 1, sizeof bytes);
    assert_int_equal(ls_disk_read(bytes, tensor->stored, ls_tensor_bytes(tensor), NULL), LS_OK);
    loaded = *tensor;
    loaded.data = bytes;
    return &loaded;
}

void assert_every_cut_refused(const char *path, const char *file) {
    ls_source_close(source_open(path));
    for (size_t size = model_file_size(file); size-- > 0;) {
        assert_int_equal(truncate(file, (off_t)size), 0);
        assert_source_refused(path, LS_ERR_FORMAT, size ? "cut" : "empty");
    }
}

static void read_all_if_it_opens(const char *path, size_t file_size) {
    ls_source *source;
    if (ls_source_open(path, &source, NULL) != LS_OK) return;
    for (const ls_tensor *tensor; (tensor = source_untaken(source));) {
        assert_in_range(ls_tensor_bytes(tensor), 1, file_size);
        assert_in_range(tensor->stored.offset, 0, tensor->stored.file->size - ls_tensor_bytes(tensor));
        assert_ptr_equal(ls_source_take(source, tensor->name), tensor);
    }
    ls_source_close(source);
}

void assert_any_damage_survived(const char *path, const char *file) {
    static const uint8_t flips[] = {0x01, 0x08, 0x80, 0xFF};
    ls_file sound;
    assert_int_equal(ls_file_read(file, "bytes", SIZE_MAX, &sound, NULL), LS_OK);
    for (size_t at = 0; at < sound.size; at++) {
        const uint8_t original = sound.data[at];
        for (size_t i = 0; i < LS_COUNT(flips); i++) {
            model_file_patch(file, at, original ^ flips[i], 1);
            read_all_if_it_opens(path, sound.size);
        }
        model_file_patch(file, at, original, 1);
    }
    ls_file_free(&sound);
}

const ls_tensor *source_untaken(const ls_source *source) {
    for (size_t i = 0; i < source->count; i++)
        if (!source->entries[i].taken) return &source->entries[i].tensor;
    return NULL;
}
