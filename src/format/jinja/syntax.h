// A parsed template: a tree whose names have been resolved to slots.
#pragma once

#include "format/jinja/builtin.h"

// Beside each kind, the fields that it uses.
typedef enum {
    NODE_LITERAL,         // value
    NODE_NAME,            // name, hops, slot; as a macro's parameter, subject is its default
    NODE_GLOBAL,          // name: one that the template never assigns where this is read
    NODE_LIST,            // items
    NODE_TUPLE,           // items
    NODE_DICT,            // items: keys and values in turn
    NODE_ATTRIBUTE,       // subject.value; builtin is the method of that name
    NODE_ITEM,            // subject[argument]
    NODE_SLICE,           // subject[items], of which there are three
    NODE_CALL,            // subject(items)
    NODE_FILTER,          // subject | value(items); builtin
    NODE_TEST,            // subject is value(items); builtin
    NODE_KEYWORD,         // among arguments: value=subject
    NODE_SPREAD,          // among arguments: *subject
    NODE_SPREAD_KEYWORDS, // among arguments: **subject
    NODE_NOT,             // subject
    NODE_SIGN,            // operation subject
    NODE_AND,             // items
    NODE_OR,              // items
    NODE_SUM,             // items, joined by +
    NODE_CONCATENATION,   // items, joined by ~
    NODE_ARITHMETIC,      // subject operation argument
    NODE_COMPARISON,      // subject, then items that are operands
    NODE_OPERAND,         // operation subject
    NODE_CONDITION,       // body if subject else otherwise
    NODE_CAPTURE,         // what the scope `body` writes, as a string
    NODE_MACRO,           // value is its name; body is a scope whose items are its parameters; specials
    NODE_SCOPE,           // body, with variables of its own, of which target and items are set on entry; symbols

    NODE_OUTPUT,     // subject
    NODE_IF,         // subject, body, otherwise
    NODE_FOR,        // over subject; the scopes argument (its filter), body and otherwise; recursive
    NODE_SET,        // target = subject
    NODE_WITH,       // the scope `body`, with subject as its target
    NODE_GENERATION, // the scope `body`
    NODE_BREAK,
    NODE_CONTINUE,
} jinja_node_kind;

// Names that mean something to Jinja come first in every template's table of names.
enum { NAME_LOOP, NAME_CALLER, NAME_VARARGS, NAME_KWARGS, SPECIAL_NAME_COUNT };

// What a variable holds when its scope is entered.
typedef enum { STARTS_UNDEFINED, STARTS_AS_GLOBAL, STARTS_AS_OUTER, STARTS_AS_PARAMETER } jinja_start;

typedef struct jinja_symbol {
    int name;
    int slot; // -1 if its scope only reads it
    jinja_start start;
    int outer_hops, outer_slot;
    struct jinja_symbol *next;
} jinja_symbol;

typedef struct jinja_node {
    jinja_node_kind kind;
    int line;
    struct jinja_node *next; // in a list of statements or items
    struct jinja_node *subject, *argument, *items, *body, *otherwise, *target;
    jinja_value value;
    const jinja_builtin *builtin;
    jinja_operator operation;
    int name;       // index in the table of names
    int hops, slot; // how many scopes further out the variable lives, and where in that scope
    jinja_symbol *symbols;
    int slot_count;
    unsigned specials; // a bit for each of caller, varargs and kwargs that follows its own parameters
    bool recursive;
} jinja_node;

struct ow_template {
    ow_arena arena;
    const char *name;
    jinja_node *root;         // a scope
    const jinja_value *names; // of variables
    size_t name_count;
    bool marks_generation;
    bool has_time;
    int64_t time;
};

// Gives every variable its slot.
void ow_jinja_resolve(jinja_run *run, jinja_node *root);
