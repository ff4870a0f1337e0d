#include "server/request.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_COUNTED_TOKENS = 1 << 20 };

bool request_parse(request *r, const char *body, size_t length, problem *p) {
    r->n = 1;
    ls_sampling_init(&r->sampling);
    ls_generate_options_init(&r->options);
    r->text = (string_view){body, length};
    r->fingerprint = ls_tokenizer_fingerprint(r->settings->tokenizer);
    r->body = parse_object(body, length, "the body", NULL, p);
    return r->body;
}

void request_release(request *r) {
    json_decref(r->body);
    free(r->biases);
    buffer_release(&r->tools);
    ls_grammar_close(r->grammar);
    for (size_t i = 0; i < r->prompt_count; i++) ls_free(r->prompts[i].tokens);
    for (size_t i = 0; i < r->texts.count; i++) ls_free(r->texts.inputs[i]);
    free(r->texts.inputs);
    free(r->texts.results);
}

size_t request_text_tokens(const request *r) {
    size_t total = 0;
    for (size_t i = 0, count; i < r->texts.count; i++, total += count)
        ls_embed_input_tokens(r->texts.inputs[i], &count);
    return total;
}

/* ---- The answer's form ---- */

bool request_set_form(request *r, answer_form form, problem *p) {
    if (r->form.parameter)
        return invalid(p, form.parameter, "`%s` and `%s` both give the answer a form; choose one", r->form.parameter,
                       form.parameter);
    r->form = form;
    return true;
}

bool request_read_format(request *r, written format, written schema, const char *name, problem *p) {
    const json_t *type = member(format.value, "type");
    if (!format.value || is_word(type, "text")) return true;
    if (!is_word(type, "json_object") && !is_word(type, "json_schema"))
        return unsupported(p, name, "the format in `%s` has no known `type`; use text, json_object or json_schema",
                           name);
    if (!schema.value && is_word(type, "json_schema"))
        return invalid(p, name, "the format in `%s` has no `schema`; give one, or use json_object", name);
    return request_set_form(
        r, (answer_form){name, schema.value ? LS_GRAMMAR_JSON_SCHEMA : LS_GRAMMAR_JSON_OBJECT, schema.text}, p);
}

bool request_open_grammar(request *r, problem *p) {
    const answer_form *f = &r->form;
    if (!f->parameter) return true;
    ls_error err;
    const ls_status status =
        ls_grammar_open(r->settings->tokenizer, f->kind, f->source.text, f->source.length, &r->grammar, &err);
    r->options.grammar = r->grammar;
    return succeeded(status, &err, f->parameter, p);
}

/* ---- Prompts ---- */

size_t request_limit(const request *r) {
    return r->only_counts && r->settings->capacity < MAX_COUNTED_TOKENS ? MAX_COUNTED_TOKENS : r->settings->capacity;
}

bool request_encoded(const request *r, ls_status status, const ls_error *err, const char *name, problem *p) {
    if (status == LS_ERR_CONTEXT) {
        set_problem(p, HTTP_BAD_REQUEST, "context_length_exceeded", name,
                    "the prompt has more than the maximum %slength of %zu tokens; shorten it",
                    r->only_counts ? "" : "context ", request_limit(r));
        return false;
    }
    return succeeded(status, err, name, p) && (r->only_counts || r->prompts[r->prompt_count - 1].count ||
                                               invalid(p, name, "the prompt has no tokens; give the model some text"));
}

bool request_add_text(request *r, const json_t *text, uint32_t flags, const char *name, problem *p) {
    prompt *out = &r->prompts[r->prompt_count++];
    out->text = text;
    ls_error err;
    const ls_status status =
        ls_tokenizer_encode_within(r->settings->tokenizer, json_string_value(text), json_string_length(text), flags,
                                   request_limit(r), &out->tokens, &out->count, &err);
    return request_encoded(r, status, &err, name, p);
}

bool request_add_ids(request *r, const json_t *ids, const char *name, problem *p) {
    prompt *out = &r->prompts[r->prompt_count++];
    const uint32_t vocabulary = r->settings->about->vocabulary;
    if (json_array_size(ids) > request_limit(r)) {
        set_problem(p, HTTP_BAD_REQUEST, "context_length_exceeded", name,
                    "the prompt has %zu tokens, but the maximum context length is %zu; shorten it",
                    json_array_size(ids), request_limit(r));
        return false;
    }
    out->tokens = calloc(json_array_size(ids) + 1, sizeof *out->tokens);
    if (!out->tokens) return no_memory(p);
    for (; out->count < json_array_size(ids); out->count++) {
        const json_t *id = json_array_get(ids, out->count);
        if (!json_is_integer(id) || (uint64_t)json_integer_value(id) >= vocabulary)
            return invalid(p, name, "item %zu of `%s` is no token id; give whole numbers from 0 to %u", out->count,
                           name, vocabulary - 1);
        out->tokens[out->count] = (int32_t)json_integer_value(id);
    }
    return request_encoded(r, LS_OK, NULL, name, p);
}
