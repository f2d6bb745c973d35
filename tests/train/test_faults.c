// Makes the Nth allocation, read, write, sync and rename of a small run fail, or kills the run there. Each time it must
// end with the right result or with a message, hold nothing, and then resume to the result of an unbroken run.
//
// With ONEWAY_FAULTS=all every N is tried. Otherwise a call is passed over if one from the same place has been tried;
// and under a sanitizer, so are most of the rest.
#include "base/numbers.h"
#include "data/images/image_set.h"
#include "format/json_watch.h"
#include "options/options.h"
#include "options/resolved.h"
#include "options/sources.h"
#include "os/path.h"
#include "os/system.h"
#include "session/hashes.h"
#include "support/test.h"
#include "support/tiny_model.h"
#include "support/training.h"

#ifndef __GLIBC__
int main(void) {
    puts("skipped: faults are injected through the GNU C library");
    return 0;
}
#else
#include "faults.h"

#include <sys/prctl.h>
#include <sys/wait.h>

enum { VOCABULARY = 16, MOST_CALLS = 1 << 18, SANITIZED_STRIDE = 16, HANG_SECONDS = 120, MOST_REPORTS = 20 };

enum { ALLOCATION_FRAMES = 5, FILE_FRAMES = 7 }; // that tell one call from another; the first two are in faults.h

static bool all; // of the faults are tried
static const char *const kind_names[] = {"", "allocation", "read", "write", "sync", "rename", "kill"};

static training tiny, chat;

typedef enum { FRESH, RESUMED, OVERWRITING } start_kind;

typedef struct {
    training *run;
    const char *words;
    start_kind start;
    uint64_t result; // of an unbroken run, as is
    char *history;
} scenario;

#define OTHER_RUN "seed=1 steps=4"

// ---- What the process holds ----

typedef struct {
    long blocks, mapped_bytes, threads, descriptors;
} holdings;

static long entries_in(const char *folder) {
    long count = 0;
    for (const char *at = test_listing(folder); *at; at++)
        count += *at == ' ';
    return count;
}

static holdings held(void) {
    return (holdings){faults.blocks, faults.mapped_bytes, entries_in("/proc/self/task"), entries_in("/proc/self/fd")};
}

int __lsan_do_recoverable_leak_check(void) __attribute__((weak));

static const char *leak_since(const holdings *before) {
    holdings now = held();
    for (int i = 0; i < 1000 && heap_is_counted() && now.threads > before->threads; i++, now = held())
        ow_sleep(0.001); // a thread that has been joined is listed a little longer
    if (now.blocks != before->blocks || now.mapped_bytes > before->mapped_bytes ||
        (__lsan_do_recoverable_leak_check && __lsan_do_recoverable_leak_check()))
        return "it leaks memory";
    if (heap_is_counted() && now.threads > before->threads)
        return "it leaks a thread";
    return now.descriptors != before->descriptors ? "it leaks a descriptor" : NULL;
}

// ---- One trial ----

static ow_status run(const scenario *s, const char *more_words) {
    char words[256];
    snprintf(words, sizeof words, "%s %s", s->words, more_words);
    return training_run(s->run, words);
}

static void set_up(const scenario *s) {
    char cache[512];
    snprintf(cache, sizeof cache, "%s-scratch/pictures", s->run->output);
    test_remove_folder(cache);
    if (s->start == FRESH)
        test_remove_folder(s->run->output);
    else
        test_copy_folder(test_path("earlier"), s->run->output);
}

static ow_status run_with(const scenario *s, fault_kind kind, long nth, call_stack *stacks) {
    faults.calls = faults.commits = 0;
    faults.nth = nth;
    faults.stacks = stacks;
    faults.kind = kind;
    const ow_status status = run(s, s->start == FRESH ? "" : s->start == RESUMED ? "resume" : "overwrite");
    faults.kind = NO_FAULT;
    return status;
}

// The weights, the config that goes with them, and those of best/.
static uint64_t result_hash(const char *folder) {
    char path[512], *config;
    size_t size;
    snprintf(path, sizeof path, "%s/%sconfig.json", folder, strstr(test_listing(folder), "adapter_") ? "adapter_" : "");
    assert_ok(ow_read_whole_file(path, OW_MIB, &config, &size, &test_error));
    const uint64_t hash = ow_hash(test_weights_hash(folder), config, size);
    ow_free(config);
    snprintf(path, sizeof path, "%s/best", folder);
    return ow_path_exists(path) ? ow_mix(hash, result_hash(path)) : hash;
}

// These return NULL, or what is wrong.
static const char *judge_result(const scenario *s) {
    char *history = training_history(s->run->output);
    const bool same = strcmp(history, s->history) == 0;
    ow_free(history);
    return result_hash(s->run->output) != s->result ? "the result differs" : same ? NULL : "the metrics differ";
}

static const char *judge_resumed(const scenario *s) {
    const ow_status status = run(s, "resume");
    if (status == OW_REFUSED && s->start == OVERWRITING && strstr(test_error.message, "--seed was 1"))
        return run(s, OTHER_RUN " resume") != OW_OK || strstr(s->run->said, "has lost") ? "neither run is whole" : NULL;
    if (status != OW_OK)
        return "it cannot be resumed";
    if (strstr(s->run->said, "damaged") || (s->start == RESUMED && s->run->first_update == 1))
        return "a checkpoint was lost";
    const char *left = test_listing(s->run->output);
    if (strstr(left, ".partial") || strstr(left, "lock") ||
        strstr(test_listing(test_path("out/checkpoints")), ".partial"))
        return "litter is left";
    return judge_result(s);
}

static const char *judge_run(const scenario *s, fault_kind kind, long nth, call_stack *stack) {
    const holdings before = held();
    const ow_status status = run_with(s, kind, nth, stack);
    const char *leak = leak_since(&before);
    if (leak || status == OW_OK)
        return leak ? leak : judge_result(s);
    if (status == OW_INTERRUPTED || !test_error.message[0])
        return "it fails without a reason";
    return faults.commits > 0 && (all || kind != ALLOCATION) ? judge_resumed(s) : NULL;
}

// In a process of its own, which may crash, hang or be killed.
static bool passes(const scenario *s, fault_kind kind, long nth, call_stack *shared_stack) {
    set_up(s);
    fflush(NULL);
    const pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        if (heap_is_counted()) // else the sanitizer's handler says more
            signal(SIGSEGV, SIG_DFL);
        alarm(HANG_SECONDS);
        const char *problem = judge_run(s, kind, nth, shared_stack);
        if (problem)
            fprintf(stderr, "%s; the last message: %s\n", problem, test_error.message);
        _exit(problem != NULL);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    const char *problem = WIFEXITED(status) && WEXITSTATUS(status) == KILLED ? judge_resumed(s) : status ? "" : NULL;
    if (problem) {
        fprintf(stderr, "%s %ld of '%s', start %d, wait status %#x: %s\n", kind_names[kind], nth, s->words, s->start,
                (unsigned)status, problem);
        backtrace_symbols_fd(shared_stack->frames, shared_stack->count, STDERR_FILENO);
    }
    return !problem;
}

// ---- The sweep ----

static bool is_new(const call_stack *stack, fault_kind kind) {
    static uint64_t seen[MOST_CALLS];
    const size_t depth = (size_t)OW_MIN(stack->count, kind == ALLOCATION ? ALLOCATION_FRAMES : FILE_FRAMES);
    const uint64_t key = ow_hash(kind, stack->frames, depth * sizeof *stack->frames);
    size_t slot = key % MOST_CALLS;
    while (seen[slot] && seen[slot] != key)
        slot = (slot + 1) % MOST_CALLS;
    const bool fresh = !seen[slot];
    seen[slot] = key;
    return fresh;
}

static void sweep_kind(const scenario *s, fault_kind kind, long *tried, long *wrong) {
    static call_stack stacks[MOST_CALLS];
    static long candidates;
    call_stack *shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_true(shared != MAP_FAILED);
    set_up(s);
    faults.stack_capacity = MOST_CALLS;
    assert_ok(run_with(s, kind, 0, all ? NULL : stacks));
    const long calls = faults.calls;
    assert_in_range(calls, 1, MOST_CALLS);
    for (long nth = 1; nth <= calls && *wrong < MOST_REPORTS; nth++) {
        const bool wanted = all || (kind == KILL && s->start != FRESH) || is_new(&stacks[nth - 1], kind);
        if (!wanted || (!all && !heap_is_counted() && candidates++ % SANITIZED_STRIDE != 0))
            continue;
        *wrong += !passes(s, kind, nth, shared);
        ++*tried;
    }
    munmap(shared, sizeof *shared);
}

static void sweep(scenario s, fault_kind first, fault_kind last) {
    test_remove_folder(s.run->output);
    assert_ok(run(&s, ""));
    s.result = result_hash(s.run->output);
    s.history = training_history(s.run->output);
    test_remove_folder(s.run->output);
    s.run->stop_after = s.start == RESUMED;
    check_status(run(&s, s.start == OVERWRITING ? OTHER_RUN : ""), s.start == RESUMED ? OW_INTERRUPTED : OW_OK, "",
                 __FILE__, __LINE__);
    s.run->stop_after = 0;
    test_copy_folder(s.run->output, test_path("earlier"));
    long tried = 0, wrong = 0;
    for (fault_kind kind = first; kind <= last; kind++)
        sweep_kind(&s, kind, &tried, &wrong);
    print_message("%ld faults in '%s', start %d\n", tried, s.words, s.start);
    ow_free(s.history);
    assert_int_equal(wrong, 0);
}

static void every_fault_is_survived(void **state) {
    (void)state;
    static const char *const ways[] = {"rank=1 targets=v_proj dropout=0.1 eval-split=1",
                                       "method=full offload=duplex max-grad-norm=0",
                                       "rank=1 targets=v_proj offload=simplex", "method=full"};
    for (size_t i = 0; i < OW_COUNT(ways); i++)
        for (start_kind start = FRESH; start <= RESUMED; start++)
            sweep((scenario){&tiny, ways[i], start}, ALLOCATION, i == 0 || all ? KILL : RENAME);
}

static void a_fault_while_overwriting_leaves_one_run_or_the_other(void **state) {
    (void)state;
    sweep((scenario){&tiny, "rank=1 targets=v_proj seed=0", OVERWRITING}, RENAME, KILL);
}

static void every_fault_in_reading_conversations_is_survived(void **state) {
    (void)state;
    sweep((scenario){&chat, "rank=1 targets=v_proj"}, ALLOCATION, READ);
}

static void every_fault_with_images_is_survived(void **state) {
    (void)state;
    const char *record = "{\"images\": [\"small.png\"], \"prompt\": \"a\", \"completion\": \"b\"}";
    test_copy_file(SOURCE_FOLDER "/tests/vision/goldens/small.png", test_path("small.png"));
    training seeing = {SOURCE_FOLDER "/tests/vision/goldens/idefics3/model", test_write("seeing.jsonl", record),
                       test_path("seeing"), "rank=1 steps=1 max-pixels=1"};
    sweep((scenario){&seeing, "targets=v_proj,vision"}, ALLOCATION, ALLOCATION);
    sweep((scenario){&seeing, "targets=v_proj"}, ALLOCATION, ALLOCATION);
}

static void every_fault_with_experts_is_survived(void **state) {
    (void)state;
    const char *data = test_write("experts.jsonl", "{\"input_ids\": [3, 4, 5]}");
    training latent = {SOURCE_FOLDER "/tests/golden/deepseek_v3/model", data, test_path("experts"), "steps=1"};
    sweep((scenario){&latent, "rank=1 targets=down_proj,experts"}, ALLOCATION, ALLOCATION);
    training packed = {SOURCE_FOLDER "/tests/model/quantized/integer_fixtures/awq/model", data, latent.output,
                       "steps=1"};
    sweep((scenario){&packed, "rank=1 targets=experts offload=simplex"}, ALLOCATION, ALLOCATION);
    training stored = {SOURCE_FOLDER "/tests/golden/qwen3_moe/model", data, latent.output,
                       "steps=1 adapter=" SOURCE_FOLDER "/tests/golden/qwen3_moe_lora_on_experts/adapter"};
    sweep((scenario){&stored, ""}, ALLOCATION, ALLOCATION);
    training hashed = {SOURCE_FOLDER "/tests/golden/qwen4_ngrams/model", data, latent.output, "steps=1"};
    sweep((scenario){&hashed, "rank=1 targets=key_proj"}, ALLOCATION, READ);
}

// *answers is a hash of the file that it wrote, which is then removed.
static ow_status score_with_fault(const ow_options *options, long nth, call_stack *stacks, uint64_t *answers) {
    faults.calls = 0;
    faults.nth = nth;
    faults.stacks = stacks;
    faults.stack_capacity = MOST_CALLS;
    faults.kind = ALLOCATION;
    const ow_status status = ow_run(options, NULL, &test_error);
    faults.kind = NO_FAULT;
    OW_SCOPED(ow_free_at) char *path = ow_format("%s/answers", tiny.output);
    OW_SCOPED(ow_free_at) char *text = NULL;
    size_t size = 0;
    assert_int_equal(ow_read_whole_file(path, OW_MIB, &text, &size, &(ow_error){""}) == OW_OK, status == OW_OK);
    *answers = ow_hash(0, text, size);
    remove(path);
    return status;
}

static void scoring_gives_the_right_answers_or_none(void **state) {
    (void)state;
    static call_stack stacks[MOST_CALLS];
    test_remove_folder(chat.output);
    assert_ok(training_run(&chat, "rank=1 targets=v_proj"));
    OW_SCOPED(ow_options_free_at) ow_options *options = ow_options_new(OW_EVAL);
    const char *data = test_write("call.jsonl", "{\"messages\": [{\"role\": \"user\", \"content\": \"Hi\"}, {\"role\": "
                                                "\"assistant\", \"tool_calls\": [{\"name\": \"f\"}]}]}\n");
    OW_SCOPED(ow_free_at)
    char *words = ow_format("adapter=%s data=%s output=%s/answers", chat.output, data, chat.output);
    test_set_options(options, words);
    test_set_options(options, "metric=json max-new-tokens=2 device=cpu threads=1 precision=f32");
    uint64_t expected, answers;
    assert_ok(score_with_fault(options, 0, stacks, &expected));
    const long calls = faults.calls;
    assert_in_range(calls, 1, MOST_CALLS);
    for (long nth = 1, candidates = 0; nth <= calls; nth++) {
        if (!all && (!is_new(&stacks[nth - 1], ALLOCATION) || (!heap_is_counted() && candidates++ % SANITIZED_STRIDE)))
            continue;
        const holdings before = held();
        const ow_status status = score_with_fault(options, nth, NULL, &answers);
        if (leak_since(&before) || (status == OW_OK && answers != expected))
            fail_msg("allocation %ld gives other answers, or leaks; the last message: %s", nth, test_error.message);
    }
}

// Gives a hash of the options.
static ow_status import_with_fault(const ow_options *given, long nth, uint64_t *hash) {
    OW_SCOPED(ow_options_free_at) ow_options *options = NULL;
    ow_json_watch_begin();
    faults.calls = 0;
    faults.nth = nth;
    faults.stacks = NULL;
    faults.kind = ALLOCATION;
    const ow_status status = ow_options_complete(given, NULL, &(ow_callbacks){0}, &options, &test_error);
    faults.kind = NO_FAULT;
    ow_json_watch_end();
    json_auto_t *resolved = status == OW_OK ? ow_resolved_options(options, NULL) : NULL;
    *hash = resolved ? ow_hash_json(resolved) : 0;
    return status;
}

static void sweep_import(const char *path, const char *words) {
    OW_SCOPED(ow_options_free_at) ow_options *given = ow_options_new(OW_TRAIN);
    assert_ok(ow_options_set(given, "config", path, &test_error));
    test_set_options(given, words);
    uint64_t expected, hash;
    assert_ok(import_with_fault(given, 0, &expected));
    const long calls = faults.calls, stride = all || heap_is_counted() ? 1 : SANITIZED_STRIDE;
    assert_true(calls > 100);
    for (long nth = 1; nth <= calls; nth += stride) {
        const holdings before = held();
        const ow_status status = import_with_fault(given, nth, &hash);
        if (leak_since(&before) || (status == OW_OK && hash != expected))
            fail_msg("allocation %ld gives other options, or leaks; the last message: %s", nth, test_error.message);
    }
}

static void an_imported_config_loses_no_option(void **state) {
#define SEEDS SOURCE_FOLDER "/tests/fuzz/inputs/options/seed-"
    (void)state;
    sweep_import(SEEDS "axolotl", "output=out reward=exact skip-unsupported");
    sweep_import(SEEDS "onetrainer", "output=out");
    sweep_import(SEEDS "musubi", "model=m output=out skip-unsupported");
}

// ---- Other troubles of the machine ----

static void short_reads_and_writes_change_nothing(void **state) {
    (void)state;
    assert_ok(training_run(&tiny, "method=full overwrite"));
    const uint64_t expected = test_weights_hash(tiny.output);
    faults.short_transfers = true;
    const ow_status first = training_run(&tiny, "method=full offload=duplex overwrite steps=1");
    const ow_status second = training_run(&tiny, "method=full offload=duplex resume");
    faults.short_transfers = false;
    assert_true(first == OW_OK && second == OW_OK && tiny.first_update == 2);
    assert_int_equal(test_weights_hash(tiny.output), expected);
}

static ow_status run_on_disk_of(training *t, uint64_t free_bytes, const char *words) {
    test_remove_folder(t->output);
    faults.free_bytes = free_bytes;
    const ow_status status = training_run(t, words);
    faults.free_bytes = 0;
    return status;
}

static void a_small_disk_is_noticed_at_the_start(void **state) {
    (void)state;
    training t = {tiny.model, tiny.data, tiny.output, "method=full steps=3"};
    const char *checkpoints = test_path("out/checkpoints");
    assert_ok(run_on_disk_of(&t, 0, ""));
    const uint64_t size = ow_path_size(test_path("out/checkpoints/update-00000003.ckpt"));
    assert_ok(run_on_disk_of(&t, 5 * size / 2, "save-every=1"));
    assert_contains(t.said, "only the newest is kept");
    assert_string_equal(test_listing(checkpoints), "update-00000003.ckpt ");
    assert_refused(run_on_disk_of(&t, size, "save-every=1"), "free enough for two");
    assert_false(ow_path_exists(t.output));
    assert_ok(run_on_disk_of(&t, size, ""));
    assert_contains(t.said, "this run cannot be resumed");
    assert_string_equal(test_listing(checkpoints), "");
    // The result takes about a quarter of a checkpoint's file.
    assert_ok(run_on_disk_of(&t, 3 * size, "eval-split=1"));
    assert_contains(t.said, "so the best weights, which may take");
    assert_false(ow_path_exists(test_path("out/best")));
    assert_refused(run_on_disk_of(&t, 3 * size, "eval-split=1 patience=1"), "which --patience waits for");
    assert_ok(run_on_disk_of(&t, 7 * size / 2, "eval-split=1 keep-every=1"));
    assert_contains(t.said, "the snapshots may take");
    assert_true(ow_path_exists(test_path("out/best")));
}

static void fail_the_second_write_after_11(int64_t update) {
    faults.calls = 0;
    faults.nth = 2;
    faults.stacks = NULL;
    faults.kind = update == 12 ? WRITE : NO_FAULT;
}

static void a_failed_checkpoint_leaves_the_two_before_it(void **state) {
    (void)state;
    training t = {tiny.model, tiny.data, tiny.output, "steps=13 save-every=1", fail_the_second_write_after_11};
    const ow_status status = run_on_disk_of(&t, 0, "");
    faults.kind = NO_FAULT;
    assert_failed(status, "update-00000012.ckpt: No space left");
    assert_contains(t.said, "the checkpoint of update 11 is whole");
    assert_string_equal(test_listing(test_path("out/checkpoints")), "update-00000010.ckpt update-00000011.ckpt ");
    t.after_update = NULL;
    assert_ok(training_run(&t, "resume"));
    assert_int_equal(t.first_update, 12);
}

static void a_failed_allocation_before_a_run_does_not_fail_it(void **state) {
    (void)state;
    faults.calls = 0;
    faults.nth = 1;
    faults.stacks = NULL;
    faults.kind = ALLOCATION;
    const ow_options *none = ow_options_new(OW_EVAL);
    faults.kind = NO_FAULT;
    assert_null(none);
    assert_ok(run_on_disk_of(&tiny, 0, ""));
}

// *found is a hash of all that it says of its images.
static ow_status open_images_with_fault(const ow_image_set_options *options, long nth, uint64_t *found) {
    ow_image_set *set;
    faults.calls = 0;
    faults.nth = nth;
    faults.stacks = NULL;
    faults.kind = ALLOCATION;
    const ow_status status = ow_image_set_open(options, &(ow_callbacks){0}, &set, &test_error);
    faults.kind = NO_FAULT;
    *found = 0;
    for (int32_t i = 0; status == OW_OK && i < ow_image_set_count(set); i++) {
        const ow_image_entry *image = ow_image_set_at(set, i);
        *found = ow_mix(ow_hash_text(ow_hash_text(*found, image->key), image->caption), (uint64_t)image->repeats);
        for (int32_t k = 0; k < image->control_count; k++)
            *found = ow_hash_text(*found, ow_image_set_at(set, image->first_control + k)->path);
    }
    ow_image_set_close(set);
    return status;
}

static void a_folder_gives_the_right_images_or_none(void **state) {
    (void)state;
    test_copy_folder(SOURCE_FOLDER "/tests/diffusion/edit/targets", test_path("pairs/3_a"));
    test_copy_folder(SOURCE_FOLDER "/tests/diffusion/edit/controls", test_path("pairs/before"));
    const char *data = test_path("pairs"), *controls = test_path("pairs/before");
    const ow_image_set_options options = {
        {&data, 1}, .controls = {&controls, 1}, .elsewhere = {&controls, 1}, .resolutions = {16}, .side = 8};
    uint64_t expected, found;
    assert_ok(open_images_with_fault(&options, 0, &expected));
    const holdings before = held();
    for (long nth = faults.calls; nth > 0; nth--) {
        if (open_images_with_fault(&options, nth, &found) == OW_OK)
            assert_int_equal(found, expected);
        assert_int_equal(faults.blocks, before.blocks);
    }
}

// ---- A long run ----

enum { SETTLED = 200, LONG_RUN = 2000 };

static struct {
    holdings held;
    long heap_bytes;
    uint64_t resident_bytes;
} settled, at_end;

static void take_stock(int64_t update) {
    if (update != SETTLED && update != LONG_RUN)
        return;
    at_end.held = held();
    at_end.heap_bytes = faults.heap_bytes;
    at_end.resident_bytes = ow_resident_bytes();
    if (update == SETTLED)
        settled = at_end;
}

static void a_long_run_does_not_grow(void **state) {
    (void)state;
    training t = {tiny.model, tiny.data, tiny.output, "rank=1 targets=v_proj dropout=0.1 offload=simplex", take_stock};
    assert_ok(run_on_disk_of(&t, 0, "steps=2000 batch-size=1 save-every=20 eval-split=1 eval-every=20"));
    assert_int_equal(t.last_update, LONG_RUN);
    assert_memory_equal(&at_end.held, &settled.held, sizeof settled.held);
    assert_true(at_end.heap_bytes <= settled.heap_bytes + (long)OW_KIB);
    assert_true(!heap_is_counted() || at_end.resident_bytes <= settled.resident_bytes + 256 * OW_KIB);
}

static int write_inputs(void **state) {
    (void)state;
    static const int lengths[] = {9, 4, 8};
    const char *choice = getenv("ONEWAY_FAULTS");
    all = choice && strcmp(choice, "all") == 0;
    void *frame;
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0); // clearing huge pages would take most of the time
    backtrace(&frame, 1);                  // its first call allocates
    tiny = (training){tiny_model_write("tiny", &(tiny_model){8, 8, 1, VOCABULARY}),
                      tiny_records_write("records.jsonl", VOCABULARY, lengths, OW_COUNT(lengths)), test_path("out"),
                      "steps=2 save-every=1 lr=0.01 schedule=constant"};
    chat =
        (training){SOURCE_FOLDER "/examples/tiny-model",
                   test_write("chat.jsonl", "{\"prompt\": \"Hi\", \"completion\": \"Ho\"}\n"), tiny.output, "steps=1"};
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_long_run_does_not_grow),
        cmocka_unit_test(short_reads_and_writes_change_nothing),
        cmocka_unit_test(an_imported_config_loses_no_option),
        cmocka_unit_test(a_folder_gives_the_right_images_or_none),
        cmocka_unit_test(a_small_disk_is_noticed_at_the_start),
        cmocka_unit_test(a_failed_checkpoint_leaves_the_two_before_it),
        cmocka_unit_test(a_failed_allocation_before_a_run_does_not_fail_it),
        cmocka_unit_test(every_fault_is_survived),
        cmocka_unit_test(a_fault_while_overwriting_leaves_one_run_or_the_other),
        cmocka_unit_test(every_fault_in_reading_conversations_is_survived),
        cmocka_unit_test(every_fault_with_images_is_survived),
        cmocka_unit_test(every_fault_with_experts_is_survived),
        cmocka_unit_test(scoring_gives_the_right_answers_or_none),
    };
    return cmocka_run_group_tests(tests, write_inputs, NULL);
}
#endif
