#include "options/sources.h"

#include "data/reader/inputs.h"
#include "format/folder.h"
#include "format/json.h"
#include "options/table.h"

#include <stdio.h>

// A checkpoint has them as one JSON object.
static ow_status add_template_arguments(ow_option_file *file, const char *text, ow_error *error) {
    json_auto_t *arguments = json_loads(text, 0, NULL);
    const char *name;
    json_t *value;
    json_object_foreach(arguments, name, value) {
        OW_SCOPED(ow_text_free) ow_text pair = {0};
        ow_text_addf(&pair, "%s=", name);
        ow_json_append(&pair, value, JSON_ENCODE_ANY);
        OW_TRY(pair.failed ? ow_out_of_memory(error)
                           : ow_option_file_add(file, (ow_option_entry){"template-arg", pair.data}, error));
    }
    return arguments ? OW_OK : ow_out_of_memory(error);
}

static ow_status add_described(ow_option_file *file, const json_t *description, ow_error *error) {
    for (const ow_option *option = ow_option_table; option < ow_option_table + ow_option_count; option++) {
        const char *name = option->info.name;
        const char *value = json_string_value(json_object_get(json_object_get(description, "options"), name));
        if (!value || !*value)
            continue;
        OW_TRY(option->info.repeats
                   ? add_template_arguments(file, value, error)
                   : ow_option_file_add(file, (ow_option_entry){name, option->info.value ? value : NULL}, error));
    }
    ow_label steps;
    snprintf(steps.text, sizeof steps.text, "%lld",
             (long long)json_integer_value(json_object_get(description, "steps")));
    return ow_option_file_add(file, (ow_option_entry){"steps", steps.text}, error);
}

static ow_status read_as_stored(const char *output, ow_description_reader *read, const ow_callbacks *report,
                                ow_option_file *file, ow_error *error) {
    *file = (ow_option_file){0};
    if (ow_folder_has(output, OW_RUN_MANIFEST) && ow_folder_has(output, OW_RUN_FILE)) {
        const ow_status status = ow_run_file_read(output, file, error);
        if (status != OW_REFUSED)
            return status;
        ow_warn(report, "the run's own options cannot be read: %s", error->message);
        ow_option_file_free(file);
    }
    *file = (ow_option_file){"the checkpoint"};
    json_auto_t *description = NULL;
    OW_TRY(read(output, &description, error));
    return description ? add_described(file, description, error) : OW_OK;
}

// Every run on images stores a resolution, and since 0.1.0 its timesteps.
static ow_status migrate(ow_option_file *file, ow_error *error) {
    if (!ow_option_file_value(file, "resolution") || ow_option_file_value(file, "timesteps"))
        return OW_OK;
    for (const ow_option *option = ow_option_table; option < ow_option_table + ow_option_count; option++)
        if (option->in_first_image_runs && !ow_option_file_value(file, option->info.name))
            OW_TRY(ow_option_file_add(file, (ow_option_entry){option->info.name, option->in_first_image_runs}, error));
    return OW_OK;
}

ow_status ow_read_stored_options(const char *output, ow_description_reader *read, const ow_callbacks *report,
                                 ow_option_file *file, ow_error *error) {
    OW_TRY(read_as_stored(output, read, report, file, error));
    return migrate(file, error);
}
