#include "hub/name.h"

#include "hub/ollama.h"
#include "hub/settings.h"

#include <curl/curl.h>
#include <string.h>
#include <sys/stat.h>

#define SCHEME "hf:"
#define REPO_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-"

static bool skip(const char **text, const char *prefix) {
    if (!hub_starts_with(*text, prefix)) return false;
    *text += strlen(prefix);
    return true;
}

/* Moves `length` bytes from the front of the text to `out`. */
static bool take(const char **text, size_t length, char out[HUB_PATH_MAX]) {
    *text += length;
    return length > 0 && length < HUB_PATH_MAX && hub_path(out, NULL, "%.*s", (int)length, *text - length);
}

static bool take_repo(const char **text, hub_name *out) {
    const size_t owner = strspn(*text, REPO_LETTERS);
    return (*text)[owner] == '/' && take(text, owner + 1 + strspn(*text + owner + 1, REPO_LETTERS), out->repo) &&
           hub_is_inner_path(out->repo);
}

/* Skips the address of the hub or of the mirror in use. */
static bool skip_site(const char **text) {
    char endpoint[HUB_PATH_MAX];
    const char *rest = *text;
    if (hub_endpoint(endpoint, NULL) && skip(&rest, endpoint) && skip(&rest, "/")) {
        *text = rest;
        return true;
    }
    rest = *text;
    if (!skip(&rest, "https://")) skip(&rest, "http://");
    skip(&rest, "www.");
    if (!skip(&rest, "huggingface.co/") && !skip(&rest, "hf.co/")) return false;
    *text = rest;
    return true;
}

bool hub_is_name(const char *model) {
    if (hub_starts_with(model, SCHEME) || hub_starts_with(model, HUB_OLLAMA_SCHEME) || hub_is_web_url(model))
        return true;
    char owner[HUB_PATH_MAX];
    hub_name name;
    struct stat about;
    const char *rest = model;
    return take(&rest, strcspn(model, "/"), owner) && lstat(owner, &about) != 0 && hub_parse_name(model, &name, NULL) &&
           !hub_is_gguf(name.repo);
}

/* Of a revision that a path follows. It is one step, but for a pull request's "refs/pr/7". */
static size_t revision_length(const char *text) {
    const char *last = text;
    skip(&last, "refs/pr/");
    return (size_t)(last - text) + strcspn(last, "/");
}

/* [@REVISION]/FILE.gguf, or /FILE.gguf@REVISION, or :QUANT and @REVISION in either order. */
static bool parse_suffixes(const char *rest, hub_name *out) {
    if (hub_is_gguf(rest) && *rest != ':') {
        if (skip(&rest, "@") && !take(&rest, revision_length(rest), out->revision)) return false;
        return skip(&rest, "/") && take(&rest, strlen(rest), out->file);
    }
    const char *end = strstr(rest, ".gguf@");
    if (end && skip(&rest, "/") && !take(&rest, (size_t)(end - rest) + strlen(".gguf"), out->file)) return false;
    while (*rest) {
        char *part = *rest == '@' ? out->revision : *rest == ':' && !*out->file ? out->quant : NULL;
        rest++;
        if (!part || *part || !take(&rest, strcspn(rest, "@:"), part)) return false;
    }
    if (strcmp(out->quant, "latest") == 0) *out->quant = '\0'; /* Ollama's word for none */
    return true;
}

static bool unescape(char text[HUB_PATH_MAX]) {
    int length;
    char *plain = curl_easy_unescape(NULL, text, 0, &length);
    const bool ok = plain && strlen(plain) == (size_t)length && hub_path(text, NULL, "%s", plain);
    curl_free(plain);
    return ok;
}

/* What follows the repository in a page's URL. */
static bool parse_page(const char *url, hub_name *out) {
    char path[HUB_PATH_MAX];
    size_t length = strcspn(url, "?#");
    while (length > 0 && url[length - 1] == '/') length--;
    if (!hub_path(path, NULL, "%.*s", (int)length, url)) return false;

    const char *rest = path, *shown = strstr(url + length, "show_file_info="); /* the hub's viewer of GGUF files */
    const bool is_tree = skip(&rest, "/tree/");
    if (is_tree || skip(&rest, "/blob/") || skip(&rest, "/resolve/") || skip(&rest, "/commit/")) {
        if (!take(&rest, revision_length(rest), out->revision)) return false;
        if (skip(&rest, "/") && !hub_path(out->file, NULL, "%s%s", rest, is_tree ? "/" : "")) return false;
    } else if (!parse_suffixes(rest, out)) {
        return false;
    }
    if (shown && skip(&shown, "show_file_info=") && !take(&shown, strcspn(shown, "&#"), out->file)) return false;
    if (!unescape(out->revision) || !unescape(out->file)) return false;
    /* The page of config.json, say, stands for the model that it is part of. */
    if (!hub_is_gguf(out->file) && !strchr(out->file, '/')) *out->file = '\0';
    return !*out->file || hub_is_gguf(out->file) || hub_ends_with(out->file, "/");
}

static bool is_sound(const hub_name *name) {
    char file[HUB_PATH_MAX];
    return hub_is_inner_path(name->revision) && (!*name->quant || hub_is_inner_path(name->quant)) &&
           hub_path(file, NULL, "%sx", name->file) && hub_is_inner_path(file); /* a folder's ends with a slash */
}

bool hub_parse_name(const char *model, hub_name *out, ls_error *err) {
    *out = (hub_name){0};
    const char *rest = model;
    if (skip(&rest, SCHEME)) skip(&rest, "//");
    const bool is_page = skip_site(&rest);
    if (!is_page && hub_is_web_url(rest))
        return hub_fail(err, "%.200s is not on the Hugging Face hub; download the model, and give its path", model);
    const bool parsed = take_repo(&rest, out) && (is_page ? parse_page(rest, out) : parse_suffixes(rest, out));
    if (!*out->revision) hub_path(out->revision, NULL, HUB_MAIN);
    return (parsed && is_sound(out)) ||
           hub_fail(err,
                    "'%.200s' is not a hub name; write hf:owner/name, and then any of /file.gguf or :QUANT, and "
                    "@REVISION",
                    model);
}
