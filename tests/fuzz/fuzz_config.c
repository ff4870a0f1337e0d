/* A config.json: reads it, and binds made-up weights of the sizes that it calls for. */
#include "fuzz/harness.h"
#include "io/safetensors/config.h"
#include "models/model.h"

enum { MOST_BOUND_ROWS = 1 << 12 };

/* A bias is drawn for each of these rows, which takes time. */
static bool is_small(const ls_config *c) {
    return (uint64_t)(c->experts + 1) * (c->hidden_size + c->intermediate_size + c->heads * c->head_size) <=
           MOST_BOUND_ROWS;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const char *folder = fuzz_write("config.json", data, size);
    ls_source *source;
    ls_storage storage;
    ls_error err = {""};
    REQUIRE(ls_source_open("shape:tiny-llama:f16", &source, NULL) == LS_OK);
    if (fuzz_succeeded(ls_folder_read_config(folder, ls_all_architectures, &source->config, &storage, NULL, &err),
                       &err)) {
        REQUIRE(ls_config_check(&source->config, folder, NULL) == LS_OK);
        if (is_small(&source->config)) fuzz_succeeded(ls_model_check_source(source, folder, &err), &err);
    }
    ls_source_close(source);
    return 0;
}
