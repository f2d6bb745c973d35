// A caption as its pipeline gives it to the text encoder.
#include "diffusion/diffusion.h"

#include "data/prompt.h"

enum { MOST_DROPPED = 64 };

static const char *tokenizer_folder(ow_diffusion_task *self) {
    const char *own = self->pipeline.caption.tokenizer_part;
    return ow_pipeline_part(self, own ? own : "tokenizer");
}

// How many give no row. A turn begins with the template's first token.
static int32_t count_dropped(const ow_caption_recipe *recipe, const ow_tokens *tokens) {
    int32_t count = recipe->drops_first_turn ? 1 : recipe->dropped;
    while (recipe->drops_first_turn && count < MOST_DROPPED && (size_t)count < tokens->count &&
           tokens->ids[count] != tokens->ids[0])
        count++;
    return count;
}

static ow_status tokenize_in_template(ow_diffusion_task *self, const char *text, ow_tokens *tokens, ow_error *error) {
    const ow_diffusion_family *family = self->pipeline.family;
    OW_SCOPED(ow_free_at) char *whole = ow_format(family->caption.template, text);
    OW_SCOPED(ow_encoder_free_at) ow_encoder *encoder = NULL;
    OW_TRY(whole ? ow_encoder_new(self->tokenizer, &encoder, error) : ow_out_of_memory(error));
    OW_TRY(ow_encode(encoder, whole, strlen(whole), true, tokens, error));
    if (tokens->count <= (size_t)count_dropped(&family->caption, tokens))
        return ow_refuse(error, "%s is not the tokenizer of %s", tokenizer_folder(self), family->title);
    return OW_OK;
}

static ow_status tokenize_as_chat(ow_diffusion_task *self, const char *text, ow_tokens *tokens, ow_error *error) {
    json_auto_t *messages = json_pack("[{ssss}]", "role", "user", "content", text);
    json_auto_t *arguments = json_pack("{sb}", "enable_thinking", 0);
    const ow_chat_options chat = {tokenizer_folder(self), .arguments = arguments, .room = self->session->cap / 2};
    if (!messages || !arguments)
        return ow_out_of_memory(error);
    return ow_prompt_encode_chat(self->tokenizer, &chat, false, messages, tokens, error);
}

static ow_status keep(ow_diffusion_task *self, const char *label, const ow_tokens *tokens, ow_error *error) {
    const ow_caption_recipe *recipe = &self->pipeline.family->caption;
    const ow_value *input = &self->session->model->graph.values[self->session->model->graph.inputs[OW_CAPTION]];
    const int32_t dropped = count_dropped(recipe, tokens), most = dropped + recipe->most;
    const int32_t pad = ow_tokenizer_special_id(self->tokenizer, "pad_token");
    if (tokens->count > (size_t)most)
        ow_warn(self->session->report, "%s is cut: in its template it has %zu tokens, and the pipeline takes %d", label,
                tokens->count, most);
    if (recipe->pads && pad < 0)
        return ow_refuse(error, "%s/tokenizer names no pad_token, which the pipeline needs", self->root);
    ow_encoded_prompt prompt = {.real = (int32_t)OW_MIN(tokens->count, (size_t)most)};
    prompt.count = recipe->pads ? most : prompt.real;
    prompt.ids = ow_arena_alloc(&self->arena, (size_t)prompt.count, sizeof *prompt.ids);
    prompt.encoded.rows = prompt.count - dropped;
    prompt.encoded.cols = input->cols * OW_MAX(input->rows, 1);
    if (!prompt.ids || !OW_GROW(self->prompts, self->prompt_capacity, self->prompt_count + 1))
        return ow_out_of_memory(error);
    for (int32_t i = 0; i < prompt.count; i++)
        prompt.ids[i] = i < prompt.real ? tokens->ids[i] : pad;
    for (int32_t i = 1; tokens->count > (size_t)most && i <= recipe->kept_end; i++)
        prompt.ids[most - i] = tokens->ids[tokens->count - (size_t)i];
    self->prompts[self->prompt_count++] = prompt;
    return OW_OK;
}

ow_status ow_add_prompt(ow_diffusion_task *self, const char *label, const char *text, int32_t *index, ow_error *error) {
    if (!ow_is_text(text))
        return ow_refuse(error, "%s is not UTF-8 text", label);
    if (!self->tokenizer)
        OW_TRY(ow_tokenizer_load(tokenizer_folder(self), &self->tokenizer, error));
    OW_SCOPED(ow_tokens_free) ow_tokens tokens = {0};
    OW_TRY(self->pipeline.family->caption.template ? tokenize_in_template(self, text, &tokens, error)
                                                   : tokenize_as_chat(self, text, &tokens, error));
    *index = (int32_t)self->prompt_count;
    OW_TRY(keep(self, label, &tokens, error));
    self->prompts[*index].text = ow_arena_format(&self->arena, "%s", text);
    return self->prompts[*index].text ? OW_OK : ow_out_of_memory(error);
}
