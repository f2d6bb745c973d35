// The public ow_trainer: a training run whose caller asks for each update.
#include "train/commands.h"
#include "train/options/sources.h"
#include "train/train.h"

#include <stdatomic.h>
#include <string.h>

struct ow_trainer {
    ow_callbacks caller, report; // the second passes all on to the first, and also stops when `cancelled` is set
    atomic_bool cancelled;
    ow_options *options;
    ow_session session; // it and `training` are open while `running`
    ow_training training;
    bool running;
    ow_status ending;
    ow_metrics latest;
    int64_t *rank_tokens; // a copy, since the session's go with it
};

// ---- The caller's callbacks ----

static const ow_callbacks *caller_of(void *user) {
    return &((const ow_trainer *)user)->caller;
}

static void pass_message(void *user, ow_level level, const char *line) {
    caller_of(user)->message(caller_of(user)->user, level, line);
}

static void pass_progress(void *user, const char *task, uint64_t done, uint64_t total) {
    caller_of(user)->progress(caller_of(user)->user, task, done, total);
}

static void pass_update(void *user, const ow_metrics *metrics) {
    caller_of(user)->update(caller_of(user)->user, metrics);
}

static void pass_output(void *user, const char *text, size_t length) {
    ow_output(caller_of(user), text, length);
}

static void pass_held_out(void *user, int64_t step, double loss) {
    caller_of(user)->held_out(caller_of(user)->user, step, loss);
}

static ow_status pass_record(void *user, const char *name, int64_t index, const char **json, ow_error *error) {
    return caller_of(user)->record(caller_of(user)->user, name, index, json, error);
}

static bool should_stop(void *user) {
    ow_trainer *self = user;
    return self->cancelled || (self->caller.should_stop && self->caller.should_stop(self->caller.user));
}

static ow_callbacks relay(ow_trainer *self) {
    const ow_callbacks *caller = &self->caller;
    return (ow_callbacks){.size = sizeof(ow_callbacks),
                          .user = self,
                          .message = caller->message ? pass_message : NULL,
                          .progress = caller->progress ? pass_progress : NULL,
                          .update = caller->update ? pass_update : NULL,
                          .output = pass_output,
                          .should_stop = should_stop,
                          .held_out = caller->held_out ? pass_held_out : NULL,
                          .record = caller->record ? pass_record : NULL};
}

// ---- The run ----

static ow_status end_if_over(ow_trainer *self, ow_status status, ow_error *error) {
    self->running = status == OW_OK && ow_training_has_updates_left(&self->training);
    if (self->running)
        return OW_OK;
    self->ending = ow_session_end(&self->session, ow_training_close(&self->training, status, error), error);
    return self->ending;
}

static ow_status prepare(ow_trainer *self, ow_error *error) {
    OW_TRY(ow_session_open(&self->session, self->options, &self->report, error));
    self->rank_tokens = ow_alloc((size_t)self->session.cluster.ranks, sizeof *self->rank_tokens);
    return self->rank_tokens ? ow_prepare_training(&self->session, error) : ow_out_of_memory(error);
}

static ow_status begin(ow_trainer *self, const ow_options *options, ow_error *error) {
    OW_TRY(ow_options_complete(options, &self->report, &self->options, error));
    const ow_status status = prepare(self, error);
    if (status != OW_OK)
        return ow_session_end(&self->session, status, error);
    return end_if_over(self, ow_training_open(&self->session, &self->training, error), error);
}

static void free_trainer(ow_trainer *self) {
    ow_options_free(self->options);
    ow_free(self->rank_tokens);
    ow_free(self);
}

ow_status ow_trainer_open(const ow_options *options, const ow_callbacks *callbacks, ow_trainer **trainer,
                          ow_error *error) {
    *trainer = NULL;
    if (options->command != OW_TRAIN)
        return ow_refuse(error, "a trainer needs the options of train, and these are for %s; give them to ow_run",
                         ow_command_name(options->command));
    ow_trainer *self = ow_alloc(1, sizeof *self);
    if (!self)
        return ow_out_of_memory(error);
    self->caller = ow_callbacks_from(callbacks);
    self->report = relay(self);
    const ow_status status = begin(self, options, error);
    if (status == OW_OK)
        *trainer = self;
    else
        free_trainer(self);
    return status;
}

bool ow_trainer_is_running(const ow_trainer *trainer) {
    return trainer && trainer->running;
}

static void keep_metrics(ow_trainer *self) {
    if (self->training.latest.step == self->latest.step)
        return;
    self->latest = self->training.latest;
    memcpy(self->rank_tokens, self->latest.rank_tokens, (size_t)self->latest.ranks * sizeof *self->rank_tokens);
    self->latest.rank_tokens = self->rank_tokens;
}

ow_status ow_trainer_step(ow_trainer *trainer, ow_error *error) {
    if (!trainer->running)
        return ow_refuse(error,
                         "the run has ended; to go on, open it again with \"resume\", and more \"steps\" if it has "
                         "made them all");
    const ow_status status = ow_training_advance(&trainer->training, error);
    keep_metrics(trainer);
    return end_if_over(trainer, status, error);
}

const ow_metrics *ow_trainer_metrics(const ow_trainer *trainer) {
    return trainer->latest.step > 0 ? &trainer->latest : NULL;
}

ow_status ow_trainer_save(ow_trainer *trainer, ow_error *error) {
    if (trainer->running)
        return ow_training_save(&trainer->training, error);
    if (trainer->ending == OW_FAILED || trainer->training.at.applied == 0)
        return ow_refuse(error,
                         "the run has failed, or ended before its first update, so there is nothing more to save");
    return OW_OK; // its end saved them
}

void ow_trainer_cancel(ow_trainer *trainer) {
    trainer->cancelled = true;
}

ow_status ow_trainer_close(ow_trainer *trainer, ow_error *error) {
    if (!trainer)
        return OW_OK;
    ow_status status = OW_OK;
    ow_error reason = {"interrupted"}; // `error` may hold the message of an earlier call
    if (trainer->running)
        status = end_if_over(trainer, OW_INTERRUPTED, &reason);
    free_trainer(trainer);
    if (status == OW_OK || status == OW_INTERRUPTED)
        return OW_OK;
    *error = reason;
    return status;
}
