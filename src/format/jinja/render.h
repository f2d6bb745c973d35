// Walking the tree: what expressions, statements, loops and macros share.
#pragma once

#include "format/jinja/syntax.h"

typedef enum { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE } jinja_flow;

// The text of a generation block that was written into a string, so that its place in the output is not yet known.
typedef struct jinja_stray {
    size_t span;
    jinja_value text;
    struct jinja_stray *next;
} jinja_stray;

typedef struct {
    jinja_run run;
    const ow_template *template;
    const json_t *variables;
    jinja_value *globals; // by name; absent until first read
    jinja_flow flow;      // a break or continue on its way to its loop
    ow_rendering *rendering;
    int captures;         // how many are open
    size_t capture_start; // of the outermost
    jinja_stray *strays;
} jinja_renderer;

// The variables of a scope. Frames last as long as the rendering, since macros keep them.
typedef struct jinja_frame {
    jinja_renderer *renderer;
    struct jinja_frame *outer;
    jinja_value slots[];
} jinja_frame;

typedef struct jinja_macro {
    const jinja_node *node;
    jinja_frame *frame; // where it was defined
} jinja_macro;

// A filter is applied only as far ahead as is needed, because it may read what the body changes.
typedef struct jinja_loop {
    const jinja_node *node;
    jinja_frame *outer, *filter_frame;
    jinja_value source;
    size_t filtered;    // items of the source that the filter has seen
    jinja_builder kept; // those that passed
    size_t index;
    int depth;
    jinja_value last_changed;
} jinja_loop;

// ---- evaluate.c ----

jinja_value ow_jinja_global(jinja_renderer *renderer, int name);
jinja_value ow_jinja_evaluate(jinja_frame *frame, const jinja_node *node);
// Writes the expression's value, where it can without making a string of it first.
void ow_jinja_emit(jinja_frame *frame, const jinja_node *node);

// ---- call.c ----

// A call, filter or test. With `emit`, a macro writes straight to the output, and the result is absent.
jinja_value ow_jinja_call(jinja_frame *frame, const jinja_node *node, bool emit);

// ---- execute.c ----

jinja_frame *ow_jinja_new_frame(jinja_renderer *renderer, jinja_frame *outer, const jinja_node *scope);
// Gives the scope's variables, other than its parameters, their first values.
void ow_jinja_enter_scope(jinja_frame *frame, const jinja_node *scope);
void ow_jinja_assign(jinja_frame *frame, const jinja_node *target, jinja_value value);
void ow_jinja_execute(jinja_frame *frame, const jinja_node *statements);
void ow_jinja_execute_scope(jinja_frame *outer, const jinja_node *scope);
// What is written between these two becomes a string.
size_t ow_jinja_begin_capture(jinja_renderer *renderer);
jinja_value ow_jinja_end_capture(jinja_renderer *renderer, size_t start);
// Runs the whole template.
void ow_jinja_render(jinja_renderer *renderer);

// ---- loop.c ----

void ow_jinja_run_loop(jinja_frame *outer, const jinja_node *node, jinja_value items, int depth);
size_t ow_jinja_loop_length(jinja_loop *loop);
// loop.name, or absent.
jinja_value ow_jinja_loop_attribute(jinja_loop *loop, jinja_value name);
