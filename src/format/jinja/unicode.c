#include "format/jinja/unicode.h"

#include <utf8proc.h>

int32_t ow_jinja_next_code(jinja_value string, size_t *position) {
    const uint8_t *bytes = (const uint8_t *)string.text + *position;
    int32_t code = bytes[0];
    utf8proc_ssize_t size =
        code < 128 ? 1 : utf8proc_iterate(bytes, (utf8proc_ssize_t)(string.length - *position), &code);
    *position += size > 0 ? (size_t)size : 1;
    return size > 0 ? code : 0xfffd;
}

void ow_jinja_write_code(jinja_run *run, int32_t code) {
    uint8_t bytes[4];
    ow_jinja_write(run, (const char *)bytes, (size_t)utf8proc_encode_char(code, bytes));
}

size_t ow_jinja_count_codes(jinja_run *run, jinja_value string) {
    jinja_spend(run, string.length / 8);
    size_t count = 0;
    for (size_t i = 0; i < string.length; i++)
        count += !ow_utf8_continues(string.text[i]);
    return count;
}

size_t ow_jinja_code_offset(jinja_run *run, jinja_value string, int64_t index) {
    size_t position = index < 0 ? string.length : 0;
    bool from_end = index < 0;
    for (; index < 0 && position > 0; index++)
        position = ow_utf8_previous(string.text, position);
    for (; index > 0 && position < string.length; index--)
        ow_jinja_next_code(string, &position);
    jinja_spend(run, (from_end ? string.length - position : position) / 4);
    return position;
}

static bool in_categories(int32_t code, utf8proc_category_t first, utf8proc_category_t last) {
    utf8proc_category_t category = utf8proc_category(code);
    return category >= first && category <= last;
}

bool ow_jinja_is_space(int32_t code) {
    if (code < 128)
        return (code >= '\t' && code <= '\r') || (code >= 0x1c && code <= ' ');
    return code == 0x85 || in_categories(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool ow_jinja_is_letter(int32_t code) {
    return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
}

bool ow_jinja_is_digit(int32_t code) {
    return utf8proc_category(code) == UTF8PROC_CATEGORY_ND;
}

bool ow_jinja_is_alphanumeric(int32_t code) {
    return ow_jinja_is_letter(code) || in_categories(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool ow_jinja_is_printable(int32_t code) {
    return code == ' ' || in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

static bool is_cased(int32_t code) {
    return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT);
}

static bool is_lower(int32_t code) {
    return utf8proc_category(code) == UTF8PROC_CATEGORY_LL;
}

bool ow_jinja_has_casing(jinja_run *run, jinja_value string, jinja_casing casing) {
    jinja_spend(run, string.length / 2);
    bool any = false, after_cased = false;
    for (size_t position = 0; position < string.length;) {
        int32_t code = ow_jinja_next_code(string, &position);
        if (is_cased(code) && is_lower(code) != (casing == JINJA_LOWER || (casing == JINJA_TITLE && after_cased)))
            return false;
        after_cased = is_cased(code);
        any |= after_cased;
    }
    return any;
}

// `ends_word` matters to sigma alone.
static void write_lower(jinja_run *run, int32_t code, bool ends_word) {
    if (code == 0x130)
        jinja_write_text(run, "i\u0307");
    else
        ow_jinja_write_code(run, code == 0x3a3 && ends_word ? 0x3c2 : utf8proc_tolower(code));
}

// A letter such as a sharp s or a ligature becomes several, which are those that it folds to.
static void write_upper(jinja_run *run, int32_t code, bool title) {
    int32_t parts[4] = {code};
    utf8proc_ssize_t count = 1;
    if (code > 127 && is_lower(code))
        count = utf8proc_decompose_char(code, parts, OW_COUNT(parts), UTF8PROC_CASEFOLD, NULL);
    if (count < 2 || count > (utf8proc_ssize_t)OW_COUNT(parts)) {
        ow_jinja_write_code(run, title ? utf8proc_totitle(code) : utf8proc_toupper(code));
        return;
    }
    for (utf8proc_ssize_t i = 0; i < count; i++)
        ow_jinja_write_code(run, title && i > 0 ? parts[i] : utf8proc_toupper(parts[i]));
}

jinja_value ow_jinja_change_case(jinja_run *run, jinja_value string, jinja_casing casing) {
    size_t start = run->output->length;
    bool after_cased = false;
    for (size_t position = 0; position < string.length;) {
        bool title = (casing == JINJA_CAPITALIZE && position == 0) || (casing == JINJA_TITLE && !after_cased);
        int32_t code = ow_jinja_next_code(string, &position);
        size_t next = position;
        if (title || casing == JINJA_UPPER || (casing == JINJA_SWAP_CASE && is_lower(code)))
            write_upper(run, code, title);
        else
            write_lower(run, code,
                        after_cased && (next == string.length || !is_cased(ow_jinja_next_code(string, &next))));
        after_cased = is_cased(code);
    }
    return jinja_derived(ow_jinja_take(run, start), string);
}

int64_t ow_jinja_find(jinja_run *run, jinja_value string, jinja_value part, size_t from) {
    while (from + part.length <= string.length) {
        if (part.length == 0)
            return (int64_t)from;
        size_t candidates = string.length - part.length - from + 1;
        const char *first = memchr(string.text + from, part.text[0], candidates);
        size_t skipped = first ? (size_t)(first - string.text) - from : candidates;
        jinja_spend_bytes(run, (skipped + part.length) / 4);
        if (first && memcmp(first, part.text, part.length) == 0)
            return (int64_t)(from + skipped);
        from += skipped + 1;
    }
    return -1;
}

int64_t ow_jinja_find_last(jinja_run *run, jinja_value string, jinja_value part) {
    if (part.length == 0)
        return string.length;
    for (int64_t start = (int64_t)string.length - part.length; start >= 0; start--) {
        if (string.text[start] == part.text[0] || start % 8 == 0) {
            jinja_spend_bytes(run, part.length);
            if (memcmp(string.text + start, part.text, part.length) == 0)
                return start;
        }
    }
    return -1;
}

// Whether the character at *position is to be stripped. Moves past it.
static bool is_stripped(jinja_run *run, jinja_value string, size_t *position, jinja_value characters) {
    size_t start = *position;
    int32_t code = ow_jinja_next_code(string, position);
    jinja_spend(run, 1);
    if (!jinja_is_given(characters))
        return ow_jinja_is_space(code);
    return ow_jinja_find(run, characters, jinja_substring(string, start, *position), 0) >= 0;
}

jinja_value ow_jinja_strip(jinja_run *run, jinja_value string, jinja_value characters, jinja_side sides) {
    if (jinja_is_given(characters))
        ow_jinja_need_string(run, characters);
    size_t start = 0, end = string.length;
    for (size_t next = 0; (sides & JINJA_LEFT) && start < end && is_stripped(run, string, &next, characters);)
        start = next;
    while ((sides & JINJA_RIGHT) && start < end) {
        size_t last = ow_utf8_previous(string.text, end), next = last;
        if (!is_stripped(run, string, &next, characters))
            break;
        end = OW_MAX(last, start);
    }
    return jinja_substring(string, start, end);
}

jinja_value ow_jinja_replace(jinja_run *run, jinja_value string, jinja_value old, jinja_value new, int64_t limit) {
    size_t start = run->output->length, copied = 0, from = 0;
    for (int64_t found; limit != 0 && (found = ow_jinja_find(run, string, old, from)) >= 0; limit -= limit > 0) {
        jinja_write_string(run, jinja_substring(string, copied, (size_t)found));
        jinja_write_string(run, new);
        from = copied = (size_t)found + old.length;
        if (old.length == 0 && from < string.length)
            ow_jinja_next_code(string, &from);
        else if (old.length == 0)
            from++;
    }
    if (from == 0)
        return string;
    jinja_write_string(run, jinja_substring(string, copied, string.length));
    return ow_jinja_take(run, start);
}

static bool ends_line(int32_t code) {
    return (code >= '\n' && code <= '\r') || (code >= 0x1c && code <= 0x1e) || code == 0x85 || code == 0x2028 ||
           code == 0x2029;
}

jinja_value ow_jinja_split_lines(jinja_run *run, jinja_value string, bool keep_ends) {
    jinja_spend(run, string.length / 4);
    jinja_builder lines = {0};
    size_t start = 0;
    for (size_t position = 0; position < string.length;) {
        size_t end = position;
        int32_t code = ow_jinja_next_code(string, &position);
        if (!ends_line(code))
            continue;
        position += code == '\r' && position < string.length && string.text[position] == '\n';
        ow_jinja_push(run, &lines, jinja_substring(string, start, keep_ends ? position : end));
        start = position;
    }
    if (start < string.length)
        ow_jinja_push(run, &lines, jinja_substring(string, start, string.length));
    return jinja_built(JINJA_LIST, &lines);
}

jinja_value ow_jinja_pad(jinja_run *run, jinja_value string, int64_t width, jinja_value fill, jinja_side sides) {
    int64_t missing = OW_MAX(width, 0) - (int64_t)ow_jinja_count_codes(run, string);
    if (missing <= 0)
        return string;
    int64_t before = sides == JINJA_LEFT ? missing : 0;
    if (sides == JINJA_BOTH)
        before = missing / 2 + (missing & width & 1);
    size_t start = run->output->length;
    ow_jinja_write_repeated(run, fill.text, fill.length, before);
    jinja_write_string(run, string);
    ow_jinja_write_repeated(run, fill.text, fill.length, missing - before);
    return jinja_derived(ow_jinja_take(run, start), string);
}
