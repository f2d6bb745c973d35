// An embedding of hashed n-grams. Its table has billions of weights, of which a token uses a few rows. So it stays in
// the model's files and is never trained: the host looks the rows up, and the graph takes them as an input.
#pragma once

#include "graph/graph.h"

enum { OW_LONGEST_NGRAM = 8, OW_MOST_NGRAM_HEADS = 64 };

// For each length from 2 to `longest` there are so many heads, each of which hashes into rows of its own.
typedef struct ow_ngram_table {
    const char *module;
    int32_t longest, heads_per_length;
    int32_t end_token; // no n-gram reaches back past it, and it stands for the tokens that an n-gram then lacks
    uint64_t multipliers[OW_LONGEST_NGRAM]; // of the last token, the one before, and so on
    uint64_t head_rows[OW_MOST_NGRAM_HEADS], head_starts[OW_MOST_NGRAM_HEADS];
    int32_t rows, cols;
    int32_t shard_rows; // it is stored in shards, of which only the last may be shorter
    ow_id first_shard;  // the others follow. They are weights that no node uses
} ow_ngram_table;

static inline int32_t ow_ngram_heads(const ow_ngram_table *table) {
    return (table->longest - 1) * table->heads_per_length;
}

// Each token's rows, side by side. The graph has no other inputs, and OW_MAX_INPUTS such tables at most.
ow_id ow_ngram_embedding(ow_graph *graph, ow_ngram_table table);

// The row of each head for tokens[index], where `tokens` are those of its record.
void ow_ngram_rows(const ow_ngram_table *table, const int32_t *tokens, int32_t index, int32_t *rows);
