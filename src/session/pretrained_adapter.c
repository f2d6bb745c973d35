// The run's adapter, and the tokenizer and templates that it may bring.
#include "session/pretrained.h"

#include "base/numbers.h"
#include "format/folder.h"
#include "format/template.h"
#include "graph/build.h"
#include "model/config.h"
#include "model/quantize.h"
#include "os/file_checksum.h"
#include "os/path.h"

// ---- An adapter in the model's folder ----

// An adapter that was trained on this very folder went on from the one in it, and so takes its place.
static ow_status check_second_adapter(const ow_pretrained *self, ow_error *error) {
    const ow_options *options = self->options;
    if (ow_path_same(options->adapter, self->folder))
        return OW_OK;
    json_auto_t *config = NULL;
    OW_TRY(ow_json_read_optional(options->adapter, OW_ADAPTER_CONFIG, &config, error));
    const char *base = json_string_value(json_object_get(config, "base_model_name_or_path"));
    if (!base || (strcmp(base, options->model_name) != 0 && !ow_path_same(base, self->folder)))
        return ow_refuse(error,
                         "--model %s holds an adapter too, and a run takes only one; merge that one in with `oneway "
                         "export`, or move its files away to use the model without it",
                         options->model);
    ow_note(self->report, "--adapter %s takes the place of the adapter in %s", options->adapter, options->model);
    return OW_OK;
}

// transformers loads such a folder with its adapter on.
static ow_status adopt_embedded_adapter(ow_pretrained *self, ow_options *options, ow_error *error) {
    if (options->adapter)
        return check_second_adapter(self, error);
    if (!ow_path_exists(options->model))
        return ow_refuse(error,
                         "%s holds both a model and an adapter, and does not say whether the one has the other merged "
                         "in. Download it with `hf download --local-dir`; then name that folder as --adapter to its "
                         "base, as transformers does, or remove the adapter's files and name it as --model",
                         options->model);
    if (options->command == OW_INSPECT)
        return OW_OK;
    OW_TRY(ow_options_set(options, "adapter", self->folder, error));
    if (ow_options_check(options, error) != OW_OK) {
        ow_error_prefix(error,
                        "--model %s holds an adapter, which counts as --adapter unless you merge it in with `oneway "
                        "export`, or move its files away: ",
                        options->model);
        return OW_REFUSED;
    }
    ow_note(self->report, "using the adapter that %s holds, as transformers does", options->model);
    return OW_OK;
}

// ---- Its tokenizer and templates ----

// One that cannot be read counts, and is refused only if the run needs it.
static ow_status has_template(const char *folder, bool *found, ow_error *error) {
    ow_template *template;
    const ow_status status = ow_template_load(folder, false, &template, error);
    *found = template || status == OW_REFUSED;
    if (template)
        ow_template_free(template);
    return status == OW_REFUSED ? OW_OK : status;
}

static ow_status compare_files(const char *first, const char *second, bool *same, ow_error *error) {
    const uint64_t size = ow_path_size(first);
    *same = ow_path_exists(first) == ow_path_exists(second) && size == ow_path_size(second) &&
            !ow_path_is_folder(first) && !ow_path_is_folder(second);
    if (!*same || size == 0)
        return OW_OK;
    OW_SCOPED(ow_file_close_at) ow_file *file = NULL;
    OW_TRY(ow_file_open(first, &file, error));
    return ow_file_equals(file, second, same, error);
}

// Most adapters hold only copies of their model's files, and so bring nothing of their own.
static ow_status has_only_copies(const char *adapter, const char *model, bool *same, ow_error *error) {
    static const char *const read[] = {"tokenizer_config.json",
                                       "special_tokens_map.json",
                                       "added_tokens.json",
                                       "chat_template.json",
                                       OW_ADAPTER_TEMPLATE,
                                       "additional_chat_templates/default.jinja",
                                       "additional_chat_templates/tool_use.jinja",
                                       "vocab.json",
                                       "merges.txt",
                                       "tiktoken.model",
                                       "tokenizer.json"};
    *same = true;
    for (size_t i = 0; *same && i < OW_COUNT(read); i++) {
        OW_SCOPED(ow_free_at) char *own = ow_format("%s/%s", adapter, read[i]);
        OW_SCOPED(ow_free_at) char *original = ow_format("%s/%s", model, read[i]);
        OW_TRY(own && original ? compare_files(own, original, same, error) : ow_out_of_memory(error));
    }
    return OW_OK;
}

static ow_status find_prompting(ow_pretrained *self, const char *adapter, ow_error *error) {
    const ow_options *options = self->options;
    bool copied;
    OW_TRY(has_only_copies(adapter, self->folder, &copied, error));
    if (copied)
        return OW_OK;
    const bool tokenizer = ow_tokenizer_exists(adapter) || ow_tokenizer_has_settings(adapter);
    bool template;
    OW_TRY(has_template(adapter, &template, error));
    if (ow_tokenizer_exists(adapter))
        self->tokenizer_folder = adapter;
    if (template && !options->raw)
        self->template_folder = adapter;
    if (tokenizer || template)
        self->adapter_prompting = adapter;
    if (tokenizer)
        ow_note(self->report, "using the adapter's tokenizer, in %s", adapter);
    if (template && !options->raw && !options->chat_template)
        ow_note(self->report, "using the adapter's chat template, in %s", adapter);
    return OW_OK;
}

// A Trainer that was not given the tokenizer saves none in checkpoint-500, and the script saves it beside that folder.
static ow_status find_prompting_beside(ow_pretrained *self, ow_arena *strings, ow_error *error) {
    OW_SCOPED(ow_free_at) char *absolute = ow_path_absolute(self->options->adapter);
    const char *name = absolute ? ow_path_name(absolute) : "";
    const bool is_checkpoint = ow_starts_with(name, "checkpoint-");
    const char *run = is_checkpoint ? ow_arena_strndup(strings, absolute, (size_t)(name - absolute)) : NULL;
    if (is_checkpoint ? !run : !absolute && ow_path_exists(self->options->adapter))
        return ow_out_of_memory(error);
    return run && !ow_path_same(run, self->folder) ? find_prompting(self, run, error) : OW_OK;
}

ow_status ow_pretrained_find_adapter(ow_pretrained *self, ow_options *options, ow_error *error) {
    self->tokenizer_folder = self->template_folder = self->folder;
    // Of a model on the hub, only an adapter's config is fetched.
    if (ow_path_exists(self->options->model) ? ow_adapter_weights_in(self->folder) != NULL
                                             : ow_folder_has(self->folder, OW_ADAPTER_CONFIG))
        OW_TRY(adopt_embedded_adapter(self, options, error));
    if (options->adapter && !ow_path_same(options->adapter, self->folder)) {
        OW_TRY(find_prompting(self, options->adapter, error));
        if (!self->adapter_prompting && !ow_tokenizer_exists(options->adapter))
            OW_TRY(find_prompting_beside(self, &options->strings, error));
    }
    if (self->lacks_template && self->template_folder == self->folder && ow_tokenizer_exists(self->folder) &&
        !options->chat_template && !options->raw)
        return ow_refuse(error,
                         "%s is from Ollama, which keeps its chat template outside the file; give the original "
                         "model's as --chat-template FILE, or use none with --raw",
                         options->model);
    return OW_OK;
}

ow_status ow_pretrained_tokenizer(const ow_pretrained *self, ow_tokenizer **tokenizer, ow_error *error) {
    return ow_tokenizer_load_with(self->tokenizer_folder, self->adapter_prompting, tokenizer, error);
}

// ---- What is trained ----

static ow_status choose_trained(ow_pretrained *self, ow_error *error) {
    static const ow_dtype quantized[] = {
        [OW_QUANTIZE_FP8] = OW_FP8, [OW_QUANTIZE_INT8] = OW_INT8, [OW_QUANTIZE_NF4] = OW_NF4};
    const ow_options *options = self->options;
    ow_graph *graph = &self->model.graph;
    if (options->quantize != OW_QUANTIZE_NONE)
        ow_quantize_mark(&self->model, quantized[options->quantize]);
    if (ow_options_train(options) && options->method == OW_METHOD_FULL) {
        if (ow_config_get(self->model.text_config, "quantization_config"))
            return ow_refuse(error,
                             "--method full: %s is quantized; train an adapter on it, or first make a plain copy with "
                             "`oneway export --format safetensors`",
                             options->model);
        for (ow_value *value = graph->values; value < graph->values + graph->value_count; value++) {
            value->trainable = value->name && !value->fixed;
            value->dtype = value->trainable ? OW_F32 : value->dtype;
        }
        return OW_OK;
    }
    if (!ow_options_train(options) && (!options->adapter || self->leaves_adapter_off))
        return OW_OK;
    const char *name = options->model_name; // PEFT takes no revision in it
    name = ow_path_exists(name) ? name : ow_name(graph, "%.*s", (int)strcspn(name, "@"), name);
    const ow_adapter_options lora = {options->adapter,
                                     options->targets ? options->targets : "all-linear",
                                     (int32_t)options->rank,
                                     options->alpha,
                                     ow_options_train(options) ? options->dropout : 0,
                                     (uint64_t)options->seed,
                                     ow_options_train(options),
                                     name,
                                     options->train_embeddings,
                                     .strength = &options->strength,
                                     .expert_rank = (int32_t)options->expert_rank};
    return ow_adapter_attach(&self->model, &lora, self->report, &self->adapter, error);
}

ow_status ow_pretrained_adapt(ow_pretrained *self, ow_error *error) {
    const char *second = self->options->training_adapter;
    OW_TRY(choose_trained(self, error));
    if (!second || !self->model.is_diffusion)
        return OW_OK;
    return ow_training_adapter_attach(&self->model, second, self->report, &self->training_adapter, error);
}
