// The files are a model's folder. It is opened, and its weights are found.
#include "fuzz/fuzz.h"

#include "model/model.h"

static void open_model(const char *path) {
    const ow_callbacks silence = {sizeof silence};
    ow_model model;
    if (fuzz_accepted(ow_model_open(path, &silence, &model, &test_error)))
        fuzz_accepted(ow_model_bind(&model, &silence, &test_error));
    ow_model_close(&model);
}

void fuzz_safetensors(const fuzz_bundle *bundle) {
    fuzz_write_bundle(bundle);
    open_model(fuzz_folder());
}
