#include "model/diffusion/pipeline.h"

#include <math.h>

static ow_status read_scheduler(ow_config *config, ow_pipeline *pipeline) {
    static const char *const unsupported[] = {"use_karras_sigmas", "use_exponential_sigmas", "use_beta_sigmas",
                                              "invert_sigmas", "stochastic_sampling"};
    const json_t *root = config->root;
    if (strcmp(ow_config_text(config, root, "_class_name", ""), "FlowMatchEulerDiscreteScheduler") != 0)
        ow_config_refuse(config, "only FlowMatchEulerDiscreteScheduler is supported");
    if (strcmp(ow_config_text(config, root, "time_shift_type", "exponential"), "exponential") != 0 ||
        ow_config_number(config, root, "num_train_timesteps", 1000) != 1000)
        ow_config_refuse(config, "time_shift_type must be exponential, and num_train_timesteps 1000");
    for (size_t i = 0; i < OW_COUNT(unsupported); i++)
        ow_refuse_if_set(config, unsupported[i]);
    pipeline->last_level = ow_config_number(config, root, "shift_terminal", 0);
    pipeline->shift_base = log(ow_config_number(config, root, "shift", 1));
    if (ow_config_flag(config, root, "use_dynamic_shifting", false)) {
        const double small = ow_config_number(config, root, "base_image_seq_len", 256),
                     base = ow_config_number(config, root, "base_shift", 0.5);
        pipeline->shift_slope = (ow_config_number(config, root, "max_shift", 1.15) - base) /
                                (ow_config_number(config, root, "max_image_seq_len", 4096) - small);
        pipeline->shift_base = base - pipeline->shift_slope * small;
    }
    if (!isfinite(pipeline->shift_base) || pipeline->last_level >= 1)
        ow_config_refuse(config, "its shifts are out of range");
    return config->status;
}

static ow_status read_index(ow_config *config, ow_pipeline *pipeline) {
    const char *name = ow_config_text(config, config->root, "_class_name", "");
    if (strcmp(name, pipeline->family->pipeline_class) != 0)
        ow_config_refuse(config, "the pipeline \"%s\" is not supported; with this transformer, only %s is", name,
                         pipeline->family->pipeline_class);
    pipeline->distilled = ow_config_flag(config, config->root, "is_distilled", false);
    return config->status;
}

static ow_status read_file(const char *folder, const char *name, ow_status (*read)(ow_config *, ow_pipeline *),
                           ow_pipeline *pipeline, ow_error *error) {
    OW_SCOPED(ow_free_at) char *path = ow_format("%s/%s", folder, name);
    json_auto_t *root = NULL;
    OW_TRY(path ? ow_json_read_object(path, &root, error) : ow_out_of_memory(error));
    return read(&(ow_config){root, path, NULL, OW_OK, error}, pipeline);
}

ow_status ow_pipeline_open(const char *folder, const ow_model *transformer, ow_pipeline *pipeline, ow_error *error) {
    *pipeline = (ow_pipeline){ow_diffusion_family_named(transformer->family)};
    pipeline->rope = ow_read_rope_axes(&(ow_config){transformer->text_config, transformer->folder, NULL, OW_OK, error},
                                       pipeline->family->rope_axes);
    if (!folder)
        return OW_OK;
    OW_TRY(read_file(folder, OW_PIPELINE_INDEX, read_index, pipeline, error));
    return read_file(folder, "scheduler/scheduler_config.json", read_scheduler, pipeline, error);
}

double ow_scheduled_shift(const ow_pipeline *pipeline, int64_t patches) {
    return pipeline->shift_base + pipeline->shift_slope * (double)patches;
}

static double shifted(double level, double shift) {
    return exp(shift) / (exp(shift) + 1 / level - 1);
}

float ow_sampling_level(const ow_pipeline *pipeline, int64_t patches, int64_t step, int64_t steps) {
    if (step == steps)
        return 0;
    const bool fitted = pipeline->family->sampling_shift && pipeline->shift_slope != 0;
    const double shift =
        fitted ? pipeline->family->sampling_shift(patches, steps) : ow_scheduled_shift(pipeline, patches);
    const double level = shifted(1 - (double)step / (double)steps, shift), last = shifted(1 / (double)steps, shift);
    return (float)(pipeline->last_level > 0 && steps > 1 ? 1 - (1 - level) * (1 - pipeline->last_level) / (1 - last)
                                                         : level);
}

void ow_time_features(const ow_pipeline *pipeline, float level, int32_t count, float *features) {
    const int32_t half = count / 2;
    for (int32_t i = 0; i < half; i++) {
        const float frequency = expf((float)-log(10000) * (float)i / (float)half);
        const float angle = pipeline->family->time_angle(level, frequency);
        features[i] = cosf(angle);
        features[half + i] = sinf(angle);
    }
}

static void place_row(const ow_diffusion_family *family, ow_patch_grid grid, int32_t row, int32_t place[OW_MAX_AXES]) {
    int32_t patch = row - grid.context - grid.width * grid.height, control = 0;
    if (patch < 0) {
        family->place(grid, row, place);
        return;
    }
    for (; patch >= grid.controls[control].width * grid.controls[control].height; control++)
        patch -= grid.controls[control].width * grid.controls[control].height;
    family->place_control(grid, control, patch, place);
}

void ow_patch_rotations(const ow_pipeline *pipeline, ow_patch_grid grid, float *rotations) {
    const ow_rope_axes *rope = &pipeline->rope;
    int64_t pairs = 0, pair = 0;
    for (int32_t axis = 0; axis < rope->axes; axis++)
        pairs += rope->sizes[axis] / 2;
    for (int32_t axis = 0; axis < rope->axes; axis++) {
        for (int32_t i = 0; i < rope->sizes[axis]; i += 2, pair++) {
            const double frequency = pow(rope->theta, -(double)i / rope->sizes[axis]);
            for (int32_t row = 0; row < grid.context + ow_grid_patches(grid); row++) {
                int32_t place[OW_MAX_AXES] = {0};
                place_row(pipeline->family, grid, row, place);
                rotations[2 * pairs * row + pair] = (float)cos(place[axis] * frequency);
                rotations[2 * pairs * row + pairs + pair] = (float)sin(place[axis] * frequency);
            }
        }
    }
}
