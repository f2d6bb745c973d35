// Opening a model as a run does: a folder, with or without an adapter in it, or a GGUF file.
#include "fuzz/fuzz.h"

#include "diffusion/vae/original_names.h"
#include "format/template.h"
#include "model/adapter/adapter.h"
#include "model/diffusion/single_file.h"
#include "model/gguf.h"
#include "os/path.h"

static const ow_callbacks silence = {sizeof silence};

// A row may be a view, which is put together from several tensors as it is read.
static void read_last_rows(const ow_graph *graph) {
    static char row[1 << 16];
    for (const ow_value *value = graph->values; value < graph->values + graph->value_count; value++) {
        const ow_source *source = &value->source;
        const size_t bytes = source->file ? ow_row_bytes(source->dtype, value->cols) : 0;
        if (bytes > 0 && bytes <= sizeof row) // GPTQ's zeros and groups are checked as they are read
            fuzz_accepted(ow_file_read(source->file, source->offset + (uint64_t)(value->rows - 1) * bytes, row, bytes,
                                       &test_error));
    }
}

static void bind(ow_model *model) {
    if (fuzz_accepted(ow_model_bind(model, &silence, &test_error)))
        read_last_rows(&model->graph);
}

static void attach_adapter(ow_model *model) {
    ow_adapter adapter = {0};
    const ow_adapter_options options = {fuzz_folder(), .trainable = true, .base_name = "base"};
    if (fuzz_accepted(ow_adapter_attach(model, &options, &silence, &adapter, &test_error)))
        read_last_rows(&model->graph);
    ow_adapter_close(&adapter);
}

static void rename_vae(const char *path) {
    static const ow_vae_network network = {.halvings = 3, .blocks = 2};
    OW_SCOPED(ow_weights_close) ow_weights tensors = {0};
    if (fuzz_accepted(ow_open_part_file(&tensors, path, OW_VAE_FILE, &test_error)))
        fuzz_accepted(ow_vae_rename_tensors(&network, &tensors, &test_error));
}

void fuzz_safetensors(const fuzz_bundle *bundle) {
    fuzz_write_bundle(bundle);
    if (ow_path_exists(fuzz_path("vae.safetensors")))
        rename_vae(fuzz_path("vae.safetensors"));
    ow_model model;
    if (fuzz_accepted(ow_model_open(fuzz_folder(), &silence, &model, &test_error)))
        (ow_path_exists(fuzz_path(model.is_diffusion ? OW_IMAGE_ADAPTER_WEIGHTS : OW_ADAPTER_CONFIG)) ? attach_adapter
                                                                                                      : bind)(&model);
    ow_model_close(&model);
}

static void open_unpacked(ow_gguf *gguf, const char *folder) {
    ow_model model;
    if (fuzz_accepted(ow_model_open(folder, &silence, &model, &test_error)) &&
        fuzz_accepted(ow_gguf_give_tensors(gguf, &model, &test_error)))
        bind(&model);
    ow_model_close(&model);
    fuzz_check_tokenizer(folder, "ab 1", 4);
    ow_template *template;
    if (fuzz_accepted(ow_template_load(folder, false, &template, &test_error)))
        ow_template_free(template);
}

// The first file is opened. Others may be its parts.
void fuzz_gguf(const fuzz_bundle *bundle) {
    if (bundle->count == 0)
        return;
    fuzz_write_bundle(bundle);
    ow_gguf gguf;
    char *folder = NULL;
    if (fuzz_accepted(ow_gguf_open(fuzz_path(bundle->files[0].name), &gguf, &test_error)) &&
        fuzz_accepted(ow_gguf_accept_header(&gguf, &test_error)) &&
        fuzz_accepted(ow_gguf_unpack(&gguf, fuzz_folder(), &silence, &folder, &test_error)))
        open_unpacked(&gguf, folder);
    ow_free(folder);
    ow_gguf_close(&gguf);
}
