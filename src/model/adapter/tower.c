// What an adapter has to know of a vision tower: whether it needs one in the graph, and how PEFT finds its layers.
#include "model/adapter/stored.h"

#include "base/numbers.h"

static bool lists_target(const char *targets, const char *wanted) {
    for (size_t length; *(targets += strspn(targets, ", ")); targets += length) {
        length = strcspn(targets, ", ");
        if (length == strlen(wanted) && strncmp(targets, wanted, length) == 0)
            return true;
    }
    return false;
}

// What is wrong with the adapter's files is told when they are read for their values.
ow_status ow_adapter_needs_tower(const char *folder, const char *targets, bool *needs, ow_error *error) {
    *needs = targets && lists_target(targets, OW_TOWER_TARGET);
    if (!folder)
        return OW_OK;
    OW_SCOPED(ow_adapter_close) ow_adapter adapter = {0};
    const ow_status status =
        ow_adapter_open_files(folder, &adapter, &(ow_config){.report = &(ow_callbacks){0}, .error = error});
    if (status != OW_OK)
        return status == OW_REFUSED ? OW_OK : status;
    for (size_t i = 0; !*needs && i < adapter.start.tensor_count; i++) {
        const ow_stored_tensor *tensor = &adapter.start.tensors[i];
        if (ow_is_beside_text(tensor->name) && !strstr(tensor->name, "audio"))
            OW_TRY(ow_is_trained_factor(tensor, needs, error));
    }
    return OW_OK;
}

// A layer's number stands for any, so that a tower takes a few alternatives and not hundreds.
static void add_as_pattern(ow_text *pattern, const char *name) {
    for (const char *at = name; *at; at++) {
        const size_t digits = at > name && at[-1] == '.' ? strspn(at, "0123456789") : 0;
        const bool is_number = digits > 0 && at[digits] == '.';
        if (is_number)
            ow_text_add(pattern, "\\d+");
        else
            ow_text_addf(pattern, *at == '.' ? "\\%c" : "%c", *at);
        at += is_number ? digits - 1 : 0;
    }
}

bool ow_target_by_pattern(const ow_model *model, const ow_adaptation *adaptations, json_t *config) {
    const json_t *names = json_object_get(config, "target_modules");
    OW_SCOPED(ow_text_free) ow_text pattern = {0}, layer = {0};
    ow_text_add(&pattern, "(?=");
    add_as_pattern(&pattern, model->module_prefix);
    ow_text_add(&pattern, "|lm_head$)(.*\\.)?(");
    for (size_t i = 0; i < json_array_size(names); i++)
        ow_text_addf(&pattern, "%s%s", i ? "|" : "", json_string_value(json_array_get(names, i)));
    ow_text_add(&pattern, ")");
    for (size_t n = 0; n < model->graph.node_count && !pattern.failed && !layer.failed; n++) {
        if (adaptations[n].rank == 0 || !ow_is_tower_layer(&model->graph, &model->graph.nodes[n]))
            continue;
        ow_text_truncate(&layer, 0);
        ow_text_add(&layer, "|(");
        add_as_pattern(&layer, model->graph.nodes[n].module);
        ow_text_add(&layer, ")");
        if (!layer.failed && !strstr(pattern.data, layer.data))
            ow_text_add(&pattern, layer.data);
    }
    return !pattern.failed && !layer.failed &&
           json_object_set_new(config, "target_modules", json_string(pattern.data)) == 0;
}
