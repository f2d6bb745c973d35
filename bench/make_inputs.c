// Writes inputs for measurements: a Llama of any shape with random bf16 weights, or tokenized records.
#include "base/numbers.h"
#include "base/path.h"
#include "format/safetensors.h"

#include <stdio.h>
#include <stdlib.h>

static const char usage[] =
    "usage: bench_make_inputs model FOLDER HIDDEN FEED_FORWARD LAYERS HEADS KV_HEADS VOCABULARY tied|untied\n"
    "       bench_make_inputs records FILE VOCABULARY PREFIX LENGTH...\n"
    "The first PREFIX tokens of every record are the same. The first 2/5 of a record are not trained on.";

enum { POOL = 1 << 22, PIECE = 1 << 19, TENSORS_PER_BLOCK = 9, LARGEST_NUMBER = 1 << 20 };

typedef struct {
    int hidden, feed_forward, layers, heads, kv_heads, vocabulary;
    bool tied;
} shape;

static ow_status read_number(const char *text, int least, int *number, ow_error *error) {
    char *end;
    const long value = strtol(text, &end, 10);
    if (end == text || *end || value < least || value > LARGEST_NUMBER)
        return ow_refuse(error, "'%s' is not a number from %d to %d\n%s", text, least, LARGEST_NUMBER, usage);
    *number = (int)value;
    return OW_OK;
}

// A vector has no columns.
static ow_stored_tensor tensor_of(const char *name, int rows, int cols) {
    return (ow_stored_tensor){name, "BF16", cols ? 2 : 1, {rows, cols}, .bytes = 2 * (uint64_t)rows * OW_MAX(cols, 1)};
}

// Returns how many it listed, or 0 if memory ran out.
static size_t list_tensors(const shape *s, ow_arena *arena, ow_stored_tensor *tensors) {
    const int kv = s->hidden / s->heads * s->kv_heads;
    const ow_stored_tensor block[TENSORS_PER_BLOCK] = {
        tensor_of("input_layernorm", s->hidden, 0),
        tensor_of("self_attn.q_proj", s->hidden, s->hidden),
        tensor_of("self_attn.k_proj", kv, s->hidden),
        tensor_of("self_attn.v_proj", kv, s->hidden),
        tensor_of("self_attn.o_proj", s->hidden, s->hidden),
        tensor_of("post_attention_layernorm", s->hidden, 0),
        tensor_of("mlp.gate_proj", s->feed_forward, s->hidden),
        tensor_of("mlp.up_proj", s->feed_forward, s->hidden),
        tensor_of("mlp.down_proj", s->hidden, s->feed_forward),
    };
    size_t count = 0;
    tensors[count++] = tensor_of("model.embed_tokens.weight", s->vocabulary, s->hidden);
    for (int layer = 0; layer < s->layers; layer++)
        for (int i = 0; i < TENSORS_PER_BLOCK; i++) {
            tensors[count] = block[i];
            tensors[count].name = ow_arena_format(arena, "model.layers.%d.%s.weight", layer, block[i].name);
            if (!tensors[count++].name)
                return 0;
        }
    tensors[count++] = tensor_of("model.norm.weight", s->hidden, 0);
    if (!s->tied)
        tensors[count++] = tensor_of("lm_head.weight", s->vocabulary, s->hidden);
    return count;
}

// Drawing billions of numbers would be slower than the disk, so each piece of a matrix is a random window on a pool.
static ow_status write_values(const ow_stored_tensor *tensors, size_t count, ow_error *error) {
    static uint16_t pool[POOL + PIECE], ones[PIECE];
    for (size_t i = 0; i < OW_COUNT(pool); i++)
        pool[i] = ow_f32_to_bf16((float)(0.07 * (ow_uniform(ow_mix(0, i)) - 0.5))); // a deviation of 0.02
    for (size_t i = 0; i < OW_COUNT(ones); i++)
        ones[i] = ow_f32_to_bf16(1);
    for (const ow_stored_tensor *tensor = tensors; tensor < tensors + count; tensor++)
        for (uint64_t done = 0; done < tensor->bytes; done += sizeof ones) {
            const uint64_t offset = tensor->offset + done;
            const uint16_t *values = tensor->dimensions == 1 ? ones : pool + ow_mix(1, offset) % POOL;
            OW_TRY(ow_file_write(tensor->file, offset, values, OW_MIN(sizeof ones, tensor->bytes - done), error));
        }
    return OW_OK;
}

static ow_status write_weights(const char *folder, const shape *s, ow_arena *arena, ow_error *error) {
    ow_stored_tensor *tensors = ow_arena_alloc(arena, (size_t)s->layers * TENSORS_PER_BLOCK + 3, sizeof *tensors);
    const size_t count = tensors ? list_tensors(s, arena, tensors) : 0;
    const char *path = ow_arena_format(arena, "%s/model.safetensors", folder);
    json_t *metadata = json_pack("{ss}", "format", "pt");
    ow_file *file = NULL;
    ow_status status = count && path && metadata ? ow_safetensors_stage(path, tensors, count, metadata, &file, error)
                                                 : ow_out_of_memory(error);
    if (status == OW_OK)
        status = write_values(tensors, count, error);
    if (status == OW_OK)
        status = ow_file_commit(file, error);
    ow_file_close(file);
    json_decref(metadata);
    return status;
}

static ow_status make_model(char **words, ow_arena *arena, ow_error *error) {
    shape s = {.tied = strcmp(words[7], "tied") == 0};
    int *const numbers[] = {&s.hidden, &s.feed_forward, &s.layers, &s.heads, &s.kv_heads, &s.vocabulary};
    for (size_t i = 0; i < OW_COUNT(numbers); i++)
        OW_TRY(read_number(words[1 + i], 1, numbers[i], error));
    if (!s.tied && strcmp(words[7], "untied") != 0)
        return ow_refuse(error, "%s", usage);
    if (s.hidden % s.heads || s.heads % s.kv_heads)
        return ow_refuse(error, "KV_HEADS must divide HEADS, and HEADS must divide HIDDEN");
    OW_TRY(ow_folder_make(words[0], error));
    OW_TRY(write_weights(words[0], &s, arena, error));
    // The config comes last, so a folder that has one is whole.
    const char *path = ow_arena_format(arena, "%s/config.json", words[0]);
    const char *config = ow_arena_format(
        arena,
        "{\"architectures\": [\"LlamaForCausalLM\"], \"model_type\": \"llama\", \"hidden_size\": %d,\n"
        " \"intermediate_size\": %d, \"num_hidden_layers\": %d, \"num_attention_heads\": %d,\n"
        " \"num_key_value_heads\": %d, \"vocab_size\": %d, \"tie_word_embeddings\": %s, \"hidden_act\": \"silu\",\n"
        " \"max_position_embeddings\": 32768, \"rms_norm_eps\": 1e-5, \"rope_theta\": 100000.0,\n"
        " \"torch_dtype\": \"bfloat16\", \"bos_token_id\": 1, \"eos_token_id\": 2}\n",
        s.hidden, s.feed_forward, s.layers, s.heads, s.kv_heads, s.vocabulary, s.tied ? "true" : "false");
    return path && config ? ow_write_whole_file(path, config, strlen(config), error) : ow_out_of_memory(error);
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
        status = make_model(words + 2, &arena, &error);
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
