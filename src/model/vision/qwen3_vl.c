// The tower of Qwen3-VL and of Qwen3.5. A square of learned positions is stretched over the image. In Qwen3-VL some of
// the blocks give features of their own, which the text model adds after its first blocks.
#include "model/vision/qwen.h"

#include <math.h>

#define DEEPSTACK "deepstack_visual_indexes"
#define DEFAULTS "{\"depth\": 27, \"hidden_size\": 1152, \"patch_size\": 16"

enum { MOST_DEPTH = 16, MOST_PLACES = 1 << 14 };

static void read_settings(ow_vision *vision, ow_config *model, ow_config *processor) {
    const bool deep = ow_starts_with(vision->family->model_type, "qwen3_vl");
    ow_qwen_vision *q = ow_qwen_read(vision, model, processor, DEFAULTS ", \"" DEEPSTACK "\": [8, 16, 24]}",
                                     deep ? (const int32_t[]){24, 20, 20} : (const int32_t[]){11, 11, 10});
    if (!q)
        return;
    q->interleaved = true;
    const int32_t places = ow_config_size(model, "num_position_embeddings", 2304, MOST_PLACES);
    q->table_side = (int32_t)sqrt(places);
    if (q->table_side * q->table_side != places)
        ow_config_refuse(model, "the vision tower's num_position_embeddings must be a square");
    const json_t *listed = deep ? ow_config_get(model->root, DEEPSTACK) : NULL;
    const json_int_t layers = json_integer_value(json_object_get(vision->text_config, "num_hidden_layers"));
    json_int_t last = -1;
    for (size_t i = 0; i < json_array_size(listed); i++) {
        const json_int_t block = json_integer_value(json_array_get(listed, i));
        if (block <= last || block >= q->blocks || vision->depth > layers || vision->depth == MOST_DEPTH)
            ow_config_refuse(model, DEEPSTACK " must list blocks of the vision tower in rising order, and no more "
                                              "than the text model has");
        else
            vision->depth++;
        last = block;
    }
}

typedef struct {
    int32_t index[2];
    float weight[2];
} taps;

// Linear interpolation, with the ends of the image's side on those of the table's.
static taps taps_of(int32_t patch, int32_t patches, int32_t side) {
    const float at = (float)patch * (float)(side - 1) / (float)OW_MAX(patches - 1, 1), past = at - floorf(at);
    return (taps){{(int32_t)at, OW_MIN((int32_t)at + 1, side - 1)}, {1 - past, past}};
}

// A patch's row of OW_QWEN_PLACES has the weight of each of the table's rows.
static void fill(const ow_vision *vision, const ow_image_layout *layout, const uint8_t *pixels, ow_tower_view *view) {
    const ow_qwen_vision *q = vision->settings;
    const int32_t side = q->table_side;
    float *places = view->inputs[OW_QWEN_PLACES];
    for (int32_t token = 0; token < layout->tokens; token++) {
        ow_qwen_fill_token(vision, layout, pixels, token, token, view);
        for (int32_t within = 0; within < vision->merge; within++, places += (int64_t)side * side) {
            const taps x = taps_of(token % layout->across * q->group + within % q->group, layout->across * q->group,
                                   side),
                       y = taps_of(token / layout->across * q->group + within / q->group, layout->down * q->group,
                                   side);
            for (int corner = 0; corner < 4; corner++)
                places[y.index[corner / 2] * side + x.index[corner % 2]] += y.weight[corner / 2] * x.weight[corner % 2];
        }
    }
}

static ow_id norm(ow_graph *graph, const char *module, const char *part, ow_id x) {
    return ow_layernorm(graph, ow_within(graph, module, part), x, 1e-6F);
}

static ow_id mlp(ow_graph *graph, const char *module, ow_id x, int32_t width, ow_activation activation,
                 ow_linear_shape last) {
    x = ow_linear(graph, ow_within(graph, module, "linear_fc1"), x, (ow_linear_shape){width, true});
    return ow_linear(graph, ow_within(graph, module, "linear_fc2"), ow_glu(graph, activation, x, 0), last);
}

static void build(const ow_vision *vision, ow_config *config, ow_graph *graph) {
    const ow_qwen_vision *q = vision->settings;
    config->root = json_object_get(config->root, "vision_config");
    const int32_t width = ow_config_size(config, "intermediate_size", 4304, OW_MAX_WIDTH),
                  merged = vision->merge * q->hidden;
    const ow_activation activation = ow_configured_activation(config, "hidden_act", "gelu_pytorch_tanh");
    const ow_linear_shape to_text = {ow_config_size(config, "out_hidden_size", 3584, OW_MAX_WIDTH), true};
    const ow_id weights = ow_input(graph, OW_QWEN_PLACES, OW_TOKEN_ROWS, q->table_side * q->table_side);
    const ow_id places = ow_linear(graph, "model.visual.pos_embed", weights,
                                   (ow_linear_shape){q->hidden, .transposed = true, .router = true});
    ow_id x = ow_qwen_embed_patches(q, graph, places), features[MOST_DEPTH];
    int32_t depth = 1;
    for (int32_t i = 0; i < q->blocks; i++) {
        const char *block = ow_name(graph, "model.visual.blocks.%d", i);
        ow_begin_block(graph);
        x = ow_qwen_attention(q, graph, block, norm(graph, block, "norm1", x), x, false);
        x = mlp(graph, ow_within(graph, block, "mlp"), norm(graph, block, "norm2", x), width, activation,
                (ow_linear_shape){q->hidden, true, x});
        if (depth < vision->depth && ow_qwen_lists(config, DEEPSTACK, i)) {
            const char *merger = ow_name(graph, "model.visual.deepstack_merger_list.%d", depth - 1);
            const ow_id normed = norm(graph, merger, "norm", ow_merge_patches(vision, graph, x));
            features[depth++] = mlp(graph, merger, normed, merged, OW_GELU, to_text);
        }
    }
    ow_begin_exit(graph);
    x = ow_merge_patches(vision, graph, norm(graph, "model.visual.merger", "norm", x));
    features[0] = mlp(graph, "model.visual.merger", x, merged, OW_GELU, to_text);
    ow_end_with(graph, depth > 1 ? ow_side_by_side(graph, features, depth) : features[0]);
}

#define FAMILY(model_type)                                                                                            \
    {                                                                                                                 \
        model_type, read_settings, ow_qwen_lay_out, ow_qwen_spell,                                                    \
            .fill = fill, .build = build, .rewrite_text = ow_qwen_rewrite_text, .describe_row = ow_qwen_describe_row, \
            .renames = {                                                                                              \
                {"model.visual.", "visual."},                                                                         \
                {"model.visual.", "model.language_model.visual."}                                                     \
            }                                                                                                         \
    }

const ow_vision_family ow_qwen3_vl_vision = FAMILY("qwen3_vl"), ow_qwen3_vl_moe_vision = FAMILY("qwen3_vl_moe");
const ow_vision_family ow_qwen3_5_vision = FAMILY("qwen3_5"), ow_qwen3_5_moe_vision = FAMILY("qwen3_5_moe");
