// A vision tower as llama.cpp has it: in a file of its own beside the text model's, called the mmproj.
#pragma once

#include "model/gguf/mapping.h"
#include "model/vision/vision.h"

// A zeroed one is closed.
typedef struct {
    ow_vision vision;
    ow_graph tower;
    const char *projector; // llama.cpp's name for the family
    json_t *settings;      // the file's metadata, under whole keys
} ow_mmproj;

// For a multimodal model. OW_REFUSED, with the reason, means that it can have no such file. Close it either way.
ow_status ow_mmproj_open(const ow_model *model, ow_mmproj *mmproj, ow_error *error);
void ow_mmproj_close(ow_mmproj *mmproj);

// The text model takes images only as another of llama.cpp's architectures, or with more settings.
void ow_mmproj_choose_architecture(const ow_mmproj *mmproj, ow_gguf_outline *outline);
ow_status ow_mmproj_add_text_settings(const ow_mmproj *mmproj, json_t *settings, ow_error *error);

// As ow_gguf_place, but a matrix stays the way round that it is stored.
typedef struct {
    int32_t rows, cols;
    ow_gguf_changes changes;
    int parts, dimensions;
    char names[3][OW_GGUF_NAME_BYTES];
    int64_t shape[4];
    bool exact; // llama.cpp wants it in f32
} ow_mmproj_place;

// For one of the tower's weights, once it is bound.
ow_status ow_mmproj_place_of(const ow_mmproj *mmproj, const ow_model *model, const ow_value *weight,
                             ow_mmproj_place *place, ow_error *error);
