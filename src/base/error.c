#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void ow_error_set(ow_error *error, const char *format, ...) {
    ow_error fresh; // the arguments may point into the old message
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fresh.message, sizeof fresh.message, format, arguments);
    va_end(arguments);
    *error = fresh;
}

void ow_error_prefix(ow_error *error, const char *format, ...) {
    char prefix[sizeof error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(prefix, sizeof prefix, format, arguments);
    va_end(arguments);
    ow_error_set(error, "%s%s", prefix, error->message);
}
