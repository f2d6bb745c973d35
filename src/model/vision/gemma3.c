// Gemma 3. SigLIP reads the image squeezed into a square, and a token is the mean of a square of patches. In the text
// model an image's tokens all see each other.
#include "model/vision/family.h"

#include <math.h>

typedef struct {
    int32_t side, patch; // in pixels
    int32_t tokens;
} settings;

// Older configs call an id an index.
static int32_t image_token(ow_config *model) {
    const char *key = ow_config_get(model->root, "image_token_id") ? "image_token_id" : "image_token_index";
    return ow_config_size(model, key, 262144, OW_MAX_VOCABULARY);
}

static void read_settings(ow_vision *vision, ow_config *model, ow_config *processor) {
    settings *s = vision->settings = ow_vision_settings(vision, model, sizeof *s);
    if (!s)
        return;
    vision->mark = "<start_of_image>";
    vision->token_id = image_token(model); // it may lie past the vocabulary, so `lookup_id` stays 0
    vision->whole_images = OW_IN_ALL_LAYERS;
    vision->filter = ow_config_get(processor->root, "resample") ? vision->filter : OW_BILINEAR;
    s->tokens = ow_config_size(model, "mm_tokens_per_image", 256, OW_MAX_WIDTH);
    model->root = json_object_get(model->root, "vision_config");
    s->side = ow_config_size(model, "image_size", 224, OW_MAX_VIEW_SIDE);
    s->patch = ow_config_size(model, "patch_size", 16, OW_MAX_PATCH_SIDE);
    const int32_t across = s->side / s->patch, group = across / (int32_t)sqrt(s->tokens);
    if (group == 0 || group > 16 || (int64_t)group * group * s->tokens != (int64_t)across * across)
        ow_config_refuse(model, "mm_tokens_per_image must divide the vision tower's patches into equal squares");
    vision->merge = model->status == OW_OK ? group * group : 1;
    const json_t *size = ow_config_get(processor->root, "size");
    if (model->status == OW_OK && (ow_config_number(processor, size, "width", 224) != s->side ||
                                   ow_config_number(processor, size, "height", 224) != s->side))
        ow_config_refuse(processor, "\"size\" must be the image_size of the vision tower in config.json");
}

static const char *lay_out(const ow_vision *vision, int32_t width, int32_t height, ow_image_layout *layout) {
    (void)width, (void)height;
    const settings *s = vision->settings;
    *layout = (ow_image_layout){s->side, s->side, 1, .tokens = s->tokens};
    return NULL;
}

static void spell(const ow_vision *vision, const ow_image_layout *layout, ow_text *text) {
    ow_text_addf(text, "\n\n%s", vision->mark);
    for (int32_t token = 0; token < layout->tokens; token++)
        ow_text_add(text, "<image_soft_token>");
    ow_text_add(text, "<end_of_image>\n\n");
}

static void fill(const ow_vision *vision, const ow_image_layout *layout, const uint8_t *pixels, ow_tower_view *view) {
    const settings *s = vision->settings;
    ow_fill_square_view(vision, layout, pixels, s->patch, view);
}

static void build(const ow_vision *vision, ow_config *config, ow_graph *graph) {
    config->root = vision->text_config;
    const int32_t hidden = ow_config_size(config, "hidden_size", OW_REQUIRED, OW_MAX_WIDTH);
    config->root = json_object_get(vision->config, "vision_config");
    const ow_norm_shape norm = {(float)ow_config_number(config, config->root, "layer_norm_eps", 1e-6), 1};
    ow_id x = ow_pool_patches(vision, graph, ow_siglip(config, graph, "model.vision_tower"), 1);
    x = ow_rmsnorm(graph, "model.multi_modal_projector.mm_soft_emb_norm", x, norm);
    const char *matrix = "model.multi_modal_projector.mm_input_projection_weight";
    ow_end_with(graph,
                ow_linear(graph, matrix, x,
                          (ow_linear_shape){hidden, .transposed = true, .no_adapter = true, .weight_name = matrix}));
}

const ow_vision_family ow_gemma3_vision = {"gemma3",
                                           read_settings,
                                           lay_out,
                                           spell,
                                           .fill = fill,
                                           .build = build,
                                           .renames = {{"model.vision_tower.", "vision_tower.vision_model."},
                                                       {"model.vision_tower.", "vision_tower."},
                                                       {"model.vision_tower.", "model.vision_tower.vision_model."},
                                                       {"model.multi_modal_projector.", "multi_modal_projector."}}};
