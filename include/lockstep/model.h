/* Models, the contexts that run them, and generation.
 *
 * The logits at a position depend on the weights and on the sequence's tokens up to there, and on nothing else: not on
 * the device, the thread count, the batch size, how the tokens were split between calls, or the other sequences. */
#ifndef LOCKSTEP_MODEL_H
#define LOCKSTEP_MODEL_H

#include <lockstep/grammar.h>
#include <lockstep/kernels.h>
#include <lockstep/text.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* ---- Models ---- */

/* Weights on a device, or split over several. Immutable once open: threads may share it. It must outlive its contexts.
 */
typedef struct ls_model ls_model;

enum {
    LS_MODEL_FINGERPRINT = 1,  /* hash the weights while loading them, for ls_model_info */
    LS_MODEL_DESCRIBE_ONLY = 2 /* check the files, but load no weights: it has no fingerprint, and takes no context */
};

typedef struct {
    size_t size;
    /* A name from ls_device_list, or a list such as "cuda:0,cuda:1,cpu" to split the model over. What the GPUs have no
     * room for goes to the CPU, if it is listed. NULL: the fastest present, and others if the model needs them. */
    const char *device;
    const char *quant; /* "q8_0", "q4_0", "f16" or "f32": converts float matrices at loading; NULL: as stored */
    size_t threads;    /* for loading; 0: ls_default_threads() */
    size_t flags;      /* 0 */
    /* The most bytes that the weights, and the caches and work space of all its contexts, take of each GPU. What does
     * not fit goes to the CPU, listed or not. 0: what is free. */
    size_t gpu_memory;
    /* A split leaves room for one context with these ls_context_options. Its cache gets room for `context_length`
     * tokens in all; or for 0, for 8,192, or 4,096 if that avoids a split. */
    size_t context_length, batch, sequences; /* 0: the defaults */
} ls_model_options;
#define ls_model_options_init(options) ls_model_options_init_sized(options, sizeof(ls_model_options))
void ls_model_options_init_sized(ls_model_options *options, size_t size);

/* `path` is a GGUF file, a Hugging Face folder, or "shape:NAME:TYPE" for seeded random weights. */
ls_status ls_model_open(const char *path, const ls_model_options *options, ls_model **out, ls_error *err);
void ls_model_close(ls_model *model);

/* Receives one line for people, like an ls_error's. */
typedef void ls_message_fn(void *user, const char *message);

/* Checks a model's files without reading its weights. Where ls_model_open stops at the first thing that Lockstep lacks,
 * this goes on, and gives `on_unsupported` each architecture, key, tensor type and extra tensor, up to 64 in all. That
 * may be NULL. The error is the first of them. */
ls_status ls_model_check(const char *path, ls_message_fn *on_unsupported, void *user, ls_error *err);

/* Checks that a Hugging Face folder's config.json describes a model that can be run. The weights need not be there. */
ls_status ls_model_check_folder(const char *folder, ls_error *err);

/* Owned by the library, which may add fields at the end. */
typedef struct {
    const char *architecture;
    const char *device;         /* those that hold the weights: "cpu:avx2", "cuda:0,cpu:avx2" */
    const char *formats;        /* of the matrices as loaded, most bytes first: "q4_0, q8_0" */
    uint64_t parameters;        /* a tied head counts once */
    uint64_t layer_parameters;  /* in the layers' matrices: the multiply-adds for each prompt token */
    uint64_t bytes_per_token;   /* the weights that decoding one token reads, as a file would store them */
    uint64_t cache_token_bytes; /* KV cache for each token */
    uint32_t layers, width, ffn_width, heads, kv_heads, head_size, vocabulary;
    uint32_t context_length; /* the longest that it was trained for */
    uint32_t batch;          /* that suits its devices: 2,048 on CUDA, and otherwise 512; or less if it is split */
    uint64_t fingerprint;    /* of the weights and settings, the same on every device; 0 unless it was asked for */
    uint64_t state_bytes;    /* of one state of its recurrent layers; 0 if it has none */
    uint32_t experts, chosen_experts; /* in a layer, and for a token; 0 if it is dense */
    uint64_t weight_bytes;            /* that the weights take, on all its devices */
    const char *split;                /* a line for people on what went where; NULL unless it was split */
    uint64_t cache_tokens;            /* that the cache_bytes of its shares are for */
} ls_model_info;
const ls_model_info *ls_model_describe(const ls_model *model);

/* What a model has on one device. Owned by the library, which may add fields at the end. */
typedef struct {
    const char *device;
    uint32_t layers, expert_layers; /* with their KV cache; and those whose experts are here */
    uint64_t weight_bytes;
    uint64_t work_bytes, cache_bytes; /* for the context that the model's options describe */
    uint64_t bytes_per_token;         /* of its matrices as loaded, that decoding one token reads */
    uint64_t room;                    /* the bytes that it could have had there, as it was opened */
} ls_model_share;

/* Returns NULL past the last. */
const ls_model_share *ls_model_describe_share(const ls_model *model, size_t index);

/* Fails with LS_ERR_MEMORY if the model's devices have fewer bytes free. They are divided as its weights are. */
ls_status ls_model_check_room(const ls_model *model, size_t bytes, ls_error *err);

/* ---- Writing a model as GGUF ---- */

typedef struct {
    size_t size;
    const char *quant; /* of the layers' matrices: "q8_0", "q4_0", "f16", "f32", or the ternary "tq2_0" or "i2_s" */
    const char *head;  /* of the output head: "q8_0", "q4_0", "f16" or "f32"; NULL: what suits `quant` */
    size_t threads;    /* 0: ls_default_threads() */
} ls_quantize_options;
#define ls_quantize_options_init(options) ls_quantize_options_init_sized(options, sizeof(ls_quantize_options))
void ls_quantize_options_init_sized(ls_quantize_options *options, size_t size);

/* Receives a file piece by piece; `total` is the size of the whole. Return false to fail with LS_ERR_IO. */
typedef bool ls_write_fn(void *user, const void *bytes, size_t count, uint64_t total);

/* Converts what ls_model_open takes, with its tokenizer and chat template, a few megabytes at a time. The bytes are the
 * same on every machine. After a failure, discard those that were written. */
ls_status ls_model_quantize(const char *path, const ls_quantize_options *options, ls_write_fn *write, void *user,
                            ls_error *err);

/* ---- Contexts ---- */

/* Numbered sequences of tokens with their KV cache, which grows as they do, in pages of 64 tokens that they can share.
 * One thread at a time may use it. */
typedef struct ls_context ls_context;

/* Sees the result of each operation of a forward pass, as [rows, width]. `index` and `name` are the same in every
 * pass and on every device. For finding where two runs part ways: it makes a pass much slower. */
typedef void ls_trace_fn(void *user, size_t index, const char *name, const float *values, size_t rows, size_t width);

typedef struct {
    size_t size;
    size_t context_length; /* tokens in each sequence; 0: the model's own limit, which this may not exceed */
    size_t
        batch; /* tokens in each forward pass; 0: ls_model_info's batch, of which up to 512 give logits or a sample */
    size_t sequences;   /* 1 */
    size_t threads;     /* on the CPU; 0: ls_default_threads() */
    ls_trace_fn *trace; /* NULL */
    void *trace_user;
    /* The cache grows to this many tokens before it drops any that a sequence has left behind (see ls_context_reuse),
     * and further only for what sequences hold. 0: those last until their pages are needed. Saved states of
     * recurrent layers may take as many bytes again. */
    size_t cache_tokens;
} ls_context_options;
#define ls_context_options_init(options) ls_context_options_init_sized(options, sizeof(ls_context_options))
void ls_context_options_init_sized(ls_context_options *options, size_t size);

ls_status ls_context_open(const ls_model *model, const ls_context_options *options, ls_context **out, ls_error *err);
void ls_context_close(ls_context *context);

/* The most tokens that a sequence can hold, and how many one does. */
size_t ls_context_capacity(const ls_context *context);
size_t ls_context_length(const ls_context *context, size_t sequence);

/* The tokens in the cache, whether a sequence holds them or has left them behind. Those that are shared count once. */
size_t ls_context_cached(const ls_context *context);

/* Forgets all but the first `length` tokens of a sequence. Layers with a sliding window keep little more than that, so
 * after going back by more than a batch, the next feed may first run the remaining tokens again. With recurrent
 * layers it runs those since the last state that was saved. */
void ls_context_truncate(ls_context *context, size_t sequence, size_t length);

/* Prepares a sequence to hold `tokens`: it becomes the longest start of them that is in the cache, from any sequence.
 * Returns that length, so feed the rest. The last is never kept, since what follows it needs its logits, nor is a start
 * whose sliding window has been dropped, or at whose end recurrent layers have no saved state. What the sequence held
 * before is left behind in the cache: with no tokens, that is all this does. */
size_t ls_context_reuse(ls_context *context, size_t sequence, const int32_t *tokens, size_t count);

/* Tokens to append to one sequence, and what is wanted back. */
typedef struct {
    size_t size;
    size_t sequence;
    const int32_t *tokens;
    size_t count;                /* at least 1 */
    float *logits;               /* receives [logit_rows, vocabulary] */
    size_t logit_rows;           /* logits are wanted after each of the last logit_rows tokens; 0 */
    const ls_sampling *sampling; /* if not NULL, the token that follows is sampled on the device... */
    int32_t *next_token;         /* ...and written here. It is not appended */
    size_t draw_rows;            /* 1. With more, next_token receives the sample after each of that many last tokens */
} ls_feed;
#define ls_feed_init(feed) ls_feed_init_sized(feed, sizeof(ls_feed))
void ls_feed_init_sized(ls_feed *feed, size_t size);

/* Runs `count` feeds, each for a different sequence, in as few forward passes as the context's batch allows.
 * On failure every sequence keeps the length that it had. If each feed is just the token that was last sampled for it,
 * a GPU goes on to the step after while the caller deals with this one. That changes the speed and nothing else. */
ls_status ls_context_feed(ls_context *context, const ls_feed *feeds, size_t count, ls_error *err);

/* ---- Generation ---- */

/* Receives the reply piece by piece. Each piece is whole UTF-8, and not terminated. Return false to stop. */
typedef bool ls_text_fn(void *user, const char *text, size_t length);

typedef enum {
    LS_EVENT_TEXT = 0,      /* a piece of the answer */
    LS_EVENT_REASONING = 1, /* a piece of the reasoning */
    LS_EVENT_CALL = 2,      /* a whole tool call. One that is malformed or cut short is text instead */
    /* With LS_GENERATE_STREAM_CALLS: a piece of the arguments of a call that is being written. The pieces lack at least
     * the last brace. The whole call still follows, or else its text. */
    LS_EVENT_ARGUMENTS = 3
} ls_event_kind;

/* A part of a reply, with none of its format's tags or the white space beside them. Text that resumes after another
 * part starts with an empty line. Owned by the library, which may add fields at the end, and kinds that a flag asks
 * for.
 */
typedef struct {
    ls_event_kind kind;
    const char *text; /* whole UTF-8, not terminated. Of a call, its arguments: JSON, as the model wrote it */
    size_t length;
    const char *name; /* of a call's function, terminated; otherwise NULL */
} ls_event;

/* Return false to stop. */
typedef bool ls_event_fn(void *user, const ls_event *event);

/* A token with a number: a bias, or a log-probability. */
typedef struct {
    int32_t token;
    float value;
} ls_token_value;

/* What the model made of one token. The values are the log-softmax of its logits, before any bias, penalty or
 * temperature. Owned by the library, which may add fields at the end. */
typedef struct {
    size_t position; /* in the sequence */
    ls_token_value chosen;
    const ls_token_value *top; /* the most likely first, and the lowest id on a tie */
    size_t top_count;
} ls_token_score;

/* Is called for each token of the reply but the one that ends it, before any of that token's text is delivered. */
typedef void ls_token_fn(void *user, const ls_token_score *score);

typedef enum {
    LS_FINISH_END = 0,        /* the model ended its reply */
    LS_FINISH_STOP = 1,       /* at a stop string */
    LS_FINISH_MAX_TOKENS = 2, /* at max_tokens */
    LS_FINISH_CONTEXT = 3,    /* the context is full */
    LS_FINISH_CANCELLED = 4   /* a callback returned false, or by ls_scheduler_cancel */
} ls_finish;

/* How a reply ended. Owned by the library, which may add fields at the end. */
typedef struct {
    ls_status status;
    const char *message;      /* if that is not LS_OK */
    ls_finish finish;         /* if it is */
    size_t cached;            /* tokens of the prompt that a scheduler found in the cache */
    size_t generated;         /* tokens sampled */
    size_t guessed, accepted; /* tokens that speculation proposed, and those of them that were sampled */
    size_t reasoning;         /* tokens sampled within the reasoning */
    const char *stop;         /* for LS_FINISH_STOP, the one of the options' stops */
    const int32_t *tokens;    /* those that were sampled, until on_done returns */
} ls_outcome;

typedef void ls_done_fn(void *user, const ls_outcome *outcome);

enum {
    /* The reply is a new message of a chat, and does not continue the prompt. It then loses the space that a
     * SentencePiece tokenizer such as Llama 2's puts in front of a text. Implies LS_GENERATE_TAGS. */
    LS_GENERATE_NEW_TEXT = 1,
    /* Where the last tokens repeat earlier ones, those that followed there are run in the same pass, and kept as far as
     * they are the ones sampled. This turns that off, which changes the speed and nothing else. */
    LS_GENERATE_NO_SPECULATION = 2,
    LS_GENERATE_IGNORE_END = 4,   /* go on past a token that ends a reply */
    LS_GENERATE_SCORE_PROMPT = 8, /* on_token is first called for each token of the prompt but its first */
    /* The prompt is a chat, so the reply is parsed into answer, reasoning and tool calls; otherwise all is answer. Give
     * this alone to continue an assistant's message. on_text has <think>, <tool_call> and their closing tags even where
     * they are control tokens. For on_text, a reply in gpt-oss's harmony format becomes <think>its reasoning</think>,
     * its answer, and <tool_call>{"name": ..., "arguments": ...}</tool_call>. */
    LS_GENERATE_TAGS = 16,
    /* The tags that a harmony reply is given have LS_TAG_MARK after their '<', and that byte of the model's becomes
     * U+FFFD. Prefer on_event, which has no tags to tell from text. */
    LS_GENERATE_MARK_TAGS = 32,
    LS_GENERATE_STREAM_CALLS = 64, /* on_event also gets LS_EVENT_ARGUMENTS */
    LS_GENERATE_SCORE_END = 128    /* on_token is also called for the token that ends the reply */
};

#define LS_TAG_MARK "\036"

enum { LS_MAX_TOP_TOKENS = 64 };

typedef struct {
    size_t size;
    size_t sequence;             /* 0 */
    size_t max_tokens;           /* SIZE_MAX */
    const ls_sampling *sampling; /* NULL: the most likely token */
    /* The reply ends before the first of these in its answer. One may also be a control token or a tag. */
    const char *const *stops;
    size_t stop_count;
    ls_text_fn *on_text;
    void *user;
    size_t flags; /* 0 */
    /* Before a sample, each bias is added to its token's logit. Then a token that the reply has n > 0 times loses
     * n * frequency_penalty + presence_penalty. With these or with on_token, logits are read back from the device. */
    const ls_token_value *biases;
    size_t bias_count;
    float frequency_penalty, presence_penalty; /* 0 */
    ls_token_fn *on_token;
    size_t top_count;    /* for on_token: 0 to LS_MAX_TOP_TOKENS */
    ls_done_fn *on_done; /* is called last, unless the arguments are refused */
    /* For a scheduler. A prompt starts only from what replies with the same salt, of any bytes, left in the cache. */
    const char *cache_salt;
    size_t cache_salt_length;
    size_t client; /* clients get equal shares of the sequences, and take turns to prefill; 0 */
    size_t group;  /* so do the groups within a client, such as the choices of one request; 0: a group of its own */
    ls_event_fn *on_event; /* receives the reply as events, beside on_text or in its place */
    const char *tools;     /* as in ls_chat_request, and borrowed until the reply ends. NULL: a call is text */
    /* Before the biases, the logit of each token among the last repeat_window, of the prompt too, is divided by this,
     * or multiplied if it is negative. That is transformers' repetition_penalty. */
    float repeat_penalty;   /* 1: off */
    uint32_t repeat_window; /* 0: all */
    /* Only tokens that keep the reply within this are sampled, after any reasoning of a chat's. It is borrowed until
     * the reply ends, and must be for the same tokenizer. NULL: any text. */
    const ls_grammar *grammar;
} ls_generate_options;
#define ls_generate_options_init(options) ls_generate_options_init_sized(options, sizeof(ls_generate_options))
void ls_generate_options_init_sized(ls_generate_options *options, size_t size);

/* A sampling parameter by its name in the server's API: a field of ls_sampling such as "top_k", or a penalty. */
typedef struct {
    const char *name;
    double value;
} ls_parameter;

/* Sets the defaults that the model's files give, then the `given` parameters over them, and points the options at
 * `sampling`. Fill both structs with their _init first. With a NULL tokenizer, or a given temperature of 0, which asks
 * for the most likely token, the files' defaults are left out. */
ls_status ls_generate_configure(ls_generate_options *options, ls_sampling *sampling, const ls_tokenizer *tokenizer,
                                const ls_parameter *given, size_t count, ls_error *err);

/* Appends the prompt to a sequence and streams the reply. `finish` and `generated`, the number of tokens sampled, may
 * be NULL. The sequence then holds the prompt and every token sampled but the last. */
ls_status ls_generate(ls_context *context, const ls_tokenizer *tokenizer, const int32_t *prompt, size_t count,
                      const ls_generate_options *options, ls_finish *finish, size_t *generated, ls_error *err);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
