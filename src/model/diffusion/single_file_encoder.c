// A text encoder's file has transformers' names, or llama.cpp's if it is GGUF.
#include "model/diffusion/single_file.h"

#include "model/diffusion/single_file_fp8.h"
#include "model/gguf.h"

// An encoder never reaches its head, so files have one or not, whatever the config says. Where it calls for one, the
// embedding stands in, which has the same shape.
static ow_status replace_head(const ow_model *model, ow_weights *weights, const char *head, const char *embedding,
                              ow_error *error) {
    ow_stored_tensor table = {0};
    for (const ow_stored_tensor *t = weights->tensors; t < weights->tensors + weights->tensor_count; t++) {
        if (ow_ends_with(t->name, embedding))
            table = *t;
        if (strcmp(t->name, head) == 0 || t == ow_stored_head(model))
            ow_weights_hide(weights, t);
    }
    if (table.name && !model->tied) {
        ow_dtype dtype;
        OW_TRY(ow_stored_dtype(&table, &dtype, error));
        table.name = head;
        OW_TRY(ow_weights_add_tensor(weights, table, dtype, error));
    }
    return ow_weights_settle(weights, error);
}

static ow_status bind(ow_model *model, ow_gguf *file, const ow_callbacks *report, ow_error *error) {
    if (ow_weights_find(&file->weights, "token_embd.weight")) {
        OW_TRY(replace_head(model, &file->weights, "output.weight", "token_embd.weight", error));
        OW_TRY(ow_gguf_give_tensors(file, model, error));
    } else {
        model->weights = file->weights;
        file->weights = (ow_weights){0};
        OW_TRY(ow_present_single_file_fp8(&model->weights, "", file->path, error));
        OW_TRY(replace_head(model, &model->weights, "lm_head.weight", "embed_tokens.weight", error));
    }
    return ow_model_bind(model, report, error);
}

ow_status ow_bind_text_encoder_file(ow_model *model, const char *path, const ow_callbacks *report, ow_error *error) {
    OW_SCOPED(ow_gguf_close) ow_gguf file = {path};
    OW_TRY(ow_open_part_file(&file.weights, path, OW_TEXT_ENCODER_FILE, error));
    const ow_status status = bind(model, &file, report, error);
    if (status == OW_REFUSED)
        ow_error_prefix(error, "--text-encoder %s is not read as this pipeline's: ", path);
    return status;
}
