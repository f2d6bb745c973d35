// Completes each pack of a model that takes images, as the engine asks for it. The ids of images' tokens tell which
// features or patches it needs, and are replaced by the one id that the embedding has for them.
#include "vision/vision.h"

#include "tensor/subsegments.h"

// What the device reads of a group's packs. It may still be reading the last group's while the next is made.
typedef struct {
    ow_pack *packs, *tower_packs;
    int32_t *tokens;
    ow_target *inverse, *places;
    ow_patch_packs patches;
    ow_segment *subsegments;
    int32_t pack_count, rows, subsegment_count;
} group;

struct ow_image_feed {
    ow_feed feed;
    ow_vision_run *run;
    bool has_tower;
    group groups[2];
    int current;
    // One pack's inputs:
    float *inputs[OW_FIRST_TOWER_INPUT];
    int32_t widths[OW_FIRST_TOWER_INPUT];
    ow_view_reader reader;
    // For each key of a pack, and of decoding's cache: the `saved` of the row after it.
    int32_t *saved[2];
    ow_arena memory;
};

static const ow_pack *begin_group(void *context) {
    ow_image_feed *self = context;
    group *next = &self->groups[self->current ^= 1];
    next->pack_count = next->rows = next->subsegment_count = 0;
    next->patches.tokens = next->patches.segment_count = next->patches.window_count = 0;
    return next->packs;
}

// A segment's first key follows the last of its nearest ancestor that has any.
static int32_t saved_before(const int32_t *saved, const ow_pack *pack, const ow_segment *segment, int32_t key) {
    while (key == segment->first_key && segment->parent >= 0) {
        segment = &pack->segments[segment->parent];
        key = segment->first_key + segment->keys;
    }
    return key > segment->first_key ? saved[key - 1] : 0;
}

static void describe_rows(const ow_image_feed *self, const ow_pack *pack, const ow_segment *segment, int32_t *saved) {
    const ow_vision *vision = &self->run->vision;
    const ow_record_image *image = NULL;
    ow_image_layout layout;
    for (int32_t i = 0; i < segment->rows; i++) {
        const int32_t row = segment->first_row + i, id = pack->tokens[row];
        const int32_t key = segment->first_key + segment->keys - segment->rows + i;
        ow_text_row facts = {pack->positions[row], key, saved_before(saved, pack, segment, key)};
        saved[key] = facts.saved;
        if (ow_is_image_id(id)) {
            if (!image || image != ow_image_of_id(&self->run->images, id)) {
                image = ow_image_of_id(&self->run->images, id);
                layout = ow_layout_of(vision, image);
            }
            facts.image = &layout;
            facts.token = id - image->first_id;
            saved[key] += facts.token + 1 == image->tokens ? image->tokens - layout.positions : 0;
        }
        vision->family->describe_row(vision, &facts,
                                     self->inputs[OW_ROW_FACTS] + (int64_t)row * self->widths[OW_ROW_FACTS]);
    }
}

// Takes the view whose first token is at *row, and moves on past it.
static ow_status take_view(ow_image_feed *self, const ow_pack *pack, int32_t *row, ow_pack *patches, ow_error *error) {
    const ow_vision_run *run = self->run;
    group *into = &self->groups[self->current];
    const int32_t first = *row, id = pack->tokens[first];
    const ow_record_image *image = ow_image_of_id(&run->images, id);
    const int32_t tokens = ow_layout_of(&run->vision, image).tokens, view = (id - image->first_id) / tokens;
    *row += tokens;
    if ((id - image->first_id) % tokens != 0 || *row > pack->rows || pack->tokens[*row - 1] != id + tokens - 1)
        return ow_fail(error, "a pack holds only a part of an image, which is a fault of oneway's; please report it");
    for (int32_t token = 0; self->has_tower && token < tokens; token++)
        into->places[into->patches.tokens + token] = (ow_target){first + token};
    if (self->has_tower)
        return ow_add_view(&self->reader, image, view, &into->patches, patches, error);
    const ow_features entry = ow_features_of_view(run, image, view);
    return ow_features_read(run->cache, &entry, self->inputs[OW_IMAGE_FEATURES] + (int64_t)first * entry.cols, error);
}

// From the pack of patches, which is the first of them.
static void make_tower_packs(const group *into, ow_pack *tower) {
    const ow_pack *patches = &tower[OW_PATCHES_PACK];
    const int32_t count = patches->target_count, first = into->patches.tokens - count;
    for (int32_t token = 0; token < count; token++)
        into->inverse[first + patches->targets[token].row] = (ow_target){token};
    tower[OW_WINDOWS_PACK] = (ow_pack){patches->rows, patches->subsegment_count, .segments = patches->subsegments};
    tower[OW_INVERSE_PACK] = (ow_pack){.target_count = count, .targets = into->inverse + first};
    tower[OW_PLACES_PACK] = (ow_pack){.target_count = count, .targets = into->places + first};
}

static ow_status add_pack(void *context, ow_phase phase, const ow_pack *given, const float **inputs, ow_error *error) {
    ow_image_feed *self = context;
    const ow_vision *vision = &self->run->vision;
    group *into = &self->groups[self->current];
    ow_pack *pack = &into->packs[into->pack_count], *tower = into->tower_packs + into->pack_count * OW_TOWER_PACKS;
    int32_t *tokens = into->tokens + into->rows;
    into->pack_count++;
    into->rows += given->rows;
    *pack = *given;
    pack->tokens = tokens;
    for (int32_t row = 0; row < given->rows; row++) {
        tokens[row] = ow_is_image_id(given->tokens[row]) ? vision->lookup_id : given->tokens[row];
        self->inputs[OW_IS_TEXT][row] = ow_is_image_id(given->tokens[row]) ? 0 : 1;
    }
    if (vision->whole_images != OW_IN_NO_LAYER) {
        ow_cut_at_images(pack, self->inputs[OW_IS_TEXT], into->subsegments + into->subsegment_count);
        into->subsegment_count += pack->subsegment_count;
    }
    for (int32_t s = 0; self->widths[OW_ROW_FACTS] > 0 && s < given->segment_count; s++)
        describe_rows(self, given, &given->segments[s], self->saved[phase == OW_DECODE]);
    memset(self->inputs[OW_IMAGE_FEATURES], 0,
           (size_t)given->rows * (size_t)self->widths[OW_IMAGE_FEATURES] * sizeof(float));
    self->reader.tokens = 0;
    if (self->has_tower)
        tower[OW_PATCHES_PACK] = ow_begin_patch_pack(&into->patches);
    for (int32_t row = 0; row < given->rows;) {
        if (ow_is_image_id(given->tokens[row]))
            OW_TRY(take_view(self, given, &row, &tower[OW_PATCHES_PACK], error));
        else
            row++;
    }
    if (self->has_tower) {
        make_tower_packs(into, tower);
        pack->tower = tower;
        pack->context_count = tower[OW_PATCHES_PACK].target_count;
    }
    for (int i = 0; i < OW_MAX_INPUTS; i++)
        inputs[i] = i < OW_FIRST_TOWER_INPUT ? self->inputs[i] : self->reader.inputs[i - OW_FIRST_TOWER_INPUT];
    return OW_OK;
}

// ---- Memory ----

static void *claim(ow_image_feed *self, int64_t count, size_t size, bool *whole) {
    void *memory = ow_arena_alloc(&self->memory, (size_t)count + 1, size);
    *whole &= memory != NULL;
    return memory;
}

static bool claim_all(ow_image_feed *self, const ow_graph *graph, const ow_job *job) {
    const ow_vision_run *run = self->run;
    ow_pack_bounds most = job->bounds;
    ow_cover_bounds(&most, &job->decoding);
    bool whole = true;
    for (group *each = self->groups; each < self->groups + OW_COUNT(self->groups); each++) {
        each->packs = claim(self, most.packs, sizeof *each->packs, &whole);
        each->tower_packs = claim(self, most.packs * OW_TOWER_PACKS, sizeof *each->tower_packs, &whole);
        each->tokens = claim(self, most.rows, sizeof *each->tokens, &whole);
        each->subsegments = claim(self, most.subsegments, sizeof *each->subsegments, &whole);
        each->inverse = claim(self, most.context, sizeof *each->inverse, &whole);
        each->places = claim(self, most.context, sizeof *each->places, &whole);
        whole &= ow_patch_packs_init(&each->patches, run->vision.merge, most.context, &self->memory);
    }
    for (int i = 0; i < OW_FIRST_TOWER_INPUT; i++) {
        self->widths[i] = ow_cols_of(graph, graph->inputs[i]);
        self->inputs[i] = claim(self, most.pack_rows * self->widths[i], sizeof(float), &whole);
    }
    self->saved[false] = claim(self, job->bounds.pack_rows, sizeof(int32_t), &whole);
    self->saved[true] = claim(self, job->cache.keys, sizeof(int32_t), &whole);
    self->reader = (ow_view_reader){&run->vision, &run->images};
    return whole &&
           (!self->has_tower || ow_view_reader_init(&self->reader, graph, graph->inputs + OW_FIRST_TOWER_INPUT,
                                                    run->bounds, OW_MIN(most.pack_rows, most.context), &self->memory));
}

ow_status ow_image_feed_open(ow_vision_run *run, ow_image_feed **feed, ow_error *error) {
    ow_session *session = run->session;
    ow_image_feed *self = *feed = ow_alloc(1, sizeof *self);
    if (!self)
        return ow_out_of_memory(error);
    *self = (ow_image_feed){{begin_group, add_pack, self}, run, ow_graph_has_tower(&session->model->graph)};
    if (!claim_all(self, &session->model->graph, &session->job))
        return ow_out_of_memory(error);
    session->needs.reserved += self->memory.used;
    session->job.feed = &self->feed;
    return OW_OK;
}

void ow_image_feed_close(ow_image_feed *feed) {
    if (feed)
        ow_arena_free(&feed->memory);
    ow_free(feed);
}
