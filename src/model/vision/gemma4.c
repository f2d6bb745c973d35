// Gemma 4. An image keeps its shape, and is scaled to fill a budget of tokens; `across` and `down` count those. The
// tower is built like the text model, and a token is the mean of a square of patches. The 12B has no tower: a linear
// layer reads each token's pixels. In the larger models an image's tokens all see each other: as in transformers, in
// the layers that slide, or in all of the 12B's.
#include "model/vision/family.h"

#include <math.h>

enum { PATCHES, FIRST_HALF_ROTATIONS, WHOLE_ROTATIONS }; // the tower's inputs

typedef struct {
    int32_t patch, group; // a patch's side in pixels, and a token's in patches
    int32_t budget;       // of tokens
    int32_t places;       // learned positions on each axis
    int32_t head_size;
    double theta;
} settings;

static bool has_tower(const ow_vision *vision) {
    return vision->family == &ow_gemma4_vision;
}

// ---- The processor ----

// The processor takes no other budgets, so --max-pixels chooses among these.
static int32_t budget_of(const ow_vision *vision, ow_config *processor, int64_t token_pixels) {
    static const int32_t budgets[] = {70, 140, 280, 560, 1120};
    const int32_t usual = ow_config_size(processor, "max_soft_tokens", 280, INT32_MAX);
    int32_t chosen = budgets[0];
    bool known = false;
    for (size_t i = 0; i < OW_COUNT(budgets) && budgets[i] <= usual; i++) {
        known = budgets[i] == usual;
        if (vision->max_pixels == 0 || budgets[i] * token_pixels <= vision->max_pixels)
            chosen = budgets[i];
    }
    if (!known)
        ow_config_refuse(processor, "\"max_soft_tokens\" must be 70, 140, 280, 560 or 1120");
    return chosen;
}

static void read_settings(ow_vision *vision, ow_config *model, ow_config *processor) {
    settings *s = vision->settings = ow_vision_settings(vision, model, sizeof *s);
    if (!s)
        return;
    json_t *tower = json_object_get(model->root, "vision_config");
    vision->mark = "<|image|>";
    vision->token_id = ow_config_size(model, "image_token_id", 258880, OW_MAX_VOCABULARY);
    model->root = vision->text_config;
    vision->lookup_id = ow_config_count(model, "pad_token_id", OW_MAX_VOCABULARY);
    // The text's family has refused every word but "vision". The 12B has that unless its config says null.
    const json_t *bidirectional = json_object_get(model->root, "use_bidirectional_attention");
    if (bidirectional ? json_is_string(bidirectional) : !has_tower(vision))
        vision->whole_images = has_tower(vision) ? OW_IN_SLIDING_LAYERS : OW_IN_ALL_LAYERS;
    model->root = tower;
    s->patch = ow_config_size(model, "patch_size", 16, OW_MAX_PATCH_SIDE);
    s->group = ow_config_size(model, "pooling_kernel_size", 3, 8);
    s->places = has_tower(vision) ? ow_config_size(model, "position_embedding_size", 10240, OW_MAX_WIDTH)
                                  : ow_config_size(model, "mm_posemb_size", 1120, OW_MAX_WIDTH);
    s->head_size = ow_config_size(model, "head_dim", 64, OW_MAX_WIDTH / OW_MAX_HEADS);
    s->theta = ow_config_number(model, ow_config_get(tower, "rope_parameters"), "rope_theta", 100);
    if (s->head_size % 4 != 0 || s->theta == 0)
        ow_config_refuse(model, "the vision tower needs a head_dim that is a multiple of 4, and a rope_theta above 0");
    vision->merge = has_tower(vision) ? s->group * s->group : 1;
    if (model->status != OW_OK)
        return;
    if (ow_config_size(processor, "patch_size", 16, INT32_MAX) != s->patch ||
        ow_config_size(processor, "pooling_kernel_size", 3, INT32_MAX) != s->group)
        ow_config_refuse(processor,
                         "patch_size and pooling_kernel_size must be those of the vision tower in config.json");
    s->budget = budget_of(vision, processor, (int64_t)s->patch * s->patch * s->group * s->group);
    const bool normalizes = ow_config_flag(processor, processor->root, "do_normalize", false);
    for (int c = 0; c < 3; c++) {
        vision->mean[c] = normalizes && ow_config_get(processor->root, "image_mean") ? vision->mean[c] : 0;
        vision->deviation[c] = normalizes && ow_config_get(processor->root, "image_std") ? vision->deviation[c] : 1;
    }
}

static const char *lay_out(const ow_vision *vision, int32_t width, int32_t height, ow_image_layout *layout) {
    const settings *s = vision->settings;
    const int32_t side = s->patch * s->group;
    const double growth = sqrt((double)s->budget * side * side / ((double)width * height));
    int32_t across = (int32_t)(growth * width / side), down = (int32_t)(growth * height / side);
    if (across == 0 || down == 0) { // a strip, one token thick
        const int32_t length = OW_MIN(OW_MAX(width, height) / OW_MIN(width, height), s->budget);
        across = width > height ? length : 1;
        down = width > height ? 1 : length;
    }
    if (OW_MAX(across, down) * (has_tower(vision) ? s->group : 1) > s->places)
        return "the model has learned no positions for so long a side";
    *layout = (ow_image_layout){across * side, down * side, 1, across, down, across * down};
    return NULL;
}

static void spell(const ow_vision *vision, const ow_image_layout *layout, ow_text *text) {
    ow_text_add(text, "<|image>");
    for (int32_t token = 0; token < layout->tokens; token++)
        ow_text_add(text, vision->mark);
    ow_text_add(text, "<image|>");
}

// The square of `side` pixels that is the x-th and y-th of such, as [side, side, 3].
static void copy_square(const ow_vision *vision, const ow_image_layout *layout, const uint8_t *pixels, int64_t x,
                        int64_t y, int64_t side, float *square) {
    for (int64_t row = y * side; row < (y + 1) * side; row++)
        for (int64_t i = 0; i < 3 * side; i++)
            *square++ = ow_normalize_pixel(vision, pixels[(row * layout->width + x * side) * 3 + i], (int)(i % 3));
}

// From one position to another. Each one's angle is rounded as in transformers.
static void set_rotations(const settings *s, int32_t from, int32_t to, float *rotations) {
    const int32_t pairs = s->head_size / 4;
    for (int32_t pair = 0; pair < pairs; pair++) {
        const float frequency = 1 / powf((float)s->theta, (float)pair / (float)pairs);
        const double angle = (double)((float)to * frequency) - (double)((float)from * frequency);
        rotations[pair] = (float)cos(angle);
        rotations[pairs + pair] = (float)sin(angle);
    }
}

// Each half of a head has a rope of its own, the first by the patch's column and the second by its row. So both halves
// are turned by the row, and the first by the difference too.
static void fill_patches(const ow_vision *vision, const ow_image_layout *layout, const uint8_t *pixels,
                         ow_tower_view *view) {
    const settings *s = vision->settings;
    const int64_t cols = 3 * (int64_t)s->patch * s->patch;
    for (int32_t patch = 0; patch < layout->tokens * vision->merge; patch++) {
        const int32_t token = patch / vision->merge, within = patch % vision->merge;
        const int32_t x = token % layout->across * s->group + within % s->group,
                      y = token / layout->across * s->group + within / s->group;
        float *square = view->inputs[PATCHES] + patch * cols;
        copy_square(vision, layout, pixels, x, y, s->patch, square);
        for (int64_t i = 0; i < cols; i++)
            square[i] = 2 * (square[i] - 0.5F);
        set_rotations(s, y, x, view->inputs[FIRST_HALF_ROTATIONS] + (int64_t)patch * s->head_size / 2);
        set_rotations(s, 0, y, view->inputs[WHOLE_ROTATIONS] + (int64_t)patch * s->head_size / 2);
        view->ids[patch] = x;
        view->positions[patch] = s->places + y;
    }
}

static void fill_tokens(const ow_vision *vision, const ow_image_layout *layout, const uint8_t *pixels,
                        ow_tower_view *view) {
    const settings *s = vision->settings;
    const int64_t side = (int64_t)s->patch * s->group;
    for (int32_t token = 0; token < layout->tokens; token++) {
        const int32_t x = token % layout->across, y = token / layout->across;
        copy_square(vision, layout, pixels, x, y, side, view->inputs[PATCHES] + 3 * side * side * token);
        view->ids[token] = 2 * x;
        view->positions[token] = 2 * y + 1;
    }
}

// ---- The tower ----

typedef struct {
    ow_transformer t;
    int32_t width;
    bool clips;
} tower;

// A layer whose input and output may be clamped to the ranges that it was trained with.
static ow_id project(const tower *m, const char *part, ow_id x, int32_t outputs) {
    ow_graph *graph = m->t.graph;
    const char *module = ow_part(&m->t, part);
    if (m->clips)
        x = ow_clamp(graph, x, ow_within(graph, module, "input_min"), ow_within(graph, module, "input_max"));
    x = ow_linear(graph, ow_within(graph, module, "linear"), x, (ow_linear_shape){outputs});
    return m->clips ? ow_clamp(graph, x, ow_within(graph, module, "output_min"), ow_within(graph, module, "output_max"))
                    : x;
}

static ow_id position_heads(const ow_transformer *t, const char *norm, ow_id x) {
    x = ow_position_heads(t, norm, x, t->graph->inputs[FIRST_HALF_ROTATIONS]);
    return ow_rope(t->graph, x, t->graph->inputs[WHOLE_ROTATIONS], t->head_size / 2);
}

static ow_id block(const tower *m, ow_id x) {
    const ow_transformer *t = &m->t;
    ow_graph *graph = t->graph;
    const int32_t keys = t->kv_heads * t->head_size;
    ow_id y = ow_norm(t, "input_layernorm", x);
    const ow_id q = position_heads(t, "self_attn.q_norm", project(m, "self_attn.q_proj", y, t->heads * t->head_size));
    const ow_id k = position_heads(t, "self_attn.k_norm", project(m, "self_attn.k_proj", y, keys));
    const ow_id v = ow_rmsnorm(graph, NULL, project(m, "self_attn.v_proj", y, keys),
                               (ow_norm_shape){t->norm.epsilon, .head_size = t->head_size});
    y = ow_attend(graph, q, k, v, (ow_attention_shape){t->head_size, 1, .bidirectional = true});
    x = ow_add(graph, ow_norm(t, "post_attention_layernorm", project(m, "self_attn.o_proj", y, t->hidden)), x, 1);
    y = ow_norm(t, "pre_feedforward_layernorm", x);
    const ow_id gate = project(m, "mlp.gate_proj", y, m->width);
    const ow_id up = project(m, "mlp.up_proj", y, m->width);
    y = project(m, "mlp.down_proj", ow_glu(graph, t->activation, gate, up), t->hidden);
    return ow_add(graph, ow_norm(t, "post_feedforward_layernorm", y), x, 1);
}

static void end_with_projection(const ow_vision *vision, ow_config *config, ow_graph *graph, const char *module,
                                ow_id x) {
    x = ow_rmsnorm(graph, NULL, x,
                   (ow_norm_shape){(float)ow_config_number(config, config->root, "rms_norm_eps", 1e-6)});
    config->root = vision->text_config;
    const int32_t hidden = ow_config_size(config, "hidden_size", OW_REQUIRED, OW_MAX_WIDTH);
    ow_end_with(graph,
                ow_linear(graph, ow_within(graph, module, "embedding_projection"), x, (ow_linear_shape){hidden}));
}

static tower read_tower(const settings *s, ow_config *config, ow_graph *graph) {
    tower m = {{config, graph, .head_size = s->head_size, .normed_heads = true}};
    m.t.layers = ow_config_size(config, "num_hidden_layers", 16, OW_MAX_BLOCKS);
    m.t.hidden = ow_config_size(config, "hidden_size", 768, OW_MAX_HEADS * 16);
    m.t.heads = ow_config_size(config, "num_attention_heads", 12, OW_MAX_HEADS);
    m.t.kv_heads = ow_config_size(config, "num_key_value_heads", 12, OW_MAX_HEADS);
    m.t.norm.epsilon = (float)ow_config_number(config, config->root, "rms_norm_eps", 1e-6);
    m.t.activation = ow_configured_activation(config, "hidden_activation", "gelu_pytorch_tanh");
    m.width = ow_config_size(config, "intermediate_size", 3072, OW_MAX_WIDTH);
    m.clips = ow_config_flag(config, config->root, "use_clipped_linears", false);
    if (m.t.heads % m.t.kv_heads != 0)
        ow_config_refuse(config,
                         "the vision tower's num_attention_heads must be a multiple of its num_key_value_heads");
    return m;
}

static void build_tower(const ow_vision *vision, ow_config *config, ow_graph *graph) {
    const settings *s = vision->settings;
    config->root = json_object_get(config->root, "vision_config");
    tower m = read_tower(s, config, graph);
    const ow_id patches = ow_input(graph, PATCHES, OW_TOKEN_ROWS, 3 * s->patch * s->patch);
    ow_input(graph, FIRST_HALF_ROTATIONS, OW_TOKEN_ROWS, s->head_size / 2);
    ow_input(graph, WHOLE_ROTATIONS, OW_TOKEN_ROWS, s->head_size / 2);
    const ow_id places = ow_embedding_of_two_axes(graph, "model.vision_tower.patch_embedder.position_embedding_table",
                                                  2 * s->places, m.t.hidden);
    ow_id x = ow_linear(graph, "model.vision_tower.patch_embedder.input_proj", patches,
                        (ow_linear_shape){m.t.hidden, .residual = places, .no_adapter = true});
    for (int32_t i = 0; i < m.t.layers; i++) {
        m.t.layer = ow_name(graph, "model.vision_tower.encoder.layers.%d", i);
        ow_begin_block(graph);
        x = block(&m, x);
    }
    ow_begin_exit(graph);
    x = ow_pool_patches(vision, graph, x, sqrtf((float)m.t.hidden));
    if (ow_config_flag(config, config->root, "standardize", false))
        x = ow_standardize(graph, x, "model.vision_tower.std_bias", "model.vision_tower.std_scale");
    end_with_projection(vision, config, graph, "model.embed_vision", x);
}

static void build_embedder(const ow_vision *vision, ow_config *config, ow_graph *graph) {
    const settings *s = vision->settings;
    const int32_t side = s->patch * s->group;
    config->root = json_object_get(config->root, "vision_config");
    const int32_t hidden = ow_config_size(config, "mm_embed_dim", 3840, OW_MAX_WIDTH);
    ow_id x = ow_input(graph, PATCHES, OW_TOKEN_ROWS, 3 * side * side);
    const ow_id places = ow_embedding_of_two_axes(graph, "model.embed_vision.pos_embedding", 2 * s->places, hidden);
    ow_begin_block(graph);
    x = ow_layernorm(graph, "model.embed_vision.patch_ln1", x, 1e-5F);
    x = ow_linear(graph, "model.embed_vision.patch_dense", x, (ow_linear_shape){hidden, true});
    x = ow_add(graph, ow_layernorm(graph, "model.embed_vision.patch_ln2", x, 1e-5F), places, 1);
    ow_begin_exit(graph);
    x = ow_merge_patches(vision, graph, ow_layernorm(graph, "model.embed_vision.pos_norm", x, 1e-5F));
    end_with_projection(vision, config, graph, "model.embed_vision.multimodal_embedder", x);
}

const ow_vision_family ow_gemma4_vision = {"gemma4", read_settings,        lay_out,
                                           spell,    .fill = fill_patches, .build = build_tower};
const ow_vision_family ow_gemma4_unified_vision = {
    "gemma4_unified",
    read_settings,
    lay_out,
    spell,
    .fill = fill_tokens,
    .build = build_embedder,
    .renames = {{"model.embed_vision.", "model.vision_embedder."},
                {"model.embed_vision.multimodal_embedder.", "model.embed_vision."}}};
