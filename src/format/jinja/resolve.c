// Jinja's scoping, which is decided before anything runs.
//
// A name that a scope assigns anywhere is that scope's own variable throughout. On entry it holds the value of the
// enclosing scope's variable, if an enclosing scope mentions the name. Otherwise it holds the caller's variable, unless
// the scope's first mention is an assignment outside any `if`: then it is undefined, even to a macro called earlier.
#include "format/jinja/syntax.h"

typedef struct scope {
    jinja_run *run;
    jinja_node *node;
    const struct scope *outer;
} scope;

// The innermost mention of the name, or NULL.
static jinja_symbol *find(const scope *from, int name, int *hops) {
    for (*hops = 0; from; from = from->outer, ++*hops) {
        for (jinja_symbol *symbol = from->node->symbols; symbol; symbol = symbol->next) {
            jinja_spend(from->run, 1);
            if (symbol->name == name)
                return symbol;
        }
    }
    return NULL;
}

static jinja_symbol *add(const scope *to, int name, jinja_start start) {
    jinja_symbol *symbol = ow_jinja_alloc(to->run, 1, sizeof *symbol);
    *symbol = (jinja_symbol){.name = name, .slot = -1, .start = start, .next = to->node->symbols};
    to->node->symbols = symbol;
    return symbol;
}

static void declare_variable(const scope *in, int name, jinja_start start) {
    int hops;
    jinja_symbol *symbol = find(in, name, &hops);
    if (!symbol) {
        symbol = add(in, name, start);
    } else if (hops > 0) {
        int outer_slot = symbol->slot;
        if (start != STARTS_AS_PARAMETER)
            start = outer_slot < 0 ? STARTS_AS_GLOBAL : STARTS_AS_OUTER;
        symbol = add(in, name, start);
        symbol->outer_hops = hops;
        symbol->outer_slot = outer_slot;
    }
    if (symbol->slot < 0)
        symbol->slot = in->node->slot_count++;
}

static void declare(const scope *in, const jinja_node *node, bool conditional);

static void declare_targets(const scope *in, const jinja_node *target, jinja_start start) {
    for (; target; target = target->next) {
        if (target->kind == NODE_NAME)
            declare_variable(in, target->name, start);
        else if (target->kind == NODE_TUPLE)
            declare_targets(in, target->items, start);
        else
            declare(in, target->subject, false);
    }
}

// Notes every mention in a list of nodes, in order, but none in the scopes within them.
static void declare(const scope *in, const jinja_node *node, bool conditional) {
    jinja_enter(in->run);
    for (; node; node = node->next) {
        if (node->kind == NODE_SCOPE)
            continue;
        in->run->line = node->line;
        int hops;
        if (node->kind == NODE_NAME && !find(in, node->name, &hops))
            add(in, node->name, STARTS_AS_GLOBAL);
        const jinja_node *children[] = {node->subject, node->argument, node->items, node->body, node->otherwise};
        for (size_t i = 0; i < OW_COUNT(children); i++)
            declare(in, children[i], conditional || node->kind == NODE_IF);
        declare_targets(in, node->target, conditional ? STARTS_AS_GLOBAL : STARTS_UNDEFINED);
    }
    jinja_leave(in->run);
}

static void bind_name(const scope *in, jinja_node *node) {
    const jinja_symbol *symbol = find(in, node->name, &node->hops);
    if (symbol && symbol->slot >= 0)
        node->slot = symbol->slot;
    else
        node->kind = NODE_GLOBAL;
}

static void resolve_scope(jinja_run *run, jinja_node *node, const scope *outer);

// As in Jinja, an unknown filter or test under a condition is an error only once it is reached.
static void bind(const scope *in, jinja_node *node, bool conditional) {
    jinja_enter(in->run);
    for (; node; node = node->next) {
        in->run->line = node->line;
        if (node->kind == NODE_SCOPE) {
            resolve_scope(in->run, node, in);
            continue;
        }
        if (node->kind == NODE_NAME)
            bind_name(in, node);
        if ((node->kind == NODE_FILTER || node->kind == NODE_TEST) && !node->builtin && !conditional)
            ow_jinja_refuse_unknown(in->run, node->kind == NODE_FILTER ? "filter" : "test", node->value);
        jinja_node *children[] = {node->subject, node->argument,  node->items,
                                  node->body,    node->otherwise, node->target};
        for (size_t i = 0; i < OW_COUNT(children); i++)
            bind(in, children[i], conditional || node->kind == NODE_IF || node->kind == NODE_CONDITION);
    }
    jinja_leave(in->run);
}

static void resolve_scope(jinja_run *run, jinja_node *node, const scope *outer) {
    scope inner = {run, node, outer};
    declare_targets(&inner, node->target, STARTS_AS_PARAMETER);
    declare_targets(&inner, node->items, STARTS_AS_PARAMETER);
    declare(&inner, node->items, false);
    declare(&inner, node->body, false);
    bind(&inner, node->target, false);
    bind(&inner, node->items, false);
    bind(&inner, node->body, false);

    // Keep only the symbols that entering the scope must set.
    for (jinja_symbol **link = &node->symbols; *link;) {
        if ((*link)->slot < 0 || (*link)->start == STARTS_AS_PARAMETER)
            *link = (*link)->next;
        else
            link = &(*link)->next;
    }
}

void ow_jinja_resolve(jinja_run *run, jinja_node *root) {
    resolve_scope(run, root, NULL);
}
