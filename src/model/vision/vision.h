// The part of a model that sees: its processor's settings, and its tower.
#pragma once

#include "model/model.h"
#include "model/vision/family.h"

// NULL for a model whose images cannot be read.
const ow_vision_family *ow_vision_family_of(const ow_model *model);
// For a model that has a family. It must be closed whatever this returns, and may outlast the model.
ow_status ow_vision_open(const ow_model *model, const char *processor_folder, int64_t max_pixels,
                         const ow_callbacks *report, ow_vision *vision, ow_error *error);
void ow_vision_close(ow_vision *vision);

// Refuses an image that the processor cannot take. The message does not name it.
ow_status ow_vision_lay_out(const ow_vision *vision, int32_t width, int32_t height, ow_image_layout *layout,
                            ow_error *error);

static inline size_t ow_view_bytes(const ow_image_layout *layout) {
    return (size_t)layout->width * (size_t)layout->height * 3;
}

// `pixels` gets all the image's views.
ow_status ow_vision_resize(const ow_vision *vision, const ow_image_layout *layout, const ow_image *image,
                           uint8_t *pixels, ow_error *error);
// The most that this takes for an image of that height, beside the image and `pixels`.
uint64_t ow_vision_resize_bytes(const ow_vision *vision, const ow_image_layout *layout, int32_t height);
// Sets all that the view points to. `widths` has the columns of each input, and 0 for those that the tower lacks.
void ow_vision_fill(const ow_vision *vision, const ow_image_layout *layout, const uint8_t *pixels,
                    const int32_t *widths, ow_tower_view *view);

// Makes the tower a graph of its own, which is to be frozen. Its weights get the dtype of the model's, and no source.
ow_status ow_vision_build_tower(const ow_vision *vision, const ow_model *model, ow_graph *tower, ow_error *error);
// Gives the model the count and the size of the graph's weights that are `in_tower`.
void ow_count_tower(ow_model *model, const ow_graph *graph);
// Puts the tower into the model's own graph, where it can take an adapter. The model may be bound already.
ow_status ow_vision_join_tower(const ow_vision *vision, ow_model *model, ow_error *error);
// Finds each of the graph's weights that is `in_tower` in the model's open files, and gives it the name that it has
// there.
ow_status ow_bind_tower(const ow_model *model, ow_graph *graph, ow_error *error);
// What the files may call a module of the tower, or a tensor of one: the next such name from *index on, or NULL. The
// first is its own.
const char *ow_next_tower_name(const ow_model *model, ow_graph *graph, const char *name, size_t *index);
