// The keys that say which records are read, and how they become tokens.
#include "options/import/importer.h"

#include "base/numbers.h"
#include "options/table.h"
#include "os/path.h"

#include <string.h>

// One of the file's data sets on its way to --data or --eval-data.
typedef struct {
    const char *key, *option;
    size_t sets;     // how many the key lists
    json_t *columns; // of all of them: our field, and the column that holds it
} source;

static const char *text_in(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

static void cannot_read(ow_importer *im, const source *from, const char *what, const char *why) {
    ow_cannot(im, from->key, from->option, ow_import_text(im, "%.80s %s; or give --%s", what, why, from->option));
}

// On the hub, a config and a split follow the name. A local folder's splits are found by their files' names.
static void give_set(ow_importer *im, const source *from, const char *path, const char *config, const char *split) {
    if (split && strpbrk(split, "[+")) {
        cannot_read(im, from, split, "is a slice or a sum of splits, and oneway reads one whole split");
        return;
    }
    const bool is_usual = !split || (strcmp(split, "train") == 0 && strcmp(from->option, "data") == 0);
    if (ow_path_exists(path) || ow_path_is_absolute(path) || path[0] == '.') {
        if (!is_usual && ow_path_is_folder(path) &&
            !(ow_matches("test|validation", split) && strcmp(from->option, "data") != 0))
            cannot_read(im, from, split, "is a split of a local folder; name its files");
        ow_give(im, from->key, from->option, path);
        return;
    }
    ow_give(im, from->key, from->option,
            ow_import_text(im, "%s%s%s%s%s", path, config || !is_usual ? ":" : "", config ? config : "",
                           config && !is_usual ? "/" : "", is_usual ? "" : split));
}

// --columns is for all data sets at once, so among several a column must have a name that is found without it.
static void name_column(ow_importer *im, const source *from, const char *field, const char *column) {
    static const char *const found[][2] = {{"messages", "conversations|conversation"},
                                           {"prompt", "instruction|question|query"},
                                           {"completion", "output|response|answer"},
                                           {"system", "system_prompt"},
                                           {"images", "image"}};
    bool is_found = !column || strcmp(field, column) == 0;
    const bool is_alone = from->sets == 1 && strcmp(from->option, "data") == 0;
    for (size_t i = 0; !is_alone && i < OW_COUNT(found); i++)
        is_found |= strcmp(field, found[i][0]) == 0 && ow_matches(found[i][1], column);
    if (is_found || ow_matches(text_in(from->columns, field) ? text_in(from->columns, field) : "", column))
        return;
    if (is_alone)
        json_object_set_new(from->columns, field, json_string_nocheck(column));
    else
        ow_cannot(im, from->key, "data|columns",
                  ow_import_text(im,
                                 "one of several data sets has its own column, %.60s, and --columns is for all of them",
                                 column));
}

// The names of a message's keys and roles that are read without being told.
static bool are_usual_tags(const json_t *value) {
    const char *key;
    json_t *item;
    bool usual = true;
    json_object_foreach((json_t *)value, key, item) {
        usual &= are_usual_tags(item);
    }
    for (size_t i = 0; i < json_array_size(value); i++)
        usual &= are_usual_tags(json_array_get(value, i));
    return usual &&
           (!json_is_string(value) ||
            ow_matches("role|from|content|value|user|human|assistant|gpt|system|tool|observation|function_call",
                       json_string_value(value)));
}

// ---- TRL's and axolotl's lists ----

static void read_type(ow_importer *im, const source *from, const json_t *type) {
    const char *name = json_string_value(type);
    if (ow_matches("alpaca", name))
        ow_differs(im, from->key, "data|prompt-format|raw",
                   "alpaca records go through the model's chat template, and not through Alpaca's prompt");
    else if (!ow_matches("chat_template|chat_template.default|completion|pretrain|input_output", name))
        cannot_read(im, from, name ? name : "its type", "is a prompt format that oneway lacks; see --prompt-format");
}

static void read_entry_key(ow_importer *im, const source *from, const char *key, const json_t *value) {
    static const char *const fields[][2] = {{"field_messages", "messages"},
                                            {"field|text_column", "text"},
                                            {"field_tools", "tools"},
                                            {"field_chosen", "chosen"},
                                            {"field_rejected", "rejected"}};
    for (size_t i = 0; i < OW_COUNT(fields); i++)
        if (ow_matches(fields[i][0], key)) {
            name_column(im, from, fields[i][1], json_string_value(value));
            return;
        }
    if (strcmp(key, "type") == 0)
        read_type(im, from, value);
    else if (!ow_matches("path|name|split|data_files|ds_type|trust_remote_code", key) &&
             !(ow_matches("message_property_mappings|message_field_role|message_field_content|roles", key) &&
               are_usual_tags(value)) &&
             !(strcmp(key, "roles_to_train") == 0 && ow_matches("assistant|gpt", ow_joined(im, value))) &&
             !(ow_matches("train_on_eos|train_on_eot", key) && ow_matches("turn", json_string_value(value))) &&
             !(strcmp(key, "chat_template") == 0 && ow_matches("tokenizer_default", json_string_value(value))))
        cannot_read(im, from, key, "has no counterpart; remove it");
}

static void read_entry(ow_importer *im, const source *from, json_t *entry) {
    const char *path = json_is_string(entry) ? json_string_value(entry) : text_in(entry, "path"), *key;
    json_t *value;
    const json_t *files = json_object_get(entry, "data_files");
    json_object_foreach(entry, key, value) {
        read_entry_key(im, from, key, value);
    }
    if (!path)
        cannot_read(im, from, "an entry", "has no path");
    else if (!files)
        give_set(im, from, path, text_in(entry, "name"), text_in(entry, "split"));
    for (size_t i = 0; path && files && i < OW_MAX(json_array_size(files), 1); i++) {
        const char *file = json_string_value(json_is_array(files) ? json_array_get(files, i) : files);
        if (!file || strpbrk(file, "*?"))
            cannot_read(im, from, "data_files", "must name each file");
        else if (ow_matches("json|csv|parquet|text", path) || ow_path_exists(file)) // the path names a loader
            ow_give(im, from->key, from->option, file);
        else
            ow_give(im, from->key, from->option,
                    ow_import_text(im, ow_path_is_folder(path) ? "%s/%s" : "%s:%s", path, file));
    }
}

static void read_list(ow_importer *im, source from) {
    json_t *list = ow_take(im, from.key);
    from.sets = json_is_array(list) ? json_array_size(list) : list != NULL;
    for (size_t i = 0; i < from.sets; i++)
        read_entry(im, &from, json_is_array(list) ? json_array_get(list, i) : list);
}

// ---- LLaMA-Factory's names, which dataset_info.json describes ----

static void read_description(ow_importer *im, const source *from, const char *folder, const char *name, json_t *info) {
    static const char *const fields[][2] = {{"query", "input"}, {"response", "completion"}};
    const char *key, *hub = text_in(info, "hf_hub_url"), *file = text_in(info, "file_name");
    const bool is_plain = ow_matches("pt", text_in(im->keys, "stage"));
    json_t *value;
    if (hub)
        give_set(im, from, hub, text_in(info, text_in(info, "subset") ? "subset" : "folder"), text_in(info, "split"));
    else if (file)
        ow_give(im, from->key, from->option,
                ow_path_is_absolute(file) ? file : ow_import_text(im, "%s/%s", folder, file));
    else
        cannot_read(im, from, name,
                    ow_import_text(im, "has no file_name or hf_hub_url in %s/dataset_info.json", folder));
    if (json_object_get(info, "num_samples") || !are_usual_tags(json_object_get(info, "tags")))
        cannot_read(im, from, name, "has num_samples, or tags of its own; remove them");
    json_object_foreach(json_object_get(info, "columns"), key, value) {
        const char *field = is_plain && strcmp(key, "prompt") == 0 ? "text" : key;
        for (size_t i = 0; i < OW_COUNT(fields); i++)
            field = strcmp(key, fields[i][0]) == 0 ? fields[i][1] : field;
        if (ow_matches("prompt|query|response|history|messages|system|tools|chosen|rejected|images", key))
            name_column(im, from, field, json_string_value(value));
        else
            cannot_read(im, from, name,
                        ow_import_text(im, "has %.60s, which a language model is not trained on here", key));
    }
}

static void read_names(ow_importer *im, source from) {
    const char *folder = ow_take_text(im, "dataset_dir");
    if (!ow_take_switch(im, from.key))
        return;
    const char *names = ow_joined(im, ow_take(im, from.key));
    json_auto_t *infos = NULL;
    ow_error problem;
    folder = folder ? folder : "data";
    if (ow_json_read_object(ow_import_text(im, "%s/dataset_info.json", folder), &infos, &problem) != OW_OK) {
        ow_cannot(im, from.key, from.option,
                  ow_import_text(im, "%s; start in the folder that dataset_dir is relative to, or give --%s",
                                 problem.message, from.option));
        return;
    }
    from.sets = strchr(names, ',') ? 2 : 1;
    while (*names) {
        const size_t length = strcspn(names, ",");
        const char *name = ow_import_text(im, "%.*s", (int)length, names);
        read_description(im, &from, folder, name, json_object_get(infos, name));
        names += length + (names[length] == ',');
    }
}

// ---- All three ----

static void read_named_set(ow_importer *im, json_t *columns) {
    const char *name = ow_take_text(im, "dataset_name"), *config = ow_take_text(im, "dataset_config"),
               *train = ow_take_text(im, "dataset_train_split"), *test = ow_take_text(im, "dataset_test_split");
    const source from = {"dataset_name", "data", 1, columns};
    name_column(im, &from, "text", ow_take_text(im, "dataset_text_field"));
    if (!name || json_object_get(im->keys, "datasets")) // the list wins
        return;
    give_set(im, &from, name, config, train);
    if (ow_is_on(json_object_get(im->keys, "eval_strategy")) && !ow_option_given(im->given, "data"))
        give_set(im, &(source){"eval_strategy", "eval-data"}, name, config, test ? test : "test");
}

static void import_sources(ow_importer *im) {
    json_auto_t *columns = json_object();
    if (im->trainer == OW_LLAMA_FACTORY) {
        read_names(im, (source){"dataset", "data", .columns = columns});
        read_names(im, (source){"eval_dataset", "eval-data", .columns = columns});
    } else {
        read_list(im, (source){"datasets", "data", .columns = columns});
        read_list(im, (source){"pretraining_dataset", "data", .columns = columns});
        read_list(im, (source){"test_datasets", "eval-data", .columns = columns});
        read_named_set(im, columns);
    }
    OW_SCOPED(ow_text_free) ow_text map = {0};
    const char *field;
    json_t *column;
    json_object_foreach(columns, field, column) {
        ow_text_addf(&map, "%s%s=%s", map.length ? "," : "", field, json_string_value(column));
    }
    if (map.data && !ow_option_given(im->given, "data")) // other data has other columns
        ow_give(im,
                im->trainer == OW_LLAMA_FACTORY ? "dataset"
                : im->trainer == OW_AXOLOTL     ? "datasets"
                                                : "dataset_text_field",
                "columns", map.data);
    static const char *const shares[] = {"val_set_size", "val_size", "test_split_size"};
    for (size_t i = 0; i < OW_COUNT(shares); i++)
        if (ow_take_number(im, shares[i], 0) > 0 && !ow_option_given(im->given, "eval-data"))
            ow_give(im, shares[i], "eval-split", ow_take_text(im, shares[i]));
}

static void import_template(ow_importer *im) {
    const char *key = im->trainer == OW_LLAMA_FACTORY ? "template" : "chat_template", *name = ow_take_text(im, key);
    const char *path = ow_take_text(im, "chat_template_path");
    if (ow_take_switch(im, "chat_template_jinja") || (name && strchr(name, '{')))
        ow_cannot(im, name ? key : "chat_template_jinja", "chat-template",
                  "save the template in a file, and name that as --chat-template");
    else if (ow_matches("chatml", name))
        ow_give(im, key, "chat-template", name);
    else if (name && !ow_matches("tokenizer_default*", name))
        ow_differs(im, key, "chat-template|raw",
                   "the model's own chat template is used; `oneway inspect` shows what it gives");
    if (path && (ow_ends_with(path, ".jinja") || ow_ends_with(path, ".j2")))
        ow_give(im, "chat_template_path", "chat-template", path);
    else if (path)
        ow_cannot(im, "chat_template_path", "chat-template",
                  "it names a model; name its chat_template.jinja as --chat-template");

    json_t *value;
    json_object_foreach(ow_take(im, "chat_template_kwargs"), key, value) {
        if (json_is_string(value))
            ow_give(im, "chat_template_kwargs", "template-arg",
                    ow_import_text(im, "%s=%s", key, json_string_value(value)));
        else
            ow_cannot(im, "chat_template_kwargs", "template-arg",
                      "give a list or a mapping as --template-arg NAME=JSON");
    }
    if ((value = ow_take(im, "enable_thinking")))
        ow_give(im, "enable_thinking", "template-arg",
                ow_is_on(value) ? "enable_thinking=true" : "enable_thinking=false");
    key = im->trainer == OW_LLAMA_FACTORY ? "default_system" : "default_system_message";
    if ((name = ow_take_text(im, key)))
        ow_give(im, key, "system", name);
}

// Unless told, TRL trains on the whole of a conversation, and on the completion of a prompt.
static void import_targets(ow_importer *im) {
    const char *key = im->trainer == OW_AXOLOTL ? "train_on_inputs"
                      : im->trainer == OW_TRL   ? "completion_only_loss"
                                                : "train_on_prompt";
    const json_t *value = ow_take(im, key);
    const bool answers_only = ow_take_switch(im, "assistant_only_loss");
    if (im->trainer == OW_TRL ? value && !ow_is_on(value) && !answers_only : ow_is_on(value))
        ow_give(im, key, "train-on", "all");
    else if (im->trainer == OW_TRL && !value && !answers_only && im->objective == OW_OBJECTIVE_SFT)
        ow_differs(
            im, "assistant_only_loss", "train-on",
            "only a conversation's answers are trained on; --train-on all takes all of it, as TRL does by default");
}

void ow_import_data(ow_importer *im) {
    import_sources(im);
    import_template(im);
    import_targets(im);
    if (ow_take_switch(im, "disable_shuffling") | ow_take_switch(im, "curriculum_sampling"))
        ow_give(im, im->trainer == OW_AXOLOTL ? "curriculum_sampling" : "disable_shuffling", "no-shuffle", NULL);
}
