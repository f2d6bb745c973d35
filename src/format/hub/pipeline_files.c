// Which files of a diffusers pipeline are needed. Its repository may also hold images, variants and single-file
// copies.
#include "format/hub/repo.h"

#include "base/numbers.h"
#include "base/text.h"

#include <string.h>

// Those from the third on have weights, in the order of the bits of ow_hub_weights.
static const char *const parts[] = {"scheduler/", "tokenizer/", "text_encoder/", "vae/", "transformer/"};
enum { FIRST_WITH_WEIGHTS = 2 };

typedef struct {
    const char *name;
    ow_hub_weights weights;
} request;

static bool wants_weights(const request *r, size_t part) {
    return part >= FIRST_WITH_WEIGHTS && (r->weights >> (part - FIRST_WITH_WEIGHTS) & 1U);
}

// A pipeline that also reads images keeps its tokenizer in its processor.
static bool is_in_part(const char *name, size_t part) {
    return ow_starts_with(name, parts[part]) ||
           (strcmp(parts[part], "tokenizer/") == 0 && ow_starts_with(name, "processor/"));
}

// A variant has a second dot: "model.fp16.safetensors".
static bool is_weights(const char *name) {
    return strchr(name, '.') && strcmp(strchr(name, '.'), ".safetensors") == 0;
}

static ow_status choose(void *user, const char *subset, ow_names *files, ow_error *error) {
    const request *r = user;
    bool whole[OW_COUNT(parts)] = {0};
    size_t kept = 0;
    (void)subset;
    for (size_t i = 0; i < files->count; i++) {
        const char *name = files->items[i];
        bool wanted = strcmp(name, "model_index.json") == 0;
        for (size_t part = 0; part < OW_COUNT(parts); part++) {
            if (!is_in_part(name, part))
                continue;
            const bool small =
                ow_ends_with(name, ".json") || ow_ends_with(name, ".txt") || ow_ends_with(name, ".jinja");
            wanted = wants_weights(r, part) ? small || is_weights(name) : small && !strstr(name, ".safetensors");
            whole[part] |= wants_weights(r, part) ? is_weights(name) : wanted;
        }
        if (wanted)
            files->items[kept++] = name;
    }
    files->count = kept;
    for (size_t part = 0; part < OW_COUNT(parts); part++)
        if (!whole[part])
            return ow_refuse(error, "%s lacks %s%s, so it is not a diffusers pipeline that oneway supports", r->name,
                             wants_weights(r, part) ? "safetensors files in " : "", parts[part]);
    return OW_OK;
}

ow_status ow_hub_fetch_pipeline(ow_hub_repo *repo, ow_hub_weights weights, ow_error *error) {
    request r = {repo->name, weights};
    OW_SCOPED(ow_names_free) ow_names files = {0};
    return ow_hub_fetch_chosen(
        repo, &(ow_hub_choice){choose, &r, weights == OW_NO_WEIGHTS ? "the configs and tokenizer" : "the weights"},
        &files, error);
}
