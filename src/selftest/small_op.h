// A node of a graph, shrunk to a size at which `ref` is quick, for the self-test.
#pragma once

#include "graph/graph.h"

// Its pack has this many rows, each a target, and segments, each a record of its own.
enum { OW_SMALL_BLOCKS = 6 }; // that a row attends to, where it chooses
enum { OW_SMALL_ROWS = 160, OW_SMALL_SEGMENTS = 4 };

// It has the node's dtypes, optional operands and options, and dense shapes that fit each other; no data and no pack.
ow_op ow_small_op(const ow_graph *graph, const ow_node *node);

// Whether its pack must be one of images. Each segment then has this much context.
enum { OW_SMALL_CONTEXT = 3 };
bool ow_has_streams(const ow_node *node);
