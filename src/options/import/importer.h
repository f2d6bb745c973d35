// What the parts of an import share. Each key of the file is taken exactly once: as an option, as a difference that the
// user is warned of, as having no effect here, or as a problem. What no part takes is a problem too.
//
// None of these fails. A failed allocation is noticed once, at the end.
#pragma once

#include "base/report.h"
#include "format/json.h"
#include "options/file.h"

#define OW_NO_COUNTERPART "oneway has no counterpart, or does not know this key"

enum { OW_LARGEST_IMPORT = 1 << 20 };

typedef enum { OW_TRL = 1, OW_AXOLOTL = 2, OW_LLAMA_FACTORY = 4, OW_ONETRAINER = 8, OW_MUSUBI = 16 } ow_trainer_kind;

typedef struct {
    ow_trainer_kind trainer;
    const ow_options *given;
    json_t *keys;  // the file's, and the trainer's defaults. Every scalar is a string, and a null is left out
    json_t *lines; // of the file's keys
    json_t *taken;
    json_t *options;                // an array of [option, value or null, key]
    json_t *differences, *problems; // arrays of [key, text]
    json_t *unused;                 // an array of keys
    ow_objective_kind objective;
    ow_arena strings;
} ow_importer;

// ---- tree.c ----

// NULL if the text is not a YAML mapping of a sensible size. JSON is YAML too. `lines` may be NULL.
json_t *ow_yaml_tree(const char *text, size_t size, json_t *lines);

// ---- toml.c ----

// Whether a line starts so.
bool ow_has_toml_line(const char *text, size_t size, const char *start);
// Fills the keys and their lines, under names such as "general.resolution" and "datasets.1.num_repeats". Returns the
// line that it cannot read, or 0.
size_t ow_read_toml(ow_importer *im, const char *text, size_t size);

// ---- importer.c. `keys` and `words` are as "a|b", and each may end in a star. ----

bool ow_matches(const char *words, const char *word);
// Marks the key as dealt with, and gives its value, or NULL.
json_t *ow_take(ow_importer *im, const char *key);
// The same for a scalar. Anything else is a problem, and gives NULL.
const char *ow_take_text(ow_importer *im, const char *key);
bool ow_take_switch(ow_importer *im, const char *key);
double ow_take_number(ow_importer *im, const char *key, double absent);
// NaN if it is not one.
double ow_number_in_text(const char *text);
bool ow_is_on(const json_t *value);
// A list's items or a scalar's, between commas, without spaces.
const char *ow_joined(ow_importer *im, const json_t *value);
// It lasts as long as the importer.
const char *ow_import_text(ow_importer *im, const char *format, ...) OW_PRINTF(2, 3);

void ow_give(ow_importer *im, const char *key, const char *option, const char *value);
void ow_give_number(ow_importer *im, const char *key, const char *option, double value);
// These two say nothing if one of the options `unless` was given. It may be "".
void ow_differs(ow_importer *im, const char *key, const char *unless, const char *how);
void ow_cannot(ow_importer *im, const char *key, const char *unless, const char *why);
void ow_has_no_effect(ow_importer *im, const char *key);
// For a trainer that does not read a folder's sub-folders: warns if it has any.
void ow_mind_subfolders(ow_importer *im, const char *key, const char *folder);
// For each of the file's keys that has not been taken.
void ow_import_each_left(ow_importer *im, void (*import)(ow_importer *im, const char *key, const json_t *value));

// ---- The parts for trainers of text, in the order of their calls ----

void ow_import_training(ow_importer *im);
void ow_import_data(ow_importer *im);
void ow_import_other_keys(ow_importer *im);

// ---- Those for trainers of images ----

void ow_import_musubi(ow_importer *im);
void ow_import_onetrainer(ow_importer *im);
void ow_import_concepts(ow_importer *im);
