// JPEG through libjpeg-turbo, which reports errors by a long jump.
#include "format/image/codec.h"

#include "base/memory.h"
#include "base/numbers.h"

#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <jpeglib.h>

#include <jerror.h>

enum { MOST_SCANS = 256, WORK_ROWS = 64 };

typedef struct {
    struct jpeg_error_mgr manager; // first, so that the library's pointer to it leads here
    jmp_buf back;
    bool needs_end; // a file of several scans may be cut between two, where only the missing end shows it
    char message[JMSG_LENGTH_MAX];
} trap;

static void give_up(j_common_ptr codec) {
    trap *self = (trap *)codec->err;
    self->manager.format_message(codec, self->message);
    longjmp(self->back, 1);
}

// After these warnings the library makes pixels up. The others are about quirks that cameras have.
static void judge_warning(j_common_ptr codec, int level) {
    const int code = codec->err->msg_code;
    if (level < 0 && (code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC ||
                      (code == JWRN_JPEG_EOF && ((trap *)codec->err)->needs_end)))
        give_up(codec);
}

// Each scan passes over the whole image, however short it is.
static void count_scans(j_common_ptr codec) {
    trap *self = (trap *)codec->err;
    if (((j_decompress_ptr)codec)->input_scan_number <= MOST_SCANS)
        return;
    snprintf(self->message, sizeof self->message, "over %d scans", MOST_SCANS);
    longjmp(self->back, 1);
}

static struct jpeg_error_mgr *set_trap(trap *self) {
    jpeg_std_error(&self->manager);
    self->manager.error_exit = give_up;
    self->manager.emit_message = judge_warning;
    return &self->manager;
}

// ---- Reading ----

typedef struct {
    trap trap;
    struct jpeg_decompress_struct codec;
    struct jpeg_progress_mgr progress;
} decoder;

// A file of several scans is held whole, as coefficients.
static uint64_t work_bytes(j_decompress_ptr codec, size_t file_size) {
    uint64_t bytes = OW_MIB + file_size + (uint64_t)codec->image_width * 4 * WORK_ROWS;
    for (int i = 0; jpeg_has_multiple_scans(codec) && i < codec->num_components; i++)
        bytes += sizeof(JBLOCK) * (codec->comp_info[i].width_in_blocks + (uint64_t)MAX_SAMP_FACTOR) *
                 (codec->comp_info[i].height_in_blocks + MAX_SAMP_FACTOR);
    return bytes;
}

static void read_profile(j_decompress_ptr codec, ow_text *profile) {
    JOCTET *bytes;
    unsigned length;
    if (!jpeg_read_icc_profile(codec, &bytes, &length))
        return;
    ow_text_append(profile, (const char *)bytes, length);
    free(bytes); // the library's malloc
}

static bool decode(decoder *self, const uint8_t *file, size_t size, ow_stored_image *stored, uint8_t *pixels) {
    j_decompress_ptr codec = &self->codec;
    codec->err = set_trap(&self->trap);
    self->trap.needs_end = true;
    if (setjmp(self->trap.back))
        return false;
    jpeg_create_decompress(codec);
    jpeg_mem_src(codec, file, size);
    jpeg_save_markers(codec, JPEG_APP0 + 1, 0xffff);
    jpeg_save_markers(codec, JPEG_APP0 + 2, 0xffff);
    jpeg_read_header(codec, TRUE);
    const bool inks = codec->num_components == 4;
    *stored = (ow_stored_image){codec->image_width,
                                codec->image_height,
                                inks ? 4 : 3,
                                .work_bytes = work_bytes(codec, size),
                                .grey = codec->num_components == 1,
                                .inks = inks};
    read_profile(codec, &stored->profile);
    for (jpeg_saved_marker_ptr marker = codec->marker_list; marker && !stored->orientation; marker = marker->next)
        stored->orientation = ow_exif_orientation(marker->data, marker->data_length);
    if (!pixels)
        return true;
    self->trap.needs_end = jpeg_has_multiple_scans(codec) || codec->arith_code;
    self->progress.progress_monitor = count_scans;
    codec->progress = &self->progress;
    codec->out_color_space = inks ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(codec);
    while (codec->output_scanline < codec->output_height) {
        JSAMPROW row = pixels + (size_t)codec->output_scanline * stored->width * (size_t)stored->channels;
        jpeg_read_scanlines(codec, &row, 1);
    }
    return true;
}

ow_status ow_read_jpeg(const uint8_t *file, size_t size, ow_stored_image *stored, uint8_t *pixels, ow_error *error) {
    decoder self = {0};
    const bool done = decode(&self, file, size, stored, pixels);
    jpeg_destroy_decompress(&self.codec);
    if (done)
        return OW_OK;
    const int code = self.trap.manager.msg_code;
    if (code == JERR_BAD_PRECISION || code == JERR_SOF_UNSUPPORTED || code == JERR_IMAGE_TOO_BIG)
        return ow_refuse(error, "this kind of JPEG is not read (%s); save it as an ordinary one", self.trap.message);
    return code == JERR_OUT_OF_MEMORY ? ow_out_of_memory(error)
                                      : ow_refuse(error, OW_DAMAGED_IMAGE, "JPEG", self.trap.message);
}

// ---- Writing ----

typedef struct {
    trap trap;
    struct jpeg_compress_struct codec;
    struct jpeg_destination_mgr destination;
    ow_text *bytes;
    uint8_t *row;
    JOCTET buffer[4096];
} encoder;

static void start_buffer(j_compress_ptr codec) {
    encoder *self = codec->client_data;
    self->destination.next_output_byte = self->buffer;
    self->destination.free_in_buffer = sizeof self->buffer;
}

static boolean append_buffer(j_compress_ptr codec) {
    encoder *self = codec->client_data;
    ow_text_append(self->bytes, (const char *)self->buffer, sizeof self->buffer);
    start_buffer(codec);
    return TRUE;
}

static void append_rest(j_compress_ptr codec) {
    encoder *self = codec->client_data;
    ow_text_append(self->bytes, (const char *)self->buffer, sizeof self->buffer - self->destination.free_in_buffer);
}

static bool encode(encoder *self, const float *rgb, int32_t width, int32_t height, int quality) {
    j_compress_ptr codec = &self->codec;
    codec->err = set_trap(&self->trap);
    if (setjmp(self->trap.back))
        return false;
    jpeg_create_compress(codec);
    self->destination = (struct jpeg_destination_mgr){NULL, 0, start_buffer, append_buffer, append_rest};
    codec->client_data = self;
    codec->dest = &self->destination;
    codec->image_width = (JDIMENSION)width;
    codec->image_height = (JDIMENSION)height;
    codec->input_components = 3;
    codec->in_color_space = JCS_RGB;
    jpeg_set_defaults(codec);
    jpeg_set_quality(codec, quality, TRUE);
    jpeg_start_compress(codec, TRUE);
    while (codec->next_scanline < codec->image_height) {
        ow_floats_to_bytes(rgb + (size_t)codec->next_scanline * (size_t)width * 3, (size_t)width * 3, self->row);
        jpeg_write_scanlines(codec, &self->row, 1);
    }
    jpeg_finish_compress(codec);
    return true;
}

ow_status ow_image_encode_jpeg(const float *rgb, int32_t width, int32_t height, int quality, ow_text *bytes,
                               ow_error *error) {
    encoder self = {.bytes = bytes, .row = ow_alloc((size_t)width, 3)};
    if (!self.row)
        return ow_out_of_memory(error);
    const bool done = encode(&self, rgb, width, height, quality);
    jpeg_destroy_compress(&self.codec);
    ow_free(self.row);
    if (!done)
        return ow_fail(error, "cannot make a JPEG file: %s", self.trap.message);
    return bytes->failed ? ow_out_of_memory(error) : OW_OK;
}
