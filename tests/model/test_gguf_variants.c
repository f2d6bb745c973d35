// GGUF files as Ollama and other converters write them. Each test edits a file that `export` wrote.
#include "running.h"

#include "format/tokenizer.h"
#include "model/gguf.h"

#define RECORDS GOLDEN "/records.jsonl"

// A file on its way to being written again.
static ow_gguf draft;
static json_t *added_tensors; // their names; each is a copy of the first

static json_t *read_list(const ow_gguf_list *list) {
    ow_gguf_cursor cursor = {0};
    json_t *items = json_array();
    ow_gguf_enter(&cursor, &draft, list, &test_error);
    for (uint64_t i = 0; i < list->count; i++)
        json_array_append_new(items, list->type == OW_GGUF_TEXT && ow_gguf_next_text(&cursor)
                                         ? json_string(cursor.text.data)
                                         : json_integer((json_int_t)ow_gguf_next_number(&cursor, list->type)));
    ow_text_free(&cursor.text);
    return items;
}

static void begin(const char *path) {
    assert_ok(ow_gguf_open(path, &draft, &test_error));
    added_tensors = json_array();
    for (const ow_gguf_list *list = draft.lists; list < draft.lists + draft.list_count; list++)
        if (!json_is_array(json_object_get(draft.values, list->key)))
            json_object_set_new(draft.values, list->key, read_list(list));
}

// `json` has ' for ", and a null removes a key.
static void edit(const char *json) {
    json_t *changes = json_loads(replaced(json, "'", "\""), 0, NULL), *value;
    const char *key;
    assert_non_null(changes);
    json_object_foreach(changes, key, value) {
        if (json_is_null(value))
            json_object_del(draft.values, key);
        else
            json_object_set(draft.values, key, value);
    }
    json_decref(changes);
}

static void rename_tensors(const char *old, const char *new) {
    int count = 0;
    for (size_t i = 0; i < draft.weights.tensor_count; i++) {
        count += strstr(draft.weights.tensors[i].name, old) != NULL;
        draft.weights.tensors[i].name = replaced(draft.weights.tensors[i].name, old, new);
    }
    assert_true(count > 0);
}

static void add_tensor(const char *name) {
    json_array_append_new(added_tensors, json_string(name));
}

// Keys that start with `old` get `new` instead.
// They are copied, since a double would round them.
static void put_wide_numbers(ow_gguf_writer *writer, const char *key) {
    const ow_gguf_list *list = ow_gguf_find_list(&draft, key);
    uint64_t *items = ow_arena_alloc(&arena, list->count, sizeof *items);
    assert_ok(ow_file_read(draft.header, list->offset, items, list->count * sizeof *items, &test_error));
    ow_gguf_put_u64_list(writer, key, items, list->count);
}

static const char *finish_renaming(const char *old, const char *new) {
    static int number;
    const char *path = test_path("sha256-%d", ++number), *key;
    const size_t own = draft.weights.tensor_count, count = own + json_array_size(added_tensors);
    ow_stored_tensor *tensors = ow_arena_alloc(&arena, count, sizeof *tensors);
    for (size_t i = 0; i < count; i++) {
        tensors[i] = draft.weights.tensors[i < own ? i : 0];
        tensors[i].name = i < own ? tensors[i].name : json_string_value(json_array_get(added_tensors, i - own));
    }
    ow_gguf_writer writer = {.error = &test_error};
    json_t *value;
    assert_ok(ow_file_create(path, false, &writer.file, &test_error));
    json_object_foreach(draft.values, key, value) {
        if (json_is_array(value) && json_array_size(value) == 0) // of merges
            ow_gguf_put_list(&writer, key, OW_GGUF_TEXT, 0);
        else if (strstr(key, ".ple.") && json_array_size(value) > 2)
            put_wide_numbers(&writer, key);
        else
            ow_gguf_put(&writer, old && ow_starts_with(key, old) ? FORMAT("%s%s", new, key + strlen(old)) : key,
                        json_incref(value));
    }
    assert_ok(ow_gguf_finish(&writer, tensors, count));
    for (size_t i = 0; i < count; i++) {
        const ow_stored_tensor *from = &draft.weights.tensors[i < own ? i : 0];
        void *bytes = ow_arena_alloc(&arena, from->bytes, 1);
        assert_ok(ow_file_read(from->file, from->offset, bytes, from->bytes, &test_error));
        assert_ok(ow_file_write(writer.file, tensors[i].offset, bytes, from->bytes, &test_error));
    }
    ow_file_close(writer.file);
    json_decref(added_tensors);
    ow_gguf_close(&draft);
    return path;
}

static const char *finish(void) {
    return finish_renaming(NULL, NULL);
}

static const char *edited(const char *path, const char *json) {
    begin(path);
    edit(json);
    return finish();
}

static const char *exported(const char *name) {
    const char *path = test_path("%s/model.gguf", name);
    if (!ow_path_exists(path))
        assert_ok(run(OW_EXPORT,
                      (paths){strcmp(name, "tiny") == 0 ? TINY : FORMAT(GOLDEN "/%s/model", name), .output = path},
                      "format=gguf type=f32"));
    return path;
}

static double loss(const char *path) {
    return loss_of((paths){path, .data = RECORDS}, "raw");
}

static ow_status try_model(const char *path) {
    return run(OW_EVAL, (paths){path, .data = RECORDS}, "");
}

// The folder that stands for the file.
static const char *unpacked(const char *path) {
    ow_gguf gguf;
    char *folder;
    assert_ok(ow_gguf_open(path, &gguf, &test_error));
    assert_ok(ow_gguf_accept_header(&gguf, &test_error));
    assert_ok(ow_gguf_unpack(&gguf, test_path("scratch"), &heard.callbacks, &folder, &test_error));
    const char *kept = FORMAT("%s", folder);
    ow_free(folder);
    ow_gguf_close(&gguf);
    return kept;
}

static const char *ids_of(const char *path, const char *text) {
    ow_tokenizer *tokenizer;
    ow_encoder *encoder;
    ow_tokens tokens = {0};
    assert_ok(ow_tokenizer_load(unpacked(path), &tokenizer, &test_error));
    assert_ok(ow_encoder_new(tokenizer, &encoder, &test_error));
    assert_ok(ow_encode(encoder, text, strlen(text), false, &tokens, &test_error));
    const char *listed = "";
    for (size_t i = 0; i < tokens.count; i++)
        listed = FORMAT("%s%s%d", listed, i ? " " : "", tokens.ids[i]);
    ow_tokens_free(&tokens);
    ow_encoder_free(encoder);
    ow_tokenizer_free(tokenizer);
    return listed;
}

// ---- Ollama ----

static void gemma3_1b_has_its_rope_and_no_cap(void **state) {
    (void)state;
    const char *file = edited(exported("gemma3_multimodal"), "{'gemma3.rope.freq_base': 300.0}");
    assert_close(loss(edited(file, "{'gemma3.rope.freq_base': null, 'gemma3.rope.freq_base_swa': null,"
                                   "'gemma3.rope.global.freq_base': 300.0, 'gemma3.rope.local.freq_base': 50.0,"
                                   "'gemma3.final_logit_softcapping': 30.0}")),
                 loss(file));
    assert_true(loss(edited(file, "{'gemma3.final_logit_softcapping': 30.0}")) != loss(file));
}

static void gemma3_4b_gets_what_it_leaves_out(void **state) {
    (void)state;
    const char *file =
        edited(exported("gemma3_multimodal"), "{'gemma3.context_length': 131072, 'gemma3.rope.freq_base': 1e6,"
                                              "'gemma3.rope.freq_base_swa': 1e4, 'gemma3.rope.scaling.factor': 8.0}");
    begin(file);
    edit("{'gemma3.rope.freq_base': null, 'gemma3.rope.freq_base_swa': null, 'gemma3.rope.scaling.factor': null,"
         "'gemma3.rope.scaling.type': null, 'gemma3.attention.layer_norm_rms_epsilon': null,"
         "'gemma3.mm.tokens_per_image': 256, 'gemma3.vision.block_count': 27}");
    add_tensor("v.blk.0.attn_q.weight");
    add_tensor("mm.mm_soft_emb_norm.weight");
    assert_close(loss(finish()), loss(file));
}

#define PIECES                                                                                                       \
    "'tokenizer.ggml.model': 'llama', 'tokenizer.ggml.merges': null, 'tokenizer.chat_template': null,"               \
    "'tokenizer.ggml.bos_token_id': 0, 'tokenizer.ggml.eos_token_id': 1, 'tokenizer.ggml.add_padding_token': false," \
    "'tokenizer.ggml.tokens': ['<bos>', '<eos>', '<start_of_turn>', '<end_of_turn>', '\\u2581', '\\n', 'u', 's', "   \
    "'e', 'r',"                                                                                                      \
    "'m', 'o', 'd', 'l'], 'tokenizer.ggml.token_type': [3, 3, 3, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1]"

static void gemma_gets_no_spaces_and_its_template(void **state) {
    (void)state;
    const char *file = edited(exported("gemma3_multimodal"), "{" PIECES "}");
    assert_string_equal(ids_of(file, "u<start_of_turn>s<end_of_turn>e"), "6 2 7 3 8");
    assert_string_equal(ids_of(edited(exported("llama"), "{" PIECES "}"), "u<start_of_turn>s"), "4 6 2 4 7");
    const char *chat =
        test_write("chat.jsonl", "{\"messages\": [{\"role\": \"system\", \"content\": \"s\"}, {\"role\": "
                                 "\"user\", \"content\": \"u \"}, {\"role\": \"assistant\", \"content\": \"m\"}]}\n");
    assert_ok(run(OW_INSPECT, (paths){file, .data = chat}, "json"));
    assert_contains(replaced(heard.output.data, " ", ""), "[0,2,6,7,8,9,5,7,5,5,6,3,5,2,10,11,12,8,13,5,10,3");
}

static void qwen35_and_gemma4_are_translated(void **state) {
    (void)state;
    begin(exported("qwen3_5"));
    edit("{'qwen35.attention.head_count_kv': [0, 2], 'qwen35.ssm.v_head_reordered': true, 'qwen35.image_token_id': 9,"
         "'qwen35.rope.mrope_interleaved': true, 'qwen35.mrope_sections': [1, 1, 0], 'qwen35.vision.block_count': 2}");
    rename_tensors(".ssm_dt.bias", ".ssm_dt");
    add_tensor("v.patch_embed.weight");
    add_tensor("mtp.fc.weight");
    const char *blob = finish();
    assert_close(loss(blob), loss(exported("qwen3_5")));
    assert_refused(try_model(edited(blob, "{'qwen35.ssm.v_head_reordered': false}")), "from Ollama: its setting");
    assert_refused(try_model(edited(blob, "{" PIECES "}")), "keeps its chat template outside");

    begin(exported("gemma4_moe"));
    rename_tensors(".ffn_down_exps.scale", ".ffn_gate_inp.per_expert_scale");
    add_tensor("a.conv1d.0.weight");
    assert_close(loss(finish()), loss(exported("gemma4_moe")));
}

static void gptoss_is_translated(void **state) {
    (void)state;
    begin(exported("gpt_oss"));
    edit("{'general.architecture': 'gptoss', 'gpt-oss.expert_feed_forward_length': null, 'gpt-oss.rope.scaling.type': "
         "null}");
    rename_tensors(".attn_output.", ".attn_out.");
    rename_tensors(".attn_sinks.weight", ".attn_sinks");
    rename_tensors(".post_attention_norm.", ".ffn_norm.");
    const char *blob = finish_renaming("gpt-oss.", "gptoss.");
    assert_close(loss(blob), loss(exported("gpt_oss")));
    begin(blob);
    rename_tensors(".ffn_gate_exps.", ".ffn_gate_up_exps.");
    assert_refused(try_model(finish()), "Ollama's first gptoss");
}

// Llama 3 takes digits in threes, and the default splitter keeps the space before them.
static void llama3_gets_its_pre_tokenizer(void **state) {
    (void)state;
    const char *file =
        edited(exported("llama"), "{'tokenizer.ggml.model': 'gpt2', 'tokenizer.ggml.pre': null,"
                                  "'tokenizer.ggml.tokens': ['<|eot_id|>', '1', '\\u0120', '\\u01201'],"
                                  "'tokenizer.ggml.token_type': [1, 1, 1, 1], 'tokenizer.ggml.merges': ['\\u0120 1']}");
    assert_string_equal(ids_of(file, " 1<|eot_id|>"), "2 1 0");
}

// ---- Any converter ----

static void what_is_not_read_is_refused(void **state) {
    (void)state;
    static const char *const keys[] = {"'llama.attention.scale': 0.5",
                                       "'llama.logit_scale': 0.25",
                                       "'llama.rope.scaling.yarn_log_multiplier': 0.1",
                                       "'llama.rope.freq_base_swa': 5.0",
                                       "'llama.attention.clamp_kqv': 8.0",
                                       "'llama.not_yet_invented': 1",
                                       "'prism.hadamard.version': 1",
                                       "'tokenizer.ggml.normalizer.lowercase': true"};
    const char *file = exported("llama");
    for (size_t i = 0; i < OW_COUNT(keys); i++)
        assert_refused(try_model(edited(file, FORMAT("{%s}", keys[i]))),
                       FORMAT("%.*s", (int)strcspn(keys[i] + 1, "'"), keys[i] + 1));
    assert_close(
        loss(edited(file,
                    "{'llama.attention.clamp_kqv': 0.0, 'llama.rope.scaling.finetuned': true, 'maker.note': 'x'}")),
        loss(file));
    begin(file);
    add_tensor("blk.0.ffn_down.scale");
    assert_refused(try_model(finish()), "its tensor blk.0.ffn_down.scale");
}

// Replaces two matrices by one that has the rows of both.
static ow_file *stack(const char *first, const char *second, const char *name) {
    ow_stored_tensor *halves[] = {(ow_stored_tensor *)ow_weights_find(&draft.weights, first),
                                  (ow_stored_tensor *)ow_weights_find(&draft.weights, second)};
    ow_stored_tensor both = {name, .dimensions = 2, .shape = {0, halves[0]->shape[1]}};
    assert_ok(ow_file_create(test_path("%s", name), false, &both.file, &test_error));
    for (size_t i = 0; i < OW_COUNT(halves); i++) {
        void *bytes = ow_arena_alloc(&arena, halves[i]->bytes, 1);
        assert_ok(ow_file_read(halves[i]->file, halves[i]->offset, bytes, halves[i]->bytes, &test_error));
        assert_ok(ow_file_append(both.file, bytes, halves[i]->bytes, &test_error));
        both.shape[0] += halves[i]->shape[0];
        ow_weights_hide(&draft.weights, halves[i]);
    }
    assert_ok(ow_weights_add_tensor(&draft.weights, both, OW_F32, &test_error));
    assert_ok(ow_weights_settle(&draft.weights, &test_error));
    return both.file;
}

static void newer_converters_are_read(void **state) {
    (void)state;
    begin(exported("qwen3_5"));
    ow_file *stacked[] = {stack("blk.0.attn_qkv.weight", "blk.0.attn_gate.weight", "blk.0.attn_qkv_gate.weight"),
                          stack("blk.0.ssm_beta.weight", "blk.0.ssm_alpha.weight", "blk.0.ssm_beta_alpha.weight")};
    edit("{'qwen35.full_attention_interval': null, 'qwen35.attention.recurrent_layers': [true, false, false],"
         "'qwen35.block_count': 3, 'qwen35.nextn_predict_layers': 1}");
    add_tensor("blk.2.nextn.eh_proj.weight");
    assert_close(loss(finish()), loss(exported("qwen3_5")));
    for (size_t i = 0; i < OW_COUNT(stacked); i++)
        ow_file_close(stacked[i]);
}

static int32_t first_token(const char *model, const char *words) {
    assert_ok(run(OW_GENERATE, (paths){model}, FORMAT("json prompt=Hello max-new-tokens=1 %s", words)));
    json_t *result = printed();
    const json_int_t id = json_integer_value(json_array_get(json_object_get(result, "token_ids"), 0));
    json_decref(result);
    return (int32_t)id;
}

static void suppressed_tokens_are_never_drawn(void **state) {
    (void)state;
    const int32_t likeliest = first_token(TINY, "temperature=0");
    const char *file = edited(exported("tiny"), FORMAT("{'tokenizer.ggml.suppress_tokens': [%d, 99999]}", likeliest));
    assert_int_not_equal(first_token(file, "temperature=0"), likeliest);

    const char *folder = copy_of(TINY, "suppressing"), *all_but_one = "0";
    for (int id = 1; id < 1024; id++)
        all_but_one = id == 7 ? all_but_one : FORMAT("%s, %d", all_but_one, id);
    put_text(folder, "generation_config.json", FORMAT("{\"eos_token_id\": 0, \"suppress_tokens\": [%s]}", all_but_one));
    assert_int_equal(first_token(folder, "temperature=5 top-p=0.99"), 7);
    const char *prompts = test_write("prompts.jsonl", "{\"prompt\": \"Hello\", \"answer\": \"x\"}\n");
    (void)run(OW_TRAIN, (paths){folder, NULL, prompts, test_path("grpo")}, // equal completions teach nothing
              "objective=grpo reward=exact steps=1 group-size=2 max-new-tokens=3");
    assert_contains(text_of(test_path("grpo"), "completions.jsonl"), "\"%%%\"");
    put_text(folder, "generation_config.json", "{\"suppress_tokens\": 7}");
    assert_refused(run(OW_GENERATE, (paths){folder}, "prompt=Hello"), "must be a list of token ids");
}

static void glm_is_read_with_llama_cpps_defaults(void **state) {
    (void)state;
    const char *path = exported("glm4_moe");
    assert_close(loss(edited(path, "{'glm4moe.expert_gating_func': null, 'glm4moe.expert_weights_norm': null, "
                                   "'glm4moe.expert_group_count': null, 'glm4moe.expert_group_used_count': null}")),
                 loss(path));
    assert_refused(try_model(edited(path, "{'glm4moe.expert_gating_func': 1}")), "has no sigmoid");
}

static void qwen4_is_read_as_llama_cpp_converts_it(void **state) {
    (void)state;
    const char *path = exported("qwen4_ngrams");
    begin(path);
    ow_file *stacked =
        stack("blk.1.hc_ffn_down.weight", "blk.1.hc_ffn_inject.weight", "blk.1.hc_ffn_down_inject.weight");
    edit("{'qwen4exp.ple.image_token_id': 5, 'tokenizer.ggml.eos_token_id': 3}");
    assert_close(loss(finish()), loss(path));
    ow_file_close(stacked);
    assert_refused(try_model(edited(path, "{'qwen4exp.ple.layer_multipliers': null}")), "64-bit numbers");
    assert_refused(try_model(edited(path, "{'qwen4exp.ple.layers': [0, 1]}")), "needs one layer");
    assert_refused(try_model(edited(path, "{'qwen4exp.attention.compress_ratios': [0, 0, 0]}")), "above 0");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gemma3_1b_has_its_rope_and_no_cap),
        cmocka_unit_test(gemma3_4b_gets_what_it_leaves_out),
        cmocka_unit_test(gemma_gets_no_spaces_and_its_template),
        cmocka_unit_test(qwen35_and_gemma4_are_translated),
        cmocka_unit_test(gptoss_is_translated),
        cmocka_unit_test(glm_is_read_with_llama_cpps_defaults),
        cmocka_unit_test(llama3_gets_its_pre_tokenizer),
        cmocka_unit_test(what_is_not_read_is_refused),
        cmocka_unit_test(qwen4_is_read_as_llama_cpp_converts_it),
        cmocka_unit_test(newer_converters_are_read),
        cmocka_unit_test(suppressed_tokens_are_never_drawn),
    };
    return cmocka_run_group_tests(tests, NULL, release_all);
}
