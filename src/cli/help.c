#include "help.h"

#include "help_pages.h"
#include "terminal.h"

#include <string.h>

enum { HELP_COLUMN = 26, NARROWEST_PAGE = 60, USUAL_PAGE = 100 };

void help_overview(FILE *to) {
    fputs("oneway fine-tunes models that are bigger than the memory they run in.\n\n"
          "Usage: oneway COMMAND [options]\n\nCommands:\n",
          to);
    for (int i = 0; i < OW_COMMAND_COUNT; i++)
        fprintf(to, "  %-10s%s\n", ow_command_name((ow_command)i), help_pages[i].summary);
    fprintf(to,
            "\nExamples:\n%s\n"
            "`oneway COMMAND --help` lists a command's options; `oneway --version` prints the version.\n"
            "Exit status: 0 done, 1 failed while running, 2 refused, 130 interrupted.\n",
            help_pages[OW_TRAIN].examples);
}

// Fills lines from HELP_COLUMN to `width`. The cursor is at HELP_COLUMN.
static void print_wrapped(FILE *to, const char *text, int width) {
    int column = HELP_COLUMN;
    while (*text) {
        int length = (int)strcspn(text, " ");
        if (column > HELP_COLUMN && column + 1 + length > width) {
            fprintf(to, "\n%*s", HELP_COLUMN, "");
            column = HELP_COLUMN;
        }
        int gap = column > HELP_COLUMN;
        fprintf(to, "%*s%.*s", gap, "", length, text);
        column += gap + length;
        text += length + (text[length] == ' ');
    }
    fputc('\n', to);
}

static void print_option(FILE *to, const ow_option_info *option, int width) {
    char usage[96], help[512];
    snprintf(usage, sizeof usage, "  --%s%s%s", option->name, option->value ? " " : "",
             option->value ? option->value : "");
    if (strlen(usage) + 2 > HELP_COLUMN)
        fprintf(to, "%s\n%*s", usage, HELP_COLUMN, "");
    else
        fprintf(to, "%-*s", HELP_COLUMN, usage);
    const int length = snprintf(help, sizeof help, "%s%s", option->help, option->repeats ? "; may be repeated" : "");
    if (option->initial)
        snprintf(help + length, sizeof help - (size_t)length, " (default: %s)", option->initial);
    print_wrapped(to, help, width);
}

void help_command(FILE *to, ow_command command) {
    int width = terminal_columns(to) - 1;
    if (width < NARROWEST_PAGE || width > USUAL_PAGE)
        width = USUAL_PAGE;
    const char *name = ow_command_name(command), *usage = help_pages[command].usage, *group = "";
    fprintf(to, "oneway %s: %s.\n\n", name, help_pages[command].summary);
    fprintf(to, "Usage: oneway %s %s%s[options]\n", name, usage, *usage ? " " : "");
    const ow_option_info *option;
    for (size_t i = 0; (option = ow_option_at(command, i)); i++) {
        if (strcmp(option->group, group) != 0)
            fprintf(to, "\n%s:\n", option->group);
        group = option->group;
        print_option(to, option, width);
    }
    fprintf(to, "\nExamples:\n%s", help_pages[command].examples);
}
