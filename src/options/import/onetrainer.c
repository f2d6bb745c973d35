// OneTrainer's presets and saved configs. The keys of the parts that matter are flattened, as in "optimizer.beta1".
#include "options/import/importer.h"

#include "base/numbers.h"

#include <math.h>
#include <string.h>

static const char *const defaults[][2] = {
    {"training_method", "FINE_TUNE"},
    {"learning_rate", "3e-6"},
    {"learning_rate_scheduler", "CONSTANT"},
    {"learning_rate_warmup_steps", "200"},
    {"epochs", "100"},
    {"batch_size", "1"},
    {"resolution", "512"},
    {"lora_rank", "16"},
    {"lora_alpha", "1"},
    {"output_dtype", "FLOAT_32"},
    {"timestep_distribution", "UNIFORM"},
    {"timestep_shift", "1"},
    {"text_encoder.train", "true"},
    {"text_encoder.dropout_probability", "0"},
    {"optimizer.optimizer", "ADAMW"},
    {"optimizer.weight_decay", "0.01"},
};

static const char *const as_they_are[][2] = {
    {"base_model_name", "model"},
    {"vae.model_name", "vae"},
    {"lora_model_name", "adapter"},
    {"epochs", "epochs"},
    {"resolution", "resolution"},
    {"lora_rank", "rank"},
    {"lora_alpha", "alpha"},
    {"dropout_probability", "dropout"},
    {"clip_grad_norm", "max-grad-norm"},
    {"optimizer.weight_decay", "weight-decay"},
    {"text_encoder.dropout_probability", "caption-dropout"},
};

// Keys that may have only these values. `unless` is the option that takes their place.
static const struct {
    const char *keys, *values, *unless, *why;
} fixed[] = {
    {"model_type", "QWEN|FLUX_2|Z_IMAGE|KREA_2", "model", "oneway does not have this family of models"},
    {"training_method|peft_type", "LORA", "", "a diffusion model trains only a plain LoRA"},
    {"text_encoder.train", "false", "", "the text encoder is frozen"},
    {"transformer.train", "true", "", "it is the transformer that is trained"},
    {"optimizer.optimizer", "ADAMW|ADAMW_8BIT", "optimizer", "oneway has AdamW, and SGD without momentum"},
    {"optimizer.beta1", "0.9", "", "AdamW's betas are 0.9 and 0.999"},
    {"optimizer.beta2", "0.999", "", "AdamW's betas are 0.9 and 0.999"},
    {"optimizer.eps", "1e-08|1e-8", "", "AdamW's epsilon is 1e-8"},
    {"mse_strength|max_noising_strength|learning_rate_cycles", "1|1.0", "", "it can only be 1"},
    {"loss_weight_fn", "CONSTANT", "", "every noise level has the same weight"},
    {"loss_scaler|learning_rate_scaler", "NONE", "lr", "nothing is scaled by the batch size"},
    {"transformer.stop_training_after_unit", "NEVER", "", "the whole adapter is trained to the end"},
};

// They are about memory, speed, devices and logs; or about models and methods that the keys above rule out.
static const char *const without_effect[] = {
    "__version|debug_*|workspace_dir|cache_dir|huggingface_*|offline_mode|tensorboard*|validat*|prevent_overwrites",
    "include_train_config|multi_gpu|device_indexes|gradient_reduce_*|fused_*|async_*|compile|cloud|secrets",
    "continue_last_backup|backup_*|rolling_backup*|save_*|output_model_format|clear_cache_*|latent_caching|only_cache",
    "dataloader_threads|train_device|temp_device|train_dtype|fallback_train_dtype|weight_dtype|enable_*|frames",
    "attention_mechanism|gradient_checkpointing|layer_offload_fraction|quantization|layer_filter_preset|ema_*",
    "aspect_ratio_bucketing|concept*|sample_*|samples_to_tensorboard|non_ema_sampling|optimizer_defaults",
    "huber_delta|vb_loss_strength|loss_weight_strength|unmasked_*|normalize_masked_*|embedding*|bundle_*|oft_*|lokr_*",
    "lora_decompose_*|lora_weight_dtype|unet|prior|unconditional_transformer|text_encoder_*|effnet_encoder|decoder*",
    "text_encoder.*|vae.*|transformer.*|optimizer.__version|optimizer.fused*|optimizer.foreach",
    "optimizer.stochastic_rounding|optimizer.min_8bit_size|optimizer.percentile_clipping|optimizer.block_wise",
    "optimizer.optim_bits|optimizer.is_paged",
};

static void flatten(ow_importer *im, const char *part) {
    json_auto_t *inner = json_incref(json_object_get(im->keys, part));
    const char *key;
    json_t *value;
    json_object_foreach(inner, key, value) {
        const char *name = ow_import_text(im, "%s.%s", part, key);
        json_object_set_nocheck(im->keys, name, value);
        json_object_set_nocheck(im->lines, name, json_object_get(im->lines, part));
    }
    if (json_is_object(inner))
        json_object_del(im->keys, part);
}

// `pairs` has their values and ours in turn, and ends with NULL. Ours is "" where no option is needed.
static void give_word(ow_importer *im, const char *key, const char *option, const char *const *pairs) {
    const char *value = ow_take_text(im, key);
    for (; value && *pairs && !ow_matches(pairs[0], value); pairs += 2)
        continue;
    if (value && !*pairs)
        ow_cannot(im, key, option, ow_import_text(im, "--%s has no such value", option));
    else if (value && *pairs[1])
        ow_give(im, key, option, pairs[1]);
    else
        ow_has_no_effect(im, key);
}

static void import_updates(ow_importer *im) {
    const double accumulated = fmax(ow_take_number(im, "gradient_accumulation_steps", 1), 1),
                 warmup = ow_take_number(im, "learning_rate_warmup_steps", 0);
    ow_give_number(im, "batch_size", "batch-size", ow_take_number(im, "batch_size", 1) * accumulated);
    ow_give_number(im, "learning_rate_warmup_steps", "warmup",
                   warmup > 1 ? floor(warmup / accumulated) : fmin(warmup, 0.999)); // there 1 is the whole run
    const char *rate = ow_take(im, "transformer.learning_rate") ? "transformer.learning_rate" : "learning_rate";
    ow_take(im, "learning_rate");
    ow_give_number(im, rate, "lr", ow_take_number(im, rate, 3e-6));
    give_word(im, "learning_rate_scheduler", "schedule",
              (const char *[]){"CONSTANT", "constant", "LINEAR", "linear", "COSINE", "cosine", NULL});
    give_word(im, "timestep_distribution", "timesteps",
              (const char *[]){"LOGIT_NORMAL", "logit-normal", "UNIFORM", "uniform", NULL});
    const double shift = ow_take_number(im, "timestep_shift", 1);
    if (ow_take_switch(im, "dynamic_timestep_shifting"))
        ow_give(im, "dynamic_timestep_shifting", "timestep-shift", "dynamic");
    else
        ow_give_number(im, "timestep_shift", "timestep-shift", shift);
    if (ow_matches("GPU|CPU", ow_take_text(im, "ema")))
        ow_give_number(im, "ema", "ema", ow_take_number(im, "ema_decay", 0.999));
    if (ow_matches("ADAMW_8BIT", json_string_value(json_object_get(im->keys, "optimizer.optimizer"))))
        ow_differs(im, "optimizer.optimizer", "optimizer", "AdamW runs in f32");
}

// --targets takes a word that ends a layer's name as just that, so all but the presets' words go as patterns.
static void import_filter(ow_importer *im) {
    const char *filter = ow_take_text(im, "layer_filter");
    const bool is_regex = ow_take_switch(im, "layer_filter_regex");
    OW_SCOPED(ow_text_free) ow_text targets = {0};
    for (const char *at = filter ? filter : ""; *(at += strspn(at, ", ")); at += strcspn(at, ", ")) {
        const char *word = ow_import_text(im, "%.*s", (int)strcspn(at, ", "), at);
        const bool is_plain =
            is_regex ? *word == '^' : ow_matches("attn|ff|img_mlp|txt_mlp|transformer_block*|layers", word);
        ow_text_add(&targets, targets.length > 0 ? "," : "");
        ow_text_addf(&targets, is_plain ? "%s" : is_regex ? "^.*(%s)" : "^.*\\Q%s", word);
    }
    if (targets.length > 0 && !targets.failed)
        ow_give(im, "layer_filter", "targets", targets.data);
    else
        ow_differs(im, "layer_filter", "targets|adapter", "only the blocks' attention and MLP layers are adapted");
}

static void import_files(ow_importer *im) {
    const char *single = ow_take_text(im, "transformer.model_name"),
               *output = ow_take_text(im, "output_model_destination");
    if (ow_matches("http:*|https:*", single))
        ow_cannot(im, "transformer.model_name", "transformer", "download the file, and name it with --transformer");
    else if (single && *single)
        ow_give(im, "transformer.model_name", "transformer", single);
    if (output && *output)
        ow_give(
            im, "output_model_destination", "output",
            ow_import_text(im, "%.*s",
                           (int)(strlen(output) - (ow_ends_with(output, ".safetensors") ? strlen(".safetensors") : 0)),
                           output));
    give_word(im, "output_dtype", "type",
              (const char *[]){"BFLOAT_16", "bf16", "FLOAT_16", "f16", "FLOAT_32", "f32", NULL});
    give_word(im, "transformer.weight_dtype", "quantize",
              (const char *[]){"FLOAT_8|FLOAT_W8A8*", "fp8", "INT_8|INT_W8A8*", "int8", "NFLOAT_4", "nf4",
                               "NONE|FLOAT_16|FLOAT_32|BFLOAT_16|GGUF*", "", NULL});
    if (ow_matches("STEP", json_string_value(json_object_get(im->keys, "save_every_unit"))) &&
        ow_take_number(im, "save_every", 0) > 0)
        ow_give_number(im, "save_every", "keep-every", ow_take_number(im, "save_every", 0));
}

static void import_key(ow_importer *im, const char *key, const json_t *value) {
    bool is_idle = !ow_is_on(value) || ow_number_in_text(json_string_value(value)) == 0;
    for (size_t i = 0; i < OW_COUNT(without_effect); i++)
        is_idle |= ow_matches(without_effect[i], key);
    if (is_idle)
        ow_has_no_effect(im, key);
    else if (strcmp(key, "masked_training") == 0)
        ow_differs(im, key, "", "masks always count, and what lies outside them has no weight");
    else if (strcmp(key, "samples") == 0)
        ow_differs(im, key, "sample-prompt", "no samples are made without --sample-prompt");
    else
        ow_cannot(im, key, "", OW_NO_COUNTERPART);
}

static void check_fixed(ow_importer *im) {
    const char *key;
    json_t *value;
    json_object_foreach(im->keys, key, value) {
        for (size_t i = 0; i < OW_COUNT(fixed); i++) {
            if (!ow_matches(fixed[i].keys, key))
                continue;
            if (ow_matches(fixed[i].values, json_string_value(ow_take(im, key))))
                ow_has_no_effect(im, key);
            else
                ow_cannot(im, key, fixed[i].unless, fixed[i].why);
        }
    }
}

void ow_import_onetrainer(ow_importer *im) {
    static const char *const parts[] = {"transformer", "text_encoder", "vae", "optimizer"};
    for (size_t i = 0; i < OW_COUNT(parts); i++)
        flatten(im, parts[i]);
    for (size_t i = 0; i < OW_COUNT(defaults); i++)
        if (!json_object_get(im->keys, defaults[i][0]))
            json_object_set_new(im->keys, defaults[i][0], json_string(defaults[i][1]));
    for (size_t i = 0; i < OW_COUNT(as_they_are); i++) {
        const char *value = ow_take_text(im, as_they_are[i][0]);
        if (value && *value)
            ow_give(im, as_they_are[i][0], as_they_are[i][1], value);
    }
    import_updates(im);
    import_filter(im);
    import_files(im);
    ow_import_concepts(im);
    check_fixed(im);
    ow_import_each_left(im, import_key);
}
