// Tasks that can fail, on a pool.
#include "os/thread.h"

#include <stdatomic.h>

typedef struct {
    ow_fallible_task *task;
    void *context;
    atomic_flag failing; // held while the rest is written
    _Atomic int64_t first_failed;
    ow_status status;
    ow_error *error;
} trial;

static void try_task(void *context, int64_t index, int worker) {
    trial *t = context;
    ow_error error;
    const ow_status status = index < atomic_load(&t->first_failed) ? t->task(t->context, index, worker, &error) : OW_OK;
    if (status == OW_OK)
        return;
    while (atomic_flag_test_and_set(&t->failing))
        continue;
    if (index < atomic_load(&t->first_failed)) {
        atomic_store(&t->first_failed, index);
        t->status = status;
        *t->error = error;
    }
    atomic_flag_clear(&t->failing);
}

ow_status ow_pool_try(ow_pool *pool, int64_t count, ow_fallible_task *task, void *context, ow_error *error) {
    trial t = {task, context, ATOMIC_FLAG_INIT, count, OW_OK, error};
    ow_pool_run(pool, count, try_task, &t);
    return t.status;
}
