#include "sampling/grammar/match/parser.h"

enum {
    MOST_THREADS = 4096,
    MOST_WORK = 4 * 1000 * 1000,
    MOST_BYTES = 64 << 20,
    MOST_INDENT = 64,
    LONGEST_KEY_SEARCH = 256
};

/* The phases of a thread. Each before IN_KEY allows white space first. */
enum { BEFORE_FIRST, BEFORE_NEXT, BEFORE_COLON, BEFORE_VALUE, AFTER_VALUE, IN_KEY, IN_OTHER_KEY, IN_TEXT };

/* Index 0 of each array stands for none. The call of the whole grammar has no resumes. */
typedef struct {
    const ls_grammar_node *node;
    uint32_t resume;
    uint64_t returned; /* the last step in which its node ended */
} call;

typedef struct {
    ls_thread thread;
    uint32_t next;
} resume;

/* A set of hashes, as a binary trie on their bits. Adding one copies the path to it. */
typedef struct {
    uint64_t hash;
    uint32_t children[2];
} key;

#define ITEM(array, type, index) (((type *)(array).data)[index])

static bool grow(ls_parser *p, ls_bytes *array, size_t used, size_t size) {
    array->length = used;
    if (p->status == LS_OK)
        p->status = used > MOST_BYTES ? LS_ERR_UNSUPPORTED : ls_bytes_reserve(array, 16 * size, NULL);
    return p->status == LS_OK;
}

/* Gives its index, or 0 after a failure. */
static inline uint32_t append(ls_parser *p, ls_bytes *array, uint32_t *count, const void *item, size_t size) {
    const size_t used = *count * size;
    if (used + size > array->capacity && !grow(p, array, used, size)) return 0;
    memcpy((char *)array->data + used, item, size);
    return (*count)++;
}

void ls_parser_add(ls_parser *p, const ls_thread *thread) {
    append(p, &p->threads, &p->at.threads, thread, sizeof *thread);
}

bool ls_parser_spend(ls_parser *p, size_t work) {
    if ((p->work += work) > MOST_WORK && p->status == LS_OK) p->status = LS_ERR_UNSUPPORTED;
    return p->status == LS_OK;
}

static void end_node(ls_parser *p, const ls_thread *t) { ls_parser_add(p, &(ls_thread){.call = t->call}); }

/* ---- Calls ---- */

static void feed(ls_parser *p, ls_thread t, uint32_t symbol);
static void begin(ls_parser *p, const ls_grammar_node *node, uint32_t caller, uint32_t symbol);

static bool may_start(const ls_grammar_node *node, uint32_t symbol) {
    return symbol < LS_END ? ls_byteset_has(&node->first, symbol) : symbol != LS_END;
}

/* Only the threads of sequences and repeats can get to one point in two ways. */
static bool has_resume(ls_parser *p, uint32_t index, const ls_thread *t) {
    for (; index && t->node->kind < LS_NODE_ARRAY; index = ITEM(p->resumes, resume, index).next, p->work++) {
        const ls_thread *other = &ITEM(p->resumes, resume, index).thread;
        if (other->node == t->node && other->call == t->call && other->at == t->at && other->count == t->count)
            return true;
    }
    return false;
}

/* Starts a node with the symbol, to go on with `then` when it ends. The caller sees to an empty match. */
static void enter(ls_parser *p, const ls_grammar_node *node, const ls_thread *then, uint32_t symbol) {
    if (!may_start(node, symbol)) return;
    uint32_t index = p->first_new_call;
    while (index < p->at.calls && ITEM(p->calls, call, index).node != node) index++;
    p->work += (index - p->first_new_call) / 8;
    const bool is_new = index == p->at.calls;
    if (is_new && !append(p, &p->calls, &p->at.calls, &(call){.node = node}, sizeof(call))) return;
    const resume added = {*then, ITEM(p->calls, call, index).resume};
    if (has_resume(p, added.next, then)) return;
    ITEM(p->calls, call, index).resume = append(p, &p->resumes, &p->at.resumes, &added, sizeof added);
    if (is_new) begin(p, node, index, symbol);
}

/* The symbol is the first after the call's node. */
static void go_back(ls_parser *p, uint32_t index, uint32_t symbol) {
    call *c = &ITEM(p->calls, call, index);
    if (c->returned == p->step || index >= p->first_new_call) return;
    c->returned = p->step;
    p->reached_end |= !index;
    for (uint32_t r = c->resume; r; r = ITEM(p->resumes, resume, r).next)
        feed(p, ITEM(p->resumes, resume, r).thread, symbol);
}

/* ---- Words ---- */

static int byte_of(const ls_word *word, uint32_t index) {
    return index < word->text.length ? (uint8_t)word->text.data[index] : -1;
}

static uint32_t first_word_from(const ls_thread *t, int byte) {
    uint32_t low = t->words.first, high = t->words.end;
    while (low < high) {
        const uint32_t middle = (low + high) / 2;
        if (byte_of(&t->node->words[middle], t->words.length) < byte)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool narrow_words(ls_thread *t, uint32_t symbol) {
    t->words.first = first_word_from(t, (int)symbol);
    t->words.end = first_word_from(t, (int)symbol + 1);
    t->words.length++;
    return t->words.first < t->words.end;
}

static bool is_whole_word(const ls_thread *t) { return t->node->words[t->words.first].text.length == t->words.length; }

/* ---- Keys ---- */

static uint32_t add_key(ls_parser *p, uint32_t set, uint64_t hash, unsigned depth) {
    key node = set ? ITEM(p->keys, key, set) : (key){.hash = hash};
    if (set) node.children[hash >> depth % 64 & 1] = add_key(p, node.children[hash >> depth % 64 & 1], hash, depth + 1);
    return append(p, &p->keys, &p->at.keys, &node, sizeof node);
}

bool ls_parser_is_new_key(const ls_parser *p, const ls_thread *t, uint64_t hash) {
    for (uint32_t set = t->seen, depth = 0; set; set = ITEM(p->keys, key, set).children[hash >> depth++ % 64 & 1])
        if (ITEM(p->keys, key, set).hash == hash) return false;
    const uint64_t *names = t->node->object.names;
    uint32_t count = t->node->object.name_count;
    for (; count > 1; count -= count / 2) names += names[count / 2] <= hash ? count / 2 : 0;
    return !count || *names != hash;
}

/* Whether a key can still become a new one. Each ending that fails is a key that is taken, so the search is short. */
static bool has_new_ending(ls_parser *p, const ls_thread *t, const ls_dfa *dfa, uint32_t state, uint64_t hash,
                           unsigned depth) {
    if (depth == LONGEST_KEY_SEARCH) return true;
    const uint32_t endings = dfa->states[state].endings;
    if (endings == LS_MANY_ENDINGS || endings > t->count + t->node->object.name_count) return true;
    if (!dfa->shortest[state] && ls_parser_is_new_key(p, t, hash)) return true;
    p->work += 1 + dfa->class_count / 8;
    for (uint32_t i = 0; i < dfa->class_count; i++)
        for (uint32_t code = dfa->starts[i]; ls_dfa_row(dfa, state)[i] != LS_DEAD && code < dfa->starts[i + 1]; code++)
            if (has_new_ending(p, t, dfa, ls_dfa_row(dfa, state)[i], ls_hash_character(hash, code), depth + 1))
                return true;
    return false;
}

/* It may not skip a required property, nor leave the object unable to end with a number of members that it allows. */
static bool may_add_property(const ls_thread *t, uint32_t index) {
    const ls_object *o = &t->node->object;
    return index >= t->at && o->properties[index].required_from == o->properties[t->at].required_from &&
           t->count + 1 + o->properties[index + 1].required_from <= t->node->most &&
           (o->is_open || t->count + o->property_count - index >= t->node->least);
}

static bool may_add_other(ls_parser *p, const ls_thread *t, uint32_t kind) {
    const ls_object *o = &t->node->object;
    return !o->properties[t->at].required_from && t->count < t->node->most &&
           (o->is_open || t->count + 1 >= t->node->least) &&
           has_new_ending(p, t, o->others[kind].keys.dfa, LS_START, 0, 0);
}

static bool may_add_any_property(ls_parser *p, const ls_thread *t) {
    for (uint32_t i = t->at; i < t->node->object.property_count; i++, p->work++)
        if (may_add_property(t, i)) return true;
    return false;
}

static bool may_add_member(ls_parser *p, const ls_thread *t) {
    for (uint32_t i = 0; i < t->node->object.other_count; i++)
        if (may_add_other(p, t, i)) return true;
    return may_add_any_property(p, t);
}

static void start_key(ls_parser *p, ls_thread t) {
    t.phase = IN_KEY;
    t.words.first = t.words.length = 0;
    t.words.end = t.node->word_count;
    if (may_add_any_property(p, &t)) ls_parser_add(p, &t);
    t.phase = IN_OTHER_KEY;
    t.text = (ls_text_state){.state = LS_START};
    for (t.member = 0; t.member < t.node->object.other_count; t.member++)
        if (may_add_other(p, &t, t.member)) ls_parser_add(p, &t);
}

static void feed_key(ls_parser *p, ls_thread t, uint32_t symbol) {
    if (!narrow_words(&t, symbol)) return;
    const uint32_t first = t.words.first;
    while (t.words.first < t.words.end && !may_add_property(&t, t.node->words[t.words.first].property)) t.words.first++;
    p->work += (t.words.first - first) / 4;
    if (t.words.first == t.words.end) return;
    if (is_whole_word(&t)) {
        t.member = t.node->words[t.words.first].property;
        t.at = t.member + 1;
        t.phase = BEFORE_COLON;
    }
    ls_parser_add(p, &t);
}

/* Other keys are numbered after the properties. */
ls_thread ls_thread_after_text(const ls_thread *t) {
    if (t->phase == IN_TEXT) return (ls_thread){.call = t->call};
    ls_thread after = *t;
    after.at = t->node->object.property_count;
    after.member += after.at;
    after.phase = BEFORE_COLON;
    return after;
}

static void feed_other_key(ls_parser *p, ls_thread t, uint8_t byte) {
    const ls_text *keys = ls_thread_text(&t);
    const ls_text_result result = ls_text_step(keys, &t.text, byte);
    if (result == LS_TEXT_TAKEN && has_new_ending(p, &t, keys->dfa, t.text.state, t.text.hash, 0)) ls_parser_add(p, &t);
    if (result != LS_TEXT_CLOSED || !ls_parser_is_new_key(p, &t, t.text.hash)) return;
    t = ls_thread_after_text(&t);
    t.seen = add_key(p, t.seen, t.text.hash, 0);
    ls_parser_add(p, &t);
}

/* ---- Arrays and objects ---- */

/* White space is what formatters write, so that a model cannot go on with it for ever: a space, or up to two new lines
 * and an indent. */
enum { NO_SPACE, ONE_SPACE, ONE_LINE, TWO_LINES };

static bool take_space(ls_thread *t, uint32_t symbol) {
    const uint8_t before = t->space;
    if (symbol == '\n' && before < TWO_LINES) t->space = before == ONE_LINE ? TWO_LINES : ONE_LINE;
    if (symbol == ' ' && before == NO_SPACE) t->space = ONE_SPACE;
    if ((symbol == ' ' || symbol == '\t') && before >= ONE_LINE && before < TWO_LINES + MOST_INDENT)
        t->space = LS_MAX(before, TWO_LINES) + 1;
    return t->space != before;
}

/* The node of the value that comes next, or NULL if that is not the thread's phase. */
static const ls_grammar_node *next_value(const ls_thread *t) {
    const ls_grammar_node *node = t->node;
    if (node->kind == LS_NODE_ARRAY)
        return t->phase != AFTER_VALUE && t->count < node->most
                   ? node->parts.items[LS_MIN(t->count, node->parts.count - 1)]
                   : NULL;
    const ls_object *o = &node->object;
    if (t->phase != BEFORE_VALUE) return NULL;
    return t->member < o->property_count ? o->properties[t->member].value
                                         : o->others[t->member - o->property_count].value;
}

static void feed_container(ls_parser *p, ls_thread t, uint32_t symbol) {
    if (take_space(&t, symbol)) {
        ls_parser_add(p, &t);
        return;
    }
    t.space = NO_SPACE;
    const ls_grammar_node *node = t.node, *value = next_value(&t);
    const bool is_array = node->kind == LS_NODE_ARRAY;
    if (symbol == (is_array ? ']' : '}')) {
        if ((t.phase == BEFORE_FIRST || t.phase == AFTER_VALUE) && t.count >= node->least &&
            (is_array || !node->object.properties[t.at].required_from))
            end_node(p, &t);
    } else if (value) {
        t.phase = AFTER_VALUE;
        t.count++;
        enter(p, value, &t, symbol);
    } else if (symbol == ',' && t.phase == AFTER_VALUE) {
        t.phase = BEFORE_NEXT;
        if (is_array ? t.count < node->most : may_add_member(p, &t)) ls_parser_add(p, &t);
    } else if (symbol == ':' && t.phase == BEFORE_COLON) {
        t.phase = BEFORE_VALUE;
        ls_parser_add(p, &t);
    } else if (symbol == '"' && !is_array && t.phase <= BEFORE_NEXT) {
        start_key(p, t);
    }
}

/* ---- Any node ---- */

static void feed_sequence(ls_parser *p, ls_thread t, uint32_t symbol) {
    while (t.at < t.node->parts.count) {
        const ls_grammar_node *part = t.node->parts.items[t.at++];
        enter(p, part, &t, symbol);
        if (!part->is_nullable) return;
    }
    go_back(p, t.call, symbol);
}

/* With no most, counting stops at the least, so that threads can meet. */
static void feed_repeat(ls_parser *p, ls_thread t, uint32_t symbol) {
    const ls_grammar_node *node = t.node;
    if (t.count >= node->least) go_back(p, t.call, symbol);
    if (t.count == node->most) return;
    t.count += node->most != LS_UNBOUNDED || t.count < node->least;
    enter(p, node->parts.items[0], &t, symbol);
}

static void feed_text(ls_parser *p, ls_thread t, uint32_t symbol) {
    const ls_text *text = &t.node->text;
    if (!text->is_quoted && ls_text_can_end(text, &t.text)) go_back(p, t.call, symbol);
    const ls_text_result result = symbol < LS_END ? ls_text_step(text, &t.text, (uint8_t)symbol) : LS_TEXT_REFUSED;
    if (result == LS_TEXT_TAKEN) ls_parser_add(p, &t);
    if (result == LS_TEXT_CLOSED) end_node(p, &t);
}

static void feed(ls_parser *p, ls_thread t, uint32_t symbol) {
    if (!ls_parser_spend(p, 1)) return;
    if (!t.node) {
        go_back(p, t.call, symbol);
    } else if (t.phase == IN_TEXT) {
        feed_text(p, t, symbol);
    } else if (t.node->kind == LS_NODE_WORDS) {
        if (is_whole_word(&t)) go_back(p, t.call, symbol);
        if (narrow_words(&t, symbol)) ls_parser_add(p, &t);
    } else if (t.node->kind < LS_NODE_ARRAY) {
        (t.node->kind == LS_NODE_SEQUENCE ? feed_sequence : feed_repeat)(p, t, symbol);
    } else if (t.phase == IN_OTHER_KEY) {
        if (symbol < LS_END) feed_other_key(p, t, (uint8_t)symbol);
    } else {
        (t.phase == IN_KEY ? feed_key : feed_container)(p, t, symbol);
    }
}

/* may_start has passed the symbol. */
static void begin(ls_parser *p, const ls_grammar_node *node, uint32_t caller, uint32_t symbol) {
    ls_thread t = {node, .call = caller};
    switch (node->kind) {
    case LS_NODE_CHOICE:
        p->work += node->parts.count / 4;
        for (size_t i = 0; i < node->parts.count; i++)
            if (may_start(node->parts.items[i], symbol)) begin(p, node->parts.items[i], caller, symbol);
        return;
    case LS_NODE_TOKEN:
        if (symbol == LS_CONTROL + (uint32_t)node->token) end_node(p, &t);
        return;
    case LS_NODE_WORDS: t.words.end = node->word_count; break;
    case LS_NODE_TEXT:
        t.phase = IN_TEXT;
        t.text.state = LS_START;
        break;
    default: break;
    }
    const bool has_opening = node->kind >= LS_NODE_ARRAY || (node->kind == LS_NODE_TEXT && node->text.is_quoted);
    if (!has_opening)
        feed(p, t, symbol);
    else if (symbol < LS_END)
        ls_parser_add(p, &t);
}

/* ---- Positions ---- */

void ls_parser_start(ls_parser *p, const ls_grammar_node *root) {
    append(p, &p->calls, &p->at.calls, &(call){0}, sizeof(call));
    append(p, &p->resumes, &p->at.resumes, &(resume){0}, sizeof(resume));
    append(p, &p->keys, &p->at.keys, &(key){0}, sizeof(key));
    ls_parser_add(p, &(ls_thread){.node = root});
}

void ls_parser_release(ls_parser *p) {
    ls_free(p->threads.data);
    ls_free(p->calls.data);
    ls_free(p->resumes.data);
    ls_free(p->keys.data);
}

bool ls_parser_step(ls_parser *p, uint32_t symbol) {
    const ls_position before = p->at;
    p->step++;
    p->first_new_call = before.calls;
    p->reached_end = false;
    ls_parser_clear(p);
    for (uint32_t i = before.first; i < before.threads; i++) feed(p, *ls_parser_thread(p, i), symbol);
    const uint32_t count = p->at.threads - p->at.first;
    if (count > MOST_THREADS && p->status == LS_OK) p->status = LS_ERR_UNSUPPORTED;
    if (count && p->status == LS_OK) return true;
    p->at = before;
    return symbol == LS_END && p->reached_end;
}

bool ls_parser_step_text(ls_parser *p, ls_str text) {
    const ls_position before = p->at;
    size_t at = 0;
    while (at < text.length && ls_parser_step(p, (uint8_t)text.data[at])) at++;
    if (at < text.length) p->at = before;
    return at == text.length;
}

void ls_parser_commit(ls_parser *p) {
    p->at.threads -= p->at.first;
    memmove(p->threads.data, &ITEM(p->threads, ls_thread, p->at.first), p->at.threads * sizeof(ls_thread));
    p->at.first = 0;
}

const ls_text *ls_thread_text(const ls_thread *t) {
    return t->phase == IN_TEXT        ? &t->node->text
           : t->phase == IN_OTHER_KEY ? &t->node->object.others[t->member].keys
                                      : NULL;
}

/* ---- The next bytes ---- */

static void add_bytes(ls_byteset *set, const char *bytes) {
    for (; *bytes; bytes++) ls_byteset_add(set, (uint8_t)*bytes);
}

static void add_bytes_after(const ls_parser *p, const ls_thread *t, ls_byteset *set) {
    add_bytes(set, " \n,]}");
    for (uint32_t r = ITEM(p->calls, call, t->call).resume; r; r = ITEM(p->resumes, resume, r).next)
        if (ITEM(p->resumes, resume, r).thread.node->kind < LS_NODE_ARRAY) *set = ls_all_bytes;
}

static void add_next_bytes(const ls_parser *p, const ls_thread *t, ls_byteset *set) {
    const ls_text *text = ls_thread_text(t);
    if (text) {
        ls_byteset_join(set, t->text.phase == LS_AT_CHARACTER ? &text->dfa->states[t->text.state].next_bytes
                                                              : &ls_all_bytes);
        if (text->is_quoted) add_bytes(set, "\"\\");
        if (!text->is_quoted && ls_text_can_end(text, &t->text)) add_bytes_after(p, t, set);
    } else if (!t->node) {
        add_bytes_after(p, t, set);
    } else if (t->node->kind == LS_NODE_WORDS || t->phase == IN_KEY) {
        if (is_whole_word(t)) add_bytes_after(p, t, set);
        ls_thread rest = *t;
        for (rest.words.first += is_whole_word(t); rest.words.first < rest.words.end;) {
            const int byte = byte_of(&t->node->words[rest.words.first], t->words.length);
            ls_byteset_add(set, (unsigned)byte);
            rest.words.first = first_word_from(&rest, byte + 1);
        }
    } else if (t->node->kind >= LS_NODE_ARRAY && t->phase < IN_KEY) {
        static const char *const marks[] = {[BEFORE_FIRST] = "\"]}",
                                            [BEFORE_NEXT] = "\"",
                                            [BEFORE_COLON] = ":",
                                            [BEFORE_VALUE] = "",
                                            [AFTER_VALUE] = ",]}"};
        const ls_grammar_node *value = next_value(t);
        if (value) ls_byteset_join(set, &value->first);
        add_bytes(set, marks[t->phase]);
        add_bytes(set, t->space < ONE_LINE ? " \n" : " \n\t");
    } else {
        *set = ls_all_bytes;
    }
}

ls_byteset ls_parser_next_bytes(const ls_parser *p) {
    ls_byteset set = {0};
    for (uint32_t i = p->at.first; i < p->at.threads; i++) add_next_bytes(p, ls_parser_thread(p, i), &set);
    return set;
}
