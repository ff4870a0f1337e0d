#include "cli/spellings.h"

#include "cli/options.h"

#include <string.h>

const spelling spellings[] = {
    {"--ctx-size", .ours = "--context"},
    {"--batch-size", .ours = "--batch"},
    {"-dev", .ours = "--device"},
    {"-np", .ours = "--sequences"},
    {"--parallel", .ours = "--sequences"},
    {"--predict", .ours = "--max-tokens"},
    {"--n-predict", .ours = "--max-tokens"},
    {"--n-prompt", .ours = "--prefill"},
    {"--n-gen", .ours = "--decode"},
    {"--repetitions", .ours = "--repeat"},
    {"-r", .ours = "--repeat"},
    {"-r", .ours = "--stop"},
    {"--reverse-prompt", .ours = "--stop"},
    {"-s", .ours = "--seed"},
    {"--temperature", .ours = "--temp"},
    {"-sys", .ours = "--system"},
    {"--system-prompt", .ours = "--system"},
    {"--chat-template-file", .ours = "--chat-template"},
    {"-no-cnv", .ours = "--raw"},
    {"--no-conversation", .ours = "--raw"},
    {"--verbose", .ours = "--stats"},
    {"-jf", .ours = "--json-schema"},
    {"--json-schema-file", .ours = "--json-schema"},
    {"--format", "--json", .their_value = "json"},
    {"--format", .ours = "--json-schema"},
    {"--think", "--no-think", .their_value = "false"},
    {"-rea", "--no-think", .their_value = "off"},
    {"--reasoning", "--no-think", .their_value = "off"},
    {"--reasoning-budget", "--no-think", .their_value = "0"},
    {.theirs = NULL},
};

const char *advice_for_option(const char *name) {
    static const char *const advice[][2] = {
        {"-ngl|--gpu-layers|--n-gpu-layers", "leave it out: all that fits runs on the GPU, up to --gpu-memory"},
        {"-cmoe|--cpu-moe|-ncmoe|--n-cpu-moe|-ot|--override-tensor",
         "leave it out: experts go to the CPU as needed, or under --gpu-memory"},
        {"-ts|--tensor-split|-sm|--split-mode|-mg|--main-gpu", "list the GPUs in --device, as in cuda:0,cuda:1"},
        {"-fa|--flash-attn", "leave it out: attention is always fused"},
        {"--jinja", "leave it out: the model's Jinja template is always used"},
        {"-ctk|-ctv|--cache-type-k|--cache-type-v", "leave it out: the KV cache has one format"},
        {"--think|-rea|--reasoning|--reasoning-budget", "a model that can reason does, unless you give --no-think"},
        {"--grammar|--grammar-file", "GBNF is not read; use --json-schema, --regex or --choice"},
        {"-ub|--ubatch-size", "use --batch"},
        {"-tb|--threads-batch", "--threads is for the prompt too"},
        {"--repeat-last-n", "use --repeat-window, for which 0 is all tokens"},
        {"-hff|--hf-file", "put the file in the name, as hf:owner/name/file.gguf"},
        {"-hft|--hf-token", "set HF_TOKEN, or run 'hf auth login'"},
        {"-i|--interactive|-cnv|--conversation", "use 'lockstep chat'"},
        {"-st|--single-turn|--no-display-prompt", "leave it out: 'lockstep run' prints one reply, and only that"},
    };
    for (size_t i = 0; i < sizeof advice / sizeof *advice; i++)
        if (find_choice(advice[i][0], name)) return advice[i][1];
    return NULL;
}

const char *our_command_name(const char *name) {
    static const char *const names[][2] = {
        {"ls", "list"}, {"show", "info"}, {"-h|--help", "help"}, {"-v|version", "--version"}};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (find_choice(names[i][0], name)) return names[i][1];
    return name;
}
