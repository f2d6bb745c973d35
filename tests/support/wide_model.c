#include "support/wide_model.h"

#include "base/numbers.h"
#include "model/model.h"
#include "op/op.h"
#include "os/path.h"
#include "support/folders.h"
#include "support/test.h"

#include <stdio.h>

enum { HIDDEN = OW_CELL_ROWS + 32, PIECE = 4096 };

static json_int_t head_size_of(const json_t *config) {
    if (json_object_get(config, "n_heads"))
        return json_integer_value(json_object_get(config, "dim")) /
               json_integer_value(json_object_get(config, "n_heads"));
    const json_t *size = json_object_get(config, "head_dim");
    return json_integer_value(size ? size : json_object_get(config, "attention_head_dim"));
}

// Keys that the config does not have are left out.
static void widen(json_t *config, const wide_model *model) {
    const json_int_t heads = HIDDEN / head_size_of(config);
    const bool shares_keys = !json_object_get(config, "kv_lora_rank"); // latent attention does not
    const struct {
        const char *key;
        json_int_t value;
    } sizes[] = {
        {"hidden_size", HIDDEN},
        {"n_embd", HIDDEN},
        {"num_attention_heads", heads},
        {"n_head", heads},
        {"num_key_value_heads", shares_keys ? heads / 3 : heads},
        {"dim", HIDDEN},
        {"n_heads", heads},
        {"n_kv_heads", heads},
        {"intermediate_size", model->feed_forward},
        {"n_inner", model->feed_forward},
        {"moe_intermediate_size", HIDDEN},
        {"vocab_size", WIDE_VOCABULARY},
        {"vocab_size_per_layer_input", WIDE_VOCABULARY},
        {"num_layers", json_object_get(config, "num_single_layers") ? 1 : 2}, // two blocks of a diffusion transformer
        {"num_single_layers", 1},
    };
    for (size_t i = 0; i < OW_COUNT(sizes); i++)
        if (json_is_integer(json_object_get(config, sizes[i].key)))
            assert_int_equal(json_object_set_new(config, sizes[i].key, json_integer(sizes[i].value)), 0);
}

static ow_stored_tensor tensor_for(const ow_value *value, ow_dtype dtype) {
    ow_stored_tensor tensor = {value->name,
                               dtype == OW_F32 ? "F32" : "BF16",
                               value->vector ? 1 : 2,
                               {value->vector ? value->cols : value->rows, value->cols},
                               .bytes = (uint64_t)value->rows * ow_row_bytes(dtype, value->cols)};
    return tensor;
}

// A norm's weight lies near 1, and all else near 0.
static void fill(const ow_stored_tensor *tensor, const wide_model *model) {
    const size_t element = ow_row_bytes(model->dtype, 1);
    const double middle = tensor->dimensions == 1 && !ow_ends_with(tensor->name, "bias");
    float values[PIECE], stored[PIECE];
    for (uint64_t done = 0; done < tensor->bytes; done += PIECE * element) {
        const size_t count = OW_MIN(PIECE, (tensor->bytes - done) / element);
        for (size_t i = 0; i < count; i++)
            values[i] = (float)(middle + 0.1 * (ow_uniform(ow_mix(model->seed, tensor->offset + done + i)) - 0.5));
        ow_row_from_f32(model->dtype, values, (int64_t)count, stored);
        assert_ok(ow_file_write(tensor->file, tensor->offset + done, stored, count * element, &test_error));
    }
}

static void write_weights(const char *folder, const char *path, const wide_model *model) {
    ow_model opened;
    assert_ok(ow_model_open(folder, &(ow_callbacks){0}, &opened, &test_error));
    const ow_graph *graph = &opened.graph;
    ow_stored_tensor *tensors = ow_alloc(graph->value_count, sizeof *tensors);
    size_t count = 0;
    for (const ow_value *value = graph->values; value < graph->values + graph->value_count; value++)
        if (value->name)
            tensors[count++] = tensor_for(value, model->dtype);
    json_t *metadata = json_pack("{ss}", "format", "pt");
    ow_file *file;
    assert_ok(ow_safetensors_stage(path, tensors, count, metadata, &file, &test_error));
    for (size_t i = 0; i < count; i++)
        fill(&tensors[i], model);
    assert_ok(ow_file_commit(file, &test_error));
    ow_file_close(file);
    json_decref(metadata);
    ow_free(tensors);
    ow_model_close(&opened);
}

const char *wide_model_write(const char *name, const char *original, const wide_model *model) {
    const char *folder = test_path("%s", name);
    test_copy_folder(original, folder);
    const bool is_pipeline = ow_path_exists(test_path("%s/transformer", name));
    const char *part = is_pipeline ? "/transformer" : "", *config_path = test_path("%s%s/config.json", name, part);
    json_t *config;
    assert_ok(ow_json_read_object(config_path, &config, &test_error));
    json_t *text_config = json_object_get(config, "text_config");
    widen(text_config ? text_config : config, model);
    test_remove_folder(test_path("%s%s", name, part));
    assert_ok(ow_folder_make(test_path("%s%s", name, part), &test_error));
    assert_int_equal(json_dump_file(config, config_path, 0), 0);
    json_decref(config);
    write_weights(test_path("%s%s", name, part),
                  test_path("%s%s/%smodel.safetensors", name, part, is_pipeline ? "diffusion_pytorch_" : ""), model);
    return folder;
}
