// Runs one step, a strip of lines at a time, so that nothing but the two pictures grows with their area.
#pragma once

#include "base/report.h"
#include "base/thread.h"
#include "device/executor.h"
#include "vae/tensors.h"

typedef struct {
    float *values; // [height,width,channels]
    int32_t width, height, channels;
} ow_vae_picture;

typedef struct {
    const ow_vae_network *network;
    ow_checkpoint checkpoint;
    ow_executor *executor;
    ow_pool *pool; // for what the executor has no operation for
    const ow_callbacks *report;
} ow_vae_runner;

// What a step needs beside its pictures, from their shapes alone: a multiple of OW_PAGE.
size_t ow_vae_scratch_bytes(const ow_vae_runner *runner, const ow_vae_step *step, ow_vae_picture from,
                            ow_vae_picture to);
// `scratch` is page-aligned.
ow_status ow_vae_run_step(const ow_vae_runner *runner, const ow_vae_step *step, ow_vae_picture from, ow_vae_picture to,
                          void *scratch, ow_error *error);
