// What every family must do beyond matching transformers, which the goldens check.
#include "base/numbers.h"
#include "generate/decoder.h"
#include "session/ngram_feed.h"
#include "support/forced_run.h"
#include "support/test.h"
#include "support/tiny_model.h"

#include <math.h>

// The widths of 280 have more than one cell of rows.
#define SIZES                                                                                              \
    "\"vocab_size\": 280, \"hidden_size\": 16, \"num_hidden_layers\": 3, \"num_attention_heads\": 2, "     \
    "\"num_key_value_heads\": 1, \"head_dim\": 8, \"intermediate_size\": 20, \"num_experts_per_tok\": 2, " \
    "\"moe_intermediate_size\": 12, \"sliding_window\": 5, "
#define LATENT_SIZES                                                                                                  \
    "\"vocab_size\": 280, \"hidden_size\": 16, \"num_hidden_layers\": 3, \"num_attention_heads\": 2, "                \
    "\"intermediate_size\": 20, \"moe_intermediate_size\": 12, \"n_routed_experts\": 4, \"num_experts_per_tok\": 2, " \
    "\"first_k_dense_replace\": 2, \"kv_lora_rank\": 5, \"qk_nope_head_dim\": 3, \"qk_rope_head_dim\": 2, "           \
    "\"v_head_dim\": 6, "
#define NGRAMS                                                                                                     \
    "\"ple_layer_ids\": [3, 1], \"heads_per_ngram\": 2, \"ngram_vocab_size_base\": 20, \"split_ngram_parts\": 3, " \
    "\"eos_token_id\": [279, 1], \"num_experts\": 3, \"shared_expert_intermediate_size\": 9, "

enum { VOCABULARY = 280, HIDDEN = 16, EXPERT_WIDTH = 12, MANY_EXPERTS = 32 };

static const char *const configs[] = {
    "{\"model_type\": \"gpt2\", \"vocab_size\": 280, \"n_embd\": 16, \"n_head\": 2, \"n_layer\": 3, \"n_inner\": 280, "
    "\"n_positions\": 40}",
    "{" SIZES "\"model_type\": \"gpt_oss\", \"num_local_experts\": 3}",
    "{" SIZES "\"model_type\": \"gemma4_text\", \"global_head_dim\": 16, \"num_kv_shared_layers\": 1, "
    "\"layer_types\": [\"full_attention\", \"sliding_attention\", \"full_attention\"], \"enable_moe_block\": true, "
    "\"num_experts\": 3, \"top_k_experts\": 2, \"hidden_size_per_layer_input\": 4, \"vocab_size_per_layer_input\": "
    "280, "
    "\"final_logit_softcapping\": 2}",
    "{" SIZES "\"model_type\": \"qwen3_5_moe_text\", \"num_experts\": 7, \"shared_expert_intermediate_size\": 9, "
    "\"full_attention_interval\": 2, \"linear_num_key_heads\": 1, \"linear_num_value_heads\": 2, "
    "\"linear_key_head_dim\": 6, \"linear_value_head_dim\": 5}",
    "{" SIZES NGRAMS "\"model_type\": \"qwen4_moe_text\", \"full_attention_interval\": 2, \"linear_num_key_heads\": 1, "
    "\"linear_num_value_heads\": 1, \"linear_key_head_dim\": 4, \"linear_value_head_dim\": 4, \"hc_count\": 2, "
    "\"hc_lowrank\": 3, \"indexer_n_heads\": 16, \"indexer_head_dim\": 8, \"indexer_budget\": 4, "
    "\"indexer_compress_ratio\": 2}",
    "{" LATENT_SIZES "\"model_type\": \"kimi_k2\", \"n_group\": 2, \"topk_group\": 1, \"q_lora_rank\": null}",
};

static const char *models[OW_COUNT(configs)], *records;

static const char *write_config(const char *name, const char *config) {
    ow_text path = {0};
    ow_text_addf(&path, "%s/config.json", name);
    test_write(path.data, config);
    ow_text_free(&path);
    return test_path("%s", name);
}

static ow_file *stage_tensors(const char *path, ow_stored_tensor *tensors, size_t count) {
    ow_file *file;
    json_t *metadata = json_object();
    assert_ok(ow_safetensors_stage(path, tensors, count, metadata, &file, &test_error));
    json_decref(metadata);
    return file;
}

// Random f32 weights for whatever the config calls for. The embedding's row `zeroed` is zeros, unless that is -1.
static const char *write_model(const char *name, const char *config, int32_t zeroed) {
    const char *folder = write_config(name, config);
    ow_model model;
    assert_ok(ow_model_open(folder, &(ow_callbacks){0}, &model, &test_error));
    ow_stored_tensor *tensors = ow_alloc(model.graph.value_count, sizeof *tensors);
    size_t count = 0;
    for (const ow_value *v = model.graph.values; v < model.graph.values + model.graph.value_count; v++)
        if (v->name)
            tensors[count++] = (ow_stored_tensor){v->name,
                                                  "F32",
                                                  v->vector ? 1 : 2,
                                                  {v->vector ? v->cols : v->rows, v->cols},
                                                  .bytes = ow_value_bytes(v)};
    ow_file *file = stage_tensors(test_path("%s/model.safetensors", name), tensors, count);
    for (size_t t = 0; t < count; t++) {
        float *values = ow_alloc(tensors[t].bytes, 1);
        for (size_t i = 0; i < tensors[t].bytes / sizeof(float); i++)
            if (t > 0 || (int64_t)i / tensors[t].shape[1] != zeroed)
                values[i] = (float)(0.6 * (ow_uniform(ow_mix(t, i)) - 0.5) + (tensors[t].dimensions == 1));
        assert_ok(ow_file_write(file, tensors[t].offset, values, tensors[t].bytes, &test_error));
        ow_free(values);
    }
    assert_ok(ow_file_commit(file, &test_error));
    ow_file_close(file);
    ow_free(tensors);
    ow_model_close(&model);
    return folder;
}

static uint64_t train(run *r, const setting *s, const char *words, const ow_choices *choices) {
    run_prepare(r, s, words, records);
    return run_finish(r, choices, OW_OK);
}

static void every_schedule_gives_the_same_bytes(void **state) {
    (void)state;
    static const char *const methods[] = {"rank=2 dropout=0.1 train-embeddings", "method=full",
                                          "method=full max-grad-norm=0"};
    static const ow_choices mixed = {true, 2, 0, 9, 1, 1, 1, 2, 256 * OW_KIB};
    const ow_choices *const schedules[] = {&by_block, &finest_overlapped, &all_spilled, &mixed};
    for (size_t m = 0; m < OW_COUNT(models); m++) {
        for (size_t k = 0; k < OW_COUNT(methods); k++) {
            const setting s = {&models[m], methods[k]};
            const char *packing = (m + k) % 2 ? "pack-tokens=512" : "pack-tokens=16";
            run r;
            const uint64_t expected = train(&r, &s, packing, &resident);
            for (size_t i = k % 2; i < OW_COUNT(schedules); i += k == 0 ? 1 : 2)
                if (train(&r, &s, packing, schedules[i]) != expected)
                    fail_msg("%s with %s %s differs on schedule %zu", models[m], methods[k], packing, i);
            run_set_tile_rows(4);
            run_check_schedules(&s, packing, records, ow_mix(m, k), 3);
            run_set_tile_rows(0);
        }
    }
}

static void only_chosen_experts_are_read(void **state) {
    (void)state;
    const char *model = write_model("many", "{" SIZES "\"model_type\": \"qwen3_moe\", \"num_experts\": 32}", -1);
    const setting s = {&model, "rank=2 steps=1"};
    const uint64_t expert = sizeof(float) * 3 * HIDDEN * EXPERT_WIDTH, passes = 2;
    uint64_t read[2];
    for (size_t i = 0; i < 2; i++) { // one row, which chooses two experts in each block; and many rows
        run r;
        run_prepare(&r, &s, "", i ? records : test_write("one.jsonl", "{\"input_ids\": [5, 5]}\n"));
        run_finish(&r, &by_block, OW_OK);
        read[i] = r.last.bytes_in;
    }
    const uint64_t all_experts = passes * RUN_BLOCKS * MANY_EXPERTS * expert;
    assert_true(read[0] < all_experts / 4);
    assert_true(read[1] > read[0] + all_experts / 4);
}

static double log_probability(const float *logits, int32_t token) {
    double total = 0;
    for (int32_t id = 0; id < VOCABULARY; id++)
        total += exp((double)logits[id]);
    return logits[token] - log(total);
}

// In a training session, so that the two share weights, rings and memory.
static void check_decoding(const char *model, const ow_choices *choices) {
    static const int32_t tokens[] = {7, 200, 3, 3, 279, 41, 8, 120, 9, 64, 2, 17};
    const char *data = test_write("fixed.jsonl", "{\"input_ids\": [7, 200, 3, 3, 279, 41, 8, 120, 9, 64, 2, 17]}\n");
    run r;
    run_prepare(&r, &(setting){&model, "rank=2 dropout=0.5"}, "", data);
    ow_session *session = &r.session;
    ow_decoder decoder = {session};
    assert_ok(ow_decoder_reserve(&decoder, OW_COUNT(tokens), 2, &test_error));
    if (session->ngram_feed) { // it was made for the job as that was planned, without a cache
        ow_ngram_feed_close(session->ngram_feed);
        assert_ok(ow_ngram_feed_open(&session->job, &session->ngram_feed, &(uint64_t){0}, &test_error));
    }
    run_force(&r, *choices);
    assert_ok(ow_session_start(session, &test_error));
    ow_update update;
    assert_ok(ow_stream_get(r.task.data.stream, 0, &update, &test_error));
    assert_ok(ow_engine_forward(session->engine, &(ow_batch){update.packs, 1, .no_dropout = true}, session->outputs,
                                &test_error));
    for (int32_t first_feed = 5; first_feed > 0; first_feed -= 4) {
        ow_decoder_reset(&decoder);
        for (int32_t done = 0, count = first_feed; done + count < (int32_t)OW_COUNT(tokens); count = 1) {
            const float *logits = (const float *)session->engine->homes[session->layout.graph.logits].resident;
            int32_t next;
            assert_ok(ow_decoder_feed(&decoder, tokens + done, count, &(ow_sampler){0}, &next, &test_error));
            done += count;
            assert_within(log_probability(logits, tokens[done]), session->outputs[2L * (done - 1)], 2e-4);
        }
    }
    ow_decoder_free(&decoder);
    run_close(&r);
}

static void decoding_computes_what_training_does(void **state) {
    (void)state;
    for (size_t m = 0; m < OW_COUNT(models); m++) {
        check_decoding(models[m], &resident);
        check_decoding(models[m], &finest_overlapped);
    }
}

static void maths_that_is_not_ours_is_refused_by_name(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"{" SIZES "\"model_type\": \"gemma3_text\", \"use_bidirectional_attention\": true}",
         "use_bidirectional_attention"},
        {"{" SIZES "\"model_type\": \"gemma4_text\", \"per_layer_config\": {\"1\": {\"hidden_size\": 8}}}",
         "per_layer_config"},
        {"{" SIZES "\"model_type\": \"gemma4_text\", \"num_kv_shared_layers\": 1}", "num_kv_shared_layers"},
        {"{" SIZES "\"model_type\": \"gpt_oss\", \"num_local_experts\": 1}", "num_experts_per_tok"},
        {"{" SIZES "\"model_type\": \"qwen3_5_text\", \"layer_types\": [\"mamba\"]}", "layer_types"},
        {"{" SIZES "\"model_type\": \"phi3\", \"rope_scaling\": {\"type\": \"longrope\", \"short_factor\": [1]}}",
         "short_factor"},
        {"{" SIZES "\"model_type\": \"llama\", \"partial_rotary_factor\": 0.5}", "partial_rotary_factor"},
        {"{\"model_type\": \"mistral3\", \"text_config\": {\"model_type\": \"ministral9\"}}", "ministral9"},
        {"{\"model_type\": \"gpt2\", \"add_cross_attention\": true}", "add_cross_attention"},
        {"{" LATENT_SIZES "\"model_type\": \"deepseek_v3\"}", "n_group"},
        {"{\"model_type\": \"deepseek_v3\", \"n_group\": 32, \"topk_group\": 1, \"num_experts_per_tok\": 9}",
         "topk_group"},
        {"{" SIZES "\"model_type\": \"glm4_moe\", \"scoring_func\": \"softmax\"}", "scoring_func"},
        {"{" SIZES "\"model_type\": \"qwen4_text\", \"indexer_budget\": 7}", "indexer_budget"},
        {"{" SIZES "\"model_type\": \"qwen4_text\", \"indexer_head_dim\": 4}", "indexer_head_dim"},
        {"{" SIZES "\"model_type\": \"qwen4_moe_text\", \"num_experts\": 3, \"shared_expert_intermediate_size\": 9, "
         "\"ple_layer_ids\": [1]}",
         "needs an \"eos_token_id\""},
        {"{" SIZES NGRAMS "\"model_type\": \"qwen4_moe_text\", \"ngram_size\": 4}", "divide ple_embed_dim"},
        {"{" SIZES NGRAMS "\"model_type\": \"qwen4_moe_text\", \"ngram_size\": 1}", "divide ple_embed_dim"},
        {"{" SIZES "\"model_type\": \"qwen4_moe_text\", \"num_experts\": 3, \"shared_expert_intermediate_size\": 9, "
         "\"ple_layer_ids\": [4]}",
         "from 1 to 3"},
        {"{" SIZES "\"model_type\": \"qwen2\", \"is_causal\": false}", "is_causal"},
        {"{" SIZES "\"model_type\": \"llama\", \"per_layer_config\": {\"1\": {\"hidden_act\": \"relu\"}}}",
         "per_layer_config"},
        {"{" SIZES "\"model_type\": \"qwen3_5_text\", \"output_gate_type\": \"sigmoid\"}", "output_gate_type"},
        {"{" SIZES "\"model_type\": \"qwen3\", \"rope_parameters\": {\"rope_theta\": 1e6}, "
         "\"rope_scaling\": {\"type\": \"yarn\", \"factor\": 4}}",
         "rope_scaling hides"},
        {"{" SIZES "\"model_type\": \"qwen3\", \"rope_parameters\": {\"full_attention\": {\"rope_theta\": 1e6}}}",
         "the same rope_parameters"},
        {"{" SIZES "\"model_type\": \"gemma3_text\", \"rope_parameters\": {\"rope_theta\": 5}}",
         "for each type of layer"},
    };
    for (size_t i = 0; i < OW_COUNT(cases); i++) {
        ow_model model;
        assert_refused(ow_model_open(write_config("odd", cases[i][0]), &(ow_callbacks){0}, &model, &test_error),
                       cases[i][1]);
        ow_model_close(&model);
    }
}

// Trains for one update into `output`, and expects this status, and `part` in what is said or `absent` from it.
static void check_said(const char *model, const char *data, const char *words, ow_status expected, const char *part,
                       bool absent) {
    test_listener listener;
    test_listen(&listener);
    ow_options *options = ow_options_new(OW_TRAIN);
    assert_ok(ow_options_set(options, "model", model, &test_error));
    assert_ok(ow_options_set(options, "data", data, &test_error));
    assert_ok(ow_options_set(options, "output", test_path("said"), &test_error));
    test_set_options(options, "overwrite steps=1 device=cpu threads=1");
    test_set_options(options, words);
    check_status(ow_run(options, &listener.callbacks, &test_error), expected, expected == OW_OK ? "" : part, __FILE__,
                 __LINE__);
    if (expected == OW_OK && (strstr(listener.messages.data, part) == NULL) != absent)
        fail_msg("'%s' in: %s", part, listener.messages.data);
    ow_options_free(options);
    test_listener_free(&listener);
}

static void a_run_says_what_it_leaves_out(void **state) {
    (void)state;
    check_said(models[1], records, "", OW_OK, "experts, which stay frozen", false);
    check_said(models[1], records, "targets=q_proj,down_proj", OW_REFUSED, "but in experts", false);
    check_said(models[3], records, "", OW_OK, "do not share prefixes, since the model's recurrent", false);
    check_said(write_model("part",
                           "{" SIZES
                           "\"model_type\": \"gemma3_text\", \"quantization_config\": {\"quant_method\": \"gguf\"}}",
                           -1),
               records, "", OW_OK, "keys will lack \"language_model\"", false);
    check_said(models[0], records, "max-length=41", OW_REFUSED, "only 40 positions", false);
    check_said(models[0], records, "targets=lm_head train-embeddings", OW_REFUSED, "lm_head cannot both", false);
}

static void lengths_follow_the_data_within_the_models_limit(void **state) {
    (void)state;
    const char *model = write_model(
        "longrope",
        "{" SIZES
        "\"model_type\": \"phi3\", \"max_position_embeddings\": 131072, \"original_max_position_embeddings\": 20, "
        "\"rope_scaling\": {\"type\": \"longrope\", \"short_factor\": [1, 1, 1, 1], \"long_factor\": [2, 2, 2, 2]}}",
        -1);
    const char *within = tiny_records_write("within.jsonl", VOCABULARY, (int[]){20, 12}, 2),
               *past = tiny_records_write("past.jsonl", VOCABULARY, (int[]){21, 12}, 2);
    check_said(model, within, "", OW_OK, "do not share prefixes", true);
    check_said(model, past, "", OW_OK, "do not share prefixes, since longrope", false);
    check_said(model, past, "max-length=20", OW_OK, "do not share prefixes", true);
    check_said(model, within, "max-length=131073", OW_REFUSED, "past the 131072 positions", false);
}

static void copy_example(const char *name, const char *to) {
    ow_text path = {0};
    char *text;
    size_t size;
    ow_text_addf(&path, SOURCE_FOLDER "/examples/tiny-model/%s", name);
    assert_ok(ow_read_whole_file(path.data, OW_MIB, &text, &size, &test_error));
    assert_ok(ow_write_whole_file(test_path("%s/%s", to, name), text, size, &test_error));
    ow_free(text);
    ow_text_free(&path);
}

static void an_untrained_end_of_turn_is_named(void **state) {
    (void)state;
    enum { END_OF_TURN = 0 };
    const char *chat = test_write("chat.jsonl", "{\"prompt\": \"ping\", \"completion\": \"pong\"}\n");
    for (int trained = 0; trained < 2; trained++) {
        const char *model = write_model(
            "base",
            "{\"model_type\": \"llama\", \"vocab_size\": 1024, \"hidden_size\": 16, \"num_hidden_layers\": 1, "
            "\"num_attention_heads\": 2, \"intermediate_size\": 8, \"tie_word_embeddings\": true}",
            trained ? -1 : END_OF_TURN);
        copy_example("tokenizer.json", "base");
        copy_example("tokenizer_config.json", "base");
        check_said(model, chat, "", trained ? OW_OK : OW_REFUSED, "rows for <|end|> look untrained", trained);
        check_said(model, chat, "targets=all-linear,lm_head", OW_OK, "rows for <|end|> look untrained", trained);
        check_said(model, chat, "train-embeddings", OW_OK, "untrained", true);
    }
}

// Makes the table's first row the same as its second.
static void repeat_row(const char *path, const char *table) {
    ow_weights weights = {0};
    OW_SCOPED(ow_free_at) char *bytes = NULL;
    size_t size;
    assert_ok(ow_weights_add_file(&weights, path, NULL, &test_error));
    assert_ok(ow_read_whole_file(path, OW_MIB, &bytes, &size, &test_error));
    const ow_stored_tensor *tensor = ow_weights_find(&weights, table);
    const size_t row = (size_t)tensor->shape[1] * sizeof(float);
    memcpy(bytes + tensor->offset, bytes + tensor->offset + row, row);
    ow_weights_close(&weights);
    assert_ok(ow_write_whole_file(path, bytes, size, &test_error));
}

static void a_marker_that_the_head_has_learnt_is_known(void **state) {
    (void)state;
    const char *chat = test_write("chat.jsonl", "{\"prompt\": \"ping\", \"completion\": \"pong\"}\n");
    const char *model =
        write_model("untied",
                    "{\"model_type\": \"llama\", \"vocab_size\": 1024, \"hidden_size\": 16, \"num_hidden_layers\": 1, "
                    "\"num_attention_heads\": 2, \"intermediate_size\": 8, \"tie_word_embeddings\": false}",
                    -1);
    copy_example("tokenizer.json", "untied");
    copy_example("tokenizer_config.json", "untied");
    repeat_row(test_path("untied/model.safetensors"), "model.embed_tokens.weight");
    check_said(model, chat, "", OW_OK, "untrained", true);
    repeat_row(test_path("untied/model.safetensors"), "lm_head.weight");
    check_said(model, chat, "targets=all-linear,lm_head", OW_OK, "embedding rows for <|end|>", false);
}

// vLLM loads an adapter whose keys lack "language_model", and changes nothing.
static void adapters_of_multimodal_models_keep_the_prefix(void **state) {
    (void)state;
    const char *model = write_model(
        "seeing", "{\"model_type\": \"gemma3\", \"text_config\": {" SIZES "\"model_type\": \"gemma3_text\"}}", -1);
    const char *text_only = write_model("blind", "{" SIZES "\"model_type\": \"gemma3_text\"}", -1);
    run r;
    train(&r, &(setting){&text_only, "rank=2"}, "", &resident);
    ow_text words = {0};
    ow_text_addf(&words, "adapter=%s", test_path("out"));
    for (int from_text_only = 0; from_text_only < 2; from_text_only++) {
        check_said(model, records, from_text_only ? words.data : "", OW_OK, "are taken for this model's",
                   !from_text_only);
        ow_weights saved = {0};
        assert_ok(ow_weights_add_file(&saved, test_path("said/" OW_ADAPTER_WEIGHTS), NULL, &test_error));
        assert_int_equal(saved.tensor_count, 2 * 7 * RUN_BLOCKS);
        for (size_t i = 0; i < saved.tensor_count; i++)
            assert_true(ow_starts_with(saved.tensors[i].name, "base_model.model.model.language_model.layers."));
        ow_weights_close(&saved);
    }
    ow_text_free(&words);
}

// As PEFT once saved one for Gemma 3: under other names, and on the vision tower too, where B is `on_vision`.
static const char *write_older_adapter(float on_vision) {
#define TEXT_LAYER "language_model.model.layers.0.self_attn.q_proj"
#define VISION_LAYER "vision_tower.vision_model.encoder.layers.0.self_attn.q_proj"
    const float values[2 * HIDDEN] = {on_vision};
    ow_stored_tensor tensors[] = {
        {OW_ADAPTER_KEY TEXT_LAYER ".lora_A.weight", "F32", 2, {2, HIDDEN}, .bytes = sizeof values},
        {OW_ADAPTER_KEY TEXT_LAYER ".lora_B.weight", "F32", 2, {HIDDEN, 2}, .bytes = sizeof values},
        {OW_ADAPTER_KEY VISION_LAYER ".lora_A.weight", "F32", 2, {2, HIDDEN}, .bytes = sizeof values},
        {OW_ADAPTER_KEY VISION_LAYER ".lora_B.weight", "F32", 2, {HIDDEN, 2}, .bytes = sizeof values}};
    test_write("older/" OW_ADAPTER_CONFIG, "{\"r\": 2, \"lora_alpha\": 2, \"alpha_pattern\": {\"" TEXT_LAYER "\": 6}}");
    ow_file *file = stage_tensors(test_path("older/" OW_ADAPTER_WEIGHTS), tensors, OW_COUNT(tensors));
    for (size_t t = 0; t < OW_COUNT(tensors); t++)
        assert_ok(ow_file_write(file, tensors[t].offset, values, sizeof values, &test_error));
    assert_ok(ow_file_commit(file, &test_error));
    ow_file_close(file);
    return test_path("older");
}

static void an_older_adapter_keeps_its_scales_and_sheds_an_idle_tower(void **state) {
    (void)state;
    const char *folder = write_config("unified", "{\"model_type\": \"gemma4_unified\", \"text_config\": {" SIZES
                                                 "\"model_type\": \"gemma4_unified_text\"}}");
    for (int trained = 0; trained < 2; trained++) {
        ow_model model;
        ow_adapter adapter = {0};
        const ow_adapter_options options = {write_older_adapter((float)trained), .base_name = "unified"};
        assert_ok(ow_model_open(folder, &(ow_callbacks){0}, &model, &test_error));
        assert_int_equal(ow_graph_find(&model.graph, "model.language_model.embed_tokens_per_layer.weight"), 0);
        check_status(ow_adapter_attach(&model, &options, &(ow_callbacks){0}, &adapter, &test_error),
                     trained ? OW_REFUSED : OW_OK, trained ? "trained on images" : "", __FILE__, __LINE__);
        if (!trained) {
            const json_t *alphas = json_object_get(adapter.config, "alpha_pattern");
            assert_int_equal(adapter.layers, 1);
            assert_within(adapter.adapted[0].scale, 3, 0);
            assert_int_equal(json_integer_value(json_object_get(alphas, adapter.adapted[0].module)), 6);
        }
        ow_adapter_close(&adapter);
        ow_model_close(&model);
    }
}

static int write_inputs(void **state) {
    (void)state;
    static const int lengths[] = {13, 3, 19, 7};
    static const char *const names[OW_COUNT(configs)] = {"gpt2",        "gpt_oss",   "gemma4",
                                                         "qwen3_5_moe", "qwen4_moe", "kimi_k2"};
    for (size_t i = 0; i < OW_COUNT(configs); i++)
        models[i] = write_model(names[i], configs[i], -1);
    records = tiny_records_write("records.jsonl", VOCABULARY, lengths, OW_COUNT(lengths));
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_schedule_gives_the_same_bytes),
        cmocka_unit_test(only_chosen_experts_are_read),
        cmocka_unit_test(decoding_computes_what_training_does),
        cmocka_unit_test(maths_that_is_not_ours_is_refused_by_name),
        cmocka_unit_test(a_run_says_what_it_leaves_out),
        cmocka_unit_test(lengths_follow_the_data_within_the_models_limit),
        cmocka_unit_test(an_untrained_end_of_turn_is_named),
        cmocka_unit_test(a_marker_that_the_head_has_learnt_is_known),
        cmocka_unit_test(adapters_of_multimodal_models_keep_the_prefix),
        cmocka_unit_test(an_older_adapter_keeps_its_scales_and_sheds_an_idle_tower),
    };
    return cmocka_run_group_tests(tests, write_inputs, NULL);
}
