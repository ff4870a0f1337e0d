#!/usr/bin/env bash
# Runs the unit, command-line and interface tests of a finished build. It prints the failures, and one line of verdict.
# Usage: test.sh BUILD JOBS
set -euo pipefail

build=$(cd "$1" && pwd) jobs=$2
logs=$build/test-logs
rm -rf "$logs" && mkdir "$logs"

# A software Vulkan device would take many minutes; test_vulkan.sh is for that.
export VK_LOADER_DRIVERS_DISABLE='*lvp*,*swiftshader*'

unit_tests() {
    local status=0
    (cd "$build" && ctest --output-on-failure --no-tests=error "$@") >>"$logs/ctest.txt" 2>&1 || status=$?
    cat "$build/Testing/Temporary/LastTest.log" >>"$logs/unit.txt"
    return $status
}

echo "Testing, which takes a minute or two. The logs go to $logs"
statuses=(0 0)
# Nothing flows through this pipe. Unlike `&`, it runs both sides at once and leaves them open to Ctrl-C.
unit_tests --parallel $((jobs > 1 ? jobs - 1 : 1)) --exclude-regex gpu_memory |
    LOCKSTEP=$build/lockstep LOCKSTEP_FAULTY=$build/tests/lockstep_faulty \
        pytest --quiet -rfEs tests/cli tests/interface >"$logs/pytest.txt" 2>&1 || statuses=("${PIPESTATUS[@]}")
unit_tests --tests-regex gpu_memory || statuses[0]=1 # it needs the GPU to itself

# A unit test prints "skipped: <reason>" for each thing that it leaves out, whether or not it then runs the rest.
{
    awk '/^[0-9]+\/[0-9]+ Test: / { program = $3; test = "" }
         /^\[ RUN +\] /           { test = substr($0, 14); explained = 0 }
         sub(/^skipped: /, "")    { print program, test ": " $0; explained = 1 }
         /^\[ +SKIPPED \] / && substr($0, 14) == test && !explained { print program, test ": no reason given"; explained = 1 }
        ' "$logs/unit.txt" | sort -u
    sed -n 's/^SKIPPED //p' "$logs/pytest.txt"
    echo "The other folders of tests/ have targets of their own, and 'make test-release' runs them all."
} >"$logs/skipped.txt"

# A program that fails without naming a test, as in a crash, counts as one failure.
read -r passes failures skips < <(
    awk '/^[0-9]+\/[0-9]+ Test: /                   { named = 0; test = "" }
         /^\[ RUN +\] /                             { test = substr($0, 14) }
         /^\[ +OK \] /                              { passed++; test = "" }
         /^\[ +SKIPPED \] / && substr($0, 14) == test { skipped++; test = "" }
         /^\[ +FAILED +\] / && substr($0, 14) == test { failed++; named = 1; test = "" }
         /^Test Failed/ && !named                   { failed++ }
         END                                        { print passed + 0, failed + 0, skipped + 0 }' "$logs/unit.txt"
)
of_pytest() { tail -n 1 "$logs/pytest.txt" | tr , '\n' | awk -v kind="^($1)" '$2 ~ kind { n += $1 } END { print n + 0 }'; }
failures=$((failures + $(of_pytest 'failed|error')))
if ((failures == 0 && statuses[0] + statuses[1] > 0)); then failures=1; fi

if ((statuses[0])); then grep -vE '^(\[ +(RUN|OK|SKIPPED) +\]|skipped: )' "$logs/ctest.txt"; fi
if ((statuses[1])); then grep -v '^SKIPPED ' "$logs/pytest.txt"; fi
echo "What was skipped, and why: $logs/skipped.txt"
echo "$((passes + $(of_pytest passed))) passed, $failures failed, $((skips + $(of_pytest skipped))) skipped"
((failures == 0))
