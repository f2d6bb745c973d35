// A planned session in words.
#include "base/numbers.h"
#include "train/caps.h"
#include "train/commands.h"
#include "train/compute.h"

#include <stdio.h>

static ow_label count_label(uint64_t count) {
    ow_label label;
    const double unit = count >= 1000000000 ? 1e9 : count >= 1000000 ? 1e6 : 1e3;
    snprintf(label.text, sizeof label.text, "%.3g%s", (double)count / unit,
             unit == 1e9   ? "B"
             : unit == 1e6 ? "M"
                           : "k");
    return label;
}

static void describe_model(const ow_session *session, ow_text *text) {
    const ow_model *model = &session->model;
    ow_dtype stored = OW_F32;
    for (const ow_value *value = model->graph.values; value < model->graph.values + model->graph.value_count; value++)
        stored = OW_MAX(stored, value->dtype);
    ow_text_addf(text, "model: %s, %d blocks, %s weights in %s%s", model->family, model->graph.block_count,
                 count_label(model->parameters).text, ow_dtype_name(stored),
                 stored > OW_BF16 ? " (but for the embedding and the head)" : "");
    if (session->job.full)
        ow_text_add(text, ", all trained");
    if (session->adapter.layers > 0)
        ow_text_addf(text, "; LoRA of %s weights on %d layers", count_label(session->adapter.parameters).text,
                     session->adapter.layers);
    ow_text_add(text, "\n");
}

static void describe_compute(const ow_session *session, ow_text *text) {
    ow_text_addf(text, "compute: %s (%s", session->device->name, session->device->detail);
    if (!session->device->free_bytes)
        ow_text_addf(text, ", %d thread%s", session->threads, session->threads == 1 ? "" : "s");
    ow_text_addf(text, "), %s products, %s attention", ow_precision_name(session->precision),
                 ow_attention_name(session->attention));
    if (session->attention_reason)
        ow_text_addf(text, " (%s)", session->attention_reason);
    ow_text_add(text, "\n");
}

static void describe_schedule(const ow_session *session, ow_text *text) {
    const ow_layout *layout = &session->layout;
    const ow_choices *choices = &layout->choices;
    const int32_t blocks = layout->graph.block_count;
    const ow_offload offload = ow_layout_offload(layout);
    ow_text_addf(text, "memory: %s at the peak, under a cap of %s; ", ow_size_label(ow_session_peak(session)).text,
                 ow_size_label(session->cap).text);
    if (session->device->free_bytes)
        ow_text_addf(text, "%s of that is pinned; the GPU holds %s of %s; ",
                     ow_size_label(layout->sizes.pinned_bytes).text, ow_size_label(ow_layout_footprint(layout)).text,
                     ow_size_label(session->budget.bytes).text);
    if (offload == OW_OFFLOAD_NONE)
        ow_text_add(text, "weights are resident");
    else
        ow_text_addf(text, "%s streams %d of %d blocks%s, %s", offload == OW_OFFLOAD_SIMPLEX ? "simplex" : "duplex",
                     blocks - choices->resident_blocks, blocks, choices->resident_ends ? "" : " and the head",
                     choices->by_operation ? "in slices" : "whole");
    if (session->job.trains && choices->kept_blocks < blocks)
        ow_text_addf(text, "; %d blocks are recomputed", blocks - choices->kept_blocks);
    if (layout->sizes.scratch_bytes > 0)
        ow_text_addf(text, "; %s of scratch on disk", ow_size_label(layout->sizes.scratch_bytes).text);
    ow_text_add(text, "\n");
}

void ow_describe_session(const ow_session *session, ow_text *text) {
    describe_model(session, text);
    describe_compute(session, text);
    describe_schedule(session, text);
}

void ow_announce_session(const ow_session *session) {
    ow_text text = {0};
    ow_describe_session(session, &text);
    for (const char *line = text.data; !text.failed && *line; line += strcspn(line, "\n") + 1)
        ow_note(session->report, "%.*s", (int)strcspn(line, "\n"), line);
    ow_text_free(&text);
}
