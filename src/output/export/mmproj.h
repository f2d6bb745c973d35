// The second file of a GGUF export: the vision tower, with its share of the adapter merged. Each function does nothing
// for a model that gets no such file.
#pragma once

#include "model/gguf/mmproj.h"
#include "output/export/exporter.h"

typedef struct {
    ow_mmproj mmproj;
    const char *path;    // NULL if there is no such file
    size_t first_tensor; // of the export's; the others are the text model's
    ow_gguf_writer writer;
} ow_tower_export;

// Before the weights are fetched. `folder` is the output's, with its slash.
ow_status ow_tower_export_begin(ow_exporter *out, const char *folder, ow_tower_export *tower);
// After. It changes the text model's architecture and settings to those that take images.
ow_status ow_tower_export_bind(ow_exporter *out, ow_tower_export *tower, ow_gguf_outline *outline, json_t *settings);
// After the text model's tensors. `first_tensor` is set even if there is no file.
ow_status ow_tower_export_list(ow_exporter *out, ow_tower_export *tower);
ow_status ow_tower_export_stage(ow_exporter *out, ow_tower_export *tower);
void ow_tower_export_close(ow_tower_export *tower);
