// What diffusion transformers share: their inputs, and the block in which a caption and an image attend together.
#pragma once

#include "graph/streams.h"
#include "model/family.h"

// The graph's inputs, by index.
enum {
    OW_NOISY_PATCHES, // a row for each target
    OW_CAPTION,       // the text encoder's rows
    OW_TIME,          // for each segment, cosines and then sines of 1000 times its noise level
    OW_ROTATIONS,     // for each row, cosines and then sines, axis after axis
    OW_CONTEXT_KINDS, // optional: for each row of context a 1 among zeros, at its kind, or at its place in a stack
};
// If OW_TIME is a stack, its rows after the first are for a level of 0.

enum { OW_WORD, OW_CAPTION_PADDING, OW_IMAGE_PADDING, OW_CONTEXT_KIND_COUNT };

ow_family ow_z_image, ow_krea2, ow_qwen_image21;

enum { OW_MAX_AXES = 4 };

// How a row's place becomes its rotations.
typedef struct {
    int32_t axes,
        sizes[OW_MAX_AXES]; // a head's columns for each axis: the frame, the row, the column, and perhaps the word
    double theta;
} ow_rope_axes;

ow_rope_axes ow_read_rope_axes(ow_config *config, int32_t axes);

typedef struct {
    ow_graph *graph;
    int32_t hidden, head_size;
    float epsilon;
    bool bias;
    ow_id rotations;     // 0 for none
    const char *block;   // the current one's module
    float norm_offset;   // added to the weights of the heads' norms
    bool by_subsegments; // attention sees the caption and the image as the family's `subsegments` say
} ow_diffusion;

// Reads the sizes of heads, and makes the rotations' input.
ow_diffusion ow_read_diffusion(ow_config *config, ow_graph *graph, int32_t axes, bool bias);
// A layer outside the blocks, or one that modulates. It takes no adapter, so backward never needs its matrix.
ow_id ow_frozen_layer(const ow_diffusion *d, const char *module, ow_id x, int32_t outputs);
// `module` holds linear_1 and linear_2. The result has been through the activation with which all its users begin.
ow_id ow_embed_time(const ow_diffusion *d, const char *module, int32_t features);
// The same, of an input that the caller has made.
ow_id ow_embed_times(const ow_diffusion *d, const char *module, ow_id times);
// A layer of the current block.
ow_id ow_block_layer(const ow_diffusion *d, const char *part, ow_id x, int32_t outputs);
// A gated MLP of the current block. `parts` are its gate, the layer beside that, and its last.
ow_id ow_swiglu(const ow_diffusion *d, const char *const parts[3], ow_id x, int32_t width);
// A layer norm without weights.
ow_id ow_plain_norm(const ow_diffusion *d, ow_id x);
// A layer norm, modulated by the shift and scale that are parts `first` and `first` + 1 of `by`.
ow_id ow_modulated_norm(const ow_diffusion *d, ow_id x, ow_id by, int32_t first);
ow_id ow_norm_heads(const ow_diffusion *d, const char *part, ow_id x);
// Rotates the queries and keys first. The rows may also be stacks, or with `by_subsegments` the context alone.
ow_id ow_attend_all(const ow_diffusion *d, ow_id q, ow_id k, ow_id v);
// The same of x's projections, which are to_q, to_k and to_v within `part`, with norm_q and norm_k.
ow_id ow_self_attend(const ow_diffusion *d, const char *part, ow_id x, int32_t key_width);
// The first half of a block of two streams. Each stream's `by` begins with a shift, a scale and a gate.
ow_streams ow_joint_attention(const ow_diffusion *d, ow_streams x, ow_streams by);
// The exit: predicts each patch's velocity.
void ow_end_diffusion(const ow_diffusion *d, ow_id patches, ow_id time, int32_t channels);
