// From what --data names to the files that are read: a file or pipe itself, a folder's data files, or a hub data set's.
#pragma once

#include "base/report.h"
#include "os/folder_tree.h"

// The file that marks a run's output folder.
#define OW_RUN_MANIFEST "oneway-run.json"

// Before a name that stands for a callback of the library's caller.
#define OW_CALLBACK_PREFIX "callback:"

// An --output may lie inside the data's folder, and what a run writes is no data. The files are sorted.
void ow_drop_runs(ow_names *files);

// Which of a folder's files are read.
typedef enum {
    OW_FOLDER_OF_DATA,      // files of records, but for workbooks, and documents
    OW_FOLDER_OF_DOCUMENTS, // documents and source code, if it has any
    OW_FOLDER_BY_CONTENTS,  // the second, if it has source code and no records; its workbooks, if nothing else is data
} ow_folder_rule;

// Adds the paths to `files`. `held_out` is for --eval-data: where files are named by split, it takes the validation
// split, or else the test split, instead of the training one.
ow_status ow_find_inputs(const char *given, bool held_out, ow_folder_rule rule, const ow_callbacks *report,
                         ow_names *files, ow_error *error);
// Whether it is a folder of images that has no records but a metadata file, and whose text is mostly their captions.
ow_status ow_holds_captioned_images(const char *given, bool *holds, ow_error *error);
// Removes those of the files from `first` on that `held_out`, a local --eval-data, gives too, unless that is all of
// them.
ow_status ow_leave_out_held_out(const char *held_out, ow_folder_rule rule, size_t first, const ow_callbacks *report,
                                ow_names *files, ow_error *error);
