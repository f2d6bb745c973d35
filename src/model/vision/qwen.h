// What Qwen's vision models share: the processor, the attention of their towers, and the text model's rope over three
// axes. An image is one view, of nearly its own size. `across` and `down` count its tokens.
#pragma once

#include "model/vision/family.h"

enum { OW_QWEN_PATCHES, OW_QWEN_ROTATIONS, OW_QWEN_PLACES }; // the tower's inputs; only Qwen3's has the last

typedef struct {
    int32_t patch, group, frames; // a patch's side in pixels; a token's in patches; how often a patch is repeated
    int32_t blocks, hidden, heads, head_size;
    double theta;
    int64_t least_pixels, most_pixels;
    int32_t window;     // Qwen2.5: its side, in tokens
    int32_t table_side; // Qwen3: of the square of learned positions

    // Of the text model's rope.
    int32_t sections[3]; // how many of a head's pairs follow time, height and width
    bool interleaved;    // they take turns; otherwise they lie in that order
    const float *frequencies;
    int32_t pairs;
    float scale;
} ow_qwen_vision;

// Leaves the model's root at its vision_config, to which it adds the defaults. NULL if memory ran out.
ow_qwen_vision *ow_qwen_read(ow_vision *vision, ow_config *model, ow_config *processor, const char *defaults,
                             const int32_t sections[3]);
// Whether the tower's config lists the block under this key.
bool ow_qwen_lists(ow_config *config, const char *key, int32_t block);
const char *ow_qwen_lay_out(const ow_vision *vision, int32_t width, int32_t height, ow_image_layout *layout);
void ow_qwen_spell(const ow_vision *vision, const ow_image_layout *layout, ow_text *text);
// Makes the token's patches the `place`-th that the tower merges.
void ow_qwen_fill_token(const ow_vision *vision, const ow_image_layout *layout, const uint8_t *pixels, int32_t token,
                        int32_t place, ow_tower_view *view);

// Declares the first two inputs. `places` is 0, or is added, as a bias then is too.
ow_id ow_qwen_embed_patches(const ow_qwen_vision *q, ow_graph *graph, ow_id places);
// From `normed` to the projection that is added to x.
ow_id ow_qwen_attention(const ow_qwen_vision *q, ow_graph *graph, const char *block, ow_id normed, ow_id x,
                        bool in_windows);

void ow_qwen_rewrite_text(const ow_vision *vision, ow_graph *graph);
void ow_qwen_describe_row(const ow_vision *vision, const ow_text_row *row, float *rotations);
