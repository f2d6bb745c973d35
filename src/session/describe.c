// A planned session in words.
#include "base/numbers.h"
#include "session/arithmetic.h"
#include "session/caps.h"

#include <stdio.h>

// The unit is chosen after rounding: 999,885,952 is 1B.
static ow_label count_label(uint64_t count) {
    const char *unit = "kMBT";
    double value = (double)count / 1000;
    for (; value >= 999.5 && unit[1]; unit++)
        value /= 1000;
    ow_label label;
    snprintf(label.text, sizeof label.text, "%.3g%c", value, *unit);
    return label;
}

static void describe_model(const ow_session *session, const ow_adapter *adapter, ow_text *text) {
    const ow_model *model = session->model;
    uint64_t by_dtype[OW_DTYPE_COUNT] = {0};
    int32_t experts = 0, chosen = 0;
    const bool takes_images = session->job.feed && !session->ngram_feed;
    for (const ow_value *value = model->graph.values; value < model->graph.values + model->graph.value_count; value++)
        by_dtype[value->dtype] += value->name && !value->adapter ? (uint64_t)value->rows * (uint64_t)value->cols : 0;
    for (const ow_node *node = model->graph.nodes; node < model->graph.nodes + model->graph.node_count; node++) {
        experts = OW_MAX(experts, node->loop.experts);
        chosen = node->kind == OW_OP_ROUTE ? node->attributes.route.chosen : chosen;
    }
    ow_dtype commonest = OW_F32;
    for (int dtype = 0; dtype < OW_DTYPE_COUNT; dtype++)
        commonest = by_dtype[dtype] > by_dtype[commonest] ? (ow_dtype)dtype : commonest;
    ow_text_addf(text, "model: %s%s, %d blocks, %s weights %sin %s", model->family,
                 model->multimodal && !takes_images ? " (its text model)" : "", model->graph.block_count,
                 count_label(model->parameters + model->tower_parameters).text,
                 by_dtype[commonest] < model->parameters / 100 * 99 ? "mostly " : "", ow_dtype_name(commonest));
    if (session->job.full)
        ow_text_add(text,
                    model->graph.ngram_table_count > 0 ? ", all trained but the table of n-grams" : ", all trained");
    if (adapter->layers > 0)
        ow_text_addf(text, "; LoRA of %s weights on %d layers", count_label(adapter->parameters).text, adapter->layers);
    if (adapter->lokrs)
        ow_text_add(text, "; a LoKr is added to them");
    const bool *trains = adapter->trains;
    if (session->job.trains && (trains[OW_EMBEDDING] || trains[OW_HEAD]))
        ow_text_addf(text, "; %s trained whole",
                     !trains[OW_HEAD]       ? "the embedding is"
                     : trains[OW_EMBEDDING] ? "the embedding and the head are"
                                            : "the head is");
    bool adapts_experts = false;
    for (int32_t i = 0; i < adapter->layers; i++)
        adapts_experts |= adapter->adapted[i].experts > 0;
    if (experts > 0)
        ow_text_addf(text, "; a token uses %d of a block's %d experts%s", chosen, experts,
                     !session->job.trains ? ""
                     : session->job.full  ? ", which are trained"
                     : adapts_experts     ? ", which each take an adapter"
                                          : ", which stay frozen unless --targets names `experts`");
    ow_text_add(text, "\n");
}

static void describe_compute(const ow_session *session, ow_text *text) {
    ow_text_addf(text, "compute: %s (%s", session->device->name, session->device->detail);
    if (!ow_has_own_memory(session->device))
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
    if (ow_has_own_memory(session->device))
        ow_text_addf(text, "%s of that is pinned; %s of VRAM, under a cap of %s; ",
                     ow_size_label(layout->sizes.pinned_bytes).text,
                     ow_size_label(ow_layout_footprint(layout) + session->needs.reserved_on_card).text,
                     ow_size_label(session->budget.bytes + session->needs.reserved_on_card).text);
    if (offload == OW_OFFLOAD_NONE)
        ow_text_add(text, "weights are resident");
    else
        ow_text_addf(text, "%s streams %d of %d blocks%s, %s", offload == OW_OFFLOAD_SIMPLEX ? "simplex" : "duplex",
                     blocks - choices->resident_blocks, blocks, choices->resident_ends ? "" : " and the head",
                     choices->by_operation ? "in slices" : "whole");
    if (session->job.trains && choices->kept_blocks < blocks)
        ow_text_addf(text, "; %d blocks are recomputed", blocks - choices->kept_blocks);
    if (layout->cuts.groups > 1)
        ow_text_addf(text, "; packs go %d at a time", layout->cuts.group_packs);
    if (layout->cuts.spans_per_pack > 1)
        ow_text_addf(text, "; blocks run on %lld rows at a time", (long long)layout->cuts.span.tokens);
    if (layout->sizes.scratch_bytes > 0)
        ow_text_addf(text, "; %s of scratch on disk", ow_size_label(layout->sizes.scratch_bytes).text);
    ow_text_add(text, "\n");
}

void ow_describe_session(const ow_session *session, const ow_adapter *adapter, ow_text *text) {
    describe_model(session, adapter, text);
    describe_compute(session, text);
    describe_schedule(session, text);
}

void ow_announce_session(const ow_session *session, const ow_adapter *adapter) {
    OW_SCOPED(ow_text_free) ow_text text = {0};
    ow_describe_session(session, adapter, &text);
    for (const char *line = text.data; !text.failed && *line; line += strcspn(line, "\n") + 1)
        ow_note(session->report, "%.*s", (int)strcspn(line, "\n"), line);
}
