// The pool and the monitor. The tasks use plain memory, so under ThreadSanitizer these test the ordering too.
#include "support/test.h"

#include "base/numbers.h"
#include "os/system.h"
#include "os/thread.h"

#include <string.h>

enum { MOST_TASKS = 40, MOST_THREADS = 7 };

typedef struct {
    int round;
    int runs[MOST_TASKS], seen_round[MOST_TASKS];
    int64_t tasks_by_worker[MOST_THREADS]; // a worker shared by two running tasks would lose counts
} job;

static void count_run(void *context, int64_t index, int worker) {
    job *work = context;
    work->runs[index]++;
    work->seen_round[index] = work->round;
    work->tasks_by_worker[worker]++;
}

static void stress(int threads, ow_status (*make)(int, ow_pool **, ow_error *)) {
    ow_pool *pool;
    assert_ok(make(threads, &pool, &test_error));
    assert_int_equal(ow_pool_size(pool), threads);
    job jobs[2] = {0}; // taking turns shows a worker that runs a task of the job before
    int64_t total = 0;
    for (int round = 1; round <= 3000; round++) {
        job *work = &jobs[round % 2];
        int64_t count = (int64_t)(ow_mix((uint64_t)threads, (uint64_t)round) % MOST_TASKS);
        memset(work->runs, 0, sizeof work->runs);
        work->round = round;
        ow_pool_run(pool, count, count_run, work);
        for (int i = 0; i < MOST_TASKS; i++) {
            assert_int_equal(work->runs[i], i < count);
            assert_int_equal(work->seen_round[i] == round, i < count);
        }
        total += count;
        if (round % 500 == 0)
            ow_sleep(0.01); // lets workers fall asleep
    }
    for (int worker = 0; worker < threads; worker++)
        total -= jobs[0].tasks_by_worker[worker] + jobs[1].tasks_by_worker[worker];
    assert_int_equal(total, 0);
    ow_pool_free(pool);
}

static void every_task_runs_once(void **state) {
    (void)state;
    stress(1, ow_pool_new);
    stress(2, ow_pool_new);
    stress(MOST_THREADS, ow_pool_new);
    stress(MOST_THREADS, ow_reader_pool_new);
}

// The first to fail is the last to end.
static ow_status fail_from_the_third(void *context, int64_t index, int worker, ow_error *error) {
    (void)context, (void)worker;
    if (index == 2)
        ow_sleep(0.01);
    return index < 2 ? OW_OK : index == 2 ? ow_refuse(error, "the third") : ow_fail(error, "a later one");
}

static void the_first_failure_in_order_is_reported(void **state) {
    (void)state;
    ow_pool *pool;
    assert_ok(ow_reader_pool_new(MOST_THREADS, &pool, &test_error));
    assert_refused(ow_pool_try(pool, MOST_TASKS, fail_from_the_third, NULL, &test_error), "the third");
    assert_ok(ow_pool_try(pool, 2, fail_from_the_third, NULL, &test_error));
    ow_pool_free(pool);
}

typedef struct {
    ow_monitor *monitor;
    int arrived;
    unsigned workers; // a bit for each
} meeting;

// Returns only once every thread is inside a task.
static void meet(void *context, int64_t index, int worker) {
    meeting *all = context;
    (void)index;
    ow_monitor_enter(all->monitor);
    all->arrived++;
    all->workers |= 1U << worker;
    ow_monitor_wake_all(all->monitor);
    while (all->arrived < MOST_THREADS)
        ow_monitor_wait(all->monitor);
    ow_monitor_leave(all->monitor);
}

static void every_thread_works_even_after_a_pause(void **state) {
    (void)state;
    ow_pool *pool;
    ow_monitor *monitor = ow_monitor_new();
    assert_non_null(monitor);
    assert_ok(ow_pool_new(MOST_THREADS, &pool, &test_error));
    for (int round = 0; round < 10; round++) {
        meeting all = {monitor};
        ow_pool_run(pool, MOST_THREADS, meet, &all);
        assert_int_equal(all.workers, (1U << MOST_THREADS) - 1);
        ow_sleep(0.005 * round);
    }
    ow_pool_free(pool);
    ow_monitor_free(monitor);
}

static void a_pool_can_be_freed_at_once(void **state) {
    (void)state;
    for (int round = 0; round < 100; round++) {
        ow_pool *pool;
        job work = {0};
        assert_ok(ow_pool_new(3, &pool, &test_error));
        ow_pool_run(pool, round % 3, count_run, &work);
        ow_pool_free(pool);
        assert_int_equal(work.runs[0] + work.runs[1], round % 3);
    }
}

typedef struct {
    ow_monitor *monitor;
    int count;
} counter;

static void count_up(void *argument) {
    counter *shared = argument;
    for (int i = 0; i < 20000; i++) {
        ow_monitor_enter(shared->monitor);
        shared->count++;
        ow_monitor_leave(shared->monitor);
    }
}

static void a_monitor_excludes_and_a_bounded_wait_ends(void **state) {
    (void)state;
    counter shared = {ow_monitor_new()};
    ow_thread *thread;
    assert_non_null(shared.monitor);
    assert_ok(ow_thread_start(count_up, &shared, &thread, &test_error));
    count_up(&shared);
    ow_monitor_enter(shared.monitor);
    while (shared.count < 40000)
        ow_monitor_wait_at_most(shared.monitor, 0.001);
    ow_monitor_wait_at_most(shared.monitor, 0.001); // nobody wakes it
    ow_monitor_leave(shared.monitor);
    ow_thread_join(thread);
    assert_int_equal(shared.count, 40000);
    ow_monitor_free(shared.monitor);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_task_runs_once),
        cmocka_unit_test(the_first_failure_in_order_is_reported),
        cmocka_unit_test(every_thread_works_even_after_a_pause),
        cmocka_unit_test(a_pool_can_be_freed_at_once),
        cmocka_unit_test(a_monitor_excludes_and_a_bounded_wait_ends),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
