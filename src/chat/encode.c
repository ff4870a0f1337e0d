/* From a conversation to the text of its prompt, and to tokens. */
#include "base/error.h"
#include "base/memory.h"
#include "chat/chat.h"
#include "chat/fit.h"
#include "chat/formats/format.h"
#include "tokenizer/encoder.h"

/* Added to a message that is to be continued, and the prompt ends where the template prints it. As in transformers, its
 * space shows whether the template trims the message. */
#define CUT "CONTINUE_FINAL_MESSAGE_HERE"

typedef struct {
    const ls_tokenizer *tokenizer;
    bool has_limit; /* the request's applies */
    const ls_chat_request *request;
    const ls_message *messages; /* instead, if `has_no_fields` */
    size_t message_count;
    bool has_no_fields;
} job;

/* ---- Refusing early ---- */

/* Counts a text's bytes or, with an encoder, its tokens. */
static ls_status measure_text(ls_str text, size_t *bytes, ls_encoder *encoder, ls_error *err) {
    *bytes += text.length;
    return encoder ? ls_encoder_text(encoder, text, false, err) : LS_OK;
}

static json_t *tools_of(const ls_conversation *c) { return json_object_get(c->variables, "tools"); }

/* Of what every template prints: the names and descriptions of the tool and its parameters. */
static ls_status measure_tool(json_t *function, size_t *bytes, ls_encoder *encoder, ls_error *err) {
    LS_TRY(measure_text(ls_json_text(function, "name"), bytes, encoder, err));
    LS_TRY(measure_text(ls_json_text(function, "description"), bytes, encoder, err));
    json_t *properties = json_object_get(json_object_get(function, "parameters"), "properties");
    for (void *at = json_object_iter(properties); at; at = json_object_iter_next(properties, at)) {
        LS_TRY(measure_text(ls_str_of(json_object_iter_key(at)), bytes, encoder, err));
        LS_TRY(measure_text(ls_json_text(json_object_iter_value(at), "description"), bytes, encoder, err));
    }
    return LS_OK;
}

/* Of the texts that must reach the model, which reasoning need not. */
static ls_status measure(const ls_conversation *c, size_t *bytes, ls_encoder *encoder) {
    for (size_t i = 0; i < json_array_size(ls_messages(c)); i++) {
        const json_t *message = json_array_get(ls_messages(c), i);
        const ls_str content = ls_json_text(message, "content");
        if (!ls_has_role(message, "assistant") || !strstr(content.data, LS_END_THINK))
            LS_TRY(measure_text(content, bytes, encoder, c->err));
        for (size_t k = 0; k < json_array_size(ls_calls(message)); k++)
            LS_TRY(measure_text(ls_json_text(ls_function(json_array_get(ls_calls(message), k)), "arguments"), bytes,
                                encoder, c->err));
    }
    for (size_t i = 0; i < json_array_size(tools_of(c)); i++)
        LS_TRY(measure_tool(ls_function(json_array_get(tools_of(c), i)), bytes, encoder, c->err));
    return LS_OK;
}

/* A message takes a token at least. A tool or a call takes one for its name, and one to set it apart. */
static size_t fewest_tokens(const ls_conversation *c) {
    size_t count = 2 * json_array_size(tools_of(c));
    for (size_t i = 0; i < json_array_size(ls_messages(c)); i++)
        count += 1 + 2 * json_array_size(ls_calls(json_array_get(ls_messages(c), i)));
    return count;
}

static ls_status refuse_length(size_t limit, ls_error *err) {
    return ls_fail(err, LS_ERR_CONTEXT, "the conversation has more than %zu tokens; shorten it", limit);
}

/* Rendering takes many times a conversation's size in memory, so one that is far too long does not get there. */
static ls_status check_length(ls_conversation *c) {
    enum { SUSPECT_BYTES_PER_TOKEN = 16 }; /* real text has about four */
    const size_t limit = c->options.limit;
    if (!ls_probe(&c->prober, LS_TAKES_TURNS)) return LS_OK;
    if (fewest_tokens(c) > limit) return refuse_length(limit, c->err);
    size_t bytes = 0, count;
    LS_TRY(measure(c, &bytes, NULL));
    if (bytes / SUSPECT_BYTES_PER_TOKEN <= limit) return LS_OK;
    ls_encoder encoder;
    ls_encoder_start_within(&encoder, c->prober.tokenizer, limit);
    int32_t *tokens;
    const ls_status status = ls_encoder_finish(&encoder, measure(c, &bytes, &encoder), &tokens, &count);
    ls_free(tokens);
    return status;
}

/* ---- Reasoning within content, and the last message ---- */

/* Moves the <think> that starts a reply to its reasoning, unless the template would do that. Says whether it was left
 * open. */
static bool split_reasoning(ls_conversation *c, json_t *message) {
    const ls_str text = ls_json_text(message, "content");
    if (!ls_has_role(message, "assistant") || !ls_str_starts_with(text, LS_THINK) ||
        ls_json_text(message, "thinking").length)
        return false;
    const char *start = text.data + strlen(LS_THINK), *end = text.data + text.length,
               *close = strstr(start, LS_END_THINK);
    if ((close && ls_chat_mentions(c->prober.tokenizer->chat, c->prober.has_tools, LS_END_THINK)) ||
        !ls_probe(&c->prober, LS_TAKES_REASONING))
        return false;
    const char *answer = close ? close + strlen(LS_END_THINK) : end;
    answer += strspn(answer, "\n");
    ls_set_reasoning(c, message, ls_new_text((ls_str){start, (size_t)((close ? close : end) - start)}));
    ls_set(c, message, "content", ls_new_text((ls_str){answer, (size_t)(end - answer)}));
    return !close;
}

/* Decides whether the reply continues the last message, and if so adds CUT to its content or its reasoning. */
static ls_status open_last_message(ls_conversation *c, bool *continues) {
    const size_t count = json_array_size(ls_messages(c));
    json_t *last = json_array_get(ls_messages(c), count - 1);
    const bool must = c->options.flags & LS_CHAT_CONTINUE;
    *continues = must || (!(c->options.flags & LS_CHAT_NEW_TURN) && c->options.cue &&
                          ls_turn_of(last) == LS_TURN_ANSWER && ls_probe(&c->prober, LS_TAKES_TURNS));
    if (!*continues) return LS_OK;
    if (ls_calls(last) || !json_is_string(json_object_get(last, "content")))
        return ls_fail(c->err, LS_ERR_ARGUMENT,
                       "the last message ends in a tool call or data, so it cannot be continued; start a new turn");
    const bool only_reasons = !ls_json_text(last, "content").length && ls_json_text(last, "thinking").length;
    if (split_reasoning(c, last) || (only_reasons && ls_probe(&c->prober, LS_TAKES_REASONING))) {
        ls_set_reasoning(c, last, ls_print(c, "{{ v.thinking }}" CUT " ", last));
    } else if (must || count == 1 || ls_json_text(last, "content").length || ls_json_text(last, "thinking").length) {
        ls_set(c, last, "content", ls_print(c, "{{ v.content }}" CUT " ", last));
    } else { /* a client's placeholder for the reply */
        json_array_remove(ls_messages(c), count - 1);
        *continues = false;
    }
    return c->status;
}

static ls_status cut_output(ls_jinja_output *output, ls_error *err) {
    for (size_t end = output->length; end--;) {
        const ls_str rest = {output->text + end, output->length - end};
        if (!ls_str_starts_with(rest, CUT)) continue;
        while (!ls_str_starts_with(rest, CUT " ") && end && output->literal[end - 1] && output->text[end - 1] &&
               strchr(" \t\r\n", output->text[end - 1]))
            end--;
        output->text[output->length = end] = '\0';
        return LS_OK;
    }
    return ls_fail(err, LS_ERR_ARGUMENT,
                   "the chat template does not print the last message, so it cannot be continued; start a new turn");
}

/* Appends what the template might have printed itself. */
static ls_status extend_output(ls_jinja_output *output, ls_str more, ls_error *err) {
    const size_t length = output->length + more.length;
    ls_jinja_output longer = {ls_calloc(length + 1, 1), ls_calloc(length + 1, sizeof(bool)), length, output->time_hash};
    const bool has_room = longer.text && longer.literal;
    if (has_room) {
        memcpy(longer.text, output->text, output->length);
        memcpy(longer.text + output->length, more.data, more.length);
        memcpy(longer.literal, output->literal, output->length * sizeof(bool));
    }
    ls_free(output->text);
    ls_free(output->literal);
    *output = longer;
    return has_room ? LS_OK : ls_out_of_memory(err);
}

/* For a template that has no switch of its own. Only its own text counts, and none of the user's. */
static ls_status skip_reasoning(const ls_conversation *c, ls_jinja_output *output) {
    size_t start = output->length;
    while (start && !output->literal[start - 1]) start--;
    const ls_str cue = {output->text + start, output->length - start};
    for (const ls_chat_format *const *format = ls_chat_formats; *format; format++) {
        const char *more = (*format)->skip_reasoning ? (*format)->skip_reasoning(cue, c->options.tools) : NULL;
        if (more) return extend_output(output, ls_str_of(more), c->err);
    }
    return LS_OK;
}

/* ---- Rendering ---- */

static ls_status read_job(const job *j, ls_conversation *c) {
    LS_TRY(j->has_no_fields ? ls_conversation_from_messages(c, j->messages, j->message_count)
                            : ls_conversation_from_request(c, j->request));
    for (size_t i = 0; j->has_no_fields && i + 1 < j->message_count; i++)
        split_reasoning(c, json_array_get(ls_messages(c), i));
    return j->has_limit && c->status == LS_OK ? check_length(c) : c->status;
}

/* On failure, *refused says whether it was the template that failed. */
static ls_status render_once(const job *j, ls_conversation *c, ls_jinja_output *output, bool *refused) {
    bool continues;
    LS_TRY(read_job(j, c));
    LS_TRY(open_last_message(c, &continues));
    LS_TRY(ls_conversation_fit(c));
    const struct tm now = ls_chat_clock(j->tokenizer->chat);
    const ls_status status =
        ls_chat_render(j->tokenizer, c->variables, c->options.cue && !continues, &now, output, c->err);
    *refused = status == LS_ERR_ARGUMENT;
    LS_TRY(status);
    if (c->options.fingerprint) *c->options.fingerprint = ls_chat_fingerprint(j->tokenizer, &now) ^ output->time_hash;
    if (c->options.continues) *c->options.continues = continues;
    if (continues) return cut_output(output, c->err);
    return c->options.cue && (c->options.flags & LS_CHAT_NO_THINKING) ? skip_reasoning(c, output) : LS_OK;
}

/* Probes cannot foresee all that a template refuses, so it gets a second try with nothing but turns of text. If that
 * fails too, the first refusal says more. Release the output whether or not this fails. */
static ls_status render(const job *j, ls_jinja_output *output, size_t *limit, ls_error *err) {
    ls_conversation c = {.prober.tokenizer = j->tokenizer, .err = err};
    bool refused = false;
    const ls_status status = render_once(j, &c, output, &refused);
    json_decref(c.variables);
    *limit = c.options.limit;
    if (!refused) return status;
    c = (ls_conversation){.prober.tokenizer = j->tokenizer, .plain = true};
    const ls_status again = render_once(j, &c, output, &refused);
    json_decref(c.variables);
    return again == LS_OK ? LS_OK : again == LS_ERR_MEMORY ? ls_out_of_memory(err) : status;
}

/* A model that starts every text with BOS gets one here, unless its template has printed one. */
static ls_status supply_bos(ls_encoder *encoder, ls_error *err) {
    const int32_t bos = encoder->tokenizer->bos;
    if (bos == LS_NO_TOKEN) return LS_OK;
    const size_t count = encoder->ids.length / sizeof bos;
    for (size_t i = 0; i < count; i++)
        if (((const int32_t *)encoder->ids.data)[i] == bos) return LS_OK;
    return ls_encoder_prepend(encoder, bos, err);
}

static ls_status encode(const job *j, int32_t **tokens, size_t *count, ls_error *err) {
    ls_jinja_output output = {0};
    size_t limit;
    ls_status status = render(j, &output, &limit, err);
    ls_encoder encoder;
    ls_encoder_start_within(&encoder, j->tokenizer, limit);
    if (status == LS_OK) status = ls_encoder_mixed(&encoder, (ls_str){output.text, output.length}, output.literal, err);
    if (status == LS_OK) status = supply_bos(&encoder, err);
    ls_free(output.text);
    ls_free(output.literal);
    return ls_encoder_finish(&encoder, status == LS_ERR_CONTEXT ? refuse_length(limit, err) : status, tokens, count);
}

ls_status ls_tokenizer_encode_chat(const ls_tokenizer *tokenizer, const ls_message *messages, size_t message_count,
                                   int32_t **tokens, size_t *count, ls_error *err) {
    return encode(&(job){tokenizer, .messages = messages, .message_count = message_count, .has_no_fields = true},
                  tokens, count, err);
}

ls_status ls_tokenizer_encode_request(const ls_tokenizer *tokenizer, const ls_chat_request *request, int32_t **tokens,
                                      size_t *count, ls_error *err) {
    return encode(&(job){tokenizer, .has_limit = true, .request = request}, tokens, count, err);
}

ls_status ls_tokenizer_render_request(const ls_tokenizer *tokenizer, const ls_chat_request *request, char **text,
                                      size_t *length, ls_error *err) {
    ls_jinja_output output = {0};
    size_t limit;
    const ls_status status = render(&(job){tokenizer, .request = request}, &output, &limit, err);
    ls_free(output.literal);
    if (status != LS_OK) ls_free(output.text);
    *text = status == LS_OK ? output.text : NULL;
    *length = status == LS_OK ? output.length : 0;
    return status;
}
