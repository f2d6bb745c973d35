#include "session/pretrained.h"

#include "format/folder.h"
#include "format/hub.h"
#include "model/adapter/lokr.h"
#include "model/diffusion/pipeline.h"
#include "model/diffusion/single_file.h"
#include "model/gguf.h"
#include "options/resolved.h"

static bool is_local(const ow_pretrained *self) {
    return ow_path_is_folder(self->options->model);
}

static bool has_single_file(const ow_pretrained *self) {
    return self->options->transformer && self->model.is_diffusion;
}

// Those that no single file supplies.
static ow_hub_weights wanted_weights(const ow_options *options) {
    return (options->text_encoder ? 0 : OW_TEXT_ENCODER_WEIGHTS) | (options->vae ? 0 : OW_VAE_WEIGHTS) |
           (options->transformer ? 0 : OW_TRANSFORMER_WEIGHTS);
}

static ow_status bind_weights(ow_pretrained *self, ow_error *error) {
    self->has_weights = true;
    if (has_single_file(self))
        OW_TRY(ow_open_single_file(&self->model, self->options->transformer, error));
    OW_TRY(ow_model_bind(&self->model, self->report, error));
    return ow_merge_lokrs(&self->adapter, &self->model, error);
}

static ow_status open_gguf(ow_pretrained *self, ow_gguf *gguf, ow_error *error) {
    OW_TRY(ow_gguf_accept_header(gguf, error));
    self->lacks_template = gguf->is_ollamas && !json_object_get(gguf->values, "tokenizer.chat_template");
    OW_TRY(ow_gguf_unpack(gguf, self->options->scratch, self->report, &self->folder, error));
    const ow_status status = ow_model_open(self->folder, self->report, &self->model, error);
    if (status != OW_OK)
        ow_error_prefix(error, "%s, as unpacked into ", gguf->path);
    if (status != OW_OK || self->options->command == OW_INSPECT)
        return status;
    OW_TRY(ow_gguf_give_tensors(gguf, &self->model, error));
    return bind_weights(self, error);
}

// Any file is taken for GGUF, whatever its name: Ollama's have no ending.
static ow_status open_file(ow_pretrained *self, const char *path, ow_error *error) {
    OW_SCOPED(ow_gguf_close) ow_gguf gguf = {0};
    const ow_status status = ow_gguf_open(path, &gguf, error);
    if (status == OW_REFUSED && ow_ends_with(path, ".safetensors"))
        return ow_refuse(
            error,
            "--model %s holds only weights; name the folder that has its config.json, or for an image "
            "model, give it as --transformer, with --text-encoder and --vae or with its pipeline as --model",
            path);
    return status == OW_OK ? open_gguf(self, &gguf, error) : status;
}

static ow_status find_transformer(ow_pretrained *self, ow_error *error) {
    if (!ow_folder_has(self->folder, OW_PIPELINE_INDEX))
        return OW_OK;
    self->transformer_folder = ow_format("%s/transformer", self->folder);
    if (!self->transformer_folder)
        return ow_out_of_memory(error);
    if (ow_path_is_folder(self->transformer_folder))
        return OW_OK;
    ow_error_set(error, "%s is a pipeline without a transformer", self->options->model);
    ow_list_diffusion_families(error);
    return OW_REFUSED;
}

// A hub model's weights are fetched only once the run is known to fit, so that no mistake costs a download.
ow_status ow_pretrained_open(ow_pretrained *self, ow_error *error) {
    const ow_command command = self->options->command;
    if (ow_path_exists(self->options->model) && !is_local(self))
        return open_file(self, self->options->model, error);
    OW_SCOPED(ow_free_at) char *path = NULL;
    OW_TRY(ow_hub_resolve(self->options->model, OW_NO_WEIGHTS, ow_gguf_accept_header, self->report, &path, error));
    if (!ow_path_is_folder(path))
        return open_file(self, path, error);
    self->folder = path;
    path = NULL;
    OW_TRY(find_transformer(self, error));
    const char *folder = self->transformer_folder ? self->transformer_folder : self->folder;
    OW_TRY(ow_model_open(folder, self->report, &self->model, error));
    const bool at_hand = has_single_file(self) || (is_local(self) && (command != OW_PLAN || ow_weights_exists(folder)));
    if (command == OW_INSPECT || !at_hand)
        return OW_OK;
    OW_TRY(bind_weights(self, error));
    // A hub pipeline's encoders may be yet to come.
    self->has_weights = is_local(self) || command == OW_PLAN || wanted_weights(self->options) == OW_NO_WEIGHTS;
    return OW_OK;
}

ow_status ow_pretrained_fetch(ow_pretrained *self, ow_error *error) {
    if (self->has_weights)
        return OW_OK;
    OW_SCOPED(ow_free_at) char *folder = NULL;
    OW_TRY(ow_hub_resolve(self->options->model, wanted_weights(self->options), NULL, self->report, &folder, error));
    if (!ow_path_same(folder, self->folder))
        return ow_fail(error, "%s changed on the hub just now; run the command again", self->options->model);
    self->has_weights = true;
    return has_single_file(self) ? OW_OK : bind_weights(self, error);
}

const char *ow_pretrained_commit(const ow_pretrained *self) {
    static const char mark[] = "/snapshots/";
    if (ow_path_exists(self->options->model_name))
        return NULL;
    const ow_weights *weights = &self->model.weights; // a GGUF file's folder is in scratch
    const bool in_folder = strstr(self->folder, mark) || weights->file_count == 0;
    for (const char *at = in_folder ? self->folder : ow_file_path(weights->files[0]); (at = strstr(at, mark)); at++)
        if (strspn(at + strlen(mark), "0123456789abcdef") == OW_COMMIT_DIGITS)
            return at + strlen(mark);
    return NULL;
}

void ow_spare_page_cache(const ow_weights *files, uint64_t beside, uint64_t cap) {
    uint64_t bytes = beside;
    for (size_t i = 0; i < files->file_count; i++)
        bytes += ow_file_size(files->files[i]);
    for (size_t i = 0; bytes > cap && i < files->file_count; i++)
        ow_file_bypass_cache(files->files[i]);
}

void ow_pretrained_close(ow_pretrained *self) {
    ow_adapter_close(&self->adapter);
    ow_adapter_close(&self->training_adapter);
    ow_model_close(&self->model);
    ow_free(self->transformer_folder);
    ow_free(self->folder);
}
