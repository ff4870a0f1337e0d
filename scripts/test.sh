#!/usr/bin/env bash
# Runs the unit, command-line and interface tests of a finished build, then lists what they skipped and why.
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

# A software Vulkan device would take many minutes; test_vulkan.sh is for that.
export VK_LOADER_DRIVERS_DISABLE='*lvp*,*swiftshader*'

failed=
(cd "$build" && ctest --parallel "$jobs" --output-on-failure --no-tests=error) || failed+=' tests/unit'
LOCKSTEP=$build/lockstep LOCKSTEP_FAULTY=$build/tests/lockstep_faulty pytest tests/cli tests/interface |
    tee "$cli_log" || failed+=' tests/cli or tests/interface'

echo
echo 'Skipped:'
{
    unit_skips
    cli_skips
    echo "tests/server: needs OpenAI's client and nginx; 'make test-server' runs it"
    echo "tests/install: needs the network and Debian's tools; 'make test-install' runs it"
    echo "tests/docs: needs the network and PyTorch; 'make test-docs' runs it"
    echo "tests/fuzz: needs clang; 'make fuzz' runs it"
    echo "tests/python: needs the network and PyTorch; 'make test-python' runs it"
    echo "tests/reference: needs the network and PyTorch; 'make test-reference' runs it"
} | sed 's/^/  /'

if [[ $failed ]]; then
    echo "Failed:$failed" >&2
    exit 1
fi
