// What PEFT's adapter_config.json means.
#pragma once

#include "model/config.h"

// As in PEFT, a target is a whole name or its last parts.
bool ow_is_target(const char *name, const char *target);

// Refuses all but a plain LoRA on an unchanged base model.
void ow_peft_refuse_variants(ow_config *config);

// A number that each module may have its own of.
typedef struct {
    const char *key, *pattern_key;
} ow_peft_setting;

extern const ow_peft_setting ow_peft_rank, ow_peft_alpha;

// `module` is named as the adapter names it. For NULL, the value of the modules that no pattern matches.
double ow_peft_value(ow_config *config, ow_peft_setting setting, const char *module);
// A rank or an alpha as PEFT writes it: an integer if it is whole.
json_t *ow_peft_number(double value);
// Whether target_parameters names the parameter, by its whole name or its last parts.
bool ow_peft_targets_parameter(const ow_config *config, const char *parameter);
// Whether modules_to_save names the module, which is then trained whole.
bool ow_peft_trains_whole(const ow_config *config, const char *module);
