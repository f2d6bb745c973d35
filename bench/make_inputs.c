// Writes inputs for measurements: a model of any shape with random weights, or tokenized records. The weights are
// in bf16, or in block-scaled fp8 where the config says so.
#include "base/numbers.h"
#include "model/model.h"
#include "os/path.h"

#include <stdio.h>
#include <stdlib.h>

static const char usage[] =
    "usage: bench_make_inputs model FOLDER HIDDEN FEED_FORWARD LAYERS HEADS KV_HEADS VOCABULARY tied|untied\n"
    "       bench_make_inputs like FOLDER FOLDER_WITH_A_CONFIG\n"
    "       bench_make_inputs records FILE VOCABULARY PREFIX LENGTH...\n"
    "The first PREFIX tokens of every record are the same. The first 2/5 of a record are not trained on.";

enum { POOL = 1 << 22, PIECE = 1 << 19, LARGEST_NUMBER = 1 << 20, SCALED_BLOCK = 128 };

typedef struct {
    int hidden, feed_forward, layers, heads, kv_heads, vocabulary;
    bool tied;
} shape;

static ow_status read_number(const char *text, int minimum, int *number, ow_error *error) {
    char *end;
    const long value = strtol(text, &end, 10);
    if (end == text || *end || value < minimum || value > LARGEST_NUMBER)
        return ow_refuse(error, "'%s' is not a number from %d to %d\n%s", text, minimum, LARGEST_NUMBER, usage);
    *number = (int)value;
    return OW_OK;
}

// Makes the tensor one of codes, and returns that of its scales.
static ow_stored_tensor as_fp8(ow_stored_tensor *tensor, ow_arena *arena) {
    const int64_t rows = ow_ceil_div(tensor->shape[0], SCALED_BLOCK),
                  cols = ow_ceil_div(tensor->shape[1], SCALED_BLOCK);
    tensor->type = "F8_E4M3";
    tensor->bytes /= 2;
    return (ow_stored_tensor){ow_arena_format(arena, "%s_scale_inv", tensor->name),
                              "F32",
                              2,
                              {rows, cols},
                              .bytes = (uint64_t)(rows * cols) * sizeof(float)};
}

// Returns how many there are, at most two for each value; 0 if memory ran out.
static size_t list_tensors(const ow_graph *graph, ow_stored_tensor *tensors, ow_arena *arena) {
    size_t count = 0;
    for (const ow_value *v = graph->values; v < graph->values + graph->value_count; v++) {
        if (!v->name)
            continue;
        ow_stored_tensor *tensor = &tensors[count++];
        *tensor = (ow_stored_tensor){v->name,
                                     "BF16",
                                     v->vector ? 1 : 2,
                                     {v->vector ? v->cols : v->rows, v->cols},
                                     .bytes = 2 * (uint64_t)v->rows * (uint64_t)v->cols};
        if (ow_ends_with(v->name, "conv1d.weight")) { // PyTorch's has an axis for the one input of each channel
            tensor->shape[tensor->dimensions++] = v->cols;
            tensor->shape[1] = 1;
        }
        if (v->dtype != OW_FP8)
            continue;
        tensors[count] = as_fp8(tensor, arena);
        if (!tensors[count++].name)
            return 0;
    }
    return count;
}

typedef struct {
    uint16_t weights[POOL + PIECE], embeddings[POOL + PIECE], ones[PIECE];
    uint8_t codes[2 * (POOL + PIECE)];
    float scales[PIECE / 2];
} pools;

// Weights have a deviation of 0.02. Embeddings for routers have one of 1: they then outweigh what attention adds, which
// is alike for a record's tokens, and those choose their experts evenly.
static void fill(pools *all, bool has_routers) {
    enum { SIGN = 0x80, LEAST_CODE = 0x40, CODES = 0x20 }; // from 2 to 30, with a root mean square of 13.4
    for (size_t i = 0; i < OW_COUNT(all->weights); i++) {
        const double uniform = ow_uniform(ow_mix(0, i)) - 0.5;
        all->weights[i] = ow_f32_to_bf16((float)(0.07 * uniform));
        all->embeddings[i] = ow_f32_to_bf16((float)((has_routers ? 3.5 : 0.07) * uniform));
    }
    for (size_t i = 0; i < OW_COUNT(all->codes); i++)
        all->codes[i] = (uint8_t)(LEAST_CODE | (ow_mix(3, i) & (SIGN | (CODES - 1))));
    for (size_t i = 0; i < OW_COUNT(all->ones); i++)
        all->ones[i] = ow_f32_to_bf16(1);
    for (size_t i = 0; i < OW_COUNT(all->scales); i++)
        all->scales[i] = 0.0015F;
}

static const void *piece_of(const pools *all, const ow_stored_tensor *tensor, uint64_t offset) {
    const size_t start = ow_mix(1, offset) % POOL;
    if (strcmp(tensor->type, "BF16") != 0)
        return strcmp(tensor->type, "F32") == 0 ? (const void *)all->scales : all->codes + 2 * start;
    if (tensor->dimensions == 1)
        return all->ones;
    return (ow_ends_with(tensor->name, "embed_tokens.weight") ? all->embeddings : all->weights) + start;
}

// Drawing billions of numbers would be slower than the disk, so each piece of a matrix is a random window on a pool.
static ow_status write_values(const ow_stored_tensor *tensors, size_t count, bool has_routers, ow_error *error) {
    static pools all;
    fill(&all, has_routers);
    for (const ow_stored_tensor *tensor = tensors; tensor < tensors + count; tensor++)
        for (uint64_t done = 0; done < tensor->bytes; done += sizeof all.ones) {
            const uint64_t offset = tensor->offset + done;
            OW_TRY(ow_file_write(tensor->file, offset, piece_of(&all, tensor, offset),
                                 OW_MIN(sizeof all.ones, tensor->bytes - done), error));
        }
    return OW_OK;
}

static ow_status write_weights(const char *folder, const ow_graph *graph, ow_arena *arena, ow_error *error) {
    ow_stored_tensor *tensors = ow_arena_alloc(arena, 2 * graph->value_count, sizeof *tensors);
    const size_t count = tensors ? list_tensors(graph, tensors, arena) : 0;
    const char *path = ow_arena_format(arena, "%s/model.safetensors", folder);
    json_t *metadata = json_pack("{ss}", "format", "pt");
    ow_file *file = NULL;
    ow_status status = count && path && metadata ? ow_safetensors_stage(path, tensors, count, metadata, &file, error)
                                                 : ow_out_of_memory(error);
    if (status == OW_OK)
        status = write_values(tensors, count, graph->loop_count > 0, error);
    if (status == OW_OK)
        status = ow_file_commit(file, error);
    ow_file_close(file);
    json_decref(metadata);
    return status;
}

// The config comes last, so a folder that has one is whole.
static ow_status make_like(const char *folder, const char *original, ow_arena *arena, ow_error *error) {
    ow_model model;
    ow_status status = ow_model_open(original, &(ow_callbacks){0}, &model, error);
    if (status == OW_OK)
        status = ow_folder_make(folder, error);
    if (status == OW_OK)
        status = write_weights(folder, &model.graph, arena, error);
    char *config = status == OW_OK ? json_dumps(model.config, JSON_INDENT(1)) : NULL;
    const char *path = ow_arena_format(arena, "%s/config.json", folder);
    if (status == OW_OK)
        status = config && path ? ow_write_whole_file(path, config, strlen(config), error) : ow_out_of_memory(error);
    free(config);
    ow_model_close(&model);
    return status;
}

static ow_status make_llama(char **words, ow_arena *arena, ow_error *error) {
    shape s = {.tied = strcmp(words[7], "tied") == 0};
    int *const numbers[] = {&s.hidden, &s.feed_forward, &s.layers, &s.heads, &s.kv_heads, &s.vocabulary};
    for (size_t i = 0; i < OW_COUNT(numbers); i++)
        OW_TRY(read_number(words[1 + i], 1, numbers[i], error));
    if (!s.tied && strcmp(words[7], "untied") != 0)
        return ow_refuse(error, "%s", usage);
    if (s.hidden % s.heads || s.heads % s.kv_heads)
        return ow_refuse(error, "KV_HEADS must divide HEADS, and HEADS must divide HIDDEN");
    const char *original = ow_arena_format(arena, "%s/shape", words[0]),
               *path = ow_arena_format(arena, "%s/shape/config.json", words[0]);
    const char *config = ow_arena_format(
        arena,
        "{\"architectures\": [\"LlamaForCausalLM\"], \"model_type\": \"llama\", \"hidden_size\": %d,\n"
        " \"intermediate_size\": %d, \"num_hidden_layers\": %d, \"num_attention_heads\": %d,\n"
        " \"num_key_value_heads\": %d, \"vocab_size\": %d, \"tie_word_embeddings\": %s, \"hidden_act\": \"silu\",\n"
        " \"max_position_embeddings\": 32768, \"rms_norm_eps\": 1e-5, \"rope_theta\": 100000.0,\n"
        " \"torch_dtype\": \"bfloat16\", \"bos_token_id\": 1, \"eos_token_id\": 2}\n",
        s.hidden, s.feed_forward, s.layers, s.heads, s.kv_heads, s.vocabulary, s.tied ? "true" : "false");
    if (!original || !path || !config)
        return ow_out_of_memory(error);
    OW_TRY(ow_folder_make(original, error));
    OW_TRY(ow_write_whole_file(path, config, strlen(config), error));
    return make_like(words[0], original, arena, error);
}

static void add_record(ow_text *text, int record, int length, int prefix, int vocabulary) {
    for (int labels = 0; labels < 2; labels++) {
        ow_text_add(text, labels ? "], \"labels\": [" : "{\"input_ids\": [");
        for (int i = 0; i < length; i++) {
            const uint64_t token = ow_mix(ow_mix(2, i < prefix ? 0 : (uint64_t)record), (uint64_t)i) % vocabulary;
            ow_text_addf(text, "%s%d", i ? ", " : "", labels && i < length * 2 / 5 ? -100 : (int)token);
        }
    }
    ow_text_add(text, "]}\n");
}

static ow_status make_records(char **words, int count, ow_text *text, ow_error *error) {
    int vocabulary, prefix, length;
    OW_TRY(read_number(words[1], 1, &vocabulary, error));
    OW_TRY(read_number(words[2], 0, &prefix, error));
    for (int i = 3; i < count; i++) {
        OW_TRY(read_number(words[i], 2, &length, error));
        add_record(text, i, length, prefix, vocabulary);
    }
    return text->failed ? ow_out_of_memory(error) : ow_write_whole_file(words[0], text->data, text->length, error);
}

int main(int count, char **words) {
    ow_error error;
    ow_arena arena = {0};
    ow_text text = {0};
    ow_status status;
    if (count == 10 && strcmp(words[1], "model") == 0)
        status = make_llama(words + 2, &arena, &error);
    else if (count == 4 && strcmp(words[1], "like") == 0)
        status = make_like(words[2], words[3], &arena, &error);
    else if (count >= 6 && strcmp(words[1], "records") == 0)
        status = make_records(words + 2, count - 2, &text, &error);
    else
        status = ow_refuse(&error, "%s", usage);
    if (status != OW_OK)
        fprintf(stderr, "%s\n", error.message);
    ow_text_free(&text);
    ow_arena_free(&arena);
    return (int)status;
}
