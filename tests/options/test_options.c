#include "options/table.h"

#include "base/numbers.h"
#include "options/sources.h"
#include "os/file.h"
#include "os/path.h"
#include "output/checkpoint.h"
#include "support/test.h"

#include <stdio.h>
#include <string.h>

#define JOB "model=m data=d output=o "

static ow_options *options;

// Sets options written as "name=value flag", on fresh ones.
static ow_status set(ow_command command, const char *line) {
    ow_options_free(options);
    options = ow_options_new(command);
    assert_non_null(options);
    while (*line) {
        char word[256];
        size_t length = strcspn(line, " ");
        snprintf(word, sizeof word, "%.*s", (int)length, line);
        line += length + (line[length] == ' ');
        char *value = strchr(word, '=');
        if (value)
            *value++ = '\0';
        OW_TRY(ow_options_set(options, word, value, &test_error));
    }
    return OW_OK;
}

static ow_status check(ow_command command, const char *line) {
    assert_ok(set(command, line));
    return ow_options_check(options, &test_error);
}

static void defaults_are_the_documented_ones(void **state) {
    (void)state;
    assert_ok(set(OW_TRAIN, ""));
    const ow_options *o = options;
    assert_true(o->method == OW_METHOD_LORA && o->optimizer == OW_OPTIMIZER_ADAMW && o->schedule == OW_SCHEDULE_COSINE);
    assert_true(o->train_on == OW_TRAIN_ON_ASSISTANT && o->quantize == OW_QUANTIZE_NONE);
    assert_true(o->offload == OW_AUTO && o->attention == OW_AUTO && o->precision == OW_AUTO);
    assert_true(o->epochs == 1 && o->batch_size == 8 && o->pack_tokens == 4096 && o->rank == 16 && o->seed == 0);
    assert_true(!o->steps && !o->batch_tokens && !o->max_length && !o->threads && !o->memory);
    assert_true(o->warmup == -1 && o->lr == -1 && o->offload_fraction == -1);
    assert_true(o->weight_decay == 0 && o->max_grad_norm == 1 && o->alpha == 32 && o->dropout == 0);
    assert_true(o->max_new_tokens == 256 && o->temperature == 0.7);
    assert_true(!o->model && !o->targets && !o->device && !o->raw && !o->no_shuffle);
    for (size_t i = 0; i < ow_option_count; i++)
        assert_false(ow_option_given(o, ow_option_table[i].info.name));
}

static void values_reach_their_fields(void **state) {
    (void)state;
    assert_ok(set(OW_PLAN, "model=a/b data=Bäume.jsonl method=full optimizer=sgd schedule=linear train-on=all "
                           "quantize=nf4 offload=duplex attention=flash precision=int8 no-shuffle json steps=7 "
                           "seed=9223372036854775807 lr=1 lr=2.5e-4 dropout=.1 warmup=0 offload-fraction=1."));
    const ow_options *o = options;
    assert_string_equal(o->model, "a/b");
    assert_string_equal(o->data, "Bäume.jsonl");
    assert_true(o->method == OW_METHOD_FULL && o->optimizer == OW_OPTIMIZER_SGD && o->schedule == OW_SCHEDULE_LINEAR);
    assert_true(o->train_on == OW_TRAIN_ON_ALL && o->quantize == OW_QUANTIZE_NF4);
    assert_true(o->offload == 3 && o->attention == 2 && o->precision == 3 && o->no_shuffle && o->json && !o->raw);
    assert_true(o->steps == 7 && o->seed == INT64_MAX && o->warmup == 0);
    assert_true(o->lr == 2.5e-4 && o->dropout == 0.1 && o->offload_fraction == 1);
    assert_true(ow_option_given(o, "warmup") && !ow_option_given(o, "epochs"));
}

static void sizes_are_powers_of_1024(void **state) {
    (void)state;
    static const struct {
        const char *text;
        uint64_t bytes;
    } sizes[] = {{"512M", 512 << 20},       {"1.5G", 3 << 29},   {"2GiB", UINT64_C(2) << 30}, {"64 mb", 64 << 20},
                 {"1T", UINT64_C(1) << 40}, {"300k", 300 << 10}, {"70000000", 70000000}};
    assert_ok(set(OW_EVAL, ""));
    for (size_t i = 0; i < OW_COUNT(sizes); i++) {
        assert_ok(ow_options_set(options, "memory", sizes[i].text, &test_error));
        assert_int_equal(options->memory, sizes[i].bytes);
    }
    static const char *const bad[] = {"8", "0G", "-1G", "G", "1,5G", "2GG", "2iB", "4096 ", "1e30T", "50%"};
    for (size_t i = 0; i < OW_COUNT(bad); i++)
        assert_refused(ow_options_set(options, "memory", bad[i], &test_error), "such as 512M");
    assert_int_equal(options->memory, 70000000);
}

static void bad_values_name_flag_value_and_range(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {"lr", "fast", "at least 0"},
        {"lr", "nan", "number"},
        {"lr", "inf", "number"},
        {"lr", "0,1", "number"},
        {"lr", "0x1p-4", "number"},
        {"lr", "1e", "number"},
        {"lr", ".", "number"},
        {"lr", " 1", "number"},
        {"lr", "-1e-4", "number"},
        {"lr", "1e999", "number"},
        {"lr", "1e-999", "number"},
        {"rank", "0", "at least 1 and at most 4096"},
        {"rank", "8.0", "whole number"},
        {"rank", "-", "whole number"},
        {"mix", "3,", "a number above 0 for each"},
        {"mix", "1,0", "a number above 0 for each"},
        {"steps", "0.03", "whole number"},
        {"seed", "9223372036854775808", "at most"},
        {"dropout", "1", "below 1"},
        {"alpha", "0", "above 0"},
        {"offload-fraction", "1.01", "at most 1"},
        {"schedule", "cos", "constant|linear|cosine"},
        {"method", "lora|full", "one of"},
        {"raw", "false", "takes no value"},
        {"objective", "ppo", "give one of sft|dpo|orpo|grpo"},
    };
    assert_ok(set(OW_TRAIN, ""));
    for (size_t i = 0; i < OW_COUNT(cases); i++) {
        assert_refused(ow_options_set(options, cases[i][0], cases[i][1], &test_error), cases[i][2]);
        assert_contains(test_error.message, cases[i][0]);
        assert_contains(test_error.message, cases[i][1]);
        assert_false(ow_option_given(options, cases[i][0]));
    }
    assert_refused(set(OW_TRAIN, "model"), "--model needs a value");
    assert_refused(set(OW_TRAIN, "output="), "--output needs a value");
}

static void unknown_names_get_advice(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"lerning-rate", "--lerning-rate; did you mean --lr?"},
        {"learning_rate", "--lr?"},
        {"num_train_epochs", "--epochs?"},
        {"lora_r", "--rank?"},
        {"Batch_Size", "--batch-size?"},
        {"modle", "--model?"},
        {"quant", "--quantize?"},
        {"gradient_accumulation_steps", "--batch-size is the whole update"},
        {"save_steps", "--save-every?"},
        {"eval_dataset", "--eval-data?"},
        {"report_to", "report.html"},
        {"group_size", "--group-size?"},
        {"num_generations", "--group-size?"},
        {"top-p=1", "not an option of train; it belongs to generate"},
        {"a-name-that-is-longer-than-any-which-the-table-holds-by-far", "oneway train --help"},
    };
    for (size_t i = 0; i < OW_COUNT(cases); i++)
        assert_refused(set(OW_TRAIN, cases[i][0]), cases[i][1]);
    assert_refused(set(OW_DOCTOR, "learning_rate"), "oneway doctor --help");

    ow_command command;
    assert_ok(ow_command_find("inspect", &command, &test_error));
    assert_int_equal(command, OW_INSPECT);
    assert_refused(ow_command_find("trian", &command, &test_error), "did you mean 'train'?");
    assert_null(ow_options_new(OW_COMMAND_COUNT));
}

static void what_is_missing_or_ignored_is_refused(void **state) {
    (void)state;
    assert_refused(check(OW_TRAIN, "model=m data=d"), "train needs --output");
    assert_refused(check(OW_PLAN, ""), "plan needs --model");
    assert_refused(check(OW_EVAL, "model=m"), "--data");
    assert_refused(check(OW_INSPECT, "model=m"), "--data");
    assert_refused(check(OW_EXPORT, "model=m"), "--output");
    assert_refused(check(OW_EXPORT, "model=m output=o format=gguf-lora"), "needs --adapter");
    assert_refused(check(OW_GENERATE, "model=m temperature=0 top-p=0.5"), "--top-p cannot");
    assert_refused(check(OW_GENERATE, "model=m prompt=p raw chat-template=t"), "--chat-template cannot");
    assert_refused(check(OW_PLAN, "model=m columns=prompt=a"), "without --data");
    static const char *const cases[][2] = {
        {JOB "batch-size=8 batch-tokens=99", "--batch-size cannot be used with --batch-tokens"},
        {JOB "adapter=a rank=16", "--rank cannot be used with --adapter"},
        {JOB "adapter=a alpha=8", "--alpha"},
        {JOB "adapter=a targets=q_proj", "--targets"},
        {JOB "method=full dropout=0.1", "--dropout cannot be used with --method full"},
        {JOB "method=full adapter=a", "--adapter"},
        {JOB "method=full quantize=int8", "--quantize"},
        {JOB "method=full offload=simplex", "duplex"},
        {JOB "offload=none offload-fraction=0.5", "--offload-fraction"},
        {JOB "eval-every=5", "without --eval-data"},
        {JOB "warmup=2.5", "whole number of updates"},
        {JOB "mix=1", "without a second --data"},
        {JOB "save-held-out=h.jsonl", "without --eval-split"},
        {JOB "eval-split=2.5", "whole number of records"},
        {JOB "sample-every=5", "without --sample-prompt"},
        {JOB "resume overwrite", "--overwrite cannot be used with --resume"},
        {JOB "model=. revision=v1", "no revisions"},
    };
    for (size_t i = 0; i < OW_COUNT(cases); i++)
        assert_refused(check(OW_TRAIN, cases[i][0]), cases[i][1]);
}

static void sensible_combinations_pass(void **state) {
    (void)state;
    assert_ok(check(OW_TRAIN, JOB "steps=3 epochs=2 adapter=a dropout=0.1 seed=3 lr=1 offload=none objective=sft"));
    assert_ok(check(OW_TRAIN, JOB "schedule=constant warmup=9 offload=simplex offload-fraction=1 max-grad-norm=0"));
    assert_ok(check(OW_TRAIN, JOB "method=full offload=duplex quantize=none batch-tokens=200 pack-tokens=64"));
    assert_ok(check(OW_PLAN, "model=m memory=1G json"));
    assert_ok(check(OW_EVAL, "model=m data=d adapter=a device=cpu precision=f32 memory=96M json"));
    assert_ok(check(OW_INSPECT, "model=m data=d raw chat-template=t max-length=8192 json"));
    assert_ok(check(OW_GENERATE, "model=m prompt=p raw temperature=0 max-new-tokens=3 device=cpu precision=f32"));
    assert_ok(check(OW_DOCTOR, "json threads=2"));
    const ow_option_info *option;
    for (size_t i = 0; (option = ow_option_at(OW_TRAIN, i)); i++)
        assert_true(ow_option_is_for(ow_option_find(option->name), OW_PLAN));
}

static void some_options_repeat(void **state) {
    (void)state;
    assert_ok(set(OW_TRAIN, "model=a/b revision=v2 data=replaced data=0 template-arg=think=False system="));
    for (int i = 1; i < 6; i++)
        assert_ok(ow_options_add(options, "data", (char[]){(char)('0' + i), 0}, &test_error));
    assert_string_equal(options->model, "a/b@v2");
    assert_string_equal(options->data, "0");
    assert_int_equal(options->more_data_count, 5);
    for (int i = 1; i < 6; i++)
        assert_int_equal(options->more_data[i - 1][0], '0' + i);
    assert_null(options->system);

    assert_ok(ow_options_add(options, "template-arg", "date=26 Jul 2024", &test_error));
    assert_refused(ow_options_add(options, "template-arg", "think=true", &test_error), "think twice");
    assert_refused(ow_options_add(options, "template-arg", "think", &test_error), "NAME=VALUE");
    assert_refused(ow_options_add(options, "system", "caf\xe9", &test_error), "not UTF-8");
    assert_ok(ow_options_add(options, "template-arg", "n=3", &test_error));
    json_t *expected = json_pack("{sb ss si}", "think", 0, "date", "26 Jul 2024", "n", 3);
    assert_true(json_equal(options->template_arguments, expected));
    json_decref(expected);
}

static ow_options *complete;
static test_listener heard;

// The flags, completed with a run.yaml that `option` leads to.
static ow_status complete_with(ow_command command, const char *flags, const char *option, const char *yaml) {
    ow_options_free(complete);
    complete = NULL;
    test_listener_free(&heard);
    test_listen(&heard);
    const char *path = test_write("run.yaml", yaml);
    assert_ok(set(command, flags));
    assert_ok(ow_options_set(options, option, strcmp(option, "config") == 0 ? path : test_path("."), &test_error));
    return ow_options_complete(options, ow_newest_description, &heard.callbacks, &complete, &test_error);
}

#define FILE_JOB "model: a/b\ndata: d\noutput: o\n"

static void a_file_gives_options_and_flags_win(void **state) {
    (void)state;
    assert_ok(complete_with(OW_TRAIN, "lr=0.5 epochs=2", "config",
                            "\xef\xbb\xbf# saved on Windows\r\nmodel: a/b\r\noutput: C:\\new\\train\r\n"
                            "data: ['D:\\a\\b', \"D:\\\\n\", \"B\\xE4ume\"]\r\nlr: 1e-4\r\nsteps: 9\r\nseed:\r\n"
                            "targets: [q_proj, v_proj]\r\ntemplate-arg: {a: false, b: 'false'}\r\nraw: no\r\n"
                            "no-shuffle: true\r\nsystem: |-\r\n  One.\r\n  Two.\r\n"));
    assert_string_equal(complete->output, "C:\\new\\train");
    assert_string_equal(complete->data, "D:\\a\\b");
    assert_string_equal(complete->more_data[0], "D:\\n");
    assert_string_equal(complete->more_data[1], "Bäume");
    assert_string_equal(complete->targets, "q_proj,v_proj");
    assert_string_equal(complete->system, "One.\nTwo.");
    assert_true(json_is_false(json_object_get(complete->template_arguments, "a")));
    assert_true(json_is_string(json_object_get(complete->template_arguments, "b")));
    assert_true(complete->lr == 0.5 && complete->epochs == 2 && complete->steps == 0 && complete->no_shuffle &&
                !complete->raw);

    assert_ok(complete_with(OW_TRAIN, "method=full data=mine model=c/d", "config", FILE_JOB "rank: 4\nrevision: v1\n"));
    assert_contains(heard.messages.data, "run.yaml:4: rank is left out");
    assert_string_equal(complete->model, "c/d");
    assert_true(strcmp(complete->data, "mine") == 0 && complete->more_data_count == 0);
    assert_null(strstr(heard.messages.data, "has lr"));
    assert_ok(complete_with(OW_TRAIN, "method=full", "config", FILE_JOB "lr: 2e-4\n"));
    assert_contains(heard.messages.data, "run.yaml:4: lr is left out");
    assert_true(complete->lr < 0);
    assert_ok(complete_with(OW_TRAIN, "method=full", "config", FILE_JOB "lr: 5e-4\n"));
    assert_true(ow_peak_rate(complete) == 2e-5);
    assert_ok(complete_with(OW_TRAIN, "", "config", FILE_JOB));
    assert_true(ow_peak_rate(complete) == 5e-4);
    assert_ok(complete_with(OW_TRAIN, "objective=grpo reward=exact", "config", FILE_JOB "objective: dpo\nbeta: 0.1\n"));
    assert_true(complete->beta < 0);
    assert_ok(complete_with(OW_TRAIN, "method=full", "config", FILE_JOB "lr: 3e-4\n"));
    assert_contains(heard.messages.data, "has lr 0.0003, which was chosen for another --method");
    assert_ok(complete_with(OW_TRAIN, "eval-split=0.1", "config", FILE_JOB "eval-every: 5\neval-data: e\n"));
    assert_true(complete->eval_every == 5 && !complete->eval_data);
}

static void a_files_mistakes_name_their_line(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {FILE_JOB "learning_rate: 1e-4", "did you mean --lr?"},
        {FILE_JOB "lr: fast", "'fast' is not allowed"},
        {FILE_JOB "data: e", "set twice"},
        {FILE_JOB "raw: maybe", "true or false"},
        {FILE_JOB "lr: [1, 2]", "plain value"},
        {FILE_JOB "version: 2", "newer oneway"},
        {FILE_JOB "config: other.yaml", "cannot name another"},
        {FILE_JOB "eval-every: 5", "without --eval-data"},
        {FILE_JOB "system: Note: be brief", "single quotes"},
        {FILE_JOB "system: 'open\nlr: 1\n", "broken YAML"},
        {FILE_JOB "system: caf\xe9 au lait\n", "UTF-8"},
        {FILE_JOB "---\nlr: 1", "second document"},
        {FILE_JOB "scratch: !!binary a*b", "must be Base64"},
        {FILE_JOB "scratch: \"C:\\new\\train\"", "Windows path"},
        {FILE_JOB "scratch: \"C:\\Users\"", "Windows path"},
        {FILE_JOB "scratch: \"runs\\Lora\"", "Windows path"},
        {FILE_JOB "scratch: \"C:\\x64\"", "Windows path"},
        {FILE_JOB "scratch: \"runs\\01\"", "Windows path"},
    };
    for (size_t i = 0; i < OW_COUNT(cases); i++) {
        assert_refused(complete_with(OW_TRAIN, "", "config", cases[i][0]), cases[i][1]);
        assert_contains(test_error.message, "run.yaml:4: ");
    }
    assert_refused(complete_with(OW_PLAN, "", "config", ""), "run.yaml:1: expected an option");
}

static void a_resumed_run_keeps_its_commit_and_its_prompting(void **state) {
    (void)state;
    const char *stored = "model: a/b\nrevision: abc\ndata: d\nepochs: 2\ndevice: cuda\ndevice-memory: 1G\n";
    test_write("oneway-run.json", "{}");
    assert_ok(complete_with(OW_TRAIN, "resume model=a/b steps=9 device=cpu", "output", stored));
    assert_string_equal(complete->model, "a/b@abc");
    assert_true(!ow_option_given(complete, "epochs") && complete->device_memory == 0);
    assert_ok(complete_with(OW_TRAIN, "resume model=c/d", "output", stored));
    assert_string_equal(complete->model, "c/d");

    test_write("start/run.yaml", "system: Be brief.\n");
    char yaml[600];
    snprintf(yaml, sizeof yaml, FILE_JOB "adapter: '%s'\n", test_path("start"));
    assert_ok(complete_with(OW_TRAIN, "resume", "output", yaml));
    assert_true(complete->adapter && !complete->system);
    assert_ok(ow_path_remove(test_path("oneway-run.json"), &test_error));
}

static void a_result_is_prompted_as_it_was_trained(void **state) {
    (void)state;
    const char *trained = FILE_JOB "system: Be brief.\ntemplate-arg: [think=false]\n";
    assert_ok(complete_with(OW_GENERATE, "model=m", "adapter", trained));
    assert_string_equal(complete->system, "Be brief.");
    assert_true(json_is_false(json_object_get(complete->template_arguments, "think")));
    assert_contains(heard.messages.data, "using --system 'Be brief.', as in training");
    assert_ok(complete_with(OW_EVAL, "model=m data=d system=", "adapter", trained));
    assert_true(!complete->system && complete->template_arguments);
    assert_ok(complete_with(OW_TRAIN, "model=m data=d output=o template-arg=think=true", "adapter", trained));
    assert_string_equal(complete->system, "Be brief.");
    assert_true(json_is_true(json_object_get(complete->template_arguments, "think")));
    assert_ok(complete_with(OW_GENERATE, "model=m raw", "adapter", trained));
    assert_true(!complete->system && !complete->template_arguments);

    assert_ok(complete_with(OW_EXPORT, "output=o", "model", "method: full\nraw: true\n"));
    assert_true(complete->raw);
    assert_ok(complete_with(OW_GENERATE, "system=Hello", "model", "method: full\nraw: true\n"));
    assert_false(complete->raw);
    assert_ok(complete_with(OW_GENERATE, "", "model", "method: lora\nraw: true\n"));
    assert_false(complete->raw);
    assert_ok(complete_with(OW_GENERATE, "model=m", "adapter", "lora_r: 8\n"));
    assert_contains(heard.messages.data, "not taken over");
}

// A row of the manual starts with the option and its value, and ends with the initials of its commands.
static void the_manual_has_every_option(void **state) {
    (void)state;
    char *manual;
    size_t size;
    assert_ok(ow_read_whole_file(SOURCE_FOLDER "/docs/options.md", OW_MIB, &manual, &size, &test_error));
    for (size_t i = 0; i < ow_option_count; i++) {
        const ow_option *option = &ow_option_table[i];
        char expected[128], row[512];
        snprintf(expected, sizeof expected, "| `--%s%c", option->info.name, option->info.value ? ' ' : '`');
        assert_contains(manual, expected);
        const char *start = strstr(manual, expected);
        snprintf(row, sizeof row, "%.*s", (int)strcspn(start, "\n"), start);
        char initials[OW_COMMAND_COUNT + 1] = "";
        for (int command = 0; command < OW_COMMAND_COUNT; command++)
            if (ow_option_is_for(option, (ow_command)command))
                initials[strlen(initials)] = ow_command_name((ow_command)command)[command == OW_EXPORT];
        snprintf(expected, sizeof expected, "%s | %s |", option->info.initial ? option->info.initial : "", initials);
        assert_contains(row, expected);
    }
    ow_free(manual);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(defaults_are_the_documented_ones),
        cmocka_unit_test(values_reach_their_fields),
        cmocka_unit_test(sizes_are_powers_of_1024),
        cmocka_unit_test(bad_values_name_flag_value_and_range),
        cmocka_unit_test(unknown_names_get_advice),
        cmocka_unit_test(what_is_missing_or_ignored_is_refused),
        cmocka_unit_test(sensible_combinations_pass),
        cmocka_unit_test(the_manual_has_every_option),
        cmocka_unit_test(some_options_repeat),
        cmocka_unit_test(a_file_gives_options_and_flags_win),
        cmocka_unit_test(a_files_mistakes_name_their_line),
        cmocka_unit_test(a_resumed_run_keeps_its_commit_and_its_prompting),
        cmocka_unit_test(a_result_is_prompted_as_it_was_trained),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    ow_options_free(complete);
    test_listener_free(&heard);
    ow_options_free(options);
    return failures;
}
