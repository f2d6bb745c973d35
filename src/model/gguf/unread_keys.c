// The keys of a GGUF file that nothing here reads. One that could change what the model computes is refused.
#include "model/gguf/settings.h"

#include "base/numbers.h"

// A key, after the architecture's name. One that ends in a dot stands for all that start so.
typedef struct {
    const char *key;
    uint32_t traits;     // it holds where all of these are present
    const char *neutral; // NULL for any value; else the harmless ones as JSON, each between spaces
} accepted_key;

static const accepted_key accepted[] = {
    // config.c and rope.c read these, beside the table of settings.
    {OW_GGUF_OWN},
    {PATTERN, OW_GGUF_ROPE},
    {INTERVAL, OW_GGUF_DELTA},
    {RECURRENT, OW_GGUF_DELTA},
    {"ssm.inner_size", OW_GGUF_DELTA},
    {"nextn_predict_layers", OW_GGUF_ROPE},
    {"expert_count", OW_GGUF_ROPE},
    {"attention.causal", OW_GGUF_ROPE},
    {"rope.freq_base", OW_GGUF_ROPE},
    {"rope.freq_base_swa", OW_GGUF_ROPE},
    {"rope.dimension_count", OW_GGUF_ROPE},
    {"rope.dimension_count_swa", OW_GGUF_ROPE},
    {"rope.scale_linear", OW_GGUF_ROPE},
    {"rope.scaling.type", OW_GGUF_ROPE},
    {"rope.scaling.factor", OW_GGUF_ROPE},
    {"rope.scaling.attn_factor", OW_GGUF_ROPE},
    {"rope.scaling.original_context_length", OW_GGUF_ROPE},
    {"rope.scaling.yarn_attn_factor", OW_GGUF_ROPE},
    {"rope.scaling.yarn_beta_fast", OW_GGUF_ROPE},
    {"rope.scaling.yarn_beta_slow", OW_GGUF_ROPE},
    {"rope.scaling.yarn_truncate", OW_GGUF_ROPE},
    {"rope.scaling.yarn_log_multiplier", OW_GGUF_TEMPERATURE},
    {"attention.temperature_scale", OW_GGUF_TEMPERATURE},

    // And deepseek.c these.
    {GATING, OW_GGUF_GROUPED_EXPERTS},
    {NORMALIZED_GATES, OW_GGUF_GROUPED_EXPERTS},
    {QUERY_RANK, OW_GGUF_LATENT},
    {LATENT_KEY_SIZE, OW_GGUF_LATENT},
    {LATENT_VALUE_SIZE, OW_GGUF_LATENT},
    {SCORE_GROWTH, OW_GGUF_LATENT},

    // And qwen4.c these.
    {INDEX_BLOCKS, OW_GGUF_QWEN4},
    {NGRAM_LAYERS, OW_GGUF_QWEN4},
    {NGRAM_LENGTH, OW_GGUF_QWEN4},
    {NGRAM_HEADS, OW_GGUF_QWEN4},
    {NGRAM_TAPS, OW_GGUF_QWEN4},
    {NGRAM_END, OW_GGUF_QWEN4},
    {NGRAM_COLS, OW_GGUF_QWEN4},
    {NGRAM_MULTIPLIERS, OW_GGUF_QWEN4},
    {NGRAM_HEAD_ROWS, OW_GGUF_QWEN4},
    {NGRAM_HEAD_STARTS, OW_GGUF_QWEN4},

    // These repeat what the tensors' shapes or other keys say, or only describe.
    {"vocab_size"},
    {KV_HEADS},
    {"attention.head_dim"},
    {"attention.layer_norm_epsilon"},
    {"expert_used_count"},
    {"expert_feed_forward_length"},
    {"expert_shared_feed_forward_length"},
    {"rope.scaling.finetuned"},
    {"pooling_type"},

    // These concern images and sound. In text, the rope's sections all follow the same position.
    {"vision."},
    {"audio."},
    {"mm."},
    {"image_token_id"},
    {"ple.image_token_id"},
    {"vision_start_token_id"},
    {"vision_end_token_id"},
    {"rope.dimension_sections"},
    {"rope.mrope_section"},
    {"rope.mrope_interleaved"},
    {"mrope_sections"},
    {"n_deepstack_layers"},

    // These say what is assumed anyway.
    {"attention.causal", 0, " true "},
    {"attention.max_alibi_bias", 0, " 0 0.0 "},
    {"attention.clamp_kqv", 0, " 0 0.0 "},
    {"attn_logit_softcapping", 0, " 0 0.0 "},
    {"final_logit_softcapping", 0, " 0 0.0 "},
    {"rope.scaling.yarn_ext_factor", 0, " 1 1.0 -1.0 "},
    {"expert_shared_count", 0, " 0 "},
    {"expert_group_count", 0, " 0 1 "},
    {"expert_group_used_count", 0, " 0 1 "},
    {"expert_gating_func", OW_GGUF_QWEN_EXPERTS, " 1 "}, // softmax
    {"expert_weights_norm", OW_GGUF_QWEN_EXPERTS, " true "},
    {"norm_top_k_prob", OW_GGUF_QWEN_EXPERTS, " true "},
    {"ssm.v_head_reordered", OW_GGUF_DELTA, " true "},
    {"tensor_data_layout", 0, " \"Meta AI original pth\" "},
};

// Outside the architecture's own keys most only describe the file. These do more, unless they are off.
static const char *const other_prefixes[] = {"prism.hadamard.", "tokenizer.ggml.normalizer.",
                                             "tokenizer.ggml.metaspace."};

static bool is_among(const json_t *value, const char *neutral) {
    char text[64] = " ";
    const size_t length = json_dumpb(value, text + 1, sizeof text - 3, JSON_ENCODE_ANY);
    if (length == 0 || length > sizeof text - 3)
        return false;
    text[length + 1] = ' ';
    return strstr(neutral, text) != NULL;
}

static bool is_accepted(const ow_gguf_architecture *architecture, const char *key, const json_t *value) {
    if (ow_gguf_setting_for(architecture, key))
        return true;
    for (const accepted_key *a = accepted; a < accepted + OW_COUNT(accepted); a++)
        if ((ow_ends_with(a->key, ".") ? ow_starts_with(key, a->key) : strcmp(key, a->key) == 0) &&
            (a->traits & ~architecture->traits) == 0 && (!a->neutral || is_among(value, a->neutral)))
            return true;
    return false;
}

static bool could_matter(const ow_gguf_architecture *architecture, const char *key, const json_t *value) {
    const size_t length = strlen(architecture->name);
    if (ow_starts_with(key, architecture->name) && key[length] == '.')
        return !is_accepted(architecture, key + length + 1, value);
    for (size_t i = 0; i < OW_COUNT(other_prefixes); i++)
        if (ow_starts_with(key, other_prefixes[i]) && !ow_ends_with(key, ".normalizer.nfc")) // that one is read
            return !is_among(value, " false \"never\" ");
    return false;
}

const char *ow_gguf_unread_key(const ow_gguf *gguf, const ow_gguf_architecture *architecture) {
    const char *key;
    json_t *value;
    json_object_foreach(gguf->values, key, value) {
        if (could_matter(architecture, key, value))
            return key;
    }
    return NULL;
}
