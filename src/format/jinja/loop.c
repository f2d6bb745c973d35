// For loops, and the `loop` variable.
#include "format/jinja/render.h"

// How many items there are, if that is under `wanted`; otherwise at least `wanted`.
static size_t look_ahead(jinja_loop *loop, size_t wanted) {
    const jinja_node *filter = loop->node->argument;
    if (!filter)
        return loop->source.length;
    jinja_run *run = &loop->outer->renderer->run;
    while (loop->kept.count < wanted && loop->filtered < loop->source.length) {
        jinja_value item = ow_jinja_at(run, loop->source, loop->filtered++);
        ow_jinja_assign(loop->filter_frame, filter->target, item);
        if (ow_jinja_truth(ow_jinja_evaluate(loop->filter_frame, filter->body)))
            ow_jinja_push(run, &loop->kept, item);
    }
    return loop->kept.count;
}

static bool has_item(jinja_loop *loop, size_t index) {
    return index < look_ahead(loop, index + 1);
}

static jinja_value item_at(const jinja_loop *loop, size_t index) {
    jinja_value items = loop->node->argument ? jinja_built(JINJA_LIST, &loop->kept) : loop->source;
    return ow_jinja_at(&loop->outer->renderer->run, items, index);
}

size_t ow_jinja_loop_length(jinja_loop *loop) {
    return look_ahead(loop, SIZE_MAX);
}

void ow_jinja_run_loop(jinja_frame *outer, const jinja_node *node, jinja_value items, int depth) {
    jinja_renderer *renderer = outer->renderer;
    const jinja_node *scope = node->body;
    jinja_loop *loop = ow_jinja_alloc(&renderer->run, 1, sizeof *loop);
    *loop =
        (jinja_loop){.node = node, .outer = outer, .source = ow_jinja_iterate(&renderer->run, items), .depth = depth};
    if (node->argument)
        loop->filter_frame = ow_jinja_new_frame(renderer, outer, node->argument);
    jinja_frame *frame = ow_jinja_new_frame(renderer, outer, scope);
    bool finished_once = false; // Jinja runs the else block unless some pass reached the end of the body
    for (size_t index = 0; has_item(loop, index); index++) {
        loop->index = index;
        ow_jinja_enter_scope(frame, scope);
        ow_jinja_assign(frame, scope->target, item_at(loop, index));
        frame->slots[scope->items->slot] = (jinja_value){.kind = JINJA_LOOP, .loop = loop};
        ow_jinja_execute(frame, scope->body);
        jinja_flow flow = renderer->flow;
        renderer->flow = FLOW_ON;
        finished_once |= flow == FLOW_ON;
        if (flow == FLOW_BREAK)
            break;
    }
    if (node->otherwise && !finished_once)
        ow_jinja_execute_scope(outer, node->otherwise);
}

jinja_value ow_jinja_loop_attribute(jinja_loop *loop, jinja_value name) {
    size_t index = loop->index;
    if (jinja_spells(name, "index0"))
        return jinja_int((int64_t)index);
    if (jinja_spells(name, "index"))
        return jinja_int((int64_t)index + 1);
    if (jinja_spells(name, "first"))
        return jinja_bool(index == 0);
    if (jinja_spells(name, "last"))
        return jinja_bool(!has_item(loop, index + 1));
    if (jinja_spells(name, "length"))
        return jinja_int((int64_t)ow_jinja_loop_length(loop));
    if (jinja_spells(name, "revindex"))
        return jinja_int((int64_t)(ow_jinja_loop_length(loop) - index));
    if (jinja_spells(name, "revindex0"))
        return jinja_int((int64_t)(ow_jinja_loop_length(loop) - index - 1));
    if (jinja_spells(name, "previtem") && index > 0)
        return item_at(loop, index - 1);
    if (jinja_spells(name, "nextitem") && has_item(loop, index + 1))
        return item_at(loop, index + 1);
    if (jinja_spells(name, "depth"))
        return jinja_int(loop->depth);
    if (jinja_spells(name, "depth0"))
        return jinja_int(loop->depth - 1);
    return jinja_absent();
}
