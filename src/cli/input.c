#include "input.h"

#include "terminal.h"

#include <errno.h>
#include <string.h>

enum { LONGEST_TURN = 1 << 20 };

static char turn[LONGEST_TURN + 1];
static struct {
    char bytes[4096];
    long at, count;
    bool ended;
} ahead;

// EOF at the end, and ever after: a terminal would otherwise want a second Ctrl-D.
static int next_byte(const char **problem) {
    if (ahead.at >= ahead.count && !ahead.ended) {
        ahead.at = 0;
        ahead.count = terminal_read(ahead.bytes, sizeof ahead.bytes);
        ahead.ended = ahead.count <= 0;
        if (ahead.count < 0)
            *problem = strerror(errno);
    }
    return ahead.ended ? EOF : (unsigned char)ahead.bytes[ahead.at++];
}

// Appends a line to the first `length` bytes of the turn, without its line ending, and returns the new length.
static size_t append_line(size_t length, const char **problem) {
    for (int byte; !*problem && (byte = next_byte(problem)) != EOF && byte != '\n';)
        if (byte == 0)
            *problem = "it is not UTF-8 text";
        else if (length >= LONGEST_TURN - 1)
            *problem = "a turn is longer than 1 MiB";
        else
            turn[length++] = (char)byte;
    return length - (length > 0 && turn[length - 1] == '\r');
}

const char *input_next_turn(FILE *prompts, const char **problem) {
    size_t length = 0;
    while (!ahead.ended) {
        if (prompts)
            fputs(length > 0 ? ". " : "> ", prompts);
        length = append_line(length, problem);
        if (prompts && ahead.ended)
            fputc('\n', prompts);
        if (*problem || terminal_stop_requested())
            break;
        if (length > 0 && turn[length - 1] == '\\' && !ahead.ended) {
            turn[length - 1] = '\n';
            continue;
        }
        turn[length] = '\0';
        const char *text = turn + (strncmp(turn, "\xef\xbb\xbf", 3) == 0 ? 3 : 0);
        if (text[strspn(text, " \t\n")])
            return text;
        length = 0;
    }
    return NULL;
}
