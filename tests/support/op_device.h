// Lets the operation table run on a device with memory of its own.
#pragma once

#include "device/device.h"
#include "support/op_check.h"

// Each run copies the operands to the device with the guards round them, and all of that back.
ow_status op_subject_open_device(ow_device *device, op_subject *subject, ow_error *error);
void op_subject_close_device(op_subject *subject);
