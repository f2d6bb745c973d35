// Finding built-ins by name, and matching arguments to their parameters.
#include "format/jinja/builtin.h"

static const jinja_builtin *find(jinja_run *run, const jinja_builtin *table, jinja_value name) {
    jinja_spend(run, 8);
    for (; table->name && name.length > 0; table++)
        if (table->name[0] == name.text[0] && jinja_spells(name, table->name))
            return table;
    return NULL;
}

const jinja_builtin *ow_jinja_find_filter(jinja_run *run, jinja_value name) {
    static const jinja_builtin *const tables[] = {ow_jinja_text_filters, ow_jinja_sequence_filters,
                                                  ow_jinja_sorting_filters, ow_jinja_number_filters};
    const jinja_builtin *found = NULL;
    for (size_t i = 0; i < OW_COUNT(tables) && !found; i++)
        found = find(run, tables[i], name);
    return found;
}

const jinja_builtin *ow_jinja_find_test(jinja_run *run, jinja_value name) {
    return find(run, ow_jinja_tests, name);
}

const jinja_builtin *ow_jinja_find_method(jinja_run *run, jinja_value name) {
    const jinja_builtin *found = find(run, ow_jinja_object_methods, name);
    return found ? found : find(run, ow_jinja_string_methods, name);
}

const jinja_builtin *ow_jinja_find_global(jinja_run *run, jinja_value name) {
    return find(run, ow_jinja_globals, name);
}

void ow_jinja_refuse_unknown(jinja_run *run, const char *what, jinja_value name) {
    ow_jinja_refuse(run, "unknown %s '%.*s'", what, JINJA_QUOTE(name));
}

jinja_value ow_jinja_new_function(jinja_run *run, const jinja_builtin *builtin, jinja_value self) {
    jinja_function *function = ow_jinja_alloc(run, 1, sizeof *function);
    *function = (jinja_function){builtin, self};
    return (jinja_value){.kind = JINJA_FUNCTION, .function = function};
}

static size_t parameter_named(jinja_run *run, const jinja_builtin *builtin, jinja_value name) {
    for (size_t i = 0; i < JINJA_MAX_PARAMETERS && builtin->parameters[i]; i++)
        if (jinja_spells(name, builtin->parameters[i]))
            return i;
    ow_jinja_refuse(run, "'%s' takes no argument '%.*s'", builtin->name, JINJA_QUOTE(name));
}

static void bind(jinja_run *run, const jinja_builtin *builtin, jinja_call *call) {
    jinja_value positional = call->arguments->positional, keywords = call->arguments->keywords;
    for (size_t i = 0; i < positional.length; i++) {
        if (i == JINJA_MAX_PARAMETERS || !builtin->parameters[i])
            ow_jinja_refuse(run, "'%s' is given too many arguments", builtin->name);
        call->at[i] = positional.items[i];
    }
    for (size_t i = 0; i < keywords.length; i++) {
        size_t parameter = parameter_named(run, builtin, keywords.items[2 * i]);
        if (parameter < positional.length)
            ow_jinja_refuse(run, "'%s' is given '%s' twice", builtin->name, builtin->parameters[parameter]);
        call->at[parameter] = keywords.items[2 * i + 1];
    }
    for (int i = 0; i < builtin->required && i < JINJA_MAX_PARAMETERS; i++)
        if (call->at[i].kind == JINJA_ABSENT)
            ow_jinja_refuse(run, "'%s' needs the argument '%s'", builtin->name, builtin->parameters[i]);
}

jinja_value ow_jinja_apply(jinja_run *run, const jinja_builtin *builtin, jinja_value self,
                           const jinja_arguments *arguments) {
    jinja_call call = {.self = self, .arguments = arguments, .variant = builtin->variant};
    if (builtin->required != JINJA_ANY_ARGUMENTS)
        bind(run, builtin, &call);
    jinja_enter(run);
    jinja_value result = builtin->function(run, &call);
    jinja_leave(run);
    return result;
}
