#include "base/pool.h"
#include "base/resources.h"
#include "support/check.h"

#include <ftw.h>
#include <limits.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

enum { MOST_ITEMS = 300, MOST_THREADS = 16 };

typedef struct {
    unsigned visits[MOST_ITEMS];
    atomic_bool busy[MOST_THREADS], wrong;
} tally;

static void visit(void *job, size_t begin, size_t end, size_t worker) {
    tally *t = job;
    const volatile float subnormal = 1e-40F;
    if (atomic_exchange(&t->busy[worker], true) || subnormal * 2 != 0) t->wrong = true;
    for (size_t i = begin; i < end; i++) t->visits[i]++;
    t->busy[worker] = false;
}

static void every_item_is_done_once_in_the_contracts_environment(void **state) {
    (void)state;
    const size_t thread_counts[] = {1, 2, 3, MOST_THREADS};
    for (size_t i = 0; i < LS_COUNT(thread_counts); i++) {
        ls_pool *pool = NULL;
        assert_ok(ls_pool_open(thread_counts[i], &pool, &err));
        for (size_t job = 0; job < 3000; job++) {
            tally t = {0};
            const size_t count = check_random() % MOST_ITEMS;
            ls_pool_run(pool, visit, &t, count, job % 4);
            assert_false(t.wrong);
            for (size_t item = 0; item < MOST_ITEMS; item++) assert_int_equal(t.visits[item], item < count);
        }
        ls_pool_close(pool);
    }
}

static void write_file(const char *root, const char *name, const char *text) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, S_IRWXU);
    }
    FILE *file = fopen(path, "w");
    assert_true(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *place) {
    (void)about, (void)kind, (void)place;
    return remove(path);
}

static void the_tightest_container_quota_counts(void **state) {
    (void)state;
    char root[] = "/tmp/lockstep-quota-XXXXXX";
    assert_non_null(mkdtemp(root));
    assert_int_equal(ls_processor_quota(root), SIZE_MAX);
    write_file(root, "proc/self/cgroup", "0::/pods/one\n");
    write_file(root, "sys/fs/cgroup/pods/one/cpu.max", "max 100000\n");
    assert_int_equal(ls_processor_quota(root), SIZE_MAX);
    write_file(root, "sys/fs/cgroup/pods/one/cpu.max", "800000 100000\n");
    assert_int_equal(ls_processor_quota(root), 8);
    write_file(root, "sys/fs/cgroup/pods/cpu.max", "250000 100000\n");
    assert_int_equal(ls_processor_quota(root), 3);

    /* Version 1, in a container that has its own group at the top of the mount. */
    write_file(root, "proc/self/cgroup", "5:memory:/docker/two\n3:cpu,cpuacct:/docker/two\n");
    write_file(root, "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    write_file(root, "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
    assert_int_equal(ls_processor_quota(root), SIZE_MAX);
    write_file(root, "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
    assert_int_equal(ls_processor_quota(root), 1);
    assert_int_equal(nftw(root, remove_entry, 8, FTW_DEPTH), 0);
}

static void the_tightest_memory_limit_counts(void **state) {
    (void)state;
    char root[] = "/tmp/lockstep-memory-XXXXXX";
    assert_non_null(mkdtemp(root));
    write_file(root, "proc/meminfo", "MemTotal:  9000 kB\nMemFree:  10 kB\nMemAvailable:  8000 kB\n");
    write_file(root, "proc/self/cgroup", "0::/pods/one\n");
    write_file(root, "sys/fs/cgroup/pods/one/memory.max", "max\n");
    write_file(root, "sys/fs/cgroup/pods/one/memory.current", "1000\n");
    assert_int_equal(ls_memory_left(root), 8000 * 1024);
    write_file(root, "sys/fs/cgroup/pods/one/memory.max", "7000\n");
    assert_int_equal(ls_memory_left(root), 6000);
    write_file(root, "sys/fs/cgroup/pods/one/memory.high", "6500\n");
    assert_int_equal(ls_memory_left(root), 5500);
    write_file(root, "sys/fs/cgroup/pods/memory.max", "9000\n");
    write_file(root, "sys/fs/cgroup/pods/memory.current", "9100\n");
    assert_int_equal(ls_memory_left(root), 0);
    write_file(root, "sys/fs/cgroup/pods/memory.stat", "anon 5\nfile 9\ninactive_file 2000\nactive_file 300\n");
    assert_int_equal(ls_memory_left(root), 2200);

    write_file(root, "proc/self/cgroup", "5:memory:/docker/two\n3:cpu,cpuacct:/docker/two\n");
    write_file(root, "sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
    write_file(root, "sys/fs/cgroup/memory/memory.usage_in_bytes", "3000\n");
    assert_int_equal(ls_memory_left(root), 8000 * 1024);
    write_file(root, "sys/fs/cgroup/memory/memory.limit_in_bytes", "4000\n");
    write_file(root, "sys/fs/cgroup/memory/memory.stat", "cache 1\ninactive_file 7\ntotal_inactive_file 500\n");
    assert_int_equal(ls_memory_left(root), 1500);

    struct rlimit before;
    assert_int_equal(getrlimit(RLIMIT_AS, &before), 0);
    const struct rlimit lower = {LS_MIN(before.rlim_cur, (rlim_t)1 << 50), before.rlim_max};
    char status[64];
    snprintf(status, sizeof status, "Name:\ttest\nVmSize:\t%ju kB\n", (uintmax_t)lower.rlim_cur / 1024 - 1);
    write_file(root, "proc/self/status", status);
    assert_int_equal(setrlimit(RLIMIT_AS, &lower), 0);
    const size_t left = ls_memory_left(root);
    assert_int_equal(setrlimit(RLIMIT_AS, &before), 0);
    assert_int_equal(left, 1024);
    assert_int_equal(nftw(root, remove_entry, 8, FTW_DEPTH), 0);
}

static void the_default_follows_the_affinity_mask(void **state) {
    (void)state;
#ifdef __linux__
    cpu_set_t all, one;
    assert_int_equal(sched_getaffinity(0, sizeof all, &all), 0);
    CPU_ZERO(&one);
    CPU_SET((size_t)sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    const uint32_t threads = ls_default_threads();
    assert_int_equal(sched_setaffinity(0, sizeof all, &all), 0);
    assert_int_equal(threads, 1);
#else
    skip();
#endif
}

/* The first call on the other thread stands still until the caller has done all that is left. */
static void stall_once(void *job, size_t begin, size_t end, size_t worker) {
    atomic_size_t *counts = job; /* items taken by the caller, and by the other thread */
    counts[worker] += end - begin;
    while (worker ? counts[0] + counts[1] < MOST_ITEMS : counts[1] == 0) sched_yield();
}

static void a_stalled_thread_keeps_only_a_small_share(void **state) {
    (void)state;
    ls_pool *pool = NULL;
    assert_ok(ls_pool_open(2, &pool, &err));
    atomic_size_t counts[2] = {0};
    ls_pool_run(pool, stall_once, counts, MOST_ITEMS, 1);
    assert_in_range(counts[1], 1, MOST_ITEMS / 8);
    ls_pool_close(pool);
}

#ifdef __linux__
static void note_thread(void *job, size_t begin, size_t end, size_t worker) {
    (void)begin;
    (void)end;
    atomic_int *other = job;
    if (worker) *other = gettid();
    while (*other == 0) sched_yield();
}

/* A thread that spins is 'R' even while it waits for a core. */
static char thread_state(int thread) {
    char path[PATH_MAX], state = 0;
    snprintf(path, sizeof path, "/proc/self/task/%d/stat", thread);
    FILE *file = fopen(path, "r");
    assert_non_null(file);
    assert_int_equal(fscanf(file, "%*s %*s %c", &state), 1);
    fclose(file);
    return state;
}
#endif

static void an_idle_thread_sleeps_until_the_next_job(void **state) {
    (void)state;
#ifdef __linux__
    enum { PATIENCE = 60000, MILLISECOND = 1000 };
    ls_pool *pool = NULL;
    assert_ok(ls_pool_open(2, &pool, &err));
    for (int job = 0; job < 2; job++) {
        atomic_int other = 0;
        ls_pool_run(pool, note_thread, &other, 2, 1);
        for (int looks = 0; thread_state(other) != 'S'; looks++) {
            assert_true(looks < PATIENCE);
            usleep(MILLISECOND);
        }
    }
    ls_pool_close(pool);
#else
    skip();
#endif
}

static void too_many_threads_are_refused(void **state) {
    (void)state;
    ls_pool *pool;
    assert_int_equal(ls_pool_open(LS_MAX_THREADS + 1, &pool, NULL), LS_ERR_ARGUMENT);
    assert_null(pool);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(every_item_is_done_once_in_the_contracts_environment),
                                       TEST(the_tightest_container_quota_counts),
                                       TEST(the_tightest_memory_limit_counts),
                                       TEST(the_default_follows_the_affinity_mask),
                                       TEST(a_stalled_thread_keeps_only_a_small_share),
                                       TEST(an_idle_thread_sleeps_until_the_next_job),
                                       TEST(too_many_threads_are_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
