// The feed-forward that DeepSeek-V3, Kimi K2 and GLM-4.5 share.
#include "model/family.h"

// The models' own code has these switches, and transformers ignores them.
static void refuse_other_routers(ow_config *config) {
    if (strcmp(ow_config_text(config, config->root, "scoring_func", "sigmoid"), "sigmoid") != 0)
        ow_config_refuse(config, "the only \"scoring_func\" that is supported is \"sigmoid\"");
    if (strcmp(ow_config_text(config, config->root, "topk_method", "noaux_tc"), "noaux_tc") != 0)
        ow_config_refuse(config, "the only \"topk_method\" that is supported is \"noaux_tc\"");
    if (ow_config_number(config, config->root, "moe_layer_freq", 1) != 1)
        ow_refuse_if_set(config, "moe_layer_freq");
}

static void read_groups(ow_config *config, ow_mixture *mixture) {
    const int32_t groups = ow_config_size(config, "n_group", 1, OW_MOST_GROUPS), size = mixture->experts / groups;
    const int32_t chosen = ow_config_size(config, "topk_group", groups, groups);
    if (chosen == groups)
        return;
    if (mixture->experts % groups != 0 || size < 2)
        ow_config_refuse(config, "n_group must cut n_routed_experts into equal groups of two or more");
    else if (chosen * size < mixture->routing.chosen)
        ow_config_refuse(config, "the topk_group groups hold fewer experts than num_experts_per_tok");
    mixture->routing.groups = groups;
    mixture->routing.chosen_groups = chosen;
}

ow_grouped_mixture ow_read_grouped_mixture(const ow_transformer *t) {
    enum { LARGEST_GAIN = 1 << 20 };
    ow_config *config = t->config;
    const char *count_key = ow_config_get(config->root, "num_local_experts") ? "num_local_experts" : "n_routed_experts";
    ow_grouped_mixture m = {ow_read_mixture(t, count_key, "num_experts_per_tok", "moe_intermediate_size")};
    const double gain = ow_config_number(config, config->root, "routed_scaling_factor", 1);
    if (gain >= 1.0 / LARGEST_GAIN && gain <= LARGEST_GAIN)
        m.routed.routing.gain = (float)gain;
    else
        ow_config_refuse(config, "\"routed_scaling_factor\" is out of range");
    m.routed.routing.sigmoid = true;
    m.routed.routing.normalized = ow_config_flag(config, config->root, "norm_topk_prob", false);
    m.dense_layers = ow_config_count(config, "first_k_dense_replace", OW_MAX_BLOCKS);
    m.dense_width = ow_config_size(config, "intermediate_size", OW_REQUIRED, OW_MAX_WIDTH);
    m.shared_width = m.routed.width * ow_config_count(config, "n_shared_experts", OW_MAX_WIDTH / m.routed.width);
    read_groups(config, &m.routed);
    refuse_other_routers(config);
    return m;
}

ow_id ow_grouped_feed_forward(const ow_transformer *t, const ow_grouped_mixture *m, int32_t layer, ow_id x,
                              ow_id residual) {
    if (layer < m->dense_layers)
        return ow_gated_mlp(t, "mlp", x, m->dense_width, residual);
    if (m->shared_width > 0)
        residual = ow_gated_mlp(t, "mlp.shared_experts", x, m->shared_width, residual);
    ow_mixture routed = m->routed;
    ow_id logits = ow_project(t, "mlp.gate", x, (ow_linear_shape){routed.experts, .router = true});
    routed.routing.bias = ow_fixed_vector(t->graph, ow_part(t, "mlp.gate.e_score_correction_bias"), routed.experts);
    return ow_add(t->graph, ow_expert_mlps(t, "mlp.experts", &routed, x, logits), residual, 1);
}
