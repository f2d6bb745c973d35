// Files and forms of record, as inspect shows them.
#include "support/test.h"

#include "train/inspect.h"

#include <string.h>

#define CHATML                                                                                     \
    "{{ bos_token }}{% for m in messages %}<{{ m.role }}>{{ m.content | trim }}</s>\n{% endfor %}" \
    "{% if add_generation_prompt %}<assistant>{% endif %}"
#define U(content) "{\"role\": \"user\", \"content\": \"" content "\"}"
#define A(content) "{\"role\": \"assistant\", \"content\": \"" content "\"}"
#define CHAT(messages) "{\"messages\": [" messages "]}"

static test_listener heard;
static ow_dataset_options options;

// A token for each ASCII character, one for " r", and a BOS that the tokenizer adds.
static int set_up(void **state) {
    (void)state;
    ow_text text = {0};
    ow_text_add(&text, "{\"model\": {\"type\": \"BPE\", \"merges\": [[\" \", \"r\"]], \"vocab\": {");
    for (int code = 1; code < 128; code++)
        ow_text_addf(&text, "\"\\u%04x\": %d, ", code, code);
    ow_text_add(&text,
                "\" r\": 0, \"<s>\": 128, \"</s>\": 129}}, \"decoder\": {\"type\": \"Fuse\"}, \"added_tokens\": ["
                "{\"id\": 128, \"content\": \"<s>\", \"special\": true},"
                "{\"id\": 129, \"content\": \"</s>\", \"special\": true}],"
                "\"post_processor\": {\"type\": \"TemplateProcessing\", \"single\": [{\"SpecialToken\": {\"id\": "
                "\"<s>\"}}, {\"Sequence\": {\"id\": \"A\"}}], \"special_tokens\": {\"<s>\": {\"ids\": [128]}}}}");
    test_write("model/tokenizer.json", text.data);
    test_write("model/tokenizer_config.json",
               "{\"bos_token\": \"<s>\", \"eos_token\": \"</s>\", \"pad_token\": \"</s>\"}");
    ow_text_free(&text);
    options = (ow_dataset_options){.model_folder = test_path("model"),
                                   .scratch = test_path("model"),
                                   .max_length = 300,
                                   .vocabulary = 130,
                                   .threads = 3};
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    test_listener_free(&heard);
    return 0;
}

static ow_status inspect_bytes(const char *data, size_t size, bool json) {
    test_listener_free(&heard);
    test_listen(&heard);
    options.path = test_write_bytes("data.jsonl", data, size);
    ow_dataset *dataset;
    OW_TRY(ow_dataset_open(&options, &heard.callbacks, &dataset, &test_error));
    ow_status status = ow_inspect_dataset(dataset, options.model_folder, json, &heard.callbacks, &test_error);
    ow_dataset_close(dataset);
    return status;
}

static ow_status inspect(const char *data) {
    return inspect_bytes(data, strlen(data), false);
}

static const char *shown(const char *data) {
    assert_ok(inspect(data));
    return heard.output.data;
}

static void use_template(const char *source) {
    options.chat_template = test_write("chat.jinja", source);
}

static void one_conversation_in_every_form(void **state) {
    (void)state;
    const char *const forms[] = {
        CHAT(U("a") "," A("b")),
        CHAT(U("a") ", {\"role\": \"assistant\", \"content\": [{\"type\": \"text\", \"text\": \"b\"}]}"),
        "{\"prompt\": [" U("a") "], \"completion\": [" A("b") "]}",
        "{\"prompt\": \"a\", \"completion\": \"b\"}",
        "{\"instruction\": \"a\", \"input\": \"\", \"output\": \"b\"}",
        "{\"conversations\": [{\"from\": \"human\", \"value\": \"a\"}, {\"from\": \"gpt\", \"value\": \"b\"}]}",
    };
    assert_refused(inspect(forms[0]), "--chat-template");
    use_template(CHATML);
    for (size_t i = 0; i < sizeof forms / sizeof *forms; i++)
        assert_contains(shown(forms[i]), "\n<s><user>a</s>\n<assistant>⟦b</s>⟧\n");
    assert_refused(inspect("{\"q\": \"a\", \"r\": \"b\"}"), "\"q\", \"r\"");
    options.columns = "prompt=r,completion=q";
    assert_contains(shown("{\"q\": \"a\", \"r\": \"b\"}"), "<user>b</s>\n<assistant>⟦a</s>⟧");
}

static void only_answers_are_targets(void **state) {
    (void)state;
    use_template(CHATML);
    assert_contains(shown(CHAT(U("<assistant>b</s>") "," A(" b\\n") "," U("c") "," A("c"))),
                    "<user><assistant>b</s></s>\n<assistant>⟦b</s>⟧\n<user>c</s>\n<assistant>⟦c</s>⟧");
    assert_contains(shown("{\"prompt\": [" U("a") "," A("b") "," U("c") "], \"completion\": \"d\"}"),
                    "<assistant>b</s>\n<user>c</s>\n<assistant>⟦d</s>⟧");
    use_template("{% for m in messages %}<{{ m.role }}>{% if m.role == 'user' %}{{ m.content }}{% else %}"
                 "{% generation %}{{ m.content }}{% endgeneration %}{% endif %}</s>{% endfor %}");
    assert_contains(shown(CHAT(U("a") "," A("b"))), "<assistant>⟦b⟧</s>");
}

static void reasoning_is_trained_or_reported(void **state) {
    (void)state;
    use_template(
        "{% for m in messages %}<{{ m.role }}>{% set parts = m.content.split('</think>') %}"
        "{% if loop.last and m.role == 'assistant' %}<think>{{ parts[0] if parts[1] else '' }}</think>{% endif %}"
        "{{ parts[-1] }}</s>{% endfor %}{% if add_generation_prompt %}<assistant><think>{% endif %}");
    assert_contains(shown(CHAT(U("a") "," A("old</think>6") "," U("b") "," A("new</think>7"))),
                    "<assistant>⟦6</s>⟧<user>b</s><assistant><think>⟦new</think>7</s>⟧");
    assert_contains(heard.messages.data, "1 record with reasoning that is dropped");
}

static void plain_text_has_one_bos_and_one_trained_eos(void **state) {
    (void)state;
    assert_contains(shown("{\"text\": \"ping\\u001b\"}"), "\n<s>⟦ping\\u001b</s>⟧\n");
    assert_contains(shown("{\"text\": \"<s>ping</s>\"}"), "\n<s>⟦ping</s>⟧\n");
    options.raw = true;
    assert_contains(shown("{\"prompt\": \"Colour: \", \"completion\": \"red\"}"), "\n<s>Colour:⟦ red</s>⟧\n");
    options.vocabulary = 129;
    assert_refused(inspect("{\"text\": \"a\"}"), "\"</s>\" has id 129");
}

static void long_records_are_counted_aloud(void **state) {
    (void)state;
    options.max_length = 4;
    assert_contains(shown("{\"text\": \"abcdef\"}"), "d⟦ef</s>⟧");
    assert_contains(heard.messages.data, "split");
    assert_refused(inspect("{\"prompt\": \"abcdef\", \"completion\": \"g\"}"), "raise --max-length");
    assert_contains(shown("{\"input_ids\": [1, 2, 3, 4, 5]}\n{\"input_ids\": [1]}"), "1 record, 4 tokens, 3 trained");
    assert_contains(heard.messages.data, "cut to that many");
    assert_contains(heard.messages.data, "data.jsonl:2");
}

static void files_as_people_save_them(void **state) {
    (void)state;
    assert_contains(shown("\xef\xbb\xbf{\"text\": \"a\"}\r\n\r\n{\"text\": \"b\"}"), "data.jsonl:3: 3 tokens");
    assert_contains(shown("[{\"text\": \"\\\"}]\"},\n{\"text\": \"b\"}]\n"), "data.jsonl:2: 3 tokens");
    static const char wide[] = "\xff\xfe{\0\"\0t\0e\0x\0t\0\"\0:\0\"\0z\0\"\0}";
    assert_ok(inspect_bytes(wide, sizeof wide, false));
    assert_contains(heard.output.data, "⟦z</s>⟧");
    assert_refused(inspect("[{\"text\": \"a\"},\n"), "cut short");
    assert_refused(inspect("{\"input_ids\": [4, 5], \"labels\": [4]}"), "data.jsonl:1");
}

static void a_large_file_keeps_its_order_and_its_first_error(void **state) {
    (void)state;
    ow_text text = {0};
    for (int i = 0; i < 40000; i++) // over 1 MiB of tokens
        ow_text_addf(&text, "{\"input_ids\":[%d,%d,%d,7],\"labels\":[-100,-100,%d,7]}\n", i % 100, i / 100 % 100, i % 3,
                     i % 2);
    assert_ok(inspect_bytes(text.data, text.length, true));
    assert_true(strcmp(heard.output.data, text.data) == 0);
    for (int i = 0; i < 5000; i++)
        ow_text_add(&text, "{\"input_ids\": [4, 99999]}\n");
    assert_refused(inspect(text.data), "data.jsonl:40001: input_ids[1]");
    ow_text_free(&text);
}

static void the_cap_limits_a_record(void **state) {
    (void)state;
    ow_text text = {0};
    const int lengths[] = {5, 100000, 7, 300000, 9, 600000};
    for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++)
        ow_text_addf(&text, "{\"input_ids\": [1, %zu], \"other\": \"%*s\"}\n", i, lengths[i], "");
    options.memory = 64 << 20;
    assert_refused(inspect(text.data), "data.jsonl:6: the record is over the limit");
    assert_contains(test_error.message, "--memory");
    options.memory = 100 << 20;
    assert_ok(inspect_bytes(text.data, text.length, true));
    assert_contains(heard.output.data, "[-100,2]}\n{\"input_ids\":[1,3],\"labels\":[-100,3]}\n{\"input_ids\":[1,4]");
    ow_text_free(&text);
}

static void roles_are_tidied_or_reported(void **state) {
    (void)state;
    use_template(CHATML);
    assert_contains(
        shown(CHAT("{\"role\": \"Human\", \"content\": \"a\"}, {\"role\": \"Assistant \", \"content\": \"b\"}")),
        "<user>a</s>\n<assistant>⟦b</s>⟧");
    assert_true(!heard.messages.data || !strstr(heard.messages.data, "unknown role"));
    assert_ok(inspect("\n" CHAT(U("a") ", {\"role\": \"asistant\", \"content\": \"b\"}," U("c") "," A("d"))));
    assert_contains(heard.messages.data, "1 record with an unknown role");
    assert_contains(heard.messages.data, "data.jsonl:2");
}

static void dropped_tools_are_reported_whatever_their_names(void **state) {
    (void)state;
    const char *record = "{\"tools\": [{\"name\": \"weather\"}], \"messages\": [" U(
        "weather?") ", {\"role\": \"assistant\", \"tool_calls\": [{\"function\": {\"name\": \"weather\"}}]}]}";
#define WITH_CALLS "{% for m in messages %}<{{ m.role }}>{{ m.content }}{{ m.tool_calls }}</s>{% endfor %}"
    const char *const templates[] = {CHATML, "{{ tools }}" CHATML, WITH_CALLS, "{{ tools }}" WITH_CALLS};
    for (size_t i = 0; i < 4; i++) {
        use_template(templates[i]);
        assert_ok(inspect(record));
        assert_int_equal(heard.messages.data && strstr(heard.messages.data, "tool calls that are dropped"), i < 3);
    }
}

static void masks_choose_the_targets_of_tokens(void **state) {
    (void)state;
    assert_contains(shown("{\"input_ids\": [97, 98, 99, 100], \"completion_mask\": [0, 0, 1, 1]}"), "ab⟦cd⟧");
    const char *both = "{\"input_ids\": [97, 98, 99, 100], \"completion_mask\": [0, 0, 1, 1], \"assistant_masks\": [0, "
                       "1, true, false]}";
    assert_contains(shown(both), "ab⟦c⟧d");
    assert_refused(inspect("{\"input_ids\": [1, 2], \"assistant_masks\": [1]}"), "each of the 2 input_ids");
    assert_refused(inspect("{\"input_ids\": [1, 2], \"completion_mask\": [1, 2]}"), "completion_mask[1]");
    options.train_on_all = true;
    assert_contains(shown(both), "a⟦bcd⟧");
}

static void common_slips_are_named(void **state) {
    (void)state;
    assert_refused(inspect("{\"text\": NaN}"), "write null");
    assert_refused(inspect("{\"text\": -Infinity}"), "write null");
    assert_refused(inspect("{\"text\": \"\\ud83d\"}"), "lone surrogate");
    assert_refused(inspect("{\"text\": \"a\"}\r{\"text\": \"b\"}\r"), "CR alone");
    assert_ok(inspect("{\"prompt\": \"a\", \"completion\": null, \"text\": \"a\"}\n"
                      "{\"prompt\": null, \"completion\": null, \"text\": \"a\"}"));
    assert_contains(heard.messages.data, "1 record trained whole");
    ow_dataset *dataset;
    options.path = "-";
    assert_refused(ow_dataset_open(&options, &heard.callbacks, &dataset, &test_error), "/dev/stdin");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(one_conversation_in_every_form),
        TEST(only_answers_are_targets),
        TEST(reasoning_is_trained_or_reported),
        TEST(plain_text_has_one_bos_and_one_trained_eos),
        TEST(long_records_are_counted_aloud),
        TEST(files_as_people_save_them),
        TEST(a_large_file_keeps_its_order_and_its_first_error),
        TEST(the_cap_limits_a_record),
        TEST(roles_are_tidied_or_reported),
        TEST(dropped_tools_are_reported_whatever_their_names),
        TEST(masks_choose_the_targets_of_tokens),
        TEST(common_slips_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
