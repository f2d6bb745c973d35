// The shapes of the operation table. Each is run in several variants, whose options op_operands.c picks.
#include "support/op_case.h"

#include "base/numbers.h"
#include "os/system.h"

#include <stdio.h>
#include <stdlib.h>

// Sizes fall just beside multiples of the vector widths, of OW_GROUP and of OW_CELL_ROWS, and some exactly on them.
static const op_shape products[] = {
    {.rows = 0, .cols = 5, .outputs = 7, .rank = 2},
    {.rows = 1, .cols = 1, .outputs = 1, .rank = 1},
    {.rows = 1, .cols = 131, .outputs = 259, .rank = 4},
    {.rows = 3, .cols = 17, .outputs = 515, .rank = 3},
    {.rows = 13, .cols = 65, .outputs = 33, .rank = 17},
    {.rows = 32, .cols = 64, .outputs = 16, .rank = 8},
    {.rows = 35, .cols = 7, .outputs = 50, .rank = 16},
    {.rows = 2, .cols = 577, .outputs = 1030, .rank = 5, .large = true},
    {.rows = 19, .cols = 1100, .outputs = 45, .rank = 8, .large = true},
    {.rows = 531, .cols = 33, .outputs = 40, .rank = 9, .large = true},
    {.rows = 101, .cols = 70, .outputs = 530, .rank = 33, .large = true},
    {.rows = 33, .cols = 256, .outputs = 512, .rank = 16, .large = true},
};

static const op_shape heads[] = {
    {OP_EMPTY, .cols = 5, .outputs = 300, .rank = 2},
    {OP_ONE_ROW, .cols = 1, .outputs = 1, .rank = 1},
    {OP_ONE_ROW, .cols = 67, .outputs = 513, .rank = 4},
    {OP_RECORDS, .cols = 17, .outputs = 37, .rank = 17},
    {OP_TREE, .cols = 9, .outputs = 270, .rank = 3},
    {OP_TREE, .cols = 64, .outputs = 512, .rank = 8, .large = true},
    {OP_RECORDS, .cols = 20, .outputs = 2310, .rank = 2, .large = true},
    {OP_RECORDS, .cols = 290, .outputs = 260, .rank = 5, .large = true},
    {OP_LONG_TREE, .cols = 19, .outputs = 300, .rank = 4, .large = true},
};

// The last seven decode, and so have no backward.
static const op_shape attentions[] = {
    {OP_EMPTY, .group = 8, .heads = 2, .kv_heads = 1},
    {OP_ONE_ROW, .group = 4, .heads = 1, .kv_heads = 1},
    {OP_RECORDS, .group = 16, .heads = 2, .kv_heads = 2},
    {OP_TREE, .group = 10, .heads = 6, .kv_heads = 2},
    {OP_NON_CAUSAL, .group = 33, .heads = 2, .kv_heads = 1},
    {OP_TREE, .group = 256, .heads = 2, .kv_heads = 1, .large = true},
    {OP_NON_CAUSAL, .group = 512, .heads = 2, .kv_heads = 1, .large = true},
    {OP_RECORDS, .group = 128, .heads = 3, .kv_heads = 3, .large = true},
    {OP_LONG_RECORD, .group = 6, .heads = 1, .kv_heads = 1, .large = true},
    {OP_LONG_TREE, .group = 20, .heads = 2, .kv_heads = 1, .large = true},
    {OP_LONG_NON_CAUSAL, .group = 64, .heads = 1, .kv_heads = 1, .large = true},
    {OP_LONG_TREE, .group = 72, .heads = 1, .kv_heads = 1, .large = true},
    {OP_LONG_NON_CAUSAL, .group = 131, .heads = 1, .kv_heads = 1, .large = true},
    {OP_NON_CAUSAL, .group = 4, .heads = 32, .kv_heads = 8, .large = true},
    {OP_TILE, .group = 10, .heads = 4, .kv_heads = 2},
    {OP_LONG_TILE, .group = 20, .heads = 2, .kv_heads = 1, .large = true},
    {OP_TREE, .group = 9, .heads = 3, .kv_heads = 1, .chosen = 2},
    {OP_LONG_TILE, .group = 8, .heads = 2, .kv_heads = 1, .chosen = 11, .large = true},
    {OP_DECODING, .group = 24, .heads = 4, .kv_heads = 2},
    {OP_DECODING, .group = 64, .heads = 1, .kv_heads = 1},
    {OP_DECODING, .group = 512, .heads = 2, .kv_heads = 1, .large = true},
    {OP_LONG_DECODING, .group = 16, .heads = 3, .kv_heads = 1, .large = true},
    {OP_DECODING, .group = 128, .heads = 5, .kv_heads = 1, .large = true},
    {OP_DECODING, .group = 131, .heads = 2, .kv_heads = 2, .large = true},
    {OP_LONG_DECODING, .group = 8, .heads = 2, .kv_heads = 1, .chosen = 5, .large = true},
};

static const op_shape indexers[] = {
    {OP_EMPTY, .group = 4, .heads = 1, .chosen = 1},
    {OP_RECORDS, .group = 5, .heads = 2, .chosen = 2},
    {OP_TILE_OF_RECORDS, .group = 33, .heads = 5, .chosen = 3},
    {OP_DECODING_RECORDS, .group = 16, .heads = 1, .chosen = 4},
    {OP_LONG_RECORDS, .group = 24, .heads = 4, .chosen = 9, .large = true},
    {OP_LONG_RECORD, .group = 3, .heads = 2, .chosen = 2, .large = true},
};

static const op_shape caches[] = {
    {OP_EMPTY, .cols = 3},
    {OP_RECORDS, .cols = 16},
    {OP_DECODING, .cols = 37},
    {OP_LONG_DECODING, .cols = 300, .large = true},
};

// For operations that read the pack's tokens, targets or records.
static const op_shape gathers[] = {
    {OP_EMPTY, .cols = 5, .outputs = 3},
    {OP_ONE_ROW, .cols = 1, .outputs = 1},
    {OP_RECORDS, .cols = 64, .outputs = 7},
    {OP_IMAGES, .cols = 9, .outputs = 4},
    {OP_TREE, .cols = 19, .outputs = 520},
    {OP_LONG_TREE, .cols = 131, .outputs = 300, .large = true},
    {OP_TREE, .cols = 1100, .outputs = 11, .large = true},
};

static const op_shape images[] = {
    {OP_EMPTY, .cols = 3},
    {OP_IMAGES, .cols = 37},
    {OP_IMAGES, .cols = 1100, .large = true},
};

static const op_shape rotations[] = {
    {OP_EMPTY, .cols = 8, .group = 4, .frequencies = 2},
    {OP_ONE_ROW, .cols = 2, .group = 2, .frequencies = 1},
    {OP_TREE, .cols = 3 * 38, .group = 38, .frequencies = 19},
    {OP_TILE, .cols = 12, .group = 6, .frequencies = 3},
    {OP_DECODING, .cols = 2 * 45, .group = 45, .frequencies = 9},
    {OP_LONG_TREE, .cols = 3 * 64, .group = 64, .frequencies = 32, .large = true},
};

static const op_shape elementwise[] = {
    {.rows = 0, .cols = 10, .group = 5},
    {.rows = 1, .cols = 5, .group = 5},
    {.rows = 7, .cols = 3 * 17, .group = 17},
    {.rows = 5, .cols = 128, .group = 64},
    {.rows = 3, .cols = 131, .group = 131},
    {.rows = 530, .cols = 7, .group = 7},
    {.rows = 300, .cols = 4 * 48, .group = 48, .large = true},
    {.rows = 1, .cols = 20011, .group = 20011, .large = true},
    {.rows = 37, .cols = 1100, .group = 1100, .large = true},
};

static const op_shape routings[] = {
    {.rows = 0, .cols = 4, .chosen = 2},
    {.rows = 1, .cols = 1, .chosen = 1},
    {.rows = 7, .cols = 5, .chosen = 5},
    {.rows = 19, .cols = 37, .chosen = 3},
    {.rows = 5, .cols = 64, .chosen = 8, .group = 8},
    {.rows = 9, .cols = 15, .chosen = 2, .group = 3},
    {.rows = 270, .cols = 131, .chosen = 2, .large = true},
};

static const op_shape samplings[] = {
    {.rows = 0, .cols = 4, .chosen = 1},
    {.rows = 3, .cols = 1, .chosen = 2},
    {.rows = 40, .cols = 7, .chosen = 3},
    {.rows = 9, .cols = 300, .chosen = 5},
    {.rows = 4, .cols = 2077, .chosen = 2, .large = true},
};

// In these two, the last decodes, and so has no backward.
static const op_shape convolutions[] = {
    {OP_EMPTY, .cols = 3, .taps = 4},
    {OP_ONE_ROW, .cols = 1, .taps = 1},
    {OP_RECORDS, .cols = 37, .taps = 4},
    {OP_RECORDS, .cols = 16, .taps = 7},
    {OP_LONG_RECORDS, .cols = 300, .taps = 4, .large = true},
    {OP_TILE_OF_RECORDS, .cols = 19, .taps = 4},
    {OP_SHORT_TILE, .cols = 5, .taps = 4},
    {OP_RECORDS, .cols = 9, .taps = 4, .gap = 2},
    {OP_TILE_OF_RECORDS, .cols = 11, .taps = 3, .gap = 1},
    {OP_SHORT_TILE, .cols = 7, .taps = 4, .gap = 2},
    {OP_DECODING_RECORDS, .cols = 21, .taps = 4},
};

static const op_shape deltas[] = {
    {OP_EMPTY, .cols = 4, .group = 4, .heads = 2, .kv_heads = 1},
    {OP_ONE_ROW, .cols = 1, .group = 5, .heads = 1, .kv_heads = 1},
    {OP_RECORDS, .cols = 7, .group = 10, .heads = 6, .kv_heads = 2},
    {OP_LONG_RECORDS, .cols = 17, .group = 9, .heads = 2, .kv_heads = 1},
    {OP_RECORDS, .cols = 128, .group = 128, .heads = 1, .kv_heads = 1, .large = true},
    {OP_LONG_RECORDS, .cols = 33, .group = 50, .heads = 1, .kv_heads = 1, .large = true},
    {OP_VERY_LONG_RECORD, .cols = 3, .group = 8, .heads = 1, .kv_heads = 1, .large = true},
    {OP_TILE_OF_RECORDS, .cols = 7, .group = 6, .heads = 2, .kv_heads = 1},
    {OP_SHORT_TILE, .cols = 3, .group = 5, .heads = 2, .kv_heads = 2},
    {OP_TILE_OF_RECORDS, .cols = 72, .group = 88, .heads = 1, .kv_heads = 1, .large = true},
    {OP_ONE_ROW, .cols = 2, .group = 130, .heads = 1, .kv_heads = 1, .large = true},
    {OP_DECODING_RECORDS, .cols = 19, .group = 12, .heads = 4, .kv_heads = 2},
};

// From Qwen3-8B, Qwen3-30B-A3B, Qwen3.5-9B and Qwen-Image. Rows and targets pass 4,096, where a GPU cuts its products.
static const struct {
    const op_shape *like; // it serves the operations that have these small shapes
    op_shape shape;
} real_shapes[] = {
    {products, {.rows = 4160, .cols = 12288, .outputs = 4096, .rank = 16}},
    {heads, {OP_REAL_RECORDS, .cols = 4096, .outputs = 9000, .rank = 16}},
    {attentions, {OP_REAL_RECORDS, .group = 128, .heads = 32, .kv_heads = 8}},
    {indexers, {OP_REAL_RECORDS, .group = 256, .heads = 16, .chosen = 512}},
    {caches, {OP_REAL_DECODING, .cols = 1024}},
    {gathers, {OP_REAL_RECORDS, .cols = 4096, .outputs = 9000}},
    {images, {OP_REAL_IMAGES, .cols = 3072}},
    {rotations, {OP_REAL_RECORDS, .cols = 4096, .group = 128, .frequencies = 64}},
    {elementwise, {.rows = 4160, .cols = 4096, .group = 128}},
    {routings, {.rows = 4161, .cols = 128, .chosen = 8}},
    {samplings, {.rows = 6, .cols = 151936, .chosen = 2}},
    {convolutions, {OP_REAL_RECORDS, .cols = 8192, .taps = 4}},
    {deltas, {OP_REAL_RECORDS, .cols = 128, .group = 128, .heads = 32, .kv_heads = 16}},
};

typedef struct {
    const op_shape *shapes;
    size_t count;
    int variants, large_variants; // of each shape
} family;

static const family families[OW_OP_COUNT] = {
    [OW_OP_EMBED] = {gathers, OW_COUNT(gathers), 6, 6},
    [OW_OP_EMBED_BACK] = {gathers, OW_COUNT(gathers), 2, 2},
    [OW_OP_RMSNORM] = {elementwise, OW_COUNT(elementwise), 6, 2},
    [OW_OP_RMSNORM_BACK] = {elementwise, OW_COUNT(elementwise), 6, 3},
    [OW_OP_LINEAR] = {products, OW_COUNT(products), 18, 3},
    [OW_OP_LINEAR_BACK] = {products, OW_COUNT(products), 18, 3},
    [OW_OP_WEIGHT_GRAD] = {products, OW_COUNT(products), 6, 3},
    [OW_OP_BIAS_GRAD] = {elementwise, OW_COUNT(elementwise), 2, 2},
    [OW_OP_ROPE_TABLE] = {rotations, OW_COUNT(rotations), 8, 4},
    [OW_OP_ROPE] = {rotations, OW_COUNT(rotations), 4, 2},
    [OW_OP_GLU] = {elementwise, OW_COUNT(elementwise), 14, 2},
    [OW_OP_GLU_BACK] = {elementwise, OW_COUNT(elementwise), 14, 2},
    [OW_OP_ATTENTION] = {attentions, OW_COUNT(attentions), 8, 8},
    [OW_OP_ATTENTION_BACK] = {attentions, OW_COUNT(attentions) - 7, 8, 8},
    [OW_OP_INDEX] = {indexers, OW_COUNT(indexers), 3, 1},
    [OW_OP_SINK] = {elementwise, OW_COUNT(elementwise), 4, 1},
    [OW_OP_SINK_GRAD] = {elementwise, OW_COUNT(elementwise), 4, 1},
    [OW_OP_CONVOLVE] = {convolutions, OW_COUNT(convolutions), 4, 2},
    [OW_OP_CONVOLVE_BACK] = {convolutions, OW_COUNT(convolutions) - 1, 6, 3},
    [OW_OP_DELTA] = {deltas, OW_COUNT(deltas), 6, 3},
    [OW_OP_DELTA_BACK] = {deltas, OW_COUNT(deltas) - 1, 6, 3},
    [OW_OP_ROUTE] = {routings, OW_COUNT(routings), 16, 2},
    [OW_OP_ROUTE_BACK] = {routings, OW_COUNT(routings), 16, 4},
    [OW_OP_DISPATCH] = {routings, OW_COUNT(routings), 4, 4},
    [OW_OP_COMBINE] = {routings, OW_COUNT(routings), 4, 4},
    [OW_OP_COLUMNS] = {elementwise, OW_COUNT(elementwise), 6, 2},
    [OW_OP_REPEAT] = {elementwise, OW_COUNT(elementwise), 6, 1},
    [OW_OP_CACHE_WRITE] = {caches, OW_COUNT(caches), 1, 1},
    [OW_OP_SELECT] = {gathers, OW_COUNT(gathers), 1, 1},
    [OW_OP_SELECT_BACK] = {gathers, OW_COUNT(gathers), 2, 2},
    [OW_OP_JOIN] = {images, OW_COUNT(images), 3, 1},
    [OW_OP_SPLIT] = {images, OW_COUNT(images), 1, 1},
    [OW_OP_MODULATE] = {images, OW_COUNT(images), 12, 3},
    [OW_OP_DROPOUT] = {gathers, OW_COUNT(gathers), 4, 2},
    [OW_OP_SCALE_ROWS] = {elementwise, OW_COUNT(elementwise), 4, 2},
    [OW_OP_ROW_DOT] = {elementwise, OW_COUNT(elementwise), 2, 1},
    [OW_OP_HEAD] = {heads, OW_COUNT(heads), 18, 3},
    [OW_OP_HEAD_GRAD] = {heads, OW_COUNT(heads), 18, 3},
    [OW_OP_SUM_SQUARES] = {elementwise, OW_COUNT(elementwise), 2, 2},
    [OW_OP_STEP] = {elementwise, OW_COUNT(elementwise), 4, 2},
    [OW_OP_SAMPLE] = {samplings, OW_COUNT(samplings), 8, 4},
};

void *op_alloc(op_case *c, size_t count, size_t size) {
    void *memory = ow_arena_alloc(&c->arena, count, size);
    if (!memory)
        abort();
    return memory;
}

uint64_t op_random(op_case *c) {
    return ow_mix(ow_mix(c->op.kind, (uint64_t)c->variant), c->draws++);
}

ow_tensor op_random_tensor(op_case *c, int32_t rows, int32_t cols, ow_dtype dtype, double amplitude) {
    size_t row_bytes = ow_row_bytes(dtype, cols);
    ow_tensor tensor = {op_alloc(c, (size_t)rows, row_bytes), (int64_t)row_bytes, rows, cols, dtype};
    float *values = op_alloc(c, (size_t)cols, sizeof *values);
    for (int32_t row = 0; row < rows; row++) {
        for (int32_t col = 0; col < cols; col++)
            values[col] = (float)(amplitude * (2 * ow_uniform(op_random(c)) - 1));
        ow_row_from_f32(dtype, values, cols, ow_row(&tensor, row));
    }
    return tensor;
}

static ow_op in_f32(const ow_op *op) {
    ow_op exact = *op;
    exact.attributes.precision = OW_PRECISION_F32;
    if (ow_attends(op->kind))
        exact.attributes.attention.backend = OW_ATTENTION_FLASH;
    return exact;
}

typedef struct {
    ow_executor executor, *cpu;
} cpu_in_f32;

static size_t f32_workspace_bytes(const ow_executor *self, const ow_op *op, const ow_pack_bounds *bounds) {
    const ow_executor *cpu = ((const cpu_in_f32 *)self)->cpu;
    const ow_op exact = in_f32(op);
    return cpu->workspace_bytes(cpu, &exact, bounds);
}

static void run_in_f32(const ow_executor *self, const ow_op *op, void *workspace) {
    const ow_executor *cpu = ((const cpu_in_f32 *)self)->cpu;
    const ow_op exact = in_f32(op);
    cpu->run(cpu, &exact, workspace);
}

static void close_f32(ow_executor *self) {
    ((cpu_in_f32 *)self)->cpu->close(((cpu_in_f32 *)self)->cpu);
    ow_free(self);
}

ow_executor *op_open_reference(const op_case *c) {
    ow_executor *executor;
    ow_error error;
    if ((c->shape.real ? ow_cpu_executor_open(NULL, ow_physical_cores(), &executor, &error)
                       : ow_ref_executor_open(&executor, &error)) != OW_OK)
        abort();
    if (!c->shape.real)
        return executor;
    cpu_in_f32 *wrapper = ow_alloc(1, sizeof *wrapper);
    if (!wrapper)
        abort();
    *wrapper = (cpu_in_f32){{"f32", OW_PRECISION_F32, f32_workspace_bytes, run_in_f32, close_f32}, executor};
    return &wrapper->executor;
}

void op_run_reference(op_case *c, ow_op *op) {
    ow_executor *ref = op_open_reference(c);
    for (int i = 0; i < ow_op_signature_of(op->kind)->outputs; i++) {
        ow_tensor *output = &op->operand[i];
        if (output->cols > 0 && !output->data) {
            output->stride = output->cols * (int64_t)sizeof(float);
            output->data = op_alloc(c, (size_t)output->rows, (size_t)output->stride);
        }
    }
    char *workspace = op_alloc(c, ref->workspace_bytes(ref, op, &c->bounds) + OW_PAGE, 1);
    ref->run(ref, op, workspace + (OW_PAGE - (uintptr_t)workspace % OW_PAGE));
    ref->close(ref);
}

// "linear 12: [3,515] [3,17] [515,17]nf4 - - [1,515]f16 -, bf16"
static void name_case(op_case *c) {
    static const char *const precisions[] = {"", ", bf16", ", int8", ", fp8", ", f16"};
    const ow_op_signature *signature = ow_op_signature_of(c->op.kind);
    char *at = c->name;
    const char *end = c->name + sizeof c->name; // the operands of this table cannot fill it
    at += snprintf(at, (size_t)(end - at), "%s %d:", signature->name, c->variant);
    for (int i = 0; i < signature->operands; i++) {
        const ow_tensor *tensor = &c->op.operand[i];
        at += snprintf(at, (size_t)(end - at), tensor->cols ? " [%d,%d]%s%s" : " -", tensor->rows, tensor->cols,
                       tensor->dtype == OW_F32 ? "" : ow_dtype_name(tensor->dtype), ow_op_adds(&c->op, i) ? "+" : "");
    }
    snprintf(at, (size_t)(end - at), "%s%s%s", precisions[c->op.attributes.precision], c->in_place ? ", in place" : "",
             c->extreme ? ", extreme" : "");
}

static void make_case(ow_op_kind kind, op_shape shape, int variant, op_case *c) {
    *c = (op_case){.shape = shape, .variant = variant, .op = {.kind = kind}};
    op_make_operands(c);
    name_case(c);
}

// Of products, the variants have int8 weights in f32, then bf16 and NF4 ones in bf16. Of attention, they are flash in
// f32, math, and flash in bf16.
bool op_real_case_make(ow_op_kind kind, int index, op_case *c) {
    static const int variants[] = {3, 14, 53};
    size_t row = 0;
    while (real_shapes[row].like != families[kind].shapes)
        row++;
    op_shape shape = real_shapes[row].shape;
    shape.large = shape.real = true;
    if (index < (int)OW_COUNT(variants))
        make_case(kind, shape, variants[index], c);
    return index < (int)OW_COUNT(variants);
}

bool op_case_make(ow_op_kind kind, int index, bool quick, op_case *c) {
    const family *all = &families[kind];
    int first_variant = 0;
    for (size_t i = 0; i < all->count; i++) {
        const op_shape *shape = &all->shapes[i];
        int variants = shape->large ? all->large_variants : all->variants;
        int counted = quick && shape->large ? 0 : variants;
        if (index < counted) {
            make_case(kind, *shape, first_variant + index, c);
            return true;
        }
        index -= counted;
        first_variant += variants;
    }
    return false;
}

void op_case_use_precision(op_case *c, ow_precision precision) {
    while ((c->variant + c->variant / 6) % 3 != OW_PRECISION_INT8) // see choose_precision
        c->variant++;
    op_case_free(c);
    *c = (op_case){.shape = c->shape, .variant = c->variant, precision, {c->op.kind}};
    op_make_operands(c);
    name_case(c);
}

bool op_case_use_bf16(op_case *c) {
    const bool any = op_round_operands(c);
    name_case(c);
    return any;
}

void op_case_free(op_case *c) {
    ow_arena_free(&c->arena);
}
