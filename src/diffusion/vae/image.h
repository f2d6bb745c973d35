// An image between an autoencoder's steps. It lies in memory, or in a scratch file with a window of its lines in
// memory.
#pragma once

#include "os/file.h"

enum { OW_VAE_STRIP_LINES = 16 }; // that are worked on together, wherever the image lies

typedef struct {
    float *values; // [lines,width,channels], from `first_line` on
    int32_t width, height, channels;
    int32_t first_line;
    ow_file *file; // NULL if `values` has all the lines
    uint64_t offset;
} ow_vae_image;

static inline size_t ow_vae_line_bytes(const ow_vae_image *image) {
    return (size_t)image->width * (size_t)image->channels * sizeof(float);
}

static inline float *ow_vae_pixel(const ow_vae_image *image, int64_t y, int64_t x) {
    return image->values + ((y - image->first_line) * image->width + x) * image->channels;
}

// Moves the window to begin at this line, for lines that will be overwritten.
static inline void ow_vae_move_window(ow_vae_image *image, int32_t first) {
    image->first_line = image->file ? first : 0;
}

// Moves it there, and reads the lines up to `end`.
static inline ow_status ow_vae_load_lines(ow_vae_image *image, int32_t first, int32_t end, ow_error *error) {
    const size_t line = ow_vae_line_bytes(image);
    ow_vae_move_window(image, first);
    return image->file ? ow_file_read(image->file, image->offset + (uint64_t)first * line, image->values,
                                      (size_t)(end - first) * line, error)
                       : OW_OK;
}

// Writes the window's lines up to `end`.
static inline ow_status ow_vae_save_lines(const ow_vae_image *image, int32_t end, ow_error *error) {
    const size_t line = ow_vae_line_bytes(image);
    return image->file ? ow_file_write(image->file, image->offset + (uint64_t)image->first_line * line, image->values,
                                       (size_t)(end - image->first_line) * line, error)
                       : OW_OK;
}
