#include "support/op_check.h"

#include "base/numbers.h"
#include "device/cpu/low_precision/low_precision.h"
#include "support/op_makers.h"

#include <math.h>
#include <stdio.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, bytes) ((void)(address), (void)(bytes))
#define ASAN_UNPOISON_MEMORY_REGION(address, bytes) ((void)(address), (void)(bytes))
#endif

enum { GUARD_BYTES = 512, ALIGNMENT = 64, EXTRA_ROWS = 37 };

// How a case is run. No field may change a bit of the result.
typedef struct {
    const char *name;
    int executor;       // index into the subject's
    int32_t padding;    // elements after each row, and before the first; bytes, for a stored operand
    int32_t slice_rows; // 0 for one run
    bool roomy;         // the workspace is sized for a larger pack
    bool at_real_sizes;
} trial;

static const trial trials[] = {
    {"1 thread, dense", 0, 0, 0, .at_real_sizes = true},
    {"2 threads, padded", 1, 3, 0, .roomy = true},
    {"5 threads, padded", 2, 17, 0},
    {"1 thread, slices of one cell", 0, 1, OW_CELL_ROWS, .at_real_sizes = true},
    {"2 threads, slices of two cells", 1, 0, 2 * OW_CELL_ROWS},
};

// A case's operands in one block of memory, between guards.
typedef struct {
    ow_op op;
    uint8_t *memory, *before; // the block, and a copy of it from before the run
    size_t bytes;
} placement;

// Copies of the outputs, dense; NULL after the last.
typedef struct {
    float *output[OW_MAX_OPERANDS];
} outcome;

// A signalling NaN as f32, so that even adding 0 to it shows, and a NaN as f16 and bf16. `memory` is aligned.
static void poison(uint8_t *memory, size_t bytes) {
    const uint32_t pattern = 0xffa5ffa5U;
    size_t done = OW_MIN(bytes, sizeof pattern);
    memcpy(memory, &pattern, done);
    for (; done < bytes; done *= 2)
        memcpy(memory + done, memory, OW_MIN(done, bytes - done));
}

static size_t row_bytes(const ow_tensor *tensor) {
    return ow_row_bytes(tensor->dtype, tensor->cols);
}

static void copy_rows(const ow_tensor *to, const ow_tensor *from, int32_t first, int32_t count) {
    for (int32_t row = first; row < first + count; row++)
        memcpy(ow_row(to, row), ow_row(from, row), row_bytes(from));
}

static bool is_sliced(const ow_op *op, int operand) {
    return (ow_op_signature_of(op->kind)->sliced >> operand & 1) && op->operand[operand].cols > 0;
}

static bool is_output(const ow_op *op, int operand) {
    return operand < ow_op_signature_of(op->kind)->outputs;
}

static bool place(const op_case *c, int32_t padding, placement *placed) {
    size_t offsets[OW_MAX_OPERANDS], end = GUARD_BYTES;
    ow_tensor *operand = placed->op.operand;
    placed->op = c->op;
    for (int i = 0; i < OW_MAX_OPERANDS; i++) {
        size_t gap = (size_t)padding * (c->stored >> i & 1 ? 1 : ow_row_bytes(operand[i].dtype, 1));
        operand[i].stride = operand[i].cols ? (int64_t)(row_bytes(&operand[i]) + gap) : 0;
        offsets[i] = end + gap;
        end = ow_round_up(offsets[i] + (size_t)(operand[i].rows * operand[i].stride) + GUARD_BYTES, ALIGNMENT);
    }
    placed->bytes = end;
    placed->before = ow_alloc(2 * end + ALIGNMENT, 1);
    if (!placed->before)
        return false;
    placed->memory = placed->before + end + (ALIGNMENT - (uintptr_t)placed->before % ALIGNMENT);
    poison(placed->memory, end);
    for (int i = 0; i < OW_MAX_OPERANDS; i++) {
        operand[i].data = operand[i].cols ? placed->memory + offsets[i] : NULL;
        if (c->op.operand[i].data)
            copy_rows(&operand[i], &c->op.operand[i], 0, operand[i].rows);
    }
    const ow_op_signature *signature = ow_op_signature_of(c->op.kind);
    for (size_t i = 0; c->in_place && i < OW_COUNT(signature->in_place); i++)
        operand[signature->in_place[i].output] = operand[signature->in_place[i].input];
    memcpy(placed->before, placed->memory, end);
    return true;
}

static ow_op slice_of(const ow_op *whole, int32_t first_row, int32_t most_rows) {
    ow_op slice = *whole;
    slice.first_row = first_row;
    for (int i = 0; i < OW_MAX_OPERANDS; i++) {
        if (is_sliced(whole, i)) {
            slice.operand[i].data = ow_row(&whole->operand[i], first_row);
            slice.operand[i].rows = OW_MIN(most_rows, whole->total_rows - first_row);
        }
    }
    return slice;
}

// Asks as the planner does: with shapes alone, and those of the largest run.
static size_t ask_for_workspace(const op_case *c, const ow_executor *executor, ow_op largest, bool roomy) {
    const int32_t extra = roomy ? EXTRA_ROWS : 0;
    ow_pack_bounds bounds = c->bounds;
    int64_t *const counts[] = {&bounds.pack_rows, &bounds.pack_targets, &bounds.pack_keys,
                               &bounds.rows,      &bounds.targets,      &bounds.segments};
    for (size_t i = 0; i < OW_COUNT(counts); i++)
        *counts[i] += extra;
    largest.pack = NULL;
    for (int i = 0; i < OW_MAX_OPERANDS; i++) {
        largest.operand[i].data = NULL;
        largest.operand[i].rows += largest.operand[i].cols && (c->pack_rows >> i & 1) ? extra : 0;
    }
    return executor->workspace_bytes(executor, &largest, &bounds);
}

// Turns the sliced inputs to NaN, except for rows [first, first + count).
static void show_only_rows(const op_case *c, const ow_op *whole, int32_t first, int32_t count) {
    for (int i = 0; i < OW_MAX_OPERANDS; i++) {
        if (!is_sliced(whole, i) || is_output(whole, i))
            continue;
        for (int32_t row = 0; row < whole->total_rows; row++)
            memset(ow_row(&whole->operand[i], row), 0xff, row_bytes(&whole->operand[i]));
        copy_rows(&whole->operand[i], &c->op.operand[i], first, OW_MIN(count, whole->total_rows - first));
    }
}

static void run_fenced(const ow_executor *executor, const ow_op *op, const placement *placed, void *workspace) {
    ASAN_POISON_MEMORY_REGION(placed->memory, placed->bytes);
    for (int i = 0; i < OW_MAX_OPERANDS; i++)
        for (int32_t row = 0; row < op->operand[i].rows; row++)
            ASAN_UNPOISON_MEMORY_REGION(ow_row(&op->operand[i], row), row_bytes(&op->operand[i]));
    executor->run(executor, op, workspace);
    ASAN_UNPOISON_MEMORY_REGION(placed->memory, placed->bytes);
}

static ow_status run_slices(const op_case *c, const ow_executor *executor, const trial *how, const placement *placed,
                            ow_error *error) {
    const ow_op *whole = &placed->op;
    const int32_t slice_rows = how->slice_rows ? how->slice_rows : INT32_MAX / 2;
    const size_t bytes = ask_for_workspace(c, executor, slice_of(whole, 0, slice_rows), how->roomy);
    uint8_t *block = ow_alloc(OW_PAGE + bytes + GUARD_BYTES, 1), guard[GUARD_BYTES];
    if (!block)
        return ow_out_of_memory(error);
    uint8_t *workspace = block + (OW_PAGE - (uintptr_t)block % OW_PAGE);
    poison(guard, sizeof guard);
    memcpy(workspace + bytes, guard, sizeof guard);
    ASAN_POISON_MEMORY_REGION(workspace + bytes, sizeof guard);
    for (int32_t first = 0; first == 0 || first < whole->total_rows; first += slice_rows) {
        ow_op slice = slice_of(whole, first, slice_rows);
        if (how->slice_rows)
            show_only_rows(c, whole, first, slice_rows);
        poison(workspace, bytes);
        run_fenced(executor, &slice, placed, workspace);
    }
    if (how->slice_rows)
        show_only_rows(c, whole, 0, whole->total_rows);
    ASAN_UNPOISON_MEMORY_REGION(workspace + bytes, sizeof guard);
    bool overran = memcmp(workspace + bytes, guard, sizeof guard) != 0;
    ow_free(block);
    return overran ? ow_fail(error, "wrote past its workspace of %zu bytes", bytes) : OW_OK;
}

// Moves the outputs out and puts back what they held, after which the whole block must be as it was.
static ow_status collect(op_case *c, const placement *placed, outcome *result, ow_error *error) {
    for (int i = 0; is_output(&placed->op, i); i++) {
        const ow_tensor *output = &placed->op.operand[i];
        result->output[i] = op_alloc(c, (size_t)output->rows, (size_t)output->cols * sizeof(float));
        for (int64_t row = 0; row < output->rows; row++) {
            uint8_t *values = ow_row(output, row);
            ow_row_to_f32(output->dtype, values, output->cols, 0, output->cols, result->output[i] + row * output->cols);
            memcpy(values, placed->before + (values - placed->memory), row_bytes(output));
        }
    }
    if (memcmp(placed->memory, placed->before, placed->bytes) == 0)
        return OW_OK;
    const uint8_t *changed = placed->memory;
    while (*changed == placed->before[changed - placed->memory])
        changed++;
    int nearest = 0;
    for (int i = 0; i < OW_MAX_OPERANDS; i++)
        if (placed->op.operand[i].data && (uint8_t *)placed->op.operand[i].data - GUARD_BYTES / 2 <= changed)
            nearest = i;
    return ow_fail(error, "wrote outside its outputs, at byte %td of operand %d",
                   changed - (uint8_t *)placed->op.operand[nearest].data, nearest);
}

static ow_status run_trial(op_case *c, const ow_executor *executor, const trial *how, outcome *result,
                           ow_error *error) {
    placement placed;
    if (!place(c, how->padding, &placed))
        return ow_out_of_memory(error);
    ow_status status = run_slices(c, executor, how, &placed, error);
    if (status == OW_OK)
        status = collect(c, &placed, result, error);
    ow_free(placed.before);
    return status;
}

static double value_at(const op_case *c, const float *values, int64_t index) {
    if (c->op.kind != OW_OP_SUM_SQUARES)
        return values[index];
    double sum;
    memcpy(&sum, values, sizeof sum);
    return sum;
}

static bool same_bits(const void *a, const void *b) {
    return memcmp(a, b, sizeof(float)) == 0;
}

static ow_status compare(const op_case *c, const outcome *actual, const outcome *expected, bool exact, double steps,
                         ow_error *error) {
    for (int i = 0; actual->output[i] && expected->output[i]; i++) {
        const ow_tensor *shape = &c->op.operand[i];
        if (isinf(c->tolerance[i].absolute)) // the device's own
            continue;
        for (int32_t at = 0; at < shape->rows * shape->cols; at++) {
            double value = value_at(c, actual->output[i], at), wanted = value_at(c, expected->output[i], at);
            double allowed = exact ? 0 : steps * c->tolerance[i].absolute + c->tolerance[i].relative * fabs(wanted);
            if (exact ? same_bits(&actual->output[i][at], &expected->output[i][at]) : fabs(value - wanted) <= allowed)
                continue;
            return ow_fail(error, "output %d at [%d,%d] is %.9g, but %s %.9g (allowed: %.2g)", i, at / shape->cols,
                           at % shape->cols, value, exact ? "the first run gave" : "the reference is", wanted, allowed);
        }
    }
    return OW_OK;
}

// For want of a precision, or a head or chosen blocks that `math` is left to take.
static bool may_refuse(const ow_device *device, const ow_op *op) {
    const bool attends = op->kind == OW_OP_ATTENTION || op->kind == OW_OP_ATTENTION_BACK;
    const ow_precision precision = op->attributes.precision;
    return (precision == OW_PRECISION_BF16 && device->fastest_float != precision) || precision == OW_PRECISION_FP8 ||
           (attends && op->attributes.attention.backend != OW_ATTENTION_MATH &&
            (op->attributes.attention.head_size > 256 ||
             (op->attributes.attention.block && precision != OW_PRECISION_BF16)));
}

static ow_status check_subject(op_case *c, const op_subject *subject, const outcome *reference, ow_error *error) {
    const ow_device *device = subject->device;
    const char *refusal = device ? device->refusal(device, &c->op) : NULL;
    if (refusal)
        return may_refuse(device, &c->op) ? OW_OK : ow_fail(error, "%s is refused: %s", c->name, refusal);
    outcome first = {0};
    for (size_t i = 0; i < OW_COUNT(trials); i++) {
        trial chosen = trials[i];
        const trial *how = &chosen;
        chosen.slice_rows *= ow_op_cell_rows(&c->op, device ? device->cell_elements : 0) / OW_CELL_ROWS;
        if ((how->slice_rows && how->slice_rows >= c->op.total_rows) || (c->shape.real && !how->at_real_sizes))
            continue;
        outcome result = {0};
        bool exact = i > 0 && !(how->slice_rows && subject->slices_round);
        ow_status status = run_trial(c, subject->executors[how->executor], how, &result, error);
        if (status == OW_OK)
            status = compare(c, &result, exact ? &first : reference, exact,
                             subject->seven_bits && c->op.attributes.precision == OW_PRECISION_INT8 ? 2 : 1, error);
        if (status != OW_OK) {
            ow_error_prefix(error, "%s: %s (%s): ", subject->executors[0]->name, c->name, how->name);
            return status;
        }
        if (i == 0)
            first = result;
    }
    return OW_OK;
}

ow_status op_check_case(op_case *c, const op_subject *subjects, size_t subject_count, ow_error *error) {
    const ow_precision precision = c->op.attributes.precision;
    if (subjects->device && c->op.kind == OW_OP_WEIGHT_GRAD &&
        (precision == OW_PRECISION_INT8 || precision == OW_PRECISION_FP8)) // a GPU makes these in 16 bits
        c->tolerance[0].absolute = product_error(OW_PRECISION_BF16, c->op.operand[OW_WEIGHT_GRAD_X].rows, 1) +
                                   sum_error(c->op.operand[OW_WEIGHT_GRAD_X].rows, 1);
    ow_executor *ref = op_open_reference(c);
    outcome reference = {0};
    ow_status status = run_trial(c, ref, &trials[0], &reference, error);
    ref->close(ref);
    for (size_t i = 0; i < subject_count && status == OW_OK; i++)
        status = check_subject(c, &subjects[i], &reference, error);
    return status;
}

ow_status op_check_case_in_both_dtypes(op_case *c, const op_subject *subjects, size_t subject_count, ow_error *error) {
    OW_TRY(op_check_case(c, subjects, subject_count, error));
    const bool takes_bf16 = !subjects->device || subjects->device->bf16_activations;
    return takes_bf16 && op_case_use_bf16(c) ? op_check_case(c, subjects, subject_count, error) : OW_OK;
}

int op_check_kind(ow_op_kind kind, bool quick, const op_subject *subjects, size_t subject_count, int *cases) {
    int failures = 0;
    op_case c;
    for (int index = 0; op_case_make(kind, index, quick, &c); index++, ++*cases) {
        ow_error error;
        if (op_check_case_in_both_dtypes(&c, subjects, subject_count, &error) != OW_OK) {
            fprintf(stderr, "%s\n", error.message);
            failures++;
        }
        op_case_free(&c);
    }
    return failures;
}

ow_status op_subject_open_cpu(const char *isa, op_subject *subject, ow_error *error) {
    static const int threads[OP_THREAD_COUNTS] = {1, 2, 5};
    *subject = (op_subject){0};
    ow_status status = OW_OK;
    for (int i = 0; i < OP_THREAD_COUNTS && status == OW_OK; i++)
        status = ow_cpu_executor_open(isa, threads[i], &subject->executors[i], error);
    const ow_low_precision_kernel *int8 = status == OW_OK ? ((const ow_cpu *)subject->executors[0])->int8 : NULL;
    subject->seven_bits = int8 && int8->seven_bits;
    if (status != OW_OK)
        op_subject_close_cpu(subject);
    return status;
}

void op_subject_close_cpu(op_subject *subject) {
    for (int i = 0; i < OP_THREAD_COUNTS; i++)
        if (subject->executors[i])
            subject->executors[i]->close(subject->executors[i]);
    *subject = (op_subject){0};
}
