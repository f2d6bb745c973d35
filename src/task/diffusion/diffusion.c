// The diffusion task: a transformer learns to make images from their captions.
#include "session/averages.h"
#include "task/diffusion/snapshots.h"

#include "format/json.h"
#include "options/table.h"
#include "os/path.h"
#include "os/system.h"
#include "report/escape.h"
#include "session/caps.h"

// For a plan that has only the transformer's config: all real pipelines have patches of this side.
enum { USUAL_SIDE = 16, USUAL_KEEP_EVERY = 250, USUAL_CAPTION = 64 };

// They suit about twenty photos. The rate and alpha are ai-toolkit's, and the timesteps those of OneTrainer's presets.
static ow_status take_defaults(ow_options *options, const ow_pipeline *pipeline, ow_error *error) {
    if (!ow_option_given(options, "steps") && !ow_option_given(options, "epochs"))
        options->steps = 1500;
    if (!ow_option_given(options, "batch-size"))
        options->batch_size = 2;
    if (!ow_option_given(options, "schedule"))
        options->schedule = OW_SCHEDULE_CONSTANT;
    if (options->schedule == OW_SCHEDULE_CONSTANT && options->warmup < 0)
        options->warmup = 0;
    if (options->lr < 0)
        options->lr = 1e-4;
    if (!ow_option_given(options, "alpha"))
        options->alpha = (double)options->rank;
    if (!options->type)
        options->type = "bf16";
    if (!ow_option_given(options, "timesteps") && pipeline->family->trains_uniform)
        options->timesteps = OW_TIMESTEPS_UNIFORM;
    if (!options->timestep_shift_text)
        options->timestep_shift_text = pipeline->family->trains_shifted ? "dynamic" : "1";
    if (options->keep_every == 0)
        options->keep_every = USUAL_KEEP_EVERY;
    if (options->denoising_steps == 0)
        options->denoising_steps = pipeline->fixed_level_count > 0 ? pipeline->fixed_level_count
                                   : pipeline->distilled           ? pipeline->family->distilled.steps
                                                                   : pipeline->family->sampling.steps;
    if (options->guidance < 0)
        options->guidance = pipeline->distilled ? 1 : pipeline->family->sampling.guidance;
    return ow_options_derive(options, error);
}

static ow_status check_command(const ow_diffusion_task *self, ow_error *error) {
    const ow_options *options = self->session->options;
    if (options->command == OW_EXPORT)
        return ow_refuse(error,
                         "export is for language models; diffusers and ComfyUI load an image LoRA as train wrote it");
    if (options->method == OW_METHOD_FULL)
        return ow_refuse(error, "a diffusion model trains only a LoRA, by flow matching; leave out --method");
    if (!self->root && (options->command != OW_PLAN || options->data || options->sample_prompts.count > 0))
        return ow_refuse(error, "%s is a transformer alone; name the pipeline's folder, which holds " OW_PIPELINE_INDEX,
                         options->model);
    if (options->command == OW_GENERATE && (!options->prompt || !options->output))
        return ow_refuse(error, "generate needs --prompt TEXT and --output FILE.png to make an image");
    if (self->pipeline.fixed_level_count > 0 && options->denoising_steps != self->pipeline.fixed_level_count)
        return ow_refuse(error, "--denoising-steps: this pipeline fixes its %d steps; leave the option out",
                         self->pipeline.fixed_level_count);
    if (self->pipeline.distilled && self->pipeline.family->distilled.refuses_guidance && options->guidance != 1)
        return ow_refuse(error, "--guidance: this model is distilled, and takes none");
    if (options->negative_prompt && options->guidance == 1)
        return ow_refuse(error, "--negative-prompt has no effect with a guidance of 1");
    return OW_OK;
}

static ow_status add_first_prompts(ow_diffusion_task *self, ow_error *error) {
    const ow_options *options = self->session->options;
    const char *blank = self->pipeline.family->caption.empty;
    const bool generates = options->command == OW_GENERATE;
    int32_t index;
    if (options->sample_prompts.count > OW_MOST_SAMPLE_PROMPTS)
        return ow_refuse(error, "--sample-prompt is given %zu times; the most is %d", options->sample_prompts.count,
                         OW_MOST_SAMPLE_PROMPTS);
    OW_TRY(ow_add_prompt(self, "the empty caption", blank, &index, error));
    OW_TRY(ow_add_prompt(self, "--negative-prompt", options->negative_prompt ? options->negative_prompt : blank, &index,
                         error));
    self->sample_count = generates ? 1 : (int32_t)options->sample_prompts.count;
    for (int32_t i = 0; i < self->sample_count; i++)
        OW_TRY(ow_add_prompt(self, generates ? "--prompt" : "--sample-prompt",
                             generates ? options->prompt : options->sample_prompts.items[i], &index, error));
    return OW_OK;
}

static ow_status open_vae(ow_diffusion_task *self, ow_error *error) {
    const ow_options *options = self->session->options;
    const ow_session *session = self->session;
    const ow_vae_options opening = {ow_pipeline_part(self, "vae"),
                                    options->vae,
                                    session->device,
                                    session->threads,
                                    &session->cap,
                                    options->scratch,
                                    session->report};
    OW_TRY(ow_vae_open(&opening, &self->vae, error));
    if (options->vae)
        OW_TRY(ow_vae_check_weights(self->vae, error));
    self->side = ow_vae_row_side(self->vae);
    if (ow_vae_row_channels(self->vae) != self->channels)
        return ow_refuse(error, "%s/vae makes patches of %d numbers, but the transformer takes %d", self->root,
                         ow_vae_row_channels(self->vae), self->channels);
    if (options->resolution < self->side || options->width % self->side != 0 || options->height % self->side != 0)
        return ow_refuse(error, "--resolution must be at least %d, and --width and --height multiples of it",
                         self->side);
    return OW_OK;
}

static ow_status open_task(ow_task *task, bool *nested, ow_error *error) {
    const ow_graph *graph = &task->pretrained.model.graph;
    ow_diffusion_task *self = task->state = ow_alloc(1, sizeof *self);
    if (!self)
        return ow_out_of_memory(error);
    *nested = false;
    task->session.needs.advice = "with a lower --resolution";
    self->session = &task->session;
    self->root = task->pretrained.transformer_folder ? task->pretrained.folder : NULL;
    self->side = USUAL_SIDE;
    self->channels = graph->values[graph->inputs[OW_NOISY_PATCHES]].cols;
    OW_TRY(ow_pipeline_open(self->root, &task->pretrained.model, &self->pipeline, error));
    OW_TRY(take_defaults(task->options, &self->pipeline, error));
    OW_TRY(check_command(self, error));
    if (self->pipeline.distilled && ow_options_train(task->options) && !task->options->training_adapter)
        ow_warn(task->report,
                "this is the pipeline of a distilled model, which training teaches to need many steps again; "
                "give --training-adapter, or train on its base model");
    if (!self->root)
        return OW_OK;
    OW_TRY(open_vae(self, error));
    return add_first_prompts(self, error);
}

// ---- Data ----

// The record has as many rows as the image may need. Its first tokens name the image, and hold a hash of its
// content.
static ow_status add_record(const ow_diffusion_task *self, const ow_encoded_image *image, const ow_image_entry *entry,
                            ow_dataset *dataset, ow_error *error) {
    const ow_encoded_prompt *prompt = &self->prompts[image->prompt];
    ow_patch_grid grid = image->grid;
    grid.context = OW_MAX(prompt->encoded.rows, self->prompts[OW_EMPTY_PROMPT].encoded.rows);
    const int32_t context = ow_pad_grid(&self->pipeline, grid).context;
    const ow_record_size size = {context + image->encoded.rows, image->encoded.rows};
    OW_SCOPED(ow_free_at) int32_t *ids = ow_alloc(2 * (size_t)size.length, sizeof *ids);
    if (!ids)
        return ow_out_of_memory(error);
    int32_t *labels = ids + size.length;
    const uint64_t hash =
        ow_hash(ow_hash(0, entry->key, strlen(entry->key)), prompt->ids, (size_t)prompt->count * sizeof *prompt->ids);
    for (int32_t i = 0; i < context; i++) {
        ids[i] = i == 0 ? (int32_t)(image - self->images) : (int32_t)(ow_mix(hash, (uint64_t)i) >> 33);
        labels[i] = OW_NO_TARGET;
    }
    return ow_dataset_add(dataset, entry->path, ids, labels, size, error);
}

static ow_status read_set(ow_diffusion_task *self, const ow_option_list *paths, ow_image_set **set,
                          ow_dataset **dataset, ow_error *error) {
    const ow_options *options = self->session->options;
    const ow_image_set_options reading = {.paths = paths->items,
                                          .path_count = paths->count,
                                          .caption = options->caption,
                                          .resolution = (int32_t)options->resolution,
                                          .side = self->side,
                                          .memory = self->session->cap,
                                          .threads = self->session->threads,
                                          .caller_refuses_cap = options->command != OW_INSPECT,
                                          .encoding = options->encoding};
    OW_TRY(ow_image_set_open(&reading, self->session->report, set, error));
    OW_TRY(ow_dataset_begin(options->scratch, dataset, error));
    for (int32_t i = 0; i < ow_image_set_count(*set); i++) {
        const ow_image_entry *entry = ow_image_set_at(*set, i);
        ow_encoded_image image = {*set, i, .grid = {0, entry->width / self->side, entry->height / self->side}};
        image.encoded.rows = image.grid.width * image.grid.height;
        image.encoded.cols = self->channels + 1;
        const char *label = ow_arena_format(&self->arena, "the caption of %s", entry->path);
        if (!label || !OW_GROW(self->images, self->image_capacity, self->image_count + 1))
            return ow_out_of_memory(error);
        OW_TRY(ow_add_prompt(self, label, entry->caption, &image.prompt, error));
        self->images[self->image_count] = image;
        OW_TRY(add_record(self, &self->images[self->image_count++], entry, *dataset, error));
    }
    return ow_dataset_end(*dataset, error);
}

static ow_status read_data(ow_task *task, ow_error *error) {
    ow_diffusion_task *self = task->state;
    const char *held_out = task->options->eval_data;
    OW_TRY(read_set(self, &task->options->data_list, &self->sets[0], &task->data.dataset, error));
    return held_out ? read_set(self, &(ow_option_list){&held_out, 1}, &self->sets[1], &task->data.held_out, error)
                    : OW_OK;
}

static ow_status inspect(ow_task *task, ow_error *error) {
    const ow_diffusion_task *self = task->state;
    OW_SCOPED(ow_text_free) ow_text text = {0};
    for (const ow_encoded_image *image = self->images; image < self->images + self->image_count; image++) {
        const ow_image_entry *entry = ow_image_set_at(image->set, image->index);
        if (!task->options->json) {
            ow_text_add_escaped(&text, entry->path, strlen(entry->path));
            ow_text_addf(&text, "  %d x %d%s  ", entry->width, entry->height, entry->has_mask ? ", masked" : "");
            ow_text_add_escaped(&text, entry->caption, strlen(entry->caption));
            ow_text_add(&text, "\n");
            continue;
        }
        ow_text_add(&text, "{\"file\": ");
        ow_json_append_string(&text, entry->path, strlen(entry->path));
        ow_text_addf(&text, ", \"width\": %d, \"height\": %d, \"masked\": %s, \"caption\": ", entry->width,
                     entry->height, entry->has_mask ? "true" : "false");
        ow_json_append_string(&text, entry->caption, strlen(entry->caption));
        ow_text_add(&text, "}\n");
    }
    ow_output(task->report, text.data, text.failed ? 0 : text.length);
    return text.failed ? ow_out_of_memory(error) : OW_OK;
}

// ---- Memory ----

static ow_pack_bounds assume_bounds(const ow_task *task) {
    const ow_diffusion_task *self = task->state;
    const ow_caption_recipe *caption = &self->pipeline.family->caption;
    const int64_t side = OW_MAX(task->options->resolution / self->side, 1), patches = side * side;
    const int64_t context = caption->pads ? caption->most : USUAL_CAPTION;
    const ow_pack_bounds bounds = ow_assumed_bounds(task->options, 1, context, patches);
    ow_note(task->report,
            "without --data, an update is taken to be %lld images of %lld patches, with captions of %lld tokens",
            (long long)bounds.segments, (long long)patches, (long long)context);
    return bounds;
}

static void cover_captions_and_samples(const ow_diffusion_task *self, ow_pack_bounds *bounds) {
    int64_t longest = 0;
    for (size_t i = 0; i < self->prompt_count; i++)
        longest = OW_MAX(longest, self->prompts[i].encoded.rows);
    longest = ow_pad_grid(&self->pipeline, (ow_patch_grid){(int32_t)longest, 1, 1}).context; // with the most padding
    bounds->context = OW_MAX(bounds->context, OW_MIN(bounds->rows, bounds->segments * longest));
    for (int32_t i = 0; i < self->sample_count; i++) {
        const ow_pack_bounds size = ow_sample_bounds(self, OW_FIRST_SAMPLE_PROMPT + i);
        ow_cover_bounds(bounds, &size);
    }
    if (self->pipeline.family->subsegments != OW_NO_SUBSEGMENTS)
        bounds->subsegments = 2 * bounds->segments;
}

static void reserve_decoding(const ow_diffusion_task *self, ow_memory_needs *needs) {
    const ow_vae_cost cost = ow_sampling_cost(self);
    if (self->session->options->command == OW_GENERATE) { // the transformer is let go first
        const uint64_t held = ow_resident_bytes() + OW_LATE_BYTES + needs->reserved;
        needs->minimum_elsewhere = OW_MAX(needs->minimum_elsewhere, held + cost.least);
        needs->most_elsewhere = OW_MAX(needs->most_elsewhere, held + cost.most);
        needs->elsewhere_on_card = OW_MAX(needs->elsewhere_on_card, cost.card);
    } else {
        needs->reserved += cost.least;
        needs->wished += cost.most > cost.least ? cost.most + cost.margin - cost.least : 0;
        needs->reserved_on_card += cost.card;
    }
}

static ow_status reserve(ow_task *task, ow_error *error) {
    ow_diffusion_task *self = task->state;
    ow_memory_needs *needs = &task->session.needs;
    ow_tokenizer_free(self->tokenizer);
    self->tokenizer = NULL;
    cover_captions_and_samples(self, &task->session.job.bounds);
    if (self->root)
        OW_TRY(ow_size_encoders(self, error));
    needs->reserved += ow_image_batch_bytes(&task->pretrained.model.graph, &task->session.job.bounds);
    if (self->sample_count > 0) {
        reserve_decoding(self, needs);
    } else if (task->session.job.averages && ow_options_hold_out(task->options)) {
        needs->reserved += OW_AVERAGES_BYTES;
    }
    return OW_OK;
}

static ow_status encode(ow_task *task, ow_error *error) {
    return ow_fill_feature_cache(task->state, error);
}

// Captions and images that repeat are each counted.
static uint64_t cached_bytes(const ow_task *task) {
    const ow_diffusion_task *self = task->state;
    uint64_t bytes = 0;
    for (size_t i = 0; i < self->prompt_count; i++)
        bytes += ow_features_bytes(&self->prompts[i].encoded);
    for (size_t i = 0; i < self->image_count; i++)
        bytes += ow_features_bytes(&self->images[i].encoded);
    return bytes;
}

// ---- Running ----

static ow_status start(ow_task *task, ow_error *error) {
    ow_diffusion_task *self = task->state;
    return ow_image_batch_reserve(&self->batch, &self->pipeline, &task->pretrained.model.graph,
                                  &task->session.job.bounds, error);
}

static ow_status collate(ow_task *task, ow_minibatch *minibatch, ow_error *error) {
    return ow_collate_images(task->state, minibatch, error);
}

static ow_status check_output(const ow_options *options, ow_error *error) {
    if (!ow_ends_with(options->output, ".png"))
        return ow_refuse(error, "--output %s: the image is a PNG, so its name must end in .png", options->output);
    if (ow_path_exists(options->output) && !options->overwrite)
        return ow_refuse(error, "--output %s exists; name another, or add --overwrite", options->output);
    OW_SCOPED(ow_file_close_at) ow_file *trial = NULL; // so that no image is lost to a missing folder
    return ow_file_stage(options->output, &trial, error) == OW_OK ? OW_OK : OW_REFUSED;
}

static ow_status generate(ow_task *task, ow_error *error) {
    OW_TRY(check_output(task->options, error));
    OW_TRY(ow_task_launch(task, error));
    OW_TRY(ow_sample_latents(task->state, OW_FIRST_SAMPLE_PROMPT, error));
    ow_engine_close(task->session.engine);
    task->session.engine = NULL;
    OW_TRY(ow_write_sample(task->state, task->options->output, NULL, error));
    ow_note(task->report, "wrote %s", task->options->output);
    return OW_OK;
}

// Beside its models, training takes from the pipeline the shift of the noise levels, and the empty caption.
static void hash_pipeline(const ow_task *task, ow_run_hashes *hashes) {
    const ow_diffusion_task *self = task->state;
    // In f32, since a logarithm's last bit may differ between machines.
    const float shift[] = {(float)self->pipeline.shift_base, (float)self->pipeline.shift_slope};
    char bytes[sizeof shift];
    memcpy(bytes, shift, sizeof shift);
    const ow_encoded_prompt *empty = &self->prompts[OW_EMPTY_PROMPT];
    hashes->scheduler = ow_hash(ow_hash(0, bytes, sizeof bytes), empty->ids, (size_t)empty->count * sizeof *empty->ids);
    hashes->encoders = self->encoders;
}

static void release(void *state) {
    ow_diffusion_task *self = state;
    ow_image_batch_free(&self->batch);
    ow_vae_close(self->vae);
    ow_tokenizer_free(self->tokenizer);
    for (size_t i = 0; i < OW_COUNT(self->sets); i++)
        ow_image_set_close(self->sets[i]);
    ow_free(self->prompts);
    ow_free(self->images);
    ow_free(self->cache);
    ow_arena_free(&self->arena);
    ow_free(self);
}

static bool suits(const ow_model *model) {
    return model->is_diffusion;
}

extern const ow_objective_type ow_flow_matching;

const ow_task_type ow_diffusion_task_type = {
    .suits = suits,
    .media = OW_IMAGES,
    .record_name = "image",
    .objective = &ow_flow_matching,
    .result = {"text-to-image", "diffusers",
               "diffusers loads the folder with `pipeline.load_lora_weights(folder)`, and ComfyUI the file "
               "`" OW_IMAGE_ADAPTER_WEIGHTS "`.",
               true},
    .open = open_task,
    .read_data = read_data,
    .assume_bounds = assume_bounds,
    .open_samples = ow_open_snapshots,
    .inspect = inspect,
    .generate = generate,
    .reserve = reserve,
    .encode = encode,
    .cached_bytes = cached_bytes,
    .start = start,
    .collate = collate,
    .hash = hash_pipeline,
    .release = release,
};
