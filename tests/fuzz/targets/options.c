// The preface is a file for --config.
#include "fuzz/fuzz.h"

#include "base/numbers.h"
#include "options/import.h"

// A text that is taken must come back from run.yaml as it went in.
static void check_round_trip(const char *name, const char *value) {
    const char *path = fuzz_path(OW_RUN_FILE);
    json_t *options = json_pack("{so}", name, json_string_nocheck(value));
    assert_ok(ow_option_file_write(path, options, &test_error));
    json_decref(options);
    ow_option_file file;
    assert_ok(ow_option_file_read(path, OW_TRAIN, &file, &test_error));
    assert_int_equal(file.count, 1);
    assert_string_equal(file.entries[0].value, value);
    ow_option_file_free(&file);
}

static void check_entries(const ow_option_file *file, ow_command command) {
    ow_options *options = ow_options_new(command);
    assert_non_null(options);
    for (size_t i = 0; i < file->count; i++) {
        assert_true(file->entries[i].line > 0);
        fuzz_accepted(ow_options_add(options, file->entries[i].name, file->entries[i].value, &test_error));
    }
    fuzz_accepted(ow_options_check(options, &test_error));
    if (command == OW_TRAIN && options->system)
        check_round_trip("system", options->system);
    if (command == OW_TRAIN && options->output)
        check_round_trip("output", options->output);
    ow_options_free(options);
}

// Whatever another trainer's file holds, the options that it gives are valid.
static void check_import(const char *path, const fuzz_bundle *bundle) {
    ow_options *options = ow_options_new(OW_TRAIN);
    assert_ok(ow_options_set(options, "config", path, &test_error));
    assert_ok(ow_options_set(options, "skip-unsupported", NULL, &test_error));
    ow_option_file file;
    bool found;
    const ow_status status = ow_import_config(options, (const char *)bundle->preface.data, bundle->preface.size,
                                              &(ow_callbacks){0}, &file, &found, &test_error);
    if (status != OW_OK)
        assert_refused(status, "broken TOML");
    for (size_t i = 0; i < file.count; i++)
        assert_ok(ow_options_add(options, file.entries[i].name, file.entries[i].value, &test_error));
    ow_option_file_free(&file);
    ow_options_free(options);
}

void fuzz_options(const fuzz_bundle *bundle) {
    const char *path = fuzz_write("options.yaml", bundle->preface.data, bundle->preface.size);
    check_import(path, bundle);
    const ow_command commands[] = {OW_TRAIN, OW_GENERATE};
    for (size_t i = 0; i < OW_COUNT(commands); i++) {
        ow_option_file file;
        const ow_status status = ow_option_file_read(path, commands[i], &file, &test_error);
        if (status == OW_OK)
            check_entries(&file, commands[i]);
        else
            assert_refused(status, "options.yaml:");
        ow_option_file_free(&file);
    }
}
