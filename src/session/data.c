#include "session/data.h"

#include "base/numbers.h"
#include "data/mixture.h"

#include <math.h>

// By default a run has at most ten measurements after the baseline, and they read at most a quarter as many tokens as
// it trains on. A token costs them under half of what it costs training.
enum { MOST_MEASUREMENTS = 10, TRAINED_PER_HELD_OUT_TOKEN = 4 };

// A share takes at least one record.
ow_status ow_data_split(ow_data *data, const ow_options *options, const ow_callbacks *report, ow_error *error) {
    const double split = options->eval_split;
    if (split == 0 || data->held_out)
        return OW_OK;
    const int32_t total = ow_dataset_count(data->dataset);
    const double count = split >= 1 ? split : fmax(round(split * total), 1);
    if (count >= total)
        return ow_refuse(error, "--eval-split %g would leave none of the data's %d record%s to train on", split, total,
                         total == 1 ? "" : "s");
    ow_split_options request = {(int32_t)count, (uint64_t)options->seed, data->by_first_rules};
    ow_status status = ow_dataset_split(data->dataset, request, &data->held_out, error);
    if (status == OW_REFUSED && !options->save_held_out) { // which writes whole documents
        request.parts_groups = true;
        status = ow_dataset_split(data->dataset, request, &data->held_out, error);
        if (status == OW_OK)
            ow_warn(report, "the records are pieces of one document, or equal, so the held-out ones resemble those "
                            "that are trained on; for the loss on new text, give that as --eval-data");
    }
    OW_TRY(status);
    const int32_t held = ow_dataset_count(data->held_out);
    if (held == request.count)
        ow_note(report, "holding out %d of %d records", held, total);
    else
        ow_note(report,
                "holding out %d of %d records, and not %d, since %sthe pieces of a document, and equal records, stay "
                "together",
                held, total, request.count, options->mix ? "each --data gives some, and " : "");
    return OW_OK;
}

static ow_status check_mixture(const ow_data *data, const ow_options *options, const ow_callbacks *report,
                               ow_error *error) {
    const ow_data_sources *sources = ow_dataset_sources(data->dataset);
    int32_t quotas[OW_MOST_SOURCES];
    ow_mixture_quotas(sources, options->shares, quotas);
    for (int32_t source = 0; source < sources->count; source++) {
        const char *name = options->data_list.items[source];
        const int32_t size = ow_source_size(sources, source), total = ow_dataset_count(data->dataset);
        if (size == 0)
            return ow_refuse(error, "--mix: %s has no record left to train on; leave it out", name);
        if (quotas[source] == 0)
            return ow_refuse(error, "--mix %.80s gives %s none of an epoch's %d records; raise its share", options->mix,
                             name, total);
        ow_note(report, "%s gives %d of an epoch's %d records, which is %.3g times its %d", name, quotas[source], total,
                (double)quotas[source] / size, size);
    }
    return OW_OK;
}

ow_status ow_data_stream(ow_data *data, const ow_options *options, const ow_cluster *cluster,
                         const ow_callbacks *report, ow_error *error) {
    ow_stream_options streaming = {
        .epochs = ow_options_train(options) ? options->epochs : 1,
        .steps = ow_options_train(options) ? options->steps : 0,
        .batch_size = options->batch_size,
        .batch_tokens = options->batch_tokens,
        .pack_tokens = options->pack_tokens,
        .shuffle = ow_options_train(options) && !options->no_shuffle,
        .share_prefixes = data->shares_prefixes,
        .seed = (uint64_t)options->seed,
        .rank = cluster->rank,
        .ranks = cluster->ranks,
        .shares = options->shares,
    };
    if (options->shares)
        OW_TRY(check_mixture(data, options, report, error));
    OW_TRY(ow_stream_open(data->dataset, &streaming, report, &data->stream, error));
    if (!data->held_out)
        return OW_OK;
    streaming.epochs = 1;
    streaming.steps = 0;
    streaming.shuffle = false;
    streaming.shares = NULL;
    streaming.parts_sources = true;
    return ow_stream_open(data->held_out, &streaming, report, &data->held_out_stream, error);
}

void ow_data_close(ow_data *data) {
    ow_stream_close(data->held_out_stream);
    ow_dataset_close(data->held_out);
    ow_stream_close(data->stream);
    ow_dataset_close(data->dataset);
}

int64_t ow_held_out_period(const ow_options *options, const ow_data *data) {
    if (options->eval_every > 0)
        return options->eval_every;
    const int64_t affordable = ow_stream_totals_of(data->stream)->tokens / TRAINED_PER_HELD_OUT_TOKEN /
                               ow_stream_totals_of(data->held_out_stream)->tokens;
    return ow_ceil_div(ow_stream_update_count(data->stream), OW_MIN(OW_MAX(affordable, 1), MOST_MEASUREMENTS));
}

ow_pack_bounds ow_data_bounds(const ow_data *data) {
    ow_pack_bounds bounds = *ow_stream_bounds(data->stream);
    if (data->held_out_stream)
        ow_cover_bounds(&bounds, ow_stream_bounds(data->held_out_stream));
    return bounds;
}

ow_cost ow_usual_update_cost(const ow_layout *layout, const ow_stream *stream, int64_t updates, ow_phase last) {
    if (layout->job.decoding_passes > 0)
        return last == OW_FORWARD ? layout->sampling_cost : layout->cost;
    const ow_pack_bounds mean = ow_stream_mean_share(stream, updates);
    return ow_update_cost(layout, &mean, last);
}

ow_pack_bounds ow_assumed_bounds(const ow_options *options, int64_t sequences, int64_t context, int64_t targets) {
    const int64_t length = context + targets;
    const int64_t records =
        options->batch_tokens > 0 ? OW_MAX(options->batch_tokens / (sequences * length), 1) : options->batch_size;
    const int64_t count = records * sequences; // a record's sequences share a pack, however long they are
    const int64_t per_pack = OW_MIN(OW_MAX(options->pack_tokens / (sequences * length), 1), records) * sequences;
    return (ow_pack_bounds){ow_ceil_div(count, per_pack),
                            per_pack * length,
                            per_pack * targets,
                            length,
                            count * length,
                            count * targets,
                            count,
                            count * context};
}

ow_stream_totals ow_data_largest_share(const ow_data *data, const ow_pack_bounds *assumed) {
    if (!data->stream)
        return (ow_stream_totals){.records = assumed->segments, .tokens = assumed->rows};
    const ow_stream_totals *trained = ow_stream_largest_share(data->stream),
                           *held = data->held_out_stream ? ow_stream_largest_share(data->held_out_stream) : trained;
    return (ow_stream_totals){.records = OW_MAX(trained->records, held->records),
                              .tokens = OW_MAX(trained->tokens, held->tokens)};
}
