// Files and forms of record, as inspect shows them.
#include "inspecting.h"

#include "base/numbers.h"
#include "data/prompt.h"

#define CHATML                                                                                     \
    "{{ bos_token }}{% for m in messages %}<{{ m.role }}>{{ m.content | trim }}</s>\n{% endfor %}" \
    "{% if add_generation_prompt %}<assistant>{% endif %}"
#define U(content) "{\"role\": \"user\", \"content\": \"" content "\"}"
#define A(content) "{\"role\": \"assistant\", \"content\": \"" content "\"}"
#define CHAT(messages) "{\"messages\": [" messages "]}"

static ow_status inspect_bytes(const char *data, size_t size, bool json) {
    return inspect_path(test_write_bytes("data.jsonl", data, size), json);
}

static ow_status inspect(const char *data) {
    return inspect_bytes(data, strlen(data), false);
}

static const char *shown(const char *data) {
    return shown_file("data.jsonl", data);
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

static void reasoning_that_a_later_turn_would_drop_gets_its_own_record(void **state) {
    (void)state;
    use_template(
        "{% for m in messages %}<{{ m.role }}>{% set parts = m.content.split('</think>') %}"
        "{% if loop.last and m.role == 'assistant' %}<think>{{ parts[0] if parts[1] else '' }}</think>{% endif %}"
        "{{ parts[-1] }}</s>{% endfor %}{% if add_generation_prompt %}<assistant><think>{% endif %}");
    assert_contains(shown(CHAT(U("a") "," A("old</think>6") "," U("b") "," A("new</think>7"))),
                    "<assistant>6</s><user>b</s><assistant><think>⟦new</think>7</s>⟧\n\n2 records");
    assert_contains(heard.output.data, "<user>a</s><assistant><think>⟦old</think>6</s>⟧\n");
    assert_contains(heard.messages.data, "1 record split into one for each answer");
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

static void only_text_is_split_by_default(void **state) {
    (void)state;
    char line[5100];
    options.is_models_limit = options.raw = true;
    options.max_length = 131072;
    snprintf(line, sizeof line, "{\"text\": \"%05000d\"}", 0);
    assert_contains(shown(line), "2 records, 5002 tokens");
    assert_contains(heard.messages.data, "1 record of text over 4096 tokens split");
    assert_null(strstr(heard.messages.data, "kept whole"));
    snprintf(line, sizeof line, "{\"prompt\": \"a\", \"completion\": \"%05000d\"}", 0);
    assert_contains(shown(line), "0</s>⟧\n\n1 record, 5003 tokens, 5001 trained");
    assert_contains(heard.messages.data, "1 record over 4096 tokens kept whole");
    options.max_length = 4500;
    assert_contains(shown(line), "1 record, 4500 tokens");
    assert_contains(heard.messages.data, "1 record over the model's limit of 4500 cut");
    snprintf(line, sizeof line, "{\"prompt\": \"%05000d\", \"completion\": \"a\"}", 0);
    assert_refused(inspect(line), "the model takes no more");

    ow_dataset *pairs;
    options.use = OW_PAIRS;
    options.max_length = 131072;
    snprintf(line, sizeof line, "{\"chosen\": \"0a\", \"rejected\": \"%05000d\"}", 0);
    assert_ok(open_path(test_write("pairs.jsonl", line), &pairs));
    assert_int_equal(ow_dataset_longest(pairs), 5002);
    assert_int_equal(ow_dataset_size_of(pairs, 0).length, 5006);
    ow_dataset_close(pairs);
}

static void files_as_people_save_them(void **state) {
    (void)state;
    assert_contains(shown("\xef\xbb\xbf{\"text\": \"a\"}\r\n\r\n{\"text\": \"b\"}"), "data.jsonl:3: 3 tokens");
    assert_contains(shown("[{\"text\": \"\\\"}]\"},\n{\"text\": \"b\"}]\n"), "data.jsonl:2: 3 tokens");
    static const char wide[] = "\xff\xfe{\0\"\0t\0e\0x\0t\0\"\0:\0\"\0z\0\"\0}";
    assert_refused(inspect_bytes(wide, sizeof wide, false), "--encoding");
    options.encoding = "UTF-16";
    assert_ok(inspect_bytes(wide, sizeof wide, false));
    assert_contains(heard.output.data, "⟦z</s>⟧");
    options.encoding = NULL;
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

static void the_cap_limits_a_template_whatever_the_threads(void **state) {
    (void)state;
    use_template("{% set n = namespace(s='x') %}{% for i in range(messages[0].content | int if messages[0].content | "
                 "length == 2 else 0) %}{% set n.s = n.s + n.s %}{% endfor %}" CHATML);
    options.memory = 100 << 20; // three threads may take 4 MiB each, and one alone 34
    assert_contains(shown(CHAT(U("22") "," A("b"))), "⟦b</s>⟧");
    assert_refused(inspect(CHAT(U("25") "," A("b"))), "of memory; raise --memory");
    use_template("{{ 'x' * 2000000 }}" CHATML); // a trial conversation must not pass for refused by the template
    assert_refused(inspect(CHAT(U("a") "," A("b"))), "of text; raise --memory");
    ow_text source = {0};
    for (int i = 0; i < 150000; i++)
        ow_text_add(&source, "{{a}}");
    use_template(source.data);
    ow_text_free(&source);
    assert_refused(inspect(CHAT(U("a") "," A("b"))), "more than 4");
}

static void roles_are_tidied_or_reported(void **state) {
    (void)state;
    use_template(CHATML);
    assert_contains(
        shown(CHAT("{\"role\": \"Human\", \"content\": \"a\"}, {\"role\": \"Assistant \", \"content\": \"b\"}")),
        "<user>a</s>\n<assistant>⟦b</s>⟧");
    assert_true(!heard.messages.data || !strstr(heard.messages.data, "unknown role"));
    assert_refused(inspect(CHAT(U("a") ", {\"role\": \"asistant\", \"content\": \"b\"}," U("c") "," A("d"))),
                   "\"asistant\" answers the user");
    assert_ok(inspect("\n" CHAT(U("a") ", {\"role\": \"document\", \"content\": \"b\"}," A("d"))));
    assert_contains(heard.messages.data, "1 record with an unknown role");
    assert_contains(heard.messages.data, "data.jsonl:2");
}

static void dropped_calls_are_refused_whatever_their_names(void **state) {
    (void)state;
    const char *record = "{\"tools\": [{\"name\": \"weather\"}], \"messages\": [" U(
        "weather?") ", {\"role\": \"assistant\", \"tool_calls\": [{\"function\": {\"name\": \"weather\"}}]}]}";
#define WITH_CALLS "{% for m in messages %}<{{ m.role }}>{{ m.content }}{{ m.tool_calls }}</s>{% endfor %}"
    const char *const templates[] = {CHATML, "{{ tools }}" CHATML, WITH_CALLS, "{{ tools }}" WITH_CALLS};
    for (size_t i = 0; i < 4; i++) {
        use_template(templates[i]);
        if (i < 2) {
            assert_refused(inspect(record), "drops the tool calls");
            assert_contains(test_error.message, "--chat-template");
            continue;
        }
        assert_ok(inspect(record));
        assert_int_equal(heard.messages.data && strstr(heard.messages.data, "list of tools that"), i == 2);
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
    assert_refused(inspect("{\"prompt\": \"a\", \"completion\": null, \"text\": \"a\"}"),
                   "\"completion\" has no value");
    assert_ok(inspect("{\"prompt\": null, \"completion\": null, \"text\": \"a\"}"));
    ow_dataset *dataset;
    options.path = "-";
    assert_refused(ow_dataset_open(&options, &heard.callbacks, &dataset, &test_error), "/dev/stdin");
}

static void other_names_are_recognised_aloud(void **state) {
    (void)state;
    use_template(CHATML);
    assert_contains(shown("{\"Question\": \"a\", \"answer\": 42, \"id\": 1, \"text\": \"a 42\"}"),
                    "<user>a</s>\n<assistant>⟦42</s>⟧");
    assert_contains(
        heard.messages.data,
        "reading \"Question\" as the prompt, \"answer\" as the completion; columns not read: \"id\", \"text\"");
    assert_contains(shown("{\"instruction\": \"a\", \"context\": \"c\", \"response\": \"b\"}"), "<user>a\n\nc</s>");
    assert_contains(shown("{\"system_prompt\": \"s\", \"input\": \"a\", \"output\": \"b\"}"),
                    "<system>s</s>\n<user>a</s>");
    assert_ok(inspect("{\"prompt\": \" \", \"completion\": \"b\"}"));
    assert_contains(heard.messages.data, "1 record with an empty prompt");
    assert_null(strstr(heard.messages.data, "own markers"));
    assert_refused(inspect("{\"prompt\": \"<user>a</s><assistant>\", \"completion\": \"b\"}"), "give --raw");
    assert_ok(inspect("{\"prompt\": \"What is <assistant> for?\", \"completion\": \"b\"}"));
    assert_contains(heard.messages.data, "1 record with the chat template's own markers");
    options.columns = "completion=context";
    assert_contains(shown("{\"question\": \"a\", \"context\": \"c\", \"answer\": \"b\"}"),
                    "<user>a</s>\n<assistant>⟦c</s>⟧");
}

#define CALLING(call) "{\"messages\": [" U("a") ", {\"role\": \"assistant\", \"content\": null, " call "}]}"
#define WRITING_CALLS(arguments)                                                                            \
    "{{ tools[0].function.name if tools }}{% for m in messages %}<{{ m.role }}>{{ m.content }}{% for c in " \
    "m.tool_calls %}"                                                                                       \
    "{{ c.function.name }}{{ " arguments " }}{% endfor %}</s>{% endfor %}"

static void tool_calls_in_every_form(void **state) {
    (void)state;
    const char *const forms[] = {
        CALLING("\"tool_calls\": [{\"function\": {\"name\": \"f\", \"arguments\": {\"x\": 0.1}}}]"),
        CALLING("\"tool_calls\": [{\"function\": {\"name\": \"f\", \"arguments\": \"{\\\"x\\\":0.1}\"}}]"),
        CALLING("\"tool_calls\": [{\"id\": \"1\", \"name\": \"f\", \"arguments\": {\"x\": 0.1}}]"),
        CALLING("\"tool_calls\": \"[{\\\"name\\\": \\\"f\\\", \\\"arguments\\\": {\\\"x\\\": 0.1}}]\""),
        CALLING("\"function_call\": {\"name\": \"f\", \"arguments\": \"{\\\"x\\\": 0.1}\"}"),
        CHAT(U("a") ", {\"from\": \"function_call\", \"value\": \"{\\\"name\\\": \\\"f\\\", \\\"arguments\\\": "
                    "{\\\"x\\\": 0.1}}\"}"),
    };
    const char *const templates[] = {WRITING_CALLS("'' + c.function.arguments"),
                                     WRITING_CALLS("c.function.arguments | tojson")};
    for (size_t template = 0; template <OW_COUNT(templates); template ++) {
        use_template(templates[template]);
        for (size_t i = 0; i < OW_COUNT(forms); i++)
            assert_contains(shown(forms[i]), "<assistant>⟦f{\"x\": 0.1}</s>⟧");
    }
    assert_contains(
        shown("{\"functions\": [{\"name\": \"g\"}], \"messages\": [" U(
            "a") ", {\"role\": \"assistant\", \"function_call\": "
                 "{\"name\": \"g\", \"arguments\": \"\"}}, {\"role\": \"function\", \"content\": {\"y\": [1]}}]}"),
        "\ng<user>a</s><assistant>⟦g{}</s>⟧<tool>{\"y\": [1]}</s>");
}

#define THINKING                                                                                                      \
    "{% for m in messages %}<{{ m.role }}>{% if m.role == 'assistant' %}<think>\n</think>{% endif %}{{ m.content "    \
    "}}</s>{% endfor %}"                                                                                              \
    "{% if add_generation_prompt %}<assistant>{% if enable_thinking is false %}<think>\n</think>{% endif %}{% endif " \
    "%}"

static void the_run_says_whether_empty_thinking_is_trained(void **state) {
    (void)state;
    use_template("{% if thinking %}deep{% endif %}" THINKING);
    assert_contains(shown("{\"prompt\": \"a\", \"completion\": \"b\", \"enable_thinking\": true}"), "deep<user>");
    assert_contains(
        shown("{\"prompt\": \"a\", \"completion\": \"b\", \"chat_template_kwargs\": {\"enable_thinking\": true}}"),
        "deep<user>");
    use_template(THINKING);
    assert_contains(shown(CHAT(U("a") "," A("b"))), "<assistant>⟦<think>\n</think>b</s>⟧");
    assert_contains(heard.messages.data, "empty think block that is trained");
    assert_contains(
        shown("{\"prompt\": \"a\", \"completion\": \"b\", \"chat_template_kwargs\": {\"enable_thinking\": false}}"),
        "</think>⟦b</s>⟧");
    json_t *arguments = json_pack("{s:b, s:b}", "enable_thinking", 0, "enable_thinkng", 0);
    options.template_arguments = arguments;
    assert_contains(shown(CHAT(U("a") "," A("b"))), "</think>⟦b</s>⟧");
    assert_contains(heard.messages.data, "part of the prompt, and not trained");
    assert_contains(heard.messages.data, "enable_thinkng seems to have no effect");
    assert_null(strstr(heard.messages.data, "enable_thinking seems"));
    json_decref(arguments);
}

static void a_prompt_is_the_start_of_its_record(void **state) {
    (void)state;
    use_template("{{ strftime_now('%Y') }}" THINKING);
    options.system = "be brief";
    options.now = 1000000000;
    assert_contains(shown("{\"system\": \"own\", \"prompt\": \"a\", \"completion\": \"b\"}"),
                    "\n2001<system>own</s><user>");
    assert_contains(heard.messages.data, "--system has no effect");
    assert_contains(shown(CHAT(U("a") "," A("b"))), "\n2001<system>be brief</s><user>");

    ow_dataset *dataset;
    ow_tokenizer *tokenizer;
    ow_tokens asked = {0};
    int32_t ids[300], labels[300];
    json_t *messages = json_loads("[" U("a") "]", 0, NULL);
    const ow_chat_options chat = {options.model_folder, options.chat_template, options.system, NULL, options.now};
    assert_ok(open_path(options.path, &dataset));
    assert_ok(ow_tokenizer_load(options.model_folder, &tokenizer, &test_error));
    assert_ok(ow_dataset_read(dataset, 0, ids, labels, &test_error));
    assert_ok(ow_prompt_encode_chat(tokenizer, &chat, false, messages, &asked, &test_error));
    assert_true(labels[asked.count - 1] == OW_NO_TARGET && labels[asked.count] != OW_NO_TARGET);
    assert_memory_equal(asked.ids, ids, asked.count * sizeof *asked.ids);
    assert_refused(ow_prompt_encode_chat(tokenizer, &chat, true, messages, &asked, &test_error), "--system");

    size_t count;
    const ow_marker *markers = ow_dataset_markers(dataset, &count);
    assert_int_equal(count, 2);
    assert_true(markers[0].id == 129 && markers[0].is_target);
    assert_string_equal(markers[1].text, "<think>");
    json_decref(messages);
    ow_tokens_free(&asked);
    ow_tokenizer_free(tokenizer);
    ow_dataset_close(dataset);
}

// Returns the held-out records, a bit for each. Each is on one side, once, and in order.
static uint64_t split_with(uint64_t seed) {
    ow_dataset *sides[2];
    uint64_t found[2] = {0};
    assert_ok(open_path(test_path("data.jsonl"), &sides[0]));
    assert_ok(ow_dataset_split(sides[0], (ow_split_options){9, seed}, &sides[1], &test_error));
    assert_int_equal(ow_dataset_count(sides[1]), 9);
    assert_int_not_equal(ow_dataset_fingerprint(sides[0]), ow_dataset_fingerprint(sides[1]));
    for (int side = 0; side < 2; side++) {
        for (int32_t record = 0, ids[3], labels[3]; record < ow_dataset_count(sides[side]); record++) {
            assert_ok(ow_dataset_read(sides[side], record, ids, labels, &test_error));
            assert_int_equal(ow_dataset_size_of(sides[side], record).length, 2 + ids[0] % 2);
            assert_true(found[side] >> ids[0] == 0);
            found[side] |= (uint64_t)1 << ids[0];
        }
        ow_dataset_close(sides[side]);
    }
    assert_true((found[0] & found[1]) == 0 && (found[0] | found[1]) == ((uint64_t)1 << 50) - 1);
    return found[1];
}

static void a_split_is_seeded_and_disjoint(void **state) {
    (void)state;
    ow_text text = {0};
    for (int i = 0; i < 50; i++)
        ow_text_addf(&text, "{\"input_ids\": [%d, 1%s]}\n", i, i % 2 ? ", 2" : "");
    test_write("data.jsonl", text.data);
    ow_text_free(&text);
    assert_int_equal(split_with(1), split_with(1));
    assert_int_not_equal(split_with(1), split_with(2));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(one_conversation_in_every_form),
        TEST(only_answers_are_targets),
        TEST(reasoning_that_a_later_turn_would_drop_gets_its_own_record),
        TEST(plain_text_has_one_bos_and_one_trained_eos),
        TEST(long_records_are_counted_aloud),
        TEST(only_text_is_split_by_default),
        TEST(files_as_people_save_them),
        TEST(a_large_file_keeps_its_order_and_its_first_error),
        TEST(the_cap_limits_a_record),
        TEST(the_cap_limits_a_template_whatever_the_threads),
        TEST(roles_are_tidied_or_reported),
        TEST(dropped_calls_are_refused_whatever_their_names),
        TEST(masks_choose_the_targets_of_tokens),
        TEST(common_slips_are_named),
        TEST(other_names_are_recognised_aloud),
        TEST(tool_calls_in_every_form),
        TEST(the_run_says_whether_empty_thinking_is_trained),
        TEST(a_prompt_is_the_start_of_its_record),
        TEST(a_split_is_seeded_and_disjoint),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
