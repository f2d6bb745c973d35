#include "support/training.h"

#include "base/numbers.h"
#include "support/test.h"
#include "support/tiny_model.h"

#include <stdio.h>
#include <string.h>

static void on_message(void *user, ow_level level, const char *line) {
    training *t = user;
    const size_t used = strlen(t->said);
    snprintf(t->said + used, sizeof t->said - used, "%s%s\n", level == OW_WARNING ? "warning: " : "", line);
}

static void on_update(void *user, const ow_metrics *metrics) {
    training *t = user;
    t->first_update = t->first_update ? t->first_update : metrics->step;
    t->last_update = metrics->step;
    if (t->after_update)
        t->after_update(metrics->step);
}

static bool should_stop(void *user) {
    const training *t = user;
    return t->stop_after > 0 && t->last_update >= t->stop_after;
}

static ow_status set_options(const training *t, const char *more_words, ow_options *options) {
    char scratch[512];
    snprintf(scratch, sizeof scratch, "%s-scratch", t->output);
    OW_TRY(ow_options_set(options, "model", t->model, &test_error));
    OW_TRY(ow_options_set(options, "data", t->data, &test_error));
    OW_TRY(ow_options_set(options, "output", t->output, &test_error));
    OW_TRY(ow_options_set(options, "scratch", scratch, &test_error));
    OW_TRY(test_try_options(options, "device=cpu threads=1 precision=f32 memory=4G"));
    OW_TRY(test_try_options(options, t->words));
    return test_try_options(options, more_words);
}

ow_status training_run(training *t, const char *more_words) {
    const ow_callbacks callbacks = {sizeof callbacks, t, on_message, .update = on_update, .should_stop = should_stop};
    t->first_update = t->last_update = 0;
    t->said[0] = test_error.message[0] = '\0';
    ow_options *options = ow_options_new(OW_TRAIN);
    ow_status status = options ? set_options(t, more_words, options) : ow_out_of_memory(&test_error);
    if (status == OW_OK)
        status = ow_run(options, &callbacks, &test_error);
    ow_options_free(options);
    return status;
}

char *training_history(const char *folder) {
    static const char *const keys[] = {"step", "loss", "grad_norm", "lr", "tokens", "eval_loss"};
    json_t *lines = test_read_metrics(folder);
    ow_text text = {0};
    ow_text_add(&text, "");
    for (size_t i = 0; i < json_array_size(lines); i++) {
        for (size_t k = 0; k < OW_COUNT(keys); k++) {
            const json_t *value = json_object_get(json_array_get(lines, i), keys[k]);
            if (value)
                ow_text_addf(&text, "%s=%.9g ", keys[k], json_number_value(value));
        }
        ow_text_add(&text, "\n");
    }
    json_decref(lines);
    return text.data;
}
