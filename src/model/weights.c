#include "model/weights.h"

void ow_expect_stored_dtypes(ow_config *config, ow_model *model) {
    if (ow_config_get(model->config, "quantization_config"))
        ow_config_refuse(config, "it has a quantization_config, and quantized checkpoints are not read; use the "
                                 "original model with --quantize");
}

ow_status ow_open_weights(ow_model *model, ow_error *error) {
    return ow_checkpoint_add_model(&model->checkpoint, model->folder, error);
}
