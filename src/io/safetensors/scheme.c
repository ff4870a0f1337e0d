/* A quantization_config. Which modules are quantized, and mostly how, shows in their tensors. The rounding that it asks
 * for of activations and of the KV cache is left out, as it is on any device that lacks those types. */
#include "base/memory.h"
#include "io/json_file.h"
#include "io/safetensors/quantized.h"

#define COMMON_HARMLESS "_* *modules* ignore* *layers kv_cache* activation_* producer meta backend dequantize"

/* These say how the codes were found, or which kernels to run them with. */
#define INTEGER_HARMLESS                                                                                               \
    "bits w_bit desc_act act_group_aware static_groups true_sequential damp_* dataset tokenizer batch_size "           \
    "pad_token_id model_* module_name_* block_name_* max_input_length cache_block_outputs *exllama* use_cuda_fp16 "    \
    "lm_head dynamic pack_dtype pack_impl do_fuse fuse_* zero_point autoround_version provider iters *lr nsamples "    \
    "seqlen amp enable_* low_*_mem_usage gradient_accumulate_steps scale_dtype data_type to_quant_block_names"

#define COMPRESSED_HARMLESS "version quantization_status global_compression_ratio"
#define GROUP_HARMLESS "num_bits strategy dynamic actorder observer* *_dtype"

/* Whether the key has one of these values, in any case. */
static bool is_one_of(ls_keys *k, const char *key, const char *values) {
    ls_str value;
    char lower[32] = "";
    if (!ls_keys_text(k, key, &value)) return false;
    for (size_t i = 0; i < LS_MIN(value.length, sizeof lower - 1); i++)
        lower[i] = (char)(value.data[i] >= 'A' && value.data[i] <= 'Z' ? value.data[i] - 'A' + 'a' : value.data[i]);
    return ls_name_matches(ls_str_of(lower), values);
}

static void expect_one_of(ls_keys *k, const char *key, const char *values, const char *supported) {
    ls_str value;
    if (ls_keys_text(k, key, &value) && !is_one_of(k, key, values)) ls_keys_refuse(k, key, value, supported);
}

static void read_group_size(ls_keys *k, const char *key, ls_scheme *s) {
    int64_t size;
    if (ls_keys_integer(k, key, &size) && size > 0 && size <= LS_MAX_SIDE) s->group_size = (uint32_t)size;
}

static void read_block(ls_keys *k, const json_t *sides, const char *key, ls_scheme *s) {
    for (size_t i = 0; i < json_array_size(sides); i++) {
        int64_t side = 0;
        if (json_array_size(sides) == 2 && ls_json_integer(json_array_get(sides, i), &side) && side > 0 &&
            side <= LS_MAX_SIDE)
            s->block[i] = (uint32_t)side;
        else
            ls_keys_refuse(k, key, ls_str_of("not two sizes"), "blocks such as [128, 128]");
    }
}

static void read_gptq(ls_keys *k, ls_scheme *s) {
    *s = (ls_scheme){LS_GPTQ_SCHEME, .symmetric = true};
    bool static_groups = false;
    ls_keys_bool(k, "sym", &s->symmetric);
    ls_keys_bool(k, "desc_act", &s->ordered);
    ls_keys_bool(k, "static_groups", &static_groups);
    s->ordered &= !static_groups;
    read_group_size(k, "group_size", s);
    const char *key = ls_keys_has(k, "checkpoint_format") ? "checkpoint_format" : "format";
    expect_one_of(k, key, "gptq gptq_v2", "gptq or gptq_v2");
    s->zeros_less_one = !is_one_of(k, key, "gptq_v2");
    expect_one_of(k, "format", s->zeros_less_one ? "gptq" : "gptq_v2", "the same checkpoint_format, gptq or gptq_v2");
    expect_one_of(k, "method", "gptq", "gptq");
}

static void read_awq(ls_keys *k, ls_scheme *s) {
    static const char *const keys[] = {"version", "format", "checkpoint_format"};
    s->kind = LS_AWQ_SCHEME;
    ls_keys_expect(k, "bits", 4, "4 bits");
    ls_keys_has(k, "sym"); /* its zero points are always read */
    read_group_size(k, "group_size", s);
    read_group_size(k, "q_group_size", s);
    for (size_t i = 0; i < LS_COUNT(keys); i++) expect_one_of(k, keys[i], "gemm", "gemm");
    expect_one_of(k, "method", "awq", "awq");
}

static void read_fp8(ls_keys *k, ls_scheme *s) {
    expect_one_of(k, "fmt", "e4m3", "e4m3");
    expect_one_of(k, "scale_fmt", "float ue8m0", "float scales");
    expect_one_of(k, "expert_dtype", "fp8", "fp8");
    ls_keys_has(k, "weight_per_tensor");
    ls_keys_has(k, "act_per_tensor");
    read_block(k, ls_keys_list(k, "weight_block_size"), "weight_block_size", s);
}

/* Each group of modules has settings of its own. A module must have the tensors that all groups of integers ask for. */
static void read_groups(ls_keys *k, ls_scheme *s) {
    ls_keys groups = ls_keys_section(k, "config_groups");
    size_t count = 0, of_integers = 0, with_zeros = 0, ordered = 0;
    for (void *at = json_object_iter((json_t *)groups.json); at;
         at = json_object_iter_next((json_t *)groups.json, at)) {
        ls_keys all = groups; /* which need not remember every name */
        ls_keys group = ls_keys_section(&all, json_object_iter_key(at)), weights = ls_keys_section(&group, "weights");
        if (!weights.json) continue;
        bool symmetric = true;
        ls_keys_bool(&weights, "symmetric", &symmetric);
        expect_one_of(&weights, "type", "int float", "int or float");
        read_block(&weights, ls_keys_list(&weights, "block_structure"), "block_structure", s);
        read_group_size(&weights, "group_size", s);
        const json_t *order = json_object_get(weights.json, "actorder");
        count++;
        if (!is_one_of(&weights, "type", "float")) {
            of_integers++;
            with_zeros += !symmetric;
            ordered +=
                json_is_true(order) || (json_is_string(order) && is_one_of(&weights, "actorder", "group dynamic"));
        }
        ls_keys_refuse_unread(&weights, (ls_unread){.harmless = {GROUP_HARMLESS}});
    }
    s->only_floats = count && !of_integers;
    s->has_zeros = of_integers && with_zeros == of_integers;
    s->ordered = of_integers && ordered == of_integers;
}

static void read_compressed_tensors(ls_keys *k, ls_scheme *s) {
    expect_one_of(
        k, "format",
        "float-quantized naive-quantized int-quantized pack-quantized nvfp4-pack-quantized mixed-precision dense",
        "FP8, NVFP4, or integers of 4 or 8 bits");
    ls_keys sparsity = ls_keys_section(k, "sparsity_config");
    expect_one_of(&sparsity, "format", "dense", "dense weights");
    read_groups(k, s);
}

static void read_modelopt(ls_keys *k, ls_scheme *s) {
    expect_one_of(k, "quant_algo", "fp8 fp8_per_channel_per_token fp8_pb_wo nvfp4 w4a16_nvfp4 mixed_precision",
                  "FP8 or NVFP4");
    if (is_one_of(k, "quant_algo", "fp8_pb_wo")) s->block[0] = s->block[1] = 128;
    ls_keys_has(k, "group_size");
    read_groups(k, s);
}

bool ls_read_scheme(ls_keys *k, ls_str method, ls_scheme *s) {
    static const struct {
        const char *methods, *harmless;
        void (*read)(ls_keys *keys, ls_scheme *scheme);
    } readers[] = {
        {"gptq", INTEGER_HARMLESS, read_gptq},
        {"awq", INTEGER_HARMLESS, read_awq},
        {"fp8 fbgemm_fp8", NULL, read_fp8},
        {"compressed-tensors compressed_tensors", COMPRESSED_HARMLESS, read_compressed_tensors},
        {"modelopt modelopt_fp4", NULL, read_modelopt},
    };
    for (size_t i = 0; i < LS_COUNT(readers); i++) {
        if (!ls_name_matches(method, readers[i].methods)) continue;
        s->kind = LS_SCALED_SCHEME;
        readers[i].read(k, s);
        ls_keys_refuse_unread(k, (ls_unread){.harmless = {COMMON_HARMLESS, readers[i].harmless}});
        return true;
    }
    return false;
}

ls_status ls_read_modelopt_file(const char *folder, ls_scheme *scheme, ls_error *err) {
    if (!ls_folder_has(folder, LS_MODELOPT_NAME)) return LS_OK;
    char *path = ls_path_join(folder, LS_MODELOPT_NAME);
    if (!path) return ls_out_of_memory(err);
    json_t *json;
    ls_status status = ls_json_read(folder, LS_MODELOPT_NAME, &json, err);
    ls_keys root = {.json = json, .path = path, .status = &status, .err = err};
    ls_keys section = ls_keys_section(&root, "quantization");
    if (status == LS_OK) ls_read_scheme(section.json ? &section : &root, ls_str_of("modelopt"), scheme);
    json_decref(json);
    ls_free(path);
    return status;
}
