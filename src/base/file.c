#include "base/file.h"

#include "base/file_internal.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

ow_label ow_descriptor_path(int descriptor) {
    ow_label path;
    snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", descriptor);
    return path;
}

// Unlike a fingerprint, this outlasts a change of the file's permissions or links.
static uint64_t last_write(const struct stat *info) {
#ifdef __APPLE__
    const struct timespec written = info->st_mtimespec;
#else
    const struct timespec written = info->st_mtim;
#endif
    const uint64_t key = ow_mix(info->st_ino, (uint64_t)info->st_size);
    return ow_mix(ow_mix(key, (uint64_t)written.tv_sec), (uint64_t)written.tv_nsec);
}

ow_status ow_file_wrap(int descriptor, char *path, bool writable, ow_file **file, ow_error *error) {
    *file = path ? ow_alloc(1, sizeof **file) : NULL;
    if (!*file) {
        if (descriptor >= 0)
            close(descriptor);
        ow_free(path);
        return ow_out_of_memory(error);
    }
    **file = (ow_file){.descriptor = descriptor, .direct = -1, .writable = writable, .path = path};
    return OW_OK;
}

ow_status ow_file_open(const char *path, ow_file **file, ow_error *error) {
    *file = NULL;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return ow_refuse(error, "cannot read %s: %s", path, strerror(errno));
    struct stat info = {0};
    if (fstat(descriptor, &info) == 0 && S_ISDIR(info.st_mode)) {
        close(descriptor);
        return ow_refuse(error, "cannot read %s: it is a folder, not a file", path);
    }
    OW_TRY(ow_file_wrap(descriptor, ow_strdup(path), false, file, error));
    (*file)->as_opened = last_write(&info);
    return OW_OK;
}

ow_status ow_file_view(const char *path, ow_view view, ow_file **file, ow_error *error) {
    OW_TRY(ow_file_wrap(-1, ow_strdup(path), false, file, error));
    (*file)->view = view;
    return OW_OK;
}

ow_status ow_file_create(const char *path, bool keep, ow_file **file, ow_error *error) {
    *file = NULL;
    int descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC | (keep ? 0 : O_TRUNC), 0666);
    if (descriptor < 0)
        return ow_fail(error, "cannot write %s: %s", path, strerror(errno));
    OW_TRY(ow_file_wrap(descriptor, ow_strdup(path), true, file, error));
    (*file)->end = ow_file_size(*file);
    return OW_OK;
}

void ow_file_close(ow_file *file) {
    if (!file)
        return;
    if (file->descriptor >= 0)
        close(file->descriptor);
    if (file->direct >= 0)
        close(file->direct);
    if (file->staged_path)
        unlink(file->staged_path);
    ow_free(file->staged_path);
    ow_free(file->path);
    ow_free(file);
}

const char *ow_file_path(const ow_file *file) {
    return file->path;
}

uint64_t ow_file_size(const ow_file *file) {
    struct stat info;
    return fstat(file->descriptor, &info) == 0 ? (uint64_t)info.st_size : 0;
}

uint64_t ow_file_fingerprint(const ow_file *file) {
    struct stat info;
    if (fstat(file->descriptor, &info) != 0)
        return 0;
#ifdef __APPLE__
    struct timespec changed = info.st_ctimespec;
#else
    struct timespec changed = info.st_ctim; // unlike the modification time, `cp -p` and `touch` cannot set it back
#endif
    uint64_t key = ow_mix(info.st_ino, (uint64_t)info.st_size);
    return ow_mix(ow_mix(key, (uint64_t)changed.tv_sec), (uint64_t)changed.tv_nsec);
}

ow_status ow_file_check_unchanged(const ow_file *file, ow_error *error) {
    struct stat info;
    if (file->view.read)
        return OW_OK;
    if (stat(file->path, &info) != 0)
        return ow_fail(error, "%s has vanished (%s)", file->path, strerror(errno));
    return last_write(&info) == file->as_opened ? OW_OK : ow_fail(error, "%s was changed or replaced", file->path);
}

void ow_file_bypass_cache(ow_file *file) {
    if (file->bypass)
        return;
    file->bypass = true;
#ifdef __linux__
    posix_fadvise(file->descriptor, 0, 0, POSIX_FADV_RANDOM); // read-ahead would cache what is never dropped
    file->direct =
        open(ow_descriptor_path(file->descriptor).text, (file->writable ? O_RDWR : O_RDONLY) | O_DIRECT | O_CLOEXEC);
#elif defined(F_NOCACHE)
    fcntl(file->descriptor, F_NOCACHE, 1);
#endif
}

static void drop_pages(const ow_file *file, uint64_t offset, size_t bytes, bool written) {
#ifdef __linux__
    // The system drops only the clean pages that lie wholly inside the range, and may cache in units of up to 2 MiB.
    const uint64_t unit = 2 * OW_MIB, first = offset / unit * unit;
    if (written)
        sync_file_range(file->descriptor, (off_t)offset, (off_t)bytes,
                        SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER);
    posix_fadvise(file->descriptor, (off_t)first, (off_t)ow_round_up(offset - first + bytes, unit),
                  POSIX_FADV_DONTNEED);
#else
    (void)file, (void)offset, (void)bytes, (void)written;
#endif
}

// Moves up to `bytes`, and at least `needed`.
static ow_status transfer(ow_file *file, bool write, uint64_t offset, char *data, size_t bytes, size_t needed,
                          ow_error *error) {
    if (file->view.read)
        return file->view.read(file->view.context, offset, data, needed, error);
    bool direct = file->direct >= 0 && (offset | (uintptr_t)data | bytes) % OW_PAGE == 0;
    for (size_t done = 0; done < needed;) {
        int descriptor = direct ? file->direct : file->descriptor;
        size_t piece = OW_MIN(bytes - done, 32 * OW_MIB);
        off_t at = (off_t)(offset + done);
        ssize_t moved = write ? pwrite(descriptor, data + done, piece, at) : pread(descriptor, data + done, piece, at);
        if (moved < 0 && (errno == EINTR || (errno == EINVAL && direct))) {
            direct = direct && errno == EINTR;
            continue;
        }
        if (moved < 0)
            return ow_fail(error, "cannot %s %s: %s", write ? "write" : "read", file->path, strerror(errno));
        if (moved == 0)
            return ow_fail(error, "%s ends early, at byte %llu: was it changed during the run?", file->path,
                           (unsigned long long)at);
        if (file->bypass && !direct)
            drop_pages(file, offset + done, (size_t)moved, write);
        done += (size_t)moved;
    }
    return OW_OK;
}

ow_status ow_file_read(ow_file *file, uint64_t offset, void *data, size_t bytes, ow_error *error) {
    return transfer(file, false, offset, data, bytes, bytes, error);
}

ow_status ow_file_read_pages(ow_file *file, uint64_t offset, void *pages, size_t needed, ow_error *error) {
    return transfer(file, false, offset, pages, ow_round_up(needed, OW_PAGE), needed, error);
}

ow_status ow_file_write(ow_file *file, uint64_t offset, const void *data, size_t bytes, ow_error *error) {
    return transfer(file, true, offset, (char *)data, bytes, bytes, error);
}

ow_status ow_file_read_next(ow_file *file, void *data, size_t bytes, size_t *got, ow_error *error) {
    ssize_t moved;
    do
        moved = read(file->descriptor, data, bytes);
    while (moved < 0 && errno == EINTR);
    *got = moved < 0 ? 0 : (size_t)moved;
    return moved < 0 ? ow_fail(error, "cannot read %s: %s", file->path, strerror(errno)) : OW_OK;
}

ow_status ow_file_append(ow_file *file, const void *data, size_t bytes, ow_error *error) {
    OW_TRY(ow_file_write(file, file->end, data, bytes, error));
    file->end += bytes;
    return OW_OK;
}

ow_status ow_file_truncate(ow_file *file, uint64_t bytes, ow_error *error) {
    if (ftruncate(file->descriptor, (off_t)bytes) != 0)
        return ow_fail(error, "cannot write %s: %s", file->path, strerror(errno));
    file->end = bytes;
    return OW_OK;
}

ow_status ow_file_sync(ow_file *file, ow_error *error) {
    return fsync(file->descriptor) == 0 ? OW_OK : ow_fail(error, "cannot write %s: %s", file->path, strerror(errno));
}

ow_status ow_file_reserve(ow_file *file, uint64_t bytes, ow_error *error) {
    int failed = -1;
    errno = EOPNOTSUPP;
#ifdef __linux__
    failed = bytes > 0 ? fallocate(file->descriptor, 0, 0, (off_t)bytes) : 0;
#endif
    if (failed && errno == EOPNOTSUPP)
        failed = ftruncate(file->descriptor, (off_t)bytes);
    if (failed)
        return ow_fail(error, "no room for %s, which needs %s: %s", file->path, ow_size_label(bytes).text,
                       strerror(errno));
    return OW_OK;
}

static ow_status read_to_end(ow_file *file, size_t limit, char **data, size_t *size, ow_error *error) {
    uint64_t expected = ow_file_size(file);
    size_t capacity = 0, got = 1;
    while (got > 0) {
        if (expected > limit || *size > limit)
            return ow_refuse(error, "%s is over the limit of %s", file->path, ow_size_label(limit).text);
        if (!OW_GROW(*data, capacity, OW_MAX(expected, *size) + 2))
            return ow_out_of_memory(error);
        OW_TRY(ow_file_read_next(file, *data + *size, capacity - *size - 1, &got, error));
        *size += got;
    }
    (*data)[*size] = '\0';
    return OW_OK;
}

ow_status ow_read_whole_file(const char *path, size_t limit, char **data, size_t *size, ow_error *error) {
    ow_file *file;
    *data = NULL;
    *size = 0;
    OW_TRY(ow_file_open(path, &file, error));
    ow_status status = read_to_end(file, limit, data, size, error);
    ow_file_close(file);
    if (status != OW_OK) {
        ow_free(*data);
        *data = NULL;
    }
    return status;
}

ow_status ow_write_whole_file(const char *path, const void *data, size_t size, ow_error *error) {
    ow_file *file;
    OW_TRY(ow_file_stage(path, &file, error));
    ow_status status = ow_file_write(file, 0, data, size, error);
    if (status == OW_OK)
        status = ow_file_commit(file, error);
    ow_file_close(file);
    return status;
}
