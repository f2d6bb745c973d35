// Trains a LoRA on sums that the program makes up, an update at a time. Ctrl-C saves and stops it.
//
//   cc embed.c $(pkg-config --cflags --libs oneway) -o embed
//   ./embed tiny-model out
#include <oneway.h>

#include <signal.h>
#include <stdio.h>

enum { RECORDS = 64, SAVE_EVERY = 8, LINE_BYTES = 128 };

static volatile sig_atomic_t stop_asked;

static void on_signal(int number) {
    (void)number;
    stop_asked = 1;
}

static bool should_stop(void *user) {
    (void)user;
    return stop_asked;
}

static void on_message(void *user, ow_level level, const char *line) {
    (void)user;
    fprintf(stderr, "%s%s\n", level == OW_WARNING ? "warning: " : "", line);
}

static ow_status make_record(void *line, const char *name, int64_t index, const char **json, ow_error *error) {
    (void)name;
    (void)error;
    const int a = (int)index / 8, b = (int)index % 8;
    snprintf(line, LINE_BYTES, "{\"prompt\": \"%d + %d?\", \"completion\": \"It is %d.\"}", a, b, a + b);
    *json = index < RECORDS ? line : NULL;
    return OW_OK;
}

static ow_status set_options(ow_options *options, const char *model, const char *output, ow_error *error) {
    const char *const pairs[][2] = {
        {"model", model}, {"output", output}, {"data", "callback:sums"}, {"steps", "12"}, {"lr", "0.005"}};
    ow_status status = OW_OK;
    for (size_t i = 0; status == OW_OK && i < sizeof pairs / sizeof *pairs; i++)
        status = ow_options_set(options, pairs[i][0], pairs[i][1], error);
    return status;
}

static ow_status step(ow_trainer *trainer, ow_error *error) {
    const ow_status status = ow_trainer_step(trainer, error);
    const ow_metrics *metrics = ow_trainer_metrics(trainer);
    if (status != OW_OK || !metrics)
        return status;
    printf("update %d of %d: loss %.4f\n", (int)metrics->step, (int)metrics->steps, metrics->loss);
    return metrics->step % SAVE_EVERY == 0 ? ow_trainer_save(trainer, error) : OW_OK;
}

static ow_status train(const ow_options *options, ow_error *error) {
    char line[LINE_BYTES];
    const ow_callbacks callbacks = {.size = sizeof callbacks,
                                    .user = line,
                                    .message = on_message,
                                    .should_stop = should_stop,
                                    .record = make_record};
    ow_trainer *trainer;
    ow_status status = ow_trainer_open(options, &callbacks, &trainer, error);
    while (status == OW_OK && ow_trainer_is_running(trainer))
        status = step(trainer, error);
    const ow_status closed = ow_trainer_close(trainer, error);
    return closed != OW_OK ? closed : status;
}

int main(int count, char **words) {
    if (count != 3) {
        fprintf(stderr, "usage: %s MODEL OUTPUT (with oneway %s)\n", words[0], ow_version());
        return OW_REFUSED;
    }
    signal(SIGINT, on_signal);
    ow_error error = {"out of memory"};
    ow_options *options = ow_options_new(OW_TRAIN);
    ow_status status = options ? set_options(options, words[1], words[2], &error) : OW_FAILED;
    if (status == OW_OK)
        status = train(options, &error);
    if (status != OW_OK)
        fprintf(stderr, "%s\n", error.message);
    ow_options_free(options);
    return (int)status;
}
