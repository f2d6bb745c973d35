// Checks of the tiny models that see, in tests/vision/goldens, against what transformers and PEFT make of them.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define VISION_GOLDENS SOURCE_FOLDER "/tests/vision/goldens"

// NULL past the last.
const char *vision_golden_at(size_t index);

// `words` are further options. With `with_tower` the adapter covers the tower too; otherwise that is frozen and cached.
// The first leaves its run in test_path("out").
void vision_golden_check_training(const char *name, bool with_tower, const char *words);
void vision_golden_check_decoding(const char *name, bool with_tower, const char *words);
