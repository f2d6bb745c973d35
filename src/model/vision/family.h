// What sets one vision-language model apart: its processor, its tower, and how its text model takes an image.
//
//   image ─ lay_out ─► sizes ─ spell ─► the text that replaces its mark in a prompt
//     └──── resize ──► views ─ fill ──► patches ─ the tower ─► a row of features for each of its tokens
//
// A view is what the tower attends within: a whole image, or one of its tiles. All views of an image have one size. To
// the tower a view is a pack, whose rows are its patches and whose targets are its tokens.
#pragma once

#include "format/image.h"
#include "graph/images.h"
#include "graph/streams.h"
#include "model/family.h"

typedef struct ow_vision ow_vision;

enum { OW_MAX_PATCH_SIDE = 256, OW_MAX_VIEW_SIDE = 8192 }; // limits on a config, in pixels

typedef struct {
    int32_t width, height; // of each view, in pixels
    int32_t views;
    int32_t across, down; // the family's own: a grid of tiles, or of tokens
    int32_t tokens;       // of each view. It has `merge` patches for each
    int32_t positions;    // that rope counts for all the image's tokens; 0 for one each
} ow_image_layout;

// One view, as the tower takes it. Each array is set as its comment says, and a family changes what it needs.
typedef struct {
    float *inputs[OW_MAX_TOWER_INPUTS]; // the tower's, with a row for each patch: zeros
    int32_t *ids, *positions;           // [patches], for ow_embedding and ow_position_embedding: each patch's number
    int32_t *order; // [tokens]: which run of `merge` patches makes each, counted in runs: its own number
    // Room for [tokens]: the patches in each run that attention `by_subsegments` keeps within. A tower without has
    // none.
    int32_t *window_sizes, window_count;
} ow_tower_view;

// A row of the text model's pack.
typedef struct {
    int32_t position; // in its record
    int32_t key;      // its row among the attention's keys
    int32_t saved;    // over the record's images that have ended before it: their tokens less their `positions`
    const ow_image_layout *image; // NULL for a row of text
    int32_t token;                // of an image's row: its number among the image's
} ow_text_row;

typedef struct {
    const char *model_type;
    // Sets the fields of `vision` from `settings` on. Those from `mean` on have been read from their usual keys.
    // `model` is the whole of config.json, and `processor` the image processor's settings, with the processor's own.
    void (*read)(ow_vision *vision, ow_config *model, ow_config *processor);
    // For an upright image of this size, within max_pixels. It returns NULL, or why the image cannot be taken.
    const char *(*lay_out)(const ow_vision *vision, int32_t width, int32_t height, ow_image_layout *layout);
    // Appends what replaces the image's `mark`. Among its tokens, `token_id` comes views * tokens times.
    void (*spell)(const ow_vision *vision, const ow_image_layout *layout, ow_text *text);
    // `pixels` is [views, height, width, 3]. NULL: there is one view, the image resized with `filter`.
    ow_status (*resize)(const ow_vision *vision, const ow_image_layout *layout, const ow_image *image, uint8_t *pixels,
                        ow_error *error);
    // `pixels` is one view's.
    void (*fill)(const ow_vision *vision, const ow_image_layout *layout, const uint8_t *pixels, ow_tower_view *view);
    // Emits the tower and its projector, under transformers' names: from ow_input(graph, i, OW_TOKEN_ROWS, cols), with
    // `i` from 0, through ow_merge_patches, to ow_end_with. The config's root is the whole of config.json. The output
    // has `depth` parts side by side, each as wide as the text model: the first takes the place of the token's
    // embedding, and part d is added after the text model's block d.
    void (*build)(const ow_vision *vision, ow_config *config, ow_graph *graph);

    // Both or neither, for rope over several axes. The first edits the text model's
    // forward graph, only in a run that has images, and gives it ow_input(graph, OW_ROW_FACTS, OW_TOKEN_ROWS, cols).
    // The graph has its arithmetic and adapters by then, and may hold the tower: see ow_tower_pack_of. The second fills
    // one row of that input.
    void (*rewrite_text)(const ow_vision *vision, ow_graph *graph);
    void (*describe_row)(const ow_vision *vision, const ow_text_row *row, float *facts);

    // What the names of the tower's weights begin with in transformers, and what files may have in its place. The first
    // pair under which a tensor is found counts, after its own name.
    struct {
        const char *module, *stored;
    } renames[6];
} ow_vision_family;

// In which of the text model's layers an image's tokens see those after them too.
typedef enum { OW_IN_NO_LAYER, OW_IN_SLIDING_LAYERS, OW_IN_ALL_LAYERS } ow_whole_images;

struct ow_vision {
    const ow_vision_family *family;
    json_t *config, *text_config, *processor;
    const char *config_path;
    int64_t max_pixels; // --max-pixels, of all an image's views together; 0 for the processor's own limit
    ow_arena memory;

    void *settings;       // the family's own: see ow_vision_settings
    const char *mark;     // what the chat template writes for an image, and `spell` replaces
    int32_t token_id;     // of an image's rows, in transformers' input_ids
    int32_t lookup_id;    // what embedding tables are read with for those rows: mostly the same
    int32_t merge;        // patches for each token
    int32_t depth;        // 1, unless features are added after blocks too
    int32_t working_side; // of the largest image that the family's `resize` makes on its way; it holds up to three
    ow_whole_images whole_images;
    float mean[3], deviation[3], rescale; // see ow_normalize_pixel
    ow_image_filter filter;
};

extern const ow_vision_family ow_idefics3_vision, ow_smolvlm_vision;
extern const ow_vision_family ow_qwen2_5_vl_vision, ow_qwen3_vl_vision, ow_qwen3_vl_moe_vision, ow_qwen3_5_vision,
    ow_qwen3_5_moe_vision;
extern const ow_vision_family ow_gemma3_vision, ow_gemma4_vision, ow_gemma4_unified_vision;

// ---- What families share (layers.c) ----

// Zeroed memory that lasts as long as `vision`. If there is none, the config has that failure.
void *ow_vision_settings(ow_vision *vision, ow_config *config, size_t bytes);

static inline float ow_normalize_pixel(const ow_vision *vision, uint8_t value, int channel) {
    return ((float)value * vision->rescale - vision->mean[channel]) / vision->deviation[channel];
}

// The square of `side` pixels at (x, y) of a view, normalized, as a convolution's weight has it: [3, side, side].
void ow_copy_patch(const ow_vision *vision, const ow_image_layout *layout, const uint8_t *pixels, int32_t x, int32_t y,
                   int32_t side, float *patch);
// Fills a square view for a tower whose only input is its patches. They are ordered so that each token's lie together,
// row by row, and their `positions` count along the view's rows.
void ow_fill_square_view(const ow_vision *vision, const ow_image_layout *layout, const uint8_t *pixels, int32_t side,
                         ow_tower_view *view);

// A row for each token: the `merge` rows of x that the view's `order` gives it, side by side.
ow_id ow_merge_patches(const ow_vision *vision, ow_graph *graph, ow_id x);
// Likewise their mean, times `scale`.
ow_id ow_pool_patches(const ow_vision *vision, ow_graph *graph, ow_id x, float scale);
// SigLIP under `module`, from its patches to its last norm, which begins the exit. The root is its vision_config.
// A convolution is a linear layer: a tower's matrix may be stored with more dimensions than two.
ow_id ow_siglip(ow_config *config, ow_graph *graph, const char *module);
