// Each family that sees, against transformers and PEFT. make_goldens.py wrote what they compute.
#include "base/numbers.h"
#include "model/vision/vision.h"
#include "support/folders.h"
#include "support/test.h"
#include "support/tiny_model.h"
#include "support/vision_golden.h"
#include "tensor/subsegments.h"

static void every_family_trains_as_peft_does_however_it_is_streamed(void **state) {
    (void)state;
    for (size_t i = 0; vision_golden_at(i / 2); i++) {
        vision_golden_check_training(vision_golden_at(i / 2), i % 2, "offload=none pack-tokens=200");
        const uint64_t resident = test_weights_hash(test_path("out"));
        vision_golden_check_training(vision_golden_at(i / 2), i % 2, "offload=simplex pack-tokens=200 threads=2");
        assert_int_equal(test_weights_hash(test_path("out")), resident);
    }
}

static void every_family_answers_as_transformers_does(void **state) {
    (void)state;
    for (size_t i = 0; vision_golden_at(i / 2); i++)
        vision_golden_check_decoding(vision_golden_at(i / 2), i % 2, "");
}

// The tiles are shorter than an image.
static void tiles_and_the_other_back_ends_give_the_same(void **state) {
    (void)state;
    setenv("ONEWAY_TILE_ROWS", "16", 1);
    vision_golden_check_training("qwen3_5", false, "");
    vision_golden_check_training("qwen3_vl", false, "no-share-prefix");
    vision_golden_check_training("gemma3", false, "attention=math");
    unsetenv("ONEWAY_TILE_ROWS");
    setenv("ONEWAY_ISA", "ref", 1);
    vision_golden_check_training("qwen2_5_vl", true, "");
    vision_golden_check_decoding("gemma3", false, "");
    unsetenv("ONEWAY_ISA");
}

// ---- Processors ----

static ow_status open_vision(const char *folder, int64_t max_pixels, ow_vision *vision) {
    OW_SCOPED(ow_model_close) ow_model model = {0};
    assert_ok(ow_model_open(folder, &(ow_callbacks){0}, &model, &test_error));
    return ow_vision_open(&model, folder, max_pixels, &(ow_callbacks){0}, vision, &test_error);
}

static void images_get_the_sizes_that_transformers_gives_them(void **state) {
    (void)state;
    static const struct {
        const char *folder;
        int64_t max_pixels;
        int32_t width, height, across, down;
    } cases[] = {
        {VISION_GOLDENS "/qwen2_5_vl/model", 0, 26, 18, 6, 4}, // both sides are ties
        {VISION_GOLDENS "/qwen2_5_vl/model", 0, 1000, 5, 106, 1},
        {VISION_GOLDENS "/qwen2_5_vl/model", 300, 61, 34, 5, 3},
        {VISION_GOLDENS "/qwen2_5_vl/model", 100, 7, 11, 1, 3}, // it would be enlarged past --max-pixels
        {VISION_GOLDENS "/gemma4_large/model", 0, 61, 34, 11, 6},
    };
    for (size_t i = 0; i < OW_COUNT(cases); i++) {
        OW_SCOPED(ow_vision_close) ow_vision vision = {0};
        ow_image_layout layout;
        assert_ok(open_vision(cases[i].folder, cases[i].max_pixels, &vision));
        assert_ok(ow_vision_lay_out(&vision, cases[i].width, cases[i].height, &layout, &test_error));
        assert_int_equal(layout.across, cases[i].across);
        assert_int_equal(layout.down, cases[i].down);
    }
}

static void images_that_a_model_cannot_take_are_refused(void **state) {
    (void)state;
    OW_SCOPED(ow_vision_close) ow_vision qwen = {0}, gemma = {0};
    ow_image_layout layout;
    assert_ok(open_vision(VISION_GOLDENS "/qwen3_vl/model", 0, &qwen));
    assert_refused(ow_vision_lay_out(&qwen, 5, 1001, &layout, &test_error), "over 200 times the other");
    assert_ok(open_vision(VISION_GOLDENS "/gemma4_small/model", 0, &gemma));
    assert_refused(ow_vision_lay_out(&gemma, 5000, 10, &layout, &test_error), "no positions for so long a side");
}

static void a_processor_of_another_model_is_refused(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {VISION_GOLDENS "/qwen2_5_vl/model", "{\"patch_size\": 14}", "\"patch_size\" must be 2"},
        {VISION_GOLDENS "/gemma3/model", "{\"size\": {\"height\": 896, \"width\": 896}}", "image_size"},
        {VISION_GOLDENS "/gemma4_small/model", "{\"patch_size\": 2, \"max_soft_tokens\": 100}", "must be 70, 140"},
    };
    for (size_t i = 0; i < OW_COUNT(cases); i++) {
        OW_SCOPED(ow_vision_close) ow_vision vision = {0};
        test_copy_folder(cases[i][0], test_path("edited"));
        test_write("edited/processor_config.json", "{}");
        test_write("edited/preprocessor_config.json", cases[i][1]);
        assert_refused(open_vision(test_path("edited"), 0, &vision), cases[i][2]);
    }
}

// A prompt that goes on in a cache, and two answers to it, of which one has no rows in this pack.
static void an_image_becomes_a_subsegment_between_its_neighbours(void **state) {
    (void)state;
    const ow_segment segments[] = {
        {0, 4, 10, 7, 0, -1, .causal = true}, {4, 0, 30, 2, 7, 0, .causal = true}, {4, 3, 40, 3, 7, 0, .causal = true}};
    const float is_text[] = {1, 0, 0, 1, 0, 0, 1};
    const ow_segment wanted[] = {
        {0, 1, 10, 4, 0, -1, .causal = true}, {1, 2, 14, 2, 4, 0}, {3, 1, 16, 1, 6, 1, .causal = true},
        {4, 0, 30, 2, 7, 2, .causal = true},  {4, 2, 40, 2, 7, 2}, {6, 1, 42, 1, 9, 4, .causal = true}};
    ow_segment parts[OW_COUNT(segments) + OW_COUNT(is_text)];
    ow_pack pack = {OW_COUNT(is_text), OW_COUNT(segments), .segments = segments};
    ow_cut_at_images(&pack, is_text, parts);
    assert_int_equal(pack.subsegment_count, OW_COUNT(wanted));
    for (size_t i = 0; i < OW_COUNT(wanted); i++) {
        assert_memory_equal(&parts[i], &wanted[i], offsetof(ow_segment, causal));
        assert_int_equal(parts[i].causal, wanted[i].causal);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_family_trains_as_peft_does_however_it_is_streamed),
        cmocka_unit_test(every_family_answers_as_transformers_does),
        cmocka_unit_test(tiles_and_the_other_back_ends_give_the_same),
        cmocka_unit_test(images_get_the_sizes_that_transformers_gives_them),
        cmocka_unit_test(images_that_a_model_cannot_take_are_refused),
        cmocka_unit_test(a_processor_of_another_model_is_refused),
        cmocka_unit_test(an_image_becomes_a_subsegment_between_its_neighbours),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
