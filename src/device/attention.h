// The attention back ends by name, and the choice among them.
#pragma once

#include "device/device.h"

const char *ow_attention_name(ow_attention backend);
// What `auto` picks on this device, and why. It never looks at memory, since back ends round differently.
ow_attention ow_attention_choose(const ow_device *device, const char **reason);
// Refuses a back end that the device cannot run.
ow_status ow_attention_check(const ow_device *device, ow_attention backend, ow_error *error);
