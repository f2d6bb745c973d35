#include "model/gguf/mmproj.h"

#include "model/vision/qwen.h"

#include <math.h>
#include <stdio.h>

#define QWEN2_5 "qwen2.5vl_merger"
#define QWEN3 "qwen3vl_merger"

static const struct {
    const char *model_type, *projector;
    const char *architecture; // of the text model, if it is not that of its family
} projectors[] = {
    {"idefics3", "idefics3"},
    {"smolvlm", "idefics3"},
    {"qwen2_5_vl", QWEN2_5, "qwen2vl"},
    {"qwen3_vl", QWEN3, "qwen3vl"},
    {"qwen3_vl_moe", QWEN3, "qwen3vlmoe"},
    {"qwen3_5", QWEN3},
    {"qwen3_5_moe", QWEN3},
    {"gemma3", "gemma3"},
    {"gemma4", "gemma4v"},
};

static bool is(const ow_mmproj *mmproj, const char *projector) {
    return strcmp(mmproj->projector, projector) == 0;
}

static const ow_qwen_vision *qwen_of(const ow_mmproj *mmproj) {
    return is(mmproj, QWEN2_5) || is(mmproj, QWEN3) ? mmproj->vision.settings : NULL;
}

// ---- Settings ----

typedef struct {
    int32_t hidden, heads, width, wide;
    int32_t period; // every so many blocks have no windows
    float epsilon;
    bool periodic, silu;
} measures;

// Each block has one attention and one MLP. The first block's are measured.
static measures measure(const ow_graph *tower) {
    measures m = {.periodic = true};
    for (const ow_node *node = tower->nodes; node < tower->nodes + tower->node_count; node++) {
        const ow_attributes *attributes = &node->attributes;
        if (node->kind == OW_OP_RMSNORM && !m.hidden) {
            m.hidden = ow_cols_of(tower, node->operand[OW_INPUT]);
            m.epsilon = attributes->norm.epsilon;
        } else if (node->kind == OW_OP_GLU && attributes->glu.activation != OW_CLAMP && !m.wide) {
            m.wide = ow_cols_of(tower, node->operand[OW_INPUT]);
            m.silu = attributes->glu.activation == OW_SILU;
        } else if (node->kind == OW_OP_ATTENTION) {
            const bool whole = !attributes->attention.by_subsegments;
            m.width = ow_cols_of(tower, node->operand[OW_ATTN_Q]);
            m.heads = m.width / attributes->attention.head_size;
            m.period = !m.period && whole ? node->block : m.period;
            m.periodic &= !m.period || whole == (node->block % m.period == 0);
        }
    }
    return m;
}

static void put_number(ow_config *problems, json_t *settings, const char *key, int64_t number) {
    ow_gguf_set(problems, settings, key, json_integer(number));
}

static json_t *colours(const float *values) {
    return json_pack("[fff]", (double)values[0], (double)values[1], (double)values[2]);
}

static void put_qwen_settings(ow_mmproj *self, const measures *m, ow_config *problems) {
    const ow_qwen_vision *q = qwen_of(self);
    if (q->group != 2 || q->frames != 2 || q->theta != 1e4 || !m->periodic)
        ow_config_refuse(problems, "llama.cpp takes only the published spatial_merge_size, temporal_patch_size, "
                                   "rope_theta and pattern of fullatt_block_indexes");
    put_number(problems, self->settings, "clip.vision.spatial_merge_size", q->group);
    if (is(self, QWEN2_5)) {
        put_number(problems, self->settings, "clip.vision.n_wa_pattern", m->period ? m->period : q->blocks + 1);
        put_number(problems, self->settings, "clip.vision.window_size", (int64_t)q->window * q->group * q->patch);
        return;
    }
    json_t *deep = json_array();
    ow_gguf_set(problems, self->settings, "clip.vision.is_deepstack_layers", deep);
    for (int32_t block = 0; block < q->blocks && problems->status == OW_OK; block++) {
        const bool gives = self->vision.depth > 1 && ow_qwen_lists(problems, "deepstack_visual_indexes", block);
        if (json_array_append_new(deep, json_boolean(gives)) != 0)
            problems->status = ow_out_of_memory(problems->error);
    }
}

static ow_status put_settings(ow_mmproj *self, ow_error *error) {
    const ow_vision *vision = &self->vision;
    ow_config problems = {json_object_get(vision->config, "vision_config"), vision->config_path, &(ow_callbacks){0},
                          OW_OK, error};
    const measures m = measure(&self->tower);
    const ow_qwen_vision *q = qwen_of(self);
    const int32_t patch = ow_config_size(&problems, "patch_size", 16, INT32_MAX);
    const int32_t side =
        ow_config_size(&problems, "image_size", !q ? 224 : patch * (q->table_side ? q->table_side : 40), INT32_MAX);
    json_t *settings = self->settings = json_pack("{ss ss sb ss sb}", "general.architecture", "clip", "general.type",
                                                  "mmproj", "clip.has_vision_encoder", true, "clip.projector_type",
                                                  self->projector, m.silu ? "clip.use_silu" : "clip.use_gelu", true);
    if (m.width != m.hidden)
        ow_config_refuse(&problems, "llama.cpp takes the vision tower's heads together to be as wide as the tower");
    put_number(&problems, settings, "clip.vision.projection_dim",
               ow_cols_of(&self->tower, self->tower.outputs) / vision->depth);
    put_number(&problems, settings, "clip.vision.image_size", side);
    put_number(&problems, settings, "clip.vision.patch_size", patch);
    put_number(&problems, settings, "clip.vision.embedding_length", m.hidden);
    put_number(&problems, settings, "clip.vision.feed_forward_length", m.wide);
    put_number(&problems, settings, "clip.vision.block_count", self->tower.block_count);
    put_number(&problems, settings, "clip.vision.attention.head_count", m.heads);
    ow_gguf_set(&problems, settings, "clip.vision.attention.layer_norm_epsilon", json_real(m.epsilon));
    ow_gguf_set(&problems, settings, "clip.vision.image_mean", colours(vision->mean));
    ow_gguf_set(&problems, settings, "clip.vision.image_std", colours(vision->deviation));
    if (q)
        put_qwen_settings(self, &m, &problems);
    else
        put_number(&problems, settings, "clip.vision.projector.scale_factor", lround(sqrt(vision->merge)));
    if (is(self, "idefics3"))
        put_number(
            &problems, settings, "clip.vision.preproc_image_size",
            (int64_t)ow_config_number(&problems, ow_config_get(vision->processor, "size"), "longest_edge", side));
    return problems.status;
}

ow_status ow_mmproj_open(const ow_model *model, ow_mmproj *mmproj, ow_error *error) {
    const ow_vision_family *family = ow_vision_family_of(model);
    for (size_t i = 0; family && i < OW_COUNT(projectors); i++)
        if (strcmp(family->model_type, projectors[i].model_type) == 0)
            mmproj->projector = projectors[i].projector;
    if (!mmproj->projector)
        return ow_refuse(error, "this family's mmproj is not supported");
    OW_TRY(ow_vision_open(model, model->folder, 0, &(ow_callbacks){0}, &mmproj->vision, error));
    OW_TRY(ow_vision_build_tower(&mmproj->vision, model, &mmproj->tower, error));
    return put_settings(mmproj, error);
}

void ow_mmproj_close(ow_mmproj *mmproj) {
    ow_vision_close(&mmproj->vision);
    ow_graph_free(&mmproj->tower);
    json_decref(mmproj->settings);
    *mmproj = (ow_mmproj){0};
}

void ow_mmproj_choose_architecture(const ow_mmproj *mmproj, ow_gguf_outline *outline) {
    for (size_t i = 0; i < OW_COUNT(projectors); i++)
        if (projectors[i].architecture && strcmp(mmproj->vision.family->model_type, projectors[i].model_type) == 0)
            outline->architecture = ow_gguf_architecture_called(projectors[i].architecture);
}

ow_status ow_mmproj_add_text_settings(const ow_mmproj *mmproj, json_t *settings, ow_error *error) {
    const ow_qwen_vision *q = qwen_of(mmproj);
    ow_config problems = {.error = error};
    if (q)
        ow_gguf_set(&problems, settings, "rope.dimension_sections",
                    json_pack("[iiii]", q->sections[0], q->sections[1], q->sections[2], 0));
    if (ow_starts_with(mmproj->vision.family->model_type, "qwen3_vl"))
        put_number(&problems, settings, "n_deepstack_layers", mmproj->vision.depth - 1);
    return problems.status;
}

// ---- Tensors ----

typedef enum {
    MATRIX = 0,
    EXACT = 1 << 0,
    PLUS_ONE = 1 << 1,
    SPLIT = 1 << 2,        // queries, keys and values, which Qwen2.5-VL has apart in llama.cpp
    CONVOLUTION = 1 << 3,  // it keeps its stored shape
    FRAMES = 1 << 4,       // a convolution over two frames, which llama.cpp has as two
    COLOURS_LAST = 1 << 5, // a linear layer over [side, side, 3], which llama.cpp has as a convolution
    BARE = 1 << 6,         // its name has no ending, and llama.cpp's is given whole
} treatment;

// A module by the end of its name; the weight's own ending, such as ".bias", is added to llama.cpp's.
typedef struct {
    const char *name_end, *gguf_name;
    uint32_t treatment;
} rule;

static const rule outside_blocks[] = {
    {"patch_embedding", "v.patch_embd", CONVOLUTION},
    {"patch_embed.proj", "v.patch_embd", FRAMES},
    {"input_proj", "v.patch_embd", COLOURS_LAST},
    {"position_embedding", "v.position_embd", EXACT},
    {"pos_embed", "v.position_embd", EXACT},
    {"position_embedding_table", "v.position_embd.weight", CONVOLUTION | BARE},
    {"post_layernorm", "v.post_ln"},
    {"merger.ln_q", "v.post_ln"},
    {"merger.norm", "v.post_ln"},
    {"std_bias", "v.std_bias", BARE},
    {"std_scale", "v.std_scale", BARE},
    {"modality_projection.proj", "mm.model.fc"},
    {"merger.mlp.0", "mm.0"},
    {"merger.mlp.2", "mm.2"},
    {"merger.linear_fc1", "mm.0"},
    {"merger.linear_fc2", "mm.2"},
    {"mm_soft_emb_norm", "mm.soft_emb_norm", PLUS_ONE},
    {"mm_input_projection_weight", "mm.input_projection.weight", BARE},
    {"embedding_projection", "mm.input_projection"},
};

static const rule inside_blocks[] = {
    {"layer_norm1", "ln1"},
    {"norm1", "ln1"},
    {"input_layernorm", "ln1"},
    {"layer_norm2", "ln2"},
    {"norm2", "ln2"},
    {"pre_feedforward_layernorm", "ln2"},
    {"post_attention_layernorm", "attn_post_norm"},
    {"post_feedforward_layernorm", "ffn_post_norm"},
    {"attn.qkv", "attn_qkv", SPLIT},
    {"q_proj", "attn_q"},
    {"k_proj", "attn_k"},
    {"v_proj", "attn_v"},
    {"q_norm", "attn_q_norm"},
    {"k_norm", "attn_k_norm"},
    {"out_proj", "attn_out"},
    {"o_proj", "attn_out"},
    {"attn.proj", "attn_out"},
    {"gate_proj", "ffn_gate"},
    {"up_proj", "ffn_up"},
    {"down_proj", "ffn_down"},
    {"mlp.fc1", "ffn_up"},
    {"mlp.fc2", "ffn_down"},
    {"mlp.linear_fc1", "ffn_up"},
    {"mlp.linear_fc2", "ffn_down"},
};

static const rule of_deepstack[] = {{"norm", "norm"}, {"linear_fc1", "fc1"}, {"linear_fc2", "fc2"}};

// *ending gets what follows the module's name. Gemma 4 wraps a layer in a module with its clamps.
static const rule *find_rule(const rule *rules, size_t count, const char *name, const char **ending) {
    for (const rule *r = rules; r < rules + count; r++) {
        *ending = r->treatment & BARE ? name + strlen(name) : strrchr(name, '.');
        size_t length = (size_t)(*ending - name);
        const size_t own = strlen(r->name_end), wrapper = strlen(".linear");
        length -= length > wrapper && strncmp(name + length - wrapper, ".linear", wrapper) == 0 ? wrapper : 0;
        if (length > own && name[length - own - 1] == '.' && strncmp(name + length - own, r->name_end, own) == 0)
            return r;
    }
    return NULL;
}

static void shape_first_layer(const rule *r, const ow_stored_tensor *stored, int32_t side, ow_mmproj_place *place) {
    const int64_t convolution[] = {place->rows, 3, side, side};
    place->exact = true;
    place->dimensions = r->treatment & CONVOLUTION ? OW_MIN(stored->dimensions, 4) : 4;
    memcpy(place->shape, r->treatment & CONVOLUTION ? stored->shape : convolution, sizeof place->shape);
    if (r->treatment & COLOURS_LAST)
        place->changes.cols = (ow_order){0, side * side, 3, 1};
    if (r->treatment & FRAMES) {
        place->changes.rows = (ow_order){0, 3 * place->rows, 2, 1};
        place->rows *= 3 * 2;
        place->cols = side * side;
        place->parts = 2;
        snprintf(place->names[1], sizeof place->names[1], "%s.weight.1", r->gguf_name);
    }
}

ow_status ow_mmproj_place_of(const ow_mmproj *mmproj, const ow_model *model, const ow_value *weight,
                             ow_mmproj_place *place, ow_error *error) {
    const bool in_block = weight->block >= 1 && weight->block <= mmproj->tower.block_count;
    const bool deep = strstr(weight->name, ".deepstack_merger_list.") != NULL;
    const char *ending;
    const rule *r = deep       ? find_rule(of_deepstack, OW_COUNT(of_deepstack), weight->name, &ending)
                    : in_block ? find_rule(inside_blocks, OW_COUNT(inside_blocks), weight->name, &ending)
                               : find_rule(outside_blocks, OW_COUNT(outside_blocks), weight->name, &ending);
    if (!r)
        return ow_refuse(error, "llama.cpp has no place for %s", weight->name);
    char prefix[32] = "";
    if (in_block)
        snprintf(prefix, sizeof prefix, "v.%s.%d.", deep ? "deepstack" : "blk", weight->block - 1);
    *place = (ow_mmproj_place){
        weight->vector ? weight->cols : weight->rows, weight->vector ? 1 : weight->cols,
        {.plus_one = r->treatment & PLUS_ONE},        .parts = r->treatment & SPLIT && is(mmproj, QWEN2_5) ? 3 : 1,
        .dimensions = weight->vector ? 1 : 2,         .exact = weight->vector || r->treatment & EXACT};
    place->shape[0] = place->rows / place->parts;
    place->shape[1] = place->cols;
    const char *const parts[] = {place->parts > 1 ? "attn_q" : r->gguf_name, "attn_k", "attn_v"};
    for (size_t part = 0; part < OW_COUNT(parts) && (int)part < place->parts; part++)
        snprintf(place->names[part], sizeof place->names[part], "%s%s%s", prefix, parts[part], ending);
    if (!weight->vector && r->treatment & (CONVOLUTION | FRAMES | COLOURS_LAST))
        shape_first_layer(r, ow_weights_find(&model->weights, weight->tensor),
                          (int32_t)json_integer_value(json_object_get(mmproj->settings, "clip.vision.patch_size")),
                          place);
    return OW_OK;
}
