// Stands in for the C library's allocator and file calls, for all of the program that includes it, libraries too.
// It counts what is held, and makes the Nth call of a kind go wrong. It needs the GNU C library.
#pragma once

#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <malloc.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

typedef enum {
    NO_FAULT,
    ALLOCATION,
    READ,
    WRITE, // or a claim on disk space, or a truncation
    SYNC,
    RENAME, // or a link, or a removal
    KILL,   // the process ends before a call of one of the last three kinds
    FAULT_KINDS
} fault_kind;

enum { KILLED = 77, MOST_FRAMES = 16 };

typedef struct {
    void *frames[MOST_FRAMES];
    int count;
} call_stack;

static struct {
    fault_kind kind;
    long nth;             // from 1; 0 only counts
    call_stack *stacks;   // if not NULL, gets that of each counted call, or with `nth` of that one
    long stack_capacity;  // further calls are not noted
    bool short_transfers; // reads and writes by position move about half of what was asked for
    uint64_t free_bytes;  // if not 0, what every disk has
    atomic_long calls;    // of `kind`
    atomic_long commits;  // calls of the kinds SYNC and RENAME
    atomic_long blocks, heap_bytes, mapped_bytes;
} faults;

// A sanitizer allocates while it sets itself up, before the code that it adds can run.
#define UNCHECKED __attribute__((no_sanitize("address", "thread", "undefined")))

// A sanitizer's function if there is one, since it must see the call; else the C library's.
#define DECLARE_REAL(type, name, ...)                             \
    type __interceptor_##name(__VA_ARGS__) __attribute__((weak)); \
    type __libc_##name(__VA_ARGS__)
#define REAL(name) (__interceptor_##name ? __interceptor_##name : __libc_##name)

DECLARE_REAL(void *, malloc, size_t);
DECLARE_REAL(void *, calloc, size_t, size_t);
DECLARE_REAL(void *, realloc, void *, size_t);
DECLARE_REAL(void, free, void *);
void *__interceptor_mmap(void *, size_t, int, int, int, off_t) __attribute__((weak));
int __interceptor_munmap(void *, size_t) __attribute__((weak));

// LeakSanitizer knows the loader's own blocks by who called malloc, which is now this file.
const char *__lsan_default_suppressions(void);
const char *__lsan_default_options(void);

UNCHECKED const char *__lsan_default_suppressions(void) {
    return "leak:ld-linux";
}

UNCHECKED const char *__lsan_default_options(void) {
    return "print_suppressions=0";
}

UNCHECKED static bool strikes(fault_kind kind, int cause) {
    faults.commits += kind == SYNC || kind == RENAME;
    if (faults.kind != kind && (faults.kind != KILL || kind < WRITE))
        return false;
    if (kind == ALLOCATION && __interceptor_malloc && syscall(SYS_gettid) != getpid())
        return false; // a sanitizer allocates in each new thread, and cannot do without
    const long call = ++faults.calls;
    if (faults.stacks && (faults.nth ? call == faults.nth : call <= faults.stack_capacity)) {
        call_stack *stack = &faults.stacks[faults.nth ? 0 : call - 1];
        stack->count = backtrace(stack->frames, MOST_FRAMES);
    }
    if (call != faults.nth)
        return false;
    if (faults.kind == KILL)
        _exit(KILLED);
    errno = cause;
    return true;
}

// A sanitizer's own strdup and the like allocate without coming here, so under one the counts mean nothing.
static inline bool heap_is_counted(void) {
    return !__interceptor_malloc;
}

UNCHECKED static void *count_block(void *block, long sign) {
    if (block && !__interceptor_malloc) {
        faults.blocks += sign;
        faults.heap_bytes += sign * (long)malloc_usable_size(block);
    }
    return block;
}

UNCHECKED void *malloc(size_t bytes) {
    return strikes(ALLOCATION, ENOMEM) ? NULL : count_block(REAL(malloc)(bytes), 1);
}

UNCHECKED void *calloc(size_t count, size_t size) {
    return strikes(ALLOCATION, ENOMEM) ? NULL : count_block(REAL(calloc)(count, size), 1);
}

UNCHECKED void *realloc(void *block, size_t bytes) {
    return strikes(ALLOCATION, ENOMEM) ? NULL : count_block(REAL(realloc)(count_block(block, -1), bytes), 1);
}

UNCHECKED void free(void *block) {
    REAL(free)(count_block(block, -1));
}

UNCHECKED void *mmap(void *address, size_t bytes, int protection, int flags, int file, off_t offset) {
    if (strikes(ALLOCATION, ENOMEM))
        return MAP_FAILED;
    faults.mapped_bytes += (long)bytes;
    if (__interceptor_mmap)
        return __interceptor_mmap(address, bytes, protection, flags, file, offset);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return (void *)syscall(SYS_mmap, address, bytes, protection, flags, file, offset);
}

UNCHECKED int munmap(void *address, size_t bytes) {
    faults.mapped_bytes -= (long)bytes;
    return __interceptor_munmap ? __interceptor_munmap(address, bytes) : (int)syscall(SYS_munmap, address, bytes);
}

static size_t shortened(size_t bytes) {
    return faults.short_transfers ? bytes / 2 + 1 - (bytes == 0) : bytes;
}

ssize_t read(int file, void *data, size_t bytes) {
    return strikes(READ, EIO) ? -1 : syscall(SYS_read, file, data, shortened(bytes));
}

ssize_t pread(int file, void *data, size_t bytes, off_t offset) {
    return strikes(READ, EIO) ? -1 : syscall(SYS_pread64, file, data, shortened(bytes), offset);
}

// A disk that fills takes a part first, which tears a line of the metrics.
ssize_t pwrite(int file, const void *data, size_t bytes, off_t offset) {
    if (faults.nth == faults.calls + 1 && (faults.kind == WRITE || faults.kind == KILL))
        syscall(SYS_pwrite64, file, data, bytes / 2, offset);
    return strikes(WRITE, ENOSPC) ? -1 : syscall(SYS_pwrite64, file, data, shortened(bytes), offset);
}

int fallocate(int file, int mode, off_t offset, off_t bytes) {
    return strikes(WRITE, ENOSPC) ? -1 : (int)syscall(SYS_fallocate, file, mode, offset, bytes);
}

int ftruncate(int file, off_t bytes) {
    return strikes(WRITE, EIO) ? -1 : (int)syscall(SYS_ftruncate, file, bytes);
}

// Waiting for the disk would only slow the test.
int fsync(int file) {
    (void)file;
    return strikes(SYNC, EIO) ? -1 : 0;
}

int rename(const char *from, const char *to) {
    return strikes(RENAME, EIO) ? -1 : renameat(AT_FDCWD, from, AT_FDCWD, to);
}

int linkat(int from_folder, const char *from, int to_folder, const char *to, int flags) {
    return strikes(RENAME, ENOSPC) ? -1 : (int)syscall(SYS_linkat, from_folder, from, to_folder, to, flags);
}

int remove(const char *path) {
    if (strikes(RENAME, EIO))
        return -1;
    return unlink(path) == 0 ? 0 : errno == EISDIR ? rmdir(path) : -1;
}

int statvfs(const char *path, struct statvfs *disk) {
    const int folder = open(path, O_PATH | O_CLOEXEC), result = folder < 0 ? -1 : fstatvfs(folder, disk);
    if (folder >= 0)
        close(folder);
    if (faults.free_bytes)
        *disk = (struct statvfs){.f_frsize = 1, .f_bavail = faults.free_bytes};
    return result;
}
