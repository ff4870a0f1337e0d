#include "server/web/page.h"

#include "server/web/files.h"

#include <string.h>

/* Whatever a model writes, the browser runs only these files, parses no string as HTML, and asks no other server for
 * anything: not even DNS, for a link's name. */
static const struct {
    const char *name, *value;
} headers[] = {
    {"Content-Security-Policy", "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
                                "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
                                "require-trusted-types-for 'script'; trusted-types 'none'"},
    {"X-Content-Type-Options", "nosniff"},
    {"X-DNS-Prefetch-Control", "off"},
    {"Referrer-Policy", "same-origin"},
    {"Cache-Control", "no-cache"}, /* the next program on this port may be a newer one */
};

enum MHD_Result respond_with_page(exchange *x) {
    const char *name = strcmp(x->path, "/") == 0 ? "index.html" : x->path + strlen(x->route->path);
    const page_file *file = page_files;
    while (file->name && strcmp(file->name, name) != 0) file++;
    if (!file->name) {
        set_problem(&x->problem, HTTP_NOT_FOUND, "unknown_url", NULL, "the page has no file '%.100s'; open /", name);
        return send_json(x);
    }
    struct MHD_Response *response =
        MHD_create_response_from_buffer(file->size, (void *)file->bytes, MHD_RESPMEM_PERSISTENT);
    for (size_t i = 0; response && i < sizeof headers / sizeof *headers; i++) {
        if (MHD_add_response_header(response, headers[i].name, headers[i].value) == MHD_YES) continue;
        MHD_destroy_response(response);
        response = NULL;
    }
    return send_response(x, HTTP_OK, file->type, response);
}
