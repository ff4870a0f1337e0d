/* OpenAI's /v1/embeddings, and /v1/rerank as Cohere, Jina and vLLM have it. */
#include "ranking.h"
#include "server/parameters.h"
#include "server/protocol.h"

#include <nettle/base64.h>
#include <stdlib.h>

/* ---- Reading ---- */

static const parameter common_parameters[] = {
    {"user", NULL},        {"truncate", NULL},    {"truncate_prompt_tokens", NULL},
    {"prompt_name", NULL}, {"stream", "[false]"}, {NULL, NULL}};

/* vLLM's way to ask for truncation is a number of tokens, or -1 for the model's limit. */
static bool read_options(request *r, ls_embed_options *o, problem *p) {
    ls_embed_options_init(o);
    o->max_tokens = r->settings->capacity;
    const json_t *tokens = member(r->body, "truncate_prompt_tokens");
    bool truncates = r->settings->truncates || tokens;
    string_view name = {0};
    if (!read_string(r->body, "user", &r->user, p) || !read_flag(r->body, "truncate", &truncates, p) ||
        !read_string(r->body, "prompt_name", &name, p))
        return false;
    o->prompt_name = name.text;
    o->flags = truncates ? LS_EMBED_TRUNCATE : 0;
    return json_number_value(tokens) == -1 ||
           read_whole(r->body, "truncate_prompt_tokens", 1, (double)o->max_tokens, &o->max_tokens, p);
}

static bool make_room(request *r, size_t count, const char *name, problem *p) {
    if (count > MAX_TEXTS)
        return invalid(p, name, "`%s` has %zu items, and the limit is %d; send fewer at a time", name, count,
                       MAX_TEXTS);
    r->texts.inputs = calloc(count + 1, sizeof(ls_embed_input *));
    r->texts.count = r->texts.inputs ? count : 0;
    return r->texts.inputs || no_memory(p);
}

/* Of a list, or of a lone string that stands for a list of one. A document may be an object that holds its text. */
static const json_t *text_at(const json_t *list, size_t index) {
    const json_t *item = json_is_array(list) ? json_array_get(list, index) : list;
    return json_is_object(item) ? member(item, "text") : item;
}

static bool read_texts(request *r, const char *name, const ls_embed_text *query, const ls_embed_options *o,
                       problem *p) {
    const json_t *list = member(r->body, name);
    if (!make_room(r, json_is_array(list) ? json_array_size(list) : 1, name, p)) return false;
    ls_embed_text texts[MAX_TEXTS];
    for (size_t i = 0; i < r->texts.count; i++) {
        const json_t *text = text_at(list, i);
        if (!json_is_string(text)) return invalid(p, name, "item %zu of `%s` is no text; give a string", i + 1, name);
        texts[i] = (ls_embed_text){json_string_value(text), json_string_length(text)};
    }
    ls_error err;
    const model_settings *s = r->settings;
    const ls_status status =
        ls_embed_prepare(s->embedder, s->tokenizer, query, texts, r->texts.count, o, 1, r->texts.inputs, &err);
    return succeeded(status, &err, status == LS_ERR_CONTEXT ? name : NULL, p);
}

static bool read_id_list(request *r, const json_t *ids, const ls_embed_options *o, ls_embed_input **out, problem *p) {
    const size_t count = json_array_size(ids);
    int32_t *tokens = calloc(count + 1, sizeof *tokens);
    if (!tokens) return no_memory(p);
    for (size_t i = 0; i < count; i++) {
        const json_t *id = json_array_get(ids, i);
        tokens[i] = json_is_integer(id) && is_within(id, 0, INT32_MAX) ? (int32_t)json_integer_value(id) : -1;
    }
    ls_error err;
    const ls_status status =
        ls_embed_prepare_tokens(r->settings->embedder, r->settings->tokenizer, tokens, count, o, out, &err);
    free(tokens);
    if (status != LS_ERR_ARGUMENT) return succeeded(status, &err, "input", p);
    return invalid(p, "input", "%.400s (for LangChain's OpenAIEmbeddings, set check_embedding_ctx_length=False)",
                   err.message);
}

static bool read_input(request *r, const ls_embed_options *o, problem *p) {
    const json_t *input = member(r->body, "input"), *first = json_array_get(input, 0);
    if (!json_is_string(input) && !first)
        return invalid(p, "input", "`input` is missing, empty or malformed; give a string or a list of them");
    if (!json_is_number(first) && !json_is_array(first)) return read_texts(r, "input", NULL, o, p);
    const bool is_one = json_is_number(first);
    bool ok = make_room(r, is_one ? 1 : json_array_size(input), "input", p);
    for (size_t i = 0; ok && i < r->texts.count; i++)
        ok = read_id_list(r, is_one ? input : json_array_get(input, i), o, &r->texts.inputs[i], p);
    return ok;
}

static bool read_embeddings(request *r, const char *body, size_t length, uint64_t random_seed, problem *p) {
    static const parameter taken[] = {{"input", NULL},
                                      {"dimensions", NULL},
                                      {"normalize", "[true]"},
                                      {"encoding_format", "[\"float\", \"base64\"]"},
                                      {NULL, NULL}};
    (void)random_seed;
    ls_embed_options o;
    if (!request_parse(r, body, length, p) || !check_parameters(r->body, NULL, taken, common_parameters, p) ||
        !read_options(r, &o, p))
        return false;
    size_t *dimensions = &r->texts.dimensions;
    *dimensions = ls_model_describe_embedder(r->settings->embedder)->dimensions;
    if (!read_whole(r->body, "dimensions", 1, (double)*dimensions, dimensions, p)) return false;
    o.dimensions = *dimensions;
    if (member(r->body, "normalize")) o.flags |= LS_EMBED_NORMALIZE;
    return read_input(r, &o, p);
}

static bool read_rerank(request *r, const char *body, size_t length, uint64_t random_seed, problem *p) {
    static const parameter taken[] = {
        {"query", NULL}, {"documents", NULL}, {"top_n", NULL}, {"return_documents", NULL}, {NULL, NULL}};
    (void)random_seed;
    ls_embed_options o;
    bool flag;
    r->texts.dimensions = 1;
    if (!request_parse(r, body, length, p) || !check_parameters(r->body, NULL, taken, common_parameters, p) ||
        !read_options(r, &o, p) || !read_flag(r->body, "return_documents", &flag, p) ||
        !read_whole(r->body, "top_n", 0, INT32_MAX, &r->texts.top, p))
        return false;
    const json_t *query = member(r->body, "query");
    if (!json_is_string(query)) return invalid(p, "query", "`query` is missing or malformed; give a string");
    if (!json_is_array(member(r->body, "documents")))
        return invalid(p, "documents", "`documents` is missing or malformed; give a list of strings");
    return read_texts(r, "documents", &(ls_embed_text){json_string_value(query), json_string_length(query)}, &o, p);
}

/* ---- Answering. Nine digits give a float's bits back ---- */

static void put_head(buffer *out, const request *r, const char *list) {
    const size_t tokens = request_text_tokens(r);
    put(out, "{\"object\":\"list\",\"model\":");
    put_any_string(out, r->settings->name);
    put_format(out, ",\"usage\":{\"prompt_tokens\":%zu,\"total_tokens\":%zu},\"%s\":[", tokens, tokens, list);
}

static void put_base64(buffer *out, const float *vector, size_t count) {
    enum { PIECE = 3 * 64 }; /* floats: whole groups of three bytes */
    char text[BASE64_ENCODE_RAW_LENGTH(PIECE * sizeof *vector)];
    put(out, "\"");
    for (size_t i = 0; i < count; i += PIECE) {
        const size_t bytes = (count - i < PIECE ? count - i : PIECE) * sizeof *vector;
        base64_encode_raw(text, bytes, (const uint8_t *)(vector + i));
        put_bytes(out, text, BASE64_ENCODE_RAW_LENGTH(bytes));
    }
    put(out, "\"");
}

static void put_floats(buffer *out, const float *vector, size_t count) {
    for (size_t i = 0; i < count; i++) put_format(out, "%c%.9g", i ? ',' : '[', vector[i]);
    put(out, "]");
}

static void put_embeddings(buffer *out, const request *r) {
    const bool base64 = is_word(member(r->body, "encoding_format"), "base64");
    put_head(out, r, "data");
    for (size_t i = 0; i < r->texts.count; i++) {
        put_format(out, "%s{\"object\":\"embedding\",\"index\":%zu,\"embedding\":", i ? "," : "", i);
        (base64 ? put_base64 : put_floats)(out, r->texts.results + i * r->texts.dimensions, r->texts.dimensions);
        put(out, "}");
    }
    put(out, "]}\n");
}

static void put_ranking(buffer *out, const request *r) {
    const text_batch *texts = &r->texts;
    const bool with_texts = json_is_true(member(r->body, "return_documents"));
    const float *order[MAX_TEXTS];
    rank_scores(order, texts->results, texts->count);
    put_head(out, r, "results");
    for (size_t i = 0; i < (texts->top && texts->top < texts->count ? texts->top : texts->count); i++) {
        const size_t index = (size_t)(order[i] - texts->results);
        put_format(out, "%s{\"index\":%zu,\"relevance_score\":%.9g", i ? "," : "", index, *order[i]);
        if (with_texts) {
            const string_view text = string_of(text_at(member(r->body, "documents"), index));
            put(out, ",\"document\":{\"text\":");
            put_string(out, text.text, text.length);
            put(out, "}");
        }
        put(out, "}");
    }
    put(out, "]}\n");
}

const protocol openai_embeddings = {.read = read_embeddings, .put_result = put_embeddings, .task = TASK_EMBED};
const protocol rerank = {.read = read_rerank, .put_result = put_ranking, .task = TASK_RERANK};
