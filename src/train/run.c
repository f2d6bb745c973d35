// The library's entry point.
#include "train/commands.h"
#include "train/export.h"
#include "train/inspect.h"
#include "train/journal.h"
#include "train/options/sources.h"
#include "train/pictures/studio.h"

// A plan counts the journal's memory, as training does.
static ow_status plan(ow_session *session, ow_error *error) {
    ow_journal *journal;
    ow_status status = ow_journal_open(session, &journal, error);
    if (status == OW_OK)
        status = ow_explain_plan(session, error);
    ow_journal_close(journal);
    return status;
}

static ow_status run_in_session(ow_session *session, ow_error *error) {
    switch (session->options->command) {
    case OW_TRAIN:
        OW_TRY(ow_prepare_training(session, error));
        return ow_train(session, error);
    case OW_PLAN:
        return plan(session, error);
    case OW_EVAL:
        return ow_evaluate(session, error);
    case OW_GENERATE:
        return session->studio ? ow_generate_picture(session, error) : ow_generate(session, error);
    case OW_EXPORT:
        return ow_export(session, error);
    default:
        OW_TRY(ow_session_read_data(session, error));
        if (session->studio)
            return ow_studio_inspect(session, error);
        return ow_inspect_dataset(session->dataset, session->folder, session->options->json, session->report, error);
    }
}

static ow_status run(const ow_options *options, const ow_callbacks *report, ow_error *error) {
    if (options->command == OW_DOCTOR)
        return ow_doctor(options, report, error);
    ow_session session;
    ow_status status = ow_session_open(&session, options, report, error);
    if (status == OW_OK)
        status = run_in_session(&session, error);
    return ow_session_end(&session, status, error);
}

const char *ow_version(void) {
    return OW_VERSION;
}

ow_status ow_run(const ow_options *options, const ow_callbacks *callbacks, ow_error *error) {
    const ow_callbacks report = ow_callbacks_from(callbacks);
    ow_options *complete;
    ow_status status = ow_options_complete(options, &report, &complete, error);
    if (status == OW_OK)
        status = run(complete, &report, error);
    ow_options_free(complete);
    return status;
}
