#include "cli/completion.h"

#include <stdio.h>

/* Each script hands the words up to the cursor to the program, so none of them knows a command or an option. */

/* bash's own words break at the : and @ of a hub name, and it replaces only what follows those. */
static const char bash[] =
    "_lockstep() {\n"
    "    local line=${COMP_LINE:0:COMP_POINT} words word\n"
    "    read -a words <<<\"$line.\"\n"
    "    local last=$((${#words[@]} - 1))\n"
    "    words[last]=${words[last]%.}\n"
    "    local kept=${words[last]%\"$2\"}\n"
    "    COMPREPLY=()\n"
    "    while IFS=$'\\t' read -r word _; do\n"
    "        if [[ $word != " ANY_FILE " ]]; then\n"
    "            COMPREPLY+=(\"${word#\"$kept\"}\")\n"
    "        elif ((${#COMPREPLY[@]})); then\n"
    "            while IFS= read -r word; do COMPREPLY+=(\"$word\"); done < <(compgen -f -- \"${words[last]}\")\n"
    "        else\n"
    "            compopt -o default\n"
    "        fi\n"
    "    done < <(\"${1/#\\~/$HOME}\" " COMPLETE_OPTION " \"${words[@]:1}\" 2>/dev/null)\n"
    "}\n"
    "complete -F _lockstep lockstep\n";

/* It may be sourced, or be the body of a function that zsh loads from $fpath. */
static const char zsh[] =
    "#compdef lockstep\n"
    "_lockstep() {\n"
    "    local line outcome=1\n"
    "    local -a found\n"
    "    for line in ${(f)\"$(${~words[1]} " COMPLETE_OPTION " \"${(@Q)words[2,CURRENT]}\" 2>/dev/null)\"}; do\n"
    "        if [[ $line == " ANY_FILE " ]]; then\n"
    "            _files && outcome=0\n"
    "        else\n"
    "            found+=(\"${${line//:/\\\\:}/$'\\t'/:}\")\n"
    "        fi\n"
    "    done\n"
    "    _describe lockstep found || return outcome\n"
    "}\n"
    "if [[ $funcstack[1] == _lockstep ]]; then _lockstep \"$@\"; else compdef _lockstep lockstep; fi\n";

static const char fish[] = "function __lockstep_complete\n"
                           "    set -l words (commandline -opc)\n"
                           "    set -l last (commandline -ct)\n"
                           "    set -l program (string replace -r '^~' $HOME -- $words[1])\n"
                           "    for line in ($program " COMPLETE_OPTION " $words[2..-1] \"$last\" 2>/dev/null)\n"
                           "        if test $line = " ANY_FILE "\n"
                           "            __fish_complete_path \"$last\"\n"
                           "        else\n"
                           "            printf '%s\\n' $line\n"
                           "        end\n"
                           "    end\n"
                           "end\n"
                           "complete -c lockstep -f -a '(__lockstep_complete)'\n";

static bool print_script(char **arguments) {
    const char *shell = NULL;
    const option options[] = {{.name = "SHELL", .text = &shell, .choices = "bash|zsh|fish"}, END_OF_OPTIONS};
    parse_arguments(&completion_command, options, arguments);
    if (!shell) usage_error(&completion_command, "name the shell: bash, zsh or fish");
    fputs(strcmp(shell, "bash") == 0 ? bash : strcmp(shell, "zsh") == 0 ? zsh : fish, stdout);
    return true;
}

const command completion_command = {
    .name = "completion",
    .synopsis = "(bash | zsh | fish)",
    .summary = "Print a script with which the shell completes commands, options and models",
    .details = "In ~/.bashrc:   eval \"$(lockstep completion bash)\"\n"
               "In ~/.zshrc:    eval \"$(lockstep completion zsh)\", after compinit\n"
               "In config.fish: lockstep completion fish | source\n",
    .model = MODEL_NONE,
    .run = print_script,
};
