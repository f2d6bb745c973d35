// A pipeline's parts kept as one file each, the way that ComfyUI loads them: safetensors or GGUF.
#pragma once

#include "model/model.h"

typedef enum { OW_TRANSFORMER_FILE, OW_TEXT_ENCODER_FILE, OW_VAE_FILE } ow_part_file;

// Lists the file's tensors as they are stored, in empty `weights`. A LoRA is refused, as is a file of another part.
ow_status ow_open_part_file(ow_weights *weights, const char *path, ow_part_file part, ow_error *error);

// Fills model->weights with the file's tensors under diffusers' names, ready for ow_model_bind. A file that holds
// another model, or a LoRA, is refused.
ow_status ow_open_single_file(ow_model *model, const char *path, ow_error *error);
// Binds a text encoder to its file (single_file_encoder.c). The model's head must then not be run.
ow_status ow_bind_text_encoder_file(ow_model *model, const char *path, const ow_callbacks *report, ow_error *error);

typedef struct {
    char text[256];
} ow_file_words;

// Its name in lower case. Only that tells some models apart.
ow_file_words ow_words_of_file(const char *path);
// The hub's name for the pipeline that a transformer's file belongs to.
ow_status ow_published_pipeline_of(const char *path, const char **name, ow_error *error);

// Makes a copy of one of their tensors read with its second half first.
ow_status ow_swap_halves(ow_weights *weights, ow_stored_tensor *tensor, ow_error *error);
