#!/usr/bin/env bash
# Checks the layout and the static analysis of every source file, or fixes the layout.
# Usage: lint.sh check VENV BUILD JOBS | lint.sh format VENV
set -euo pipefail

action=$1 tools=$2/bin build=${3-} jobs=${4-}

# Homebrew keeps clang-tidy off the PATH.
if command -v brew >/dev/null; then PATH=$PATH:$(brew --prefix llvm)/bin; fi

# over PATTERNS COMMAND...: runs the command on the files that match, committed or not.
over() {
    local patterns file files=()
    read -ra patterns <<<"$1"
    shift
    while IFS= read -r -d '' file; do
        if [[ -f $file ]]; then files+=("$file"); fi
    done < <(git ls-files -z --cached --others --exclude-standard -- "${patterns[@]}")
    if ((${#files[@]})); then "$@" "${files[@]}"; fi
}

failed=
check() {
    local name=$1
    shift
    echo "== $name"
    "$@" || failed+=" $name"
}

# For the chat page's JavaScript and CSS. Debian has no package of Biome; Homebrew and conda-forge do.
run_biome() {
    if command -v biome >/dev/null; then (cd app/server/web && biome "$@"); else echo "Skipped: there is no biome"; fi
}

git rev-parse --git-dir >/dev/null # outside a repository there would be no files, and every check would pass
c_files='*.c *.h *.cu *.cuh *.comp *.glsl'

if [[ $action == format ]]; then
    over "$c_files" clang-format -i
    "$tools/ruff" check --quiet --select I --fix
    "$tools/ruff" format
    run_biome check --write --linter-enabled=false
    exit
fi

check clang-format over "$c_files" clang-format --dry-run --Werror
check ruff-format "$tools/ruff" format --check
check ruff "$tools/ruff" check
check mypy over '*.py *.pyi :!tests' "$tools/mypy"
check shellcheck over '*.sh .ci/run' shellcheck
check biome run_biome check --error-on-warnings
check clang-tidy "$tools/python" scripts/tidy.py "$build" "$jobs"

if [[ $failed ]]; then
    echo "Failed:$failed ('make format' fixes layout)" >&2
    exit 1
fi
