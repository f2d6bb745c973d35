// Which names may become part of a URL and of a path in the cache.
#include "format/hub/repo.h"

#include <string.h>

enum { LONGEST_PART = 200, LONGEST_REPO_PART = 96, LONGEST_PATH = 1024 };

static const char plain_letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-+=";

// The length of the plain name that `text` starts with, or 0. None starts with a dot, so none leads out of a folder.
static size_t plain_length(const char *text) {
    size_t length = strspn(text, plain_letters);
    return *text == '.' || length > LONGEST_PART ? 0 : length;
}

bool ow_hub_is_plain_name(const char *text) {
    return *text && text[plain_length(text)] == '\0';
}

bool ow_hub_is_safe_path(const char *text) {
    for (const char *at = text; *at; at++)
        if ((unsigned char)*at < ' ' || *at == '\\' || *at == ':' || *at == 0x7f)
            return false;
    return *text && *text != '.' && *text != '/' && !strstr(text, "/.") && !strstr(text, "//") &&
           !ow_ends_with(text, "/") && strlen(text) <= LONGEST_PATH;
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

// owner/name[:part][@revision], or with the revision before the part. A model's .gguf file may follow a slash instead.
static bool split_name(ow_hub_repo *repo, const char *given) {
    char *name = ow_arena_strndup(&repo->arena, given, strlen(given));
    if (!name)
        return false;
    char *at_sign = strchr(name, '@'), *colon = strchr(name, ':');
    if (at_sign)
        *at_sign = '\0';
    if (colon)
        *colon = '\0';
    char *slash = strchr(name, '/');
    if (!colon && !repo->is_data && slash && ow_ends_with(name, ".gguf") && (colon = strchr(slash + 1, '/')))
        *colon = '\0';
    repo->name = name;
    repo->revision = at_sign ? at_sign + 1 : "main";
    repo->part = colon ? colon + 1 : NULL;
    return true;
}

ow_status ow_hub_parse_name(ow_hub_repo *repo, const char *given, ow_error *error) {
    if (!split_name(repo, given))
        return ow_out_of_memory(error);
    const char *option = repo->option;
    if (strstr(given, "://"))
        return ow_refuse(error, "%s %s: give a hub name as owner/name, not as a URL", option, given);
    if (!is_repo_name(repo->name) || (ow_ends_with(repo->name, ".gguf") && !repo->part))
        return ow_refuse(error, "%s %s: there is no such %s, and a hub name has the form owner/name", option, given,
                         repo->is_data || ow_ends_with(given, ".gguf") ? "file or folder" : "folder");
    if (!is_revision(repo->revision))
        return ow_refuse(error, "%s %s: '%s' is not the name of a branch, a tag or a commit", option, given,
                         repo->revision);
    if (repo->part && !ow_hub_is_safe_path(repo->part))
        return ow_refuse(error, "%s %s: '%s' cannot name files of %s", option, given, repo->part, repo->name);
    return OW_OK;
}
