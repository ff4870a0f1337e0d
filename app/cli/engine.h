/* The library's handles, opened as the command line asks and with failures reported. */
#ifndef CLI_ENGINE_H
#define CLI_ENGINE_H

#include <lockstep/model.h>

enum { MAX_THREADS = 1024, MAX_BATCH = 1 << 14, MAX_TOKENS = 1 << 24, MAX_REPEAT = 1000 };

/* Zero and NULL stand for the library's defaults. */
typedef struct {
    const char *model; /* MODEL, as given */
    const char *device, *quant;
    uint64_t threads, batch, context, gpu_memory;
    uint64_t sequences; /* that a split leaves room for */
    bool fingerprints;  /* see LS_MODEL_FINGERPRINT */
} engine_options;

#define QUANT_OPTION(o)                                                                                                \
    {                                                                                                                  \
        "--quant", NULL, "TYPE", "convert float weights while loading", .text = &(o).quant,                            \
                                                                        .choices = "q8_0|q4_0|f16|f32"                 \
    }
#define DEVICE_OPTION(o, help)                                                                                         \
    { "--device", NULL, "NAME", help, .text = &(o).device }
#define GPU_MEMORY_OPTION(o)                                                                                           \
    {                                                                                                                  \
        "--gpu-memory", NULL, "SIZE", "most to take of each GPU, such as 8G; the rest goes to the CPU",                \
            .whole = &(o).gpu_memory, .min = 1, .max = UINT64_C(1) << 50, .is_size = true                              \
    }
#define THREADS_OPTION(o, help)                                                                                        \
    { "--threads", "-t", "N", help, .whole = &(o).threads, .min = 1, .max = MAX_THREADS }
#define BATCH_OPTION(o, help)                                                                                          \
    { "--batch", "-b", "N", help, .whole = &(o).batch, .min = 1, .max = MAX_BATCH }
#define CONTEXT_OPTION(o)                                                                                              \
    {                                                                                                                  \
        "--context", "-c", "N", "most tokens in a sequence (default: the model's limit)",                              \
            .whole = &(o).context, .min = 1, .max = MAX_TOKENS, .as_default = "0"                                      \
    }

/* The rows that every command which runs a model has in its table: those for loading it, and all. */
#define MODEL_OPTIONS(o)                                                                                               \
    DEVICE_OPTION(o, "from 'lockstep devices', or a list: cuda,cpu (default: the fastest)"), GPU_MEMORY_OPTION(o),     \
        THREADS_OPTION(o, "CPU threads (default: one a processor)"), QUANT_OPTION(o)
#define BATCH_HELP "tokens in a forward pass (default: 512, or 2048 on CUDA)"
#define ENGINE_OPTIONS(o) CONTEXT_OPTION(o), BATCH_OPTION(o, BATCH_HELP), MODEL_OPTIONS(o)

/* Fails, with the library's reason, if one of a list of devices cannot be used. */
bool check_device(const char *names);

/* The local path of MODEL, downloaded if need be, for the caller to free; or NULL. */
char *fetch_model(const engine_options *options);

/* These return NULL after reporting. Those that take MODEL download it. */
ls_tokenizer *open_tokenizer(const engine_options *options);
ls_tokenizer *open_tokenizer_alone(const engine_options *options); /* downloads no weights that it can avoid */
ls_model *open_model(const engine_options *options);
ls_model *open_reference(const engine_options *options, const char *model); /* with any float weights as f32 */
ls_context *open_context(const ls_model *model, const ls_context_options *settings);

/* Says so if --quant left the model's weights as they were. open_model does this itself. */
void note_unconverted(const engine_options *options, const ls_model *model);

ls_model_options load_settings(const engine_options *options);
ls_context_options context_settings(const engine_options *options);
size_t batch_size(const engine_options *options, const ls_model *model);

/* What a response calls MODEL. A local path is not the clients' business. */
enum { MODEL_NAME_BYTES = 256 };
void name_model(char name[MODEL_NAME_BYTES], const char *model);

bool is_cpu(const char *device);
bool runs_on_cpu(const ls_model *model);

/* How many rows of logits to ask for at a time. With a large vocabulary, a whole batch of them outweighs the model. */
size_t logit_rows(const ls_model *model);

/* Fails if `what` ("the prompt"), of `count` tokens, does not fit in the context. Call it with a NULL model to check
 * against --context before anything is loaded. */
bool check_fits(const engine_options *options, const ls_model *model, const char *what, size_t count);

/* A feed of `count` tokens to one sequence that asks for nothing back. */
ls_feed feed_of(size_t sequence, const int32_t *tokens, size_t count);
bool run_feeds(ls_context *context, const ls_feed *feeds, size_t count);

/* Token ids that are the same on every machine, for the caller to free; or NULL. */
int32_t *seeded_tokens(size_t count, uint32_t vocabulary);

/* All that ls_device_list gives, for the caller to free; or NULL. */
ls_device_info *list_devices(size_t *count);

static inline size_t smaller(size_t a, size_t b) { return a < b ? a : b; }
static inline size_t larger(size_t a, size_t b) { return a > b ? a : b; }

#endif
