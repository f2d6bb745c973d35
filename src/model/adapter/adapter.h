// LoRA adapters as PEFT names, configures and stores them.
#pragma once

#include "model/model.h"

#define OW_ADAPTER_WEIGHTS "adapter_model.safetensors"
#define OW_ADAPTER_CONFIG "adapter_config.json"
#define OW_ADAPTER_TEMPLATE "chat_template.jinja"
#define OW_ADAPTER_KEY "base_model.model." // before a module's name, in the name of a tensor
// As diffusers and ComfyUI load it. It has no config: the scale is folded into B.
#define OW_IMAGE_ADAPTER_WEIGHTS "pytorch_lora_weights.safetensors"
#define OW_IMAGE_ADAPTER_KEY "transformer."

typedef struct {
    const char *start;   // a folder to take ranks, alphas, targets and values from; NULL for a new adapter
    const char *targets; // of a new one: "all-linear", or names between commas
    int32_t rank;
    double alpha, dropout;
    uint64_t seed;
    bool trainable;
    const char *base_name; // what the user called the model
    bool train_embeddings;
    const double *strength; // NULL, or what a diffusion transformer's stored adapter is multiplied by
    int32_t expert_rank;    // 0 for the default
} ow_adapter_options;

// A layer whose matrix W[N,K] counts as W + scale * B A, with A[rank,K] and B[N,rank]; or, where W is stored
// transposed, as that sum's transpose.
typedef struct {
    ow_id weight, a, b;
    float scale;
    const char *module; // or its parameter: see experts.h
    int32_t experts;    // not 0: the three ids are the first expert's
    bool shares_a;      // it is an up, and the layer before it the gate with the same A
} ow_adapted_layer;

// What an adapter may hold whole, in place of the model's own: PEFT's modules_to_save.
typedef enum { OW_EMBEDDING, OW_HEAD, OW_TABLE_COUNT } ow_table;

static inline ow_id ow_table_weight(const ow_model *model, ow_table table) {
    return table == OW_EMBEDDING ? ow_model_embedding(model) : ow_model_head(model);
}

// A zeroed adapter is none.
typedef struct {
    ow_weights start;
    json_t *config;                  // what adapter_config.json is to hold
    struct ow_expert_window *window; // in `start`'s arena, or NULL
    struct ow_lokr *lokrs;           // a list in that arena: see lokr.h
    ow_adapted_layer *adapted;       // `layers` of them
    int32_t layers;
    uint64_t parameters; // of those layers
    bool holds[OW_TABLE_COUNT], trains[OW_TABLE_COUNT];
    const char *table_names[OW_TABLE_COUNT]; // in the adapter's file
} ow_adapter;

// The name of the file in which a folder holds the weights of a language model's adapter, or NULL.
const char *ow_adapter_weights_in(const char *folder);
// Whether the vision tower must be in the graph first: for a stored adapter that has trained it, or for new `targets`
// that name it. Either may be NULL (tower.c).
ow_status ow_adapter_needs_tower(const char *folder, const char *targets, bool *needs, ow_error *error);
// Adds the adapter to the model's graph. It must be closed whatever this returns.
ow_status ow_adapter_attach(ow_model *model, const ow_adapter_options *options, const ow_callbacks *report,
                            ow_adapter *adapter, ow_error *error);
// After that, a diffusion transformer's second LoRA: frozen, never saved, and off in samples. Of `adapter` it fills in
// only the files, and it must be closed whatever this returns (training.c).
ow_status ow_training_adapter_attach(ow_model *model, const char *path, const ow_callbacks *report, ow_adapter *adapter,
                                     ow_error *error);
// Once the model is bound: refuses a stored adapter that holds a copy of one of its weights with other values.
ow_status ow_adapter_check_copies(const ow_adapter *adapter, const ow_model *model, ow_error *error);
void ow_adapter_close(ow_adapter *adapter);
