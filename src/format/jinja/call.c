// Calls: working out the arguments, and handing them to a macro, a recursive loop or a built-in.
#include "format/jinja/render.h"

static void add_keyword(jinja_run *run, jinja_builder *keywords, jinja_value name, jinja_value value) {
    size_t before = keywords->count;
    ow_jinja_put(run, keywords, ow_jinja_need_string(run, name), value);
    if (keywords->count == before)
        ow_jinja_refuse(run, "the argument '%.*s' is given twice", JINJA_QUOTE(name));
}

// `positional` brings room for the usual few.
static jinja_arguments evaluate_arguments(jinja_frame *frame, const jinja_node *item, jinja_builder *positional) {
    jinja_run *run = &frame->renderer->run;
    jinja_builder keywords = {0};
    for (; item; item = item->next) {
        if (item->kind == NODE_KEYWORD) {
            add_keyword(run, &keywords, item->value, ow_jinja_evaluate(frame, item->subject));
        } else if (item->kind == NODE_SPREAD) {
            jinja_value values = ow_jinja_iterate(run, ow_jinja_evaluate(frame, item->subject));
            for (size_t i = 0; i < values.length; i++)
                ow_jinja_push(run, positional, ow_jinja_at(run, values, i));
        } else if (item->kind == NODE_SPREAD_KEYWORDS) {
            jinja_value dict = ow_jinja_evaluate(frame, item->subject);
            const jinja_value *entries = ow_jinja_entries(run, dict);
            for (size_t i = 0; i < dict.length; i++)
                add_keyword(run, &keywords, entries[2 * i], entries[2 * i + 1]);
        } else {
            ow_jinja_push(run, positional, ow_jinja_evaluate(frame, item));
        }
    }
    return (jinja_arguments){jinja_built(JINJA_TUPLE, positional), jinja_built(JINJA_DICT, &keywords)};
}

static bool is_special(const jinja_node *macro, const jinja_node *parameter, int name) {
    return parameter->name == name && (macro->specials & 1U << name);
}

// Removes a keyword from those that are left, and returns its value; absent if it is not there.
static jinja_value take_keyword(jinja_run *run, jinja_builder *left, jinja_value name) {
    jinja_spend(run, left->count);
    for (size_t i = 0; i < left->count; i += 2) {
        if (jinja_same_text(left->items[i], name)) {
            jinja_value value = left->items[i + 1];
            left->count -= 2;
            memmove(left->items + i, left->items + i + 2, (left->count - i) * sizeof *left->items);
            return value;
        }
    }
    return jinja_absent();
}

// Parameters that are not given become undefined, and those with a default are listed in `defaulted`, by slot.
static void bind_parameters(jinja_frame *frame, const jinja_node *macro, const jinja_arguments *arguments,
                            jinja_builder *defaulted) {
    jinja_run *run = &frame->renderer->run;
    jinja_value positional = arguments->positional;
    jinja_builder keywords = {0};
    for (size_t i = 0; i < 2 * (size_t)arguments->keywords.length; i++)
        ow_jinja_push(run, &keywords, arguments->keywords.items[i]);
    for (const jinja_node *parameter = macro->body->items; parameter; parameter = parameter->next) {
        jinja_value value;
        if (is_special(macro, parameter, NAME_VARARGS)) {
            jinja_builder rest = ow_jinja_collect(run, positional);
            value = jinja_built(JINJA_TUPLE, &rest);
            positional.length = 0;
        } else if (is_special(macro, parameter, NAME_KWARGS)) {
            value = jinja_built(JINJA_DICT, &keywords);
            keywords.count = 0;
        } else if (positional.length > 0 && !is_special(macro, parameter, NAME_CALLER)) {
            value = *positional.items++;
            positional.length--;
        } else {
            value = take_keyword(run, &keywords, parameter->value);
        }
        if (value.kind == JINJA_ABSENT && parameter->subject)
            ow_jinja_push(run, defaulted, jinja_int(parameter->slot));
        frame->slots[parameter->slot] = jinja_or(value, jinja_undefined(parameter->value));
    }
    if (positional.length > 0)
        ow_jinja_refuse(run, "the macro '%.*s' is given too many arguments", JINJA_QUOTE(macro->value));
    if (keywords.count > 0)
        ow_jinja_refuse(run, "the macro '%.*s' takes no argument '%.*s'", JINJA_QUOTE(macro->value),
                        JINJA_QUOTE(keywords.items[0]));
}

static void run_macro(const jinja_macro *macro, const jinja_arguments *arguments) {
    const jinja_node *scope = macro->node->body;
    jinja_frame *frame = ow_jinja_new_frame(macro->frame->renderer, macro->frame, scope);
    jinja_builder defaulted = {0};
    bind_parameters(frame, macro->node, arguments, &defaulted);
    ow_jinja_enter_scope(frame, scope);
    size_t next = 0;
    for (const jinja_node *parameter = scope->items; parameter && next < defaulted.count; parameter = parameter->next) {
        if (parameter->subject && parameter->slot == defaulted.items[next].integer) {
            frame->slots[parameter->slot] = ow_jinja_evaluate(frame, parameter->subject);
            next++;
        }
    }
    ow_jinja_execute(frame, scope->body);
}

// Writes what a macro or a recursive loop writes.
static void run_callee(jinja_run *run, jinja_value callee, const jinja_arguments *arguments) {
    jinja_enter(run);
    if (callee.kind == JINJA_MACRO)
        run_macro(callee.macro, arguments);
    else if (callee.kind != JINJA_LOOP)
        ow_jinja_wrong_type(run, callee, "something to call");
    else if (!callee.loop->node->recursive || arguments->positional.length != 1 || arguments->keywords.length != 0)
        ow_jinja_refuse(run, "loop() takes one argument, and needs a loop that is marked 'recursive'");
    else
        ow_jinja_run_loop(callee.loop->outer, callee.loop->node, arguments->positional.items[0],
                          callee.loop->depth + 1);
    jinja_leave(run);
}

// The built-in that the node calls, with its `self` in *subject; or NULL, with what else is called in *subject.
static const jinja_builtin *evaluate_callee(jinja_frame *frame, const jinja_node *node, jinja_value *subject) {
    jinja_run *run = &frame->renderer->run;
    const jinja_node *callee = node->subject;
    if (node->kind != NODE_CALL) {
        if (!node->builtin)
            ow_jinja_refuse_unknown(run, node->kind == NODE_FILTER ? "filter" : "test", node->value);
        *subject = ow_jinja_evaluate(frame, callee);
        return node->builtin;
    }
    if (callee->kind == NODE_ATTRIBUTE && callee->builtin && callee->builtin->function) {
        *subject = ow_jinja_evaluate(frame, callee->subject);
        if (callee->builtin->owners & 1U << subject->kind)
            return callee->builtin;
        *subject = ow_jinja_attribute(run, *subject, callee->value, NULL);
    } else {
        *subject = ow_jinja_evaluate(frame, callee);
    }
    if (subject->kind != JINJA_FUNCTION)
        return NULL;
    const jinja_function *function = subject->function;
    *subject = function->self;
    return function->builtin;
}

jinja_value ow_jinja_call(jinja_frame *frame, const jinja_node *node, bool emit) {
    jinja_renderer *renderer = frame->renderer;
    jinja_value subject, room[JINJA_MAX_PARAMETERS];
    const jinja_builtin *builtin = evaluate_callee(frame, node, &subject);
    jinja_builder positional = {.items = room, .capacity = OW_COUNT(room)};
    jinja_arguments arguments = evaluate_arguments(frame, node->items, &positional);
    renderer->run.line = node->line;
    if (renderer->flow != FLOW_ON) // a filter block that was left by a break or continue
        return jinja_text("");
    if (builtin)
        return ow_jinja_apply(&renderer->run, builtin, subject, &arguments);
    size_t start = emit ? 0 : ow_jinja_begin_capture(renderer);
    run_callee(&renderer->run, subject, &arguments);
    renderer->run.line = node->line;
    return emit ? jinja_absent() : ow_jinja_end_capture(renderer, start);
}
