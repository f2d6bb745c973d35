// What a model folder holds beside its weights: its configs, its tokenizer and its chat templates. A full fine-tune and
// a merged model both take them over from their source.
#pragma once

#include "base/folder_tree.h"
#include "train/export/staging.h"
#include "train/session.h"

#define OW_MODEL_CONFIG "config.json"
#define OW_GENERATION_CONFIG "generation_config.json"
#define OW_SHARD_INDEX "model.safetensors.index.json"
#define OW_NAMED_TEMPLATES "additional_chat_templates"

// The file of a template that replaces the model's, or NULL: --chat-template, or the adapter's.
const char *ow_replacing_template(const ow_session *session);

// Adds the paths, from the folder, of those that it holds. The config is last, so that a folder with one is whole.
ow_status ow_list_companions(const char *folder, ow_names *names, ow_error *error);
// The same for those that the session's result gets. A replacing template stands for all of the model's, since a model
// must be prompted as it was trained.
ow_status ow_list_result_companions(const ow_session *session, ow_names *names, ow_error *error);
// Stages a copy of one of the latter in `folder`.
ow_status ow_stage_companion(const ow_session *session, const char *name, const char *folder, ow_staging *staging,
                             ow_error *error);
