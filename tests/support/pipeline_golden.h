// Compares the library with what diffusers and PEFT computed, stage by stage, for the pipelines that
// tests/pipelines/make_pipelines.py wrote.
#pragma once

#include "engine/layout.h"

#define PIPELINES SOURCE_FOLDER "/tests/pipelines"

// `words` are options that must not change the result, laid over "device=cpu precision=f32". `choices` is NULL for the
// planner's schedule. Returns the hash of the adapter after a step.
uint64_t pipeline_golden_check(const char *name, const char *words, const ow_choices *choices);
