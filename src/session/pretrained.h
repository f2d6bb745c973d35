// The model that the user named: its files, its adapter, and the tokenizer and templates that go with the two.
#pragma once

#include "format/tokenizer.h"
#include "model/adapter/adapter.h"
#include "options/options.h"

// Set the first two fields, and zero the rest. Close it whatever the functions below return.
typedef struct {
    const ow_options *options;
    const ow_callbacks *report;
    char *folder, *transformer_folder; // the second is NULL unless the first is a pipeline's
    ow_model model;
    ow_adapter adapter, training_adapter;
    bool has_weights;        // false while only the config has been read
    bool leaves_adapter_off; // only its tokenizer and templates are used
    bool lacks_template;     // it is a chat model of Ollama's, which keeps the template outside the file
    // An adapter may bring a tokenizer and chat templates of its own, or a part of them.
    const char *tokenizer_folder, *template_folder; // where the run's vocabulary is, and where its templates are
    const char *adapter_prompting;                  // the adapter's folder if it brings any of this, else NULL
    int64_t started; // seconds since 1970: what templates take for the time. A resumed run keeps its first.
} ow_pretrained;

// Finds the model and reads its config. Its weights are bound too, unless they would have to be downloaded.
ow_status ow_pretrained_open(ow_pretrained *self, ow_error *error);
// For a language model: settles which adapter is used, if any, and whose tokenizer and templates. `options` are its
// own, and may get --adapter.
ow_status ow_pretrained_find_adapter(ow_pretrained *self, ow_options *options, ow_error *error);
// Marks the weights that are quantized and those that are trained, and attaches the adapter.
ow_status ow_pretrained_adapt(ow_pretrained *self, ow_error *error);
// Downloads and binds the weights, unless it has them.
ow_status ow_pretrained_fetch(ow_pretrained *self, ow_error *error);
void ow_pretrained_close(ow_pretrained *self);

// The run's tokenizer: the adapter's own, or else the model's.
ow_status ow_pretrained_tokenizer(const ow_pretrained *self, ow_tokenizer **tokenizer, ow_error *error);
// Points at the digits of the commit that a hub model's files came from, within the cache's path; or is NULL.
const char *ow_pretrained_commit(const ow_pretrained *self);
// The page cache would be a second copy of the files, outside the cap, so they pass through it only if they fit under
// that `beside` so many bytes.
void ow_spare_page_cache(const ow_weights *files, uint64_t beside, uint64_t cap);
