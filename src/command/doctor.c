// The `doctor` command: each device, with every operation compared with `ref`.
#include "command/commands.h"
#include "device/cuda.h"
#include "device/registry.h"
#include "graph/backward.h"
#include "graph/rewrite.h"
#include "model/family.h"
#include "os/system.h"
#include "selftest/rates.h"
#include "selftest/self_test.h"
#include "selftest/shared_launches.h"
#include "session/arithmetic.h"

#include <math.h>
#include <stdio.h>

typedef struct {
    ow_device *device;
    ow_graph graph;
    ow_text words, json, libraries; // the last is JSON too
    const ow_options *options;
    const ow_callbacks *report;
    bool ok; // of the device in hand
} examination;

enum { OF_TARGETS = -1, OF_CONTEXT = -2, OF_TILES = -3 };

static ow_value value_of(int32_t cols, int32_t rows) {
    if (rows > 0)
        return (ow_value){OW_WEIGHT, OW_F32, rows, cols};
    return (ow_value){rows == OF_TARGETS   ? OW_TARGET_ROWS
                      : rows == OF_TILES   ? OW_TILE_ROWS
                      : rows == OF_CONTEXT ? OW_CONTEXT_ROWS
                                           : OW_TOKEN_ROWS,
                      OW_F32, 0, cols};
}

// The operations that a Llama's full training has no use for. An operand is {cols, rows} for a weight, and for an
// activation {cols}, or {cols, OF_...} if its rows are not the pack's.
static void add_other_nodes(ow_graph *graph) {
    static const struct {
        ow_op_kind kind;
        ow_attributes attributes;
        int32_t operands[OW_MAX_OPERANDS][2];
    } others[] = {
        {OW_OP_EMBED, {1, .embed.by_position = true}, {{48}, {48, 64}}},
        {OW_OP_RMSNORM, {.norm = {1e-5F, .centered = true}}, {{48}, {48}, {48, 1}}},
        {OW_OP_RMSNORM_BACK, {.norm = {1e-5F, .centered = true}}, {{48}, {48, 1}, {48}, {48}, {48, 1}}},
        {OW_OP_LINEAR, {1, .bf16_adapter = true}, {{8}, {48}, {48, 8}}},
        {OW_OP_LINEAR, {1, .decodes = true}, {{40}, {48}, {48, 40}}},
        {OW_OP_LINEAR, {1, .bf16_adapter = true, .decodes = true}, {{40}, {48}, {48, 40}, {8}, {8, 40}}},
        {OW_OP_LINEAR_BACK, {1, .bf16_adapter = true}, {{8}, {48}, {8, 48}}},
        {OW_OP_LINEAR_BACK, {1, .bf16_adapter = true}, {{48}, {8}, {48, 8}}},
        {OW_OP_WEIGHT_GRAD, {1, .bf16_adapter = true}, {{48, 8}, {8}, {48}}},
        {OW_OP_ROPE_TABLE, {1, .rope_table = {4096}}, {{16}, {8, 2}}},
        {OW_OP_GLU, {.glu = {OW_SIGMOID}}, {{40}, {40}}},
        {OW_OP_GLU_BACK, {.glu = {OW_CLAMPED_SILU}}, {{40}, {40}, {40}, {40}, {40}}},
        {OW_OP_SINK, {0}, {{4096}, {64}, {4096}, {64}, {64, 1}}},
        {OW_OP_SINK_GRAD, {0}, {{64, 1}, {4096}, {4096}, {64}, {64, 1}}},
        {OW_OP_CONVOLVE, {0}, {{8192}, {8192, 3}, {8192}, {4, 8192}, {8192, 3}}},
        {OW_OP_CONVOLVE_BACK,
         {0},
         {{8192}, {4, 8192}, {8192, OF_TILES}, {8192}, {8192}, {4, 8192}, {8192, OF_TILES}, {8192, OF_TILES}}},
        {OW_OP_DELTA, {1, .delta = {16, 16}}, {{768}, {24, 512}, {1280}, {32}, {32}, {32, 1}, {24, 512}}},
        {OW_OP_DELTA,
         {1, .decodes = true, .delta = {16, 16}},
         {{768}, {24, 512}, {1280}, {32}, {32}, {32, 1}, {24, 512}}},
        {OW_OP_DELTA_BACK,
         {1, .delta = {16, 16}},
         {{1280},
          {32},
          {32},
          {32, 1},
          {24, OF_TILES},
          {768},
          {1280},
          {32},
          {32},
          {32, 1},
          {24, OF_TILES},
          {24, OF_TILES}}},
        {OW_OP_ROUTE, {.route = {2, true}}, {{512}, {2}, {512}, {512, 1}}},
        {OW_OP_ROUTE_BACK, {.route = {2}}, {{512}, {512, 1}, {512}, {512}, {512, 1}}},
        {OW_OP_ROUTE, {.route = {8, true, true, 8, 4}}, {{256}, {8}, {256}, {256, 1}, {256, 1}}},
        {OW_OP_INDEX, {.index = {4}}, {{512}, {96}, {48}}},
        {OW_OP_REPEAT, {.repeat = {16}}, {{48}, {16}}},
        {OW_OP_REPEAT, {.repeat = {1, true}}, {{2}, {48}}},
        {OW_OP_LINEAR, {1}, {{40}, {48}, {48, 40}}},
        {OW_OP_LINEAR_BACK, {1}, {{48}, {40}, {48, 40}}},
        {OW_OP_WEIGHT_GRAD, {1}, {{48, 40}, {40}, {48}}},
        {OW_OP_DISPATCH, {0}, {{1}, {512}, {8}}},
        {OW_OP_COMBINE, {0}, {{2048}, {2048}, {8}}},
        {OW_OP_COLUMNS, {.columns = {256, 256, 512}}, {{4096}, {8192}}},
        {OW_OP_COLUMNS, {.columns = {1, 1, 2, true}}, {{5760}, {2880}}},
        {OW_OP_SCALE_ROWS, {1}, {{48}, {48}, {1, 1}, {48, 1}, {48}}},
        {OW_OP_ROW_DOT, {1}, {{1}, {48}, {48}}},
        {OW_OP_GLU, {.glu = {OW_GELU_TANH}}, {{40}, {40}, {40}}},
        {OW_OP_ROPE, {.rope = {24, .neighbours = true}}, {{48}, {48}, {24}}},
        {OW_OP_DROPOUT, {.dropout = {0.25F, OW_OF_TOKENS, 1}}, {{48}, {48}}},
        {OW_OP_CACHE_WRITE, {0}, {{48}, {48}}},
        {OW_OP_JOIN, {0}, {{48}, {48, OF_CONTEXT}, {48, OF_TARGETS}}},
        {OW_OP_SPLIT, {0}, {{48, OF_CONTEXT}, {48, OF_TARGETS}, {48}}},
        {OW_OP_MODULATE, {.modulate = {1, .rows = OW_OF_TOKENS}}, {{48}, {48}, {96}, {48}}},
        {OW_OP_SAMPLE, {.head = {2}}, {{1}, {300}, {9}, {2, 1}}},
    };
    for (size_t i = 0; i < OW_COUNT(others); i++) {
        ow_node node = {others[i].kind, .attributes = others[i].attributes};
        for (int j = 0; j < OW_MAX_OPERANDS && others[i].operands[j][0]; j++)
            node.operand[j] = ow_graph_add_value(graph, value_of(others[i].operands[j][0], others[i].operands[j][1]));
        const bool is_of_experts = node.kind == OW_OP_DISPATCH || node.kind == OW_OP_COMBINE ||
                                   node.kind == OW_OP_LINEAR || node.kind == OW_OP_LINEAR_BACK ||
                                   node.kind == OW_OP_WEIGHT_GRAD;
        ow_graph_begin_loop(graph, 0);
        ow_graph_add_node(graph, node);
        ow_graph_begin_loop(graph, 4);
        if (is_of_experts)
            ow_graph_add_node(graph, node);
    }
}

static ow_status build_model(ow_graph *graph, const ow_callbacks *report, ow_error *error) {
    json_t *sizes = json_pack("{si si si si si si si sb}", "hidden_size", 128, "intermediate_size", 200, "head_dim", 64,
                              "num_attention_heads", 4, "num_key_value_heads", 2, "num_hidden_layers", 1, "vocab_size",
                              300, "mlp_bias", 1);
    ow_config config = {sizes, "the self-test's model", report, OW_OK, error};
    ow_llama(&config, graph);
    json_decref(sizes);
    ow_graph_keep_targets(graph);
    for (size_t id = 0; id < graph->value_count; id++)
        graph->values[id].trainable = graph->values[id].name != NULL;
    ow_graph_derive_backward(graph, &(ow_backward_options){.adamw = true});
    add_other_nodes(graph);
    return graph->failed ? ow_graph_status(graph, error) : config.status;
}

static void write_verdict(examination *e, const char *name, const char *kind, const ow_verdict *verdict) {
    if (verdict->refusal)
        ow_text_addf(&e->words, "  %s %s: not available: %s\n", name, kind, verdict->refusal);
    else
        ow_text_addf(&e->words, "  %s %s: %s (relative error %.1e)%s\n", name, kind, verdict->ok ? "ok" : "WRONG",
                     verdict->error, verdict->repeats ? "" : ", but it does not repeat bit for bit");
    e->ok &= verdict->ok || verdict->refusal;
}

// Gives a node's activations that may be bf16 this dtype, and returns how many they are.
static int set_activations(ow_graph *graph, const ow_node *node, ow_dtype dtype) {
    int count = 0;
    for (int i = 0; i < OW_MAX_OPERANDS; i++) {
        if (node->operand[i] && ow_may_be_bf16(node->kind, i) && !(node->add >> i & 1)) {
            graph->values[node->operand[i]].dtype = dtype;
            count++;
        }
    }
    return count;
}

// With activations in bf16, if the device holds them so at this precision. An operation that is no product, and has
// none of those, is the same at every precision, and passes untried.
static ow_status examine_node(examination *e, const ow_node *node, ow_precision precision, ow_verdict *verdict,
                              ow_error *error) {
    const bool rounds = ow_holds_bf16(e->device, precision);
    const int rounded = set_activations(&e->graph, node, rounds ? OW_BF16 : OW_F32);
    const bool differs =
        node->attributes.precision == precision || (rounded > 0 && rounds && precision == OW_PRECISION_BF16);
    *verdict = (ow_verdict){.ok = true, .repeats = true};
    const ow_status status = differs ? ow_test_node(e->device, &e->graph, node, verdict, error) : OW_OK;
    set_activations(&e->graph, node, OW_F32);
    return status;
}

// One line for all that pass, and one for each that does not.
static ow_status examine_operations(examination *e, ow_precision precision, ow_error *error) {
    ow_verdict all = {.ok = true, .repeats = true};
    for (ow_node *node = e->graph.nodes; node < e->graph.nodes + e->graph.node_count && !all.refusal; node++) {
        const bool multiplies =
            node->kind == OW_OP_LINEAR || node->kind == OW_OP_LINEAR_BACK || node->kind == OW_OP_WEIGHT_GRAD ||
            node->kind == OW_OP_HEAD || node->kind == OW_OP_HEAD_GRAD ||
            ((node->kind == OW_OP_DELTA || node->kind == OW_OP_DELTA_BACK) && precision == OW_PRECISION_BF16);
        node->attributes.precision = multiplies ? precision : OW_PRECISION_F32;
        if (ow_attends(node->kind) || (node->loop.experts && e->device->experts_at_once <= 1) ||
            !ow_is_first_of_its_kind(&e->graph, node))
            continue;
        ow_verdict one;
        OW_TRY(examine_node(e, node, precision, &one, error));
        if (!one.refusal && !(one.ok && one.repeats))
            write_verdict(e, ow_precision_name(precision), ow_op_signature_of(node->kind)->name, &one);
        all = (ow_verdict){one.refusal, all.ok && one.ok, all.repeats && one.repeats, fmax(all.error, one.error)};
    }
    write_verdict(e, ow_precision_name(precision), "operations", &all);
    return OW_OK;
}

static ow_status examine_attention(examination *e, ow_error *error) {
    const ow_node *found = e->graph.nodes;
    while (found->kind != OW_OP_ATTENTION)
        found++;
    const char *separator = "";
    ow_text_add(&e->json, "\"attention\": [");
    for (ow_attention backend = 0; backend < OW_ATTENTION_COUNT; backend++) {
        if (e->options->attention != OW_AUTO && backend != (ow_attention)(e->options->attention - 1))
            continue;
        ow_node node = *found;
        ow_verdict verdict;
        node.attributes.attention.backend = backend;
        node.attributes.attention.plain = true; // as the self-test's records are; cuDNN takes no others
        node.attributes.precision =
            e->device->fastest_float == OW_PRECISION_BF16 ? OW_PRECISION_BF16 : OW_PRECISION_F32;
        OW_TRY(ow_test_attention(e->device, &e->graph, &node, true, &verdict, error));
        write_verdict(e, ow_attention_name(backend), "attention", &verdict);
        if (verdict.ok && backend == OW_ATTENTION_FLASH && ow_has_own_memory(e->device)) {
            node.attributes.decodes = true;
            node.attributes.attention.plain = false;
            OW_TRY(ow_test_node(e->device, &e->graph, &node, &verdict, error));
            write_verdict(e, ow_attention_name(backend), "attention in decoding", &verdict);
        }
        if (verdict.ok) {
            ow_text_addf(&e->json, "%s\"%s\"", separator, ow_attention_name(backend));
            separator = ", ";
        }
    }
    ow_text_add(&e->json, "], ");
    return OW_OK;
}

// Other precisions share the launches of these two.
static ow_status examine_shared_launches(examination *e, ow_error *error) {
    const ow_precision last = e->device->bf16_activations ? OW_PRECISION_BF16 : OW_PRECISION_F32;
    for (ow_precision precision = OW_PRECISION_F32; precision <= last; precision++) {
        const char *differing;
        OW_TRY(ow_test_shared_launches(e->device, precision, &differing, error));
        ow_text_addf(&e->words, "  %s shared launches: %s%s\n", ow_precision_name(precision),
                     differing ? "WRONG, in " : "ok", differing ? differing : "");
        e->ok &= !differing;
    }
    return OW_OK;
}

static ow_status examine_bus(examination *e, ow_error *error) {
    double up, down;
    OW_TRY(ow_measure_bus(e->device, &up, &down, error));
    ow_text_addf(&e->words, "  %s of its memory is free; the bus carries %s/s to it and %s/s back\n",
                 ow_size_label(e->device->free_bytes(e->device)).text, ow_size_label((uint64_t)up).text,
                 ow_size_label((uint64_t)down).text);
    ow_text_addf(&e->json, "\"free_bytes\": %llu, ", (unsigned long long)e->device->free_bytes(e->device));
    ow_text_addf(&e->json, "\"upload_bytes_per_second\": %.0f, \"download_bytes_per_second\": %.0f, ", up, down);
    return OW_OK;
}

// What is known is printed before the next test, in case a driver hangs in that.
static void show_words(examination *e) {
    if (e->options->json || e->words.failed || e->words.length == 0)
        return;
    ow_output(e->report, e->words.data, e->words.length);
    ow_text_truncate(&e->words, 0);
}

// Closes the device. A failure is its own, and is reported as such.
static bool examine(examination *e, const char *name) {
    ow_error error;
    ow_status status = OW_OK;
    e->ok = true;
    ow_text_addf(&e->words, "%s: %s\n", name, e->device->detail);
    ow_text_addf(&e->json, "%s{\"name\": \"%s\", \"%s\": ", e->json.length ? ", " : "", name,
                 ow_has_own_memory(e->device) ? "card" : "instruction_set");
    ow_json_append_string(&e->json, e->device->detail, strlen(e->device->detail));
    ow_text_add(&e->json, ", ");
    show_words(e);
    const ow_precision last = ow_has_own_memory(e->device) ? OW_PRECISION_F16 : OW_PRECISION_INT8;
    for (ow_precision precision = OW_PRECISION_F32; status == OW_OK && precision <= last; precision++)
        status = examine_operations(e, precision, &error);
    if (status == OW_OK && ow_has_own_memory(e->device))
        status = examine_shared_launches(e, &error);
    show_words(e);
    const size_t whole_json = e->json.length;
    if (status == OW_OK)
        status = examine_attention(e, &error);
    if (status == OW_OK && ow_has_own_memory(e->device))
        status = examine_bus(e, &error);
    if (status != OW_OK) {
        ow_text_addf(&e->words, "  FAILED: %s\n", error.message);
        ow_text_truncate(&e->json, whole_json);
        ow_text_add(&e->json, "\"attention\": [], ");
    }
    ow_text_addf(&e->json, "\"ok\": %s}", e->ok && status == OW_OK ? "true" : "false");
    e->device->close(e->device);
    return e->ok && status == OW_OK;
}

// That is no failure of a self-test. JSON lists only cards that exist.
static void write_unusable(examination *e, const ow_device_kind *kind, const char *name, const char *reason) {
    ow_text_addf(&e->words, "%s: not available: %s\n", name, reason);
    if (!kind->exists())
        return;
    ow_text_addf(&e->json, ", {\"name\": \"%s\", \"ok\": false, \"attention\": [], \"reason\": ", name);
    ow_json_append_string(&e->json, reason, strlen(reason));
    ow_text_add(&e->json, "}");
}

// Where the driver shows no card, opening the first tells why.
static bool examine_cards(examination *e, const ow_device_kind *kind, int threads) {
    const int count = kind->count();
    bool ok = true;
    for (int index = 0; index < OW_MAX(count, 1); index++) {
        char name[24];
        ow_error error;
        snprintf(name, sizeof name, index ? "%s:%d" : "%s", kind->name, index);
        if (kind->open(index, threads, e->report, &e->device, &error) == OW_OK)
            ok &= examine(e, name);
        else
            write_unusable(e, kind, name, error.message);
    }
    return ok;
}

static void examine_libraries(examination *e) {
    ow_nvidia_library found[OW_NVIDIA_LIBRARIES];
    ow_cuda_find_libraries(found);
    for (const ow_nvidia_library *library = found; library < found + OW_NVIDIA_LIBRARIES; library++) {
        const char *where = library->where.message;
        const bool usable = *library->version;
        ow_text_addf(&e->words, "NVIDIA's %s: %s%s%s\n", library->name, usable ? library->version : "not available",
                     usable ? ", in " : ": ", where);
        ow_text_addf(&e->libraries, "%s{\"name\": \"%s\", ", library > found ? ", " : "", library->name);
        ow_text_addf(&e->libraries, usable ? "\"version\": \"%s\", \"path\": " : "%s\"reason\": ", library->version);
        ow_json_append_string(&e->libraries, where, strlen(where));
        ow_text_add(&e->libraries, "}");
    }
}

ow_status ow_doctor(const ow_options *options, const ow_callbacks *report, ow_error *error) {
    const int threads = options->threads > 0 ? (int)options->threads : ow_physical_cores();
    examination e = {.options = options, .report = report};
    ow_text_addf(&e.words, "oneway " OW_VERSION ", with %d threads and %s of memory free\n", threads,
                 ow_size_label(ow_available_bytes()).text);
    ow_status status = build_model(&e.graph, report, error);
    if (status == OW_OK)
        status = ow_device_open("cpu", threads, report, &e.device, error);
    bool ok = status == OW_OK && examine(&e, "cpu");
    if (ow_cuda_has_kernels())
        examine_libraries(&e);
    show_words(&e);
    for (size_t i = 1; status == OW_OK && ow_device_kind_at(i); i++)
        ok &= examine_cards(&e, ow_device_kind_at(i), threads);
    if (status == OW_OK && (e.words.failed || e.json.failed || e.libraries.failed))
        status = ow_out_of_memory(error);
    if (status == OW_OK && options->json) {
        ow_outputf(report, "{\"devices\": [");
        ow_output(report, e.json.data, e.json.length);
        ow_outputf(report, "], \"libraries\": [");
        ow_output(report, e.libraries.length ? e.libraries.data : "", e.libraries.length);
        ow_outputf(report, "]}\n");
    }
    show_words(&e);
    ow_graph_free(&e.graph);
    ow_text_free(&e.words);
    ow_text_free(&e.json);
    ow_text_free(&e.libraries);
    return status == OW_OK && !ok ? ow_fail(error, "a self-test failed; please report what this command prints")
                                  : status;
}
