// Ranks that share a run. The program starts itself under mpirun, and skips what needs that where there is none.
#include "base/numbers.h"
#include "device/cuda.h"
#include "format/image.h"
#include "os/path.h"
#include "support/pipeline_golden.h"
#include "support/test.h"
#include "support/tiny_model.h"
#include "support/training.h"

#include <fcntl.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define GOLDEN SOURCE_FOLDER "/tests/golden"
#define PREFERENCE SOURCE_FOLDER "/tests/objective"
// With SGD a wrong gradient shows in the next loss, where AdamW would hide its scale.
#define PLAINLY "optimizer=sgd lr=0.2 schedule=constant "

enum { VOCABULARY = 300, NOT_FOUND = 127 };

static const int lengths[] = {20, 9, 41, 12, 33, 15, 8};
static const char *self, *model, *data;
static char *said; // by the latest job

// ---- A rank ----

// What befalls rank 1: "interrupt" or "kill" once update 2 has its checkpoint, or "data", which gives it other data.
// With "stream" it alone offloads. A fate that starts with "ONEWAY_" is a variable to set, as NAME=VALUE.
// With "close" every rank repeats an option, and closes a trainer after its first step.
static const char *fate;
static char checkpoint[1024];

static bool befalls(const char *what) {
    const char *rank = getenv("OMPI_COMM_WORLD_RANK");
    rank = rank ? rank : getenv("PMI_RANK");
    return rank && strcmp(rank, "1") == 0 && strcmp(fate, what) == 0;
}

static bool should_stop(void *user) {
    (void)user;
    if (befalls("kill") && ow_path_exists(checkpoint))
        raise(SIGKILL);
    return befalls("interrupt") && ow_path_exists(checkpoint);
}

static void print(void *user, ow_level level, const char *line) {
    (void)user, (void)level;
    puts(line);
}

static ow_status close_after_a_step(ow_options *options, const ow_callbacks *callbacks) {
    ow_trainer *trainer;
    OW_TRY(ow_options_add(options, "threads", "1", &test_error));
    OW_TRY(ow_trainer_open(options, callbacks, &trainer, &test_error));
    OW_TRY(ow_trainer_step(trainer, &test_error));
    return ow_trainer_close(trainer, &test_error);
}

// Takes the model, the data, the output, two lists of options, and the fate.
static ow_status run_rank(char **words, ow_options *options) {
    char scratch[1024];
    fate = words[5];
    setenv("ONEWAY_SIM_CARD", befalls(fate) ? "1" : "0", 1);
    if (befalls(fate) && strncmp(fate, "ONEWAY_", strlen("ONEWAY_")) == 0)
        putenv(words[5]);
    snprintf(checkpoint, sizeof checkpoint, "%s/checkpoints/update-00000002.ckpt", words[2]);
    snprintf(scratch, sizeof scratch, "%s-scratch", words[2]);
    OW_TRY(ow_options_set(options, "model", words[0], &test_error));
    OW_TRY(ow_options_set(options, "data", befalls("data") ? GOLDEN "/records.jsonl" : words[1], &test_error));
    OW_TRY(ow_options_set(options, "output", words[2], &test_error));
    OW_TRY(ow_options_set(options, "scratch", scratch, &test_error));
    OW_TRY(test_try_options(options, "device=cpu threads=1 precision=f32 memory=4G"));
    OW_TRY(test_try_options(options, words[3]));
    OW_TRY(test_try_options(options, words[4]));
    OW_TRY(test_try_options(options, befalls("stream") ? "offload=duplex" : ""));
    const ow_callbacks callbacks = {sizeof callbacks, NULL, print, .should_stop = should_stop};
    return strcmp(fate, "close") == 0 ? close_after_a_step(options, &callbacks)
                                      : ow_run(options, &callbacks, &test_error);
}

// ---- Jobs ----

// Open MPI stays on this machine, runs as root and on few cores, and ends a job at once. It frees little of its memory.
static void prepare_launcher(void) {
    static const char *const settings[][2] = {
        {"OMPI_ALLOW_RUN_AS_ROOT", "1"},
        {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"},
        {"OMPI_MCA_rmaps_base_oversubscribe", "1"},
        {"PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"},
        {"OMPI_MCA_hwloc_base_binding_policy", "none"},
        {"OMPI_MCA_plm", "isolated"},
        {"OMPI_MCA_oob_tcp_if_include", "lo"},
        {"OMPI_MCA_pml", "ob1"},
        {"OMPI_MCA_btl", "self,vader"},
        {"OMPI_MCA_osc", "sm"},
        {"OMPI_MCA_odls_base_sigkill_timeout", "0"},
        {"UCX_TLS", "self,sm"},
        {"MPIEXEC_TIMEOUT", "120"},
        {"ASAN_OPTIONS", "detect_leaks=0"},
    };
    for (size_t i = 0; i < OW_COUNT(settings); i++)
        setenv(settings[i][0], settings[i][1], 1);
}

// It is built beside this program.
static void use_simulator(void) {
    char folder[1024];
    const char *slash = strrchr(self, '/');
    snprintf(folder, sizeof folder, "%.*ssimulator", slash ? (int)(slash + 1 - self) : 0, self);
    setenv("LD_LIBRARY_PATH", folder, 1);
}

// Returns the job's exit status.
static int launch(const char *ranks, const training *t, const char *more_words, const char *what_befalls) {
    const char *log = test_path("log");
    const pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        prepare_launcher();
        if (strstr(t->words, "device=cuda"))
            use_simulator();
        const int in = open("/dev/null", O_RDONLY), out = open(log, O_WRONLY | O_CREAT | O_TRUNC, 0600);
        if (in >= 0 && out >= 0 && dup2(in, 0) == 0 && dup2(out, 1) == 1 && dup2(out, 2) == 2)
            execlp("mpirun", "mpirun", "-n", ranks, self, t->model, t->data, t->output, t->words, more_words,
                   what_befalls, (char *)NULL);
        _exit(NOT_FOUND);
    }
    int status;
    size_t size;
    assert_int_equal(waitpid(child, &status, 0), child);
    ow_free(said);
    assert_ok(ow_read_whole_file(log, OW_MIB, &said, &size, &test_error));
    if (WEXITSTATUS(status) == NOT_FOUND && size == 0)
        skip();
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

static void train_on(const char *ranks, const training *t, const char *more_words) {
    if (launch(ranks, t, more_words, "nothing") != 0)
        fail_msg("%s", said);
}

static void assert_shares_add_up(const json_t *line) {
    const json_t *shares = json_object_get(line, "rank_tokens");
    json_int_t sum = 0;
    for (size_t rank = 0; rank < json_array_size(shares); rank++)
        sum += json_integer_value(json_array_get(shares, rank));
    assert_int_equal(sum, json_integer_value(json_object_get(line, "tokens")));
}

// The folder's metrics are those of one process, up to rounding.
static void assert_as_if_alone(const training *t) {
    static const char *const keys[] = {"step",   "loss",          "grad_norm", "records",
                                       "tokens", "target_tokens", "eval_loss", "reward"};
    training alone = {t->model, t->data, test_path("alone"), t->words};
    assert_ok(training_run(&alone, "overwrite"));
    json_t *expected = test_read_metrics(alone.output), *actual = test_read_metrics(t->output);
    assert_int_equal(json_array_size(actual), json_array_size(expected));
    for (size_t i = 0; i < json_array_size(expected); i++) {
        const json_t *line = json_array_get(actual, i);
        assert_null(json_object_get(json_array_get(expected, i), "rank_tokens"));
        assert_shares_add_up(line);
        for (size_t k = 0; k < OW_COUNT(keys); k++) {
            const double wanted = json_number_value(json_object_get(json_array_get(expected, i), keys[k]));
            const double found = json_number_value(json_object_get(line, keys[k]));
            if (!(fabs(found - wanted) <= 1e-4 * fabs(wanted) + 1e-6))
                fail_msg("line %zu has the %s %.9g, not %.9g", i + 1, keys[k], found, wanted);
        }
    }
    json_decref(expected);
    json_decref(actual);
}

static int write_inputs(void **state) {
    (void)state;
    model = tiny_model_write("model", &(tiny_model){32, 64, 2, VOCABULARY});
    data = tiny_records_write("data.jsonl", VOCABULARY, lengths, OW_COUNT(lengths));
    return 0;
}

// ---- Tests ----

// The second update has one record, and so has the held-out data, which leaves two ranks idle.
static void experts_on_disk_train_as_in_one_process(void **state) {
    (void)state;
    const training t = {GOLDEN "/qwen3_moe/model", GOLDEN "/records.jsonl", test_path("experts"),
                        PLAINLY "method=full max-grad-norm=0 batch-size=6 steps=3 eval-split=1 eval-every=2"};
    train_on("3", &t, "offload=duplex");
    assert_as_if_alone(&t);
}

// The embedding and the head are larger than what travels at once.
static void large_gradients_travel_in_pieces(void **state) {
    (void)state;
    const char *large = tiny_model_write("large", &(tiny_model){64, 64, 1, 9001});
    const training t = {large, tiny_records_write("large.jsonl", 9001, lengths, 2), test_path("pieces"),
                        PLAINLY "method=full steps=2"};
    train_on("2", &t, "");
    assert_as_if_alone(&t);
}

static void a_job_resumes_after_one_rank_stops_or_dies(void **state) {
    (void)state;
    static const char words[] = "lr=0.01 dropout=0.2 batch-size=3 steps=5 save-every=2";
    const training whole = {model, data, test_path("whole"), words},
                   stopped = {model, data, test_path("stopped"), words},
                   killed = {model, data, test_path("killed"), words};
    train_on("2", &whole, "");
    assert_int_equal(launch("2", &stopped, "offload=simplex", "interrupt"), OW_FAILED);
    assert_contains(said, "saved the adapter after update 2");
    assert_contains(said, "error: rank 1: interrupted");
    train_on("2", &stopped, "resume offload=duplex threads=2");
    assert_contains(said, "resuming after update 2");
    assert_int_equal(test_weights_hash(stopped.output), test_weights_hash(whole.output));

    assert_int_not_equal(launch("2", &killed, "", "kill"), 0);
    train_on("3", &killed, "resume");
    assert_contains(said, "resuming after update 2");
    assert_as_if_alone(&killed);
}

static void all_ranks_skip_what_one_finds_not_finite(void **state) {
    (void)state;
    const char *poisoned = tiny_model_write("poisoned", &(tiny_model){32, 64, 1, VOCABULARY, .poisoned_token = 9});
    const char *records = test_write("poisoned.jsonl", "{\"input_ids\": [1, 2, 3, 4]}\n{\"input_ids\": [5, 9, 6]}\n"
                                                       "{\"input_ids\": [4, 3, 2]}\n{\"input_ids\": [7, 8]}\n");
    const training t = {poisoned, records, test_path("skips"), PLAINLY "batch-size=2 steps=4 no-shuffle"};
    train_on("2", &t, "");
    assert_contains(said, "update 1 is skipped");
    assert_contains(said, "poisoned.jsonl:2"); // rank 1's
    assert_as_if_alone(&t);
}

static void images_get_the_same_noise(void **state) {
    (void)state;
    float rgb[3 * 32 * 16];
    for (size_t image = 0; image < 3; image++) {
        char name[32];
        ow_text bytes = {0};
        for (size_t i = 0; i < OW_COUNT(rgb); i++)
            rgb[i] = (float)ow_uniform(ow_mix(image, i));
        assert_ok(ow_image_encode_png(rgb, image ? 32 : 16, image ? 16 : 32, &bytes, &test_error));
        snprintf(name, sizeof name, "images/%zu.png", image);
        test_write_bytes(name, bytes.data, bytes.length);
        snprintf(name, sizeof name, "images/%zu.txt", image);
        test_write(name, image ? "wide" : "a tall one");
        ow_text_free(&bytes);
    }
    const training t = {PIPELINES "/flux2_klein/model", test_path("images"), test_path("drawn"),
                        PLAINLY
                        "resolution=24 rank=2 batch-size=2 steps=3 caption-dropout=0.5 dropout=0.1 ema=0.9 type=f32"};
    train_on("2", &t, "");
    assert_as_if_alone(&t);
}

// Each has an update, and a held-out measurement, that leaves a rank idle.
static void pairs_and_prompts_are_shared_too(void **state) {
    (void)state;
    const training jobs[] = {
        {GOLDEN "/llama/model", PREFERENCE "/pairs.jsonl", test_path("dpo"),
         PLAINLY "objective=dpo batch-size=2 steps=4 eval-split=1"},
        {GOLDEN "/llama/model", PREFERENCE "/prompts.jsonl", test_path("grpo"),
         PLAINLY "objective=grpo reward=regex group-size=4 max-new-tokens=8 beta=0.1 reuse=2 batch-size=2 steps=4 "
                 "eval-split=1"}};
    for (size_t i = 0; i < OW_COUNT(jobs); i++) {
        train_on("2", &jobs[i], "");
        assert_as_if_alone(&jobs[i]);
    }
}

// The second update leaves a rank idle. The first of NCCL's sums is the check.
static void gpus_sum_through_nccl_as_through_the_host(void **state) {
    (void)state;
    if (!ow_cuda_has_kernels())
        skip();
    static const char words[] = PLAINLY "device=cuda:0 method=full batch-size=2 steps=2 overwrite";
    static const int few[] = {4, 3, 5};
    const char *small = tiny_model_write("small", &(tiny_model){32, 32, 1, 40});
    const training host = {small, tiny_records_write("few.jsonl", 40, few, OW_COUNT(few)), test_path("host"), words},
                   linked = {small, host.data, test_path("linked"), words};
    assert_int_equal(launch("2", &host, "", "ONEWAY_SIM_NCCL_WRONG=1"), 0);
    assert_contains(said, "through the host, without NCCL: rank 1: NCCL 2.21.5 gave a wrong sum");
    assert_int_equal(launch("2", &linked, "offload=none", "stream"), 0);
    assert_contains(said, "summed on the GPUs, by NCCL 2.21.5, which takes 8.0 MiB");
    assert_int_equal(test_weights_hash(linked.output), test_weights_hash(host.output));
}

static void ranks_with_other_data_are_refused(void **state) {
    (void)state;
    const training t = {model, data, test_path("refused"), "steps=1"};
    assert_int_equal(launch("2", &t, "", "data"), OW_REFUSED);
    assert_contains(said, "error: rank 1: it differs from rank 0 in its --data");
    assert_false(ow_path_exists(t.output));
}

static void trainers_close_early_and_warn_of_options_once(void **state) {
    (void)state;
    const training t = {model, data, test_path("closed"), "steps=3"};
    assert_int_equal(launch("2", &t, "", "close"), OW_OK);
    assert_contains(said, "saved the adapter after update 1");
    assert_contains(said, "repeated option --threads");
    assert_null(strstr(strstr(said, "repeated option") + 1, "repeated option"));
}

static void without_mpi_a_launched_process_does_not_train_a_copy(void **state) {
    (void)state;
    training t = {model, data, test_path("copy"), "steps=1"};
    setenv("OMPI_COMM_WORLD_SIZE", "4", 1);
    setenv("ONEWAY_MPI", test_path("missing.so"), 1);
    assert_refused(training_run(&t, ""), "one of 4 processes, and MPI cannot be loaded");
    assert_false(ow_path_exists(t.output));
    setenv("ONEWAY_MPI", "off", 1);
    assert_ok(training_run(&t, ""));
    unsetenv("ONEWAY_MPI");
    unsetenv("OMPI_COMM_WORLD_SIZE");
}

int main(int count, char **words) {
    if (count > 1) {
        ow_options *options = ow_options_new(OW_TRAIN);
        const ow_status status = run_rank(words + 1, options);
        if (status != OW_OK)
            printf("error: %s\n", test_error.message);
        ow_options_free(options);
        return (int)status;
    }
    self = words[0];
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(experts_on_disk_train_as_in_one_process),
        cmocka_unit_test(large_gradients_travel_in_pieces),
        cmocka_unit_test(a_job_resumes_after_one_rank_stops_or_dies),
        cmocka_unit_test(all_ranks_skip_what_one_finds_not_finite),
        cmocka_unit_test(images_get_the_same_noise),
        cmocka_unit_test(pairs_and_prompts_are_shared_too),
        cmocka_unit_test(gpus_sum_through_nccl_as_through_the_host),
        cmocka_unit_test(ranks_with_other_data_are_refused),
        cmocka_unit_test(trainers_close_early_and_warn_of_options_once),
        cmocka_unit_test(without_mpi_a_launched_process_does_not_train_a_copy),
    };
    const int failures = cmocka_run_group_tests(tests, write_inputs, NULL);
    ow_free(said);
    return failures;
}
