// The text task: a language model learns to continue records of tokens. The vision task is the same, for a model whose
// records may hold images.
#include "task/text/text.h"

#include "base/numbers.h"
#include "graph/rewrite.h"
#include "output/checkpoint.h"
#include "task/text/inspect.h"

enum { ASSUMED_LENGTH = 512, ANSWERED_TOGETHER = 32 };

static int64_t assumed_length(const ow_session *session) {
    const int64_t chosen = session->options->max_length;
    return chosen > 0 ? chosen : OW_MIN(ASSUMED_LENGTH, session->model->max_positions);
}

// A bound on the run's sequences. Unless --max-length gives one, it is not final until the data is read.
static int32_t longest_sequence(const ow_task *task) {
    const ow_options *options = task->options;
    int64_t longest = options->data && options->max_length == 0 ? 0 : assumed_length(&task->session);
    if (task->data.dataset)
        longest = OW_MAX(longest, ow_dataset_longest(task->data.dataset));
    if (task->data.held_out)
        longest = OW_MAX(longest, ow_dataset_longest(task->data.held_out));
    longest += task->objective.type->data == OW_PROMPTS ? options->max_new_tokens : 0;
    return (int32_t)OW_MIN(longest, ow_session_max_length(&task->session));
}

// NULL, or why records may not share prefixes though the user did not forbid it.
static const char *obstacle_to_sharing(const ow_task *task) {
    const ow_session *session = &task->session;
    if (ow_options_train(session->options) && session->options->dropout > 0)
        return "dropout gives each its own noise";
    const char *in_model = ow_model_obstacle_to_sharing(session->model, longest_sequence(task));
    if (in_model)
        return in_model;
    return session->options->attention == 1 + OW_ATTENTION_CUDNN ? "cudnn attention cannot do that" : NULL;
}

// Release 0.1.0 only warned of a length past the limit, and a run that it began goes on with that.
static ow_status check_max_length(const ow_task *task, ow_error *error) {
    const ow_options *options = task->options;
    const ow_model *model = &task->pretrained.model;
    if (options->max_length <= model->max_positions)
        return OW_OK;
    if (model->learned_positions)
        return ow_refuse(error, "--max-length %lld: the model has learned only %d positions",
                         (long long)options->max_length, model->max_positions);
    json_auto_t *stored = NULL;
    if (options->resume && options->output)
        OW_TRY(ow_newest_description(options->output, &stored, error));
    ow_error_set(error, "--max-length %lld is past the %d positions that the model was made for",
                 (long long)options->max_length, model->max_positions);
    if (!stored)
        return ow_refuse(
            error, "%s; leave it out, or to teach the model more, raise max_position_embeddings in its config.json",
            error->message);
    ow_warn(task->report, "%s", error->message);
    return OW_OK;
}

ow_record_images *ow_images_of(const ow_task *task) {
    ow_vision_run *run = task->state;
    return run ? &run->images : NULL;
}

// The run's images outlast an adapter that is dropped.
static ow_status open_vision(ow_task *task, ow_error *error) {
    const ow_options *options = task->options;
    if (!task->state) {
        task->state = ow_alloc(1, sizeof(ow_vision_run));
        if (!task->state)
            return ow_out_of_memory(error);
        ow_vision_run_init(task->state, &task->session);
    }
    bool adapts = false;
    if (options->command != OW_INSPECT && !task->pretrained.leaves_adapter_off)
        OW_TRY(ow_adapter_needs_tower(options->adapter, options->targets, &adapts, error));
    return adapts ? ow_vision_run_join_tower(task->state, error) : OW_OK;
}

static ow_status open_task(ow_task *task, bool *nested, ow_error *error) {
    const ow_options *options = task->options;
    ow_model *model = &task->pretrained.model;
    const bool generates = options->command == OW_GENERATE, answers = ow_options_answer_data(options);
    OW_TRY(ow_pretrained_find_adapter(&task->pretrained, task->options, error));
    OW_TRY(check_max_length(task, error));
    if (task->type->media & OW_IMAGES_IN_TEXT)
        OW_TRY(open_vision(task, error));
    if (task->session.device)
        ow_graph_keep_targets(&model->graph);
    task->data.shares_prefixes = !answers && !options->no_share_prefix && !obstacle_to_sharing(task);
    *nested = task->data.shares_prefixes || generates || ow_options_score(options) || options->sample_prompts.count > 0;
    if (answers && !ow_option_given(options, "batch-size"))
        task->options->batch_size = ANSWERED_TOGETHER;
    if (answers)
        task->session.needs.advice = "with a lower --batch-size, --pack-tokens or --max-new-tokens";
    else if (!generates || !options->prompt)
        task->session.needs.advice =
            generates ? "with a lower --max-length" : "with a lower --pack-tokens or --max-length";
    return OW_OK;
}

static ow_status read_held_out(ow_task *task, ow_dataset_options reading, ow_error *error) {
    reading.path = task->options->eval_data;
    reading.more_path_count = 0;
    reading.is_held_out = true;
    reading.records_beside = (uint64_t)ow_dataset_count(task->data.dataset);
    OW_TRY(ow_dataset_open(&reading, task->report, &task->data.held_out, error));
    const char *common;
    OW_TRY(ow_dataset_common_file(task->data.dataset, task->data.held_out, &common, error));
    if (ow_dataset_fingerprint(task->data.held_out) == ow_dataset_fingerprint(task->data.dataset))
        ow_warn(task->report, "--eval-data has the same records as --data, so nothing is really held out");
    else if (common)
        ow_warn(task->report, "--data reads %s too, so it is trained on, and its loss is not a held-out one", common);
    return OW_OK;
}

static ow_status read_data(ow_task *task, ow_error *error) {
    const ow_session *session = &task->session;
    static const ow_named_format formats[] = {
        [OW_DATA_JSON] = OW_NAMED_JSON, [OW_DATA_CSV] = OW_NAMED_CSV, [OW_DATA_TEXT] = OW_NAMED_TEXT};
    const ow_options *options = task->options;
    const ow_model *model = session->model;
    const bool answers = ow_options_answer_data(options);
    const ow_record_use use = answers ? OW_PROMPTS : task->objective.type->data;
    const ow_dataset_options reading = {
        .path = options->data,
        .more_paths = options->more_data,
        .more_path_count = options->more_data_count,
        .held_out_path = options->eval_data,
        .model_folder = task->pretrained.tokenizer_folder,
        .chat_template = options->chat_template,
        .adapter_folder = task->pretrained.adapter_prompting,
        .template_folder = task->pretrained.template_folder,
        .system = options->system,
        .template_arguments = options->template_arguments,
        .now = task->pretrained.started,
        .no_default_system = ow_option_given(options, "system") && !options->system,
        .encoding = options->encoding,
        .unnamed_format = formats[options->data_format],
        .columns = options->columns,
        .prompt_format = options->prompt_format,
        .completion_format = options->completion_format,
        .sheet = options->sheet,
        .scratch = options->scratch,
        .tells_sources = options->mix != NULL,
        .will_be_split = options->eval_split > 0 && !task->data.by_first_rules,
        .keeps_rows = options->save_held_out && session->cluster->rank == 0,
        .by_first_rules = task->data.by_first_rules,
        .raw = options->raw,
        .train_on_all = options->train_on == OW_TRAIN_ON_ALL,
        .max_length = ow_session_max_length(session),
        .is_models_limit = options->max_length == 0,
        .vocabulary = model->vocabulary,
        .eos = model->stop_token_count > 0 ? model->stop_tokens[0] : -1,
        .threads = session->threads,
        .memory = session->cap,
        .use = use,
        .keeps_columns =
            answers ? options->reward_command != NULL : use == OW_PROMPTS && !ow_option_given(options, "reward"),
        .is_test_set = answers,
        .unscored = options->command == OW_GENERATE,
        .images = task->data.by_first_rules ? NULL : ow_images_of(task),
    };
    OW_TRY(ow_dataset_open(&reading, task->report, &task->data.dataset, error));
    if (options->eval_data)
        OW_TRY(read_held_out(task, reading, error));
    const char *obstacle = obstacle_to_sharing(task);
    task->data.shares_prefixes &= !obstacle;
    if (session->device && !answers && !options->no_share_prefix && obstacle)
        ow_note(task->report, "records do not share prefixes, since %s", obstacle);
    return OW_OK;
}

static ow_pack_bounds assume_bounds(const ow_task *task) {
    const ow_options *options = task->options;
    const int64_t length = assumed_length(&task->session);
    const ow_pack_bounds bounds = ow_assumed_bounds(options, task->objective.type->data == OW_PAIRS ? 2 : 1, 0, length);
    ow_note(task->report,
            "without --data, an update is taken to be %lld records of %lld tokens; --max-length sets that",
            (long long)bounds.segments, (long long)length);
    return bounds;
}

static ow_status inspect(ow_task *task, ow_error *error) {
    return ow_inspect_dataset(task->data.dataset, ow_images_of(task), task->pretrained.tokenizer_folder,
                              task->options->json, task->report, error);
}

const ow_task_type ow_text_task_type = {
    .media = OW_TEXT,
    .record_name = "record",
    .result = {"text-generation", "peft", "PEFT loads the folder with `PeftModel.from_pretrained(model, folder)`."},
    .open = open_task,
    .read_data = read_data,
    .assume_bounds = assume_bounds,
    .open_samples = ow_open_answers,
    .inspect = inspect,
    .generate = ow_generate_text,
    .check_weights = ow_check_untrained_markers,
};

// ---- With images ----

static bool sees(const ow_model *model) {
    return ow_vision_family_of(model) != NULL;
}

static ow_status reserve_for_images(ow_task *task, ow_error *error) {
    return ow_vision_run_reserve(task->state, error);
}

static ow_status encode_images(ow_task *task, ow_error *error) {
    return ow_vision_run_encode(task->state, error);
}

static uint64_t cached_bytes(const ow_task *task) {
    return ow_vision_run_cached_bytes(task->state);
}

// A run on text alone has read no processor, and adds nothing.
static void hash_processor(const ow_task *task, ow_run_hashes *hashes) {
    const ow_vision_run *run = task->state;
    hashes->scheduler = run->vision.processor ? ow_hash_json(run->vision.processor) : 0;
}

static void release_vision(void *state) {
    ow_vision_run_close(state);
    ow_free(state);
}

const ow_task_type ow_vision_task_type = {
    .suits = sees,
    .media = OW_TEXT | OW_IMAGES_IN_TEXT,
    .record_name = "record",
    .result = {"image-text-to-text", "peft", "PEFT loads the folder with `PeftModel.from_pretrained(model, folder)`."},
    .open = open_task,
    .read_data = read_data,
    .assume_bounds = assume_bounds,
    .open_samples = ow_open_answers,
    .inspect = inspect,
    .generate = ow_generate_text,
    .complete_job = reserve_for_images,
    .encode = encode_images,
    .cached_bytes = cached_bytes,
    .check_weights = ow_check_untrained_markers,
    .hash = hash_processor,
    .release = release_vision,
};
