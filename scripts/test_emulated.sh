#!/usr/bin/env bash
# On x86-64 Linux, tests the instruction sets that this processor may lack: NEON and plain x86-64 under qemu-user, and
# AVX-VNNI, which qemu does not have, in the encoding that AVX-512 gives the same instructions.
# Usage: test_emulated.sh BUILD JOBS [CMAKE_FLAG...]
# EXTENT=smoke builds everything, but runs only a few tokens of each model.
set -euo pipefail

arm=$1-arm x86=$1-x86 jobs=$2
shift 2
flags=(-DLOCKSTEP_CUDA=OFF -DLOCKSTEP_VULKAN=OFF -DLOCKSTEP_TESTS=ON -DLOCKSTEP_LIBEDIT=OFF "$@")
# Only these reach the byte dots, in which alone NEON with sdot differs from NEON without.
dot_tests=(test_matmul test_weights)
kernel_tests=(test_normalize "${dot_tests[@]}" test_sample test_attention test_elementwise test_kv_cache test_row_kernels)
case_step=5 # emulation is slow, so these take every fifth of their seeded cases
tokens=70
if [[ ${EXTENT-} == smoke ]]; then tokens=3; fi

# build FOLDER FLAG...
build() {
    cmake -S . -B "$@" "${flags[@]}" >/dev/null
    cmake --build "$1" --parallel "$jobs" --target lockstep_cli "${kernel_tests[@]}" >/dev/null
}

# test_kernels FOLDER PATTERN STEP EMULATOR TEST...
test_kernels() {
    if [[ ${EXTENT-} == smoke ]]; then return; fi
    local folder=$1 pattern=$2 step=$3 emulator
    read -ra emulator <<<"$4"
    shift 4
    printf '%s\n' "$@" | xargs -P "$jobs" -I NAME env "${emulator[@]}" "$folder/tests/NAME" "$pattern" "$step" |
        grep -v '^\[ \(RUN\|      OK\)'
}

# digests TOKENS PROGRAM...
digests() {
    local model ids
    ids=$(seq -s , "$1")
    shift
    for model in llama:q4_0 llama:f16 bitnet:i2_s qwen2:q4_1 qwen3:q4_k qwen3:iq4_xs gemma3:q6_k gpt2:q8_0 qwen3.5:q4_0 gpt-oss:mxfp4; do
        "$@" logits "shape:tiny-$model" --ids "$ids" --threads "$jobs" || return
    done
}

# test_models DEVICE TOKENS PROGRAM...: checks that this is the fastest device there, and gives the bits of ours.
test_models() {
    local device=$1 tokens=$2 want
    shift 2
    "$@" devices | grep "the same as $device,"
    want=$(digests "$tokens" "$x86/lockstep")
    diff <(echo "$want") <(digests "$tokens" "$@")
    echo "$device gives this processor's digests"
}

has() { grep -qw "$1" /proc/cpuinfo; }

if has avx512_vnni && ! has avx_vnni; then
    build "$x86" -DLOCKSTEP_VNNI_AS_AVX512=ON
    test_kernels "$x86" '*cpu:avxvnni' 1 '' "${kernel_tests[@]}"
else
    build "$x86" -DLOCKSTEP_VNNI_AS_AVX512=OFF
    if has avx_vnni; then echo "This processor has AVX-VNNI, so 'make test' runs it"; else echo 'skipped: nothing here can run AVX-VNNI'; fi
fi
test_models cpu:portable 5 qemu-x86_64 -cpu core2duo "$x86/lockstep"

# By default GCC spends a third of its time on the unrolled tiles asking which of their stores may alias.
build "$arm" -DCMAKE_TOOLCHAIN_FILE="$PWD/cmake/aarch64.cmake" -DCMAKE_C_FLAGS=--param=sccvn-max-alias-queries-per-access=50
test_kernels "$arm" '*cpu:neon' "$case_step" 'qemu-aarch64 -cpu cortex-a72' "${kernel_tests[@]}"
test_kernels "$arm" '*cpu:neondot' "$case_step" 'qemu-aarch64 -cpu neoverse-n1' "${dot_tests[@]}"
test_kernels "$arm" '*equal*cpu:i8mm' "$case_step" 'qemu-aarch64 -cpu max' test_matmul
test_models cpu:i8mm "$tokens" qemu-aarch64 -cpu max "$arm/lockstep"
test_models cpu:neondot "$tokens" qemu-aarch64 -cpu neoverse-n1 "$arm/lockstep"
test_models cpu:neon "$tokens" qemu-aarch64 -cpu cortex-a72 "$arm/lockstep"
