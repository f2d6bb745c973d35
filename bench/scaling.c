// A model of one update on more cores than the machine has: scaling THREADS MODEL DATA BATCH_SIZE OUTPUT
//
// This file takes the place of the library's pool and profile. Operations are cut into tasks for THREADS threads, but
// the tasks run in turn, and each is timed. They are then dealt out as the pool would, to cores of equal speed, and to
// cores of which half run at half the speed. Shared caches and the memory's bandwidth are not modelled.
// It prints a JSON line for each kind of operation.
#include "base/memory.h"
#include "base/numbers.h"
#include "device/profile.h"
#include "os/system.h"
#include "os/thread.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_THREADS = 256, EQUAL = 0, UNEQUAL = 1 };
// Assumed: for waking the threads and meeting again, and for taking a task.
static const double barrier_seconds = 3e-6, task_seconds = 2e-7;

typedef struct {
    int64_t runs, barriers, tasks;
    double seconds, in_tasks; // on one thread
    double dealt[2];          // what those tasks would take
} account;

static account running, of_kind[OW_OP_COUNT];

struct ow_pool {
    int size;
};

ow_status ow_pool_new(int threads, ow_pool **pool, ow_error *error) {
    if (!(*pool = ow_alloc(1, sizeof **pool)))
        return ow_out_of_memory(error);
    (*pool)->size = threads;
    return OW_OK;
}

ow_status ow_reader_pool_new(int threads, ow_pool **pool, ow_error *error) {
    return ow_pool_new(threads, pool, error);
}

void ow_pool_free(ow_pool *pool) {
    ow_free(pool);
}

int ow_pool_size(const ow_pool *pool) {
    return pool->size;
}

void ow_pool_skip(ow_pool *pool, bool skip) {
    (void)pool, (void)skip;
}

bool ow_pool_is_skipping(const ow_pool *pool) {
    (void)pool;
    return false;
}

void ow_pool_run(ow_pool *pool, int64_t count, ow_pool_task *task, void *context) {
    double busy[2][MOST_THREADS] = {{0}}, end[2] = {0};
    for (int64_t index = 0; index < count; index++) {
        const double start = ow_seconds();
        task(context, index, 0);
        const double seconds = ow_seconds() - start;
        running.in_tasks += seconds;
        for (int cores = EQUAL; cores <= UNEQUAL; cores++) {
            int first_free = 0;
            for (int core = 1; core < pool->size; core++)
                first_free = busy[cores][core] < busy[cores][first_free] ? core : first_free;
            busy[cores][first_free] += (seconds + task_seconds) * (cores == UNEQUAL && first_free % 2 ? 2 : 1);
            end[cores] = fmax(end[cores], busy[cores][first_free]);
        }
    }
    const bool meets = count > 1 && pool->size > 1;
    running.tasks += count;
    running.barriers += meets;
    for (int cores = EQUAL; cores <= UNEQUAL; cores++)
        running.dealt[cores] += end[cores] + (meets ? barrier_seconds : 0);
}

// What the pool did before the first operation is no part of the update.
double *ow_profile_count(ow_profile *profile, const ow_op *op) {
    account *all = &of_kind[op->kind];
    (void)profile;
    if (all->runs++ > 0 || op->kind != OW_OP_EMBED) {
        all->barriers += running.barriers;
        all->tasks += running.tasks;
        all->in_tasks += running.in_tasks;
        for (int cores = EQUAL; cores <= UNEQUAL; cores++)
            all->dealt[cores] += running.dealt[cores];
    }
    running = (account){0};
    return &all->seconds;
}

void ow_profile_report(const ow_profile *profile, double stall_seconds, const ow_callbacks *report) {
    (void)profile, (void)stall_seconds, (void)report;
    for (ow_op_kind kind = 0; kind < OW_OP_COUNT; kind++) {
        const account *a = &of_kind[kind];
        const double serial = a->seconds - a->in_tasks;
        if (a->runs > 0)
            printf("{\"operation\": \"%s\", \"runs\": %lld, \"barriers\": %lld, \"tasks\": %lld, \"seconds\": %.6g, "
                   "\"serial\": %.6g, \"on_equal_cores\": %.6g, \"on_unequal_cores\": %.6g}\n",
                   ow_op_signature_of(kind)->name, (long long)a->runs, (long long)a->barriers, (long long)a->tasks,
                   a->seconds, serial, serial + a->dealt[EQUAL], serial + a->dealt[UNEQUAL]);
    }
}

int main(int count, char **words) {
    static const char *const given[] = {"threads", "model", "data", "batch-size", "output"};
    static const char *const fixed[][2] = {
        {"steps", "1"}, {"device", "cpu"}, {"precision", "f32"}, {"no-shuffle", NULL}};
    if (count != 6 || strtol(words[1], NULL, 10) > MOST_THREADS || !getenv("ONEWAY_PROFILE")) {
        fprintf(stderr, "usage: ONEWAY_PROFILE=1 %s THREADS MODEL DATA BATCH_SIZE OUTPUT\n", words[0]);
        return 2;
    }
    ow_error error;
    ow_options *options = ow_options_new(OW_TRAIN);
    ow_status status = options ? OW_OK : ow_out_of_memory(&error);
    for (size_t i = 0; i < OW_COUNT(given) && status == OW_OK; i++)
        status = ow_options_set(options, given[i], words[i + 1], &error);
    for (size_t i = 0; i < OW_COUNT(fixed) && status == OW_OK; i++)
        status = ow_options_set(options, fixed[i][0], fixed[i][1], &error);
    if (status == OW_OK)
        status = ow_run(options, NULL, &error);
    if (status != OW_OK)
        fprintf(stderr, "%s\n", error.message);
    ow_options_free(options);
    return (int)status;
}
