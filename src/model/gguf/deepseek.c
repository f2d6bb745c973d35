// The settings of DeepSeek-V3's experts, which GLM has too, and of its latent attention.
#include "model/gguf/settings.h"

#include "model/family.h"

#include <math.h>

#define SCALE "rope.scaling.attn_factor"

enum { UNSTATED = 0, SIGMOID = 2 }; // llama.cpp's gating functions

void ow_gguf_measure_deepseek(ow_gguf_outline *outline) {
    const json_t *config = outline->model->text_config; // the family has filled in what was missing
    while (outline->dense_layers < outline->layer_count && !outline->layers[outline->dense_layers].has_experts)
        outline->dense_layers++;
    outline->shared_experts = outline->shared_expert_width / OW_MAX(outline->expert_width, 1);
    outline->routed_scale = (float)json_number_value(json_object_get(config, "routed_scaling_factor"));
    if (!(outline->traits & OW_GGUF_LATENT))
        return;
    outline->plain_size = (int32_t)json_number_value(json_object_get(config, "qk_nope_head_dim"));
    outline->rotary_size = (int32_t)json_number_value(json_object_get(config, "qk_rope_head_dim"));
}

// ---- From a model ----

// llama.cpp multiplies whole scores by whatever YaRN makes the rotated parts longer by, where transformers does not. So
// the two agree only if that is 1, as it is in the published models.
static void put_score_growth(const ow_gguf_outline *o, ow_config *problems, json_t *values) {
    const char *type = ow_config_text(problems, values, "rope.scaling.type", "none");
    const double factor = ow_config_number(problems, values, "rope.scaling.factor", 1);
    const double growth = sqrt(o->score_scale * sqrt(o->plain_size + o->rotary_size)) - 1;
    if (fabsf(o->full->rope->attributes.scale - 1) > 1e-6F || (factor != 1 && strcmp(type, "yarn") != 0))
        ow_config_refuse(problems,
                         "the only rope scaling of llama.cpp's deepseek2 is YaRN with mscale equal to mscale_all_dim");
    if (growth < 1e-6 || factor <= 1)
        return;
    json_object_del(values, SCALE);
    ow_gguf_set(problems, values, SCORE_GROWTH, json_real(round(1e6 * growth / log(factor)) / 1e6));
}

// llama.cpp attends to the narrow vectors themselves, as one head of keys and values.
static void put_latent_attention(const ow_gguf_outline *o, ow_config *problems, json_t *values) {
    ow_gguf_set(problems, values, KV_HEADS, json_integer(1));
    ow_gguf_set(problems, values, "attention.key_length", json_integer(o->kv_rank + o->rotary_size));
    ow_gguf_set(problems, values, "attention.value_length", json_integer(o->kv_rank));
    ow_gguf_set(problems, values, LATENT_KEY_SIZE, json_integer(o->plain_size + o->rotary_size));
    ow_gguf_set(problems, values, LATENT_VALUE_SIZE, json_integer(o->latent_value_size));
    ow_gguf_set(problems, values, QUERY_RANK, json_integer(o->query_rank));
    if (!ow_config_flag(problems, problems->root, "rope_interleave", false))
        ow_config_refuse(problems, "llama.cpp's deepseek2 always has rope_interleave");
    put_score_growth(o, problems, values);
}

void ow_gguf_deepseek_to_settings(const ow_gguf_outline *outline, ow_config *problems, json_t *values) {
    if (outline->shared_experts == 0)
        ow_config_refuse(problems, "llama.cpp's %s always has experts, and shared ones too",
                         outline->architecture->name);
    ow_gguf_set(problems, values, DENSE_LAYERS, json_integer(outline->dense_layers));
    ow_gguf_set(problems, values, GATING, json_integer(SIGMOID));
    ow_gguf_set(problems, values, NORMALIZED_GATES, json_boolean(!outline->raw_gates));
    if (outline->traits & OW_GGUF_LATENT)
        put_latent_attention(outline, problems, values);
}

// ---- From a file ----

static void read_score_growth(ow_config *problems, json_t *rope) {
    const char *type = ow_config_text(problems, rope, "rope_type", "");
    if (strcmp(type, "default") == 0)
        return;
    const double all = round(1e7 * ow_config_number(problems, problems->root, SCORE_GROWTH, 0)) / 1e6;
    const double plain = 1 + 0.1 * log(fmax(ow_config_number(problems, rope, "factor", 1), 1));
    const double scale = ow_config_number(problems, problems->root, SCALE, 1) * (all > 0 ? 1 : plain);
    if (strcmp(type, "yarn") != 0 || fabs(scale - 1) > 1e-5)
        ow_config_refuse(problems, "its rope scaling (\"%s\", with these factors) is not supported", type);
    ow_gguf_set(problems, rope, "attention_factor", json_real(1));
    ow_gguf_set(problems, rope, "mscale", json_real(all));
    ow_gguf_set(problems, rope, "mscale_all_dim", json_real(all));
}

// Older files state a head's sizes under the usual keys.
static int32_t head_size_in(ow_config *problems, const char *key, const char *older) {
    return ow_config_size(problems, ow_config_count(problems, key, OW_MAX_WIDTH) ? key : older, OW_REQUIRED,
                          OW_MAX_WIDTH);
}

static void read_latent_attention(ow_config *problems, json_t *config) {
    const int32_t key_size = head_size_in(problems, LATENT_KEY_SIZE, "attention.key_length");
    const int32_t rotary_size = ow_config_size(problems, "rope.dimension_count", OW_REQUIRED, key_size);
    const int32_t query_rank = ow_config_count(problems, QUERY_RANK, OW_MAX_WIDTH);
    ow_gguf_set(problems, config, "num_key_value_heads",
                json_deep_copy(json_object_get(config, "num_attention_heads")));
    ow_gguf_set(problems, config, "head_dim", json_integer(rotary_size));
    ow_gguf_set(problems, config, "qk_rope_head_dim", json_integer(rotary_size));
    ow_gguf_set(problems, config, "qk_nope_head_dim", json_integer(key_size - rotary_size));
    ow_gguf_set(problems, config, "v_head_dim",
                json_integer(head_size_in(problems, LATENT_VALUE_SIZE, "attention.value_length")));
    ow_gguf_set(problems, config, "q_lora_rank", query_rank ? json_integer(query_rank) : json_null());
    read_score_growth(problems, json_object_get(config, "rope_parameters"));
}

void ow_gguf_deepseek_to_config(const ow_gguf *gguf, const ow_gguf_architecture *architecture, ow_config *problems,
                                json_t *config) {
    const bool latent = architecture->traits & OW_GGUF_LATENT;
    const double gating = ow_config_number(problems, problems->root, GATING, UNSTATED);
    if (gating != SIGMOID && (latent || gating != UNSTATED))
        ow_config_refuse(problems, "its router has no sigmoid; such models, DeepSeek-V2 among them, are not supported");
    ow_gguf_set(problems, config, "norm_topk_prob",
                json_boolean(ow_config_flag(problems, problems->root, NORMALIZED_GATES, false)));
    if (latent) {
        read_latent_attention(problems, config);
        return;
    }
    ow_gguf_set(problems, config, "attention_bias", json_boolean(ow_weights_find(&gguf->weights, "blk.0.attn_q.bias")));
    ow_gguf_set(problems, config, "use_qk_norm",
                json_boolean(ow_weights_find(&gguf->weights, "blk.0.attn_q_norm.weight")));
}
