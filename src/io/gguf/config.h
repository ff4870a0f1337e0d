/* A config as the keys of a GGUF file. The parts that only some architectures have are for their hooks to call. */
#ifndef LS_IO_GGUF_CONFIG_H
#define LS_IO_GGUF_CONFIG_H

#include "io/family.h"
#include "io/gguf/writer.h"

/* The family that a file names, and a reader of the keys under that name. `status` must be LS_OK. */
ls_status ls_gguf_open_keys(const ls_gguf *gguf, const char *path, ls_status *status, ls_error *err, ls_keys *keys,
                            const ls_family **family);

/* Reads and checks the keys. The config comes with its vocabulary and tied_head, as the tensors show them. */
void ls_gguf_read_config(ls_keys *keys, const ls_family *family, ls_config *config);

/* Refuses a part's keys that were not read and could matter. */
void ls_gguf_refuse_unread(ls_keys *keys, const ls_family *family, const ls_gguf *part);

/* RMSNorm's epsilon, and RoPE. */
void ls_gguf_read_decoder(ls_keys *keys, const ls_family *family, ls_config *config);
/* `period` is for a file that does not say which layers have the window; with 0, it must. */
void ls_gguf_read_windows(ls_keys *keys, ls_config *config, uint32_t period);
/* These two keys are written only where a model differs from its family. */
void ls_gguf_read_activation(ls_keys *keys, ls_config *config);
void ls_gguf_read_attention_scale(ls_keys *keys, ls_config *config);

/* Puts keys under a family's name. */
struct ls_key_writer {
    ls_gguf_writer *gguf;
    const ls_family *family;
    char name[LS_KEY_SIZE];
};

/* The whole name, which lasts until the next call. */
const char *ls_gguf_key_name(ls_key_writer *writer, const char *key);
void ls_gguf_write_size(ls_key_writer *writer, const char *key, uint32_t value);
void ls_gguf_write_number(ls_key_writer *writer, const char *key, double value);

void ls_gguf_write_config(ls_gguf_writer *writer, const ls_config *config);
void ls_gguf_write_decoder(ls_key_writer *writer, const ls_config *config);
/* `usual` is what a file without the key would get. */
void ls_gguf_write_attention_scale(ls_key_writer *writer, const ls_config *config, float usual);

#endif
