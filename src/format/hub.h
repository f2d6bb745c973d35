// Models by name: the Hugging Face hub, and the cache that huggingface_hub shares.
#pragma once

#include "base/report.h"

// The folder of `model`, for ow_free: itself if it is one, else the cached snapshot of that hub name ("owner/name" or
// "owner/name@revision"), downloaded first if need be. Without `weights`, only the configs, tokenizer and template
// are fetched.
ow_status ow_hub_resolve(const char *model, bool weights, const ow_callbacks *report, char **folder, ow_error *error);
// The same with --revision, which may be NULL. One for a local model, or against the name's own, is refused.
ow_status ow_hub_resolve_revision(const char *model, const char *revision, bool weights, const ow_callbacks *report,
                                  char **folder, ow_error *error);
