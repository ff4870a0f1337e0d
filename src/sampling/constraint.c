#include "sampling/constraint.h"

#include "base/error.h"
#include "chat/chat.h"
#include "chat/formats/marked.h"
#include "sampling/grammar/grammar.h"

#include <math.h>
#include <pthread.h>

enum { STACK_BYTES = 2 << 20, TAIL_TOKENS = 16 /* enough to spell a closing tag and the new lines after it */ };

struct ls_masker {
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t requested, finished;
    ls_constraint *queue, **end_of_queue;
    bool closing;
};

/* While it is queued, all of it is the masker's. */
struct ls_constraint {
    ls_masker *masker;
    ls_constraint *next;
    atomic_bool is_queued;
    ls_matcher *matcher;
    bool has_mask;
    ls_status mask_status; /* counts only if the mask is used, since whether one is made depends on the load */
    ls_error mask_failure;
    size_t vocabulary, words;
    uint32_t mask[];
};

/* ---- The masker ---- */

static void *make_masks(void *argument) {
    ls_masker *m = argument;
    pthread_mutex_lock(&m->lock);
    while (!m->closing) {
        ls_constraint *c = m->queue;
        if (!c) {
            pthread_cond_wait(&m->requested, &m->lock);
            continue;
        }
        if (!(m->queue = c->next)) m->end_of_queue = &m->queue;
        pthread_mutex_unlock(&m->lock);
        c->mask_status = ls_matcher_mask(c->matcher, c->mask, c->words, &c->mask_failure);
        c->has_mask = true;
        pthread_mutex_lock(&m->lock);
        c->is_queued = false;
        pthread_cond_signal(&m->finished);
    }
    pthread_mutex_unlock(&m->lock);
    return NULL;
}

static ls_status open_masker(ls_masker **out, ls_error *err) {
    ls_masker *m = ls_calloc(1, sizeof *m);
    if (!m) return ls_out_of_memory(err);
    *m = (ls_masker){.lock = PTHREAD_MUTEX_INITIALIZER,
                     .requested = PTHREAD_COND_INITIALIZER,
                     .finished = PTHREAD_COND_INITIALIZER,
                     .end_of_queue = &m->queue};
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    const int failure = pthread_create(&m->thread, &attributes, make_masks, m);
    pthread_attr_destroy(&attributes);
    if (failure) {
        ls_free(m);
        return ls_fail(err, LS_ERR_MEMORY, "the system would not start a thread for the grammar; close other programs");
    }
    *out = m;
    return LS_OK;
}

void ls_masker_close(ls_masker *m) {
    if (!m) return;
    pthread_mutex_lock(&m->lock);
    m->closing = true;
    pthread_cond_signal(&m->requested);
    pthread_mutex_unlock(&m->lock);
    pthread_join(m->thread, NULL);
    pthread_cond_destroy(&m->requested);
    pthread_cond_destroy(&m->finished);
    pthread_mutex_destroy(&m->lock);
    ls_free(m);
}

void ls_constraint_request_mask(ls_constraint *c) {
    if (c->is_queued || c->has_mask) return;
    ls_masker *m = c->masker;
    pthread_mutex_lock(&m->lock);
    c->is_queued = true;
    c->next = NULL;
    *m->end_of_queue = c;
    m->end_of_queue = &c->next;
    pthread_cond_signal(&m->requested);
    pthread_mutex_unlock(&m->lock);
}

static void wait_for_masker(ls_constraint *c) {
    if (!c->is_queued) return;
    pthread_mutex_lock(&c->masker->lock);
    while (c->is_queued) pthread_cond_wait(&c->masker->finished, &c->masker->lock);
    pthread_mutex_unlock(&c->masker->lock);
}

/* ---- Where a reply starts ---- */

static ls_status ends_with_reasoning(const ls_constraint_settings *s, const char *closing, bool *ends, ls_error *err) {
    const size_t count = LS_MIN(s->count, TAIL_TOKENS);
    char *tail;
    size_t length;
    LS_TRY(
        ls_tokenizer_decode(s->tokenizer, s->prompt + s->count - count, count, LS_DECODE_SPECIAL, &tail, &length, err));
    *ends = ls_str_ends_with(ls_trim_space((ls_str){tail, length}), closing);
    ls_free(tail);
    return LS_OK;
}

/* A model may open its own reasoning if it knows the tags, and the prompt has not just closed them to turn that off. */
static ls_status find_entry(const ls_constraint_settings *s, ls_entry *entry, ls_error *err) {
    *entry = LS_AT_ANSWER;
    if (!s->parser) return LS_OK;
    const bool is_harmony = s->parser->format == &ls_format_harmony;
    if (s->parser->part == LS_PART_REASONING) *entry = is_harmony ? LS_IN_HARMONY_ANALYSIS : LS_IN_THINK;
    if (s->parser->part == LS_PART_MARKUP && is_harmony) *entry = LS_AT_HARMONY_HEADER;
    if (is_harmony || *entry != LS_AT_ANSWER || !(s->options->flags & LS_GENERATE_NEW_TEXT)) return LS_OK;
    const ls_marks *marks = ls_reasoning_marks(&s->tokenizer->vocabulary);
    if (!marks && ls_vocabulary_find(&s->tokenizer->vocabulary, ls_str_of(LS_THINK)) == LS_NO_TOKEN &&
        !ls_chat_mentions(s->tokenizer->chat, false, LS_END_THINK))
        return LS_OK;
    bool is_off = false;
    LS_TRY(ends_with_reasoning(s, marks ? marks->end_think : LS_END_THINK, &is_off, err));
    if (!is_off) *entry = LS_MAY_THINK;
    return LS_OK;
}

/* ---- A reply ---- */

ls_status ls_constraint_open(const ls_constraint_settings *s, ls_masker **masker, ls_constraint **out, ls_error *err) {
    const ls_grammar *grammar = s->options->grammar;
    if (grammar->tokenizer != s->tokenizer)
        return ls_fail(err, LS_ERR_ARGUMENT, "the grammar is for another tokenizer; open it with this one");
    if (!*masker) LS_TRY(open_masker(masker, err));
    const size_t words = LS_MAX(grammar->index->words, LS_CEIL_DIV(s->vocabulary, 32));
    ls_constraint *c = *out = ls_calloc(1, sizeof *c + words * sizeof *c->mask);
    if (!c) return ls_out_of_memory(err);
    c->masker = *masker;
    c->vocabulary = s->vocabulary;
    c->words = words;
    ls_entry entry;
    LS_TRY(find_entry(s, &entry, err));
    LS_TRY(ls_matcher_open_at(grammar, entry, &c->matcher, err));
    c->matcher->drops_space = s->drops_space;
    return LS_OK;
}

void ls_constraint_close(ls_constraint *c) {
    if (!c) return;
    wait_for_masker(c);
    ls_matcher_close(c->matcher);
    ls_free(c);
}

bool ls_constraint_has_mask(ls_constraint *c) {
    wait_for_masker(c);
    return c->has_mask;
}

ls_status ls_constraint_apply(const ls_constraint *c, float *logits, ls_error *err) {
    if (c->mask_status != LS_OK) return ls_fail(err, c->mask_status, "%s", c->mask_failure.message);
    for (size_t first = 0; first < c->vocabulary; first += 32) {
        const uint32_t word = c->mask[first / 32];
        float *block = logits + first;
        const size_t count = LS_MIN(32, c->vocabulary - first);
        for (size_t i = 0; !word && i < count; i++) block[i] = -INFINITY;
        for (uint32_t left = word ? ~word : 0; left && (size_t)__builtin_ctz(left) < count; left &= left - 1)
            block[__builtin_ctz(left)] = -INFINITY;
    }
    return LS_OK;
}

ls_status ls_constraint_try(ls_constraint *c, int32_t token, bool *accepted, ls_error *err) {
    wait_for_masker(c);
    LS_TRY(ls_matcher_try(c->matcher, token, accepted, err));
    c->has_mask &= !*accepted;
    return LS_OK;
}
