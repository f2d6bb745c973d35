// What the names of an image's folders say. `name` is its path from the data's folder, with slashes.
#pragma once

#include "base/slice.h"
#include "data/reader/choice.h"

// kohya's "10_sks dog": its images come ten times in an epoch, and are captioned "sks dog" if they have no caption.
typedef struct {
    int32_t repeats; // 0 if no folder is named so
    ow_slice subject;
} ow_concept;

// By the innermost such folder, or else by `top`, which is the name of the data's own. The number is from 1 to 999 and
// has no leading zero, so that "2024_trip" and "01_cats" are only names.
ow_concept ow_concept_of(const char *top, const char *name);
// The innermost of those folders whose name starts with digits and an underscore, whatever the number; or nothing.
ow_slice ow_numbered_folder(const char *top, const char *name);
// Whether it lies in a folder like "0_dog", which is how kohya's users switch one off.
bool ow_is_switched_off(const char *name);
// A file's own name is about its subject, and so is a concept's.
ow_split ow_folder_split(const char *name);
// Whether a folder is called as kohya's regularisation images usually are.
bool ow_lies_in_reg_folder(const char *name);
