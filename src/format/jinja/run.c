#include "format/jinja/run.h"

#include <stdarg.h>
#include <stdio.h>

ow_status ow_jinja_guard(jinja_run *run, void (*body)(void *context), void *context) {
    if (setjmp(run->escape) != 0)
        return run->status;
    body(context);
    return OW_OK;
}

void ow_jinja_refuse(jinja_run *run, const char *format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(run->error->message, sizeof run->error->message, format, values);
    va_end(values);
    ow_error_prefix(run->error, "%s:%d: in the chat template: ", run->name, run->line);
    run->status = OW_REFUSED;
    longjmp(run->escape, 1);
}

void ow_jinja_out_of_memory(jinja_run *run) {
    run->status = ow_out_of_memory(run->error);
    longjmp(run->escape, 1);
}

void *ow_jinja_alloc(jinja_run *run, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > JINJA_MAX_MEMORY ||
        run->arena.used + bytes > JINJA_MAX_MEMORY)
        ow_jinja_refuse(run, "it needs more than %d MiB of memory", JINJA_MAX_MEMORY >> 20);
    void *memory = ow_arena_alloc(&run->arena, bytes, 1);
    if (!memory)
        ow_jinja_out_of_memory(run);
    return memory;
}

static _Noreturn void refuse_long_output(jinja_run *run) {
    ow_jinja_refuse(run, "it makes more than %d MiB of text", JINJA_MAX_OUTPUT >> 20);
}

void ow_jinja_write(jinja_run *run, const char *bytes, size_t length) {
    if (run->output->length + length > JINJA_MAX_OUTPUT)
        refuse_long_output(run);
    jinja_spend_bytes(run, length);
    ow_text_append(run->output, bytes, length);
    if (run->output->failed)
        ow_jinja_out_of_memory(run);
}

void ow_jinja_write_repeated(jinja_run *run, const char *bytes, size_t length, int64_t count) {
    if (length == 0)
        return;
    if (count > (int64_t)(JINJA_MAX_OUTPUT / length))
        refuse_long_output(run);
    for (int64_t i = 0; i < count; i++)
        ow_jinja_write(run, bytes, length);
}
