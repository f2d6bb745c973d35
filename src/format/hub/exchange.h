// Getting one answer out of the hub: redirects, retries, and going on where a body broke off.
#pragma once

#include "format/hub/repo.h"

#define OW_HUB_UNKNOWN_SIZE UINT64_MAX

// One question to the hub, over all of its attempts and redirects.
typedef struct {
    ow_hub_repo *repo;
    ow_hub_file file; // being learned in a look-up, and known in a download
    char commit[OW_HUB_COMMIT_DIGITS + 1];
    ow_hub_sink *sink; // NULL in a look-up
    void *user;
    uint64_t offset;  // of the next byte
    bool body_begun;  // in this attempt
    ow_status halted; // not OW_OK if the sink or the caller has ended it, with a message in `error`
    ow_error *error;
} ow_hub_exchange;

// Makes attempts until one gets an answer that another would not change, which ask->repo->http then holds. `url` is
// NULL if memory ran out.
ow_status ow_hub_persist(ow_hub_exchange *ask, const char *url, ow_error *error);
// Whether a look-up has learned the commit, the ETag and the size.
bool ow_hub_is_described(const ow_hub_exchange *ask);
// Refuses, with the message that is in `error` as the cause.
ow_status ow_hub_cannot_reach(ow_hub_repo *repo, ow_error *error);
