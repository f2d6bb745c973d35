// The tensors of a stored adapter that no layer or table takes.
#include "model/adapter/stored.h"

#include "base/numbers.h"

#include <ctype.h>

bool ow_is_beside_text(const char *name) {
    static const char *const parts[] = {"vision", "visual", "audio", "multi_modal", ".connector."};
    for (size_t i = 0; i < OW_COUNT(parts); i++)
        if (strstr(name, parts[i]))
            return ow_ends_with(name, ".lora_A.weight") || ow_ends_with(name, ".lora_B.weight");
    return false;
}

static ow_status is_all_zeros(const ow_stored_tensor *tensor, bool *zeros, ow_error *error) {
    static const char none[4 << 10];
    char part[sizeof none];
    *zeros = true;
    for (uint64_t done = 0; *zeros && done < tensor->bytes; done += sizeof part) {
        const size_t bytes = OW_MIN(tensor->bytes - done, sizeof part);
        OW_TRY(ow_file_read(tensor->file, tensor->offset + done, part, bytes, error));
        *zeros = memcmp(part, none, bytes) == 0;
    }
    return OW_OK;
}

ow_status ow_is_trained_factor(const ow_stored_tensor *tensor, bool *trained, ow_error *error) {
    bool zeros = true;
    if (ow_ends_with(tensor->name, ".lora_B.weight"))
        OW_TRY(is_all_zeros(tensor, &zeros, error));
    *trained = !zeros;
    return OW_OK;
}

// PEFT's usual targets match a vision tower's layers too. Training on text leaves their B at zero, so they do nothing.
static ow_status refuse_if_trained(const ow_stored_tensor *tensor, ow_error *error) {
    bool trained;
    OW_TRY(ow_is_trained_factor(tensor, &trained, error));
    return !trained ? OW_OK
                    : ow_refuse(error,
                                "%s: %s was trained on images or sound, and only the text model is read; merge the "
                                "adapter into its model with PEFT",
                                ow_file_path(tensor->file), tensor->name);
}

static ow_status refuse_stray(const ow_stored_tensor *tensor, ow_error *error) {
    const char *path = ow_file_path(tensor->file), *name = tensor->name;
    const char *experts = strstr(name, ".experts.");
    if (strstr(name, ".lora_embedding_"))
        return ow_refuse(
            error,
            "%s: adapters with a LoRA on the embedding (%s) are not supported; merge it into its model with PEFT", path,
            name);
    if (experts && isdigit((unsigned char)experts[strlen(".experts.")]))
        return ow_refuse(error,
                         "%s: a LoRA on experts one by one (%s) is not read; load it in PEFT with transformers 5 and "
                         "save it again, which makes them target_parameters",
                         path, name);
    if (!strstr(name, ".lora_"))
        return ow_refuse(error,
                         "%s: %s is a whole weight, and of modules_to_save only the embedding and the head are "
                         "supported; merge it into its model with PEFT",
                         path, name);
    return ow_refuse(
        error,
        "%s: %s is not half of a LoRA on one of this model's linear layers; was the adapter made for another model?",
        path, name);
}

ow_status ow_check_leftovers(const ow_weights *stored, const bool *taken, size_t *idle, ow_error *error) {
    *idle = 0;
    for (const ow_stored_tensor *t = stored->tensors; t < stored->tensors + stored->tensor_count; t++) {
        if (taken[t - stored->tensors] || strcmp(t->name, OW_HEAD_COPY) == 0)
            continue;
        OW_TRY(ow_is_beside_text(t->name) ? refuse_if_trained(t, error) : refuse_stray(t, error));
        ++*idle;
    }
    if (*idle == stored->tensor_count)
        return ow_refuse(error, "%s has no LoRA on the text model", ow_file_path(stored->tensors->file));
    return OW_OK;
}
