// Runs one step, a strip of lines at a time, so that nothing but its images grows with their area. The images stay with
// the host, which cuts the strips and adds up the results. The device does the arithmetic.
#pragma once

#include "device/device.h"
#include "diffusion/vae/image.h"
#include "diffusion/vae/tensors.h"
#include "os/thread.h"

typedef struct {
    const ow_vae_network *network;
    ow_weights tensors;
    ow_device *device;
    ow_pool *pool; // for the host's part
    const ow_callbacks *report;
} ow_vae_runner;

// What a step needs beside images that are in memory, in multiples of OW_PAGE.
typedef struct {
    size_t host, card; // the second is 0 on the CPU
    size_t windows;    // more of the host's, where the images are in a file
} ow_vae_scratch;

// From the images' shapes alone.
ow_vae_scratch ow_vae_scratch_of(const ow_vae_runner *runner, const ow_vae_step *step, ow_vae_image from,
                                 ow_vae_image to);
// `host` is page-aligned. The device's queues are empty afterwards.
ow_status ow_vae_run_step(const ow_vae_runner *runner, const ow_vae_step *step, ow_vae_image from, ow_vae_image to,
                          void *host, void *card, ow_error *error);
