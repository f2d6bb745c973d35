// Prompts for generation, tokenized exactly as the start of a training record would be.
#pragma once

#include "data/chat/chat.h"

// The conversation so far, a list of {"role", "content"}, in the template and ready for the assistant's answer.
// If `raw` or there is no template, the contents are joined as they stand, and a system message is refused.
ow_status ow_prompt_encode_chat(const ow_tokenizer *tokenizer, const ow_chat_options *options, bool raw,
                                const json_t *messages, ow_tokens *tokens, ow_error *error);
