// A training run: preparing it, the loop over its updates, and what it leaves however it ends.
// Every rank makes the updates and the measurements. Rank 0 alone touches the output folder.
#include "train/train.h"

#include "base/numbers.h"
#include "options/resolved.h"
#include "os/system.h"
#include "output/checkpoint/folder.h"
#include "output/kept.h"
#include "report/metrics.h"
#include "session/disk_use.h"
#include "train/held_out.h"
#include "train/update.h"

enum { FEW_UPDATES = 20, MOST_SKIPS_IN_A_ROW = 5 };

static bool writes(const ow_task *task) {
    return task->cluster.rank == 0;
}

static ow_output_folder output_of(const ow_task *task) {
    ow_output_folder output = {task->options->output, &task->result, &task->data};
    ow_run_log_names(task->options, &task->type->result, task->objective.type, output.logs);
    return output;
}

// ---- The loop ----

static ow_status check_model(ow_training *t, ow_error *error) {
    const ow_status status = ow_check_model_unchanged(&t->task->session, &t->checkpoints.identity, error);
    t->sound = status == OW_OK;
    return status;
}

// The log stands for the whole folder: it is there from the start, and what goes into it cannot be made again.
static ow_status check_output(const ow_training *t, ow_error *error) {
    if (ow_file_is_at_its_path(t->metrics))
        return OW_OK;
    return ow_fail(error,
                   "the output folder %s, or its " OW_METRICS_FILE ", was removed, moved or replaced during the run",
                   t->task->options->output);
}

static ow_status save_checkpoint(ow_training *t, ow_error *error) {
    ow_run_log_sync(t->task->log);
    return ow_training_state_save(&t->checkpoints, &t->at, t->metrics, error);
}

ow_status ow_training_check(ow_training *t, ow_error *error) {
    OW_TRY(check_model(t, error));
    return check_output(t, error);
}

// One that fails is only a warning.
static void keep_snapshot_if_due(const ow_training *t) {
    const int64_t every = t->task->options->keep_every, step = t->at.done;
    ow_error problem;
    if (every > 0 && step > 0 && step % every == 0 && ow_save_snapshot(&t->output, step, &problem) != OW_OK)
        ow_warn(t->task->report, "the snapshot of update %lld is not whole: %s", (long long)step, problem.message);
}

static ow_status sample(const ow_training *t, ow_error *error) {
    OW_TRY(ow_run_log_sample(t->task->log, error));
    return t->task->session.weights_are_mixed
               ? ow_fail(error, "the weights could not be put back after sampling with their average")
               : OW_OK;
}

// What follows an update, or the start, and can be done again after a kill.
static ow_status take_stock(ow_training *t, ow_error *error) {
    if (!writes(t->task)) // if rank 0 gives up, the next meeting says so
        return ow_measure_if_due(t, error);
    keep_snapshot_if_due(t);
    OW_TRY(sample(t, error));
    OW_TRY(ow_measure_if_due(t, error));
    if (!ow_is_out_of_patience(t))
        return OW_OK;
    ow_note(t->task->report,
            "stopping early after update %lld of %lld: %lld held-out measurement%s no new best; --resume with a "
            "higher --patience goes on",
            (long long)t->at.done, (long long)t->at.updates, (long long)t->standings.since_best,
            t->standings.since_best == 1 ? " has brought" : "s have brought");
    return save_checkpoint(t, error);
}

// The checkpoint comes after the lines of its update, and before what a resumed run can do again.
ow_status ow_training_advance(ow_training *t, ow_error *error) {
    const ow_callbacks *report = t->task->report;
    ow_metrics metrics;
    const ow_status status = ow_make_update(t->task, &t->at, t->latest.step == 0, &metrics, error);
    t->sound = status == OW_OK || status == OW_INTERRUPTED || t->task->objective.reward_failed;
    OW_TRY(status);
    t->latest = metrics;
    OW_TRY(check_model(t, error));
    if (!writes(t->task))
        return take_stock(t, error);
    const bool skipped = t->at.skips_in_a_row > 0;
    OW_TRY(ow_metrics_add_update(t->metrics, &metrics, skipped, error));
    ow_run_log_update(t->task->log, &metrics);
    if (!skipped && report->update)
        report->update(report->user, &metrics);
    OW_TRY(check_output(t, error));
    if (t->at.skips_in_a_row >= MOST_SKIPS_IN_A_ROW)
        return ow_fail(error, "%d updates in a row were not finite; try a lower --lr, or check the model's files",
                       MOST_SKIPS_IN_A_ROW);
    if (ow_checkpoint_is_due(&t->checkpoints, &t->at, ow_seconds()))
        OW_TRY(save_checkpoint(t, error));
    return take_stock(t, error);
}

bool ow_training_has_updates_left(const ow_training *t) {
    return t->at.done < t->at.updates && !ow_is_out_of_patience(t);
}

// ---- The end ----

static ow_status save_result(ow_training *t, bool gave_up, ow_error *error) {
    ow_task *task = t->task;
    const uint64_t failures = ow_failed_allocations();
    OW_TRY(ow_save(&task->result, task->options->output, task->report, error));
    OW_TRY(ow_check_allocations(failures, error));
    ow_note(task->report, "saved the %s after update %lld%s in %s", task->session.job.full ? "model" : "adapter",
            (long long)t->at.last_applied, gave_up ? ", the last that was finite," : "", task->options->output);
    return ow_output_finish(&t->output, t->checkpoints.identity.inputs, error);
}

static bool has_learned_nothing(const ow_training *t) {
    return t->at.applied == t->at.without_gradient;
}

// An update that was dropped midway changed no weight, and nor did a skipped one. So a run that was interrupted, that
// gave up, or that failed only after its last update, has weights to save; one whose reward failed gets a checkpoint.
// The latest failure is the one returned.
static ow_status save_what_there_is(ow_training *t, bool lost_output, ow_status status, ow_error *error) {
    const bool gave_up = t->at.skips_in_a_row >= MOST_SKIPS_IN_A_ROW, stopped = status == OW_INTERRUPTED || lost_output;
    const bool pauses = stopped || t->task->objective.reward_failed,
               has_result = stopped || ((gave_up || !ow_training_has_updates_left(t)) && !has_learned_nothing(t));
    if (!t->sound || t->task->session.weights_are_mixed || t->at.applied == 0 || !(pauses || has_result))
        return status;
    OW_TRY(check_model(t, error));
    if (pauses && save_checkpoint(t, error) != OW_OK)
        status = OW_FAILED;
    if (has_result)
        OW_TRY(save_result(t, gave_up, error));
    return status;
}

ow_status ow_training_save(ow_training *t, ow_error *error) {
    if (t->at.applied == 0)
        return ow_refuse(error, "no update has changed the weights yet, so there is nothing to save");
    if (!writes(t->task))
        return OW_OK;
    OW_TRY(ow_training_check(t, error));
    OW_TRY(save_checkpoint(t, error));
    return save_result(t, false, error);
}

// The updates need not be lost with the folder. False if another run has taken its place, or it cannot be made again.
static bool restore_output(ow_training *t) {
    ow_error ignored;
    t->checkpoints.at = (ow_position){0};
    if (!ow_output_lock_regain(&t->output) || ow_output_begin(&t->output, &ignored) != OW_OK)
        return false;
    ow_run_log_write_options(t->task->log);
    return true;
}

static ow_status finish(ow_training *t, ow_status status, ow_error *error) {
    const ow_task *task = t->task;
    const bool lost_output = check_output(t, error) != OW_OK;
    if (lost_output && !restore_output(t))
        return OW_FAILED;
    status = save_what_there_is(t, lost_output, lost_output ? OW_FAILED : status, error);
    if (status == OW_REFUSED) // that would say that nothing was touched
        status = OW_FAILED;
    if (status == OW_FAILED && task->options->reward_command && t->checkpoints.at.done > 0)
        (void)ow_mark_failure(task->options->output, true, &(ow_error){""}); // so that the program may be mended
    if (status != OW_OK && t->checkpoints.at.done > 0 && t->at.skips_in_a_row < MOST_SKIPS_IN_A_ROW &&
        (ow_training_has_updates_left(t) || !has_learned_nothing(t)))
        ow_note(task->report, "the checkpoint of update %lld is whole; --resume%s goes on from there",
                (long long)t->checkpoints.at.done, task->options->overwrite ? ", in place of --overwrite," : "");
    ow_held_out_finish(t);
    OW_TRY(ow_run_log_finish(task->log, status, error));
    return check_output(t, error); // the last samples may have taken long
}

// Lest the weights of the run that --overwrite was to replace be taken for this one's.
static void warn_if_unsaved(const ow_task *task, const ow_output_folder *output, uint64_t earlier_weights,
                            ow_status status) {
    if (status != OW_OK && status != OW_REFUSED && earlier_weights != 0 &&
        ow_output_fingerprint(output) == earlier_weights)
        ow_warn(task->report, "nothing was saved: the weights in %s are still the earlier run's",
                task->options->output);
}

static ow_status explain_nothing_learned(const ow_training *t, ow_error *error) {
    if (t->at.applied == 0)
        return ow_fail(error, "no update was finite, so nothing was trained; check the model's files");
    const char *reason = t->task->objective.type->taught_nothing;
    return ow_fail(error, "no update had a gradient, so nothing was trained%s%s", reason ? ": " : "; ",
                   reason ? reason : "see with `oneway inspect` what the data teaches, and check --targets");
}

ow_status ow_training_close(ow_training *t, ow_status status, ow_error *error) {
    if (status == OW_OK && has_learned_nothing(t))
        status = explain_nothing_learned(t, error);
    if (t->metrics) // only once the output folder is this run's
        status = finish(t, status, error);
    ow_file_close(t->metrics);
    ow_training_state_close(&t->checkpoints);
    ow_output_lock_release(&t->output);
    warn_if_unsaved(t->task, &t->output, t->earlier_weights, status);
    return status;
}

// ---- The start ----

static void announce(const ow_task *task, int64_t updates) {
    const ow_options *options = task->options;
    ow_announce_session(&task->session, &task->pretrained.adapter);
    ow_note(task->report, "data: %d %s%s; %lld update%s with %lld tokens in all", ow_dataset_count(task->data.dataset),
            task->type->record_name, ow_dataset_count(task->data.dataset) == 1 ? "" : "s", (long long)updates,
            updates == 1 ? "" : "s", (long long)ow_stream_totals_of(task->data.stream)->tokens);
    if (task->cluster.ranks > 1)
        ow_note(task->report, "%d ranks share each update; threads and memory are one rank's", task->cluster.ranks);
    if (task->cluster.ranks > options->batch_size && options->batch_tokens == 0)
        ow_warn(task->report, "--batch-size %lld is for all %d ranks together, so some have no work; raise it",
                (long long)options->batch_size, task->cluster.ranks);
    if (ow_option_given(options, "epochs") && ow_option_given(options, "steps"))
        ow_note(task->report, "--steps sets the run's length, so --epochs %lld is not used",
                (long long)options->epochs);
    if (updates < FEW_UPDATES && !ow_option_given(options, "epochs") && !ow_option_given(options, "steps"))
        ow_warn(task->report,
                "one epoch is only %lld update%s, which may teach the model little; ask for more with "
                "--epochs or --steps",
                (long long)updates, updates == 1 ? "" : "s");
    if (options->warmup >= (double)updates)
        ow_warn(task->report, "the run ends within its --warmup of %lld update%s", (long long)options->warmup,
                options->warmup == 1 ? "" : "s");
}

// A terabyte is about a six-hundredth of what a small SSD is rated for.
static ow_status announce_writes(const ow_task *task, ow_error *error) {
    const uint64_t bytes = ow_run_disk_writes(&task->session, task->data.stream);
    OW_SCOPED(ow_text_free) ow_text text = {0};
    if (bytes > 0)
        OW_TRY(ow_describe_writes(&task->session, task->data.stream, &text, error));
    if (bytes > 0 && !text.failed)
        (bytes >= 1024 * OW_GIB ? ow_warn : ow_note)(task->report, "%s", text.data);
    return OW_OK;
}

// For work that may fill a cache, which the other ranks then find full: a download, encoded images, quantized
// weights.
static ow_status rank_0_first(ow_status (*work)(ow_task *, ow_error *), ow_task *task, ow_error *error) {
    if (!writes(task))
        OW_TRY(ow_cluster_meet(&task->cluster, error));
    OW_TRY(work(task, error));
    return writes(task) ? ow_cluster_meet(&task->cluster, error) : OW_OK;
}

// The schedule is always laid over the length that the run has now.
static void announce_length(const ow_training_state *c) {
    const ow_options *options = c->session->options;
    const long long done = c->at.done, before = c->at.updates, now = c->identity.updates;
    if (now == before)
        return;
    int64_t same = 0;
    while (same < done && ow_learning_rate(options, same, before) == ow_learning_rate(options, same, now))
        same++;
    ow_note(c->session->report, "the run now has %lld updates, not %lld", now, before);
    if (same < done && done < now)
        ow_warn(c->session->report,
                "the schedule%s is laid over the new length: the rate goes from %.3g at update %lld to %.3g at the "
                "next, and the result is not that of an unbroken run of %lld updates",
                options->warmup < 0                          ? ", with its default warm-up,"
                : options->warmup > 0 && options->warmup < 1 ? ", with its warm-up,"
                                                             : "",
                ow_learning_rate(options, done - 1, before), done, ow_learning_rate(options, done, now), now);
}

static ow_status start(ow_training *t, ow_error *error) {
    ow_task *task = t->task;
    ow_run_hashes hashes = {0};
    if (task->type->hash)
        task->type->hash(task, &hashes);
    if (task->objective.type->hash)
        OW_TRY(task->objective.type->hash(&task->objective, &hashes.completions, error));
    OW_TRY(ow_training_state_open(&t->output, &hashes, &t->checkpoints, error));
    if (t->checkpoints.resumed)
        announce_length(&t->checkpoints);
    if (writes(task)) {
        OW_TRY(ow_held_out_fit_disk(t, error));
        announce(task, ow_stream_update_count(task->data.stream));
        OW_TRY(announce_writes(task, error));
    }
    OW_TRY(task->options->quantize != OW_QUANTIZE_NONE ? rank_0_first(ow_task_start, task, error)
                                                       : ow_task_start(task, error));
    OW_TRY(ow_training_state_restore(&t->checkpoints, error));
    return ow_check_allocations(task->earlier_failures, error);
}

static ow_run_facts facts_of(const ow_task *task) {
    const ow_options settled = ow_settled_options(&task->session);
    const char *commit = ow_pretrained_commit(&task->pretrained);
    ow_run_facts facts = {ow_resolved_options(&settled, commit),
                          ow_public_options(&settled, commit),
                          .cap = task->session.cap,
                          .started = task->pretrained.started,
                          .updates = ow_stream_update_count(task->data.stream),
                          .records = ow_dataset_count(task->data.dataset),
                          .holds_out = task->data.held_out};
    ow_describe_session(&task->session, &task->pretrained.adapter, &facts.setup);
    return facts;
}

// In this order, a kill leaves no checkpoint without its metrics, and never an earlier run's options without its
// checkpoints.
static ow_status begin_output(ow_training *t, ow_error *error) {
    const ow_task *task = t->task;
    OW_TRY(ow_run_log_describe(task->log, facts_of(task), error));
    OW_TRY(ow_output_begin(&t->output, error));
    ow_run_log_write_options(task->log);
    OW_TRY(ow_training_state_begin(&t->checkpoints, error));
    OW_TRY(ow_kept_prune(&t->output, t->at.done, error));
    ow_standings logged;
    OW_TRY(ow_metrics_open(task->options->output, t->at.done, task->report, &t->metrics, &logged, error));
    OW_TRY(ow_held_out_begin(t, &logged, error));
    return ow_run_log_begin(task->log, t->at.done, error);
}

ow_status ow_training_open(ow_task *task, ow_training *t, ow_error *error) {
    *t = (ow_training){task, .output = output_of(task)};
    if (writes(task)) {
        t->earlier_weights = ow_output_fingerprint(&t->output);
        OW_TRY(ow_output_lock_take(&t->output, error));
    }
    OW_TRY(start(t, error));
    t->at = t->checkpoints.at;
    t->at.updates = ow_stream_update_count(task->data.stream);
    t->sound = true;
    task->result.update = &t->at.last_applied;
    if (writes(task))
        OW_TRY(begin_output(t, error));
    OW_TRY(ow_cluster_copy(&task->cluster, &t->standings, sizeof t->standings, error));
    return take_stock(t, error);
}

static ow_status plan(ow_task *task, ow_error *error) {
    OW_TRY(ow_task_open_log(task, error));
    return ow_task_plan(task, NULL, error);
}

// If this rank goes on from a checkpoint, changed options are refused before the data is
// read, and the run keeps the time of its start, which a template may print.
static ow_status read_data(ow_task *task, ow_error *error) {
    json_auto_t *stored = NULL;
    if (writes(task) && task->options->resume)
        OW_TRY(ow_newest_description(task->options->output, &stored, error));
    int64_t *started = &task->pretrained.started;
    if (stored) {
        *started = json_integer_value(json_object_get(stored, "started"));
        task->data.by_first_rules = ow_chose_data_by_first_rules(stored);
        OW_TRY(ow_compare_options(&task->session, stored, error));
    }
    OW_TRY(ow_cluster_copy(&task->cluster, started, sizeof *started, error));
    OW_TRY(ow_cluster_copy(&task->cluster, &task->data.by_first_rules, sizeof task->data.by_first_rules, error));
    const ow_status status = ow_task_read_data(task, error);
    if (status == OW_REFUSED && stored)
        ow_explain_refused_data(&task->session, stored, error);
    return status;
}

static ow_status prepare(ow_task *task, const ow_output_folder *output, ow_error *error) {
    if (writes(task))
        OW_TRY(ow_output_check(output, error));
    OW_TRY(read_data(task, error));
    OW_TRY(rank_0_first(plan, task, error));
    return writes(task) ? ow_output_check(output, error) : OW_OK; // again, now that the model's files are known
}

ow_status ow_prepare_training(ow_task *task, ow_error *error) {
    const ow_output_folder output = output_of(task);
    const uint64_t earlier_weights = writes(task) ? ow_output_fingerprint(&output) : 0;
    const ow_status status = prepare(task, &output, error);
    warn_if_unsaved(task, &output, earlier_weights, status);
    return status;
}

ow_status ow_train(ow_task *task, ow_error *error) {
    ow_training t;
    ow_status status = ow_training_open(task, &t, error);
    while (status == OW_OK && ow_training_has_updates_left(&t))
        status = ow_training_advance(&t, error);
    return ow_training_close(&t, status, error);
}
