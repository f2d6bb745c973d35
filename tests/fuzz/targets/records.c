// The first file is data, in the format that its name gives it; or all are, as a folder. Words in the preface set
// options. With "workbook" the files are the parts of one; with "formats" the first is --prompt-format.
#include "fuzz/fuzz.h"

#include "base/numbers.h"
#include "data/dataset.h"
#include "data/images/record_images.h"
#include "format/json_in_text.h"
#include "support/zip.h"

#include <string.h>

enum { VOCABULARY = 300, MAX_LENGTH = 256 };

static const char chat_template[] =
    "{{ tools | tojson if tools }}{% for m in messages %}<|s|>{{ m.role }}\n"
    "{% if m.reasoning_content and loop.last %}<think>{{ m.reasoning_content }}</think>{% endif %}"
    "{{ messages[0].content if loop.last and m.role == 'user' and messages[0].role == 'system' }}"
    "{% for p in m.content if m.content is not string %}{{ p.text or '~' }}{% endfor %}"
    "{{ m.content | trim if m.role != 'system' and m.content is string }}{% for c in m.tool_calls or [] %}{{ "
    "c.function | tojson }}{% endfor "
    "%}<|e|>\n"
    "{% endfor %}{{ '<|s|>assistant\n' if add_generation_prompt }}";

// A token for each byte, and one merge.
static const char *model_folder(void) {
    static const char *folder;
    if (folder)
        return folder;
    ow_text json = {0};
    ow_text_add(&json, "{\"decoder\":{\"type\":\"ByteFallback\"},\"model\":{\"byte_fallback\":true,\"vocab\":{");
    for (int byte = 0; byte < 256; byte++)
        ow_text_addf(&json, "\"<0x%02X>\":%d,", byte, byte);
    ow_text_add(&json, "\"\\n\":256,\"a\":257,\"\\na\":258},\"merges\":[[\"\\n\",\"a\"]]}}");
    test_write("model/tokenizer.json", json.data);
    ow_text_free(&json);
    test_write("model/tokenizer_config.json", "{\"eos_token\":\"<|e|>\",\"additional_special_tokens\":[\"<|s|>\"]}");
    test_write("model/chat_template.jinja", chat_template);
    return folder = test_path("model");
}

static bool says(const fuzz_file *preface, const char *word) {
    return memmem(preface->data, preface->size, word, strlen(word)) != NULL;
}

// Each image has two tokens, which are its mark's.
static ow_status spell(void *context, int32_t width, int32_t height, ow_image_spelling *spelling, ow_text *text,
                       ow_error *error) {
    (void)context, (void)error;
    *spelling = (ow_image_spelling){"~", '~', 2, 1, width, height};
    if (text)
        ow_text_add(text, "~~");
    return OW_OK;
}

static void check_record(ow_dataset *dataset, int32_t record) {
    int32_t ids[MAX_LENGTH], labels[MAX_LENGTH], targets = 0;
    const ow_record_size size = ow_dataset_size_of(dataset, record);
    assert_in_range(size.length, 2, MAX_LENGTH);
    assert_ok(ow_dataset_read(dataset, record, ids, labels, &test_error));
    assert_int_equal(labels[0], OW_NO_TARGET);
    for (int32_t i = 0; i < size.length; i++) {
        assert_in_range(ow_is_image_id(ids[i]) ? 0 : ids[i], 0, VOCABULARY - 1);
        if (ow_is_image_id(ids[i]) && (ids[i] - OW_FIRST_IMAGE_ID) % 2 == 0)
            assert_true(i + 1 < size.length && ids[i + 1] == ids[i] + 1);
        assert_true(labels[i] == OW_NO_TARGET || (labels[i] >= 0 && labels[i] < VOCABULARY));
        targets += labels[i] != OW_NO_TARGET;
    }
    assert_true(targets > 0);
    assert_int_equal(targets, size.targets);
    ow_text place = {0};
    ow_dataset_describe(dataset, record, &place);
    assert_true(place.length > 0);
    ow_text_free(&place);
}

static const char *write_workbook(const fuzz_bundle *bundle) {
    test_zip zip = {0};
    for (const fuzz_file *file = bundle->files; file < bundle->files + bundle->count; file++)
        test_zip_add(&zip, file->name, file->data, file->size);
    OW_SCOPED(ow_text_free) ow_text bytes = test_zip_end(&zip);
    return fuzz_write("book.xlsx", bytes.data, bytes.length);
}

void fuzz_records(const fuzz_bundle *bundle) {
    const fuzz_file *file = bundle->files, *preface = &bundle->preface;
    if (bundle->count == 0)
        return;
    json_auto_t *found = NULL; // as if a model had written it
    assert_ok(ow_find_json((ow_slice){file->data, file->size}, &found, &test_error));
    assert_true(!found || json_is_object(found) || json_is_array(found));
    OW_SCOPED(ow_text_free) ow_text format = {0};
    if (says(preface, "formats") && bundle->count > 1) {
        ow_text_append(&format, file->data, file->size);
        file++;
    }
    const bool is_folder = says(preface, "folder");
    if (is_folder)
        fuzz_write_bundle(bundle);
    OW_SCOPED(ow_record_images_free) ow_record_images images = {spell, NULL, fuzz_folder(), .token_id = '~'};
    const ow_dataset_options options = {.path = is_folder ? fuzz_folder()
                                                : says(preface, "workbook")
                                                    ? write_workbook(bundle)
                                                    : fuzz_write(file->name, file->data, file->size),
                                        .model_folder = model_folder(),
                                        .system = says(preface, "system") ? "Be brief." : NULL,
                                        .encoding = says(preface, "wide")     ? "UTF-16"
                                                    : says(preface, "cp1252") ? "cp1252"
                                                                              : NULL,
                                        .columns = says(preface, "columns") ? "prompt=a,completion=b"
                                                   : says(preface, "paths") ? "prompt=a.0,completion=a.-1.b"
                                                                            : NULL,
                                        .prompt_format = format.data,
                                        .scratch = fuzz_folder(),
                                        .raw = says(preface, "raw"),
                                        .train_on_all = says(preface, "all"),
                                        .max_length = says(preface, "short") ? 16 : MAX_LENGTH,
                                        .vocabulary = VOCABULARY,
                                        .eos = -1,
                                        .threads = 1,
                                        .memory = says(preface, "cap") ? 32 * OW_MIB : 0,
                                        .use = says(preface, "pairs")  ? OW_PAIRS
                                               : says(preface, "grpo") ? OW_PROMPTS
                                                                       : OW_EXAMPLES,
                                        .is_test_set = says(preface, "grpo") && says(preface, "test"),
                                        .images = says(preface, "sees") ? &images : NULL};
    ow_dataset *dataset;
    if (!fuzz_accepted(ow_dataset_open(&options, &(ow_callbacks){0}, &dataset, &test_error)))
        return;
    assert_true(ow_dataset_count(dataset) > 0);
    for (int32_t record = 0; options.use == OW_EXAMPLES && record < ow_dataset_count(dataset); record++)
        check_record(dataset, record);
    ow_dataset_close(dataset);
}
