// The options of a command, parsed. Each field is the flag of the same name.
#pragma once

#include "base/memory.h"

#include <jansson.h>

// A choice holds the index of its word, in the order of these enumerations.
typedef enum { OW_METHOD_LORA, OW_METHOD_FULL } ow_method;
typedef enum { OW_OBJECTIVE_SFT, OW_OBJECTIVE_DPO, OW_OBJECTIVE_ORPO, OW_OBJECTIVE_GRPO } ow_objective_kind;
typedef enum { OW_REWARD_EXACT, OW_REWARD_NUMBER, OW_REWARD_REGEX, OW_REWARD_JSON } ow_reward_kind;
typedef enum { OW_LOSS_NORM_DAPO, OW_LOSS_NORM_DR_GRPO } ow_loss_norm;
typedef enum { OW_OPTIMIZER_ADAMW, OW_OPTIMIZER_SGD } ow_optimizer_kind;
typedef enum { OW_SCHEDULE_CONSTANT, OW_SCHEDULE_LINEAR, OW_SCHEDULE_COSINE } ow_schedule_kind;
typedef enum { OW_TRAIN_ON_ASSISTANT, OW_TRAIN_ON_ALL } ow_train_on;
typedef enum { OW_DATA_JSON, OW_DATA_CSV, OW_DATA_TEXT } ow_data_format;
typedef enum { OW_QUANTIZE_NONE, OW_QUANTIZE_FP8, OW_QUANTIZE_INT8, OW_QUANTIZE_NF4 } ow_quantize;
typedef enum { OW_FORMAT_SAFETENSORS, OW_FORMAT_GGUF, OW_FORMAT_GGUF_LORA, OW_FORMAT_PEFT } ow_export_format;
typedef enum { OW_TIMESTEPS_LOGIT_NORMAL, OW_TIMESTEPS_UNIFORM } ow_timesteps;
// --offload is an ow_offload. --attention and --precision are OW_AUTO, or 1 + an ow_attention or an ow_precision.
enum { OW_AUTO = 0 };

// What a task reads and makes, which decides the options that apply. A task may have several.
enum { OW_TEXT = 1, OW_IMAGES = 2, OW_IMAGES_IN_TEXT = 4 };

// The numbers of an option such as 512,768.
typedef struct {
    const double *items;
    size_t count;
} ow_number_list;

// The values of an option that repeats, in the order given.
typedef struct {
    const char **items;
    size_t count;
} ow_option_list;

struct ow_options {
    ow_command command;
    ow_arena strings;
    uint64_t given[2];    // a bit for each option that was set
    uint64_t replaced[2]; // and for each whose value ow_options_add has replaced

    const char *model_name, *revision, *output, *adapter, *scratch; // NULL if not given, as all text is
    const char *chat_template, *columns, *prompt, *device;
    const char *targets, *eval_data, *type, *config, *encoding;
    const char *prompt_format, *completion_format, *sheet, *mix, *save_held_out;
    const char *system; // NULL too if given as empty
    ow_option_list data_list, template_arg_list, sample_prompts, runs;
    bool raw, json, overwrite, no_shuffle, no_share_prefix, resume, train_embeddings, skip_unsupported;
    int method, objective, optimizer, schedule, train_on, quantize, offload, attention, precision, format;
    int data_format, gpu;

    int64_t epochs, steps, batch_size, batch_tokens, pack_tokens; // steps and batch_tokens: 0 if not given
    int64_t max_length, threads;                                  // 0 if not given
    int64_t eval_every, save_every, sample_every;                 // 0 if not given
    int64_t patience, keep_every, expert_rank;                    // 0 if not given
    int64_t rank, seed, max_new_tokens, sample_tokens;
    uint64_t memory, device_memory; // 0 if not given
    double lr, offload_fraction;    // -1 if not given
    double weight_decay, max_grad_norm, alpha, dropout, temperature, top_p;
    double warmup;     // -1 if not given; a share of the updates, or from 1 their number
    double eval_split; // 0 if not given; a share of the records, or from 1 their number

    const char *reward_command;
    int reward, metric, loss_norm; // the first two are ow_reward_kinds
    bool no_base;
    int64_t group_size, reuse;
    double beta, clip, reward_timeout;

    const char *caption, *negative_prompt, *transformer, *text_encoder, *vae;
    double strength;
    const char *training_adapter;
    const char *resolution_text, *repeats_text, *timestep_shift_text, *trigger;
    ow_option_list reg_data, controls, eval_controls, sample_controls;
    bool caption_variants, flip;
    int timesteps;
    int64_t shuffle_tags, keep_tags; // the first is 0 if not given
    double reg_weight;
    int64_t width, height, denoising_steps; // 0 if not given
    double guidance;                        // -1 if not given
    double caption_dropout, ema;
    int64_t max_pixels; // 0 if not given
    ow_option_list image_list;
    unsigned media; // the task's; 0 until the model is opened

    // From ow_options_on_reward and ow_options_on_score.
    ow_reward_callback on_reward;
    ow_score_callback on_score;
    void *reward_user, *score_user;

    // These follow from the fields above.
    const char *model; // with "@revision" after it, if --revision was given
    const char *data;  // the first --data
    const char *const *more_data;
    size_t more_data_count;
    ow_number_list resolutions, repeats;
    int64_t resolution;    // the first
    double timestep_shift; // 0 for `dynamic`
    const double *shares;  // the numbers of --mix, or NULL
    size_t share_count;
    json_t *template_arguments; // an object, or NULL
};

OW_RELEASE_AT(ow_options_free, ow_options *)

// `plan` counts: it does all that `train` does before the first update.
static inline bool ow_options_train(const ow_options *self) {
    return self->command == OW_TRAIN || self->command == OW_PLAN;
}

static inline bool ow_options_hold_out(const ow_options *self) {
    return self->eval_data || self->eval_split > 0;
}

static inline double ow_peak_rate(const ow_options *self) {
    return self->lr >= 0 ? self->lr : self->method == OW_METHOD_FULL ? 2e-5 : 5e-4;
}

// True for UTF-8, as every option but a path is.
bool ow_is_text(const char *bytes);
// One that shares nothing with the original, or NULL if memory ran out.
ow_options *ow_options_copy(const ow_options *options);
bool ow_option_given(const ow_options *options, const char *name);
// Whether answers are decoded and scored: in `eval` those to the data, and in a run those to its held-out records.
bool ow_options_score(const ow_options *options);
// Whether the command's work is to answer its data: `generate --data`, or an `eval` that scores.
bool ow_options_answer_data(const ow_options *options);
void ow_options_warn_of_replaced(const ow_options *options, const ow_callbacks *report);
// NULL, or why the other options leave no use for this one: "with --raw, which...".
const char *ow_option_obstacle(const ow_options *options, const char *name);
// Sets the defaults that depend on --objective.
void ow_options_suit_objective(ow_options *options);
// Refuses a missing option, and options that contradict each other or would be ignored.
ow_status ow_options_check(const ow_options *options, ow_error *error);
