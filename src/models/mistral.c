/* Mistral is Llama, with a sliding window in its earliest models. As a GGUF file it is a Llama. */
#include "models/llama.h"

static void read_folder(ls_keys *k, ls_config *c) {
    ls_str type; /* the multimodal class takes any text model */
    if (ls_keys_text(k, "model_type", &type) && !ls_str_is(type, "mistral"))
        ls_keys_refuse(k, "model_type", type, "mistral there");
    ls_llama_read_folder(k, c);
    ls_folder_read_common_window(k, c, c->window);
    if (ls_keys_has(k, "layer_types")) ls_folder_read_windows(k, c);
}

static const ls_shape shapes[] = {
    {"tiny-mistral", 96, 160, 2, 4, 1, 32, 515, 2048, 1e4F, 1e-5F, .window = 21},
    {0},
};

const ls_architecture ls_architecture_mistral = {
    .name = "mistral",
    .gguf_names = {"llama"},
    .model_type = "mistral",
    .multimodal_type = "mistral3",
    .classes = "MistralForCausalLM Mistral3ForConditionalGeneration",
    .harmless = "*projector_* vision_feature_layer",
    .gguf_interleaves = true,
    .read_folder = read_folder,
    .write_gguf = ls_gguf_write_decoder,
    .window_period = LS_EVERY_LAYER,
    .build = ls_llama_build_plain,
    .shapes = shapes,
    .defaults = {LS_SIZES(32, 4096, 14336, 32, 32000, 131072), .kv_heads = 8, .norm_epsilon = 1e-6F, .rope.base = 1e4,
                 .window = 4096},
};
