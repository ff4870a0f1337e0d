#!/usr/bin/env bash
# Usage: fuzz.sh BUILD JOBS SECONDS [TARGET...]
# Runs the libFuzzer targets of tests/fuzz, or those named, under AddressSanitizer and UndefinedBehaviorSanitizer, for
# SECONDS each. Their inputs gather in BUILD/corpus, where the next run starts from. With `quick` for SECONDS, each makes
# a fixed number of runs from the seeds alone, which are the same runs every time.
set -euo pipefail
source=$(cd "$(dirname "$0")/.." && pwd)
(($# >= 3)) || { echo 'usage: fuzz.sh BUILD JOBS SECONDS|quick [TARGET...]' >&2; exit 2; }
build=$1 jobs=$2 seconds=$3
shift 3

declare -A quick_runs=([gguf]=3000 [safetensors]=2000 [config]=5000 [tokenizer]=3000 [template]=15000 [request]=5000
    [json]=20000 [grammar]=1500)
(($#)) || set -- gguf safetensors config tokenizer template request json grammar

mkdir -p "$build/findings"
cmake -S "$source/tests/fuzz" -B "$build" -DCMAKE_C_COMPILER=clang -DCMAKE_C_FLAGS=-O1 >/dev/null
cmake --build "$build" --parallel "$jobs" >/dev/null
rm -rf "$build/seeds"
PYTHONPATH=$source/tests/cli python3 "$source/tests/fuzz/seeds.py" "$build/gguf_seed" "$build/seeds"

# Keys and words that mutation would take long to come upon: the short strings in the parsers' source.
words_in() { grep -hv '^#include' "$@" | grep -oE '"[[:alnum:]_.<>|/-]{2,48}"' | LC_ALL=C sort -u; }
dictionary() {
    case $1 in
    gguf | safetensors | config) words_in "$source"/src/{io,io/*,models}/*.c ;;
    tokenizer) words_in "$source"/src/{tokenizer,chat,chat/formats}/*.c ;;
    grammar) words_in "$source"/src/sampling/grammar/{rules,schema/*}.c ;;
    json) words_in "$source"/src/json/*.c ;;
    template) words_in "$source"/src/chat/jinja/*.c ;;
    request) words_in "$source"/{app/server/{openai/*,anthropic/*,chat,parameters,tokens},src/chat/conversation}.c ;;
    esac
}

for target; do
    [[ -v quick_runs[$target] ]] || { echo "there is no target '$target'; choose from ${!quick_runs[*]}" >&2; exit 2; }
    corpus=$build/corpus/$target log=$build/$target.log program=$build/fuzz_$target
    if [[ $target == gguf || $target == safetensors ]]; then program=$build/fuzz_model; fi
    length=("-max_total_time=$seconds")
    if [[ $seconds == quick ]]; then
        corpus=$build/corpus/quick
        rm -rf "$corpus"
        # Comparisons of addresses, and rereading the corpus by the clock, would make one run differ from the next.
        length=(-seed=1 "-runs=${quick_runs[$target]}" -use_cmp=0 -reload=0)
    fi
    mkdir -p "$corpus"
    dictionary "$target" >"$build/$target.dict"
    UBSAN_OPTIONS=print_stacktrace=1 "$program" "${length[@]}" -timeout=10 -rss_limit_mb=2048 \
        -malloc_limit_mb=2048 -dict="$build/$target.dict" -artifact_prefix="$build/findings/$target-" \
        "$corpus" "$build/seeds/$target" 2>"$log" || {
        tail -n 60 "$log" >&2
        echo "To see it again, give that file to $program" >&2
        exit 1
    }
    echo "$target: $(grep -E '^#[0-9]+\s+DONE' "$log")"
done
