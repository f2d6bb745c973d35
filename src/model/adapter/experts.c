#include "model/adapter/experts.h"

#include "base/numbers.h"
#include "graph/build.h"
#include "model/adapter/peft_config.h"

// ---- Names ----

#define FIRST_EXPERT ".experts.0."
#define INNER_WRAPPER ".base_layer"

static int length_before(const char *name, const char *ending) {
    return (int)(strlen(name) - strlen(ending));
}

void ow_name_parameter(ow_graph *graph, const ow_node *node, ow_adaptation *lora) {
    const bool is_product = node->kind == OW_OP_LINEAR || node->kind == OW_OP_LINEAR_BACK;
    const char *name = is_product && !node->module ? graph->values[ow_layer_weight(node)].name : NULL, *module;
    const char *first = name && ow_is_expert_layer(node) ? strstr(name, FIRST_EXPERT) : NULL;
    if (first) {
        const char *layer = first + strlen(FIRST_EXPERT);
        const int block = (int)(first - name);
        module = ow_name(graph, "%.*s.experts.#.%.*s", block, name, length_before(layer, ".weight"), layer);
        lora->target = ow_name(graph, "%.*s.experts.%s", block, name,
                               ow_starts_with(layer, "down_proj.") ? "down_proj" : "gate_up_proj");
        lora->shares_a = ow_starts_with(layer, "up_proj.");
    } else if (name && (ow_ends_with(name, ".gate.weight") || ow_ends_with(name, ".router.weight"))) {
        module = ow_wrapper_name(graph, name, false);
        lora->target = name;
    } else {
        return;
    }
    lora->a_name = ow_name(graph, OW_ADAPTER_KEY "%s.lora_A.weight", module);
    lora->b_name = ow_name(graph, OW_ADAPTER_KEY "%s.lora_B.weight", module);
}

const char *ow_wrapper_name(ow_graph *graph, const char *parameter, bool inner) {
    const char *dot = strrchr(parameter, '.');
    return ow_name(graph, "%.*s%s", dot ? (int)(dot - parameter) : 0, parameter, inner ? INNER_WRAPPER : "");
}

const char *ow_expert_factor_name(ow_arena *arena, const ow_adapter *adapter, const ow_adapted_layer *layer,
                                  const char *factor) {
    const int module = (int)(strrchr(layer->module, '.') - layer->module);
    const ow_adapted_layer *end = adapter->adapted + adapter->layers, *next = layer + 1;
    next += next < end && next->shares_a;
    const bool inner = next < end && strncmp(next->module, layer->module, (size_t)module + 1) == 0;
    return ow_arena_format(arena, OW_ADAPTER_KEY "%.*s%s.%s.weight", module, layer->module, inner ? INNER_WRAPPER : "",
                           factor);
}

// ---- A new adapter ----

// "mlp.experts.down_proj", of "model.layers.7.mlp.experts.down_proj".
static const char *within_block(const char *name) {
    const char *number = strstr(name, ".layers.");
    const char *dot = number ? strchr(number + strlen(".layers."), '.') : NULL;
    return dot ? dot + 1 : name;
}

// A token then passes through as many ranks as it would in a dense MLP.
static int32_t default_rank(const ow_graph *graph, int32_t rank) {
    int32_t chosen = 1;
    for (const ow_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        if (node->kind == OW_OP_DISPATCH)
            chosen = OW_MAX(chosen, ow_cols_of(graph, node->operand[OW_ORDER]));
    return OW_MAX(rank / chosen, 1);
}

// Experts get the other layers' scale, which is right too for a server that reads only the config's r and lora_alpha.
ow_status ow_target_experts(ow_graph *graph, const ow_adapter_options *options, ow_adaptation *adaptations,
                            json_t *config, ow_error *error) {
    const int32_t rank = options->expert_rank > 0 ? options->expert_rank : default_rank(graph, options->rank);
    const double alpha = options->alpha * rank / options->rank;
    json_auto_t *names = json_array(), *ranks = json_object(), *alphas = json_object();
    int failures = 0;
    if (graph->loop_count == 0)
        return ow_refuse(error, "--targets: the model has no " OW_EXPERTS_TARGET "; all-linear adapts its MLPs");
    for (size_t n = 0; n < graph->node_count; n++) {
        if (!ow_is_expert_layer(&graph->nodes[n]) || !adaptations[n].target)
            continue;
        const char *name = within_block(adaptations[n].target);
        adaptations[n].rank = rank;
        adaptations[n].scale = (float)(alpha / rank);
        if (!json_object_get(ranks, name))
            failures -= json_array_append_new(names, json_string(name)) +
                        json_object_set_new(ranks, name, json_integer(rank)) +
                        json_object_set_new(alphas, name, ow_peft_number(alpha));
    }
    failures -= json_object_set(config, "target_parameters", names) +
                json_object_set(config, ow_peft_rank.pattern_key, ranks) +
                json_object_set(config, ow_peft_alpha.pattern_key, alphas);
    return failures ? ow_out_of_memory(error) : OW_OK;
}

// ---- A stored lora_B ----

// Any one expert's numbers are spread over the whole tensor, so a pass over it keeps those of the next few experts.
enum { WINDOW_BYTES = 4 << 20, CHUNK_BYTES = 32 << 10 };

typedef struct {
    ow_source stored; // [elements, experts]
    uint64_t elements;
    int32_t experts;
    struct ow_expert_window *window;
} interleaved;

struct ow_expert_window {
    char *bytes;
    size_t capacity;
    const interleaved *of; // NULL while it holds nothing
    uint64_t start, end;   // in that view
};

static ow_status move_window(const interleaved *b, int32_t first, ow_error *error) {
    struct ow_expert_window *window = b->window;
    const size_t size = ow_row_bytes(b->stored.dtype, 1), line = size * (size_t)b->experts, each = size * b->elements;
    const size_t count = OW_MIN(window->capacity / each, (size_t)(b->experts - first));
    char chunk[CHUNK_BYTES];
    window->of = NULL;
    for (uint64_t done = 0, lines; done < b->elements; done += lines) {
        lines = OW_MIN(b->elements - done, sizeof chunk / line);
        OW_TRY(ow_file_read(b->stored.file, b->stored.offset + done * line, chunk, lines * line, error));
        for (size_t e = 0; e < count; e++)
            for (size_t i = 0; i < lines; i++)
                memcpy(window->bytes + e * each + (done + i) * size, chunk + i * line + ((size_t)first + e) * size,
                       size);
    }
    window->of = b;
    window->start = (uint64_t)first * each;
    window->end = window->start + count * each;
    return OW_OK;
}

static ow_status read_in_order(void *context, uint64_t offset, void *data, size_t bytes, ow_error *error) {
    const interleaved *b = context;
    const struct ow_expert_window *window = b->window;
    const uint64_t each = ow_row_bytes(b->stored.dtype, 1) * b->elements;
    if (offset + bytes > each * (uint64_t)b->experts)
        return ow_fail(error, "a read went past the end of an adapter's matrix");
    for (uint64_t at = offset, taken; at < offset + bytes; at += taken) {
        if (window->of != b || at < window->start || at >= window->end)
            OW_TRY(move_window(b, (int32_t)(at / each), error));
        taken = OW_MIN(offset + bytes, window->end) - at;
        memcpy((char *)data + (at - offset), window->bytes + (at - window->start), taken);
    }
    return OW_OK;
}

ow_status ow_deinterleave(ow_adapter *adapter, ow_source b, int32_t experts, int32_t rank, int32_t first_row,
                          int32_t rows, ow_source *source, ow_error *error) {
    ow_arena *arena = &adapter->start.strings;
    const size_t each = (size_t)rows * ow_row_bytes(b.dtype, rank);
    const size_t room = OW_MAX(OW_MIN(each * (size_t)experts, WINDOW_BYTES), each);
    interleaved *view = ow_arena_alloc(arena, 1, sizeof *view);
    adapter->window = adapter->window ? adapter->window : ow_arena_alloc(arena, 1, sizeof *adapter->window);
    if (!view || !adapter->window)
        return ow_out_of_memory(error);
    if (adapter->window->capacity < room) {
        char *bytes = ow_arena_alloc(arena, room, 1);
        if (!bytes)
            return ow_out_of_memory(error);
        memset(bytes, 0, room); // so that it is resident when the run is planned
        *adapter->window = (struct ow_expert_window){bytes, room};
    }
    b.offset += (uint64_t)first_row * (uint64_t)experts * ow_row_bytes(b.dtype, rank);
    *view = (interleaved){b, (uint64_t)rows * (uint64_t)rank, experts, adapter->window};
    *source = (ow_source){.dtype = b.dtype};
    return ow_weights_add_view(&adapter->start, ow_file_path(b.file), (ow_view){read_in_order, view}, &source->file,
                               error);
}
