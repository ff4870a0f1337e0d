#include "hub/settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define DEFAULT_ENDPOINT "https://huggingface.co"
#define BLANKS " \t\r\n"

const char *hub_setting(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

bool hub_switch(const char *name) {
    static const char *const yes[] = {"1", "on", "yes", "true"};
    const char *value = hub_setting(name);
    for (size_t i = 0; value && i < sizeof yes / sizeof *yes; i++)
        if (strcasecmp(value, yes[i]) == 0) return true;
    return false;
}

static bool expand(char out[HUB_PATH_MAX], const char *base, const char *middle, const char *name, ls_error *err) {
    const bool tilde = strcmp(base, "~") == 0 || hub_starts_with(base, "~/");
    const char *home = tilde ? hub_setting("HOME") : "";
    if (!home) return hub_fail(err, "HOME is not set; set HF_HOME to a folder for downloaded models");
    return hub_path(out, err, "%s%s%s%s", home, tilde ? base + 1 : base, middle, name);
}

bool hub_place(char out[HUB_PATH_MAX], const char *variable, const char *name, ls_error *err) {
    const char *own = variable ? hub_setting(variable) : NULL;
    const char *home = hub_setting("HF_HOME"), *caches = hub_setting("XDG_CACHE_HOME");
    if (own) return expand(out, own, "", "", err);
    if (home) return expand(out, home, "/", name, err);
    return expand(out, caches ? caches : "~/.cache", "/huggingface/", name, err);
}

bool hub_endpoint(char out[HUB_PATH_MAX], ls_error *err) {
    const char *url = hub_setting("HF_ENDPOINT");
    if (!url) url = DEFAULT_ENDPOINT;
    if (!hub_is_web_url(url)) return hub_fail(err, "HF_ENDPOINT is '%s'; set it to a URL like " DEFAULT_ENDPOINT, url);
    const char *host = strstr(url, "//") + 2, *end = host + strlen(host);
    while (end > host && end[-1] == '/') end--;
    return hub_path(out, err, "%.*s", (int)(end - url), url);
}

/* A token is one word, which may have blanks around it. */
static bool take_token(const char *text, hub_token *out) {
    text += strspn(text, BLANKS);
    const size_t length = strcspn(text, BLANKS);
    return !text[length + strspn(text + length, BLANKS)] && hub_path(out->text, NULL, "%.*s", (int)length, text);
}

/* A public model needs no token, so a file that is damaged or unreadable counts as none. */
static void read_saved_token(hub_token *out) {
    char path[HUB_PATH_MAX], text[HUB_PATH_MAX];
    FILE *file = hub_place(path, "HF_TOKEN_PATH", "token", NULL) ? fopen(path, "r") : NULL;
    if (!file) return;
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    fclose(file);
    out->is_saved = take_token(text, out) && *out->text;
}

bool hub_find_token(const char *endpoint, hub_token *out, ls_error *err) {
    *out = (hub_token){0};
    const char *given = hub_setting("HF_TOKEN");
    if (given && !take_token(given, out))
        return hub_fail(err, "HF_TOKEN is not a token; set it to one from %s/settings/tokens", endpoint);
    /* The file does not say which hub it is for, and a mirror must not learn the account's token. */
    if (!*out->text && strcmp(endpoint, DEFAULT_ENDPOINT) == 0 && !hub_switch("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
        read_saved_token(out);
    return true;
}
