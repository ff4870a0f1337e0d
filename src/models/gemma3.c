/* Gemma 3: Llama with norms on both sides of each branch and on Q and K, and a sliding window in most layers. */
#include "models/llama.h"

static void read_folder(ls_keys *k, ls_config *c) {
    ls_folder_read_decoder(k, c);
    ls_folder_read_two_ropes(k, c);
    ls_config_read_activation(k, "hidden_activation", c);
    float size = 0;
    if (ls_keys_float(k, "query_pre_attn_scalar", &size)) c->attention_scale = 1 / sqrtf(size);
    uint32_t period = c->architecture->window_period;
    ls_keys_size(k, "sliding_window_pattern", &period);
    ls_config_set_period(c, period);
    ls_folder_read_windows(k, c);
}

enum { LAYERS_OF_1B = 26, LAYERS_OF_4B = 34, LAYERS_OF_12B = 48, LAYERS_OF_27B = 62 };

/* GGUF files do not give the scores' scale. The 27B's is by hidden size / heads, and the others' the usual one. */
static float gguf_scale(const ls_config *c) {
    const uint32_t share = c->hidden_size / c->heads;
    return c->layers == LAYERS_OF_27B && share ? 1 / sqrtf((float)share) : 0;
}

/* Ollama's files leave to its runner what the published models have: the usual epsilon and bases and, with vision, a
 * factor of 8. The 1B's has a soft cap of 30, which neither the model nor that runner applies. */
static void read_ollama(ls_keys *k, ls_config *c) {
    enum { VISION_ROPE_FACTOR = 8, STRAY_SOFT_CAP = 30 };
    const bool has_vision = c->layers == LAYERS_OF_4B || c->layers == LAYERS_OF_12B || c->layers == LAYERS_OF_27B;
    const bool names_scaling = ls_keys_has(k, "rope.scaling.type") || ls_keys_has(k, "rope.scaling.factor");
    if (!has_vision && ls_keys_has(k, "mm.tokens_per_image")) ls_keys_require(k, "rope.scaling.type");
    ls_keys_require(k, "attention.sliding_window");
    ls_keys_number(k, "rope.global.freq_base", &c->rope.base);
    ls_keys_number(k, "rope.local.freq_base", &c->window_rope_base);
    ls_gguf_read_given_decoder(k, c);
    if (has_vision && !names_scaling) c->rope.factor = VISION_ROPE_FACTOR;
    float cap = 0;
    if (c->layers == LAYERS_OF_1B && ls_keys_float(k, "final_logit_softcapping", &cap) && cap != 0)
        ls_keys_expect(k, "final_logit_softcapping", STRAY_SOFT_CAP, "no soft cap");
}

static void read_gguf(ls_keys *k, ls_config *c) {
    const bool is_ollamas = ls_keys_has(k, "mm.tokens_per_image") || ls_keys_has(k, "rope.global.freq_base");
    (is_ollamas ? read_ollama : ls_llama_read_gguf)(k, c);
    ls_keys_number(k, "rope.freq_base_swa", &c->window_rope_base);
    c->attention_scale = gguf_scale(c);
    ls_gguf_read_windows(k, c, c->architecture->window_period);
}

static void write_gguf(ls_key_writer *w, const ls_config *c) {
    ls_gguf_write_decoder(w, c);
    ls_gguf_write_number(w, "rope.freq_base_swa", c->window_rope_base);
    w->usual_scale = gguf_scale(c);
}

static const ls_shape shapes[] = {
    {"gemma3-1b", 1152, 6912, 26, 4, 1, 256, 262144, 32768, 1e6F, 1e-6F, .window = 512, .tied_head = true},
    {"tiny-gemma3", 96, 160, 7, 2, 1, 80, 515, 2048, 1e6F, 1e-6F, .window = 21, .tied_head = true},
    {0},
};

const ls_architecture ls_architecture_gemma3 = {
    .name = "gemma3",
    .gguf_names = {"gemma3"},
    .model_type = "gemma3_text",
    .multimodal_type = "gemma3",
    .classes = "Gemma3ForCausalLM Gemma3ForConditionalGeneration",
    .harmless = "hidden_act",
    .modules = (const ls_alias[]){{"post_attention_layernorm", "post_attention_norm"},
                                  {"pre_feedforward_layernorm", "ffn_norm"},
                                  {"post_feedforward_layernorm", "post_ffw_norm"},
                                  {0}},
    .folder_norms_less_one = true,
    .read_folder = read_folder,
    .read_gguf = read_gguf,
    .write_gguf = write_gguf,
    .adapt_gguf = ls_llama_adapt_gguf,
    .window_period = 6,
    .build = ls_llama_build,
    .traits = LS_HEAD_NORMS | LS_POST_NORMS | LS_SCALED_EMBEDDING,
    .shapes = shapes,
    .defaults = {LS_SIZES(26, 2304, 9216, 8, 262208, 131072), .kv_heads = 4, .head_size = 256, .norm_epsilon = 1e-6F,
                 .activation = LS_GELU, .tied_head = true, .rope.base = 1e6, .window_rope_base = 1e4,
                 .attention_scale = 0.0625F, .window = 4096},
};
