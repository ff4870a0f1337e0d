/* `embed` and `rerank`. Both take a text on each line, and check them all before they run any. */
#include "cli/engine.h"
#include "cli/input.h"
#include "cli/npy.h"
#include "cli/report.h"
#include "ranking.h"

#include <lockstep/embed.h>

#include <unistd.h>

enum { MAX_DIMENSIONS = 1 << 15, CHUNK_TEXTS = 1 << 13 /* whose vectors are in memory at once */ };

typedef struct {
    engine_options engine;
    input_options input;
    const char *prompt_name, *prefix;
    uint64_t dimensions;
    bool truncates, normalizes, special;

    char *file; /* its text, which the next points into */
    ls_embed_text *texts;
    size_t count;
    ls_tokenizer *tokenizer;
    ls_model *model;
    ls_embed_input **inputs;
    ls_embedder *embedder;
} embedding;

/* clang-format off */
#define TEXT_OPTIONS(e, what)                                                                                          \
    {"--file", "-f", "FILE", "read " what " from each line; - is standard input", .text = &(e).input.file},           \
    {"--truncate", NULL, NULL, "cut a text that is too long, and do not refuse it", .flag = &(e).truncates},           \
    {"--special", NULL, NULL, "read a control token in the text, such as [SEP], as that token", .flag = &(e).special}
#define EMBEDDER_OPTIONS(e)                                                                                            \
    {"--context", "-c", "N", "most tokens in a text (default: what the model's files say)",                            \
     .whole = &(e).engine.context, .min = 1, .max = MAX_TOKENS, .as_default = "0"},                                    \
    BATCH_OPTION((e).engine, "tokens in a forward pass (default: 512, or more on a GPU)"), MODEL_OPTIONS((e).engine)
/* clang-format on */

/* ---- Texts ---- */

/* The arguments from `first` on are the texts. With none, the file is, or else a pipe. */
static void choose_input(const command *cmd, input_options *input, size_t first, const char *what) {
    const bool has_words = input->words.count > first;
    if (has_words && input->file) usage_error(cmd, "give either %s or -f, not both", what);
    if (input->words.count == first + 1 && strcmp(input->words.items[first], "-") == 0) input->file = "-";
    if (!has_words && !input->file && isatty(STDIN_FILENO))
        usage_error(cmd, "%s needs %s: as arguments, from a pipe, or with -f", cmd->name, what);
    if (!has_words && !input->file) input->file = "-";
}

/* Counts the lines, and lists them unless `lines` is NULL. The last need not be ended. */
static size_t split_lines(ls_embed_text *lines, const char *text, size_t length) {
    const char ending = memchr(text, '\n', length) ? '\n' : '\r';
    size_t count = 0;
    for (size_t at = 0, end; at < length; at = end + 1, count++) {
        const char *found = memchr(text + at, ending, length - at);
        end = found ? (size_t)(found - text) : length;
        if (lines) lines[count] = (ls_embed_text){text + at, end - at};
    }
    return count;
}

static bool read_texts(embedding *e, size_t first) {
    const text_list *words = &e->input.words;
    size_t length = 0;
    if (e->input.file && !(e->file = read_prose(&(input_options){.file = e->input.file}, &length))) return false;
    e->count = e->file ? split_lines(NULL, e->file, length) : words->count - first;
    if (!(e->texts = allocate(e->count + 1, sizeof *e->texts))) return false;
    if (e->file) split_lines(e->texts, e->file, length);
    for (size_t i = 0; !e->file && i < e->count; i++)
        e->texts[i] = (ls_embed_text){words->items[first + i], strlen(words->items[first + i])};
    return true;
}

/* ---- The model ---- */

static bool prepare(embedding *e, const ls_embed_text *query) {
    ls_embed_options o;
    ls_embed_options_init(&o);
    o.prompt_name = e->prompt_name;
    o.prompt = e->prefix;
    o.dimensions = e->dimensions;
    o.max_tokens = e->engine.context;
    o.flags = (e->truncates ? LS_EMBED_TRUNCATE : 0) | (e->normalizes ? LS_EMBED_NORMALIZE : 0) |
              (e->special ? LS_EMBED_SPECIAL : 0);
    if (!(e->inputs = allocate(e->count + 1, sizeof(ls_embed_input *)))) return false;
    ls_error err;
    const ls_status status =
        ls_embed_prepare(e->model, e->tokenizer, query, e->texts, e->count, &o, e->engine.threads, e->inputs, &err);
    if (status != LS_ERR_CONTEXT) return status == LS_OK || fail("%s", err.message);
    return fail("%s%s%s with --truncate", e->file ? input_file_name(&e->input) : "", e->file ? ": " : "", err.message);
}

static bool start(embedding *e, const ls_embed_text *query) {
    if (!(e->model = open_model(&e->engine)) || !(e->tokenizer = open_tokenizer(&e->engine)) || !prepare(e, query))
        return false;
    const ls_embedder_options options = {sizeof options, e->engine.batch, e->engine.threads};
    ls_error err;
    return ls_embedder_open(e->model, e->tokenizer, &options, &e->embedder, &err) == LS_OK || fail("%s", err.message);
}

static bool run_inputs(const embedding *e, size_t first, size_t count, float *results) {
    ls_error err;
    return ls_embedder_run(e->embedder, e->inputs + first, count, results, &err) == LS_OK || fail("%s", err.message);
}

static void release(embedding *e) {
    ls_embedder_close(e->embedder);
    for (size_t i = 0; e->inputs && i < e->count; i++) ls_free(e->inputs[i]);
    free(e->inputs);
    ls_model_close(e->model);
    ls_tokenizer_close(e->tokenizer);
    free(e->texts);
    free(e->file);
}

/* ---- embed ---- */

/* Nine digits give a float's bits back. */
static bool print_vectors(const float *values, size_t count, size_t width) {
    for (size_t i = 0; i < count * width; i++)
        printf("%c%.9g%s", i % width ? ',' : '[', values[i], (i + 1) % width ? "" : "]\n");
    return flush_stdout();
}

/* `out` is NULL for standard output. */
static bool write_vectors(const embedding *e, output_file *out) {
    const size_t width = e->dimensions ? e->dimensions : ls_model_describe_embedder(e->model)->dimensions;
    float *vectors = allocate(smaller(e->count + 1, CHUNK_TEXTS), width * sizeof *vectors);
    bool ok = vectors && (!out || write_npy_header(out, e->count, width));
    for (size_t done = 0; ok && done < e->count; done += CHUNK_TEXTS) {
        const size_t count = smaller(CHUNK_TEXTS, e->count - done);
        ok = run_inputs(e, done, count, vectors) &&
             (out ? output_file_write(out, vectors, count * width * sizeof *vectors)
                  : print_vectors(vectors, count, width));
    }
    free(vectors);
    return ok && (!out || output_file_commit(out));
}

static bool embed(char **arguments) {
    embedding e = {0};
    output_file out = {.signature = NPY_SIGNATURE};
    const option options[] = {
        {.name = "TEXT", .list = &e.input.words},
        TEXT_OPTIONS(e, "a text"),
        {"--out", "-o", "F.npy", "save the vectors as f32 [texts, dimensions]", .text = &out.name},
        {"--force", NULL, NULL, "let --out replace a file that is not a NumPy array", .flag = &out.force},
        {"--prompt-name", NULL, "NAME", "put this prompt of the model's before each text, such as query",
         .text = &e.prompt_name},
        {"--prefix", NULL, "TEXT", "put this before each text", .text = &e.prefix},
        {"--dimensions", NULL, "N", "keep only the first so many (default: all)", .whole = &e.dimensions, .min = 1,
         .max = MAX_DIMENSIONS},
        {"--normalize", NULL, NULL, "give vectors a length of 1, even if the model does not", .flag = &e.normalizes},
        EMBEDDER_OPTIONS(e),
        END_OF_OPTIONS,
    };
    e.engine.model = parse_arguments(&embed_command, options, arguments);
    if (e.prompt_name && e.prefix) usage_error(&embed_command, "give either --prompt-name or --prefix, not both");
    choose_input(&embed_command, &e.input, 0, "texts");
    const bool ok = read_texts(&e, 0) && (!out.name || output_file_open(&out)) && start(&e, NULL) &&
                    write_vectors(&e, out.name ? &out : NULL);
    output_file_close(&out);
    release(&e);
    return ok;
}

const command embed_command = {
    .name = "embed",
    .synopsis = "MODEL [TEXT...] [options]",
    .summary = "Turn each line of a file into a vector",
    .details = "A text's vector has the same bits on every device, and whatever texts are beside it.\n"
               "An empty line keeps its row. Without --out, prints each vector as a line of JSON.\n",
    .model = MODEL_REQUIRED,
    .run = embed,
};

/* ---- rerank ---- */

static bool print_ranking(const embedding *e, size_t top) {
    float *scores = allocate(e->count + 1, sizeof *scores);
    const float **order = scores ? allocate(e->count + 1, sizeof *order) : NULL;
    const bool ok = order && run_inputs(e, 0, e->count, scores);
    if (ok) rank_scores(order, scores, e->count);
    for (size_t i = 0; ok && i < smaller(top ? top : e->count, e->count); i++) {
        const size_t index = (size_t)(order[i] - scores);
        printf("%.9g\t%zu\t", *order[i], index + 1);
        write_escaped(stdout, e->texts[index].text, e->texts[index].length, "\t");
        putchar('\n');
    }
    free(order);
    free(scores);
    return ok;
}

static bool rerank(char **arguments) {
    embedding e = {0};
    uint64_t top = 0;
    const option options[] = {
        {.name = "QUERY", .list = &e.input.words},
        TEXT_OPTIONS(e, "a document"),
        {"--top", "-n", "N", "print only the best so many (default: all)", .whole = &top, .min = 1, .max = UINT32_MAX},
        EMBEDDER_OPTIONS(e),
        END_OF_OPTIONS,
    };
    e.engine.model = parse_arguments(&rerank_command, options, arguments);
    if (!e.input.words.count) usage_error(&rerank_command, "rerank needs a QUERY after MODEL");
    choose_input(&rerank_command, &e.input, 1, "documents");
    const ls_embed_text query = {*e.input.words.items, strlen(*e.input.words.items)};
    const bool ok = read_texts(&e, 1) && start(&e, &query) && print_ranking(&e, top);
    release(&e);
    return ok;
}

const command rerank_command = {
    .name = "rerank",
    .synopsis = "MODEL QUERY [DOCUMENT...] [options]",
    .summary = "Sort the lines of a file by how well they answer a query",
    .details = "MODEL is a cross-encoder. Prints the score, the line's number and the line, the best first.\n",
    .model = MODEL_REQUIRED,
    .run = rerank,
};
