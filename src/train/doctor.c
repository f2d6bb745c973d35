// The `doctor` command: runs a product in each precision and each attention back end, and compares them with `ref`.
#include "base/numbers.h"
#include "base/system.h"
#include "device/attention.h"
#include "device/executor.h"
#include "train/commands.h"

#include <math.h>

// Every operand is a square, which is two heads wide.
enum { SIDE = 96, HEAD_SIZE = 48, SQUARE = SIDE * SIDE, SPLIT = 37 };

static const ow_segment segments[] = {
    {0, SPLIT, 0, SPLIT, .parent = -1, .causal = true},
    {SPLIT, SIDE - SPLIT, SPLIT, SIDE - SPLIT, .parent = -1, .record = 1, .causal = true}};
static const ow_pack pack = {SIDE, 2, .segments = segments};
static const ow_pack_bounds bounds = {1, SIDE, 0, SIDE, SIDE, 0, 2};

// Runs the operation on random squares, and returns its first output.
static ow_status run_on(ow_device *device, ow_op op, float *squares, float *result, ow_error *error) {
    const size_t bytes = sizeof(float) * SQUARE * OW_MAX_OPERANDS;
    const size_t workspace = ow_round_up(device->prepare(device, &op, &bounds), OW_PAGE);
    char *memory = device->allocate(device, workspace + bytes);
    if (!memory)
        return ow_out_of_memory(error);
    for (size_t i = 0; i < OW_MAX_OPERANDS; i++)
        op.operand[i].data = op.operand[i].cols ? memory + workspace + i * SQUARE * sizeof(float) : NULL;
    for (size_t i = 0; i < bytes / sizeof(float); i++)
        squares[i] = (float)(2 * ow_uniform(ow_mix(0, i)) - 1);
    op.pack = &pack;
    ow_transfer fetch = {OW_TO_HOST, .from = op.operand[0].data, .bytes = SQUARE * sizeof(float)};
    fetch.to = result;
    device->copy(device, OW_COMPUTE, &(ow_transfer){OW_FROM_HOST, memory + workspace, squares, .bytes = bytes});
    device->run(device, &op, memory);
    device->copy(device, OW_COMPUTE, &fetch);
    ow_status status = device->finish(device, error);
    device->release(device, memory, workspace + bytes);
    return status;
}

typedef struct {
    ow_device *device, *ref;
    ow_text words, passed;
    bool ok;
} examination;

static ow_status check(examination *e, const char *kind, const char *name, ow_op op, double tolerance,
                       ow_error *error) {
    float *squares = ow_alloc((size_t)SQUARE * (OW_MAX_OPERANDS + 2), sizeof(float));
    if (!squares)
        return ow_out_of_memory(error);
    float *actual = squares + (size_t)SQUARE * OW_MAX_OPERANDS, *expected = actual + SQUARE;
    ow_status status = run_on(e->device, op, squares, actual, error);
    if (status == OW_OK)
        status = run_on(e->ref, op, squares, expected, error);
    double wrong = 0, size = 0;
    for (size_t i = 0; i < SQUARE; i++) {
        wrong += pow(actual[i] - expected[i], 2);
        size += pow(expected[i], 2);
    }
    ow_free(squares);
    const bool ok = sqrt(wrong / size) <= tolerance;
    e->ok &= ok;
    ow_text_addf(&e->words, "  %s %s: %s (relative error %.1e)\n", name, kind, ok ? "ok" : "WRONG", sqrt(wrong / size));
    if (ok && op.kind == OW_OP_ATTENTION)
        ow_text_addf(&e->passed, "%s\"%s\"", e->passed.length ? ", " : "", name);
    return status;
}

static ow_status examine(examination *e, ow_error *error) {
    static const char *const precisions[] = {"f32", "bf16", "int8"};
    static const double tolerances[] = {1e-5, 1e-2, 3e-2};
    const ow_tensor square = {NULL, SIDE * sizeof(float), SIDE, SIDE, OW_F32};
    const ow_tensor per_head = {NULL, SIDE * sizeof(float), SIDE, SIDE / HEAD_SIZE, OW_F32};
    for (ow_precision precision = OW_PRECISION_F32; precision <= OW_PRECISION_INT8; precision++) {
        ow_op op = {OW_OP_LINEAR, .total_rows = SIDE, .attributes = {1, precision},
                    .operand = {square, square, square}};
        OW_TRY(check(e, "products", precisions[precision], op, tolerances[precision], error));
    }
    for (ow_attention backend = 0; backend < OW_ATTENTION_COUNT; backend++) {
        const char *refusal = e->device->attention_refusal[backend];
        ow_op op = {OW_OP_ATTENTION, .attributes = {0.25F, .attention = {backend, HEAD_SIZE}},
                    .operand = {square, per_head, square, square, square}};
        if (refusal)
            ow_text_addf(&e->words, "  %s attention: not available: %s\n", ow_attention_name(backend), refusal);
        else
            OW_TRY(check(e, "attention", ow_attention_name(backend), op, tolerances[OW_PRECISION_F32], error));
    }
    return e->words.failed || e->passed.failed ? ow_out_of_memory(error) : OW_OK;
}

ow_status ow_doctor(const ow_options *options, const ow_callbacks *report, ow_error *error) {
    const int threads = options->threads > 0 ? (int)options->threads : ow_physical_cores();
    examination e = {.ok = true};
    ow_executor *ref;
    OW_TRY(ow_ref_executor_open(&ref, error));
    OW_TRY(ow_host_device_open(ref, &e.ref, error));
    ow_text_add(&e.passed, "");
    ow_status status = ow_device_open(NULL, threads, &e.device, error);
    if (status == OW_OK)
        status = examine(&e, error);
    if (status == OW_OK && options->json)
        ow_outputf(
            report,
            "{\"devices\": [{\"name\": \"%s\", \"ok\": %s, \"attention\": [%s], \"instruction_set\": \"%s\"}]}\n",
            e.device->name, e.ok ? "true" : "false", e.passed.data, e.device->detail);
    else if (status == OW_OK)
        ow_outputf(report, "oneway " OW_VERSION "\n%s: %s, %d threads, %s of memory free\n%s", e.device->name,
                   e.device->detail, threads, ow_size_label(ow_available_bytes()).text, e.words.data);
    if (e.device)
        e.device->close(e.device);
    e.ref->close(e.ref);
    ow_text_free(&e.words);
    ow_text_free(&e.passed);
    return status == OW_OK && !e.ok
               ? ow_fail(error, "a self-test failed; ONEWAY_ISA=portable uses the plainest kernels")
               : status;
}
