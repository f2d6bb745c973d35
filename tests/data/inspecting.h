// A tiny tokenizer, and data read with it as inspect shows it.
#pragma once

#include "support/test.h"

#include "task/text/inspect.h"

#include <string.h>

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

static test_listener heard;
static ow_dataset_options options;

// A token for each ASCII character and for a few others, one for " r", and a BOS that the tokenizer adds.
static inline int set_up(void **state) {
    (void)state;
    ow_text text = {0};
    ow_text_add(&text, "{\"model\": {\"type\": \"BPE\", \"merges\": [[\" \", \"r\"]], \"vocab\": {");
    for (int code = 1; code < 128; code++)
        ow_text_addf(&text, "\"\\u%04x\": %d, ", code, code);
    ow_text_add(&text,
                "\"é\": 130, \"ö\": 131, \"ß\": 132, \"’\": 133, \"<think>\": 134, "
                "\" r\": 0, \"<s>\": 128, \"</s>\": 129}}, \"decoder\": {\"type\": \"Fuse\"}, \"added_tokens\": ["
                "{\"id\": 134, \"content\": \"<think>\", \"special\": false},"
                "{\"id\": 128, \"content\": \"<s>\", \"special\": true},"
                "{\"id\": 129, \"content\": \"</s>\", \"special\": true}],"
                "\"post_processor\": {\"type\": \"TemplateProcessing\", \"single\": [{\"SpecialToken\": {\"id\": "
                "\"<s>\"}}, {\"Sequence\": {\"id\": \"A\"}}], \"special_tokens\": {\"<s>\": {\"ids\": [128]}}}}");
    test_write("model/tokenizer.json", text.data);
    test_write("model/tokenizer_config.json",
               "{\"bos_token\": \"<s>\", \"eos_token\": \"</s>\", \"pad_token\": \"</s>\"}");
    ow_text_free(&text);
    options = (ow_dataset_options){.model_folder = test_path("model"),
                                   .scratch = test_path("model"),
                                   .max_length = 300,
                                   .vocabulary = 135,
                                   .threads = 3};
    return 0;
}

static inline int tear_down(void **state) {
    (void)state;
    test_listener_free(&heard);
    return 0;
}

static inline ow_status open_path(const char *path, ow_dataset **dataset) {
    test_listener_free(&heard);
    test_listen(&heard);
    options.path = path;
    return ow_dataset_open(&options, &heard.callbacks, dataset, &test_error);
}

static inline ow_status inspect_path(const char *path, bool json) {
    ow_dataset *dataset;
    OW_TRY(open_path(path, &dataset));
    ow_status status = ow_inspect_dataset(dataset, NULL, options.model_folder, json, &heard.callbacks, &test_error);
    ow_dataset_close(dataset);
    return status;
}

static inline const char *shown_file(const char *name, const char *data) {
    assert_ok(inspect_path(test_write(name, data), false));
    return heard.output.data;
}

static inline void use_template(const char *source) {
    options.chat_template = test_write("chat.jinja", source);
}
