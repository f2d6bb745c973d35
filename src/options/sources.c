#include "options/sources.h"
#include "model/diffusion/single_file.h"

#include "base/numbers.h"
#include "base/report.h"
#include "model/adapter/adapter.h"
#include "options/table.h"
#include "os/path.h"

#include <stdio.h>
#include <string.h>

// What follows the file's name in a message: ":7", or nothing for a checkpoint.
static ow_label line_of(const ow_option_entry *entry) {
    ow_label label = {""};
    if (entry->line > 0)
        snprintf(label.text, sizeof label.text, ":%zu", entry->line);
    return label;
}

static ow_status add_entry(ow_options *options, const ow_option_file *file, const ow_option_entry *entry,
                           ow_error *error) {
    const ow_status status = ow_options_add(options, entry->name, entry->value, error);
    if (status == OW_REFUSED)
        ow_error_prefix(error, "%s%s: ", file->path, line_of(entry).text);
    return status;
}

bool ow_is_replaced_by_flag(const ow_options *given, const char *name) {
    static const struct {
        const char *flag, *replaced;
    } rivals[] = {{"epochs", "steps"},         {"steps", "epochs"},          {"batch-size", "batch-tokens"},
                  {"eval-split", "eval-data"}, {"reward", "reward-command"}, {"overwrite", "resume"}};
    for (size_t i = 0; i < OW_COUNT(rivals); i++)
        if (strcmp(name, rivals[i].replaced) == 0 && ow_option_given(given, rivals[i].flag))
            return true;
    return ow_option_given(given, name);
}

static bool is_replaced(const ow_options *given, const ow_option_file *file, const char *name) {
    // A resumed run keeps its commit, wherever the hub's branch has moved.
    if (strcmp(name, "revision") == 0 && given->model_name &&
        !(given->resume && ow_option_file_says(file, "model", given->model_name)))
        return true;
    return ow_is_replaced_by_flag(given, name);
}

// A run.yaml holds what the defaults came to. LoRA's rate is far too high for full fine-tuning, or for pairs.
// So is 2e-4, which most trainers give a LoRA, and which stored runs may hold.
static bool is_default_of_another_run(const char *name, const ow_options *alone, const ow_options *merged) {
    ow_options usual = *alone;
    usual.lr = usual.beta = -1;
    ow_options_suit_objective(&usual);
    const bool other_objective = merged->objective != alone->objective;
    if (strcmp(name, "lr") == 0)
        return (other_objective || merged->method != alone->method) &&
               (alone->lr == ow_peak_rate(&usual) || (alone->lr == 2e-4 && alone->lr < ow_peak_rate(&usual)));
    return strcmp(name, "beta") == 0 && other_objective && alone->beta == usual.beta;
}

// Gives the options what they lack of the file's. `alone` gets the file's options, and `merged` those and the flags.
// The two show whether it is a flag that leaves one of the file's without a use, in which case the flag wins.
static ow_status apply_file(const ow_option_file *file, const ow_callbacks *report, ow_options *options,
                            ow_error *error) {
    OW_SCOPED(ow_options_free_at) ow_options *given = ow_options_copy(options);
    OW_SCOPED(ow_options_free_at) ow_options *merged = ow_options_copy(options);
    OW_SCOPED(ow_options_free_at) ow_options *alone = ow_options_new(options->command);
    if (!given || !merged || !alone)
        return ow_out_of_memory(error);
    const ow_option_entry *end = file->entries + file->count;
    for (const ow_option_entry *entry = file->entries; entry != end; entry++) {
        OW_TRY(add_entry(alone, file, entry, error));
        if (!is_replaced(given, file, entry->name))
            OW_TRY(add_entry(merged, file, entry, error));
    }
    for (const ow_option_entry *entry = file->entries; entry != end; entry++) {
        if (is_replaced(given, file, entry->name))
            continue;
        const char *why = ow_option_obstacle(merged, entry->name);
        const ow_label line = line_of(entry);
        if (why && ow_option_obstacle(alone, entry->name))
            return ow_refuse(error, "%s%s: %s cannot be used %s", file->path, line.text, entry->name, why);
        if (why)
            ow_note(report, "%s%s: %s is left out, as it cannot be used %s", file->path, line.text, entry->name, why);
        else if (is_default_of_another_run(entry->name, alone, merged))
            ow_note(report, "%s%s: %s is left out, as it is the default of another --method or --objective", file->path,
                    line.text, entry->name);
        else
            OW_TRY(add_entry(options, file, entry, error));
    }
    if (options->lr >= 0 && given->lr < 0 && (merged->method != alone->method || merged->objective != alone->objective))
        ow_warn(report, "%s has lr %g, which was chosen for another --%s; check that it suits this run, or give --lr",
                file->path, alone->lr, merged->method != alone->method ? "method" : "objective");
    return OW_OK;
}

static ow_status apply_config(const ow_callbacks *report, ow_options *options, ow_error *error) {
    OW_SCOPED(ow_option_file_free) ow_option_file file = {0};
    OW_TRY(ow_config_read(options, report, &file, error));
    return apply_file(&file, report, options, error);
}

static ow_status apply_stored(ow_description_reader *read, const ow_callbacks *report, ow_options *options, bool *found,
                              ow_error *error) {
    OW_SCOPED(ow_option_file_free) ow_option_file file = {0};
    OW_TRY(ow_read_stored_options(options->output, read, report, &file, error));
    *found = file.count > 0;
    if (*found)
        ow_note(report, "options that are not given are taken from %s", file.path);
    return apply_file(&file, report, options, error);
}

static const char *format_in(const ow_option_file *file, const char *name) {
    const char *format = ow_option_file_value(file, name);
    return format && *format ? format : NULL;
}

// A test set has the columns of the training data. --columns alone is not taken over: records that need it are refused
// without it, whereas those that need a format may be read as another question.
static ow_status inherit_formats(const ow_option_file *file, const ow_callbacks *report, ow_options *options,
                                 ow_error *error) {
    static const char *const names[] = {"prompt-format", "completion-format", "columns"};
    const char *format = format_in(file, names[0]);
    if (format && !options->data)
        ow_warn(report, "training built its prompts with --prompt-format '%.300s' (%s); ask in that form", format,
                file->path);
    if (!options->data || (!format && !format_in(file, names[1])) ||
        (ow_option_given(options, names[0]) && !options->prompt_format))
        return OW_OK;
    const size_t count = options->command == OW_EVAL ? OW_COUNT(names) : 1; // questions need have no answers
    for (size_t i = 0; i < count; i++) {
        const char *value = format_in(file, names[i]);
        if (!value || ow_option_given(options, names[i]) || ow_option_obstacle(options, names[i]))
            continue;
        OW_TRY(ow_options_set(options, names[i], value, error));
        ow_note(report, "using --%s '%.300s', as in training (%s); --prompt-format '' reads the records as they are",
                names[i], value, file->path);
    }
    return OW_OK;
}

static ow_status inherit_entries(const ow_option_file *file, const ow_callbacks *report, ow_options *options,
                                 ow_error *error) {
    if (!options->adapter && !ow_option_file_says(file, "method", "full") && !ow_adapter_weights_in(options->model))
        return OW_OK;
    const ow_options given = *options;
    if (given.command == OW_EVAL || given.command == OW_GENERATE)
        OW_TRY(inherit_formats(file, report, options, error));
    // Whoever says how the template is to be used wants it used.
    if (ow_option_file_value(file, "raw") && !given.raw && !given.chat_template && !given.template_arguments &&
        !ow_option_given(&given, "system") && !ow_option_obstacle(options, "raw")) {
        OW_TRY(ow_options_set(options, "raw", NULL, error));
        ow_note(report, "using --raw, as in training (%s)", file->path);
    }
    for (size_t i = 0; i < file->count; i++) {
        const ow_option_entry *entry = &file->entries[i];
        if (ow_word_index("system|template-arg|trigger|max-pixels", entry->name) < 0 ||
            !ow_option_is_for(ow_option_find(entry->name), options->command) || ow_option_given(&given, entry->name) ||
            ow_option_obstacle(options, entry->name) || !*entry->value)
            continue;
        OW_TRY(add_entry(options, file, entry, error));
        ow_note(report, "using --%s '%.60s%s', as in training (%s)", entry->name, entry->value,
                strlen(entry->value) > 60 ? "..." : "", file->path);
    }
    return OW_OK;
}

// ---- What an adapter brings ----

static bool is_hub_name(const char *name) {
    const char *slash = strchr(name, '/');
    return slash && slash > name && !ow_path_is_absolute(name) && *name != '.' && *name != '~';
}

// Takes it if it is on this machine, or may be on the hub.
static ow_status try_model(const char *name, const char *revision, const char *source, const ow_callbacks *report,
                           ow_options *options, ow_error *error) {
    if (options->model_name || !name || !(ow_path_exists(name) || is_hub_name(name)))
        return OW_OK;
    OW_TRY(ow_options_set(options, "model", name, error));
    if (revision && !options->revision && !ow_option_obstacle(options, "revision"))
        OW_TRY(ow_options_set(options, "revision", revision, error));
    ow_note(report, "using --model %s, which the adapter's %s names", options->model, source);
    return OW_OK;
}

static ow_status take_single_files(const ow_option_file *run, ow_options *options, ow_error *error) {
    static const char *const names[] = {"transformer", "text-encoder", "vae"};
    for (size_t i = 0; i < OW_COUNT(names); i++) {
        const char *path = ow_option_file_value(run, names[i]);
        if (path && !ow_option_given(options, names[i]) && ow_option_is_for(ow_option_find(names[i]), options->command))
            OW_TRY(ow_options_set(options, names[i], path, error));
    }
    return OW_OK;
}

// With fewer than three files, a guess at the pipeline would download gigabytes that nobody asked for.
static ow_status find_files_pipeline(const ow_callbacks *report, ow_options *options, ow_error *error) {
    const char *name;
    if (!options->transformer || !options->text_encoder || !options->vae)
        return ow_refuse(error,
                         "give all of --transformer, --text-encoder and --vae, or name the pipeline that has the "
                         "rest with --model");
    OW_TRY(ow_published_pipeline_of(options->transformer, &name, error));
    ow_note(report,
            "%s is taken for %s, of which only the configs and the tokenizer are fetched; --model names another",
            ow_path_name(options->transformer), name);
    return ow_options_set(options, "model", name, error);
}

// run.yaml comes first, since it has an absolute path or a commit, where PEFT's config has the name as it was typed.
static ow_status find_adapters_model(const ow_callbacks *report, ow_options *options, ow_error *error) {
    if (!ow_path_exists(options->adapter))
        return ow_refuse(error, "--adapter %s does not exist", options->adapter);
    OW_SCOPED(ow_option_file_free) ow_option_file run = {0};
    const ow_status status = ow_run_file_read(options->adapter, &run, error);
    OW_TRY(status == OW_REFUSED ? OW_OK : status); // it may be another trainer's
    run.count = status == OW_OK ? run.count : 0;
    if (ow_option_file_says(&run, "method", "full"))
        return ow_refuse(error, "--adapter %s is a whole model; give it as --model", options->adapter);
    const char *trained = ow_option_file_value(&run, "model");
    OW_TRY(try_model(trained, ow_option_file_value(&run, "revision"), OW_RUN_FILE, report, options, error));
    if (options->model_name)
        return take_single_files(&run, options, error);
    if (options->transformer) // that file tells
        return OW_OK;
    json_auto_t *config = NULL;
    if (!options->model_name && ow_path_is_folder(options->adapter))
        OW_TRY(ow_json_read_optional(options->adapter, OW_ADAPTER_CONFIG, &config, error));
    const char *named = json_string_value(json_object_get(config, "base_model_name_or_path"));
    named = named ? named : json_string_value(json_object_get(config, "model")); // mlx-lm's
    if (named && (!trained || ow_path_exists(named))) // a folder that has gone is not looked for on the hub
        OW_TRY(try_model(named, json_string_value(json_object_get(config, "revision")), OW_ADAPTER_CONFIG, report,
                         options, error));
    if (options->model_name)
        return OW_OK;
    if (trained || (named && *named))
        return ow_refuse(error, "--adapter %s was trained on %s, which is not there; say where it is with --model",
                         options->adapter, trained ? trained : named);
    return ow_refuse(error, "--adapter %s does not say which model it is for; name that with --model",
                     options->adapter);
}

// A model must be prompted as it was trained.
static ow_status inherit(const ow_callbacks *report, ow_options *options, ow_error *error) {
    OW_SCOPED(ow_option_file_free) ow_option_file file = {0};
    ow_status status = ow_run_file_read(options->adapter ? options->adapter : options->model, &file, error);
    if (status == OW_REFUSED) // it may be another trainer's
        ow_warn(report, "the options of training are not taken over, since they cannot be read: %s", error->message);
    return status == OW_OK ? inherit_entries(&file, report, options, error) : status == OW_REFUSED ? OW_OK : status;
}

ow_status ow_options_complete(const ow_options *given, ow_description_reader *read, const ow_callbacks *report,
                              ow_options **options, ow_error *error) {
    *options = ow_options_copy(given);
    if (!*options)
        return ow_out_of_memory(error);
    ow_options_warn_of_replaced(given, report);
    if (given->config)
        OW_TRY(apply_config(report, *options, error));
    bool resumes = false; // such a run keeps the prompting that it began with
    if ((*options)->resume && (*options)->output)
        OW_TRY(apply_stored(read, report, *options, &resumes, error));
    if ((*options)->adapter && !(*options)->model_name)
        OW_TRY(find_adapters_model(report, *options, error));
    if (!(*options)->model_name && ((*options)->transformer || (*options)->text_encoder || (*options)->vae))
        OW_TRY(find_files_pipeline(report, *options, error));
    OW_TRY(ow_options_check(*options, error));
    return resumes || !(*options)->model ? OW_OK : inherit(report, *options, error);
}
