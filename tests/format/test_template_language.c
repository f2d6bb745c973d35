// The language of chat templates. Each expected text is what Jinja 3.1, set up by transformers, writes.
#include "support/test.h"

#include "format/template.h"

#include <string.h>

static const char variables_text[] =
    "{\"s\": \" Héllo wörld\\n\", \"x\": 7, \"d\": {\"b\": 1, \"A\": [1.5, null, true], \"items\": \"i\"}, \"m\": "
    "[{\"role\": \"user\", \"content\": \"a\", \"n\": 2}, {\"role\": \"Bot\", \"content\": \"b\", \"n\": 1}, "
    "{\"role\": \"user\", \"n\": 3}]}";

static void check(const char *source, const char *expected) {
    json_t *variables = json_loads(variables_text, 0, NULL);
    ow_template *template;
    ow_rendering rendering = {0};
    assert_ok(ow_template_parse(source, strlen(source), source, &template, &test_error));
    assert_ok(ow_template_render(template, variables, &rendering, &test_error));
    assert_string_equal(rendering.text.data, expected);
    assert_int_equal(rendering.text.length, strlen(expected));
    ow_rendering_free(&rendering);
    ow_template_free(template);
    json_decref(variables);
}

static void test_white_space(void **state) {
    (void)state;
    check("a\n  {% if x %}\nb\n  {% endif %}\nc\n", "a\nb\nc");
    check("a \n {{- x -}} \n b", "a7b");
    check("  {%+ if x +%}\na{% endif %}", "  \na");
    check("a {% if x %} b {% endif %} c", "a  b  c");
    check("  {# note #}\n  {{ x }}\n\n", "  7\n");
    check("a\r\n{% if x %}\r\nb\rc{% endif %}\r\n", "a\nb\nc");
    check("\ufeff{% if x %}\na{% endif %}", "\ufeffa");
    check("{% raw %}\n{{ x }}{% if %}\n  {% endraw %}\nb", "\n{{ x }}{% if %}\nb");
    check("{{ {'a': {'b': '}}'}}.a.b }}{ x }", "}}{ x }");
    check("{{ 'a\r\nb' }}", "a\nb");
    check("", "");
}

static void test_literals(void **state) {
    (void)state;
    check("{{ 'a' \"b\" '\\n\\t\\x41\\u00e9\\101\\q\\'' }}", "ab\n\tAéA\\q'");
    check("{{ '\\é' }}", "\\xe9");
    check("{{ 1_000 }} {{ 0x1F }} {{ 0b11 }} {{ 1e3 }} {{ 1.50 }} {{ [[1, 2]].0.1 }}", "1000 31 3 1000.0 1.5 2");
    check("{{ 0.1 + 0.2 }} {{ 1e16 }} {{ 1e15 }} {{ 0.0001 }} {{ 0.00001 }} {{ -0.0 }} {{ 5e-324 }}",
          "0.30000000000000004 1e+16 1000000000000000.0 0.0001 1e-05 -0.0 5e-324");
    check("{{ 2.0 ** -652 }}", "5.351097043477547e-197");
    check("{{ (), (1,), [none, True,], {1: 2, 1.0: 3} }}", "((), (1,), [None, True], {1: 3})");
    check("{{ [\"it's\", 'a\"b\\'', '\\\\\\x00\\u00a0é'] }}", "[\"it's\", 'a\"b\\'', '\\\\\\x00\\xa0é']");
    check("{{ d }} {{ d.keys() }} {{ range(3) }} {{ namespace(a=1) }}",
          "{'b': 1, 'A': [1.5, None, True], 'items': 'i'} dict_keys(['b', 'A', 'items']) range(0, 3) <Namespace {'a': "
          "1}>");
}

static void test_operators(void **state) {
    (void)state;
    check("{{ 7 // -2 }} {{ -7 % 3 }} {{ 7 / 2 }} {{ 2 ** 3 ** 2 }} {{ -2 ** 2 }} {{ 2 ** -1 }} {{ -7.5 // 2 }}",
          "-4 2 3.5 64 4 0.5 -4.0");
    check("{{ 1 + 2 * 3 - 4 + 1 }} {{ 1 ~ 2 * 3 }} {{ -x | abs }} {{ true + 1 }}", "4 16 7 2");
    check("{{ 1 < x <= 7 }} {{ 1 < x < 3 }} {{ [1, 2] < [1, 3] }} {{ 'é' > 'z' }} {{ (1,) == [1] }}",
          "True False True True False");
    check("{{ 0 or '' or 'a' }} {{ 1 and [] }} {{ not x in [7] }} {{ 'b' not in d }} {{ 'wö' in s }}",
          "a [] False False True");
    check("{{ 'a' if x > 9 else 'b' if x > 5 else 'c' }}[{{ 'a' if false }}]", "b[]");
    check(
        "{{ 'ab' * 2 }} {{ 2 * [0] + m[2].values() | list }} {{ m[0] == m[1] }} {{ m[2] == {'n': 3, 'role': 'user'} }}",
        "abab [0, 0, 'user', 3] False True");
    check("{% set a = s + '1' %}{% set b = a + '2' %}{% set c = a + '3' %}{{ b[-2:] }} {{ c[-2:] }} {{ a[-1] }}",
          "12 13 1");
    check("{% set a = [1] + [2] %}{% set b = a + [3] %}{{ a + [4] }} {{ b }}", "[1, 2, 4] [1, 2, 3]");
    check("{{ '<' + ('<b>' | safe) + '&' }} {{ '<' ~ ('<b>' | safe) }}", "&lt;<b>&amp; <<b>");
    check("{{ '%s %r %5.1f|%-3d|%03d %#x %%' % ('a', 'b', 2.25, 4, -5, 255) }} {{ '%(b)s' % d }}",
          "a 'b'   2.2|4  |-05 0xff % 1");
    check("{{ '{} {k!r} {:*^5} {:,} {:.1%} {{}}'.format(1, 'é', 12345, 0.5, k='z') }} {{ '{0[b]}'.format(d) }}",
          "1 'z' **é** 12,345 50.0% {} 1");
}

static void test_access(void **state) {
    (void)state;
    check("{{ s[2] }} {{ s[-5] }} {{ s[1:4] }} {{ s[-2:0:-2] }} [{{ s[99] }}] {{ s | length }}",
          "é ö Hél drwolH [] 13");
    check("{{ m[-1].n }} {{ m[1:][0]['role'] }} {{ m[::-1][0].n }} {{ range(10)[2::3] }}", "3 Bot 3 range(2, 10, 3)");
    check("{{ d['items'] }} {{ d.items is callable }} {{ d['keys']() | list }} {{ d | attr('b') is defined }}",
          "i True ['b', 'A', 'items'] False");
    check(
        "[{{ u }}{{ d.z }}{{ none.z }}] {{ u is defined }} {{ u | length }} {{ u | list }} {{ u == none }} {{ u ~ 1 }}",
        "[] False 0 [] False 1");
    check("{{ m.append is defined }} {{ s.__class__ is defined }}", "False False");
}

static void test_scopes(void **state) {
    (void)state;
    check("{% for i in [1, 2] %}{{ x }}{% set x = i %}{{ x }}{% endfor %}{{ x }}", "71727");
    check("{% if true %}{% set y = 1 %}{% endif %}{{ y }}{% if false %}{% set x = 1 %}{% endif %}{{ x }}", "17");
    check("{% for i in [1] %}[{{ x }}]{% endfor %}{% set x = 1 %}", "[]");
    check("{% set n = namespace(a=0) %}{% for i in m %}{% set n.a = n.a + i.n %}{% endfor %}{{ n.a }}", "6");
    check("{% set a, (b, c) = 1, 'xy' %}{{ c }}{{ b }}{{ a }}", "yx1");
    check("{% set t | upper %}a{% set x = 1 %}{{ x }}{% endset %}{{ t }}{{ x }}", "A17");
    check("{% filter trim | replace('a', 'b') %} aa {% endfilter %}!", "bb!");
    check("{% with x = 1, y = x %}{{ x }}{{ y }}{% endwith %}{{ x }}{% print x %}", "1777");
    check("{% if false %}{{ x | nonesuch }}{% elif x is odd %}odd{% else %}even{% endif %}", "odd");
}

static void test_loops(void **state) {
    (void)state;
    check("{% for c in 'aé' %}{{ loop.index, loop.revindex0, loop.first, loop.last, loop.length }}{% endfor %}",
          "(1, 1, True, False, 2)(2, 0, False, True, 2)");
    check("{% for i in [1, 2, 3] %}{{ loop.previtem }}<{{ loop.nextitem }}{{ loop.cycle('a', 'b') }} {% endfor %}",
          "<2a 1<3b 2<a ");
    check("{% for i in [1, 1, 2] %}{{ loop.changed(i) }}{% endfor %}", "TrueFalseTrue");
    check("{% for i in range(9) if i is odd %}{{ i }}{{ '.' if loop.last }}{% endfor %}", "1357.");
    check("{% set n = namespace(on=1) %}{% for i in [1, 2] if n.on %}{{ i }}{% set n.on = 0 %}{% endfor %}", "1");
    check(
        "{% for i in range(9) %}{% if i == 1 %}{% continue %}{% elif i > 2 %}{% break %}{% endif %}{{ i }}{% endfor %}",
        "02");
    check("{% for i in [1] %}{% filter upper %}a{% break %}{% endfilter %}b{% endfor %}c", "c");
    check("{% for i in u %}a{% else %}b{% endfor %}{% for k, v in d.items() %}{{ k }}{% endfor %}", "bbAitems");
    check("{% for i in [1, [2, [3]]] recursive %}{{ loop(i) if i is iterable else i ~ '@' ~ loop.depth }} {% endfor %}",
          "1@1 2@2 3@3   ");
    check("{% set j = joiner('|') %}{% set c = cycler(1, 2) %}{% for i in m %}{{ j() }}{{ c.next() }}{% endfor %}",
          "1|2|1");
}

static void test_macros(void **state) {
    (void)state;
    check("{% macro f(a, b=a + 1, c=none) %}{{ a, b, c }}{% endmacro %}{{ f(1) }}{{ f(1, c=2) }}{{ f(*[1, 5], **{'c': "
          "0}) }}",
          "(1, 2, None)(1, 2, 2)(1, 5, 0)");
    check("{% macro f(a) %}{{ a is defined }}{{ varargs }}{{ kwargs }}{% endmacro %}{{ f() }} {{ f(1, 2, k=3) }}",
          "False(){} True(2,){'k': 3}");
    check("{% macro f(n) %}{{ n * f(n - 1) | int if n else 1 }}{% endmacro %}{{ f(10) }}", "3628800");
    check("{% macro f() %}{{ y }}{{ i }}{% endmacro %}{% set y = 1 %}{% for i in [2] %}{{ f() }}{% endfor %}", "1");
    check("{% macro f() %}<{{ caller(1) }}>{% endmacro %}{% for i in [2] %}{% call(a) f() %}{{ a + i }}{% endcall %}{% "
          "endfor %}",
          "<3>");
    check("{% macro f() %}{{ g() }}{% endmacro %}{% macro g() %} g {% endmacro %}{{ '[' + f() | trim + ']' }}", "[g]");
}

static void test_methods(void **state) {
    (void)state;
    check("{{ s.strip() }}|{{ s.lstrip(' Hé') }}|{{ '\u3000a\037'.strip() }}|{{ 'éaè'.rstrip('é') }}",
          "Héllo wörld|llo wörld\n|a|éaè");
    check(
        "{{ s.split(), 'a,,b'.split(','), 'a,b,c'.rsplit(',', 1), ' a b c'.split(none, 1), 'a\\r\\nb'.splitlines() }}",
        "(['Héllo', 'wörld'], ['a', '', 'b'], ['a,b', 'c'], ['a', 'b c'], ['a', 'b'])");
    check(
        "{{ s.find('l'), s.rfind('l'), s.find('l', 5), s.index('w'), s.count('l'), [1, 2].index(2), [1, 1].count(1) }}",
        "(3, 10, 10, 7, 3, 1, 2)");
    check("{{ s.startswith((' H', 'x')), s.endswith('é', 0, 3), 'ab'.removeprefix('a'), 'a=b=c'.rpartition('=') }}",
          "(True, True, 'b', ('a=b', '=', 'c'))");
    check("{{ 'Straße ΟΔΟΣ'.upper(), 'ΟΔΟΣ'.lower(), \"it's a-b\".title(), 'éA'.capitalize(), 'aB'.swapcase() }}",
          "('STRASSE ΟΔΟΣ', 'οδος', \"It'S A-B\", 'Éa', 'Ab')");
    check("{{ 'ab'.replace('', '-'), 'aaa'.replace('a', 'b', 2), '-'.join('ab'), '-5'.zfill(4), 'é'.center(4, '*') }}",
          "('-a-b-', 'bba', 'a-b', '-005', '*é**')");
    check("{{ '12'.isdigit(), ''.isalpha(), 'é1'.isalnum(), ' '.isspace(), 'A B'.istitle(), 'a1'.islower() }}",
          "(True, False, True, True, True, True)");
    check("{{ d.get('b'), d.get('z'), d.get('z', 2), dict(d, b=2).b, dict([(1, 2)]) }}", "(1, None, 2, 2, {1: 2})");
}

static void test_filters(void **state) {
    (void)state;
    check("{{ u | default('a') }} {{ none | d('a') }} {{ '' | d('a', true) }} {{ none | trim }} {{ \"it's a-b\" | "
          "title }}",
          "a None a None It's A-B");
    check("{{ 'a\\n\\nb' | indent(2) }}|{{ 'a\\n\\nb' | indent('>', true, true) }}", "a\n\n  b|>a\n>\n>b");
    check("{{ 'one two three' | truncate(9, leeway=0) }} {{ s | wordcount }} {{ 'é/ &' | urlencode }} {{ '<\"' | e }}",
          "one... 2 %C3%A9/%20%26 &lt;&#34;");
    check("{{ '12' | int, ' 3.9' | int, 'x' | int(5), 'ff' | int(base=16), '1e2' | float, none | float }}",
          "(12, 3, 5, 255, 100.0, 0.0)");
    check("{{ 2.5 | round, 2.675 | round(2), 2.1 | round(0, 'ceil'), 25 | round(-1), '%s-%s' | format(1, 2) }}",
          "(2.0, 2.67, 3.0, 20, '1-2')");
    check("{{ m | map(attribute='content', default='?') | map('upper') | join(',') }} {{ m | join('', 'n') }}",
          "A,B,? 213");
    check("{{ m | selectattr('role', 'eq', 'user') | sum('n') }} {{ m | rejectattr('content') | list }}",
          "5 [{'role': 'user', 'n': 3}]");
    check("{% set g = [0, 1, 2, 3] | select %}{{ g | first }}{{ g | list }}{{ g | list }}{{ 'true' if g }}",
          "1[2, 3][]true");
    check("{{ ['b', 'A', 'a'] | sort }} {{ m | sort(true, attribute='role,n') | map(attribute='n') | list }}",
          "['A', 'a', 'b'] [3, 2, 1]");
    check("{{ d | dictsort | map('first') | list }} {{ d | items | list | last }} {{ 'aAb' | unique | list }}",
          "['A', 'b', 'items'] ('items', 'i') ['a', 'b']");
    check("{% for g in m | groupby('role') %}{{ g.grouper }}{{ g.list | length }}{% endfor %} {{ 'aB' | max }} {{ m | "
          "min(attribute='n') }}",
          "Bot1user2 B {'role': 'Bot', 'content': 'b', 'n': 1}");
    check("{{ range(5) | batch(2, 9) | list }} {{ range(5) | slice(2) | list }} {{ 'aé' | reverse }} {{ [1, 2] | "
          "reverse | list }}",
          "[[0, 1], [2, 3], [4, 9]] [[0, 1, 2], [3, 4]] éa [2, 1]");
    check("{{ d | tojson }} {{ {1: (), none: {}} | tojson }} {{ '<é\\n\\x01\"' | tojson }} {{ 'é😀' | tojson(true) }}",
          "{\"b\": 1, \"A\": [1.5, null, true], \"items\": \"i\"} {\"1\": [], \"null\": {}} \"<é\\n\\u0001\\\"\" "
          "\"\\u00e9\\ud83d\\ude00\"");
    check("{{ d | tojson(indent=1, sort_keys=true) }} {{ m[2] | tojson(separators=(',', ':')) }}",
          "{\n \"A\": [\n  1.5,\n  null,\n  true\n ],\n \"b\": 1,\n \"items\": \"i\"\n} {\"role\":\"user\",\"n\":3}");
    check("{{ d is mapping, d is sequence, s is iterable, true is number, true is integer, 1 is true, 9 is divisibleby "
          "3 }}",
          "(True, True, True, True, False, False, True)");
    check("{{ none is sameas none, x is in [7], x is not ge 8, 'a' is lower, 'trim' is filter, 1.0 is float }}",
          "(True, True, True, True, True, True)");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_white_space), cmocka_unit_test(test_literals), cmocka_unit_test(test_operators),
        cmocka_unit_test(test_access),      cmocka_unit_test(test_scopes),   cmocka_unit_test(test_loops),
        cmocka_unit_test(test_macros),      cmocka_unit_test(test_methods),  cmocka_unit_test(test_filters),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
