// What --chat-template names: a file, or the built-in ChatML.
#pragma once

#include "format/tokenizer.h"

// A file of that name wins. `name` may be NULL.
bool ow_is_chatml(const char *name);
// Whether ChatML's end of turn is a special token there. If not, the built-in template ends a turn with the EOS, so
// that a base model can learn to stop without a new row in its vocabulary.
ow_status ow_has_chatml_end(const ow_tokenizer *tokenizer, bool *found, ow_error *error);
// Whether the text is one special token.
ow_status ow_has_special_token(const ow_tokenizer *tokenizer, const char *text, bool *found, ow_error *error);
// Appends the template's text. The tokenizer may be NULL, for a model without one.
ow_status ow_read_template_source(const char *name, const ow_tokenizer *tokenizer, ow_text *source, ow_error *error);
