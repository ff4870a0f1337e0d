/* Finds what a chat template can do, by rendering small conversations and looking for their texts in the result. Each
 * probe runs when its answer is first needed, and any thread may run it. */
#ifndef LS_CHAT_PROBE_H
#define LS_CHAT_PROBE_H

#include "chat/formats/format.h"

typedef enum {
    LS_TAKES_TURNS, /* of the user and the assistant. A template that does not is left to itself */
    LS_TAKES_NO_USER,
    LS_TAKES_SYSTEM_AT_ANY_END, /* Mistral's older ones print it only if the last message is the user's */
    LS_TAKES_EMPTY_ANSWER,
    LS_TAKES_NAMES,
    LS_TAKES_REASONING, /* in the last message */
    LS_TAKES_REASONING_EFFORT,
    LS_OPENS_REASONING, /* its cue can end in <think>, so a reply has only the closing tag */
    LS_TAKES_TOOLS,
    LS_TAKES_BARE_TOOLS, /* with only a name */
    LS_TAKES_CALLS,      /* and their results */
    LS_TAKES_PARALLEL_CALLS,
    LS_TAKES_ANY_ID,
    LS_TAKES_TEXT_ARGUMENTS,
    LS_TAKES_TEXT_WITH_CALL,
    LS_TAKES_TEXT_WITH_EARLIER_CALL, /* one that an answer follows */
    LS_TAKES_TEXT_AND_REASONING_WITH_CALL,
    LS_TAKES_STRUCTURED_RESULTS,
    LS_PRINTS_IDS,
    LS_TRAIT_COUNT
} ls_trait;

typedef enum {
    LS_TURN_NONE, /* before the first */
    LS_TURN_SYSTEM,
    LS_TURN_DEVELOPER,
    LS_TURN_USER,
    LS_TURN_ANSWER,
    LS_TURN_CALL,
    LS_TURN_RESULT,
    LS_TURN_OTHER,
    LS_TURN_COUNT
} ls_turn;

/* A template may behave otherwise when there are tools, or be another one. */
typedef struct {
    const ls_tokenizer *tokenizer;
    bool has_tools;
    bool out_of_memory; /* in some probe, whose answer was then false */
} ls_prober;

bool ls_probe(ls_prober *prober, ls_trait trait);

/* Whether the template takes one kind of message straight after another. */
bool ls_probe_order(ls_prober *prober, ls_turn first, ls_turn second);

/* The format that the template asks for calls in, given tools; or NULL if Lockstep parses none such. */
const ls_chat_format *ls_probe_calls(ls_prober *prober);

#endif
