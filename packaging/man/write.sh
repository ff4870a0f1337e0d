#!/bin/sh
# Writes the man page from the program's own help, so that the two cannot differ.
# Usage: write.sh PROGRAM OUTPUT
set -eu

program=$1 output=$2 here=$(dirname "$0")
version=$("$program" --version)
overview=$("$program" --help)

render() { printf '%s\n' "$2" | awk -v command="$1" -f "$here/help.awk"; }

{
    # A date would make two builds of one source differ.
    printf '.TH LOCKSTEP 1 "" "%s" "User Commands"\n' "$version"
    printf '.SH NAME\nlockstep \\- run language models, with the same bits on every device\n'
    render '' "$overview"
    for command in $(printf '%s\n' "$overview" | sed -n '/^Commands:/,/^$/s/^  \([^ ]*\).*/\1/p'); do
        help=$("$program" "$command" --help)
        render "$command" "$help"
    done
    cat "$here/ending.1"
} >"$output.part"
mv "$output.part" "$output"
