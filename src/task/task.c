#include "task/task.h"

#include "base/numbers.h"
#include "options/sources.h"
#include "os/pages.h"
#include "output/checkpoint.h"
#include "session/arithmetic.h"
#include "session/caps.h"
#include "session/held_out_file.h"

#include <time.h>

extern const ow_task_type ow_diffusion_task_type, ow_vision_task_type, ow_text_task_type;

// A model gets the first that suits it, or else the last.
static const ow_task_type *const types[] = {&ow_diffusion_task_type, &ow_vision_task_type, &ow_text_task_type};

// Which options apply depends on the model.
static ow_status choose_type(ow_task *task, ow_error *error) {
    for (size_t i = 0; i < OW_COUNT(types) && !task->type; i++)
        if (i + 1 == OW_COUNT(types) || types[i]->suits(&task->pretrained.model))
            task->type = types[i];
    task->options->media = task->type->media;
    task->objective = (ow_objective){task->type->objective ? task->type->objective : ow_chosen_objective(task->options),
                                     &task->session, &task->pretrained, &task->data};
    ow_options_suit_objective(task->options);
    return ow_options_check(task->options, error);
}

static ow_status open_model(ow_task *task, ow_error *error) {
    ow_graph *graph = &task->pretrained.model.graph;
    bool nested = false;
    OW_TRY(ow_pretrained_open(&task->pretrained, error));
    OW_TRY(choose_type(task, error));
    OW_TRY(task->type->open(task, &nested, error));
    if (!task->session.device)
        return task->options->command == OW_EXPORT ? ow_pretrained_adapt(&task->pretrained, error) : OW_OK;
    if (task->objective.type->rewrite)
        task->objective.type->rewrite(graph, task->options);
    OW_TRY(ow_graph_status(graph, error));
    OW_TRY(ow_choose_arithmetic(&task->session, nested, error));
    OW_TRY(ow_pretrained_adapt(&task->pretrained, error));
    return ow_options_train(task->options) ? ow_prepare_saving(&task->result, error) : OW_OK;
}

// The cluster comes first, so that what is wrong with the options is told once, not by every rank.
ow_status ow_task_open(ow_task *task, const ow_options *given, const ow_callbacks *report, ow_error *error) {
    *task = (ow_task){.result = {&task->session, &task->pretrained}, .earlier_failures = ow_failed_allocations()};
    OW_TRY(ow_cluster_open(&task->cluster, report, error));
    task->report = task->cluster.rank > 0 ? &task->cluster.report : report;
    OW_TRY(ow_options_complete(given, ow_newest_description, task->report, &task->options, error));
    OW_TRY(ow_output_check_saved(task->options->model, task->report, error));
    OW_TRY(ow_output_check_saved(task->options->adapter, task->report, error));
    task->pretrained = (ow_pretrained){task->options, task->report, .started = (int64_t)time(NULL)};
    OW_TRY(ow_cluster_copy(&task->cluster, &task->pretrained.started, sizeof task->pretrained.started, error));
    task->session = (ow_session){task->options, task->report, &task->cluster, &task->pretrained.model};
    OW_TRY(ow_session_open(&task->session, error));
    return open_model(task, error);
}

ow_status ow_task_read_data(ow_task *task, ow_error *error) {
    ow_data *data = &task->data;
    OW_TRY(task->type->read_data(task, error));
    OW_TRY(ow_data_split(data, task->options, task->report, error));
    if (task->options->save_held_out && task->cluster.rank == 0)
        OW_TRY(ow_save_held_out(data, task->options, task->report, error));
    task->session.needs.for_reading = OW_MAX(ow_dataset_minimum_memory(data->dataset),
                                             data->held_out ? ow_dataset_minimum_memory(data->held_out) : 0);
    return task->session.device ? ow_data_stream(data, task->options, &task->cluster, task->report, error) : OW_OK;
}

ow_status ow_task_open_log(ow_task *task, ow_error *error) {
    OW_TRY(task->type->open_samples(task, error));
    return ow_run_log_open(task->options, task->report, &task->type->result, &task->objective, task->samples,
                           &task->log, error);
}

// Once the run is known to fit. Then it is planned again, as the files may have another dtype than the config names,
// and the encoders leave a little memory behind.
static ow_status get_ready(ow_task *task, ow_error *error) {
    if (task->options->command == OW_PLAN || (task->pretrained.has_weights && !task->type->encode))
        return OW_OK;
    ow_layout_free(&task->session.layout);
    OW_TRY(ow_pretrained_fetch(&task->pretrained, error));
    if (task->type->encode)
        OW_TRY(task->type->encode(task, error));
    return ow_fit_schedule(&task->session, error);
}

static ow_status reserve_scoring(ow_task *task, ow_error *error) {
    if (!task->data.held_out || !ow_options_score(task->options))
        return OW_OK;
    task->scored = (ow_test_set){task->data.held_out, task->data.held_out_stream};
    OW_TRY(ow_reward_new(task->options, task->report, true, &task->scored.scorer, error));
    OW_TRY(ow_test_set_open(&task->scored, &task->objective, (ow_sampler){.top_p = 1}, error));
    task->session.job.answers_per_update = (double)ow_stream_update_count(task->data.held_out_stream) /
                                           (double)ow_held_out_period(task->options, &task->data);
    return OW_OK;
}

ow_status ow_task_plan(ow_task *task, const ow_pack_bounds *bounds, ow_error *error) {
    const bool runs_data = task->data.stream && !ow_options_answer_data(task->options); // else it only decodes
    const ow_pack_bounds of_data = runs_data ? ow_data_bounds(&task->data) : (ow_pack_bounds){0};
    ow_session_set_job(&task->session, bounds ? bounds : &of_data);
    if (task->type->reserve)
        OW_TRY(task->type->reserve(task, error));
    if (task->objective.type->reserve)
        OW_TRY(task->objective.type->reserve(&task->objective, error));
    OW_TRY(reserve_scoring(task, error));
    if (task->type->complete_job)
        OW_TRY(task->type->complete_job(task, error));
    OW_TRY(ow_session_plan(&task->session, error));
    OW_TRY(get_ready(task, error));
    if (!task->pretrained.has_weights)
        return OW_OK;
    OW_TRY(ow_adapter_check_copies(&task->pretrained.adapter, &task->pretrained.model, error));
    const bool checks = task->type->check_weights && task->data.dataset && task->session.job.trains;
    return checks ? task->type->check_weights(task, error) : OW_OK;
}

ow_status ow_task_start(ow_task *task, ow_error *error) {
    if (task->type->start)
        OW_TRY(task->type->start(task, error));
    return ow_session_start(&task->session, error);
}

ow_status ow_task_launch(ow_task *task, ow_error *error) {
    OW_TRY(ow_task_plan(task, NULL, error));
    ow_announce_session(&task->session, &task->pretrained.adapter);
    return ow_task_start(task, error);
}

ow_status ow_task_drop_adapter(ow_task *task, ow_error *error) {
    ow_pretrained *pretrained = &task->pretrained;
    const uint64_t cap = task->session.cap;
    const ow_memory_needs needs = {.advice = task->session.needs.advice};
    ow_session_close(&task->session);
    ow_pretrained_close(pretrained);
    ow_memory_trim();
    static const ow_callbacks silence = {sizeof silence}; // all has been said once
    *pretrained = (ow_pretrained){task->options, &silence, .started = pretrained->started, .leaves_adapter_off = true};
    task->session = (ow_session){task->options, task->report, &task->cluster, &pretrained->model};
    OW_TRY(ow_session_open(&task->session, error));
    task->session.cap = cap;
    task->session.needs = needs;
    return open_model(task, error);
}

ow_status ow_task_end(ow_task *task, ow_status status, ow_error *error) {
    ow_run_log_close(task->log);
    if (task->samples)
        task->samples->close(task->samples);
    ow_session_close(&task->session);
    if (task->objective.state)
        task->objective.type->release(task->objective.state);
    ow_reward_close(task->scored.scorer);
    ow_test_set_close(&task->scored);
    ow_data_close(&task->data);
    if (task->state)
        task->type->release(task->state);
    json_decref(task->result.companions);
    ow_pretrained_close(&task->pretrained);
    ow_options_free(task->options);
    return ow_cluster_close(&task->cluster, status, error);
}
