#include "session/session.h"

#include "base/numbers.h"
#include "base/slice.h"
#include "device/cuda.h"
#include "device/link.h"
#include "model/quantize.h"
#include "os/pages.h"
#include "os/system.h"
#include "session/arithmetic.h"
#include "session/caps.h"
#include "session/ngram_feed.h"
#include "session/pretrained.h"

static ow_status open_device(ow_session *session, ow_error *error) {
    const ow_options *options = session->options;
    if (ow_option_given(options, "gpu"))
        return ow_cuda_dry_device_open((ow_card_model)options->gpu, &session->device, error);
    OW_TRY(ow_device_open_own(options->device, session->cluster->local_rank, session->threads, session->report,
                              &session->device, error));
    if (!ow_has_own_memory(session->device) && options->device_memory > 0)
        return ow_refuse(error, "--device-memory has no effect on the CPU, whose memory --memory caps; leave it out");
    return options->command == OW_TRAIN ? ow_link_join(session->device, session->cluster, error) : OW_OK;
}

// By default a machine's ranks divide its cores and its free memory. The cap covers the whole process, so what that
// holds already, which may be much in a program that embeds the library, comes on top.
ow_status ow_session_open(ow_session *session, ow_error *error) {
    const ow_options *options = session->options;
    const ow_cluster *cluster = session->cluster;
    if (cluster->ranks > 1 && options->command != OW_TRAIN && options->command != OW_EVAL)
        return ow_refuse(error, "only train and eval share their work among ranks; run %s as one process",
                         ow_command_name(options->command));
    session->threads =
        options->threads > 0 ? (int)options->threads : OW_MAX(ow_physical_cores() / cluster->core_sharers, 1);
    const uint64_t share = ow_available_bytes() / 5 * 4 / (uint64_t)cluster->local_ranks;
    session->cap = options->memory > 0 ? options->memory : ow_resident_bytes() + share;
    return options->command == OW_INSPECT || options->command == OW_EXPORT ? OW_OK : open_device(session, error);
}

// Products in bf16 or int8 round away small changes to a weight, which the saved model has unless --type is bf16.
// GRPO's measure is the reward of what it samples, as it samples in training.
static bool measures_in_f32(const ow_session *session) {
    const ow_options *options = session->options;
    const bool saves_bf16 = options->type && ow_slice_spells(ow_slice_of_string(options->type), "bf16");
    const bool measures = ow_options_hold_out(options) || options->sample_prompts.count > 0;
    return ow_options_train(options) && options->method == OW_METHOD_FULL && measures &&
           options->objective != OW_OBJECTIVE_GRPO && session->precision != OW_PRECISION_F32 &&
           !(saves_bf16 && session->precision == OW_PRECISION_BF16);
}

void ow_session_set_job(ow_session *session, const ow_pack_bounds *bounds) {
    const ow_options *options = session->options;
    session->job = (ow_job){
        .device = session->device,
        .forward = &session->model->graph,
        .bounds = *bounds,
        .decoding = session->job.decoding, // a decoder may have been reserved already
        .cache = session->job.cache,
        .answers = session->job.answers,
        .answers_per_update = session->job.answers_per_update,
        .trains = ow_options_train(options),
        .adamw = options->optimizer == OW_OPTIMIZER_ADAMW,
        .full = ow_options_train(options) && options->method == OW_METHOD_FULL,
        .steps_early = options->max_grad_norm == 0 && options->ema == 0 && session->cluster->ranks == 1,
        .duplex = options->offload == OW_OFFLOAD_DUPLEX,
        .averages = options->ema > 0,
        .measures_in_f32 = measures_in_f32(session),
    };
}

static bool has_reference(const ow_session *session) {
    return session->job.reference || session->model->graph.reference_outputs;
}

static size_t output_count(const ow_session *session) {
    const ow_graph *graph = &session->model->graph;
    return (size_t)session->job.bounds.targets * (size_t)graph->values[graph->outputs].cols;
}

ow_status ow_session_plan(ow_session *session, ow_error *error) {
    session->needs.reserved += (has_reference(session) ? 3 : 2) * output_count(session) * sizeof(float);
    if (session->model->graph.ngram_table_count > 0)
        OW_TRY(ow_ngram_feed_open(&session->job, &session->ngram_feed, &session->needs.reserved, error));
    ow_suit_attention_to_job(session);
    OW_TRY(ow_test_operations(session, error));
    OW_TRY(ow_fit_schedule(session, error));
    return ow_check_scratch(session, error);
}

ow_status ow_session_start(ow_session *session, ow_error *error) {
    const ow_options *options = session->options;
    ow_spare_page_cache(&session->model->weights, ow_session_peak(session), session->cap);
    if (options->quantize != OW_QUANTIZE_NONE) {
        OW_TRY(ow_quantize_bind(session->model, options->scratch, session->threads, session->report,
                                &session->quantized, error));
        ow_spare_page_cache(&session->quantized, ow_session_peak(session), session->cap);
        for (size_t id = 0; id < session->model->graph.value_count; id++) // the layout has a copy of the graph
            session->layout.graph.values[id].source = session->model->graph.values[id].source;
    }
    const size_t count = output_count(session);
    session->outputs = ow_alloc((has_reference(session) ? 3 : 2) * count, sizeof(float));
    if (!session->outputs)
        return ow_out_of_memory(error);
    session->d_outputs = session->outputs + count;
    session->reference_outputs = has_reference(session) ? session->d_outputs + count : NULL;
    ow_memory_trim();
    return ow_open_with_what_is_granted(session, error);
}

void ow_session_close(ow_session *session) {
    ow_engine_close(session->engine);
    ow_ngram_feed_close(session->ngram_feed);
    ow_free(session->outputs);
    ow_layout_free(&session->layout);
    if (session->device)
        session->device->close(session->device);
    ow_weights_close(&session->quantized);
}

int32_t ow_session_max_length(const ow_session *session) {
    const int64_t chosen = session->options->max_length;
    return chosen > 0 ? (int32_t)chosen : session->model->max_positions;
}

// The default of --warmup stays open, since it follows from the number of updates, which a resumed run may raise.
// So does that of --max-length, which no one number can say: it is another for text than for other records.
ow_options ow_settled_options(const ow_session *session) {
    ow_options options = *session->options;
    options.lr = ow_peak_rate(&options);
    options.attention = 1 + (int)session->attention;
    options.precision = 1 + (int)session->precision;
    options.targets = options.targets ? options.targets : "all-linear";
    options.overwrite = options.resume = false;
    options.config = options.save_held_out = NULL;
    return options;
}
