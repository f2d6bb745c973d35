// Most changes of bytes break a JSON document, so that no reader sees past its syntax. Half of the mutations here
// replace one whole string or number instead, or add a member.
#include "fuzz/fuzz.h"

#include "base/numbers.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);

enum { MAX_WORDS = 2048, WORD_BYTES = 64 };

static char words[MAX_WORDS][WORD_BYTES]; // each in quotes
static size_t word_count;

static const char *const values[] = {"0",
                                     "1",
                                     "2",
                                     "3",
                                     "8",
                                     "32",
                                     "-1",
                                     "0.5",
                                     "65536",
                                     "1048576",
                                     "2147483647",
                                     "4294967296",
                                     "9223372036854775807",
                                     "1e308",
                                     "1e-320",
                                     "true",
                                     "false",
                                     "null",
                                     "[]",
                                     "{}",
                                     "[1,2]",
                                     "\"\"",
                                     "\"\\u0000\""};

typedef struct {
    size_t start, end;
} scalar;

void fuzz_learn_words(const char *dictionary) {
    FILE *file = fopen(dictionary, "r");
    if (!file)
        return; // libFuzzer reports it
    while (word_count < MAX_WORDS && fgets(words[word_count], WORD_BYTES, file)) {
        char *word = words[word_count];
        word[strcspn(word, "\n")] = '\0';
        word_count += word[0] == '"' && !strchr(word, '\\');
    }
    fclose(file);
}

static uint64_t draw(uint64_t *state, uint64_t choices) {
    *state = ow_mix(*state, 1);
    return *state % choices;
}

// One of the strings, numbers and bare words, each as likely as another. It is empty if there is none.
static scalar pick_scalar(const char *text, size_t size, uint64_t *state) {
    scalar picked = {0};
    for (size_t at = 0, seen = 0; at < size;) {
        const size_t start = at++;
        if (text[start] == '"') {
            while (at < size && text[at] != '"' && text[at] != '\n')
                at += text[at] == '\\' ? 2 : 1;
            at = OW_MIN(at + 1, size);
        } else if (isalnum((unsigned char)text[start])) {
            while (at < size && (isalnum((unsigned char)text[at]) || text[at] == '.' || text[at] == '-'))
                at++;
        } else {
            continue;
        }
        if (draw(state, ++seen) == 0)
            picked = (scalar){start, at};
    }
    return picked;
}

static const char *pick_word(uint64_t *state) {
    return word_count ? words[draw(state, word_count)] : "\"\"";
}

static const char *pick_value(uint64_t *state) {
    return draw(state, 3) == 0 ? pick_word(state) : values[draw(state, OW_COUNT(values))];
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    uint64_t state = seed;
    char *text = (char *)data, replacement[4 * WORD_BYTES];
    if (draw(&state, 2) == 0)
        return LLVMFuzzerMutate(data, size, capacity);
    scalar place = pick_scalar(text, size, &state);
    const uint64_t kind = draw(&state, 4);
    if (kind == 0) {
        const scalar other = pick_scalar(text, size, &state);
        snprintf(replacement, sizeof replacement, "%.*s", (int)(other.end - other.start), text + other.start);
    } else if (place.end < size && text[place.end] == ':' && kind != 1) {
        const char *key = pick_word(&state);
        snprintf(replacement, sizeof replacement, "%.*s:%.*s,", WORD_BYTES, key, WORD_BYTES, pick_value(&state));
        place.end = place.start;
    } else {
        snprintf(replacement, sizeof replacement, "%s", pick_value(&state));
    }
    const size_t length = strlen(replacement), rest = size - place.end;
    if (place.start + length + rest > capacity)
        return LLVMFuzzerMutate(data, size, capacity);
    memmove(data + place.start + length, data + place.end, rest);
    for (size_t i = 0; i < length; i++)
        text[place.start + i] = replacement[i];
    return place.start + length + rest;
}
