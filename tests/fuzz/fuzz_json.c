/* Any JSON: our parser must accept what jansson's does and no more, and give the same values. */
#include "fuzz/harness.h"
#include "json/tree.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const ls_str text = {(const char *)data, size};
    json_error_t error;
    json_t *ours, *exact, *theirs = json_loadb(text.data, size, JSON_ALLOW_NUL | JSON_DECODE_ANY, &error);
    ls_json_fault fault;
    const ls_status status = ls_json_build(text, LS_JSON_STRICT, &ours, &fault, NULL);
    if (status == LS_OK) {
        REQUIRE(theirs ? json_equal(ours, theirs)
                       : strstr(error.text, "too big") != NULL); /* an integer, which we round */
    } else {
        REQUIRE(status == LS_ERR_FORMAT && !ours);
        /* jansson goes deeper, and overlooks a NUL after a number or a word. */
        REQUIRE(!theirs || strstr(fault.cause, "nested") || memchr(data, '\0', size));
    }
    REQUIRE(ls_json_build(text, LS_JSON_EXACT, &exact, NULL, NULL) == LS_OK || !ours);
    json_decref(exact);
    json_decref(ours);
    json_decref(theirs);
    return 0;
}
