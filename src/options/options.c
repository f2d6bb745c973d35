// A command's options: made, set one by one, and checked together.
#include "options/table.h"

#include "base/numbers.h"
#include "base/report.h"
#include "options/caller.h"
#include "options/reward_command.h"
#include "os/path.h"

#include <math.h>
#include <string.h>

// The words of --offload and --attention, by their place in the table.
enum { OFFLOAD_NONE = 1, OFFLOAD_SIMPLEX = 2, ATTENTION_CUDNN = 3 };

const ow_option_info *ow_option_at(ow_command command, size_t index) {
    if (!ow_command_name(command))
        return NULL;
    for (size_t i = 0; i < ow_option_count; i++)
        if (ow_option_is_for(&ow_option_table[i], command) && index-- == 0)
            return &ow_option_table[i].info;
    return NULL;
}

static ow_status set_default(ow_options *options, const ow_option *option, ow_error *error) {
    void *field = (char *)options + option->offset;
    if (option->negative_if_absent && option->kind == OW_OPTION_REAL)
        *(double *)field = -1;
    else if (option->negative_if_absent)
        *(int64_t *)field = -1;
    return option->info.initial ? ow_option_parse(option, option->info.initial, options, error) : OW_OK;
}

ow_options *ow_options_new(ow_command command) {
    ow_options *options = ow_command_name(command) ? ow_alloc(1, sizeof *options) : NULL;
    if (!options)
        return NULL;
    options->command = command;
    ow_error error;
    for (size_t i = 0; i < ow_option_count; i++)
        if (set_default(options, &ow_option_table[i], &error) != OW_OK) {
            ow_options_free(options);
            return NULL;
        }
    if (ow_options_derive(options, &error) == OW_OK)
        return options;
    ow_options_free(options);
    return NULL;
}

// Gives the copy text of its own in place of the original's.
static ow_status copy_text(ow_options *copy, const ow_option *option, ow_error *error) {
    void *field = (char *)copy + option->offset;
    if (option->kind == OW_OPTION_TEXT && *(const char **)field)
        return ow_option_parse(option, *(const char **)field, copy, error);
    if (option->kind != OW_OPTION_LIST)
        return OW_OK;
    const ow_option_list list = *(ow_option_list *)field;
    *(ow_option_list *)field = (ow_option_list){0};
    for (size_t i = 0; i < list.count; i++)
        OW_TRY(ow_option_parse(option, list.items[i], copy, error));
    return OW_OK;
}

ow_options *ow_options_copy(const ow_options *options) {
    ow_options *copy = ow_alloc(1, sizeof *copy);
    if (!copy)
        return NULL;
    *copy = *options;
    copy->strings = (ow_arena){0};
    copy->template_arguments = NULL;
    ow_error error;
    ow_status status = OW_OK;
    for (size_t i = 0; status == OW_OK && i < ow_option_count; i++)
        status = copy_text(copy, &ow_option_table[i], &error);
    if (status == OW_OK && ow_options_derive(copy, &error) == OW_OK)
        return copy;
    ow_options_free(copy);
    return NULL;
}

void ow_options_free(ow_options *options) {
    if (!options)
        return;
    ow_arena_free(&options->strings);
    json_decref(options->template_arguments);
    ow_free(options);
}

static void mark(uint64_t *bits, const ow_option *option) {
    const size_t index = (size_t)(option - ow_option_table);
    bits[index / 64] |= UINT64_C(1) << index % 64;
}

static bool is_marked(const uint64_t *bits, const ow_option *option) {
    const size_t index = (size_t)(option - ow_option_table);
    return bits[index / 64] >> index % 64 & 1U;
}

static ow_status set(ow_options *options, const char *name, const char *value, bool extends, ow_error *error) {
    if (!options || !name)
        return ow_refuse(error, "%s NULL", options ? "the option's name is" : "the options are");
    const ow_option *option = ow_option_find(name);
    if (!option || !ow_option_is_for(option, options->command)) {
        ow_option_explain_unknown(options->command, name, error);
        return OW_REFUSED;
    }
    ow_options changed = *options; // so that a refusal changes nothing
    if (option->kind == OW_OPTION_LIST && !extends)
        *(ow_option_list *)((char *)&changed + option->offset) = (ow_option_list){0};
    ow_status status = ow_option_parse(option, value, &changed, error);
    if (status == OW_OK)
        status = ow_options_derive(&changed, error);
    options->strings = changed.strings;
    OW_TRY(status);
    if (extends && option->info.value && !option->info.repeats && is_marked(changed.given, option))
        mark(changed.replaced, option);
    mark(changed.given, option);
    *options = changed;
    return OW_OK;
}

ow_status ow_options_set(ow_options *options, const char *name, const char *value, ow_error *error) {
    return set(options, name, value, false, OW_OR_UNREAD(error));
}

ow_status ow_options_add(ow_options *options, const char *name, const char *value, ow_error *error) {
    return set(options, name, value, true, OW_OR_UNREAD(error));
}

void ow_options_on_reward(ow_options *options, ow_reward_callback callback, void *user) {
    if (!options)
        return;
    options->on_reward = callback;
    options->reward_user = user;
}

void ow_options_on_score(ow_options *options, ow_score_callback callback, void *user) {
    if (!options)
        return;
    options->on_score = callback;
    options->score_user = user;
}

bool ow_options_score(const ow_options *options) {
    return ow_option_given(options, "metric") ||
           (options->reward_command && (options->command == OW_EVAL || options->objective != OW_OBJECTIVE_GRPO));
}

bool ow_options_answer_data(const ow_options *options) {
    return options->command == OW_GENERATE ? options->data != NULL
                                           : options->command == OW_EVAL && ow_options_score(options);
}

bool ow_option_given(const ow_options *options, const char *name) {
    const ow_option *option = ow_option_find(name);
    return option && is_marked(options->given, option);
}

void ow_options_warn_of_replaced(const ow_options *options, const ow_callbacks *report) {
    for (const ow_option *option = ow_option_table; option < ow_option_table + ow_option_count; option++)
        if (is_marked(options->replaced, option))
            ow_warn(report, "the last value is used for the repeated option --%s", option->info.name);
}

static ow_status check_required(const ow_options *options, ow_error *error) {
    static const char *const required[OW_COMMAND_COUNT][4] = {
        [OW_TRAIN] = {"model", "data", "output"},
        [OW_PLAN] = {"model"},
        [OW_EVAL] = {"model", "data"},
        [OW_INSPECT] = {"model", "data"},
        [OW_GENERATE] = {"model"},
        [OW_EXPORT] = {"model", "output"},
        [OW_COMPARE] = {"run"},
    };
    for (const char *const *name = required[options->command]; *name; name++) {
        const ow_option *option = ow_option_find(*name);
        if (option && !ow_option_given(options, *name))
            return ow_refuse(error, "%s needs --%s %s: %s", ow_command_name(options->command), *name,
                             option->info.value, option->info.help);
    }
    return OW_OK;
}

// Where a rule applies, the options that it names are refused, because of what `why` says.
typedef struct {
    bool applies;
    const char *names[16];
    const char *why;
} exclusion;

static bool targets_experts(const ow_options *options) {
    for (const char *next = options->targets; next && *next; next += strspn(next, ", ")) {
        const size_t length = strcspn(next, ", ");
        if (length == strlen("experts") && strncmp(next, "experts", length) == 0)
            return true;
        next += length;
    }
    return false;
}

const char *ow_option_obstacle(const ow_options *options, const char *name) {
    const bool full = options->method == OW_METHOD_FULL, grpo = options->objective == OW_OBJECTIVE_GRPO;
    const bool scores = ow_options_score(options), evaluates = options->command == OW_EVAL,
               trains = ow_options_train(options);
    const ow_option *option = ow_option_find(name);
    if (option && option->only && options->media && !(option->only & options->media))
        return option->only == OW_IMAGES_IN_TEXT
                   ? "with this model: it is for a vision-language model whose tower is supported"
               : options->media & OW_TEXT ? "with a language model: it is for images"
                                          : "with a diffusion model: it is for text";
    const exclusion rules[] = {
        {options->command == OW_GENERATE && (options->media & OW_TEXT),
         {"output", "overwrite"},
         "with a language model, whose answer is printed"},
        {options->command == OW_GENERATE && options->media == OW_IMAGES,
         {"json", "data"},
         "with a diffusion model, which writes an image"},
        {options->command == OW_GENERATE && options->prompt, {"data"}, "with --prompt: each says what to answer"},
        {options->data != NULL, {"image"}, "with --data, whose records name their own images"},
        {options->raw, {"image"}, "with --raw: the chat template places an image"},
        {options->command == OW_GENERATE && !options->data,
         {"columns", "prompt-format", "completion-format", "sheet", "encoding", "data-format", "batch-size",
          "pack-tokens"},
         "without --data"},
        {evaluates && !scores,
         {"output", "overwrite", "max-new-tokens", "no-base"},
         "without --metric or --reward-command: the loss needs no answers"},
        {evaluates && scores,
         {"objective", "beta", "train-on", "batch-tokens", "no-share-prefix"},
         "with --metric or --reward-command, which score answers and measure no loss"},
        {evaluates && !options->output, {"overwrite"}, "without --output"},
        {!grpo && options->reward_command, {"metric"}, "with --reward-command: each of them gives the score"},
        {options->command != OW_GENERATE && options->sample_prompts.count == 0,
         {"width", "height", "denoising-steps", "guidance", "negative-prompt"},
         "without --sample-prompt"},
        {options->model_name && strchr(options->model_name, '@'),
         {"revision"},
         "with a --model that names its revision after @"},
        {options->model_name && ow_path_exists(options->model_name),
         {"revision"},
         "with a --model on this machine, which has no revisions"},
        {options->objective == OW_OBJECTIVE_SFT, {"beta"}, "without --objective dpo, orpo or grpo"},
        {options->objective != OW_OBJECTIVE_SFT, {"train-on"}, "with this --objective, which trains on answers alone"},
        {!grpo && options->command != OW_GENERATE,
         {"reward", "group-size", "loss-norm", "reuse", "clip", "temperature"},
         "without --objective grpo"},
        {trains && !grpo && !ow_options_hold_out(options),
         {"reward-command"},
         "without --objective grpo, or held-out records to score"},
        {trains && !ow_options_hold_out(options), {"metric"}, "without --eval-data or --eval-split, which it scores"},
        {trains && !grpo && !scores, {"max-new-tokens"}, "without --objective grpo or --metric"},
        {grpo, {"dropout"}, "with --objective grpo, which must train the very model that it samples"},
        {options->reward_command != NULL, {"reward"}, "with --reward-command: each of them gives the reward"},
        {!options->reward_command, {"reward-timeout"}, "without --reward-command"},
        {options->reuse == 1, {"clip"}, "without --reuse: the ratio is 1 in the first step on a completion"},
        {options->eval_data != NULL, {"eval-split"}, "with --eval-data: each of them says what is held out"},
        {!ow_options_hold_out(options), {"eval-every", "patience"}, "without --eval-data or --eval-split"},
        {options->eval_split == 0, {"save-held-out"}, "without --eval-split"},
        {options->reg_data.count == 0, {"reg-weight"}, "without --reg-data"},
        {options->shuffle_tags == 0, {"keep-tags"}, "without --shuffle-tags"},
        {!options->eval_data || options->controls.count == 0,
         {"eval-control"},
         "without both --eval-data and --control"},
        {options->sample_prompts.count == 0, {"sample-control"}, "without --sample-prompt"},
        {options->command == OW_PLAN && !options->data,
         {"repeats", "reg-data", "caption-variants", "shuffle-tags", "flip", "control"},
         "without --data: it says how images are read"},
        {options->data_list.count < 2, {"mix"}, "without a second --data"},
        {options->sample_prompts.count == 0, {"sample-every", "sample-tokens"}, "without --sample-prompt"},
        {options->prompt != NULL, {"max-length"}, "with --prompt: it limits a chat, and --max-new-tokens an answer"},
        {!options->adapter, {"strength"}, "without --adapter, which it scales"},
        {!options->config, {"skip-unsupported"}, "without --config"},
        {options->resume, {"overwrite"}, "with --resume: one discards the earlier run, and the other goes on with it"},
        {full, {"train-embeddings"}, "with --method full, which trains them anyway"},
        {options->temperature == 0, {"top-p"}, "with --temperature 0, which always takes the likeliest token"},
        {options->batch_tokens > 0, {"batch-size"}, "with --batch-tokens: each of them sets the size of an update"},
        {full,
         {"rank", "alpha", "targets", "expert-rank", "dropout", "adapter"},
         "with --method full, which has no adapter"},
        {full && options->quantize != OW_QUANTIZE_NONE,
         {"quantize"},
         "with --method full: only frozen weights can be quantized"},
        {options->adapter != NULL,
         {"rank", "alpha", "targets", "expert-rank"},
         "with --adapter, which brings its own ranks, alphas and targets"},
        {!targets_experts(options), {"expert-rank"}, "without `experts` among --targets"},
        {options->device && strcmp(options->device, "cpu") == 0,
         {"device-memory"},
         "on the CPU, whose memory --memory caps"},
        {ow_option_given(options, "gpu"), {"device"}, "with --gpu, which names the device to plan for"},
        {options->offload == OFFLOAD_NONE, {"offload-fraction"}, "with --offload none, which streams nothing"},
        {options->command == OW_GENERATE && options->raw,
         {"chat-template", "template-arg", "system"},
         "with --raw, which uses no template"},
        {options->command == OW_PLAN && !options->data,
         {"columns", "chat-template", "template-arg", "system", "raw", "train-on", "eval-data", "eval-split", "caption",
          "prompt-format", "completion-format", "sheet", "encoding", "data-format"},
         "without --data: it says how records are read"},
    };
    for (size_t i = 0; i < OW_COUNT(rules); i++)
        for (const char *const *excluded = rules[i].names; rules[i].applies && *excluded; excluded++)
            if (strcmp(*excluded, name) == 0)
                return rules[i].why;
    return NULL;
}

void ow_options_suit_objective(ow_options *options) {
    const bool grpo = options->objective == OW_OBJECTIVE_GRPO;
    if (options->objective == OW_OBJECTIVE_SFT)
        return;
    if (options->lr < 0)
        options->lr = options->method == OW_METHOD_FULL ? 2e-6 : 2e-5;
    if (options->beta < 0)
        options->beta = grpo ? 0 : 0.1;
    if (grpo && !ow_option_given(options, "temperature"))
        options->temperature = 1;
}

static ow_status check_objective(const ow_options *options, ow_error *error) {
    if (options->objective == OW_OBJECTIVE_DPO && options->beta == 0)
        return ow_refuse(error, "--beta 0 leaves DPO nothing to learn; 0.1 is usual");
    if (options->attention == ATTENTION_CUDNN && ow_options_score(options))
        return ow_refuse(error, "--attention cudnn cannot decode, as scoring answers must; use --attention auto");
    if (options->command == OW_TRAIN && options->reward_command && strstr(options->reward_command, OW_WITHHELD))
        return ow_refuse(
            error,
            "give --reward-command again: run.yaml keeps no argument that may be a secret, and has only '%.300s'",
            options->reward_command);
    if (options->objective != OW_OBJECTIVE_GRPO)
        return OW_OK;
    if (options->temperature < 0.01)
        return ow_refuse(
            error,
            "--temperature %g would make a group's completions all the same; GRPO needs 0.01 or more, and 1 is usual",
            options->temperature);
    if (options->attention == ATTENTION_CUDNN)
        return ow_refuse(error, "--attention cudnn cannot decode, as GRPO must; use --attention auto");
    if (options->command == OW_TRAIN && !options->reward_command && !ow_option_given(options, "reward"))
        return ow_refuse(error, "--objective grpo needs --reward exact|number|regex|json, or --reward-command PROGRAM");
    return OW_OK;
}

ow_status ow_options_check(const ow_options *options, ow_error *error) {
    OW_TRY(check_required(options, error));
    OW_TRY(check_objective(options, error));
    if (options->method == OW_METHOD_FULL && options->offload == OFFLOAD_SIMPLEX)
        return ow_refuse(error, "--offload simplex never writes weights back, but --method full changes them all; "
                                "use --offload duplex");
    if (options->warmup > 1 && options->warmup != floor(options->warmup))
        return ow_refuse(error, "--warmup: give a share below 1, such as 0.1, or a whole number of updates");
    if (options->mix && options->data_list.count > 1 && options->share_count != options->data_list.count)
        return ow_refuse(error, "--mix %.80s must have a share for each of the %zu --data", options->mix,
                         options->data_list.count);
    if (options->repeats_text && options->data && options->repeats.count != options->data_list.count)
        return ow_refuse(error, "--repeats %.80s must have a number for each of the %zu --data", options->repeats_text,
                         options->data_list.count);
    if (options->eval_split > 1 && options->eval_split != floor(options->eval_split))
        return ow_refuse(error, "--eval-split: give a share below 1, such as 0.05, or a whole number of records");
    if ((options->format == OW_FORMAT_GGUF_LORA || options->format == OW_FORMAT_PEFT) && !options->adapter)
        return ow_refuse(error, "--format %s needs --adapter DIR: it writes the adapter alone",
                         options->format == OW_FORMAT_PEFT ? "peft" : "gguf-lora");
    for (const ow_option *option = ow_option_table; option < ow_option_table + ow_option_count; option++) {
        const char *why = ow_option_obstacle(options, option->info.name);
        if (why && ow_option_given(options, option->info.name))
            return ow_refuse(error, "--%s cannot be used %s", option->info.name, why);
    }
    return OW_OK;
}
