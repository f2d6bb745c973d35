#include "data/images/folder_names.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_REPEAT_DIGITS = 3 };

// Takes the first folder off *rest. False if only the file's name is left.
static bool next_folder(const char **rest, ow_slice *folder) {
    const char *slash = strchr(*rest, '/');
    if (!slash)
        return false;
    *folder = (ow_slice){*rest, (size_t)(slash - *rest)};
    *rest = slash + 1;
    return true;
}

static ow_concept concept_in(ow_slice folder) {
    const size_t digits = strspn(folder.data, "0123456789");
    if (digits == 0 || digits > MOST_REPEAT_DIGITS || folder.data[0] == '0' || digits + 1 >= folder.length ||
        folder.data[digits] != '_')
        return (ow_concept){0};
    return (ow_concept){(int32_t)strtol(folder.data, NULL, 10), ow_slice_part(folder, digits + 1, folder.length)};
}

ow_concept ow_concept_of(const char *top, const char *name) {
    ow_concept found = concept_in(ow_slice_of_string(top));
    for (ow_slice folder; next_folder(&name, &folder);)
        found = concept_in(folder).repeats > 0 ? concept_in(folder) : found;
    return found;
}

static bool is_numbered(ow_slice folder) {
    const size_t digits = strspn(folder.data, "0123456789");
    return digits > 0 && folder.data[digits] == '_';
}

ow_slice ow_numbered_folder(const char *top, const char *name) {
    ow_slice found = ow_slice_of_string(is_numbered(ow_slice_of_string(top)) ? top : "");
    for (ow_slice folder; next_folder(&name, &folder);)
        found = is_numbered(folder) ? folder : found;
    return found;
}

bool ow_is_switched_off(const char *name) {
    for (ow_slice folder; next_folder(&name, &folder);)
        if (ow_slice_starts_with(folder, ow_slice_of_string("0_")))
            return true;
    return false;
}

ow_split ow_folder_split(const char *name) {
    ow_split found = OW_SPLIT_UNNAMED;
    for (ow_slice folder; next_folder(&name, &folder);) {
        char words[256];
        snprintf(words, sizeof words, "%.*s", (int)folder.length, folder.data);
        if (concept_in(folder).repeats == 0 && ow_split_in(words) != OW_SPLIT_UNNAMED)
            found = ow_split_in(words);
    }
    return found;
}

bool ow_lies_in_reg_folder(const char *name) {
    for (ow_slice folder; next_folder(&name, &folder);)
        if (ow_slice_spells(folder, "reg") || ow_slice_spells(ow_slice_part(folder, 0, strlen("regulari")), "regulari"))
            return true;
    return false;
}
