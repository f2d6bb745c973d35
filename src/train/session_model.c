// Finding the model that the user named, and its weights.
#include "train/session.h"

#include "base/path.h"
#include "format/hub.h"

static bool is_local(const ow_session *session) {
    return ow_path_is_folder(session->options->model);
}

static ow_status bind_weights(ow_session *session, ow_error *error) {
    session->has_weights = true;
    return ow_model_bind(&session->model, session->report, error);
}

// A hub model's weights are fetched only once the run is known to fit, so that no mistake costs a download.
ow_status ow_session_open_model(ow_session *session, ow_error *error) {
    const ow_command command = session->options->command;
    OW_TRY(ow_hub_resolve(session->options->model, false, session->report, &session->folder, error));
    OW_TRY(ow_model_open(session->folder, session->report, &session->model, error));
    if (command == OW_INSPECT || !is_local(session) || (command == OW_PLAN && !ow_checkpoint_exists(session->folder)))
        return OW_OK;
    return bind_weights(session, error);
}

ow_status ow_session_fetch_weights(ow_session *session, ow_error *error) {
    char *folder;
    OW_TRY(ow_hub_resolve(session->options->model, true, session->report, &folder, error));
    const bool same = ow_path_same(folder, session->folder);
    ow_free(folder);
    if (!same)
        return ow_fail(error, "%s changed on the hub just now; run the command again", session->options->model);
    return bind_weights(session, error);
}
