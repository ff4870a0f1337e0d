/* One reply by itself. */
#include "engine/reply.h"

static void step(ls_reply *r) {
    /* A step that the device has started on is worth more than draft tokens, which then wait for the one after. */
    const bool wants_drafts = ls_reply_draft(r, LS_MAX_DRAFT);
    if (ls_context_is_ahead(r->context)) ls_reply_draft(r, 0);
    ls_status status = ls_reply_run(r, SIZE_MAX, !wants_drafts);
    if (status != LS_OK && r->drafted) { /* a draft must not be what fails it */
        ls_reply_draft(r, 0);
        status = ls_reply_run(r, SIZE_MAX, false);
    }
    if (status != LS_OK) ls_reply_end(r, status, LS_FINISH_END);
}

ls_status ls_generate(ls_context *context, const ls_tokenizer *tokenizer, const int32_t *prompt, size_t count,
                      const ls_generate_options *options, ls_finish *finish, size_t *generated, ls_error *err) {
    ls_reply reply;
    const ls_status status = ls_reply_start(&reply, context, tokenizer, prompt, count, options, true, err);
    while (status == LS_OK && !reply.ended) step(&reply);
    ls_reply_release(&reply);
    if (finish) *finish = reply.outcome.finish;
    if (generated) *generated = reply.outcome.generated;
    if (err && reply.outcome.status != LS_OK) *err = reply.failure;
    return status == LS_OK ? reply.outcome.status : status;
}
