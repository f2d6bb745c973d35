// --config with the files of TRL, axolotl, LLaMA-Factory, OneTrainer and musubi-tuner.
#include "base/numbers.h"
#include "options/sources.h"
#include "support/test.h"
#include "support/tiny_model.h"

#include <math.h>
#include <stdio.h>

#define TRL "model_name_or_path: owner/model\noutput_dir: out\ndataset_name: owner/set\n"
#define AXOLOTL "base_model: owner/model\noutput_dir: out\nlearning_rate: 0.0002\n"
#define CHATS "datasets:\n  - path: owner/chats\n    type: chat_template\n"

static test_listener heard;
static ow_options *got;

static ow_status import(const char *text, const char *flags) {
    OW_SCOPED(ow_options_free_at) ow_options *given = ow_options_new(OW_TRAIN);
    assert_ok(ow_options_set(given, "config", test_write("theirs.yaml", text), &test_error));
    test_set_options(given, flags);
    test_listener_free(&heard);
    test_listen(&heard);
    ow_options_free(got);
    return ow_options_complete(given, NULL, &heard.callbacks, &got, &test_error);
}

static void trls_defaults_count_where_its_file_is_silent(void **state) {
    (void)state;
    assert_ok(import(TRL "lora_r: 4\n", ""));
    assert_true(got->method == OW_METHOD_FULL && got->lr == 2e-5 && got->epochs == 3 && got->max_length == 1024);
    assert_true(got->schedule == OW_SCHEDULE_LINEAR && got->warmup == 0 && got->batch_size == 8);
    assert_contains(heard.messages.data, "by the default of num_train_epochs\n");
    assert_contains(heard.messages.data, "no effect here: lora_r\n");
    assert_contains(heard.messages.data, "--train-on all takes all of it");

    assert_ok(import(TRL
                     "use_peft: true\nuse_rslora: true\nload_in_4bit: true\ndataset_config: en\neval_strategy: steps\n"
                     "eval_steps: 50\nper_device_train_batch_size: 2\ngradient_accumulation_steps: 3\nmax_steps: -1\n"
                     "num_train_epochs: 2.0\nassistant_only_loss: true\nadam_epsilon: 1.0e-08\n",
                     "lr=0.5"));
    assert_true(got->rank == 16 && got->alpha == 128 && got->dropout == 0.05 && got->quantize == OW_QUANTIZE_NF4);
    assert_true(got->batch_size == 6 && got->epochs == 2 && got->steps == 0 && got->eval_every == 50 && got->lr == 0.5);
    assert_string_equal(got->targets, "q_proj,v_proj");
    assert_string_equal(got->data, "owner/set:en");
    assert_string_equal(got->eval_data, "owner/set:en/test");
    assert_null(strstr(heard.messages.data, "warning"));
}

static void target_parameters_become_experts(void **state) {
    (void)state;
#define PARAMETERS TRL "use_peft: true\nlora_r: 4\nlora_target_modules: all-linear\nlora_target_parameters: "
    assert_ok(import(PARAMETERS "[mlp.experts.gate_up_proj, mlp.experts.down_proj]\n", ""));
    assert_string_equal(got->targets, "all-linear,experts");
    assert_int_equal(got->expert_rank, 4);
    assert_ok(import(PARAMETERS "[mlp.experts.gate_up_proj, mlp.experts.down_proj]\n", "targets=o_proj"));
    assert_refused(import(PARAMETERS "[7.mlp.experts.down_proj]\n", ""), "lora_target_parameters");
}

static void trls_trainer_is_told_by_its_keys(void **state) {
    (void)state;
    assert_ok(import(TRL "beta: 0.05\n", ""));
    assert_true(got->objective == OW_OBJECTIVE_DPO && got->beta == 0.05 && got->lr == 1e-6);
    assert_contains(heard.messages.data, "is taken for DPO's");
    assert_ok(import(TRL "beta: 0.05\n", "objective=orpo"));
    assert_true(got->objective == OW_OBJECTIVE_ORPO && got->beta == 0.05);
#define GRPO TRL "reward_funcs: [accuracy_reward]\nnum_generations: 4\ngradient_accumulation_steps: 2\nepsilon: 0.2\n"
    assert_refused(import(GRPO, ""), "cannot honour reward_funcs;");
    assert_ok(import(GRPO, "reward=number"));
    assert_true(got->objective == OW_OBJECTIVE_GRPO && got->group_size == 4 && got->batch_size == 4 &&
                got->max_new_tokens == 512);
}

static void axolotls_packs_are_a_batch_of_tokens(void **state) {
    (void)state;
    assert_ok(import(
        AXOLOTL
        "datasets:\n  - {path: owner/chats, type: chat_template, field_messages: turns, split: train_sft,\n"
        "     message_property_mappings: {role: from, content: value}}\n"
        "adapter: qlora\nload_in_4bit: true\nlora_r: 32\nlora_alpha: 16\nlora_target_linear: true\nlora_model_dir:\n"
        "sequence_len: 2_048\nsample_packing: true\nmicro_batch_size: 2\ngradient_accumulation_steps: 4\n"
        "val_set_size: 0.05\nearly_stopping_patience: 3\noptimizer: adamw_bnb_8bit\nwarmup_steps: 10\n"
        "lora_modules_to_save: [lm_head, embed_tokens]\nspecial_tokens: {pad_token: x}\nwandb_project: secret\n",
        ""));
    assert_true(got->batch_tokens == 8 * 2048 && got->rank == 32 && got->alpha == 16 && got->train_embeddings &&
                !got->adapter);
    assert_true(got->eval_split == 0.05 && got->patience == 3 && got->warmup == 10 &&
                got->schedule == OW_SCHEDULE_COSINE);
    assert_string_equal(got->data, "owner/chats:train_sft");
    assert_string_equal(got->columns, "messages=turns");
    assert_contains(heard.messages.data, "theirs.yaml:19: optimizer: AdamW's moments");
    assert_null(strstr(heard.messages.data, "secret"));

    assert_ok(import(AXOLOTL CHATS "sample_packing: true\nrl: grpo\ntrl: {beta: 0.01, num_generations: "
                                   "2}\nlr_scheduler: constant\nwarmup_steps: 9\n",
                     "reward=exact"));
    assert_true(got->beta == 0.01 && got->group_size == 2 && got->warmup == 0 && got->method == OW_METHOD_FULL);
}

static void llama_factorys_data_sets_are_looked_up(void **state) {
    (void)state;
    test_write("data/dataset_info.json",
               "{\"faq\": {\"file_name\": \"faq.json\", \"columns\": {\"prompt\": \"q\", \"response\": \"a\"}},"
               "\"web\": {\"hf_hub_url\": \"owner/web\", \"subset\": \"en\"},"
               "\"photos\": {\"file_name\": \"p.json\", \"columns\": {\"images\": \"scans\"}},"
               "\"clips\": {\"file_name\": \"c.json\", \"columns\": {\"videos\": \"videos\"}}}");
    char text[1024];
#define FACTORY(sets, more)                                                                      \
    (snprintf(text, sizeof text,                                                                 \
              "{\"model_name_or_path\": \"m\", \"output_dir\": \"out\", \"dataset_dir\": '%s', " \
              "\"dataset\": \"" sets "\"" more "}",                                              \
              test_path("data")),                                                                \
     text)
    assert_ok(import(FACTORY("faq", ", \"lora_rank\": 4, \"lora_target\": \"q_proj, k_proj\", \"val_size\": 20"), ""));
    assert_true(got->method == OW_METHOD_LORA && got->alpha == 8 && got->lr == 5e-5 && got->eval_split == 20);
    assert_true(ow_ends_with(got->data, "data/faq.json"));
    assert_string_equal(got->columns, "prompt=q,completion=a");
    assert_string_equal(got->targets, "q_proj,k_proj");
    assert_ok(import(FACTORY("web", ", stage: dpo, pref_loss: orpo, pref_beta: 0.3"), ""));
    assert_true(got->objective == OW_OBJECTIVE_ORPO && got->beta == 0.3);
    assert_string_equal(got->data, "owner/web:en");
    assert_refused(import(FACTORY("faq,web", ""), ""), "cannot honour dataset;");
    assert_refused(import(FACTORY("clips,lost", ""), ""), "cannot honour dataset;");
    assert_contains(heard.messages.data, "clips has videos");
    assert_contains(heard.messages.data, "lost has no file_name");
    assert_ok(import(FACTORY("lost", ""), "data=mine.jsonl"));

    assert_ok(import(FACTORY("photos", ", image_max_pixels: 262144, freeze_vision_tower: false"), ""));
    assert_string_equal(got->columns, "images=scans");
    assert_int_equal(got->max_pixels, 262144);
    assert_string_equal(got->targets, "all-linear,vision");
    assert_contains(heard.messages.data, "the projector is adapted");
    assert_ok(import(FACTORY("photos", ", lora_target: q_proj, freeze_vision_tower: false"), ""));
    assert_string_equal(got->targets, "q_proj,vision");
    assert_ok(import(FACTORY("photos", ", lora_target: all, freeze_vision_tower: true"), ""));
    assert_string_equal(got->targets, "all-linear");
#define FULL ", finetuning_type: full, freeze_language_model: false, "
    assert_ok(import(FACTORY("photos", FULL "freeze_vision_tower: true, freeze_multi_modal_projector: true"), ""));
    assert_refused(import(FACTORY("photos", FULL "freeze_vision_tower: false"), ""), "honour freeze_vision_tower;");
}

static void all_that_cannot_be_honoured_is_listed_at_once(void **state) {
    (void)state;
    static const char text[] = AXOLOTL
        "datasets: [{path: owner/set, split: 'train[:1%]'}]\nadapter: lora\nlora_r: many\npeft_use_dora: true\n"
        "optimizer: muon\nnum_epochs: 0.5\nadam_beta2: 0.95\nnew_trick: 3\nother_trick: false\nweight_decay: -1\n";
    assert_refused(
        import(text, ""),
        "cannot honour lora_r, num_epochs, optimizer, datasets, peft_use_dora, adam_beta2, new_trick, weight_decay;");
    assert_contains(heard.messages.data, "theirs.yaml:10: adam_beta2 cannot be honoured: AdamW's beta2 is 0.999\n");
    assert_refused(import(text, "data=d steps=5 optimizer=sgd weight-decay=0"),
                   "cannot honour lora_r, peft_use_dora, adam_beta2, new_trick;");
    assert_ok(import(text, "data=d skip-unsupported"));
    assert_contains(heard.messages.data, "new_trick is skipped");
    assert_true(got->optimizer == OW_OPTIMIZER_ADAMW && got->weight_decay == 0 && got->lr == 2e-4);
}

static void aliases_are_followed_but_not_without_end(void **state) {
    (void)state;
    assert_ok(import("<<: {seed: &n 7}\nmax_steps: *n\n" TRL, ""));
    assert_true(got->seed == 7 && got->steps == 7);
    assert_refused(import(TRL "loop: &a [*a, *a]\n", ""), "theirs.yaml:1:");
    assert_refused(import(TRL "seed: 'open\n", ""), "theirs.yaml:4: broken YAML");
}

#define ONETRAINER                                                                                          \
    "{\"base_model_name\": \"Qwen/Qwen-Image\", \"model_type\": \"QWEN\", \"training_method\": \"LORA\",\n" \
    " \"text_encoder\": {\"train\": false, \"weight_dtype\": \"FLOAT_8\"},\n"

static void onetrainers_defaults_count_where_a_preset_is_silent(void **state) {
    (void)state;
    assert_ok(import(ONETRAINER
                     "\"batch_size\": 2, \"learning_rate\": 3e-05, \"gradient_accumulation_steps\": 4,\n"
                     "\"transformer\": {\"weight_dtype\": \"INT_W8A8\", \"offload_fraction\": 0.7},\n"
                     "\"layer_filter\": \"attn, to_q\", \"dynamic_timestep_shifting\": true, \"noising_bias\": 0.0}",
                     "data=d output=o"));
    assert_true(got->rank == 16 && got->alpha == 1 && got->lr == 3e-5 && got->batch_size == 8 && got->warmup == 50);
    assert_true(got->epochs == 100 && got->weight_decay == 0.01 && got->caption_dropout == 0 && got->caption_variants);
    assert_true(got->timesteps == OW_TIMESTEPS_UNIFORM && got->quantize == OW_QUANTIZE_INT8);
    assert_string_equal(got->timestep_shift_text, "dynamic");
    assert_string_equal(got->targets, "attn,^.*\\Qto_q");
    assert_null(strstr(heard.messages.data, "warning"));
    assert_refused(
        import(ONETRAINER
               "\"peft_type\": \"LOHA\",\n\"offset_noise_weight\": 0.1, \"optimizer\": {\"optimizer\": \"PRODIGY\"}}",
               "data=d output=o"),
        "cannot honour peft_type, optimizer.optimizer, offset_noise_weight;");
    assert_contains(heard.messages.data, "theirs.yaml:4: offset_noise_weight cannot");
}

static void onetrainers_concepts_are_the_data(void **state) {
#define CONCEPT(path)                                                                                         \
    "{\"path\": \"" path "\", \"image\": {\"enable_random_flip\": true}, \"text_variations\": 5,\n\"text\": " \
    "{\"enable_tag_shuffling\": true}"
    char text[1024];
    (void)state;
    const char *list =
        test_write("concepts.json",
                   "[\n" CONCEPT("a") ", \"balancing\": 3.0},\n" CONCEPT(
                       "b") "},\n"
                            "{\"path\": \"c\", \"enabled\": false}, {\"path\": \"v\", \"type\": \"VALIDATION\"}\n]\n");
    snprintf(text, sizeof text,
             ONETRAINER "\"concept_file_name\": '%s', \"concepts\": null, \"validation\": true,\n"
                        "\"output_model_destination\": \"models/dog.safetensors\", \"resolution\": \"512, 768\"}",
             list);
    assert_ok(import(text, ""));
    assert_true(got->data_list.count == 2 && got->flip && got->shuffle_tags == 5 && got->keep_tags == 1);
    assert_true(got->resolutions.count == 2 && got->resolutions.items[1] == 768);
    assert_string_equal(got->repeats_text, "3,1");
    assert_string_equal(got->eval_data, "v");
    assert_string_equal(got->output, "models/dog");
    assert_refused(
        import(ONETRAINER "\"concepts\": [" CONCEPT("a") "}, {\"path\": \"b\", \"loss_weight\": 0.5}]}", "output=o"),
        "cannot honour concepts;");
    assert_contains(heard.messages.data, "b has a loss_weight");
    assert_contains(heard.messages.data, "only some concepts ask for --flip");
}

static void musubis_data_sets_are_folders_at_resolutions(void **state) {
#define DATA_SET(folder) "[[datasets]]\r\nimage_directory = " folder "\r\n"
    (void)state;
    static const char file[] = "\xef\xbb\xbf# mine\r\n"
                               "[general]\r\n"
                               "resolution = [\r\n  1024, # wide\r\n  256,\r\n]\r\n"
                               "batch_size=3#images\r\n"
                               "caption_extension = \".txt\"\r\n"
                               "enable_bucket = true\r\n\r\n"
                               "[[datasets]]\r\n"
                               "image_directory = 'C:\\new #1'\r\n"
                               "num_repeats = 1_0 # often\r\n"
                               "control_directory = \"c\"\r\n"
                               "[[datasets]]\r\n"
                               "image_directory = 'C:\\new #1'\r\n"
                               "num_repeats = 10\r\n"
                               "control_directory = \"c\"\r\n"
                               "resolution = 768";
    assert_ok(import(file, "model=m output=o"));
    assert_true(got->data_list.count == 1 && got->controls.count == 1 && got->batch_size == 3);
    assert_string_equal(got->data, "C:\\new #1");
    assert_string_equal(got->repeats_text, "10");
    assert_string_equal(got->resolution_text, "512,768");
    assert_null(strstr(heard.messages.data, "warning"));
    assert_refused(import(DATA_SET("\"a\"") "[[datasets]]\nvideo_directory = \"v\"\n", "model=m output=o"),
                   "cannot honour datasets.2.video_directory;");
    static const char *const unread[] = {DATA_SET("\"C:\\Users\""), DATA_SET("my #1"), DATA_SET("'''a'''"),
                                         DATA_SET("&x 'a'"),        DATA_SET("1 2"),   DATA_SET("{a = 1}")};
    for (size_t i = 0; i < OW_COUNT(unread); i++)
        assert_refused(import(unread[i], "model=m output=o"), "theirs.yaml:2: broken TOML");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(trls_defaults_count_where_its_file_is_silent),
        cmocka_unit_test(trls_trainer_is_told_by_its_keys),
        cmocka_unit_test(target_parameters_become_experts),
        cmocka_unit_test(axolotls_packs_are_a_batch_of_tokens),
        cmocka_unit_test(llama_factorys_data_sets_are_looked_up),
        cmocka_unit_test(onetrainers_defaults_count_where_a_preset_is_silent),
        cmocka_unit_test(onetrainers_concepts_are_the_data),
        cmocka_unit_test(musubis_data_sets_are_folders_at_resolutions),
        cmocka_unit_test(all_that_cannot_be_honoured_is_listed_at_once),
        cmocka_unit_test(aliases_are_followed_but_not_without_end),
    };
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    ow_options_free(got);
    test_listener_free(&heard);
    return failures;
}
