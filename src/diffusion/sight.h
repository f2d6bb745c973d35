// In some pipelines that edit, the text encoder sees the control images too, through its vision tower. A prompt's rows
// then depend on them, and so do those of its empty or negative prompt.
#pragma once

#include "diffusion/diffusion.h"

// As ow_add_prompt, for a text that goes with these entries of the set. In other pipelines it is just that.
ow_status ow_add_prompt_with_controls(ow_diffusion_task *self, const char *label, const char *text,
                                      const ow_image_set *set, ow_index_range entries, int32_t *index, ow_error *error);
// Gives a sample's prompt its control images, and a negative prompt of its own.
ow_status ow_show_sample_controls(ow_diffusion_task *self, int32_t sample, ow_index_range entries, ow_error *error);

// These do nothing where the text encoder sees no image.
// Once its job is set: makes its graph take images, and adds what the tower needs.
ow_status ow_sight_reserve(ow_sight *sight, ow_session *encoder, ow_error *error);
// With its weights bound: runs the tower on what the cache lacks.
ow_status ow_sight_encode(ow_sight *sight, ow_error *error);
// After that: mixes in what sets the prompt's images apart.
uint64_t ow_sight_key(const ow_sight *sight, const ow_encoded_prompt *prompt, uint64_t key);
// In a copy of the prompt's ids, gives its images' tokens the ids by which their features are found.
void ow_sight_name_tokens(const ow_sight *sight, const ow_encoded_prompt *prompt, int32_t *ids);
void ow_sight_close(ow_sight *sight);
