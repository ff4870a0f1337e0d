/* Follows a grammar byte by byte, down all of its alternatives at once.
 *
 * A position in the text is a set of threads, each at some point within one node. In place of a stack, a thread has a
 * call, which lists the threads that resume when its node ends. Those that enter a node at the same byte share one
 * call (a graph-structured stack), so nested alternatives do not multiply. No thread is ever at a dead end.
 *
 * All of it is only appended to, so trying a byte and going back costs no more than taking it. */
#ifndef LS_SAMPLING_GRAMMAR_MATCH_PARSER_H
#define LS_SAMPLING_GRAMMAR_MATCH_PARSER_H

#include "sampling/grammar/match/text.h"

/* What a thread can be given: a byte, the end of the reply, or LS_CONTROL plus a control token. */
enum { LS_END = 256, LS_CONTROL };

typedef struct {
    const ls_grammar_node *node; /* NULL once that has ended */
    uint32_t call;
    uint32_t at;     /* the next part or property */
    uint32_t count;  /* of repeats, items or members */
    uint32_t member; /* the property, or the kind of other key, that is being read */
    uint32_t seen;   /* the set of an object's other keys so far */
    uint8_t phase, space;
    union {
        ls_text_state text;
        struct {
            uint32_t first, end, length; /* the words that start with the bytes so far */
        } words;
    };
} ls_thread;

/* The threads from `first` to the last that there is. The other fields count what they may refer to. */
typedef struct {
    uint32_t first, threads, calls, resumes, keys;
} ls_position;

typedef struct {
    ls_position at;
    ls_bytes threads, calls, resumes, keys;
    uint32_t first_new_call; /* of this step */
    uint64_t step;           /* counts steps */
    size_t work;             /* counts threads fed, since the caller last cleared it */
    bool reached_end;        /* in this step */
    ls_status status;        /* LS_ERR_MEMORY, or LS_ERR_UNSUPPORTED past a limit. It then refuses everything */
} ls_parser;

/* Start it zeroed, at a sequence. */
void ls_parser_start(ls_parser *p, const ls_grammar_node *root);
void ls_parser_release(ls_parser *p);

/* Moves on if the symbol may come next. To go back, assign an earlier p->at. */
bool ls_parser_step(ls_parser *p, uint32_t symbol);
bool ls_parser_step_text(ls_parser *p, ls_str text);

/* Counts work against the limit. Returns whether the parser may go on. */
bool ls_parser_spend(ls_parser *p, size_t work);

/* Gives up the positions before this one. */
void ls_parser_commit(ls_parser *p);

/* It lasts until the next step, or ls_parser_add. */
static inline const ls_thread *ls_parser_thread(const ls_parser *p, size_t index) {
    return (const ls_thread *)p->threads.data + index;
}

/* These make a position of some threads: first one with none. */
static inline void ls_parser_clear(ls_parser *p) { p->at.first = p->at.threads; }
void ls_parser_add(ls_parser *p, const ls_thread *thread);

/* Has every byte that may come next. */
ls_byteset ls_parser_next_bytes(const ls_parser *p);

/* What the thread is reading with its `text`, or NULL. */
const ls_text *ls_thread_text(const ls_thread *thread);

/* The thread after the end of that text. For a key, it is as if that had not been seen. */
ls_thread ls_thread_after_text(const ls_thread *thread);

/* Whether a thread that is reading a key has yet to see this one, and no property has it. */
bool ls_parser_is_new_key(const ls_parser *p, const ls_thread *thread, uint64_t hash);

#endif
