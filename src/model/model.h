// A model folder, opened: its family's forward graph, with each weight bound to its place in a file.
#pragma once

#include "base/report.h"
#include "format/safetensors.h"
#include "graph/graph.h"

enum { OW_MAX_STOP_TOKENS = 16 };

typedef struct {
    const char *folder, *family;
    json_t *config;      // config.json, whole and as it is
    json_t *text_config; // the part that describes the text model, with the family's defaults added
    bool multimodal;
    bool is_diffusion; // a diffusion transformer: it has no embedding, head or vocabulary
    bool tied;         // by the config
    // What the names in the text model begin with: its modules' in transformers and so in adapters, and its tensors' in
    // the files. Before the model is bound, the two are the same: "model." or "model.language_model.".
    const char *module_prefix, *prefix;
    const char *spare; // NULL, or what is in the names of tensors that such files hold but transformers does not use
    ow_graph graph;
    ow_weights weights;
    int32_t vocabulary, max_positions;
    bool learned_positions;                  // there are none past max_positions
    int32_t stop_tokens[OW_MAX_STOP_TOKENS]; // every end-of-sequence id that its configs name
    int stop_token_count;
    int32_t *suppressed; // suppress_tokens: ids that are never generated
    size_t suppressed_count;
    uint64_t parameters, stored_bytes;      // by the config, without a vision tower
    uint64_t tower_parameters, tower_bytes; // 0 until a run has built the tower
} ow_model;

// Reads the config alone: weights get the dtype that it names, and no source. `folder` must outlast the model, which
// must be closed whatever this returns.
ow_status ow_model_open(const char *folder, const ow_callbacks *report, ow_model *model, ow_error *error);
// Finds every weight in the folder's files, and gives it the name that it has there (bind.c).
ow_status ow_model_bind(ow_model *model, const ow_callbacks *report, ow_error *error);
void ow_model_close(ow_model *model);

// The token embedding's table and the head's matrix, which are one value where the two are tied.
ow_id ow_model_embedding(const ow_model *model);
ow_id ow_model_head(const ow_model *model);
// The module of the embedding: "model.embed_tokens". The head's is always "lm_head".
const char *ow_model_embedding_module(ow_model *model);
// Whether it is a GGUF file whose original may be multimodal, which such a file does not tell.
bool ow_model_may_be_text_part(const ow_model *model);
// NULL, or why this model's records of up to `length` tokens cannot share a prefix.
const char *ow_model_obstacle_to_sharing(const ow_model *model, int32_t length);

// The source of a tensor that must have this shape, dimensions of 1 aside; `rows` is 0 for a vector.
ow_status ow_source_of(const ow_stored_tensor *tensor, int64_t rows, int64_t cols, ow_source *source, ow_error *error);
// The tensor in which the files hold a head of its own, or a copy of a tied one; or NULL.
const ow_stored_tensor *ow_stored_head(const ow_model *model);
// Whether two stored tensors have the same bytes.
ow_status ow_same_contents(const ow_stored_tensor *a, const ow_stored_tensor *b, bool *same, ow_error *error);
