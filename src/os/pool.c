// Invariants:
// 1. `unclaimed` counts the current job's tasks that nobody has taken, and is at most 0 between jobs.
// 2. A thread reads the job only after it has claimed a task, and the job is replaced only after every claimed task has
//    ended. So a worker that was descheduled holds nobody up, and never sees half a job.
#include "base/memory.h"
#include "os/thread.h"

#include <sched.h>
#include <stdatomic.h>

// Operations follow each other within microseconds, so an idle thread polls for a while before it sleeps. It spins
// first, since a yield can cost it a whole time slice on a busy machine.
enum { SPINS_BEFORE_YIELD = 2000, YIELDS_BEFORE_SLEEP = 4000, CACHE_LINE = 128 };

typedef struct {
    ow_pool *pool;
    ow_thread *thread;
    int index;
} worker;

struct ow_pool {
    ow_pool_task *task;
    void *context;
    int64_t count;
    int size;
    bool polls;
    worker *workers;
    ow_monitor *monitor;
    atomic_int sleepers;
    atomic_bool closing, skipping;
    char before_counters[CACHE_LINE];
    _Atomic int64_t unclaimed;
    char between_counters[CACHE_LINE];
    _Atomic int64_t unfinished;
};

static void relax(int attempt) {
    if (attempt >= SPINS_BEFORE_YIELD) {
        sched_yield();
        return;
    }
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void wake_all(ow_pool *pool) {
    ow_monitor_enter(pool->monitor);
    ow_monitor_wake_all(pool->monitor);
    ow_monitor_leave(pool->monitor);
}

static bool run_one_task(ow_pool *pool, int worker_index) {
    if (atomic_load(&pool->unclaimed) <= 0)
        return false;
    int64_t left = atomic_fetch_sub(&pool->unclaimed, 1);
    if (left <= 0)
        return false;
    if (!ow_pool_is_skipping(pool))
        pool->task(pool->context, pool->count - left, worker_index);
    if (atomic_fetch_sub(&pool->unfinished, 1) == 1 && !pool->polls)
        wake_all(pool);
    return true;
}

static void sleep_until_needed(ow_pool *pool) {
    ow_monitor_enter(pool->monitor);
    atomic_fetch_add(&pool->sleepers, 1);
    while (atomic_load(&pool->unclaimed) <= 0 && !atomic_load(&pool->closing))
        ow_monitor_wait(pool->monitor);
    atomic_fetch_sub(&pool->sleepers, 1);
    ow_monitor_leave(pool->monitor);
}

static void work(void *argument) {
    const worker *self = argument;
    for (int idle = 0; !atomic_load(&self->pool->closing);) {
        if (run_one_task(self->pool, self->index)) {
            idle = 0;
        } else if (self->pool->polls && idle < SPINS_BEFORE_YIELD + YIELDS_BEFORE_SLEEP) {
            relax(idle++);
        } else {
            sleep_until_needed(self->pool);
            idle = 0;
        }
    }
}

static void wake_sleepers(ow_pool *pool) {
    if (atomic_load(&pool->sleepers) > 0)
        wake_all(pool);
}

static void sleep_until_finished(ow_pool *pool) {
    ow_monitor_enter(pool->monitor);
    while (atomic_load(&pool->unfinished) > 0)
        ow_monitor_wait(pool->monitor);
    ow_monitor_leave(pool->monitor);
}

static ow_status new_pool(int threads, bool polls, ow_pool **result, ow_error *error) {
    *result = NULL;
    ow_pool *pool = ow_alloc(1, sizeof *pool);
    if (!pool)
        return ow_out_of_memory(error);
    pool->size = threads;
    pool->polls = polls;
    pool->workers = ow_alloc((size_t)threads, sizeof *pool->workers);
    pool->monitor = ow_monitor_new();
    ow_status status = pool->workers && pool->monitor ? OW_OK : ow_out_of_memory(error);
    for (int i = 1; i < threads && status == OW_OK; i++) {
        pool->workers[i] = (worker){.pool = pool, .index = i};
        status = ow_thread_start(work, &pool->workers[i], &pool->workers[i].thread, error);
    }
    if (status == OW_OK)
        *result = pool;
    else
        ow_pool_free(pool);
    return status;
}

ow_status ow_pool_new(int threads, ow_pool **pool, ow_error *error) {
    return new_pool(threads, true, pool, error);
}

ow_status ow_reader_pool_new(int threads, ow_pool **pool, ow_error *error) {
    return new_pool(threads, false, pool, error);
}

void ow_pool_free(ow_pool *pool) {
    if (!pool)
        return;
    atomic_store(&pool->closing, true);
    wake_sleepers(pool);
    for (int i = 1; pool->workers && i < pool->size; i++)
        ow_thread_join(pool->workers[i].thread);
    ow_monitor_free(pool->monitor);
    ow_free(pool->workers);
    ow_free(pool);
}

int ow_pool_size(const ow_pool *pool) {
    return pool->size;
}

void ow_pool_skip(ow_pool *pool, bool skip) {
    atomic_store(&pool->skipping, skip);
}

bool ow_pool_is_skipping(const ow_pool *pool) {
    return atomic_load(&pool->skipping);
}

void ow_pool_run(ow_pool *pool, int64_t count, ow_pool_task *task, void *context) {
    if (count <= 1 || pool->size == 1) {
        for (int64_t i = 0; i < count && !ow_pool_is_skipping(pool); i++)
            task(context, i, 0);
        return;
    }
    pool->task = task;
    pool->context = context;
    pool->count = count;
    atomic_store(&pool->unfinished, count);
    atomic_store(&pool->unclaimed, count);
    wake_sleepers(pool);
    while (run_one_task(pool, 0))
        continue;
    if (!pool->polls)
        sleep_until_finished(pool);
    for (int attempt = 0; atomic_load(&pool->unfinished) > 0; attempt += attempt < SPINS_BEFORE_YIELD)
        relax(attempt);
}
