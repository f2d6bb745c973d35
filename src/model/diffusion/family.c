#include "model/diffusion/family.h"

extern const ow_diffusion_family ow_qwen_image_family, ow_flux2_family, ow_z_image_family, ow_krea2_family,
    ow_qwen_image21_family;

static const ow_diffusion_family *const families[] = {&ow_qwen_image_family, &ow_flux2_family, &ow_z_image_family,
                                                      &ow_krea2_family, &ow_qwen_image21_family};

const ow_diffusion_family *ow_diffusion_family_at(size_t index) {
    return index < OW_COUNT(families) ? families[index] : NULL;
}

const ow_diffusion_family *ow_find_diffusion_family(ow_config *config) {
    const char *name = ow_config_text(config, config->root, "_class_name", "");
    for (size_t i = 0; i < OW_COUNT(families); i++)
        if (strcmp(name, families[i]->transformer_class) == 0)
            return families[i];
    ow_config_refuse(config, "the class \"%s\" is not supported", name);
    ow_list_diffusion_families(config->error);
    return NULL;
}

const ow_diffusion_family *ow_diffusion_family_named(const char *name) {
    size_t i = 0;
    while (i + 1 < OW_COUNT(families) && strcmp(families[i]->name, name) != 0)
        i++;
    return families[i];
}

void ow_list_diffusion_families(ow_error *error) {
    for (size_t i = 0; i < OW_COUNT(families); i++)
        ow_error_set(error, "%s%s %s", error->message, i ? "," : "; of diffusers' models, oneway supports",
                     families[i]->title);
}
