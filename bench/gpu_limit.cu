// Prints the first GPU's name, and the GB/s at which it can read its memory, as JSON.
#include <algorithm>
#include <cstdio>
#include <cstdlib>

constexpr size_t BYTES = size_t(2) << 30;
constexpr unsigned THREADS = 256, LOADS = 8, BLOCKS = BYTES / sizeof(uint4) / THREADS / LOADS, ROUNDS = 21;

static void must(cudaError_t error) {
    if (error == cudaSuccess) return;
    fprintf(stderr, "gpu_limit: %s\n", cudaGetErrorString(error));
    exit(1);
}

static __device__ size_t place(unsigned load) { return (size_t(blockIdx.x) * LOADS + load) * THREADS + threadIdx.x; }

// Zeros can be quicker to move than real data.
static __global__ void fill(uint4 *memory) {
    for (unsigned i = 0; i < LOADS; i++) {
        const unsigned noise = unsigned(place(i)) * 0x9E3779B9;
        memory[place(i)] = {noise, noise * noise, ~noise * 5, noise * noise * noise};
    }
}

static __global__ void read_all(const uint4 *memory, unsigned *rarely) {
    unsigned sum = 0;
    for (unsigned i = 0; i < LOADS; i++) {
        const uint4 unit = memory[place(i)];
        sum += unit.x ^ unit.y ^ unit.z ^ unit.w;
    }
    if (sum == 1) *rarely = sum; // which keeps the loads from being dropped
}

int main() {
    cudaDeviceProp gpu;
    uint4 *memory;
    cudaEvent_t start, end;
    must(cudaGetDeviceProperties(&gpu, 0));
    must(cudaMalloc(&memory, BYTES + sizeof *memory));
    must(cudaEventCreate(&start));
    must(cudaEventCreate(&end));
    fill<<<BLOCKS, THREADS>>>(memory);
    float milliseconds[ROUNDS];
    for (float &time : milliseconds) {
        must(cudaEventRecord(start));
        read_all<<<BLOCKS, THREADS>>>(memory, &memory[BYTES / sizeof *memory].x);
        must(cudaGetLastError());
        must(cudaEventRecord(end));
        must(cudaEventSynchronize(end));
        must(cudaEventElapsedTime(&time, start, end));
    }
    std::sort(milliseconds, milliseconds + ROUNDS);
    printf("{\"name\": \"%s\", \"read_gb_s\": %.0f}\n", gpu.name, BYTES / 1e6 / milliseconds[ROUNDS / 2]);
    return 0;
}
