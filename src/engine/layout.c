// Makes a schedule from the parts of engine/stages.h.
#include "engine/layout.h"

#include "base/numbers.h"
#include "engine/routing.h"
#include "engine/stages.h"
#include "graph/dtypes.h"
#include "graph/images.h"
#include "graph/liveness.h"
#include "graph/reference.h"
#include "graph/tiling.h"

int64_t ow_run_count(const ow_layout *layout, const ow_stage *stage) {
    const ow_cuts *cuts = ow_cuts_at(layout, stage->first_node);
    if (layout->graph.nodes[stage->first_node].phase >= OW_STEP)
        return 1;
    return stage->swept ? ow_span_count(cuts) : cuts->groups;
}

bool ow_takes_span(const ow_layout *layout, const ow_node *node) {
    const ow_op_signature *signature = ow_op_signature_of(node->kind);
    bool takes = layout->job.device->merges_tiles && !signature->mixes_rows && !signature->reads_pack;
    for (int i = 0; i < signature->outputs; i++)
        takes &= layout->graph.values[node->operand[i]].role != OW_GRADIENT;
    return takes;
}

// Experts lie side by side in a lease, as they do where they are resident.
static int64_t expert_spacing(const ow_value *value, const ow_place *place) {
    return (int64_t)(place->where == OW_IN_MEMORY && value->experts > 1 ? place[1].offset - place->offset
                                                                        : ow_ring_room(ow_value_bytes(value)));
}

ow_op ow_layout_op(const ow_layout *layout, const ow_stage *stage, const ow_node *node, ow_row_counts rows,
                   int64_t keys, int32_t first_row) {
    ow_op op = {node->kind, node->add, first_row, .attributes = node->attributes};
    op.experts.count = ow_runs_once(node) || ow_takes_span(layout, node) ? 0 : stage->slice_experts;
    for (int i = 0; i < OW_MAX_OPERANDS; i++) {
        const ow_value *value = &layout->graph.values[node->operand[i]];
        const ow_place *place = &layout->places[node->operand[i]];
        ow_tensor *tensor = &op.operand[i];
        if (!node->operand[i])
            continue;
        *tensor = (ow_tensor){NULL, place->stride, value->rows, value->cols, value->dtype};
        if (value->experts && op.experts.count)
            op.experts.spacing[i] = expert_spacing(value, place);
        if (ow_is_activation(value))
            tensor->rows = (int32_t)(ow_op_signature_of(node->kind)->keyed >> i & 1 && !ow_is_stack(value) &&
                                             value->role != OW_PATCH_ROWS
                                         ? keys
                                         : ow_rows_of(value, rows));
        if (node->kind == OW_OP_COLUMNS && ow_is_stack(value) && layout->graph.values[node->operand[!i]].rows == 0)
            *tensor = (ow_tensor){NULL, place->stride * value->rows, tensor->rows / value->rows,
                                  value->cols * value->rows, value->dtype};
        if (ow_op_signature_of(node->kind)->sliced >> i & 1) {
            op.total_rows = value->rows;
            tensor->rows = stage->total_rows > 0 ? OW_MIN(stage->slice_rows, value->rows - first_row) : value->rows;
        }
        if (ow_gathers(&layout->graph, node, i) && place->where != OW_IN_MEMORY) {
            op.attributes.embed.gathered = true;
            tensor->rows = (int32_t)rows.tokens;
        }
    }
    if (layout->job.measures_in_f32 && node->is_layer && node->phase == OW_DECODE)
        ow_use_f32_products(&op);
    const int folded = ow_folded_operand(&layout->graph, node);
    if (folded >= 0) {
        ow_tensor *narrow = &op.operand[folded];
        const int32_t times = op.operand[folded == OW_INPUT ? OW_OUTPUT : OW_INPUT].cols / narrow->cols;
        *narrow = (ow_tensor){NULL, narrow->stride * times, narrow->rows / times, narrow->cols * times, narrow->dtype};
    }
    return op;
}

ow_cuts ow_job_cuts(const ow_job *job, const ow_choices *choices) {
    const ow_graph *graph = job->forward;
    ow_cuts cuts = ow_cuts_of(&job->bounds, choices->group_packs, choices->span_tiles,
                              ow_graph_can_be_tiled(graph) ? job->device->tile_rows : 0);
    for (const ow_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        if (node->kind == OW_OP_ATTENTION)
            cuts.stack = OW_MAX(cuts.stack, graph->values[node->operand[OW_ATTN_Q]].rows);
    cuts.tiles.pack_keys = OW_MAX(cuts.tiles.pack_keys, cuts.stack);
    cuts.tiles.pack_rows = OW_MAX(cuts.tiles.pack_rows, cuts.stack);
    return cuts;
}

static bool uses_bf16(const ow_job *job) {
    const ow_node *layer = job->forward->nodes, *last = layer + job->forward->node_count - 1;
    while (layer < last && !layer->is_layer)
        layer++;
    return ow_holds_bf16(job->device, layer->attributes.precision);
}

void ow_job_graph(const ow_job *job, const ow_backward_options *backward, ow_graph *graph) {
    const ow_cuts cuts = ow_job_cuts(job, &(ow_choices){0});
    ow_graph_copy(job->forward, graph);
    graph->is_trial = job->is_trial;
    if (uses_bf16(job))
        ow_graph_use_bf16(graph, job->device->cell_elements, !ow_has_own_memory(job->device));
    if (job->reference && !graph->failed)
        ow_graph_add_reference(graph);
    if (cuts.pack_rows > cuts.tile_rows)
        ow_graph_carry_states(graph);
    if (job->trains)
        ow_graph_derive_backward(graph, backward ? backward : &(ow_backward_options){job->adamw});
    if (job->decoding.packs > 0)
        ow_graph_derive_decoding(graph, job->cache, OW_MAX(job->draws, 1), job->bounds.packs == 0);
}

// On a GPU a transposed matrix goes to cuBLASLt, whose sums depend on the number of rows. The cap must not change that.
int32_t ow_most_decoding_groups(const ow_job *job) {
    const ow_graph *graph = job->forward;
    for (const ow_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        if (node->kind == OW_OP_LINEAR_BACK && ow_has_own_memory(job->device))
            return 1;
    return OW_MAX(job->cache.sequences, 1);
}

// A group takes records until the next would not fit, and may repeat the last group's prompt: hence the two more.
static void divide_cache(ow_layout *layout) {
    const ow_job *job = &layout->job;
    const int64_t groups = OW_MIN(1 << layout->choices.cache_halvings, ow_most_decoding_groups(job));
    const int64_t sequences = ow_ceil_div(job->cache.sequences, groups), longest = job->decoding.pack_keys;
    const int64_t keys = OW_MIN(sequences * longest, ow_ceil_div(job->cache.keys, groups) + 2 * longest);
    layout->cache =
        groups > 1 ? (ow_cache_size){(int32_t)OW_MIN(keys, job->cache.keys), (int32_t)sequences} : job->cache;
    layout->decoding_groups = groups > 1 ? (int32_t)ow_ceil_div(job->cache.sequences, sequences) : 1;
}

static void derive(ow_layout *layout) {
    ow_job for_a_group = layout->job;
    for_a_group.cache = layout->cache;
    const ow_job *job = &for_a_group;
    const int32_t blocks = job->forward->block_count;
    bool *early = ow_alloc((size_t)blocks + 2, sizeof *early);
    for (int32_t block = 0; early && block < blocks + 2; block++) // a resident weight has no second generation
        early[block] =
            job->steps_early && !ow_stays_resident(job, &layout->choices, &(ow_value){OW_STATE, .block = block});
    const ow_backward_options backward = {job->adamw,    blocks - layout->choices.kept_blocks,
                                          early,         layout->cuts.spans_per_pack > 1,
                                          job->averages, !layout->choices.by_operation && layout->cuts.group_packs > 1};
    ow_job_graph(job, &backward, &layout->graph);
    layout->graph.failed |= !early;
    ow_free(early);
}

ow_status ow_layout_make(const ow_job *job, const ow_choices *choices, ow_layout *layout, ow_error *error) {
    *layout = (ow_layout){*job, *choices, .cuts = ow_job_cuts(job, choices),
                          .decoding_cuts = ow_cuts_of(&job->decoding, 0, 0, 0)};
    divide_cache(layout);
    derive(layout);
    ow_graph_work_in_place(&layout->graph);
    if (layout->graph.failed || !ow_cut_stages(layout) || !ow_place_values(layout) || !ow_list_uses(layout)) {
        layout->graph.failed = true;
        const ow_status status = ow_graph_status(&layout->graph, error);
        ow_layout_free(layout);
        return status;
    }
    const size_t workspace = ow_add_up_stages(layout);
    layout->packs_offset = layout->workspace_offset + ow_round_up(workspace, OW_PAGE);
    const ow_pack_bounds packs = ow_bounds_with_twins(&layout->cuts),
                         decoded = ow_bounds_with_twins(&layout->decoding_cuts);
    const size_t for_packs = job->device->pack_bytes(job->device, &packs),
                 for_decoding = job->device->pack_bytes(job->device, &decoded);
    layout->sizes.memory_bytes = layout->packs_offset + ow_round_up(OW_MAX(for_packs, for_decoding), OW_PAGE);
    return OW_OK;
}

void ow_layout_free(ow_layout *layout) {
    ow_graph_free(&layout->graph);
    ow_free(layout->places);
    ow_free(layout->stages);
    ow_free(layout->uses);
    *layout = (ow_layout){0};
}

size_t ow_layout_host_bytes(const ow_layout *layout) {
    const ow_graph *graph = &layout->graph;
    const size_t tables =
        graph->node_capacity * (sizeof(ow_node) + sizeof(ow_stage) + sizeof(ow_event) + sizeof(ow_use)) +
        graph->value_capacity * (sizeof(ow_value) + sizeof(ow_place) + sizeof(ow_home) + sizeof(void *)) +
        2 * (size_t)layout->most_ranges * sizeof(ow_range);
    const size_t tiles = 2 * (ow_tiles_bytes(&layout->cuts) + ow_tiles_bytes(&layout->decoding_cuts));
    const size_t draws = ow_decoding_floats(layout, graph->draws) + ow_decoding_floats(layout, graph->tokens);
    return tables + tiles + draws * sizeof(float) + ow_routing_bytes(layout) + ow_store_host_bytes(&layout->sizes) +
           (ow_has_own_memory(layout->job.device) ? 0 : ow_store_device_bytes(&layout->sizes));
}

size_t ow_layout_footprint(const ow_layout *layout) {
    return ow_has_own_memory(layout->job.device) ? ow_store_device_bytes(&layout->sizes) : ow_layout_host_bytes(layout);
}
