// The functions that every template can call.
#include "format/jinja/builtin.h"
#include "format/jinja/unicode.h"

#include <time.h>

static jinja_value range(jinja_run *run, const jinja_call *call) {
    bool has_start = call->at[1].kind != JINJA_ABSENT;
    int64_t start = has_start ? ow_jinja_need_integer(run, call->at[0]) : 0;
    int64_t stop = ow_jinja_need_integer(run, call->at[has_start]);
    int64_t step = ow_jinja_need_integer(run, jinja_or(call->at[2], jinja_int(1)));
    if (step == 0)
        ow_jinja_refuse(run, "the step of a range cannot be zero");
    uint64_t count = 0;
    if (step > 0 && start < stop)
        count = ((uint64_t)stop - (uint64_t)start - 1) / (uint64_t)step + 1;
    else if (step < 0 && start > stop)
        count = ((uint64_t)start - (uint64_t)stop - 1) / (0 - (uint64_t)step) + 1;
    if (count > JINJA_MAX_RANGE)
        ow_jinja_refuse(run, "a range may have at most %d items", JINJA_MAX_RANGE);
    jinja_value *bounds = ow_jinja_alloc(run, 3, sizeof *bounds);
    bounds[0] = jinja_int(start);
    bounds[1] = jinja_int(stop);
    bounds[2] = jinja_int(step);
    return jinja_sequence(JINJA_RANGE, bounds, count);
}

// `source` is a dict, or a sequence of pairs.
static void put_all(jinja_run *run, jinja_builder *entries, jinja_value source) {
    if (source.kind == JINJA_UNDEFINED)
        ow_jinja_wrong_type(run, source, "a dict");
    jinja_value pairs =
        source.kind == JINJA_DICT ? ow_jinja_view(run, source, JINJA_ITEMS) : ow_jinja_iterate(run, source);
    for (size_t i = 0; i < pairs.length; i++) {
        jinja_value pair = ow_jinja_iterate(run, ow_jinja_at(run, pairs, i));
        if (pair.length != 2)
            ow_jinja_refuse(run, "a dict is made from pairs, not from rows of %u", pair.length);
        ow_jinja_put(run, entries, ow_jinja_at(run, pair, 0), ow_jinja_at(run, pair, 1));
    }
}

static jinja_value dict_or_namespace(jinja_run *run, const jinja_call *call) {
    jinja_value positional = call->arguments->positional;
    if (positional.length > 1)
        ow_jinja_refuse(run, "a dict or namespace takes at most one argument without a name");
    jinja_builder entries = {0};
    if (positional.length == 1)
        put_all(run, &entries, positional.items[0]);
    put_all(run, &entries, call->arguments->keywords);
    jinja_value dict = jinja_built(JINJA_DICT, &entries);
    return call->variant == JINJA_DICT ? dict : ow_jinja_new_cell(run, JINJA_NAMESPACE, dict);
}

static jinja_value cycler(jinja_run *run, const jinja_call *call) {
    jinja_builder items = ow_jinja_collect(run, call->arguments->positional);
    if (items.count == 0)
        ow_jinja_refuse(run, "a cycler needs something to cycle through");
    return ow_jinja_new_cell(run, JINJA_CYCLER, jinja_built(JINJA_TUPLE, &items));
}

// Nothing the first time, and then the separator.
static jinja_value next_separator(jinja_run *run, const jinja_call *call) {
    (void)run;
    jinja_cell *state = call->self.cell;
    return state->position++ == 0 ? jinja_text("") : state->content;
}

static jinja_value joiner(jinja_run *run, const jinja_call *call) {
    static const jinja_builtin next = {"joiner", next_separator};
    return ow_jinja_new_function(run, &next,
                                 ow_jinja_new_cell(run, JINJA_CYCLER, jinja_or(call->at[0], jinja_text(", "))));
}

static jinja_value raise_exception(jinja_run *run, const jinja_call *call) {
    jinja_value message = ow_jinja_to_string(run, call->at[0]);
    ow_jinja_refuse(run, "it raises \"%.*s\"", (int)message.length, message.text);
}

static jinja_value strftime_now(jinja_run *run, const jinja_call *call) {
    enum { LONGEST_EXPANSION = 32 }; // for each byte of the format
    // Python's clock here has no time zone. The last character makes an empty result differ from a failure.
    jinja_value format = ow_jinja_need_string(run, call->at[0]);
    format = ow_jinja_replace(run, format, jinja_text("%z"), jinja_text(""), -1);
    format = ow_jinja_replace(run, format, jinja_text("%Z"), jinja_text(""), -1);
    char *terminated = memcpy(ow_jinja_alloc(run, (size_t)format.length + 2, 1), format.text, format.length);
    terminated[strlen(terminated)] = '.';
    size_t capacity = ((size_t)format.length + 2) * LONGEST_EXPANSION;
    char *text = ow_jinja_alloc(run, capacity, 1);
    time_t now = (time_t)run->time;
    struct tm local;
    jinja_spend(run, 256);
    size_t length = localtime_r(&now, &local) ? strftime(text, capacity, terminated, &local) : 0;
    if (length == 0)
        ow_jinja_refuse(run, "cannot write the time as '%.*s'", JINJA_QUOTE(format));
    return jinja_string(text, length - 1);
}

const jinja_builtin ow_jinja_globals[] = {
    {"range", range, 0, 1, {"start", "stop", "step"}},
    {"dict", dict_or_namespace, JINJA_DICT, JINJA_ANY_ARGUMENTS},
    {"namespace", dict_or_namespace, JINJA_NAMESPACE, JINJA_ANY_ARGUMENTS},
    {"cycler", cycler, 0, JINJA_ANY_ARGUMENTS},
    {"joiner", joiner, 0, 0, {"sep"}},
    {"raise_exception", raise_exception, 0, 1, {"message"}},
    {"strftime_now", strftime_now, 0, 1, {"format"}},
    {0},
};
