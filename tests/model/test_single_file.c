// The tiny pipelines' transformers in ComfyUI's layouts (make_single_files.py), against the pipelines' own files.
#include "os/pages.h"
#include "support/test.h"

#include "base/numbers.h"
#include "model/diffusion/single_file.h"

#include <math.h>

#define FILES SOURCE_FOLDER "/tests/images/single_files/"
#define PIPELINES SOURCE_FOLDER "/tests/pipelines/"
#define FLUX2 PIPELINES "flux2_klein/model/transformer/diffusion_pytorch_model.safetensors"
#define QWEN PIPELINES "qwen_image/model/transformer/diffusion_pytorch_model.safetensors"

// Rounding may move a value by a share of itself, a share of its tensor's largest, and a fixed step.
static const struct {
    const char *family, *file, *original;
    float of_value, of_largest, step;
    ow_dtype dtype; // of the first block's keys
} layouts[] = {
    {"flux2", FILES "flux2_bf16.safetensors", FLUX2, 0x1p-8F, 0, 0, OW_BF16},
    {"flux2", FILES "flux2_scaled.safetensors", FLUX2, 0x1p-4F, 0x1p-18F, 0, OW_FP8},
    {"flux2", FILES "flux2_q8_0.gguf", FLUX2, 0, 0x1p-7F, 0, OW_Q8_0},
    {"qwen_image", FILES "qwen_image_fp8.safetensors", QWEN, 0x1p-3F, 0, 0x1p-10F, OW_FP8},
    {"qwen_image", FILES "qwen_image_scaled.safetensors", QWEN, 0x1p-4F, 0x1p-18F, 0, OW_FP8},
};

// In whole pages, as the store reads.
static float *values_of(const ow_stored_tensor *tensor, int64_t *count) {
    const int64_t cols = tensor->shape[tensor->dimensions - 1], rows = tensor->dimensions == 2 ? tensor->shape[0] : 1;
    const size_t lead = tensor->offset % OW_PAGE, room = ow_round_up(lead + tensor->bytes, OW_PAGE);
    uint8_t *pages = ow_pages_alloc(room);
    float *values = ow_alloc((size_t)(rows * cols), sizeof *values);
    ow_dtype dtype;
    assert_ok(ow_stored_dtype(tensor, &dtype, &test_error));
    assert_ok(ow_file_read_pages(tensor->file, tensor->offset - lead, pages, lead + tensor->bytes, &test_error));
    for (int64_t row = 0; row < rows; row++)
        ow_row_to_f32(dtype, pages + lead + (size_t)row * ow_row_bytes(dtype, cols), cols, 0, cols,
                      values + row * cols);
    ow_pages_free(pages, room);
    *count = rows * cols;
    return values;
}

static void compare(size_t layout, const ow_stored_tensor *tensor, const ow_stored_tensor *original) {
    int64_t count;
    assert_string_equal(tensor->name, original->name);
    assert_int_equal(tensor->dimensions, original->dimensions);
    assert_memory_equal(tensor->shape, original->shape, (size_t)tensor->dimensions * sizeof *tensor->shape);
    float *values = values_of(tensor, &count), *expected = values_of(original, &count), largest = 0;
    for (int64_t i = 0; i < count; i++)
        largest = fmaxf(largest, fabsf(expected[i]));
    const float slack = layouts[layout].of_largest * largest + layouts[layout].step;
    for (int64_t i = 0; i < count; i++)
        if (!(fabsf(values[i] - expected[i]) <= layouts[layout].of_value * fabsf(expected[i]) + slack))
            fail_msg("%s: %s has %g for %g", layouts[layout].file, tensor->name, values[i], expected[i]);
    ow_free(values);
    ow_free(expected);
}

static void every_layout_gives_diffusers_tensors(void **state) {
    (void)state;
    for (size_t i = 0; i < OW_COUNT(layouts); i++) {
        ow_model model = {.family = layouts[i].family}, original = model;
        ow_weights expected = {0};
        assert_ok(ow_open_single_file(&model, layouts[i].file, &test_error));
        assert_ok(ow_open_single_file(&original, layouts[i].original, &test_error));
        assert_ok(ow_weights_add_file(&expected, layouts[i].original, NULL, &test_error));
        assert_int_equal(model.weights.tensor_count, expected.tensor_count);
        assert_int_equal(original.weights.tensor_count, expected.tensor_count);
        for (size_t t = 0; t < expected.tensor_count; t++) {
            compare(i, &model.weights.tensors[t], &expected.tensors[t]);
            compare(i, &original.weights.tensors[t], &expected.tensors[t]);
        }
        assert_int_equal(ow_weights_find(&model.weights, "transformer_blocks.0.attn.to_k.weight")->dtype,
                         layouts[i].dtype);
        ow_weights_close(&model.weights);
        ow_weights_close(&original.weights);
        ow_weights_close(&expected);
    }
}

static void every_layout_binds_with_nothing_left_over(void **state) {
    (void)state;
    for (size_t i = 0; i < OW_COUNT(layouts); i++) {
        char *folder =
            ow_format("%.*s", (int)(strrchr(layouts[i].original, '/') - layouts[i].original), layouts[i].original);
        test_listener listener;
        ow_model model;
        test_listen(&listener);
        assert_ok(ow_model_open(folder, &listener.callbacks, &model, &test_error));
        assert_ok(ow_open_single_file(&model, layouts[i].file, &test_error));
        assert_ok(ow_model_bind(&model, &listener.callbacks, &test_error));
        assert_int_equal(listener.messages.length, 0);
        ow_model_close(&model);
        test_listener_free(&listener);
        ow_free(folder);
    }
}

// The file has no head, though the config calls for one.
static void a_text_encoder_in_scaled_fp8_binds_to_its_values(void **state) {
    (void)state;
    ow_model model, original;
    test_listener listener;
    int scaled = 0;
    test_listen(&listener);
    assert_ok(ow_model_open(PIPELINES "qwen_image/model/text_encoder", &listener.callbacks, &model, &test_error));
    assert_ok(ow_model_open(model.folder, &listener.callbacks, &original, &test_error));
    assert_ok(ow_bind_text_encoder_file(&model, FILES "qwen_text_encoder_scaled.safetensors", &listener.callbacks,
                                        &test_error));
    assert_ok(ow_model_bind(&original, &listener.callbacks, &test_error));
    for (size_t id = 0; id < model.graph.value_count; id++) {
        const ow_value *value = &model.graph.values[id];
        if (value->name && (ow_id)id != ow_model_head(&model))
            compare(OW_COUNT(layouts) - 1, ow_weights_find(&model.weights, value->tensor),
                    ow_weights_find(&original.weights, value->tensor));
        scaled += value->dtype == OW_FP8;
    }
    assert_int_equal(scaled, 2 * 7);
    assert_int_equal(listener.messages.length, 0);
    ow_model_close(&model);
    ow_model_close(&original);
    test_listener_free(&listener);
}

// A file of these tensors, all zeros.
static const char *write_file(const char *name, ow_stored_tensor *tensors, size_t count) {
    const char *path = test_path("%s", name);
    json_t *metadata = json_object();
    ow_file *file;
    assert_ok(ow_safetensors_stage(path, tensors, count, metadata, &file, &test_error));
    for (size_t i = 0; i < count; i++)
        assert_ok(ow_file_write(file, tensors[i].offset, (uint8_t[8]){0}, tensors[i].bytes, &test_error));
    assert_ok(ow_file_commit(file, &test_error));
    ow_file_close(file);
    json_decref(metadata);
    return path;
}

static void other_files_are_refused_by_name(void **state) {
    ow_stored_tensor lora = {"transformer.transformer_blocks.0.attn.to_q.lora_A.weight", "F32", .bytes = 4};
    ow_stored_tensor flux1 = {"model.diffusion_model.double_blocks.0.img_attn.qkv.weight", "F32", .bytes = 4};
    ow_stored_tensor four_bits[] = {
        {"double_stream_modulation_img.lin.weight", "U8", 2, {2, 4}, .bytes = 8},
        {"double_stream_modulation_img.lin.weight_scale", "F8_E4M3", 2, {2, 1}, .bytes = 2}};
    const char *const cases[][2] = {
        {QWEN, "holds Qwen-Image, but --model calls for the transformer of FLUX.2"},
        {write_file("lora", &lora, 1), "is a LoRA"},
        {write_file("flux1", &flux1, 1), "holds FLUX.1"},
        {write_file("nvfp4", four_bits, 2), "is U8 with a kind of scale that is not read"},
        {PIPELINES "flux2_klein/model/vae/diffusion_pytorch_model.safetensors", "holds a VAE"},
        {test_write("model.ckpt", "PK\3\4"), "is a pickle"},
        {PIPELINES "flux2_klein", "is a folder"},
    };
    (void)state;
    for (size_t i = 0; i < OW_COUNT(cases); i++) {
        ow_model model = {.family = "flux2"};
        assert_refused(ow_open_single_file(&model, cases[i][0], &test_error), cases[i][1]);
        assert_contains(test_error.message, cases[i][0]);
        ow_weights_close(&model.weights);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_layout_gives_diffusers_tensors),
        cmocka_unit_test(every_layout_binds_with_nothing_left_over),
        cmocka_unit_test(a_text_encoder_in_scaled_fp8_binds_to_its_values),
        cmocka_unit_test(other_files_are_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
