#include "graph/build.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>

const char *ow_name(ow_graph *graph, const char *format, ...) {
    char text[512];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    const char *name = ow_arena_format(&graph->names, "%s", text);
    graph->failed |= !name;
    return name ? name : "";
}

const char *ow_within(ow_graph *graph, const char *module, const char *part) {
    return ow_name(graph, "%s.%s", module, part);
}

const char *ow_name_of_expert(ow_graph *graph, const char *name, int32_t expert) {
    const char *mark = strchr(name, '#');
    return mark ? ow_name(graph, "%.*s%d%s", (int)(mark - name), name, expert, mark + 1) : name;
}

void ow_begin_block(ow_graph *graph) {
    graph->block = ++graph->block_count;
}

void ow_begin_exit(ow_graph *graph) {
    graph->block = graph->block_count + 1;
}

// A node whose first operand is a new activation of so many columns, with the rows of `like`.
static ow_id emit(ow_graph *graph, ow_id like, int32_t cols, ow_node node) {
    node.operand[0] = ow_graph_add_rows(graph, like, cols);
    return ow_graph_add_node(graph, node);
}

// ---- Weights ----

static ow_id weight(ow_graph *graph, const char *name, ow_value value) {
    value.role = OW_WEIGHT;
    value.name = name;
    value.block = graph->block;
    value.experts = graph->loop.experts;
    const ow_id id = ow_graph_add_value(graph, value);
    for (int32_t e = 0; id && e < value.experts; e++)
        graph->values[id + e].name = ow_name_of_expert(graph, name, e);
    return id;
}

static ow_id matrix(ow_graph *graph, const char *module, ow_value value) {
    return weight(graph, ow_within(graph, module, "weight"), value);
}

ow_id ow_vector(ow_graph *graph, const char *name, int32_t size) {
    return weight(graph, name, (ow_value){.rows = 1, .cols = size, .vector = true});
}

ow_id ow_fixed_vector(ow_graph *graph, const char *name, int32_t size) {
    return weight(graph, name, (ow_value){.rows = 1, .cols = size, .vector = true, .fixed = true});
}

ow_id ow_fixed_number(ow_graph *graph, const char *name) {
    return ow_fixed_vector(graph, name, 1);
}

static ow_id constant(ow_graph *graph, const float *values, int32_t rows, int32_t cols) {
    return ow_graph_add_value(graph, (ow_value){OW_WEIGHT, .rows = rows, .cols = cols, .source = {.values = values}});
}

// Each row has `value` in its first so many columns, and then zeros.
static ow_id filled(ow_graph *graph, int32_t rows, int32_t cols, int32_t count, float value) {
    float *values = ow_arena_alloc(&graph->names, (size_t)rows * (size_t)cols, sizeof *values);
    graph->failed |= !values;
    for (int64_t i = 0; values && i < (int64_t)rows * cols; i++)
        values[i] = i % cols < count ? value : 0;
    return constant(graph, values, rows, cols);
}

// ---- Layers that treat each row by itself ----

static ow_id look_up(ow_graph *graph, const char *module, int32_t rows, int32_t cols, ow_attributes attributes) {
    ow_id table = matrix(graph, module, (ow_value){.rows = rows, .cols = cols, .lookup_only = true});
    ow_id y = ow_graph_add_value(graph, (ow_value){OW_TOKEN_ROWS, .cols = cols});
    if (!graph->embedding && !attributes.embed.by_position)
        graph->embedding = table;
    return ow_graph_add_node(graph, (ow_node){OW_OP_EMBED, .attributes = attributes, .operand = {y, table}});
}

ow_id ow_embedding(ow_graph *graph, const char *module, int32_t vocabulary, int32_t hidden, float scale) {
    return look_up(graph, module, vocabulary, hidden, (ow_attributes){.scale = scale});
}

ow_id ow_position_embedding(ow_graph *graph, const char *module, int32_t positions, int32_t hidden) {
    return look_up(graph, module, positions, hidden, (ow_attributes){.scale = 1, .embed = {.by_position = true}});
}

ow_id ow_embedding_of_two_axes(ow_graph *graph, const char *name, int32_t rows, int32_t hidden) {
    const ow_id table = weight(graph, name, (ow_value){.rows = rows, .cols = hidden, .lookup_only = true});
    ow_id axes[2];
    for (int i = 0; i < 2; i++) {
        const ow_id y = ow_graph_add_value(graph, (ow_value){OW_TOKEN_ROWS, .cols = hidden});
        const ow_attributes attributes = {.scale = 1, .embed = {.by_position = i == 1}};
        axes[i] = ow_graph_add_node(graph, (ow_node){OW_OP_EMBED, .attributes = attributes, .operand = {y, table}});
    }
    return ow_add(graph, axes[0], axes[1], 1);
}

ow_id ow_rmsnorm_by(ow_graph *graph, ow_id weight, ow_id x, ow_norm_shape shape) {
    const ow_attributes attributes = {.norm = {shape.epsilon, shape.weight_offset, shape.centered, shape.group}};
    return emit(graph, x, ow_cols_of(graph, x),
                (ow_node){OW_OP_RMSNORM, .attributes = attributes, .operand = {0, x, weight}});
}

ow_id ow_rmsnorm(ow_graph *graph, const char *module, ow_id x, ow_norm_shape shape) {
    const int32_t size = shape.head_size ? shape.head_size : ow_cols_of(graph, x);
    if (module)
        return ow_rmsnorm_by(graph, ow_vector(graph, ow_within(graph, module, "weight"), size), x, shape);
    return ow_rmsnorm_by(graph, filled(graph, 1, size, 0, 0), x,
                         (ow_norm_shape){shape.epsilon, 1, .centered = shape.centered});
}

static ow_id sum(ow_graph *graph, float scale, ow_id x, ow_id factors, ow_id bias, ow_id residual) {
    return emit(
        graph, x, ow_cols_of(graph, x),
        (ow_node){OW_OP_SCALE_ROWS, .attributes = {.scale = scale}, .operand = {0, x, factors, bias, residual}});
}

ow_id ow_add_bias(ow_graph *graph, const char *module, ow_id x) {
    return sum(graph, 1, x, 0, ow_vector(graph, ow_within(graph, module, "bias"), ow_cols_of(graph, x)), 0);
}

ow_id ow_layernorm(ow_graph *graph, const char *module, ow_id x, float epsilon) {
    return ow_add_bias(graph, module, ow_rmsnorm(graph, module, x, (ow_norm_shape){epsilon, .centered = true}));
}

ow_id ow_linear(ow_graph *graph, const char *module, ow_id x, ow_linear_shape shape) {
    const int32_t inputs = ow_cols_of(graph, x), outputs = shape.outputs;
    const ow_value plain = {.rows = outputs, .cols = inputs},
                   turned = {.rows = inputs, .cols = outputs, .transposed = true};
    const ow_id w = weight(graph, shape.weight_name ? shape.weight_name : ow_within(graph, module, "weight"),
                           shape.transposed ? turned : plain);
    const char *bias_name = shape.bias ? ow_within(graph, module, "bias") : shape.bias_name;
    const ow_id bias = bias_name ? ow_vector(graph, bias_name, outputs) : 0;
    ow_node node = {
        shape.transposed ? OW_OP_LINEAR_BACK : OW_OP_LINEAR, .attributes = {.scale = 1}, .operand = {0, x, w},
        .module = shape.router || shape.no_adapter || graph->loop.experts ? NULL : module, .is_layer = !shape.router};
    if (shape.transposed) {
        ow_id product = emit(graph, x, outputs, node);
        return bias || shape.residual ? sum(graph, 1, product, 0, bias, shape.residual) : product;
    }
    node.operand[OW_LINEAR_BIAS] = bias;
    node.operand[OW_LINEAR_RESIDUAL] = shape.residual;
    return emit(graph, x, outputs, node);
}

ow_id ow_glu(ow_graph *graph, ow_activation activation, ow_id gate, ow_id up) {
    return emit(graph, gate, ow_cols_of(graph, gate),
                (ow_node){OW_OP_GLU, .attributes = {.glu = {activation}}, .operand = {0, gate, up}});
}

// Its bounds are the two values before its output.
ow_id ow_clamp(ow_graph *graph, ow_id x, const char *low, const char *high) {
    ow_fixed_number(graph, low);
    ow_fixed_number(graph, high);
    return emit(graph, x, ow_cols_of(graph, x),
                (ow_node){OW_OP_GLU, .attributes = {.glu = {OW_CLAMP, -INFINITY, INFINITY}}, .operand = {0, x}});
}

static ow_status read_number(const ow_source *source, float *number, ow_error *error) {
    char stored[sizeof(float)];
    OW_TRY(ow_file_read(source->file, source->offset, stored, ow_row_bytes(source->dtype, 1), error));
    ow_row_to_f32(source->dtype, stored, 1, 0, 1, number);
    return OW_OK;
}

ow_status ow_read_clamps(ow_graph *graph, ow_error *error) {
    for (ow_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        if (node->kind != OW_OP_GLU || node->attributes.glu.activation != OW_CLAMP || node->operand[OW_GLU_UP])
            continue; // a product is a clamp without bounds
        const ow_value *low = &graph->values[node->operand[OW_GLU_Y] - 2], *high = low + 1;
        OW_TRY(read_number(&low->source, &node->attributes.glu.low, error));
        OW_TRY(read_number(&high->source, &node->attributes.glu.high, error));
        if (!(node->attributes.glu.low <= node->attributes.glu.high))
            return ow_refuse(error, "%s: %s is not below %s", ow_file_path(low->source.file), low->name, high->name);
    }
    return OW_OK;
}

// Beside so large an epsilon the mean square vanishes, so all that the norm does is to apply its weight.
ow_id ow_standardize(ow_graph *graph, ow_id x, const char *shifts, const char *factors) {
    const int32_t cols = ow_cols_of(graph, x);
    x = sum(graph, -1, sum(graph, -1, x, 0, 0, 0), 0, ow_vector(graph, shifts, cols), 0);
    x = ow_rmsnorm_by(graph, ow_vector(graph, factors, cols), x, (ow_norm_shape){0x1p80F});
    return sum(graph, 0x1p40F, x, 0, 0, 0);
}

ow_id ow_product(ow_graph *graph, ow_id x, ow_id other) {
    const ow_attributes unclamped = {.glu = {OW_CLAMP, .low = -INFINITY, .high = INFINITY}};
    return emit(graph, x, ow_cols_of(graph, x),
                (ow_node){OW_OP_GLU, .attributes = unclamped, .operand = {0, x, other}});
}

ow_id ow_add(ow_graph *graph, ow_id x, ow_id other, float scale) {
    return sum(graph, scale, x, 0, 0, other);
}

ow_id ow_times(ow_graph *graph, ow_id x, ow_id factors) {
    return sum(graph, 1, x, factors, 0, 0);
}

ow_id ow_columns(ow_graph *graph, ow_id x, int32_t first, int32_t count) {
    return emit(graph, x, count,
                (ow_node){OW_OP_COLUMNS, .attributes = {.columns = {first, count, count}}, .operand = {0, x}});
}

ow_id ow_alternate_columns(ow_graph *graph, ow_id x, int32_t width, int32_t which) {
    const ow_attributes attributes = {.columns = {which * width, width, 2 * width}};
    return emit(graph, x, ow_cols_of(graph, x) / 2,
                (ow_node){OW_OP_COLUMNS, .attributes = attributes, .operand = {0, x}});
}

ow_id ow_head_columns(ow_graph *graph, ow_id x, int32_t heads, int32_t first, int32_t count) {
    const ow_attributes attributes = {.columns = {first, count, ow_cols_of(graph, x) / heads}};
    return emit(graph, x, heads * count, (ow_node){OW_OP_COLUMNS, .attributes = attributes, .operand = {0, x}});
}

ow_id ow_widen_heads(ow_graph *graph, ow_id x, int32_t heads, int32_t first, int32_t size) {
    const ow_attributes attributes = {.columns = {first, ow_cols_of(graph, x) / heads, size, true}};
    return emit(graph, x, heads * size, (ow_node){OW_OP_COLUMNS, .attributes = attributes, .operand = {0, x}});
}

ow_id ow_repeat(ow_graph *graph, ow_id x, int32_t width, int32_t times) {
    return emit(graph, x, times * ow_cols_of(graph, x),
                (ow_node){OW_OP_REPEAT, .attributes = {.repeat = {width}}, .operand = {0, x}});
}

ow_id ow_sum_runs(ow_graph *graph, ow_id x, int32_t width) {
    return emit(graph, x, width, (ow_node){OW_OP_REPEAT, .attributes = {.repeat = {width, true}}, .operand = {0, x}});
}

ow_id ow_sum_groups(ow_graph *graph, ow_id x, int32_t group) {
    return emit(graph, x, ow_cols_of(graph, x) / group,
                (ow_node){OW_OP_REPEAT, .attributes = {.repeat = {1, true}}, .operand = {0, x}});
}

ow_id ow_side_by_side(ow_graph *graph, const ow_id *parts, int count) {
    int32_t cols = 0, first = 0;
    for (int i = 0; i < count; i++)
        cols += ow_cols_of(graph, parts[i]);
    ow_id all = 0;
    for (int i = 0; i < count; first += ow_cols_of(graph, parts[i++])) {
        const int32_t width = ow_cols_of(graph, parts[i]);
        const ow_id placed = emit(
            graph, parts[i], cols,
            (ow_node){OW_OP_COLUMNS, .attributes = {.columns = {first, width, width, true}}, .operand = {0, parts[i]}});
        all = all ? ow_add(graph, all, placed, 1) : placed;
    }
    return all;
}

// ---- Layers that know of a row's place in its record ----

ow_id ow_rope_table(ow_graph *graph, const float *frequencies, int32_t count, float scale, int32_t long_after) {
    ow_id known = constant(graph, frequencies, long_after > 0 ? 2 : 1, count);
    ow_id table = ow_graph_add_value(graph, (ow_value){OW_TOKEN_ROWS, .cols = 2 * count});
    const ow_attributes attributes = {.scale = scale, .rope_table = {long_after}};
    return ow_graph_add_node(graph, (ow_node){OW_OP_ROPE_TABLE, .attributes = attributes, .operand = {table, known}});
}

ow_id ow_growing_rope_table(ow_graph *graph, ow_id table, float growth, int32_t period) {
    for (size_t i = 0; table && i < graph->node_count; i++) {
        ow_node node = graph->nodes[i];
        if (node.operand[OW_ROPE_TABLE_TABLE] != table)
            continue;
        node.attributes.rope_table.growth = growth;
        node.attributes.rope_table.growth_period = period;
        return emit(graph, table, ow_cols_of(graph, table), node);
    }
    return 0;
}

ow_id ow_rope(ow_graph *graph, ow_id x, ow_id table, int32_t head_size) {
    if (!table)
        return x;
    return emit(graph, x, ow_cols_of(graph, x),
                (ow_node){OW_OP_ROPE, .attributes = {.rope = {head_size}}, .operand = {0, x, table}});
}

ow_key_blocks ow_index_blocks(ow_graph *graph, ow_id q, ow_id k, int32_t size, int32_t count) {
    const ow_node node = {OW_OP_INDEX, .attributes = {.index = {size}}, .operand = {0, q, k}};
    return (ow_key_blocks){emit(graph, q, count, node), size};
}

ow_id ow_attend(ow_graph *graph, ow_id q, ow_id k, ow_id v, ow_attention_shape shape) {
    const int32_t cols = ow_cols_of(graph, q), heads = cols / shape.head_size;
    const ow_attributes attributes = {.scale = shape.scale,
                                      .attention = {.head_size = shape.head_size,
                                                    .window = shape.window,
                                                    .soft_cap = shape.soft_cap,
                                                    .block = shape.blocks.size,
                                                    .bidirectional = shape.bidirectional,
                                                    .by_subsegments = shape.by_subsegments}};
    ow_id lse = ow_graph_add_rows(graph, q, heads);
    ow_id o =
        emit(graph, q, cols,
             (ow_node){OW_OP_ATTENTION, .attributes = attributes, .operand = {0, lse, q, k, v, shape.blocks.chosen}});
    if (!shape.sinks)
        return o;
    return emit(graph, q, cols,
                (ow_node){OW_OP_SINK, .attributes = attributes,
                          .operand = {0, ow_graph_add_rows(graph, q, heads), o, lse, shape.sinks}});
}

ow_id ow_convolve(ow_graph *graph, const char *module, ow_id x, int32_t taps, int32_t dilation) {
    ow_id w = matrix(graph, module, (ow_value){.rows = ow_cols_of(graph, x), .cols = taps});
    return emit(graph, x, ow_cols_of(graph, x),
                (ow_node){OW_OP_CONVOLVE, .attributes = {.convolve = {dilation - 1}}, .operand = {0, 0, x, w}});
}

ow_id ow_moving_mean(ow_graph *graph, ow_id x, int32_t count) {
    const ow_id w = filled(graph, ow_cols_of(graph, x), count, count, 1 / (float)count);
    return emit(graph, x, ow_cols_of(graph, x), (ow_node){OW_OP_CONVOLVE, .operand = {0, 0, x, w}});
}

ow_id ow_delay(ow_graph *graph, ow_id x, int32_t rows) {
    const ow_id w = filled(graph, ow_cols_of(graph, x), rows + 1, 1, 1);
    return emit(graph, x, ow_cols_of(graph, x), (ow_node){OW_OP_CONVOLVE, .operand = {0, 0, x, w}});
}

ow_id ow_delta_rule(ow_graph *graph, ow_id qkv, ow_id a, ow_id b, ow_id a_log, int32_t key_heads, int32_t key_size) {
    const ow_attributes attributes = {.scale = 1 / sqrtf((float)key_size), .delta = {key_heads, key_size}};
    return emit(graph, qkv, ow_cols_of(graph, qkv) - 2 * key_heads * key_size,
                (ow_node){OW_OP_DELTA, .attributes = attributes, .operand = {0, 0, qkv, a, b, a_log}});
}

// ---- Experts ----

static ow_id dispatch(ow_graph *graph, ow_id from, int32_t cols, ow_id order) {
    ow_id rows = ow_graph_add_value(graph, (ow_value){OW_EXPERT_ROWS, .cols = cols});
    return ow_graph_add_node(graph, (ow_node){OW_OP_DISPATCH, .operand = {rows, from, order}});
}

// The engine turns the choices into the loop's order, in place.
ow_expert ow_begin_experts(ow_graph *graph, ow_id x, ow_id logits, ow_routing routing) {
    const int32_t experts = ow_cols_of(graph, logits);
    const ow_id order = ow_graph_add_value(graph, (ow_value){OW_TOKEN_ROWS, .cols = routing.chosen, .shared = true});
    const ow_attributes attributes = {
        .route = {routing.chosen, routing.normalized, routing.sigmoid, routing.groups, routing.chosen_groups}};
    const ow_id scales = routing.gain != 0 ? filled(graph, 1, experts, experts, routing.gain) : routing.scales;
    if (routing.sigmoid)
        logits = ow_glu(graph, OW_SIGMOID, logits, 0);
    const ow_id gates =
        emit(graph, x, experts,
             (ow_node){OW_OP_ROUTE, .attributes = attributes, .operand = {0, order, logits, scales, routing.bias}});
    ow_graph_begin_loop(graph, experts);
    ow_expert expert = {.all_rows = x, .order = order};
    expert.x = dispatch(graph, x, ow_cols_of(graph, x), order);
    expert.gates = dispatch(graph, gates, 1, order);
    return expert;
}

ow_id ow_end_experts(ow_graph *graph, ow_expert expert, ow_id result) {
    const ow_id y = emit(graph, expert.all_rows, ow_cols_of(graph, result),
                         (ow_node){OW_OP_COMBINE, .operand = {0, result, expert.order}});
    ow_graph_begin_loop(graph, 0);
    return y;
}

void ow_head(ow_graph *graph, const char *module, const char *weight_module, ow_id x, int32_t vocabulary,
             float soft_cap) {
    ow_id tied = ow_graph_find(graph, ow_within(graph, weight_module, "weight"));
    ow_node node = {OW_OP_HEAD, .attributes = {.scale = 1, .head = {soft_cap}}, .module = module, .is_layer = true};
    node.operand[OW_HEAD_X] = x;
    node.operand[OW_HEAD_W] =
        tied ? tied : matrix(graph, weight_module, (ow_value){.rows = vocabulary, .cols = ow_cols_of(graph, x)});
    node.operand[OW_HEAD_STATE] = ow_graph_add_rows(graph, x, ow_head_state_cols(0, 0));
    node.operand[OW_HEAD_LOG_PROBS] = ow_graph_add_value(graph, (ow_value){OW_TOKEN_ROWS, .cols = 2, .shared = true});
    graph->outputs = ow_graph_add_node(graph, node);
}
