// Expressions.
#include "format/jinja/render.h"

jinja_value ow_jinja_global(jinja_renderer *renderer, int name) {
    jinja_value *global = &renderer->globals[name];
    if (global->kind != JINJA_ABSENT)
        return *global;
    jinja_run *run = &renderer->run;
    jinja_value word = renderer->template->names[name];
    if (json_is_object(renderer->variables))
        *global = ow_jinja_lookup(run, ow_jinja_from_json(run, renderer->variables), word);
    if (global->kind == JINJA_ABSENT) {
        const jinja_builtin *builtin = ow_jinja_find_global(run, word);
        *global = builtin ? ow_jinja_new_function(run, builtin, jinja_absent()) : jinja_undefined(word);
    }
    return *global;
}

static jinja_value evaluate_collection(jinja_frame *frame, const jinja_node *node, jinja_kind kind) {
    jinja_run *run = &frame->renderer->run;
    jinja_builder built = {0};
    for (const jinja_node *item = node->items; item; item = item->next)
        built.capacity++;
    built.items = ow_jinja_alloc(run, built.capacity, sizeof *built.items);
    for (const jinja_node *item = node->items; item; item = item->next) {
        jinja_value value = ow_jinja_evaluate(frame, item);
        if (kind == JINJA_DICT && item->next) {
            item = item->next;
            ow_jinja_put(run, &built, value, ow_jinja_evaluate(frame, item));
        } else {
            ow_jinja_push(run, &built, value);
        }
    }
    return jinja_built(kind, &built);
}

static jinja_value evaluate_slice(jinja_frame *frame, const jinja_node *node) {
    jinja_value subject = ow_jinja_evaluate(frame, node->subject), bounds[3];
    const jinja_node *bound = node->items;
    for (size_t i = 0; i < OW_COUNT(bounds); i++, bound = bound->next)
        bounds[i] = ow_jinja_evaluate(frame, bound);
    return ow_jinja_slice(&frame->renderer->run, subject, bounds);
}

static jinja_value evaluate_sign(jinja_frame *frame, const jinja_node *node) {
    jinja_run *run = &frame->renderer->run;
    jinja_value value = ow_jinja_evaluate(frame, node->subject);
    if (!jinja_is_number(value))
        ow_jinja_wrong_type(run, value, "a number after a sign");
    return ow_jinja_arithmetic(run, JINJA_MULTIPLY, value, jinja_int(node->operation == JINJA_ADD ? 1 : -1));
}

// The first operand whose truth decides the matter, or else the last.
static jinja_value evaluate_logic(jinja_frame *frame, const jinja_node *node) {
    for (const jinja_node *item = node->items;; item = item->next) {
        jinja_value value = ow_jinja_evaluate(frame, item);
        if (!item->next || ow_jinja_truth(value) == (node->kind == NODE_OR))
            return value;
    }
}

static jinja_value add_all(jinja_frame *frame, jinja_value sum, const jinja_node *items) {
    for (; items; items = items->next)
        sum = ow_jinja_arithmetic(&frame->renderer->run, JINJA_ADD, sum, ow_jinja_evaluate(frame, items));
    return sum;
}

static jinja_value evaluate_concatenation(jinja_frame *frame, const jinja_node *node) {
    jinja_run *run = &frame->renderer->run;
    jinja_value text = jinja_text("");
    for (const jinja_node *item = node->items; item; item = item->next)
        text = ow_jinja_concatenate(run, text, ow_jinja_to_string(run, ow_jinja_evaluate(frame, item)));
    return text;
}

static jinja_value evaluate_comparison(jinja_frame *frame, const jinja_node *node) {
    jinja_value left = ow_jinja_evaluate(frame, node->subject);
    for (const jinja_node *operand = node->items; operand; operand = operand->next) {
        jinja_value right = ow_jinja_evaluate(frame, operand->subject);
        if (!ow_jinja_compare(&frame->renderer->run, operand->operation, left, right))
            return jinja_bool(false);
        left = right;
    }
    return jinja_bool(true);
}

static jinja_value evaluate_binary(jinja_frame *frame, const jinja_node *node) {
    jinja_run *run = &frame->renderer->run;
    jinja_value left = ow_jinja_evaluate(frame, node->subject);
    jinja_value right = ow_jinja_evaluate(frame, node->argument);
    if (node->kind == NODE_ITEM)
        return ow_jinja_item(run, left, right);
    return ow_jinja_arithmetic(run, node->operation, left, right);
}

static jinja_value evaluate_capture(jinja_frame *frame, const jinja_node *node) {
    size_t start = ow_jinja_begin_capture(frame->renderer);
    ow_jinja_execute_scope(frame, node->body);
    return ow_jinja_end_capture(frame->renderer, start);
}

static jinja_value new_macro(jinja_frame *frame, const jinja_node *node) {
    jinja_macro *macro = ow_jinja_alloc(&frame->renderer->run, 1, sizeof *macro);
    *macro = (jinja_macro){node, frame};
    return (jinja_value){.kind = JINJA_MACRO, .macro = macro};
}

static jinja_value evaluate_compound(jinja_frame *frame, const jinja_node *node) {
    switch (node->kind) {
    case NODE_LIST:
        return evaluate_collection(frame, node, JINJA_LIST);
    case NODE_TUPLE:
        return evaluate_collection(frame, node, JINJA_TUPLE);
    case NODE_DICT:
        return evaluate_collection(frame, node, JINJA_DICT);
    case NODE_ATTRIBUTE:
        return ow_jinja_attribute(&frame->renderer->run, ow_jinja_evaluate(frame, node->subject), node->value,
                                  node->builtin);
    case NODE_ITEM:
    case NODE_ARITHMETIC:
        return evaluate_binary(frame, node);
    case NODE_SLICE:
        return evaluate_slice(frame, node);
    case NODE_NOT:
        return jinja_bool(!ow_jinja_truth(ow_jinja_evaluate(frame, node->subject)));
    case NODE_SIGN:
        return evaluate_sign(frame, node);
    case NODE_AND:
    case NODE_OR:
        return evaluate_logic(frame, node);
    case NODE_SUM:
        return add_all(frame, ow_jinja_evaluate(frame, node->items), node->items->next);
    case NODE_CONCATENATION:
        return evaluate_concatenation(frame, node);
    case NODE_COMPARISON:
        return evaluate_comparison(frame, node);
    case NODE_CONDITION:
        return ow_jinja_evaluate(frame, ow_jinja_truth(ow_jinja_evaluate(frame, node->subject)) ? node->body
                                                                                                : node->otherwise);
    case NODE_CAPTURE:
        return evaluate_capture(frame, node);
    case NODE_MACRO:
        return new_macro(frame, node);
    default:
        return ow_jinja_call(frame, node, false);
    }
}

jinja_value ow_jinja_evaluate(jinja_frame *frame, const jinja_node *node) {
    jinja_run *run = &frame->renderer->run;
    run->steps++; // checked by the next thing that can repeat
    if (node->kind == NODE_LITERAL)
        return node->value;
    if (node->kind == NODE_GLOBAL)
        return ow_jinja_global(frame->renderer, node->name);
    if (node->kind == NODE_NAME) {
        for (int hop = 0; hop < node->hops; hop++)
            frame = frame->outer;
        run->steps += node->hops / 4;
        return frame->slots[node->slot];
    }
    run->line = node->line;
    jinja_enter(run);
    jinja_value value = evaluate_compound(frame, node);
    jinja_leave(run);
    return value;
}

static bool is_plain_string(jinja_value value) {
    return value.kind == JINJA_STRING && value.flavor == JINJA_PLAIN;
}

// Writes plain strings as they come. Anything else takes back what was written, and is added in the usual way.
static void emit_sum(jinja_frame *frame, const jinja_node *node) {
    jinja_run *run = &frame->renderer->run;
    size_t start = run->output->length;
    for (const jinja_node *item = node->items; item; item = item->next) {
        jinja_value value = ow_jinja_evaluate(frame, item);
        if (!is_plain_string(value)) {
            if (item != node->items)
                value = ow_jinja_arithmetic(run, JINJA_ADD, ow_jinja_take(run, start), value);
            ow_jinja_print(run, add_all(frame, value, item->next));
            return;
        }
        jinja_write_string(run, value);
    }
}

void ow_jinja_emit(jinja_frame *frame, const jinja_node *node) {
    jinja_run *run = &frame->renderer->run;
    jinja_enter(run);
    if (node->kind == NODE_SUM) {
        emit_sum(frame, node);
    } else if (node->kind == NODE_CONCATENATION) {
        for (const jinja_node *item = node->items; item; item = item->next)
            ow_jinja_emit(frame, item);
    } else {
        ow_jinja_print(run,
                       node->kind == NODE_CALL ? ow_jinja_call(frame, node, true) : ow_jinja_evaluate(frame, node));
    }
    jinja_leave(run);
}
