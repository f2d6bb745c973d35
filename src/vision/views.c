#include "vision/views.h"

ow_image_layout ow_layout_of(const ow_vision *vision, const ow_record_image *image) {
    ow_image_layout layout;
    ow_error ignored;
    ow_vision_lay_out(vision, image->facts.width, image->facts.height, &layout, &ignored);
    return layout;
}

ow_image_bounds ow_bounds_of_images(const ow_vision *vision, const ow_record_images *images) {
    ow_image_bounds most = {1};
    for (size_t i = 0; i < images->count; i++) {
        const ow_record_image *image = &images->items[i];
        if (!image->is_used)
            continue;
        const ow_image_layout layout = ow_layout_of(vision, image);
        const uint64_t beside = OW_MAX(2 * image->bytes, ow_vision_resize_bytes(vision, &layout, image->facts.height));
        most.view_tokens = OW_MAX(most.view_tokens, layout.tokens);
        most.pixel_bytes = OW_MAX(most.pixel_bytes, (size_t)layout.views * ow_view_bytes(&layout));
        most.decoding_bytes = OW_MAX(most.decoding_bytes, image->facts.memory + beside);
    }
    return most;
}

bool ow_view_reader_init(ow_view_reader *reader, const ow_graph *graph, const ow_id *inputs, ow_image_bounds bounds,
                         int64_t tokens, ow_arena *arena) {
    bool whole = true;
    for (int i = 0; i < OW_MAX_TOWER_INPUTS; i++) {
        reader->widths[i] = ow_cols_of(graph, inputs[i]);
        reader->inputs[i] =
            ow_arena_alloc(arena, (size_t)(tokens * reader->vision->merge * reader->widths[i]) + 1, sizeof(float));
        whole &= reader->inputs[i] != NULL;
    }
    reader->order = ow_arena_alloc(arena, (size_t)bounds.view_tokens, sizeof *reader->order);
    reader->window_sizes = ow_arena_alloc(arena, (size_t)bounds.view_tokens, sizeof *reader->window_sizes);
    reader->pixels = ow_arena_alloc(arena, bounds.pixel_bytes + 1, 1);
    return whole && reader->order && reader->window_sizes && reader->pixels;
}

bool ow_patch_packs_init(ow_patch_packs *packs, int32_t merge, int64_t tokens, ow_arena *arena) {
    const size_t count = (size_t)tokens + 1, patches = count * (size_t)merge;
    int32_t *columns = ow_arena_alloc(arena, 3 * patches, sizeof *columns);
    ow_segment *segments = ow_arena_alloc(arena, 2 * count, sizeof *segments);
    ow_target *targets = ow_arena_alloc(arena, count, sizeof *targets);
    if (!columns || !segments || !targets)
        return false;
    *packs = (ow_patch_packs){columns, columns + patches, columns + 2 * patches, segments, segments + count, targets};
    packs->merge = merge;
    return true;
}

ow_pack ow_begin_patch_pack(const ow_patch_packs *packs) {
    const int64_t first = (int64_t)packs->tokens * packs->merge;
    return (ow_pack){.tokens = packs->ids + first,
                     .positions = packs->positions + first,
                     .records = packs->records + first,
                     .segments = packs->segments + packs->segment_count,
                     .targets = packs->targets + packs->tokens};
}

static ow_status resize(ow_view_reader *reader, const ow_record_image *image, const ow_image_layout *layout,
                        ow_error *error) {
    ow_image decoded;
    reader->resized = NULL;
    ow_status status = ow_record_image_decode(reader->images, image, &decoded, error);
    if (status == OW_OK)
        status = ow_vision_resize(reader->vision, layout, &decoded, reader->pixels, error);
    ow_free(decoded.memory);
    reader->resized = status == OW_OK ? image : NULL;
    return status;
}

static ow_segment segment_of(int32_t first, int32_t rows, int32_t record) {
    return (ow_segment){first, rows, first, rows, .parent = -1, .record = record};
}

// To dropout, a view is a record, and is known by its first id.
ow_status ow_add_view(ow_view_reader *reader, const ow_record_image *image, int32_t view, ow_patch_packs *packs,
                      ow_pack *pack, ow_error *error) {
    const ow_image_layout layout = ow_layout_of(reader->vision, image);
    const int32_t patches = layout.tokens * packs->merge, record = image->first_id + view * layout.tokens;
    const int64_t first = (int64_t)packs->tokens * packs->merge;
    if (reader->resized != image)
        OW_TRY(resize(reader, image, &layout, error));
    ow_tower_view filled = {.ids = packs->ids + first, packs->positions + first, reader->order, reader->window_sizes};
    for (int i = 0; i < OW_MAX_TOWER_INPUTS; i++)
        filled.inputs[i] = reader->inputs[i] + (int64_t)reader->tokens * packs->merge * reader->widths[i];
    ow_vision_fill(reader->vision, &layout, reader->pixels + (size_t)view * ow_view_bytes(&layout), reader->widths,
                   &filled);
    for (int32_t patch = 0; patch < patches; patch++)
        packs->records[first + patch] = record;
    for (int32_t token = 0; token < layout.tokens; token++)
        packs->targets[packs->tokens++] = (ow_target){pack->target_count + filled.order[token], 0, record};
    if (filled.window_count > 0 && !pack->subsegments)
        pack->subsegments = packs->windows + packs->window_count;
    for (int32_t i = 0, row = pack->rows; i < filled.window_count; row += filled.window_sizes[i++])
        packs->windows[packs->window_count++] = segment_of(row, filled.window_sizes[i], record);
    packs->segments[packs->segment_count++] = segment_of(pack->rows, patches, record);
    reader->tokens += layout.tokens;
    pack->rows += patches;
    pack->segment_count++;
    pack->subsegment_count += filled.window_count;
    pack->target_count += layout.tokens;
    return OW_OK;
}
