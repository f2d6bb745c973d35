// ComfyUI's three files (tests/images/make_single_files.py) and other trainers' LoRAs, by the images that they give.
#include "diffusion/generated.h"
#include "format/safetensors.h"
#include "os/path.h"
#include "support/training.h"

#include <math.h>

#define FILES SOURCE_FOLDER "/tests/images/single_files/"
#define PIPELINES SOURCE_FOLDER "/tests/pipelines/"
#define QWEN PIPELINES "qwen_image/model"
#define FLUX PIPELINES "flux2_klein/model"
#define TRANSFORMER "/transformer/diffusion_pytorch_model.safetensors"
#define TEXT_ENCODER "/text_encoder/model.safetensors"
#define VAE "/vae/diffusion_pytorch_model.safetensors"
#define COMMIT "0123456789abcdef0123456789abcdef01234567"

enum { MOST_TENSORS = 512, RANK = 2 };

// The largest of any value, in levels of 255.
static int difference(picture a, picture b) {
    int most = 0;
    for (int i = 0; i < VALUES; i++)
        most = OW_MAX(most, abs(a.rgb[i] - b.rgb[i]));
    return most;
}

// ---- Writing files ----

typedef struct {
    ow_stored_tensor tensors[MOST_TENSORS];
    const void *data[MOST_TENSORS];
    size_t count;
    ow_arena arena;
} draft;

static float *add(draft *d, const char *name, ow_stored_tensor like) {
    assert_in_range(d->count, 0, MOST_TENSORS - 1);
    size_t count = 1;
    for (int i = 0; i < like.dimensions; i++)
        count *= (size_t)like.shape[i];
    like.name = ow_arena_format(&d->arena, "%s", name);
    like.type = "F32";
    like.bytes = count * sizeof(float);
    float *values = ow_arena_alloc(&d->arena, count + 1, sizeof *values);
    d->tensors[d->count] = like;
    d->data[d->count++] = values;
    return values;
}

// Returns their count.
static int64_t read_values(const ow_stored_tensor *tensor, float *values) {
    OW_SCOPED(ow_free_at) void *stored = ow_alloc(tensor->bytes, 1);
    ow_dtype dtype;
    assert_ok(ow_stored_dtype(tensor, &dtype, &test_error));
    const int64_t count = (int64_t)(tensor->bytes / ow_row_bytes(dtype, 1));
    assert_ok(ow_file_read(tensor->file, tensor->offset, stored, tensor->bytes, &test_error));
    ow_row_to_f32(dtype, stored, count, 0, count, values);
    return count;
}

static float *add_copy(draft *d, const char *name, const ow_stored_tensor *tensor) {
    float *values = add(d, name, *tensor);
    read_values(tensor, values);
    return values;
}

// `config` is NULL, or PEFT's. The draft is empty afterwards.
static const char *save(draft *d, const char *name, const char *config) {
    const char *path = test_path("%s", name);
    json_auto_t *metadata = config ? json_pack("{ss}", "lora_adapter_metadata", config) : json_object();
    OW_SCOPED(ow_file_close_at) ow_file *file = NULL;
    assert_ok(ow_safetensors_stage(path, d->tensors, d->count, metadata, &file, &test_error));
    for (size_t i = 0; i < d->count; i++)
        assert_ok(ow_file_write(file, d->tensors[i].offset, d->data[i], d->tensors[i].bytes, &test_error));
    assert_ok(ow_file_commit(file, &test_error));
    ow_arena_free(&d->arena);
    d->count = 0;
    return path;
}

static draft lora, other;

// ---- Three files ----

static const char *vae_with_original_names(const char *pipeline, const char *path) {
    json_auto_t *names = NULL;
    OW_SCOPED(ow_weights_close) ow_weights vae = {0};
    assert_ok(ow_json_read_object(FILES "vae_names.json", &names, &test_error));
    assert_ok(ow_weights_add_file(&vae, path, NULL, &test_error));
    for (const ow_stored_tensor *t = vae.tensors; t < vae.tensors + vae.tensor_count; t++) {
        const char *ending = strrchr(t->name, '.');
        const json_t *module = json_object_getn(json_object_get(names, pipeline), t->name, (size_t)(ending - t->name));
        assert_non_null(module);
        if (strcmp(ending, ".num_batches_tracked") != 0)
            add_copy(&other, ow_arena_format(&other.arena, "%s%s", json_string_value(module), ending), t);
    }
    return save(&other, "ae.safetensors", NULL);
}

static const char *without_weights(const char *pipeline, const char *folder) {
    static const char *const weights[] = {TRANSFORMER, TEXT_ENCODER, VAE};
    assert_ok(ow_folder_make(test_path("%s", folder), &test_error));
    test_copy_folder(pipeline, test_path("%s", folder));
    for (size_t i = 0; i < OW_COUNT(weights); i++)
        assert_ok(ow_path_remove(test_path("%s%s", folder, weights[i]), &test_error));
    return test_path("%s", folder);
}

static void three_files_give_the_pipelines_image(void **state) {
    (void)state;
    const picture flux = generate("a wall", "model=" FLUX), qwen = generate("a wall", "model=" QWEN);
    picture got = generate(
        "a wall", "model=%s transformer=" FILES "flux2_bf16.safetensors text-encoder=" FLUX TEXT_ENCODER " vae=%s",
        without_weights(FLUX, "configs"), vae_with_original_names("flux2_klein", FLUX VAE));
    assert_int_equal(difference(got, flux), 0);
    got = generate("a wall",
                   "model=%s transformer=" QWEN TRANSFORMER " text-encoder=" FILES "qwen_text_encoder.gguf vae=%s",
                   without_weights(QWEN, "configs"), vae_with_original_names("qwen_image", QWEN VAE));
    assert_int_equal(difference(got, qwen), 0);
}

// The hub's cache has the configs, as after a first run, and no weights.
static void the_transformers_file_names_its_pipeline(void **state) {
    (void)state;
    static const char encoders[] = "text-encoder=" QWEN TEXT_ENCODER " vae=" QWEN VAE;
    setenv("HF_HUB_CACHE", test_path("hub"), 1);
    setenv("HF_HUB_OFFLINE", "1", 1);
    without_weights(QWEN, "hub/models--Qwen--Qwen-Image/snapshots/" COMMIT);
    test_write("hub/models--Qwen--Qwen-Image/refs/main", COMMIT);
    const picture expected = generate("a wall", "model=" QWEN);
    assert_int_equal(difference(generate("a wall", "transformer=" QWEN TRANSFORMER " %s", encoders), expected), 0);

    test_copy_file(FILES "flux2_q8_0.gguf", test_path("klein-Base.gguf"));
    assert_refused(try_to_generate("a", "transformer=%s %s", test_path("klein-Base.gguf"), encoders), "klein-base-4B");
    assert_refused(try_to_generate("a", "transformer=" FILES "flux2_q8_0.gguf %s", encoders), "FLUX.2-klein-4B");
    assert_refused(try_to_generate("a", "%s", encoders), "give all of --transformer");
    assert_refused(try_to_generate("a", "transformer=" QWEN VAE " %s", encoders), "holds a VAE");
}

static void files_of_another_part_or_model_are_refused(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"vae=" QWEN TEXT_ENCODER, "holds a language model or text encoder, which is not what --vae takes"},
        {"text-encoder=" QWEN TRANSFORMER, "holds Qwen-Image, which is not what --text-encoder takes"},
        {"vae=" FLUX VAE, "encoder.conv_in.weight does not have the shape"},
        {"text-encoder=" FLUX TEXT_ENCODER, "is not read as this pipeline's"},
        {"strength=2", "without --adapter"},
    };
    for (size_t i = 0; i < OW_COUNT(cases); i++)
        assert_refused(try_to_generate("a", "model=" QWEN " %s", cases[i][0]), cases[i][1]);
}

// ---- LoRAs ----

typedef struct {
    const char *prefix, *down, *up;
    float scale;        // that the file stands for
    bool flat;          // with kohya's underscores
    const char *alpha;  // NULL, or the type of each layer's
    const char *config; // NULL, or PEFT's
    bool lokr;
} spelling;

static const spelling spellings[] = {
    {"lora_unet_", "lora_down", "lora_up", 0.5F, true, "I64"},
    {"diffusion_model.", "lora_A", "lora_B", 1},
    {"", "lora_A.default", "lora_B.default", 1},
    {"lora_transformer_", "lora.down", "lora.up", 1.5F, true, "F32"},
    {"transformer.", "lora_A", "lora_B", 2 / 1.41421356F,
     .config = "{\"transformer.r\": 2, \"transformer.lora_alpha\": 9, \"transformer.use_rslora\": true,"
               " \"transformer.alpha_pattern\": {\".*\": 2}}"},
};

static float *add_factor(const char *layer, const char *which, int64_t rows, int64_t cols) {
    float *values =
        add(&lora, ow_arena_format(&lora.arena, strstr(which, "lokr") ? "%s.%s" : "%s.%s.weight", layer, which),
            (ow_stored_tensor){.dimensions = 2, .shape = {rows, cols}});
    for (int64_t i = 0; i < rows * cols; i++)
        values[i] = (float)(ow_uniform(ow_mix(lora.count, (uint64_t)i)) - 0.5) / 2;
    return values;
}

static void add_alpha(const char *layer, const spelling *how) {
    float *alpha = add(&lora, ow_arena_format(&lora.arena, "%s.alpha", layer), (ow_stored_tensor){0});
    *alpha = how->scale * RANK;
    if (strcmp(how->alpha, "I64") == 0) {
        memcpy(alpha, &(int64_t){(int64_t)*alpha}, sizeof(int64_t));
        lora.tensors[lora.count - 1].type = "I64";
        lora.tensors[lora.count - 1].bytes = sizeof(int64_t);
    }
}

// `which` is a whole factor's name. Returns the factor.
static const float *add_lokr_factor(const char *layer, const char *which, bool whole, int64_t rows, int64_t cols) {
    if (whole)
        return add_factor(layer, which, rows, cols);
    const float *a = add_factor(layer, ow_arena_format(&lora.arena, "%s_a", which), rows, RANK),
                *b = add_factor(layer, ow_arena_format(&lora.arena, "%s_b", which), RANK, cols);
    float *product = ow_arena_alloc(&lora.arena, (size_t)(rows * cols), sizeof *product);
    for (int64_t i = 0; i < rows * cols * RANK; i++)
        product[i / RANK] += a[i / RANK / cols * RANK + i % RANK] * b[i % RANK * cols + i / RANK % cols];
    return product;
}

// Layers take turns in which factors are whole. With 4 rows in w1, the parts of a fused layer start within its blocks.
static void add_lokr(const char *layer, const spelling *how, float strength, const ow_stored_tensor *t, float *merged) {
    static int turn;
    const int64_t rows = t->shape[0], cols = t->shape[1], height = rows / 4, width = cols / 2;
    const bool whole[] = {turn % 4 < 2, turn % 2 == 0};
    assert_true(rows % 4 == 0 && cols % 2 == 0);
    const float *w1 = add_lokr_factor(layer, "lokr_w1", whole[0], 4, 2),
                *w2 = add_lokr_factor(layer, "lokr_w2", whole[1], height, width);
    add_alpha(layer, how);
    strength *= whole[0] && whole[1] ? 1 : how->scale;
    for (int64_t y = 0; y < rows; y++)
        for (int64_t x = 0; x < cols; x++)
            merged[y * cols + x] += strength * w1[y / height * 2 + x / width] * w2[y % height * width + x % width];
    turn++;
}

// Writes a LoRA on every matrix of a transformer's file, under that file's names; and that file with the LoRA merged
// in.
static void write_lora_and_merge(const char *transformer, const spelling *how, float strength) {
    OW_SCOPED(ow_weights_close) ow_weights base = {0};
    assert_ok(ow_weights_add_file(&base, transformer, NULL, &test_error));
    for (const ow_stored_tensor *t = base.tensors; t < base.tensors + base.tensor_count; t++) {
        const char *name = t->name + (ow_starts_with(t->name, "model.") ? strlen("model.diffusion_model.") : 0);
        float *merged = add_copy(&other, name, t);
        if (t->dimensions != 2 || !ow_ends_with(name, ".weight"))
            continue;
        char layer[256];
        snprintf(layer, sizeof layer, "%s%.*s", how->prefix, (int)(strrchr(name, '.') - name), name);
        for (char *dot; how->flat && (dot = strchr(layer, '.'));)
            *dot = '_';
        if (how->lokr) {
            add_lokr(layer, how, strength, t, merged);
            continue;
        }
        const int64_t rows = t->shape[0], cols = t->shape[1];
        const float *a = add_factor(layer, how->down, RANK, cols), *b = add_factor(layer, how->up, rows, RANK);
        if (how->alpha)
            add_alpha(layer, how);
        for (int64_t i = 0; i < rows * cols * RANK; i++)
            merged[i / RANK] +=
                strength * how->scale * b[i / RANK / cols * RANK + i % RANK] * a[i % RANK * cols + i / RANK % cols];
    }
    save(&lora, "lora.safetensors", how->config);
    save(&other, "merged.safetensors", NULL);
}

static void expect_merged_image(const char *model, const char *transformer, const spelling *how, float strength) {
    write_lora_and_merge(transformer, how, strength);
    const picture merged = generate("a wall", "model=%s transformer=%s", model, test_path("merged.safetensors"));
    const picture adapted =
        generate("a wall", "model=%s adapter=%s strength=%g", model, test_path("lora.safetensors"), strength);
    assert_in_range(difference(adapted, merged), 0, 1);
    assert_int_equal(difference(adapted, generate("a wall", "model=%s", model)) > 20, strength != 0);
}

// klein's own names have fused layers, and one whose halves diffusers swaps.
static void a_lora_on_every_layer_gives_the_merged_models_image(void **state) {
    (void)state;
    static const float strengths[OW_COUNT(spellings)] = {1, 0.5F, -1, 1, 1};
    for (size_t i = 0; i < OW_COUNT(spellings); i++)
        expect_merged_image(QWEN, QWEN TRANSFORMER, &spellings[i], strengths[i]);
    expect_merged_image(QWEN, QWEN TRANSFORMER, &spellings[1], 0);
    expect_merged_image(FLUX, FILES "flux2_bf16.safetensors", &spellings[0], 1);
}

// In f32, so that the sum is not rounded.
static void a_lokr_gives_the_merged_models_image(void **state) {
    (void)state;
    char given[1024];
    write_lora_and_merge(FILES "flux2_bf16.safetensors", &spellings[1], 0);
    test_copy_file(test_path("merged.safetensors"), test_path("wide.safetensors"));
    write_lora_and_merge(FILES "flux2_bf16.safetensors",
                         &(spelling){"diffusion_model.", .scale = 3, .alpha = "F32", .lokr = true}, 2);
    const picture merged = generate("a wall", "model=" FLUX " transformer=%s", test_path("merged.safetensors"));
    snprintf(given, sizeof given, "model=" FLUX " adapter=%s strength=2", test_path("lora.safetensors"));
    assert_true(difference(merged, generate("a wall", "model=" FLUX)) > 20);
    assert_in_range(difference(generate("a wall", "%s transformer=%s", given, test_path("wide.safetensors")), merged),
                    0, 1);
    const picture held = generate("a wall", "%s transformer=" FILES "flux2_q8_0.gguf", given);
    assert_in_range(difference(held, merged), 0, 10);
    assert_int_equal(
        difference(generate("a wall", "%s transformer=" FILES "flux2_q8_0.gguf offload=simplex", given), held), 0);
    assert_refused(try_to_generate("a", "%s quantize=int8", given), "--quantize: a LoKr");
    assert_refused(try_to_generate("a", "model=" QWEN " adapter=%s", test_path("lora.safetensors")), "another model");

    training t = {FLUX, test_path("generated.png"), test_path("trained"), "resolution=16 caption=a steps=1"};
    snprintf(given, sizeof given, "adapter=%s", test_path("lora.safetensors"));
    assert_refused(training_run(&t, given), "only a LoRA can be trained on");
    snprintf(given, sizeof given, "training-adapter=%s", test_path("lora.safetensors"));
    assert_refused(training_run(&t, given), "is a LoKr");
}

static void tensors_for_the_text_encoder_are_left_out_with_a_warning(void **state) {
    (void)state;
    OW_SCOPED(ow_weights_close) ow_weights plain = {0};
    char words[1024];
    write_lora_and_merge(QWEN TRANSFORMER, &spellings[1], 1);
    assert_ok(ow_weights_add_file(&plain, test_path("lora.safetensors"), NULL, &test_error));
    for (const ow_stored_tensor *t = plain.tensors; t < plain.tensors + plain.tensor_count; t++)
        add_copy(&lora, t->name, t);
    add_factor("lora_te_layers_0_mlp_up_proj", "lora_down", RANK, 8);
    add_factor("text_encoder.layers.0.mlp.up_proj", "lora_B", 8, RANK);
    snprintf(words, sizeof words, "adapter=%s", save(&lora, "both.safetensors", NULL));
    assert_int_equal(difference(generate("a wall", "model=" QWEN " %s", words),
                                generate("a wall", "model=" QWEN " adapter=%s", test_path("lora.safetensors"))),
                     0);
    training t = {QWEN, test_path("generated.png"), test_path("without"), "resolution=16 caption=a steps=1"};
    assert_ok(training_run(&t, words));
    assert_contains(t.said, "its 2 tensors for the text encoder are left out");
}

// Its comfyui.json lists each tensor's name and shape, and diffusers' tensors that lie end to end in it.
static const char *transformer_with_original_names(const char *pipeline, const char *path) {
    json_auto_t *list = json_load_file(ow_arena_format(&other.arena, PIPELINES "%s/comfyui.json", pipeline), 0, NULL);
    OW_SCOPED(ow_weights_close) ow_weights weights = {0};
    assert_ok(ow_weights_add_file(&weights, path, NULL, &test_error));
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *entry = json_array_get(list, i), *shape = json_array_get(entry, 1);
        ow_stored_tensor whole = {.dimensions = (int)json_array_size(shape)};
        for (int d = 0; d < whole.dimensions; d++)
            whole.shape[d] = json_integer_value(json_array_get(shape, (size_t)d));
        float *values = add(&other, json_string_value(json_array_get(entry, 0)), whole);
        for (size_t part = 0; part < json_array_size(json_array_get(entry, 2)); part++)
            values += read_values(
                ow_weights_find(&weights, json_string_value(json_array_get(json_array_get(entry, 2), part))), values);
    }
    return save(&other, "original.safetensors", NULL);
}

static void the_other_families_take_their_files_and_loras_too(void **state) {
    (void)state;
    static const char *const pipelines[] = {"z_image", "krea2", "qwen_image21"};
    const char *steps = usual_steps;
    for (size_t i = 0; i < OW_COUNT(pipelines); i++) {
        usual_steps = strcmp(pipelines[i], "qwen_image21") == 0 ? "" : usual_steps; // that pipeline fixes its own
        OW_SCOPED(ow_arena_free) ow_arena paths = {0};
        const char *model = ow_arena_format(&paths, PIPELINES "%s/model", pipelines[i]);
        const char *transformer =
            transformer_with_original_names(pipelines[i], ow_arena_format(&paths, "%s" TRANSFORMER, model));
        const char *vae = vae_with_original_names(pipelines[i], ow_arena_format(&paths, "%s" VAE, model));
        const picture got = generate("a wall", "model=%s transformer=%s text-encoder=%s" TEXT_ENCODER " vae=%s",
                                     without_weights(model, "configs"), transformer, model, vae);
        assert_int_equal(difference(got, generate("a wall", "model=%s", model)), 0);
        expect_merged_image(model, transformer, &spellings[i % 2], 1);
    }
    usual_steps = steps;
}

static void training_goes_on_from_it_and_keeps_all_its_layers(void **state) {
    (void)state;
    char words[2048];
    write_lora_and_merge(QWEN TRANSFORMER, &spellings[0], 1);
    const picture before = generate("a wall", "model=" QWEN " adapter=%s", test_path("lora.safetensors"));
    snprintf(words, sizeof words,
             "adapter=%s transformer=" QWEN TRANSFORMER " text-encoder=" QWEN TEXT_ENCODER " vae=" QWEN VAE
             " resolution=16 caption=a steps=1 lr=1e-9 type=f32",
             test_path("lora.safetensors"));
    training t = {without_weights(QWEN, "configs"), test_path("generated.png"), test_path("trained"), words};
    assert_ok(training_run(&t, ""));
    assert_contains(t.said, "applied and saved, but not trained");
    assert_in_range(difference(generate("a wall", "adapter=%s", t.output), before), 0, 1); // run.yaml has the files
}

static void what_is_no_plain_lora_is_refused_by_name(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"lora_unet_transformer_blocks_0_attn_to_q.dora_scale", "DoRA"},
        {"diffusion_model.transformer_blocks.0.attn.to_q.lokr_w1", "no part of a whole LoKr"},
        {"diffusion_model.transformer_blocks.0.attn.to_q.hada_w1_a", "LoHa"},
        {"lora_te_layers_0_mlp_up_proj.lora_down.weight", "text encoder"},
        {"diffusion_model.transformer_blocks.9.attn.to_q.lora_A.weight", "another model"},
        {"img_in.lora_A.weight", "not half of a whole LoRA"},
    };
    for (size_t i = 0; i < OW_COUNT(cases); i++) {
        add(&lora, cases[i][0], (ow_stored_tensor){.dimensions = 2, .shape = {1, 1}});
        assert_refused(try_to_generate("a", "model=" QWEN " adapter=%s", save(&lora, "odd", NULL)), cases[i][1]);
        assert_contains(test_error.message, cases[i][0]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(three_files_give_the_pipelines_image),
        cmocka_unit_test(the_transformers_file_names_its_pipeline),
        cmocka_unit_test(files_of_another_part_or_model_are_refused),
        cmocka_unit_test(a_lora_on_every_layer_gives_the_merged_models_image),
        cmocka_unit_test(a_lokr_gives_the_merged_models_image),
        cmocka_unit_test(tensors_for_the_text_encoder_are_left_out_with_a_warning),
        cmocka_unit_test(the_other_families_take_their_files_and_loras_too),
        cmocka_unit_test(training_goes_on_from_it_and_keeps_all_its_layers),
        cmocka_unit_test(what_is_no_plain_lora_is_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
