/* A config as the keys of a GGUF file. The parts that only some architectures have are for their hooks to call. */
#ifndef LS_IO_GGUF_CONFIG_H
#define LS_IO_GGUF_CONFIG_H

#include "io/architecture.h"
#include "io/gguf/writer.h"

/* The one that general.architecture names, or NULL. */
const ls_architecture *ls_gguf_architecture(ls_architectures known, ls_str name);

/* Starts a config as the defaults of the architecture that a file names, and turns the reader to its keys. */
ls_status ls_gguf_find_architecture(ls_keys *keys, ls_architectures known, ls_config *config);

/* Reads and checks the keys. The config comes with what the tensors show: vocabulary, tied_head and rope.longrope. */
void ls_gguf_read_config(ls_keys *keys, ls_config *config);

/* Refuses a part's keys that were not read and could matter. */
void ls_gguf_refuse_unread(ls_keys *keys, const ls_config *config, const ls_gguf *part);

/* RMSNorm's epsilon, and RoPE. The second lets a file leave out the epsilon and the base. */
void ls_gguf_read_decoder(ls_keys *keys, ls_config *config);
void ls_gguf_read_given_decoder(ls_keys *keys, ls_config *config);
/* `period` is for a file that does not say which layers have the window; with 0, it must. */
void ls_gguf_read_windows(ls_keys *keys, ls_config *config, uint32_t period);

/* For one of own_gguf_sizes, which the file must have, and may give for each layer. Returns whether it did. */
bool ls_gguf_read_layer_sizes(ls_keys *keys, const char *key, const ls_config *config, uint32_t sizes[LS_MAX_LAYERS]);

/* Puts keys under an architecture's name. */
struct ls_key_writer {
    ls_gguf_writer *gguf;
    const char *prefix;
    char name[LS_KEY_SIZE];
    float usual_scale;  /* of attention: what a file without the key would get, if the architecture has its own */
    bool lists_windows; /* llama.cpp takes no period for this architecture */
};

/* The whole name, which lasts until the next call. */
const char *ls_gguf_key_name(ls_key_writer *writer, const char *key);
void ls_gguf_write_size(ls_key_writer *writer, const char *key, uint32_t value);
void ls_gguf_write_number(ls_key_writer *writer, const char *key, double value);

void ls_gguf_write_config(ls_gguf_writer *writer, const ls_config *config);
void ls_gguf_write_decoder(ls_key_writer *writer, const ls_config *config);

#endif
