/* Usage: gguf_seed FOLDER TYPE. Converts a model to GGUF, and prints that as a bundle (see harness.h). */
#include "fuzz/harness.h"

#include <inttypes.h>
#include <stdio.h>

/* The first piece is the whole header. */
static bool print_header(void *printed, const void *bytes, size_t count, uint64_t total) {
    if (*(bool *)printed) return true;
    *(bool *)printed = true;
    printf("==> model.gguf %" PRIu64 "\n", total - count);
    return fwrite(bytes, 1, count, stdout) == count;
}

int main(int argc, char **argv) {
    REQUIRE(argc == 3);
    ls_quantize_options options;
    ls_quantize_options_init(&options);
    options.quant = argv[2];
    ls_error err = {""};
    const ls_status status = ls_model_quantize(argv[1], &options, print_header, &(bool){false}, &err);
    fputs(err.message, stderr);
    return status != LS_OK;
}
