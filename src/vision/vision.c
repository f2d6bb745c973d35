#include "vision/vision.h"

#include "os/path.h"
#include "tensor/subsegments.h"

static ow_status need_processor(ow_vision_run *self, ow_error *error) {
    const ow_session *session = self->session;
    if (self->vision.family)
        return OW_OK;
    const ow_status status = ow_vision_open(session->model, session->model->folder, session->options->max_pixels,
                                            session->report, &self->vision, error);
    if (status != OW_OK)
        ow_vision_close(&self->vision);
    return status;
}

static ow_status spell(void *context, int32_t width, int32_t height, ow_image_spelling *spelling, ow_text *text,
                       ow_error *error) {
    ow_vision_run *self = context;
    const ow_vision *vision = &self->vision;
    ow_image_layout layout;
    OW_TRY(need_processor(self, error));
    OW_TRY(ow_vision_lay_out(vision, width, height, &layout, error));
    *spelling = (ow_image_spelling){vision->mark, vision->token_id, layout.views * layout.tokens,
                                    layout.views, layout.width,     layout.height};
    if (text)
        vision->family->spell(vision, &layout, text);
    return OW_OK;
}

void ow_vision_run_init(ow_vision_run *self, ow_session *session) {
    const json_t *config = session->model->config;
    const json_t *id = json_object_get(config, "image_token_id");
    id = id ? id : json_object_get(config, "image_token_index");
    *self = (ow_vision_run){session, .images = {spell, self, session->options->scratch, session->cap}};
    self->images.token_id = json_is_integer(id) ? (int32_t)json_integer_value(id) : -1;
}

ow_status ow_vision_run_join_tower(ow_vision_run *self, ow_error *error) {
    OW_TRY(need_processor(self, error));
    return ow_vision_join_tower(&self->vision, self->session->model, error);
}

static bool has_images(const ow_vision_run *self) {
    for (size_t i = 0; i < self->images.count; i++)
        if (self->images.items[i].is_used)
            return true;
    return false;
}

// Any row of a pack may be an image's.
static void make_room_for_patches(const ow_vision_run *self, ow_pack_bounds *bounds) {
    bounds->context = has_images(self) || !self->session->options->data ? bounds->rows : 0;
    bounds->merge = self->vision.merge;
    bounds->view_patches = (int64_t)self->bounds.view_tokens * self->vision.merge;
}

ow_status ow_vision_run_reserve(ow_vision_run *self, ow_error *error) {
    ow_session *session = self->session;
    ow_graph *graph = &session->model->graph;
    const bool has_tower = ow_graph_has_tower(graph);
    if (!has_tower && !has_images(self))
        return OW_OK;
    if (!has_images(self) && session->options->targets && session->options->data)
        return ow_refuse(error, "--targets vision: the data has no images, so the vision tower would learn nothing");
    self->bounds = ow_bounds_of_images(&self->vision, &self->images);
    if (!graph->inputs[OW_IS_TEXT])
        ow_graph_take_images(graph, self->vision.depth);
    if (self->vision.family->rewrite_text && !graph->inputs[OW_ROW_FACTS] && !graph->failed)
        self->vision.family->rewrite_text(&self->vision, graph);
    if (self->vision.whole_images != OW_IN_NO_LAYER) {
        ow_graph_see_whole_images(graph, self->vision.whole_images == OW_IN_SLIDING_LAYERS);
        session->job.bounds.subsegments = ow_most_subsegments(&session->job.bounds);
        session->job.decoding.subsegments = ow_most_subsegments(&session->job.decoding);
    }
    OW_TRY(ow_graph_status(graph, error));
    session->needs.advice = "with a lower --max-pixels or --pack-tokens";
    if (has_tower) {
        make_room_for_patches(self, &session->job.bounds);
        make_room_for_patches(self, &session->job.decoding);
        session->needs.reserved += self->bounds.decoding_bytes;
    } else {
        OW_TRY(ow_size_tower(self, error));
    }
    ow_image_feed_close(self->feed);
    return ow_image_feed_open(self, &self->feed, error);
}

static ow_status check_images(const ow_vision_run *self, ow_error *error) {
    const ow_record_images *images = &self->images;
    for (size_t i = 0; i < images->count; i++) {
        ow_image image = {0};
        OW_TRY(ow_check_stop(self->session->report, error));
        const ow_status status =
            images->items[i].is_used ? ow_record_image_decode(images, &images->items[i], &image, error) : OW_OK;
        ow_free(image.memory);
        OW_TRY(status);
        ow_progress(self->session->report, "checking images", i + 1, images->count);
    }
    return OW_OK;
}

ow_status ow_vision_run_encode(ow_vision_run *self, ow_error *error) {
    if (!has_images(self))
        return OW_OK;
    if (ow_graph_has_tower(&self->session->model->graph))
        return check_images(self, error);
    if (!self->cache) {
        OW_TRY(ow_features_folder(self->session->options->scratch, &self->cache, error));
        OW_TRY(ow_folder_make_private(self->cache, error));
        ow_note(self->session->report, "encoded images are kept in %s", self->cache);
    }
    return ow_run_tower(self, error);
}

uint64_t ow_vision_run_cached_bytes(const ow_vision_run *self) {
    const ow_graph *graph = &self->session->model->graph;
    uint64_t tokens = 0;
    for (size_t i = 0; i < self->images.count; i++)
        tokens += self->images.items[i].is_used ? (uint64_t)self->images.items[i].tokens : 0;
    return tokens * (uint64_t)ow_cols_of(graph, graph->inputs[OW_IMAGE_FEATURES]) * sizeof(float);
}

void ow_vision_run_close(ow_vision_run *self) {
    ow_image_feed_close(self->feed);
    ow_record_images_free(&self->images);
    ow_vision_close(&self->vision);
    ow_free(self->cache);
}
