// An import from start to end: whose file it is, which options hold together, and what the user is told.
#include "options/import.h"

#include "base/numbers.h"
#include "options/import/importer.h"
#include "options/table.h"

#include <string.h>

enum { LINE_BYTES = 100 };

static const char *trainer_name(const ow_importer *im) {
    static const char *const names[] = {[OW_TRL] = "TRL",
                                        [OW_AXOLOTL] = "axolotl",
                                        [OW_LLAMA_FACTORY] = "LLaMA-Factory",
                                        [OW_ONETRAINER] = "OneTrainer",
                                        [OW_MUSUBI] = "musubi-tuner"};
    return names[im->trainer];
}

// 0 for a file of our own.
static ow_trainer_kind trainer_of(json_t *keys) {
    if (json_object_get(keys, "base_model"))
        return OW_AXOLOTL;
    if (json_object_get(keys, "base_model_name") || json_object_get(keys, "training_method"))
        return OW_ONETRAINER;
    if (!json_object_get(keys, "model_name_or_path") && !json_object_get(keys, "dataset_name"))
        return 0;
    const char *key;
    json_t *value;
    json_object_foreach(keys, key, value) {
        if (ow_matches("stage|finetuning_type|template|cutoff_len|dataset", key))
            return OW_LLAMA_FACTORY;
    }
    return OW_TRL;
}

// axolotl has TRL's keys for GRPO in a mapping, and a key from YAML's << has no line of its own.
static void flatten(ow_importer *im) {
    json_auto_t *inner = json_incref(json_object_get(im->keys, "trl"));
    const json_t *line = json_object_get(im->lines, json_is_object(inner) ? "trl" : "<<");
    if (json_is_object(inner)) {
        json_object_del(im->keys, "trl");
        json_object_update(im->keys, inner);
    }
    const char *key;
    json_t *value;
    json_object_foreach(im->keys, key, value) {
        if (!json_object_get(im->lines, key))
            json_object_set_nocheck(im->lines, key, (json_t *)line);
    }
}

static size_t read_toml(ow_importer *im, const char *text, size_t size) {
    json_object_clear(im->lines); // of the attempt to read it as YAML
    im->keys = json_object();
    return ow_read_toml(im, text, size);
}

static void import_keys(ow_importer *im) {
    json_object_del(im->keys, ""); // which stands for a key that a trainer lacks
    if (im->trainer == OW_MUSUBI) {
        ow_import_musubi(im);
    } else if (im->trainer == OW_ONETRAINER) {
        ow_import_onetrainer(im);
    } else {
        flatten(im);
        ow_import_training(im);
        ow_import_data(im);
        ow_import_other_keys(im);
    }
}

static const char *part_of(const json_t *list, size_t index, size_t part) {
    return json_string_value(json_array_get(json_array_get(list, index), part));
}

static size_t line_of(const ow_importer *im, const char *key) {
    return key ? (size_t)json_integer_value(json_object_get(im->lines, key)) : 0;
}

// Leaves the options that are valid, that no flag replaces, and that the others leave a use for: another trainer's file
// often has keys that its own settings make idle.
static ow_status sift(ow_importer *im, ow_error *error) {
    OW_SCOPED(ow_options_free_at) ow_options *merged = ow_options_copy(im->given);
    if (!merged)
        return ow_out_of_memory(error);
    for (int pass = 0; pass < 2; pass++)
        for (size_t i = 0; i < json_array_size(im->options); i++) {
            const char *name = part_of(im->options, i, 0), *key = part_of(im->options, i, 2);
            bool stays = false;
            if (pass == 1) {
                stays = !ow_option_obstacle(merged, name);
                if (!stays)
                    ow_has_no_effect(im, key);
            } else if (ow_is_replaced_by_flag(im->given, name)) {
                stays = ow_matches("method|objective", name); // they show what the file's rate was chosen for
            } else if (ow_option_given(merged, name) && !ow_option_find(name)->info.repeats) {
                ow_cannot(im, key, "", ow_import_text(im, "it comes to several --%s, and there can be one", name));
            } else if (!(stays = ow_options_add(merged, name, part_of(im->options, i, 1), error) == OW_OK)) {
                ow_cannot(im, key, "", error->message);
            }
            if (!stays)
                json_array_remove(im->options, i--);
        }
    return OW_OK;
}

// ---- Telling ----

static void tell_options(const ow_importer *im, const char *path, const ow_callbacks *report) {
    ow_note(report, "%s is a config of %s's, which gives these options:", path, trainer_name(im));
    for (size_t i = 0; i < json_array_size(im->options); i++) {
        const char *name = part_of(im->options, i, 0), *value = part_of(im->options, i, 1),
                   *key = part_of(im->options, i, 2);
        const int padding = 34 - (int)strlen(name) - (value ? (int)strlen(value) : 0);
        if (!ow_option_given(im->given, name))
            ow_note(report, "  --%s %.200s%*s  %s%s", name, value ? value : "", OW_MAX(padding, 0), "",
                    line_of(im, key) ? "from "
                    : *key           ? "by the default of "
                                     : "by its other keys",
                    key);
    }
    OW_SCOPED(ow_text_free) ow_text line = {0};
    for (size_t i = 0; i < json_array_size(im->unused); i++) {
        const bool is_last = i + 1 == json_array_size(im->unused);
        ow_text_addf(&line, "%s %.60s%s", i ? line.length ? "" : " " : "these have no effect here:",
                     json_string_value(json_array_get(im->unused, i)), is_last ? "" : ",");
        if (!line.failed && (is_last || line.length > LINE_BYTES)) {
            ow_note(report, "%s", line.data);
            ow_text_truncate(&line, 0);
        }
    }
    if (!ow_is_replaced_by_flag(im->given, "batch-tokens") && !ow_option_given(im->given, "batch-tokens"))
        ow_note(report, "the batch is that of one device; multiply it if the config was for several");
}

static void tell_remarks(const ow_importer *im, const json_t *remarks, const char *path, const char *verdict,
                         const ow_callbacks *report) {
    for (size_t i = 0; i < json_array_size(remarks); i++) {
        const char *key = part_of(remarks, i, 0);
        bool is_repeat = false;
        for (size_t k = 0; k < i; k++)
            is_repeat |= json_equal(json_array_get(remarks, i), json_array_get(remarks, k));
        if (!is_repeat && line_of(im, key))
            ow_warn(report, "%s:%zu: %.80s%s: %s", path, line_of(im, key), key, verdict, part_of(remarks, i, 1));
        else if (!is_repeat)
            ow_warn(report, "%s: the default of %.80s%s: %s", path, key, verdict, part_of(remarks, i, 1));
    }
}

// A caller of the library may see only this message, so it names them all too.
static ow_status refuse_problems(const ow_importer *im, const char *path, ow_error *error) {
    OW_SCOPED(ow_text_free) ow_text keys = {0};
    for (size_t i = 0; i < json_array_size(im->problems); i++)
        if (i == 0 || strcmp(part_of(im->problems, i, 0), part_of(im->problems, i - 1, 0)) != 0)
            ow_text_addf(&keys, "%s%.80s", i ? ", " : "", part_of(im->problems, i, 0));
    if (keys.failed)
        return ow_out_of_memory(error);
    return ow_refuse(error,
                     "%.200s: oneway cannot honour %.600s; remove those keys, give the flags that take their place, or "
                     "go on without them with --skip-unsupported",
                     path, keys.data);
}

static void close_importer(ow_importer *im) {
    json_t *const all[] = {im->keys, im->lines, im->taken, im->options, im->differences, im->problems, im->unused};
    for (size_t i = 0; i < OW_COUNT(all); i++)
        json_decref(all[i]);
    ow_arena_free(&im->strings);
}

ow_status ow_import_config(const ow_options *given, const char *text, size_t size, const ow_callbacks *report,
                           ow_option_file *file, bool *found, ow_error *error) {
    const uint64_t failures = ow_failed_allocations();
    const char *path = given->config;
    OW_SCOPED(close_importer)
    ow_importer im = {.given = given,
                      .lines = json_object(),
                      .taken = json_object(),
                      .options = json_array(),
                      .differences = json_array(),
                      .problems = json_array(),
                      .unused = json_array()};
    *file = (ow_option_file){path};
    im.keys = size <= OW_LARGEST_IMPORT ? ow_yaml_tree(text, size, im.lines) : NULL;
    im.trainer = !im.keys && size <= OW_LARGEST_IMPORT && ow_has_toml_line(text, size, "[[datasets]]")
                     ? OW_MUSUBI
                     : trainer_of(im.keys);
    *found = im.trainer != 0;
    if (!*found)
        return ow_check_allocations(failures, error);
    const size_t broken = im.trainer == OW_MUSUBI ? read_toml(&im, text, size) : 0;
    if (!broken)
        import_keys(&im);
    OW_TRY(ow_check_allocations(failures, error));
    if (broken)
        return ow_refuse(
            error,
            "%s:%zu: broken TOML; write each key once, as `name = value`, with text in one pair of quotes: "
            "single ones around a Windows path",
            path, broken);
    OW_TRY(sift(&im, error));
    OW_TRY(ow_check_allocations(failures, error));
    tell_options(&im, path, report);
    tell_remarks(&im, im.differences, path, "", report);
    tell_remarks(&im, im.problems, path, given->skip_unsupported ? " is skipped" : " cannot be honoured", report);
    if (json_array_size(im.problems) > 0 && !given->skip_unsupported)
        return refuse_problems(&im, path, error);
    for (size_t i = 0; i < json_array_size(im.options); i++) {
        const ow_option_entry entry = {ow_option_find(part_of(im.options, i, 0))->info.name, part_of(im.options, i, 1),
                                       line_of(&im, part_of(im.options, i, 2))};
        OW_TRY(ow_option_file_add(file, entry, error));
    }
    return OW_OK;
}
