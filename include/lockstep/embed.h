/* Embedding texts as vectors, and reranking documents for a query.
 *
 * A text's result depends on the model, the text and the options, and on nothing else: not on the device, the thread
 * count, the batch size, or the texts beside it. Open the model and its tokenizer as any other's. */
#ifndef LOCKSTEP_EMBED_H
#define LOCKSTEP_EMBED_H

#include <lockstep/model.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* What a model's files ask for. Owned by the library, which may add fields at the end. */
typedef struct {
    const char *pooling;      /* "mean", "cls", "last", or for a reranker "rank" */
    const char *prompt_names; /* for people: "query, document", or "" */
    uint32_t dimensions;      /* of a vector; 1 for a reranker */
    uint32_t max_tokens;      /* of a text or a pair, with its prompt and special tokens */
    bool reranks;             /* it scores pairs, and gives no vectors */
    bool normalizes;          /* its vectors have a length of 1 */
} ls_embedder_info;

/* NULL for a model that generates text. One that does not takes an ls_embedder in place of an ls_context. */
const ls_embedder_info *ls_model_describe_embedder(const ls_model *model);

/* UTF-8 that need not be terminated, and may be empty. */
typedef struct {
    const char *text;
    size_t length;
} ls_embed_text;

enum {
    /* A text that is too long loses its end, and a pair the end of its longer text first. Otherwise the call fails with
     * LS_ERR_CONTEXT. */
    LS_EMBED_TRUNCATE = 1,
    LS_EMBED_NORMALIZE = 2, /* vectors get a length of 1 even if the model's files do not ask for that */
    LS_EMBED_SPECIAL = 4    /* a control token spelled in a text, such as [SEP], becomes that token */
};

typedef struct {
    size_t size;
    /* What goes before each text, or before a query: one of the model's prompts by its name, or any terminated text.
     * With both NULL, the model's default prompt, if it has one. */
    const char *prompt_name, *prompt;
    size_t dimensions; /* keeps only the first so many, before normalizing; 0: ls_embedder_info's */
    size_t max_tokens; /* up to ls_model_info's context_length; 0: ls_embedder_info's */
    size_t flags;      /* 0 */
} ls_embed_options;
#define ls_embed_options_init(options) ls_embed_options_init_sized(options, sizeof(ls_embed_options))
void ls_embed_options_init_sized(ls_embed_options *options, size_t size);

/* ---- Embedders ---- */

/* Runs an embedding model or a reranker. One thread at a time may use it. */
typedef struct ls_embedder ls_embedder;

typedef struct {
    size_t size;
    size_t batch;   /* tokens in a forward pass, which a longer text has to itself; 0: what suits the device */
    size_t threads; /* for tokenizing, and on the CPU; 0: ls_default_threads() */
} ls_embedder_options;
#define ls_embedder_options_init(options) ls_embedder_options_init_sized(options, sizeof(ls_embedder_options))
void ls_embedder_options_init_sized(ls_embedder_options *options, size_t size);

/* The model and the tokenizer must outlive it. */
ls_status ls_embedder_open(const ls_model *model, const ls_tokenizer *tokenizer, const ls_embedder_options *options,
                           ls_embedder **out, ls_error *err);
void ls_embedder_close(ls_embedder *embedder);

/* `vectors` receives [count, dimensions]. Every text is checked before any runs, and a message counts them from 1. */
ls_status ls_embed(ls_embedder *embedder, const ls_embed_text *texts, size_t count, const ls_embed_options *options,
                   float *vectors, ls_error *err);

/* `scores` receives one for each document: the higher, the better it answers the query. */
ls_status ls_rerank(ls_embedder *embedder, ls_embed_text query, const ls_embed_text *documents, size_t count,
                    const ls_embed_options *options, float *scores, ls_error *err);

/* ---- The same in two steps, for a program that counts tokens, streams its results, or batches many callers ---- */

/* A text or a pair that has been tokenized and checked, with its options. Release it with ls_free. */
typedef struct ls_embed_input ls_embed_input;

/* `inputs` receives one for each text, or all NULL after a failure. `query` is for a reranker, and otherwise NULL. The
 * model may have been opened with LS_MODEL_DESCRIBE_ONLY. Any thread may call this, and it uses up to `threads`. */
ls_status ls_embed_prepare(const ls_model *model, const ls_tokenizer *tokenizer, const ls_embed_text *query,
                           const ls_embed_text *texts, size_t count, const ls_embed_options *options, size_t threads,
                           ls_embed_input **inputs, ls_error *err);

/* For a text that is the model's own token ids already. They must have its special tokens, and get no prompt. */
ls_status ls_embed_prepare_tokens(const ls_model *model, const ls_tokenizer *tokenizer, const int32_t *tokens,
                                  size_t count, const ls_embed_options *options, ls_embed_input **input, ls_error *err);

/* All that the model reads of it. */
const int32_t *ls_embed_input_tokens(const ls_embed_input *input, size_t *count);

/* Writes the inputs' vectors or scores one after another, each with its own dimensions. */
ls_status ls_embedder_run(ls_embedder *embedder, ls_embed_input *const *inputs, size_t count, float *results,
                          ls_error *err);

/* The tokens that it runs in one pass. */
size_t ls_embedder_batch(const ls_embedder *embedder);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
