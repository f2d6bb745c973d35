// The second file of a GGUF export. The names and shapes are those that llama.cpp's loader asks for.
#include "output/commands.h"
#include "support/folders.h"
#include "support/vision_golden.h"

static const char *golden(const char *name, const char *part) {
    return ow_arena_format(&arena, VISION_GOLDENS "/%s/%s", name, part);
}

static const float *values_of(const ow_weights *weights, const char *name) {
    const ow_stored_tensor *tensor = ow_weights_find(weights, name);
    assert_non_null(tensor);
    float *values = ow_arena_alloc(&arena, tensor->bytes, 1);
    assert_string_equal(tensor->type, "F32");
    assert_ok(ow_file_read(tensor->file, tensor->offset, values, tensor->bytes, &test_error));
    return values;
}

typedef struct {
    ow_gguf text, tower;
    ow_weights merged; // the same as a folder
} exported;

static void close_exported(exported *e) {
    ow_gguf_close(&e->text);
    ow_gguf_close(&e->tower);
    ow_weights_close(&e->merged);
}

static void export_both(const char *name, exported *e) {
    const char *model = golden(name, "model"), *adapter = golden(name, "with_tower");
    assert_ok(export(model, adapter, test_path("m.gguf"), "format=gguf type=f32 overwrite"));
    assert_ok(export(model, adapter, test_path("%s", name), "type=f32 overwrite"));
    assert_ok(ow_gguf_open(test_path("m.gguf"), &e->text, &test_error));
    assert_ok(ow_gguf_open(test_path("mmproj-m.gguf"), &e->tower, &test_error));
    assert_ok(ow_weights_add_model(&e->merged, test_path("%s", name), &test_error));
}

static const char *text_of(const ow_gguf *file, const char *key) {
    return json_string_value(json_object_get(file->values, key));
}

static void each_family_has_its_tower_merged_under_llama_cpps_names(void **state) {
    (void)state;
    static const struct {
        const char *name, *architecture, *projector;
        size_t tensors;
        const char *gguf_name, *own_name;
        size_t first; // of the values in the second
    } cases[] = {
        {"idefics3", "llama", "idefics3", 38, "mm.model.fc.weight", "model.connector.modality_projection.proj.weight"},
        {"qwen2_5_vl", "qwen2vl", "qwen2.5vl_merger", 39, "v.blk.1.attn_v.weight", "visual.blocks.1.attn.qkv.weight",
         512},
        {"qwen3_vl", "qwen3vl", "qwen3vl_merger", 46, "v.deepstack.1.fc2.weight",
         "model.visual.deepstack_merger_list.1.linear_fc2.weight"},
        {"qwen3_vl_moe", "qwen3vlmoe", "qwen3vl_merger", 28, "mm.2.weight", "model.visual.merger.linear_fc2.weight"},
        {"qwen3_5", "qwen35", "qwen3vl_merger", 34, "v.blk.0.attn_qkv.weight", "model.visual.blocks.0.attn.qkv.weight"},
        {"gemma3", "gemma3", "gemma3", 39, "mm.input_projection.weight",
         "multi_modal_projector.mm_input_projection_weight"},
        {"gemma4_small", "gemma4", "gemma4v", 44, "v.blk.0.ffn_up.output_min",
         "model.vision_tower.encoder.layers.0.mlp.up_proj.output_min"},
        {"gemma4_large", "gemma4", "gemma4v", 18, "v.blk.0.attn_out.weight",
         "model.vision_tower.encoder.layers.0.self_attn.o_proj.linear.weight"},
    };
    for (size_t i = 0; i < OW_COUNT(cases); i++) {
        OW_SCOPED(close_exported) exported e = {0};
        export_both(cases[i].name, &e);
        assert_string_equal(text_of(&e.text, "general.architecture"), cases[i].architecture);
        assert_string_equal(text_of(&e.tower, "clip.projector_type"), cases[i].projector);
        assert_int_equal(e.tower.weights.tensor_count, cases[i].tensors);
        const float *values = values_of(&e.tower.weights, cases[i].gguf_name);
        assert_memory_equal(values, values_of(&e.merged, cases[i].own_name) + cases[i].first,
                            ow_weights_find(&e.tower.weights, cases[i].gguf_name)->bytes);

        // The folder sees as the adapter does, and the first file is the text model.
        const char *images = VISION_GOLDENS "/records.jsonl", *folder = test_path("%s", cases[i].name);
        const char *words = test_write("words.jsonl", "{\"input_ids\": [1, 5, 9, 2, 7, 7, 3]}\n");
        json_auto_t *facts = read_json(golden(cases[i].name, ""), "expected.json");
        const json_t *expected = json_object_get(facts, "with_tower");
        assert_near("the folder", loss_on(images, folder, NULL), test_number(expected, "loss"), 3e-5);
        assert_near("the file", loss_on(words, test_path("m.gguf"), NULL), loss_on(words, folder, NULL), 1e-5);
    }
}

// Patches have 2 x 2 pixels.
static void first_layers_become_convolutions_of_one_frame(void **state) {
    (void)state;
    OW_SCOPED(close_exported) exported qwen = {0}, gemma = {0};
    export_both("qwen3_vl", &qwen);
    const float *both = values_of(&qwen.merged, "model.visual.patch_embed.proj.weight"),
                *frames[] = {values_of(&qwen.tower.weights, "v.patch_embd.weight"),
                             values_of(&qwen.tower.weights, "v.patch_embd.weight.1")};
    for (size_t i = 0; i < (size_t)16 * 3 * 2 * 4; i++)
        assert_true(both[i] == frames[i / 4 % 2][i / 8 * 4 + i % 4]);
    assert_true(test_number(qwen.text.values, "qwen3vl.n_deepstack_layers") == 2);
    assert_int_equal(
        json_integer_value(json_array_get(json_object_get(qwen.text.values, "qwen3vl.rope.dimension_sections"), 2)), 1);
    close_exported(&qwen);
    qwen = (exported){0};

    export_both("gemma4_large", &gemma);
    const float *layer = values_of(&gemma.merged, "model.vision_tower.patch_embedder.input_proj.weight"),
                *kernel = values_of(&gemma.tower.weights, "v.patch_embd.weight");
    for (size_t i = 0; i < (size_t)16 * 4 * 3; i++)
        assert_true(layer[i] == kernel[i / 12 * 12 + i % 3 * 4 + i % 12 / 3]);
}

static void a_tower_that_cannot_be_written_is_left_out_unless_it_was_trained(void **state) {
    (void)state;
    const char *model = golden("gemma4_unified", "model"), *file = test_path("alone.gguf");
    assert_refused(export(model, golden("gemma4_unified", "with_tower"), file, "format=gguf"),
                   "changes the vision tower");
    assert_ok(export(model, golden("gemma4_unified", "text_only"), file, "format=gguf"));
    assert_contains(heard.messages.data, "without an mmproj file");
    assert_false(ow_path_exists(test_path("mmproj-alone.gguf")));
    assert_refused(
        export(golden("gemma3", "model"), golden("gemma3", "with_tower"), test_path("a.gguf"), "format=gguf-lora"),
        "cannot apply an adapter to a vision tower");
}

static void another_file_of_its_name_is_not_replaced(void **state) {
    (void)state;
    const char *other = test_write("kept/mmproj-m.gguf", "mine");
    assert_refused(export(golden("gemma3", "model"), NULL, test_path("kept/m.gguf"), "format=gguf"), "--overwrite");
    assert_string_equal(read_text(other), "mine");
    assert_int_equal(test_count_names(test_path("kept")), 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_family_has_its_tower_merged_under_llama_cpps_names),
        cmocka_unit_test(first_layers_become_convolutions_of_one_frame),
        cmocka_unit_test(a_tower_that_cannot_be_written_is_left_out_unless_it_was_trained),
        cmocka_unit_test(another_file_of_its_name_is_not_replaced),
    };
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    test_listener_free(&heard);
    ow_arena_free(&arena);
    return failed;
}
