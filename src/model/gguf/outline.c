// Measures on a model's graph the settings that GGUF states.
#include "model/gguf/mapping.h"

static const ow_node *maker_of(const ow_graph *graph, ow_id id) {
    for (const ow_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        if (node->operand[OW_OUTPUT] == id)
            return node;
    return NULL;
}

static void measure_attention(ow_gguf_outline *outline, ow_gguf_layer *layer, const ow_node *node) {
    const ow_value *values = outline->model->graph.values;
    layer->head_size = node->attributes.attention.head_size;
    layer->kv_heads = values[node->operand[OW_ATTN_K]].cols / layer->head_size;
    layer->window = node->attributes.attention.window;
    outline->heads = values[node->operand[OW_ATTN_Q]].cols / layer->head_size;
    outline->score_scale = node->attributes.scale;
    outline->score_cap = node->attributes.attention.soft_cap;
    if (layer->window > 0 && !outline->sliding)
        outline->sliding = layer;
    if (layer->window == 0 && !outline->full)
        outline->full = layer;
}

static void measure_node(ow_gguf_outline *outline, ow_gguf_layer *layer, const ow_node *node) {
    const ow_graph *graph = &outline->model->graph;
    const ow_attributes *attributes = &node->attributes;
    switch (node->kind) {
    case OW_OP_ATTENTION:
        measure_attention(outline, layer, node);
        break;
    case OW_OP_ROPE:
        layer->rope = maker_of(graph, node->operand[OW_ROPE_TABLE]);
        if (layer->rope && layer->rope->kind == OW_OP_ROPE_TABLE && layer->rope->attributes.rope_table.growth_period)
            outline->growing_rope = layer->rope;
        break;
    case OW_OP_SCALE_ROWS:
        if (!node->operand[OW_SCALE_RESIDUAL])
            outline->residual_scale = attributes->scale;
        break;
    case OW_OP_RMSNORM:
        outline->epsilon = attributes->norm.epsilon;
        break;
    case OW_OP_GLU:
        outline->other_activation |=
            attributes->glu.activation != OW_SIGMOID && attributes->glu.activation != OW_ROOT_SIGMOID &&
            attributes->glu.activation != OW_CLAMP && attributes->glu.activation != outline->architecture->activation;
        break;
    case OW_OP_ROUTE:
        outline->experts = graph->values[node->operand[OW_ROUTE_LOGITS]].cols;
        outline->chosen = attributes->route.chosen;
        outline->raw_gates = !attributes->route.normalized;
        outline->groups = OW_MAX(attributes->route.groups, 1);
        outline->chosen_groups = OW_MAX(attributes->route.chosen_groups, 1);
        layer->has_experts = true;
        break;
    case OW_OP_INDEX:
        outline->index_size = graph->values[node->operand[OW_INDEX_K]].cols;
        outline->index_heads = graph->values[node->operand[OW_INDEX_Q]].cols / outline->index_size;
        outline->index_block = attributes->index.block;
        outline->index_budget = graph->values[node->operand[OW_INDEX_BLOCKS]].cols * outline->index_block;
        break;
    case OW_OP_DELTA:
        outline->key_heads = attributes->delta.key_heads;
        outline->key_size = attributes->delta.key_size;
        outline->value_heads = graph->values[node->operand[OW_DELTA_A]].cols;
        outline->value_size = graph->values[node->operand[OW_DELTA_O]].cols / outline->value_heads;
        break;
    default:
        break;
    }
}

static void measure_weight(ow_gguf_outline *outline, const ow_gguf_place *place) {
    const char *name = place->names[0];
    if (strcmp(name, "per_layer_proj_norm.weight") == 0)
        outline->per_layer_width = place->rows;
    if (ow_ends_with(name, ".ssm_conv1d.weight") || ow_ends_with(name, ".shortconv.conv.weight"))
        outline->taps = place->cols;
    if (strcmp(name, "output_hc_up.weight") == 0) {
        outline->streams = place->rows / outline->hidden;
        outline->gate_rank = place->cols;
    }
    if (ow_ends_with(name, ".ffn_down.weight"))
        outline->layers[place->layer].feed_forward = place->cols;
    if (ow_ends_with(name, ".ffn_down_exps.weight"))
        outline->expert_width = place->cols;
    if (ow_ends_with(name, ".ffn_down_shexp.weight"))
        outline->shared_expert_width = place->cols;
    if (ow_ends_with(name, ".attn_k.weight") || ow_ends_with(name, ".attn_qkv.weight") || place->has_halves)
        outline->layers[place->layer].has_keys = true;
    if (ow_ends_with(name, ".attn_q_a.weight"))
        outline->query_rank = place->rows;
    if (outline->traits & OW_GGUF_LATENT && ow_ends_with(name, ".attn_output.weight"))
        outline->latent_value_size = place->cols / outline->heads;
    if (place->has_halves)
        outline->kv_rank = place->cols;
}

static void measure_multipliers(ow_gguf_outline *outline) {
    const ow_graph *graph = &outline->model->graph;
    const json_t *divisor = ow_config_get(outline->model->text_config, "logits_scaling"); // the graph has it rounded
    outline->logit_divisor = divisor ? (float)json_number_value(divisor) : 1;
    for (const ow_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        if (node->kind == OW_OP_EMBED)
            outline->embedding_scale = node->attributes.scale;
}

ow_status ow_gguf_measure(const ow_model *model, ow_gguf_outline *outline, ow_error *error) {
    const ow_graph *graph = &model->graph;
    const ow_node *head = ow_graph_head(graph);
    *outline = (ow_gguf_outline){model, .layer_count = graph->block_count, .positions = model->max_positions,
                                 .hidden = graph->values[ow_model_head(model)].cols,
                                 .logit_cap = head->attributes.head.soft_cap};
    OW_TRY(ow_gguf_architecture_of(model, &outline->architecture, error));
    outline->traits = outline->architecture->traits;
    outline->layers = ow_alloc((size_t)graph->block_count, sizeof *outline->layers);
    if (!outline->layers)
        return ow_out_of_memory(error);
    for (const ow_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        if (node->block >= 1 && node->block <= graph->block_count)
            measure_node(outline, &outline->layers[node->block - 1], node);
    if (outline->traits & OW_GGUF_MULTIPLIERS)
        measure_multipliers(outline);
    outline->full = outline->full ? outline->full : outline->sliding;
    outline->sliding = outline->sliding ? outline->sliding : outline->full;
    if (!outline->full || !outline->sliding)
        return ow_refuse(error, "%s: a model in GGUF must have a layer with attention", model->folder);
    outline->head_size = outline->full->head_size;
    outline->sliding_head_size = outline->sliding->head_size;
    outline->kv_heads = outline->sliding->kv_heads;
    outline->window = outline->sliding->window;

    for (const ow_value *value = graph->values; value < graph->values + graph->value_count; value++) {
        ow_gguf_place place;
        if (!value->name || value->adapter)
            continue;
        OW_TRY(ow_gguf_place_of(outline, value, value->name, &place, error));
        measure_weight(outline, &place);
    }
    if (outline->traits & OW_GGUF_GROUPED_EXPERTS)
        ow_gguf_measure_deepseek(outline);
    outline->feed_forward = outline->layers[0].feed_forward ? outline->layers[0].feed_forward : outline->expert_width;
    for (int32_t i = 0; i < outline->layer_count; i++)
        outline->shared_layers += outline->layers[i].head_size > 0 && !outline->layers[i].has_keys;
    return OW_OK;
}

void ow_gguf_outline_free(ow_gguf_outline *outline) {
    ow_free(outline->layers);
}

int32_t ow_gguf_query_scalar(const ow_gguf_architecture *architecture, int32_t layers, int32_t hidden, int32_t heads,
                             int32_t head_size) {
    return layers == architecture->big_layers ? hidden / heads : head_size;
}
