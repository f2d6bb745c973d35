#include "help.h"

#include "terminal.h"

#include <string.h>

enum { HELP_COLUMN = 26, NARROWEST_PAGE = 60, USUAL_PAGE = 100 };

#define SMALL_MODEL "HuggingFaceTB/SmolLM2-135M-Instruct"

static const struct {
    const char *summary, *usage, *examples;
} pages[OW_COMMAND_COUNT] = {
    [OW_TRAIN] = {"fine-tune a model, and write an adapter or a whole model", "--model M --data FILE --output DIR",
                  "  oneway train --model " SMALL_MODEL
                  " \\\n      --data examples/chats.jsonl --output out --epochs 3\n"
                  "  oneway train --model ./llama-8b --data chats.jsonl --output out --memory 1G\n"
                  "  oneway train --model ./small --data text.jsonl --output tuned --method full\n"
                  "  oneway train --model ./small --data chats.csv --output out --eval-split 0.05 \\\n"
                  "      --sample-prompt 'Name a tree.' --sample-every 100\n"
                  "  oneway train --config out/run.yaml --resume\n"
                  "  oneway train --config out/run.yaml --output slower --lr 1e-4\n"},
    [OW_PLAN] = {"show what train would keep in memory and what it would stream", "--model M [--data FILE]",
                 "  oneway plan --model ./llama-8b --data chats.jsonl --memory 1G\n"
                 "  oneway plan --model ./llama-8b --quantize nf4 --json\n"},
    [OW_EVAL] = {"measure the mean loss on the targets of some records", "--model M [--adapter DIR] --data FILE",
                 "  oneway eval --model ./small --data held-out.jsonl\n"
                 "  oneway eval --model ./small --adapter out --data held-out.jsonl --json\n"},
    [OW_INSPECT] = {"show the tokens that would be trained on, with the targets marked", "--model M --data FILE",
                    "  oneway inspect --model ./small --data chats.jsonl\n"
                    "  oneway inspect --model ./small --data qa.jsonl --columns prompt=q,completion=a\n"},
    [OW_GENERATE] = {"answer a prompt or chat, with or without an adapter", "--model M [--adapter DIR] [--prompt TEXT]",
                     "  oneway generate --model ./small --adapter out --prompt 'Name a tree.'\n"
                     "  oneway generate --model ./small --raw --prompt 'Once upon' --temperature 0\n"
                     "  oneway generate --model ./small --adapter out --top-p 0.9\n"},
    [OW_DOCTOR] = {"list the devices and attention back ends, and test each", "", "  oneway doctor --json\n"},
    [OW_EXPORT] = {"merge an adapter into its model, or convert either for llama.cpp",
                   "--model M [--adapter DIR] [--format F] --output PATH",
                   "  oneway export --model ./small --adapter out --format safetensors --output merged\n"
                   "  oneway export --model ./small --adapter out --format gguf --type q8_0 --output tuned.gguf\n"
                   "  oneway export --model ./small --adapter out --format gguf-lora --output lora.gguf\n"},
};

void help_overview(FILE *to) {
    fputs("oneway fine-tunes models that are bigger than the memory they run in.\n\n"
          "Usage: oneway COMMAND [options]\n\nCommands:\n",
          to);
    for (int i = 0; i < OW_COMMAND_COUNT; i++)
        fprintf(to, "  %-10s%s\n", ow_command_name((ow_command)i), pages[i].summary);
    fprintf(to,
            "\nExamples:\n%s\n"
            "`oneway COMMAND --help` lists a command's options; `oneway --version` prints the version.\n"
            "Exit status: 0 done, 1 failed while running, 2 refused, 130 interrupted.\n",
            pages[OW_TRAIN].examples);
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
    const char *name = ow_command_name(command), *usage = pages[command].usage, *group = "";
    fprintf(to, "oneway %s: %s.\n\n", name, pages[command].summary);
    fprintf(to, "Usage: oneway %s %s%s[options]\n", name, usage, *usage ? " " : "");
    const ow_option_info *option;
    for (size_t i = 0; (option = ow_option_at(command, i)); i++) {
        if (strcmp(option->group, group) != 0)
            fprintf(to, "\n%s:\n", option->group);
        group = option->group;
        print_option(to, option, width);
    }
    fprintf(to, "\nExamples:\n%s", pages[command].examples);
}
