// The keys that become no option: those that do not change what is learnt, and those that oneway has one value for.
#include "options/import/importer.h"

#include "base/numbers.h"

#include <string.h>

static const char *const without_effect[] = {
    // Memory and speed, which the planner and `auto` see to.
    "bf16*|fp16*|tf32|float16|bfloat16|pure_bf16|dtype|torch_dtype|attn_implementation|flash_*|flex_att*|sdp_attention|"
    "xformers_attention|gradient_checkpointing*|disable_gradient_checkpointing|use_reentrant_gc|activation_offloading|"
    "liger_*|use_liger*|enable_liger_kernel|cut_cross_entropy|use_unsloth*|unsloth_*|lora_mlp_kernel|lora_qkv_kernel|"
    "lora_o_kernel|use_kernels|use_v1_kernels|use_scattermoe|use_sonicmoe|experts_implementation|fused_attn_kernel|"
    "gemma4_hybrid_attn_impl|tiled_mlp*|torch_compile*|torch_empty_cache_steps|low_cpu_mem_usage|device_map|"
    "experimental_skip_move_to_device|padding_free|pad_to_*|packing_strategy|eval_packing|eval_sample_packing|"
    "per_device_eval_batch_size|eval_batch_size|eval_accumulation_steps|precompute_ref_*|use_vllm|vllm*|use_cache|"
    "double_quantization|use_bnb_nested_quant|bnb_4bit_quant_storage|quantize_moe_experts|lora_fan_in_fan_out",
    // Several devices, which mpirun starts.
    "deepspeed|fsdp*|ddp*|local_rank|dp_shard_size|dp_replicate_size|tensor_parallel_size|context_parallel_size|"
    "expert_parallel_*|average_tokens_across_devices|accelerator_config|use_ray|ray_*|env",
    // Loading.
    "trust_remote_code|model_type|tokenizer_type|processor_type|tokenizer_use_fast|use_fast_tokenizer|lora_task_type|"
    "strict|"
    "hf_use_auth_token|hf_hub_token|cache_dir|dataset_prepared_path|dataset_num_proc|dataset_processes|skip_prepare_"
    "dataset|"
    "preprocessing_*|dataloader_num_workers|dataloader_pin_memory|dataloader_prefetch_factor|overwrite_cache|"
    "remove_unused_columns|video_*|streaming|dataset_streaming|streaming_multipack_buffer_size",
    // Logs, and when things are saved and measured.
    "logging_*|log_*|report_to|run_name|wandb_*|use_wandb|swanlab_*|use_swanlab|mlflow_*|use_mlflow|comet_*|use_comet|"
    "use_tensorboard|plot_loss|debug|disable_tqdm|include_num_input_tokens_seen|num_completions_to_print|loss_watchdog_"
    "*|"
    "save_strategy|saves_per_epoch|save_total_limit|save_only_model|save_safetensors|save_first_step|overwrite_output_"
    "dir|"
    "do_train|do_eval|eval_strategy|evaluation_strategy|evals_per_epoch|eval_on_start|eval_table_*|eval_max_new_tokens|"
    "hub_strategy|hub_private_repo|hub_token|hub_model_revision",
};

// Any other value of these is a problem.
static const struct {
    const char *keys, *values, *why, *unless;
} fixed[] = {
    {"adam_beta1", "0.9", "AdamW's beta1 is 0.9"},
    {"adam_beta2", "0.999", "AdamW's beta2 is 0.999"},
    {"adam_epsilon", "1e-8", "AdamW's epsilon is 1e-8"},
    {"loss_type|pref_loss", "sigmoid|nll|chunked_nll", "the losses are cross-entropy, DPO's sigmoid, ORPO and GRPO"},
    {"label_smoothing|dpo_label_smoothing|label_smoothing_factor|pref_ftx|cosine_min_lr_ratio", "0", "it is always 0"},
    {"top_p|repetition_penalty", "1", "GRPO samples from the model as it is"},
    {"top_k", "0", "GRPO samples from the model as it is"},
    {"importance_sampling_level", "token", "GRPO's ratios are those of tokens"},
    {"truncation_mode", "keep_start", "a long record keeps its start"},
    {"bnb_4bit_quant_type|quantization_type", "nf4", "four bits are nf4", "quantize"},
    {"quantization_method", "bnb|bitsandbytes", "weights are quantized to nf4, int8 or fp8; choose with --quantize",
     "quantize"},
    {"mix_strategy", "concat", "give the data sets' shares as --mix", "mix"},
    {"shuffle_merged_datasets", "true|True", "all records are shuffled, or with --no-shuffle none", "no-shuffle"},
    {"metric_for_best_model", "loss|eval_loss", "best/ is chosen by the held-out loss"},
    {"max_samples", "", "every record is read; shorten the run with --steps, or the data", "steps|data"},
    {"max_prompt_length", "", "only a whole record is limited, by --max-length", "max-length"},
    {"dataset_mixture|dataset_mixer|dataset_splits|tokenized_path", "",
     "name the data sets as --data, and their shares as --mix", "data"},
    {"resume_from_checkpoint", "",
     "another trainer's checkpoint cannot be resumed; give its weights as --adapter or --model",
     "adapter|model|resume"},
    {"tokens|added_tokens_overrides|add_tokens|add_special_tokens|new_special_tokens|eos_token", "",
     "the tokenizer is used as it is"},
    {"use_dora|peft_use_dora|loraplus_*|pissa_*|relora*", "", "the adapter is a plain LoRA"},
    {"freeze_vision_tower|freeze_multi_modal_projector", "true|True",
     "only a LoRA adapts the vision tower and its projector, both, by `vision` in --targets", "targets"},
    {"export_*", "", "this is what `oneway export` does"},
};

// These change nothing that is learnt, but the user may count on them.
static const struct {
    const char *keys, *how;
} different[] = {
    {"push_to_hub|hub_model_id", "nothing is uploaded"},
    {"load_best_model_at_end", "the best weights are in best/, and the output folder has the last"},
    {"auto_resume_from_checkpoints", "a run goes on only with --resume"},
    {"group_by_length", "records are shuffled whatever their length, as nothing is padded"},
    {"eot_tokens", "the end of a turn is what the chat template writes"},
};

static bool has_value(const char *values, const char *text) {
    return ow_matches(values, text) || ow_number_in_text(values) == ow_number_in_text(text);
}

static bool are_only_kernels(const json_t *plugins) {
    bool only = json_is_array(plugins);
    for (size_t i = 0; i < json_array_size(plugins); i++)
        only &= ow_matches("axolotl.integrations.cut_cross_entropy.*|axolotl.integrations.liger.*|axolotl.integrations."
                           "kernels.*|axolotl.integrations.swanlab.*",
                           json_string_value(json_array_get(plugins, i)));
    return only;
}

static bool has_no_effect(const char *key, const json_t *value) {
    for (size_t i = 0; i < OW_COUNT(without_effect); i++)
        if (ow_matches(without_effect[i], key))
            return true;
    if (strcmp(key, "special_tokens") == 0) // nothing is padded
        return json_object_size(value) == 1 && json_object_get(value, "pad_token");
    return strcmp(key, "pad_token") == 0 || (strcmp(key, "plugins") == 0 && are_only_kernels(value));
}

// A switch that oneway does not know asks for nothing while it is off.
static void import_key(ow_importer *im, const char *key, const json_t *value) {
    for (size_t i = 0; i < OW_COUNT(fixed); i++) {
        if (!ow_matches(fixed[i].keys, key))
            continue;
        if (*fixed[i].values ? has_value(fixed[i].values, ow_joined(im, value)) : !ow_is_on(value))
            ow_has_no_effect(im, key);
        else
            ow_cannot(im, key, fixed[i].unless ? fixed[i].unless : "", fixed[i].why);
        return;
    }
    if (has_no_effect(key, value) || !ow_is_on(value)) {
        ow_has_no_effect(im, key);
        return;
    }
    for (size_t i = 0; i < OW_COUNT(different); i++)
        if (ow_matches(different[i].keys, key)) {
            ow_differs(im, key, "", different[i].how);
            return;
        }
    ow_cannot(im, key, "", strcmp(key, "special_tokens") == 0 ? "the tokenizer is used as it is" : OW_NO_COUNTERPART);
}

void ow_import_other_keys(ow_importer *im) {
    ow_import_each_left(im, import_key);
}
