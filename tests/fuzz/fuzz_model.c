/* A model's GGUF files, or its folder of safetensors, as the seeds have it: loads it, runs it, and converts it. */
#include "base/memory.h"
#include "fuzz/harness.h"

#include <lockstep/embed.h>

#include <stdlib.h>

enum { MOST_RUN_PARAMETERS = 1 << 16 };

static void run(const ls_model *model) {
    const ls_model_info *info = ls_model_describe(model);
    const int32_t tokens[] = {0, (int32_t)info->vocabulary - 1};
    ls_context_options options;
    ls_context_options_init(&options);
    options.batch = LS_COUNT(tokens);
    options.threads = 1;
    ls_feed feed;
    ls_feed_init(&feed);
    feed.tokens = tokens;
    feed.count = LS_MIN(LS_COUNT(tokens), info->context_length);
    feed.logits = calloc(info->vocabulary, sizeof *feed.logits);
    feed.logit_rows = 1;
    ls_context *context;
    ls_error err = {""};
    if (fuzz_succeeded(ls_context_open(model, &options, &context, &err), &err))
        fuzz_succeeded(ls_context_feed(context, &feed, 1, &err), &err);
    ls_context_close(context);
    free(feed.logits);
}

static void embed(const ls_model *model, const char *path) {
    static const ls_embed_text texts[] = {{"ab A\x01 \xC3\xA9!", 9}, {"", 0}};
    const ls_embedder_info *about = ls_model_describe_embedder(model);
    const ls_embedder_options options = {sizeof options, .batch = 16, .threads = 1};
    const ls_embed_options cut = {sizeof cut, .flags = LS_EMBED_TRUNCATE};
    float *results = calloc(LS_COUNT(texts) * about->dimensions, sizeof *results);
    ls_tokenizer *tokenizer;
    ls_embedder *embedder = NULL;
    ls_error err = {""};
    if (fuzz_succeeded(ls_tokenizer_open(path, &tokenizer, &err), &err) &&
        fuzz_succeeded(ls_embedder_open(model, tokenizer, &options, &embedder, &err), &err))
        fuzz_succeeded(about->reranks ? ls_rerank(embedder, *texts, texts, LS_COUNT(texts), &cut, results, &err)
                                      : ls_embed(embedder, texts, LS_COUNT(texts), &cut, results, &err),
                       &err);
    ls_embedder_close(embedder);
    ls_tokenizer_close(tokenizer);
    free(results);
}

static bool discard(void *user, const void *bytes, size_t count, uint64_t total) {
    (void)user, (void)bytes;
    REQUIRE(count <= total);
    return true;
}

static void convert(const char *path) {
    ls_quantize_options options;
    ls_quantize_options_init(&options);
    options.quant = "q8_0";
    options.threads = 1;
    ls_error err = {""};
    fuzz_succeeded(ls_model_quantize(path, &options, discard, NULL, &err), &err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const char *path = fuzz_unpack(data, size);
    ls_model_options options;
    ls_model_options_init(&options);
    options.threads = 1;
    ls_model *model;
    ls_error err = {""};
    const ls_status opened = ls_model_open(path, &options, &model, &err);
    ls_error listed = {""};
    if (opened == LS_ERR_UNSUPPORTED) fuzz_succeeded(ls_model_check(path, NULL, NULL, &listed), &listed);
    if (!fuzz_succeeded(opened, &err)) return 0;
    if (ls_model_describe(model)->parameters <= MOST_RUN_PARAMETERS) {
        if (ls_model_describe_embedder(model))
            embed(model, path);
        else
            run(model);
        convert(path);
    }
    ls_model_close(model);
    return 0;
}
