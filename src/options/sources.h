// Options that the caller did not give, but that come from a file.
#pragma once

#include "options/file.h"

// Gives the description in the folder's newest checkpoint, for json_decref, or NULL if there is none.
typedef ow_status ow_description_reader(const char *output, json_t **description, ow_error *error);

// The options that a run has left for --resume: those of its run.yaml; or, if that is lost, those that its newest
// checkpoint has, which are not paths. An option that is newer than the run has the value that says what
// the run did. The file has no entries if the folder holds no run. It must be freed whatever
// this returns.
ow_status ow_read_stored_options(const char *output, ow_description_reader *read, const ow_callbacks *report,
                                 ow_option_file *file, ow_error *error);

// A checked copy of `given`. What that lacks comes from its --config, then from the run that it resumes, and then from
// the model that its adapter names, and what that adapter or a trained model was prompted with. It must be freed
// whatever this returns.
ow_status ow_options_complete(const ow_options *given, ow_description_reader *read, const ow_callbacks *report,
                              ow_options **options, ow_error *error);
