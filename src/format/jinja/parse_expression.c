// Expressions, by recursive descent. From loosest to tightest: if, or, and, not, comparisons, + -, ~, * / // %, **,
// filters and tests, signs, and . [] ().
#include "format/jinja/parser.h"

typedef jinja_node *parse_function(jinja_parser *parser);

typedef struct {
    const char *word;
    jinja_operator operation;
} spelling;

static bool accept_operator(jinja_parser *parser, const spelling *choices, jinja_operator *operation) {
    for (; choices->word; choices++) {
        if (ow_jinja_accept(parser, choices->word)) {
            *operation = choices->operation;
            return true;
        }
    }
    return false;
}

// Between brackets: whether another item follows. If none does, the closing bracket has been read.
static bool has_item(jinja_parser *parser, const char *close, bool first) {
    if (!first && !ow_jinja_accept(parser, ",")) {
        ow_jinja_expect(parser, close);
        return false;
    }
    return !ow_jinja_accept(parser, close);
}

static jinja_node *parse_collection(jinja_parser *parser, jinja_node_kind kind, const char *close) {
    jinja_node *node = ow_jinja_new_node(parser, kind, NULL), **end = &node->items;
    while (has_item(parser, close, !node->items)) {
        end = jinja_append(end, ow_jinja_parse_expression(parser));
        if (kind == NODE_DICT) {
            ow_jinja_expect(parser, ":");
            end = jinja_append(end, ow_jinja_parse_expression(parser));
        }
    }
    return node;
}

static jinja_node *parse_literal(jinja_parser *parser) {
    jinja_node *node = ow_jinja_new_literal(parser, parser->token->value);
    parser->token++;
    for (; node->value.kind == JINJA_STRING && parser->token->kind == TOKEN_LITERAL &&
           parser->token->value.kind == JINJA_STRING;
         parser->token++)
        node->value = ow_jinja_concatenate(parser->run, node->value, parser->token->value);
    return node;
}

static jinja_node *parse_word(jinja_parser *parser) {
    if (ow_jinja_accept(parser, "true") || ow_jinja_accept(parser, "True"))
        return ow_jinja_new_literal(parser, jinja_bool(true));
    if (ow_jinja_accept(parser, "false") || ow_jinja_accept(parser, "False"))
        return ow_jinja_new_literal(parser, jinja_bool(false));
    if (ow_jinja_accept(parser, "none") || ow_jinja_accept(parser, "None"))
        return ow_jinja_new_literal(parser, jinja_none());
    jinja_node *node = ow_jinja_new_name(parser, ow_jinja_expect_name(parser));
    if (node->name < SPECIAL_NAME_COUNT)
        parser->specials_read |= 1U << node->name;
    return node;
}

static jinja_node *parse_primary(jinja_parser *parser) {
    if (parser->token->kind == TOKEN_LITERAL)
        return parse_literal(parser);
    if (parser->token->kind == TOKEN_NAME)
        return parse_word(parser);
    if (ow_jinja_accept(parser, "["))
        return parse_collection(parser, NODE_LIST, "]");
    if (ow_jinja_accept(parser, "{"))
        return parse_collection(parser, NODE_DICT, "}");
    if (!ow_jinja_accept(parser, "("))
        ow_jinja_unexpected(parser, "an expression");
    if (ow_jinja_accept(parser, ")"))
        return ow_jinja_new_node(parser, NODE_TUPLE, NULL);
    jinja_node *node = ow_jinja_parse_tuple(parser, true);
    ow_jinja_expect(parser, ")");
    return node;
}

static jinja_node *parse_argument(jinja_parser *parser) {
    jinja_node *node;
    if (ow_jinja_accept(parser, "*")) {
        node = ow_jinja_new_node(parser, NODE_SPREAD, NULL);
    } else if (ow_jinja_accept(parser, "**")) {
        node = ow_jinja_new_node(parser, NODE_SPREAD_KEYWORDS, NULL);
    } else if (parser->token->kind == TOKEN_NAME && ow_jinja_token_is(parser->token + 1, "=")) {
        node = ow_jinja_new_node(parser, NODE_KEYWORD, NULL);
        node->value = parser->token->value;
        parser->token += 2;
    } else {
        return ow_jinja_parse_expression(parser);
    }
    node->subject = ow_jinja_parse_expression(parser);
    return node;
}

// What follows a "(".
static jinja_node *parse_arguments(jinja_parser *parser, jinja_node *call) {
    bool named = false;
    for (jinja_node **end = &call->items; has_item(parser, ")", !call->items);) {
        jinja_node *argument = parse_argument(parser);
        if (argument->kind == NODE_KEYWORD || argument->kind == NODE_SPREAD_KEYWORDS)
            named = true;
        else if (named && argument->kind != NODE_SPREAD)
            ow_jinja_refuse(parser->run, "an argument without a name follows one with a name");
        end = jinja_append(end, argument);
    }
    return call;
}

static jinja_node *parse_bound(jinja_parser *parser) {
    if (ow_jinja_token_is(parser->token, ":") || ow_jinja_token_is(parser->token, "]"))
        return ow_jinja_new_literal(parser, jinja_none());
    return ow_jinja_parse_expression(parser);
}

// What follows a "[".
static jinja_node *parse_subscript(jinja_parser *parser, jinja_node *subject) {
    jinja_node *node = ow_jinja_new_node(parser, NODE_ITEM, subject);
    jinja_node *first =
        ow_jinja_token_is(parser->token, ":") ? parse_bound(parser) : ow_jinja_parse_tuple(parser, true);
    if (ow_jinja_accept(parser, ":")) {
        node->kind = NODE_SLICE;
        jinja_node **end = jinja_append(jinja_append(&node->items, first), parse_bound(parser));
        *end = ow_jinja_accept(parser, ":") ? parse_bound(parser) : ow_jinja_new_literal(parser, jinja_none());
    } else {
        node->argument = first;
    }
    ow_jinja_expect(parser, "]");
    return node;
}

// What follows a ".".
static jinja_node *parse_attribute(jinja_parser *parser, jinja_node *subject) {
    jinja_node *node = ow_jinja_new_node(parser, NODE_ATTRIBUTE, subject);
    if (parser->token->kind == TOKEN_LITERAL && parser->token->value.kind == JINJA_INT) {
        node->kind = NODE_ITEM;
        node->argument = parse_literal(parser);
    } else {
        node->value = ow_jinja_expect_name(parser);
        node->builtin = ow_jinja_find_method(parser->run, node->value);
    }
    return node;
}

static jinja_node *parse_postfix(jinja_parser *parser, jinja_node *node) {
    for (;;) {
        if (ow_jinja_accept(parser, "."))
            node = parse_attribute(parser, node);
        else if (ow_jinja_accept(parser, "["))
            node = parse_subscript(parser, node);
        else if (ow_jinja_accept(parser, "("))
            node = parse_arguments(parser, ow_jinja_new_node(parser, NODE_CALL, node));
        else
            return node;
    }
}

jinja_node *ow_jinja_parse_filter(jinja_parser *parser, jinja_node *subject) {
    jinja_node *node = ow_jinja_new_node(parser, NODE_FILTER, subject);
    node->value = ow_jinja_expect_name(parser);
    node->builtin = ow_jinja_find_filter(parser->run, node->value);
    return ow_jinja_accept(parser, "(") ? parse_arguments(parser, node) : node;
}

// As in "n is divisibleby 3".
static bool starts_bare_argument(const jinja_token *token) {
    if (token->kind == TOKEN_NAME)
        return !ow_jinja_token_is(token, "else") && !ow_jinja_token_is(token, "or") && !ow_jinja_token_is(token, "and");
    return token->kind == TOKEN_LITERAL || ow_jinja_token_is(token, "[") || ow_jinja_token_is(token, "{");
}

// What follows an "is".
static jinja_node *parse_test(jinja_parser *parser, jinja_node *subject) {
    bool negated = ow_jinja_accept(parser, "not");
    jinja_node *node = ow_jinja_new_node(parser, NODE_TEST, subject);
    node->value = ow_jinja_expect_name(parser);
    node->builtin = ow_jinja_find_test(parser->run, node->value);
    if (ow_jinja_accept(parser, "("))
        parse_arguments(parser, node);
    else if (starts_bare_argument(parser->token))
        node->items = parse_postfix(parser, parse_primary(parser));
    return negated ? ow_jinja_new_node(parser, NODE_NOT, node) : node;
}

static const spelling signs[] = {{"+", JINJA_ADD}, {"-", JINJA_SUBTRACT}, {0}};

static jinja_node *parse_signed(jinja_parser *parser) {
    jinja_operator sign;
    if (!accept_operator(parser, signs, &sign))
        return parse_postfix(parser, parse_primary(parser));
    jinja_enter(parser->run);
    jinja_node *node = ow_jinja_new_node(parser, NODE_SIGN, parse_signed(parser));
    node->operation = sign;
    jinja_leave(parser->run);
    return node;
}

static jinja_node *parse_filtered(jinja_parser *parser) {
    jinja_enter(parser->run);
    jinja_node *node = parse_signed(parser);
    for (;;) {
        if (ow_jinja_accept(parser, "|"))
            node = ow_jinja_parse_filter(parser, node);
        else if (ow_jinja_accept(parser, "is"))
            node = parse_test(parser, node);
        else if (ow_jinja_accept(parser, "("))
            node = parse_arguments(parser, ow_jinja_new_node(parser, NODE_CALL, node));
        else
            break;
    }
    jinja_leave(parser->run);
    return node;
}

static jinja_node *new_arithmetic(jinja_parser *parser, jinja_operator operation, jinja_node *left,
                                  parse_function *operand) {
    jinja_node *node = ow_jinja_new_node(parser, NODE_ARITHMETIC, left);
    node->operation = operation;
    node->argument = operand(parser);
    return node;
}

// Reads "word operand" as often as it comes, into one flat node, so that a long chain is not a deep tree.
static jinja_node *parse_chain(jinja_parser *parser, jinja_node *first, const char *word, jinja_node_kind kind,
                               parse_function *operand) {
    if (!ow_jinja_token_is(parser->token, word))
        return first;
    jinja_node *node = ow_jinja_new_node(parser, kind, NULL), **end = jinja_append(&node->items, first);
    while (ow_jinja_accept(parser, word))
        end = jinja_append(end, operand(parser));
    return node;
}

static jinja_node *parse_power(jinja_parser *parser) {
    jinja_node *node = parse_filtered(parser);
    while (ow_jinja_accept(parser, "**"))
        node = new_arithmetic(parser, JINJA_POWER, node, parse_filtered);
    return node;
}

static jinja_node *parse_product(jinja_parser *parser) {
    static const spelling products[] = {
        {"*", JINJA_MULTIPLY}, {"/", JINJA_DIVIDE}, {"//", JINJA_FLOOR_DIVIDE}, {"%", JINJA_MODULO}, {0}};
    jinja_node *node = parse_power(parser);
    for (jinja_operator operation; accept_operator(parser, products, &operation);)
        node = new_arithmetic(parser, operation, node, parse_power);
    return node;
}

static jinja_node *parse_concatenation(jinja_parser *parser) {
    return parse_chain(parser, parse_product(parser), "~", NODE_CONCATENATION, parse_product);
}

static jinja_node *parse_sum(jinja_parser *parser) {
    jinja_node *node = parse_concatenation(parser);
    for (;;) {
        node = parse_chain(parser, node, "+", NODE_SUM, parse_concatenation);
        if (!ow_jinja_accept(parser, "-"))
            return node;
        node = new_arithmetic(parser, JINJA_SUBTRACT, node, parse_concatenation);
    }
}

static bool accept_comparison(jinja_parser *parser, jinja_operator *operation) {
    static const spelling comparisons[] = {
        {"==", JINJA_EQUAL},  {"!=", JINJA_NOT_EQUAL},     {"<", JINJA_LESS}, {"<=", JINJA_LESS_EQUAL},
        {">", JINJA_GREATER}, {">=", JINJA_GREATER_EQUAL}, {"in", JINJA_IN},  {0}};
    if (!ow_jinja_token_is(parser->token, "not") || !ow_jinja_token_is(parser->token + 1, "in"))
        return accept_operator(parser, comparisons, operation);
    parser->token += 2;
    *operation = JINJA_NOT_IN;
    return true;
}

static jinja_node *parse_comparison(jinja_parser *parser) {
    jinja_node *first = parse_sum(parser);
    jinja_operator operation;
    if (!accept_comparison(parser, &operation))
        return first;
    jinja_node *node = ow_jinja_new_node(parser, NODE_COMPARISON, first), **end = &node->items;
    do {
        jinja_node *operand = ow_jinja_new_node(parser, NODE_OPERAND, parse_sum(parser));
        operand->operation = operation;
        end = jinja_append(end, operand);
    } while (accept_comparison(parser, &operation));
    return node;
}

static jinja_node *parse_not(jinja_parser *parser) {
    jinja_enter(parser->run);
    jinja_node *node = ow_jinja_accept(parser, "not") ? ow_jinja_new_node(parser, NODE_NOT, parse_not(parser))
                                                      : parse_comparison(parser);
    jinja_leave(parser->run);
    return node;
}

static jinja_node *parse_and(jinja_parser *parser) {
    return parse_chain(parser, parse_not(parser), "and", NODE_AND, parse_not);
}

static jinja_node *parse_or(jinja_parser *parser) {
    return parse_chain(parser, parse_and(parser), "or", NODE_OR, parse_and);
}

jinja_node *ow_jinja_parse_expression(jinja_parser *parser) {
    jinja_enter(parser->run);
    jinja_node *node = parse_or(parser);
    while (ow_jinja_accept(parser, "if")) {
        jinja_node *condition = ow_jinja_new_node(parser, NODE_CONDITION, parse_or(parser));
        condition->body = node;
        if (ow_jinja_accept(parser, "else"))
            condition->otherwise = ow_jinja_parse_expression(parser);
        else
            condition->otherwise = ow_jinja_new_literal(parser, jinja_undefined(jinja_text("else")));
        node = condition;
    }
    jinja_leave(parser->run);
    return node;
}

jinja_node *ow_jinja_parse_tuple(jinja_parser *parser, bool conditions) {
    parse_function *item = conditions ? ow_jinja_parse_expression : parse_or;
    jinja_node *first = item(parser);
    if (!ow_jinja_token_is(parser->token, ","))
        return first;
    jinja_node *node = ow_jinja_new_node(parser, NODE_TUPLE, NULL), **end = jinja_append(&node->items, first);
    while (ow_jinja_accept(parser, ",") && parser->token->kind != TOKEN_OUTPUT_CLOSE &&
           parser->token->kind != TOKEN_TAG_CLOSE && !ow_jinja_token_is(parser->token, ")"))
        end = jinja_append(end, item(parser));
    return node;
}
