#include "data/chat/template_source.h"

#include "base/numbers.h"
#include "os/file.h"
#include "os/path.h"

#include <string.h>

#define MAX_TEMPLATE_BYTES OW_MIB
#define END_OF_TURN "<|im_end|>"

bool ow_is_chatml(const char *name) {
    return name && strcmp(name, "chatml") == 0 && !ow_path_exists(name);
}

// The text's first token, and how many it has.
static ow_status encode(const ow_tokenizer *tokenizer, const char *text, bool add_special, int32_t *first,
                        size_t *count, ow_error *error) {
    OW_SCOPED(ow_encoder_free_at) ow_encoder *encoder = NULL;
    OW_SCOPED(ow_tokens_free) ow_tokens tokens = {0};
    OW_TRY(ow_encoder_new(tokenizer, &encoder, error));
    OW_TRY(ow_encode(encoder, text, strlen(text), add_special, &tokens, error));
    *first = tokens.count > 0 ? tokens.ids[0] : -1;
    *count = tokens.count;
    return OW_OK;
}

ow_status ow_has_special_token(const ow_tokenizer *tokenizer, const char *text, bool *found, ow_error *error) {
    int32_t id;
    size_t count;
    OW_TRY(encode(tokenizer, text, false, &id, &count, error));
    *found = count == 1 && ow_tokenizer_is_special(tokenizer, id);
    return OW_OK;
}

ow_status ow_has_chatml_end(const ow_tokenizer *tokenizer, bool *found, ow_error *error) {
    return ow_has_special_token(tokenizer, END_OF_TURN, found, error);
}

static ow_status write_chatml(const ow_tokenizer *tokenizer, ow_text *source, ow_error *error) {
    if (!tokenizer)
        return ow_refuse(error, "chatml depends on the model's tokenizer, and it has none; add its tokenizer.json");
    bool has_end;
    int32_t first;
    size_t count;
    OW_TRY(ow_has_chatml_end(tokenizer, &has_end, error));
    OW_TRY(encode(tokenizer, "", true, &first, &count, error));
    if (!has_end && !ow_tokenizer_special_text(tokenizer, "eos_token"))
        return ow_refuse(error, "chatml needs a token to end a turn with, and the tokenizer has neither " END_OF_TURN
                                " nor an EOS; set eos_token in tokenizer_config.json");
    ow_text_addf(source,
                 "%s{%% for message in messages %%}"
                 "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + %s + '\\n' }}{%% endfor %%}"
                 "{%% if add_generation_prompt %%}{{ '<|im_start|>assistant\\n' }}{%% endif %%}",
                 count > 0 && first == ow_tokenizer_special_id(tokenizer, "bos_token") ? "{{ bos_token }}" : "",
                 has_end ? "'" END_OF_TURN "'" : "eos_token");
    return OW_OK;
}

static ow_status read_file(const char *path, ow_text *source, ow_error *error) {
    OW_SCOPED(ow_free_at) char *text = NULL;
    size_t length;
    if (!ow_path_exists(path) && !strpbrk(path, "./\\"))
        return ow_refuse(error, "%s is no file, and the only built-in template is chatml", path);
    OW_TRY(ow_read_whole_file(path, MAX_TEMPLATE_BYTES, &text, &length, error));
    const size_t mark = ow_starts_with(text, "\xef\xbb\xbf") ? 3 : 0;
    ow_text_append(source, text + mark, length - mark);
    return OW_OK;
}

ow_status ow_read_template_source(const char *name, const ow_tokenizer *tokenizer, ow_text *source, ow_error *error) {
    OW_TRY(ow_in_context(ow_is_chatml(name) ? write_chatml(tokenizer, source, error) : read_file(name, source, error),
                         error, "--chat-template: "));
    return source->failed ? ow_out_of_memory(error) : OW_OK;
}
