#include "train/decoder.h"

#include "base/numbers.h"
#include "graph/rewrite.h"

enum { MOST_ROWS = 512 }; // in one pack

ow_status ow_decoder_reserve(ow_decoder *decoder, int32_t capacity, int32_t longest_feed, ow_error *error) {
    ow_session *session = decoder->session;
    const int32_t rows = OW_MIN(longest_feed, MOST_ROWS);
    decoder->capacity = capacity;
    decoder->tokens = ow_alloc((size_t)capacity, sizeof *decoder->tokens);
    session->decoding = (ow_pack_bounds){.packs = 1,
                                         .pack_rows = rows,
                                         .pack_targets = 1,
                                         .pack_keys = capacity,
                                         .rows = rows,
                                         .targets = 1,
                                         .segments = 1};
    ow_graph_decode(&session->model.graph, capacity);
    return session->model.graph.failed || !decoder->tokens ? ow_out_of_memory(error) : OW_OK;
}

ow_status ow_decoder_feed(ow_decoder *decoder, const int32_t *tokens, int32_t count, const float **logits,
                          ow_error *error) {
    static const int32_t records[MOST_ROWS];
    ow_session *session = decoder->session;
    int32_t done = decoder->length, positions[MOST_ROWS];
    memcpy(decoder->tokens + done, tokens, (size_t)count * sizeof *tokens);
    decoder->length += count;
    while (done < decoder->length) {
        const int32_t rows = (int32_t)OW_MIN(decoder->length - done, session->decoding.rows);
        for (int32_t i = 0; i < rows; i++)
            positions[i] = done + i;
        const ow_segment segment = {.rows = rows, .keys = done + rows, .parent = -1, .causal = true};
        const ow_target last = {.row = rows - 1};
        const ow_pack pack = {rows,
                              1,
                              done + rows == decoder->length,
                              decoder->tokens + done,
                              positions,
                              records,
                              &segment,
                              &last,
                              .ends_update = true};
        OW_TRY(ow_engine_forward(session->engine, &(ow_batch){&pack, 1}, session->scores, error));
        done += rows;
    }
    *logits = session->scores;
    return OW_OK;
}

void ow_decoder_reset(ow_decoder *decoder) {
    decoder->length = 0;
}

void ow_decoder_free(ow_decoder *decoder) {
    ow_free(decoder->tokens);
}
