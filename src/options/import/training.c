// The keys that say what is trained, and how. A trainer's defaults count as if the file had them.
#include "options/import/importer.h"

#include "base/numbers.h"
#include "options/table.h"

#include <math.h>
#include <string.h>

// A setting's key in each trainer; NULL where it has none.
static const char *key_in(const ow_importer *im, const char *trl, const char *axolotl, const char *factory) {
    const char *key = im->trainer == OW_TRL ? trl : im->trainer == OW_AXOLOTL ? axolotl : factory;
    return key ? key : "";
}

// As TRL 1.21 has them over transformers 5, and as axolotl and LLaMA-Factory had them in August 2026.
static void add_defaults(ow_importer *im) {
    static const struct {
        unsigned trainers;
        const char *key, *value;
    } defaults[] = {
        {OW_TRL | OW_LLAMA_FACTORY, "num_train_epochs", "3"},
        {OW_TRL | OW_LLAMA_FACTORY, "per_device_train_batch_size", "8"},
        {OW_TRL | OW_LLAMA_FACTORY, "lr_scheduler_type", "linear"},
        {OW_TRL, "lora_r", "16"},
        {OW_TRL, "lora_alpha", "32"},
        {OW_TRL, "lora_dropout", "0.05"},
        {OW_AXOLOTL, "micro_batch_size", "1"},
        {OW_AXOLOTL, "sequence_len", "512"},
        {OW_LLAMA_FACTORY, "learning_rate", "5e-5"},
        {OW_LLAMA_FACTORY, "cutoff_len", "2048"},
        {OW_LLAMA_FACTORY, "finetuning_type", "lora"},
        {OW_LLAMA_FACTORY, "lora_rank", "8"},
    };
    json_auto_t *all = json_object();
    for (size_t i = 0; i < OW_COUNT(defaults); i++)
        if (defaults[i].trainers & im->trainer)
            json_object_set_new(all, defaults[i].key, json_string(defaults[i].value));
    if (im->trainer == OW_TRL) {
        const bool grpo = im->objective == OW_OBJECTIVE_GRPO;
        json_object_set_new(all, "learning_rate", json_string(im->objective == OW_OBJECTIVE_SFT ? "2e-5" : "1e-6"));
        if (!json_object_get(im->keys, "max_seq_length"))
            json_object_set_new(all, grpo ? "max_completion_length" : "max_length", json_string(grpo ? "512" : "1024"));
    }
    json_object_update_missing(im->keys, all);
}

static void copy(ow_importer *im, const char *key, const char *option) {
    const char *value = ow_take_text(im, key);
    if (value)
        ow_give(im, key, option, value);
}

// `theirs` and `ours` are lists of words that correspond. Returns the place of the key's word; -1 if there is none.
static int choose(ow_importer *im, const char *key, const char *option, const char *theirs, const char *const *ours) {
    const char *word = json_object_get(im->keys, key) ? ow_joined(im, ow_take(im, key)) : NULL;
    const int index = word ? ow_word_index(theirs, word) : -1;
    if (index >= 0 && ours[index])
        ow_give(im, key, option, ours[index]);
    else if (word && index < 0)
        ow_cannot(im, key, option,
                  ow_import_text(im, "oneway has %s, and not %.60s; choose with --%s", theirs, word, option));
    return index;
}

#define CHOOSE(im, key, option, theirs, ...) choose(im, key, option, theirs, (const char *const[]){__VA_ARGS__})

// ---- The objective ----

// TRL's file does not name its trainer, which is the command that reads it.
static ow_objective_kind guess_objective(ow_importer *im) {
    const char *key;
    json_t *value;
    json_object_foreach(im->keys, key, value) {
        if (ow_matches("reward_*|num_generations|max_completion_length", key))
            return OW_OBJECTIVE_GRPO;
    }
    const char *loss = ow_joined(im, json_object_get(im->keys, "loss_type"));
    if (!json_object_get(im->keys, "beta") && strcmp(loss, "sigmoid") != 0)
        return OW_OBJECTIVE_SFT;
    ow_differs(im, json_object_get(im->keys, "beta") ? "beta" : "loss_type", "objective",
               "the file does not name its trainer, and is taken for DPO's; give --objective if it is another's");
    return OW_OBJECTIVE_DPO;
}

static void import_objective(ow_importer *im) {
    static const char *const names[] = {"sft", "dpo", "orpo", "grpo"};
    const char *key = key_in(im, "", "rl", "stage"), *word = ow_take_text(im, key);
    const char *known = im->trainer == OW_AXOLOTL ? "sft|dpo|orpo|grpo" : "sft|dpo|pt";
    if (word && ow_word_index(known, word) < 0)
        ow_cannot(im, key, "objective", ow_import_text(im, "oneway has %s, and not %.60s", known, word));
    im->objective = (ow_objective_kind)OW_MAX(word ? ow_word_index("sft|dpo|orpo|grpo", word) : 0, 0);
    if (im->trainer == OW_TRL)
        im->objective = guess_objective(im);
    if (im->trainer == OW_LLAMA_FACTORY && im->objective == OW_OBJECTIVE_DPO &&
        ow_matches("orpo", json_string_value(json_object_get(im->keys, "pref_loss"))) && ow_take(im, "pref_loss"))
        im->objective = OW_OBJECTIVE_ORPO;
    if (ow_option_given(im->given, "objective"))
        im->objective = (ow_objective_kind)im->given->objective;
    if (im->objective != OW_OBJECTIVE_SFT)
        ow_give(im, key, "objective", names[im->objective]);
    copy(im,
         key_in(im, "beta",
                im->objective == OW_OBJECTIVE_ORPO   ? "orpo_alpha"
                : im->objective == OW_OBJECTIVE_GRPO ? "beta"
                                                     : "rl_beta",
                "pref_beta"),
         "beta");
}

static void import_grpo(ow_importer *im) {
    copy(im, "num_generations", "group-size");
    copy(im, "max_completion_length", "max-new-tokens");
    copy(im, "temperature", "temperature");
    copy(im, "num_iterations", "reuse");
    copy(im, "epsilon", "clip");
    const bool unscaled = CHOOSE(im, "loss_type", "loss-norm", "dapo|dr_grpo", "dapo", "dr-grpo") == 1;
    const json_t *scale = ow_take(im, "scale_rewards");
    if (unscaled ? !scale || ow_is_on(scale) : scale && !ow_matches("group|true|True", json_string_value(scale)))
        ow_cannot(im, scale ? "scale_rewards" : "loss_type", "loss-norm",
                  "dapo scales advantages by their group, and dr_grpo does not scale them; choose with --loss-norm");
    if (ow_take_switch(im, "reward_funcs"))
        ow_cannot(im, "reward_funcs", "reward|reward-command",
                  "oneway runs no Python; give --reward, or a program as --reward-command");
}

// ---- What is trained ----

static bool adapts_tower(const ow_importer *im) {
    const json_t *frozen = json_object_get(im->keys, "freeze_vision_tower");
    return frozen && !json_is_null(frozen) && !ow_is_on(frozen);
}

// With the experts, if the config has them as parameters. There they get the same rank as the rest.
static void give_targets(ow_importer *im, const char *key, const char *names, double rank) {
    const char *parameters_key = key_in(im, "lora_target_parameters", "lora_target_parameters", NULL);
    const json_t *parameters = ow_take(im, parameters_key);
    const bool experts =
        ow_matches("mlp.experts.gate_up_proj,mlp.experts.down_proj|mlp.experts.down_proj,mlp.experts.gate_up_proj|"
                   "experts.gate_up_proj,experts.down_proj|experts.down_proj,experts.gate_up_proj",
                   ow_joined(im, parameters));
    if (adapts_tower(im) && ow_take(im, "freeze_vision_tower")) {
        names = ow_import_text(im, "%s,vision", names);
        ow_take(im, "freeze_multi_modal_projector");
        ow_differs(im, "freeze_vision_tower", "targets", "the projector is adapted together with the vision tower");
    }
    ow_give(im, key, "targets", experts ? ow_import_text(im, "%s,experts", names) : names);
    if (experts && !isnan(rank))
        ow_give_number(im, parameters_key, "expert-rank", rank);
    if (!experts && ow_is_on(parameters))
        ow_cannot(im, parameters_key, "targets",
                  "of parameters only all the experts' gate_up_proj and down_proj can be adapted, both, by `experts` "
                  "in --targets");
}

static void import_targets(ow_importer *im, double rank) {
    const char *key = key_in(im, "lora_target_modules", "lora_target_modules", "lora_target");
    const json_t *value = ow_take(im, key);
    const char *names = ow_joined(im, value);
    if (ow_take_switch(im, "lora_target_linear") || ow_matches("all|all-linear", names))
        give_targets(im, value ? key : "lora_target_linear", "all-linear", rank);
    else if (!ow_is_on(value) && im->trainer != OW_LLAMA_FACTORY) // PEFT's choice for most models
        give_targets(im, key, "q_proj,v_proj", rank);
    else if (value && strpbrk(names, "*+?()[]|\\^$"))
        ow_cannot(im, key, "targets", "it is a regular expression; give the layers' names as --targets");
    else if (value)
        give_targets(im, key, names, rank);
    else if (adapts_tower(im))
        give_targets(im, "freeze_vision_tower", "all-linear", rank);

    key = key_in(im, "lora_modules_to_save", "lora_modules_to_save", "additional_target");
    if (!ow_take_switch(im, key))
        return;
    if (ow_matches("embed_tokens,lm_head|lm_head,embed_tokens", ow_joined(im, ow_take(im, key))))
        ow_give(im, key, "train-embeddings", NULL);
    else
        ow_cannot(im, key, "train-embeddings",
                  "beside a LoRA only embed_tokens and lm_head can be trained, both, by --train-embeddings");
}

// rsLoRA divides alpha by the root of the rank, which is plain LoRA with a larger alpha.
static void import_lora(ow_importer *im) {
    const char *rank_key = key_in(im, "lora_r", "lora_r", "lora_rank");
    const double rank = ow_take_number(im, rank_key, NAN);
    const double alpha = ow_take_number(im, "lora_alpha", im->trainer == OW_LLAMA_FACTORY ? 2 * rank : NAN);
    const bool stabilized = ow_take_switch(im, key_in(im, "use_rslora", "peft_use_rslora", "use_rslora"));
    if (!isnan(rank))
        ow_give_number(im, rank_key, "rank", rank);
    if (!isnan(alpha))
        ow_give_number(im, "lora_alpha", "alpha", stabilized ? alpha * sqrt(rank) : alpha);
    if (ow_take_number(im, "lora_dropout", 0) != 0)
        copy(im, "lora_dropout", "dropout");
    copy(im, key_in(im, NULL, "lora_model_dir", "adapter_name_or_path"), "adapter");
    import_targets(im, rank);
}

static void import_method(ow_importer *im) {
    const char *key = key_in(im, "use_peft", "adapter", "finetuning_type");
    bool full = !ow_take_switch(im, key);
    if (full || im->trainer == OW_TRL)
        ow_give(im, key, "method", full ? "full" : "lora");
    else
        full = CHOOSE(im, key, "method", "lora|qlora|full", "lora", "lora", "full") == 2;
    if (ow_option_given(im->given, "method") ? im->given->method == OW_METHOD_LORA : !full)
        import_lora(im);
    const char *name;
    json_t *value;
    json_object_foreach(im->keys, name, value) { // all are left unread without a LoRA
        if (full && !json_object_get(im->taken, name) && ow_matches("lora_*", name) && ow_take(im, name))
            ow_has_no_effect(im, name);
    }
    const bool four = ow_take_switch(im, "load_in_4bit"), eight = ow_take_switch(im, "load_in_8bit");
    if (four || eight)
        ow_give(im, four ? "load_in_4bit" : "load_in_8bit", "quantize", four ? "nf4" : "int8");
    CHOOSE(im, "quantization_bit", "quantize", "4|8", "nf4", "int8");
}

// ---- Updates ----

// Theirs is a batch for one device, and counts packs if they pack, and completions in GRPO.
static void import_batch(ow_importer *im) {
    const char *key = key_in(im, "per_device_train_batch_size", "micro_batch_size", "per_device_train_batch_size");
    const char *length_key = key_in(im, json_object_get(im->keys, "max_length") ? "max_length" : "max_seq_length",
                                    "sequence_len", "cutoff_len");
    const double product = ow_take_number(im, key, 1) * ow_take_number(im, "gradient_accumulation_steps", 1);
    const double size = im->trainer == OW_AXOLOTL ? ow_take_number(im, "batch_size", product) : product;
    const double length = ow_take_number(im, length_key, NAN),
                 group = ow_number_in_text(json_string_value(json_object_get(im->keys, "num_generations")));
    const char *packing = key_in(im, "packing", "sample_packing", "packing");
    const bool packs = ow_take_switch(im, packing) | ow_take_switch(im, "neat_packing") |
                       (!json_object_get(im->keys, packing) &&
                        ow_matches("pt", json_string_value(json_object_get(im->keys, "stage"))));
    if (!isnan(length))
        ow_give_number(im, length_key, "max-length", length);
    const double pixels = ow_take_number(im, "image_max_pixels", NAN);
    if (!isnan(pixels))
        ow_give_number(im, "image_max_pixels", "max-pixels", pixels);
    if (im->objective == OW_OBJECTIVE_GRPO)
        ow_give_number(im, key, "batch-size", fmax(floor(size / (isnan(group) ? 8 : group)), 1));
    else if (packs && !isnan(length))
        ow_give_number(im, key, "batch-tokens", size * length);
    else
        ow_give_number(im, key, "batch-size", size);
}

static void import_length(ow_importer *im) {
    const char *key = key_in(im, "num_train_epochs", "num_epochs", "num_train_epochs");
    const double steps = ow_take_number(im, "max_steps", 0), epochs = ow_take_number(im, key, 1);
    if (steps > 0)
        ow_give_number(im, "max_steps", "steps", steps);
    else if (epochs == floor(epochs))
        ow_give_number(im, key, "epochs", epochs);
    else
        ow_cannot(im, key, "epochs|steps", "epochs are whole; give --steps");
}

// transformers' `constant` has no warm-up, whatever is asked for. axolotl's default is ours.
static void import_schedule(ow_importer *im) {
    const char *key = key_in(im, "lr_scheduler_type", "lr_scheduler", "lr_scheduler_type");
    const bool is_flat = CHOOSE(im, key, "schedule", "constant|constant_with_warmup|linear|cosine", "constant",
                                "constant", "linear", "cosine") == 0;
    const double steps = ow_take_number(im, "warmup_steps", -1), ratio = ow_take_number(im, "warmup_ratio", -1);
    if (is_flat)
        ow_give(im, key, "warmup", "0");
    else if (steps > 0 || ratio > 0)
        ow_give_number(im, steps > 0 ? "warmup_steps" : "warmup_ratio", "warmup", steps > 0 ? steps : ratio);
    else if (steps == 0 || ratio == 0 || im->trainer != OW_AXOLOTL)
        ow_give(im, ratio == 0 ? "warmup_ratio" : "warmup_steps", "warmup", "0");
}

static void import_optimizer(ow_importer *im) {
    const char *key = key_in(im, "optim", "optimizer", "optim"),
               *name = json_string_value(json_object_get(im->keys, key));
    if (ow_matches("adamw_*|paged_adamw_*", name)) {
        ow_give(im, key, "optimizer", "adamw");
        if (ow_take(im, key) && (strstr(name, "8bit") || strstr(name, "4bit") || strstr(name, "fp8")))
            ow_differs(im, key, "optimizer", "AdamW's moments are kept in f32, and stream if memory is short");
    } else {
        CHOOSE(im, key, "optimizer", "adamw|sgd", "adamw", "sgd");
    }
    copy(im, "learning_rate", "lr");
    copy(im, "weight_decay", "weight-decay");
    copy(im, "max_grad_norm", "max-grad-norm");
    copy(im, "seed", "seed");
}

// One that is a share of the run, or that its strategy overrules, leaves oneway's own default.
static void import_period(ow_importer *im, const char *key, const char *strategy, const char *option) {
    const double period = ow_take_number(im, key, 0);
    const char *kind = json_string_value(json_object_get(im->keys, strategy));
    if (period >= 1 && (!kind || strcmp(kind, "steps") == 0))
        ow_give_number(im, key, option, period);
    else
        ow_has_no_effect(im, key);
}

void ow_import_training(ow_importer *im) {
    copy(im, key_in(im, "model_name_or_path", "base_model", "model_name_or_path"), "model");
    const char *revision = key_in(im, "model_revision", "revision_of_model", "model_revision");
    if (!ow_matches("main", ow_take_text(im, revision)))
        copy(im, revision, "revision");
    copy(im, "output_dir", "output");
    import_objective(im);
    add_defaults(im);
    if (im->objective == OW_OBJECTIVE_GRPO)
        import_grpo(im);
    import_method(im);
    import_length(im);
    import_batch(im);
    import_optimizer(im);
    import_schedule(im);
    import_period(im, "save_steps", "save_strategy", "save-every");
    import_period(im, "eval_steps", "eval_strategy", "eval-every");
    copy(im, key_in(im, NULL, "early_stopping_patience", "early_stopping_steps"), "patience");
}
