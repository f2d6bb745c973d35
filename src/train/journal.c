#include "train/journal.h"

struct ow_journal {
    ow_session *session;
};

json_t *ow_journal_names(const ow_session *session) {
    (void)session;
    return json_array();
}

ow_status ow_journal_open(ow_session *session, ow_journal **journal, ow_error *error) {
    *journal = ow_alloc(1, sizeof **journal);
    if (!*journal)
        return ow_out_of_memory(error);
    (*journal)->session = session;
    return OW_OK;
}

ow_status ow_journal_begin(ow_journal *journal, int64_t updates_done, ow_error *error) {
    (void)journal, (void)updates_done, (void)error;
    return OW_OK;
}

ow_status ow_journal_update(ow_journal *journal, const ow_metrics *metrics, ow_error *error) {
    (void)journal, (void)metrics, (void)error;
    return OW_OK;
}

ow_status ow_journal_held_out(ow_journal *journal, int64_t step, double loss, ow_error *error) {
    (void)error;
    const ow_callbacks *report = journal->session->report;
    if (report->held_out)
        report->held_out(report->user, step, loss);
    return OW_OK;
}

ow_status ow_journal_finish(ow_journal *journal, ow_status status, ow_error *error) {
    (void)journal, (void)error;
    return status;
}

void ow_journal_close(ow_journal *journal) {
    ow_free(journal);
}
