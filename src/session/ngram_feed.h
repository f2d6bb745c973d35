// Gives each pack the rows of the model's tables of n-grams (graph/ngrams.h), straight from its files.
#pragma once

#include "engine/layout.h"

typedef struct ow_ngram_feed ow_ngram_feed;

// Becomes the feed of the job, which must be complete, and adds its memory to *reserved. Close it whatever this
// returns.
ow_status ow_ngram_feed_open(ow_job *job, ow_ngram_feed **feed, uint64_t *reserved, ow_error *error);
void ow_ngram_feed_close(ow_ngram_feed *feed);
