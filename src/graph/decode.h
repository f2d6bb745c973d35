// Derives the decoding phase from a forward graph.
#pragma once

#include "graph/graph.h"

// Appends the forward phase once more, on the same weights, as one step of decoding a sequence of up to `keys` tokens:
// attention and recurrent layers carry a cache, and the head gives `logits`. With `alone`, the other phases are
// dropped.
void ow_graph_derive_decoding(ow_graph *graph, int32_t keys, bool alone);
