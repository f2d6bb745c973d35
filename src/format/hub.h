// Models and data sets by name: the Hugging Face hub, and the cache that huggingface_hub shares.
#pragma once

#include "base/report.h"
#include "format/gguf.h"
#include "os/folder_tree.h"

// A set of a pipeline's parts. A model has all or none.
typedef enum {
    OW_NO_WEIGHTS = 0,
    OW_TEXT_ENCODER_WEIGHTS = 1,
    OW_VAE_WEIGHTS = 2,
    OW_TRANSFORMER_WEIGHTS = 4,
    OW_ALL_WEIGHTS = 7,
} ow_hub_weights;

// Refuses a GGUF file by its header.
typedef ow_status ow_hub_header_check(ow_gguf *header, ow_error *error);

// The path of `model`, for ow_free: itself if it is on the disk. A hub name, which may end in "@revision",
// is downloaded first if need be:
//   owner/name            the cached snapshot of a model or a diffusers pipeline: its configs, tokenizer and
//                         templates, and what `weights` asks for
//   owner/name:Q4_K_M     the GGUF file of that type, or its first part, with the others beside it
//   owner/name/file.gguf  that file, likewise
// A GGUF file holds the config too, so it comes whole, whatever `weights` says; but a large one only once its header
// has been read, and has passed `accept_header`, which may be NULL.
ow_status ow_hub_resolve(const char *model, ow_hub_weights weights, ow_hub_header_check *accept_header,
                         const ow_callbacks *report, char **path, ow_error *error);

typedef struct {
    const char *option; // "--data", for messages
    const char *name;   // owner/name[:part][@revision]
    // Leaves those of the repository's sorted files that are wanted, at least one. `part` may be NULL.
    ow_status (*choose)(void *user, const char *part, ow_names *files, ow_error *error);
    void *user;
    // Unless NULL, is set before each call of `choose` to the path of the data set's README.md, or to NULL.
    const char **card;
} ow_hub_data_request;

// Downloads a data set's chosen files if need be. Their names are from *folder, which is for ow_free. Free `files` even
// after a refusal.
ow_status ow_hub_fetch_data(const ow_hub_data_request *request, const ow_callbacks *report, char **folder,
                            ow_names *files, ow_error *error);

// Where "-00002-of-00005" starts in a file's name; NULL if the file is not one of several parts.
const char *ow_hub_shard_mark(const char *name);
