#include "train/options/file.h"

#include "base/file.h"
#include "base/report.h"
#include "base/text.h"
#include "train/options/table.h"

#include <string.h>
#include <yaml.h>

static int gather(void *text, unsigned char *bytes, size_t length) {
    ow_text_append(text, (const char *)bytes, length);
    return 1;
}

// Like libyaml's own, these return a node, or 0 if memory ran out.
static int add_text(yaml_document_t *document, const char *text, bool quoted) {
    return yaml_document_add_scalar(document, NULL, (const yaml_char_t *)text, -1,
                                    quoted ? YAML_SINGLE_QUOTED_SCALAR_STYLE : YAML_PLAIN_SCALAR_STYLE);
}

static int add_value(yaml_document_t *document, const json_t *value, bool quoted) {
    if (!json_is_array(value))
        return add_text(document, json_is_true(value) ? "true" : json_string_value(value), quoted);
    const int list = yaml_document_add_sequence(document, NULL, YAML_BLOCK_SEQUENCE_STYLE);
    for (size_t i = 0; list && i < json_array_size(value); i++) {
        const int item = add_value(document, json_array_get(value, i), quoted);
        if (!item || !yaml_document_append_sequence_item(document, list, item))
            return 0;
    }
    return list;
}

static bool add_pair(yaml_document_t *document, int mapping, const char *name, int value) {
    const int key = add_text(document, name, false);
    return key && value && yaml_document_append_mapping_pair(document, mapping, key, value);
}

static bool is_writable(const json_t *value) {
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!is_writable(json_array_get(value, i)))
            return false;
    return !json_is_string(value) || ow_is_text(json_string_value(value));
}

static bool fill(yaml_document_t *document, json_t *options, const ow_callbacks *report) {
    const int mapping = yaml_document_add_mapping(document, NULL, YAML_BLOCK_MAPPING_STYLE);
    bool whole = mapping && add_pair(document, mapping, "version", add_text(document, "1", false));
    for (void *at = json_object_iter(options); whole && at; at = json_object_iter_next(options, at)) {
        const char *name = json_object_iter_key(at);
        const json_t *value = json_object_iter_value(at);
        const ow_option *option = ow_option_find(name);
        const bool quoted = option && (option->kind == OW_OPTION_TEXT || option->kind == OW_OPTION_LIST);
        if (is_writable(value))
            whole = add_pair(document, mapping, name, add_value(document, value, quoted));
        else
            ow_warn(report, "--%s is not UTF-8, so " OW_RUN_FILE " lacks it; give it again beside --config", name);
    }
    return whole;
}

// Frees the document.
static bool emit(yaml_document_t *document, ow_text *text) {
    yaml_emitter_t emitter;
    if (!yaml_emitter_initialize(&emitter)) {
        yaml_document_delete(document);
        return false;
    }
    yaml_emitter_set_output(&emitter, gather, text);
    yaml_emitter_set_unicode(&emitter, 1);
    yaml_emitter_set_width(&emitter, -1);
    const bool whole = yaml_emitter_dump(&emitter, document) && yaml_emitter_close(&emitter);
    yaml_emitter_delete(&emitter);
    return whole && !text->failed;
}

ow_status ow_option_file_write(const char *path, json_t *options, const ow_callbacks *report, ow_error *error) {
    yaml_document_t document;
    if (!yaml_document_initialize(&document, NULL, NULL, NULL, 1, 1))
        return ow_out_of_memory(error);
    if (!fill(&document, options, report)) {
        yaml_document_delete(&document);
        return ow_out_of_memory(error);
    }
    ow_text text = {0};
    ow_text_add(&text,
                "# To repeat this run of oneway " OW_VERSION ": oneway train --config " OW_RUN_FILE " --output DIR\n");
    const ow_status status =
        emit(&document, &text) ? ow_write_whole_file(path, text.data, text.length, error) : ow_out_of_memory(error);
    ow_text_free(&text);
    return status;
}
