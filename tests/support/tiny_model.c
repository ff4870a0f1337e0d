#include "support/tiny_model.h"

ls_model *open_model(const char *device, const char *path) {
    check_device(device);
    ls_model_options options;
    ls_model_options_init(&options);
    options.device = device;
    ls_model *model = NULL;
    assert_ok(ls_model_open(path, &options, &model, &err));
    return model;
}

ls_context *open_caching_context(const ls_model *model, size_t batch, size_t sequences, size_t length,
                                 size_t cache_tokens) {
    ls_context_options options;
    ls_context_options_init(&options);
    options.context_length = length;
    options.batch = batch;
    options.sequences = sequences;
    options.cache_tokens = cache_tokens;
    ls_context *context = NULL;
    assert_ok(ls_context_open(model, &options, &context, &err));
    return context;
}

ls_context *open_long_context(const ls_model *model, size_t batch, size_t sequences, size_t length) {
    return open_caching_context(model, batch, sequences, length, 0);
}

int32_t *random_tokens(size_t count) {
    int32_t *tokens = check_memory(count * sizeof *tokens);
    for (size_t i = 0; i < count; i++) tokens[i] = (int32_t)(check_random() % VOCABULARY);
    return tokens;
}

ls_feed feed_of(size_t sequence, const int32_t *tokens, size_t count, size_t logit_rows) {
    ls_feed feed;
    ls_feed_init(&feed);
    feed.sequence = sequence;
    feed.tokens = tokens;
    feed.count = count;
    feed.logit_rows = logit_rows;
    feed.logits = check_memory(logit_rows * VOCABULARY * sizeof(float));
    return feed;
}

const float *logits_of(ls_context *context, const int32_t *tokens, size_t count, size_t rows) {
    const ls_feed feed = feed_of(0, tokens, count, rows);
    ls_context_truncate(context, 0, 0);
    assert_ok(ls_context_feed(context, &feed, 1, &err));
    return feed.logits;
}
