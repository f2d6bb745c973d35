// The user's turns in a chat.
#pragma once

#include <stdio.h>

// The next line of stdin that is not blank, until the next call; one that ends in a backslash goes on in the next.
// NULL at the end, or with *problem set. Each line is asked for on `prompts`, unless that is NULL.
const char *input_next_turn(FILE *prompts, const char **problem);
