#!/usr/bin/env bash
# Runs the unit tests and the command-line tests of a finished build, then lists what they skipped and why.
# Usage: test.sh BUILD JOBS
set -euo pipefail

build=$(cd "$1" && pwd) jobs=$2
unit_log=$build/Testing/Temporary/LastTest.log
cli_log=$build/pytest.log

# A unit test prints "skipped: <reason>" for each thing that it leaves out, whether or not it then runs the rest.
unit_skips() {
    awk '/^[0-9]+\/[0-9]+ Test: / { program = $3; test = "" }
         /^\[ RUN +\] /           { test = substr($0, 14); explained = 0 }
         sub(/^skipped: /, "")    { print program, test ": " $0; explained = 1 }
         /^\[ +SKIPPED \] / && substr($0, 14) == test && !explained { print program, test ": no reason given"; explained = 1 }
        ' "$unit_log" | sort -u
}

cli_skips() { sed -n 's/^SKIPPED //p' "$cli_log"; }

failed=
(cd "$build" && ctest --parallel "$jobs" --output-on-failure --no-tests=error) || failed+=' tests/unit'
LOCKSTEP=$build/lockstep LOCKSTEP_FAULTY=$build/tests/lockstep_faulty pytest tests/cli | tee "$cli_log" ||
    failed+=' tests/cli'

echo
echo 'Skipped:'
{
    unit_skips
    cli_skips
    echo "tests/python: needs the network and PyTorch; 'make test-python' runs it"
    echo "tests/reference: needs the network and PyTorch; 'make test-reference' runs it"
} | sed 's/^/  /'

if [[ $failed ]]; then
    echo "Failed:$failed" >&2
    exit 1
fi
