// The forms in which records name their images, as `inspect` reads them with the tiny Idefics3.
#include "support/test.h"

#include "base/base64.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "os/posix_or_windows.h"
#include "support/folders.h"
#include "support/tiny_model.h"

#include <stdlib.h>
#include <string.h>

#define GOLDENS SOURCE_FOLDER "/tests/vision/goldens"
#define IDEFICS3 GOLDENS "/idefics3/model"
#define QUESTION "what is in this picture?"
#define ANSWER "{'role': 'assistant', 'content': 'a dog.'}"
#define ASKING(content) "'messages': [{'role': 'user', 'content': " content "}, " ANSWER "]"
#define AFTER(part) ASKING("[" part ", {'type': 'text', 'text': '" QUESTION "'}]")

enum { TIE_TOKENS = 20, WIDE_TOKENS = 12, VIEW_TOKENS = 4 };

static const char *model = IDEFICS3;
static test_listener heard;
static json_t *expected;
static ow_text tie_in_base64;

static int set_up(void **state) {
    (void)state;
    static const char *const images[] = {"tie.png", "twin.png", "wide.png", "small.png"};
    for (size_t i = 0; i < OW_COUNT(images); i++) {
        OW_SCOPED(ow_free_at) char *path = ow_format(GOLDENS "/%s", images[i]), *bytes = NULL;
        size_t size;
        assert_ok(ow_read_whole_file(path, OW_MIB, &bytes, &size, &test_error));
        test_write_bytes(images[i], bytes, size);
        if (i == 0)
            ow_add_base64(&tie_in_base64, bytes, size);
    }
    test_listen(&heard);
    return ow_json_read_object(GOLDENS "/idefics3/expected.json", &expected, &test_error);
}

static int tear_down(void **state) {
    (void)state;
    test_listener_free(&heard);
    json_decref(expected);
    ow_text_free(&tie_in_base64);
    return 0;
}

static ow_status inspect_path(const char *data, const char *words) {
    ow_options *options = ow_options_new(OW_INSPECT);
    test_listener_free(&heard);
    test_listen(&heard);
    assert_ok(ow_options_set(options, "model", model, &test_error));
    assert_ok(ow_options_set(options, "data", data, &test_error));
    test_set_options(options, words);
    const ow_status status = ow_run(options, &heard.callbacks, &test_error);
    ow_options_free(options);
    return status;
}

// Single quotes stand for double ones, and @ for tie.png in Base64.
static ow_status inspect(const char *records, const char *words) {
    OW_SCOPED(ow_text_free) ow_text text = {0};
    for (const char *at = records; *at; at++)
        ow_text_append(&text,
                       *at == '@'    ? tie_in_base64.data
                       : *at == '\'' ? "\""
                                     : at,
                       *at == '@' ? tie_in_base64.length : 1);
    return inspect_path(test_write("data.jsonl", text.data), words);
}

// Of what `inspect --json` printed.
static json_t *record_at(size_t index) {
    const char *line = heard.output.data;
    for (; index > 0; index--)
        line = strchr(line, '\n') + 1;
    json_t *record = json_loads(line, JSON_DISABLE_EOF_CHECK, NULL);
    assert_non_null(record);
    return record;
}

static void assert_golden(size_t index, size_t golden, const char *form) {
    json_auto_t *record = record_at(index);
    if (!json_equal(json_object_get(record, "input_ids"), json_array_get(json_object_get(expected, "ids"), golden)))
        fail_msg("%s gives %s", form, heard.output.data);
}

static size_t count_of(const json_t *list, json_int_t wanted) {
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(list); i++)
        count += json_integer_value(json_array_get(list, i)) == wanted;
    return count;
}

static size_t image_tokens_in(const json_t *record, const char *key) {
    json_auto_t *config = json_load_file(GOLDENS "/idefics3/model/config.json", 0, NULL);
    return count_of(json_object_get(record, key), json_integer_value(json_object_get(config, "image_token_id")));
}

static void every_form_gives_the_ids_of_transformers(void **state) {
    (void)state;
    static const char *const forms[] = {
        "{'images': ['tie.png'], " AFTER("{'type': 'image'}") "}",
        "{'image': 'tie.png', " AFTER("{'type': 'image', 'text': null, 'image': null}") "}",
        "{'images': ['tie.png'], " ASKING("'" QUESTION "'") "}",
        "{'images': '[\\'tie.png\\']', 'prompt': '" QUESTION "', 'completion': 'a dog.'}",
        "{'file_name': 'tie.png', 'question': '" QUESTION "', 'answer': 'a dog.'}",
        "{'image': ' tie.png ', " ASKING("'" QUESTION "'") "}",
        "{'images': ['.\\\\tie.png'], " ASKING("'<image>" QUESTION "'") "}",
        "{'images': [{'path': 'gone.png', 'bytes': '@'}], " AFTER("{'type': 'image'}") "}",
        "{'image': 'tie.png', 'conversations': [{'from': 'human', 'value': '<image>" QUESTION
        "'}, {'from': 'gpt', 'value': 'a dog.'}]}",
        "{" AFTER("{'type': 'image', 'image': 'file://tie.png'}") "}",
        "{" AFTER("{'type': 'image', 'path': 'tie.png'}") "}",
        "{" AFTER("{'type': 'image_url', 'image_url': {'url': 'data:image/png;base64,@', 'detail': 'low'}}") "}",
        "{" AFTER("{'type': 'image', 'source': {'type': 'base64', 'data': '@'}}") "}",
        "{" ASKING("'" QUESTION "', 'images': ['@']") "}",
    };
    for (size_t i = 0; i < OW_COUNT(forms); i++) {
        assert_ok(inspect(forms[i], "json"));
        assert_golden(0, 0, forms[i]);
    }
    assert_ok(inspect(
        "{'images': ['wide.png', 'small.png'], 'prompt': 'is <image> like <image>?', 'completion': 'not at all.'}",
        "json"));
    assert_golden(0, 1, "two marks");
    assert_contains(heard.output.data, "\"images\":[{\"width\":61,\"height\":34,\"tokens\":12},{\"width\":7,");
}

static void bytes_in_parquet_are_images_or_text(void **state) {
    (void)state;
    const ow_status status = inspect_path(SOURCE_FOLDER "/tests/vision/images.parquet", "json");
    if (status == OW_REFUSED && strstr(test_error.message, "needs DuckDB's") &&
        OW_POSIX_OR_WINDOWS(!getenv("CI"), true))
        skip(); // a machine without a network could not install it, and the build for Windows does not
    assert_ok(status);
    assert_golden(0, 0, "Parquet");
    assert_golden(1, 2, "Parquet without an image");
    assert_ok(inspect_path(SOURCE_FOLDER "/tests/vision/unmarked.parquet", ""));
    assert_contains(heard.output.data, " or not?");
}

static void a_folder_of_captions_is_read(void **state) {
    (void)state;
    test_write("captioned/a.txt", "a dog.\n");
    test_copy_file(test_path("tie.png"), test_path("captioned/a.png"));
    assert_ok(inspect_path(test_path("captioned"), "prompt-format=say"));
    assert_contains(heard.output.data, "a.png: 26 x 18, seen as 5 views of 8 x 8, 20 tokens");
    assert_contains(heard.output.data,
                    "[4 image tokens]<fake_token_around_image>say<end><turn>assistant\n⟦a dog.<end>⟧");
    test_write("captioned/essay.txt", "this is no caption, so these are documents.");
    assert_ok(inspect_path(test_path("captioned"), "json"));
    assert_null(strstr(heard.output.data, "images"));
    test_write("captioned/b.txt", "a cat.\n");
    test_copy_file(test_path("twin.png"), test_path("captioned/b.jfif"));
    assert_ok(inspect_path(test_path("captioned"), ""));
    assert_contains(heard.output.data, "2 different images");
    assert_contains(heard.messages.data, "essay.txt");
    assert_ok(inspect_path(test_path("captioned"), "json data-format=text"));
    assert_null(strstr(heard.output.data, "images"));

    test_write("captioned/metadata.jsonl",
               "{\"file_name\": \"a.png\", \"prompt\": \"what?\", \"completion\": \"a dog.\"}");
    assert_refused(inspect_path(test_path("captioned"), ""),
                   "metadata.jsonl:1: \"completion\" is part of a conversation");
}

// The goldens' other families have marks of their own, so to them this one is text.
static void a_mark_without_an_image_is_named(void **state) {
    (void)state;
    static const char record[] = "{'img': 'tie.png', " ASKING("'<image>'") "}";
    model = GOLDENS "/qwen3_vl/model";
    assert_ok(inspect(record, ""));
    assert_contains(heard.messages.data, "1 record with <image> in a prompt but no image");
    assert_ok(inspect(record, "columns=images=img"));
    assert_null(strstr(heard.messages.data, "no image"));
    assert_ok(inspect(record, "columns=images="));
    assert_null(strstr(heard.messages.data, "no image"));
    model = IDEFICS3;
}

static void what_is_wrong_is_named_with_its_line(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"{'images': ['gone.png'], " ASKING("'a'") "}", "image 1: gone.png does not exist"},
        {"{'images': ['https://example.com/a.png'], " ASKING("'a'") "}", "is a web address"},
        {"{'images': ['data.jsonl'], " ASKING("'a'") "}", "image 1: "},
        {"{'images': ['data:image/png;base64,!'], " ASKING("'a'") "}", "not valid Base64"},
        {"{'images': [7], " ASKING("'a'") "}", "must be a path"},
        {"{'images': ['tie.png'], " ASKING("'<image><image>'") "}", "lists 1 image, but its messages have 2 places"},
        {"{'images': ['tie.png', 'twin.png'], " ASKING("'<image>'") "}",
         "lists 2 images, but its messages have 1 place"},
        {"{" AFTER("{'type': 'image'}") "}", "lists 0 images"},
        {"{" ASKING("'<image>'") "}", "the record has none"},
        {"{'images': ['tie.png'], 'text': 'a'}", "no conversation"},
        {"{'file_name': 'tie.png', 'text': 'a'}", "no conversation"},
        {"{'images': ['tie.png'], " AFTER("{'type': 'image', 'image': 'tie.png'}") "}", "name their own"},
        {"{'images': '[\\u0027tie.png\\u0027]', " ASKING("'a'") "}", "as Python prints it"},
        {"{'videos': ['a.mp4'], " ASKING("'a'") "}", "\"videos\""},
        {"{'messages': [{'role': 'user', 'content': 'a'}, {'role': 'assistant', 'content': 'b', 'images': "
         "['tie.png']}]}",
         "writes only text"},
    };
    for (size_t i = 0; i < OW_COUNT(cases); i++) {
        OW_SCOPED(ow_free_at) char *records = ow_format("{" ASKING("'a'") "}\n%s", cases[i][0]);
        assert_refused(inspect(records, "json"), cases[i][1]);
        assert_contains(test_error.message, "data.jsonl:2: ");
    }
    assert_refused(inspect("{'images': ['tie.png'], 'prompt': 'a', 'completion': 'b'}", "raw"),
                   "images need a chat template");
    assert_ok(inspect("{'images': ['gone.png'], " ASKING("'a'") "}", "columns=images="));
}

static void an_image_is_kept_whole_or_left_out(void **state) {
    (void)state;
    static const char record[] =
        "{'images': ['wide.png', 'tie.png'], 'messages': [{'role': 'user', 'content': '<image>'}, " ANSWER
        ", {'role': 'user', 'content': '<image>'}, " ANSWER "]}";
    assert_ok(inspect(record, "json"));
    json_auto_t *whole = record_at(0);
    const size_t length = json_array_size(json_object_get(whole, "input_ids"));
    size_t without = 0;
    for (size_t limit = length - 55; limit < length; limit += 3) {
        OW_SCOPED(ow_free_at) char *words = ow_format("json max-length=%zu", limit);
        assert_ok(inspect(record, words));
        json_auto_t *cut = record_at(0);
        const size_t kept = image_tokens_in(cut, "input_ids");
        assert_true(kept == WIDE_TOKENS || kept == WIDE_TOKENS + TIE_TOKENS);
        assert_true(json_array_size(json_object_get(cut, "input_ids")) <= limit);
        without += kept == WIDE_TOKENS;
    }
    assert_in_range(without, 10, 17);
}

static void images_are_never_targets_and_max_pixels_bounds_them(void **state) {
    (void)state;
    static const struct {
        const char *words;
        size_t tokens;
    } cases[] = {{"json train-on=all", TIE_TOKENS},
                 {"json max-pixels=320", TIE_TOKENS},
                 {"json max-pixels=319", VIEW_TOKENS},
                 {"json max-pixels=1", VIEW_TOKENS}};
    for (size_t i = 0; i < OW_COUNT(cases); i++) {
        assert_ok(inspect("{'images': ['tie.png'], " ASKING("'a'") "}", cases[i].words));
        json_auto_t *record = record_at(0);
        assert_int_equal(image_tokens_in(record, "input_ids"), cases[i].tokens);
        assert_int_equal(image_tokens_in(record, "labels"), 0);
        const json_t *labels = json_object_get(record, "labels");
        assert_int_equal(json_array_size(labels) - count_of(labels, -100),
                         i == 0 ? json_array_size(labels) - TIE_TOKENS - 1 : strlen("a dog.") + 1);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_form_gives_the_ids_of_transformers),
        cmocka_unit_test(bytes_in_parquet_are_images_or_text),
        cmocka_unit_test(a_folder_of_captions_is_read),
        cmocka_unit_test(a_mark_without_an_image_is_named),
        cmocka_unit_test(what_is_wrong_is_named_with_its_line),
        cmocka_unit_test(an_image_is_kept_whole_or_left_out),
        cmocka_unit_test(images_are_never_targets_and_max_pixels_bounds_them),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
