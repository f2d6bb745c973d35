#include "base/library.h"

#include <dlfcn.h>
#include <string.h>

ow_status ow_library_load(const char *file, const ow_symbol *symbols, size_t count, ow_error *error) {
    void *library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return ow_refuse(error, "%s", dlerror());
    for (size_t i = 0; i < count; i++) {
        void *address = dlsym(library, symbols[i].name);
        if (!address)
            return ow_refuse(error, "%s is too old: it has no %s", file, symbols[i].name);
        memcpy(symbols[i].pointer, &address, sizeof address);
    }
    return OW_OK;
}
