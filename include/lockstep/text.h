/* Text to tokens and back, and the form that a model expects a conversation in. */
#ifndef LOCKSTEP_TEXT_H
#define LOCKSTEP_TEXT_H

#include <lockstep/base.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* Any number of threads may share one, except while an ls_tokenizer_set_ function runs. */
typedef struct ls_tokenizer ls_tokenizer;

/* Reads the tokenizer of a GGUF file, which need not hold weights, or of a Hugging Face folder. Random weights
 * ("shape:...") have one that makes a token of each byte. */
ls_status ls_tokenizer_open(const char *path, ls_tokenizer **out, ls_error *err);
void ls_tokenizer_close(ls_tokenizer *tokenizer);

enum {
    LS_ENCODE_BOS = 1,    /* start with the BOS token, if this model's text does. An encoder's gets its last too */
    LS_ENCODE_SPECIAL = 2 /* a control token spelled in the text becomes that token; otherwise it stays text */
};

/* Encodes `length` bytes of UTF-8. Release *tokens with ls_free. Invalid UTF-8 is refused. */
ls_status ls_tokenizer_encode(const ls_tokenizer *tokenizer, const char *text, size_t length, uint32_t flags,
                              int32_t **tokens, size_t *count, ls_error *err);

/* The same, but it fails with LS_ERR_CONTEXT if the text has more than `limit` tokens. However long the text is, that
 * takes little longer than encoding `limit` tokens does. */
ls_status ls_tokenizer_encode_within(const ls_tokenizer *tokenizer, const char *text, size_t length, uint32_t flags,
                                     size_t limit, int32_t **tokens, size_t *count, ls_error *err);

/* Whether the model's files give a default for a sampling parameter, and if so its value. The names are the server's:
 * "temperature", "top_k", "top_p", "min_p", "repeat_penalty", "repeat_window", "frequency_penalty" and
 * "presence_penalty". */
bool ls_tokenizer_sampling_default(const ls_tokenizer *tokenizer, const char *name, double *value);

/* Pins the clock that a chat template reads to the start of a day, given as "YYYY-MM-DD". NULL: the local time. */
ls_status ls_tokenizer_set_date(ls_tokenizer *tokenizer, const char *date, ls_error *err);

/* Of all in the tokenizer that a reply depends on: its vocabulary and steps, the tokens that end a reply, the sampling
 * defaults, the chat templates, and the date if they can print it. It is cheap. For a chat, use the request's
 * `fingerprint`, since the clock may move between two calls. */
uint64_t ls_tokenizer_fingerprint(const ls_tokenizer *tokenizer);

typedef struct {
    const char *role;    /* "system", "user" or "assistant" */
    const char *content; /* UTF-8; never read as control tokens */
    size_t length;       /* of content, in bytes */
} ls_message;

/* Renders a conversation and the cue for the assistant's reply with the chat template, and encodes that. What the
 * template would refuse or drop is first rewritten, and a last message of the assistant's is continued: see
 * docs/chat.md. Release *tokens with ls_free.
 * LS_ERR_ARGUMENT:    the conversation is malformed, or the template refuses it.
 * LS_ERR_FORMAT:      the template is damaged.
 * LS_ERR_UNSUPPORTED: there is no template, it needs a part of Jinja that Lockstep lacks, or content is not text. */
ls_status ls_tokenizer_encode_chat(const ls_tokenizer *tokenizer, const ls_message *messages, size_t message_count,
                                   int32_t **tokens, size_t *count, ls_error *err);

/* With a cue and neither of the first two, a last message of the assistant's that calls no tool is left open, for the
 * reply to continue. */
enum {
    LS_CHAT_NEW_TURN = 1, /* the last message is always closed */
    LS_CHAT_CONTINUE = 2, /* it is always left open, whatever its role and `cue` (continue_final_message) */
    /* A model that would reason first answers at once. For any other, the prompt is the same as without this. */
    LS_CHAT_NO_THINKING = 4,
    /* Tools, calls and results are written as text with <tool_call> tags, and not in the template's own form. It is for
     * a template that lacks LS_CHAT_TOOLS. */
    LS_CHAT_PLAIN_TOOLS = 8
};

/* A conversation as JSON, in the form that transformers' apply_chat_template takes. None of its text is ever read as
 * control tokens. */
typedef struct {
    size_t size;
    const char *messages;  /* an array of objects, each with a "role" */
    const char *tools;     /* an array of tool definitions, or NULL */
    const char *variables; /* an object of more values for the template, such as "enable_thinking"; or NULL */
    bool cue;              /* end with the cue for the assistant's reply (add_generation_prompt); true by default */
    size_t limit;          /* encoding fails early with LS_ERR_CONTEXT past this many tokens; SIZE_MAX by default */
    /* Unless NULL, it gets ls_tokenizer_fingerprint for the date that the template saw, mixed with any time of day that
     * the template printed. */
    uint64_t *fingerprint;
    bool *continues; /* unless NULL, it gets whether the reply goes on with the last message */
    uint64_t flags;  /* of those above; 0 */
} ls_chat_request;
#define ls_chat_request_init(request) ls_chat_request_init_sized(request, sizeof(ls_chat_request))
void ls_chat_request_init_sized(ls_chat_request *request, size_t size);

/* Like ls_tokenizer_encode_chat. */
ls_status ls_tokenizer_encode_request(const ls_tokenizer *tokenizer, const ls_chat_request *request, int32_t **tokens,
                                      size_t *count, ls_error *err);

/* Gives what the template prints, terminated, for ls_free. It is for reading: it no longer shows which bytes were the
 * user's, and lacks the BOS that encoding may add. */
ls_status ls_tokenizer_render_request(const ls_tokenizer *tokenizer, const ls_chat_request *request, char **text,
                                      size_t *length, ls_error *err);

enum {
    LS_CHAT_TOOLS = 1,            /* given tools, the model is asked for calls in a form that Lockstep parses */
    LS_CHAT_REASONING_EFFORT = 2, /* the template prints the variable "reasoning_effort" */
    LS_CHAT_THINKS = 4            /* it reads "enable_thinking", or knows of <think> tags */
};

/* Finds which of those hold for the chat template. Only the first call takes any time. */
ls_status ls_tokenizer_chat_abilities(const ls_tokenizer *tokenizer, uint32_t *abilities, ls_error *err);

/* Replaces the model's chat templates with a copy of this Jinja source. If that does not parse, nothing changes. */
ls_status ls_tokenizer_set_chat_template(ls_tokenizer *tokenizer, const char *source, size_t length, ls_error *err);

/* True also for a damaged template, so that using it gives the cause. */
bool ls_tokenizer_has_chat_template(const ls_tokenizer *tokenizer);

/* The source of the "chat_template", or the spelling of a special token that it is given, such as "eos_token"; or NULL.
 * It is not terminated, and lasts until the template is replaced. */
const char *ls_tokenizer_chat_setting(const ls_tokenizer *tokenizer, const char *name, size_t *length);

/* The bytes that a token stands for, which may begin or end inside a UTF-8 character. They live as long as the
 * tokenizer and are not terminated. A control token, and an id outside the vocabulary, have none. */
const char *ls_tokenizer_piece(const ls_tokenizer *tokenizer, int32_t token, size_t *length);

enum { LS_DECODE_SPECIAL = 1 /* spell out control tokens */ };

/* Joins the tokens' pieces, with U+FFFD for bytes that are not UTF-8. Gives a terminated text, for ls_free. */
ls_status ls_tokenizer_decode(const ls_tokenizer *tokenizer, const int32_t *tokens, size_t count, uint32_t flags,
                              char **text, size_t *length, ls_error *err);

/* Whether the token ends a reply. */
bool ls_tokenizer_is_end(const ls_tokenizer *tokenizer, int32_t token);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
