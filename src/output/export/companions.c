#include "output/export/companions.h"

#include "base/numbers.h"
#include "format/folder.h"
#include "format/json_scanner.h"
#include "output/export/prompting.h"

#define TOKENIZER_CONFIG "tokenizer_config.json"
#define MAX_CONFIG_BYTES (64 * OW_MIB)

static const char *const template_files[] = {OW_ADAPTER_TEMPLATE, "chat_template.json"};
static const char *const tokenizer_files[] = {"tokenizer.json", TOKENIZER_CONFIG,          "tokenizer.model",
                                              "tekken.json",    "added_tokens.json",       "vocab.json",
                                              "merges.txt",     "special_tokens_map.json", "tiktoken.model"};
static const char *const model_files[] = {"preprocessor_config.json", "processor_config.json",
                                          "video_preprocessor_config.json", OW_GENERATION_CONFIG};

// ---- What a folder holds ----

static ow_status list_present(const char *folder, const char *const *files, size_t count, ow_names *names,
                              ow_error *error) {
    for (size_t i = 0; i < count; i++)
        if (ow_folder_has(folder, files[i]) && !ow_names_add(names, files[i]))
            return ow_out_of_memory(error);
    return OW_OK;
}

// Of the files directly in `inner`, which is empty or ends in a slash.
static ow_status list_by_ending(const char *folder, const char *inner, const char *ending, ow_names *names,
                                ow_error *error) {
    const char *path = ow_arena_format(&names->arena, "%s/%s", folder, inner);
    char **files;
    size_t count = 0;
    if (!path)
        return ow_out_of_memory(error);
    if (ow_path_is_folder(path))
        OW_TRY(ow_folder_list(path, &names->arena, &files, &count, error));
    for (size_t i = 0; i < count; i++) {
        const char *name = ow_arena_format(&names->arena, "%s%s", inner, files[i]);
        if (!name || (ow_ends_with(name, ending) && !ow_names_add(names, name)))
            return ow_out_of_memory(error);
    }
    return OW_OK;
}

static ow_status list_templates(const char *folder, ow_names *names, ow_error *error) {
    OW_TRY(list_present(folder, template_files, OW_COUNT(template_files), names, error));
    return list_by_ending(folder, OW_NAMED_TEMPLATES "/", ".jinja", names, error);
}

ow_status ow_list_companions(const char *folder, ow_names *names, ow_error *error) {
    OW_TRY(list_templates(folder, names, error));
    OW_TRY(list_present(folder, tokenizer_files, OW_COUNT(tokenizer_files), names, error));
    OW_TRY(list_present(folder, model_files, OW_COUNT(model_files), names, error));
    return list_present(folder, (const char *const[]){OW_MODEL_CONFIG}, 1, names, error);
}

// A config's auto_map names classes in Python files beside it, which import others and may read a vocabulary of their
// own. Without one, such files are the user's and stay behind.
static ow_status list_code(const char *folder, ow_names *names, ow_error *error) {
    static const char *const configs[] = {OW_MODEL_CONFIG, TOKENIZER_CONFIG, "preprocessor_config.json",
                                          "processor_config.json", "video_preprocessor_config.json"};
    static const char *const endings[] = {".py", ".tiktoken", ".model"};
    bool needed = false;
    for (size_t i = 0; i < OW_COUNT(configs) && !needed; i++) {
        const char *path = ow_arena_format(&names->arena, "%s/%s", folder, configs[i]);
        OW_SCOPED(ow_free_at) char *text = NULL;
        size_t size;
        if (!path)
            return ow_out_of_memory(error);
        if (ow_path_exists(path))
            OW_TRY(ow_read_whole_file(path, MAX_CONFIG_BYTES, &text, &size, error));
        needed = text && strstr(text, "\"auto_map\"");
    }
    for (size_t i = 0; i < OW_COUNT(endings) && needed; i++)
        OW_TRY(list_by_ending(folder, "", endings[i], names, error));
    return OW_OK;
}

// ---- What a result gets ----

// Each companion is {"copy": a path} or {"text": what it holds}.
typedef struct {
    const ow_pretrained *pretrained;
    uint64_t cap;
    ow_prompting prompting;
    json_t *companions;
    ow_names names;
    ow_error *error;
} gatherer;

static ow_status add(gatherer *g, const char *name, const char *how, const char *value) {
    json_t *entry = name && value ? json_pack("{so}", how, json_string_nocheck(value)) : NULL;
    return entry && json_object_set_new_nocheck(g->companions, name, entry) == 0 ? OW_OK : ow_out_of_memory(g->error);
}

static ow_status add_copy(gatherer *g, const char *folder, const char *name) {
    return add(g, name, "copy", ow_arena_format(&g->names.arena, "%s/%s", folder, name));
}

static ow_status add_listed(gatherer *g, const char *folder, ow_status (*list)(const char *, ow_names *, ow_error *)) {
    g->names.count = 0;
    OW_TRY(list(folder, &g->names, g->error));
    for (size_t i = 0; i < g->names.count; i++)
        if (!json_object_get(g->companions, g->names.items[i]))
            OW_TRY(add_copy(g, folder, g->names.items[i]));
    return OW_OK;
}

static ow_status add_new_templates(gatherer *g) {
    const char *name;
    json_t *text;
    json_object_foreach(g->prompting.templates, name, text) {
        OW_TRY(add(g,
                   strcmp(name, OW_DEFAULT_TEMPLATE) == 0
                       ? OW_ADAPTER_TEMPLATE
                       : ow_arena_format(&g->names.arena, OW_NAMED_TEMPLATES "/%s.jinja", name),
                   "text", json_string_value(text)));
    }
    return OW_OK;
}

// The bytes of the value of "chat_template" in tokenizer_config.json; none if it has no such key.
static ow_status find_template_entry(const char *folder, ow_span *span, ow_error *error) {
    ow_scanner scanner;
    *span = (ow_span){0};
    if (ow_scanner_open(&scanner, folder, TOKENIZER_CONFIG, error) == OW_OK)
        ow_scan_enter(&scanner, '{');
    while (scanner.status == OW_OK && ow_scan_member(&scanner)) {
        const bool found = ow_scan_key_is(&scanner, "chat_template");
        const size_t start = (size_t)scanner.window_offset + scanner.position;
        ow_scan_skip(&scanner);
        if (found)
            *span = (ow_span){start, (size_t)scanner.window_offset + scanner.position};
    }
    return ow_scanner_close(&scanner);
}

static void append_template_entry(ow_text *out, json_t *templates) {
    const bool listed = json_object_size(templates) > 1;
    const char *name, *separator = " [";
    json_t *text;
    json_object_foreach(templates, name, text) {
        ow_text_add(out, listed ? separator : " ");
        if (listed) {
            ow_text_add(out, "{\"name\": ");
            ow_json_append_string(out, name, strlen(name));
            ow_text_add(out, ", \"template\": ");
        }
        ow_json_append_string(out, json_string_value(text), json_string_length(text));
        ow_text_add(out, listed ? "}" : "");
        separator = ", ";
    }
    ow_text_add(out, listed ? "]" : "");
}

// Some versions of llama.cpp's converter prefer this file's template to chat_template.jinja. The rest of the file is
// kept byte for byte, since it holds numbers that only Python reads.
static ow_status renew_tokenizer_config(gatherer *g, const char *folder) {
    const char *path = ow_arena_format(&g->names.arena, "%s/" TOKENIZER_CONFIG, folder);
    ow_span entry;
    OW_SCOPED(ow_free_at) char *old = NULL;
    size_t size;
    OW_TRY(path ? find_template_entry(folder, &entry, g->error) : ow_out_of_memory(g->error));
    if (entry.end == 0)
        return OW_OK;
    OW_TRY(ow_read_whole_file(path, MAX_CONFIG_BYTES, &old, &size, g->error));
    OW_SCOPED(ow_text_free) ow_text text = {0};
    ow_text_append(&text, old, OW_MIN(entry.start, size));
    append_template_entry(&text, g->prompting.templates);
    ow_text_add(&text, old + OW_MIN(entry.end, size));
    return add(g, TOKENIZER_CONFIG, "text", text.failed ? NULL : text.data);
}

// NULL if the run's tokenizer has no such file. transformers no longer saves the original vocabulary with a tokenizer,
// and llama.cpp's converter still needs it.
static const char *folder_of(const ow_pretrained *pretrained, const char *name) {
    if (pretrained->adapter_prompting && ow_folder_has(pretrained->adapter_prompting, name))
        return pretrained->adapter_prompting;
    const bool is_original = strcmp(name, "tokenizer.model") == 0 || strcmp(name, "tekken.json") == 0;
    const char *folder = is_original ? pretrained->folder : pretrained->tokenizer_folder;
    return ow_folder_has(folder, name) ? folder : NULL;
}

// Without `whole`, only the files that the starting adapter has brought.
static ow_status add_tokenizer(gatherer *g, bool whole) {
    const ow_pretrained *pretrained = g->pretrained;
    for (size_t i = 0; i < OW_COUNT(tokenizer_files); i++) {
        const char *folder = folder_of(pretrained, tokenizer_files[i]);
        if (!folder || (!whole && folder != pretrained->adapter_prompting))
            continue;
        OW_TRY(add_copy(g, folder, tokenizer_files[i]));
        if (g->prompting.new_templates && strcmp(tokenizer_files[i], TOKENIZER_CONFIG) == 0)
            OW_TRY(renew_tokenizer_config(g, folder));
    }
    if (pretrained->adapter_prompting)
        OW_TRY(add_listed(g, pretrained->adapter_prompting, list_code));
    return whole ? add_listed(g, pretrained->folder, list_code) : OW_OK;
}

// Where there is no such file, transformers takes these tokens from the model's config; with one, it does not.
static json_t *new_generation_config(const ow_model *model) {
    return json_pack("{sO* sO*}", "bos_token_id", json_object_get(model->text_config, "bos_token_id"), "pad_token_id",
                     json_object_get(model->text_config, "pad_token_id"));
}

static ow_status add_stop_tokens(gatherer *g) {
    json_auto_t *config = NULL;
    OW_TRY(ow_json_read_optional(g->pretrained->folder, OW_GENERATION_CONFIG, &config, g->error));
    config = config ? config : new_generation_config(&g->pretrained->model);
    json_t *stops = json_array();
    OW_SCOPED(ow_text_free) ow_text text = {.failed = json_object_set_new(config, "eos_token_id", stops) != 0};
    for (size_t i = 0; !text.failed && i < g->prompting.stop_count; i++)
        text.failed = json_array_append_new(stops, json_integer(g->prompting.stops[i])) != 0;
    json_object_del(config, "_from_model_config"); // which lets transformers put the model's config in its place
    ow_json_append(&text, config, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
    ow_text_add(&text, "\n");
    return add(g, OW_GENERATION_CONFIG, "text", text.failed ? NULL : text.data);
}

static ow_status gather_for_model(gatherer *g) {
    const ow_pretrained *pretrained = g->pretrained;
    const ow_status status = ow_prompting_load(pretrained, g->cap, &g->prompting, g->error);
    // A model that is given token ids may have a tokenizer or a template that oneway cannot read. It is passed on.
    if (status != OW_OK && (status != OW_REFUSED || ow_prompting_is_chosen(pretrained)))
        return status;
    OW_TRY(g->prompting.new_templates ? add_new_templates(g) : add_listed(g, pretrained->folder, list_templates));
    OW_TRY(add_tokenizer(g, true));
    for (size_t i = 0; i < OW_COUNT(model_files); i++)
        if (ow_folder_has(pretrained->folder, model_files[i]))
            OW_TRY(add_copy(g, pretrained->folder, model_files[i]));
    return g->prompting.new_stop ? add_stop_tokens(g) : OW_OK;
}

// A tokenizer that was unpacked from a GGUF file is not passed on, lest it replace the original's in a merge.
static ow_status gather_for_adapter(gatherer *g) {
    const ow_pretrained *pretrained = g->pretrained;
    const bool whole = !ow_is_unpacked_gguf(&pretrained->model);
    if (ow_prompting_is_chosen(pretrained))
        OW_TRY(ow_prompting_load(pretrained, g->cap, &g->prompting, g->error));
    if (g->prompting.new_templates)
        OW_TRY(add_new_templates(g));
    else if (whole)
        OW_TRY(add_listed(g, pretrained->folder, list_templates));
    return add_tokenizer(g, whole);
}

bool ow_is_unpacked_gguf(const ow_model *model) {
    const json_t *stored_as = json_object_get(model->text_config, "quantization_config");
    const char *method = json_string_value(json_object_get(stored_as, "quant_method"));
    return method && strcmp(method, "gguf") == 0;
}

ow_status ow_gather_companions(const ow_pretrained *pretrained, uint64_t cap, bool whole_model, json_t **companions,
                               ow_error *error) {
    gatherer g = {pretrained, cap, .companions = *companions = json_object(), .error = error};
    const ow_status status = !g.companions ? ow_out_of_memory(error)
                             : whole_model ? gather_for_model(&g)
                                           : gather_for_adapter(&g);
    ow_prompting_free(&g.prompting);
    ow_names_free(&g.names);
    return status;
}

ow_status ow_stage_companions(json_t *companions, const char *folder, ow_staging *staging, ow_error *error) {
    OW_SCOPED(ow_arena_free) ow_arena arena = {0};
    const char *name, *named = ow_arena_format(&arena, "%s/" OW_NAMED_TEMPLATES, folder);
    json_t *entry;
    json_object_foreach(companions, name, entry) {
        const char *path = ow_arena_format(&arena, "%s/%s", folder, name);
        const char *text = json_string_value(json_object_get(entry, "text"));
        if (ow_starts_with(name, OW_NAMED_TEMPLATES "/"))
            OW_TRY(named ? ow_folder_make(named, error) : ow_out_of_memory(error));
        OW_TRY(text ? ow_stage_text(staging, path, text, error)
                    : ow_stage_copy(staging, path, json_string_value(json_object_get(entry, "copy")), error));
    }
    return OW_OK;
}
