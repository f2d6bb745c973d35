#include "graph/ngrams.h"

#include "graph/streams.h"

ow_id ow_ngram_embedding(ow_graph *graph, ow_ngram_table table) {
    if (!graph->ngram_tables)
        graph->ngram_tables = ow_arena_alloc(&graph->names, OW_MAX_INPUTS, sizeof table);
    graph->failed |= !graph->ngram_tables;
    if (graph->failed)
        return 0;
    table.first_shard = (ow_id)graph->value_count;
    for (int64_t shard = 0; shard * table.shard_rows < table.rows; shard++) {
        const char *name = ow_name(graph, "%s.ngram_embedding.shard_%d.weight", table.module, (int)shard);
        const int32_t rows = (int32_t)OW_MIN(table.shard_rows, table.rows - shard * table.shard_rows);
        ow_graph_add_value(graph, (ow_value){OW_WEIGHT, .rows = rows, .cols = table.cols, .block = graph->block,
                                             .fixed = true, .name = name});
    }
    graph->ngram_tables[graph->ngram_table_count] = table;
    return ow_input(graph, graph->ngram_table_count++, OW_TOKEN_ROWS, ow_ngram_heads(&table) * table.cols);
}

void ow_ngram_rows(const ow_ngram_table *table, const int32_t *tokens, int32_t index, int32_t *rows) {
    uint64_t hash = (uint64_t)tokens[index] * table->multipliers[0];
    bool ended = false;
    for (int32_t back = 1, head = 0; back < table->longest; back++) {
        ended = ended || back > index || tokens[index - back] == table->end_token;
        hash ^= (uint64_t)(ended ? table->end_token : tokens[index - back]) * table->multipliers[back];
        for (; head < back * table->heads_per_length; head++)
            rows[head] = (int32_t)(table->head_starts[head] + hash % table->head_rows[head]);
    }
}
