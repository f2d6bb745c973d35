// HEIC and AVIF through libheif. It is loaded only for such a file, since its codecs are large and under licences of
// their own. It turns an image upright itself.
#include "format/image/codec.h"

#include "base/numbers.h"
#include "os/library.h"

#include <string.h>

// The parts of its stable interface that we use, so that building needs no header of its.
enum { UNSUPPORTED_FEATURE = 4, NO_MEMORY = 6, PLUGIN_FAILED = 11, SECURITY_LIMIT = 1000 };
enum { COLOUR_SPACE_RGB = 1, CHROMA_RGB = 10, CHROMA_RGBA = 11, CHANNEL_INTERLEAVED = 10 };

typedef struct {
    int code, subcode;
    const char *message;
} heif_error;

// Colours by the code points of ITU-T H.273.
typedef struct {
    uint8_t version;
    int primaries, transfer, matrix;
    uint8_t full_range;
    float xy[8];
} heif_nclx;

enum { PRIMARIES_UNSPECIFIED = 2, TRANSFER_PQ = 16, TRANSFER_HLG = 18 };

#define HEIF_FUNCTIONS(X)                                                                                     \
    X(heif_error, init, void *parameters)                                                                     \
    X(void *, context_alloc, void)                                                                            \
    X(void, context_free, void *context)                                                                      \
    X(void, context_set_max_decoding_threads, void *context, int threads)                                     \
    X(heif_error, context_read_from_memory_without_copy, void *context, const void *, size_t, const void *)   \
    X(heif_error, context_get_primary_image_handle, void *context, void **handle)                             \
    X(void, image_handle_release, const void *handle)                                                         \
    X(int, image_handle_get_width, const void *handle)                                                        \
    X(int, image_handle_get_height, const void *handle)                                                       \
    X(int, image_handle_has_alpha_channel, const void *handle)                                                \
    X(size_t, image_handle_get_raw_color_profile_size, const void *handle)                                    \
    X(heif_error, image_handle_get_raw_color_profile, const void *handle, void *profile)                      \
    X(heif_error, image_handle_get_nclx_color_profile, const void *handle, heif_nclx **nclx)                  \
    X(void, nclx_color_profile_free, heif_nclx *nclx)                                                         \
    X(heif_error, decode_image, const void *handle, void **image, int space, int chroma, const void *options) \
    X(int, image_get_width, const void *image, int channel)                                                   \
    X(int, image_get_height, const void *image, int channel)                                                  \
    X(const uint8_t *, image_get_plane_readonly, const void *image, int channel, int *stride)                 \
    X(void, image_release, const void *image)

// A codec's frames of up to 16 bits, and the steps from those to RGB, are held whole. The rest is the libraries' code,
// and a stack for each thread that a codec starts.
enum { WORK_BYTES_PER_PIXEL = 24, WORK_MIB = 32 };

typedef struct {
#define MEMBER(result, name, ...) result (*name)(__VA_ARGS__); // NOLINT(bugprone-macro-parentheses)
    HEIF_FUNCTIONS(MEMBER)
#undef MEMBER
    void *context, *handle, *image;
} heif;

static ow_status load_library(heif *self, ow_error *error) {
#define SYMBOL(result, name, ...) {"heif_" #name, (void *)&self->name},
    const ow_symbol symbols[] = {HEIF_FUNCTIONS(SYMBOL)};
#undef SYMBOL
    static const char *const files[] = {OW_POSIX_OR_WINDOWS("libheif.so.1", "heif.dll"),
                                        OW_POSIX_OR_WINDOWS("libheif.1.dylib", "libheif.dll")};
    ow_error cause, later;
    for (size_t i = 0; i < OW_COUNT(files); i++)
        if (ow_library_load(files[i], symbols, OW_COUNT(symbols), i ? &later : &cause) == OW_OK)
            return OW_OK;
    return ow_refuse(error, "reading HEIC and AVIF needs libheif 1.13 or later (%s); %s, or convert the image to JPEG",
                     cause.message,
                     OW_POSIX_OR_WINDOWS("install it, as with `apt-get install libheif1`",
                                         "put heif.dll and the libraries that it needs beside oneway.exe"));
}

static void close_heif(heif *self) {
    if (self->image)
        self->image_release(self->image);
    if (self->handle)
        self->image_handle_release(self->handle);
    if (self->context)
        self->context_free(self->context);
}

static ow_status check(heif_error outcome, ow_error *error) {
    if (outcome.code == 0)
        return OW_OK;
    if (outcome.code == NO_MEMORY && outcome.subcode != SECURITY_LIMIT)
        return ow_out_of_memory(error);
    if (outcome.code == UNSUPPORTED_FEATURE || outcome.code == PLUGIN_FAILED)
        return ow_refuse(error,
                         "libheif cannot decode it (%s); install its plugins for libde265 and dav1d, or convert the "
                         "image to JPEG",
                         outcome.message);
    return ow_refuse(error, OW_DAMAGED_IMAGE, "HEIC or AVIF", outcome.message);
}

static ow_status read_colours(const heif *self, ow_stored_image *stored, ow_error *error) {
    const size_t size = self->image_handle_get_raw_color_profile_size(self->handle);
    char *profile = size > 0 ? ow_text_extend(&stored->profile, size) : NULL;
    if (profile)
        OW_TRY(check(self->image_handle_get_raw_color_profile(self->handle, profile), error));
    heif_nclx *nclx = NULL;
    if (self->image_handle_get_nclx_color_profile(self->handle, &nclx).code != 0)
        return OW_OK;
    const bool is_hdr = nclx->transfer == TRANSFER_PQ || nclx->transfer == TRANSFER_HLG;
    if (nclx->primaries > PRIMARIES_UNSPECIFIED)
        memcpy(stored->primaries, nclx->xy, sizeof nclx->xy);
    self->nclx_color_profile_free(nclx);
    return is_hdr ? ow_refuse(error, "it is an HDR image, which would look washed out; export it as SDR") : OW_OK;
}

static ow_status decode(heif *self, const ow_stored_image *stored, uint8_t *pixels, ow_error *error) {
    const int chroma = stored->channels == 4 ? CHROMA_RGBA : CHROMA_RGB;
    OW_TRY(check(self->decode_image(self->handle, &self->image, COLOUR_SPACE_RGB, chroma, NULL), error));
    int stride;
    const uint8_t *plane = self->image_get_plane_readonly(self->image, CHANNEL_INTERLEAVED, &stride);
    if (!plane || self->image_get_width(self->image, CHANNEL_INTERLEAVED) != (int)stored->width ||
        self->image_get_height(self->image, CHANNEL_INTERLEAVED) != (int)stored->height)
        return ow_refuse(error, OW_DAMAGED_IMAGE, "HEIC or AVIF", "its pixels are not of the size that it names");
    const size_t row_bytes = (size_t)stored->width * (size_t)stored->channels;
    for (size_t y = 0; y < stored->height; y++)
        memcpy(pixels + y * row_bytes, plane + y * (size_t)stride, row_bytes);
    return OW_OK;
}

ow_status ow_read_heif(const uint8_t *file, size_t size, ow_stored_image *stored, uint8_t *pixels, ow_error *error) {
    OW_SCOPED(close_heif) heif self = {0};
    OW_TRY(load_library(&self, error));
    self.init(NULL); // a plugin that does not load matters only if this file needs it
    self.context = self.context_alloc();
    if (!self.context)
        return ow_out_of_memory(error);
    self.context_set_max_decoding_threads(self.context, 0);
    OW_TRY(check(self.context_read_from_memory_without_copy(self.context, file, size, NULL), error));
    OW_TRY(check(self.context_get_primary_image_handle(self.context, &self.handle), error));
    *stored = (ow_stored_image){(uint32_t)self.image_handle_get_width(self.handle),
                                (uint32_t)self.image_handle_get_height(self.handle),
                                self.image_handle_has_alpha_channel(self.handle) ? 4 : 3};
    if (stored->width == 0 || stored->height == 0)
        return ow_refuse(error, OW_DAMAGED_IMAGE, "HEIC or AVIF", "it has no size");
    stored->work_bytes = WORK_MIB * OW_MIB + size + (uint64_t)stored->width * stored->height * WORK_BYTES_PER_PIXEL;
    OW_TRY(read_colours(&self, stored, error));
    return pixels ? decode(&self, stored, pixels, error) : OW_OK;
}
