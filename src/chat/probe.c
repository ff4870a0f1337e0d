#include "chat/probe.h"

#include "base/error.h"
#include "base/memory.h"
#include "chat/chat.h"
#include "json/tree.h"

#include <stdio.h>

/* Each @ becomes a word of its own, which the template must print. Some templates want nine letters in an id. */
#define WORD "probe%04d"
#define SAY(role) "{\"role\":\"" role "\",\"content\":\"@\"}"
#define USER SAY("user")
#define ANSWER SAY("assistant")
#define CALL_OF(id, arguments)                                                                                         \
    "{\"id\":\"" id "\",\"type\":\"function\",\"function\":{\"name\":\"f\",\"arguments\":" arguments "}}"
#define CALL(id) CALL_OF(id, "{\"k\":\"@\"}")
#define CALLING(content, calls) "{\"role\":\"assistant\",\"content\":" content ",\"tool_calls\":[" calls "]}"
#define RESULT_OF(id, content) "{\"role\":\"tool\",\"tool_call_id\":\"" id "\",\"content\":" content "}"
#define RESULT(id) RESULT_OF(id, "\"@\"")
#define ID "call00001"
#define ONE_CALL CALLING("\"\"", CALL(ID))
#define REASONING ",\"reasoning_content\":\"Hmm\",\"thinking\":\"Hmm\""
#define TOOL(fields) "[{\"type\":\"function\",\"function\":{" fields "}}]"
#define NAMED_TOOL(name)                                                                                               \
    TOOL("\"name\":\"" name "\",\"description\":\"F\",\"parameters\":{\"type\":\"object\",\"properties\":{}}")

enum { LONGEST_PROBE = 2048, UNKNOWN = 0, NO, YES };

typedef struct {
    const char *messages;
    const char *more;  /* variables, which replace the usual ones */
    const char *shows; /* in the result, besides the words */
    bool cue;
} probe;

static const probe traits[LS_TRAIT_COUNT] = {
    [LS_TAKES_TURNS] = {.messages = USER "," ANSWER "," USER},
    [LS_TAKES_NO_USER] = {.messages = SAY("system")},
    [LS_TAKES_SYSTEM_AT_ANY_END] = {.messages = SAY("system") "," USER "," ANSWER},
    [LS_TAKES_EMPTY_ANSWER] = {.messages = USER ",{\"role\":\"assistant\",\"content\":\"\"}," USER},
    [LS_TAKES_NAMES] = {.messages = "{\"role\":\"user\",\"name\":\"@\",\"content\":\"@\"}"},
    [LS_TAKES_REASONING] = {USER ",{\"role\":\"assistant\",\"content\":\"\"" REASONING "}", .shows = "Hmm"},
    [LS_TAKES_REASONING_EFFORT] = {USER, .more = ",\"reasoning_effort\":\"@\""},
    [LS_OPENS_REASONING] = {USER, .more = ",\"enable_thinking\":true", .cue = true},
    [LS_TAKES_TOOLS] = {USER, .more = ",\"tools\":" NAMED_TOOL("@")},
    [LS_TAKES_BARE_TOOLS] = {USER, .more = ",\"tools\":" TOOL("\"name\":\"@\"")},
    [LS_TAKES_CALLS] = {.messages = USER "," ONE_CALL "," RESULT(ID)},
    [LS_TAKES_PARALLEL_CALLS] = {.messages = USER "," CALLING("\"\"", CALL(ID) "," CALL("call00002")) "," RESULT(
                                     ID) "," RESULT("call00002")},
    [LS_TAKES_ANY_ID] = {.messages = USER "," CALLING("\"\"", CALL("call_1")) "," RESULT("call_1")},
    [LS_TAKES_TEXT_ARGUMENTS] = {USER "," CALLING("\"\"", CALL_OF(ID, "\"{\\\"k\\\":1}\"")) "," RESULT(ID),
                                 .shows = "{\"k\":1}"},
    [LS_TAKES_TEXT_WITH_CALL] = {.messages = USER "," CALLING("\"@\"", CALL(ID)) "," RESULT(ID)},
    [LS_TAKES_TEXT_WITH_EARLIER_CALL] = {.messages =
                                             USER "," CALLING("\"@\"", CALL(ID)) "," RESULT(ID) "," ANSWER "," USER},
    [LS_TAKES_TEXT_AND_REASONING_WITH_CALL] = {.messages =
                                                   USER "," CALLING("\"@\"" REASONING, CALL(ID)) "," RESULT(ID)},
    [LS_TAKES_STRUCTURED_RESULTS] = {.messages = USER "," ONE_CALL "," RESULT_OF(
                                         ID, "{\"k\":\"@\"}") "," ONE_CALL "," RESULT_OF(ID, "[{\"k\":\"@\"}]")},
    [LS_PRINTS_IDS] = {.messages = USER "," CALLING("\"\"", CALL("@")) "," RESULT("@")}};

/* Writes the probe's variables as JSON, and gives the number of words. */
static int spell_out(char text[LONGEST_PROBE], const probe *p, bool has_tools) {
    char pattern[LONGEST_PROBE / 2];
    snprintf(pattern, sizeof pattern, "{\"messages\":[%s],\"tools\":%s%s}", p->messages,
             has_tools ? NAMED_TOOL("f") : "null", p->more ? p->more : "");
    int words = 0;
    size_t length = 0;
    for (const char *c = pattern; *c; c++)
        if (*c == '@')
            length += (size_t)snprintf(text + length, LONGEST_PROBE - length, WORD, words++);
        else
            text[length++] = *c;
    text[length] = '\0';
    return words;
}

/* What the template prints, for ls_free; or NULL if it fails or leaves something out. */
static char *run(ls_prober *prober, const probe *p) {
    char text[LONGEST_PROBE];
    const int words = spell_out(text, p, prober->has_tools);
    json_t *variables;
    ls_jinja_output output = {0};
    ls_status status = ls_json_build(ls_str_of(text), LS_JSON_STRICT, &variables, NULL, NULL);
    if (status == LS_OK) status = ls_chat_render(prober->tokenizer, variables, p->cue, &(struct tm){0}, &output, NULL);
    json_decref(variables);
    ls_free(output.literal);
    prober->out_of_memory |= status == LS_ERR_MEMORY;
    bool is_whole = status == LS_OK && (!p->shows || strstr(output.text, p->shows));
    for (int i = 0; is_whole && i < words; i++) {
        snprintf(text, sizeof text, WORD, i);
        is_whole = strstr(output.text, text);
    }
    if (!is_whole) ls_free(output.text);
    return is_whole ? output.text : NULL;
}

static bool has_trait(ls_prober *prober, ls_trait trait) {
    char *text = run(prober, &traits[trait]);
    const bool has =
        text && (trait != LS_OPENS_REASONING || ls_str_ends_with(ls_trim_space(ls_str_of(text)), LS_THINK));
    ls_free(text);
    return has;
}

static char *run_pair(ls_prober *prober, ls_turn first, const char *second, bool ends_with_user) {
    static const char *const ways_to[LS_TURN_COUNT] = {"",
                                                       SAY("system") ",",
                                                       SAY("developer") ",",
                                                       USER ",",
                                                       USER "," ANSWER ",",
                                                       USER "," ONE_CALL ",",
                                                       USER "," ONE_CALL "," RESULT(ID) ",",
                                                       USER "," SAY("narrator") ","};
    char messages[LONGEST_PROBE / 3];
    snprintf(messages, sizeof messages, "%s%s%s", ways_to[first], second, ends_with_user ? "," USER : "");
    return run(prober, &(probe){.messages = messages});
}

static bool takes_order(ls_prober *prober, ls_turn first, ls_turn second) {
    static const char *const messages[LS_TURN_COUNT] = {"",     SAY("system"), SAY("developer"), USER,
                                                        ANSWER, ONE_CALL,      RESULT(ID),       SAY("narrator")};
    const bool lacks_user = first < LS_TURN_USER && second != LS_TURN_USER;
    char *text = run_pair(prober, first, messages[second], lacks_user);
    /* Llama 3 with tools prints the first message as the user's, whoever said it. */
    char *as_user = text && second == LS_TURN_ANSWER ? run_pair(prober, first, USER, lacks_user) : NULL;
    const bool takes = text && (!as_user || strcmp(text, as_user) != 0);
    ls_free(text);
    ls_free(as_user);
    return takes;
}

static bool asks_for(ls_prober *prober, const ls_chat_format *format) {
    char *text = format->tools_marker ? run(prober, &(probe){.messages = USER}) : NULL;
    const bool asks = text && strstr(text, format->tools_marker);
    ls_free(text);
    return asks;
}

enum { FIRST_PAIR = LS_TRAIT_COUNT, FIRST_FORMAT = FIRST_PAIR + LS_TURN_COUNT * LS_TURN_COUNT };
_Static_assert(FIRST_FORMAT + LS_CHAT_FORMATS <= LS_MOST_PROBES, "each probe has a place");

static bool answer(ls_prober *prober, unsigned index) {
    _Atomic uint8_t *known = &prober->tokenizer->chat->probed[prober->has_tools][index];
    if (*known != UNKNOWN) return *known == YES;
    const unsigned pair = index - FIRST_PAIR;
    const bool yes = index < FIRST_PAIR     ? has_trait(prober, index)
                     : index < FIRST_FORMAT ? takes_order(prober, pair / LS_TURN_COUNT, pair % LS_TURN_COUNT)
                                            : asks_for(prober, ls_chat_formats[index - FIRST_FORMAT]);
    if (!prober->out_of_memory) *known = yes ? YES : NO;
    return yes;
}

bool ls_probe(ls_prober *prober, ls_trait trait) { return answer(prober, trait); }

bool ls_probe_order(ls_prober *prober, ls_turn first, ls_turn second) {
    return answer(prober, FIRST_PAIR + first * LS_TURN_COUNT + second);
}

const ls_chat_format *ls_probe_calls(ls_prober *prober) {
    for (unsigned i = 0; ls_chat_formats[i]; i++)
        if (answer(prober, FIRST_FORMAT + i)) return ls_chat_formats[i];
    return NULL;
}

ls_status ls_tokenizer_chat_abilities(const ls_tokenizer *tokenizer, uint32_t *abilities, ls_error *err) {
    ls_prober plain = {.tokenizer = tokenizer}, with_tools = {.tokenizer = tokenizer, .has_tools = true};
    const bool tools = ls_probe_calls(&with_tools) ||
                       (ls_probe(&with_tools, LS_TAKES_TURNS) && !ls_probe(&with_tools, LS_TAKES_TOOLS));
    const bool thinks = ls_chat_mentions(tokenizer->chat, false, "enable_thinking") ||
                        ls_chat_mentions(tokenizer->chat, false, "think>") ||
                        ls_chat_mentions(tokenizer->chat, false, "[THINK]");
    *abilities = (tools ? LS_CHAT_TOOLS : 0) | (thinks ? LS_CHAT_THINKS : 0) |
                 (ls_probe(&plain, LS_TAKES_REASONING_EFFORT) ? LS_CHAT_REASONING_EFFORT : 0);
    return plain.out_of_memory || with_tools.out_of_memory ? ls_out_of_memory(err) : LS_OK;
}
