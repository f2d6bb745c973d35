#include "format/tokenizer/oniguruma.h"

#include "base/memory.h"
#include "format/tokenizer/pattern.h"
#include "format/utf8.h"

#include <ctype.h>
#include <string.h>
#include <utf8proc.h>

// PCRE2's own \s also takes U+180E, which Unicode no longer counts as white space, and its \w lacks the marks.
#define WHITE_SPACE "\\t-\\r\\x{85}\\p{Z}"
#define HEX_DIGITS "0-9a-fA-F"
#define WORD                                                                                                   \
    "\\p{L}\\p{M}\\p{Nd}\\p{Nl}\\p{Pc}\\x{24b6}-\\x{24e9}\\x{1f130}-\\x{1f149}\\x{1f150}-\\x{1f169}\\x{1f170}" \
    "-\\x{1f189}"
// Outside a class, Oniguruma also counts Latin-1's superscripts and fractions.
#define BARE_WORD WORD "\\xb2\\xb3\\xb9\\xbc-\\xbe"
#define IN_WORD "[" BARE_WORD "]"

enum { CODES = 0x110000, CODES_AT_ONCE = 0x400, MAX_DEPTH = 32, MAX_SCANS = 32, MAX_SOURCE_BYTES = 64 << 10 };

typedef struct {
    ow_slice source;
    size_t at;
    int scans; // of all code points, each of which takes some milliseconds
    ow_error *error;
} reader;

static char peek(const reader *in, size_t ahead) {
    return in->at + ahead < in->source.length ? in->source.data[in->at + ahead] : (char)'\0';
}

static bool take(reader *in, const char *text) {
    const bool found =
        ow_slice_starts_with(ow_slice_part(in->source, in->at, in->source.length), ow_slice_of_string(text));
    in->at += found ? strlen(text) : 0;
    return found;
}

static bool is_among(char symbol, const char *symbols) {
    return symbol && strchr(symbols, symbol);
}

static void copy(reader *in, size_t bytes, ow_text *to) {
    const ow_slice part = ow_slice_part(in->source, in->at, in->at + bytes);
    ow_text_append(to, part.data, part.length);
    in->at += part.length;
}

// ---- Escapes ----

// From PCRE2 10.40 on, a script's bare name also takes what it shares with other scripts, such as CJK punctuation.
static void translate_property(reader *in, ow_text *to) {
    const size_t close = ow_slice_find(in->source, in->at, ow_slice_of_string("}"));
    const size_t end = close == OW_NOT_FOUND ? in->source.length : close + 1;
    copy(in, strlen("\\p{") + (peek(in, 3) == '^'), to);
    OW_SCOPED(ow_text_free) ow_text script = {0};
    ow_text_addf(&script, "\\p{sc:%.*s", (int)(end - in->at), in->source.data + in->at);
    if (ow_pcre2_accepts(ow_slice_of_text(&script), &script.failed))
        ow_text_add(to, "sc:");
    to->failed |= script.failed;
    copy(in, end - in->at, to);
}

// What \s, \w or \h stands for, or NULL. Their capitals stand for all else.
static const char *members_of(char letter, bool in_class) {
    const int small = tolower((unsigned char)letter);
    return small == 's' ? WHITE_SPACE : small == 'w' ? (in_class ? WORD : BARE_WORD) : small == 'h' ? HEX_DIGITS : NULL;
}

static ow_status translate_escape(reader *in, bool in_class, ow_text *to) {
    const char letter = peek(in, 1), *members = members_of(letter, in_class);
    if (is_among(letter, "QEKGVyY"))
        return ow_refuse(in->error, "\\%c is not supported", letter);
    if (members) {
        ow_text_addf(to, "%s%s%s",
                     in_class                         ? ""
                     : isupper((unsigned char)letter) ? "[^"
                                                      : "[",
                     members, in_class ? "" : "]");
        in->at += 2;
    } else if (is_among(letter, "pP") && peek(in, 2) == '{') {
        translate_property(in, to);
    } else if (take(in, "\\u")) {
        ow_text_add(to, "\\x{");
        copy(in, 4, to);
        ow_text_add(to, "}");
    } else if (take(in, "\\v")) {
        ow_text_add(to, "\\x0b");
    } else if (!in_class && take(in, "\\b")) {
        ow_text_add(to, "(?(?<=" IN_WORD ")(?!" IN_WORD ")|(?=" IN_WORD "))");
    } else if (!in_class && take(in, "\\B")) {
        ow_text_add(to, "(?(?<=" IN_WORD ")(?=" IN_WORD ")|(?!" IN_WORD "))");
    } else if (letter == 'x') {
        const bool braced = peek(in, 2) == '{';
        copy(in, 2 + (size_t)braced, to);
        for (int digits = 0; isxdigit((unsigned char)peek(in, 0)) && (braced || digits < 2); digits++)
            copy(in, 1, to);
        copy(in, braced, to);
    } else {
        copy(in, 1 + ow_utf8_width(letter), to);
    }
    return OW_OK;
}

// ---- Classes ----
// PCRE2 cannot nest or intersect them. Groups and lookaheads could stand in, but take stack for each character that
// they repeat over. So such a class is worked out as a set of code points, and written as its ranges.

typedef struct {
    uint64_t words[CODES / 64];
} code_set;

static bool has_code(const code_set *set, int32_t code) {
    return code < CODES && set->words[code / 64] >> code % 64 & 1;
}

static bool is_surrogate(int32_t code) {
    return code >= 0xd800 && code < 0xe000;
}

// Adds what a class of these members matches. `opening` is "[" or "[^".
static ow_status add_members(reader *in, const char *opening, const char *members, code_set *set) {
    if (++in->scans > MAX_SCANS)
        return ow_refuse(in->error, "it has over %d nested or intersected classes", MAX_SCANS);
    OW_SCOPED(ow_free_at) char *source = ow_format("%s%s]+", opening, members);
    OW_SCOPED(ow_matcher_free_at) ow_matcher *matcher = ow_matcher_new();
    OW_SCOPED(ow_pattern_free_at) ow_pattern *pattern = NULL;
    OW_TRY(source && matcher ? ow_pcre2_compile(ow_slice_of_string(source), &pattern, in->error)
                             : ow_out_of_memory(in->error));
    for (int32_t first = 0; first < CODES; first += CODES_AT_ONCE) {
        char text[4 * CODES_AT_ONCE];
        ow_search search = {{text, 0}};
        for (int32_t code = first; code < first + CODES_AT_ONCE && !is_surrogate(first); code++)
            search.text.length += (size_t)utf8proc_encode_char(code, (uint8_t *)text + search.text.length);
        do {
            OW_TRY(ow_pattern_next(pattern, matcher, &search, in->error));
            for (size_t i = search.match.start; i < search.match.end; i += ow_utf8_width(text[i]))
                set->words[ow_utf8_code(text + i) / 64] |= 1ULL << ow_utf8_code(text + i) % 64;
        } while (search.found);
    }
    return OW_OK;
}

static bool at_complement(const reader *in) {
    return peek(in, 0) == '\\' && is_among(peek(in, 1), "SWH");
}

// Translates a class's members up to the first that PCRE2 has no word for, or its end.
static ow_status translate_members(reader *in, bool first, ow_text *to) {
    for (const size_t start = in->at; in->at < in->source.length;) {
        const char symbol = peek(in, 0);
        if (symbol == '[' || (symbol == ']' && !(first && in->at == start)) || at_complement(in) ||
            (symbol == '&' && peek(in, 1) == '&'))
            return OW_OK;
        if (symbol == '\\') {
            OW_TRY(translate_escape(in, true, to));
            continue;
        }
        if (is_among(symbol, "^]:.="))
            ow_text_add(to, "\\");
        copy(in, 1, to);
    }
    return ow_refuse(in->error, "a [ has no ]");
}

static ow_status add_class(reader *in, int depth, code_set *set);

// Reads up to a && or the class's end.
static ow_status add_union(reader *in, int depth, bool first, code_set *set) {
    for (;; first = false) {
        OW_SCOPED(ow_text_free) ow_text members = {0};
        OW_TRY(translate_members(in, first, &members));
        if (members.failed)
            return ow_out_of_memory(in->error);
        if (members.length > 0)
            OW_TRY(add_members(in, "[", members.data, set));
        if (at_complement(in)) {
            OW_TRY(add_members(in, "[^", members_of(peek(in, 1), true), set));
            in->at += 2;
        } else if (peek(in, 0) == '[') {
            OW_TRY(add_class(in, depth + 1, set));
        } else {
            return OW_OK;
        }
    }
}

static ow_status add_class(reader *in, int depth, code_set *set) {
    if (depth > 4 || (depth > 0 && peek(in, 1) == ':'))
        return ow_refuse(in->error, "classes such as [:alpha:], and those nested over 4 deep, are not supported");
    OW_SCOPED(ow_free_at) code_set *own = ow_alloc(2, sizeof *own);
    if (!own)
        return ow_out_of_memory(in->error);
    take(in, "[");
    const bool negated = take(in, "^");
    OW_TRY(add_union(in, depth, true, own));
    while (take(in, "&&")) {
        memset(own + 1, 0, sizeof *own);
        OW_TRY(add_union(in, depth, false, own + 1));
        for (size_t i = 0; i < CODES / 64; i++)
            own->words[i] &= own[1].words[i];
    }
    take(in, "]");
    for (size_t i = 0; i < CODES / 64; i++)
        set->words[i] |= negated ? ~own->words[i] : own->words[i];
    return OW_OK;
}

static void write_ranges(const code_set *set, ow_text *to) {
    const size_t start = to->length;
    for (int32_t code = 0; code < CODES; code++) {
        if (!has_code(set, code) || is_surrogate(code))
            continue;
        const int32_t first = code;
        while (has_code(set, code + 1) && !is_surrogate(code + 1))
            code++;
        ow_text_addf(to, "%s\\x{%x}-\\x{%x}", to->length == start ? "[" : "", (unsigned)first, (unsigned)code);
    }
    ow_text_add(to, to->length == start ? "(?:(?!))" : "]");
}

static ow_status translate_class(reader *in, ow_text *to) {
    const size_t source_start = in->at, start = to->length;
    copy(in, 1 + (size_t)(peek(in, 1) == '^'), to);
    OW_TRY(translate_members(in, true, to));
    if (peek(in, 0) == ']') {
        copy(in, 1, to);
        return OW_OK;
    }
    in->at = source_start;
    ow_text_truncate(to, start);
    OW_SCOPED(ow_free_at) code_set *set = ow_alloc(1, sizeof *set);
    OW_TRY(set ? add_class(in, 0, set) : ow_out_of_memory(in->error));
    write_ranges(set, to);
    return OW_OK;
}

// ---- Repeats and groups ----

// The bytes of the {2}, {2,}, {,3} or {2,3} that comes next, or 0.
static size_t count_length(const reader *in) {
    size_t length = 1, commas = 0;
    for (; isdigit((unsigned char)peek(in, length)) || peek(in, length) == ','; length++)
        commas += peek(in, length) == ',';
    return peek(in, 0) == '{' && peek(in, length) == '}' && commas <= 1 && length > 1 + commas ? length + 1 : 0;
}

// Oniguruma reads {1,3}+ and {2}? as repeats of a repeat, and PCRE2 as possessive and lazy. `atom` is where what is
// repeated starts in the translation.
static void translate_count(reader *in, size_t atom, ow_text *to) {
    const size_t length = count_length(in);
    const bool exact = !memchr(in->source.data + in->at, ',', length);
    ow_text_add(to, peek(in, 1) == ',' ? "{0" : "{");
    in->at++;
    copy(in, length - 1, to);
    const size_t end = to->length;
    if ((peek(in, 0) != '+' && !(exact && peek(in, 0) == '?')) || !ow_text_extend(to, strlen("(?:")))
        return;
    memmove(to->data + atom + strlen("(?:"), to->data + atom, end - atom);
    for (size_t i = 0; i < strlen("(?:"); i++)
        to->data[atom + i] = "(?:"[i];
    ow_text_add(to, ")");
}

// Oniguruma's flag m lets a dot match a line's end.
static ow_status translate_opening(reader *in, ow_text *to) {
    if (peek(in, 1) == '*')
        return ow_refuse(in->error, "(* is not supported");
    const bool has_flags = peek(in, 1) == '?';
    copy(in, 1 + (size_t)has_flags, to);
    for (; has_flags && is_among(peek(in, 0), "imx-"); in->at++)
        ow_text_addf(to, "%c", peek(in, 0) == 'm' ? 's' : peek(in, 0));
    return OW_OK;
}

ow_status ow_translate_oniguruma(ow_slice source, ow_text *translated, ow_error *error) {
    reader in = {source, .error = error};
    size_t atom = translated->length, openings[MAX_DEPTH], depth = 0;
    if (source.length > MAX_SOURCE_BYTES)
        return ow_refuse(error, "it is over %s", ow_size_label(MAX_SOURCE_BYTES).text);
    while (in.at < source.length && !translated->failed) {
        const char symbol = peek(&in, 0);
        if (count_length(&in) > 0) {
            translate_count(&in, atom, translated);
            continue;
        }
        if (!is_among(symbol, "?*+"))
            atom = symbol == ')' && depth > 0 ? openings[--depth] : translated->length;
        if (symbol == '(' && depth == MAX_DEPTH)
            return ow_refuse(error, "its groups are nested over %d deep", MAX_DEPTH);
        if (symbol == '(') {
            openings[depth++] = atom;
            OW_TRY(translate_opening(&in, translated));
        } else if (symbol == '[') {
            OW_TRY(translate_class(&in, translated));
        } else if (symbol == '\\') {
            OW_TRY(translate_escape(&in, false, translated));
        } else {
            copy(&in, ow_utf8_width(symbol), translated);
        }
    }
    return translated->failed ? ow_out_of_memory(error) : OW_OK;
}
