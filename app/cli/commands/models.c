/* The three commands that manage downloads. */
#include "cli/options.h"
#include "cli/report.h"
#include "hub/hub.h"
#include "hub/stock.h"

#include <stdlib.h>

enum { SHORT_COMMIT = 7 };

typedef struct {
    char text[32];
} size_text;

static size_text spell_size(uint64_t bytes) {
    size_text size;
    const bool is_large = bytes >= 1000 * UINT64_C(1000000);
    snprintf(size.text, sizeof size.text, "%.1f %s", (double)bytes / (is_large ? 1e9 : 1e6), is_large ? "GB" : "MB");
    return size;
}

/* One that fails does not keep the others from their turn. */
static bool for_each_model(const command *cmd, char **arguments, bool (*act)(const char *model)) {
    text_list models = {0};
    parse_arguments(cmd, (option[]){{.name = "MODEL", .list = &models}, END_OF_OPTIONS}, arguments);
    bool ok = true;
    for (size_t i = 0; i < models.count; i++) ok = act(models.items[i]) && ok;
    return ok;
}

static bool pull_model(const char *model) {
    ls_error err;
    char *path = hub_pull(model, &err);
    if (!path) return fail("%s", err.message);
    puts(path);
    free(path);
    return true;
}

static bool pull(char **arguments) { return for_each_model(&pull_command, arguments, pull_model); }

const command pull_command = {
    .name = "pull",
    .synopsis = "MODEL...",
    .summary = "Download models, or bring them up to date",
    .details = "Asks the hub for its newest commit, fetches what has changed, and prints the model's path.\n"
               "MODEL is owner/name[:QUANT][@REVISION], or the URL of a page on the hub.\n",
    .model = MODEL_NONE,
    .run = pull,
};

/* With `width` at 0 it only measures, into `widest`. */
typedef struct {
    int width, widest;
} table;

static void print_entry(void *user, const hub_entry *entry) {
    table *t = user;
    if ((int)strlen(entry->name) > t->widest) t->widest = (int)strlen(entry->name);
    if (t->width == 0) return;
    printf("%-*s  %.*s  %8s%s\n", t->width, entry->name, SHORT_COMMIT, entry->commit, spell_size(entry->bytes).text,
           !entry->is_whole     ? "  unfinished"
           : entry->is_borrowed ? "  in huggingface_hub's cache"
                                : "");
}

static bool list(char **arguments) {
    parse_arguments(&list_command, (option[]){END_OF_OPTIONS}, arguments);
    table t = {0};
    hub_list(print_entry, &t);
    t.width = t.widest;
    if (t.width)
        hub_list(print_entry, &t);
    else
        note("no model is downloaded; 'lockstep pull owner/name' fetches one");
    return true;
}

const command list_command = {
    .name = "list",
    .synopsis = "",
    .summary = "List the models that are downloaded",
    .details = "Prints one a line: a name that 'run' and 'rm' take, the commit, and the size.\n",
    .model = MODEL_NONE,
    .run = list,
};

static bool remove_model(const char *model) {
    uint64_t freed;
    ls_error err;
    if (!hub_remove(model, &freed, &err)) return fail("%s", err.message);
    printf("removed %s, which frees %s\n", model, spell_size(freed).text);
    return true;
}

static bool rm(char **arguments) { return for_each_model(&rm_command, arguments, remove_model); }

const command rm_command = {
    .name = "rm",
    .synopsis = "MODEL...",
    .summary = "Remove downloaded models",
    .details = "Each name removes one line of 'lockstep list'. Other quantizations and commits stay.\n"
               "Your own files, and those in huggingface_hub's cache, are never removed.\n",
    .model = MODEL_NONE,
    .run = rm,
};
