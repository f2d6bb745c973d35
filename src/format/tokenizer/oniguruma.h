// From Oniguruma's syntax, in which tokenizer.json has its patterns, to PCRE2's.
#pragma once

#include "base/slice.h"

// Appends a pattern that finds the same matches. Refuses the little that has no translation.
ow_status ow_translate_oniguruma(ow_slice source, ow_text *translated, ow_error *error);
