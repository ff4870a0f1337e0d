/* Seeded models, and the parts of a source that do not depend on a file. */
#include "base/memory.h"
#include "models/model.h"
#include "support/source_checks.h"

#include <fenv.h>

/* A shape has the tensors that its architecture asks for. */
static ls_source *open_drawn(const char *path) {
    ls_source *source = source_open(path);
    assert_int_equal(ls_model_check_source(source, path, NULL), LS_OK);
    for (size_t i = 0; i < source->count; i++) source->entries[i].taken = false;
    return source;
}

static void tiny_llama_has_its_sizes_and_spreads(void **state) {
    (void)state;
    ls_source *source = open_drawn("shape:tiny-llama:q4_0");
    assert_source_config(source, (ls_config){&ls_architecture_llama, 2, 288, 544, 6, 2, 48, 515, 2048, 1e-5F, LS_SILU,
                                             false, .rope = {.base = 1e4, .factor = 1}});
    const ls_tensor *down = source_take(source, "blk.1.ffn_down.weight", &ls_format_q4_0, 288, 544);
    assert_null(down->data);
    assert_true(down->mean == 0 && down->deviation == 1 / sqrtf(544) && down->interleaved_head == 0);
    const ls_tensor *norm = source_take(source, "blk.0.attn_norm.weight", &ls_format_f32, 1, 288);
    assert_true(norm->mean == 1 && norm->deviation == 0.06F);
    source_take(source, "blk.0.attn_k.weight", &ls_format_q4_0, 96, 288);
    source_take(source, "output.weight", &ls_format_q8_0, 515, 288);
    assert_null(ls_source_take(source, "blk.0.attn_sub_norm.weight"));
    assert_null(ls_source_take(source, "blk.2.attn_q.weight"));
    ls_source_close(source);
}

static void tiny_bitnet_is_ternary_in_any_rounding_mode(void **state) {
    (void)state;
    fesetround(FE_UPWARD);
    ls_source *source = open_drawn("shape:tiny-bitnet:i2_s");
    assert_int_equal(fegetround(), FE_UPWARD);
    fesetround(FE_TONEAREST);
    assert_source_config(source, (ls_config){&ls_architecture_bitnet, 2, 384, 640, 3, 1, 128, 515, 2048, 1e-5F,
                                             LS_RELU_SQUARED, true, .rope = {.base = 5e5, .factor = 1}});
    const ls_tensor *up = source_take(source, "blk.0.ffn_up.weight", &ls_format_i2_s, 640, 384);
    assert_true(up->scale == 1 / sqrtf(384) * sqrtf(1.5F));
    source_take(source, "blk.1.attn_sub_norm.weight", &ls_format_f32, 1, 384);
    source_take(source, "blk.1.ffn_sub_norm.weight", &ls_format_f32, 1, 640);
    assert_null(ls_source_take(source, "output.weight"));
    ls_source_close(source);
}

static void the_embedding_has_a_pinned_seed_and_at_least_8_bits(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"shape:tiny-llama:f32", "f32"},   {"shape:tiny-llama:f16", "f16"},   {"shape:tiny-llama:bf16", "bf16"},
        {"shape:tiny-llama:Q8_0", "q8_0"}, {"shape:tiny-llama:q4_0", "q8_0"}, {"shape:tiny-llama:i2_s", "f16"},
    };
    for (size_t i = 0; i < LS_COUNT(cases); i++) {
        ls_source *source = open_drawn(cases[i][0]);
        const ls_tensor *table = source_take(source, "token_embd.weight", ls_format_named(cases[i][1]), 515, 288);
        assert_int_equal(table->seed, 0x2D85B88E70E67727);
        ls_source_close(source);
    }
}

static void real_shapes_have_the_published_parameter_counts(void **state) {
    (void)state;
    static const struct {
        const char *path;
        size_t parameters;
    } cases[] = {
        {"shape:bitnet-2b:i2_s", 2412820480},
        {"shape:llama-3.2-1b:q4_0", 1235814400},
        {"shape:qwen3-0.6b:q4_0", 596049920},
        {"shape:gemma3-1b:q4_0", 999885952},
        {"shape:gpt2-124m:f32", 124439808},
        {"shape:smollm2-135m:q8_0", 134515008},
        {"shape:llama-3.1-8b:f16", 8030261248},
        {"shape:gpt-oss-20b:mxfp4", 20914757184},
        {"shape:llama-3.2-1b/4:f16", (1235814400 - 2048) / 4 + 2048},
    };
    for (size_t i = 0; i < LS_COUNT(cases); i++) {
        ls_source *source = open_drawn(cases[i].path);
        size_t parameters = 0;
        for (const ls_tensor *tensor; (tensor = source_untaken(source)); ls_source_take(source, tensor->name))
            parameters += tensor->rows * tensor->columns;
        assert_int_equal(parameters, cases[i].parameters);
        ls_source_close(source);
    }
}

static void the_mixed_type_gives_half_the_layers_finer_values(void **state) {
    (void)state;
    ls_source *source = open_drawn("shape:llama-3.2-1b:q4_k_m");
    size_t finer = 0;
    for (const ls_tensor *tensor; (tensor = source_untaken(source)); ls_source_take(source, tensor->name))
        finer += tensor->format == &ls_format_q6_k;
    assert_int_equal(finer, 1 + 2 * 8); /* the embedding; and attn_v and ffn_down */
    ls_source_close(source);
}

static void unknown_names_get_the_known_ones(void **state) {
    (void)state;
    assert_source_refused("shape:", LS_ERR_ARGUMENT, "llama-3.2-1b, smollm2-135m");
    assert_source_refused("shape:tiny:f16", LS_ERR_ARGUMENT, "tiny-gpt2, tiny-gpt-oss");
    assert_source_refused("shape:tiny-llama", LS_ERR_ARGUMENT, "q8_0, q4_0, i2_s");
    assert_source_refused("shape:tiny-llama/3:f16", LS_ERR_ARGUMENT, "N is from 1 to 2");
    assert_source_refused("shape:tiny-llama/2x:f16", LS_ERR_ARGUMENT, "N is from 1 to 2");
    assert_source_refused("shape:tiny-llama:f16:2", LS_ERR_ARGUMENT, "no known type");
    assert_source_refused("", LS_ERR_ARGUMENT, "empty");
    ls_source_close(NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tiny_llama_has_its_sizes_and_spreads),
        cmocka_unit_test(tiny_bitnet_is_ternary_in_any_rounding_mode),
        cmocka_unit_test(the_embedding_has_a_pinned_seed_and_at_least_8_bits),
        cmocka_unit_test(real_shapes_have_the_published_parameter_counts),
        cmocka_unit_test(the_mixed_type_gives_half_the_layers_finer_values),
        cmocka_unit_test(unknown_names_get_the_known_ones),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
