// A key that changes a record's meaning is honoured or refused, in every objective. In the records, ` stands for ".
#include "inspecting.h"

#include "base/numbers.h"

#define TEMPLATE                                                                                                     \
    "{{ tools | tojson if tools }}{{ 'quick' if enable_thinking is false }}{% for m in messages %}<{{ m.role[0] }}>" \
    "{{ '(' + m.thinking + ')' if m.thinking }}{{ m.content }}{% for c in m.tool_calls %}{{ c.function.name }}"      \
    "{{ c.function.arguments | tojson }}{% endfor %}</s>{% endfor %}{{ '<a>' if add_generation_prompt }}"
#define SAYS(role, content, more) "{`role`: `" role "`, `content`: " content more "}"
#define U(text) SAYS("user", "`" text "`", "")
#define A(text) SAYS("assistant", "`" text "`", "")
#define CHAT(messages) "{`messages`: [" messages "]}"
#define CALL(name, more) SAYS("tool_call", "{`name`: `" name "`, `arguments`: {}}", more)

// A record, and what inspect shows of it; or after "!", what its refusal says. The last is --columns, or NULL.
typedef const char *const record_case[3];

static ow_status inspect_record(const char *name, const char *record) {
    char text[2048] = {0};
    assert_true(strlen(record) < sizeof text);
    for (size_t i = 0; record[i]; i++)
        text[i] = record[i] == '`' ? '"' : record[i];
    return inspect_path(test_write(name, text), false);
}

static void check(const char *name, const char *record, const char *expected) {
    const ow_status status = inspect_record(name, record);
    const char *got = status == OW_OK ? heard.output.data : test_error.message;
    if (status != (*expected == '!' ? OW_REFUSED : OW_OK) || !strstr(got, expected + (*expected == '!')))
        fail_msg("%s\ngives\n%s\nand not\n%s", record, got, expected);
}

#define CHECK_ALL(cases) check_all(cases, OW_COUNT(cases))

static void check_all(record_case *cases, size_t count) {
    if (!options.chat_template)
        use_template(TEMPLATE);
    for (size_t i = 0; i < count; i++) {
        options.columns = cases[i][2];
        check(cases[i][0][0] == '{' ? "d.jsonl" : "d.csv", cases[i][0], cases[i][1]);
    }
    options.columns = NULL;
}

static void a_prompt_is_the_same_under_any_name_and_objective(void **state) {
    (void)state;
    static const char *const prompts[] = {"prompt", "instruction", "Question", "query", "problem"};
    static const char *const extras[][2] = {
        {"`input`: `i`", "\n<u>q\n\ni</s><a>"},
        {"`context`: `c`, `input`: `i`", "\n<u>q\n\ni\n\nc</s><a>"},
        {"`history`: [[`x`, `y`]], `system`: `s`", "<u>q</s><a>"},
        {"`chat_history`: [" U("x") "," A("y") "], `system_message`: `s`", "<u>q</s><a>"},
        {"`contexts`: [`c`, `d`]", "\n<u>q\n\n[\"c\", \"d\"]</s><a>"},
        {"`text`: `t`", "!--columns context=text"},
        {"`text`: `# q a`", "\n<u>q</s><a>"},
        {"`enable_thinking`: false", "\nquick<u>q</s><a>"},
        {"`images`: [], `video`: `v.mp4`", "!the record has \"video\""},
        {"`choices`: [`x`, `y`]", "!--columns input=choices"},
    };
    static const struct {
        ow_record_use use;
        const char *answer;
    } ends[] = {{OW_EXAMPLES, "`completion`: `a`"},
                {OW_EXAMPLES, "`output`: `a`"},
                {OW_EXAMPLES, "`answer`: `a`"},
                {OW_PAIRS, "`chosen`: `a`, `rejected`: `b`"},
                {OW_PAIRS, "`response`: `a`, `rejected_response`: `b`"},
                {OW_PROMPTS, "`answer`: `a`"}};
    use_template(TEMPLATE);
    ow_text record = {0};
    for (size_t i = 0; i < OW_COUNT(prompts) * OW_COUNT(ends); i++) {
        const size_t end = i % OW_COUNT(ends);
        options.use = ends[end].use;
        for (size_t extra = 0; extra < OW_COUNT(extras); extra++) {
            ow_text_truncate(&record, 0);
            ow_text_addf(&record, "{`%s`: `q`, %s, %s}", prompts[i / OW_COUNT(ends)], extras[extra][0],
                         ends[end].answer);
            check("d.jsonl", record.data, extras[extra][1]);
            if (strstr(record.data, "history"))
                assert_contains(heard.output.data, options.use == OW_EXAMPLES ? "\n<s>s</s><u>x</s><a>⟦y</s>⟧<u>q"
                                                                              : "\n<s>s</s><u>x</s><a>y</s><u>q");
        }
    }
    ow_text_free(&record);
}

static void columns_beside_a_prompt_are_used_once(void **state) {
    (void)state;
    static record_case cases[] = {
        {"{`input`: `q`, `context`: `c`, `output`: `a`}", "\n<u>q\n\nc</s>"},
        {"{`instruction`: `q`, `question`: `r`, `answer`: `a`}", "\n<u>q\n\nr</s>"},
        {"{`instruction`: `q`, `input`: `i`, `output`: `a`, `prompt`: `# q i a`}", "\n<u>q\n\ni</s>"},
        {"{`instruction`: `q`, `input`: `i`, `completion`: `a`, `prompt`: `# q i`}", "\n<u># q i</s>"},
        {"{`instruction`: `q`, `prompt`: `r`, `completion`: `a`}", "!say different things"},
        {"{`prompt`: `q`, `question`: `r`, `completion`: `a`}", "!--columns context=question"},
        {"{`prompt`: `q`, `question`: `r`, `completion`: `a`}", "\n<u>q\n\nr</s>", "context=question"},
        {"{`prompt`: `q r`, `question`: `r`, `completion`: `a`}", "\n<u>q r</s>"},
        {"{`prompt`: `q`, `text`: `t`, `completion`: `a`}", "\n<u>q</s>", "text="},
        {"{`prompt`: `q`, `context`: `c`, `completion`: `a`}", "\n<u>q</s>", "context="},
        {"{`context`: `c`, `messages`: [" U("q c") "," A("a") "]}", "\n<u>q c</s>"},
        {"{`context`: `c`, `messages`: [" U("q") "," A("a") "]}", "!--columns context="},
        {"{`history`: [[`x`, `y`]], `messages`: [" U("q") "," A("a") "]}", "\n<u>x</s><a>⟦y</s>⟧<u>q</s>"},
        {"{`history`: [[`x`, `y`]], `messages`: [" U("x") "," A("y") "," U("q") "," A("a") "]}",
         "\n<u>x</s><a>⟦y</s>⟧<u>q</s>"},
        {"{`messages`: [" U("x") "," A("y") "," U("q") "], `response`: `a`}", "<u>q</s><a>⟦a</s>⟧"},
        {"{`messages`: [" U("x") "," A("y") "," U("q") "], `chosen`: `a`, `rejected`: `b`}", "!--objective dpo"},
        {"{`prompt`: `q`, `chosen`: [" U("q") "," A("a") "], `rejected`: `b`}", "\n<u>q</s><a>⟦a</s>⟧",
         "completion=chosen"},
        {"{`conversation`: [{`human`: `q`, `assistant`: `a`}]}", "\n<u>q</s><a>⟦a</s>⟧"},
        {"{`conversation`: `id7`, `prompt`: `q`, `completion`: `a`}", "\n<u>q</s><a>⟦a</s>⟧"},
        {"prompt,completion\n`[{``role``: ``user``, ``content``: ``q``}]`,a", "\n<u>q</s><a>⟦a</s>⟧"},
    };
    CHECK_ALL(cases);
}

static void any_value_serves_as_an_answer_and_a_path_reaches_it(void **state) {
    (void)state;
    static record_case cases[] = {
        {"{`prompt`: `q`, `answer`: 0.30000000000000004}", "⟦0.30000000000000004</s>⟧"},
        {"{`prompt`: `q`, `answer`: false}", "⟦false</s>⟧"},
        {"{`prompt`: `q`, `answer`: {`role`: `user`, `n`: [0.1, 4.0]}}",
         "⟦{\"role\": \"user\", \"n\": [0.1, 4.0]}</s>⟧"},
        {CHAT(U("q") "," SAYS("assistant", "2.5", "")), "⟦2.5</s>⟧"},
        {"{`prompt`: {`0`: `q`, `1`: `r`}, `answer`: {`0`: `a`, `1`: `b`}}", "!orient=\"records\""},
        {"{`prompt`: `q`, `answer`: [`a`, `b`]}", "!completion=answer.0"},
        {"{`q`: {`x`: `q`}, `a`: {`text`: [`a`, `b`]}}", "<u>q</s><a>⟦b</s>⟧", "prompt=q.x,completion=a.text.-1"},
        {"{`q`: {`x`: `q`}, `a.b`: `a`}", "<u>q</s><a>⟦a</s>⟧", "prompt=q.x,completion=a.b"},
        {"{`q`: {`x`: `q`}}", "<u>{\"x\": \"q\"}</s><a>⟦q</s>⟧", "prompt=q,completion=q.x"},
        {"Title\nq,a\nq,`{``b``: 7}`", "<u>q</s><a>⟦7</s>⟧", "prompt=q,completion=a.b"},
        {"{`prompt`: `q`, `a`: {`b`: 1}}", "!names \"a.c\", which the record does not have", "completion=a.c"},
    };
    CHECK_ALL(cases);
}

#define MARKED(mark) CHAT(U("x") "," SAYS("assistant", "`y`", ", " mark) "," U("q") "," A("a"))
#define SECOND_ONLY "<a>y</s><u>q</s><a>⟦a</s>⟧"
#define PARTS(parts, more) CHAT(U("q") "," SAYS("assistant", "[" parts "]", more))

static void a_turn_that_is_marked_is_not_learnt(void **state) {
    (void)state;
    static record_case cases[] = {
        {MARKED("`loss`: false"), SECOND_ONLY},
        {MARKED("`loss_scale`: 0.0"), SECOND_ONLY},
        {MARKED("`train`: `false`"), SECOND_ONLY},
        {MARKED("`masked`: true"), SECOND_ONLY},
        {MARKED("`loss_weight`: 0.0"), SECOND_ONLY},
        {MARKED("`computeLoss`: false"), "!\"computeLoss\" may mean that it is not to be learnt"},
        {MARKED("`skip_loss`: true"), "!\"skip_loss\" may mean"},
        {MARKED("`label`: false"), "!\"label\" may mean"},
        {MARKED("`label`: 0, `toxic`: false, `do_train`: true"), "<a>⟦y</s>⟧"},
        {MARKED("`loss`: true, `weight`: null"), "<a>⟦y</s>⟧"},
        {MARKED("`loss_scale`: 2"), "!\"loss_scale\" must be 0 or 1"},
        {MARKED("`loss`: true, `weight`: 0"), "!disagrees"},
        {MARKED("`train_detail`: [{`begin_offset`: 0}]"), "!trained whole or not at all"},
        {CHAT(SAYS("user", "`q`", ", `train`: true") "," A("a")), "!--train-on all"},
        {PARTS("{`type`: `text`, `text`: `a`, `train`: false}", ""), "!no record has a target"},
        {PARTS("{`type`: `text`, `text`: `a`, `train`: false}, {`type`: `text`, `text`: `b`}", ""),
         "!only some of its parts"},
        {"{`segments`: [{`label`: false, `text`: `<s>q`}, {`label`: true, `text`: `a`}]}", "\n<s>q⟦a⟧\n"},
        {CHAT(U("x") "," A(" ") "," U("q") "," A("a")), "<a> </s><u>q</s><a>⟦a</s>⟧"},
        {"prompt,completion\nx,\nq,a", "⟦a</s>⟧\n\n1 record"},
        {"{`prompt`: `q`, `completion`: ``, `weight`: 1}", "<a>⟦</s>⟧"},
    };
    CHECK_ALL(cases);
    options.train_on_all = true;
    check("d.jsonl", MARKED("`loss`: false"), "x</s><a>⟧y</s>⟦<u>q</s><a>a</s>⟧");
    check("d.jsonl", "{`prompt`: [" U("x") "," A("y") "," U("q") "], `completion`: `a`}",
          "x</s><a>y</s><u>q</s><a>a</s>⟧");
}

#define GOOD "\n{`prompt`: `q`, `completion`: `a`, `label`: true}"
#define ONLY_GOOD "⟦a</s>⟧\n\n1 record"

static void labels_and_media_are_heeded_in_every_record(void **state) {
    (void)state;
    static record_case cases[] = {
        {"{`prompt`: `q`, `completion`: `b`, `label`: false}" GOOD, ONLY_GOOD},
        {"{`conversations`: [" U("q") "," A("b") "], `kto_tag`: 0}" GOOD, ONLY_GOOD},
        {"{`prompt`: `q`, `completion`: `b`, `weight`: 0}" GOOD, ONLY_GOOD},
        {"{`prompt`: `q`, `completion`: `b`, `loss`: 2.5}" GOOD, "2 records"},
        {"{`prompt`: `q`, `completion`: `b`, `weight`: 0.5}", "!--columns weight="},
        {"prompt,completion,Label\nq,b,FALSE\nq,a,TRUE", ONLY_GOOD},
        {"prompt,completion,label\nq,a,1\nq,b,0", "!d.csv:3: its \"label\" may mark a bad record"},
        {"prompt,completion,label\nq,a,1\nq,b,0", ONLY_GOOD, "label=label"},
        {"prompt,completion,label\nq,a,1\nq,b,0", "2 records", "label="},
        {"prompt,completion,label\nq,a,yes\nq,b,no", "!d.csv:3: its \"label\" may mark a bad record"},
        {"text,label\nq,a", "!--columns prompt=text,completion=label"},
        {"text,label\nq,false", "<u>q</s><a>⟦false</s>⟧", "prompt=text,completion=label"},
        {"text,label\nq,false", "⟦q</s>⟧", "text=text"},
        {"{`text`: `q`, `response`: `a`}", "!\"response\" would not be learnt"},
        {"{`input_ids`: [1, 2], `label`: 1}", "!\"label\" would not be learnt"},
        {"{`text`: `a`}\n{`text`: `b`, `image`: {`path`: `b.png`}}", "!d.jsonl:2: the record has \"image\""},
        {"{`text`: `b`, `image`: `b.png`}", "⟦b</s>⟧", "images="},
        {CHAT(SAYS("user", "`q`", ", `images`: [`a.png`]") "," A("a")), "!it has \"images\""},
        {CHAT(SAYS("user", "[{`type`: `image`, `text`: ``}]", "") "," A("a")), "!of type image"},
    };
    CHECK_ALL(cases);
}

#define ASKING(more) "{`tools`: [{`name`: `f`, `parameters`: {`properties`: {`x`: {}" more "}}}], `messages`: [" U("q")
#define CALLING(arguments) ", {`role`: `assistant`, `tool_calls`: [{`name`: `f`, `arguments`: " arguments "}]}]}"

static void calls_in_a_row_are_one_turn_without_a_tables_nulls(void **state) {
    (void)state;
    static record_case cases[] = {
        {CHAT(U("q") "," A("a") "," CALL("f", "") "," CALL("g", "")), "<a>⟦af{}g{}</s>⟧\n"},
        {CHAT(U("q") "," CALL("f", ", `loss`: false") "," CALL("g", "") "," SAYS("tool", "1", "") "," A("a")),
         "<a>f{}g{}</s><t>1</s><a>⟦a"},
        {CHAT(U("q") "," A("a") "," CALL("f", ", `loss`: false")), "!only one of them is marked"},
        {CHAT(U("q") "," SAYS("assistant", "[{`type`: `tool_use`, `name`: `f`, `input`: {}}]",
                              "") "," SAYS("user", "[{`type`: `tool_result`, `content`: `1`}]", "") "," A("a")),
         "<a>⟦f{}</s>⟧<t>1</s><a>⟦a"},
        {CHAT(U("q") "," SAYS("assistant",
                              "[{`type`: `tool_call`, `value`: `{\\`name\\`: \\`f\\`, \\`arguments\\`: {}}`}]",
                              "") "," SAYS("tool", "[{`type`: `text`, `value`: `1`}]", "") "," A("a")),
         "<a>⟦f{}</s>⟧<t>1</s><a>⟦a"},
        {ASKING(", `y`: null") CALLING("{`x`: 1, `y`: null}"), "{\"x\": {}}}}]<u>q</s><a>⟦f{\"x\": 1}</s>"},
        {ASKING("") CALLING("{`x`: null, `y`: null}"), "⟦f{\"x\": null}</s>"},
        {"{`messages`: [" SAYS("user", "`q`", ", `tool_calls`: null") CALLING("{`x`: 1, `y`: null}"),
         "⟦f{\"x\": 1}</s>"},
    };
    CHECK_ALL(cases);
}

static void reasoning_is_kept_apart_from_the_answer(void **state) {
    (void)state;
    static record_case cases[] = {
        {PARTS("{`type`: `reasoning`, `text`: `r`}, {`type`: `text`, `text`: `a`}", ""), "⟦(r)a</s>⟧"},
        {PARTS("{`type`: `thinking`, `thinking`: [{`type`: `text`, `text`: `r`}]}, `a`", ""), "⟦(r)a</s>⟧"},
        {PARTS("`a`", ", `reasoning_content`: `r`"), "⟦(r)a</s>⟧"},
        {"{`question`: `q`, `reasoning`: `r`, `answer`: `a`}", "⟦(r)a</s>⟧"},
        {PARTS("{`type`: `reasoning`, `text`: `r`}, `a`", ", `thinking`: `r`"), "⟦a</s>⟧", "reasoning="},
    };
    CHECK_ALL(cases);
    use_template("{% for m in messages %}<{{ m.role[0] }}>{{ m.content }}</s>{% endfor %}");
    check("d.jsonl", cases[0][0], "!drops the answer's reasoning");
    options.raw = true;
    check("d.jsonl", cases[3][0], "!reasoning needs a chat template");
}

#define PACKED(more) "{`input_ids`: [97, 98, 99, 100, 101], " more "}"
#define APART "d.jsonl:1: 2 tokens, 1 trained\na⟦b⟧\n"

static void packed_rows_are_split_and_shifted_labels_refused(void **state) {
    (void)state;
    static record_case cases[] = {
        {PACKED("`seq_lengths`: [2, 3]"), APART},
        {PACKED("`seq_lengths`: [2, 3], `completion_mask`: [0, 1, 0, 0, 1]"), "\ncd⟦e⟧\n\n2 records"},
        {PACKED("`position_ids`: [0, 1, 0, 1, 2]"), APART},
        {PACKED("`attention_mask`: [1, 1, 2, 2, 2]"), APART},
        {PACKED("`seq_lengths`: [2, 4]"), "!add up to the 5"},
        {PACKED("`position_ids`: [0, 1, 5, 6, 7]"), "!position_ids[2] must be 2"},
        {PACKED("`cu_seqlens`: [0, 2, 5]"), "!\"cu_seqlens\" must be a list of lengths"},
        {PACKED("`response_mask`: [0, 0, 0, 1, 1]"), "abc⟦de⟧"},
        {PACKED("`loss_mask`: [0, 0, 0, 1, 1]"), "abc⟦de⟧"},
        {PACKED("`labels`: [-100, -100, 100, 101, 129]"), "!already shifted"},
        {PACKED("`labels`: [98, 129, 100, 101, 129], `seq_lengths`: [2, 3]"), "!already shifted"},
        {PACKED("`shift_labels`: [98, 99, 100, 101, -100]"), "!already shifted"},
        {"{`input_ids`: [97, 97, 97], `labels`: [97, 97, 97]}", "a⟦aa⟧"},
    };
    CHECK_ALL(cases);
}

#define PAIR "<u>q</s><a>⟦a</s>⟧\n- rejected:\n<u>q</s><a>⟦b</s>⟧"

static void other_trainers_pairs_and_prompts_are_read(void **state) {
    (void)state;
    static record_case pairs[] = {
        {"{`input`: {`messages`: [" U("q") "], `tools`: []}, `preferred_output`: [" A(
             "a") "], `non_preferred_output`: [" A("b") "]}",
         PAIR},
        {"{`messages`: [" U("q") "," A("a") "], `rejected_response`: `b`}", PAIR},
        {"{`chosen_messages`: [" U("q") "," A("a") "], `rejected_messages`: [" U("q") "," A("b") "]}", PAIR},
        {"{`messages`: [" U("q") "," A("a") "], `rejected_messages`: [" U("q") "," A("b") "]}", PAIR},
        {"{`messages`: [" U("q") "," CALL("f", "") "," SAYS("tool", "1",
                                                            "") "," A("a") "], `rejected_response`: [" A("b") "]}",
         "<a>⟦f{}</s>⟧<t>1</s><a>⟦a</s>⟧\n- rejected:\n<u>q</s><a>⟦b</s>⟧"},
        {"{`prompt`: `q`, `messages`: [" U("x") "," A("y") "," U("q") "], `chosen`: 1, `rejected`: ``}",
         "<a>y</s><u>q</s><a>⟦1</s>⟧"},
        {"{`messages`: [" U("q") "], `rejected_response`: `b`}", "!there is no \"chosen\" answer"},
        {"{`prompt`: `q`, `chosen`: `a`, `rejected`: `b`, `label`: false}", "!may mark a bad record"},
    };
    options.use = OW_PAIRS;
    CHECK_ALL(pairs);
    options.use = OW_PROMPTS;
    ow_dataset *dataset;
    ow_text note = {0};
    check("d.jsonl", "{`prompt`: [" U("q") "], `reward_model`: {`style`: `rule`, `ground_truth`: `56`}}",
          "\n<u>q</s><a>\n");
    assert_ok(open_path(options.path, &dataset));
    assert_ok(ow_dataset_read_note(dataset, 0, &note, &test_error));
    assert_contains(note.data, "{\"answer\": \"56\"");
    ow_dataset_close(dataset);
    ow_text_free(&note);
}

#define TWO_TURNS U("x") "," A("y") "," U("q") "," A("a")

static void an_answer_is_trained_after_the_prompt_that_it_will_get(void **state) {
    (void)state;
    // As Mistral's: only a question that ends the conversation gets the system message.
    use_template("{% for m in messages %}{% if m.role == 'user' %}[I] {{ messages[0].content + ':' if loop.last and "
                 "messages[0].role == 'system' }}{{ m.content }}[/I]{% elif m.role == 'assistant' %} {{ m.content "
                 "}}</s>{% endif %}{% endfor %}");
    check("d.jsonl", CHAT(TWO_TURNS), "\n[I] x[/I] ⟦y</s>⟧[I] q[/I] ⟦a</s>⟧\n\n1 record");
    options.system = "s";
    check("d.jsonl", CHAT(TWO_TURNS), "\n[I] x[/I] y</s>[I] s:q[/I] ⟦a</s>⟧\n\n2 records");
    assert_contains(heard.output.data, "\n[I] s:x[/I] ⟦y</s>⟧\n");
    options.system = NULL;

    // As Gemma 4 31B's: a prompt has an empty thought, and no finished turn has.
    use_template("{% for m in messages %}<{{ m.role[0] }}>\n{{ '<think>' + m.thinking + '</think>' if m.thinking }}{{ "
                 "m.content }}</s>{% endfor %}"
                 "{% if add_generation_prompt %}<a>\n{{ '<think></think>' if not enable_thinking }}{% endif %}");
    check("d.jsonl", CHAT(TWO_TURNS), "<a>\ny</s><u>\nq</s><a>\n<think></think>⟦a</s>⟧\n\n2 records");
    assert_contains(heard.output.data, "x</s><a>\n<think></think>⟦y</s>⟧\n");
    check("d.jsonl", "{`prompt`: `q`, `reasoning`: `r`, `completion`: `a`}", "!enable_thinking=true");
    check("d.jsonl", "{`prompt`: `q`, `reasoning`: `r`, `completion`: `a`, `enable_thinking`: true}",
          "<a>\n⟦<think>r</think>a</s>⟧");
    options.use = OW_PAIRS;
    check("d.jsonl", "{`prompt`: `q`, `chosen`: `a`, `rejected`: `b`}",
          "</think>⟦a</s>⟧\n- rejected:\n<u>\nq</s><a>\n<think></think>⟦b</s>⟧");

    // As DeepSeek-V3.2's: a finished turn has only the end of that thought.
    options.use = OW_EXAMPLES;
#define TURNS_AFTER(thought)                              \
    "{% for m in messages %}<{{ m.role[0] }}>{{ " thought \
    " + '</think>' if m.role == 'assistant' }}{{ m.content }}</s>{% endfor %}{% if add_generation_prompt %}<a>"
#define IF_THINKING "('<think>' + (m.thinking or '') if thinking else '')"
#define REASONS "{`prompt`: `q`, `reasoning`: `r`, `completion`: `a`}"
    use_template(TURNS_AFTER(IF_THINKING) "<think>{{ '</think>' if not thinking }}{% endif %}");
    check("d.jsonl", CHAT(TWO_TURNS), "<a></think>y</s><u>q</s><a><think></think>⟦a</s>⟧\n\n2 records");
    check("d.jsonl", REASONS, "!skip that; give --template-arg thinking=true,");
    use_template(TURNS_AFTER(IF_THINKING) "{{ '<think>' if thinking else '</think>' }}{% endif %}");
    check("d.jsonl", REASONS, "!drops the answer's reasoning; give --template-arg thinking=true,");
    // As V3.1's, which writes no reasoning even then.
    use_template(TURNS_AFTER("''") "<think>{{ '</think>' if not thinking }}{% endif %}");
    check("d.jsonl", REASONS, "!give one that writes it with --chat-template");

    use_template("{% for m in messages[-2:] %}<{{ m.role[0] }}>{{ m.content }}</s>{% endfor %}");
    check("d.jsonl", CHAT(TWO_TURNS), "!the chat template drops message 1");
}

static void documents_reach_the_model_or_are_refused(void **state) {
    (void)state;
#define ASKS "{`prompt`: `the q`, `completion`: `a`, "
    static record_case dropped[] = {
        {ASKS "`documents`: [{`title`: `t`, `text`: `body`}]}", "!--columns context=documents"},
        {ASKS "`document`: `body`}", "!would not see its \"document\""},
        {ASKS "`documents`: [`body`]}", "<u>the q\n\n[\"body\"]</s>", "context=documents"},
        {ASKS "`documents`: [`body`]}", "<u>the q</s>", "documents="},
        {ASKS "`documents`: [{`id`: `7`, `text`: `the q`}]}", "<u>the q</s>"},
        {ASKS "`documents`: []}", "<u>the q</s>"},
        {ASKS "`image_url`: `a.png`}", "!the record has \"image_url\""},
        {ASKS "`image_url`: ``, `audio_path`: null}", "<u>the q</s>"},
    };
    CHECK_ALL(dropped);
    check("d.json", "{`documents`: [{`text`: `wrapped`}]}", "⟦wrapped</s>⟧");
    use_template("{% for d in documents or [] %}[{{ d.text }}]{% endfor %}" TEMPLATE);
    static record_case written[] = {
        {ASKS "`documents`: [{`text`: `body`}, {`text`: `more`}]}", "[body][more]<u>the q</s><a>⟦a</s>⟧"},
        {"prompt,completion,documents\nq,a,`[{``text``: ``body``}]`\n", "[body]<u>q</s>"},
        {ASKS "`documents`: [{`contents`: `under another key`}]}", "!would not see"},
    };
    CHECK_ALL(written);
    options.raw = true;
    check("d.jsonl", written[0][0], "!would not see");
}

static void formats_build_fields_from_columns(void **state) {
    (void)state;
    options.prompt_format = "T: {Subject}\\n{{{input.0}}} \\\\n\\t";
    static record_case prompts[] = {
        {"{`subject`: `{x}`, `input`: [1.5], `context`: `c`, `answer`: `a`}", "<u>T: {x}\n{1.5} \\n\\t</s><a>⟦a</s>⟧"},
        {"{`subject`: null, `input`: [[`é`]], `context`: `c`, `answer`: `a`}", "T: \n{[\"é\"]} \\n\\t\n\nc</s>",
         "context=context"},
        {"Tickets\nsubject;input;b\ns;[2];a\n", "<u>T: s\n{2} \\n\\t</s><a>⟦a</s>⟧", "completion=b"},
        {"{`input`: [1], `answer`: `a`}",
         "!d.jsonl:1: --prompt-format names \"Subject\", which the record does not have"},
        {"{}", "!--prompt-format builds the prompt, and --columns", "prompt=a"},
    };
    CHECK_ALL(prompts);
    options.prompt_format = "{text}";
    options.completion_format = "{{\"class\": {label!json}, \"n\": {n!json}}}";
    check("d.jsonl", "{`text`: `t`, `label`: `b\\`d`, `n`: null}",
          "<u>t</s><a>⟦{\"class\": \"b\\\"d\", \"n\": null}</s>⟧");
    check("d.jsonl", "{`text`: `t`, `label`: 0, `n`: 1}", "⟦{\"class\": 0, \"n\": 1}</s>⟧");
    assert_int_equal(heard.messages.length, 0);

    ow_dataset *dataset;
    ow_text note = {0};
    options.use = OW_PROMPTS;
    options.keeps_columns = true;
    options.completion_format = "={n}";
    assert_ok(open_path(test_write("d.jsonl", "{\"text\": \"t\", \"n\": 1}"), &dataset));
    assert_ok(ow_dataset_read_note(dataset, 0, &note, &test_error));
    assert_string_equal(note.data, "{\"answer\": \"=1\", \"n\": 1, \"prompt\": \"t\", \"text\": \"t\"}");
    ow_text_free(&note);
    ow_dataset_close(dataset);

    static const char *const broken[][2] = {{"{\"a\": {b}}", "!write {{ or }}"},
                                            {"{a} }", "!'}' is no {column}"},
                                            {"{a", "!is no {column}"},
                                            {"{}", "!is no {column}"},
                                            {"{{a}}", "!names no column"}};
    for (size_t i = 0; i < OW_COUNT(broken); i++) {
        options.prompt_format = broken[i][0];
        check("d.jsonl", "{}", broken[i][1]);
    }
}

static void glm_ends_an_answer_with_the_next_header(void **state) {
    (void)state;
    use_template("[gMASK]{% for m in messages %}<|{{ 'observation' if m.role == 'tool' else m.role }}|>{{ m.content }}"
                 "{% for c in m.tool_calls or [] %}<c>{{ c.function.name }}</c>{% endfor %}{% endfor %}"
                 "{% if add_generation_prompt %}<|assistant|>{% endif %}");
    check("d.jsonl", CHAT(U("q") "," A("a")), "q<|assistant|>⟦a⟧\n"); // this model has no such token
    test_write("model/tokenizer_config.json", "{\"additional_special_tokens\": [\"<|user|>\"]}");
    options.vocabulary++;
    check("d.jsonl", CHAT(U("x") "," A("y") "," U("q") "," A("a")), "⟦y<|user|>⟧q<|assistant|>⟦a<|user|>⟧\n");
    check("d.jsonl", CHAT(U("q") "," CALL("f", "") "," SAYS("tool", "`1`", "") "," CALL("g", "")),
          "⟦<c>f</c><|observation|>⟧1<|assistant|>⟦<c>g</c><|observation|>⟧\n");
}

static void chatml_ends_a_turn_with_a_token_that_the_model_has(void **state) {
    (void)state;
    options.chat_template = "chatml";
    check("d.jsonl", CHAT(U("q") "," A("a") "," U("r") "," A("b")),
          "\n<s><|im_start|>user\nq</s>\n<|im_start|>assistant\n⟦a</s>⟧\n<|im_start|>user\nr</"
          "s>\n<|im_start|>assistant\n⟦b</s>⟧\n");
    assert_contains(heard.messages.data, "chatml ends each turn with its </s>");
    test_write("model/tokenizer_config.json",
               "{\"eos_token\": \"</s>\", \"additional_special_tokens\": [\"<|im_end|>\"]}");
    options.vocabulary++;
    check("d.jsonl", CHAT(U("q") "," A("a")),
          "\n<|im_start|>user\nq<|im_end|>\n<|im_start|>assistant\n⟦a<|im_end|>⟧\n");
    options.chat_template = "llama3";
    check("d.jsonl", CHAT(U("q") "," A("a")), "!the only built-in template is chatml");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_prompt_is_the_same_under_any_name_and_objective),
        TEST(columns_beside_a_prompt_are_used_once),
        TEST(any_value_serves_as_an_answer_and_a_path_reaches_it),
        TEST(a_turn_that_is_marked_is_not_learnt),
        TEST(labels_and_media_are_heeded_in_every_record),
        TEST(calls_in_a_row_are_one_turn_without_a_tables_nulls),
        TEST(reasoning_is_kept_apart_from_the_answer),
        TEST(packed_rows_are_split_and_shifted_labels_refused),
        TEST(other_trainers_pairs_and_prompts_are_read),
        TEST(an_answer_is_trained_after_the_prompt_that_it_will_get),
        TEST(documents_reach_the_model_or_are_refused),
        TEST(formats_build_fields_from_columns),
        TEST(glm_ends_an_answer_with_the_next_header),
        TEST(chatml_ends_a_turn_with_a_token_that_the_model_has),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
