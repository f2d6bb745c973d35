#include "base/shared_folder.h"

#include "base/path.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

struct ow_lock {
    int descriptor;
};

// Some holders remove the file as they let go, and a lock on a removed file excludes nobody.
static bool still_has_name(int descriptor, const char *path) {
    struct stat opened, named;
    return fstat(descriptor, &opened) == 0 && stat(path, &named) == 0 && opened.st_ino == named.st_ino;
}

ow_status ow_lock_try(const char *path, ow_lock **lock, ow_error *error) {
    *lock = NULL;
    int descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return ow_fail(error, "cannot write %s: %s", path, strerror(errno));
    int cause = flock(descriptor, LOCK_EX | LOCK_NB) == 0 ? 0 : errno;
    if (cause || !still_has_name(descriptor, path)) {
        close(descriptor);
        if (cause && cause != EWOULDBLOCK && cause != EINTR)
            return ow_fail(error, "cannot lock %s: %s", path, strerror(cause));
        return OW_OK;
    }
    *lock = ow_alloc(1, sizeof **lock);
    if (!*lock) {
        close(descriptor);
        return ow_out_of_memory(error);
    }
    (*lock)->descriptor = descriptor;
    return OW_OK;
}

void ow_lock_release(ow_lock *lock) {
    if (lock)
        close(lock->descriptor);
    ow_free(lock);
}

ow_status ow_path_move(const char *from, const char *to, ow_error *error) {
    int descriptor = open(from, O_RDONLY | O_CLOEXEC);
    int cause = descriptor >= 0 && fsync(descriptor) == 0 && rename(from, to) == 0 ? 0 : errno;
    if (descriptor >= 0)
        close(descriptor);
    return cause ? ow_fail(error, "cannot write %s: %s", to, strerror(cause)) : OW_OK;
}

ow_status ow_path_link(const char *target, const char *path, bool *linked, ow_error *error) {
    char *staged = ow_format("%s.%ld.partial", path, (long)getpid());
    if (!staged)
        return ow_out_of_memory(error);
    unlink(staged);
    int cause = symlink(target, staged) == 0 && rename(staged, path) == 0 ? 0 : errno;
    if (cause)
        unlink(staged);
    ow_free(staged);
    *linked = !cause;
    if (cause && cause != EPERM && cause != EOPNOTSUPP && cause != ENOSYS)
        return ow_fail(error, "cannot write %s: %s", path, strerror(cause));
    return OW_OK;
}
