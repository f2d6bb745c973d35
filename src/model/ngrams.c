#include "model/ngrams.h"

#include "model/family.h"

enum { MOST_SHARDS = 4096, USUAL_SEED = 1234, SEED_STEP = 10007 };

// The count-th number of the generator SplitMix64, from that seed.
static uint64_t splitmix(uint64_t seed, uint64_t count) {
    uint64_t x = seed + count * 0x9e3779b97f4a7c15;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}

static uint64_t prime_from(uint64_t number) {
    number = OW_MAX(number, 2);
    for (uint64_t divisor = 2; divisor * divisor <= number; divisor++) {
        if (number % divisor == 0) {
            number++;
            divisor = 1;
        }
    }
    return number;
}

static int32_t first_end_token(ow_config *config, int32_t vocabulary) {
    const json_t *named = ow_config_get(config->root, "eos_token_id");
    named = json_is_array(named) ? json_array_get(named, 0) : named;
    if (json_is_integer(named) && json_integer_value(named) >= 0 && json_integer_value(named) < vocabulary)
        return (int32_t)json_integer_value(named);
    ow_config_refuse(config, "\"ple_layer_ids\" needs an \"eos_token_id\" in the vocabulary, at which n-grams end");
    return 0;
}

// Odd, and so small that a token times one is below 2^63.
static void draw_multipliers(ow_config *config, int32_t vocabulary, int32_t index, ow_ngram_table *table) {
    const int32_t seed = ow_config_get(config->root, "seed") ? ow_config_count(config, "seed", INT32_MAX) : USUAL_SEED;
    const uint64_t bound = (uint64_t)INT64_MAX / (uint64_t)vocabulary / 2;
    for (int32_t i = 0; i < table->longest; i++)
        table->multipliers[i] =
            2 * (splitmix((uint64_t)seed + SEED_STEP * (uint64_t)index, (uint64_t)i + 2) % bound) + 1;
}

// The heads of all tables have consecutive primes as their sizes. Returns the rows of this one's.
static uint64_t size_heads(ow_config *config, int32_t index, ow_ngram_table *table) {
    uint64_t next = (uint64_t)ow_config_size(config, "ngram_vocab_size_base", 20000000, INT32_MAX), rows = 0;
    for (int32_t head = -index * ow_ngram_heads(table); head < ow_ngram_heads(table); head++, next++) {
        next = prime_from(next);
        if (head < 0)
            continue;
        table->head_starts[head] = rows;
        rows += table->head_rows[head] = next;
    }
    return rows;
}

ow_ngram_table ow_configured_ngram_table(ow_config *config, int32_t vocabulary, int32_t hidden, int32_t index) {
    const ow_ngram_table harmless = {.longest = 2, .heads_per_length = 1, .rows = 1, .cols = 1, .shard_rows = 1};
    ow_ngram_table table = {.longest = ow_config_size(config, "ngram_size", 3, OW_LONGEST_NGRAM),
                            .heads_per_length = ow_config_size(config, "heads_per_ngram", 8, OW_MOST_NGRAM_HEADS),
                            .end_token = first_end_token(config, vocabulary)};
    const int32_t width = ow_config_size(config, "ple_embed_dim", hidden, OW_MAX_WIDTH), heads = ow_ngram_heads(&table);
    if (heads < 1 || heads > OW_MOST_NGRAM_HEADS || width % heads != 0)
        ow_config_refuse(config, "(ngram_size - 1) * heads_per_ngram must be from 1 to %d, and divide ple_embed_dim",
                         OW_MOST_NGRAM_HEADS);
    if (config->status != OW_OK)
        return harmless;
    draw_multipliers(config, vocabulary, index, &table);
    const int64_t unit = ow_config_size(config, "make_ngram_vocab_size_divisible_by", 128, INT32_MAX);
    const int64_t rows = ow_ceil_div((int64_t)size_heads(config, index, &table), unit) * unit;
    if (rows > INT32_MAX)
        ow_config_refuse(config, "\"ngram_vocab_size_base\" gives a table of over %d rows", INT32_MAX);
    table.rows = (int32_t)rows;
    table.cols = width / OW_MAX(heads, 1);
    table.shard_rows = (int32_t)ow_ceil_div(rows, ow_config_size(config, "split_ngram_parts", 512, MOST_SHARDS));
    return config->status == OW_OK ? table : harmless;
}

static ow_status read_constants(ow_model *model, const ow_ngram_table *table, const char *part, uint64_t *values,
                                int32_t count, bool *used, ow_error *error) {
    const char *name =
        ow_name(&model->graph, "%s%s.%s", model->prefix, table->module + strlen(model->module_prefix), part);
    const ow_stored_tensor *tensor = ow_weights_find(&model->weights, name);
    if (!tensor)
        return ow_graph_status(&model->graph, error);
    if (strcmp(tensor->type, "I64") != 0 || tensor->bytes != (uint64_t)count * sizeof *values)
        return ow_refuse(error, "%s: %s must be %d numbers in I64; download the model again, or use the original one",
                         ow_file_path(tensor->file), name, count);
    used[tensor - model->weights.tensors] = true;
    return ow_file_read(tensor->file, tensor->offset, values, (size_t)tensor->bytes, error);
}

// transformers hashes with a sign, so a product that overflows there would give other rows here.
static bool hashes_within(const ow_ngram_table *table, int32_t vocabulary) {
    const uint64_t rows = (uint64_t)table->rows;
    bool within = true;
    for (int32_t i = 0; i < table->longest; i++)
        within &= table->multipliers[i] <= (uint64_t)INT64_MAX / (uint64_t)OW_MAX(vocabulary - 1, 1);
    for (int32_t head = 0; head < ow_ngram_heads(table); head++)
        within &= table->head_rows[head] > 0 && table->head_rows[head] <= rows &&
                  table->head_starts[head] <= rows - table->head_rows[head];
    return within;
}

ow_status ow_bind_ngram_tables(ow_model *model, bool *used, ow_error *error) {
    for (int32_t i = 0; i < model->graph.ngram_table_count; i++) {
        ow_ngram_table *table = &model->graph.ngram_tables[i];
        const int32_t heads = ow_ngram_heads(table);
        OW_TRY(read_constants(model, table, OW_NGRAM_MULTIPLIERS, table->multipliers, table->longest, used, error));
        OW_TRY(read_constants(model, table, OW_NGRAM_HEAD_ROWS, table->head_rows, heads, used, error));
        OW_TRY(read_constants(model, table, OW_NGRAM_HEAD_STARTS, table->head_starts, heads, used, error));
        if (!hashes_within(table, model->vocabulary))
            return ow_refuse(
                error, "%s: the stored constants of %s do not fit its config.json; they belong to different models",
                model->folder, table->module);
    }
    return OW_OK;
}
