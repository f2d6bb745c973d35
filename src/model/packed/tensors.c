#include "model/packed/tensors.h"

#include "base/numbers.h"
#include "model/packed/integers.h"
#include "tensor/blocks.h"

#include <math.h>

#define MAX_STATE_BYTES OW_KIB
#define MAX_VALUES ((int64_t)1 << 48)

typedef struct {
    ow_weights *weights;
    const ow_scheme *scheme;
    ow_text name, other; // of the tensor that is being made, and room for another
    const float *levels; // the last table of nested scales; all tensors have the same in practice
    ow_error *error;
} finder;

// The tensor whose name is the first `stem` bytes of the new one's, and `suffix`. It is hidden, being used up.
static const ow_stored_tensor *take_beside(finder *f, size_t stem, const char *suffix) {
    ow_text_truncate(&f->other, 0);
    ow_text_append(&f->other, f->name.data, stem);
    ow_text_add(&f->other, suffix);
    const ow_stored_tensor *tensor = f->other.failed ? NULL : ow_weights_find(f->weights, f->other.data);
    if (tensor)
        ow_weights_hide(f->weights, tensor);
    return tensor;
}

static const ow_stored_tensor *take(finder *f, const char *suffix) {
    return take_beside(f, f->name.length, suffix);
}

// Another tensor of the module whose ".weight" is being made.
static const ow_stored_tensor *take_sibling(finder *f, const char *name) {
    return ow_ends_with(f->name.data, ".weight") ? take_beside(f, f->name.length - strlen("weight"), name) : NULL;
}

static ow_status refuse_tensor(const finder *f, const ow_stored_tensor *found, const char *problem) {
    if (f->other.failed)
        return ow_out_of_memory(f->error);
    return ow_refuse(f->error, "%s: the quantized tensor %s %s; download the model again, or use the original one",
                     ow_file_path(found->file), f->name.data, problem);
}

static bool holds(const ow_stored_tensor *tensor, const char *type, int64_t bytes) {
    return tensor && strcmp(tensor->type, type) == 0 && tensor->bytes == (uint64_t)bytes;
}

static ow_packed_part part_of(const ow_stored_tensor *tensor) {
    return (ow_packed_part){tensor->file, tensor->offset};
}

// False unless it is a matrix, or a stack of them, of a size that we can take.
static bool take_shape(const ow_stored_tensor *logical, ow_packed *packed) {
    if (logical->dimensions != 2 && logical->dimensions != 3)
        return false;
    packed->matrices = logical->dimensions == 3 ? logical->shape[0] : 1;
    packed->rows = logical->shape[logical->dimensions - 2];
    packed->cols = logical->shape[logical->dimensions - 1];
    return packed->matrices > 0 && packed->rows > 0 && packed->cols > 0 && packed->cols <= OW_MAX_PACKED_COLS &&
           packed->rows <= MAX_VALUES / packed->cols / packed->matrices;
}

// ---- bitsandbytes: the codes are flat, and a small JSON text in a tensor has the shape ----

static ow_status read_state(finder *f, const ow_stored_tensor *found, ow_packed *packed, ow_stored_tensor *logical) {
    char text[MAX_STATE_BYTES];
    const size_t bytes = found->bytes <= sizeof text ? (size_t)found->bytes : 0;
    OW_TRY(ow_file_read(found->file, found->offset, text, bytes, f->error));
    json_t *state = json_loadb(text, bytes, 0, NULL);
    const json_t *shape = json_object_get(state, "shape");
    logical->dimensions = (int)OW_MIN(json_array_size(shape), OW_MAX_DIMENSIONS);
    for (int i = 0; i < logical->dimensions; i++)
        logical->shape[i] = json_integer_value(json_array_get(shape, (size_t)i));
    packed->block = json_integer_value(json_object_get(state, "blocksize"));
    packed->nested.block = json_integer_value(json_object_get(state, "nested_blocksize"));
    packed->nested.offset = (float)json_number_value(json_object_get(state, "nested_offset"));
    json_decref(state);
    const bool sound = take_shape(logical, packed) && packed->block > 0 && packed->block <= MAX_VALUES &&
                       packed->nested.block >= 0 && packed->nested.block <= MAX_VALUES;
    return sound ? OW_OK : refuse_tensor(f, found, "has a damaged quant_state");
}

static ow_status read_nested(finder *f, const ow_stored_tensor *found, int64_t scale_count, ow_packed *packed) {
    const ow_stored_tensor *factors = take(f, ".nested_absmax"), *table = take(f, ".nested_quant_map");
    uint8_t levels[OW_NESTED_LEVELS * sizeof(float)];
    if (!holds(factors, "F32", 4 * ow_ceil_div(scale_count, packed->nested.block)) ||
        !holds(table, "F32", sizeof levels))
        return refuse_tensor(f, found, "lacks a nested_absmax or a nested_quant_map of its size");
    OW_TRY(ow_file_read(table->file, table->offset, levels, sizeof levels, f->error));
    if (!f->levels || memcmp((const uint8_t *)f->levels, levels, sizeof levels) != 0) {
        void *copy = ow_arena_alloc(&f->weights->strings, sizeof levels, 1);
        if (!copy)
            return ow_out_of_memory(f->error);
        f->levels = memcpy(copy, levels, sizeof levels);
    }
    packed->scale_kind = OW_SCALES_NESTED;
    packed->nested.factors = part_of(factors);
    packed->nested.levels = f->levels;
    return OW_OK;
}

// The codes may be labelled with any type (bnb_4bit_quant_storage). bitsandbytes itself never reads the quant_map.
static ow_status describe_bitsandbytes(finder *f, const ow_stored_tensor *found, ow_packed *packed,
                                       ow_stored_tensor *logical) {
    OW_TRY(read_state(f, found, packed, logical));
    const int64_t values = packed->matrices * packed->rows * packed->cols, count = ow_ceil_div(values, packed->block);
    const ow_stored_tensor *codes = take(f, ""), *scales = take(f, ".absmax");
    take(f, ".quant_map");
    if (!codes || codes->bytes != (uint64_t)ow_ceil_div(values, 2))
        return refuse_tensor(f, found, "lacks codes of the size that its quant_state names");
    if (packed->nested.block > 0 ? !holds(scales, "U8", count) : !holds(scales, "F32", 4 * count))
        return refuse_tensor(f, found, "lacks an absmax of its size");
    packed->codes = part_of(codes);
    packed->scales = part_of(scales);
    return packed->nested.block > 0 ? read_nested(f, found, count, packed) : OW_OK;
}

// ---- fp8: the codes have the tensor's own name and shape ----

// How many of `size` rows or columns share each of `count` scales, or 0. `named` is the config's word, or 0.
static int64_t block_along(int64_t size, int64_t count, int64_t named) {
    if (count == 1 || count == size)
        return size / count;
    if (named > 0)
        return ow_ceil_div(size, named) == count ? named : 0;
    return count > 0 && size % count == 0 ? size / count : 0;
}

// Scales with fewer dimensions than the codes stand for the first ones.
static bool fit_grid(const ow_scheme *scheme, const ow_stored_tensor *scales, int dimensions, ow_packed *packed) {
    int64_t grid[3] = {1, 1, 1};
    if (scales->dimensions > dimensions)
        return false;
    for (int i = 0; i < scales->dimensions; i++)
        grid[3 - dimensions + i] = scales->shape[i];
    packed->block_rows = block_along(packed->rows, grid[1], scheme->block_rows);
    packed->block = block_along(packed->cols, grid[2], scheme->block_cols);
    if (packed->block_rows == 0 || packed->block == 0)
        return false;
    packed->matrix_step = grid[0] == 1 ? 0 : grid[1] * grid[2];
    return grid[0] == 1 || grid[0] == packed->matrices;
}

// Both names of the scales mean a factor: `scale_inv` is the inverse of the one that quantized.
static ow_status describe_fp8(finder *f, const ow_stored_tensor *found, ow_packed *packed, ow_stored_tensor *logical) {
    const ow_stored_tensor *scales = take(f, "_scale_inv");
    const char *shard = strstr(f->name.data, ".shard_"); // those of a table of n-grams share one
    scales = scales ? scales : take(f, "_scale");
    if (!scales && shard) {
        scales = take_beside(f, (size_t)(shard - f->name.data), ".weight_scale");
        for (int i = 0; scales && i < scales->dimensions; i++)
            if (scales->shape[i] != 1)
                return refuse_tensor(f, found, "shares a weight_scale that is not one number");
    }
    *logical = *found;
    if (!scales)
        return refuse_tensor(f, found, "has neither a _scale_inv nor a _scale");
    if (!take_shape(logical, packed) || !fit_grid(f->scheme, scales, logical->dimensions, packed))
        return refuse_tensor(f, found, "has a shape that its scales do not fit");
    if (strcmp(scales->type, "U8") == 0 || strcmp(scales->type, "F8_E8M0") == 0)
        packed->scale_kind = OW_SCALES_EXPONENT;
    else
        OW_TRY(ow_stored_dtype(scales, &packed->scale_dtype, f->error));
    packed->codes = part_of(found);
    packed->scales = part_of(scales);
    take(f, "_activation_scale");
    return OW_OK;
}

// ---- MXFP4: codes [..., rows, blocks, 16] and exponents [..., rows, blocks] ----

static ow_status describe_mxfp4(finder *f, const ow_stored_tensor *found, ow_packed *packed,
                                ow_stored_tensor *logical) {
    const ow_stored_tensor *scales = take(f, "_scales");
    const int last = found->dimensions - 1;
    if (last < 2 || found->shape[last] != OW_SMALL_BLOCK / 2 || found->shape[last - 1] > OW_MAX_PACKED_COLS)
        return refuse_tensor(f, found, "is not in blocks of 16 bytes");
    *logical = *found;
    logical->dimensions = last;
    logical->shape[last - 1] *= OW_SMALL_BLOCK;
    logical->shape[last] = 0;
    if (!take_shape(logical, packed) || !holds(scales, "U8", (int64_t)found->bytes / (OW_SMALL_BLOCK / 2)))
        return refuse_tensor(f, found, "lacks _scales of its size");
    packed->scale_kind = OW_SCALES_EXPONENT;
    packed->block = OW_SMALL_BLOCK;
    packed->codes = part_of(found);
    packed->scales = part_of(scales);
    return OW_OK;
}

// ---- compressed-tensors' FP4: codes [..., rows, cols / 2], and a byte of scale for each 32 or 16 ----

static ow_status describe_fp4(finder *f, const ow_stored_tensor *found, ow_packed *packed, ow_stored_tensor *logical) {
    const ow_stored_tensor *scales = take(f, "_scale"), *divisor = take(f, "_global_scale");
    const bool nvfp4 = scales && strcmp(scales->type, "F8_E4M3") == 0;
    *logical = *found;
    if (!take_shape(logical, packed) || packed->cols > OW_MAX_PACKED_COLS / 2)
        return refuse_tensor(f, found, "is no matrix");
    packed->cols = logical->shape[logical->dimensions - 1] *= 2;
    packed->packing = nvfp4 ? OW_PACKED_NVFP4 : OW_PACKED_MXFP4;
    packed->scale_kind = nvfp4 ? OW_SCALES_E4M3 : OW_SCALES_EXPONENT;
    packed->block = nvfp4 ? OW_NVFP4_BLOCK : OW_SMALL_BLOCK;
    if (!scales || packed->cols % packed->block != 0 || scales->bytes != found->bytes / (uint64_t)(packed->block / 2) ||
        (!nvfp4 && strcmp(scales->type, "U8") != 0 && strcmp(scales->type, "F8_E8M0") != 0))
        return refuse_tensor(f, found, "lacks a _scale of its size");
    if (nvfp4 && holds(divisor, "F32", sizeof packed->divisor))
        OW_TRY(ow_file_read(divisor->file, divisor->offset, &packed->divisor, sizeof packed->divisor, f->error));
    if (nvfp4 && !(packed->divisor > 0 && isfinite(packed->divisor)))
        return refuse_tensor(f, found, "lacks a _global_scale of one number above 0");
    packed->codes = part_of(found);
    packed->scales = part_of(scales);
    return OW_OK;
}

// ---- Integers: see ow_integer_layout ----

typedef struct {
    const ow_stored_tensor *codes, *scales, *zeros, *groups; // any but the first may be NULL
} integer_parts;

// A stack of `matrices` of this shape, or just one.
static bool has_shape(const ow_stored_tensor *tensor, int64_t matrices, int64_t rows, int64_t cols) {
    ow_packed shape;
    return tensor && take_shape(tensor, &shape) && shape.matrices == matrices && shape.rows == rows &&
           shape.cols == cols;
}

// Once the shape and the bits are known.
static ow_status take_integer_parts(finder *f, integer_parts parts, ow_packed *packed) {
    const bool by_rows = packed->integers.layout == OW_COMPRESSED_TENSORS;
    const int64_t named = f->scheme->block_cols, row_words = ow_ceil_div(packed->rows * packed->integers.bits, 32);
    ow_packed grid;
    if (!parts.scales || !take_shape(parts.scales, &grid))
        return refuse_tensor(f, parts.codes, "lacks a matrix of scales");
    const int64_t groups = by_rows ? grid.cols : grid.rows;
    packed->block =
        block_along(packed->cols, groups, named > 0 && ow_ceil_div(packed->cols, named) == groups ? named : 0);
    packed->integers.reordered &= groups > 1 && parts.groups;
    if (packed->block == 0 || grid.matrices != packed->matrices || (by_rows ? grid.rows : grid.cols) != packed->rows ||
        (packed->integers.reordered && groups > OW_MAX_REORDERED_GROUPS))
        return refuse_tensor(f, parts.codes, "has a shape that its scales do not fit");
    OW_TRY(ow_stored_dtype(parts.scales, &packed->scale_dtype, f->error));
    if ((parts.zeros || !by_rows) &&
        (!has_shape(parts.zeros, packed->matrices, by_rows ? row_words : groups, by_rows ? groups : row_words) ||
         strcmp(parts.zeros->type, "I32") != 0))
        return refuse_tensor(f, parts.codes, "lacks packed zeros of its size");
    if (parts.groups && !holds(parts.groups, "I32", 4 * packed->matrices * packed->cols))
        return refuse_tensor(f, parts.codes, "has a g_idx of another size");
    packed->codes = part_of(parts.codes);
    packed->scales = part_of(parts.scales);
    packed->zeros = parts.zeros ? part_of(parts.zeros) : (ow_packed_part){0};
    packed->groups = parts.groups ? part_of(parts.groups) : (ow_packed_part){0};
    return OW_OK;
}

// AWQ or GPTQ, which only the config tells apart. A layer's bits follow from the width of its zeros.
static ow_status describe_qweight(finder *f, const ow_stored_tensor *found, ow_packed *packed,
                                  ow_stored_tensor *logical) {
    ow_integer_format *format = &packed->integers;
    ow_text_add(&f->name, ".weight");
    if (f->name.failed)
        return ow_out_of_memory(f->error);
    const integer_parts parts = {found, take_sibling(f, "scales"), take_sibling(f, "qzeros"), take_sibling(f, "g_idx")};
    *format = f->scheme->integers;
    if (f->scheme->packing != OW_PACKED_INTEGERS || format->layout == OW_COMPRESSED_TENSORS)
        return ow_refuse(
            f->error,
            "%s: %s is in AWQ or GPTQ, but config.json does not say which; copy quantize_config.json or "
            "quant_config.json into it as \"quantization_config\", with \"quant_method\" \"gptq\" or \"awq\"",
            ow_file_path(found->file), found->name);
    ow_packed codes, zeros;
    if (found->dimensions != 2 || !take_shape(found, &codes) || codes.rows > OW_MAX_PACKED_COLS || !parts.zeros ||
        !take_shape(parts.zeros, &zeros))
        return refuse_tensor(f, found, "lacks a matrix of codes or of qzeros");
    const bool awq = format->layout == OW_AWQ;
    if (!awq && zeros.cols != ow_ceil_div(codes.cols * format->bits, 32))
        format->bits = (int)OW_MAX(OW_MIN(zeros.cols * 32 / codes.cols, 8), 2);
    *logical = (ow_stored_tensor){
        .dimensions = 2,
        .shape = {awq ? 8 * codes.cols : codes.cols, awq ? codes.rows : codes.rows * 32 / format->bits}};
    if (!take_shape(logical, packed) || (!awq && codes.rows * 32 % format->bits != 0))
        return refuse_tensor(f, found, "has a shape that its bits do not fit");
    return take_integer_parts(f, parts, packed);
}

// The last number of a `_shape`, or 0.
static ow_status read_stated_cols(finder *f, const ow_stored_tensor *shape, int64_t *cols) {
    const size_t size = !shape ? 0 : strcmp(shape->type, "I64") == 0 ? 8 : strcmp(shape->type, "I32") == 0 ? 4 : 0;
    *cols = 0;
    return size > 0 && shape->bytes >= size
               ? ow_file_read(shape->file, shape->offset + shape->bytes - size, cols, size, f->error)
               : OW_OK;
}

// The `_shape` is read only where the config leaves doubt, since a model may have 70,000 of them.
static ow_status describe_compressed(finder *f, const ow_stored_tensor *found, ow_packed *packed,
                                     ow_stored_tensor *logical) {
    integer_parts parts = {found, take(f, "_scale"), take(f, "_zero_point"), take(f, "_g_idx")};
    const ow_stored_tensor *shape = take(f, "_shape");
    const ow_scheme *scheme = f->scheme;
    const bool described = scheme->packing == OW_PACKED_INTEGERS && !scheme->mixed;
    ow_packed codes, grid;
    if (!take_shape(found, &codes) || !parts.scales || !take_shape(parts.scales, &grid))
        return refuse_tensor(f, found, "lacks a matrix of codes or of scales");
    if (described && scheme->integers.symmetric)
        parts.zeros = NULL;
    else if (described && !parts.zeros)
        return refuse_tensor(f, found, "lacks packed zeros of its size");
    int bits = described ? scheme->integers.bits : 4;
    int64_t cols = grid.cols * scheme->block_cols;
    if (!described || cols * bits != codes.cols * 32)
        OW_TRY(read_stated_cols(f, shape, &cols));
    const bool sized = cols > 0 && cols <= OW_MAX_PACKED_COLS;
    if (sized && !described)
        bits = (int)OW_MAX(OW_MIN(codes.cols * 32 / cols, 8), 2);
    *logical = *found;
    logical->shape[logical->dimensions - 1] = cols;
    if (!sized || ow_ceil_div(cols * bits, 32) != codes.cols || !take_shape(logical, packed))
        return refuse_tensor(f, found, "has a _shape that its codes do not fit");
    packed->integers = (ow_integer_format){OW_COMPRESSED_TENSORS, bits, !parts.zeros, .reordered = true};
    return take_integer_parts(f, parts, packed);
}

// The tensor that gives each packing away: its type, and what its name has after the unquantized one.
typedef struct {
    ow_packing packing;
    const char *type, *suffix;
    ow_status (*describe)(finder *f, const ow_stored_tensor *found, ow_packed *packed, ow_stored_tensor *logical);
} sign;

static const sign signs[] = {
    {OW_PACKED_NF4, "U8", ".quant_state.bitsandbytes__nf4", describe_bitsandbytes},
    {OW_PACKED_FP4, "U8", ".quant_state.bitsandbytes__fp4", describe_bitsandbytes},
    {OW_PACKED_FP8, "F8_E4M3", "", describe_fp8},
    {OW_PACKED_MXFP4, "U8", "_blocks", describe_mxfp4},
    {OW_PACKED_MXFP4, "U8", "_packed", describe_fp4},
    {OW_PACKED_INTEGERS, "I32", "_packed", describe_compressed},
    {OW_PACKED_INTEGERS, "I32", ".qweight", describe_qweight},
};

static ow_status present(finder *f, ow_packed_view *view, const ow_stored_tensor *found, const sign *s) {
    static const char *const of_activations[] = {"input_scale", "input_scale_ub", "activation_scale",
                                                 "input_global_scale", "input_zero_point"};
    ow_packed packed = {s->packing};
    ow_stored_tensor logical = {0};
    ow_text_truncate(&f->name, 0);
    ow_text_append(&f->name, found->name, strlen(found->name) - strlen(s->suffix));
    if (f->name.failed)
        return ow_out_of_memory(f->error);
    ow_weights_hide(f->weights, found);
    OW_TRY(s->describe(f, found, &packed, &logical));
    for (size_t i = 0; i < OW_COUNT(of_activations); i++)
        take_sibling(f, of_activations[i]);
    logical.name = f->name.data;
    return f->other.failed ? ow_out_of_memory(f->error) : ow_packed_view_add(view, packed, logical, f->error);
}

static ow_status present_all(finder *f, const char *path, ow_packed_view **view) {
    for (size_t i = 0, count = f->weights->tensor_count; i < count; i++) {
        for (const sign *s = signs; s < signs + OW_COUNT(signs); s++) {
            const ow_stored_tensor *tensor = &f->weights->tensors[i];
            if (tensor->hidden || strcmp(tensor->type, s->type) != 0 || !ow_ends_with(tensor->name, s->suffix))
                continue;
            if (!*view)
                OW_TRY(ow_packed_view_new(f->weights, path, view, f->error));
            OW_TRY(present(f, *view, tensor, s));
        }
    }
    return OW_OK;
}

ow_status ow_present_packed_tensors(ow_weights *weights, const ow_scheme *scheme, const char *path, ow_error *error) {
    finder f = {weights, scheme, .error = error};
    ow_packed_view *view = NULL;
    const ow_status status = present_all(&f, path, &view);
    ow_text_free(&f.name);
    ow_text_free(&f.other);
    if (status != OW_OK || !view)
        return status;
    OW_TRY(ow_weights_settle(weights, error));
    return ow_packed_view_finish(view, error);
}
