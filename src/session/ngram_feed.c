#include "session/ngram_feed.h"

#include "graph/ngrams.h"
#include "os/thread.h"

// Each row is a short read of its own, and a disk is only fast at those if it has many at once.
enum { READERS = 8 };

struct ow_ngram_feed {
    ow_feed feed;
    const ow_graph *graph;
    ow_pool *readers;
    ow_pack *groups[2]; // the device may still be reading the last group's while the next is made
    int current, pack_count;
    int32_t *tokens[2]; // at each key of a pack, and of decoding's cache
    // Of one pack:
    float *inputs[OW_MAX_INPUTS];
    int32_t *rows; // in the table that is being read: for each of the pack's rows, those of the heads
    int32_t table;
    char *stored; // a row as it is stored, for each reader
    size_t stored_bytes;
    ow_arena memory;
};

static const ow_pack *begin_group(void *context) {
    ow_ngram_feed *self = context;
    self->pack_count = 0;
    return self->groups[self->current ^= 1];
}

static ow_status read_row(void *context, int64_t index, int worker, ow_error *error) {
    const ow_ngram_feed *self = context;
    const ow_ngram_table *table = &self->graph->ngram_tables[self->table];
    const int32_t row = self->rows[index];
    const ow_source *shard = &self->graph->values[table->first_shard + row / table->shard_rows].source;
    const size_t bytes = ow_row_bytes(shard->dtype, table->cols);
    char *stored = self->stored + (size_t)worker * self->stored_bytes;
    OW_TRY(
        ow_file_read(shard->file, shard->offset + (uint64_t)(row % table->shard_rows) * bytes, stored, bytes, error));
    ow_row_to_f32(shard->dtype, stored, table->cols, 0, table->cols, self->inputs[self->table] + index * table->cols);
    return OW_OK;
}

// Such a model has recurrent layers, so no segment has a parent.
static void find_rows(const ow_ngram_table *table, const ow_pack *pack, int32_t *tokens, int32_t *rows) {
    for (const ow_segment *segment = pack->segments; segment < pack->segments + pack->segment_count; segment++) {
        int32_t *record = tokens + segment->first_key;
        for (int32_t index = segment->keys - segment->rows, row = segment->first_row; index < segment->keys;
             index++, row++) {
            record[index] = pack->tokens[row];
            ow_ngram_rows(table, record, index, rows + (int64_t)row * ow_ngram_heads(table));
        }
    }
}

static ow_status add_pack(void *context, ow_phase phase, const ow_pack *given, const float **inputs, ow_error *error) {
    ow_ngram_feed *self = context;
    self->groups[self->current][self->pack_count++] = *given;
    for (self->table = 0; self->table < self->graph->ngram_table_count; self->table++) {
        const ow_ngram_table *table = &self->graph->ngram_tables[self->table];
        find_rows(table, given, self->tokens[phase == OW_DECODE], self->rows);
        OW_TRY(ow_pool_try(self->readers, (int64_t)given->rows * ow_ngram_heads(table), read_row, self, error));
        inputs[self->table] = self->inputs[self->table];
    }
    return OW_OK;
}

static void *claim(ow_ngram_feed *self, int64_t count, size_t size, bool *whole) {
    void *memory = ow_arena_alloc(&self->memory, (size_t)count + 1, size);
    *whole &= memory != NULL;
    return memory;
}

// All of a model's tables have one shape but for their rows.
static bool claim_all(ow_ngram_feed *self, const ow_job *job) {
    const ow_ngram_table *table = self->graph->ngram_tables;
    ow_pack_bounds most = job->bounds;
    ow_cover_bounds(&most, &job->decoding);
    const int64_t rows = most.pack_rows * ow_ngram_heads(table);
    bool whole = true;
    for (size_t i = 0; i < OW_COUNT(self->groups); i++)
        self->groups[i] = claim(self, most.packs, sizeof(ow_pack), &whole);
    self->tokens[false] = claim(self, job->bounds.pack_rows, sizeof(int32_t), &whole);
    self->tokens[true] = claim(self, job->cache.keys, sizeof(int32_t), &whole);
    for (int32_t i = 0; i < self->graph->ngram_table_count; i++)
        self->inputs[i] = claim(self, rows * table->cols, sizeof(float), &whole);
    self->rows = claim(self, rows, sizeof *self->rows, &whole);
    self->stored_bytes = ow_row_bytes(OW_F32, table->cols + OW_GROUP); // fp8 pads a row to whole groups
    self->stored = claim(self, READERS, self->stored_bytes, &whole);
    return whole;
}

ow_status ow_ngram_feed_open(ow_job *job, ow_ngram_feed **feed, uint64_t *reserved, ow_error *error) {
    ow_ngram_feed *self = *feed = ow_alloc(1, sizeof *self);
    if (!self)
        return ow_out_of_memory(error);
    *self = (ow_ngram_feed){{begin_group, add_pack, self}, job->forward};
    if (!claim_all(self, job))
        return ow_out_of_memory(error);
    *reserved += self->memory.used;
    job->feed = &self->feed;
    return ow_reader_pool_new(READERS, &self->readers, error);
}

void ow_ngram_feed_close(ow_ngram_feed *feed) {
    if (!feed)
        return;
    ow_pool_free(feed->readers);
    ow_arena_free(&feed->memory);
    ow_free(feed);
}
