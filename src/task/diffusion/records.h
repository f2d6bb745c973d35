// From the options' folders to the task's images, captions and records.
#pragma once

#include "diffusion/diffusion.h"
#include "task/task.h"

// Sets the task's data, and holds out what --eval-split asks for.
ow_status ow_read_image_data(ow_task *task, ow_error *error);
// Deals the control images of `generate`, or of --sample-control, out to the samples.
ow_status ow_read_sample_controls(ow_diffusion_task *self, ow_error *error);
