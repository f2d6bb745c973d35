// From an option's text to its field. Numbers are decimal, and read the same in every locale.
#include "options/table.h"

#include "format/json_watch.h"
#include "format/utf8.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_DIGITS = 64, MOST_EXPONENT_DIGITS = 4 };

static size_t count_digits(const char *text) {
    return strspn(text, "0123456789");
}

static size_t count_sign(const char *text) {
    return *text == '+' || *text == '-';
}

static bool read_integer(const char *text, int64_t *value) {
    const char *digits = text + count_sign(text);
    if (!*digits || digits[count_digits(digits)])
        return false;
    errno = 0;
    *value = strtoll(text, NULL, 10);
    return errno == 0;
}

const char *ow_read_real(const char *text, double *value) {
    size_t sign = count_sign(text), whole = count_digits(text + sign);
    const char *fraction = text + sign + whole;
    fraction += *fraction == '.';
    size_t places = count_digits(fraction);
    if (whole + places == 0 || whole + places > MOST_DIGITS)
        return NULL;
    const char *rest = fraction + places;
    long exponent = 0;
    if (*rest == 'e' || *rest == 'E') {
        size_t exponent_sign = count_sign(rest + 1), digits = count_digits(rest + 1 + exponent_sign);
        if (digits == 0 || digits > MOST_EXPONENT_DIGITS)
            return NULL;
        exponent = strtol(rest + 1, NULL, 10);
        rest += 1 + exponent_sign + digits;
    }
    // The decimal point is what depends on the locale, so strtod is given the same number without one.
    char plain[MOST_DIGITS + 32];
    snprintf(plain, sizeof plain, "%.*s%.*se%ld", (int)(sign + whole), text, (int)places, fraction,
             exponent - (long)places);
    errno = 0;
    *value = strtod(plain, NULL) + 0.0; // the sum turns -0 into 0
    return errno == 0 ? rest : NULL;
}

// The power of two that a unit stands for, or -1. K, KB and KiB are all 1024, in either case.
static int unit_shift(const char *unit) {
    static const char letters[] = "KkMmGgTt";
    const char *letter = *unit ? strchr(letters, *unit) : NULL;
    if (letter)
        unit += unit[1] == 'i' || unit[1] == 'I' ? 2 : 1;
    unit += *unit == 'B' || *unit == 'b';
    if (*unit)
        return -1;
    return letter ? 10 * (1 + (int)(letter - letters) / 2) : 0;
}

static ow_status parse_size(const ow_option *option, const char *text, uint64_t *field, ow_error *error) {
    double number = 0;
    const char *unit = ow_read_real(text, &number);
    int shift = unit ? unit_shift(unit + (unit[0] == ' ' && unit[1])) : -1;
    double bytes = shift < 0 ? 0 : ldexp(number, shift);
    // A small bare number is a forgotten unit, not a count of bytes.
    if (bytes < 1024 || bytes >= 0x1p63)
        return ow_refuse(error, "--%s: '%.80s' is not allowed; give a size with its unit, such as 512M, 1.5G or 2GiB",
                         option->info.name, text);
    *field = (uint64_t)bytes;
    return OW_OK;
}

static ow_status refuse_number(const ow_option *option, const char *text, ow_error *error) {
    char upper[48] = "";
    if (option->most != INT64_MAX || option->kind == OW_OPTION_INTEGER)
        snprintf(upper, sizeof upper, " and %s %" PRId64, option->below_most ? "below" : "at most", option->most);
    return ow_refuse(error, "--%s: '%.80s' is not allowed; give a %s that is %s %" PRId64 "%s", option->info.name, text,
                     option->kind == OW_OPTION_INTEGER ? "whole number" : "number",
                     option->above_minimum ? "above" : "at least", option->least, upper);
}

static ow_status parse_integer(const ow_option *option, const char *text, int64_t *field, ow_error *error) {
    int64_t value;
    if (!read_integer(text, &value) || value < option->least || value > option->most)
        return refuse_number(option, text, error);
    *field = value;
    return OW_OK;
}

static ow_status parse_real(const ow_option *option, const char *text, double *field, ow_error *error) {
    double value = 0, least = (double)option->least, most = (double)option->most;
    const char *rest = ow_read_real(text, &value);
    if (!rest || *rest || (option->above_minimum ? value <= least : value < least) ||
        (option->below_most ? value >= most : value > most))
        return refuse_number(option, text, error);
    *field = value;
    return OW_OK;
}

int ow_word_index(const char *words, const char *word) {
    for (int index = 0; *words; index++) {
        size_t length = strcspn(words, "|");
        if (length == strlen(word) && memcmp(words, word, length) == 0)
            return index;
        words += length + (words[length] == '|');
    }
    return -1;
}

static ow_status parse_choice(const ow_option *option, const char *text, int *field, ow_error *error) {
    int index = ow_word_index(option->info.value, text);
    if (index < 0) {
        return ow_refuse(error, "--%s: '%.80s' is not allowed; give %s%s", option->info.name, text,
                         strchr(option->info.value, '|') ? "one of " : "", option->info.value);
    }
    *field = index;
    return OW_OK;
}

bool ow_is_text(const char *bytes) {
    return ow_utf8_valid_prefix(bytes, strlen(bytes)) == strlen(bytes);
}

static ow_status keep_text(const char *text, ow_arena *strings, const char **field, ow_error *error) {
    const char *copy = ow_arena_strndup(strings, text, strlen(text));
    if (!copy)
        return ow_out_of_memory(error);
    *field = copy;
    return OW_OK;
}

static ow_status extend_list(const char *text, ow_arena *strings, ow_option_list *list, ow_error *error) {
    const char **items = list->items;
    if ((list->count & (list->count - 1)) == 0) { // the room doubles at each power of two
        items = (const char **)ow_arena_alloc(strings, 2 * list->count + 1, sizeof *items);
        if (!items)
            return ow_out_of_memory(error);
        for (size_t i = 0; i < list->count; i++)
            items[i] = list->items[i];
    }
    OW_TRY(keep_text(text, strings, &items[list->count], error));
    *list = (ow_option_list){items, list->count + 1};
    return OW_OK;
}

// JSON or one of Python's three constants, if it reads as that, and otherwise text.
static json_t *template_value(const char *text) {
    if (strcmp(text, "True") == 0 || strcmp(text, "False") == 0)
        return json_boolean(text[0] == 'T');
    ow_json_watch_begin(); // an option is set outside any command
    json_t *value = json_loads(strcmp(text, "None") == 0 ? "null" : text, JSON_DECODE_ANY, NULL);
    ow_json_watch_end();
    return value ? value : json_string(text);
}

static ow_status read_template_arguments(const ow_option_list *list, json_t *object, ow_error *error) {
    const uint64_t failures = ow_failed_allocations();
    for (size_t i = 0; i < list->count; i++) {
        const char *text = list->items[i];
        const size_t length = strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789");
        char name[64];
        if (length == 0 || length >= sizeof name || text[length] != '=' || count_digits(text) > 0)
            return ow_refuse(
                error, "--template-arg: '%.80s' is not allowed; give NAME=VALUE, as in enable_thinking=false", text);
        snprintf(name, sizeof name, "%.*s", (int)length, text);
        if (json_object_get(object, name))
            return ow_refuse(error, "--template-arg sets %s twice", name);
        if (json_object_set_new(object, name, template_value(text + length + 1)) != 0)
            return ow_out_of_memory(error);
    }
    return ow_check_allocations(failures, error);
}

typedef struct {
    const char *option, *wanted;
    double most;
    bool whole;
} number_rule;

// Numbers above 0, between commas. NULL gives none.
static ow_status read_numbers(const char *text, number_rule rule, ow_arena *arena, ow_number_list *list,
                              ow_error *error) {
    *list = (ow_number_list){0};
    if (!text)
        return OW_OK;
    double *numbers = ow_arena_alloc(arena, strlen(text) + 1, sizeof *numbers);
    if (!numbers)
        return ow_out_of_memory(error);
    list->items = numbers;
    for (const char *at = text; at; at = *at ? at + 1 : NULL) {
        double *number = &numbers[list->count++];
        at = ow_read_real(at + strspn(at, " "), number);
        if (!at || (*at && *at != ',') || *number <= 0 || *number > rule.most ||
            (rule.whole && *number != floor(*number)))
            return ow_refuse(error, "--%s: '%.80s' is not allowed; give %s", rule.option, text, rule.wanted);
    }
    return OW_OK;
}

static ow_status read_shift(ow_options *options, ow_error *error) {
    const char *text = options->timestep_shift_text;
    options->timestep_shift = 0;
    if (!text || strcmp(text, "dynamic") == 0)
        return OW_OK;
    const char *rest = ow_read_real(text, &options->timestep_shift);
    if (!rest || *rest || options->timestep_shift < 0.01 || options->timestep_shift > 100)
        return ow_refuse(error, "--timestep-shift: '%.80s' is not allowed; give a number from 0.01 to 100, or dynamic",
                         text);
    return OW_OK;
}

static ow_status derive_numbers(ow_options *options, ow_error *error) {
    static const number_rule mix = {"mix", "a number above 0 for each --data, as in 3,1", 1e12},
                             resolution = {"resolution", "a whole number from 1 to 8192, or several, as in 512,768",
                                           8192, true},
                             repeats = {"repeats", "a whole number from 1 to 10000 for each --data, as in 10,1", 10000,
                                        true};
    ow_number_list shares;
    OW_TRY(read_numbers(options->mix, mix, &options->strings, &shares, error));
    options->shares = shares.items;
    options->share_count = shares.count;
    OW_TRY(read_numbers(options->repeats_text, repeats, &options->strings, &options->repeats, error));
    OW_TRY(read_numbers(options->resolution_text, resolution, &options->strings, &options->resolutions, error));
    options->resolution = options->resolutions.count > 0 ? (int64_t)options->resolutions.items[0] : 0;
    return read_shift(options, error);
}

ow_status ow_options_derive(ow_options *options, ow_error *error) {
    OW_TRY(derive_numbers(options, error));
    const ow_option_list *data = &options->data_list;
    options->data = data->count > 0 ? data->items[0] : NULL;
    options->more_data = data->count > 1 ? data->items + 1 : NULL;
    options->more_data_count = data->count > 1 ? data->count - 1 : 0;
    options->model = options->model_name;
    if (options->model_name && options->revision) {
        options->model = ow_arena_format(&options->strings, "%s@%s", options->model_name, options->revision);
        if (!options->model)
            return ow_out_of_memory(error);
    }
    json_t *arguments = options->template_arg_list.count > 0 ? json_object() : NULL;
    if (options->template_arg_list.count > 0 && !arguments)
        return ow_out_of_memory(error);
    const ow_status status = read_template_arguments(&options->template_arg_list, arguments, error);
    json_decref(status == OW_OK ? options->template_arguments : arguments);
    if (status == OW_OK)
        options->template_arguments = arguments;
    return status;
}

ow_status ow_option_parse(const ow_option *option, const char *text, ow_options *options, ow_error *error) {
    void *field = (char *)options + option->offset;
    if (option->kind == OW_OPTION_FLAG) {
        if (text)
            return ow_refuse(error, "--%s takes no value, but was given '%.80s'", option->info.name, text);
        *(bool *)field = true;
        return OW_OK;
    }
    if (text && !*text && option->may_be_empty) {
        *(const char **)field = NULL;
        return OW_OK;
    }
    if (!text || !*text)
        return ow_refuse(error, "--%s needs a value: --%s %s", option->info.name, option->info.name,
                         option->info.value);
    if (!option->is_path && !ow_is_text(text))
        return ow_refuse(error, "--%s is not UTF-8 text", option->info.name);
    switch (option->kind) {
    case OW_OPTION_CHOICE:
        return parse_choice(option, text, field, error);
    case OW_OPTION_INTEGER:
        return parse_integer(option, text, field, error);
    case OW_OPTION_REAL:
        return parse_real(option, text, field, error);
    case OW_OPTION_SIZE:
        return parse_size(option, text, field, error);
    case OW_OPTION_LIST:
        return extend_list(text, &options->strings, field, error);
    default:
        return keep_text(text, &options->strings, (const char **)field, error);
    }
}
