// --config with another trainer's file: TRL's, axolotl's, LLaMA-Factory's, OneTrainer's or musubi-tuner's.
// docs/migrating.md has the rules.
#pragma once

#include "options/file.h"

// Sets *found if the text of the given --config is such a file, which is known by the key for its model or data. `file`
// then gets the options that it comes to, and the caller is told what became of every key. It is refused if a key that
// changes the result has no counterpart, unless a flag takes its place. The file must be freed whatever this returns.
ow_status ow_import_config(const ow_options *given, const char *text, size_t size, const ow_callbacks *report,
                           ow_option_file *file, bool *found, ow_error *error);
