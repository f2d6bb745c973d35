// Takes the place of cudnn_graph.cpp in a build without cuDNN's headers or those of its frontend.
#include "base/error.h"
#include "device/cuda/cudnn_graph.h"

static bool refuse(void *stream, void **handle, ow_error *error) {
    (void)stream, (void)handle;
    ow_error_set(error, "this build lacks cudnn.h or the headers of cudnn-frontend; install cuDNN 9's headers, run "
                        "`bash scripts/install-deps.sh cudnn`, and build again");
    return false;
}

const ow_cudnn_library ow_cudnn_frontend = {.open = refuse};
