#include "chat/jinja/jinja.h"

#include "base/memory.h"
#include "chat/jinja/interpreter.h"

static void check(jinja_run *run, void *user) {
    (void)user;
    ls_jinja_set_allowance(run);
    ls_jinja_parse(run, run->input->source);
}

ls_status ls_jinja_check(ls_str source, ls_error *err) {
    return ls_jinja_protect(&(ls_jinja_input){.source = source, .limits = LS_JINJA_DEFAULT_LIMITS}, check, NULL, err);
}

static jinja_scope *scope_from_json(jinja_run *run, const jinja_scope *parent, json_t *object, bool literal) {
    jinja_scope *scope = ls_jinja_new_scope(run, parent);
    if (object) scope->variables = *ls_jinja_expect_dict(run, ls_jinja_from_json(run, object, literal));
    return scope;
}

static void render(jinja_run *run, void *user) {
    const jinja_scope *constants = scope_from_json(run, NULL, run->input->constants, false);
    jinja_scope *variables = scope_from_json(run, constants, run->input->variables, true);
    ls_jinja_set_allowance(run);
    const jinja_text text = ls_jinja_capture(run, variables, ls_jinja_parse(run, run->input->source));
    if (text.length > run->longest_output)
        ls_jinja_fail(run, LS_ERR_UNSUPPORTED, "rendering prints more than %zu bytes", run->longest_output);

    ls_jinja_output *output = user;
    output->text = ls_calloc(text.length + 1, sizeof *output->text);
    output->literal = ls_calloc(text.length + 1, sizeof *output->literal);
    if (!output->text || !output->literal) ls_jinja_out_of_memory(run);
    output->length = text.length;
    output->time_hash = run->time_hash;
    memcpy(output->text, text.data, text.length);
    if (text.literal) memcpy(output->literal, text.literal, text.length);
}

ls_status ls_jinja_render(const ls_jinja_input *input, ls_jinja_output *output, ls_error *err) {
    *output = (ls_jinja_output){0};
    const ls_status status = ls_jinja_protect(input, render, output, err);
    if (status == LS_OK) return LS_OK;
    ls_free(output->text);
    ls_free(output->literal);
    *output = (ls_jinja_output){0};
    return status;
}
