// PNG through libpng, which reports errors by a long jump.
#include "format/image/codec.h"

#include "base/memory.h"
#include "base/numbers.h"

#include <png.h>
#include <stdio.h>
#include <string.h>

enum { WORK_BYTES_PER_COLUMN = 32 };

typedef struct {
    png_structp png;
    png_infop info;
    const uint8_t *next, *end; // of the file that is read
    ow_text *bytes;            // the file that is written
    uint8_t *row;
    bool no_memory;
    char message[128];
} codec;

static void give_up(png_structp png, png_const_charp message) {
    codec *self = png_get_error_ptr(png);
    snprintf(self->message, sizeof self->message, "%s", message);
    png_longjmp(png, 1);
}

static void ignore_warning(png_structp png, png_const_charp message) {
    (void)png, (void)message;
}

static png_voidp allocate(png_structp png, png_alloc_size_t bytes) {
    void *memory = ow_alloc(bytes, 1);
    ((codec *)png_get_mem_ptr(png))->no_memory |= !memory;
    return memory;
}

static void release(png_structp png, png_voidp memory) {
    (void)png;
    ow_free(memory);
}

// ---- Reading ----

static void take_bytes(png_structp png, png_bytep to, size_t count) {
    codec *self = png_get_io_ptr(png);
    if (count > (size_t)(self->end - self->next))
        png_error(png, "it ends early");
    memcpy(to, self->next, count);
    self->next += count;
}

// EXIF may follow the pixels, where libpng finds it only by decoding them.
static void scan_chunks(const uint8_t *file, size_t size, ow_stored_image *stored) {
    enum { SIGNATURE = 8, FRAMING = 12 };
    for (size_t at = SIGNATURE, length; at + FRAMING <= size; at += FRAMING + length) {
        length = ow_read_unsigned(file + at, 4, true);
        if (length > size - at - FRAMING)
            return;
        stored->animated |= memcmp(file + at + 4, "acTL", 4) == 0;
        if (memcmp(file + at + 4, "eXIf", 4) == 0)
            stored->orientation = ow_exif_orientation(file + at + 8, length);
    }
}

static void read_rows(codec *self, const ow_stored_image *stored, uint8_t *pixels) {
    const size_t row_bytes = (size_t)stored->width * (size_t)stored->channels;
    png_set_expand(self->png);
    png_set_scale_16(self->png);
    png_set_gray_to_rgb(self->png);
    const int passes = png_set_interlace_handling(self->png);
    png_read_update_info(self->png, self->info);
    if (png_get_rowbytes(self->png, self->info) != row_bytes)
        png_error(self->png, "its rows have an unknown layout");
    for (int pass = 0; pass < passes; pass++)
        for (size_t y = 0; y < stored->height; y++)
            png_read_row(self->png, pixels + y * row_bytes, NULL);
}

static bool decode(codec *self, ow_stored_image *stored, uint8_t *pixels) {
    if (setjmp(png_jmpbuf(self->png)))
        return false;
    png_set_read_fn(self->png, self, take_bytes);
    png_set_user_limits(self->png, PNG_UINT_31_MAX, PNG_UINT_31_MAX); // ours are checked before decoding
    // Texts may unpack to any size. A profile says its size first.
    png_set_keep_unknown_chunks(self->png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_set_keep_unknown_chunks(self->png, PNG_HANDLE_CHUNK_AS_DEFAULT, (png_const_bytep) "iCCP", 1);
    png_read_info(self->png, self->info);
    const bool alpha = (png_get_color_type(self->png, self->info) & PNG_COLOR_MASK_ALPHA) ||
                       png_get_valid(self->png, self->info, PNG_INFO_tRNS);
    *stored = (ow_stored_image){png_get_image_width(self->png, self->info), png_get_image_height(self->png, self->info),
                                alpha ? 4 : 3};
    stored->work_bytes = OW_MIB + (uint64_t)stored->width * WORK_BYTES_PER_COLUMN;
    stored->grey = !(png_get_color_type(self->png, self->info) & PNG_COLOR_MASK_COLOR);
    png_charp name;
    png_bytep profile;
    png_uint_32 length;
    if (png_get_iCCP(self->png, self->info, &name, &(int){0}, &profile, &length))
        ow_text_append(&stored->profile, (const char *)profile, length);
    if (pixels)
        read_rows(self, stored, pixels);
    return true;
}

ow_status ow_read_png(const uint8_t *file, size_t size, ow_stored_image *stored, uint8_t *pixels, ow_error *error) {
    codec self = {.next = file, .end = file + size};
    self.png =
        png_create_read_struct_2(PNG_LIBPNG_VER_STRING, &self, give_up, ignore_warning, &self, allocate, release);
    self.info = png_create_info_struct(self.png);
    const bool done = self.info && decode(&self, stored, pixels);
    png_destroy_read_struct(&self.png, &self.info, NULL);
    if (!done || self.no_memory) // libpng drops a profile for which it has no memory
        return self.no_memory ? ow_out_of_memory(error) : ow_refuse(error, OW_DAMAGED_IMAGE, "PNG", self.message);
    scan_chunks(file, size, stored);
    return OW_OK;
}

// ---- Writing ----

static void append_bytes(png_structp png, png_bytep bytes, size_t count) {
    ow_text_append(((codec *)png_get_io_ptr(png))->bytes, (const char *)bytes, count);
}

static void flush_nothing(png_structp png) {
    (void)png;
}

static bool encode(codec *self, const float *rgb, size_t width, size_t height) {
    if (setjmp(png_jmpbuf(self->png)))
        return false;
    png_set_write_fn(self->png, self, append_bytes, flush_nothing);
    png_set_IHDR(self->png, self->info, (png_uint_32)width, (png_uint_32)height, 8, PNG_COLOR_TYPE_RGB,
                 PNG_INTERLACE_NONE, PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    png_write_info(self->png, self->info);
    for (size_t y = 0; y < height; y++) {
        ow_floats_to_bytes(rgb + y * width * 3, width * 3, self->row);
        png_write_row(self->png, self->row);
    }
    png_write_end(self->png, NULL);
    return true;
}

ow_status ow_image_encode_png(const float *rgb, int32_t width, int32_t height, ow_text *bytes, ow_error *error) {
    codec self = {.bytes = bytes, .row = ow_alloc((size_t)width, 3)};
    self.png =
        png_create_write_struct_2(PNG_LIBPNG_VER_STRING, &self, give_up, ignore_warning, &self, allocate, release);
    self.info = png_create_info_struct(self.png);
    self.no_memory |= !self.row;
    const bool done = self.row && self.info && encode(&self, rgb, (size_t)width, (size_t)height);
    png_destroy_write_struct(&self.png, &self.info);
    ow_free(self.row);
    if (bytes->failed || (!done && self.no_memory))
        return ow_out_of_memory(error);
    return done ? OW_OK : ow_fail(error, "cannot make a PNG file: %s", self.message);
}
