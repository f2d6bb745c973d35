#include "model/vision/vision.h"

#include "graph/images.h"
#include "graph/verify.h"

static const ow_vision_family *const families[] = {
    &ow_idefics3_vision, &ow_smolvlm_vision,     &ow_qwen2_5_vl_vision, &ow_qwen3_vl_vision, &ow_qwen3_vl_moe_vision,
    &ow_qwen3_5_vision,  &ow_qwen3_5_moe_vision, &ow_gemma3_vision,     &ow_gemma4_vision,   &ow_gemma4_unified_vision};

enum { MOST_PATCHES = 1 << 24 }; // of an image

const ow_vision_family *ow_vision_family_of(const ow_model *model) {
    const char *type = json_string_value(json_object_get(model->config, "model_type"));
    for (size_t i = 0; model->multimodal && i < OW_COUNT(families); i++)
        if (strcmp(type, families[i]->model_type) == 0)
            return families[i];
    return NULL;
}

// ---- The processor ----

// transformers 5 saves the image processor's settings inside the processor's; before that they had a file of their own.
static ow_status read_processor(const char *folder, json_t **settings, const char **file, ow_error *error) {
    json_auto_t *of_images = NULL;
    OW_TRY(ow_json_read_optional(folder, "processor_config.json", settings, error));
    of_images = json_incref(json_object_get(*settings, "image_processor"));
    *file = json_is_object(of_images) ? "processor_config.json" : "preprocessor_config.json";
    if (!json_is_object(of_images)) {
        json_decref(of_images);
        of_images = NULL;
        OW_TRY(ow_json_read_optional(folder, *file, &of_images, error));
    }
    if (!of_images)
        return ow_refuse(error,
                         "%s has no preprocessor_config.json, which says how the model takes images; copy that and "
                         "processor_config.json from the model that it was made from",
                         folder);
    *settings = *settings ? *settings : json_object();
    return *settings && json_object_update(*settings, of_images) == 0 ? OW_OK : ow_out_of_memory(error);
}

static void read_colours(ow_config *processor, const char *key, float *colours) {
    const json_t *given = ow_config_get(processor->root, key);
    for (size_t c = 0; c < 3; c++) {
        const json_t *value = json_is_array(given) ? json_array_get(given, c) : given;
        colours[c] = given ? (float)json_number_value(value) : 0.5F;
        if (given && !json_is_number(value))
            ow_config_refuse(processor, "\"%s\" must be a number, or one for each of three colours", key);
    }
}

static void read_usual_keys(ow_vision *vision, ow_config *processor) {
    const bool normalizes = ow_config_flag(processor, processor->root, "do_normalize", true);
    read_colours(processor, "image_mean", vision->mean);
    read_colours(processor, "image_std", vision->deviation);
    for (int c = 0; c < 3; c++) {
        vision->mean[c] = normalizes ? vision->mean[c] : 0;
        vision->deviation[c] = normalizes ? vision->deviation[c] : 1;
        if (!(vision->deviation[c] > 0))
            ow_config_refuse(processor, "\"image_std\" must be above 0");
    }
    vision->rescale = ow_config_flag(processor, processor->root, "do_rescale", true)
                          ? (float)ow_config_number(processor, processor->root, "rescale_factor", 1.0 / 255)
                          : 1;
    vision->filter = (ow_image_filter)ow_config_size(processor, "resample", OW_BICUBIC, OW_BICUBIC);
}

ow_status ow_vision_open(const ow_model *model, const char *processor_folder, int64_t max_pixels,
                         const ow_callbacks *report, ow_vision *vision, ow_error *error) {
    *vision = (ow_vision){ow_vision_family_of(model),
                          json_deep_copy(model->config),
                          json_incref(model->text_config),
                          .max_pixels = max_pixels,
                          .merge = 1,
                          .depth = 1};
    const char *file;
    OW_TRY(read_processor(processor_folder, &vision->processor, &file, error));
    vision->config_path = ow_arena_format(&vision->memory, "%s/config.json", model->folder);
    const char *path = ow_arena_format(&vision->memory, "%s/%s", processor_folder, file);
    if (!vision->config || !vision->config_path || !path)
        return ow_out_of_memory(error);
    ow_config config = {vision->config, vision->config_path, report, OW_OK, error},
              processor = {vision->processor, path, report, OW_OK, error};
    if (!json_is_object(json_object_get(vision->config, "vision_config")))
        return ow_refuse(error, "%s has no \"vision_config\", so the model cannot take images", config.path);
    read_usual_keys(vision, &processor);
    OW_TRY(processor.status);
    vision->family->read(vision, &config, &processor);
    OW_TRY(config.status);
    OW_TRY(processor.status);
    if (vision->lookup_id >= model->vocabulary)
        return ow_refuse(error, "%s: the token of images, %d, is past the vocabulary", config.path, vision->lookup_id);
    return OW_OK;
}

void ow_vision_close(ow_vision *vision) {
    json_decref(vision->config);
    json_decref(vision->text_config);
    json_decref(vision->processor);
    ow_arena_free(&vision->memory);
    *vision = (ow_vision){0};
}

ow_status ow_vision_lay_out(const ow_vision *vision, int32_t width, int32_t height, ow_image_layout *layout,
                            ow_error *error) {
    *layout = (ow_image_layout){.views = 1};
    const char *problem = vision->family->lay_out(vision, width, height, layout);
    if (problem)
        return ow_refuse(error, "it is %d x %d pixels, and %s", width, height, problem);
    if ((double)layout->views * layout->tokens * vision->merge > MOST_PATCHES ||
        (double)layout->views * layout->width * layout->height > OW_IMAGE_MOST_PIXELS)
        return ow_refuse(error, "the model's processor would make it too large; give --max-pixels");
    layout->positions = layout->positions ? layout->positions : layout->views * layout->tokens;
    return OW_OK;
}

ow_status ow_vision_resize(const ow_vision *vision, const ow_image_layout *layout, const ow_image *image,
                           uint8_t *pixels, ow_error *error) {
    if (vision->family->resize)
        return vision->family->resize(vision, layout, image, pixels, error);
    return ow_image_resize(image, layout->width, layout->height, vision->filter, pixels, error);
}

// Resizing holds the image at its new width and old height, and a few weights for each row and column.
uint64_t ow_vision_resize_bytes(const ow_vision *vision, const ow_image_layout *layout, int32_t height) {
    const uint64_t side = (uint64_t)OW_MAX(vision->working_side, layout->width);
    return 3 * side * ((uint64_t)height + 3 * (uint64_t)vision->working_side) + 4 * OW_MIB;
}

void ow_vision_fill(const ow_vision *vision, const ow_image_layout *layout, const uint8_t *pixels,
                    const int32_t *widths, ow_tower_view *view) {
    const int32_t patches = layout->tokens * vision->merge;
    for (int i = 0; i < OW_MAX_TOWER_INPUTS; i++)
        if (widths[i] > 0)
            memset(view->inputs[i], 0, (size_t)patches * (size_t)widths[i] * sizeof(float));
    for (int32_t patch = 0; patch < patches; patch++)
        view->ids[patch] = view->positions[patch] = patch;
    for (int32_t token = 0; token < layout->tokens; token++)
        view->order[token] = token;
    vision->family->fill(vision, layout, pixels, view);
}

// ---- The tower ----

typedef struct {
    const ow_vision *vision;
    const ow_model *model;
    ow_config config;
} builder;

static void build(void *context, ow_graph *graph) {
    builder *self = context;
    const ow_value *embedding = &self->model->graph.values[ow_model_embedding(self->model)];
    const int32_t cols = self->vision->depth * embedding->cols;
    const ow_dtype dtype = embedding->dtype <= OW_BF16 ? embedding->dtype : OW_BF16;
    const size_t first = graph->value_count;
    self->vision->family->build(self->vision, &self->config, graph);
    if (!graph->failed && ow_cols_of(graph, graph->outputs) != cols)
        ow_config_refuse(&self->config, "its vision tower gives rows of %d, but its text model takes %d",
                         ow_cols_of(graph, graph->outputs), cols);
    for (ow_value *value = graph->values + first; value < graph->values + graph->value_count; value++) {
        value->in_tower = value->name != NULL;
        value->dtype = value->name ? dtype : value->dtype;
    }
}

static builder builder_of(const ow_vision *vision, const ow_model *model, ow_error *error) {
    static const ow_callbacks silence = {sizeof silence}; // a tower is built more than once
    return (builder){vision, model, {vision->config, vision->config_path, &silence, OW_OK, error}};
}

ow_status ow_vision_build_tower(const ow_vision *vision, const ow_model *model, ow_graph *tower, ow_error *error) {
    builder self = builder_of(vision, model, error);
    build(&self, tower);
    OW_TRY(self.config.status);
    ow_graph_verify(tower, "building the vision tower");
    return ow_graph_status(tower, error);
}

void ow_count_tower(ow_model *model, const ow_graph *graph) {
    model->tower_parameters = model->tower_bytes = 0;
    for (const ow_value *value = graph->values; value < graph->values + graph->value_count; value++) {
        model->tower_parameters += value->in_tower ? (uint64_t)value->rows * (uint64_t)value->cols : 0;
        model->tower_bytes += value->in_tower ? ow_value_bytes(value) : 0;
    }
}

ow_status ow_vision_join_tower(const ow_vision *vision, ow_model *model, ow_error *error) {
    builder self = builder_of(vision, model, error);
    ow_graph_take_images(&model->graph, vision->depth);
    ow_graph_join_tower(&model->graph, vision->merge, build, &self);
    OW_TRY(self.config.status);
    OW_TRY(ow_graph_status(&model->graph, error));
    ow_count_tower(model, &model->graph);
    return model->weights.tensor_count > 0 ? ow_bind_tower(model, &model->graph, error) : OW_OK;
}

const char *ow_next_tower_name(const ow_model *model, ow_graph *graph, const char *name, size_t *index) {
    const ow_vision_family *family = ow_vision_family_of(model);
    if (*index == 0) {
        ++*index;
        return name;
    }
    while (*index <= OW_COUNT(family->renames)) {
        const char *module = family->renames[*index - 1].module, *stored = family->renames[*index - 1].stored;
        ++*index;
        if (module && ow_starts_with(name, module))
            return ow_name(graph, "%s%s", stored, name + strlen(module));
    }
    return NULL;
}

// A convolution's weight counts as a matrix with a row for each output.
static ow_status bind_weight(const ow_stored_tensor *tensor, ow_value *value, ow_error *error) {
    ow_stored_tensor flat = *tensor;
    double elements = 1;
    for (int i = 0; i < tensor->dimensions; i++)
        elements *= (double)tensor->shape[i];
    if (tensor->dimensions > 2 && elements == (double)value->rows * value->cols) {
        flat.dimensions = 2;
        flat.shape[0] = value->rows;
        flat.shape[1] = value->cols;
    }
    OW_TRY(ow_source_of(&flat, value->vector ? 0 : value->rows, value->cols, &value->source, error));
    value->name = value->tensor = tensor->name;
    value->dtype = value->to_quantize ? value->dtype : value->source.dtype;
    return OW_OK;
}

ow_status ow_bind_tower(const ow_model *model, ow_graph *graph, ow_error *error) {
    for (ow_value *value = graph->values; value < graph->values + graph->value_count; value++) {
        if (!value->in_tower)
            continue;
        const ow_stored_tensor *tensor = NULL;
        size_t index = 0;
        for (const char *name; !tensor && (name = ow_next_tower_name(model, graph, value->name, &index));)
            tensor = ow_weights_find(&model->weights, name);
        OW_TRY(ow_graph_status(graph, error));
        if (!tensor)
            return ow_refuse(error,
                             "%s: images call for the tensor %s, which none of its files has; use the whole model, "
                             "with its vision tower",
                             model->folder, value->name);
        OW_TRY(bind_weight(tensor, value, error));
    }
    return ow_read_clamps(graph, error);
}
