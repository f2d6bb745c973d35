#include "train/export/companions.h"

#include "base/numbers.h"
#include "format/folder.h"

static const char *const template_files[] = {OW_ADAPTER_TEMPLATE, "chat_template.json"};
static const char *const other_files[] = {"tokenizer.json",
                                          "tokenizer_config.json",
                                          "tokenizer.model",
                                          "special_tokens_map.json",
                                          "added_tokens.json",
                                          "vocab.json",
                                          "merges.txt",
                                          "preprocessor_config.json",
                                          "processor_config.json",
                                          "video_preprocessor_config.json",
                                          OW_GENERATION_CONFIG,
                                          OW_MODEL_CONFIG};

const char *ow_replacing_template(const ow_session *session) {
    const ow_options *options = session->options;
    return options->chat_template || options->raw ? options->chat_template : session->adapter.chat_template;
}

static ow_status add_present(const char *folder, const char *const *files, size_t count, ow_names *names,
                             ow_error *error) {
    for (size_t i = 0; i < count; i++)
        if (ow_folder_has(folder, files[i]) && !ow_names_add(names, files[i]))
            return ow_out_of_memory(error);
    return OW_OK;
}

static ow_status add_named_templates(const char *folder, ow_names *names, ow_error *error) {
    const char *named = ow_arena_format(&names->arena, "%s/" OW_NAMED_TEMPLATES, folder);
    char **files;
    size_t count = 0;
    if (!named)
        return ow_out_of_memory(error);
    if (ow_path_is_folder(named))
        OW_TRY(ow_folder_list(named, &names->arena, &files, &count, error));
    for (size_t i = 0; i < count; i++) {
        const char *name = ow_arena_format(&names->arena, OW_NAMED_TEMPLATES "/%s", files[i]);
        if (!name || (ow_ends_with(name, ".jinja") && !ow_names_add(names, name)))
            return ow_out_of_memory(error);
    }
    return OW_OK;
}

ow_status ow_list_companions(const char *folder, ow_names *names, ow_error *error) {
    OW_TRY(add_present(folder, template_files, OW_COUNT(template_files), names, error));
    OW_TRY(add_named_templates(folder, names, error));
    return add_present(folder, other_files, OW_COUNT(other_files), names, error);
}

ow_status ow_list_result_companions(const ow_session *session, ow_names *names, ow_error *error) {
    if (!ow_replacing_template(session))
        return ow_list_companions(session->folder, names, error);
    if (!ow_names_add(names, OW_ADAPTER_TEMPLATE))
        return ow_out_of_memory(error);
    return add_present(session->folder, other_files, OW_COUNT(other_files), names, error);
}

static ow_status stage_companion(const ow_session *session, const char *name, const char *folder, ow_staging *staging,
                                 ow_arena *arena, ow_error *error) {
    const char *source = strcmp(name, OW_ADAPTER_TEMPLATE) == 0 ? ow_replacing_template(session) : NULL;
    source = source ? source : ow_arena_format(arena, "%s/%s", session->folder, name);
    const char *named = ow_arena_format(arena, "%s/" OW_NAMED_TEMPLATES, folder);
    if (!source || !named)
        return ow_out_of_memory(error);
    if (ow_starts_with(name, OW_NAMED_TEMPLATES))
        OW_TRY(ow_folder_make(named, error));
    return ow_stage_copy(staging, ow_arena_format(arena, "%s/%s", folder, name), source, error);
}

ow_status ow_stage_companion(const ow_session *session, const char *name, const char *folder, ow_staging *staging,
                             ow_error *error) {
    ow_arena arena = {0};
    const ow_status status = stage_companion(session, name, folder, staging, &arena, error);
    ow_arena_free(&arena);
    return status;
}
