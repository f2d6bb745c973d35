// A target gives one input to one reader, and asserts what must hold whether the reader takes it or refuses it.
//
// An input is a bundle of files, so that one mutation can reach any file of a model. A line "-- name --" starts each,
// and the newline before that line belongs to no file. What comes before the first is the bundle's preface.
#pragma once

#include "support/test.h"

#include "base/memory.h"

enum { FUZZ_MAX_FILES = 16 };

typedef struct {
    char name[64];
    const char *data; // with no NUL after it
    size_t size;
} fuzz_file;

typedef struct {
    fuzz_file preface, files[FUZZ_MAX_FILES];
    size_t count;
} fuzz_bundle;

typedef struct {
    const char *name; // also of its folder in inputs/, and of its dictionary
    void (*run)(const fuzz_bundle *bundle);
} fuzz_target;

// Ends with a zeroed one.
extern const fuzz_target fuzz_targets[];

void fuzz_run(const fuzz_target *target, const char *data, size_t size);

// The folder that fuzz_write fills. It is emptied after each input.
const char *fuzz_folder(void);
// Paths last until then too.
const char *fuzz_path(const char *name);
const char *fuzz_write(const char *name, const void *data, size_t size);
// So that inputs need hold no tensors, zeros are put after a .gguf file, and after a .safetensors file that starts with
// "{". That one is a header, and perhaps a NUL and tensors, and also gets the header's length put before it.
void fuzz_write_bundle(const fuzz_bundle *bundle);

// True for OW_OK. Any other status must be a refusal, with a message in test_error.
bool fuzz_accepted(ow_status status);
// Loads the folder's tokenizer, and encodes and decodes the text.
void fuzz_check_tokenizer(const char *folder, const char *text, size_t length);

// For mutator.c: the words of a dictionary file.
void fuzz_learn_words(const char *dictionary);

void fuzz_template(const fuzz_bundle *bundle);
void fuzz_tokenizer(const fuzz_bundle *bundle);
void fuzz_safetensors(const fuzz_bundle *bundle);
void fuzz_gguf(const fuzz_bundle *bundle);
void fuzz_checkpoint(const fuzz_bundle *bundle);
void fuzz_records(const fuzz_bundle *bundle);
void fuzz_image(const fuzz_bundle *bundle);
void fuzz_options(const fuzz_bundle *bundle);
