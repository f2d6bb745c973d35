#include "command/plan/forecast.h"

#include "base/numbers.h"
#include "selftest/rates.h"

#include <math.h>
#include <string.h>

static const double assumed_bytes_per_second = 1e9;

// The file whose tensors reach furthest. In a quantized checkpoint that is the view that assembles their rows, which
// is slower than the disk under it.
static ow_status measure_disk(const ow_weights *weights, double *bytes_per_second, ow_error *error) {
    const ow_stored_tensor *last = weights->tensors;
    for (const ow_stored_tensor *t = weights->tensors; t < weights->tensors + weights->tensor_count; t++)
        last = t->offset + t->bytes > last->offset + last->bytes ? t : last;
    for (size_t i = 0; i < weights->file_count; i++)
        ow_file_bypass_cache(weights->files[i]);
    return ow_measure_reading(last->file, last->offset + last->bytes, bytes_per_second, error);
}

ow_status ow_measure_transfers(const ow_session *session, ow_rates *rates, ow_error *error) {
    *rates = (ow_rates){.bytes_per_second = assumed_bytes_per_second};
    if (session->model->weights.tensor_count > 0)
        OW_TRY(measure_disk(&session->model->weights, &rates->bytes_per_second, error));
    double back;
    if (session->device->data_sheet)
        rates->bus_bytes_per_second = session->device->data_sheet->bus_bytes_per_second;
    else if (ow_has_own_memory(session->device))
        OW_TRY(ow_measure_bus(session->device, &rates->bus_bytes_per_second, &back, error));
    return OW_OK;
}

// The rate of arithmetic is the one at which the layout's count of it takes as long as its launches do. The dry run's
// records are all of one length.
static ow_status count_launches(const ow_task *task, const ow_layout *layout, ow_forecast *f, ow_error *error) {
    const double passes = (double)(layout->job.decoding_passes * layout->decoding_groups);
    ow_pack_bounds even = f->largest;
    even.pack_keys = OW_MIN(ow_ceil_div(even.rows, even.segments), even.pack_keys);
    const ow_cost update = ow_update_cost(layout, &even, OW_STEP);
    OW_TRY(ow_layout_dry_run(layout, &f->largest, task->report, &f->counts, error));
    f->rates.flops_per_second = (ow_cost_work(&update) + passes * ow_cost_work(&layout->decoding_cost)) /
                                (f->counts.update.seconds + passes * f->counts.token.seconds);
    return OW_OK;
}

// Attention is not rounded as products are: the CPU runs it in f32, and a GPU in the fastest of its floats.
static ow_status measure_arithmetic(const ow_layout *layout, ow_precision precision, double *rate, ow_error *error) {
    ow_device *device = layout->job.device;
    const ow_precision of_attention =
        ow_has_own_memory(device) && precision != OW_PRECISION_F32 ? device->fastest_float : OW_PRECISION_F32;
    const double share = layout->cost.attention_flops / ow_cost_work(&layout->cost);
    OW_TRY(ow_measure_products(device, precision, rate, error));
    double attention_rate = *rate;
    if (of_attention != precision)
        OW_TRY(ow_measure_products(device, of_attention, &attention_rate, error));
    *rate = 1 / (share / attention_rate + (1 - share) / *rate);
    return OW_OK;
}

// On a card a pass of decoding waits for memory and launches, which the rate of training's arithmetic does not tell.
static double decoding_seconds(const ow_layout *layout, const ow_forecast *f, ow_decoding_work work) {
    if (work.passes == 0)
        return 0;
    const ow_cost cost = ow_decoding_cost(layout, work);
    const int64_t passes = work.passes * ow_ceil_div(work.sequences, layout->cache.sequences);
    return fmax(ow_cost_seconds(layout, &cost, f->rates), (double)passes * f->counts.token.seconds);
}

static double evaluation_seconds(const ow_task *task, const ow_layout *layout, const ow_forecast *f, int64_t growth) {
    const ow_stream *stream = task->data.held_out_stream;
    const int64_t batches = ow_ceil_div(ow_stream_update_count(stream), growth);
    const ow_cost batch = ow_usual_update_cost(layout, stream, batches, OW_FORWARD);
    const double losses = (double)batches * ow_cost_seconds(layout, &batch, f->rates);
    if (!task->scored.scorer)
        return losses;
    ow_decoding_work work = ow_test_set_work(&task->scored, batches);
    work.passes = layout->job.answers.passes; // a variant may have fewer
    return losses + (double)batches * decoding_seconds(layout, f, work);
}

static ow_status time_samples(const ow_layout *layout, const ow_samples *samples, ow_forecast *f, ow_error *error) {
    ow_device *device = layout->job.device;
    if (samples->forward_passes == 0) {
        f->sampling_seconds = decoding_seconds(layout, f, (ow_decoding_work){1, 1, samples->decoded_tokens});
        return OW_OK;
    }
    if (device->data_sheet)
        f->f32_flops_per_second = device->data_sheet->flops_per_second[OW_PRECISION_F32];
    else if (f->f32_flops_per_second == 0)
        OW_TRY(ow_measure_products(device, OW_PRECISION_F32, &f->f32_flops_per_second, error));
    const ow_cost pass = ow_update_cost(layout, &samples->forward_size, OW_FORWARD);
    f->sampling_seconds = (double)samples->forward_passes * ow_cost_seconds(layout, &pass, f->rates) +
                          samples->f32_flops / f->f32_flops_per_second;
    return OW_OK;
}

double ow_occasions(int64_t updates, int64_t period) {
    return (double)(1 + (period > 0 ? ow_ceil_div(updates, period) : 1));
}

// Every multiple of either period before the end, and the two ends.
double ow_sample_occasions(const ow_task *task, int64_t updates) {
    const int64_t every = task->options->sample_every, period = task->samples ? task->samples->period : 0;
    int64_t count = (int64_t)ow_occasions(updates, every);
    for (int64_t update = period; period > 0 && update < updates; update += period)
        count += every == 0 || update % every != 0;
    return (double)count;
}

ow_status ow_forecast_run(const ow_task *task, const ow_layout *layout, ow_precision precision, int64_t growth,
                          ow_forecast *f, ow_error *error) {
    const ow_data *data = &task->data;
    if (task->session.device->data_sheet)
        OW_TRY(count_launches(task, layout, f, error));
    else if (f->rates.flops_per_second == 0)
        OW_TRY(measure_arithmetic(layout, precision, &f->rates.flops_per_second, error));
    const bool is_whole = memcmp(&f->largest, &layout->job.bounds, sizeof f->largest) == 0;
    f->cost = is_whole ? layout->cost : ow_update_cost(layout, &f->largest, OW_STEP);
    if (task->samples)
        OW_TRY(time_samples(layout, task->samples, f, error));
    f->update_seconds = ow_cost_seconds(layout, &f->cost, f->rates);
    f->compute_seconds = ow_cost_work(&f->cost) / f->rates.flops_per_second;
    f->training_seconds = f->update_seconds / (double)growth;
    f->waiting = 1 - f->compute_seconds / f->update_seconds;
    if (!data->stream)
        return OW_OK;
    const ow_options *options = task->options;
    const int64_t updates = ow_ceil_div(ow_stream_update_count(data->stream), growth);
    const ow_cost usual = ow_usual_update_cost(layout, data->stream, updates, OW_STEP);
    const double seconds = ow_cost_seconds(layout, &usual, f->rates),
                 further_step = seconds - ow_cost_seconds(layout, &layout->sampling_cost, f->rates); // of --reuse
    f->waiting = 1 - ow_cost_work(&usual) / f->rates.flops_per_second / seconds;
    f->training_seconds = (double)updates * (seconds + (double)(options->reuse - 1) * further_step);
    if (data->held_out_stream) {
        const int64_t period = ow_ceil_div(ow_held_out_period(options, data), options->eval_every > 0 ? 1 : growth);
        f->evaluation_seconds = ow_occasions(updates, period) * evaluation_seconds(task, layout, f, growth);
    }
    if (task->samples)
        f->sample_seconds = ow_sample_occasions(task, updates) * f->sampling_seconds;
    return OW_OK;
}
