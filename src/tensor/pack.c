#include "tensor/pack.h"

#include "base/numbers.h"

void ow_cover_bounds(ow_pack_bounds *bounds, const ow_pack_bounds *other) {
    bounds->packs = OW_MAX(bounds->packs, other->packs);
    bounds->pack_rows = OW_MAX(bounds->pack_rows, other->pack_rows);
    bounds->pack_targets = OW_MAX(bounds->pack_targets, other->pack_targets);
    bounds->pack_keys = OW_MAX(bounds->pack_keys, other->pack_keys);
    bounds->rows = OW_MAX(bounds->rows, other->rows);
    bounds->targets = OW_MAX(bounds->targets, other->targets);
    bounds->segments = OW_MAX(bounds->segments, other->segments);
    bounds->context = OW_MAX(bounds->context, other->context);
    bounds->pack_repeats = OW_MAX(bounds->pack_repeats, other->pack_repeats);
    bounds->ancestors = OW_MAX(bounds->ancestors, other->ancestors);
    bounds->merge = OW_MAX(bounds->merge, other->merge);
    bounds->view_patches = OW_MAX(bounds->view_patches, other->view_patches);
    bounds->subsegments = OW_MAX(bounds->subsegments, other->subsegments);
}
