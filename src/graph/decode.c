#include "graph/decode.h"

#include "graph/images.h"
#include "graph/tiling.h"
#include "graph/verify.h"
#include "op/sampling.h"

typedef struct {
    ow_id decoded; // of an activation, in decoding
    ow_id cache;   // of keys or values, which several layers may attend to
} fact;

static ow_id new_cache(ow_graph *graph, int32_t rows, ow_value like) {
    return ow_graph_add_value(graph, (ow_value){OW_CACHE, like.dtype, rows, like.cols, .block = graph->block});
}

static ow_id cached(ow_graph *graph, fact *rows, int32_t keys) {
    if (!rows->cache) {
        rows->cache = new_cache(graph, keys, *ow_graph_value(graph, rows->decoded));
        ow_graph_add_node(graph, (ow_node){OW_OP_CACHE_WRITE, .operand = {rows->cache, rows->decoded}});
    }
    return rows->cache;
}

static void decode_node(ow_graph *graph, const ow_node original, fact *facts, ow_cache_size size) {
    ow_node node = original;
    const ow_op_signature *signature = ow_op_signature_of(node.kind);
    ow_id *in = node.operand;
    for (int i = 0; i < OW_MAX_OPERANDS; i++) {
        if (!ow_is_activation(ow_graph_value(graph, in[i])) || graph->values[in[i]].role == OW_TILE_ROWS)
            continue;
        if (!facts[in[i]].decoded)
            facts[in[i]].decoded = ow_graph_add_value(graph, graph->values[in[i]]);
        in[i] = facts[in[i]].decoded;
    }
    if (ow_tower_pack_of(graph, &node) >= 0) { // an image is whole in the pack that brings it
        ow_graph_add_node(graph, node);
        return;
    }
    for (int i = 0; i < OW_MAX_OPERANDS; i++)
        if (signature->keyed >> i & 1)
            in[i] = cached(graph, &facts[original.operand[i]], size.keys);
    if (node.kind == OW_OP_ATTENTION) {
        node.attributes.attention.plain = false;
    } else if (signature->recurrent) {
        const ow_value state = ow_state_of(graph, &node);
        in[signature->outputs - 1] = in[signature->operands - 1] =
            state.rows > 0 ? new_cache(graph, size.sequences * state.rows, state) : 0;
    } else if (node.kind == OW_OP_HEAD) {
        const int32_t vocabulary = graph->values[in[OW_HEAD_W]].rows;
        graph->logits = ow_graph_add_value(graph, (ow_value){OW_TARGET_ROWS, .cols = vocabulary, .shared = true});
        node = (ow_node){OW_OP_LINEAR, .attributes = {1, node.attributes.precision, node.attributes.bf16_adapter},
                         .module = node.module, .is_layer = true,
                         .operand = {graph->logits, in[OW_HEAD_X], in[OW_HEAD_W], in[OW_HEAD_U], in[OW_HEAD_B]}};
    }
    node.attributes.decodes = true;
    ow_graph_add_node(graph, node);
}

static void add_sampling(ow_graph *graph, float soft_cap, int32_t draws) {
    graph->draws = ow_graph_add_value(graph, (ow_value){OW_TARGET_ROWS, .cols = ow_draws_cols(draws), .shared = true});
    graph->tokens = ow_graph_add_value(graph, (ow_value){OW_TARGET_ROWS, .cols = draws, .shared = true});
    ow_graph_add_node(graph, (ow_node){OW_OP_SAMPLE, .attributes.head = {soft_cap},
                                       .operand = {graph->tokens, graph->logits, graph->draws, graph->suppressed}});
}

void ow_graph_derive_decoding(ow_graph *graph, ow_cache_size size, int32_t draws, bool alone) {
    const float soft_cap = graph->failed ? 0 : ow_graph_head(graph)->attributes.head.soft_cap;
    const size_t others = graph->node_count;
    fact *facts = ow_alloc(graph->value_count, sizeof *facts);
    graph->failed |= !facts;
    graph->phase = OW_DECODE;
    for (size_t n = 0; n < others && !graph->failed && graph->nodes[n].phase == OW_FORWARD; n++) {
        graph->block = graph->nodes[n].block;
        graph->loop = graph->nodes[n].loop;
        if (!graph->nodes[n].reference)
            decode_node(graph, graph->nodes[n], facts, size);
    }
    for (int i = 0; facts && i < OW_MAX_INPUTS; i++)
        graph->decoding_inputs[i] = facts[graph->inputs[i]].decoded;
    ow_free(facts);
    add_sampling(graph, soft_cap, draws);
    if (alone && !graph->failed) {
        graph->node_count -= others;
        memmove(graph->nodes, graph->nodes + others, graph->node_count * sizeof *graph->nodes);
    }
    ow_graph_verify(graph, "deriving decoding");
}
