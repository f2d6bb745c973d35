#include "base/path.h"

#include "base/numbers.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>
#ifdef __linux__
#include <linux/magic.h>
#include <sys/vfs.h>
#endif

bool ow_path_exists(const char *path) {
    struct stat info;
    return stat(path, &info) == 0;
}

bool ow_path_is_folder(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

uint64_t ow_path_size(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 ? (uint64_t)info.st_size : 0;
}

bool ow_path_same(const char *first, const char *second) {
    struct stat a, b;
    return stat(first, &a) == 0 && stat(second, &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

bool ow_path_same_disk(const char *first, const char *second) {
    struct stat a, b;
    return stat(first, &a) == 0 && stat(second, &b) == 0 && a.st_dev == b.st_dev;
}

const char *ow_path_name(const char *path) {
    const char *separator = strrchr(path, '/');
    return separator ? separator + 1 : path;
}

char *ow_path_absolute(const char *path) {
    return realpath(path, NULL);
}

ow_status ow_folder_make(const char *path, ow_error *error) {
    char *partial = ow_format("%s/", path);
    if (!partial)
        return ow_out_of_memory(error);
    ow_status status = OW_OK;
    for (char *end = strchr(partial + 1, '/'); end && status == OW_OK; end = strchr(end + 1, '/')) {
        *end = '\0';
        int cause = mkdir(partial, 0777) == 0 ? 0 : errno;
        if (cause && !ow_path_is_folder(partial))
            status = ow_refuse(error, "cannot make the folder %s: %s", partial,
                               cause == EEXIST ? "a file has that name" : strerror(cause));
        *end = '/';
    }
    ow_free(partial);
    return status;
}

ow_status ow_folder_check(const char *path, uint64_t *free_bytes, ow_error *error) {
    char *nearest = ow_format("%s%s", path[0] == '/' ? "/" : "./", path);
    if (!nearest)
        return ow_out_of_memory(error);
    for (char *end; !ow_path_exists(nearest) && (end = strrchr(nearest, '/')) && end > nearest;)
        *end = '\0';
    const char *problem = !ow_path_is_folder(nearest)         ? "a file is in the way"
                          : access(nearest, W_OK | X_OK) != 0 ? strerror(errno)
                                                              : NULL;
    *free_bytes = ow_disk_free(nearest);
    ow_free(nearest);
    return problem ? ow_refuse(error, "cannot write in %s: %s", path, problem) : OW_OK;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

ow_status ow_folder_list(const char *path, ow_arena *arena, char ***names, size_t *count, ow_error *error) {
    DIR *folder = opendir(path);
    if (!folder)
        return ow_refuse(error, "cannot list %s: %s", path, strerror(errno));
    char **found = NULL;
    size_t capacity = 0;
    bool ok = true;
    *count = 0;
    for (const struct dirent *entry; ok && (entry = readdir(folder));) {
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
            continue;
        char *name = ow_arena_format(arena, "%s", entry->d_name);
        ok = name && OW_GROW(found, capacity, *count + 1) && found;
        if (ok)
            found[(*count)++] = name;
    }
    closedir(folder);
    *names = ok ? ow_arena_alloc(arena, *count, sizeof *found) : NULL;
    if (*names && found) {
        memcpy(*names, found, *count * sizeof *found);
        qsort(*names, *count, sizeof *found, compare_names);
    }
    ow_free(found);
    return *names ? OW_OK : ow_out_of_memory(error);
}

ow_status ow_folder_sync(const char *path, ow_error *error) {
    const int descriptor = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    const int cause = descriptor >= 0 && fsync(descriptor) == 0 ? 0 : errno;
    if (descriptor >= 0)
        close(descriptor);
    // Some file systems cannot sync a folder, and a folder may be writable without being readable.
    if (cause && cause != EINVAL && cause != ENOTSUP && cause != EACCES)
        return ow_fail(error, "cannot write in %s: %s", path, strerror(cause));
    return OW_OK;
}

ow_status ow_path_remove(const char *path, ow_error *error) {
    if (remove(path) != 0 && errno != ENOENT)
        return ow_fail(error, "cannot remove %s: %s", path, strerror(errno));
    return OW_OK;
}

uint64_t ow_disk_free(const char *path) {
    struct statvfs disk;
    return statvfs(path, &disk) == 0 ? (uint64_t)disk.f_bavail * disk.f_frsize : UINT64_MAX;
}

char *ow_user_cache_folder(void) {
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (cache && *cache)
        return ow_strdup(cache);
    return home && *home ? ow_format("%s/.cache", home) : NULL;
}

bool ow_folder_is_in_ram(const char *folder) {
#ifdef __linux__
    struct statfs disk;
    return statfs(folder, &disk) == 0 && (disk.f_type == TMPFS_MAGIC || disk.f_type == RAMFS_MAGIC);
#else
    (void)folder;
    return false;
#endif
}

ow_status ow_scratch_folder(const char *chosen, char **folder, ow_error *error) {
    *folder = NULL;
    if (chosen) {
        OW_TRY(ow_folder_make(chosen, error));
        *folder = ow_strdup(chosen);
        return *folder ? OW_OK : ow_out_of_memory(error);
    }
    char *cache = ow_user_cache_folder();
    char *candidates[] = {cache ? ow_format("%s/oneway", cache) : NULL,
                          ow_format("/var/tmp/oneway-%ld", (long)getuid()), ow_strdup(".")};
    ow_free(cache);
    for (size_t i = 0; i < OW_COUNT(candidates); i++) {
        char *path = candidates[i];
        if (!*folder && path && ow_folder_make(path, error) == OW_OK && access(path, W_OK) == 0 &&
            !ow_folder_is_in_ram(path))
            *folder = path;
        else
            ow_free(path);
    }
    return *folder ? OW_OK : ow_refuse(error, "found no folder on a disk for scratch files; name one with --scratch");
}
