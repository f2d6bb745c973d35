// The parts of an export, which also save the result of training. A format lists its tensors and the pieces that fill
// them, stages its files, has the pieces written, and commits.
#pragma once

#include "engine/engine.h"
#include "model/gguf/mapping.h"
#include "output/export/companions.h"
#include "output/export/prompting.h"

// A stored matrix on its way out. In this order it is transposed, merged, changed and rounded.
typedef struct {
    const char *name;
    ow_source source;
    int64_t rows, cols; // once it is transposed
    bool transposes;
    const ow_adapted_layer *adapted; // or NULL
    int32_t expert;                  // of the adapted layer's
    int32_t
        interleaves; // not 0: its columns are those of so many experts' matrices in turn, from weight `first_expert` on
    ow_id first_expert;
    int32_t first_output; // of the adapted layer's, if it has only some
    bool by_input;        // it has a row for each of the layer's inputs, not outputs
    ow_gguf_changes changes;
    size_t tensor;     // of the export's
    int64_t part_rows; // not 0: its rows are shared out, so many each, among the tensors from that one on
    int64_t first_row; // within each of them
    bool verbatim;     // the tensor's bytes are copied, whatever they are
    ow_id trained;     // not 0: its f32 values are this one's in the engine, and `source` has no file
    ow_source base;    // the model's own matrix, if training or an adapter has replaced it whole
} ow_piece;

static inline bool ow_piece_is_changed(const ow_piece *piece) {
    return piece->adapted || piece->base.file;
}

static inline ow_dtype ow_piece_stored_dtype(const ow_piece *piece) {
    return piece->base.file ? piece->base.dtype : piece->source.dtype;
}

// With d for what training changed: the sums of d * d, of d * (the change that is stored), and of the rounding squared.
typedef struct {
    double change, kept, error;
    bool overflows; // a value is too large for f16
} ow_rounding;

// The steps by which the default dtype grows.
typedef enum { OW_AS_STORED, OW_BF16_TO_F16, OW_ALL_TO_F32 } ow_widening;

typedef struct {
    const ow_options *options;
    const ow_callbacks *report;
    ow_pretrained *pretrained;
    const ow_model *model; // the pretrained one's
    int threads;
    uint64_t cap;
    // While training saves: the engine that has the trained weights, its graph and arithmetic, and the files beside
    // them.
    ow_engine *engine;
    const ow_graph *trained;
    ow_precision precision;
    json_t *companions;

    const char *output;
    int64_t update; // of training, after which it saves
    bool has_type;  // from --type
    ow_dtype type;
    ow_widening widening;
    bool needs_f32_weights, needs_f32_products; // see model/training_marks.h
    const char *too_large;                      // the matrix that f16 could not hold, if that is why the export stopped
    uint64_t earlier_failures;                  // ow_failed_allocations when it began
    ow_stored_tensor *tensors;                  // their `dtype` is what pieces are rounded to
    ow_piece *pieces;
    size_t tensor_count, tensor_capacity, piece_count, piece_capacity;
    ow_staging staging;
    ow_arena arena;
    ow_error *error;
} ow_exporter;

// Training has checked its folder, and planned its memory, long before. Nor does it let Ctrl-C stop its save.
static inline bool ow_export_is_saving(const ow_exporter *out) {
    return out->engine != NULL;
}

// ---- export.c ----

// Calls `write` with a copy of `fresh`; and again, for f32, if a value was too large for an f16 that nobody insists on.
ow_status ow_export_run(ow_exporter fresh, ow_status (*write)(ow_exporter *));
// Whether --format is one of those that write a folder.
bool ow_export_writes_folder(const ow_options *options);
// Of a file in the output folder; NULL if memory ran out.
const char *ow_export_path(ow_exporter *out, const char *name);
// Into the output folder. Takes over the value.
ow_status ow_export_stage_json(ow_exporter *out, const char *name, json_t *value);
// Copies the tensor's name. Unless it has a type, that and its bytes follow from its shape and `dtype`.
ow_status ow_export_add_tensor(ow_exporter *out, ow_stored_tensor tensor, ow_dtype dtype);
// The index of one of the last few tensors, which a layer's experts share; tensor_count if it is not among them.
size_t ow_export_find_recent(const ow_exporter *out, const char *name);
ow_status ow_export_add_piece(ow_exporter *out, ow_piece piece);
// The piece of one of the graph's weights, as stored or trained. A head and an embedding may be one weight, and
// `as_head` says which is meant.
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
// Measures on a sample of the changed pieces what rounding to their tensors' dtypes, or to *dtype unless that is NULL,
// would do.
ow_status ow_export_try_rounding(ow_exporter *out, const ow_dtype *dtype, ow_rounding *sums);
// Into tensors that have their files by now. Reports what rounding has done, on the same sample.
ow_status ow_export_write_pieces(ow_exporter *out);

// ---- dtypes.c ----

typedef ow_status ow_export_lister(void *context);

ow_status ow_export_read_type(ow_exporter *out);
// For a tensor of a model's folder.
ow_dtype ow_export_dtype(const ow_exporter *out, ow_dtype stored);
// Has the tensors and pieces listed, and then again with more `widening` until rounding keeps what training changed.
ow_status ow_export_choose_dtypes(ow_exporter *out, ow_export_lister *list, void *context);
void ow_export_report_rounding(const ow_exporter *out, const ow_rounding *sums);
// Makes a model's config say how its weights must be loaded.
void ow_export_describe_dtypes(const ow_exporter *out, json_t *config);

// ---- modelfile.c ----

// The text of Ollama's Modelfile for a GGUF file of this name in the same folder. It stays empty, with a warning, where
// Ollama would not prompt the model as it was trained.
ow_status ow_modelfile_text(const ow_pretrained *pretrained, const ow_prompting *prompting, const char *file_name,
                            ow_text *text, ow_error *error);

// ---- The formats ----

ow_status ow_export_list_folder_tensors(ow_exporter *out);
// Whether a folder that holds this file needs an index of its shards.
bool ow_shard_needs_index(const ow_file *shard);
// These two write into the output folder, whatever it holds. `companions` are from ow_gather_companions.
ow_status ow_export_write_model(ow_exporter *out, json_t *companions);
ow_status ow_export_write_adapter(ow_exporter *out, json_t *companions);
// Either of them, with care for what the folder holds.
ow_status ow_export_folder(ow_exporter *out);
ow_status ow_export_gguf(ow_exporter *out);
