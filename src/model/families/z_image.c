// Z-Image: the image and its caption each pass blocks of their own, and then blocks of one stream. Both are padded with
// learned rows. The image's padding lies among the context, since nothing is predicted for it.
#include "model/diffusion/layers.h"

enum { TIME_FEATURES = 256, TIME_WIDTH = 1024, MOST_TIME_OUTPUTS = 256 };

typedef struct {
    ow_diffusion d;
    ow_norm_shape norm;
    int32_t width;
} z_image;

static ow_id block_norm(const z_image *m, const char *part, ow_id x) {
    return ow_rmsnorm(m->d.graph, ow_within(m->d.graph, m->d.block, part), x, m->norm);
}

static ow_id attention(const z_image *m, ow_id x) {
    const ow_diffusion *d = &m->d;
    x = ow_block_layer(d, "attention.to_out.0", ow_self_attend(d, "attention", x, d->hidden), d->hidden);
    return block_norm(m, "attention_norm2", x);
}

static ow_id feed_forward(const z_image *m, ow_id x) {
    static const char *const parts[] = {"feed_forward.w1", "feed_forward.w3", "feed_forward.w2"};
    return block_norm(m, "ffn_norm2", ow_swiglu(&m->d, parts, x, m->width));
}

static void begin_block(z_image *m, const char *list, int32_t index) {
    m->d.block = ow_name(m->d.graph, "%s.%d", list, index);
    ow_begin_block(m->d.graph);
}

static ow_id caption_block(const z_image *m, ow_id x) {
    x = ow_add(m->d.graph, attention(m, block_norm(m, "attention_norm1", x)), x, 1);
    return ow_add(m->d.graph, feed_forward(m, block_norm(m, "ffn_norm1", x)), x, 1);
}

// Attention and the MLP each have a scale and a gate.
static ow_id modulated_block(const z_image *m, ow_id x, ow_id time) {
    ow_graph *graph = m->d.graph;
    ow_diffusion biased = m->d;
    biased.bias = true;
    const ow_id by =
        ow_frozen_layer(&biased, ow_within(graph, m->d.block, "adaLN_modulation.0"), time, 4 * m->d.hidden);
    const ow_id gates = ow_tanh(graph, by);
    ow_id y = attention(m, ow_modulate(graph, block_norm(m, "attention_norm1", x), by, 0, OW_NO_SHIFT));
    x = ow_gated_add(graph, y, gates, 1, x);
    y = feed_forward(m, ow_modulate(graph, block_norm(m, "ffn_norm1", x), by, 2, OW_NO_SHIFT));
    return ow_gated_add(graph, y, gates, 3, x);
}

// The learned row on the rows that are `marked`, where `words` has zeros; and zeros on all others.
static ow_id padding(ow_graph *graph, const char *name, ow_id words, ow_id marked) {
    return ow_times(graph, ow_add_vector(graph, name, words), marked);
}

static bool is_one_number(const ow_config *config, const char *key, double number) {
    const json_t *list = ow_config_get(config->root, key);
    return json_array_size(list) == 1 && json_number_value(json_array_get(list, 0)) == number;
}

// Also gives the heads' sizes the keys that the other families have for them.
static void check_config(ow_config *config) {
    json_t *root = config->root;
    ow_config_defaults(config, "{\"all_patch_size\": [2], \"all_f_patch_size\": [1], \"axes_dims\": [32, 48, 48], "
                               "\"rope_theta\": 256}");
    const int32_t hidden = ow_config_size(config, "dim", 3840, OW_MAX_WIDTH);
    const int32_t heads = ow_config_size(config, "n_heads", 30, OW_MAX_HEADS);
    if (hidden % heads != 0 || ow_config_size(config, "n_kv_heads", heads, OW_MAX_HEADS) != heads)
        ow_config_refuse(config, "n_heads must divide dim, and equal n_kv_heads");
    if (!is_one_number(config, "all_patch_size", 2) || !is_one_number(config, "all_f_patch_size", 1) ||
        ow_config_number(config, root, "t_scale", 1000) != 1000 || !ow_config_flag(config, root, "qk_norm", true))
        ow_config_refuse(config, "all_patch_size must be [2], all_f_patch_size [1], t_scale 1000, and qk_norm true");
    ow_refuse_if_set(config, "siglip_feat_dim");
    if (config->status == OW_OK &&
        (json_object_set_new(root, "attention_head_dim", json_integer(hidden / heads)) != 0 ||
         json_object_set_new(root, "num_attention_heads", json_integer(heads)) != 0 ||
         json_object_set(root, "axes_dims_rope", json_object_get(root, "axes_dims")) != 0))
        config->status = ow_out_of_memory(config->error);
}

void ow_z_image(ow_config *config, ow_graph *graph) {
    check_config(config);
    const ow_diffusion ends = ow_read_diffusion(config, graph, 3, true);
    z_image m = {ends, {(float)ow_config_number(config, config->root, "norm_eps", 1e-5)}, ends.hidden * 8 / 3};
    m.d.bias = false;
    m.d.epsilon = 1e-5F;
    const int32_t channels = 4 * ow_config_size(config, "in_channels", 16, OW_MAX_WIDTH / 4);
    const int32_t refiners = ow_config_size(config, "n_refiner_layers", 2, OW_MAX_BLOCKS / 4);
    const int32_t blocks = ow_config_size(config, "n_layers", 30, OW_MAX_BLOCKS / 2);

    ow_id time = ow_input(graph, OW_TIME, OW_SEGMENT_ROWS, TIME_FEATURES);
    time = ow_glu(graph, OW_SILU, ow_frozen_layer(&ends, "t_embedder.mlp.0", time, TIME_WIDTH), 0);
    time = ow_frozen_layer(&ends, "t_embedder.mlp.2", time, OW_MIN(ends.hidden, MOST_TIME_OUTPUTS));
    const ow_id kinds = ow_input(graph, OW_CONTEXT_KINDS, OW_CONTEXT_ROWS, OW_CONTEXT_KIND_COUNT);
    ow_id is[OW_CONTEXT_KIND_COUNT];
    for (int32_t kind = 0; kind < OW_CONTEXT_KIND_COUNT; kind++)
        is[kind] = ow_columns(graph, kinds, kind, 1);
    ow_id words =
        ow_input(graph, OW_CAPTION, OW_CONTEXT_ROWS, ow_config_size(config, "cap_feat_dim", 2560, OW_MAX_WIDTH));
    words = ow_frozen_layer(&ends, "cap_embedder.1", ow_rmsnorm(graph, "cap_embedder.0", words, m.norm), ends.hidden);
    words = ow_times(graph, words, is[OW_WORD]);
    ow_id caption = ow_add(graph, words, padding(graph, "cap_pad_token", words, is[OW_CAPTION_PADDING]), 1);
    ow_streams x = {padding(graph, "x_pad_token", words, is[OW_IMAGE_PADDING])};
    x.targets = ow_frozen_layer(&ends, "all_x_embedder.2-1",
                                ow_input(graph, OW_NOISY_PATCHES, OW_TARGET_ROWS, channels), ends.hidden);
    ow_id rows = ow_join(graph, x);

    // `caption` has rows for the image's padding, and `rows` for the caption. Neither is seen, and both are dropped.
    m.d.by_subsegments = true;
    for (int32_t i = 0; i < refiners; i++) {
        begin_block(&m, "context_refiner", i);
        caption = caption_block(&m, caption);
    }
    for (int32_t i = 0; i < refiners; i++) {
        begin_block(&m, "noise_refiner", i);
        rows = modulated_block(&m, rows, time);
    }
    x = ow_split(graph, rows);
    caption = ow_times(graph, caption, ow_add(graph, is[OW_WORD], is[OW_CAPTION_PADDING], 1));
    x.context = ow_add(graph, ow_times(graph, x.context, is[OW_IMAGE_PADDING]), caption, 1);
    rows = ow_join(graph, x);

    m.d.by_subsegments = false;
    for (int32_t i = 0; i < blocks; i++) {
        begin_block(&m, "layers", i);
        rows = modulated_block(&m, rows, time);
    }
    ow_begin_exit(graph);
    const ow_id by =
        ow_frozen_layer(&ends, "all_final_layer.2-1.adaLN_modulation.1", ow_glu(graph, OW_SILU, time, 0), ends.hidden);
    rows = ow_modulate(graph, ow_plain_norm(&ends, ow_split(graph, rows).targets), by, 0, OW_NO_SHIFT);
    // Its time runs from noise to the image, and so does its velocity.
    ow_end_with(graph, ow_add(graph, ow_frozen_layer(&ends, "all_final_layer.2-1.linear", rows, channels), 0, -1));
}
