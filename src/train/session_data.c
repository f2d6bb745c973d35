// A session's records, and the updates that they form.
#include "train/session.h"

#include "base/numbers.h"

enum { DEFAULT_MAX_LENGTH = 4096 };

// NULL, or why records may not share prefixes though the user did not forbid it.
static const char *obstacle_to_sharing(const ow_session *session) {
    if (ow_session_trains(session) && session->options->dropout > 0)
        return "dropout gives each its own noise";
    const char *in_model = ow_model_obstacle_to_sharing(&session->model, ow_session_max_length(session));
    if (in_model)
        return in_model;
    return session->options->attention == 1 + OW_ATTENTION_CUDNN ? "cudnn attention cannot do that" : NULL;
}

bool ow_session_shares_prefixes(const ow_session *session) {
    return !session->options->no_share_prefix && !obstacle_to_sharing(session);
}

int32_t ow_session_max_length(const ow_session *session) {
    int64_t chosen = session->options->max_length;
    return chosen > 0 ? (int32_t)chosen : OW_MIN(DEFAULT_MAX_LENGTH, session->model.max_positions);
}

ow_status ow_session_read_data(ow_session *session, ow_error *error) {
    const ow_options *options = session->options;
    const ow_model *model = &session->model;
    if (ow_session_max_length(session) > model->max_positions)
        ow_warn(session->report, "--max-length %d is past the %d positions that the model was made for",
                ow_session_max_length(session), model->max_positions);
    const ow_dataset_options reading = {
        .path = options->data,
        .model_folder = session->folder,
        .chat_template = options->chat_template,
        .adapter_template = options->raw ? NULL : session->adapter.chat_template,
        .columns = options->columns,
        .scratch = options->scratch,
        .raw = options->raw,
        .train_on_all = options->train_on == OW_TRAIN_ON_ALL,
        .max_length = ow_session_max_length(session),
        .vocabulary = model->vocabulary,
        .eos = model->stop_token_count > 0 ? model->stop_tokens[0] : -1,
        .threads = session->threads,
        .memory = session->cap,
    };
    return ow_dataset_open(&reading, session->report, &session->dataset, error);
}

ow_status ow_session_stream(ow_session *session, ow_error *error) {
    const ow_options *options = session->options;
    if (!options->no_share_prefix && obstacle_to_sharing(session))
        ow_note(session->report, "records do not share prefixes, since %s", obstacle_to_sharing(session));
    const ow_stream_options streaming = {
        .epochs = ow_session_trains(session) ? options->epochs : 1,
        .steps = ow_session_trains(session) ? options->steps : 0,
        .batch_size = options->batch_size,
        .batch_tokens = options->batch_tokens,
        .pack_tokens = options->pack_tokens,
        .shuffle = ow_session_trains(session) && !options->no_shuffle,
        .share_prefixes = ow_session_shares_prefixes(session),
        .seed = (uint64_t)options->seed,
    };
    return ow_stream_open(session->dataset, &streaming, session->report, &session->stream, error);
}

ow_pack_bounds ow_session_bounds(const ow_session *session) {
    return *ow_stream_bounds(session->stream);
}
