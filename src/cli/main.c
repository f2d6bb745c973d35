// The oneway program: turns its arguments into a command and options, and runs it.
#include "display.h"
#include "help.h"
#include "terminal.h"

#include <string.h>

enum { LONGEST_NAME = 96 };

static ow_status refuse(ow_error *error, const char *format, const char *word) {
    snprintf(error->message, sizeof error->message, format, word);
    return OW_REFUSED;
}

static bool is_help(const char *word) {
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0;
}

static bool is_flag(const char *word) {
    return word[0] == '-' && word[1] == '-' && word[2] >= 'A' && !memchr(word, ' ', strcspn(word, "="));
}

// Takes `--flag`, `--flag value` or `--flag=value` off the words, which end with NULL. A value that looks like a flag
// needs the last form.
static ow_status read_option(char ***words, ow_options *options, ow_error *error) {
    const char *word = *(*words)++;
    if (!is_flag(word))
        return refuse(error, "unexpected '%.80s': options are written --name VALUE, with quotes around spaces", word);
    const char *equals = strchr(word, '='), *value = equals ? equals + 1 : NULL;
    char name[LONGEST_NAME];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(word + 2, "="), word + 2);
    if (!value && **words && !is_flag(**words))
        value = *(*words)++;
    return ow_options_add(options, name, value, error);
}

static ow_status run_command(ow_command command, char **words, const ow_callbacks *callbacks, ow_error *error) {
    for (char **word = words; *word; word++)
        if (is_help(*word)) {
            help_command(stdout, command);
            return OW_OK;
        }
    ow_options *options = ow_options_new(command);
    if (!options) {
        snprintf(error->message, sizeof error->message, "out of memory");
        return OW_FAILED;
    }
    ow_status status = OW_OK;
    while (status == OW_OK && *words)
        status = read_option(&words, options, error);
    if (status == OW_OK)
        status = ow_run(options, callbacks, error);
    ow_options_free(options);
    return status;
}

static ow_status dispatch(char **words, const ow_callbacks *callbacks, ow_error *error) {
    if (strcmp(words[0], "--version") == 0) {
        puts("oneway " OW_VERSION);
        return OW_OK;
    }
    bool help = is_help(words[0]) || strcmp(words[0], "help") == 0;
    if (help && !words[1]) {
        help_overview(stdout);
        return OW_OK;
    }
    if (is_flag(words[help]))
        return refuse(error, "a command must come before %.80s; `oneway --help` lists the commands", words[help]);
    ow_command command;
    ow_status status = ow_command_find(words[help], &command, error);
    if (status != OW_OK)
        return status;
    if (!help)
        return run_command(command, words + 1, callbacks, error);
    help_command(stdout, command);
    return OW_OK;
}

int main(int count, char **words) {
    terminal_prepare();
    if (count < 2) {
        help_overview(stderr);
        return OW_REFUSED;
    }
    display screen;
    ow_error error = {""};
    ow_callbacks callbacks = display_open(&screen);
    return display_close(&screen, dispatch(words + 1, &callbacks, &error), &error);
}
