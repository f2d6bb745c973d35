// The folder that stands for a GGUF file.
#include "model/gguf.h"

#include "base/numbers.h"
#include "base/path.h"
#include "format/gguf/tokenizer.h"
#include "model/gguf/mapping.h"

// Raise it whenever the same file would unpack differently.
#define FOLDER_VERSION "1"

static ow_status write_folder(const ow_gguf *gguf, const char *folder, const char *config_path, const json_t *config,
                              ow_error *error) {
    ow_file *file;
    OW_TRY(ow_folder_make(folder, error));
    OW_TRY(ow_gguf_unpack_tokenizer(gguf, folder, error));
    OW_TRY(ow_file_stage(config_path, &file, error));
    ow_status status = ow_json_write(file, config, error);
    if (status == OW_OK)
        status = ow_file_commit(file, error);
    ow_file_close(file);
    return status;
}

// Runs that start at once write the same files, each of which appears whole, so no lock is needed.
ow_status ow_gguf_unpack(const ow_gguf *gguf, const char *scratch_folder, const ow_callbacks *report, char **folder,
                         ow_error *error) {
    uint64_t key = 0;
    for (size_t i = 0; i < gguf->checkpoint.file_count; i++)
        key = ow_mix(key, ow_file_fingerprint(gguf->checkpoint.files[i]));
    json_t *config;
    char *scratch = NULL, *config_path = NULL;
    ow_status status = ow_gguf_config_of(gguf, report, &config, error);
    if (status == OW_OK)
        status = ow_scratch_folder(scratch_folder, &scratch, error);
    *folder = scratch ? ow_format("%s/gguf-" FOLDER_VERSION "-%016llx", scratch, (unsigned long long)key) : NULL;
    config_path = *folder ? ow_format("%s/config.json", *folder) : NULL;
    if (status == OW_OK && !config_path)
        status = ow_out_of_memory(error);
    const bool has_tokens = ow_gguf_find_list(gguf, "tokenizer.ggml.tokens") != NULL;
    if (status == OW_OK && (!ow_path_exists(config_path) || (has_tokens && !ow_tokenizer_exists(*folder))))
        status = write_folder(gguf, *folder, config_path, config, error);
    if (status != OW_OK && *folder) {
        ow_error ignored;
        ow_path_remove(*folder, &ignored); // if it is empty
    }
    ow_free(config_path);
    ow_free(scratch);
    json_decref(config);
    return status;
}
