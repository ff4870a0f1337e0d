#include "cli/completion.h"

#include "cli/engine.h"
#include "hub/stock.h"

#include <stdio.h>
#include <stdlib.h>

static void offer(const char *typed, const char *word, const char *description) {
    if (strncmp(word, typed, strlen(typed)) == 0) printf("%s%s%s\n", word, *description ? "\t" : "", description);
}

void complete_command(const char *typed) {
    for (const command *const *cmd = commands; *cmd; cmd++) offer(typed, (*cmd)->name, (*cmd)->summary);
    if (*typed != '-') return;
    offer(typed, "--help", "");
    offer(typed, "--version", "");
}

static void offer_model(void *typed, const hub_entry *entry) {
    offer(typed, entry->name, "");
    if (*(const char *)typed) offer(typed, entry->name + strlen("hf:"), "");
}

static void offer_models(const command *cmd, char *typed) {
    hub_list(offer_model, typed);
    if (cmd->model != MODEL_NONE) puts(ANY_FILE);
}

static void offer_choices(const char *typed, const char *choices) {
    for (const char *choice = choices; *choice; choice += *choice == '|') {
        const size_t length = strcspn(choice, "|");
        if (strlen(typed) <= length && strncmp(choice, typed, strlen(typed)) == 0)
            printf("%.*s\n", (int)length, choice);
        choice += length;
    }
}

static void offer_devices(const char *typed) {
    size_t count;
    ls_device_info *devices = list_devices(&count);
    for (size_t i = 0; devices && i < count; i++) offer(typed, devices[i].name, devices[i].description);
    free(devices);
}

/* What the help calls the value says what kind it is. */
static void offer_values(const command *cmd, const option *o, char *typed) {
    const char *kind = o->value ? o->value : o->name;
    if (o->choices)
        offer_choices(typed, o->choices);
    else if (strcmp(kind, "MODEL") == 0)
        offer_models(cmd, typed);
    else if (strcmp(kind, "COMMAND") == 0)
        complete_command(typed);
    else if (strcmp(o->name, "--device") == 0)
        offer_devices(typed);
    else if (strstr(kind, "FILE") || strchr(kind, '.'))
        puts(ANY_FILE);
}

void complete_arguments(const command *cmd, const option *options, char **words) {
    const option *awaited = NULL; /* the option whose value comes next */
    bool needs_model = cmd->model != MODEL_NONE;
    for (; words[1]; words++) {
        const option *o = !awaited && is_option(*words) ? find_option(cmd, options, *words) : NULL;
        if (o ? is_model_option(o) : !awaited && !is_option(*words)) needs_model = false;
        awaited = o && !o->flag && !strchr(*words, '=') ? o : NULL;
    }
    if (awaited) {
        offer_values(cmd, awaited, *words);
    } else if (**words == '-') {
        for (const option *o = options; o->name; o++)
            if (is_option(o->name)) offer(*words, o->name, o->help);
        offer(*words, "--help", "show this help");
    } else if (needs_model) {
        offer_models(cmd, *words);
    } else if (options->name && !is_option(options->name)) {
        offer_values(cmd, options, *words);
    }
}
