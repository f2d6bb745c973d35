#include "model/vision/qwen.h"

#include "graph/images.h"

#include <math.h>

enum { MOST_ASPECT = 200 }; // transformers' own limit

// ---- The processor ----

// Older processors have the bounds under keys of their own, which win.
static int64_t pixel_bound(ow_config *processor, const char *key, const char *size_key, double fallback) {
    const json_t *size = ow_config_get(processor->root, "size");
    fallback = ow_config_number(processor, size, size_key, ow_config_number(processor, size, key, fallback));
    return (int64_t)fmin(fmax(ow_config_number(processor, processor->root, key, fallback), 1), 0x1p40);
}

static void read_sections(ow_qwen_vision *q, ow_config *model, const json_t *text, const int32_t usual[3]) {
    const json_t *older = ow_config_get(ow_config_get(text, "rope_scaling"), "mrope_section");
    const json_t *listed = older ? older : ow_config_get(ow_config_get(text, "rope_parameters"), "mrope_section");
    for (size_t axis = 0; axis < 3; axis++) {
        const json_t *count = json_array_get(listed, axis);
        q->sections[axis] = listed ? (int32_t)fmin(fmax(json_number_value(count), 0), OW_MAX_WIDTH) : usual[axis];
        if (listed && (json_array_size(listed) != 3 || !json_is_integer(count)))
            ow_config_refuse(model, "\"mrope_section\" must be a list of three whole numbers");
    }
}

static void require_same(ow_config *processor, const char *key, int32_t of_tower) {
    if (ow_config_size(processor, key, of_tower, INT32_MAX) != of_tower)
        ow_config_refuse(processor, "\"%s\" must be %d, as for the vision tower in config.json", key, of_tower);
}

ow_qwen_vision *ow_qwen_read(ow_vision *vision, ow_config *model, ow_config *processor, const char *defaults,
                             const int32_t sections[3]) {
    static const float mean[] = {0.48145466F, 0.4578275F, 0.40821073F},
                       deviation[] = {0.26862954F, 0.26130258F, 0.27577711F};
    ow_qwen_vision *q = vision->settings = ow_vision_settings(vision, model, sizeof *q);
    if (!q)
        return NULL;
    const bool third_and_a_half = ow_starts_with(vision->family->model_type, "qwen3_5");
    vision->mark = "<|image_pad|>";
    vision->token_id = vision->lookup_id =
        ow_config_size(model, "image_token_id", third_and_a_half ? 248056 : 151655, OW_MAX_VOCABULARY);
    read_sections(q, model, vision->text_config, sections);

    model->root = json_object_get(model->root, "vision_config");
    ow_config_defaults(model, defaults);
    q->patch = ow_config_size(model, "patch_size", OW_REQUIRED, OW_MAX_PATCH_SIDE);
    q->group = ow_config_size(model, "spatial_merge_size", 2, 8);
    q->frames = ow_config_size(model, "temporal_patch_size", 2, 8);
    q->blocks = ow_config_size(model, "depth", OW_REQUIRED, OW_MAX_BLOCKS);
    q->hidden = ow_config_size(model, "hidden_size", OW_REQUIRED, OW_MAX_HEADS * 16);
    q->heads = ow_config_size(model, "num_heads", 16, OW_MAX_HEADS);
    q->head_size = OW_MAX(q->hidden / q->heads, 4);
    q->theta = ow_config_number(model, ow_config_get(model->root, "rope_parameters"), "rope_theta", 1e4);
    if (q->hidden % (4 * q->heads) != 0 || q->theta == 0)
        ow_config_refuse(model, "the vision tower needs heads whose size is a multiple of 4, and a rope_theta above 0");
    vision->merge = q->group * q->group;

    if (model->status != OW_OK)
        return q;
    require_same(processor, "patch_size", q->patch);
    require_same(processor, "merge_size", q->group);
    require_same(processor, "temporal_patch_size", q->frames);
    q->most_pixels = pixel_bound(processor, "max_pixels", "longest_edge", 28 * 28 * 1280);
    q->least_pixels = pixel_bound(processor, "min_pixels", "shortest_edge", 56 * 56);
    const bool normalizes = ow_config_flag(processor, processor->root, "do_normalize", true);
    if (normalizes && !ow_config_get(processor->root, "image_mean"))
        memcpy(vision->mean, mean, sizeof mean);
    if (normalizes && !ow_config_get(processor->root, "image_std"))
        memcpy(vision->deviation, deviation, sizeof deviation);
    return q;
}

bool ow_qwen_lists(ow_config *config, const char *key, int32_t block) {
    const json_t *list = ow_config_get(config->root, key);
    bool found = false;
    for (size_t i = 0; i < json_array_size(list); i++)
        found |= json_integer_value(json_array_get(list, i)) == block;
    if (list && !json_is_array(list))
        ow_config_refuse(config, "\"%s\" must be a list of the vision tower's blocks", key);
    return found;
}

// Each side goes to the nearest multiple of a token's, a tie to the even one, unless the area is then out of bounds.
const char *ow_qwen_lay_out(const ow_vision *vision, int32_t width, int32_t height, ow_image_layout *layout) {
    const ow_qwen_vision *q = vision->settings;
    if (OW_MAX(width, height) > (int64_t)MOST_ASPECT * OW_MIN(width, height))
        return "this model takes no image with one side over 200 times the other";
    const double side = q->patch * q->group, area = (double)width * height;
    const double limit = vision->max_pixels > 0 ? (double)vision->max_pixels : INFINITY;
    const double most = fmin((double)q->most_pixels, limit), least = (double)q->least_pixels;
    double across = nearbyint(width / side), down = nearbyint(height / side);
    bool too_large = across * down * side * side > most;
    if (!too_large && across * down * side * side < least) {
        const double growth = sqrt(least / area);
        across = ceil(width * growth / side);
        down = ceil(height * growth / side);
        too_large = across * down * side * side > limit;
    }
    if (too_large) {
        const double excess = sqrt(area / most);
        across = fmax(floor(width / excess / side), 1);
        down = fmax(floor(height / excess / side), 1);
    }
    if (across * down * side * side > OW_IMAGE_MOST_PIXELS)
        return "the model's processor would make it too large; give --max-pixels";
    *layout = (ow_image_layout){(int32_t)(across * side), (int32_t)(down * side),     1, (int32_t)across, (int32_t)down,
                                (int32_t)(across * down), (int32_t)fmax(across, down)};
    return NULL;
}

void ow_qwen_spell(const ow_vision *vision, const ow_image_layout *layout, ow_text *text) {
    for (int32_t token = 0; token < layout->tokens; token++)
        ow_text_add(text, vision->mark);
}

// The tower is one for video, to which an image is a few equal frames: [3, frames, side, side].
static void repeat_frames(const ow_qwen_vision *q, float *patch) {
    const int64_t plane = (int64_t)q->patch * q->patch;
    for (int64_t copy = 3 * (int64_t)q->frames - 1; copy > 0; copy--)
        memmove(patch + copy * plane, patch + copy / q->frames * plane, (size_t)plane * sizeof *patch);
}

// The first half of a head's pairs follows the patch's row, and the second its column.
static void turn_patch(const ow_qwen_vision *q, int32_t x, int32_t y, float *rotations) {
    const int32_t pairs = q->head_size / 2, of_axis = pairs / 2;
    for (int32_t pair = 0; pair < pairs; pair++) {
        const float frequency = 1 / powf((float)q->theta, (float)(pair % of_axis) / (float)of_axis);
        const float angle = (float)(pair < of_axis ? y : x) * frequency;
        rotations[pair] = cosf(angle);
        rotations[pairs + pair] = sinf(angle);
    }
}

static int32_t patch_cols(const ow_qwen_vision *q) {
    return 3 * q->frames * q->patch * q->patch;
}

void ow_qwen_fill_token(const ow_vision *vision, const ow_image_layout *layout, const uint8_t *pixels, int32_t token,
                        int32_t place, ow_tower_view *view) {
    const ow_qwen_vision *q = vision->settings;
    view->order[token] = place;
    for (int32_t within = 0; within < vision->merge; within++) {
        const int64_t row = (int64_t)place * vision->merge + within;
        const int32_t x = token % layout->across * q->group + within % q->group,
                      y = token / layout->across * q->group + within / q->group;
        float *patch = view->inputs[OW_QWEN_PATCHES] + row * patch_cols(q);
        ow_copy_patch(vision, layout, pixels, x * q->patch, y * q->patch, q->patch, patch);
        repeat_frames(q, patch);
        turn_patch(q, x, y, view->inputs[OW_QWEN_ROTATIONS] + row * q->head_size);
    }
}

// ---- The tower ----

ow_id ow_qwen_embed_patches(const ow_qwen_vision *q, ow_graph *graph, ow_id places) {
    const ow_id patches = ow_input(graph, OW_QWEN_PATCHES, OW_TOKEN_ROWS, patch_cols(q));
    ow_input(graph, OW_QWEN_ROTATIONS, OW_TOKEN_ROWS, q->head_size);
    return ow_linear(graph, "model.visual.patch_embed.proj", patches,
                     (ow_linear_shape){q->hidden, places != 0, places, .no_adapter = true});
}

ow_id ow_qwen_attention(const ow_qwen_vision *q, ow_graph *graph, const char *block, ow_id normed, ow_id x,
                        bool in_windows) {
    const ow_id all =
        ow_linear(graph, ow_within(graph, block, "attn.qkv"), normed, (ow_linear_shape){3 * q->hidden, true});
    ow_id parts[3];
    for (int i = 0; i < 3; i++)
        parts[i] = ow_columns(graph, all, i * q->hidden, q->hidden);
    for (int i = 0; i < 2; i++)
        parts[i] = ow_rope(graph, parts[i], graph->inputs[OW_QWEN_ROTATIONS], q->head_size);
    const ow_attention_shape shape = {q->head_size, 1 / sqrtf((float)q->head_size), .bidirectional = true,
                                      .by_subsegments = in_windows};
    return ow_linear(graph, ow_within(graph, block, "attn.proj"), ow_attend(graph, parts[0], parts[1], parts[2], shape),
                     (ow_linear_shape){q->hidden, true, x});
}

// ---- The text model ----

// The host makes the table of rotations, in place of the node that knows only one position for a row.
void ow_qwen_rewrite_text(const ow_vision *vision, ow_graph *graph) {
    ow_qwen_vision *q = vision->settings;
    ow_node *node = graph->nodes, *end = graph->nodes + graph->node_count;
    while (node < end && node->kind != OW_OP_ROPE_TABLE)
        node++;
    if (graph->failed || node == end)
        return;
    const ow_value *frequencies = &graph->values[node->operand[OW_ROPE_TABLE_FREQUENCIES]];
    q->frequencies = frequencies->source.values;
    q->pairs = frequencies->cols;
    q->scale = node->attributes.scale;
    graph->inputs[OW_ROW_FACTS] = node->operand[OW_ROPE_TABLE_TABLE];
    graph->values[node->operand[OW_ROPE_TABLE_TABLE]].shared = true;
    memmove(node, node + 1, (size_t)(end - node - 1) * sizeof *node);
    graph->node_count--;
}

// 0 for time, 1 for height and 2 for width.
static int axis_of(const ow_qwen_vision *q, int32_t pair) {
    if (q->interleaved)
        return pair / 3 < q->sections[pair % 3] ? pair % 3 : 0;
    return (pair >= q->sections[0]) + (pair >= q->sections[0] + q->sections[1]);
}

// Text has one position on all axes. An image's tokens count its rows and columns from the position of the first.
void ow_qwen_describe_row(const ow_vision *vision, const ow_text_row *row, float *rotations) {
    const ow_qwen_vision *q = vision->settings;
    const int32_t token = row->image ? row->token : 0, across = row->image ? row->image->across : 1;
    const int32_t first = row->position - row->saved - token;
    const int32_t positions[] = {first, first + token / across, first + token % across};
    for (int32_t pair = 0; pair < q->pairs; pair++) {
        const float angle = (float)positions[axis_of(q, pair)] * q->frequencies[pair];
        rotations[pair] = q->scale * cosf(angle);
        rotations[q->pairs + pair] = q->scale * sinf(angle);
    }
}
