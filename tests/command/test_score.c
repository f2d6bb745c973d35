// Answering a file of records, scoring the answers, and an adapter that stands by itself.
#include "base/numbers.h"
#include "command/score/confusion.h"
#include "command/score/interval.h"
#include "format/safetensors.h"
#include "os/path.h"
#include "support/folders.h"
#include "support/test.h"
#include "support/tiny_model.h"

#include <math.h>
#include <string.h>

#define MODEL SOURCE_FOLDER "/examples/tiny-model"
#define ON_CPU "device=cpu threads=1 precision=f32 "
#define FORMAT(...) ow_arena_format(&strings, __VA_ARGS__)

static const char *const questions[] = {"What is the capital of Portugal?", "Hi", "What is the capital of France?",
                                        "Tell me, please, and at some length, what the capital of Japan is.",
                                        "What is the capital of Portugal?"};
static ow_arena strings;
static test_listener heard;
static ow_reward_callback reward;

static ow_status run_asking(ow_command command, const char *prompt, const char *words) {
    ow_options *options = ow_options_new(command);
    test_listener_free(&heard);
    test_listen(&heard);
    ow_options_on_reward(options, reward, &strings);
    ow_status status = test_try_options(options, command == OW_EXPORT ? words : FORMAT(ON_CPU "%s", words));
    if (prompt)
        assert_ok(ow_options_set(options, "prompt", prompt, &test_error));
    if (status == OW_OK)
        status = ow_run(options, &heard.callbacks, &test_error);
    ow_options_free(options);
    return status;
}

#define RUN(command, ...) run_asking(command, NULL, FORMAT(__VA_ARGS__))

static json_t *lines_of(const char *text) {
    json_t *lines = json_array();
    for (; *text; text += strcspn(text, "\n") + 1)
        assert_int_equal(json_array_append_new(lines, json_loadb(text, strcspn(text, "\n"), JSON_ALLOW_NUL, NULL)), 0);
    return lines;
}

static json_t *lines_in(const char *path) {
    OW_SCOPED(ow_free_at) char *text = NULL;
    assert_ok(ow_read_whole_file(path, OW_MIB, &text, &(size_t){0}, &test_error));
    return lines_of(text);
}

static const char *string_at(const json_t *lines, size_t index, const char *key) {
    const char *text = json_string_value(json_object_get(json_array_get(lines, index), key));
    assert_non_null(text);
    return text;
}

static double printed(const char *key) {
    json_auto_t *result = json_loads(heard.output.data, 0, NULL);
    return test_number(result, key);
}

// ---- generate --data ----

static void each_record_is_answered_as_it_is_alone(void **state) {
    (void)state;
    const char *rows = "";
    for (size_t i = 0; i < OW_COUNT(questions); i++) // marks that keep a record from being learnt do not count here
        rows = FORMAT("%s{\"question\": \"%s\", \"answer\": \"a\", \"label\": false}\n", rows, questions[i]);
    const char *data = test_write("questions.jsonl", rows);
    static const char *const samplings[] = {"temperature=0", "temperature=3 top-p=0.9 seed=5",
                                            "temperature=3 precision=bf16"},
                             *const schedules[] = {"", "batch-size=2 pack-tokens=20 offload=simplex threads=2"};
    for (size_t s = 0; s < OW_COUNT(samplings); s++) {
        const char *words = FORMAT("model=" MODEL " json max-new-tokens=12 %s", samplings[s]);
        assert_ok(RUN(OW_GENERATE, "%s data=%s %s", words, data, schedules[s > 0]));
        json_auto_t *together = lines_of(heard.output.data);
        assert_int_equal(json_array_size(together), OW_COUNT(questions));
        assert_string_not_equal(string_at(together, 0, "text"), string_at(together, 2, "text"));
        for (size_t i = 0; i < OW_COUNT(questions); i++) {
            assert_string_equal(string_at(together, i, "record"), FORMAT("%s:%zu", data, i + 1));
            json_object_del(json_array_get(together, i), "record");
            assert_ok(run_asking(OW_GENERATE, questions[i], words));
            json_auto_t *alone = json_loads(heard.output.data, JSON_ALLOW_NUL, NULL);
            assert_true(json_equal(alone, json_array_get(together, i)));
        }
    }
    assert_ok(RUN(OW_GENERATE, "model=" MODEL " temperature=0 max-new-tokens=12 data=%s", data));
    assert_true(ow_starts_with(heard.output.data, FORMAT("--- %s:1\nIt is Lisbon.\n--- ", data)));
    assert_refused(RUN(OW_GENERATE, "model=" MODEL " max-length=18 data=%s", data),
                   "questions.jsonl:4: the prompt has");
    assert_refused(run_asking(OW_GENERATE, "Hi", FORMAT("model=" MODEL " data=%s", data)), "with --prompt");
}

// ---- eval --metric ----

#define ASK "\"What is the capital of Portugal?\""
#define USER "{\"role\": \"user\", \"content\": " ASK "}"

static void every_form_of_record_gives_its_answer(void **state) {
    (void)state;
    const char *data = test_write(
        "forms.jsonl",
        "{\"prompt\": " ASK ", \"completion\": \"It is Lisbon.\"}\n"
        "{\"messages\": [" USER
        ", {\"role\": \"assistant\", \"content\": [{\"type\": \"text\", \"text\": \"It is Lisbon.\"}]}]}\n"
        "{\"conversations\": [{\"from\": \"human\", \"value\": " ASK
        "}, {\"from\": \"gpt\", \"value\": \"It is Porto.\"}]}\n"
        "{\"prompt\": [" USER "], \"completion\": [{\"role\": \"assistant\", \"content\": \"It is Lisbon.\"}]}\n"
        "{\"messages\": [" USER
        ", {\"role\": \"assistant\", \"tool_calls\": [{\"name\": \"f\", \"arguments\": \"{\\\"x\\\": 1}\"}]}]}\n");
    const char *words = FORMAT("model=" MODEL " metric=exact json data=%s output=%s", data, test_path("forms.out"));
    assert_ok(RUN(OW_EVAL, "%s", words));
    assert_within(printed("score"), 0.6, 1e-9);
    json_auto_t *lines = lines_in(test_path("forms.out"));
    for (size_t i = 0; i < 5; i++) {
        assert_string_equal(string_at(lines, i, "completion"), "It is Lisbon.");
        assert_within(test_number(json_array_get(lines, i), "score"), i != 2 && i != 4, 0);
    }
    json_auto_t *call = json_loads("{\"name\": \"f\", \"arguments\": {\"x\": 1}}", 0, NULL);
    assert_true(json_equal(json_object_get(json_array_get(lines, 4), "answer"), call));
    assert_int_equal(json_array_size(json_object_get(json_array_get(lines, 1), "prompt")), 1);
    assert_refused(RUN(OW_EVAL, "%s", words), "exists; name another");
    assert_refused(RUN(OW_EVAL, "%s overwrite output=%s", words, data), "is the data itself");
    assert_refused(RUN(OW_EVAL, "%s overwrite metric=number", words),
                   "forms.jsonl:1: its answer has no number that --metric");
    json_auto_t *kept = lines_in(test_path("forms.out"));
    assert_true(json_equal(kept, lines));

    data = test_write("named.csv", "q,a\nWhat is the capital of Portugal?,It is Lisbon.\n");
    assert_ok(RUN(OW_EVAL, "model=" MODEL " metric=exact data=%s columns=prompt=q,completion=a", data));
    assert_string_equal(heard.output.data, "score    1.000  (95% interval 0.207 to 1.000)  1 of 1 right\n");
    assert_refused(RUN(OW_EVAL, "model=" MODEL " data=%s output=x", data), "without --metric");
}

static const char *labelled(void) {
    return test_write("labelled.jsonl", "{\"prompt\": " ASK ", \"completion\": \"west\"}\n"
                                        "{\"prompt\": \"What is the capital of Japan?\", \"completion\": \"east\"}\n"
                                        "{\"prompt\": \"What is the capital of Spain?\", \"completion\": \"west\"}\n"
                                        "{\"prompt\": \"What is the capital of China?\", \"completion\": \"east\"}\n");
}

#define LEARNING "model=" MODEL " steps=40 lr=1e-2 train-embeddings "

static const char *trained_adapter(void) {
    const char *folder = test_path("adapter");
    if (!ow_path_exists(folder))
        assert_ok(RUN(OW_TRAIN, LEARNING "data=%s output=%s", labelled(), folder));
    return folder;
}

static void an_adapter_is_compared_with_its_base(void **state) {
    (void)state;
    const char *words = FORMAT("metric=exact max-new-tokens=12 batch-size=3 data=%s", labelled());
    assert_ok(RUN(OW_EVAL, "%s adapter=%s json output=%s", words, trained_adapter(), test_path("both.out")));
    assert_true(printed("score") == 1 && printed("base_score") == 0 && printed("gain") == 1 && printed("better") == 4);
    assert_contains(heard.output.data, "{\"labels\": [\"east\", \"west\"], \"counts\": [[2, 0, 0], [0, 2, 0]]}");
    assert_ok(RUN(OW_EVAL, "%s model=" MODEL " output=%s", words, test_path("base.out")));
    json_auto_t *both = lines_in(test_path("both.out"));
    json_auto_t *base = lines_in(test_path("base.out"));
    for (size_t i = 0; i < 4; i++) {
        assert_string_equal(string_at(both, i, "completion"), string_at(both, i, "answer"));
        assert_string_equal(string_at(both, i, "base_completion"), string_at(base, i, "completion"));
    }
    assert_ok(RUN(OW_EVAL, "%s adapter=%s no-base", words, trained_adapter()));
    assert_null(strstr(heard.output.data, "base"));
}

static void a_runs_best_goes_by_its_score(void **state) {
    (void)state;
    const char *scoring = "metric=exact max-new-tokens=8", *folder = test_path("scored"),
               *words = FORMAT(LEARNING "data=%s eval-data=%s eval-every=5", labelled(), labelled());
    assert_ok(RUN(OW_TRAIN, "%s %s output=%s", words, scoring, folder));
    assert_contains(heard.messages.data, "held-out score 0.0000 before training");
    assert_contains(heard.messages.data, "best      1.0000");
    assert_int_equal(test_weights_hash(folder), test_weights_hash(trained_adapter()));

    // The loss says that these records fare ever worse, but one of them is answered rightly in the end.
    const char *held =
        test_write("held.jsonl", "{\"prompt\": " ASK ", \"completion\": \"west\"}\n"
                                 "{\"prompt\": " ASK ", \"completion\": \"It is Lisbon. It is Lisbon.\"}\n");
    assert_ok(RUN(OW_TRAIN, "%s %s eval-data=%s output=%s overwrite", words, scoring, held, folder));
    json_auto_t *log = test_read_metrics(folder);
    double least_loss = INFINITY, its_score = NAN;
    for (size_t i = 1; i < json_array_size(log); i++) {
        const json_t *line = json_array_get(log, i);
        if (json_object_get(line, "eval_loss") && test_number(line, "eval_loss") < least_loss) {
            least_loss = test_number(line, "eval_loss");
            its_score = test_number(line, "eval_score");
        }
    }
    assert_within(its_score, 0, 0);
    assert_ok(RUN(OW_EVAL, "%s adapter=%s/best data=%s json no-base", scoring, folder, held));
    assert_within(printed("score"), 0.5, 0);

    assert_ok(RUN(OW_TRAIN, "output=%s resume steps=41 max-new-tokens=7", folder));
    assert_contains(heard.messages.data, "held-out score 0.5000 after update 41");
    assert_refused(RUN(OW_TRAIN, "%s %s train-on=all output=%s overwrite", words, scoring, folder), "has no prompt");
    assert_refused(RUN(OW_TRAIN, LEARNING "data=%s metric=exact output=%s", held, folder), "without --eval-data");
}

// All tokens get one embedding, so they tie. A step far below bf16's breaks the tie, but only in unrounded weights.
static void a_full_run_in_bf16_answers_as_what_it_saves(void **state) {
    (void)state;
    const char *model = test_path("tie"), *weights = test_path("tie/model.safetensors"), *folder = test_path("untied");
    OW_SCOPED(ow_free_at) char *bytes = NULL;
    OW_SCOPED(ow_weights_close) ow_weights stored = {0};
    size_t size;
    test_copy_folder(MODEL, model);
    assert_ok(ow_read_whole_file(weights, OW_MIB, &bytes, &size, &test_error));
    assert_ok(ow_weights_add_model(&stored, MODEL, &test_error));
    const ow_stored_tensor *embedding = ow_weights_find(&stored, "model.embed_tokens.weight");
    memset(bytes + embedding->offset, 0x3f, embedding->bytes);
    test_write_bytes("tie/model.safetensors", bytes, size);

    const char *data = test_write("z.jsonl", "{\"prompt\": \"Hi\", \"completion\": \"zzz\"}\n"),
               *words = FORMAT("model=%s data=%s output=%s overwrite method=full precision=bf16 steps=1 lr=1e-4 "
                               "optimizer=sgd warmup=0 schedule=constant",
                               model, data, folder);
    assert_ok(RUN(OW_TRAIN, "%s eval-data=%s metric=exact max-new-tokens=3", words, data));
    assert_contains(heard.messages.data, "held-out score 0.0000 before training");
    assert_contains(heard.messages.data, "held-out score 1.0000 after update 1");
    assert_ok(RUN(OW_TRAIN, "%s sample-prompt=Hi sample-tokens=1", words));
    json_auto_t *samples = lines_in(test_path("untied/samples.jsonl"));
    assert_string_equal(string_at(samples, json_array_size(samples) - 1, "text"), "z");
}

// Its reward is the record's "points". It is given what is wrong with it by `fault`.
static const char *fault;
static int calls;

static ow_status give_points(void *arena, const char *samples, int64_t count, const char **replies, ow_error *error) {
    json_auto_t *lines = lines_of(samples);
    assert_int_equal(json_array_size(lines), count);
    calls++;
    *replies = "";
    for (size_t i = 0; i < json_array_size(lines); i++) {
        assert_non_null(string_at(lines, i, "completion"));
        *replies =
            ow_arena_format(arena, "%s{\"reward\": %g}\n", *replies, test_number(json_array_get(lines, i), "points"));
    }
    *replies = fault ? fault : *replies;
    return fault && !*fault ? ow_refuse(error, "it gave up") : OW_OK;
}

static void a_callback_rewards_a_batch_at_once(void **state) {
    (void)state;
    const char *data =
        test_write("points.jsonl", "{\"prompt\": \"a\", \"points\": 1}\n{\"prompt\": \"b\", \"points\": 2}\n"
                                   "{\"prompt\": \"c\", \"points\": 6}\n");
    const char *words = FORMAT("model=" MODEL " max-new-tokens=2 reward-command=callback:points data=%s", data);
    assert_refused(RUN(OW_EVAL, "%s", words), "give that function again");
    reward = give_points;
    assert_ok(RUN(OW_EVAL, "%s json batch-size=2", words));
    assert_true(printed("score") == 3 && calls == 2);
    assert_failed(RUN(OW_TRAIN, "%s objective=grpo group-size=2 output=%s", words, test_path("grpo")), "same reward");
    json_auto_t *log = test_read_metrics(test_path("grpo"));
    assert_true(test_number(json_array_get(log, 0), "reward") == 3 && calls == 3);
    static const char *const faults[][2] = {{"", "it gave up"},
                                            {"{\"reward\": 1}\n", "fewer rewards than the 3"},
                                            {"{\"reward\": 1}\n{\"reward\": null}\n", "points.jsonl:2: it replied"}};
    for (size_t i = 0; i < OW_COUNT(faults); i++) {
        fault = faults[i][0];
        assert_failed(RUN(OW_EVAL, "%s", words), faults[i][1]);
    }
    fault = NULL;
    reward = NULL;
}

// Wilson's for 17 of 20; and Student's with 6 degrees of freedom, where t is 2.446912.
static void intervals_are_the_textbooks(void **state) {
    (void)state;
    ow_scores binary = {0}, graded = {0}, one = {0}, gains = {0};
    for (int i = 0; i < 20; i++) {
        ow_scores_add(&binary, i < 17);
        ow_scores_add(&gains, i < 6 ? 1 : i < 7 ? -1 : 0);
    }
    assert_within(ow_score_interval(&binary).low, 0.639581, 1e-6);
    assert_within(ow_score_interval(&binary).high, 0.947631, 1e-6);
    for (int i = 0; i < 7; i++)
        ow_scores_add(&graded, 1e9 + i);
    assert_within(ow_score_interval(&graded).high - 1e9, 4.997895, 2e-3);
    ow_scores_add(&one, 0.5);
    assert_true(isnan(ow_score_interval(&one).low));
    const double half = 1.959964 * sqrt(6.5 + 1.5 - 25.0 / 22) / 22;
    assert_within(ow_difference_interval(&gains).low, 5.0 / 22 - half, 1e-6);
    assert_within(ow_difference_interval(&gains).mean, 0.25, 0);
}

static void a_confusion_table_is_for_a_few_labels(void **state) {
    (void)state;
    static const char *const pairs[][2] = {
        {"好", "好"}, {"好", "b\x1b"}, {"b\x1b", "b\x1b"}, {"b\x1b", "?"}, {"好", "好"}};
    ow_confusion table = {0};
    for (size_t i = 0; i < OW_COUNT(pairs); i++)
        ow_confusion_learn(&table, ow_slice_of_string(pairs[i][0]));
    for (size_t i = 0; i < OW_COUNT(pairs); i++)
        ow_confusion_count(&table, ow_slice_of_string(pairs[i][0]), ow_slice_of_string(pairs[i][1]));
    OW_SCOPED(ow_text_free) ow_text text = {0};
    ow_confusion_print(&table, &text);
    assert_string_equal(text.data, "                  the model's answer\n"
                                   "   right answer   1   2  other  recall  precision\n"
                                   " 1 b\\u001b        1   0      1     50%        50%\n"
                                   " 2 好             1   2      0     67%       100%\n");
    for (int i = 0; i < 4 * OW_MOST_LABELS; i++)
        ow_confusion_learn(&table, ow_slice_of_string(FORMAT("%d", i % OW_MOST_LABELS)));
    assert_false(ow_confusion_applies(&table));
}

// ---- --adapter alone ----

static void a_test_set_is_read_with_the_formats_of_training(void **state) {
    (void)state;
    const char *data = test_write("places.csv", "question,side\nPeru,west\nLaos,east\n"), *out = test_path("shaped");
    const char *scoring =
        FORMAT("adapter=%s metric=exact max-new-tokens=1 no-base overwrite output=%s", out, test_path("shaped.jsonl"));
    assert_ok(RUN(OW_TRAIN, "model=" MODEL " steps=1 data=%s output=%s prompt-format=Q:{question} %s", data, out,
                  "columns=completion=side"));
    assert_ok(RUN(OW_EVAL, "%s data=%s", scoring, data));
    json_auto_t *shaped = lines_in(test_path("shaped.jsonl"));
    assert_string_equal(string_at(shaped, 1, "prompt"), "Q:Laos");
    assert_string_equal(string_at(shaped, 1, "answer"), "east");

    assert_refused(RUN(OW_EVAL, "%s data=%s", scoring, labelled()), "which the record does not have");
    assert_ok(RUN(OW_EVAL, "%s data=%s prompt-format=", scoring, labelled()));
    json_auto_t *plain = lines_in(test_path("shaped.jsonl"));
    assert_string_equal(string_at(plain, 1, "prompt"), "What is the capital of Japan?");

    const char *kept = test_write("tests/a.csv", "question,side\nPeru,west\n");
    assert_refused(RUN(OW_EVAL, "%s data=%s output=%s", scoring, test_path("tests"), kept), "the data itself");
    assert_refused(RUN(OW_EVAL, "%s data=%s output=%s/adapter_config.json", scoring, data, out), "part of the model");

    const char *sampling = FORMAT("adapter=%s max-new-tokens=6 temperature=1", out);
    assert_ok(run_asking(OW_GENERATE, "Q:Peru", sampling));
    assert_contains(heard.messages.data, "ask in that form");
    const char *alone = FORMAT("%s", heard.output.data);
    assert_ok(RUN(OW_GENERATE, "%s data=%s", sampling, test_write("asked.jsonl", "{\"question\": \"Peru\"}")));
    assert_contains(heard.messages.data, "using --prompt-format 'Q:{question}'");
    assert_contains(heard.output.data, alone);
}

static void a_single_document_is_split_with_a_warning(void **state) {
    (void)state;
    const char *words = FORMAT("model=" MODEL " steps=1 max-length=4 eval-split=1 output=%s data=%s", test_path("book"),
                               test_write("book.txt", "The capital of Peru is Lima, and that of Japan is Tokyo."));
    assert_refused(RUN(OW_TRAIN, "%s save-held-out=%s", words, test_path("held.jsonl")), "pieces of one document");
    assert_ok(RUN(OW_TRAIN, "%s", words));
    assert_contains(heard.messages.data, "the held-out ones resemble");
    assert_contains(heard.messages.data, "holding out 1 of");
}

static void an_adapter_finds_its_model_and_has_its_tokenizer(void **state) {
    (void)state;
    const char *adapter = trained_adapter(), *copy = test_path("copy"), *config = test_path("copy/adapter_config.json");
    assert_int_equal(ow_path_size(test_path("adapter/tokenizer.json")), ow_path_size(MODEL "/tokenizer.json"));
    assert_int_equal(ow_path_size(test_path("adapter/tokenizer_config.json")),
                     ow_path_size(MODEL "/tokenizer_config.json"));
    assert_ok(RUN(OW_EXPORT, "adapter=%s format=peft output=%s", adapter, copy));
    assert_contains(heard.messages.data, "which the adapter's run.yaml names");
    assert_ok(run_asking(OW_GENERATE, questions[0], FORMAT("adapter=%s temperature=0", copy)));
    assert_string_equal(heard.output.data, "west\n");
    assert_null(strstr(heard.messages.data, "the adapter's tokenizer")); // it is the model's

    test_write("copy/adapter_config.json", "{\"base_model_name_or_path\": \"./gone\"}");
    assert_refused(RUN(OW_GENERATE, "adapter=%s", copy), "was trained on ./gone, which is not there");
    assert_ok(ow_path_remove(config, &test_error));
    assert_refused(RUN(OW_GENERATE, "adapter=%s", copy), "does not say which model");
    assert_refused(RUN(OW_GENERATE, "adapter=%s", test_path("none")), "does not exist");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_record_is_answered_as_it_is_alone),
        cmocka_unit_test(every_form_of_record_gives_its_answer),
        cmocka_unit_test(an_adapter_is_compared_with_its_base),
        cmocka_unit_test(a_runs_best_goes_by_its_score),
        cmocka_unit_test(a_full_run_in_bf16_answers_as_what_it_saves),
        cmocka_unit_test(a_callback_rewards_a_batch_at_once),
        cmocka_unit_test(intervals_are_the_textbooks),
        cmocka_unit_test(a_confusion_table_is_for_a_few_labels),
        cmocka_unit_test(a_test_set_is_read_with_the_formats_of_training),
        cmocka_unit_test(a_single_document_is_split_with_a_warning),
        cmocka_unit_test(an_adapter_finds_its_model_and_has_its_tokenizer),
    };
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    test_listener_free(&heard);
    ow_arena_free(&strings);
    return failures;
}
