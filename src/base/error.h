// Failing with a message. A function that can fail returns ow_status and takes `ow_error *error` last.
#pragma once

#include "oneway.h"

#include <stdarg.h>

#define OW_PRINTF(format_index, first_index) __attribute__((format(printf, format_index, first_index)))

#define OW_TRY(call)               \
    do {                           \
        ow_status tried_ = (call); \
        if (tried_ != OW_OK)       \
            return tried_;         \
    } while (0)

// Each writes the message and has the status as its value. They are macros so that static analysis sees that value.
#define ow_refuse(error, ...) (ow_error_set(error, __VA_ARGS__), OW_REFUSED)
#define ow_fail(error, ...) (ow_error_set(error, __VA_ARGS__), OW_FAILED)
#define ow_out_of_memory(error) ow_fail(error, "out of memory")

void ow_error_set(ow_error *error, const char *format, ...) OW_PRINTF(2, 3);
// Puts context, such as "data.jsonl:7: ", before the message.
void ow_error_prefix(ow_error *error, const char *format, ...) OW_PRINTF(2, 3);
// For a reader that goes on after a problem: refuses as "path: problem", unless `status` holds an earlier one.
void ow_refuse_once(ow_status *status, ow_error *error, const char *path, const char *format, va_list arguments)
    OW_PRINTF(4, 0);
