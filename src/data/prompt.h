// A prompt for generation, tokenized exactly as the start of a training record would be.
#pragma once

#include "format/tokenizer.h"

// One user turn in the model's template (or in the file `chat_template`), ready for the assistant's answer; or the text
// as it stands, if `raw` or there is no template.
ow_status ow_prompt_encode(const ow_tokenizer *tokenizer, const char *model_folder, const char *chat_template, bool raw,
                           const char *prompt, ow_tokens *tokens, ow_error *error);
