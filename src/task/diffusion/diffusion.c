// The diffusion task: a transformer learns to make images from their captions.
#include "session/averages.h"
#include "task/diffusion/inspect.h"
#include "task/diffusion/records.h"
#include "task/diffusion/snapshots.h"

#include "data/images/caption_variants.h"
#include "diffusion/sight.h"
#include "model/diffusion/single_file.h"
#include "options/table.h"
#include "os/path.h"
#include "os/system.h"
#include "session/caps.h"

#include <math.h>

// For a plan that has only the transformer's config: all real pipelines have patches of this side.
enum { USUAL_SIDE = 16, USUAL_KEEP_EVERY = 250, USUAL_CAPTION = 64 };

// They suit about twenty photos. The rate and alpha are ai-toolkit's, and docs/image-models.md has the timesteps'
// sources.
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
    if (options->resolutions.count > OW_MOST_RESOLUTIONS)
        return ow_refuse(error, "--resolution may list %d sizes", OW_MOST_RESOLUTIONS);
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

static bool has_tensor(const ow_weights *weights, const char *part) {
    for (size_t i = 0; i < weights->tensor_count; i++)
        if (strstr(weights->tensors[i].name, part))
            return true;
    return false;
}

// ComfyUI marks some edit models by a tensor. Others have just the tensors of the model that they were made from, so
// that only their names tell.
static ow_status check_single_file(const ow_diffusion_task *self, ow_error *error) {
    const ow_options *options = self->session->options;
    const ow_diffusion_family *family = self->pipeline.family;
    if (!options->transformer)
        return OW_OK;
    const ow_file_words words = ow_words_of_file(options->transformer);
    const char *name = words.text;
    if (!family->place_control && has_tensor(&self->session->model->weights, "__index_timestep_zero__"))
        return ow_refuse(error, "--transformer %s is an edit model, but --model is %s, which takes no control image",
                         options->transformer, family->title);
    if (family->needs_control && !self->pipeline.controls_at_zero &&
        has_tensor(&self->session->model->weights, "__index_timestep_zero__"))
        return ow_refuse(error,
                         "--transformer %s gives its control images a time of their own, and --model does not; name "
                         "the pipeline of its version, such as Qwen/Qwen-Image-Edit-2511",
                         options->transformer);
    if (!family->place_control && (ow_has_word(name, "edit") || strstr(name, "imageedit")))
        return ow_refuse(
            error,
            "--transformer %s is by its name an edit model, but --model is %s, which takes no control image; "
            "name the edit model's own pipeline as --model, or rename the file if it is not one",
            options->transformer, family->title);
    if (options->controls.count + options->sample_controls.count > 0 && ow_has_word(name, "kv"))
        return ow_refuse(
            error,
            "--transformer %s is by its name a model that caches its control images' keys and values, which "
            "is not supported; use the model without KV, or rename the file if it is not one",
            options->transformer);
    return OW_OK;
}

static ow_status check_controls(const ow_diffusion_task *self, ow_error *error) {
    const ow_options *options = self->session->options;
    const ow_diffusion_family *family = self->pipeline.family;
    const size_t controls = options->controls.count, sets = options->data_list.count;
    if (!family->place_control && controls + options->sample_controls.count > 0)
        return ow_refuse(error, "--%scontrol: %s takes no control image; FLUX.2 klein and Qwen-Image-Edit do",
                         controls ? "" : "sample-", family->title);
    if (family->needs_control && controls == 0 && (options->data || options->command == OW_GENERATE))
        return ow_refuse(error, "%s edits images; give those with --control", family->title);
    if (family->needs_control && options->sample_prompts.count > 0 && options->sample_controls.count == 0)
        return ow_refuse(error, "%s edits images; give one for the samples with --sample-control", family->title);
    if (family->needs_control && options->reg_data.count > 0)
        return ow_refuse(error, "--reg-data: %s edits images, and those have no control images", family->title);
    if (family->caption.picture_pixels > 0 && options->flip)
        return ow_refuse(error,
                         "--flip: %s also shows its text encoder the control images, which are not mirrored for that; "
                         "leave the option out",
                         family->title);
    if (controls > 0 && sets > 1 && controls != sets)
        return ow_refuse(error, "give a --control for each of the %zu --data, in their order", sets);
    if (controls > 0 && options->eval_data && options->eval_controls.count == 0)
        return ow_refuse(error, "name the folder of the control images of --eval-data with --eval-control");
    return check_single_file(self, error);
}

static ow_status add_sample_prompt(ow_diffusion_task *self, const char *label, const char *text, ow_error *error) {
    const ow_options *options = self->session->options;
    OW_SCOPED(ow_names_free) ow_names prompt = {0};
    OW_TRY(ow_caption_variants(text, &(ow_caption_rules){options->trigger}, &prompt, error));
    if (!options->trigger && strstr(text, OW_TRIGGER_MARK))
        ow_warn(self->session->report, "%s has " OW_TRIGGER_MARK ", which stays as it is without --trigger", label);
    if (options->trigger && options->command == OW_GENERATE && !ow_has_word(prompt.items[0], options->trigger))
        ow_note(self->session->report, "the prompt lacks the trigger, %s", options->trigger);
    int32_t index;
    OW_TRY(ow_add_prompt(self, label, prompt.items[0], &index, error));
    self->prompts[index].unconditional = OW_NEGATIVE_PROMPT;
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
        OW_TRY(add_sample_prompt(self, generates ? "--prompt" : "--sample-prompt",
                                 generates ? options->prompt : options->sample_prompts.items[i], error));
    return ow_read_sample_controls(self, error);
}

// `pick` is fmin or fmax.
static int64_t resolution_bound(const ow_options *options, double (*pick)(double, double)) {
    double bound = options->resolutions.items[0];
    for (size_t i = 1; i < options->resolutions.count; i++)
        bound = pick(bound, options->resolutions.items[i]);
    return (int64_t)bound;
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
    if (resolution_bound(options, fmin) < self->side || options->width % self->side != 0 ||
        options->height % self->side != 0)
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
    OW_TRY(check_controls(self, error));
    if (self->pipeline.distilled && ow_options_train(task->options) && !task->options->training_adapter)
        ow_warn(task->report,
                "this is the pipeline of a distilled model, which training teaches to need many steps again; "
                "give --training-adapter, or train on its base model");
    if (!self->root)
        return OW_OK;
    OW_TRY(open_vae(self, error));
    return add_first_prompts(self, error);
}

// ---- Memory ----

static ow_pack_bounds assume_bounds(const ow_task *task) {
    const ow_diffusion_task *self = task->state;
    const ow_caption_recipe *caption = &self->pipeline.family->caption;
    const int64_t side = OW_MAX(resolution_bound(task->options, fmax) / self->side, 1), patches = side * side;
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
    if (self->pipeline.controls_at_zero)
        bounds->segments *= 2;
    if (ow_has_subsegments(&self->pipeline))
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
    OW_TRY(ow_write_sample(task->state, OW_FIRST_SAMPLE_PROMPT, task->options->output, NULL, error));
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
    ow_sight_close(self->sight);
    ow_tokenizer_free(self->tokenizer);
    for (size_t i = 0; i < OW_COUNT(self->sets); i++)
        ow_image_set_close(self->sets[i]);
    ow_free(self->prompts);
    ow_free(self->images);
    ow_free(self->records);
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
    .read_data = ow_read_image_data,
    .assume_bounds = assume_bounds,
    .open_samples = ow_open_snapshots,
    .inspect = ow_inspect_images,
    .generate = generate,
    .reserve = reserve,
    .encode = encode,
    .cached_bytes = cached_bytes,
    .start = start,
    .collate = collate,
    .hash = hash_pipeline,
    .release = release,
};
