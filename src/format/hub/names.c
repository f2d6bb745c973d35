// Which names may become part of a URL and of a path in the cache.
#include "format/hub/repo.h"

#include <string.h>

enum { LONGEST_PART = 200, LONGEST_REPO_PART = 96 };

static const char plain_letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-+=";

// The length of the plain name that `text` starts with, or 0. None starts with a dot, so none leads out of a folder.
static size_t plain_length(const char *text) {
    size_t length = strspn(text, plain_letters);
    return *text == '.' || length > LONGEST_PART ? 0 : length;
}

bool ow_hub_is_plain_name(const char *text) {
    return *text && text[plain_length(text)] == '\0';
}

bool ow_hub_is_hex(const char *text, size_t digits) {
    return strspn(text, "0123456789abcdef") == digits && text[digits] == '\0';
}

// Plain names between slashes, as in refs/pr/3.
static bool is_revision(const char *text) {
    for (;;) {
        size_t length = plain_length(text);
        if (length == 0 || text[length] != '/')
            return length > 0 && text[length] == '\0';
        text += length + 1;
    }
}

// In the cache "--" stands for the slash, so the hub allows it in no name.
static bool is_repo_name(const char *text) {
    size_t owner = plain_length(text);
    if (owner == 0 || owner > LONGEST_REPO_PART || text[owner] != '/')
        return false;
    const char *name = text + owner + 1;
    return ow_hub_is_plain_name(name) && strlen(name) <= LONGEST_REPO_PART && !strstr(text, "--");
}

ow_status ow_hub_parse_name(ow_hub_repo *repo, const char *model, ow_error *error) {
    size_t length = strcspn(model, "@");
    repo->name = ow_arena_strndup(&repo->arena, model, length);
    repo->revision = model[length] ? ow_arena_format(&repo->arena, "%s", model + length + 1) : "main";
    if (!repo->name || !repo->revision)
        return ow_out_of_memory(error);
    if (strstr(model, "://"))
        return ow_refuse(error, "--model %s: give a hub name as owner/name, not as a URL", model);
    if (!is_repo_name(repo->name))
        return ow_refuse(error, "--model %s: there is no such folder, and a hub name has the form owner/name", model);
    if (!is_revision(repo->revision))
        return ow_refuse(error, "--model %s: '%s' is not the name of a branch, a tag or a commit", model,
                         repo->revision);
    return OW_OK;
}
