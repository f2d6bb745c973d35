// How llama.cpp's names, settings and layouts answer to transformers'. Reading and writing GGUF use the same tables.
#pragma once

#include "format/gguf.h"
#include "model/config.h"
#include "model/model.h"

// What sets one of llama.cpp's architectures apart. A row of a table holds where all of its traits are present.
typedef enum {
    OW_GGUF_GPT2 = 1 << 0,
    OW_GGUF_ROPE = 1 << 1,              // and RMS norms, and the usual names in config.json: all but GPT-2
    OW_GGUF_NEIGHBOURS_ROTATE = 1 << 2, // the rope pairs elements 2i and 2i + 1 of a head, not i and i + half
    OW_GGUF_ROPE_DIVISORS = 1 << 3,     // it reads the tensor rope_freqs
    OW_GGUF_LONGROPE = 1 << 4,
    OW_GGUF_SLIDING_ROPE = 1 << 5,   // sliding layers have a rope of their own
    OW_GGUF_NORMS_PLUS_ONE = 1 << 6, // a norm's weight includes the 1 that transformers adds as it runs
    OW_GGUF_GEMMA = 1 << 7,          // four norms in a block, and capped logits
    OW_GGUF_POST_NORM = 1 << 8,      // the norm after attention is named for that
    OW_GGUF_QUERY_SCALAR = 1 << 9,   // config.json scales the scores freely, and llama.cpp does not
    OW_GGUF_HEAD_NORMS = 1 << 10,
    OW_GGUF_GEMMA4 = 1 << 11,
    OW_GGUF_EXPERTS = 1 << 12,
    OW_GGUF_QWEN_EXPERTS = 1 << 13,
    OW_GGUF_GPT_OSS = 1 << 14,
    OW_GGUF_FUSED_GATE_UP = 1 << 15, // one tensor holds each expert's gate, and then its up
    OW_GGUF_DELTA = 1 << 16,
    OW_GGUF_BIASES = 1 << 17,
    OW_GGUF_WHOLE_WIDTH = 1 << 18,     // its loader takes the heads together to be as wide as the model
    OW_GGUF_GEMMA2 = 1 << 19,          // capped scores, and no head of its own
    OW_GGUF_SHORT_CONV = 1 << 20,      // layers without key-value heads are gated convolutions
    OW_GGUF_MULTIPLIERS = 1 << 21,     // of embeddings, scores, residuals and logits
    OW_GGUF_SKIPS_ROPE = 1 << 22,      // in every fourth layer
    OW_GGUF_TEMPERATURE = 1 << 23,     // queries grow with their position
    OW_GGUF_GROUPED_EXPERTS = 1 << 24, // DeepSeek-V3's: dense layers first, a sigmoid, a bias, groups, shared experts
    OW_GGUF_LATENT = 1 << 25,          // its attention
    OW_GGUF_QWEN4 = 1 << 26,           // residual streams, an indexer, and n-grams
} ow_gguf_trait;

typedef struct {
    const char *name;       // llama.cpp's
    const char *model_type; // transformers', of the text model
    const char *class_name;
    uint32_t traits;
    ow_activation activation;
    int32_t period;     // by default each layer but every period-th slides, or is recurrent; 0 where none does
    int32_t big_layers; // in a model of this depth, scores are scaled by hidden / heads, not by the head's size
    const char *fixed;  // JSON: what llama.cpp takes for granted, and config.json must say
} ow_gguf_architecture;

// architectures.c. The first row with that name, or NULL.
const ow_gguf_architecture *ow_gguf_architecture_called(const char *name);
// Both refuse one that is not in the table.
ow_status ow_gguf_architecture_named(const ow_gguf *gguf, const ow_gguf_architecture **architecture, ow_error *error);
ow_status ow_gguf_architecture_of(const ow_model *model, const ow_gguf_architecture **architecture, ow_error *error);

// ---- outline.c: a model's settings, measured on its graph, so that only its family knows config.json's defaults ----

typedef struct {
    int32_t feed_forward, kv_heads, head_size, window; // the last three are 0 in a recurrent layer
    bool has_keys, has_experts;
    const ow_node *rope; // that makes its table of rotations
} ow_gguf_layer;

typedef struct {
    const ow_model *model;
    const ow_gguf_architecture *architecture;
    uint32_t traits;
    ow_gguf_layer *layers;
    const ow_gguf_layer *full, *sliding; // the first with attention of each kind; where one kind is missing, the other
    int32_t layer_count, positions, hidden, feed_forward, heads, kv_heads, head_size, sliding_head_size, window;
    int32_t experts, chosen, expert_width, shared_expert_width;
    int32_t taps, key_heads, key_size, value_heads, value_size;  // of recurrent layers
    int32_t dense_layers, shared_experts, groups, chosen_groups; // of grouped experts
    float routed_scale;
    int32_t query_rank, kv_rank, plain_size, rotary_size, latent_value_size;        // of latent attention
    int32_t streams, gate_rank, index_heads, index_size, index_block, index_budget; // Qwen4's
    int32_t shared_layers, per_layer_width;
    float epsilon, score_scale, score_cap, logit_cap;
    float embedding_scale, residual_scale, logit_divisor;
    const ow_node *growing_rope;      // that makes the queries' table, if they have one of their own
    bool other_activation, raw_gates; // which llama.cpp cannot be told
} ow_gguf_outline;

// Free it whatever this returns.
ow_status ow_gguf_measure(const ow_model *model, ow_gguf_outline *outline, ow_error *error);
void ow_gguf_outline_free(ow_gguf_outline *outline);
// The query_pre_attn_scalar that llama.cpp takes for granted.
int32_t ow_gguf_query_scalar(const ow_gguf_architecture *architecture, int32_t layers, int32_t hidden, int32_t heads,
                             int32_t head_size);

// ---- places.c: where llama.cpp has each weight ----

// From index `first` on, each run that is [outer][inner][unit] in transformers is [inner][outer][unit] in llama.cpp.
// Zeros change nothing.
typedef struct {
    int32_t first, outer, inner, unit;
} ow_order;

static inline int64_t ow_order_apply(ow_order order, int64_t index) {
    if (order.unit == 0 || index < order.first)
        return index;
    const int64_t step = (index - order.first) / order.unit % ((int64_t)order.outer * order.inner);
    return index + (step % order.inner * order.outer + step / order.inner - step) * order.unit;
}

static inline ow_order ow_order_inverse(ow_order order) {
    return (ow_order){order.first, order.inner, order.outer, order.unit};
}

// What is done to a matrix on its way to llama.cpp. Zeros change nothing.
typedef struct {
    ow_order rows, cols;
    bool plus_one, minus_exp;
    float factor; // applied last; 0 for none
} ow_gguf_changes;

static inline bool ow_gguf_changes_values(const ow_gguf_changes *changes) {
    return changes->plus_one || changes->minus_exp || changes->factor != 0;
}

void ow_gguf_change(const ow_gguf_changes *changes, float *values, int64_t count);
void ow_gguf_change_back(const ow_gguf_changes *changes, float *values, int64_t count);

typedef enum {
    OW_GGUF_EXACT,     // llama.cpp wants it in f32
    OW_GGUF_ORDINARY,  // a matrix that may be quantized
    OW_GGUF_SENSITIVE, // one that deserves more bits
} ow_gguf_care;

enum { OW_GGUF_NAME_BYTES = 64 };
#define OW_GGUF_NGRAM_TABLE "per_layer_token_embd.weight"

// A weight counts as a matrix [outputs, inputs], and a vector as one column. Once changed, its rows are cut into
// parts, each of which lies in its own tensor, from row `first_row`. The experts of a layer share their tensors, and so
// do the shards of a table.
typedef struct {
    int32_t rows, cols;
    ow_gguf_changes changes;
    int parts;
    int32_t part_rows; // of the first part; the second has no more
    char names[2][OW_GGUF_NAME_BYTES];
    int64_t first_row;
    int dimensions; // of each of those tensors
    int64_t shapes[2][3];
    int32_t layer; // -1 outside the blocks
    ow_gguf_care care;
    bool takes_no_adapter; // llama.cpp would ignore one
    bool has_halves;       // only older files have it so: see ow_gguf_half_of
} ow_gguf_place;

// `name` is the weight's own, or the head's where that is tied. Refuses a weight that llama.cpp has no place for.
ow_status ow_gguf_place_of(const ow_gguf_outline *outline, const ow_value *weight, const char *name,
                           ow_gguf_place *place, ow_error *error);
// Of latent attention's kv_b_proj, llama.cpp has each head's rows for keys (half 0) and for values (1) in a tensor of
// their own, [heads, rows, cols], and the first with each head transposed. `rows` and `cols` are one head's there.
ow_gguf_place ow_gguf_half_of(const ow_gguf_outline *outline, const ow_gguf_place *whole, int half);
// The number of the expert that a weight's name holds, or -1. *rest then gets what follows it: "up_proj.weight".
int32_t ow_expert_in_name(const char *name, const char **rest);

// ---- settings.c, config.c and rope.c ----

// Before keys of our own, with their version. They hold settings that llama.cpp has no key for, so that a model comes
// back as it was.
#define OW_GGUF_OWN "oneway1."

// A tensor of the rope's divisors, which GGUF holds among the weights.
typedef struct {
    const char *name; // NULL if there is none
    float values[512];
    int32_t count;
} ow_gguf_divisors;

// Metadata on its way into a file, or out of one. Keys lack the architecture's name, with which they start in the file.
typedef struct {
    json_t *values;
    ow_gguf_divisors divisors[2]; // when writing
} ow_gguf_settings;

// Refuses what llama.cpp cannot be told, and warns of what it would ignore. Free settings->values whatever it returns.
ow_status ow_gguf_settings_of(const ow_gguf_outline *outline, const ow_callbacks *report, ow_gguf_settings *settings,
                              ow_error *error);
ow_status ow_gguf_config_of(const ow_gguf *gguf, const ow_callbacks *report, json_t **config, ow_error *error);

// The two halves of each. Problems go into `problems`, whose root is the model's config, or the file's settings.
void ow_gguf_rope_to_settings(const ow_gguf_outline *outline, ow_config *problems, ow_gguf_settings *settings);
void ow_gguf_rope_to_config(const ow_gguf *gguf, const ow_gguf_architecture *architecture, ow_config *problems,
                            json_t *config);
// deepseek.c: the same for grouped experts and latent attention, and their part of ow_gguf_measure.
void ow_gguf_deepseek_to_settings(const ow_gguf_outline *outline, ow_config *problems, json_t *values);
void ow_gguf_deepseek_to_config(const ow_gguf *gguf, const ow_gguf_architecture *architecture, ow_config *problems,
                                json_t *config);
void ow_gguf_measure_deepseek(ow_gguf_outline *outline);
// qwen4.c: the two halves for Qwen4.
void ow_gguf_qwen4_to_settings(const ow_gguf_outline *outline, ow_config *problems, json_t *values);
void ow_gguf_qwen4_to_config(const ow_gguf *gguf, ow_config *problems, json_t *config);
// The constants that hash n-grams, if the model has any. They are only final once its weights are bound.
void ow_gguf_put_ngram_hash(ow_gguf_writer *writer, const ow_gguf_outline *outline);
// Adds the file's to the model's weights, as the tensors that transformers has for them.
ow_status ow_gguf_give_ngram_hash(const ow_gguf *gguf, ow_model *model, ow_error *error);
// Takes over the value.
void ow_gguf_set(ow_config *problems, json_t *object, const char *key, json_t *value);
