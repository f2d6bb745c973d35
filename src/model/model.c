#include "model/model.h"

#include "base/numbers.h"
#include "graph/rewrite.h"
#include "graph/verify.h"
#include "model/diffusion/family.h"
#include "model/weights.h"
#include "os/path.h"

typedef struct {
    const char *name;
    ow_family *build;
    const char *spare; // as in ow_model
    const char *base;  // as in ow_config; NULL for "model"
    const char *kin;   // NULL, or the family that it counts as once it is built
} family;

// As `spare`: the layer after the last, which drafts tokens for speculative decoding.
static const char next_layer[] = "";

static const family families[] = {
    {"llama", ow_llama},
    {"mistral", ow_mistral},
    {"ministral", ow_mistral, .kin = "mistral"}, // transformers' name for a Mistral with layer_types
    {"qwen2", ow_qwen2},
    {"qwen3", ow_qwen3},
    {"qwen3_moe", ow_qwen3_moe},
    {"qwen3_vl_moe", ow_qwen3_vl_moe, .kin = "qwen3_moe"},
    {"qwen3_5", ow_qwen3_5, "mtp."},
    {"qwen3_5_moe", ow_qwen3_5_moe, "mtp."},
    {"gemma2", ow_gemma2},
    {"gemma3", ow_gemma3},
    {"gemma4", ow_gemma4, ".self_attn."}, // the keys and values of layers that share them
    {"gemma4_unified", ow_gemma4_unified, ".self_attn.", .kin = "gemma4"},
    {"phi3", ow_phi3},
    {"gpt2", ow_gpt2, ".attn.", "transformer"}, // causal masks
    {"gpt_oss", ow_gpt_oss},
    {"deepseek_v3", ow_deepseek_v3, next_layer},
    {"kimi_k2", ow_deepseek_v3, next_layer, .kin = "deepseek_v3"},
    {"glm4_moe", ow_glm4_moe, next_layer},
    {"qwen4", ow_qwen4, "mtp."},
    {"qwen4_moe", ow_qwen4_moe, "mtp."},
    {"qwen4_exp", ow_qwen4_moe, "mtp.", .kin = "qwen4_moe"}, // its preview, Qwen3.8-Flash-Next
    {"smollm3", ow_smollm3},
    {"granite", ow_granite},
    {"ministral3", ow_ministral3},
    {"lfm2", ow_lfm2},
};

// Models that also see or hear, and the family of their text model; NULL where its own config names that.
static const struct {
    const char *model_type, *family;
    const char *usual; // the family where that config names none
    const char *base;  // as in ow_config; NULL for "model.language_model"
} multimodal[] = {
    {"idefics3", NULL, "llama", "model.text_model"},
    {"smolvlm", NULL, "llama", "model.text_model"},
    {"gemma3", "gemma3"},
    {"gemma4", "gemma4"},
    {"qwen3_5", "qwen3_5"},
    {"qwen3_5_moe", "qwen3_5_moe"},
    {"qwen2_vl", "qwen2"},
    {"qwen2_5_vl", "qwen2"},
    {"qwen3_vl", "qwen3"},
    {"qwen3_vl_moe", "qwen3_vl_moe"},
    {"mistral3", NULL, "mistral"},
    {"gemma4_unified", "gemma4_unified"},
    {"qwen4", "qwen4"},
    {"qwen4_moe", "qwen4_moe"},
    {"qwen4_exp", "qwen4_moe"},
    {"kimi_k25", "deepseek_v3"},
};

// A text model's type may end in "_text".
static const family *find_family(ow_config *config, const char *type) {
    const size_t length = strlen(type) - (ow_ends_with(type, "_text") ? strlen("_text") : 0);
    for (const family *f = families; f < families + OW_COUNT(families); f++)
        if (strlen(f->name) == length && strncmp(type, f->name, length) == 0)
            return f;
    ow_text known = {0};
    for (size_t i = 0; i < OW_COUNT(families); i++)
        ow_text_addf(&known, "%s%s", i ? ", " : "", families[i].name);
    ow_config_refuse(config, "the model_type \"%s\" is not supported; these are: %s", type,
                     known.failed ? "" : known.data);
    ow_text_free(&known);
    return NULL;
}

// A multimodal config may say these of its text model, outside that model's own part.
static bool inherit(const json_t *outer, json_t *text) {
    json_t *stored_as = json_object_get(outer, "quantization_config"),
           *tied = json_object_get(outer, "tie_word_embeddings");
    const bool decides = json_is_true(tied) || (tied && !json_object_get(text, "tie_word_embeddings"));
    return (!stored_as || json_object_set(text, "quantization_config", stored_as) == 0) &&
           (!decides || json_object_set(text, "tie_word_embeddings", tied) == 0);
}

static ow_status build_diffusion(ow_config *config, ow_model *model) {
    const ow_diffusion_family *found = ow_find_diffusion_family(config);
    if (!found)
        return config->status;
    config->root = model->text_config = json_deep_copy(model->config);
    if (!model->text_config)
        return ow_out_of_memory(config->error);
    ow_config_defaults(config, "{\"dtype\": \"bfloat16\"}"); // as they are published
    model->is_diffusion = true;
    model->family = found->name;
    model->prefix = model->module_prefix = "";
    found->build(config, &model->graph);
    return config->status;
}

// transformers heeds these in every family.
static void refuse_variants(ow_config *config, const char *family_name) {
    if (!ow_config_flag(config, config->root, "is_causal", true))
        ow_config_refuse(config, "\"is_causal\": false lets a token see those after it, and is not supported");
    if (strcmp(family_name, "gemma4") != 0 && json_object_size(ow_config_get(config->root, "per_layer_config")) > 0)
        ow_refuse_if_set(config, "per_layer_config");
}

// Leaves the config's root at the text model.
static ow_status build_family(ow_config *config, ow_model *model) {
    const char *type = ow_config_text(config, config->root, "model_type", "");
    const json_t *inner = ow_config_get(config->root, "text_config");
    const char *base = NULL;
    if (!*type)
        ow_config_refuse(config, "\"model_type\" is missing; use the model as transformers saves it");
    for (size_t i = 0; i < OW_COUNT(multimodal) && !model->multimodal; i++) {
        model->multimodal = strcmp(type, multimodal[i].model_type) == 0;
        if (!model->multimodal)
            continue;
        type = multimodal[i].family ? multimodal[i].family
                                    : ow_config_text(config, inner, "model_type", multimodal[i].usual);
        base = multimodal[i].base ? multimodal[i].base : "model.language_model";
    }
    const family *f = find_family(config, type);
    if (!f)
        return config->status;
    config->root = model->text_config =
        json_deep_copy(model->multimodal && json_is_object(inner) ? inner : model->config);
    if (!model->text_config || !inherit(model->config, model->text_config))
        return ow_out_of_memory(config->error);
    config->base = base ? base : f->base ? f->base : "model";
    model->family = f->kin ? f->kin : f->name;
    model->prefix = model->module_prefix = ow_within(&model->graph, config->base, "");
    refuse_variants(config, model->family);
    f->build(config, &model->graph);
    model->spare = f->spare == next_layer ? ow_name(&model->graph, ".layers.%d.", model->graph.block_count) : f->spare;
    return config->status;
}

static void add_stop_tokens(ow_model *model, const json_t *config) {
    const json_t *named = json_object_get(config, "eos_token_id");
    for (size_t i = 0; i < OW_MAX(json_array_size(named), 1) && model->stop_token_count < OW_MAX_STOP_TOKENS; i++) {
        const json_t *id = json_is_array(named) ? json_array_get(named, i) : named;
        bool is_new = json_is_number(id) && json_number_value(id) >= 0 && json_number_value(id) < model->vocabulary;
        for (int known = 0; known < model->stop_token_count; known++)
            is_new &= model->stop_tokens[known] != json_number_value(id);
        if (is_new)
            model->stop_tokens[model->stop_token_count++] = (int32_t)json_number_value(id);
    }
}

// As in transformers, an id past the vocabulary means nothing.
static ow_status read_suppressed(ow_model *model, const json_t *config, const char *file, ow_error *error) {
    const json_t *listed = ow_config_get(config, "suppress_tokens");
    if (!listed)
        return OW_OK;
    model->suppressed = ow_alloc(json_array_size(listed), sizeof *model->suppressed);
    if (!model->suppressed)
        return ow_out_of_memory(error);
    bool valid = json_is_array(listed);
    for (size_t i = 0; i < json_array_size(listed); i++) {
        const double id = json_number_value(json_array_get(listed, i));
        valid &= json_is_number(json_array_get(listed, i));
        if (id >= 0 && id < model->vocabulary)
            model->suppressed[model->suppressed_count++] = (int32_t)id;
    }
    return valid ? OW_OK
                 : ow_refuse(error, "%s/%s: \"suppress_tokens\" must be a list of token ids", model->folder, file);
}

static ow_status suppress_in_graph(ow_model *model, ow_error *error) {
    ow_graph *graph = &model->graph;
    float *ids = ow_arena_alloc(&graph->names, model->suppressed_count, sizeof *ids);
    if (!ids)
        return ow_out_of_memory(error);
    for (size_t i = 0; i < model->suppressed_count; i++)
        ids[i] = (float)model->suppressed[i];
    graph->suppressed = ow_graph_add_value(
        graph, (ow_value){OW_WEIGHT, .rows = 1, .cols = (int32_t)model->suppressed_count, .source = {.values = ids}});
    return ow_graph_status(graph, error);
}

static void note_tokens(const ow_config *config, ow_model *model) {
    const ow_graph *graph = &model->graph;
    for (const ow_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        if (node->kind == OW_OP_EMBED && node->attributes.embed.by_position) {
            model->max_positions = graph->values[node->operand[OW_EMBED_TABLE]].rows;
            model->learned_positions = true;
        }
    }
    model->tied = ow_model_head(model) == ow_model_embedding(model);
    model->vocabulary = graph->values[ow_model_head(model)].rows;
    add_stop_tokens(model, model->config);
    add_stop_tokens(model, config->root);
}

static ow_status read_config(ow_config *config, ow_model *model) {
    ow_graph *graph = &model->graph;
    OW_TRY(ow_config_get(config->root, "_class_name") ? build_diffusion(config, model) : build_family(config, model));
    model->max_positions = ow_config_size(config, "max_position_embeddings", 2048, INT32_MAX);
    const char *dtype = ow_config_text(config, config->root, "dtype", "float32");
    dtype = ow_config_text(config, model->config, "dtype", ow_config_text(config, model->config, "torch_dtype", dtype));
    OW_TRY(config->status);
    ow_graph_verify(graph, "building the model");
    OW_TRY(ow_graph_status(graph, config->error));
    for (ow_value *value = graph->values; value < graph->values + graph->value_count; value++) {
        if (!value->name)
            continue;
        value->dtype = strcmp(dtype, "bfloat16") == 0 ? OW_BF16 : strcmp(dtype, "float16") == 0 ? OW_F16 : OW_F32;
        model->parameters += (uint64_t)value->rows * (uint64_t)value->cols;
        model->stored_bytes += ow_value_bytes(value);
    }
    if (!model->is_diffusion)
        note_tokens(config, model);
    ow_expect_stored_dtypes(config, model);
    return config->status;
}

ow_status ow_model_open(const char *folder, const ow_callbacks *report, ow_model *model, ow_error *error) {
    *model = (ow_model){folder};
    const char *path = ow_arena_format(&model->graph.names, "%s/config.json", folder);
    if (!path)
        return ow_out_of_memory(error);
    if (!ow_path_exists(path) && ow_path_exists(ow_name(&model->graph, "%s/adapter_config.json", folder)))
        return ow_refuse(error, "%s holds an adapter, not a model; pass it as --adapter, and its base as --model",
                         folder);
    OW_TRY(ow_json_read_object(path, &model->config, error));
    OW_TRY(read_config(&(ow_config){model->config, path, report, OW_OK, error}, model));
    json_auto_t *root = NULL;
    OW_TRY(ow_json_read_optional(folder, "generation_config.json", &root, error));
    add_stop_tokens(model, root);
    OW_TRY(root ? read_suppressed(model, root, "generation_config.json", error)
                : read_suppressed(model, model->config, "config.json", error));
    return model->suppressed_count > 0 ? suppress_in_graph(model, error) : OW_OK;
}

ow_id ow_model_embedding(const ow_model *model) {
    return model->graph.embedding;
}

ow_id ow_model_head(const ow_model *model) {
    return ow_layer_weight(ow_graph_head(&model->graph));
}

const char *ow_model_embedding_module(ow_model *model) {
    const char *name = model->graph.values[ow_model_embedding(model)].name + strlen(model->prefix);
    return ow_name(&model->graph, "%s%.*s", model->module_prefix, (int)(strlen(name) - strlen(".weight")), name);
}

bool ow_model_may_be_text_part(const ow_model *model) {
    const json_t *stored_as = ow_config_get(model->text_config, "quantization_config");
    const char *method = json_string_value(json_object_get(stored_as, "quant_method"));
    bool has_multimodal_form = strcmp(model->family, "ministral3") == 0; // as "mistral3"
    for (size_t i = 0; i < OW_COUNT(multimodal); i++)
        has_multimodal_form |= strcmp(model->family, multimodal[i].model_type) == 0;
    return has_multimodal_form && method && strcmp(method, "gguf") == 0;
}

const char *ow_model_obstacle_to_sharing(const ow_model *model, int32_t length) {
    for (const ow_node *node = model->graph.nodes; node < model->graph.nodes + model->graph.node_count; node++) {
        if (ow_op_signature_of(node->kind)->recurrent)
            return "the model's recurrent layers carry a state through each record";
        if (node->kind == OW_OP_ROPE_TABLE && node->attributes.rope_table.long_after > 0 &&
            length > node->attributes.rope_table.long_after)
            return "longrope turns a prefix by the length of its whole record";
    }
    return NULL;
}

void ow_model_close(ow_model *model) {
    json_decref(model->config);
    json_decref(model->text_config);
    ow_free(model->suppressed);
    ow_graph_free(&model->graph);
    ow_weights_close(&model->weights);
}
