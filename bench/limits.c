/* Measures what bounds a runner on this CPU and prints it as JSON: read bandwidth, with the best of several access
 * patterns, and the peak rate of int8 multiply-adds, each counted as two operations.
 *
 *     limits [THREADS] */
#include "backend/cpu/kernels.h"
#include "base/memory.h"
#include "base/pool.h"
#include "timing.h"

#include <stdio.h>
#include <string.h>

enum { LINE = 64, REPEATS = 5, STEPS = 20000000, MOST_STREAMS = 16, STAGGER = 4096 + LINE, MOST_AHEAD = 4096 };
#define BUFFER_BYTES ((size_t)1 << 30)

typedef struct {
    const char *buffer;
    size_t streams, stream_bytes, ahead;
    bool to_second_level;
} read_job;

/* Memory delivers whole lines, so touching one word of each reads them all at the least cost to the core. */
static void read_streams(void *argument, size_t begin, size_t end, size_t worker) {
    (void)worker;
    const read_job job = *(const read_job *)argument;
    for (size_t thread = begin; thread < end; thread++) {
        const char *start = job.buffer + thread * job.streams * job.stream_bytes;
        for (size_t offset = 0; offset < job.stream_bytes; offset += LINE)
            for (size_t s = 0; s < job.streams; s++) {
                const char *at = start + s * job.stream_bytes + offset;
                if (job.to_second_level)
                    __builtin_prefetch(at + job.ahead, 0, 1);
                else if (job.ahead)
                    __builtin_prefetch(at + job.ahead);
                (void)*(const volatile uint64_t *)at;
            }
    }
}

static double median_seconds(ls_pool *pool, ls_work_fn *work, void *job) {
    double seconds[REPEATS];
    for (size_t i = 0; i < REPEATS; i++) {
        const double start = seconds_now();
        ls_pool_run(pool, work, job, ls_pool_threads(pool), 1);
        seconds[i] = seconds_now() - start;
    }
    return median(seconds, REPEATS);
}

static double read_rate(ls_pool *pool, const char *buffer) {
    static const read_job prefetches[] = {
        {.ahead = 0}, {.ahead = MOST_AHEAD / 4}, {.ahead = MOST_AHEAD}, {.ahead = MOST_AHEAD, .to_second_level = true}};
    double best = 0;
    for (size_t streams = 1; streams <= MOST_STREAMS; streams *= 2)
        for (size_t i = 0; i < LS_COUNT(prefetches); i++) {
            const size_t all = streams * ls_pool_threads(pool);
            read_job job = prefetches[i];
            job.buffer = buffer;
            job.streams = streams;
            job.stream_bytes = BUFFER_BYTES / all / LINE * LINE - STAGGER;
            const double rate = (double)(all * job.stream_bytes) / median_seconds(pool, read_streams, &job);
            best = LS_MAX(best, rate);
        }
    return best;
}

#ifdef __x86_64__
enum { CHAINS = 12 };
#define TWELVE(step) step(0) step(1) step(2) step(3) step(4) step(5) step(6) step(7) step(8) step(9) step(10) step(11)
#define VNNI_STEP(n) "vpdpbusd %%zmm14, %%zmm15, %%zmm" #n "\n"
#define AVX_VNNI_STEP(n) "%{vex%} vpdpbusd %%ymm14, %%ymm15, %%ymm" #n "\n"
/* Without VNNI the fastest way is a byte multiply into 16 bits and an add. */
#define AVX2_STEP(n) "vpmaddubsw %%ymm14, %%ymm15, %%ymm13\n vpaddw %%ymm13, %%ymm" #n ", %%ymm" #n "\n"
#define AVX512BW_STEP(n) "vpmaddubsw %%zmm14, %%zmm15, %%zmm13\n vpaddw %%zmm13, %%zmm" #n ", %%zmm" #n "\n"
#define CLOBBER(n) "xmm" #n,
#define LOOP(registers, step)                                                                                          \
    __asm__ volatile("vbroadcastss %1, %%" registers "14\n vbroadcastss %1, %%" registers "15\n"                       \
                     "1:" TWELVE(step) "dec %0\n jnz 1b\n vzeroupper"                                                  \
                     : "+r"(steps)                                                                                     \
                     : "m"(operand)                                                                                    \
                     : TWELVE(CLOBBER) "xmm13", "xmm14", "xmm15", "cc")

static void multiply(void *kernels, size_t begin, size_t end, size_t worker) {
    (void)worker;
    const uint32_t operand = 0x1B5E2D47;
    size_t steps = STEPS * (end - begin);
    if (kernels == &ls_kernels_avx512)
        LOOP("zmm", VNNI_STEP);
    else if (kernels == &ls_kernels_avx512bw)
        LOOP("zmm", AVX512BW_STEP);
    else if (kernels == &ls_kernels_avxvnni)
        LOOP("ymm", AVX_VNNI_STEP);
    else
        LOOP("ymm", AVX2_STEP);
}

/* For the best instruction set that the processor has. */
static double int8_rate(ls_pool *pool) {
    const ls_cpu_kernels *kernels = ls_isa_present(0)->kernels;
    if (kernels == &ls_kernels_portable) return 0;
    const double lanes = kernels == &ls_kernels_avx512 || kernels == &ls_kernels_avx512bw ? 64 : 32;
    return 2 * lanes * CHAINS * STEPS * (double)ls_pool_threads(pool) / median_seconds(pool, multiply, (void *)kernels);
}
#else
static double int8_rate(ls_pool *pool) {
    (void)pool;
    return 0; /* not measured */
}
#endif

int main(int argc, char **argv) {
    ls_pool *pool = NULL;
    ls_error err = {"out of memory"};
    char *buffer = ls_pages_alloc(BUFFER_BYTES);
    if (!buffer || ls_pool_open(argc > 1 ? strtoul(argv[1], NULL, 10) : 0, &pool, &err) != LS_OK) {
        fprintf(stderr, "limits: %s\n", err.message);
        return 1;
    }
    memset(buffer, 0x6B, BUFFER_BYTES);
    printf("{\"read_gb_s\": %.2f, \"int8_gop_s\": %.1f}\n", read_rate(pool, buffer) / 1e9, int8_rate(pool) / 1e9);
    ls_pool_close(pool);
    return 0;
}
