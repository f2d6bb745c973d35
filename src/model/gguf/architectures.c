// The architectures of llama.cpp that have a family here.
#include "model/gguf/mapping.h"

#include "base/numbers.h"

#define LLAMA (OW_GGUF_ROPE | OW_GGUF_NEIGHBOURS_ROTATE | OW_GGUF_ROPE_DIVISORS | OW_GGUF_LONGROPE | OW_GGUF_BIASES)
#define GEMMA (OW_GGUF_ROPE | OW_GGUF_GEMMA | OW_GGUF_POST_NORM)
#define OLDER_GEMMA (GEMMA | OW_GGUF_NORMS_PLUS_ONE | OW_GGUF_QUERY_SCALAR)
#define QWEN3_5 (OW_GGUF_ROPE | OW_GGUF_POST_NORM | OW_GGUF_NORMS_PLUS_ONE | OW_GGUF_DELTA)
#define QWEN_EXPERTS (OW_GGUF_EXPERTS | OW_GGUF_QWEN_EXPERTS)
#define GROUPED_EXPERTS (OW_GGUF_ROPE | OW_GGUF_EXPERTS | OW_GGUF_GROUPED_EXPERTS)
#define UNGROUPED                                                                                        \
    "{\"n_group\": 1, \"topk_group\": 1, \"first_k_dense_replace\": 0, \"routed_scaling_factor\": 1.0, " \
    "\"num_nextn_predict_layers\": 0}"

static const ow_gguf_architecture architectures[] = {
    {"llama", "llama", "LlamaForCausalLM", LLAMA, OW_SILU},
    {"llama", "mistral", "MistralForCausalLM", LLAMA, OW_SILU},
    {"qwen2", "qwen2", "Qwen2ForCausalLM", OW_GGUF_ROPE | OW_GGUF_BIASES | OW_GGUF_WHOLE_WIDTH, OW_SILU},
    {"qwen3", "qwen3", "Qwen3ForCausalLM", OW_GGUF_ROPE, OW_SILU},
    {"qwen3moe", "qwen3_moe", "Qwen3MoeForCausalLM", OW_GGUF_ROPE | QWEN_EXPERTS, OW_SILU,
     .fixed = "{\"norm_topk_prob\": true}"},
    // The same three where they take images, and so have a rope over three axes. Their text is that of the others.
    {"qwen2vl", "qwen2", "Qwen2ForCausalLM", OW_GGUF_ROPE | OW_GGUF_BIASES | OW_GGUF_WHOLE_WIDTH, OW_SILU},
    {"qwen3vl", "qwen3", "Qwen3ForCausalLM", OW_GGUF_ROPE, OW_SILU},
    {"qwen3vlmoe", "qwen3_moe", "Qwen3MoeForCausalLM", OW_GGUF_ROPE | QWEN_EXPERTS, OW_SILU,
     .fixed = "{\"norm_topk_prob\": true}"},
    {"qwen35", "qwen3_5_text", "Qwen3_5ForCausalLM", QWEN3_5, OW_SILU, 4},
    {"qwen35moe", "qwen3_5_moe_text", "Qwen3_5MoeForCausalLM", QWEN3_5 | QWEN_EXPERTS, OW_SILU, 4},
    {"qwen4exp", "qwen4_moe_text", "Qwen4MoeForCausalLM", QWEN3_5 | QWEN_EXPERTS | OW_GGUF_QWEN4, OW_SILU, 4,
     .fixed = "{\"norm_topk_prob\": true, \"output_gate_type\": \"sigmoid\"}"},
    {"deepseek2", "deepseek_v3", "DeepseekV3ForCausalLM", GROUPED_EXPERTS | OW_GGUF_LATENT, OW_SILU,
     .fixed = UNGROUPED},
    {"glm4moe", "glm4_moe", "Glm4MoeForCausalLM", GROUPED_EXPERTS | OW_GGUF_POST_NORM | OW_GGUF_BIASES, OW_SILU,
     .fixed = UNGROUPED},
    {"gemma2", "gemma2", "Gemma2ForCausalLM", OLDER_GEMMA | OW_GGUF_GEMMA2, OW_GELU_TANH, 2, 46},
    {"gemma3", "gemma3_text", "Gemma3ForCausalLM", OLDER_GEMMA | OW_GGUF_HEAD_NORMS | OW_GGUF_SLIDING_ROPE,
     OW_GELU_TANH, 6, 62},
    {"gemma4", "gemma4_text", "Gemma4ForCausalLM",
     GEMMA | OW_GGUF_GEMMA4 | OW_GGUF_SLIDING_ROPE | OW_GGUF_ROPE_DIVISORS | OW_GGUF_EXPERTS | OW_GGUF_FUSED_GATE_UP,
     OW_GELU_TANH, 6},
    {"phi3", "phi3", "Phi3ForCausalLM", OW_GGUF_ROPE | OW_GGUF_LONGROPE | OW_GGUF_WHOLE_WIDTH, OW_SILU},
    {"gpt-oss", "gpt_oss", "GptOssForCausalLM",
     OW_GGUF_ROPE | OW_GGUF_POST_NORM | OW_GGUF_BIASES | OW_GGUF_EXPERTS | OW_GGUF_GPT_OSS, OW_CLAMPED_SILU, 2},
    {"smollm3", "smollm3", "SmolLM3ForCausalLM", OW_GGUF_ROPE | OW_GGUF_NEIGHBOURS_ROTATE | OW_GGUF_SKIPS_ROPE,
     OW_SILU},
    {"granite", "granite", "GraniteForCausalLM", LLAMA | OW_GGUF_MULTIPLIERS, OW_SILU},
    {"mistral3", "ministral3", "Ministral3ForCausalLM", (LLAMA & ~OW_GGUF_BIASES) | OW_GGUF_TEMPERATURE, OW_SILU},
    {"lfm2", "lfm2", "Lfm2ForCausalLM", OW_GGUF_ROPE | OW_GGUF_SHORT_CONV | OW_GGUF_WHOLE_WIDTH, OW_SILU,
     .fixed = "{\"block_auto_adjust_ff_dim\": false}"},
    {"gpt2", "gpt2", "GPT2LMHeadModel", OW_GGUF_GPT2 | OW_GGUF_BIASES, OW_GELU_TANH,
     .fixed = "{\"attn_pdrop\": 0.0, \"embd_pdrop\": 0.0, \"resid_pdrop\": 0.0}"},
};

static ow_status refuse_unknown(const char *where, const char *name, ow_error *error) {
    ow_text known = {0};
    for (size_t i = 0; i < OW_COUNT(architectures); i++)
        if (i == 0 || strcmp(architectures[i].name, architectures[i - 1].name) != 0)
            ow_text_addf(&known, "%s%s", i ? ", " : "", architectures[i].name);
    ow_error_set(error, "%s: the architecture \"%s\" is not supported in GGUF; these are: %s", where, name,
                 known.failed ? "" : known.data);
    ow_text_free(&known);
    return OW_REFUSED;
}

const ow_gguf_architecture *ow_gguf_architecture_called(const char *name) {
    for (size_t i = 0; i < OW_COUNT(architectures); i++)
        if (strcmp(architectures[i].name, name) == 0)
            return &architectures[i];
    return NULL;
}

ow_status ow_gguf_architecture_named(const ow_gguf *gguf, const ow_gguf_architecture **architecture, ow_error *error) {
    const char *name = json_string_value(json_object_get(gguf->values, "general.architecture"));
    for (*architecture = architectures; name && *architecture < architectures + OW_COUNT(architectures);
         ++*architecture) {
        if (strcmp((*architecture)->name, name) != 0)
            continue;
        // Mistral is Llama with a window.
        *architecture += strcmp(name, "llama") == 0 &&
                         json_integer_value(json_object_get(gguf->values, "llama.attention.sliding_window")) > 0;
        return OW_OK;
    }
    if (name && (strcmp(name, "flux") == 0 || ow_starts_with(name, "qwen_image") || strcmp(name, "lumina2") == 0 ||
                 strcmp(name, "krea2") == 0))
        return ow_refuse(
            error, "%s holds an image model's transformer; give it as --transformer, with its pipeline as --model",
            gguf->path);
    return refuse_unknown(gguf->path, name ? name : "", error);
}

ow_status ow_gguf_architecture_of(const ow_model *model, const ow_gguf_architecture **architecture, ow_error *error) {
    const size_t length = strlen(model->family);
    for (*architecture = architectures; *architecture < architectures + OW_COUNT(architectures); ++*architecture) {
        const char *type = (*architecture)->model_type;
        if (ow_starts_with(type, model->family) && (!type[length] || strcmp(type + length, "_text") == 0))
            return OW_OK;
    }
    return refuse_unknown(model->folder, model->family, error);
}
