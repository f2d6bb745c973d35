#include "diffusion/batch.h"

#include "os/pages.h"

// Without memory, it only counts.
static void *carve(ow_image_batch *batch, size_t *at, int64_t count, size_t size) {
    char *part = batch->memory ? batch->memory + *at : NULL;
    *at += ow_round_up((size_t)count * size, 64);
    return part;
}

static size_t carve_all(ow_image_batch *batch, const ow_graph *graph, const ow_pack_bounds *bounds) {
    size_t at = 0;
    batch->packs = carve(batch, &at, bounds->packs, sizeof(ow_pack));
    batch->positions = carve(batch, &at, bounds->rows, sizeof(int32_t));
    batch->records = carve(batch, &at, bounds->rows, sizeof(int32_t));
    batch->segments = carve(batch, &at, bounds->segments, sizeof(ow_segment));
    batch->subsegments = carve(batch, &at, bounds->subsegments, sizeof(ow_segment));
    batch->targets = carve(batch, &at, bounds->targets, sizeof(ow_target));
    for (int i = 0; i < OW_MAX_INPUTS && graph->inputs[i]; i++) {
        const ow_value *input = &graph->values[graph->inputs[i]];
        batch->heights[i] = OW_MAX(input->rows, 1);
        batch->widths[i] = input->cols * batch->heights[i];
        batch->inputs[i] =
            carve(batch, &at, ow_rows_of(input, ow_cuts_of(bounds, 0, 0, 0).update) * input->cols, sizeof(float));
    }
    batch->latents = carve(batch, &at, bounds->targets * (batch->widths[OW_NOISY_PATCHES] + 1), sizeof(float));
    batch->emphases = carve(batch, &at, bounds->targets, sizeof(float));
    return at;
}

size_t ow_image_batch_bytes(const ow_graph *graph, const ow_pack_bounds *bounds) {
    return carve_all(&(ow_image_batch){0}, graph, bounds);
}

ow_status ow_image_batch_reserve(ow_image_batch *batch, const ow_pipeline *pipeline, const ow_graph *graph,
                                 const ow_pack_bounds *bounds, ow_error *error) {
    *batch = (ow_image_batch){pipeline};
    batch->bytes = ow_image_batch_bytes(graph, bounds);
    batch->memory = ow_pages_alloc(batch->bytes);
    carve_all(batch, graph, bounds);
    return batch->memory ? OW_OK : ow_out_of_memory(error);
}

void ow_image_batch_free(ow_image_batch *batch) {
    ow_pages_free(batch->memory, batch->bytes);
    *batch = (ow_image_batch){0};
}

void ow_image_batch_clear(ow_image_batch *batch) {
    batch->pack_count = 0;
    batch->used = (ow_row_counts){0};
}

void ow_image_batch_begin_pack(ow_image_batch *batch) {
    const ow_row_counts *used = &batch->used;
    batch->packs[batch->pack_count++] = (ow_pack){.tokens = batch->positions + used->tokens, // nothing reads them
                                                  .positions = batch->positions + used->tokens,
                                                  .records = batch->records + used->tokens,
                                                  .segments = batch->segments + used->segments,
                                                  .targets = batch->targets + used->targets};
    if (ow_has_subsegments(batch->pipeline))
        batch->packs[batch->pack_count - 1].subsegments = batch->subsegments + 2 * used->segments;
}

static float *input_row(const ow_image_batch *batch, int input, int64_t row) {
    return batch->inputs[input] + row * batch->widths[input];
}

static void describe_time(const ow_image_batch *batch, float level) {
    const int32_t cols = batch->widths[OW_TIME] / batch->heights[OW_TIME];
    float *stack = input_row(batch, OW_TIME, batch->used.segments);
    for (int64_t i = 0; i < batch->heights[OW_TIME]; i++)
        ow_time_features(batch->pipeline, i == 0 ? level : 0, cols, stack + i * cols);
}

// The caption's rows that only pad are zeros.
static void describe_context(const ow_image_batch *batch, ow_patch_grid grid, int32_t words) {
    const int64_t first = batch->used.context, height = batch->heights[OW_CONTEXT_KINDS];
    memset(input_row(batch, OW_CAPTION, first + words), 0,
           (size_t)(grid.context - words) * (size_t)batch->widths[OW_CAPTION] * sizeof(float));
    for (int32_t row = 0; height > 0 && row < grid.context; row++) {
        float *kinds = input_row(batch, OW_CONTEXT_KINDS, first + row);
        const int kind = row < words                         ? OW_WORD
                         : row < grid.context - grid.padding ? OW_CAPTION_PADDING
                                                             : OW_IMAGE_PADDING;
        memset(kinds, 0, (size_t)batch->widths[OW_CONTEXT_KINDS] * sizeof *kinds);
        for (int64_t place = 0; place < height; place++)
            kinds[height > 1 ? place * height + place : kind] = 1;
    }
}

static void add_subsegments(ow_image_batch *batch, ow_pack *pack, const ow_segment *whole, int32_t caption) {
    const bool causal = batch->pipeline->family->subsegments == OW_CAUSAL_CAPTION;
    const int32_t first = whole->first_row, image = whole->rows - caption;
    ow_segment *parts = batch->subsegments + 2 * (whole - batch->segments);
    parts[0] = (ow_segment){first, caption, first, caption, 0, -1, whole->record, causal};
    parts[1] = (ow_segment){
        first + caption, image, first + caption, image, causal ? caption : 0, causal ? pack->subsegment_count : -1,
        whole->record};
    pack->subsegment_count += 2;
}

// Modulation goes by segment, so the control images become one of their own, whose time is 0. Attention sees the whole.
static void set_controls_apart(ow_image_batch *batch, ow_pack *pack, int32_t rows) {
    ow_segment *own = &batch->segments[batch->used.segments - 1];
    batch->subsegments[pack->subsegments - batch->subsegments + pack->subsegment_count++] = *own;
    own->rows = own->keys = own->rows - rows;
    const int32_t first = own->first_row + own->rows;
    describe_time(batch, 0);
    batch->segments[batch->used.segments++] =
        (ow_segment){first, rows, first, rows, .parent = -1, .record = own->record};
    pack->segment_count++;
}

ow_image_rows ow_image_batch_add(ow_image_batch *batch, ow_patch_grid grid, float level, int32_t record) {
    const int32_t words = grid.context;
    grid = ow_pad_grid(batch->pipeline, grid);
    ow_pack *pack = &batch->packs[batch->pack_count - 1];
    ow_row_counts *used = &batch->used;
    const int32_t rows = grid.context + ow_grid_patches(grid), first = pack->rows;
    const ow_image_rows input = {
        input_row(batch, OW_CAPTION, used->context), input_row(batch, OW_NOISY_PATCHES, used->targets),
        batch->latents + used->targets * (batch->widths[OW_NOISY_PATCHES] + 1), batch->emphases + used->targets};
    describe_time(batch, level);
    describe_context(batch, grid, words);
    ow_patch_rotations(batch->pipeline, grid, input_row(batch, OW_ROTATIONS, used->tokens));
    batch->segments[used->segments++] =
        (ow_segment){first, rows, first, rows, .parent = -1, .record = record, .context = grid.context};
    if (batch->pipeline->controls_at_zero)
        set_controls_apart(batch, pack, ow_grid_patches(grid) - grid.width * grid.height);
    else if (pack->subsegments)
        add_subsegments(batch, pack, &batch->segments[used->segments - 1], grid.context - grid.padding);
    for (int32_t row = 0; row < rows; row++) {
        batch->positions[used->tokens] = row;
        batch->records[used->tokens++] = record;
        if (row >= grid.context)
            batch->targets[used->targets++] = (ow_target){first + row, 0, record};
    }
    used->context += grid.context;
    pack->rows += rows;
    pack->segment_count++;
    pack->target_count += rows - grid.context;
    pack->context_count += grid.context;
    return input;
}

void ow_image_batch_fill(const ow_image_batch *batch, ow_batch *to) {
    to->packs = batch->packs;
    to->pack_count = batch->pack_count;
    for (int i = 0; i < OW_MAX_INPUTS; i++)
        to->inputs[i] = batch->inputs[i];
}
