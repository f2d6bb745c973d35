#include "model/diffusion/layers.h"

#include <math.h>

ow_rope_axes ow_read_rope_axes(ow_config *config, int32_t axes) {
    const json_t *sizes = ow_config_get(config->root, "axes_dims_rope");
    ow_rope_axes rope = {axes, .theta = ow_config_number(config, config->root, "rope_theta", 10000)};
    double left = ow_config_size(config, "attention_head_dim", OW_REQUIRED, OW_MAX_WIDTH / OW_MAX_HEADS);
    bool valid = json_array_size(sizes) == (size_t)axes && rope.theta > 0;
    for (int32_t axis = 0; valid && axis < axes; axis++) {
        const double size = json_number_value(json_array_get(sizes, (size_t)axis));
        valid = size >= 2 && size <= left && fmod(size, 2) == 0;
        rope.sizes[axis] = valid ? (int32_t)size : 0;
        left -= size;
    }
    if (!valid || left != 0)
        ow_config_refuse(config, "axes_dims_rope must be %d even sizes that add up to attention_head_dim", axes);
    return rope;
}

ow_diffusion ow_read_diffusion(ow_config *config, ow_graph *graph, int32_t axes, bool bias) {
    ow_diffusion d = {graph, .bias = bias};
    d.head_size = ow_config_size(config, "attention_head_dim", OW_REQUIRED, OW_MAX_WIDTH / OW_MAX_HEADS);
    d.hidden = d.head_size * ow_config_size(config, "num_attention_heads", OW_REQUIRED, OW_MAX_HEADS / 16);
    d.epsilon = (float)ow_config_number(config, config->root, "eps", 1e-6);
    ow_read_rope_axes(config, axes);
    ow_refuse_if_set(config, "guidance_embeds");
    d.rotations = ow_input(graph, OW_ROTATIONS, OW_TOKEN_ROWS, d.head_size);
    return d;
}

ow_id ow_frozen_layer(const ow_diffusion *d, const char *module, ow_id x, int32_t outputs) {
    return ow_linear(d->graph, module, x, (ow_linear_shape){outputs, d->bias, .no_adapter = true});
}

ow_id ow_embed_times(const ow_diffusion *d, const char *module, ow_id times) {
    ow_graph *graph = d->graph;
    times = ow_glu(graph, OW_SILU, ow_frozen_layer(d, ow_within(graph, module, "linear_1"), times, d->hidden), 0);
    return ow_glu(graph, OW_SILU, ow_frozen_layer(d, ow_within(graph, module, "linear_2"), times, d->hidden), 0);
}

ow_id ow_embed_time(const ow_diffusion *d, const char *module, int32_t features) {
    return ow_embed_times(d, module, ow_input(d->graph, OW_TIME, OW_SEGMENT_ROWS, features));
}

ow_id ow_block_layer(const ow_diffusion *d, const char *part, ow_id x, int32_t outputs) {
    return ow_linear(d->graph, ow_within(d->graph, d->block, part), x, (ow_linear_shape){outputs, d->bias});
}

ow_id ow_swiglu(const ow_diffusion *d, const char *const parts[3], ow_id x, int32_t width) {
    const ow_id gate = ow_block_layer(d, parts[0], x, width);
    const ow_id up = ow_block_layer(d, parts[1], x, width);
    return ow_block_layer(d, parts[2], ow_glu(d->graph, OW_SILU, gate, up), d->hidden);
}

ow_id ow_plain_norm(const ow_diffusion *d, ow_id x) {
    return ow_rmsnorm(d->graph, NULL, x, (ow_norm_shape){d->epsilon, .centered = true});
}

ow_id ow_modulated_norm(const ow_diffusion *d, ow_id x, ow_id by, int32_t first) {
    return ow_modulate(d->graph, ow_plain_norm(d, x), by, first + 1, first);
}

ow_id ow_norm_heads(const ow_diffusion *d, const char *part, ow_id x) {
    return ow_rmsnorm(d->graph, ow_within(d->graph, d->block, part), x,
                      (ow_norm_shape){d->epsilon, d->norm_offset, d->head_size});
}

// Attention takes all of a pack's rows, so context alone is joined with zeros for the image.
ow_id ow_attend_all(const ow_diffusion *d, ow_id q, ow_id k, ow_id v) {
    ow_graph *graph = d->graph;
    const bool alone = d->by_subsegments && ow_graph_value(graph, q)->role == OW_CONTEXT_ROWS;
    ow_id rows[] = {q, k, v};
    for (int i = 0; alone && i < 3; i++)
        rows[i] = ow_join(graph, (ow_streams){rows[i]});
    for (int i = 0; d->rotations && i < 2; i++)
        rows[i] = ow_rope_neighbours(graph, rows[i], d->rotations, d->head_size);
    const ow_id mixed = ow_attend(graph, rows[0], rows[1], rows[2],
                                  (ow_attention_shape){d->head_size, 1 / sqrtf((float)d->head_size),
                                                       .bidirectional = true, .by_subsegments = d->by_subsegments});
    return alone ? ow_split(graph, mixed).context : mixed;
}

ow_id ow_self_attend(const ow_diffusion *d, const char *part, ow_id x, int32_t key_width) {
    ow_graph *graph = d->graph;
    ow_id q = ow_block_layer(d, ow_within(graph, part, "to_q"), x, d->hidden);
    ow_id k = ow_block_layer(d, ow_within(graph, part, "to_k"), x, key_width);
    const ow_id v = ow_block_layer(d, ow_within(graph, part, "to_v"), x, key_width);
    q = ow_norm_heads(d, ow_within(graph, part, "norm_q"), q);
    k = ow_norm_heads(d, ow_within(graph, part, "norm_k"), k);
    return ow_attend_all(d, q, k, v);
}

ow_streams ow_joint_attention(const ow_diffusion *d, ow_streams x, ow_streams by) {
    static const char *const parts[3][4] = {{"attn.add_q_proj", "attn.to_q", "attn.norm_added_q", "attn.norm_q"},
                                            {"attn.add_k_proj", "attn.to_k", "attn.norm_added_k", "attn.norm_k"},
                                            {"attn.add_v_proj", "attn.to_v"}};
    ow_id normed[2], qkv[3];
    normed[0] = ow_modulated_norm(d, x.context, by.context, 0);
    normed[1] = ow_modulated_norm(d, x.targets, by.targets, 0);
    for (int i = 0; i < 3; i++) {
        ow_id heads[2];
        for (int stream = 0; stream < 2; stream++) {
            heads[stream] = ow_block_layer(d, parts[i][stream], normed[stream], d->hidden);
            if (parts[i][2 + stream])
                heads[stream] = ow_norm_heads(d, parts[i][2 + stream], heads[stream]);
        }
        qkv[i] = ow_join(d->graph, (ow_streams){heads[0], heads[1]});
    }
    const ow_streams mixed = ow_split(d->graph, ow_attend_all(d, qkv[0], qkv[1], qkv[2]));
    x.context = ow_gated_add(d->graph, ow_block_layer(d, "attn.to_add_out", mixed.context, d->hidden), by.context, 2,
                             x.context);
    x.targets =
        ow_gated_add(d->graph, ow_block_layer(d, "attn.to_out.0", mixed.targets, d->hidden), by.targets, 2, x.targets);
    return x;
}

// Here the scale comes before the shift.
void ow_end_diffusion(const ow_diffusion *d, ow_id patches, ow_id time, int32_t channels) {
    ow_id by = ow_frozen_layer(d, "norm_out.linear", time, 2 * d->hidden);
    patches = ow_modulate(d->graph, ow_plain_norm(d, patches), by, 0, 1);
    ow_end_with(d->graph, ow_frozen_layer(d, "proj_out", patches, channels));
}
