/* gpt-oss's harmony format. A reply is messages, each with a header that names a channel and maybe a recipient:
 *
 *     <|start|>assistant<|channel|>commentary to=functions.f <|constrain|>json<|message|>{"a": 1}<|call|>
 *
 * The markup that this emits is the tags of other models, so that a reader of on_text can treat all alike. */
#include "base/memory.h"
#include "base/utf8.h"
#include "chat/formats/calls.h"
#include "chat/formats/rules.h"

#define ROLE "assistant"
#define RECIPIENT "to="
#define FUNCTIONS "functions."
#define MARKS(p) ((p)->options->flags & LS_GENERATE_MARK_TAGS)
#define TAG(p, name) ls_str_of(MARKS(p) ? "<" LS_TAG_MARK name ">" : "<" name ">")

enum { LONGEST_HEADER = 256 };

/* In a header the part is markup, and the text since the last control token is held. */
typedef struct {
    ls_reply_parser parser;
    bool at_role;                       /* the held text follows <|start|> */
    bool analysis;                      /* the header says so */
    char recipient[LONGEST_HEADER + 1]; /* empty unless it is a call */
    bool any_message, think_is_open;
} harmony_parser;

static bool is_harmony(const ls_vocabulary *vocabulary) {
    return ls_vocabulary_find_control(vocabulary, "<|channel|>") != LS_NO_TOKEN &&
           ls_vocabulary_find_control(vocabulary, "<|message|>") != LS_NO_TOKEN;
}

static void emit(ls_reply_parser *p, ls_reply_part part, ls_str text) { p->emit(p->user, part, text, NULL); }

/* ---- Messages ---- */

static void close_think(harmony_parser *h) {
    if (h->think_is_open) emit(&h->parser, LS_PART_MARKUP, TAG(&h->parser, "/think"));
    h->think_is_open = false;
}

static void start_message(harmony_parser *h) {
    ls_reply_parser *p = &h->parser;
    p->part = *h->recipient ? LS_PART_CALL : h->analysis ? LS_PART_REASONING : LS_PART_TEXT;
    if (p->part != LS_PART_REASONING) close_think(h);
    if (h->any_message) emit(p, LS_PART_MARKUP, ls_str_of("\n\n"));
    if (p->part == LS_PART_REASONING && !h->think_is_open) emit(p, LS_PART_MARKUP, TAG(p, "think"));
    h->think_is_open = p->part == LS_PART_REASONING;
    h->any_message = true;
}

/* It is text if its arguments are malformed, or if there are no tools. */
static void emit_call(harmony_parser *h, bool cut) {
    ls_reply_parser *p = &h->parser;
    ls_str arguments = ls_trim_space(ls_parser_held(p));
    if (!arguments.length && !cut) arguments = ls_str_of("{}");
    const bool valid = ls_str_starts_with(arguments, "{") && ls_is_json(p, arguments);
    const ls_reply_part part = valid && p->options->tools ? LS_PART_MARKUP : LS_PART_TEXT;
    if (p->status != LS_OK) return;
    emit(p, part, TAG(p, "tool_call"));
    emit(p, part, ls_str_of("{\"name\": \""));
    emit(p, part, ls_str_of(h->recipient));
    emit(p, part, ls_str_of("\", \"arguments\": "));
    emit(p, part, arguments);
    if (cut && !valid) return;
    emit(p, part, ls_str_of("}"));
    if (part == LS_PART_MARKUP) p->emit(p->user, LS_PART_CALL, arguments, h->recipient);
    emit(p, part, TAG(p, "/tool_call"));
}

static void emit_text(ls_reply_parser *p) {
    for (const char *mark; MARKS(p) && (mark = memchr(ls_parser_held(p).data, *LS_TAG_MARK, p->held.length));) {
        ls_parser_emit(p, p->part, (size_t)(mark - ls_parser_held(p).data));
        ls_parser_drop(p, 1);
        emit(p, p->part, ls_str_of(LS_REPLACEMENT));
    }
    ls_parser_emit(p, p->part, p->held.length);
}

static void end_message(harmony_parser *h, bool cut) {
    ls_reply_parser *p = &h->parser;
    if (p->part == LS_PART_CALL)
        emit_call(h, cut);
    else
        emit_text(p);
    ls_parser_drop(p, p->held.length);
    p->part = LS_PART_MARKUP;
    p->progress = (ls_call_progress){0};
    h->analysis = false;
    *h->recipient = '\0';
}

/* ---- Headers ---- */

/* Returns whether it is a word that a header has, or with `cut` the start of one. */
static bool take_word(harmony_parser *h, ls_str word, bool cut) {
    static const char *const words[] = {ROLE, "analysis", "commentary", "final", "json", "code", RECIPIENT};
    h->analysis |= ls_str_is(word, "analysis");
    if (ls_str_starts_with(word, RECIPIENT) && word.length <= LONGEST_HEADER) {
        ls_str name = ls_str_after(word, strlen(RECIPIENT));
        if (ls_str_is(name, "user") || ls_str_is(name, ROLE) || ls_str_is(name, "all")) return true;
        if (ls_str_starts_with(name, FUNCTIONS)) name = ls_str_after(name, strlen(FUNCTIONS));
        memcpy(h->recipient, name.data, name.length);
        h->recipient[name.length] = '\0';
        return true;
    }
    for (size_t i = 0; i < LS_COUNT(words); i++)
        if (ls_str_is(word, words[i]) || (cut && ls_str_may_become(word, words[i]))) return true;
    return false;
}

/* Returns whether the message's text runs on from the role, with no header between. */
static bool take_role(harmony_parser *h) {
    const bool found = h->at_role && ls_str_starts_with(ls_parser_held(&h->parser), ROLE);
    h->at_role = false;
    if (!found) return false;
    ls_parser_drop(&h->parser, strlen(ROLE));
    const ls_str rest = ls_parser_held(&h->parser);
    return rest.length && !ls_leading_space(rest) && !ls_str_starts_with(rest, RECIPIENT);
}

/* Takes the held words. Unless the text is surely a header's, a word that no header has starts the message: the model
 * has left the format, and what it says is better shown than lost. */
static void read_header(harmony_parser *h, bool is_sure, bool cut) {
    ls_reply_parser *p = &h->parser;
    const bool has_header = !take_role(h) || is_sure;
    while (has_header) {
        ls_parser_drop(p, ls_leading_space(ls_parser_held(p)));
        const ls_str held = ls_parser_held(p);
        if (!held.length) return;
        size_t length = 1;
        while (length < held.length && !ls_leading_space(ls_str_after(held, length))) length++;
        if (!take_word(h, ls_str_slice(held, 0, length), cut && length == held.length) && !is_sure) break;
        ls_parser_drop(p, length);
    }
    start_message(h);
}

/* ---- The format ---- */

static void read_held(ls_reply_parser *p) {
    if (p->part == LS_PART_MARKUP && p->held.length > LONGEST_HEADER) read_header((harmony_parser *)p, false, false);
    if (p->part == LS_PART_TEXT || p->part == LS_PART_REASONING) emit_text(p);
    if (p->part == LS_PART_CALL) ls_stream_arguments(p, ls_str_of(((harmony_parser *)p)->recipient), ls_parser_held(p));
}

static bool take_control(ls_reply_parser *p, ls_str spelling) {
    harmony_parser *h = (harmony_parser *)p;
    const bool opens = ls_str_is(spelling, "<|message|>"), in_header = opens || ls_str_is(spelling, "<|constrain|>");
    const bool ends = ls_str_is(spelling, "<|end|>") || ls_str_is(spelling, "<|start|>") ||
                      ls_str_is(spelling, "<|call|>") || ls_str_is(spelling, "<|return|>");
    if (!in_header && !ends && !ls_str_is(spelling, "<|channel|>")) return false;
    if (p->part == LS_PART_MARKUP) read_header(h, in_header, false);
    if (ends || (!in_header && p->part != LS_PART_MARKUP)) end_message(h, false);
    if (opens && p->part == LS_PART_MARKUP) start_message(h);
    h->at_role = ls_str_is(spelling, "<|start|>");
    return true;
}

static void finish(ls_reply_parser *p, bool cut) {
    harmony_parser *h = (harmony_parser *)p;
    if (p->part == LS_PART_MARKUP) read_header(h, false, cut);
    end_message(h, cut);
    if (!cut) close_think(h);
}

/* Reads the prompt's last message, which the reply goes on with. */
static bool start(ls_reply_parser *p, const int32_t *prompt, size_t count) {
    const ls_vocabulary *v = p->vocabulary;
    size_t first = is_harmony(v) ? count : 0;
    while (first && !ls_str_is(ls_vocabulary_spelling(v, prompt[first - 1]), "<|start|>")) first--;
    if (!first) return false;
    p->part = LS_PART_MARKUP;
    ((harmony_parser *)p)->at_role = true;
    for (size_t i = first; i < count; i++) {
        if (ls_vocabulary_kind(v, prompt[i]) == LS_TOKEN_CONTROL)
            take_control(p, ls_vocabulary_spelling(v, prompt[i]));
        else
            ls_parser_push(p, ls_vocabulary_piece(v, prompt[i]));
    }
    p->held.length = ls_utf8_valid_length(ls_parser_held(p).data, p->held.length);
    return true;
}

/* With tools the channel is left to the model, after reasoning that is empty. */
static const char *skip_reasoning(ls_str cue, bool has_tools) {
    if (!ls_str_ends_with(cue, "<|start|>" ROLE)) return NULL;
    return has_tools ? "<|channel|>analysis<|message|><|end|><|start|>" ROLE : "<|channel|>final<|message|>";
}

/* ---- The grammar ---- */

#define TOKEN(name) "{\"token\":\"<|" name "|>\"}"
#define ANY_TEXT "{\"regex\":\"[\\\\s\\\\S]*\"}"

/* The recipient may come before the channel, as in the template, or after it, as the model prefers. */
static bool write_call(ls_rule_writer *w, const ls_rule_tool *tool) {
    ls_rule(w,
            "[{\"any_of\":[[" TOKEN(
                "channel") ",\"commentary " RECIPIENT FUNCTIONS "%t\"],"
                           "[\" " RECIPIENT FUNCTIONS "%t\"," TOKEN(
                               "channel") ",\"commentary\"]]},"
                                          "{\"any_of\":[\" json\",[\" \"," TOKEN("constrain") ",\"json\"],[]]}," TOKEN(
                                              "message") ",{\"json_schema\":%r}]",
            tool->name, tool->name, tool->schema);
    return true;
}

/* A reply has one call at most, since <|call|> ends it. Free text may come before that, as commentary. */
static void write_rules(ls_rule_writer *w) {
    const bool is_free = !w->required && !w->answer.length;
    ls_rule(w, "[");
    if (is_free)
        ls_rule(w, "{\"repeat\":[" TOKEN("channel") ",\"commentary\"," TOKEN("message") "," ANY_TEXT "," TOKEN(
                       "end") "," TOKEN("start") ",\"" ROLE "\"],\"max\":1},");
    ls_rule(w, "{\"any_of\":[");
    if (!w->required)
        ls_rule(w, "[" TOKEN("channel") ",\"final\"," TOKEN("message") ",%r],",
                is_free ? ls_str_of(ANY_TEXT) : w->answer);
    ls_write_any_call(w, write_call);
    ls_rule(w, "]}]");
}

const ls_chat_format ls_format_harmony = {.tools_marker = "namespace functions",
                                          .write_rules = write_rules,
                                          .skip_reasoning = skip_reasoning,
                                          .size = sizeof(harmony_parser),
                                          .start = start,
                                          .control = take_control,
                                          .read = read_held,
                                          .finish = finish};
