// The settings of Qwen4's indexer and of its n-grams. llama.cpp has the model with experts, under its preview's name.
#include "model/gguf/settings.h"

#include "model/family.h"
#include "model/ngrams.h"

#define WHOLE_KEY(key) "qwen4exp." key

// ---- From a model ----

static void put_ngrams(const ow_gguf_outline *o, ow_config *problems, json_t *values) {
    const ow_graph *graph = &o->model->graph;
    const ow_ngram_table *table = graph->ngram_tables;
    const int32_t layer = graph->values[table->first_shard].block - 1;
    if (graph->ngram_table_count > 1 || o->layers[layer].head_size > 0)
        ow_config_refuse(problems,
                         "llama.cpp's qwen4exp takes only one of ple_layer_ids, which must be a recurrent layer");
    if (ow_ngram_heads(table) * table->cols != o->hidden)
        ow_config_refuse(problems, "llama.cpp's qwen4exp needs a ple_embed_dim equal to hidden_size");
    ow_gguf_set(problems, values, NGRAM_LAYERS, json_pack("[i]", layer));
    ow_gguf_set(problems, values, NGRAM_LENGTH, json_integer(table->longest));
    ow_gguf_set(problems, values, NGRAM_HEADS, json_integer(table->heads_per_length));
    ow_gguf_set(problems, values, NGRAM_TAPS,
                json_integer(ow_config_size(problems, "ple_conv_kernel_size", 4, INT32_MAX)));
    ow_gguf_set(problems, values, NGRAM_END, json_integer(table->end_token));
    ow_gguf_set(problems, values, NGRAM_COLS, json_integer(table->cols));
}

void ow_gguf_qwen4_to_settings(const ow_gguf_outline *outline, ow_config *problems, json_t *values) {
    if (strcmp(ow_config_text(problems, problems->root, "output_gate_type", ""), "sigmoid") != 0)
        ow_config_refuse(problems, "llama.cpp's qwen4exp always has the output_gate_type \"sigmoid\"");
    if (outline->index_block < 2 || outline->streams < 2)
        ow_config_refuse(problems, "llama.cpp's qwen4exp needs an indexer_compress_ratio and an hc_count over 1");
    json_t *blocks = json_array();
    for (int32_t i = 0; i < outline->layer_count; i++)
        json_array_append_new(blocks, json_integer(outline->layers[i].head_size > 0 ? outline->index_block : 0));
    ow_gguf_set(problems, values, INDEX_BLOCKS, blocks);
    if (outline->model->graph.ngram_table_count > 0)
        put_ngrams(outline, problems, values);
}

void ow_gguf_put_ngram_hash(ow_gguf_writer *writer, const ow_gguf_outline *outline) {
    const ow_ngram_table *table = outline->model->graph.ngram_tables;
    if (!table)
        return;
    ow_gguf_put_u64_list(writer, WHOLE_KEY(NGRAM_MULTIPLIERS), table->multipliers, (size_t)table->longest);
    ow_gguf_put_u64_list(writer, WHOLE_KEY(NGRAM_HEAD_ROWS), table->head_rows, (size_t)ow_ngram_heads(table));
    ow_gguf_put_u64_list(writer, WHOLE_KEY(NGRAM_HEAD_STARTS), table->head_starts, (size_t)ow_ngram_heads(table));
}

// ---- From a file ----

// llama.cpp would run a layer with attention and a 0 here without its indexer.
static void read_index_block(ow_config *problems, json_t *config) {
    const json_t *blocks = json_object_get(problems->root, INDEX_BLOCKS),
                 *types = json_object_get(config, "layer_types");
    json_int_t found = 0;
    for (size_t i = 0; i < json_array_size(types); i++) {
        const char *type = json_string_value(json_array_get(types, i));
        const json_int_t own = json_integer_value(json_is_array(blocks) ? json_array_get(blocks, i) : blocks);
        if (!type || strcmp(type, "full_attention") != 0)
            continue;
        if (own <= 0 || (found > 0 && own != found))
            ow_config_refuse(problems,
                             WHOLE_KEY(INDEX_BLOCKS) " must be one number above 0 for all layers with attention; "
                                                     "convert the original model with `oneway export --format gguf`");
        found = own;
    }
    ow_gguf_set(problems, config, "indexer_compress_ratio", json_integer(found));
}

// transformers ends n-grams at the first of these ids, which need not be the tokenizer's own.
static json_t *end_tokens(int32_t of_ngrams, const json_t *of_tokenizer) {
    if (!json_is_integer(of_tokenizer) || json_integer_value(of_tokenizer) == of_ngrams)
        return json_integer(of_ngrams);
    return json_pack("[iI]", of_ngrams, json_integer_value(of_tokenizer));
}

static void read_ngrams(const ow_gguf *gguf, ow_config *problems, json_t *config) {
    enum { USUAL_SHARDS = 128 };
    const json_t *layers = json_object_get(problems->root, NGRAM_LAYERS);
    const json_t *first_head = json_array_get(json_object_get(problems->root, NGRAM_HEAD_ROWS), 0);
    const ow_stored_tensor *table = ow_weights_find(&gguf->weights, OW_GGUF_NGRAM_TABLE);
    const json_int_t layer = json_integer_value(json_array_get(layers, 0));
    if (json_array_size(layers) != 1 || layer < 0 || layer >= OW_MAX_BLOCKS || !first_head || !table ||
        !json_object_get(problems->root, NGRAM_END)) {
        ow_config_refuse(problems,
                         WHOLE_KEY(NGRAM_LAYERS) " needs one layer, its other keys, and " OW_GGUF_NGRAM_TABLE);
        return;
    }
    const int32_t longest = ow_config_size(problems, NGRAM_LENGTH, OW_REQUIRED, OW_LONGEST_NGRAM);
    const int32_t heads = ow_config_size(problems, NGRAM_HEADS, OW_REQUIRED, OW_MOST_NGRAM_HEADS);
    const int32_t cols = ow_config_size(problems, NGRAM_COLS, OW_REQUIRED, OW_MAX_WIDTH);
    ow_gguf_set(problems, config, "ple_layer_ids", json_pack("[I]", layer + 1));
    ow_gguf_set(problems, config, "ngram_size", json_integer(longest));
    ow_gguf_set(problems, config, "heads_per_ngram", json_integer(heads));
    ow_gguf_set(problems, config, "ple_embed_dim", json_integer((json_int_t)(longest - 1) * heads * cols));
    ow_gguf_set(problems, config, "ple_conv_kernel_size",
                json_integer(ow_config_size(problems, NGRAM_TAPS, OW_REQUIRED, INT32_MAX)));
    ow_gguf_set(problems, config, "eos_token_id",
                end_tokens(ow_config_count(problems, NGRAM_END, INT32_MAX), json_object_get(config, "eos_token_id")));
    ow_gguf_set(problems, config, "ngram_vocab_size_base", json_deep_copy(first_head));
    ow_gguf_set(problems, config, "make_ngram_vocab_size_divisible_by", json_integer(table->shape[0]));
    ow_gguf_set(problems, config, "split_ngram_parts",
                json_integer(table->shape[0] % USUAL_SHARDS == 0 ? USUAL_SHARDS : 1));
}

void ow_gguf_qwen4_to_config(const ow_gguf *gguf, ow_config *problems, json_t *config) {
    read_index_block(problems, config);
    if (json_object_get(problems->root, NGRAM_LAYERS))
        read_ngrams(gguf, problems, config);
}

ow_status ow_gguf_give_ngram_hash(const ow_gguf *gguf, ow_model *model, ow_error *error) {
    static const char *const constants[][2] = {{WHOLE_KEY(NGRAM_MULTIPLIERS), OW_NGRAM_MULTIPLIERS},
                                               {WHOLE_KEY(NGRAM_HEAD_ROWS), OW_NGRAM_HEAD_ROWS},
                                               {WHOLE_KEY(NGRAM_HEAD_STARTS), OW_NGRAM_HEAD_STARTS}};
    const ow_ngram_table *table = model->graph.ngram_tables;
    for (size_t i = 0; table && i < OW_COUNT(constants); i++) {
        const ow_gguf_list *list = ow_gguf_find_list(gguf, constants[i][0]);
        if (!list || list->type != OW_GGUF_U64)
            return ow_refuse(error, "%s: %s must be a list of 64-bit numbers; use the original model", gguf->path,
                             constants[i][0]);
        const ow_stored_tensor tensor = {ow_within(&model->graph, table->module, constants[i][1]),
                                         "I64",
                                         1,
                                         {(int64_t)list->count},
                                         gguf->header,
                                         list->offset,
                                         list->count * sizeof(uint64_t)};
        OW_TRY(ow_weights_add_as_stored(&model->weights, tensor, error));
    }
    return table ? ow_graph_status(&model->graph, error) : OW_OK;
}
