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
    if (!ow_config_flag(config, root, "use_dynamic_shifting", false)) {
        pipeline->distilled |= ow_config_number(config, root, "shift", 1) == pipeline->family->distilled.known_by_shift;
    } else {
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

static void read_blocks(ow_config *config, ow_caption_recipe *caption) {
    const json_t *list = ow_config_get(config->root, "text_encoder_select_layers");
    if (!list)
        return;
    bool valid = json_array_size(list) >= 1 && json_array_size(list) <= OW_COUNT(caption->blocks);
    caption->block_count = valid ? (int32_t)json_array_size(list) : 0;
    for (int32_t i = 0; valid && i < caption->block_count; i++) {
        const json_int_t block = json_integer_value(json_array_get(list, (size_t)i));
        valid = block > (i > 0 ? caption->blocks[i - 1] : 0) && block <= OW_MAX_BLOCKS;
        caption->blocks[i] = valid ? (int32_t)block : 0;
    }
    if (!valid)
        ow_config_refuse(config, "text_encoder_select_layers must be up to %zu layers, rising from 1 or more",
                         OW_COUNT(caption->blocks));
}

static void read_fixed_levels(ow_config *config, ow_pipeline *pipeline) {
    const json_t *list = ow_config_get(config->root, "sample_sigmas");
    if (!list)
        return;
    double *levels = pipeline->fixed_levels;
    bool valid = json_array_size(list) >= 1 && json_array_size(list) <= OW_MOST_FIXED_LEVELS;
    pipeline->fixed_level_count = valid ? (int32_t)json_array_size(list) : 0;
    for (int32_t i = 0; valid && i < pipeline->fixed_level_count; i++) {
        levels[i] = json_number_value(json_array_get(list, (size_t)i));
        valid = levels[i] > 0 && (i > 0 ? levels[i] < levels[i - 1] : levels[i] <= 1);
    }
    if (!valid)
        ow_config_refuse(config, "sample_sigmas must be up to %d numbers that fall from 1 or less, and stay above 0",
                         OW_MOST_FIXED_LEVELS);
}

static ow_status read_index(ow_config *config, ow_pipeline *pipeline) {
    const char *name = ow_config_text(config, config->root, "_class_name", "");
    const ow_diffusion_family *family = pipeline->family;
    while (family && strcmp(name, family->pipeline_class) != 0)
        family = family->variant;
    if (!family)
        ow_config_refuse(config, "the pipeline \"%s\" is not supported; with this transformer, %s is", name,
                         pipeline->family->pipeline_class);
    pipeline->family = family ? family : pipeline->family;
    pipeline->caption = pipeline->family->caption;
    if (ow_config_number(config, config->root, "patch_size", 2) != 2)
        ow_config_refuse(config, "patch_size must be 2");
    read_blocks(config, &pipeline->caption);
    read_fixed_levels(config, pipeline);
    pipeline->distilled =
        ow_config_flag(config, config->root, "is_distilled", false) || pipeline->fixed_level_count > 0;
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
    pipeline->caption = pipeline->family->caption;
    pipeline->rope = ow_read_rope_axes(&(ow_config){transformer->text_config, transformer->folder, NULL, OW_OK, error},
                                       pipeline->family->rope_axes);
    if (!folder)
        return OW_OK;
    OW_TRY(read_file(folder, OW_PIPELINE_INDEX, read_index, pipeline, error));
    pipeline->controls_at_zero =
        pipeline->family->needs_control && json_is_true(json_object_get(transformer->text_config, "zero_cond_t"));
    return read_file(folder, "scheduler/scheduler_config.json", read_scheduler, pipeline, error);
}

double ow_scheduled_shift(const ow_pipeline *pipeline, int64_t patches) {
    return pipeline->shift_base + pipeline->shift_slope * (double)patches;
}

static double shifted(double level, double shift) {
    return exp(shift) / (exp(shift) + 1 / level - 1);
}

static double sampling_shift(const ow_pipeline *pipeline, int64_t patches, int64_t steps) {
    const ow_diffusion_family *family = pipeline->family;
    const bool dynamic = pipeline->shift_slope != 0;
    if (dynamic && pipeline->distilled && family->distilled.sampling_shift != 0)
        return family->distilled.sampling_shift;
    return dynamic && family->sampling_shift ? family->sampling_shift(patches, steps)
                                             : ow_scheduled_shift(pipeline, patches);
}

float ow_sampling_level(const ow_pipeline *pipeline, int64_t patches, int64_t step, int64_t steps) {
    if (step == steps)
        return 0;
    const bool fixed = steps == pipeline->fixed_level_count;
    const double shift = sampling_shift(pipeline, patches, steps);
    const double level = shifted(fixed ? pipeline->fixed_levels[step] : 1 - (double)step / (double)steps, shift);
    const double last = shifted(fixed ? pipeline->fixed_levels[steps - 1] : 1 / (double)steps, shift);
    return (float)(pipeline->last_level > 0 && steps > 1 ? 1 - (1 - level) * (1 - pipeline->last_level) / (1 - last)
                                                         : level);
}

ow_patch_grid ow_pad_grid(const ow_pipeline *pipeline, ow_patch_grid grid) {
    const int32_t multiple = OW_MAX(pipeline->family->row_multiple, 1), patches = ow_grid_patches(grid);
    grid.padding = (int32_t)ow_ceil_div(patches, multiple) * multiple - patches;
    grid.context = (int32_t)ow_ceil_div(grid.context, multiple) * multiple + grid.padding;
    return grid;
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
