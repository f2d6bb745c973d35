// Prints the manual page, oneway.1, from the tables that --help is made of.
#include "cli/help_pages.h"

#include <stdio.h>
#include <string.h>

static const char opening[] =
    ".TH ONEWAY 1 \"\" \"oneway " OW_VERSION "\"\n"
    ".nh\n.ad l\n"
    ".SH NAME\n"
    "oneway \\- fine-tune models that are bigger than the memory they run in\n"
    ".SH SYNOPSIS\n"
    ".B oneway\n.I command\n.RI [ options ]\n"
    ".SH DESCRIPTION\n"
    "oneway reads models and data in Hugging Face's formats, and writes adapters or whole models.\n"
    "What does not fit under the cap on memory is streamed from the disk.\n"
    "Results go to the standard output, and progress and messages to the standard error.\n"
    ".SH COMMANDS\n";

static const char closing[] = ".SH ENVIRONMENT\n"
                              ".TP\n.B HF_TOKEN\nThe token for gated and private repositories of the hub.\n"
                              ".TP\n.BR HF_HOME \", \" HF_HUB_CACHE\nWhere downloads are kept.\n"
                              ".TP\n.B HF_ENDPOINT\nA mirror of the hub.\n"
                              ".TP\n.B HF_HUB_OFFLINE\n1 uses the cache, and makes no request.\n"
                              ".TP\n.B ONEWAY_DUCKDB\nThe libduckdb that reads Parquet.\n"
                              ".SH EXIT STATUS\n"
                              ".TP\n0\nDone.\n"
                              ".TP\n1\nFailed while running.\n"
                              ".TP\n2\nThe options or the input were refused.\n"
                              ".TP\n130\nInterrupted. A training run goes on with \\-\\-resume.\n"
                              ".SH SEE ALSO\n"
                              "The whole manual, with the other variables, is the folder\n.I docs\n"
                              "of the source. Every way of installing but pip copies it to\n.IR share/doc/oneway .\n";

// So that roff takes none of it for a request, and prints what can be pasted into a shell.
static void print_literally(const char *text) {
    for (const char *at = text; *at; at++) {
        if (*at == '.' && (at == text || at[-1] == '\n'))
            fputs("\\&", stdout);
        const char *escape = *at == '-'    ? "\\-"
                             : *at == '\\' ? "\\e"
                             : *at == '\'' ? "\\(aq"
                             : *at == '~'  ? "\\(ti"
                                           : NULL;
        if (escape)
            fputs(escape, stdout);
        else
            putchar(*at);
    }
}

static void print_between(const char *before, const char *text, const char *after) {
    fputs(before, stdout);
    print_literally(text);
    fputs(after, stdout);
}

static void print_command(ow_command command) {
    const help_page *page = &help_pages[command];
    printf(".TP\n\\fBoneway %s\\fR", ow_command_name(command));
    print_between(" ", page->usage, "\n");
    print_between("", page->summary, "\n");
}

static bool takes(ow_command command, const char *name) {
    const ow_option_info *option;
    for (size_t i = 0; (option = ow_option_at(command, i)); i++)
        if (strcmp(option->name, name) == 0)
            return true;
    return false;
}

static ow_command first_to_take(const char *name) {
    ow_command command = 0;
    while (!takes(command, name))
        command++;
    return command;
}

static void print_option(const ow_option_info *option) {
    print_between(".TP\n\\fB\\-\\-", option->name, "\\fR");
    print_between(" \\fI", option->value ? option->value : "", "\\fR\n");
    print_between("", option->help, option->repeats ? "; may be repeated" : "");
    if (option->initial)
        print_between(" (default: ", option->initial, ")");
    const char *separator = "\n.br\nFor: ";
    for (ow_command command = 0; command < OW_COMMAND_COUNT; command++)
        if (takes(command, option->name)) {
            printf("%s%s", separator, ow_command_name(command));
            separator = ", ";
        }
    putchar('\n');
}

// Walks every option once. Returns NULL after the last.
typedef struct {
    ow_command command;
    size_t index;
} cursor;

static const ow_option_info *next_option(cursor *at) {
    while (at->command < OW_COMMAND_COUNT) {
        const ow_option_info *option = ow_option_at(at->command, at->index++);
        if (!option)
            *at = (cursor){at->command + 1, 0};
        else if (first_to_take(option->name) == at->command)
            return option;
    }
    return NULL;
}

// Prints nothing unless `first` is the first of its group.
static void print_group(const ow_option_info *first) {
    bool begun = false;
    const ow_option_info *option;
    for (cursor at = {0}; (option = next_option(&at));) {
        if (strcmp(option->group, first->group) != 0)
            continue;
        if (!begun && option != first)
            return;
        if (!begun)
            print_between(".SS ", option->group, "\n");
        begun = true;
        print_option(option);
    }
}

int main(void) {
    fputs(opening, stdout);
    for (ow_command command = 0; command < OW_COMMAND_COUNT; command++)
        print_command(command);
    puts(".SH OPTIONS");
    const ow_option_info *option;
    for (cursor at = {0}; (option = next_option(&at));)
        print_group(option);
    puts(".SH EXAMPLES");
    for (ow_command command = 0; command < OW_COMMAND_COUNT; command++)
        print_between(".PP\n.EX\n", help_pages[command].examples, ".EE\n");
    fputs(closing, stdout);
    return fflush(stdout) != 0 || ferror(stdout);
}
