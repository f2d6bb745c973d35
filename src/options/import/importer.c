#include "options/import/importer.h"

#include "base/decimal.h"
#include "options/table.h"
#include "os/path.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

bool ow_matches(const char *words, const char *word) {
    while (word && *words) {
        const size_t length = strcspn(words, "|"), stem = strcspn(words, "|*");
        if (strncmp(words, word, stem) == 0 && (stem < length || !word[stem]))
            return true;
        words += length + (words[length] == '|');
    }
    return false;
}

json_t *ow_take(ow_importer *im, const char *key) {
    json_object_set_nocheck(im->taken, key, json_true());
    return json_object_get(im->keys, key);
}

const char *ow_take_text(ow_importer *im, const char *key) {
    const json_t *value = ow_take(im, key);
    if (value && !json_is_string(value))
        ow_cannot(im, key, "", "it must be one value, not a list or a mapping");
    return json_string_value(value);
}

bool ow_is_on(const json_t *value) {
    if (json_is_string(value))
        return json_string_length(value) > 0 &&
               !ow_matches("false|False|FALSE|no|off|none|None", json_string_value(value));
    return json_array_size(value) + json_object_size(value) > 0;
}

bool ow_take_switch(ow_importer *im, const char *key) {
    return ow_is_on(ow_take(im, key));
}

double ow_number_in_text(const char *text) {
    double value;
    const char *rest = text ? ow_read_real(text, &value) : NULL;
    return rest && !*rest ? value : NAN;
}

double ow_take_number(ow_importer *im, const char *key, double absent) {
    const char *text = ow_take_text(im, key);
    const double value = ow_number_in_text(text);
    if (text && isnan(value))
        ow_cannot(im, key, "", "it must be a number");
    return isnan(value) ? absent : value;
}

const char *ow_import_text(ow_importer *im, const char *format, ...) {
    va_list arguments, again;
    va_start(arguments, format);
    va_copy(again, arguments);
    const size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    char *text = ow_arena_alloc(&im->strings, size, 1);
    if (text)
        vsnprintf(text, size, format, again);
    va_end(again);
    va_end(arguments);
    return text ? text : "";
}

const char *ow_joined(ow_importer *im, const json_t *value) {
    OW_SCOPED(ow_text_free) ow_text text = {0};
    for (size_t i = 0; i < (json_is_array(value) ? json_array_size(value) : 1); i++) {
        const char *item = json_string_value(json_is_array(value) ? json_array_get(value, i) : value);
        ow_text_add(&text, i ? "," : "");
        for (const char *at = item ? item : "?"; *at; at++)
            ow_text_append(&text, at, *at != ' ');
    }
    return ow_import_text(im, "%s", text.data ? text.data : "");
}

// A path from dataset_info.json, or a message that quotes part of a value, need not be UTF-8.
static json_t *text_of(const char *text) {
    return text ? json_string_nocheck(text) : json_null();
}

void ow_give(ow_importer *im, const char *key, const char *option, const char *value) {
    json_array_append_new(im->options, json_pack("[soo]", option, text_of(value), text_of(key)));
}

void ow_give_number(ow_importer *im, const char *key, const char *option, double value) {
    ow_give(im, key, option, ow_decimal(value, 15).text);
}

static void add_remark(ow_importer *im, json_t *list, const char *key, const char *unless, const char *text) {
    for (const ow_option *option = ow_option_table; option < ow_option_table + ow_option_count; option++)
        if (ow_matches(unless, option->info.name) && ow_option_given(im->given, option->info.name))
            return;
    json_array_append_new(list, json_pack("[oo]", text_of(key), text_of(text)));
}

void ow_differs(ow_importer *im, const char *key, const char *unless, const char *how) {
    add_remark(im, im->differences, key, unless, how);
}

void ow_cannot(ow_importer *im, const char *key, const char *unless, const char *why) {
    add_remark(im, im->problems, key, unless, why);
}

void ow_has_no_effect(ow_importer *im, const char *key) {
    if (json_object_get(im->lines, key)) // not a default
        json_array_append_new(im->unused, text_of(key));
}

void ow_mind_subfolders(ow_importer *im, const char *key, const char *folder) {
    char **names;
    size_t count;
    ow_error ignored;
    if (ow_folder_list(folder, &im->strings, &names, &count, &ignored) != OW_OK)
        return;
    for (size_t i = 0; i < count; i++) {
        const char *path = ow_import_text(im, "%s/%s", folder, names[i]);
        if (names[i][0] != '.' && ow_path_is_folder(path)) {
            ow_differs(im, key, "data",
                       ow_import_text(im, "images in sub-folders such as %s are trained on too", path));
            return;
        }
    }
}

void ow_import_each_left(ow_importer *im, void (*import)(ow_importer *im, const char *key, const json_t *value)) {
    const char *key;
    json_t *value;
    json_object_foreach(im->keys, key, value) {
        if (!json_object_get(im->taken, key) && json_object_get(im->lines, key))
            import(im, key, value);
    }
}
