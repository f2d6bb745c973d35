// Quantized tensors read as their own libraries read them. make_fixtures.py wrote the files.
#include "support/test.h"

#include "base/numbers.h"
#include "base/slice.h"
#include "model/packed/tensors.h"
#include "os/path.h"
#include "os/thread.h"
#include "support/block_cases.h"

#include <math.h>

#define FIXTURES SOURCE_FOLDER "/tests/model/quantized/fixtures"

static ow_weights files; // of one test; its arena serves the test too

static int close_files(void **state) {
    (void)state;
    ow_weights_close(&files);
    return 0;
}

static void *room(size_t bytes) {
    void *memory = ow_arena_alloc(&files.strings, bytes, 1);
    assert_non_null(memory);
    return memory;
}

static const ow_stored_tensor *find(const char *first, const char *second) {
    const ow_stored_tensor *tensor = ow_weights_find(&files, ow_arena_format(&files.strings, "%s%s", first, second));
    assert_non_null(tensor);
    return tensor;
}

static void *contents(const ow_stored_tensor *tensor) {
    void *data = room(tensor->bytes);
    assert_ok(ow_file_read(tensor->file, tensor->offset, data, tensor->bytes, &test_error));
    return data;
}

// ---- GGUF's blocks ----

enum { VALUES = 512 };

static double distance(const float *a, const float *b) {
    double sum = 0;
    for (int i = 0; i < VALUES; i++)
        sum += pow(a[i] - b[i], 2);
    return sqrt(sum);
}

static void blocks_are_read_and_written_as_in_llama_cpp(void **state) {
    (void)state;
    assert_ok(ow_weights_add_file(&files, FIXTURES "/blocks.safetensors", NULL, &test_error));
    const float *original = contents(find("values", ""));
    for (ow_dtype dtype = OW_Q4_0; dtype <= OW_MXFP4; dtype++) {
        const ow_stored_tensor *stored = find(ow_dtype_name(dtype), ".blocks");
        const float *expected = contents(find(ow_dtype_name(dtype), ".values"));
        uint8_t *blocks = contents(stored);
        float values[VALUES];
        assert_int_equal(ow_row_bytes(dtype, VALUES), stored->bytes);
        assert_int_equal(ow_row_bytes(dtype, 1) * VALUES, stored->bytes * (size_t)ow_block_values(dtype));
        ow_row_to_f32(dtype, blocks, VALUES, 0, 77, values);
        ow_row_to_f32(dtype, blocks, VALUES, 77, VALUES - 77, values + 77);
        assert_true(distance(values, expected) == 0);

        ow_row_from_f32(dtype, original, VALUES, blocks);
        ow_row_to_f32(dtype, blocks, VALUES, 0, VALUES, values);
        const bool exported = dtype == OW_Q8_0 || dtype == OW_Q4_0 || dtype == OW_Q4_K;
        assert_true(distance(values, original) <= (exported ? 1.03 : 1.15) * distance(expected, original));
    }
}

static void blocks_keep_zeros_and_constants_and_show_what_is_not_finite(void **state) {
    (void)state;
    const float cases[] = {0, 1, -1, INFINITY, NAN};
    for (ow_dtype dtype = OW_Q4_0; dtype <= OW_MXFP4; dtype++) {
        for (size_t i = 0; i < OW_COUNT(cases); i++) {
            float values[256], back;
            uint8_t blocks[2 * OW_COUNT(values)];
            for (size_t at = 0; at < OW_COUNT(values); at++)
                values[at] = cases[i];
            ow_row_from_f32(dtype, values, OW_COUNT(values), blocks);
            ow_row_to_f32(dtype, blocks, OW_COUNT(values), 100, 1, &back);
            if (isfinite(cases[i]) ? !(fabsf(back - cases[i]) <= 0.002F * fabsf(cases[i])) : isfinite(back))
                fail_msg("%g in %s comes back as %g", cases[i], ow_dtype_name(dtype), back);
        }
    }
}

static void operations_read_every_block_type(void **state) {
    (void)state;
    op_subject subjects[16];
    size_t count = 0;
    for (; count < OW_COUNT(subjects) && ow_cpu_isa_at(count); count++)
        assert_ok(op_subject_open_cpu(ow_cpu_isa_at(count), &subjects[count], &test_error));
    check_block_cases(subjects, count);
    while (count > 0)
        op_subject_close_cpu(&subjects[--count]);
}

// ---- Codes and scales apart ----

static ow_status present(void) {
    return ow_present_packed_tensors(&files, &(ow_scheme){.block_rows = 4, .block_cols = 128}, "view", &test_error);
}

static void check_values(const ow_stored_tensor *tensor, float tolerance) {
    const ow_stored_tensor *peers = find("expected.", tensor->name);
    const float *expected = contents(peers);
    const uint8_t *row = contents(tensor);
    const int64_t cols = tensor->shape[tensor->dimensions - 1];
    float *values = room((size_t)cols * sizeof(float));
    assert_true(ow_starts_with(tensor->name, ow_dtype_name(tensor->dtype)));
    assert_memory_equal(tensor->shape, peers->shape, sizeof tensor->shape);
    for (size_t done = 0; done < peers->bytes / sizeof(float); row += ow_row_bytes(tensor->dtype, cols)) {
        ow_row_to_f32(tensor->dtype, row, cols, 0, cols, values);
        for (int64_t col = 0; col < cols; col++, done++)
            if (!(fabsf(values[col] - expected[done]) <= tolerance * fabsf(expected[done])))
                fail_msg("%s, value %zu: %.9g, not %.9g", tensor->name, done, values[col], expected[done]);
    }
}

static void packed_tensors_have_their_libraries_values(void **state) {
    (void)state;
    assert_ok(ow_weights_add_file(&files, FIXTURES "/packed.safetensors", NULL, &test_error));
    assert_ok(present());
    size_t checked = 0;
    for (const ow_stored_tensor *t = files.tensors; t < files.tensors + files.tensor_count; t++) {
        if (t->described) {
            check_values(t, 0x1p-22F);
            checked++;
        }
    }
    assert_int_equal(checked, 13);
    assert_int_equal(files.tensor_count, 2 * checked); // no part is left over
    assert_int_equal(files.file_count, 1);
}

// Writes tensors of random bytes, none of them fp8's NaN, or of the text that `state` names.
static void write_and_open(ow_stored_tensor *tensors, size_t count, const char *state) {
    const char *path = test_path("made.safetensors");
    json_t *metadata = json_object();
    ow_file *file;
    assert_ok(ow_safetensors_stage(path, tensors, count, metadata, &file, &test_error));
    for (const ow_stored_tensor *t = tensors; t < tensors + count; t++) {
        uint8_t *data = room(t->bytes);
        for (uint64_t i = 0; i < t->bytes; i++)
            data[i] =
                state && strstr(t->name, "quant_state") ? (uint8_t)state[i] : (uint8_t)ow_mix(t->offset, i) & 0xbe;
        assert_ok(ow_file_write(file, t->offset, data, t->bytes, &test_error));
    }
    assert_ok(ow_file_commit(file, &test_error));
    ow_file_close(file);
    json_decref(metadata);
    assert_ok(ow_weights_add_file(&files, path, NULL, &test_error));
}

#define FLAT(name, type, count, size) ((ow_stored_tensor){name, type, 1, {count}, .bytes = (uint64_t)(count) * (size)})
#define MATRIX(name, type, rows, cols, size) \
    ((ow_stored_tensor){name, type, 2, {rows, cols}, .bytes = (uint64_t)(rows) * (cols) * (size)})
#define STATE(text) FLAT("w.quant_state.bitsandbytes__nf4", "U8", (int64_t)strlen(text), 1)

typedef struct {
    ow_file *view;
    const uint8_t *whole;
    size_t size;
    bool same[40];
} pieces;

static void read_a_piece(void *context, int64_t index, int worker) {
    (void)worker;
    pieces *all = context;
    uint8_t piece[9000];
    const size_t offset = index == 0 ? all->size - 5000 : ow_mix(1, (uint64_t)index) % all->size;
    const size_t bytes = OW_MIN(ow_mix(2, (uint64_t)index) % sizeof piece, all->size - offset);
    ow_error error;
    all->same[index] = ow_file_read(all->view, offset, piece, bytes, &error) == OW_OK &&
                       memcmp(piece, all->whole + offset, bytes) == 0;
}

// The whole passes through every window several times, and a piece fits in each.
static void reads_start_and_end_anywhere_on_any_thread(void **state) {
    (void)state;
    enum { ROWS = 3001, COLS = 832, SCALES = ROWS * COLS / 64 };
    const char *text = "{\"shape\": [3001, 832], \"blocksize\": 64, \"nested_blocksize\": 7, \"nested_offset\": 0.5}";
    ow_stored_tensor tensors[] = {
        STATE(text),
        FLAT("w", "U8", ROWS * COLS / 2, 1),
        FLAT("w.absmax", "U8", SCALES, 1),
        FLAT("w.nested_absmax", "F32", ow_ceil_div(SCALES, 7), 4),
        FLAT("w.nested_quant_map", "F32", 256, 4),
        MATRIX("x", "F8_E4M3", 40000, 3, 1),
        FLAT("x_scale", "F32", 40000, 4),
    };
    write_and_open(tensors, OW_COUNT(tensors), text);
    assert_ok(present());
    ow_file_bypass_cache(files.files[0]);
    const ow_stored_tensor *last = find("x", "");
    pieces all = {last->file, .size = last->offset + last->bytes};
    all.whole = contents(&(ow_stored_tensor){.file = all.view, .bytes = all.size});
    ow_pool *pool;
    assert_ok(ow_pool_new(3, &pool, &test_error));
    ow_pool_run(pool, OW_COUNT(all.same), read_a_piece, &all);
    ow_pool_free(pool);
    for (size_t i = 0; i < OW_COUNT(all.same); i++)
        assert_true(all.same[i]);
    assert_failed(ow_file_read(all.view, all.size, room(2 * OW_PAGE), 2 * OW_PAGE, &test_error), "past the last");
}

// Each is long enough for several readers.
static void the_shards_of_a_table_share_a_scale(void **state) {
    (void)state;
    enum { ROWS = 20011, COLS = 160 };
    ow_stored_tensor tensors[] = {MATRIX("t.shard_0.weight", "F8_E4M3", ROWS, COLS, 1),
                                  MATRIX("t.shard_1.weight", "F8_E4M3", ROWS, COLS, 1),
                                  FLAT("t.weight_scale", "F32", 1, 4)};
    write_and_open(tensors, OW_COUNT(tensors), NULL);
    const uint8_t *codes = contents(find("t.shard_1.weight", ""));
    const float scale = *(const float *)contents(find("t.weight_scale", ""));
    assert_true(isnormal(scale));
    assert_ok(present());
    assert_int_equal(files.tensor_count, 2);
    const uint8_t *rows = contents(find("t.shard_1.weight", ""));
    for (int64_t row = 0; row < ROWS; row++) {
        float value;
        ow_row_to_f32(OW_FP8, rows + (size_t)row * ow_row_bytes(OW_FP8, COLS), COLS, row % COLS, 1, &value);
        assert_true(value == scale * ow_e4m3_to_f32(codes[row * COLS + row % COLS]));
    }
}

static void a_nan_in_fp8_shows(void **state) {
    (void)state;
    ow_stored_tensor tensors[] = {MATRIX("w", "F8_E4M3", 1, 130, 1), FLAT("w_scale", "F32", 1, 4)};
    write_and_open(tensors, OW_COUNT(tensors), NULL);
    ow_file *file;
    assert_ok(ow_file_create(ow_file_path(files.files[0]), true, &file, &test_error));
    assert_ok(ow_file_write(file, tensors[0].offset + 70, "\xff", 1, &test_error));
    ow_file_close(file);
    assert_ok(present());
    float values[130];
    ow_row_to_f32(OW_FP8, contents(find("w", "")), 130, 0, 130, values);
    assert_true(isfinite(values[63]) && isnan(values[70]) && isfinite(values[128]));
}

static void parts_that_do_not_fit_are_refused(void **state) {
    const char *sound = "{\"shape\": [2, 64], \"blocksize\": 64}";
    const char *nested = "{\"shape\": [2, 64], \"blocksize\": 64, \"nested_blocksize\": 256}";
    const char *huge = "{\"shape\": [4611686018427387904, 4], \"blocksize\": 64}", *blockless = "{\"shape\": [2, 64]}";
    const ow_stored_tensor codes = FLAT("w", "U8", 64, 1), other = FLAT("other", "F32", 1, 4);
    struct {
        const char *cause, *state;
        ow_stored_tensor tensors[3];
    } cases[] = {
        {"damaged quant_state", huge, {STATE(huge), codes, other}},
        {"damaged quant_state", blockless, {STATE(blockless), codes, other}},
        {"lacks codes", sound, {STATE(sound), FLAT("w", "U8", 63, 1), FLAT("w.absmax", "F32", 2, 4)}},
        {"lacks an absmax", sound, {STATE(sound), codes, FLAT("w.absmax", "F32", 1, 4)}},
        {"nested_absmax", nested, {STATE(nested), codes, FLAT("w.absmax", "U8", 2, 1)}},
        {"neither", NULL, {MATRIX("w", "F8_E4M3", 8, 256, 1), FLAT("v", "U8", 1, 1), other}},
        {"do not fit", NULL, {MATRIX("w", "F8_E4M3", 8, 256, 1), MATRIX("w_scale_inv", "F32", 2, 4, 4), other}},
        {"do not fit", NULL, {MATRIX("w", "F8_E4M3", 8, 256, 1), MATRIX("w_scale_inv", "F32", 0, 2, 4), other}},
        {"not one number",
         NULL,
         {MATRIX("w.shard_0.weight", "F8_E4M3", 8, 64, 1), MATRIX("w.weight_scale", "F32", 2, 1, 4), other}},
        {"blocks of 16", NULL, {MATRIX("w_blocks", "U8", 2, 16, 1), FLAT("w_scales", "U8", 2, 1), other}},
        {"lacks _scales", NULL, {{"w_blocks", "U8", 3, {2, 1, 16}, .bytes = 32}, FLAT("w_scales", "U8", 1, 1), other}},
    };
    for (size_t i = 0; i < OW_COUNT(cases); i++) {
        write_and_open(cases[i].tensors, 3, cases[i].state);
        assert_refused(present(), cases[i].cause);
        assert_contains(test_error.message, "made.safetensors: the quantized tensor w");
        close_files(state);
    }
}

// ---- Integers ----

#define INTEGERS SOURCE_FOLDER "/tests/model/quantized/integer_fixtures/tensors"

static ow_status present_as(const char *settings) {
    json_auto_t *root = json_pack("{so}", "quantization_config", json_loads(settings, 0, NULL));
    ow_config config = {root, "config.json", &(ow_callbacks){0}, OW_OK, &test_error};
    const ow_scheme scheme = ow_read_scheme(&config);
    OW_TRY(config.status);
    return ow_present_packed_tensors(&files, &scheme, "view", &test_error);
}

static void integers_have_exactly_their_libraries_values(void **state) {
    OW_SCOPED(ow_arena_free) ow_arena listing = {0};
    char **names;
    size_t count;
    assert_ok(ow_folder_list(INTEGERS, &listing, &names, &count, &test_error));
    assert_int_equal(count, 13);
    for (size_t i = 0; i < count; i++) {
        json_auto_t *metadata = NULL;
        assert_ok(
            ow_weights_add_file(&files, ow_arena_format(&listing, INTEGERS "/%s", names[i]), &metadata, &test_error));
        assert_ok(present_as(json_string_value(json_object_get(metadata, "quantization_config"))));
        assert_int_equal(files.tensor_count, 2); // no part is left over
        check_values(&files.tensors[files.tensors[1].described], 0);
        close_files(state);
    }
}

static int nibble(const uint8_t *bytes, int64_t index) {
    return bytes[index / 2] >> index % 2 * 4 & 15;
}

// Matrices that take several tiles, read whole and in pieces, against the formats' definitions.
static void integers_are_read_anywhere(void **state) {
    enum { ROWS = 8224, COLS = 288, GROUP = 96, GROUPS = COLS / GROUP };
    static const int awq_places[] = {0, 4, 1, 5, 2, 6, 3, 7};
    static const char *const settings[] = {
        [OW_COMPRESSED_TENSORS] =
            "{\"quant_method\": \"compressed-tensors\", \"format\": \"pack-quantized\", "
            "\"config_groups\": {\"g\": {\"weights\": {\"group_size\": 96, \"symmetric\": false}}}}",
        [OW_GPTQ] = "{\"quant_method\": \"gptq\", \"checkpoint_format\": \"gptq_v2\"}",
        [OW_AWQ] = "{\"quant_method\": \"awq\"}"};
    ow_stored_tensor parts[][3] = {
        {MATRIX("w.weight_packed", "I32", ROWS, COLS / 8, 4), MATRIX("w.weight_scale", "BF16", ROWS, GROUPS, 2),
         MATRIX("w.weight_zero_point", "I32", ROWS / 8, GROUPS, 4)},
        {MATRIX("w.qweight", "I32", COLS / 8, ROWS, 4), MATRIX("w.scales", "F16", GROUPS, ROWS, 2),
         MATRIX("w.qzeros", "I32", GROUPS, ROWS / 8, 4)},
        {MATRIX("w.qweight", "I32", COLS, ROWS / 8, 4), MATRIX("w.scales", "F16", GROUPS, ROWS, 2),
         MATRIX("w.qzeros", "I32", GROUPS, ROWS / 8, 4)}};
    for (ow_integer_layout layout = OW_COMPRESSED_TENSORS; layout <= OW_AWQ; layout++) {
        write_and_open(parts[layout], 3, NULL);
        const uint8_t *codes = contents(find(parts[layout][0].name, "")),
                      *zeros = contents(find(parts[layout][2].name, ""));
        const uint16_t *scales = contents(find(parts[layout][1].name, ""));
        assert_ok(present_as(settings[layout]));
        ow_file_bypass_cache(files.files[0]);
        const ow_stored_tensor *tensor = find("w.weight", "");
        const uint8_t *whole = contents(tensor);
        for (uint64_t draw = 0; draw < 5000; draw++) {
            const int64_t row = (int64_t)(ow_mix(3, draw) % ROWS), col = (int64_t)(ow_mix(4, draw) % COLS);
            const int64_t group = col / GROUP, place = layout == OW_AWQ ? row / 8 * 8 + awq_places[row % 8] : row;
            const bool by_rows = layout == OW_COMPRESSED_TENSORS;
            const int code = nibble(codes, by_rows             ? row * COLS + col
                                           : layout == OW_GPTQ ? (col / 8 * ROWS + row) * 8 + col % 8
                                                               : col * ROWS + place);
            const int zero = nibble(zeros, by_rows ? (row / 8 * GROUPS + group) * 8 + row % 8 : group * ROWS + place);
            const float scale =
                by_rows ? ow_bf16_to_f32(scales[row * GROUPS + group]) : ow_f16_to_f32(scales[group * ROWS + row]);
            float value;
            ow_row_to_f32(tensor->dtype, whole + (size_t)row * ow_row_bytes(tensor->dtype, COLS), COLS, col, 1, &value);
            assert_true(value == scale * (float)(code - zero));
        }
        const ow_span spans[] = {
            {tensor->bytes - 1001, tensor->bytes}, {7, 1100001}, {900001, 900050}, {950003, 990000}};
        for (const ow_span *span = spans; span < spans + OW_COUNT(spans); span++) {
            const ow_stored_tensor piece = {
                .file = tensor->file, .offset = span->start, .bytes = span->end - span->start};
            assert_int_equal(memcmp(contents(&piece), whole + span->start, piece.bytes), 0);
        }
        close_files(state);
    }
}

static void integers_that_belie_their_config_are_refused(void **state) {
#define GPTQ(rest) "{\"quant_method\": \"gptq\"" rest "}"
    static const char *const cases[][3] = {
        {"f32.gptq_act_order", GPTQ(""), "set desc_act to true"},
        {"q5_0.gptq_asymmetric", GPTQ(", \"sym\": true"), "not symmetric"},
        {"q4_0.gptq", GPTQ(", \"sym\": true, \"format\": \"gptq_v2\""), "checkpoint_format"},
        {"q4_0.gptq", "{\"quant_method\": \"awq\"}", "scales do not fit"},
        {"q5_0.awq", GPTQ(""), "scales do not fit"},
        {"q5_0.awq", "{\"quant_method\": \"fp8\"}", "does not say which"},
        {"q4_bf16.compressed",
         "{\"quant_method\": \"compressed-tensors\", \"format\": \"pack-quantized\", \"config_groups\": {\"g\": "
         "{\"weights\": {\"num_bits\": 8}}}}",
         "_shape"}};
    for (size_t i = 0; i < OW_COUNT(cases); i++) {
        const char *path = ow_arena_format(&files.strings, INTEGERS "/%s.safetensors", cases[i][0]);
        assert_ok(ow_weights_add_file(&files, path, NULL, &test_error));
        ow_status status = present_as(cases[i][1]);
        if (status == OW_OK)
            status = ow_file_read(find(cases[i][0], ".weight")->file, 0, room(1), 1, &test_error);
        assert_refused(status, cases[i][2]);
        close_files(state);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(blocks_are_read_and_written_as_in_llama_cpp, close_files),
        cmocka_unit_test(blocks_keep_zeros_and_constants_and_show_what_is_not_finite),
        cmocka_unit_test(operations_read_every_block_type),
        cmocka_unit_test_teardown(packed_tensors_have_their_libraries_values, close_files),
        cmocka_unit_test_teardown(reads_start_and_end_anywhere_on_any_thread, close_files),
        cmocka_unit_test_teardown(the_shards_of_a_table_share_a_scale, close_files),
        cmocka_unit_test_teardown(a_nan_in_fp8_shows, close_files),
        cmocka_unit_test_teardown(parts_that_do_not_fit_are_refused, close_files),
        cmocka_unit_test_teardown(integers_have_exactly_their_libraries_values, close_files),
        cmocka_unit_test_teardown(integers_are_read_anywhere, close_files),
        cmocka_unit_test_teardown(integers_that_belie_their_config_are_refused, close_files),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
