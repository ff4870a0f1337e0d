#!/usr/bin/env bash
# On an sm_90 GPU: the tests, compute-sanitizer, the logits of full-size models, and then the benchmarks.
# Usage: test_gpu.sh BUILD SM86_BUILD [options of bench/compare_gpu.py]
# Both builds are finished and have tests, the second with LOCKSTEP_CUDA_AS_SM86. STAGES may name some of the stages.
set -euo pipefail

if (($# < 2)) || [[ ! -x $1/tests/test_matmul || ! -x $2/tests/test_matmul ]]; then
    echo "Usage: test_gpu.sh BUILD SM86_BUILD [options], for two builds with tests; 'make test-gpu' makes them" >&2
    exit 2
fi
build=$(cd "$1" && pwd)
sm86_build=$(cd "$2" && pwd)
shift 2
logs=$build/gpu-logs
mkdir -p "$logs"
rm -f "$logs"/*
"$build/lockstep" devices | grep '^cuda' || { echo 'There is no GPU here that Lockstep can use' >&2 && exit 1; }

# start NAME COMMAND... runs beside the others, until `wait`.
start() {
    local name=$1
    shift
    if "$@" >"$logs/$name" 2>&1; then
        echo "ok at $SECONDS s: $name"
    else
        echo "FAILED at $SECONDS s: $name" && tail -n 20 "$logs/$name" && echo "$name" >>"$logs/failed"
    fi &
}

# A pattern that matches no test is a failure too.
some_pass() { "$@" 2>&1 | awk '{ print; fflush() } /^\[  PASSED  \] [1-9]/ { passed = 1 } END { exit !passed }'; }

# run_tests BUILD NAME
run_tests() {
    for test in attention batch_kernels calls context elementwise encoder_operations kv_cache normalize prefix_cache sample \
        scheduler split weights; do
        start "$2-$test" some_pass "$1/tests/test_$test" '*cuda*'
    done
    for share in 0 1 2 3 4 5; do start "$2-matmul-$share" some_pass "$1/tests/test_matmul" '*cuda*' 1 $share 6; done
    start "$2-verify" "$1/lockstep" verify --device cuda
    wait
}

stage_tests() {
    run_tests "$build" native
    start memory some_pass "$build/tests/test_gpu_memory"
    wait # it fills the GPU
    LOCKSTEP=$build/lockstep start delta-sizes python3 -m pytest "$(dirname "$0")/../tests/cli/test_verify.py" -k delta_net
    wait
}

stage_sm86() { run_tests "$sm86_build" sm86; }

# The driver compiles a shader for nearly every case, so several processes share each program's. `verify` also runs as on
# a GPU with no matrices, and on one that needs every fallback.
stage_vulkan() {
    local program step shares share
    start vulkan-verify "$build/lockstep" verify --device vulkan --threads 4
    start vulkan-device some_pass "$build/tests/test_vulkan_device"
    for without in matrices matrices,dots,fma,flush,halves; do
        LOCKSTEP_VULKAN_WITHOUT=$without start "vulkan-without-$without" \
            "$build/lockstep" verify shape:tiny-gemma3:q4_k_m --device vulkan --threads 4
    done
    while read -r program step shares; do
        for ((share = 0; share < shares; share++)); do
            start "vulkan-$program-$share" some_pass "$build/tests/test_$program" '*vulkan*' "$step" $share "$shares"
        done
    done <<'END'
normalize 7 8
matmul 7 8
weights 1 4
attention 1 3
elementwise 1 2
kv_cache 1 2
sample 1 2
calls 1 1
context 1 1
prefix_cache 1 1
scheduler 1 1
split 1 1
END
    wait
}

# sanitize BUILD NAME reads lines of a program, its tests, the step through their cases, and the tools if not both.
# --launch-count is no way to shorten these: with it, racecheck fails on any later launch of a cluster. Nor can racecheck
# follow a model of real size, for which it takes more than 128 GiB.
sanitize() {
    local tool tools program pattern step
    while read -r program pattern step tools; do
        for tool in ${tools:-memcheck racecheck}; do
            start "$2-$tool-$program-${pattern//\*/all}" some_pass compute-sanitizer --tool "$tool" --error-exitcode 1 \
                --force-synchronization-limit 1 "$1/tests/test_$program" "$pattern*cuda*" "$step"
        done
    done
    wait
}

stage_sanitizers() {
    sanitize "$build" native <<'END'
attention norms_and_windows 4
attention every_division 3
calls the_bits 1
context a_thousand 1000
context a_truncated 1
context experts_may 5
context one_sequence 1 memcheck
sample draws_follow 5
sample the_sampling 3
elementwise * 7
kv_cache any_steps 7
matmul a_branch 1
matmul grid_tiles 11
matmul large_tiles 20
matmul matmul_equals 7
normalize every_form 7
weights * 23
END
    sanitize "$sm86_build" sm86 <<'END'
attention norms_and_windows 4
calls the_bits 1
kv_cache any_steps 7
matmul grid_tiles 11
matmul large_tiles 20
matmul matmul_equals 13
END
}

# A prompt, single tokens and a few at a time each have their own kernels.
same_logits() {
    local ids want got
    ids=$(seq -s, 1000 977 128000)
    want=$("$build/lockstep" logits "$1" --ids "$ids" --device cpu)
    for device in cuda vulkan; do
        for batch in 512 1 5 20; do
            got=$("$build/lockstep" logits "$1" --ids "$ids" --device $device --batch $batch)
            echo "$device, batch $batch: $got; the CPU: $want"
            [[ $want && $got == "$want" ]] || return 1
        done
    done
}

stage_logits() {
    for shape in bitnet-2b:i2_s llama-3.2-1b:{q4_0,q4_k_m,f16} qwen3-0.6b:{q4_0,bf16} gemma3-1b:q4_0 qwen3.5-{0.8b,4b}:q4_0; do
        start "logits-$shape" same_logits "shape:$shape"
    done
    start logits-gpt-oss same_logits shape:gpt-oss-20b:mxfp4
    wait # for room
    for shape in {qwen3-30b-a3b,qwen3.6-35b-a3b}:q4_k_m bonsai-2-27b:pq2_0; do
        start "logits-$shape" same_logits "shape:$shape"
    done
    wait
}

stage_server() {
    LOCKSTEP=$build/lockstep start server python3 -m pytest "$(dirname "$0")/../tests/cli/test_serve_load.py" -k 'same and not cpu'
    wait
}

stage_benchmarks() { "$(dirname "$0")/../bench/compare_gpu.py" --build "$build" "$@"; }
stage_vulkan_benchmarks() { "$(dirname "$0")/../bench/compare_vulkan.py" --build "$build"; }
stage_server_benchmarks() { "$(dirname "$0")/../bench/serve.py" --build "$build" --device cuda --clients 32 --rounds 4; }

for stage in ${STAGES:-tests sm86 vulkan sanitizers logits server benchmarks vulkan_benchmarks server_benchmarks}; do
    echo "=== $stage"
    "stage_$stage" "$@"
done
if [[ -e $logs/failed ]]; then
    echo "Failed, with logs in $logs: $(xargs <"$logs/failed")" >&2
    exit 1
fi
