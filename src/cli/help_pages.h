// What --help and the manual page say of each command.
#pragma once

#include "oneway.h"

typedef struct {
    const char *summary, *usage, *examples;
} help_page;

extern const help_page help_pages[OW_COMMAND_COUNT];
