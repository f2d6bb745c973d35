// Each piece of advice is a variant of the run that has been planned and timed as the run itself was.
#include "base/numbers.h"
#include "command/plan/forecast.h"
#include "model/quantize.h"
#include "os/system.h"

#include <stdarg.h>
#include <stdio.h>

enum { MOST_SHOWN = 3, GROWTH = 4, SECONDS_IN_A_DAY = 86400 };

typedef struct {
    const ow_task *task;
    const ow_forecast *given;
    struct {
        char options[64];
        double seconds;
    } best[MOST_SHOWN + 1]; // the shortest first
    int count;
} advisor;

// Keeps it if it saves a tenth.
static void OW_PRINTF(3, 4) offer(advisor *a, double seconds, const char *format, ...) {
    if (seconds > 0.9 * ow_run_seconds(a->given))
        return;
    int at = a->count;
    for (; at > 0 && a->best[at - 1].seconds > seconds; at--)
        a->best[at] = a->best[at - 1];
    va_list values;
    va_start(values, format);
    vsnprintf(a->best[at].options, sizeof a->best[at].options, format, values);
    va_end(values);
    a->best[at].seconds = seconds;
    a->count = OW_MIN(a->count + 1, MOST_SHOWN);
}

typedef struct {
    ow_job job;
    ow_budget budget;
    ow_precision precision;
    int64_t growth;
} variant;

static variant as_given(const advisor *a) {
    const ow_session *session = &a->task->session;
    return (variant){session->job, session->budget, session->precision, 1};
}

// One that does not fit saves nothing.
static ow_status time_variant(const advisor *a, const variant *v, double *seconds, ow_error *error) {
    OW_SCOPED(ow_layout_free) ow_layout layout = {0};
    ow_forecast f = *a->given;
    bool fits;
    OW_TRY(ow_plan_fastest(&v->job, &v->budget, &layout, &fits, error));
    if (v->precision != a->task->session.precision)
        f.rates.flops_per_second = 0;
    if (memcmp(&v->job.bounds, &a->task->session.job.bounds, sizeof f.largest) != 0)
        f.largest = v->job.bounds;
    if (fits)
        OW_TRY(ow_forecast_run(a->task, &layout, v->precision, v->growth, &f, error));
    *seconds = ow_run_seconds(&f);
    return OW_OK;
}

static ow_status try_more_memory(advisor *a, ow_error *error) {
    const ow_session *session = &a->task->session;
    ow_device *device = session->device;
    const bool on_card = ow_has_own_memory(device);
    const uint64_t free = ow_available_bytes() / 5 * 4 / OW_GIB * OW_GIB;
    double seconds;
    if (free > session->cap && !device->shares_ram) {
        variant v = as_given(a);
        *(on_card ? &v.budget.host_bytes : &v.budget.bytes) += free - session->cap;
        OW_TRY(time_variant(a, &v, &seconds, error));
        offer(a, seconds, "--memory %lluG", (unsigned long long)(free / OW_GIB));
    }
    if (on_card && session->options->device_memory > 0 && !device->shares_ram) {
        variant v = as_given(a);
        v.budget.bytes = device->free_bytes(device);
        OW_TRY(time_variant(a, &v, &seconds, error));
        offer(a, seconds, "no --device-memory");
    }
    return OW_OK;
}

static void grow(ow_pack_bounds *bounds) {
    int64_t *const totals[] = {&bounds->packs, &bounds->rows, &bounds->targets, &bounds->segments, &bounds->context};
    for (size_t i = 0; i < OW_COUNT(totals); i++)
        *totals[i] *= GROWTH;
}

// The same tokens in fewer updates read the weights less often.
static ow_status try_larger_updates(advisor *a, ow_error *error) {
    const ow_options *options = a->task->options;
    const ow_stream *stream = a->task->data.stream;
    variant v = as_given(a);
    if (options->steps > 0 || (stream && ow_stream_update_count(stream) < GROWTH) ||
        v.job.cache.keys > INT32_MAX / GROWTH)
        return OW_OK;
    v.growth = GROWTH;
    grow(&v.job.bounds);
    if (v.job.decoding_passes > 0 || v.job.answers.passes > 0) {
        grow(&v.job.decoding);
        v.job.cache = (ow_cache_size){GROWTH * v.job.cache.keys, GROWTH * v.job.cache.sequences};
    }
    double seconds;
    OW_TRY(time_variant(a, &v, &seconds, error));
    offer(a, seconds, "--batch-%s %lld", options->batch_tokens > 0 ? "tokens" : "size",
          (long long)GROWTH * (options->batch_tokens > 0 ? options->batch_tokens : options->batch_size));
    return OW_OK;
}

static ow_status try_quantizing(advisor *a, ow_error *error) {
    ow_model model = *a->task->session.model;
    variant v = as_given(a);
    if (v.job.full || a->task->options->quantize == OW_QUANTIZE_NF4)
        return OW_OK;
    ow_graph_copy(v.job.forward, &model.graph);
    if (!model.graph.failed)
        ow_quantize_mark(&model, OW_NF4);
    OW_SCOPED(ow_graph_free) ow_graph graph = model.graph;
    OW_TRY(ow_graph_status(&graph, error));
    v.job.forward = &graph;
    double seconds;
    OW_TRY(time_variant(a, &v, &seconds, error));
    offer(a, seconds, "--quantize nf4");
    return OW_OK;
}

static ow_status try_int8(advisor *a, ow_error *error) {
    variant v = as_given(a);
    const ow_op product = {OW_OP_LINEAR, .attributes = {1, OW_PRECISION_INT8}};
    if (v.precision == OW_PRECISION_INT8 || v.job.device->refusal(v.job.device, &product))
        return OW_OK;
    OW_SCOPED(ow_graph_free) ow_graph graph = {0};
    ow_graph_copy(v.job.forward, &graph);
    OW_TRY(ow_graph_status(&graph, error));
    v.precision = OW_PRECISION_INT8;
    for (ow_node *node = graph.nodes; node < graph.nodes + graph.node_count; node++)
        node->attributes.precision = node->is_layer ? v.precision : node->attributes.precision;
    v.job.forward = &graph;
    double seconds;
    OW_TRY(time_variant(a, &v, &seconds, error));
    offer(a, seconds, "--precision int8");
    return OW_OK;
}

static ow_status try_shorter_completions(advisor *a, ow_error *error) {
    variant v = as_given(a);
    ow_pack_bounds *bounds = &v.job.bounds;
    const int64_t dropped = v.job.decoding_passes / 2 * v.job.cache.sequences;
    if (dropped == 0 && v.job.answers.passes < 2)
        return OW_OK;
    v.job.decoding_passes -= v.job.decoding_passes / 2;
    v.job.answers.passes -= v.job.answers.passes / 2;
    v.job.cache.keys = (int32_t)OW_MAX(v.job.cache.keys - dropped, v.job.decoding.pack_keys);
    bounds->rows = OW_MAX(bounds->rows - dropped, bounds->pack_rows);
    bounds->targets = OW_MAX(bounds->targets - dropped, bounds->pack_targets);
    double seconds;
    OW_TRY(time_variant(a, &v, &seconds, error));
    offer(a, seconds, "--max-new-tokens %lld", (long long)OW_MAX(v.job.decoding_passes, v.job.answers.passes));
    return OW_OK;
}

// These leave the layout as it is. By default a run of any length has about as many evaluations.
static void try_doing_less(advisor *a) {
    const ow_options *options = a->task->options;
    const ow_forecast *f = a->given;
    const int64_t updates = ow_stream_update_count(a->task->data.stream), every = options->eval_every;
    const double all = ow_run_seconds(f), evaluation = f->evaluation_seconds / ow_occasions(updates, every),
                 sample = f->sampling_seconds;
    if (options->steps == 0 && options->epochs > 1) {
        const int64_t fewer = ow_ceil_div(updates, options->epochs);
        offer(a,
              f->training_seconds / (double)options->epochs + evaluation * ow_occasions(fewer, every) +
                  sample * ow_sample_occasions(a->task, fewer),
              "--epochs 1");
    }
    if (every > 0)
        offer(a, all - f->evaluation_seconds + evaluation * ow_occasions(updates, GROWTH * every), "--eval-every %lld",
              (long long)every * GROWTH);
    offer(a, all - f->sample_seconds, "no --sample-prompt");
}

ow_status ow_advise(const ow_task *task, const ow_forecast *f, ow_text *text, ow_error *error) {
    const double waiting = f->waiting;
    if (waiting < 0.1 && ow_run_seconds(f) < SECONDS_IN_A_DAY)
        return OW_OK;
    advisor a = {task, f};
    if (ow_layout_offload(&task->session.layout) != OW_OFFLOAD_NONE ||
        task->session.layout.choices.kept_blocks < task->session.layout.graph.block_count) {
        OW_TRY(try_more_memory(&a, error));
        OW_TRY(try_larger_updates(&a, error));
        OW_TRY(try_quantizing(&a, error));
    }
    OW_TRY(try_int8(&a, error));
    OW_TRY(try_shorter_completions(&a, error));
    if (task->data.stream)
        try_doing_less(&a);
    ow_text_add(text, "advice: ");
    if (waiting >= 0.1)
        ow_text_addf(text, "compute would wait for transfers %.0f%% of the time. ", 100 * waiting);
    if (a.count == 0)
        ow_text_add(text,
                    "No one option saves a tenth of the time; try less data, a smaller model or a faster device.\n");
    else
        ow_text_addf(text, "%s would take, with\n", task->data.stream ? "The run" : "That update's tokens");
    for (int i = 0; i < a.count; i++)
        ow_text_addf(text, "  %-27s %s\n", a.best[i].options, ow_duration_label(a.best[i].seconds).text);
    return OW_OK;
}
