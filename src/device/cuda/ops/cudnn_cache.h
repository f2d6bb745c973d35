// The device's cuDNN handle, opened when it is first wanted, and the graphs that have been built with it.
#pragma once

#include "device/cuda/cudnn_graph.h"
#include "device/cuda/launch.h"

typedef struct ow_cudnn_graph {
    ow_cudnn_shape shape;
    void *built;
    size_t workspace_bytes;
    struct ow_cudnn_graph *next;
} ow_cudnn_graph;

// Builds it the first time. On failure it is NULL, and *reason lasts until the next call.
const ow_cudnn_graph *ow_cudnn_graph_for(ow_cuda *cuda, const ow_cudnn_shape *shape, const char **reason);
void ow_cudnn_execute(ow_cuda *cuda, const ow_cudnn_graph *graph, void *const buffers[OW_CUDNN_BUFFERS],
                      void *workspace);
// Opens `library` in place of the one in use, if any. False if memory ran out.
bool ow_cudnn_open(ow_cuda *cuda, const ow_cudnn_library *library);
