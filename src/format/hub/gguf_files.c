// Which of a repository's GGUF files a name means.
#include "format/hub/repo.h"

#include "base/path.h"
#include "base/text.h"

#include <ctype.h>
#include <string.h>

// An "mmproj" holds only the vision part.
static bool is_model(const char *name) {
    return ow_ends_with(name, ".gguf") && !strstr(ow_path_name(name), "mmproj");
}

// The length of the name without ".gguf" and the number of its part.
static size_t stem_length(const char *name) {
    const char *mark = ow_hub_shard_mark(name);
    return mark ? (size_t)(mark - name) : strlen(name) - strlen(".gguf");
}

static bool are_parts_of_one(const char *first, const char *second) {
    return stem_length(first) == stem_length(second) && strncmp(first, second, stem_length(first)) == 0 &&
           !ow_hub_shard_mark(first) == !ow_hub_shard_mark(second);
}

// Whether the stem ends in the type, in any case, as a word of its own: F16 is not BF16.
static bool has_type(const char *name, const char *type) {
    const size_t length = strlen(type), stem = stem_length(name);
    if (length > stem || (length < stem && !strchr("-._/", name[stem - length - 1])))
        return false;
    for (size_t i = 0; i < length; i++)
        if (tolower((unsigned char)name[stem - length + i]) != tolower((unsigned char)type[i]))
            return false;
    return true;
}

static bool is_meant(const char *name, const char *part) {
    return is_model(name) &&
           (!part || (ow_ends_with(part, ".gguf") ? are_parts_of_one(name, part) : has_type(name, part)));
}

// The first part of each model that `part` means. False if memory ran out.
static bool list_models(const ow_names *files, const char *part, ow_names *models) {
    for (size_t i = 0; i < files->count; i++) {
        const char *name = files->items[i];
        if (!is_meant(name, part) || (models->count > 0 && are_parts_of_one(name, models->items[models->count - 1])))
            continue;
        if (!ow_names_add(models, name))
            return false;
    }
    return true;
}

// Refuses, with the models that `part` means, if there are any.
static ow_status offer(const ow_hub_repo *repo, const ow_names *files, const char *part, const char *problem,
                       ow_error *error) {
    ow_names models = {0};
    ow_status status = list_models(files, part, &models) ? OW_OK : ow_out_of_memory(error);
    if (status == OW_OK && models.count > 0)
        status = ow_refuse(error, "%s %s; name one as %s:TYPE, by the end of its name, or as %s/FILE: %s", repo->name,
                           problem, repo->name, repo->name, ow_names_listed(&models).text);
    ow_names_free(&models);
    return status;
}

ow_status ow_hub_choose_gguf(void *user, const char *part, ow_names *files, ow_error *error) {
    const ow_hub_repo *repo = user;
    const char *first = NULL;
    for (size_t i = 0; i < files->count; i++) {
        if (!is_meant(files->items[i], part))
            continue;
        if (first && !are_parts_of_one(first, files->items[i]))
            return offer(repo, files, part, "has several GGUF files of that type", error);
        first = first ? first : files->items[i];
    }
    if (!first) {
        OW_TRY(offer(repo, files, NULL, "has no such GGUF file", error));
        return ow_refuse(error, "%s has no GGUF files; give its name alone, without '%s'", repo->name, part);
    }
    size_t kept = 0;
    for (size_t i = 0; i < files->count; i++)
        if (is_meant(files->items[i], part))
            files->items[kept++] = files->items[i];
    files->count = kept;
    return OW_OK;
}

ow_status ow_hub_refuse_if_only_gguf(ow_hub_repo *repo, ow_error *error) {
    ow_names files = {0};
    ow_error cause;
    const bool withheld = repo->withheld, impatient = repo->impatient;
    repo->impatient = true; // the list only makes a message better, and a mirror may have none
    const ow_status listed = ow_hub_list(repo, &files, &cause);
    repo->withheld = withheld;
    repo->impatient = impatient;
    bool has_safetensors = false;
    for (size_t i = 0; i < files.count; i++)
        has_safetensors |= ow_ends_with(files.items[i], ".safetensors");
    const ow_status status =
        listed == OW_OK && !has_safetensors ? offer(repo, &files, NULL, "has only GGUF files", error) : OW_OK;
    ow_names_free(&files);
    return status;
}
