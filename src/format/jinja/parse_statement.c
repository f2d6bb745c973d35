// Tags. Several are spelled with others: a macro is the assignment of a macro value, a filter block the output of a
// filtered capture, and a call block the output of a call with one more argument.
#include "format/jinja/parser.h"

static jinja_node *parse_statements(jinja_parser *parser);

static void expect_close(jinja_parser *parser, jinja_token_kind close) {
    if (parser->token->kind != close)
        ow_jinja_unexpected(parser, close == TOKEN_TAG_CLOSE ? "'%}'" : "'}}'");
    parser->token++;
}

// From the end of a tag up to the word of the tag that closes or continues it.
static jinja_node *parse_body(jinja_parser *parser) {
    ow_jinja_accept(parser, ":");
    expect_close(parser, TOKEN_TAG_CLOSE);
    return parse_statements(parser);
}

static jinja_node *parse_scope(jinja_parser *parser) {
    jinja_node *scope = ow_jinja_new_node(parser, NODE_SCOPE, NULL);
    scope->body = parse_body(parser);
    return scope;
}

// A scope from which `break` can or cannot be used.
static jinja_node *parse_loop_scope(jinja_parser *parser, bool in_loop) {
    bool outer = parser->in_loop;
    parser->in_loop = in_loop;
    jinja_node *scope = parse_scope(parser);
    parser->in_loop = outer;
    return scope;
}

static jinja_node *parse_variable(jinja_parser *parser) {
    static const char *const constants[] = {"true", "True", "false", "False", "none", "None"};
    for (size_t i = 0; i < OW_COUNT(constants); i++)
        if (ow_jinja_token_is(parser->token, constants[i]))
            ow_jinja_unexpected(parser, "a name to assign to");
    return ow_jinja_new_name(parser, ow_jinja_expect_name(parser));
}

static jinja_node *parse_targets(jinja_parser *parser, bool attributes);

static jinja_node *parse_target(jinja_parser *parser, bool attributes) {
    if (ow_jinja_accept(parser, "(")) {
        jinja_enter(parser->run);
        jinja_node *inner = parse_targets(parser, false);
        jinja_leave(parser->run);
        ow_jinja_expect(parser, ")");
        return inner;
    }
    jinja_node *node = parse_variable(parser);
    if (attributes && ow_jinja_accept(parser, ".")) {
        node = ow_jinja_new_node(parser, NODE_ATTRIBUTE, node);
        node->value = ow_jinja_expect_name(parser);
    }
    return node;
}

static jinja_node *parse_targets(jinja_parser *parser, bool attributes) {
    jinja_node *first = parse_target(parser, attributes);
    if (!ow_jinja_token_is(parser->token, ","))
        return first;
    jinja_node *node = ow_jinja_new_node(parser, NODE_TUPLE, NULL), **end = jinja_append(&node->items, first);
    while (ow_jinja_accept(parser, ",") && !ow_jinja_token_is(parser->token, ")"))
        end = jinja_append(end, parse_target(parser, attributes));
    return node;
}

static jinja_node *parse_if(jinja_parser *parser) {
    jinja_node *first = NULL, **next = &first;
    do {
        jinja_node *node = ow_jinja_new_node(parser, NODE_IF, ow_jinja_parse_tuple(parser, false));
        node->body = parse_body(parser);
        *next = node;
        next = &node->otherwise;
    } while (ow_jinja_accept(parser, "elif"));
    if (ow_jinja_accept(parser, "else"))
        *next = parse_body(parser);
    return first;
}

static jinja_node *parse_for(jinja_parser *parser) {
    jinja_node *target = parse_targets(parser, false);
    ow_jinja_expect(parser, "in");
    jinja_node *node = ow_jinja_new_node(parser, NODE_FOR, ow_jinja_parse_tuple(parser, false));
    if (ow_jinja_accept(parser, "if")) {
        // Targets take a scope's first slots, so two scopes can share one.
        node->argument = ow_jinja_new_node(parser, NODE_SCOPE, NULL);
        node->argument->target = target;
        node->argument->body = ow_jinja_parse_expression(parser);
    }
    node->recursive = ow_jinja_accept(parser, "recursive");
    node->body = parse_loop_scope(parser, true);
    node->body->target = target;
    node->body->items = ow_jinja_new_name(parser, jinja_text("loop"));
    if (ow_jinja_accept(parser, "else"))
        node->otherwise = parse_loop_scope(parser, parser->in_loop && !node->recursive);
    return node;
}

// Any filters, then the body whose text they are applied to.
static jinja_node *parse_capture(jinja_parser *parser, bool starts_with_filter) {
    jinja_node *capture = ow_jinja_new_node(parser, NODE_CAPTURE, NULL), *node = capture;
    for (; starts_with_filter || ow_jinja_accept(parser, "|"); starts_with_filter = false)
        node = ow_jinja_parse_filter(parser, node);
    capture->body = parse_scope(parser);
    return node;
}

static jinja_node *parse_set(jinja_parser *parser) {
    jinja_node *node = ow_jinja_new_node(parser, NODE_SET, NULL);
    node->target = parse_targets(parser, true);
    if (ow_jinja_accept(parser, "=")) {
        node->subject = ow_jinja_parse_tuple(parser, true);
    } else {
        node->subject = parse_capture(parser, false);
        ow_jinja_expect(parser, "endset");
    }
    return node;
}

static jinja_node *parse_filter_block(jinja_parser *parser) {
    return ow_jinja_new_node(parser, NODE_OUTPUT, parse_capture(parser, true));
}

// What follows a "(".
static jinja_node *parse_parameters(jinja_parser *parser) {
    jinja_node *first = NULL, **end = &first;
    for (bool has_defaults = false; !ow_jinja_accept(parser, ")");) {
        if (end != &first)
            ow_jinja_expect(parser, ",");
        jinja_node *parameter = parse_variable(parser);
        if (has_defaults || ow_jinja_token_is(parser->token, "=")) {
            ow_jinja_expect(parser, "=");
            parameter->subject = ow_jinja_parse_expression(parser);
            has_defaults = true;
        }
        end = jinja_append(end, parameter);
    }
    return first;
}

// A macro takes caller, varargs and kwargs if its body reads them.
static jinja_node *parse_macro_body(jinja_parser *parser, jinja_value name, jinja_node *parameters) {
    jinja_node *macro = ow_jinja_new_node(parser, NODE_MACRO, NULL);
    macro->value = name;
    unsigned outer = parser->specials_read;
    parser->specials_read = 0;
    jinja_node *scope = parse_loop_scope(parser, false);
    macro->body = scope;
    macro->specials = parser->specials_read & ~(1U << NAME_LOOP);
    parser->specials_read |= outer;

    jinja_node **end = &scope->items;
    for (jinja_node *parameter = parameters; parameter; parameter = parameter->next) {
        end = jinja_append(end, parameter);
        if (parameter->name < SPECIAL_NAME_COUNT)
            macro->specials &= ~(1U << parameter->name);
    }
    for (int special = NAME_CALLER; special < SPECIAL_NAME_COUNT; special++)
        if (macro->specials & 1U << special)
            end = jinja_append(end, ow_jinja_new_name(parser, parser->names.items[special]));
    return macro;
}

static jinja_node *parse_macro(jinja_parser *parser) {
    jinja_node *node = ow_jinja_new_node(parser, NODE_SET, NULL);
    node->target = parse_variable(parser);
    ow_jinja_expect(parser, "(");
    node->subject = parse_macro_body(parser, node->target->value, parse_parameters(parser));
    return node;
}

static jinja_node *parse_call_block(jinja_parser *parser) {
    jinja_node *parameters = ow_jinja_accept(parser, "(") ? parse_parameters(parser) : NULL;
    jinja_node *call = ow_jinja_parse_expression(parser);
    if (call->kind != NODE_CALL)
        ow_jinja_unexpected(parser, "a call");
    jinja_node *caller = ow_jinja_new_node(parser, NODE_KEYWORD, NULL), **end = &call->items;
    caller->value = jinja_text("caller");
    caller->subject = parse_macro_body(parser, caller->value, parameters);
    while (*end)
        end = &(*end)->next;
    *end = caller;
    return ow_jinja_new_node(parser, NODE_OUTPUT, call);
}

static jinja_node *parse_with(jinja_parser *parser) {
    jinja_node *targets = ow_jinja_new_node(parser, NODE_TUPLE, NULL), **last_target = &targets->items;
    jinja_node *values = ow_jinja_new_node(parser, NODE_TUPLE, NULL), **last_value = &values->items;
    while (parser->token->kind != TOKEN_TAG_CLOSE) {
        if (last_target != &targets->items)
            ow_jinja_expect(parser, ",");
        last_target = jinja_append(last_target, parse_targets(parser, false));
        ow_jinja_expect(parser, "=");
        last_value = jinja_append(last_value, ow_jinja_parse_expression(parser));
    }
    jinja_node *node = ow_jinja_new_node(parser, NODE_WITH, values);
    node->body = parse_scope(parser);
    node->body->target = targets;
    return node;
}

static jinja_node *parse_generation(jinja_parser *parser) {
    jinja_node *node = ow_jinja_new_node(parser, NODE_GENERATION, NULL);
    node->body = parse_loop_scope(parser, false);
    parser->marks_generation = true;
    return node;
}

static jinja_node *parse_print(jinja_parser *parser) {
    return ow_jinja_new_node(parser, NODE_OUTPUT, ow_jinja_parse_expression(parser));
}

static jinja_node *parse_jump(jinja_parser *parser) {
    const jinja_token *word = parser->token - 1;
    jinja_node *node = ow_jinja_new_node(parser, ow_jinja_token_is(word, "break") ? NODE_BREAK : NODE_CONTINUE, NULL);
    if (!parser->in_loop)
        ow_jinja_refuse(parser->run, "'%.*s' is not inside a loop", JINJA_QUOTE(word->value));
    return node;
}

static const struct {
    const char *word, *closer;
    jinja_node *(*parse)(jinja_parser *parser);
} tags[] = {
    {"if", "endif", parse_if},
    {"for", "endfor", parse_for},
    {"set", NULL, parse_set},
    {"macro", "endmacro", parse_macro},
    {"call", "endcall", parse_call_block},
    {"filter", "endfilter", parse_filter_block},
    {"with", "endwith", parse_with},
    {"generation", "endgeneration", parse_generation},
    {"print", NULL, parse_print},
    {"break", NULL, parse_jump},
    {"continue", NULL, parse_jump},
};

// What follows a "{%".
static jinja_node *parse_tag(jinja_parser *parser) {
    parser->run->line = parser->token->line;
    jinja_value word = ow_jinja_expect_name(parser);
    for (size_t i = 0; i < OW_COUNT(tags); i++) {
        if (!jinja_spells(word, tags[i].word))
            continue;
        jinja_node *node = tags[i].parse(parser);
        if (tags[i].closer)
            ow_jinja_expect(parser, tags[i].closer);
        expect_close(parser, TOKEN_TAG_CLOSE);
        return node;
    }
    ow_jinja_refuse_unknown(parser->run, "tag", word);
}

static bool ends_body(const jinja_token *word) {
    if (word->kind == TOKEN_NAME && word->value.length > 3 && memcmp(word->value.text, "end", 3) == 0)
        return true;
    return ow_jinja_token_is(word, "else") || ow_jinja_token_is(word, "elif");
}

// Stops at the end, or at the word of a tag that ends a body.
static jinja_node *parse_statements(jinja_parser *parser) {
    jinja_enter(parser->run);
    jinja_node *first = NULL, **end = &first;
    while (parser->token->kind != TOKEN_END) {
        const jinja_token *token = parser->token++;
        if (token->kind == TOKEN_TEXT) {
            end = jinja_append(end, ow_jinja_new_node(parser, NODE_OUTPUT, ow_jinja_new_literal(parser, token->value)));
        } else if (token->kind == TOKEN_OUTPUT_OPEN) {
            end = jinja_append(end, ow_jinja_new_node(parser, NODE_OUTPUT, ow_jinja_parse_tuple(parser, true)));
            expect_close(parser, TOKEN_OUTPUT_CLOSE);
        } else if (ends_body(parser->token)) {
            break;
        } else {
            end = jinja_append(end, parse_tag(parser));
        }
    }
    jinja_leave(parser->run);
    return first;
}

jinja_node *ow_jinja_parse_template(jinja_parser *parser) {
    static const char *const specials[SPECIAL_NAME_COUNT] = {
        [NAME_LOOP] = "loop", [NAME_CALLER] = "caller", [NAME_VARARGS] = "varargs", [NAME_KWARGS] = "kwargs"};
    for (size_t i = 0; i < OW_COUNT(specials); i++)
        ow_jinja_push(parser->run, &parser->names, jinja_text(specials[i]));
    jinja_node *root = ow_jinja_new_node(parser, NODE_SCOPE, NULL);
    root->body = parse_statements(parser);
    if (parser->token->kind != TOKEN_END) {
        parser->run->line = parser->token->line;
        ow_jinja_refuse(parser->run, "'%.*s' belongs to no open tag", JINJA_QUOTE(parser->token->value));
    }
    return root;
}
