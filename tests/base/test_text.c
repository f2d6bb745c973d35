#include "support/test.h"

#include <math.h>
#include <stdlib.h>

static void a_text_grows_and_keeps_every_byte(void **state) {
    (void)state;
    ow_text text = {0};
    ow_text_append(&text, NULL, 0);
    assert_string_equal(text.data, "");
    for (int i = 0; i < 1000; i++)
        ow_text_addf(&text, "%04d,", i);
    assert_int_equal(text.length, 5000);
    for (int i = 0; i < 1000; i++)
        assert_int_equal(strtol(text.data + 5 * i, NULL, 10), i);
    ow_text_truncate(&text, 2);
    ow_text_truncate(&text, 3);
    ow_text_append(&text, "a\0b", 3);
    assert_int_equal(text.length, 5);
    assert_memory_equal(text.data, "00a\0b", 6);
    assert_false(text.failed);
    ow_text_free(&text);
    assert_null(text.data);
}

static void a_failed_text_stays_as_it_was(void **state) {
    (void)state;
    ow_text text = {0};
    ow_text_add(&text, "kept");
    ow_text_append(&text, "", SIZE_MAX - 2);
    ow_text_add(&text, "lost");
    ow_text_addf(&text, "%d", 1);
    assert_true(text.failed);
    assert_string_equal(text.data, "kept");
    ow_text_free(&text);
}

static void beginnings_and_ends(void **state) {
    (void)state;
    assert_true(ow_starts_with("model.bin", "model") && ow_starts_with("a", "a") && ow_starts_with("", ""));
    assert_false(ow_starts_with("mod", "model") || ow_starts_with("a model", "model"));
    assert_true(ow_ends_with("model.bin", ".bin") && ow_ends_with("a", "a") && ow_ends_with("a", ""));
    assert_false(ow_ends_with("bin", ".bin") || ow_ends_with("a.bin.old", ".bin"));
}

static void sizes_read_as_people_write_them(void **state) {
    (void)state;
    assert_string_equal(ow_size_label(0).text, "0 B");
    assert_string_equal(ow_size_label(1023).text, "1023 B");
    assert_string_equal(ow_size_label(1024).text, "1.0 KiB");
    assert_string_equal(ow_size_label(512 << 20).text, "512 MiB");
    assert_string_equal(ow_size_label(3ULL << 29).text, "1.5 GiB");
    assert_string_equal(ow_size_label(UINT64_MAX).text, "16777216 TiB");
}

static void durations_read_as_people_write_them(void **state) {
    (void)state;
    assert_string_equal(ow_duration_label(0.26).text, "0.3 s");
    assert_string_equal(ow_duration_label(42.4).text, "42 s");
    assert_string_equal(ow_duration_label(59.6).text, "1 min 0 s");
    assert_string_equal(ow_duration_label(200).text, "3 min 20 s");
    assert_string_equal(ow_duration_label(47 * 3600 + 120).text, "47 h 2 min");
    assert_string_equal(ow_duration_label(50 * 3600).text, "2 days 2 h");
    assert_string_equal(ow_duration_label(INFINITY).text, "23148 days 3 h");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_text_grows_and_keeps_every_byte),
        cmocka_unit_test(a_failed_text_stays_as_it_was),
        cmocka_unit_test(beginnings_and_ends),
        cmocka_unit_test(sizes_read_as_people_write_them),
        cmocka_unit_test(durations_read_as_people_write_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
