#!/usr/bin/env bash
# What can be checked for a Mac without one: the kernel library cross-compiles, and links into a program, for arm64 macOS;
# and SPIRV-Cross, which MoltenVK uses, translates each shader that an Apple GPU would run.
# Usage: test_apple.sh BUILD JOBS VENV [CMAKE_FLAG...], where the environment has ziglang
set -euo pipefail

mkdir -p "$1"
build=$(cd "$1" && pwd) jobs=$2 python=$(cd "$3" && pwd)/bin/python
shift 3
for tool in 'cc -target aarch64-macos' ar ranlib; do
    printf '#!/bin/sh\nexec "%s" -m ziglang %s "$@"\n' "$python" "$tool" >"$build/zig-${tool%% *}"
done
chmod +x "$build"/zig-*

# Nothing here is run, so it is not optimized. Even -O0 would inline the kernels' helpers, which is most of the time.
quickly='-O1 -g0 -Xclang -disable-llvm-passes'
cmake -S . -B "$build" "$@" -DCMAKE_SYSTEM_NAME=Darwin -DCMAKE_SYSTEM_PROCESSOR=arm64 -DCMAKE_C_COMPILER="$build/zig-cc" \
    -DCMAKE_AR="$build/zig-ar" -DCMAKE_RANLIB="$build/zig-ranlib" -DCMAKE_C_COMPILER_LAUNCHER= -DCMAKE_C_FLAGS_RELEASE="$quickly" \
    -DLOCKSTEP_RUNNER=OFF -DLOCKSTEP_CUDA=OFF -DLOCKSTEP_VULKAN=ON >/dev/null
cmake --build "$build" --parallel "$jobs" --target norm_and_softmax >/dev/null
grep -q 'no Vulkan loader is installed' "$build/examples/norm_and_softmax"
echo "The kernel library, with Vulkan, links for arm64 macOS"

# Apple's GPUs have no integer dots and no integer matrices.
shaders=("$build"/shaders/*.PLAIN.spv)
for shader in "${shaders[@]}"; do
    spirv-cross --msl --msl-version 30000 "$shader" --output "${shader%.spv}.metal"
    grep -q '^kernel void main0' "${shader%.spv}.metal"
    if grep -qw double "${shader%.spv}.metal"; then echo "$shader uses f64" >&2 && exit 1; fi
    # tests/vulkan/test_metal.c has what these would mean.
    if grep -q 'optnone\|spvF\(Add\|Sub\|Mul\)' "${shader%.spv}.metal"; then
        echo "$shader has a precise operator, which in Metal is slow and loses -0: see common/exact.glsl" >&2 && exit 1
    fi
done
echo "${#shaders[@]} shaders translate to Metal Shading Language"
