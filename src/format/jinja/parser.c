// Reading tokens and making nodes.
#include "format/jinja/parser.h"

jinja_node *ow_jinja_new_node(jinja_parser *parser, jinja_node_kind kind, jinja_node *subject) {
    parser->run->line = parser->token->line;
    jinja_node *node = ow_jinja_alloc(parser->run, 1, sizeof *node);
    node->kind = kind;
    node->line = parser->token->line;
    node->subject = subject;
    return node;
}

jinja_node *ow_jinja_new_literal(jinja_parser *parser, jinja_value value) {
    jinja_node *node = ow_jinja_new_node(parser, NODE_LITERAL, NULL);
    node->value = value;
    return node;
}

jinja_node *ow_jinja_new_name(jinja_parser *parser, jinja_value name) {
    jinja_node *node = ow_jinja_new_node(parser, NODE_NAME, NULL);
    size_t index = 0;
    while (index < parser->names.count && !jinja_same_text(parser->names.items[index], name))
        index++;
    jinja_spend(parser->run, index);
    if (index == parser->names.count)
        ow_jinja_push(parser->run, &parser->names, name);
    node->name = (int)index;
    node->value = name;
    return node;
}

bool ow_jinja_token_is(const jinja_token *token, const char *word) {
    return (token->kind == TOKEN_NAME || token->kind == TOKEN_OPERATOR) && jinja_spells(token->value, word);
}

bool ow_jinja_accept(jinja_parser *parser, const char *word) {
    if (!ow_jinja_token_is(parser->token, word))
        return false;
    parser->token++;
    return true;
}

void ow_jinja_unexpected(jinja_parser *parser, const char *wanted) {
    jinja_run *run = parser->run;
    run->line = parser->token->line;
    if (parser->token->kind == TOKEN_END)
        ow_jinja_refuse(run, "expected %s, but the text ends", wanted);
    jinja_value found = ow_jinja_to_string(run, parser->token->value);
    ow_jinja_refuse(run, "expected %s, not '%.*s'", wanted, JINJA_QUOTE(found));
}

void ow_jinja_expect(jinja_parser *parser, const char *word) {
    if (ow_jinja_accept(parser, word))
        return;
    const char *quoted = ow_arena_format(&parser->run->arena, "'%s'", word);
    ow_jinja_unexpected(parser, quoted ? quoted : word);
}

jinja_value ow_jinja_expect_name(jinja_parser *parser) {
    if (parser->token->kind != TOKEN_NAME)
        ow_jinja_unexpected(parser, "a name");
    return parser->token++->value;
}
