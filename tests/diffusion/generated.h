// Generates a small image through the public interface, and reads it back.
#pragma once

#include "base/numbers.h"
#include "format/image.h"
#include "options/options.h"
#include "os/file.h"
#include "support/test.h"
#include "support/tiny_model.h"

#include <stdio.h>
#include <stdlib.h>

enum { SIDE = 16, VALUES = 3 * SIDE * SIDE };

typedef struct {
    uint8_t rgb[VALUES];
} picture;

static const char *usual_steps = "denoising-steps=1";

// `format` makes words for test_set_options. A failure's message is in test_error.
static inline OW_PRINTF(2, 3) ow_status try_to_generate(const char *prompt, const char *format, ...) {
    char words[4096];
    va_list values;
    va_start(values, format);
    vsnprintf(words, sizeof words, format, values);
    va_end(values);
    OW_SCOPED(ow_options_free_at) ow_options *options = ow_options_new(OW_GENERATE);
    test_set_options(options, "device=cpu threads=1 precision=f32 resolution=16 guidance=1 overwrite");
    test_set_options(options, usual_steps);
    assert_ok(ow_options_set(options, "prompt", prompt, &test_error));
    assert_ok(ow_options_set(options, "output", test_path("generated.png"), &test_error));
    assert_ok(ow_options_set(options, "scratch", test_path("scratch"), &test_error));
    test_set_options(options, words);
    return ow_run(options, &(ow_callbacks){sizeof(ow_callbacks)}, &test_error);
}

static inline picture read_generated(void) {
    char *file;
    size_t size;
    ow_image image;
    picture result;
    assert_ok(ow_read_whole_file(test_path("generated.png"), OW_MIB, &file, &size, &test_error));
    assert_ok(ow_image_decode(file, size, 0, &image, &test_error));
    assert_true(image.width == SIDE && image.height == SIDE);
    for (int i = 0; i < VALUES; i++)
        result.rgb[i] = image.origin[i / 3 / SIDE * image.down + i / 3 % SIDE * image.right + i % 3];
    ow_free(image.memory);
    ow_free(file);
    return result;
}

#define generate(...) (assert_ok(try_to_generate(__VA_ARGS__)), read_generated())
