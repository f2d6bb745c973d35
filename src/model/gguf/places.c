// Where llama.cpp has each of transformers' weights, and what it has done to them.
#include "model/gguf/mapping.h"

#include "base/numbers.h"
#include "graph/ngrams.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

typedef enum {
    MATRIX = 0,
    EXACT = 1 << 0,
    SENSITIVE = 1 << 1,
    NORM = 1 << 2,
    ROTATED = 1 << 3,       // its rows are heads that the rope turns
    SCALES_SCORES = 1 << 4, // the last weight that queries pass: it takes up a scale that llama.cpp lacks
    VALUE_ROWS = 1 << 5,    // its last rows belong to the value heads of a recurrent layer
    HEAD_ROWS = 1 << 6,     // it has a row for each of those heads
    VALUE_COLS = 1 << 7,
    MINUS_EXP = 1 << 8,
    FIRST_HALF = 1 << 9, // of each expert's part of the tensor
    SECOND_HALF = 1 << 10,
    NO_ADAPTER = 1 << 11,
    HALVES = 1 << 12,
    INDEXER = 1 << 13, // its two parts are the queries' rows and the key's, not the even and the odd ones
} treatment;

// A module, to both of whose names ".weight" or ".bias" is added; or else one tensor. The first row that fits counts.
typedef struct {
    const char *name_end; // "#" is an expert's number
    const char *gguf_name;
    uint32_t treatment, traits;
    const char *second_part; // the name under which llama.cpp has its odd rows, apart from the even ones
} rule;

static const rule outside_blocks[] = {
    {"embed_tokens", "token_embd"},
    {"wte", "token_embd"},
    {"wpe", "position_embd", EXACT},
    {"norm", "output_norm", NORM},
    {"embedding_norm", "token_embd_norm"},
    {"ln_f", "output_norm"},
    {"lm_head", "output", SENSITIVE},
    {"embed_tokens_per_layer", "per_layer_token_embd"},
    {"per_layer_model_projection", "per_layer_model_proj", SENSITIVE | NO_ADAPTER},
    {"per_layer_projection_norm", "per_layer_proj_norm"},
    {"hc_norm", "output_hc_norm", NORM},
    {"input_mix_weight_down", "output_hc_down", SENSITIVE},
    {"input_mix_weight_up", "output_hc_up", SENSITIVE},
};

static const rule inside_blocks[] = {
    {"input_layernorm", "attn_norm", NORM},
    {"post_attention_layernorm", "post_attention_norm", NORM, OW_GGUF_POST_NORM},
    {"post_attention_layernorm", "ffn_norm"},
    {"pre_feedforward_layernorm", "ffn_norm", NORM},
    {"post_feedforward_layernorm", "post_ffw_norm", NORM},

    {"q_proj", "attn_q", NO_ADAPTER, OW_GGUF_LATENT},
    {"q_a_proj", "attn_q_a", NO_ADAPTER},
    {"q_a_layernorm", "attn_q_a_norm"},
    {"q_b_proj", "attn_q_b", NO_ADAPTER},
    {"kv_a_proj_with_mqa", "attn_kv_a_mqa", NO_ADAPTER | SENSITIVE},
    {"kv_a_layernorm", "attn_kv_a_norm"},
    {"kv_b_proj", "attn_kv_b", NO_ADAPTER | SENSITIVE | HALVES},

    {"q_proj", "attn_q", MATRIX, OW_GGUF_HEAD_NORMS},
    {"q_proj", "attn_q", ROTATED | SCALES_SCORES},
    {"k_proj", "attn_k", ROTATED},
    {"v_proj", "attn_v", SENSITIVE},
    {"qkv_proj", "attn_qkv"},
    {"o_proj", "attn_output"},
    {"q_norm", "attn_q_norm", NORM | SCALES_SCORES},
    {"k_norm", "attn_k_norm", NORM},
    {"sinks", "attn_sinks.weight"},

    {"mlp.gate_proj", "ffn_gate"},
    {"mlp.up_proj", "ffn_up"},
    {"mlp.gate_up_proj", "ffn_up"},
    {"mlp.down_proj", "ffn_down"},

    {"mlp.gate", "ffn_gate_inp", EXACT},
    {"mlp.router", "ffn_gate_inp", EXACT},
    {"experts.#.gate_proj", "ffn_gate_up_exps", FIRST_HALF, OW_GGUF_FUSED_GATE_UP},
    {"experts.#.up_proj", "ffn_gate_up_exps", SECOND_HALF, OW_GGUF_FUSED_GATE_UP},
    {"experts.#.gate_proj", "ffn_gate_exps"},
    {"experts.#.up_proj", "ffn_up_exps"},
    {"experts.#.gate_up_proj", "ffn_gate_exps", .second_part = "ffn_up_exps"},
    {"experts.#.down_proj", "ffn_down_exps"},
    {"shared_expert.gate_proj", "ffn_gate_shexp"},
    {"shared_expert.up_proj", "ffn_up_shexp"},
    {"shared_expert.down_proj", "ffn_down_shexp"},
    {"shared_experts.gate_proj", "ffn_gate_shexp"},
    {"shared_experts.up_proj", "ffn_up_shexp"},
    {"shared_experts.down_proj", "ffn_down_shexp"},
    {"e_score_correction_bias", "exp_probs_b.bias"},
    {"shared_expert_gate", "ffn_gate_inp_shexp", EXACT},

    {"attn_hyper_connection.hc_norm", "hc_attn_norm", NORM},
    {"attn_hyper_connection.input_mix_weight_down", "hc_attn_down", SENSITIVE},
    {"attn_hyper_connection.input_mix_weight_up", "hc_attn_up", SENSITIVE},
    {"attn_hyper_connection.block_inject_weight", "hc_attn_inject", SENSITIVE},
    {"mlp_hyper_connection.hc_norm", "hc_ffn_norm", NORM},
    {"mlp_hyper_connection.input_mix_weight_down", "hc_ffn_down", SENSITIVE},
    {"mlp_hyper_connection.input_mix_weight_up", "hc_ffn_up", SENSITIVE},
    {"mlp_hyper_connection.block_inject_weight", "hc_ffn_inject", SENSITIVE},
    {"indexer.index_qk_proj", "indexer.q_proj", INDEXER | SENSITIVE, .second_part = "indexer.k_proj"},
    {"indexer.q_layernorm", "indexer.q_norm", NORM},
    {"indexer.k_layernorm", "indexer.k_norm", NORM},
    {"ple.key_proj", "ple_key"},
    {"ple.value_proj", "ple_value"},
    {"ple.norm_key", "ple_norm_key", NORM},
    {"ple.norm_query", "ple_norm_query", NORM},
    {"ple.norm_conv", "ple_norm_conv", NORM},
    {"ple.conv1d", "ple_conv1d", EXACT},

    {"operator_norm", "attn_norm"},
    {"ffn_norm", "ffn_norm"},
    {"self_attn.out_proj", "attn_output"},
    {"q_layernorm", "attn_q_norm"},
    {"k_layernorm", "attn_k_norm"},
    {"conv.in_proj", "shortconv.in_proj"},
    {"conv.conv", "shortconv.conv", EXACT},
    {"conv.out_proj", "shortconv.out_proj"},
    {"feed_forward.w1", "ffn_gate"},
    {"feed_forward.w3", "ffn_up"},
    {"feed_forward.w2", "ffn_down"},

    {"in_proj_qkv", "attn_qkv", VALUE_ROWS},
    {"in_proj_z", "attn_gate", VALUE_ROWS},
    {"in_proj_a", "ssm_alpha", HEAD_ROWS | SENSITIVE},
    {"in_proj_b", "ssm_beta", HEAD_ROWS | SENSITIVE},
    {"conv1d", "ssm_conv1d", VALUE_ROWS | EXACT},
    {"dt_bias", "ssm_dt.bias", HEAD_ROWS},
    {"A_log", "ssm_a", HEAD_ROWS | MINUS_EXP},
    {"linear_attn.norm", "ssm_norm"},
    {"out_proj", "ssm_out", VALUE_COLS},

    {"per_layer_input_gate", "inp_gate"},
    {"per_layer_projection", "proj"},
    {"post_per_layer_input_norm", "post_norm"},
    {"layer_scalar", "layer_output_scale.weight"},
    {"router.proj", "ffn_gate_inp", EXACT},
    {"router.scale", "ffn_gate_inp.scale"},
    {"router.per_expert_scale", "ffn_down_exps.scale"},
    {"pre_feedforward_layernorm_2", "pre_ffw_norm_2"},
    {"post_feedforward_layernorm_1", "post_ffw_norm_1"},
    {"post_feedforward_layernorm_2", "post_ffw_norm_2"},

    {"ln_1", "attn_norm"},
    {"attn.c_attn", "attn_qkv"},
    {"attn.c_proj", "attn_output"},
    {"ln_2", "ffn_norm"},
    {"mlp.c_fc", "ffn_up"},
    {"mlp.c_proj", "ffn_down"},
};

// The first part of the name that is a number, or -1. *rest gets what follows its dot.
static int32_t number_in(const char *name, const char **rest) {
    for (const char *dot = name; (dot = strchr(dot, '.')); dot++) {
        if (isdigit((unsigned char)dot[1])) {
            char *end;
            const long number = strtol(dot + 1, &end, 10);
            *rest = end + (*end == '.');
            return (int32_t)number;
        }
    }
    return -1;
}

int32_t ow_expert_in_name(const char *name, const char **rest) {
    const char *experts = strstr(name, ".experts.");
    return experts ? number_in(experts, rest) : -1;
}

static const rule *find_rule(const char *module, bool in_block, uint32_t traits) {
    const rule *rules = in_block ? inside_blocks : outside_blocks;
    const size_t length = strlen(module);
    for (const rule *r = rules; r < rules + (in_block ? OW_COUNT(inside_blocks) : OW_COUNT(outside_blocks)); r++)
        if ((r->traits & ~traits) == 0 && ow_ends_with(module, r->name_end) &&
            (length == strlen(r->name_end) || module[length - strlen(r->name_end) - 1] == '.'))
            return r;
    return NULL;
}

// transformers keeps together the value heads that share a key head; llama.cpp deals them out in turn.
static ow_order dealt_heads(const ow_gguf_outline *outline, int32_t length, int32_t unit) {
    if (outline->value_heads == outline->key_heads)
        return (ow_order){0};
    return (ow_order){length - outline->value_heads * unit, outline->key_heads,
                      outline->value_heads / outline->key_heads, unit};
}

static float score_correction(const ow_gguf_outline *o) {
    const int32_t assumed = ow_gguf_query_scalar(o->architecture, o->layer_count, o->hidden, o->heads, o->head_size);
    const float factor = o->score_scale * sqrtf((float)assumed);
    return fabsf(factor - 1) > 1e-6F ? factor : 0;
}

static ow_gguf_changes changes_of(const ow_gguf_outline *outline, const rule *r, int32_t rows, int32_t cols) {
    ow_gguf_changes changes = {.plus_one = r->treatment & NORM && outline->traits & OW_GGUF_NORMS_PLUS_ONE,
                               .minus_exp = r->treatment & MINUS_EXP};
    if (r->treatment & ROTATED && outline->traits & OW_GGUF_NEIGHBOURS_ROTATE)
        changes.rows = (ow_order){0, 2, outline->head_size / 2, 1};
    if (r->second_part && !(r->treatment & INDEXER))
        changes.rows = (ow_order){0, rows / 2, 2, 1};
    if (r->treatment & (VALUE_ROWS | HEAD_ROWS))
        changes.rows = dealt_heads(outline, rows, r->treatment & VALUE_ROWS ? outline->value_size : 1);
    if (r->treatment & VALUE_COLS)
        changes.cols = dealt_heads(outline, cols, outline->value_size);
    if (r->treatment & SCALES_SCORES && outline->traits & OW_GGUF_QUERY_SCALAR)
        changes.factor = score_correction(outline);
    return changes;
}

// llama.cpp has one table of n-grams, which is whole.
static ow_gguf_place place_of_shard(const ow_gguf_outline *outline, const ow_value *weight, const char *number) {
    const ow_ngram_table *table = outline->model->graph.ngram_tables;
    return (ow_gguf_place){weight->rows,
                           weight->cols,
                           .parts = 1,
                           .part_rows = weight->rows,
                           .names = {OW_GGUF_NGRAM_TABLE},
                           .first_row = strtol(number, NULL, 10) * (int64_t)table->shard_rows,
                           .dimensions = 2,
                           .shapes = {{table->rows, table->cols}},
                           .layer = -1,
                           .care = OW_GGUF_ORDINARY};
}

ow_status ow_gguf_place_of(const ow_gguf_outline *outline, const ow_value *weight, const char *name,
                           ow_gguf_place *place, ow_error *error) {
    const char *ending = ow_ends_with(name, ".weight") ? ".weight" : ow_ends_with(name, ".bias") ? ".bias" : "";
    const char *rest = name, *shard = strstr(name, ".shard_");
    if (shard) {
        *place = place_of_shard(outline, weight, shard + strlen(".shard_"));
        return OW_OK;
    }
    *place = (ow_gguf_place){.layer = number_in(name, &rest)};
    const int32_t expert = ow_expert_in_name(name, &rest);
    char module[128], block[32] = "";
    snprintf(module, sizeof module, "%s%.*s", expert < 0 ? "" : "experts.#.", (int)(strlen(rest) - strlen(ending)),
             rest);
    const rule *r = find_rule(module, place->layer >= 0, outline->traits);
    if (!r || (strcmp(ending, ".bias") == 0 && !(outline->traits & OW_GGUF_BIASES)))
        return ow_refuse(error, "llama.cpp's %s has no place for %s", outline->architecture->name, name);

    const bool turned = weight->vector || weight->transposed;
    place->rows = turned ? weight->cols : weight->rows;
    place->cols = turned ? weight->rows : weight->cols;
    place->changes = changes_of(outline, r, place->rows, place->cols);
    place->parts = r->second_part ? 2 : 1;
    place->part_rows = r->treatment & INDEXER ? place->rows - outline->index_size : place->rows / place->parts;
    if (place->layer >= 0)
        snprintf(block, sizeof block, "blk.%d.", place->layer);
    for (int part = 0; part < place->parts; part++)
        snprintf(place->names[part], sizeof place->names[part], "%s%s%s", block, part ? r->second_part : r->gguf_name,
                 ending);

    const int64_t rows = (int64_t)place->part_rows * (r->treatment & (FIRST_HALF | SECOND_HALF) ? 2 : 1);
    place->first_row = OW_MAX(expert, 0) * rows + (r->treatment & SECOND_HALF ? place->rows : 0);
    place->dimensions = 1 + (expert >= 0) + !weight->vector;
    for (int part = 0; part < place->parts; part++) {
        const int64_t all[] = {outline->experts, part ? place->rows - place->part_rows : rows, place->cols};
        memcpy(place->shapes[part], all + (expert < 0), (size_t)place->dimensions * sizeof *all);
    }
    place->care = weight->vector || r->treatment & EXACT ? OW_GGUF_EXACT
                  : r->treatment & SENSITIVE             ? OW_GGUF_SENSITIVE
                                                         : OW_GGUF_ORDINARY;
    place->takes_no_adapter = r->treatment & NO_ADAPTER;
    place->has_halves = r->treatment & HALVES;
    return OW_OK;
}

ow_gguf_place ow_gguf_half_of(const ow_gguf_outline *outline, const ow_gguf_place *whole, int half) {
    const int32_t rows = half ? outline->latent_value_size : outline->kv_rank,
                  cols = half ? outline->kv_rank : outline->plain_size;
    ow_gguf_place place = {rows,
                           cols,
                           .parts = 1,
                           .part_rows = rows,
                           .dimensions = 3,
                           .shapes = {{outline->heads, rows, cols}},
                           .layer = whole->layer,
                           .care = whole->care};
    snprintf(place.names[0], sizeof place.names[0], "blk.%d.attn_%s_b.weight", whole->layer, half ? "v" : "k");
    return place;
}

void ow_gguf_change(const ow_gguf_changes *changes, float *values, int64_t count) {
    for (int64_t i = 0; ow_gguf_changes_values(changes) && i < count; i++) {
        values[i] = changes->minus_exp ? -expf(values[i]) : values[i] + (float)changes->plus_one;
        values[i] *= changes->factor != 0 ? changes->factor : 1;
    }
}

void ow_gguf_change_back(const ow_gguf_changes *changes, float *values, int64_t count) {
    for (int64_t i = 0; ow_gguf_changes_values(changes) && i < count; i++) {
        values[i] /= changes->factor != 0 ? changes->factor : 1;
        values[i] = changes->minus_exp ? logf(-values[i]) : values[i] - (float)changes->plus_one;
    }
}
