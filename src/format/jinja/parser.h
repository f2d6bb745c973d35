// From source to tree: what the lexer and the two halves of the parser share.
#pragma once

#include "format/jinja/syntax.h"

typedef enum {
    TOKEN_END,
    TOKEN_TEXT,
    TOKEN_OUTPUT_OPEN,
    TOKEN_OUTPUT_CLOSE,
    TOKEN_TAG_OPEN,
    TOKEN_TAG_CLOSE,
    TOKEN_NAME,
    TOKEN_OPERATOR,
    TOKEN_LITERAL,
} jinja_token_kind;

typedef struct {
    jinja_token_kind kind;
    int line;
    jinja_value value; // a literal's value, or else its text
} jinja_token;

// The last is TOKEN_END. The caller frees `items`, also after an error.
typedef struct {
    jinja_token *items;
    size_t count, capacity;
} jinja_tokens;

typedef struct {
    jinja_run *run;
    const jinja_token *token; // the next one
    jinja_builder names;
    unsigned specials_read; // a bit for each special name met since the innermost macro began
    bool in_loop, marks_generation;
} jinja_parser;

// ---- lexer.c ----

void ow_jinja_tokenize(jinja_run *run, jinja_value source, jinja_tokens *tokens);

// ---- literal.c: each reads the literal at *position, and moves past it ----

jinja_value ow_jinja_read_string(jinja_run *run, jinja_value source, size_t *position);
// Absent if there is none, or if it is too large. Only digits in `base` count; base 0 heeds a prefix such as 0x.
jinja_value ow_jinja_read_integer(jinja_value source, size_t *position, int base);
// Absent if there is none. With `strict` it needs digits on both sides of a point, and a point or an exponent.
jinja_value ow_jinja_read_float(jinja_run *run, jinja_value source, size_t *position, bool strict);

// ---- parser.c ----

jinja_node *ow_jinja_new_node(jinja_parser *parser, jinja_node_kind kind, jinja_node *subject);
jinja_node *ow_jinja_new_literal(jinja_parser *parser, jinja_value value);
jinja_node *ow_jinja_new_name(jinja_parser *parser, jinja_value name);
// Whether the token is that name or operator.
bool ow_jinja_token_is(const jinja_token *token, const char *word);
bool ow_jinja_accept(jinja_parser *parser, const char *word);
void ow_jinja_expect(jinja_parser *parser, const char *word);
jinja_value ow_jinja_expect_name(jinja_parser *parser);
_Noreturn void ow_jinja_unexpected(jinja_parser *parser, const char *wanted);

// Appends to a list of nodes, and returns its new end.
static inline jinja_node **jinja_append(jinja_node **end, jinja_node *node) {
    *end = node;
    return &node->next;
}

// ---- parse_expression.c ----

jinja_node *ow_jinja_parse_expression(jinja_parser *parser);
// One expression, or several with commas. Without `conditions`, an `if` ends it.
jinja_node *ow_jinja_parse_tuple(jinja_parser *parser, bool conditions);
// What follows a "|".
jinja_node *ow_jinja_parse_filter(jinja_parser *parser, jinja_node *subject);

// ---- parse_statement.c ----

// All of the tokens, as one scope.
jinja_node *ow_jinja_parse_template(jinja_parser *parser);
