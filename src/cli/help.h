// The pages of --help.
#pragma once

#include "oneway.h"

#include <stdio.h>

void help_overview(FILE *to);
void help_command(FILE *to, ow_command command);
