// WebP through libwebp.
#include "format/image/codec.h"

#include "base/numbers.h"

#include <webp/decode.h>
#include <webp/demux.h>

// Lossless pixels, or a lossless alpha and its plane, are held whole.
enum { WORK_BYTES_PER_PIXEL = 6 };

// An animation's first frame may cover only a part of the canvas; the rest stays transparent.
static ow_status decode_first_frame(const WebPDemuxer *chunks, const ow_stored_image *stored, uint8_t *pixels,
                                    ow_error *error) {
    WebPDecoderConfig config;
    WebPIterator frame;
    if (!WebPInitDecoderConfig(&config) || !WebPDemuxGetFrame(chunks, 1, &frame))
        return ow_refuse(error, OW_DAMAGED_IMAGE, "WebP", "it has no frame");
    const size_t stride = (size_t)stored->width * 4,
                 first = (size_t)frame.y_offset * stride + (size_t)frame.x_offset * 4;
    config.output.colorspace = MODE_RGBA;
    config.output.is_external_memory = 1;
    config.output.u.RGBA = (WebPRGBABuffer){pixels + first, (int)stride, stride * stored->height - first};
    const VP8StatusCode code = WebPDecode(frame.fragment.bytes, frame.fragment.size, &config);
    WebPDemuxReleaseIterator(&frame);
    if (code == VP8_STATUS_OUT_OF_MEMORY)
        return ow_out_of_memory(error);
    return code == VP8_STATUS_OK ? OW_OK : ow_refuse(error, OW_DAMAGED_IMAGE, "WebP", "its pixels do not decode");
}

ow_status ow_read_webp(const uint8_t *file, size_t size, ow_stored_image *stored, uint8_t *pixels, ow_error *error) {
    WebPDemuxer *chunks = WebPDemux(&(WebPData){file, size});
    if (!chunks)
        return ow_refuse(error, OW_DAMAGED_IMAGE, "WebP", "its chunks do not add up");
    *stored =
        (ow_stored_image){WebPDemuxGetI(chunks, WEBP_FF_CANVAS_WIDTH), WebPDemuxGetI(chunks, WEBP_FF_CANVAS_HEIGHT), 4,
                          .animated = WebPDemuxGetI(chunks, WEBP_FF_FRAME_COUNT) > 1};
    stored->work_bytes = 4 * OW_MIB + (uint64_t)stored->width * stored->height * WORK_BYTES_PER_PIXEL;
    WebPChunkIterator exif;
    if (WebPDemuxGetChunk(chunks, "EXIF", 1, &exif))
        stored->orientation = ow_exif_orientation(exif.chunk.bytes, exif.chunk.size);
    WebPDemuxReleaseChunkIterator(&exif);
    WebPChunkIterator profile;
    if (WebPDemuxGetChunk(chunks, "ICCP", 1, &profile))
        ow_text_append(&stored->profile, (const char *)profile.chunk.bytes, profile.chunk.size);
    WebPDemuxReleaseChunkIterator(&profile);
    const ow_status status = pixels ? decode_first_frame(chunks, stored, pixels, error) : OW_OK;
    WebPDemuxDelete(chunks);
    return status;
}
