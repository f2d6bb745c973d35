// GGUF files as models, and the export command. Round trips are judged by the loss that transformers computed, and the
// conventions of GGUF by a file that llama.cpp's own tools wrote (make_fixtures.py).
#include "output/commands.h"

#include "format/tokenizer.h"
#include "model/gguf.h"
#include "support/folders.h"

#include <stdlib.h>

// In f32, as they lie in the file.
static float *values_of(const ow_weights *checkpoint, const char *name, const ow_stored_tensor **tensor) {
    *tensor = ow_weights_find(checkpoint, name);
    assert_non_null(*tensor);
    assert_string_equal((*tensor)->type, "F32");
    float *values = ow_arena_alloc(&arena, (*tensor)->bytes, 1);
    assert_ok(ow_file_read((*tensor)->file, (*tensor)->offset, values, (*tensor)->bytes, &test_error));
    return values;
}

// ---- Round trips ----

static double expected_loss(const char *folder) {
    json_t *expected = read_json(folder, "expected.json");
    const json_t *first_run = json_object_get(json_object_get(expected, "runs"), "lora_gradient");
    const double loss = test_number(json_array_get(json_object_get(first_run, "updates"), 0), "loss");
    json_decref(expected);
    return loss;
}

static const char *with_equal_mscales(const char *model) {
    assert_refused(export(model, NULL, test_path("never"), "format=gguf"), "mscale equal to mscale_all_dim");
    const char *copy = test_path("equal-mscales");
    assert_ok(export(model, NULL, copy, ""));
    json_t *config = read_json(copy, "config.json"), *rope = json_object_get(config, "rope_parameters");
    json_object_set(rope, "mscale", json_object_get(rope, "mscale_all_dim"));
    assert_int_equal(json_dump_file(config, inside(copy, "config.json"), 0), 0);
    json_decref(config);
    return copy;
}

// Some of the models have a setting that llama.cpp lacks. This is the model, or a copy without that.
static const char *as_llama_cpp_can(const char *name, const char *model) {
    const bool gpt2 = strcmp(name, "gpt2") == 0;
    if (strcmp(name, "deepseek_v3") == 0)
        return with_equal_mscales(model);
    if (!gpt2 && !ow_starts_with(name, "qwen3_moe"))
        return model;
    assert_refused(export(model, NULL, test_path("never"), "format=gguf"), gpt2 ? "divides scores" : "norm_topk_prob");
    const char *copy = test_path("%s/copy", name);
    assert_ok(export(model, NULL, copy, ""));
    json_t *config = read_json(copy, "config.json");
    json_object_set_new(config, gpt2 ? "scale_attn_by_inverse_layer_idx" : "norm_topk_prob", json_boolean(!gpt2));
    assert_int_equal(json_dump_file(config, inside(copy, "config.json"), 0), 0);
    json_decref(config);
    return copy;
}

static void each_family_merges_and_passes_through_gguf(void **state) {
    (void)state;
    char **names;
    size_t count, tried = 0;
    assert_ok(ow_folder_list(GOLDEN, &arena, &names, &count, &test_error));
    for (size_t i = 0; i < count; i++) {
        const char *folder = inside(GOLDEN, names[i]), *model = inside(folder, "model"),
                   *adapter = inside(folder, "adapter");
        if (!ow_path_is_folder(model))
            continue;
        const char *merged = test_path("%s/merged", names[i]), *file = test_path("%s/merged.gguf", names[i]);
        const char *back = test_path("%s/back", names[i]);
        assert_ok(export(model, adapter, merged, "type=f32"));
        assert_near(merged, loss_of(merged, NULL), expected_loss(folder), 1e-5);
        if (strcmp(names[i], "qwen4") == 0 || strcmp(names[i], "qwen4_moe") == 0) {
            assert_refused(export(model, adapter, file, "format=gguf"),
                           ow_ends_with(names[i], "_moe") ? "in every Nth layer" : "is not supported in GGUF");
            continue;
        }
        const char *usual = as_llama_cpp_can(names[i], model);
        assert_ok(export(usual, adapter, file, "format=gguf type=f32"));
        assert_ok(export(file, NULL, back, ""));
        assert_near(back, loss_of(back, NULL), usual == model ? expected_loss(folder) : loss_of(usual, adapter), 1e-5);
        tried++;
    }
    assert_true(tried >= 15);
}

static void quantized_sources_merge_into_16_bits(void **state) {
    (void)state;
    static const char *const names[] = {"nf4", "fp8", "mxfp4"};
    for (size_t i = 0; i < OW_COUNT(names); i++) {
        const char *folder = inside(SOURCE_FOLDER "/tests/model/quantized/fixtures", names[i]),
                   *merged = test_path("%s", names[i]);
        assert_ok(export(inside(folder, "model"), inside(folder, "adapter"), merged, ""));
        assert_contains(heard.messages.data, "of the adapter's change");
        assert_null(strstr(read_text(inside(merged, "config.json")), "quantization_config"));
        assert_near(merged, loss_of(merged, NULL), expected_loss(folder), 1e-3);
    }
}

// ---- A file of llama.cpp's ----

static void check_fixture(const char *path) {
    json_t *expected = read_json(FIXTURES, "expected.json");
    const json_t *ids = json_object_get(expected, "input_ids");
    char *listed = json_dumps(ids, 0), *folder;
    const char *data =
        test_write("ids.jsonl", ow_arena_format(&arena, "{\"input_ids\": %s, \"labels\": %s}\n", listed, listed));
    free(listed);
    assert_near(path, loss_on(data, path, NULL), test_number(expected, "loss"), 1e-5);
    assert_null(strstr(heard.messages.data, "warning"));

    ow_gguf gguf;
    assert_ok(ow_gguf_open(path, &gguf, &test_error));
    assert_ok(ow_gguf_unpack(&gguf, test_path("scratch"), &heard.callbacks, &folder, &test_error));
    json_t *config = read_json(folder, "config.json");
    assert_true(json_equal(json_object_get(config, "rope_parameters"), json_object_get(expected, "rope")));
    assert_string_equal(read_text(inside(folder, "chat_template.jinja")),
                        json_string_value(json_object_get(expected, "template")));
    ow_tokenizer *tokenizer;
    ow_encoder *encoder;
    ow_tokens tokens = {0};
    const char *text = json_string_value(json_object_get(expected, "text"));
    assert_ok(ow_tokenizer_load(folder, &tokenizer, &test_error));
    assert_ok(ow_encoder_new(tokenizer, &encoder, &test_error));
    assert_ok(ow_encode(encoder, text, strlen(text), true, &tokens, &test_error));
    assert_int_equal(tokens.count, json_array_size(ids));
    for (size_t i = 0; i < tokens.count; i++)
        assert_int_equal(tokens.ids[i], json_integer_value(json_array_get(ids, i)));
    ow_tokens_free(&tokens);
    ow_encoder_free(encoder);
    ow_tokenizer_free(tokenizer);
    json_decref(config);
    json_decref(expected);
    ow_free(folder);
    ow_gguf_close(&gguf);
}

static void llama_cpps_file_gives_its_ids_and_the_originals_loss(void **state) {
    (void)state;
    check_fixture(FIXTURE);
    check_fixture(FIXTURES "/llama-00002-of-00002.gguf");
}

static void writing_it_again_gives_llama_cpps_tensors(void **state) {
    (void)state;
    assert_ok(export(FIXTURE, NULL, test_path("plain"), ""));
    assert_ok(export(test_path("plain"), NULL, test_path("again.gguf"), "format=gguf"));
    check_fixture(test_path("again.gguf"));
    ow_gguf theirs, ours;
    assert_ok(ow_gguf_open(FIXTURE, &theirs, &test_error));
    assert_ok(ow_gguf_open(test_path("again.gguf"), &ours, &test_error));
    assert_int_equal(ours.weights.tensor_count, theirs.weights.tensor_count);
    for (size_t i = 0; i < ours.weights.tensor_count; i++) {
        const ow_stored_tensor *own = &ours.weights.tensors[i], *other = &theirs.weights.tensors[i];
        bool same;
        assert_string_equal(own->name, other->name);
        assert_memory_equal(own->shape, other->shape, sizeof own->shape);
        assert_ok(ow_same_contents(own, other, &same, &test_error));
        assert_true(same || ow_starts_with(own->name, "rope_freqs")); // which rounds another way
    }
    ow_gguf_close(&theirs);
    ow_gguf_close(&ours);
}

static void damaged_files_are_refused_by_name(void **state) {
    (void)state;
    static const struct {
        const char *near; // the byte that is changed lies so far after this text
        size_t distance;
        char byte;
        const char *cause;
    } cases[] = {
        {"GGUF", 0, 'X', "no GGUF file"},
        {"GGUF", 4, 9, "version 9"},
        {"GGUF", 14, 1, "over 65536 tensors"},
        {"GGUF", 22, 1, "over 4096 entries"},
        {"general.architecture", 20, 77, "the type of general.architecture"},
        {"general.architecture", 32, 'x', "the architecture \"xlama\""},
        {"tokenizer.ggml.tokens", 35, 1, "cut short"},
        {"tokenizer.ggml.model", 32, 'x', "the tokenizer \"xlama\""},
        {"llama.feed_forward_length", 29, 64, "shape or type of blk.0.ffn_gate.weight"},
        {"token_embd.weight", 17, 9, "entry for token_embd.weight is damaged"},
        {"token_embd.weight", 37, 16, "token_embd.weight has the type IQ2_XXS"},
        {"token_embd.weight", 48, -1, "before the end of token_embd.weight"},
        {"blk.0.attn_v", 11, 'x', "blk.0.attn_v.weight, which it lacks"},
    };
    size_t size;
    assert_ok(export(FIXTURE, NULL, test_path("whole.gguf"), "format=gguf"));
    char *bytes = read_bytes(test_path("whole.gguf"), &size);
    for (size_t i = 0; i < OW_COUNT(cases); i++) {
        char *at = (char *)memmem(bytes, size, cases[i].near, strlen(cases[i].near)) + cases[i].distance, kept = *at;
        *at = cases[i].byte;
        const char *path = test_write_bytes(ow_arena_format(&arena, "damaged-%zu.gguf", i), bytes, size);
        assert_refused(export(path, NULL, test_path("never"), ""), cases[i].cause);
        assert_contains(test_error.message, path);
        *at = kept;
    }
    for (size_t cut = 0; cut < size - 32; cut += 1 + cut / 8) {
        ow_gguf gguf;
        assert_refused(ow_gguf_open(test_write_bytes("cut.gguf", bytes, cut), &gguf, &test_error), "cut.gguf");
        ow_gguf_close(&gguf);
    }
    bytes = read_bytes(FIXTURE, &size);
    assert_refused(export(test_write_bytes("a-00001-of-00002.gguf", bytes, size), NULL, test_path("never"), ""),
                   "a-00002-of-00002.gguf");
    assert_refused(export(test_write_bytes("renamed.gguf", bytes, size), NULL, test_path("never"), ""),
                   "one of 2 parts");
    assert_refused(export(SOURCE_FOLDER "/tests/images/single_files/flux2_q8_0.gguf", NULL, test_path("never"), ""),
                   "--transformer");
    assert_false(ow_path_exists(test_path("never")));
}

// ---- Adapters ----

// llama.cpp computes W x + alpha / rank * B A x, which must be what the merged file has.
static void check_gguf_lora(const char *name) {
    const char *model = inside(inside(GOLDEN, name), "model"), *adapter = inside(inside(GOLDEN, name), "adapter");
    const char *paths[] = {test_path("%s/b.gguf", name), test_path("%s/m.gguf", name), test_path("%s/l.gguf", name)};
    ow_gguf files[3];
    for (size_t i = 0; i < OW_COUNT(files); i++) {
        assert_ok(export(model, i ? adapter : NULL, paths[i], i == 2 ? "format=gguf-lora" : "format=gguf type=f32"));
        assert_ok(ow_gguf_open(paths[i], &files[i], &test_error));
    }
    assert_near(name, loss_of(paths[0], adapter), expected_loss(inside(GOLDEN, name)), 1e-5);
    const double alpha = test_number(files[2].values, "adapter.lora.alpha");
    const ow_weights *lora = &files[2].weights;
    assert_true(lora->tensor_count >= 8);
    for (size_t i = 0; i < lora->tensor_count; i += 2) {
        const ow_stored_tensor *a, *b, *w;
        const float *as = values_of(lora, lora->tensors[i].name, &a),
                    *bs = values_of(lora, lora->tensors[i + 1].name, &b);
        const char *weight = ow_arena_strndup(&arena, a->name, strlen(a->name) - strlen(".lora_a"));
        const float *base = values_of(&files[0].weights, weight, &w),
                    *merged = values_of(&files[1].weights, weight, &w);
        const int64_t rank = a->shape[0], cols = a->shape[1];
        for (int64_t at = 0; at < b->shape[0] * cols; at++) {
            double change = 0;
            for (int64_t r = 0; r < rank; r++)
                change += alpha / (double)rank * bs[at / cols * rank + r] * as[r * cols + at % cols];
            assert_true(fabs(base[at] + change - merged[at]) < 1e-5);
        }
    }
    for (size_t i = 0; i < OW_COUNT(files); i++)
        ow_gguf_close(&files[i]);
}

static void a_gguf_adapter_follows_its_bases_order(void **state) {
    (void)state;
    check_gguf_lora("llama");
    check_gguf_lora("qwen3_5");
    check_gguf_lora("gemma2");
    check_gguf_lora("gemma3_multimodal");
}

// One large step on the fixture, whose head is tied.
static const char *train(const char *name, const char *words) {
    static const int lengths[] = {12, 9};
    const char *data = tiny_records_write("records.jsonl", 300, lengths, OW_COUNT(lengths));
    assert_ok(run(OW_TRAIN, ow_arena_format(&arena, "steps=1 device=cpu precision=f32 %s", words),
                  (const char *[]){"model", FIXTURE, "data", data, "output", test_path("%s", name), NULL}));
    return test_path("%s", name);
}

static void an_adapted_head_is_untied(void **state) {
    (void)state;
    const char *adapters[] = {train("head", "lr=0.1 targets=lm_head"), train("tables", "lr=0.1 train-embeddings")};
    for (size_t i = 0; i < OW_COUNT(adapters); i++) {
        const double expected = loss_of(FIXTURE, adapters[i]);
        assert_ok(export(FIXTURE, adapters[i], test_path("untied"), "type=f32 overwrite"));
        assert_near("the folder", loss_of(test_path("untied"), NULL), expected, 1e-5);
        assert_true(i > 0 || strstr(read_text(test_path("untied/config.json")), "\"tie_word_embeddings\": false"));
        assert_ok(export(FIXTURE, adapters[i], test_path("untied.gguf"), "format=gguf type=f32 overwrite"));
        assert_near("the file", loss_of(test_path("untied.gguf"), NULL), expected, 1e-5);
        assert_refused(export(FIXTURE, adapters[i], test_path("never"), "format=gguf-lora"),
                       i ? "trained embedding" : "lm_head");
    }
}

static void rounding_that_erases_the_change_is_reported(void **state) {
    (void)state;
    const char *adapter = train("slight", "lr=0.001"), *small = test_path("q4.gguf");
    assert_ok(export(FIXTURE, NULL, small, "format=gguf type=Q4_0"));
    assert_near(small, loss_of(small, NULL), loss_of(FIXTURE, NULL), 0.1);
    assert_ok(export(small, adapter, test_path("kept"), ""));
    assert_contains(heard.messages.data, "merged: rounding keeps");
    assert_ok(export(small, adapter, test_path("erased.gguf"), "format=gguf type=q4_0"));
    assert_contains(heard.messages.data, "rounding keeps only");
    assert_ok(export(FIXTURE, NULL, test_path("k.gguf"), "format=gguf type=q4_k"));
    assert_contains(heard.messages.data, "8 matrices get a wider type");
}

// ---- The Modelfile ----

static const char *modelfile_with(const char *system, const char *template) {
    assert_ok(run(OW_EXPORT, "format=gguf overwrite",
                  (const char *[]){"model", FIXTURE, "output", test_path("ollama/my model.gguf"), "system", system,
                                   "chat-template", template, NULL}));
    return read_text(test_path("ollama/Modelfile"));
}

static void the_modelfile_prompts_as_in_training(void **state) {
    (void)state;
    assert_string_equal(
        modelfile_with("Say yes.", NULL),
        "FROM \"./my model.gguf\"\n"
        "TEMPLATE \"\"\"{{ if $.System }}[system] {{ $.System }}</s>[user] {{ else }}[system] Say yes.</s>[user] {{ "
        "end }}"
        "{{ range $i, $message := .Messages }}{{ $last := eq (len (slice $.Messages $i)) 1 }}"
        "{{ if eq .Role \"user\" }}{{ .Content }}{{ if $last }}</s>[assistant] {{ else }}</s>[assistant] {{ end }}"
        "{{ else if eq .Role \"assistant\" }}{{ .Content }}{{ if not $last }}</s>[user] {{ end }}{{ end }}{{ end "
        "}}\"\"\"\n"
        "SYSTEM \"\"\"Say yes.\"\"\"\n"
        "PARAMETER stop \"</s>\"\n");
    assert_contains(modelfile_with("Say \"yes\" {{ to }} all.", NULL),
                    "SYSTEM \"\"\"Say \"yes\" {{ to }} all.\"\"\"\n");
    const char *text = modelfile_with("a\"\"\"\nADAPTER {{b", NULL);
    assert_null(strstr(text, "SYSTEM"));
    assert_contains(
        text, "[system] a{{ \"\\x22\" }}{{ \"\\x22\" }}{{ \"\\x22\" }}\nADAPTER {{ \"\\x7b\" }}{{ \"\\x7b\" }}b</s>");

    const char *own = test_write("own.jinja", "{% for m in messages %}{{ m.content }}<unk>{% endfor %}");
    assert_contains(modelfile_with(NULL, own), "PARAMETER stop \"<unk>\"\n");
    ow_gguf gguf;
    assert_ok(ow_gguf_open(test_path("ollama/my model.gguf"), &gguf, &test_error));
    assert_string_equal(json_string_value(json_object_get(gguf.values, "tokenizer.chat_template")), read_text(own));
    assert_true(test_number(gguf.values, "tokenizer.ggml.eot_token_id") == 0);
    ow_gguf_close(&gguf);
    assert_ok(
        run(OW_EXPORT, "", (const char *[]){"model", FIXTURE, "output", test_path("own"), "chat-template", own, NULL}));
    assert_string_equal(read_text(test_path("own/chat_template.jinja")), read_text(own));
    assert_contains(read_text(test_path("own/generation_config.json")), "0,");
}

static void the_modelfile_moves_the_system_message_as_the_template_does(void **state) {
    (void)state;
    const char *last = test_write("last.jinja", "{% for m in messages if m.role != 'system' %}<{{ m.role }}>"
                                                "{% if loop.last and messages[0].role == 'system' %}"
                                                "{{ messages[0].content }}; {% endif %}{{ m.content }}{% endfor %}");
    assert_contains(
        modelfile_with("Say yes.", last),
        "{{ if eq .Role \"user\" }}{{ if $last }}{{ if $.System }}{{ $.System }}; {{ else }}Say yes.; {{ end }}"
        "{{ end }}{{ .Content }}{{ if $last }}{{ else }}<assistant>{{ end }}");
}

static void a_modelfile_that_would_prompt_otherwise_is_not_written(void **state) {
    (void)state;
    assert_ok(export(GOLDEN "/gemma4/model", NULL, test_path("gemma/model.gguf"), "format=gguf"));
    assert_contains(heard.messages.data, "Ollama would override it");
    assert_true(ow_path_exists(test_path("gemma/model.gguf")));
    assert_false(ow_path_exists(test_path("gemma/Modelfile")));
    const char *counts =
        test_write("counts.jinja", "{% for m in messages %}({{ loop.index }}) {{ m.content }}{% endfor %}");
    assert_ok(
        run(OW_EXPORT, "format=gguf",
            (const char *[]){"model", FIXTURE, "output", test_path("counts/m.gguf"), "chat-template", counts, NULL}));
    assert_contains(heard.messages.data, "no Modelfile is written");
    assert_false(ow_path_exists(test_path("counts/Modelfile")));
}

// Its tokenizer puts a space at the start of a text alone, and so nowhere in a prompt that opens with a special token.
static void llama_cpp_adds_no_space_to_a_chat_that_training_did_not(void **state) {
    (void)state;
    const char *model = test_path("spaced"), *file = test_path("spaced.gguf");
    assert_ok(export(FIXTURE, NULL, model, ""));
    json_t *tokenizer = read_json(model, "tokenizer.json");
    json_object_set_new(tokenizer, "normalizer", json_null());
    json_object_set_new(tokenizer, "pre_tokenizer",
                        json_pack("{ss ss ss sb}", "type", "Metaspace", "replacement", "\xe2\x96\x81", "prepend_scheme",
                                  "first", "split", 0));
    assert_int_equal(json_dump_file(tokenizer, inside(model, "tokenizer.json"), 0), 0);
    json_decref(tokenizer);
    for (int raw = 0; raw < 2; raw++) {
        assert_ok(export(model, NULL, file, raw ? "format=gguf overwrite raw" : "format=gguf"));
        ow_gguf gguf;
        assert_ok(ow_gguf_open(file, &gguf, &test_error));
        assert_true(json_equal(json_object_get(gguf.values, "tokenizer.ggml.add_space_prefix"), json_boolean(raw)));
        ow_gguf_close(&gguf);
    }
}

// ---- Files beside the weights ----

static void train_fully(const char *model, const char *template) {
    static const int lengths[] = {5};
    assert_ok(run(OW_TRAIN, "method=full steps=1 device=cpu overwrite",
                  (const char *[]){"model", model, "data", tiny_records_write("one.jsonl", 300, lengths, 1), "output",
                                   test_path("full"), "chat-template", template, NULL}));
}

static void templates_travel_with_a_full_run_and_an_export(void **state) {
    (void)state;
    static const char *const names[] = {"additional_chat_templates/tool_use.jinja",
                                        "additional_chat_templates/rag.jinja", "chat_template.json"};
    const char *model = test_path("named"), *full = test_path("full"), *copy = test_path("copy");
    assert_ok(export(FIXTURE, NULL, model, ""));
    for (size_t i = 0; i < OW_COUNT(names); i++)
        test_write(inside("named", names[i]), "{}");
    train_fully(model, NULL);
    assert_ok(export(full, NULL, copy, ""));
    for (size_t i = 0; i < OW_COUNT(names); i++)
        assert_string_equal(read_text(inside(copy, names[i])), "{}");

    const char *own = test_write("own.jinja", "{% for m in messages %}{{ m.content }}<unk>{% endfor %}");
    train_fully(model, own);
    assert_ok(export(full, NULL, copy, "overwrite"));
    assert_string_equal(read_text(inside(copy, "chat_template.jinja")), read_text(own));
    assert_contains(read_text(inside(copy, "generation_config.json")), "0,");
    for (size_t i = 0; i < OW_COUNT(names); i++)
        assert_false(ow_path_exists(inside(full, names[i])));
    assert_ok(
        run(OW_EXPORT, "overwrite", (const char *[]){"model", model, "output", copy, "chat-template", own, NULL}));
    for (size_t i = 0; i < OW_COUNT(names); i++)
        assert_false(ow_path_exists(inside(copy, names[i])));
}

// ---- The user's files ----

static bool stop_at_once(void *user) {
    (void)user;
    return true;
}

static void nothing_is_lost(void **state) {
    (void)state;
    const char *file = test_write("safe/model.gguf", "mine"), *modelfile = test_write("safe/Modelfile", "FROM other\n");
    assert_refused(export(FIXTURE, NULL, file, "format=gguf"), "--overwrite");
    assert_refused(export(FIXTURE, NULL, file, "format=gguf overwrite memory=2M"),
                   "the least that it needs is --memory");
    assert_refused(export(FIXTURE, NULL, file, "format=gguf overwrite type=q3"), "f32, f16, bf16, q8_0");
    assert_refused(export(FIXTURE, NULL, test_path("safe"), "format=gguf overwrite"), "is a folder");
    test_write("pickled/adapter_model.bin", "PK");
    assert_refused(export(FIXTURE, test_path("pickled"), file, "format=gguf overwrite"), "save_pretrained");
    heard.callbacks.should_stop = stop_at_once;
    assert_int_equal(export(FIXTURE, NULL, file, "format=gguf overwrite"), OW_INTERRUPTED);
    heard.callbacks.should_stop = NULL;
    char **names;
    size_t count;
    assert_ok(ow_folder_list(test_path("safe"), &arena, &names, &count, &test_error));
    assert_int_equal(count, 2);
    assert_string_equal(read_text(file), "mine");

    assert_ok(export(FIXTURE, NULL, file, "format=gguf overwrite"));
    assert_string_equal(read_text(modelfile), "FROM other\n");
    assert_contains(read_text(test_path("safe/model.gguf.Modelfile")), "FROM ./model.gguf\n");
    assert_refused(export(file, NULL, file, "format=gguf overwrite"), "is an input");

    const char *stale = test_write("safe/model-00001-of-00002.safetensors", "old");
    const char *copy = test_write("safe/model-old.safetensors", "mine");
    assert_refused(export(file, NULL, test_path("safe"), ""), "--overwrite");
    assert_ok(export(file, NULL, test_path("safe"), "overwrite"));
    assert_false(ow_path_exists(stale));
    assert_true(ow_path_exists(file) && ow_path_exists(copy));
    assert_refused(export(test_path("safe"), NULL, test_path("safe/tokenizer.json"), "format=gguf overwrite"),
                   "is an input");
    const char *adapter = train("input", "");
    assert_refused(export(file, adapter, inside(adapter, "adapter_config.json"), "format=gguf-lora overwrite"),
                   "is an input");
    assert_refused(export(file, NULL, test_path("new/Modelfile"), "format=gguf"), "Ollama's file");
    test_write("safe/run.yaml", "method: full\n");
    assert_refused(export(file, NULL, test_path("safe"), "overwrite"), "holds a run of training");
    assert_refused(export(test_path("safe"), NULL, test_path("safe"), "overwrite"), "the model's folder");
}

static void an_image_run_keeps_the_adapter_that_it_starts_from(void **state) {
    (void)state;
    const char *const adapters[] = {test_write("drawn/pytorch_lora_weights.safetensors", ""),
                                    test_write("drawn/snapshots/update-000250/pytorch_lora_weights.safetensors", ""),
                                    test_path("drawn/snapshots/update-000250")};
    for (size_t i = 0; i < 2; i++)
        test_copy_file(SOURCE_FOLDER "/tests/pipelines/qwen_image/adapter/pytorch_lora_weights.safetensors",
                       adapters[i]);
    const char *model = SOURCE_FOLDER "/tests/pipelines/qwen_image/model",
               *data = SOURCE_FOLDER "/tests/images/files/grey.jpg";
    for (size_t i = 0; i < OW_COUNT(adapters); i++)
        assert_refused(run(OW_TRAIN, "overwrite caption=grey",
                           (const char *[]){"model", model, "data", data, "adapter", adapters[i], "output",
                                            test_path("drawn"), NULL}),
                       i == 0 ? "only ever read" : "would be lost");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_family_merges_and_passes_through_gguf),
        cmocka_unit_test(quantized_sources_merge_into_16_bits),
        cmocka_unit_test(llama_cpps_file_gives_its_ids_and_the_originals_loss),
        cmocka_unit_test(writing_it_again_gives_llama_cpps_tensors),
        cmocka_unit_test(damaged_files_are_refused_by_name),
        cmocka_unit_test(a_gguf_adapter_follows_its_bases_order),
        cmocka_unit_test(an_adapted_head_is_untied),
        cmocka_unit_test(rounding_that_erases_the_change_is_reported),
        cmocka_unit_test(the_modelfile_prompts_as_in_training),
        cmocka_unit_test(the_modelfile_moves_the_system_message_as_the_template_does),
        cmocka_unit_test(a_modelfile_that_would_prompt_otherwise_is_not_written),
        cmocka_unit_test(llama_cpp_adds_no_space_to_a_chat_that_training_did_not),
        cmocka_unit_test(templates_travel_with_a_full_run_and_an_export),
        cmocka_unit_test(nothing_is_lost),
        cmocka_unit_test(an_image_run_keeps_the_adapter_that_it_starts_from),
    };
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    test_listener_free(&heard);
    ow_arena_free(&arena);
    return failed;
}
