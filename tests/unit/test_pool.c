#include "base/pool.h"
#include "support/check.h"

#include <stdatomic.h>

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

static void too_many_threads_are_refused(void **state) {
    (void)state;
    ls_pool *pool;
    assert_int_equal(ls_pool_open(LS_MAX_THREADS + 1, &pool, NULL), LS_ERR_ARGUMENT);
    assert_null(pool);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(every_item_is_done_once_in_the_contracts_environment),
                                       TEST(too_many_threads_are_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
