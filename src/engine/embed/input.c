/* From texts and options to the tokens that an embedder reads, as sentence-transformers makes them. */
#include "engine/embed/input.h"

#include "base/environment.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/utf8.h"
#include "io/embedding.h"
#include "tokenizer/encoder.h"

#include <stdio.h>

enum {
    COUNTED_BYTES = 1 << 20, /* a text up to this long has its tokens counted, even if they are far too many */
    USUAL_TOKEN_BYTES = 8,
    MARGIN_TOKENS = 2 * LS_MOST_WORD_CHARACTERS, /* so far before a cut, the tokens are those of the whole text */
    THREAD_BYTES = 16 << 10,                     /* of text, that repay starting a thread */
    GRAIN = 8
};

static const ls_embed_options defaults = {.size = sizeof defaults};

void ls_embed_options_init_sized(ls_embed_options *options, size_t size) {
    ls_options_init(options, size, &defaults, sizeof defaults);
}

const int32_t *ls_embed_input_tokens(const ls_embed_input *input, size_t *count) {
    *count = input->count;
    return input->tokens;
}

typedef struct {
    int32_t *ids;
    size_t count;
    bool is_part; /* of a text that has far too many */
} token_list;

typedef struct {
    const ls_model *model;
    const ls_tokenizer *tokenizer;
    ls_embed_options options; /* with no zeros left */
    bool is_pair;
    size_t special_tokens; /* in each input */
    ls_str prompt;
    size_t prompt_tokens; /* that the mean leaves out */
    token_list query;
    const ls_embed_text *texts;
    ls_embed_input **inputs;
    atomic_size_t failed; /* the least index that did, or SIZE_MAX */
} preparation;

/* ---- Options ---- */

ls_status ls_check_embedder(const ls_model *model, ls_error *err) {
    if (ls_model_describe_embedder(model)) return LS_OK;
    return ls_fail(err, LS_ERR_ARGUMENT,
                   "this model generates text, and cannot embed or rerank; use an embedder such as "
                   "sentence-transformers/all-MiniLM-L6-v2, or a reranker such as cross-encoder/ms-marco-MiniLM-L6-v2");
}

static ls_status check_task(const preparation *p, ls_error *err) {
    LS_TRY(ls_check_embedder(p->model, err));
    if (p->model->embedder_info.reranks != p->is_pair)
        return ls_fail(err, LS_ERR_ARGUMENT,
                       p->is_pair ? "this model embeds texts, and cannot rerank; use a cross-encoder such as "
                                    "cross-encoder/ms-marco-MiniLM-L6-v2"
                                  : "this model reranks documents, and cannot embed; use an embedder such as "
                                    "sentence-transformers/all-MiniLM-L6-v2");
    const ls_tokenizer *t = p->tokenizer;
    if (p->is_pair && !t->ending.separators)
        return ls_fail(
            err, LS_ERR_UNSUPPORTED,
            "the model's tokenizer joins a pair of texts as neither BERT nor RoBERTa does; use another model");
    if (p->model->config.embedding.lowercases && !(t->normalizer.steps & LS_STEP_LOWERCASE))
        return ls_fail(err, LS_ERR_UNSUPPORTED,
                       "the model's sentence_bert_config.json has do_lower_case, but its tokenizer keeps case; set it "
                       "to false, and lowercase the texts first");
    return ls_tokenizer_check_ending(t, err);
}

static ls_status find_prompt(preparation *p, ls_error *err) {
    const char *name = p->options.prompt_name, *names = p->model->prompt_names;
    if (name && p->options.prompt)
        return ls_fail(err, LS_ERR_ARGUMENT, "there is both a prompt and a prompt's name; give one");
    const char *prompt = p->options.prompt ? p->options.prompt : ls_prompts_find(&p->model->prompts, name ? name : "");
    if (name && !prompt)
        return ls_fail(err, LS_ERR_ARGUMENT, "the model has no prompt named '%.80s'; %s%s", name,
                       *names ? "choose one of " : "its files name none, so give the prompt's text", names);
    p->prompt = ls_str_of(prompt ? prompt : "");
    return ls_check_text(p->prompt, "the prompt", err);
}

static ls_status read_options(preparation *p, const ls_embed_options *given, ls_error *err) {
    if (!p->model || !p->tokenizer) return ls_fail(err, LS_ERR_ARGUMENT, "embedding needs a model and its tokenizer");
    ls_embed_options *o = &p->options;
    *o = defaults;
    LS_TRY(ls_options_read(o, sizeof *o, given, "ls_embed_options", err));
    LS_TRY(check_task(p, err));
    const ls_embedder_info *info = &p->model->embedder_info;
    if (o->flags & ~(size_t)(LS_EMBED_TRUNCATE | LS_EMBED_NORMALIZE | LS_EMBED_SPECIAL))
        return ls_fail(err, LS_ERR_ARGUMENT, "unknown flags 0x%zX; pass LS_EMBED_ flags or 0", o->flags);
    if (!o->dimensions) o->dimensions = info->dimensions;
    if (o->dimensions > info->dimensions)
        return ls_fail(err, LS_ERR_ARGUMENT, "%zu dimensions are more than the model's %u; ask for at most that",
                       o->dimensions, info->dimensions);
    const ls_ending *ending = &p->tokenizer->ending;
    p->special_tokens = (size_t)(p->tokenizer->bos != LS_NO_TOKEN) + (ending->end != LS_NO_TOKEN) +
                        (p->is_pair ? ending->separators : 0);
    if (!o->max_tokens) o->max_tokens = info->max_tokens;
    if (o->max_tokens <= p->special_tokens || o->max_tokens > p->model->config.context_length)
        return ls_fail(err, LS_ERR_ARGUMENT, "a limit of %zu tokens is out of this model's range; use %zu to %u",
                       o->max_tokens, p->special_tokens + 1, p->model->config.context_length);
    return find_prompt(p, err);
}

/* ---- Tokens ---- */

/* Encodes longer and longer starts of the text, until one is all of it or has more tokens than can matter. */
static ls_status encode_start(const preparation *p, ls_str text, token_list *out, ls_error *err) {
    const size_t enough = p->options.max_tokens + MARGIN_TOKENS;
    size_t bytes = LS_MAX(USUAL_TOKEN_BYTES * enough, p->options.flags & LS_EMBED_TRUNCATE ? 0 : COUNTED_BYTES);
    for (;; bytes *= 4) {
        size_t length = LS_MIN(bytes, text.length);
        while (length < text.length && ls_utf8_continues(text.data[length])) length++;
        ls_encoder encoder;
        ls_encoder_start_within(&encoder, p->tokenizer, SIZE_MAX);
        const ls_status status =
            ls_encoder_text(&encoder, ls_str_slice(text, 0, length), p->options.flags & LS_EMBED_SPECIAL, err);
        LS_TRY(ls_encoder_finish(&encoder, status, &out->ids, &out->count));
        out->is_part = length < text.length;
        if (!out->is_part || out->count >= enough) return LS_OK;
        ls_free(out->ids);
    }
}

/* `name` is the subject of a message. */
static ls_status encode(const preparation *p, ls_str prompt, ls_embed_text given, const char *name, token_list *out,
                        ls_error *err) {
    if (given.length && !given.text) return ls_fail(err, LS_ERR_ARGUMENT, "%s has a length but is NULL", name);
    const ls_str text = {given.length ? given.text : "", given.length};
    LS_TRY(ls_check_text(text, name, err));
    if (!prompt.length) return encode_start(p, text, out, err);
    ls_bytes joined = {0};
    ls_status status = ls_bytes_append(&joined, prompt.data, prompt.length, err);
    if (status == LS_OK) status = ls_bytes_append(&joined, text.data, text.length, err);
    if (status == LS_OK) status = encode_start(p, ls_bytes_str(&joined), out, err);
    ls_free(joined.data);
    return status;
}

/* The longer of the two gives way first, down to half of the room. */
static void truncate_pair(size_t *first, size_t *second, size_t room) {
    if (*first + *second <= room) return;
    size_t *shorter = *first > *second ? second : first, *longer = *first > *second ? first : second;
    *shorter = LS_MIN(*shorter, room / 2);
    *longer = room - *shorter;
}

static void append(ls_embed_input *input, const int32_t *ids, size_t count) {
    if (!count || *ids == LS_NO_TOKEN) return;
    memcpy(input->tokens + input->count, ids, count * sizeof *ids);
    input->count += count;
}

static ls_status check_ids(const preparation *p, const ls_embed_input *input, const char *name, ls_error *err) {
    for (size_t i = 0; i < input->count; i++)
        if ((uint32_t)input->tokens[i] >= p->model->config.vocabulary)
            return ls_fail(err, LS_ERR_ARGUMENT,
                           "%s has the token id %d, but the model's go from 0 to %u; use its own tokenizer", name,
                           input->tokens[i], p->model->config.vocabulary - 1);
    return LS_OK;
}

/* Puts the special tokens, and any query, around a text's. */
static ls_status assemble(const preparation *p, token_list text, const char *name, ls_embed_input **out,
                          ls_error *err) {
    const ls_tokenizer *t = p->tokenizer;
    const size_t whole = p->special_tokens + p->query.count + text.count, limit = p->options.max_tokens;
    if (whole > limit && !(p->options.flags & LS_EMBED_TRUNCATE))
        return ls_fail(
            err, LS_ERR_CONTEXT, "%s has %s%zu tokens%s, but the limit is %zu; shorten it, or ask for truncation", name,
            text.is_part || p->query.is_part ? "at least " : "", whole, p->is_pair ? " with the query" : "", limit);
    size_t query_count = p->query.count;
    truncate_pair(&query_count, &text.count, limit - p->special_tokens);
    ls_embed_input *input = *out = ls_calloc(1, sizeof *input + LS_MIN(whole, limit) * sizeof *input->tokens);
    if (!input) return ls_out_of_memory(err);
    append(input, &t->bos, 1);
    const size_t after_prompt = input->count + p->prompt_tokens;
    append(input, p->query.ids, query_count);
    for (size_t i = 0; p->is_pair && i < t->ending.separators; i++) append(input, &t->ending.end, 1);
    input->second_type = p->is_pair && t->ending.second_type ? input->count : SIZE_MAX;
    append(input, text.ids, text.count);
    append(input, &t->ending.end, 1);
    input->after_prompt = p->prompt.length && input->count ? LS_MIN(after_prompt, input->count - 1) : 0;
    input->dimensions = p->options.dimensions;
    input->normalizes = !p->is_pair && (p->model->embedder_info.normalizes || p->options.flags & LS_EMBED_NORMALIZE);
    return check_ids(p, input, name, err);
}

static ls_status prepare_text(const preparation *p, size_t index, ls_error *err) {
    char name[32] = "";
    if (err) snprintf(name, sizeof name, "%s %zu", p->is_pair ? "document" : "text", index + 1);
    token_list text = {0};
    ls_status status = encode(p, p->is_pair ? ls_str_of("") : p->prompt, p->texts[index], name, &text, err);
    if (status == LS_OK) status = assemble(p, text, name, &p->inputs[index], err);
    ls_free(text.ids);
    return status;
}

static void prepare_texts(void *argument, size_t begin, size_t end, size_t worker) {
    (void)worker;
    preparation *p = argument;
    for (size_t i = begin; i < end && i < p->failed; i++) {
        if (prepare_text(p, i, NULL) == LS_OK) continue;
        for (size_t least = p->failed; i < least && !atomic_compare_exchange_weak(&p->failed, &least, i);) {
        }
    }
}

static ls_status prepare_all(preparation *p, const ls_embed_text *query, size_t count, size_t threads, ls_error *err) {
    if (query) {
        LS_TRY(encode(p, p->prompt, *query, "the query", &p->query, err));
    } else if (p->model->config.embedding.skips_prompt) {
        token_list prompt = {0};
        LS_TRY(encode_start(p, p->prompt, &prompt, err));
        p->prompt_tokens = prompt.count;
        ls_free(prompt.ids);
    }
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++) bytes += p->texts[i].length;
    ls_pool *pool;
    LS_TRY(ls_pool_open(
        LS_MIN(threads ? threads : ls_default_threads(), 1 + LS_MIN(bytes / THREAD_BYTES, count / GRAIN)), &pool, err));
    const ls_environment caller = ls_environment_enter();
    ls_pool_run(pool, prepare_texts, p, count, GRAIN);
    ls_environment_leave(caller);
    ls_pool_close(pool);
    if (p->failed == SIZE_MAX) return LS_OK;
    /* Once more, for its message. If it passes now, it was memory that failed. */
    ls_free(p->inputs[p->failed]);
    p->inputs[p->failed] = NULL;
    LS_TRY(prepare_text(p, p->failed, err));
    return ls_out_of_memory(err);
}

ls_status ls_embed_prepare(const ls_model *model, const ls_tokenizer *tokenizer, const ls_embed_text *query,
                           const ls_embed_text *texts, size_t count, const ls_embed_options *options, size_t threads,
                           ls_embed_input **inputs, ls_error *err) {
    if (count && (!texts || !inputs))
        return ls_fail(err, LS_ERR_ARGUMENT, "embedding needs texts, and a place for what becomes of them");
    for (size_t i = 0; i < count; i++) inputs[i] = NULL;
    preparation p = {model, tokenizer, .is_pair = query, .texts = texts, .inputs = inputs, .failed = SIZE_MAX};
    ls_status status = read_options(&p, options, err);
    if (status == LS_OK) status = prepare_all(&p, query, count, threads, err);
    ls_free(p.query.ids);
    for (size_t i = 0; status != LS_OK && i < count; i++) {
        ls_free(inputs[i]);
        inputs[i] = NULL;
    }
    return status;
}

/* Another tokenizer's ids would give a vector that means nothing, and seldom have this one's special tokens. */
ls_status ls_embed_prepare_tokens(const ls_model *model, const ls_tokenizer *tokenizer, const int32_t *tokens,
                                  size_t count, const ls_embed_options *options, ls_embed_input **input,
                                  ls_error *err) {
    if (input) *input = NULL;
    if (!tokens || !input)
        return ls_fail(err, LS_ERR_ARGUMENT, "embedding needs tokens, and a place for what becomes of them");
    preparation p = {model, tokenizer, .failed = SIZE_MAX};
    LS_TRY(read_options(&p, options, err));
    if (p.options.prompt || p.options.prompt_name)
        return ls_fail(err, LS_ERR_ARGUMENT, "token ids take no prompt; give text");
    p.prompt = ls_str_of("");
    const bool has_bos = tokenizer->bos != LS_NO_TOKEN, has_end = tokenizer->ending.end != LS_NO_TOKEN;
    if (count < p.special_tokens || (has_bos && tokens[0] != tokenizer->bos) ||
        (has_end && tokens[count - 1] != tokenizer->ending.end))
        return ls_fail(err, LS_ERR_ARGUMENT,
                       "the token ids lack this model's special tokens, so they may be another tokenizer's; give text");
    const token_list text = {(int32_t *)tokens + has_bos, count - p.special_tokens, false};
    for (size_t i = 0; i < text.count; i++)
        if (text.ids[i] < 0) return ls_fail(err, LS_ERR_ARGUMENT, "%d is no token id; give text", text.ids[i]);
    const ls_status status = assemble(&p, text, "the text", input, err);
    if (status != LS_OK) {
        ls_free(*input);
        *input = NULL;
    }
    return status;
}
