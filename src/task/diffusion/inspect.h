// The command `inspect`: a line for each image at each resolution, with the captions that it is trained on.
#pragma once

#include "task/task.h"

ow_status ow_inspect_images(ow_task *task, ow_error *error);
