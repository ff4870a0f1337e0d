// A kernel of your own that takes a causal softmax of scores held in registers, with the bits of ls_softmax on a CPU.
#include <lockstep/kernels.h>
#include <lockstep/warp.cuh>

#include <cstdio>

// Each row is spread over 8 lanes, so a warp has 4 rows.
constexpr unsigned SIDE = 64, LANES = SIDE / lockstep::PER_LANE;

static __host__ __device__ float score(unsigned row, unsigned column) {
    return column <= row ? float((row * 31 + column * 17) % 41) / 8 : -INFINITY;
}

static __global__ void causal_softmax(float *weights) {
    const unsigned row = threadIdx.x / LANES;
    float x[lockstep::PER_LANE];
    for (unsigned i = 0; i < lockstep::PER_LANE; i++) x[i] = score(row, lockstep::column(i, LANES));
    lockstep::softmax(x, LANES);
    for (unsigned i = 0; i < lockstep::PER_LANE; i++) weights[row * SIDE + lockstep::column(i, LANES)] = x[i];
}

int main() {
    static float from_gpu[SIDE * SIDE], from_cpu[SIDE * SIDE];
    float *weights;
    if (cudaMalloc(&weights, sizeof from_gpu) != cudaSuccess) return puts("skipped: there is no GPU here") < 0;
    causal_softmax<<<1, SIDE * LANES>>>(weights);
    bool ok = cudaMemcpy(from_gpu, weights, sizeof from_gpu, cudaMemcpyDeviceToHost) == cudaSuccess;
    cudaFree(weights);

    for (unsigned i = 0; i < SIDE * SIDE; i++) from_cpu[i] = score(i / SIDE, i % SIDE);
    const ls_view x = ls_view_of(from_cpu, LS_F32, SIDE, SIDE);
    ls_queue queue = {};
    ok = ok && ls_device_open("cpu", 1, &queue.device, nullptr) == LS_OK &&
         ls_softmax(&queue, &x, &x, 1, nullptr) == LS_OK;
    ls_device_close(queue.device);

    ok = ok && memcmp(from_gpu, from_cpu, sizeof from_cpu) == 0;
    puts(ok ? "The same bits on the GPU and the CPU." : "The results differ.");
    return !ok;
}
