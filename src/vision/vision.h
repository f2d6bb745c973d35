// What a run of a model that sees holds beside its text model, and the steps from its images to the graph.
//
// A frozen tower runs before the text model is loaded, on what the feature cache lacks (encode.c). A tower that has an
// adapter is a part of the model's graph instead. Either way, each pack gets what its images need as the engine takes
// it (feed.c), so training, scoring and decoding know nothing of them.
#pragma once

#include "data/images/feature_cache.h"
#include "session/session.h"
#include "vision/views.h"

typedef struct ow_image_feed ow_image_feed;

// It must not move.
typedef struct {
    ow_session *session;     // the text model's
    ow_vision vision;        // it is opened when it is first needed, so a run on text needs no processor
    ow_record_images images; // of the data, the held-out data and the prompt
    ow_image_bounds bounds;
    char *cache;
    uint64_t tower_key; // of all but the image that goes into its features
    ow_image_feed *feed;
} ow_vision_run;

// For a model that has a vision family. It reads nothing yet.
void ow_vision_run_init(ow_vision_run *self, ow_session *session);
// Before the graph's other rewrites: puts the tower into it.
ow_status ow_vision_run_join_tower(ow_vision_run *self, ow_error *error);
// Once all images are listed and the job is complete. It changes nothing in a run that has no images and no tower.
ow_status ow_vision_run_reserve(ow_vision_run *self, ow_error *error);
// With the weights bound: fills the cache. For a tower in the graph it only decodes each image, to find broken ones.
ow_status ow_vision_run_encode(ow_vision_run *self, ow_error *error);
// What the run keeps in the cache.
uint64_t ow_vision_run_cached_bytes(const ow_vision_run *self);
void ow_vision_run_close(ow_vision_run *self);

// ---- encode.c ----

// A view's entry in the cache, once that is filled.
ow_features ow_features_of_view(const ow_vision_run *self, const ow_record_image *image, int32_t view);
// Adds what the frozen tower takes to the session's needs.
ow_status ow_size_tower(ow_vision_run *self, ow_error *error);
ow_status ow_run_tower(ow_vision_run *self, ow_error *error);

// ---- feed.c ----

// Gives the session's job a feed, and reserves its memory.
ow_status ow_image_feed_open(ow_vision_run *run, ow_image_feed **feed, ow_error *error);
void ow_image_feed_close(ow_image_feed *feed);
