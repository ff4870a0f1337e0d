#!/usr/bin/env bash
# On lavapipe, with the validation layers: the kernel tests, and `verify` on the built-in models. Any message fails.
# Usage: test_vulkan.sh BUILD JOBS
# MESA may name the prefix of a newer lavapipe and layers. The system's then runs only the plain shaders.
# Nearly all the time goes to compiling shaders, seconds for each form of one. EXTENT=quick takes a few of the formats
# and sizes, and EXTENT=smoke only whole models.
set -euo pipefail

build=$(cd "$1" && pwd) jobs=$2 extent=${EXTENT:-full}
logs=$build/vulkan-logs
rm -rf "$logs" && mkdir "$logs"
export XDG_CACHE_HOME=$build/vulkan-cache XDG_RUNTIME_DIR=${XDG_RUNTIME_DIR:-$logs}
export VK_LOADER_DRIVERS_SELECT='*lvp*' VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation VK_LAYER_VALIDATE_SYNC=1
export GALLIVM_PERF=nopt # what is compiled runs only briefly
newer=()
if [[ ${MESA-} ]]; then
    newer=("VK_DRIVER_FILES=$(echo "$MESA"/share/vulkan/icd.d/lvp_icd*.json)"
        "VK_LAYER_PATH=$MESA/share/vulkan/explicit_layer.d" "LD_LIBRARY_PATH=$MESA/lib")
fi

# start NAME PATTERN COMMAND... passes if the command does, prints the pattern, and draws no message from the layers.
start() {
    local name=$1 pattern=$2 began
    shift 2
    while (($(jobs -rp | wc -l) >= jobs)); do wait -n || true; done
    began=$SECONDS
    if "$@" >"$logs/$name" 2>&1 && grep -q "$pattern" "$logs/$name" && ! grep -qi 'validation\|VUID' "$logs/$name"; then
        echo "ok in $((SECONDS - began)) s: $name"
    else
        echo "FAILED: $name" && tail -n 20 "$logs/$name" | cut -c 1-600 && echo "$name" >>"$logs/failed"
    fi &
}

# Silence proves nothing unless the layer is really there.
check_layer() {
    local said
    said=$(env "$@" VK_LOADER_DEBUG=layer "$build/lockstep" devices 2>&1)
    [[ $said == *'Insert instance layer'*VK_LAYER_KHRONOS_validation* ]] && grep '^vulkan:0.*llvmpipe' <<<"$said"
}
check_layer || { echo 'lavapipe or the validation layer is missing, or the build has no Vulkan' >&2 && exit 1; }
check_layer "${newer[@]}"

step=7 narrow=() quick=
if [[ $extent != full ]]; then
    export LOCKSTEP_FORMATS='f16 q4_0 q4_k i2_s mxfp4'
    quick=1 step=41 narrow=(LP_NATIVE_VECTOR_WIDTH=128) # subgroups of 4, which compile sooner
fi

kernels() { start "$1" 'PASSED  \] [1-9]' env "${newer[@]}" "${narrow[@]}" "$build/tests/test_$1" "${3-}*vulkan*" "$2"; }
verify() { start "verify${1:+-$1}" '^ok: all' env "${newer[@]}" "${narrow[@]}" "$build/lockstep" verify --device vulkan --batch 24 "${@:2}"; }

# A model gives the same bits with any one operation left to the CPU.
kernels split "$((quick ? 2 : 1))"
if [[ $quick ]]; then
    for model in qwen3.5:q4_0 gpt-oss:mxfp4; do verify $model shape:tiny-$model --tokens 70; done
else
    kernels calls 1
    kernels context 5 experts
    verify ''
fi
if [[ $extent != smoke ]]; then
    kernels matmul 11
    kernels normalize $step "${quick:+every_form}"
    kernels attention 5
    kernels weights $step "${quick:+*equals}"
    kernels kv_cache 7
    kernels elementwise 3
    kernels sample 3
    kernels vulkan_device 1
    [[ $quick ]] || kernels vulkan_metal 1
    # What a GPU with no matrices or integer dots runs, and the arithmetic that is emulated.
    start plain 'self-test: passed, with: none' env LOCKSTEP_VULKAN_WITHOUT=matrices,dots,fma,flush,halves \
        "$build/lockstep" verify shape:tiny-llama:q4_0 --tokens 40 --device vulkan --report
    LOCKSTEP_VULKAN_WITHOUT=matrices verify dots shape:tiny-gemma3:q4_0 --tokens 40
fi
wait

if [[ -e $logs/failed ]]; then
    echo "Failed, with logs in $logs: $(xargs <"$logs/failed")" >&2
    exit 1
fi
