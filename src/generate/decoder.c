#include "generate/decoder.h"

#include "base/numbers.h"

enum { MOST_ROWS = 512 }; // in one pack, unless an image has more

ow_draw ow_next_draw(ow_sampler *sampler, int32_t target) {
    const uint64_t key = ow_mix(ow_mix(sampler->seed, OW_FOR_SAMPLING), sampler->draws++);
    return (ow_draw){target, sampler->temperature, sampler->top_p, ow_uniform(key)};
}

ow_status ow_decoder_reserve(ow_decoder *decoder, int32_t capacity, int32_t longest_feed, ow_error *error) {
    ow_session *session = decoder->session;
    const int32_t rows = OW_MIN(longest_feed, OW_MAX(MOST_ROWS, decoder->rows));
    decoder->capacity = capacity;
    decoder->tokens = ow_alloc((size_t)capacity + 2 * (size_t)rows, sizeof *decoder->tokens);
    decoder->rows = rows;
    session->job.decoding = (ow_pack_bounds){.packs = 1,
                                             .pack_rows = rows,
                                             .pack_targets = 1,
                                             .pack_keys = capacity,
                                             .rows = rows,
                                             .targets = 1,
                                             .segments = 1};
    session->job.cache = (ow_cache_size){capacity, 1};
    return decoder->tokens ? OW_OK : ow_out_of_memory(error);
}

bool ow_outgrows_rope(const ow_graph *graph, int32_t before, int32_t after) {
    for (const ow_node *node = graph->nodes; node->block == 0; node++)
        if (node->kind == OW_OP_ROPE_TABLE && before <= node->attributes.rope_table.long_after &&
            node->attributes.rope_table.long_after < after)
            return true;
    return false;
}

ow_status ow_decoder_feed(ow_decoder *decoder, const int32_t *tokens, int32_t count, ow_sampler *sampler, int32_t *next,
                          ow_error *error) {
    ow_session *session = decoder->session;
    int32_t done = decoder->length, *positions = decoder->tokens + decoder->capacity;
    const int32_t *records = positions + decoder->rows;
    memcpy(decoder->tokens + done, tokens, (size_t)count * sizeof *tokens);
    decoder->length += count;
    if (ow_outgrows_rope(&session->model->graph, done, decoder->length))
        done = 0;
    ow_draw draw = ow_next_draw(sampler, 0);
    while (done < decoder->length) {
        int32_t rows = (int32_t)OW_MIN(decoder->length - done, decoder->rows);
        while (done + rows < decoder->length && ow_continues_image(decoder->tokens + done + rows))
            rows--;
        for (int32_t i = 0; i < rows; i++)
            positions[i] = done + i;
        const ow_segment segment = {.rows = rows, .keys = done + rows, .parent = -1, .causal = true};
        const ow_target last = {.row = rows - 1};
        const ow_pack pack = {
            rows, 1, done + rows == decoder->length, decoder->tokens + done, positions, records, &segment, &last};
        const ow_batch batch = {&pack, 1, .no_dropout = true, .record_length = decoder->length};
        OW_TRY(ow_engine_decode(session->engine, &batch, &draw, pack.target_count, error));
        done += rows;
    }
    *next = draw.token;
    return OW_OK;
}

void ow_decoder_reset(ow_decoder *decoder) {
    decoder->length = 0;
}

void ow_decoder_free(ow_decoder *decoder) {
    ow_free(decoder->tokens);
}
