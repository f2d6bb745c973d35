// What the simulator has seen. Tests look the function up in the driver's library, and may reset what it returns.
#pragma once

#include <stdint.h>

typedef struct {
    uint64_t uploaded, downloaded;
    uint64_t device_bytes, pinned_bytes; // held now
    uint64_t most_device_bytes;
} sim_counters;

#ifdef __cplusplus
extern "C"
#endif
    sim_counters *
    sim_get_counters(void);
