#include "device/attention.h"

static const struct {
    const char *name, *merit;
    int preference;
} backends[OW_ATTENTION_COUNT] = {
    [OW_ATTENTION_MATH] = {"math", "no tiled back end runs on this device", 0},
    [OW_ATTENTION_FLASH] = {"flash", "the fastest on this device, with memory linear in length", 1},
    [OW_ATTENTION_CUDNN] = {"cudnn", "the fastest on this device", 2},
};

const char *ow_attention_name(ow_attention backend) {
    return backends[backend].name;
}

ow_attention ow_attention_choose(const ow_device *device, const char **reason) {
    ow_attention best = OW_ATTENTION_MATH;
    for (ow_attention backend = 0; backend < OW_ATTENTION_COUNT; backend++)
        if (!device->attention_refusal[backend] && backends[backend].preference > backends[best].preference)
            best = backend;
    *reason = backends[best].merit;
    return best;
}

ow_status ow_attention_check(const ow_device *device, ow_attention backend, ow_error *error) {
    const char *reason;
    if (device->attention_refusal[backend])
        return ow_refuse(error, "--attention %s: %s; use --attention %s", backends[backend].name,
                         device->attention_refusal[backend], backends[ow_attention_choose(device, &reason)].name);
    return OW_OK;
}
