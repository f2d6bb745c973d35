// The operations that read a model's matrix, with that matrix in each of GGUF's block types.
#pragma once

#include "support/op_check.h"

void check_block_cases(const op_subject *subjects, size_t subject_count);
