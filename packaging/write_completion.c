// Prints the script that completes commands, options and their choices in bash, from the library's table of options.
#include "oneway.h"

#include <stdio.h>
#include <string.h>

// Bash cuts --name=value into three words. Where the function offers nothing, bash offers the names of files.
static const char opening[] = "# Completion for oneway " OW_VERSION ". Its build writes this file.\n"
                              "_oneway() {\n"
                              "    local word=$2 option=$3 words=\n"
                              "    [[ $option == = ]] && option=${COMP_WORDS[COMP_CWORD - 2]}\n"
                              "    case $COMP_CWORD:${COMP_WORDS[1]}:$option in\n";

static const char closing[] = "    esac\n"
                              "    # shellcheck disable=SC2207\n"
                              "    COMPREPLY=($(compgen -W \"$words\" -- \"$word\"))\n"
                              "}\n"
                              "complete -o default -F _oneway oneway\n";

static void print_choices(const char *value) {
    for (const char *at = strchr(value, '|') ? value : ""; *at; at++)
        putchar(*at == '|' ? ' ' : *at);
}

static void print_cases(ow_command command) {
    const ow_option_info *option;
    for (size_t i = 0; (option = ow_option_at(command, i)); i++)
        if (option->value) {
            printf("    *:%s:--%s) words='", ow_command_name(command), option->name);
            print_choices(option->value);
            puts("' ;;");
        }
    printf("    *:%s:*) words='--help", ow_command_name(command));
    for (size_t i = 0; (option = ow_option_at(command, i)); i++)
        printf(" --%s", option->name);
    puts("' ;;");
}

static void print_commands(const char *pattern, const char *others) {
    printf("    %s) words='%s", pattern, others);
    for (ow_command command = 0; command < OW_COMMAND_COUNT; command++)
        printf(" %s", ow_command_name(command));
    puts("' ;;");
}

int main(void) {
    fputs(opening, stdout);
    print_commands("1:*", "--help --version help");
    print_commands("2:help:*", "");
    for (ow_command command = 0; command < OW_COMMAND_COUNT; command++)
        print_cases(command);
    fputs(closing, stdout);
    return fflush(stdout) != 0 || ferror(stdout);
}
