// Idefics3 and SmolVLM. An image becomes a grid of square tiles, and one more view of the whole. SigLIP reads each, and
// a linear layer makes a token of each square of patches.
#include "model/vision/family.h"

#include <math.h>

typedef struct {
    int32_t longest_edge; // that every image is first scaled to; 0 for none
    int32_t tile, patch;  // sides, in pixels
    int32_t tokens;       // of a view
    bool splits;
} settings;

typedef struct {
    int32_t width, height;
} extent;

enum { LONGEST_EDGE = 4096 }; // transformers' own limit

static int32_t edge_under(ow_config *processor, const char *key, int32_t fallback) {
    json_t *whole = processor->root, *size = json_object_get(whole, key);
    if (!size)
        return fallback;
    processor->root = size;
    const int32_t edge = ow_config_size(processor, "longest_edge", OW_REQUIRED, OW_MAX_VIEW_SIDE);
    processor->root = whole;
    return edge;
}

static void read_settings(ow_vision *vision, ow_config *model, ow_config *processor) {
    settings *s = vision->settings = ow_vision_settings(vision, model, sizeof *s);
    if (!s)
        return;
    const int32_t group = ow_config_size(model, "scale_factor", 2, 16);
    vision->mark = "<image>";
    vision->token_id = vision->lookup_id = ow_config_size(model, "image_token_id", 128257, OW_MAX_VOCABULARY);
    vision->merge = group * group;
    vision->filter = ow_config_get(processor->root, "resample") ? vision->filter : OW_LANCZOS;
    s->tile = edge_under(processor, "max_image_size", 364);
    s->longest_edge =
        ow_config_flag(processor, processor->root, "do_resize", true) ? edge_under(processor, "size", 4 * 364) : 0;
    s->splits = ow_config_flag(processor, processor->root, "do_image_splitting", true);
    vision->working_side =
        (int32_t)ow_round_up((size_t)(s->longest_edge ? s->longest_edge : LONGEST_EDGE), (size_t)s->tile);

    model->root = json_object_get(model->root, "vision_config");
    ow_config_defaults(model, "{\"hidden_size\": 1152, \"num_attention_heads\": 16, \"patch_size\": 32}");
    s->patch = ow_config_size(model, "patch_size", OW_REQUIRED, OW_MAX_PATCH_SIDE);
    const int32_t across = ow_config_size(model, "image_size", 224, OW_MAX_VIEW_SIDE) / s->patch;
    s->tokens = across * across / vision->merge;
    if (across == 0 || across % group != 0)
        ow_config_refuse(model, "the patches along the vision tower's image_size must be a multiple of scale_factor");
    if (model->status == OW_OK && s->tile / s->patch != across)
        ow_config_refuse(processor, "max_image_size must be the image_size of the vision tower in config.json");
}

// With its longer side at `edge`, and the other even.
static extent scaled(extent image, int32_t edge) {
    const double aspect = (double)image.width / image.height;
    const bool lies = image.width >= image.height;
    const int32_t other = (int32_t)(lies ? edge / aspect : edge * aspect), even = OW_MAX(other + other % 2, 1);
    return lies ? (extent){edge, even} : (extent){even, edge};
}

static extent in_whole_tiles(extent image, int32_t tile) {
    const double aspect = (double)image.width / image.height;
    const bool lies = image.width >= image.height;
    const int32_t edge = (int32_t)ow_round_up((size_t)(lies ? image.width : image.height), (size_t)tile);
    const int32_t other = (int32_t)ow_round_up((size_t)fmax(lies ? edge / aspect : edge * aspect, 1), (size_t)tile);
    return lies ? (extent){edge, other} : (extent){other, edge};
}

static int32_t views_of(const settings *s, extent image) {
    const extent grid = in_whole_tiles(image, s->tile);
    const int32_t tiles = grid.width / s->tile * (grid.height / s->tile);
    return s->splits && tiles > 1 ? tiles + 1 : 1;
}

// The image's size before it is stretched to whole tiles. --max-pixels shortens its longer side, a tile at a time.
static extent first_size(const ow_vision *vision, extent image) {
    const settings *s = vision->settings;
    const int32_t own = OW_MAX(image.width, image.height);
    int32_t edge = OW_MIN(s->longest_edge ? s->longest_edge : own, LONGEST_EDGE);
    extent size = !s->longest_edge && edge == own ? image : scaled(image, edge);
    while (vision->max_pixels > 0 && edge > s->tile &&
           (int64_t)views_of(s, size) * s->tile * s->tile > vision->max_pixels) {
        edge = (edge - 1) / s->tile * s->tile;
        size = scaled(image, edge);
    }
    return size;
}

// `across` and `down` count tiles, and are 0 where the whole is the only view.
static const char *lay_out(const ow_vision *vision, int32_t width, int32_t height, ow_image_layout *layout) {
    const settings *s = vision->settings;
    const extent size = first_size(vision, (extent){width, height}), grid = in_whole_tiles(size, s->tile);
    const int32_t views = views_of(s, size);
    *layout = (ow_image_layout){
        s->tile,  s->tile, views, views > 1 ? grid.width / s->tile : 0, views > 1 ? grid.height / s->tile : 0,
        s->tokens};
    return NULL;
}

static void spell(const ow_vision *vision, const ow_image_layout *layout, ow_text *text) {
    for (int32_t view = 0; view < layout->views; view++) {
        const bool is_tile = view + 1 < layout->views;
        if (view > 0 && view % layout->across == 0)
            ow_text_add(text, is_tile ? "\n" : "\n\n");
        ow_text_add(text, "<fake_token_around_image>");
        if (is_tile)
            ow_text_addf(text, "<row_%d_col_%d>", view / layout->across + 1, view % layout->across + 1);
        else
            ow_text_add(text, "<global-img>");
        for (int32_t token = 0; token < layout->tokens; token++)
            ow_text_add(text, vision->mark);
    }
    ow_text_add(text, "<fake_token_around_image>");
}

// Replaces *image, whose memory is NULL unless it is an earlier result.
static ow_status resize_to(const ow_vision *vision, extent size, ow_image *image, ow_error *error) {
    uint8_t *pixels = ow_alloc((size_t)size.width * (size_t)size.height, 3);
    const ow_status status = pixels ? ow_image_resize(image, size.width, size.height, vision->filter, pixels, error)
                                    : ow_out_of_memory(error);
    ow_free(image->memory);
    *image = (ow_image){size.width, size.height, pixels, 3, (ptrdiff_t)size.width * 3, pixels};
    return status;
}

// Each step starts from the last one's pixels, as in transformers.
static ow_status resize(const ow_vision *vision, const ow_image_layout *layout, const ow_image *original,
                        uint8_t *pixels, ow_error *error) {
    const settings *s = vision->settings;
    const extent size = first_size(vision, (extent){original->width, original->height});
    const ptrdiff_t line = (ptrdiff_t)s->tile * 3;
    ow_image image = *original;
    image.memory = NULL;
    ow_status status = resize_to(vision, size, &image, error);
    if (status == OW_OK && s->splits)
        status = resize_to(vision, in_whole_tiles(size, s->tile), &image, error);
    for (int64_t tile = 0; status == OW_OK && tile + 1 < layout->views; tile++)
        for (int64_t y = 0; y < s->tile; y++, pixels += line)
            memcpy(pixels,
                   image.origin + (tile / layout->across * s->tile + y) * image.down + tile % layout->across * line,
                   (size_t)line);
    if (status == OW_OK)
        status = ow_image_resize(&image, s->tile, s->tile, vision->filter, pixels, error);
    ow_free(image.memory);
    return status;
}

static void fill(const ow_vision *vision, const ow_image_layout *layout, const uint8_t *pixels, ow_tower_view *view) {
    const settings *s = vision->settings;
    ow_fill_square_view(vision, layout, pixels, s->patch, view);
}

static void build(const ow_vision *vision, ow_config *config, ow_graph *graph) {
    config->root = vision->text_config;
    const int32_t hidden = ow_config_size(config, "hidden_size", OW_REQUIRED, OW_MAX_WIDTH);
    config->root = json_object_get(vision->config, "vision_config");
    const ow_id merged = ow_merge_patches(vision, graph, ow_siglip(config, graph, "model.vision_model"));
    ow_end_with(graph, ow_linear(graph, "model.connector.modality_projection.proj", merged, (ow_linear_shape){hidden}));
}

const ow_vision_family ow_idefics3_vision = {"idefics3", read_settings, lay_out, spell, resize, fill, build};
const ow_vision_family ow_smolvlm_vision = {"smolvlm", read_settings, lay_out, spell, resize, fill, build};
