// The parts of an export. A format lists its tensors and the pieces that fill them, stages its files, has the pieces
// written, and commits.
#pragma once

#include "data/chat/chat.h"
#include "model/gguf/mapping.h"
#include "train/export/companions.h"

// A stored matrix on its way out. In this order it is transposed, merged, changed and rounded.
typedef struct {
    const char *name;
    ow_source source;
    int64_t rows, cols; // once it is transposed
    bool transposes;
    const ow_adapted_layer *adapted; // or NULL
    bool by_input;                   // it has a row for each of the layer's inputs, not outputs
    ow_gguf_changes changes;
    size_t tensor;     // of the export's
    int parts;         // its rows are shared out between so many tensors, from that one on
    int64_t first_row; // within each of them
    bool verbatim;     // the tensor's bytes are copied, whatever they are
} ow_piece;

typedef struct {
    ow_session *session;
    const char *output;
    bool has_type; // from --type
    ow_dtype type;
    ow_stored_tensor *tensors; // their `dtype` is what pieces are rounded to
    ow_piece *pieces;
    size_t tensor_count, tensor_capacity, piece_count, piece_capacity;
    ow_staging staging;
    ow_arena arena;
    ow_error *error;
} ow_exporter;

// ---- export.c ----

// Copies the tensor's name. Unless it has a type, that and its bytes follow from its shape and `dtype`.
ow_status ow_export_add_tensor(ow_exporter *out, ow_stored_tensor tensor, ow_dtype dtype);
// The index of one of the last few tensors, which a layer's experts share; tensor_count if it is not among them.
size_t ow_export_find_recent(const ow_exporter *out, const char *name);
ow_status ow_export_add_piece(ow_exporter *out, ow_piece piece);
// The piece of one of the graph's weights, as it is stored. A head and an embedding may be one weight, and `as_head`
// says which is meant.
ow_piece ow_export_piece_of(const ow_exporter *out, ow_id weight, bool as_head);
// True if the head must be written apart from the embedding.
bool ow_export_has_own_head(const ow_exporter *out);
// Refuses a file that is an input, or that exists and may not be replaced.
ow_status ow_export_check_target(const ow_exporter *out, const char *path);
// Called as late as can be, so that a mistake costs no download.
ow_status ow_export_fetch_weights(ow_exporter *out);
// Refuses a disk too small for the tensors, or a cap too low to write them. Then makes the folder.
ow_status ow_export_make_room(ow_exporter *out, const char *folder);
ow_status ow_export_commit(ow_exporter *out);
uint64_t ow_export_bytes(const ow_exporter *out);

// ---- batches.c and pieces.c ----

// Refuses a cap under which the pieces cannot be written, naming one under which they can.
ow_status ow_export_check_memory(const ow_exporter *out);
// Into tensors that have their files by now. Reports what rounding has done to the adapter's change.
ow_status ow_export_write_pieces(ow_exporter *out);

// ---- prompting.c: how the model was prompted in training ----

// A zeroed one is empty.
typedef struct {
    ow_tokenizer *tokenizer; // NULL if the model has none
    ow_chat chat;
    int32_t stops[OW_MAX_STOP_TOKENS + 1]; // the model's, after the token with which the template ends an answer
    size_t stop_count;
    bool new_stop; // the model's configs do not name that token
} ow_prompting;

// Free it whatever this returns.
ow_status ow_prompting_load(const ow_session *session, ow_prompting *prompting, ow_error *error);
void ow_prompting_free(ow_prompting *prompting);
// The texts of the template and of the one for tools, each NULL if there is none.
ow_status ow_export_template_texts(ow_exporter *out, const char *texts[2]);

// ---- modelfile.c ----

// The text of Ollama's Modelfile for a GGUF file of this name in the same folder.
ow_status ow_modelfile_text(const ow_prompting *prompting, const char *file_name, const char *system,
                            const ow_callbacks *report, ow_text *text, ow_error *error);

// ---- The formats ----

ow_status ow_export_list_folder_tensors(ow_exporter *out);
ow_status ow_export_folder(ow_exporter *out);
ow_status ow_export_gguf(ow_exporter *out);
