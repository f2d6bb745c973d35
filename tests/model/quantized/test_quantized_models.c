// Whole runs on checkpoints that are already quantized. make_fixtures.py wrote them, and what the peers compute.
#include "support/test.h"

#include "base/numbers.h"
#include "model/model.h"
#include "os/path.h"
#include "support/golden.h"
#include "support/tiny_model.h"

#include <math.h>

#define FIXTURES SOURCE_FOLDER "/tests/model/quantized/fixtures"
#define MODEL(name) FIXTURES "/" name "/model"
#define INTEGERS(name) SOURCE_FOLDER "/tests/model/quantized/integer_fixtures/" name "/model"

static const char *const models[] = {MODEL("nf4"),    MODEL("fp8"),     MODEL("mxfp4"),
                                     INTEGERS("awq"), INTEGERS("gptq"), INTEGERS("compressed")};

static void loss_and_gradient_are_the_peers(void **state) {
    (void)state;
    golden_for_one("../model/quantized/fixtures/nf4", golden_check_training, "offload=none");
    golden_for_one("../model/quantized/fixtures/fp8", golden_check_training, "offload=simplex");
    golden_for_one("../model/quantized/fixtures/mxfp4", golden_check_training, "offload=simplex");
    golden_for_one("../model/quantized/integer_fixtures/awq", golden_check_training, "offload=simplex");
    golden_for_one("../model/quantized/integer_fixtures/gptq", golden_check_training, "offload=none");
    golden_for_one("../model/quantized/integer_fixtures/compressed", golden_check_training, "offload=simplex");
}

typedef struct {
    uint64_t hash;
    double loss;
} outcome;

// The messages must hold `said`, and no tensor may go unused.
static outcome train(const char *model, const char *words, const char *said) {
    const char *output = test_path("out");
    ow_options *options = ow_options_new(OW_TRAIN);
    test_listener listener;
    test_listen(&listener);
    assert_ok(ow_options_set(options, "model", model, &test_error));
    assert_ok(ow_options_set(options, "data", SOURCE_FOLDER "/tests/golden/records.jsonl", &test_error));
    assert_ok(ow_options_set(options, "output", output, &test_error));
    assert_ok(ow_options_set(options, "scratch", test_path("scratch"), &test_error));
    test_set_options(options, "device=cpu precision=f32 threads=2 rank=2 steps=2 batch-size=2 no-shuffle overwrite");
    test_set_options(options, words);
    assert_ok(ow_run(options, &listener.callbacks, &test_error));
    assert_contains(listener.messages.data, said);
    assert_null(strstr(listener.messages.data, "no use for"));
    json_t *metrics = test_read_metrics(output);
    const outcome result = {test_weights_hash(output), test_number(json_array_get(metrics, 0), "loss")};
    json_decref(metrics);
    test_listener_free(&listener);
    ow_options_free(options);
    return result;
}

static void streaming_changes_no_bit(void **state) {
    (void)state;
    const char *const said[] = {"nf4", "activations are not quantized", "mxfp4", "q5_0", "q4_0", "q4_bf16"};
    for (size_t i = 0; i < OW_COUNT(models); i++) {
        const uint64_t resident = train(models[i], "offload=none", said[i]).hash;
        assert_int_equal(train(models[i], "offload=simplex threads=1", "").hash, resident);
        assert_int_equal(train(models[i], "offload=duplex", "").hash, resident);
    }
}

static void quantizing_again_is_said_aloud(void **state) {
    (void)state;
    const outcome stored = train(MODEL("fp8"), "offload=simplex", "");
    assert_int_equal(train(MODEL("fp8"), "quantize=fp8", "already in fp8").hash, stored.hash);
    const outcome twice = train(MODEL("fp8"), "quantize=int8 offload=simplex", "a second time");
    assert_true(twice.loss != stored.loss && fabs(twice.loss - stored.loss) < 0.02 * stored.loss);
    assert_int_equal(train(MODEL("fp8"), "quantize=int8 offload=none", "a second time").hash, twice.hash);
    train(MODEL("nf4"), "quantize=nf4", "already in nf4"); // but for one layer, and those that are too narrow
}

static void the_config_alone_tells_each_dtype(void **state) {
    (void)state;
    for (size_t i = 0; i < OW_COUNT(models); i++) {
        ow_model expected, bound;
        assert_ok(ow_model_open(models[i], &(ow_callbacks){0}, &expected, &test_error));
        assert_ok(ow_model_open(models[i], &(ow_callbacks){0}, &bound, &test_error));
        assert_ok(ow_model_bind(&bound, &(ow_callbacks){0}, &test_error));
        uint64_t bytes = 0;
        for (size_t id = 1; id < expected.graph.value_count; id++) {
            const ow_value *value = &bound.graph.values[id];
            if (value->dtype != expected.graph.values[id].dtype)
                fail_msg("%s of %s is in %s", value->name, models[i], ow_dtype_name(value->dtype));
            bytes += value->name ? ow_value_bytes(value) : 0;
        }
        assert_int_equal(expected.stored_bytes, bytes);
        ow_model_close(&expected);
        ow_model_close(&bound);
    }
}

// The dtype that the first block's up_proj is expected in.
static ow_status expect(const char *settings, ow_dtype *dtype) {
    json_t *config;
    assert_ok(ow_json_read_object(MODEL("nf4") "/config.json", &config, &test_error));
    assert_int_equal(json_object_set_new(config, "quantization_config", json_loads(settings, 0, NULL)), 0);
    ow_model model;
    const char *folder = test_path("configured"), *path = test_write("configured/config.json", "");
    assert_int_equal(json_dump_file(config, path, 0), 0);
    const ow_status status = ow_model_open(folder, &(ow_callbacks){0}, &model, &test_error);
    if (status == OW_OK)
        *dtype = model.graph.values[ow_graph_find(&model.graph, "model.layers.0.mlp.up_proj.weight")].dtype;
    ow_model_close(&model);
    json_decref(config);
    return status;
}

#define METHOD(name, rest) "{\"quant_method\": \"" name "\"" rest "}"
#define COMPRESSED(format, weights, rest) \
    METHOD("compressed-tensors",          \
           ", \"format\": \"" format "\", \"config_groups\": {\"g\": {\"weights\": {" weights "}}}" rest)

static void schemes_are_known_or_refused_by_name(void **state) {
    (void)state;
    static const struct {
        const char *settings, *cause;
        ow_dtype dtype;
    } cases[] = {
        {METHOD("gguf", ""), NULL, OW_F32},
        {METHOD("fbgemm_fp8", ", \"modules_to_not_convert\": [\"mlp.up\", \"layers.1\"]"), NULL, OW_FP8},
        {METHOD("fp8", ", \"modules_to_not_convert\": [\"model.layers.*.mlp\"]"), NULL, OW_F32},
        {COMPRESSED("float-quantized", "\"type\": \"float\"", ""), NULL, OW_FP8},
        {COMPRESSED("float-quantized", "\"type\": \"float\"", ", \"ignore\": [\"re:.*up_proj$\"]"), NULL, OW_F32},
        {"{\"load_in_4bit\": true, \"bnb_4bit_quant_type\": \"nf4\"}", NULL, OW_NF4},
        {METHOD("gptq", ", \"sym\": true, \"group_size\": -1, \"desc_act\": true"), NULL, OW_Q4_0},
        {METHOD("gptq", ", \"sym\": true, \"group_size\": 32, \"desc_act\": true"), NULL, OW_F32},
        {METHOD("awq", ", \"version\": \"GEMM\""), NULL, OW_Q5_0},
        {COMPRESSED("mxfp4-pack-quantized", "\"type\": \"float\"", ""), NULL, OW_MXFP4},
        {METHOD("hqq", ""), "hqq, which is not read; use the original model"},
        {METHOD("gptq", ", \"checkpoint_format\": \"marlin\""), "marlin"},
        {METHOD("gptq", ", \"bits\": 16"), "from 2 to 8"},
        {METHOD("awq", ", \"version\": \"gemv\""), "gemv"},
        {METHOD("bitsandbytes", ", \"load_in_8bit\": true"), "LLM.int8"},
        {METHOD("fp8", ", \"weight_block_size\": [128, 0]"), "weight_block_size"},
        {COMPRESSED("marlin-24", "", ""), "marlin-24"},
        {COMPRESSED("naive-quantized", "\"type\": \"int\"", ""), "not as symmetric fp8"},
        {COMPRESSED("float-quantized", "\"type\": \"float\"", ", \"transform_config\": {\"a\": 1}"), "transform"},
        {"{}", "unnamed"},
    };
    for (size_t i = 0; i < OW_COUNT(cases); i++) {
        ow_dtype dtype = OW_F32;
        check_status(expect(cases[i].settings, &dtype), cases[i].cause ? OW_REFUSED : OW_OK,
                     cases[i].cause ? cases[i].cause : "", __FILE__, __LINE__);
        assert_int_equal(dtype, cases[i].dtype);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(loss_and_gradient_are_the_peers),      cmocka_unit_test(streaming_changes_no_bit),
        cmocka_unit_test(quantizing_again_is_said_aloud),       cmocka_unit_test(the_config_alone_tells_each_dtype),
        cmocka_unit_test(schemes_are_known_or_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
