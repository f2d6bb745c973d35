// What the readers of tokenizer.json's components share. Each turns one component into stages or steps.
#pragma once

#include "format/tokenizer/internal.h"

typedef ow_status ow_component_reader(ow_tokenizer *tokenizer, const json_t *component, const char *type,
                                      ow_error *error);
ow_component_reader ow_read_normalizer, ow_read_pre_tokenizer, ow_read_decoder;

static inline bool ow_is_type(const char *type, const char *name) {
    return strcmp(type, name) == 0;
}

ow_status ow_refuse_component(const char *role, const char *type, ow_error *error);
// A short string of the component. `otherwise` is NULL if it must be there.
ow_status ow_read_content(ow_tokenizer *tokenizer, const json_t *component, const char *key, const char *otherwise,
                          ow_slice *content, ow_error *error);
// Its "pattern".
ow_status ow_read_pattern(const json_t *component, ow_pattern **pattern, ow_error *error);
// Metaspace's: "always", "first" or "never", if the file is sound.
const char *ow_prepend_scheme(const json_t *metaspace);

// Takes over the stage's pattern.
ow_status ow_add_stage(ow_tokenizer *tokenizer, ow_tokenizer_stage stage, ow_error *error);
ow_status ow_add_regex_stage(ow_tokenizer *tokenizer, ow_tokenizer_stage stage, const char *regex, ow_error *error);
// A stage that spells each byte in GPT-2's alphabet. A byte-level model needs none, as it reads bytes as they are.
ow_status ow_add_spelling_stage(ow_tokenizer *tokenizer, ow_error *error);
