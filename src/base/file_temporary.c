// Scratch files and staged files. Where the system allows it they have no name, so a killed process leaves nothing.
// Elsewhere the next process clears up: a scratch file is in use only once it has lost its name, and a staged file only
// while it is locked.
#include "base/file_internal.h"

#include "base/path.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#define SCRATCH_PREFIX "oneway-scratch-"
#define SCRATCH_SUFFIX "XXXXXX"
#define STAGED_SUFFIX ".partial"

// For ow_free.
static char *folder_of(const char *path) {
    const int length = (int)(ow_path_name(path) - path);
    return length > 0 ? ow_format("%.*s", length, path) : ow_strdup("./");
}

// What follows SCRATCH_PREFIX.
static bool is_scratch(const char *rest) {
    return strlen(rest) == strlen(SCRATCH_SUFFIX) && !strchr(rest, '.');
}

// Ends as "name.1234.partial" does.
static bool is_staged(const char *rest) {
    if (!ow_ends_with(rest, STAGED_SUFFIX))
        return false;
    const char *end = rest + strlen(rest) - strlen(STAGED_SUFFIX), *digits = end;
    while (digits > rest && digits[-1] >= '0' && digits[-1] <= '9')
        digits--;
    return digits < end && digits > rest && digits[-1] == '.';
}

static void remove_unless_locked(const char *path) {
    const int descriptor = open(path, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
    if (descriptor < 0)
        return;
    if (flock(descriptor, LOCK_EX | LOCK_NB) == 0)
        unlink(path);
    close(descriptor);
}

// A failure here only leaves the litter for the next time.
static void remove_leftovers(const char *prefix, bool (*matches)(const char *rest)) {
    const char *start = ow_path_name(prefix);
    char *folder = folder_of(prefix), **names;
    ow_arena arena = {0};
    ow_error ignored;
    size_t count;
    if (!folder || ow_folder_list(folder, &arena, &names, &count, &ignored) != OW_OK)
        count = 0;
    for (size_t i = 0; i < count; i++) {
        const bool ours = ow_starts_with(names[i], start) && matches(names[i] + strlen(start));
        const char *path = ours ? ow_arena_format(&arena, "%s%s", folder, names[i]) : NULL;
        if (path)
            remove_unless_locked(path);
    }
    ow_arena_free(&arena);
    ow_free(folder);
}

void ow_remove_abandoned(const char *prefix) {
    remove_leftovers(prefix, is_staged);
}

// -1 where the system has no such thing.
static int open_nameless(const char *folder, mode_t mode) {
#ifdef O_TMPFILE
    const int descriptor = folder ? open(folder, O_RDWR | O_TMPFILE | O_CLOEXEC, mode) : -1;
    if (descriptor < 0 || ow_path_exists(ow_descriptor_path(descriptor).text))
        return descriptor;
    close(descriptor);
#endif
    (void)folder, (void)mode;
    return -1;
}

ow_status ow_file_scratch(const char *folder, ow_file **file, ow_error *error) {
    *file = NULL;
    char *name = ow_format("%s/" SCRATCH_PREFIX SCRATCH_SUFFIX, folder);
    if (!name)
        return ow_out_of_memory(error);
    char *suffix = name + strlen(name) - strlen(SCRATCH_SUFFIX);
    *suffix = '\0';
    remove_leftovers(name, is_scratch);
    *suffix = SCRATCH_SUFFIX[0];
    int descriptor = open_nameless(folder, 0600);
    if (descriptor < 0 && (descriptor = mkostemp(name, O_CLOEXEC)) >= 0)
        unlink(name);
    const int cause = errno;
    ow_free(name);
    if (descriptor < 0)
        return ow_refuse(error, "cannot make a scratch file in %s: %s; name another folder with --scratch", folder,
                         strerror(cause));
    return ow_file_wrap(descriptor, ow_format("the scratch file in %s", folder), true, file, error);
}

ow_status ow_file_stage(const char *path, ow_file **file, ow_error *error) {
    *file = NULL;
    char *staged = ow_format("%s.%ld" STAGED_SUFFIX, path, (long)getpid());
    if (!staged)
        return ow_out_of_memory(error);
    ow_remove_abandoned(path);
    char *folder = folder_of(path);
    int descriptor = open_nameless(folder, 0666);
    ow_free(folder);
    const bool nameless = descriptor >= 0;
    if (!nameless)
        descriptor = open(staged, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    ow_status status = descriptor < 0 ? ow_fail(error, "cannot write %s: %s", path, strerror(errno))
                                      : ow_file_wrap(descriptor, ow_strdup(path), true, file, error);
    if (status == OW_OK) {
        flock(descriptor, LOCK_EX | LOCK_NB); // where that cannot be done, nobody else can lock and remove it either
        (*file)->staged_path = staged;
        (*file)->nameless = nameless;
        return OW_OK;
    }
    unlink(staged);
    ow_free(staged);
    return status;
}

static int give_staged_name(const ow_file *file) {
    if (!file->nameless)
        return 0;
    unlink(file->staged_path);
    return linkat(AT_FDCWD, ow_descriptor_path(file->descriptor).text, AT_FDCWD, file->staged_path, AT_SYMLINK_FOLLOW);
}

static ow_status move_into_place(ow_file *file, const char *folder, ow_error *error) {
    OW_TRY(ow_file_sync(file, error));
    if (give_staged_name(file) != 0 || rename(file->staged_path, file->path) != 0)
        return ow_fail(error, "cannot write %s: %s", file->path, strerror(errno));
    ow_free(file->staged_path);
    file->staged_path = NULL;
    return ow_folder_sync(folder, error);
}

ow_status ow_file_commit(ow_file *file, ow_error *error) {
    char *folder = folder_of(file->path);
    const ow_status status = folder ? move_into_place(file, folder, error) : ow_out_of_memory(error);
    ow_free(folder);
    return status;
}
