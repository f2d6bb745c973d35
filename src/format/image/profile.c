// From a file's own colours to sRGB, through LittleCMS.
#include "format/image/codec.h"

#include "base/numbers.h"

#include <lcms2.h>
#include <stdlib.h>

enum { PROBE_LEVELS = 6, PROBES = PROBE_LEVELS * PROBE_LEVELS * PROBE_LEVELS };

static void close_profile(cmsHPROFILE *profile) {
    if (*profile)
        cmsCloseProfile(*profile);
}

static void delete_transform(cmsHTRANSFORM *transform) {
    if (*transform)
        cmsDeleteTransform(*transform);
}

// With sRGB's curve, as Display P3 has.
static cmsHPROFILE profile_of_primaries(const float xy[8], cmsHPROFILE srgb) {
    cmsToneCurve *curve = cmsReadTag(srgb, cmsSigRedTRCTag), *const curves[] = {curve, curve, curve};
    const cmsCIExyYTRIPLE primaries = {{xy[0], xy[1], 1}, {xy[2], xy[3], 1}, {xy[4], xy[5], 1}};
    return curve ? cmsCreateRGBProfile(&(cmsCIExyY){xy[6], xy[7], 1}, &primaries, curves) : NULL;
}

// Most files with a profile have one of sRGB's many, and are to give the numbers of a file without.
static bool changes_colours(cmsHTRANSFORM transform, int channels) {
    uint8_t before[PROBES * 4] = {0}, after[PROBES * 4] = {0};
    for (int i = 0; i < PROBES; i++)
        for (int c = 0, rest = i; c < 3; c++, rest /= PROBE_LEVELS)
            before[i * channels + c] = (uint8_t)(rest % PROBE_LEVELS * 255 / (PROBE_LEVELS - 1));
    cmsDoTransform(transform, before, after, PROBES);
    for (int i = 0; i < PROBES * channels; i++)
        if (abs(before[i] - after[i]) > 1)
            return true;
    return false;
}

static void convert_greys(cmsHTRANSFORM transform, size_t count, int channels, uint8_t *pixels) {
    uint8_t levels[256], table[256][3];
    for (int i = 0; i < 256; i++)
        levels[i] = (uint8_t)i;
    cmsDoTransform(transform, levels, table, 256);
    for (uint8_t *pixel = pixels; count-- > 0; pixel += channels)
        pixel[0] = pixel[1] = pixel[2] = table[pixel[0]][1];
}

// 0 for a profile of another kind than the pixels, which editors leave behind and viewers ignore.
static cmsUInt32Number input_format(const ow_stored_image *stored, cmsColorSpaceSignature space) {
    if (stored->inks)
        return space == cmsSigCmykData ? TYPE_CMYK_8_REV : 0;
    if (space == cmsSigGrayData)
        return stored->grey ? TYPE_GRAY_8 : 0;
    return space != cmsSigRgbData ? 0 : stored->channels == 4 ? TYPE_RGBA_8 : TYPE_RGB_8;
}

ow_status ow_convert_to_srgb(const ow_stored_image *stored, uint8_t *pixels, bool *converted, ow_error *error) {
    const ow_text *icc = &stored->profile;
    *converted = false;
    if (!ow_has_own_colours(stored))
        return OW_OK;
    OW_SCOPED(close_profile) cmsHPROFILE srgb = cmsCreate_sRGBProfile();
    if (!srgb)
        return ow_out_of_memory(error);
    OW_SCOPED(close_profile)
    cmsHPROFILE own = icc->length > 0 ? cmsOpenProfileFromMem(icc->data, (cmsUInt32Number)icc->length)
                                      : profile_of_primaries(stored->primaries, srgb);
    const cmsUInt32Number from = own ? input_format(stored, cmsGetColorSpace(own)) : 0,
                          to = stored->channels == 4 && from != TYPE_GRAY_8 ? TYPE_RGBA_8 : TYPE_RGB_8;
    if (own && !from)
        return OW_OK;
    OW_SCOPED(delete_transform)
    cmsHTRANSFORM transform = own ? cmsCreateTransform(own, from, srgb, to, INTENT_PERCEPTUAL, 0) : NULL;
    if (!transform)
        return ow_refuse(error, "its colour profile is damaged; save it as sRGB and replace it, or remove it");
    const size_t count = (size_t)stored->width * stored->height;
    *converted = stored->inks || from == TYPE_GRAY_8 || changes_colours(transform, stored->channels);
    if (from == TYPE_GRAY_8)
        convert_greys(transform, count, stored->channels, pixels);
    else if (*converted)
        cmsDoTransform(transform, pixels, pixels, (cmsUInt32Number)count); // it leaves a fourth byte alone
    return OW_OK;
}
