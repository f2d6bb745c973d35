// Threads, a lock with its condition, and a pool that runs numbered tasks.
#pragma once

#include "base/error.h"

// Under 2 MiB, so that a system which puts everything on huge pages cannot spend one on each stack.
#define OW_STACK_BYTES ((size_t)1536 << 10)

typedef struct ow_thread ow_thread;
ow_status ow_thread_start(void (*body)(void *argument), void *argument, ow_thread **thread, ow_error *error);
// Waits for it and frees it. NULL is allowed.
void ow_thread_join(ow_thread *thread);

// Calls the function under a lock that the whole process shares.
void ow_exclusively(void (*function)(void));

// A mutex and one condition variable.
typedef struct ow_monitor ow_monitor;
ow_monitor *ow_monitor_new(void);
void ow_monitor_free(ow_monitor *monitor);
void ow_monitor_enter(ow_monitor *monitor);
void ow_monitor_leave(ow_monitor *monitor);
void ow_monitor_wait(ow_monitor *monitor);
void ow_monitor_wait_at_most(ow_monitor *monitor, double seconds);
void ow_monitor_wake_all(ow_monitor *monitor);

typedef struct ow_pool ow_pool;
// `worker` is below ow_pool_size, and no two running tasks share one: it picks a thread's own workspace.
typedef void ow_pool_task(void *context, int64_t index, int worker);

// `threads` counts the caller of ow_pool_run, who works too.
ow_status ow_pool_new(int threads, ow_pool **pool, ow_error *error);
// For tasks that wait for a disk, beside a pool that computes: its idle threads sleep at once, and never poll.
ow_status ow_reader_pool_new(int threads, ow_pool **pool, ow_error *error);
void ow_pool_free(ow_pool *pool);
int ow_pool_size(const ow_pool *pool);
// While this is set, tasks that have not begun are dropped. Any thread may set it.
void ow_pool_skip(ow_pool *pool, bool skip);
bool ow_pool_is_skipping(const ow_pool *pool);
// Runs task 0 to count - 1, handed out in that order to whichever thread is free, and returns when all have ended.
// Results must not depend on which worker ran what. One caller at a time, and not from inside a task.
void ow_pool_run(ow_pool *pool, int64_t count, ow_pool_task *task, void *context);
// The same for tasks that can fail. The result is that of the first in their order that does.
typedef ow_status ow_fallible_task(void *context, int64_t index, int worker, ow_error *error);
ow_status ow_pool_try(ow_pool *pool, int64_t count, ow_fallible_task *task, void *context, ow_error *error);
