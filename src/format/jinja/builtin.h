// Filters, tests, methods and global functions: tables of C functions, all called in one way.
#pragma once

#include "format/jinja/value.h"

enum { JINJA_MAX_PARAMETERS = 4 };

typedef struct {
    jinja_value positional; // a tuple that lasts only as long as the call
    jinja_value keywords;   // a dict
} jinja_arguments;

typedef struct {
    jinja_value self;                     // what is filtered or tested, or whose method it is
    jinja_value at[JINJA_MAX_PARAMETERS]; // by parameter; absent if not given
    const jinja_arguments *arguments;
    int variant;
} jinja_call;

// A table of these ends with one that has no name.
typedef struct jinja_builtin {
    const char *name;
    jinja_value (*function)(jinja_run *run, const jinja_call *call);
    int variant;  // tells apart the entries that share a function
    int required; // how many parameters must be given, or JINJA_ANY_ARGUMENTS to read call->arguments instead
    const char *parameters[JINJA_MAX_PARAMETERS];
    unsigned owners; // of a method: a bit for each jinja_kind that has it
} jinja_builtin;

enum { JINJA_ANY_ARGUMENTS = -1 };

// A global function, or a method with its owner.
typedef struct jinja_function {
    const jinja_builtin *builtin;
    jinja_value self;
} jinja_function;

extern const jinja_builtin ow_jinja_text_filters[], ow_jinja_number_filters[], ow_jinja_sequence_filters[];
extern const jinja_builtin ow_jinja_sorting_filters[];
extern const jinja_builtin ow_jinja_tests[], ow_jinja_globals[], ow_jinja_string_methods[], ow_jinja_object_methods[];

// Each gives NULL for a name that it does not know. A method without a function is one that the sandbox forbids.
const jinja_builtin *ow_jinja_find_filter(jinja_run *run, jinja_value name);
const jinja_builtin *ow_jinja_find_test(jinja_run *run, jinja_value name);
const jinja_builtin *ow_jinja_find_method(jinja_run *run, jinja_value name);
const jinja_builtin *ow_jinja_find_global(jinja_run *run, jinja_value name);
// `what` is "filter" or "test".
_Noreturn void ow_jinja_refuse_unknown(jinja_run *run, const char *what, jinja_value name);

jinja_value ow_jinja_new_function(jinja_run *run, const jinja_builtin *builtin, jinja_value self);
jinja_value ow_jinja_apply(jinja_run *run, const jinja_builtin *builtin, jinja_value self,
                           const jinja_arguments *arguments);

// The filter, which has a file of its own.
jinja_value ow_jinja_tojson(jinja_run *run, const jinja_call *call);

// str.index and str.rindex.
jinja_value ow_jinja_string_index(jinja_run *run, const jinja_call *call);
// The part of `self` that a method's second and third arguments, start and end, select.
jinja_value ow_jinja_window(jinja_run *run, const jinja_call *call);

static inline int64_t jinja_integer_or(jinja_run *run, jinja_value argument, int64_t otherwise) {
    return jinja_is_given(argument) ? ow_jinja_need_integer(run, argument) : otherwise;
}

// A filter that is a generator in Jinja works its items out at once. But its result is still a generator: always true,
// without a length, and good for one pass.
static inline jinja_value jinja_generator(jinja_run *run, const jinja_builder *items) {
    return ow_jinja_new_cell(run, JINJA_GENERATOR, jinja_built(JINJA_LIST, items));
}
