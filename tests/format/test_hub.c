// Models by name, against the hub of mock_hub.h.
#include "format/hub.h"

#include "data/reader/inputs.h"
#include "mock_hub.h"
#include "model/gguf.h"
#include "os/file.h"
#include "os/path.h"
#include "os/shared_folder.h"
#include "support/training.h"

#define NEXT_COMMIT "fedcba9876543210fedcba9876543210fedcba98"
#define REPO "hub/models--acme--tiny"

enum { WEIGHT_BYTES = 100000 };

static char weights[WEIGHT_BYTES + 1];
static int home_number; // each test has an HF_HOME of its own
static test_listener listener;
static char *folder;
static uint64_t weights_reported, stop_from; // stop_from: 0 is never

static void on_progress(void *user, const char *task, uint64_t done, uint64_t total) {
    (void)user;
    if (strcmp(task, "downloading model.safetensors") == 0 && total == WEIGHT_BYTES)
        weights_reported = done;
}

static bool should_stop(void *user) {
    (void)user;
    return stop_from > 0 && weights_reported >= stop_from;
}

static const char *in_home(const char *path) {
    return test_path("home%d/%s", home_number, path);
}

static void write_in_home(const char *path, const char *data, size_t bytes) {
    char name[400];
    snprintf(name, sizeof name, "home%d/%s", home_number, path);
    test_write_bytes(name, data, bytes);
}

static const char *weights_blob(const char *suffix) {
    static char path[300];
    snprintf(path, sizeof path, REPO "/blobs/%s%s", mock_find("model.safetensors")->etag, suffix);
    return path;
}

static void set_endpoint(const char *login, int port) {
    char url[96];
    snprintf(url, sizeof url, "http://%s127.0.0.1:%d/", login, port);
    setenv("HF_ENDPOINT", url, 1);
}

static int set_up(void **state) {
    (void)state;
    static const char *const variables[] = {"HF_HUB_CACHE",
                                            "HUGGINGFACE_HUB_CACHE",
                                            "HF_TOKEN",
                                            "HUGGING_FACE_HUB_TOKEN",
                                            "HF_TOKEN_PATH",
                                            "HF_HUB_OFFLINE",
                                            "TRANSFORMERS_OFFLINE",
                                            "HF_HUB_ETAG_TIMEOUT",
                                            "HF_HUB_DOWNLOAD_TIMEOUT",
                                            "HF_HUB_DISABLE_IMPLICIT_TOKEN"};
    for (size_t i = 0; i < OW_COUNT(variables); i++)
        unsetenv(variables[i]);
    setenv("no_proxy", "*", 1);
    setenv("HF_HOME", test_path("home%d", ++home_number), 1);
    set_endpoint("", mock.ports[MOCK_HUB]);
    for (size_t i = 0; i < WEIGHT_BYTES; i++)
        weights[i] = (char)('a' + ow_mix(1, i) % 26);
    hub = (mock_state){.commit = MOCK_COMMIT, .branch = "main"};
    mock_put("config.json", "{\"model_type\": \"llama\"}");
    mock_put("tokenizer.json", "{\"model\": {}}");
    mock_put("additional_chat_templates/tool_use.jinja", "{{ tools }}");
    mock_put("README.md", "not needed");
    mock_put("model.safetensors", weights);
    weights_reported = stop_from = 0;
    test_listen(&listener);
    listener.callbacks.progress = on_progress;
    listener.callbacks.should_stop = should_stop;
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    test_listener_free(&listener);
    ow_free(folder);
    folder = NULL;
    return 0;
}

static ow_status resolve(const char *model, ow_hub_weights with_weights) {
    ow_free(folder);
    ow_text_truncate(&listener.messages, 0);
    hub.requests = 0;
    hub.large_bytes_sent = 0;
    mock_synchronize();
    ow_status status =
        ow_hub_resolve(model, with_weights, ow_gguf_accept_header, &listener.callbacks, &folder, &test_error);
    mock_synchronize();
    return status;
}

static ow_status resolve_tiny(void) {
    return resolve("acme/tiny", true);
}

static void assert_holds(const char *path, const char *expected) {
    char *data;
    size_t size;
    assert_ok(ow_read_whole_file(path, OW_MIB, &data, &size, &test_error));
    assert_true(size == strlen(expected) && memcmp(data, expected, size) == 0);
    ow_free(data);
}

static void assert_fetched(const char *name) {
    char path[600];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    assert_holds(path, mock_find(name)->data);
}

static void remove_weights(void) {
    mock_find("model.safetensors")->name = "gone";
}

static void fills_the_standard_cache(void **state) {
    (void)state;
    assert_ok(resolve_tiny());
    assert_string_equal(folder, in_home(REPO "/snapshots/" MOCK_COMMIT));
    assert_fetched("config.json");
    assert_fetched("tokenizer.json");
    assert_fetched("additional_chat_templates/tool_use.jinja");
    assert_fetched("model.safetensors");
    assert_int_equal(mock_find("README.md")->downloads, 0);
    assert_holds(in_home(REPO "/refs/main"), MOCK_COMMIT);
    assert_holds(in_home(REPO "/.no_exist/" MOCK_COMMIT "/chat_template.jinja"), "");
    char target[300] = "";
    assert_true(readlink(in_home(REPO "/snapshots/" MOCK_COMMIT "/model.safetensors"), target, sizeof target - 1) > 0);
    assert_true(ow_starts_with(target, "../../blobs/"));
    assert_string_equal(ow_path_name(target), mock_find("model.safetensors")->etag);
    assert_contains(listener.messages.data, "the weights of acme/tiny, 97.7 KiB");
    assert_int_equal(weights_reported, WEIGHT_BYTES);

    assert_ok(resolve_tiny());
    assert_int_equal(hub.requests, 2); // one question, redirected once
    assert_string_equal(listener.messages.data, "");
    assert_ok(resolve("acme/tiny@" MOCK_COMMIT, true));
    assert_int_equal(hub.requests, 0);
}

static void fetches_what_converters_and_auto_map_need(void **state) {
    (void)state;
    mock_put("config.json",
             "{\"auto_map\": {\"AutoConfig\": \"configuration_x.X\", \"AutoModel\": \"a/b--theirs.Y\"}}");
    mock_put("tokenizer_config.json", "{\"auto_map\": {\"AutoTokenizer\": [\"tokenization_x.T\", null]}}");
    mock_put("configuration_x.py", "from .shared import Z\nfrom .absent import Q");
    mock_put("shared.py", "from .configuration_x import X");
    mock_put("tokenization_x.py", "FILES = {'vocab_file': 'own.tiktoken'}");
    static const char *const wanted[] = {"own.tiktoken", "tokenizer.model", "vocab.json", "merges.txt"};
    for (size_t i = 0; i < OW_COUNT(wanted); i++)
        mock_put(wanted[i], wanted[i]);
    mock_put("sample_finetune.py", "unwanted");
    assert_ok(resolve_tiny());
    assert_fetched("shared.py");
    for (size_t i = 0; i < OW_COUNT(wanted); i++)
        assert_fetched(wanted[i]);
    assert_int_equal(mock_find("sample_finetune.py")->downloads, 0);
}

static void leaves_the_weights_until_asked(void **state) {
    (void)state;
    assert_ok(resolve("acme/tiny", false));
    assert_fetched("tokenizer.json");
    assert_int_equal(hub.large_bytes_sent, 0);
    setenv("HF_HUB_OFFLINE", "1", 1);
    assert_ok(resolve("acme/tiny", false));
    assert_refused(resolve_tiny(), "has no weights");
    assert_int_equal(hub.requests, 0);
    unsetenv("HF_HUB_OFFLINE");
    assert_ok(resolve_tiny());
    assert_fetched("model.safetensors");
}

static void works_with_a_bare_mirror(void **state) {
    (void)state;
    hub.mirror = true;
    setenv("HF_HUB_CACHE", in_home("elsewhere"), 1);
    assert_ok(resolve_tiny());
    assert_string_equal(folder, in_home("elsewhere/models--acme--tiny/snapshots/" MOCK_COMMIT));
    assert_fetched("model.safetensors");
    mock_put("chat_template.jinja", "late"); // a mirror's 404 is not remembered
    assert_ok(resolve_tiny());
    assert_fetched("chat_template.jinja");
}

static void follows_revisions(void **state) {
    (void)state;
    assert_ok(resolve_tiny());
    hub.commit = NEXT_COMMIT;
    mock_put("config.json", "{\"changed\": true}");
    assert_ok(resolve_tiny());
    assert_string_equal(ow_path_name(folder), NEXT_COMMIT);
    assert_fetched("config.json");
    assert_fetched("model.safetensors");
    assert_int_equal(hub.large_bytes_sent, 0);
    hub.branch = "refs%2Fpr%2F3";
    assert_ok(resolve("acme/tiny@refs/pr/3", true));
    assert_holds(in_home(REPO "/refs/refs/pr/3"), NEXT_COMMIT);
    assert_refused(resolve("acme/tiny@v9", true), "no branch, tag or commit 'v9'");
}

static void fetches_each_shard_once(void **state) {
    (void)state;
    remove_weights();
    mock_put("model.safetensors.index.json",
             "{\"weight_map\": {\"a\": \"1.safetensors\", \"b\": \"2.safetensors\", \"c\": \"1.safetensors\"}}");
    mock_put("1.safetensors", "first");
    assert_refused(resolve_tiny(), "lacks 2.safetensors");
    assert_int_equal(hub.large_bytes_sent, 0);
    hub.commit = NEXT_COMMIT;
    mock_put("2.safetensors", "second");
    assert_ok(resolve_tiny());
    assert_fetched("1.safetensors");
    assert_fetched("2.safetensors");
    assert_contains(listener.messages.data, "the weights of acme/tiny, 11 B");
    assert_int_equal(unlink(in_home(REPO "/snapshots/" NEXT_COMMIT "/2.safetensors")), 0);
    setenv("HF_HUB_OFFLINE", "true", 1);
    assert_refused(resolve_tiny(), "has no 2.safetensors");
}

static void goes_on_after_broken_connections(void **state) {
    (void)state;
    hub.cut_after = 9000; // more breaks than there are retries
    assert_ok(resolve_tiny());
    assert_fetched("model.safetensors");
    assert_int_equal(hub.large_bytes_sent, WEIGHT_BYTES);
}

static void resumes_an_interrupted_download(void **state) {
    (void)state;
    hub.cut_after = stop_from = 30000;
    assert_int_equal(resolve_tiny(), OW_INTERRUPTED);
    assert_false(ow_path_exists(in_home(weights_blob(""))));
    assert_false(ow_path_exists(in_home(REPO "/refs/main")));
    uint64_t kept = weights_reported;
    hub.cut_after = stop_from = 0;
    hub.misplaces_ranges = true;
    assert_failed(resolve_tiny(), "wrong part");
    hub.misplaces_ranges = false;
    assert_ok(resolve_tiny());
    assert_fetched("model.safetensors");
    assert_int_equal(hub.large_bytes_sent, WEIGHT_BYTES - kept);
}

static void starts_again_where_ranges_are_ignored(void **state) {
    (void)state;
    write_in_home(weights_blob(".incomplete"), weights, 777);
    hub.ignores_ranges = true;
    assert_ok(resolve_tiny());
    assert_fetched("model.safetensors");
    assert_int_equal(hub.large_bytes_sent, WEIGHT_BYTES);
}

static void replaces_a_damaged_partial_file(void **state) {
    (void)state;
    write_in_home(weights_blob(".incomplete"), "junk", 4);
    assert_ok(resolve_tiny());
    assert_fetched("model.safetensors");
    assert_contains(listener.messages.data, "damaged; starting again");
}

static void keeps_nothing_that_fails_its_checks(void **state) {
    (void)state;
    weights[5000] ^= 1;
    assert_failed(resolve_tiny(), "SHA-256");
    assert_false(ow_path_exists(in_home(weights_blob(""))));
    assert_false(ow_path_exists(in_home(weights_blob(".incomplete"))));
    mock_find("model.safetensors")->stated_size = 10;
    assert_failed(resolve_tiny(), "stated size");
    assert_false(ow_path_exists(in_home(weights_blob(""))));
}

static void checks_the_disk_first(void **state) {
    (void)state;
    mock_find("model.safetensors")->stated_size = UINT64_C(900) << 40;
    assert_refused(resolve_tiny(), "needs 900 TiB more");
    assert_int_equal(hub.large_bytes_sent, 0);
}

static void retries_a_busy_hub(void **state) {
    (void)state;
    hub.failure_code = 503;
    hub.failures = 100;
    assert_refused(resolve_tiny(), "cannot reach");
    assert_int_equal(hub.requests, 6);
    hub.failure_code = 429;
    hub.failures = 3;
    assert_ok(resolve_tiny());
    assert_contains(listener.messages.data, "HTTP 429, too many requests; trying again in 0");
    hub.failures = 100;
    assert_ok(resolve_tiny());
    assert_int_equal(hub.requests, 1);
    assert_contains(listener.messages.data, "using the cached copy");
}

static void gives_up_on_a_silent_hub(void **state) {
    (void)state;
    hub.silent = true;
    setenv("HF_HUB_ETAG_TIMEOUT", "1", 1);
    assert_refused(resolve_tiny(), "no answer for 1.0 s");
    setenv("HF_HUB_ETAG_TIMEOUT", "soon", 1);
    assert_refused(resolve_tiny(), "HF_HUB_ETAG_TIMEOUT");
}

static void uses_the_cache_when_out_of_reach(void **state) {
    (void)state;
    int closed_port, closed = mock_bind(&closed_port);
    set_endpoint("me:secret@", closed_port);
    assert_refused(resolve_tiny(), "cannot reach http://127.0.0.1:");
    assert_null(strstr(test_error.message, "secret"));
    assert_false(ow_path_exists(in_home("")));
    write_in_home(REPO "/refs/main", MOCK_COMMIT, 40);
    write_in_home(REPO "/snapshots/" MOCK_COMMIT "/config.json", "{}", 2);
    write_in_home(REPO "/snapshots/" MOCK_COMMIT "/model.safetensors", weights, WEIGHT_BYTES);
    assert_ok(resolve_tiny());
    assert_fetched("model.safetensors");
    assert_contains(listener.messages.data, "warning: cannot reach");
    assert_contains(listener.messages.data, "commit 0123456");
    close(closed);
}

static void gives_the_token_to_the_hub_alone(void **state) {
    (void)state;
    hub.required_token = "hf_right\r";
    assert_refused(resolve_tiny(), "is gated");
    assert_contains(test_error.message, "set HF_TOKEN");
    write_in_home("token", "hf_right\n", 9);
    setenv("HF_TOKEN", "hf_wrong", 1);
    assert_refused(resolve_tiny(), "check that your token");
    setenv("HF_TOKEN", "hf_right\r\nX-Extra: 1", 1);
    assert_refused(resolve_tiny(), "a token and nothing else");
    assert_null(strstr(test_error.message, "hf_right"));
    unsetenv("HF_TOKEN");
    assert_ok(resolve_tiny());
    assert_int_equal(hub.large_bytes_sent, WEIGHT_BYTES);
    assert_true(hub.tokens_seen[MOCK_HUB] > 0);
    assert_int_equal(hub.tokens_seen[MOCK_STORAGE], 0);
}

static void names_an_expired_login(void **state) {
    (void)state;
    hub.expired_token = "hf_oauth_old";
    hub.required_token = "hf_right";
    write_in_home("token", hub.expired_token, strlen(hub.expired_token));
    assert_refused(resolve_tiny(), "your login has expired");
    assert_contains(test_error.message, "hf auth login");
    assert_null(strstr(test_error.message, hub.expired_token));
    hub.required_token = NULL;
    assert_ok(resolve_tiny());
    assert_fetched("model.safetensors");
    assert_contains(listener.messages.data, "warning: your login has expired");
}

static void explains_what_is_not_a_model(void **state) {
    (void)state;
    assert_refused(resolve("acme/tinny", true), "found no model acme/tinny");
    remove_weights();
    mock_put("pytorch_model.bin", "pickled");
    assert_refused(resolve_tiny(), "only as a pickle");
    assert_int_equal(mock_find("pytorch_model.bin")->downloads, 0);
    hub.commit = NEXT_COMMIT;
    mock_find("pytorch_model.bin")->name = "gone";
    assert_refused(resolve_tiny(), "has no weights");
    mock_find("config.json")->name = "gone";
    assert_refused(resolve_tiny(), "has no config.json");
}

static void lets_no_name_leave_the_cache(void **state) {
    (void)state;
    hub.commit = "../../../../../../outside-of-the-cache-1";
    assert_refused(resolve_tiny(), "valid commit");
    hub.commit = MOCK_COMMIT;
    snprintf(mock_find("config.json")->etag, 64, "../../../outside");
    assert_refused(resolve_tiny(), "valid commit, ETag");
    assert_false(ow_path_exists(in_home("")));
    mock_put("config.json", "{}");
    remove_weights();
    mock_put("model.safetensors.index.json", "{\"weight_map\": {\"a\": \"../up.safetensors\"}}");
    assert_refused(resolve_tiny(), "../up.safetensors");
    assert_refused(resolve("acme/tiny@../../x", true), "not the name of a branch");
    write_in_home(REPO "/refs/main", "../snapshots/" MOCK_COMMIT, 53);
    setenv("HF_HUB_OFFLINE", "1", 1);
    assert_refused(resolve("acme/tiny", false), "cannot reach");
}

static void limits_redirects(void **state) {
    (void)state;
    assert_ok(resolve_tiny());
    hub.redirect = "/again";
    assert_ok(resolve_tiny());
    assert_contains(listener.messages.data, "more than 10 times");
    char local[400];
    snprintf(local, sizeof local, "file://%s", test_write("local.json", "{}"));
    hub.redirect = local;
    assert_ok(resolve_tiny());
    assert_contains(listener.messages.data, "not https");
}

static ow_lock *other_process;

static void finish_as_other_process(void *user, ow_level level, const char *line) {
    (void)user, (void)level;
    if (!strstr(line, "waiting for another process"))
        return;
    write_in_home(weights_blob(""), weights, WEIGHT_BYTES);
    ow_lock_release(other_process);
    other_process = NULL;
}

static void waits_for_another_process(void **state) {
    (void)state;
    char name[300];
    snprintf(name, sizeof name, "hub/.locks/models--acme--tiny/%s.lock", mock_find("model.safetensors")->etag);
    write_in_home(name, "", 0);
    assert_ok(ow_lock_try(in_home(name), &other_process, &test_error));
    listener.callbacks.message = finish_as_other_process;
    assert_ok(resolve_tiny());
    assert_null(other_process);
    assert_fetched("model.safetensors");
    assert_int_equal(hub.large_bytes_sent, 0);
}

// A lock cannot be taken on a folder.
static void downloads_where_there_are_no_locks(void **state) {
    (void)state;
    char name[300];
    snprintf(name, sizeof name, "hub/.locks/models--acme--tiny/%s.lock", mock_find("model.safetensors")->etag);
    assert_ok(ow_folder_make(in_home(name), &test_error));
    hub.cut_after = stop_from = 30000;
    assert_int_equal(resolve_tiny(), OW_INTERRUPTED);
    const uint64_t kept = weights_reported;
    hub.cut_after = stop_from = 0;
    assert_ok(resolve_tiny());
    assert_fetched("model.safetensors");
    assert_int_equal(hub.large_bytes_sent, WEIGHT_BYTES - kept);
    assert_null(strstr(test_listing(in_home(REPO "/blobs")), "incomplete"));
}

static void tells_paths_from_names(void **state) {
    (void)state;
    const char *file = test_write("models/llama/config.json", "{}");
    assert_ok(resolve(test_path("models/llama"), true));
    assert_string_equal(folder, test_path("models/llama"));
    assert_ok(resolve(file, true)); // for the reader of GGUF to judge
    assert_string_equal(folder, file);
    assert_int_equal(chdir(test_path(".")), 0);
    static const char *const paths[] = {"./lama", "../lama", "/no/such", "~/lama", "lama", "a/b/c", "a/b/", "a--b/c"};
    for (size_t i = 0; i < OW_COUNT(paths); i++) {
        assert_refused(resolve(paths[i], true), "no such folder");
        assert_int_equal(hub.requests, 0);
    }
    assert_refused(resolve("models/lama", true), "no such folder in models/");
    assert_int_equal(chdir(SOURCE_FOLDER), 0);
}

static void resolves_gguf_files(void **state) {
    (void)state;
    hub.file_count = 0;
    mock_put("tiny-Q4_K_M.gguf", "four");
    mock_put("tiny-BF16.gguf", "brain");
    mock_put("mmproj-F16.gguf", "eyes");
    mock_put("F16/tiny-F16-00001-of-00002.gguf", "first");
    mock_put("F16/tiny-F16-00002-of-00002.gguf", "second");
    mock_put("../../../tiny-Q2_K.gguf", "outside");
    const char *all = ": F16/tiny-F16-00001-of-00002.gguf, tiny-BF16.gguf, tiny-Q4_K_M.gguf";
    assert_refused(resolve_tiny(), all);
    mock_put("config.json", "{}");
    assert_refused(resolve("acme/tiny", false), all);
    assert_refused(resolve("acme/tiny:Q2_K", true), all);

    assert_ok(resolve("acme/tiny:q4_k_m@main", false));
    assert_string_equal(folder, in_home(REPO "/snapshots/" MOCK_COMMIT "/tiny-Q4_K_M.gguf"));
    assert_holds(folder, "four");
    assert_ok(resolve("acme/tiny:F16", true));
    assert_holds(folder, "first");
    const char *second = in_home(REPO "/snapshots/" MOCK_COMMIT "/F16/tiny-F16-00002-of-00002.gguf");
    assert_holds(second, "second");
    assert_int_equal(mock_find("tiny-BF16.gguf")->downloads + mock_find("mmproj-F16.gguf")->downloads, 0);

    setenv("HF_HUB_OFFLINE", "1", 1);
    assert_ok(resolve("acme/tiny/F16/tiny-F16-00002-of-00002.gguf", true));
    assert_holds(folder, "first");
    assert_int_equal(hub.requests, 0);
    assert_ok(ow_path_remove(second, &test_error));
    assert_refused(resolve("acme/tiny:F16", true), "no whole copy");
}

static void picks_the_file_that_llama_cpp_picks(void **state) {
    (void)state;
    static const char *const files[] = {"MTP/mtp-tiny-Q8_0.gguf", "tiny-Q8_0.gguf",    "tiny-UD-Q8_0.gguf",
                                        "imatrix-Q5_0.gguf",      "tiny.Q5_0.v2.gguf", "Q6_K/tiny-Q6_K_L.gguf",
                                        "tiny-Q6_K-fix.gguf",     "tiny-BF16.gguf"};
    static const char *const picks[][2] = {{"Q8_0", "tiny-Q8_0.gguf"},    {"ud-q8_0", "tiny-UD-Q8_0.gguf"},
                                           {"Q5_0", "tiny.Q5_0.v2.gguf"}, {"Q6_K", "tiny-Q6_K-fix.gguf"},
                                           {"F16", "tiny-BF16.gguf"},     {"imatrix-Q5_0.gguf", "imatrix-Q5_0.gguf"}};
    hub.file_count = 0;
    for (size_t i = 0; i < OW_COUNT(files); i++)
        mock_put(files[i], files[i]);
    for (size_t i = 0; i < OW_COUNT(picks); i++) {
        char name[64];
        snprintf(name, sizeof name, "acme/tiny:%s", picks[i][0]);
        assert_ok(resolve(name, true));
        assert_holds(folder, picks[i][1]);
    }
}

// A file of 4 MiB, half of which is its header, with one tensor of ggml's type number `type`.
static char *put_gguf(const char *name, const char *architecture, char type) {
    static const char filler[1000];
    ow_gguf_writer writer = {.error = &test_error};
    assert_ok(ow_file_create(test_path("draft.gguf"), false, &writer.file, &test_error));
    ow_gguf_put(&writer, "general.architecture", json_string(architecture));
    ow_gguf_put_list(&writer, "general.tags", OW_GGUF_TEXT, 2100);
    for (int i = 0; i < 2100; i++)
        ow_gguf_put_text(&writer, filler, sizeof filler);
    ow_stored_tensor tensor = {"last", .dimensions = 1, .shape = {1 << 19}, .bytes = 2 * OW_MIB, .dtype = OW_F32};
    assert_ok(ow_gguf_finish(&writer, &tensor, 1));
    ow_file_close(writer.file);
    char *data;
    size_t size, at = (size_t)tensor.offset;
    assert_ok(ow_read_whole_file(test_path("draft.gguf"), 8 * OW_MIB, &data, &size, &test_error));
    while (memcmp(data + at, "last", 4) != 0)
        at--;
    data[at + strlen("last") + sizeof(uint32_t) + sizeof(uint64_t)] = type;
    mock_put_bytes(name, data, size);
    return data;
}

static void refuses_a_gguf_file_before_its_download(void **state) {
    (void)state;
    enum { F32 = 0, IQ3_XXS = 18 };
    hub.file_count = 0;
    mock_put("tiny-UD-IQ2_M.gguf", "small");
    char *data[] = {put_gguf("tiny-Q2_K_XL.gguf", "llama", IQ3_XXS), put_gguf("tiny-Q4_0.gguf", "rwkv7", F32),
                    put_gguf("tiny-F32.gguf", "llama", F32)};
    assert_refused(resolve("acme/tiny:IQ2_M", true), "IQ1 to IQ3 are not supported");
    assert_int_equal(mock_find("tiny-UD-IQ2_M.gguf")->downloads, 0);
    assert_refused(resolve("acme/tiny:Q2_K_XL", true), "has the type IQ3_XXS");
    hub.ignores_ranges = true;
    assert_refused(resolve("acme/tiny:Q4_0", true), "\"rwkv7\" is not supported");
    assert_false(ow_path_exists(in_home(REPO "/blobs")));
    hub.ignores_ranges = false;
    assert_ok(resolve("acme/tiny:F32", true));
    assert_int_equal(ow_path_size(folder), mock_find("tiny-F32.gguf")->size);
    for (size_t i = 0; i < OW_COUNT(data); i++)
        ow_free(data[i]);
}

static void refuses_a_model_before_its_download(void **state) {
    (void)state;
    mock_find("model.safetensors")->stated_size = UINT64_C(50000000001);
    assert_refused(resolve_tiny(), "too large for plain HTTP");
    assert_contains(test_error.message, "`hf download acme/tiny model.safetensors`");
    mock_put("model.safetensors", weights);

    training run = {"acme/tiny", SOURCE_FOLDER "/tests/golden/records.jsonl", test_path("refused"), ""};
    json_t *config = json_load_file(SOURCE_FOLDER "/tests/golden/gpt_oss/model/config.json", 0, NULL);
    char *plain = json_dumps(config, 0);
    json_object_set_new(config, "quantization_config",
                        json_pack("{ss ss}", "quant_method", "bitsandbytes", "bnb_4bit_quant_type", "nf4"));
    char *quantized = json_dumps(config, 0);
    hub.commit = NEXT_COMMIT;
    mock_put("config.json", quantized);
    mock_synchronize();
    assert_refused(training_run(&run, ""), "Unsloth's gpt-oss");

    setenv("HF_HOME", test_path("home%d", ++home_number), 1);
    mock_put("config.json", plain);
    mock_put("adapter_config.json", "{}");
    mock_synchronize();
    assert_refused(training_run(&run, ""), "both a model and an adapter");
    setenv("HF_HOME", test_path("home%d", ++home_number), 1);
    mock_find("config.json")->name = "gone";
    assert_refused(resolve_tiny(), "holds an adapter, not a model");
    assert_int_equal(mock_find("model.safetensors")->downloads, 0);
    free(plain);
    free(quantized);
    json_decref(config);
}

static void downloads_no_weights_of_other_formats(void **state) {
    (void)state;
    const char *const others[] = {"original/consolidated.00.pth",
                                  "original/model.safetensors",
                                  "pytorch_model.bin",
                                  "consolidated.safetensors",
                                  "metal/model.bin",
                                  "tiny-F16.gguf"};
    for (size_t i = 0; i < OW_COUNT(others); i++)
        mock_put(others[i], "unwanted");
    assert_ok(resolve_tiny());
    for (size_t i = 0; i < OW_COUNT(others); i++)
        assert_int_equal(mock_find(others[i])->downloads, 0);
}

static void fetches_a_pipeline_in_stages(void **state) {
    (void)state;
    static const struct {
        const char *name;
        int stage; // that brings it
    } files[] = {{"model_index.json", 0},
                 {"scheduler/scheduler_config.json", 0},
                 {"tokenizer/merges.txt", 0},
                 {"processor/tokenizer.json", 0},
                 {"text_encoder/config.json", 0},
                 {"vae/config.json", 0},
                 {"transformer/config.json", 0},
                 {"text_encoder/model.safetensors", 1},
                 {"vae/diffusion_pytorch_model.safetensors", 1},
                 {"transformer/diffusion_pytorch_model-00001-of-00002.safetensors", 2},
                 {"transformer/diffusion_pytorch_model-00002-of-00002.safetensors", 2},
                 {"transformer/diffusion_pytorch_model.safetensors.index.json", 2},
                 {"vae/diffusion_pytorch_model.fp16.safetensors", 3},
                 {"single-file.safetensors", 3}};
    static const ow_hub_weights stages[] = {OW_NO_WEIGHTS, OW_TEXT_ENCODER_WEIGHTS | OW_VAE_WEIGHTS, OW_ALL_WEIGHTS};
    hub.file_count = 0;
    for (size_t i = 0; i < OW_COUNT(files); i++)
        mock_put(files[i].name, files[i].name);
    mock_put("transformer/config.json", "{\"_class_name\": \"QwenImageTransformer2DModel\", \"num_layers\": 1}");
    mock_synchronize();
    training mistyped = {"acme/tiny", "photos", test_path("mistyped"), "transformer=absent.safetensors"};
    assert_refused(training_run(&mistyped, ""), "absent.safetensors"); // and that has cost no download
    for (int stage = 0; stage < (int)OW_COUNT(stages); stage++) {
        setenv("HF_HUB_OFFLINE", "1", 1);
        if (stage > 0)
            assert_refused(resolve("acme/tiny", stages[stage]), "no whole copy");
        unsetenv("HF_HUB_OFFLINE");
        assert_ok(resolve("acme/tiny", stages[stage]));
        for (size_t i = 0; i < OW_COUNT(files); i++)
            assert_int_equal(mock_find(files[i].name)->downloads, files[i].stage <= stage);
    }
    setenv("HF_HUB_OFFLINE", "1", 1);
    assert_ok(resolve_tiny());
}

#define DATA_SNAPSHOT "hub/datasets--acme--tiny/snapshots/" MOCK_COMMIT

// `expected` is what the chosen files hold, one after the other.
static ow_status fetch_data(const char *name, bool held_out, const char *expected) {
    ow_names files = {0};
    ow_text all = {0};
    mock_synchronize();
    const ow_status status =
        ow_find_inputs(name, held_out, OW_FOLDER_BY_CONTENTS, &listener.callbacks, &files, &test_error);
    mock_synchronize();
    for (size_t i = 0, size; i < files.count; i++) {
        char *data;
        assert_true(ow_starts_with(files.items[i], in_home(DATA_SNAPSHOT)));
        assert_ok(ow_read_whole_file(files.items[i], OW_MIB, &data, &size, &test_error));
        ow_text_add(&all, data);
        ow_free(data);
    }
    assert_string_equal(all.data ? all.data : "", expected);
    ow_text_free(&all);
    ow_names_free(&files);
    return status;
}

static void fetches_one_split_of_a_data_set(void **state) {
    (void)state;
    hub.file_count = 0;
    mock_put("README.md", "about");
    mock_put("main/train-00001-of-00002.parquet", "2");
    mock_put("main/train-00000-of-00002.parquet", "1");
    mock_put("main/test-00000-of-00001.parquet", "t");
    mock_put("main_extra/train.jsonl.gz", "x");
    mock_put("main/../../../../train.jsonl", "outside");
    assert_refused(fetch_data("acme/tiny", false, ""), "several subsets");
    assert_contains(test_error.message, "main/train-00000-of-00002.parquet, main_extra/train.jsonl.gz");
    assert_refused(fetch_data("acme/tiny:other", false, ""), "no file has that");
    assert_refused(fetch_data("acme/huge", false, ""), "found no data set acme/huge");
    assert_ok(fetch_data("acme/tiny@main:main", true, "t"));
    assert_ok(fetch_data("acme/tiny:main/test", false, "t"));

    setenv("HF_HUB_OFFLINE", "1", 1); // the cached test split must not pass for the training one
    assert_refused(fetch_data("acme/tiny:main", false, ""), "no whole copy");
    unsetenv("HF_HUB_OFFLINE");
    assert_ok(fetch_data("acme/tiny:main", false, "12"));
    assert_int_equal(mock_find("main_extra/train.jsonl.gz")->downloads, 0);
    setenv("HF_HUB_OFFLINE", "1", 1);
    assert_ok(fetch_data("acme/tiny:main", false, "12"));
}

static void heeds_a_data_sets_configs(void **state) {
    (void)state;
    hub.file_count = 0;
    mock_put("README.md", "---\nconfigs:\n- config_name: en\n  data_files:\n  - {split: train, path: a.jsonl}\n"
                          "  - {split: test, path: b.jsonl}\n- config_name: fr\n  data_files: c.jsonl\n---\n");
    mock_put("a.jsonl", "a");
    mock_put("b.jsonl", "b");
    mock_put("c.jsonl", "c");
    assert_refused(fetch_data("acme/tiny", false, ""), "choose as in acme/tiny:NAME, from: en, fr");
    assert_refused(fetch_data("acme/tiny:train", false, ""), "several configs");
    assert_refused(fetch_data("acme/tiny:fr", true, ""), "no one validation or test split");
    assert_ok(fetch_data("acme/tiny:en", false, "a"));
    assert_ok(fetch_data("acme/tiny:en", true, "b"));
    assert_ok(fetch_data("acme/tiny:en/test", false, "b"));
    assert_int_equal(mock_find("c.jsonl")->downloads, 0);
    setenv("HF_HUB_OFFLINE", "1", 1);
    assert_ok(fetch_data("acme/tiny:en", false, "a"));
    assert_refused(fetch_data("acme/tiny:fr", false, ""), "no whole copy");
}

#define HUB_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        HUB_TEST(fills_the_standard_cache),
        HUB_TEST(fetches_what_converters_and_auto_map_need),
        HUB_TEST(names_an_expired_login),
        HUB_TEST(downloads_where_there_are_no_locks),
        HUB_TEST(picks_the_file_that_llama_cpp_picks),
        HUB_TEST(refuses_a_gguf_file_before_its_download),
        HUB_TEST(refuses_a_model_before_its_download),
        HUB_TEST(leaves_the_weights_until_asked),
        HUB_TEST(works_with_a_bare_mirror),
        HUB_TEST(follows_revisions),
        HUB_TEST(fetches_each_shard_once),
        HUB_TEST(goes_on_after_broken_connections),
        HUB_TEST(resumes_an_interrupted_download),
        HUB_TEST(starts_again_where_ranges_are_ignored),
        HUB_TEST(replaces_a_damaged_partial_file),
        HUB_TEST(keeps_nothing_that_fails_its_checks),
        HUB_TEST(checks_the_disk_first),
        HUB_TEST(retries_a_busy_hub),
        HUB_TEST(gives_up_on_a_silent_hub),
        HUB_TEST(uses_the_cache_when_out_of_reach),
        HUB_TEST(gives_the_token_to_the_hub_alone),
        HUB_TEST(explains_what_is_not_a_model),
        HUB_TEST(lets_no_name_leave_the_cache),
        HUB_TEST(limits_redirects),
        HUB_TEST(waits_for_another_process),
        HUB_TEST(tells_paths_from_names),
        HUB_TEST(resolves_gguf_files),
        HUB_TEST(fetches_one_split_of_a_data_set),
        HUB_TEST(heeds_a_data_sets_configs),
        HUB_TEST(downloads_no_weights_of_other_formats),
        HUB_TEST(fetches_a_pipeline_in_stages),
    };
    return cmocka_run_group_tests(tests, mock_start, mock_stop);
}
