#include "graph/verify.h"

#include "graph/images.h"

#include <limits.h>

// What each letter of an operation's shapes stands for in one node; 0 until it is met.
typedef struct {
    int64_t of[CHAR_MAX + 1];
} sizes;

static bool matches(sizes *known, char letter, int64_t size) {
    const int64_t fixed = letter == 'T'                    ? -(int)OW_TOKEN_ROWS
                          : letter == 'P'                  ? -(int)OW_TARGET_ROWS
                          : letter >= '1' && letter <= '9' ? letter - '0'
                                                           : 0;
    int64_t *wanted = &known->of[(int)letter];
    *wanted = fixed ? fixed : *wanted && letter != '.' ? *wanted : size;
    return *wanted == size;
}

// An activation's role stands for its number of rows. To a tower's own packs, patches are tokens.
static int64_t rows_of(const ow_value *value) {
    const ow_role role = value->role == OW_PATCH_ROWS   ? OW_TOKEN_ROWS
                         : value->role == OW_IMAGE_ROWS ? OW_TARGET_ROWS
                                                        : value->role;
    return ow_is_activation(value) ? -(int64_t)role : value->rows;
}

// Returns the first operand that does not fit, or -1.
static int misfit(const ow_graph *graph, const ow_node *node) {
    const char *shape = ow_tower_pack_of(graph, node) == OW_INVERSE_PACK ? "T.~ P.~"
                        : ow_folded_operand(graph, node) == OW_INPUT     ? "P.~ T.~"
                                                                         : ow_op_signature_of(node->kind)->shapes;
    sizes known = {{0}};
    for (int i = 0; i < OW_MAX_OPERANDS; i++) {
        const size_t length = strcspn(shape, " ");
        const ow_value *value = ow_graph_value(graph, node->operand[i]);
        const int64_t rows = rows_of(value);
        if (!node->operand[i]
                ? length > 0 && !memchr(shape, '?', length)
                : length == 0 || !matches(&known, shape[0], rows) || !matches(&known, shape[1], value->cols) ||
                      (value->dtype != OW_F32 && !memchr(shape, '*', length) &&
                       !(value->dtype == OW_BF16 && ow_may_be_bf16(node->kind, i) && !(node->add >> i & 1))))
            return i;
        shape += length + (shape[length] == ' ');
    }
    return -1;
}

static bool is_given(const ow_graph *graph, ow_id id) {
    const ow_value *value = &graph->values[id];
    bool from_host = id == graph->d_outputs || id == graph->draws;
    for (int i = 0; i < OW_MAX_INPUTS; i++)
        from_host |= id == graph->inputs[i] || id == graph->decoding_inputs[i];
    return from_host || value->role == OW_WEIGHT || value->role == OW_STATE || value->role == OW_CACHE ||
           value->role == OW_TILE_ROWS;
}

static void check_nodes(ow_graph *graph, bool *written, const char *after) {
    for (const ow_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        const ow_op_signature *signature = ow_op_signature_of(node->kind);
        const int wrong = misfit(graph, node);
        if (wrong >= 0)
            ow_graph_fail(graph, "after %s, operand %d of %s in block %d has the wrong shape or dtype", after, wrong,
                          signature->name, node->block);
        if (node > graph->nodes && node->phase < node[-1].phase)
            ow_graph_fail(graph, "after %s, the phases are out of order", after);
        for (int i = signature->operands - 1; i >= 0; i--) {
            const ow_id id = node->operand[i];
            const bool reads = i >= signature->outputs || (node->add | signature->updated) >> i & 1;
            if (id && reads && !written[id] && !is_given(graph, id))
                ow_graph_fail(graph, "after %s, %s in block %d reads its operand %d before it is written", after,
                              signature->name, node->block, i);
            written[id] |= i < signature->outputs;
        }
    }
}

static void check_gradients(ow_graph *graph, bool *matters) {
    matters[graph->outputs] = true;
    for (const ow_node *node = graph->nodes + graph->node_count; node-- > graph->nodes;) {
        const int outputs = ow_op_signature_of(node->kind)->outputs;
        bool used = false;
        for (int i = 0; node->phase == OW_FORWARD && i < OW_MAX_OPERANDS; i++) {
            const ow_value *value = &graph->values[node->operand[i]];
            used |= i < outputs && node->operand[i] && matters[node->operand[i]] &&
                    !ow_op_signature_of(node->kind)->discrete;
            matters[node->operand[i]] |= used && i >= outputs;
            if (used && value->trainable && !value->stepped)
                ow_graph_fail(graph, "no gradient reaches %s", value->name ? value->name : "a trained weight");
        }
    }
}

void ow_graph_verify(ow_graph *graph, const char *after) {
    if (graph->is_trial)
        return;
    bool *marks = graph->failed ? NULL : ow_alloc(2 * graph->value_count, sizeof *marks);
    graph->failed |= !marks;
    if (marks)
        check_nodes(graph, marks, after);
    if (marks && graph->sum_squares)
        check_gradients(graph, marks + graph->value_count);
    ow_free(marks);
}
