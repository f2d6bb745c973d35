#include "diffusion/vae/tensors.h"

#include "base/numbers.h"
#include "diffusion/vae/original_names.h"
#include "model/diffusion/single_file.h"
#include "model/diffusion/single_file_fp8.h"

#include <math.h>
#include <stdio.h>

// A stored kernel is [outputs,inputs,frames,kernel,kernel], where frames is `kernel` or 1, or is left out. A linear
// layer's is [outputs,inputs], and a vector may have further dimensions of 1.
typedef struct {
    const ow_stored_tensor *stored;
    ow_dtype dtype;
} tensor;

size_t ow_vae_staging_bytes(const ow_vae_step *step) {
    return sizeof(float) * (size_t)OW_MAX(step->outputs, step->inputs * step->kernel * step->kernel * step->kernel);
}

static ow_status find(const ow_weights *tensors, const char *module, const char *suffix, int32_t outputs,
                      int32_t inputs, int32_t kernel, tensor *found, ow_error *error) {
    char name[160];
    snprintf(name, sizeof name, "%s.%s", module, suffix);
    const char *path = ow_file_path(tensors->files[0]);
    const ow_stored_tensor *stored = found->stored = ow_weights_find(tensors, name);
    if (!stored)
        return ow_refuse(error, "%s has no tensor %s, which the pipeline's VAE has", path, name);
    const int least = kernel > 1 ? 4 : inputs > 1 ? 2 : 1;
    bool fits = stored->dimensions >= least && stored->dimensions <= 5;
    for (int i = 0; fits && i < stored->dimensions; i++)
        fits = stored->shape[i] == (i == 0   ? outputs
                                    : i == 1 ? inputs
                                             : kernel) ||
               (i == 2 && stored->dimensions == 5 && stored->shape[i] == 1);
    if (!fits)
        return ow_refuse(error, "%s: %s does not have the shape that it has in the pipeline's VAE: %d x %d x %d x %d",
                         path, name, outputs, inputs, kernel, kernel);
    return ow_stored_dtype(stored, &found->dtype, error);
}

// Without `values` it only checks, as does read_kernel.
static ow_status read_vector(const ow_weights *tensors, const char *module, const char *suffix, int32_t count,
                             void *staging, float *values, ow_error *error) {
    tensor t;
    OW_TRY(find(tensors, module, suffix, count, 1, 1, &t, error));
    if (!values)
        return OW_OK;
    OW_TRY(ow_file_read(t.stored->file, t.stored->offset, staging, t.stored->bytes, error));
    ow_row_to_f32(t.dtype, staging, count, 0, count, values);
    return OW_OK;
}

static ow_status read_kernel(const ow_weights *tensors, const ow_vae_step *step, void *staging, float *values,
                             ow_error *error) {
    tensor t;
    OW_TRY(find(tensors, step->module, "weight", step->outputs, step->inputs, step->kernel, &t, error));
    const int64_t inputs = step->inputs, taps = (int64_t)step->kernel * step->kernel;
    const int64_t stored_taps = t.stored->dimensions == 5 ? taps * t.stored->shape[2] : taps;
    const size_t bytes = ow_row_bytes(t.dtype, inputs * stored_taps);
    for (int64_t output = 0; values && output < step->outputs; output++) {
        OW_TRY(ow_file_read(t.stored->file, t.stored->offset + (uint64_t)output * bytes, staging, bytes, error));
        for (int64_t input = 0; input < inputs; input++) {
            float last_frame[3 * 3];
            ow_row_to_f32(t.dtype, staging, inputs * stored_taps, (input + 1) * stored_taps - taps, taps, last_frame);
            for (int64_t tap = 0; tap < taps; tap++)
                values[(output * taps + tap) * inputs + input] = last_frame[tap];
        }
    }
    return OW_OK;
}

ow_status ow_vae_read_step(const ow_weights *tensors, const ow_vae_network *network, const ow_vae_step *step,
                           const ow_vae_weights *weights, ow_error *error) {
    if (!step->module)
        return OW_OK;
    void *staging = weights->staging;
    const bool grouped = network->norm_groups > 0;
    if (step->norm)
        OW_TRY(read_vector(tensors, step->norm, grouped ? "weight" : "gamma", step->inputs, staging,
                           weights->norm_weight, error));
    if (step->norm && grouped)
        OW_TRY(read_vector(tensors, step->norm, "bias", step->inputs, staging, weights->norm_bias, error));
    OW_TRY(read_kernel(tensors, step, staging, weights->kernel, error));
    return read_vector(tensors, step->module, "bias", step->outputs, staging, weights->bias, error);
}

static ow_status check_half(const ow_weights *tensors, const ow_vae_network *network, const ow_vae_half *half,
                            ow_error *error) {
    for (size_t i = 0; i < half->count; i++)
        OW_TRY(ow_vae_read_step(tensors, network, &half->steps[i], &(ow_vae_weights){0}, error));
    return OW_OK;
}

static ow_status read_statistics(const ow_weights *tensors, ow_vae_network *network, ow_error *error) {
    const int32_t count = ow_vae_packed_channels(network);
    float staging[OW_COUNT(network->mean)];
    OW_TRY(read_vector(tensors, network->batch_norm, "running_mean", count, staging, network->mean, error));
    OW_TRY(read_vector(tensors, network->batch_norm, "running_var", count, staging, network->deviation, error));
    for (int32_t i = 0; i < count; i++)
        network->deviation[i] = sqrtf(network->deviation[i] + network->batch_norm_epsilon);
    return OW_OK;
}

static ow_status open_tensors(const char *path, ow_vae_network *network, ow_weights *tensors, ow_error *error) {
    OW_TRY(ow_open_part_file(tensors, path, OW_VAE_FILE, error));
    OW_TRY(ow_present_single_file_fp8(tensors, "", path, error));
    OW_TRY(ow_vae_rename_tensors(network, tensors, error));
    OW_TRY(check_half(tensors, network, &network->encoder, error));
    OW_TRY(check_half(tensors, network, &network->decoder, error));
    return network->batch_norm ? read_statistics(tensors, network, error) : OW_OK;
}

ow_status ow_vae_open_tensors(const char *path, ow_vae_network *network, ow_weights *tensors, ow_error *error) {
    const ow_status status = open_tensors(path, network, tensors, error);
    if (status != OW_OK) {
        ow_weights_close(tensors);
        *tensors = (ow_weights){0};
    }
    return status;
}
