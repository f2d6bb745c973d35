// What a family's file is given, and the parts that families share.
#pragma once

#include "base/numbers.h"
#include "graph/build.h"
#include "model/config.h"

// Limits on a config, far above any real model's.
enum { OW_MAX_WIDTH = 1 << 20, OW_MAX_VOCABULARY = 1 << 22, OW_MAX_BLOCKS = 1024, OW_MAX_HEADS = 1024 };
enum { OW_MAX_EXPERTS = 4096, OW_MAX_ALL_EXPERTS = 1 << 17 };

// A family emits its forward pass, and nothing else.
typedef void ow_family(ow_config *config, ow_graph *graph);

ow_family ow_llama, ow_mistral, ow_qwen2, ow_qwen3, ow_qwen3_moe, ow_qwen3_vl_moe, ow_qwen3_5, ow_qwen3_5_moe;
ow_family ow_gemma2, ow_gemma3, ow_gemma4, ow_gemma4_unified, ow_phi3, ow_gpt2, ow_gpt_oss;
ow_family ow_deepseek_v3, ow_glm4_moe, ow_qwen4, ow_qwen4_moe;
ow_family ow_smollm3, ow_granite, ow_ministral3, ow_lfm2;
ow_family ow_qwen_image, ow_flux2;

// ---- Reading a config (family.c and rope.c) ----

typedef struct {
    int32_t head_size;
    bool partial;           // the family heeds partial_rotary_factor
    const char *layer_type; // not NULL: the settings are those of this type of layer
} ow_rope_request;

// The table of rotations, from the config's rope settings in either spelling.
ow_id ow_configured_rope(ow_config *config, ow_graph *graph, ow_rope_request request);
// What DeepSeek's YaRN also multiplies all of a score by, and not only its rotated part.
float ow_rope_score_factor(ow_config *config);
// Llama 4's and Ministral 3's temperature: `rotations`, lengthened for queries at far positions.
ow_id ow_configured_query_rope(ow_config *config, ow_graph *graph, ow_id rotations);
// Whether layer_types gives the layer the type `other`, not "full_attention". Without that key it is `usually`.
bool ow_layer_is(ow_config *config, int32_t layer, const char *other, bool usually);
// A layer's sliding window, or 0.
int32_t ow_configured_window(ow_config *config, int32_t layer, bool usually_slides);
ow_activation ow_configured_activation(ow_config *config, const char *key, const char *fallback);
// Warns if the config asks for a dropout in the model itself, which training here leaves out.
void ow_skip_dropout(ow_config *config);
// Refuses a key that is true, or not zero, or text.
void ow_refuse_if_set(ow_config *config, const char *key);

// ---- Layers under the names that Llama gave them (transformer.c) ----

typedef struct {
    ow_config *config;
    ow_graph *graph;
    int32_t vocabulary, layers, hidden, heads, kv_heads, head_size;
    ow_norm_shape norm;
    ow_activation activation;
    bool qkv_bias, output_bias, mlp_bias, normed_heads;
    float score_scale, score_cap, logit_cap;
    ow_id query_rotations; // not 0: queries take this table in place of the keys'
    const char *layer;     // the current block's module
} ow_transformer;

// Reads what all such configs have. Without a head_dim, heads share out the hidden size.
ow_transformer ow_read_transformer(ow_config *config, ow_graph *graph, const char *activation_key);
ow_id ow_embed_tokens(const ow_transformer *t, float scale);
void ow_begin_layer(ow_transformer *t, int32_t index);
// The last norm, and the head.
void ow_end_transformer(const ow_transformer *t, ow_id x);
// The head alone, once the exit has begun.
void ow_add_head(const ow_transformer *t, ow_id x);

// `part` is a module within the current layer: "self_attn.o_proj".
const char *ow_part(const ow_transformer *t, const char *part);
ow_id ow_norm(const ow_transformer *t, const char *part, ow_id x);
ow_id ow_project(const ow_transformer *t, const char *part, ow_id x, ow_linear_shape shape);

// Norms each head if the family does, and rotates it. `norm` is that norm's part.
ow_id ow_position_heads(const ow_transformer *t, const char *norm, ow_id x, ow_id rotations);
// From the projections of x to the output's, to which `residual` is added. It, `rotations` and `sinks` may be 0.
ow_id ow_self_attention(const ow_transformer *t, ow_id x, ow_id rotations, int32_t window, ow_id sinks, ow_id residual);
ow_id ow_gated_mlp(const ow_transformer *t, const char *part, ow_id x, int32_t width, ow_id residual);

typedef struct {
    int32_t experts, width;
    ow_routing routing;
} ow_mixture;

ow_mixture ow_read_mixture(const ow_transformer *t, const char *count_key, const char *chosen_key,
                           const char *width_key);
// Gated MLPs under `part`, each with its number.
ow_id ow_expert_mlps(const ow_transformer *t, const char *part, const ow_mixture *mixture, ow_id x, ow_id logits);

// The feed-forward of DeepSeek-V3, which GLM has too: a few dense layers, and then experts beside some that all rows
// share. A sigmoid scores them, and a stored bias and their groups sway the choice.
typedef struct {
    ow_mixture routed;
    int32_t dense_layers, dense_width, shared_width;
} ow_grouped_mixture;

ow_grouped_mixture ow_read_grouped_mixture(const ow_transformer *t);
ow_id ow_grouped_feed_forward(const ow_transformer *t, const ow_grouped_mixture *m, int32_t layer, ow_id x,
                              ow_id residual);
