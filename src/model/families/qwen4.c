// Qwen4, dense or with experts. It has Qwen3.5's layers, with three changes. The residual is several streams side by
// side, which each layer reads and writes through gates. Attention sees only the blocks of keys that an indexer
// chooses. And with experts, some layers first add an embedding of the last few tokens.
#include "model/families/qwen3_5.h"
#include "model/ngrams.h"

#include <math.h>

typedef struct {
    ow_qwen_hybrid hybrid;
    int32_t streams, gate_rank;
    int32_t index_heads, index_size, block, blocks; // a row attends to `blocks` of `block` keys
    const json_t *ngram_layers;                     // counted from 1
} qwen4;

typedef struct {
    ow_id input; // of the layer
    ow_id gates; // for its output, one for each stream, before their sigmoid
} reading;

static ow_id norm_streams(const ow_transformer *t, const char *module, ow_id streams) {
    return ow_rmsnorm(t->graph, module, streams,
                      (ow_norm_shape){t->norm.epsilon, t->norm.weight_offset, .group = t->hidden});
}

static reading read_streams(const qwen4 *m, const char *module, ow_id streams, bool writes) {
    const ow_transformer *t = &m->hybrid.t;
    ow_graph *graph = t->graph;
    const float share = 1 / (float)m->streams;
    ow_id normed = norm_streams(t, ow_within(graph, module, "hc_norm"), streams);
    ow_id low =
        ow_linear(graph, ow_within(graph, module, "input_mix_weight_down"), normed, (ow_linear_shape){m->gate_rank});
    ow_id gates = writes ? ow_linear(graph, ow_within(graph, module, "block_inject_weight"), normed,
                                     (ow_linear_shape){m->streams})
                         : 0;
    ow_id mix =
        ow_linear(graph, ow_within(graph, module, "input_mix_weight_up"),
                  ow_glu(graph, OW_SILU, ow_add(graph, low, 0, share), 0), (ow_linear_shape){m->streams * t->hidden});
    ow_id input = ow_add(graph, ow_sum_runs(graph, ow_glu(graph, OW_SIGMOID, mix, normed), t->hidden), 0, share);
    return (reading){input, writes ? ow_add(graph, gates, 0, share) : 0};
}

// Each stream gains 2 * sigmoid(its gate) * output.
static ow_id write_streams(const qwen4 *m, ow_id streams, ow_id gates, ow_id output) {
    const ow_transformer *t = &m->hybrid.t;
    ow_graph *graph = t->graph;
    ow_id copies = ow_repeat(graph, ow_add(graph, output, 0, 2), t->hidden, m->streams);
    return ow_add(graph, ow_glu(graph, OW_SIGMOID, ow_repeat(graph, gates, 1, t->hidden), copies), streams, 1);
}

// The n-grams give one value, and a key for each stream, which takes the value as far as it agrees with that key.
static ow_id add_ngrams(const qwen4 *m, ow_id streams) {
    enum { MOST_TAPS = 16 };
    const ow_transformer *t = &m->hybrid.t;
    ow_graph *graph = t->graph;
    ow_ngram_table table = ow_configured_ngram_table(t->config, t->vocabulary, t->hidden, graph->ngram_table_count);
    table.module = ow_part(t, "ple.ple_embedding");
    ow_id ngrams = ow_ngram_embedding(graph, table);
    ow_id keys = ow_project(t, "ple.key_proj", ngrams, (ow_linear_shape){m->streams * t->hidden});
    ow_id value = ow_project(t, "ple.value_proj", ngrams, (ow_linear_shape){t->hidden});
    keys = norm_streams(t, ow_part(t, "ple.norm_key"), keys);
    ow_id products = ow_product(graph, keys, norm_streams(t, ow_part(t, "ple.norm_query"), streams));
    ow_id scores = ow_add(graph, ow_sum_groups(graph, products, t->hidden), 0, 1 / sqrtf((float)t->hidden));
    ow_id copies = ow_repeat(graph, value, t->hidden, m->streams);
    ow_id taken = ow_glu(graph, OW_ROOT_SIGMOID, ow_repeat(graph, scores, 1, t->hidden), copies);
    ow_id nearby = ow_convolve(graph, ow_part(t, "ple.conv1d"), norm_streams(t, ow_part(t, "ple.norm_conv"), taken),
                               ow_config_size(t->config, "ple_conv_kernel_size", 4, MOST_TAPS), table.longest);
    return ow_add(graph, ow_add(graph, ow_glu(graph, OW_SILU, nearby, 0), taken, 1), streams, 1);
}

static bool has_ngrams(const qwen4 *m, int32_t layer) {
    for (size_t i = 0; i < json_array_size(m->ngram_layers); i++)
        if (json_integer_value(json_array_get(m->ngram_layers, i)) == layer + 1)
            return true;
    return false;
}

// A block's key is the mean of its rows', turned as its first row is. Every row gets the key of the block that would
// end with it, and those of real blocks are read.
static ow_key_blocks indexer(const qwen4 *m, ow_id x, ow_id rotations) {
    const ow_transformer *t = &m->hybrid.t;
    ow_graph *graph = t->graph;
    const int32_t size = m->index_size, queries = m->index_heads * size;
    const ow_norm_shape norm = {t->norm.epsilon, t->norm.weight_offset, size};
    ow_id both = ow_project(t, "self_attn.indexer.index_qk_proj", x, (ow_linear_shape){queries + size});
    ow_id q = ow_rmsnorm(graph, ow_part(t, "self_attn.indexer.q_layernorm"), ow_columns(graph, both, 0, queries), norm);
    q = ow_rope(graph, q, rotations, size);
    ow_id first_rotations = ow_delay(graph, rotations, m->block - 1);
    ow_id k = ow_moving_mean(graph, ow_columns(graph, both, queries, size), m->block);
    k = ow_rope(graph, ow_rmsnorm(graph, ow_part(t, "self_attn.indexer.k_layernorm"), k, norm), first_rotations, size);
    return ow_index_blocks(graph, q, k, m->block, m->blocks);
}

// Checkpoints call these layers "full_attention", and transformers saves them as "indexed_attention".
static bool is_linear(const qwen4 *m, int32_t layer) {
    const json_t *types = ow_config_get(m->hybrid.t.config->root, "layer_types");
    const char *type = json_string_value(json_array_get(types, (size_t)layer));
    return !(type && strcmp(type, "indexed_attention") == 0) && ow_qwen_is_linear(&m->hybrid, layer);
}

static void read_indexer(ow_config *config, int32_t usual_heads, qwen4 *m) {
    enum { LARGEST_HEAD = OW_MAX_WIDTH / OW_MAX_HEADS, LARGEST_BLOCK = 16 };
    const int32_t budget = ow_config_size(config, "indexer_budget", 2048, OW_MAX_WIDTH);
    m->index_heads = ow_config_size(config, "indexer_n_heads", usual_heads, OW_MAX_HEADS);
    m->index_size = ow_config_size(config, "indexer_head_dim", 256, LARGEST_HEAD);
    m->block = ow_config_size(config, "indexer_compress_ratio", 4, LARGEST_BLOCK);
    m->blocks = OW_MAX(budget / m->block, 1);
    if (budget % m->block != 0)
        ow_config_refuse(config, "indexer_budget must be a multiple of indexer_compress_ratio");
    if (ow_config_number(config, config->root, "indexer_kv_heads", 1) != 1)
        ow_config_refuse(config, "\"indexer_kv_heads\" must be 1");
}

static const json_t *read_ngram_layers(ow_config *config, int32_t layers) {
    const json_t *listed = ow_config_get(config->root, "ple_layer_ids");
    bool valid = !listed || (json_is_array(listed) && json_array_size(listed) <= OW_MAX_INPUTS);
    for (size_t i = 0; i < json_array_size(listed); i++)
        valid &= json_integer_value(json_array_get(listed, i)) >= 1 &&
                 json_integer_value(json_array_get(listed, i)) <= layers;
    if (!valid)
        ow_config_refuse(config, "\"ple_layer_ids\" must list up to %d layers, from 1 to %d", OW_MAX_INPUTS, layers);
    return valid ? listed : NULL;
}

static qwen4 read_qwen4(ow_config *config, ow_graph *graph, bool has_experts) {
    qwen4 m = {ow_read_qwen_hybrid(config, graph, has_experts)};
    m.streams = ow_config_size(config, "hc_count", 4, OW_MAX_WIDTH / m.hybrid.t.hidden);
    m.gate_rank = ow_config_size(config, "hc_lowrank", 320, OW_MAX_WIDTH);
    m.hybrid.mixture.routing.normalized = ow_config_flag(config, config->root, "norm_topk_prob", true);
    read_indexer(config, has_experts ? 4 : 16, &m);
    const char *gate =
        ow_config_text(config, config->root, "output_gate_type", m.hybrid.t.activation == OW_SILU ? "silu" : "");
    m.hybrid.output_gate = strcmp(gate, "sigmoid") == 0 ? OW_SIGMOID : OW_SILU;
    if (m.hybrid.output_gate == OW_SILU && strcmp(gate, "silu") != 0)
        ow_config_refuse(config, "\"output_gate_type\" must be \"sigmoid\" or \"silu\"");
    m.ngram_layers = has_experts ? read_ngram_layers(config, m.hybrid.t.layers) : NULL;
    return m;
}

static void build(qwen4 m) {
    ow_transformer *t = &m.hybrid.t;
    ow_graph *graph = t->graph;
    ow_id x = ow_repeat(graph, ow_embed_tokens(t, 1), t->hidden, m.streams);
    ow_id rotations = ow_configured_rope(t->config, graph, (ow_rope_request){t->head_size, .partial = true});
    if (ow_cols_of(graph, rotations) > m.index_size)
        ow_config_refuse(t->config, "indexer_head_dim must be at least the part of a head that rotates");
    for (int32_t i = 0; i < t->layers; i++) {
        ow_begin_layer(t, i);
        x = has_ngrams(&m, i) ? add_ngrams(&m, x) : x;
        reading in = read_streams(&m, ow_part(t, "attn_hyper_connection"), x, true);
        ow_id mixed = is_linear(&m, i)
                          ? ow_qwen_delta_net(&m.hybrid, in.input, 0)
                          : ow_qwen_gated_attention(t, in.input, rotations, indexer(&m, in.input, rotations), 0);
        x = write_streams(&m, x, in.gates, mixed);
        in = read_streams(&m, ow_part(t, "mlp_hyper_connection"), x, true);
        x = write_streams(&m, x, in.gates, ow_qwen_feed_forward(&m.hybrid, in.input, 0));
    }
    ow_begin_exit(graph);
    ow_add_head(t, read_streams(&m, ow_within(graph, t->config->base, "hyper_connection_mixer"), x, false).input);
}

void ow_qwen4(ow_config *config, ow_graph *graph) {
    build(read_qwen4(config, graph, false));
}

void ow_qwen4_moe(ow_config *config, ow_graph *graph) {
    build(read_qwen4(config, graph, true));
}
