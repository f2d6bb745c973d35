// Runs the model on one growing sequence, with a cache: for `generate`, and for samples between updates.
#pragma once

#include "session/session.h"

// How tokens are drawn. Each draw is keyed by the seed and by their count so far.
typedef struct {
    double temperature; // 0 takes the likeliest
    double top_p;       // as transformers: only the fewest, likeliest tokens that have this probability together
    uint64_t seed, draws;
} ow_sampler;

ow_draw ow_next_draw(ow_sampler *sampler, int32_t target);

// Set `session`, and zero the rest.
typedef struct {
    ow_session *session;
    int32_t capacity, length; // in tokens
    int32_t rows;    // the most that one pass takes. It may be set first, to those of an image, which takes one
    int32_t *tokens; // and after them, a pass's positions and its records
} ow_decoder;

// Before ow_session_plan: makes room in the plan for sequences of up to `capacity` tokens, of which no more than
// `longest_feed` come at once. A session with nothing else to run then plans with NULL bounds.
ow_status ow_decoder_reserve(ow_decoder *decoder, int32_t capacity, int32_t longest_feed, ow_error *error);
// Appends tokens, and draws the next, which is -1 if a logit is not finite.
ow_status ow_decoder_feed(ow_decoder *decoder, const int32_t *tokens, int32_t count, ow_sampler *sampler, int32_t *next,
                          ow_error *error);
// Begins a new sequence. A recurrent layer's state cannot be cut back, so there is no way to keep a part of the old.
void ow_decoder_reset(ow_decoder *decoder);
void ow_decoder_free(ow_decoder *decoder);

// Whether this token and the one before it are neighbours in an image.
static inline bool ow_continues_image(const int32_t *token) {
    return ow_is_image_id(token[-1]) && token[0] == token[-1] + 1;
}

// LongRoPE turns every position otherwise once a sequence is long, so its cache must then be made again.
bool ow_outgrows_rope(const ow_graph *graph, int32_t before, int32_t after);
