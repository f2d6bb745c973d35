// The chat template and the stop tokens that go with an export.
#include "train/export/exporter.h"

#include "format/folder.h"

ow_status ow_prompting_load(const ow_session *session, ow_prompting *prompting, ow_error *error) {
    const ow_options *options = session->options;
    const ow_model *model = &session->model;
    const ow_chat_options chat = {session->folder, ow_replacing_template(session), NULL, options->template_arguments};
    int32_t end_of_turn = -1;
    // For a tokenizer.model alone, loading names the remedy.
    if (!ow_tokenizer_exists(session->folder) && !ow_folder_has(session->folder, "tokenizer.model"))
        return OW_OK;
    OW_TRY(ow_tokenizer_load(session->folder, &prompting->tokenizer, error));
    if (!options->raw)
        OW_TRY(ow_chat_load(prompting->tokenizer, &chat, false, &prompting->chat, error));
    if (prompting->chat.template)
        OW_TRY(ow_chat_end_of_turn(&prompting->chat, &end_of_turn, error));
    prompting->new_stop = end_of_turn >= 0 && end_of_turn < model->vocabulary;
    if (prompting->new_stop)
        prompting->stops[prompting->stop_count++] = end_of_turn;
    for (int i = 0; i < model->stop_token_count; i++) {
        if (model->stop_tokens[i] == end_of_turn)
            prompting->new_stop = false;
        else
            prompting->stops[prompting->stop_count++] = model->stop_tokens[i];
    }
    return OW_OK;
}

void ow_prompting_free(ow_prompting *prompting) {
    ow_chat_free(&prompting->chat);
    ow_tokenizer_free(prompting->tokenizer);
    *prompting = (ow_prompting){0};
}

// Leaves *text as it is if it is set, or if there is no such file.
static ow_status read_text(ow_exporter *out, const char *path, const char **text) {
    if (!path)
        return ow_out_of_memory(out->error);
    if (*text || !ow_path_exists(path))
        return OW_OK;
    char *data;
    size_t size;
    OW_TRY(ow_read_whole_file(path, OW_MIB, &data, &size, out->error));
    *text = ow_arena_format(&out->arena, "%s", data + (ow_starts_with(data, "\xef\xbb\xbf") ? 3 : 0));
    ow_free(data);
    if (size == 0)
        return ow_refuse(out->error, "%s is empty or a pipe; a chat template must be a file", path);
    return *text ? OW_OK : ow_out_of_memory(out->error);
}

// `entry` is one template, an object of them by name, or a list of {"name", "template"}.
static const char *named_in(const json_t *entry, const char *name) {
    for (size_t i = json_array_size(entry); i > 0; i--) {
        const char *own = json_string_value(json_object_get(json_array_get(entry, i - 1), "name"));
        if (own && strcmp(own, name) == 0)
            return json_string_value(json_object_get(json_array_get(entry, i - 1), "template"));
    }
    return json_string_value(json_is_string(entry) && strcmp(name, "default") == 0 ? entry
                                                                                   : json_object_get(entry, name));
}

// In the order of ow_template_load.
ow_status ow_export_template_texts(ow_exporter *out, const char *texts[2]) {
    static const char *const names[] = {"default", "tool_use"}, *const files[] = {"tokenizer_config.json",
                                                                                  "chat_template.json"};
    const char *folder = out->session->folder;
    texts[0] = texts[1] = NULL;
    if (ow_replacing_template(out->session))
        return read_text(out, ow_replacing_template(out->session), &texts[0]);
    for (size_t i = 0; i < OW_COUNT(names); i++)
        OW_TRY(read_text(out, ow_arena_format(&out->arena, "%s/" OW_NAMED_TEMPLATES "/%s.jinja", folder, names[i]),
                         &texts[i]));
    OW_TRY(read_text(out, ow_arena_format(&out->arena, "%s/chat_template.jinja", folder), &texts[0]));
    for (size_t file = 0; file < OW_COUNT(files) && !texts[0]; file++) {
        json_t *object;
        OW_TRY(ow_json_read_optional(folder, files[file], &object, out->error));
        bool kept = true;
        for (size_t i = 0; i < OW_COUNT(names); i++) {
            const char *text = named_in(json_object_get(object, "chat_template"), names[i]);
            texts[i] = text ? ow_arena_format(&out->arena, "%s", text) : texts[i];
            kept &= !text || texts[i];
        }
        json_decref(object);
        if (!kept)
            return ow_out_of_memory(out->error);
    }
    return OW_OK;
}
