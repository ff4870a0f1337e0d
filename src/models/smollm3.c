/* SmolLM3 is Llama with no RoPE in every fourth layer. */
#include "models/llama.h"

/* The list has 1 for a layer with RoPE, despite its name. It overrides the interval, and must keep to one. */
static void read_folder(ls_keys *k, ls_config *c) {
    ls_llama_read_folder(k, c);
    const json_t *list = ls_keys_list(k, "no_rope_layers");
    if (!list) return;
    bool regular = json_array_size(list) >= c->layers;
    c->no_rope_interval = LS_EVERY_LAYER;
    for (uint32_t i = 0; regular && i < LS_MIN(c->layers, LS_MAX_LAYERS); i++) {
        const json_t *flag = json_array_get(list, i);
        const bool has_rope = json_is_true(flag) || json_number_value(flag) != 0;
        if (!has_rope) c->no_rope_interval = LS_MIN(c->no_rope_interval, i + 1);
        regular = has_rope == ls_config_has_rope(c, i);
    }
    if (!regular)
        ls_keys_refuse(k, "no_rope_layers", ls_str_of("irregular"),
                       "a flag for each layer, and zeros at a fixed interval");
}

static const ls_shape shapes[] = {
    {"smollm3-3b", 2048, 11008, 36, 16, 4, 128, 128256, 65536, 5e6F, 1e-6F, .tied_head = true},
    {"tiny-smollm3", 96, 160, 5, 4, 2, 32, 515, 2048, 5e6F, 1e-6F, .tied_head = true},
    {0},
};

const ls_architecture ls_architecture_smollm3 = {
    .name = "smollm3",
    .gguf_names = {"smollm3"},
    .model_type = "smollm3",
    .classes = "SmolLM3ForCausalLM",
    .gguf_interleaves = true,
    .sizes =
        (const ls_size_key[]){
            {"no_rope_layer_interval", "no_rope_layer_interval", offsetof(ls_config, no_rope_interval), true}, {0}},
    .read_folder = read_folder,
    .read_gguf = ls_llama_read_gguf,
    .write_gguf = ls_gguf_write_decoder,
    .adapt_gguf = ls_llama_split_fused,
    .build = ls_llama_build_plain,
    .shapes = shapes,
    .defaults = {LS_SIZES(36, 2048, 11008, 16, 128256, 32768), .kv_heads = 4, .norm_epsilon = 1e-6F, .tied_head = true,
                 .rope.base = 2e6, .no_rope_interval = 4},
};
