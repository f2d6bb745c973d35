#include "objective/test_set.h"

#include "base/numbers.h"

#include <math.h>

enum { TEXT_BYTES_PER_TOKEN = 512, COPIES_OF_A_NOTE = 32 }; // with their JSON, as text and as trees

static bool has_examples(const ow_test_set *self) {
    return ow_dataset_size_of(self->dataset, 0).targets > 0;
}

static ow_span last_targets(const int32_t *labels, int32_t length) {
    size_t end = (size_t)ow_sequence_length(labels, length);
    while (end > 1 && labels[end - 1] < 0)
        end--;
    size_t start = end;
    while (start > 1 && labels[start - 1] >= 0)
        start--;
    return (ow_span){start, end};
}

static void add_decoded(ow_test_set *self, ow_span tokens) {
    const ow_tokenizer *tokenizer = self->rollouts.speaker.tokenizer;
    ow_text_truncate(&self->text, 0);
    for (size_t i = tokens.start; i < tokens.end; i++)
        if (i + 1 < tokens.end || !ow_ends_answer(&self->rollouts.speaker, self->ids[i]))
            ow_decode_next(tokenizer, self->ids + tokens.start, i - tokens.start, &self->text);
    ow_json_append_string(&self->note, ow_slice_of_text(&self->text).data, self->text.length);
}

static ow_status note_example(ow_test_set *self, int32_t record, ow_error *error) {
    OW_TRY(ow_dataset_read(self->dataset, record, self->ids, self->labels, error));
    const ow_span answer = last_targets(self->labels, ow_dataset_size_of(self->dataset, record).length);
    ow_text_truncate(&self->note, 0);
    if (answer.start == 1) {
        ow_dataset_describe(self->dataset, record, &self->note);
        return ow_refuse(error, "%s: all of the record is trained on, so it has no prompt whose answer could be scored",
                         ow_slice_of_text(&self->note).data);
    }
    ow_text_add(&self->note, "{\"answer\": ");
    add_decoded(self, answer);
    ow_text_add(&self->note, ", \"prompt\": ");
    add_decoded(self, (ow_span){0, answer.start});
    ow_text_add(&self->note, "}");
    return self->text.failed || self->note.failed ? ow_out_of_memory(error) : OW_OK;
}

ow_status ow_test_set_read(ow_test_set *self, int32_t record, ow_error *error) {
    OW_TRY(has_examples(self) ? note_example(self, record, error)
                              : ow_dataset_read_note(self->dataset, record, &self->note, error));
    return ow_reward_take(self->scorer, self->dataset, record, &self->note, error);
}

ow_decoding_work ow_test_set_work(const ow_test_set *self, int64_t batches) {
    const ow_session *session = self->rollouts.session;
    const ow_stream_totals *all = ow_stream_totals_of(self->stream);
    const int64_t sequences = ow_stream_mean_share(self->stream, batches).segments;
    const int64_t prompt = (all->tokens - all->target_tokens) / (all->records * ow_dataset_sequences(self->dataset));
    return (ow_decoding_work){sequences, sequences * prompt,
                              OW_MIN(session->options->max_new_tokens, ow_session_max_length(session) - prompt)};
}

ow_status ow_test_set_open(ow_test_set *self, const ow_objective *objective, ow_sampler sampler, ow_error *error) {
    ow_session *session = objective->session;
    ow_rollouts *rollouts = &self->rollouts;
    OW_TRY(ow_rollouts_reserve_answers(objective, self->stream, sampler, rollouts, error));
    session->job.answers = ow_test_set_work(self, ow_stream_update_count(self->stream));
    session->job.answers_per_update = 1;
    const int64_t most = ow_stream_largest_share(self->stream)->records,
                  longest = has_examples(self) ? 2 * ow_stream_bounds(self->stream)->pack_keys : 0; // as a pair may be
    self->prompts = ow_rollouts_claim(rollouts, most, sizeof *self->prompts);
    self->scores = ow_rollouts_claim(rollouts, most, sizeof *self->scores);
    self->ids = ow_rollouts_claim(rollouts, longest, sizeof *self->ids);
    self->labels = ow_rollouts_claim(rollouts, longest, sizeof *self->labels);
    if (!self->prompts || !self->scores || !self->ids || !self->labels)
        return ow_out_of_memory(error);
    session->needs.reserved += (uint64_t)rollouts->bounds.pack_keys * TEXT_BYTES_PER_TOKEN;
    if (!self->scorer)
        return OW_OK;
    for (int32_t record = 0; record < ow_dataset_count(self->dataset); record++) {
        OW_TRY(ow_check_stop(session->report, error));
        OW_TRY(ow_test_set_read(self, record, error));
    }
    session->needs.reserved += ow_reward_bytes(self->scorer, most) + self->note.capacity * COPIES_OF_A_NOTE;
    return ow_reward_start(self->scorer, error);
}

// JSON's writer knows what to do with bytes that are not UTF-8.
ow_status ow_test_set_text(ow_test_set *self, int32_t index, ow_error *error) {
    OW_SCOPED(ow_text_free) ow_text quoted = {0};
    ow_rollout_text(&self->rollouts, &self->rollouts.items[index], INT32_MAX, &self->text);
    ow_json_append_string(&quoted, self->text.data, self->text.length);
    json_auto_t *text =
        quoted.failed ? NULL : json_loadb(quoted.data, quoted.length, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    ow_text_truncate(&self->text, 0);
    ow_text_append(&self->text, ow_slice_of_json(text).data, json_string_length(text));
    return !text || self->text.failed ? ow_out_of_memory(error) : OW_OK;
}

static ow_status score_batch(ow_test_set *self, ow_error *error) {
    for (int32_t i = 0; i < self->count; i++) {
        self->scores[i] = NAN;
        if (self->rollouts.items[i].state == OW_NOT_FINITE)
            continue;
        OW_TRY(ow_test_set_read(self, self->prompts[i].record, error));
        OW_TRY(ow_test_set_text(self, i, error));
        OW_TRY(ow_reward_score(self->scorer, &self->text, &self->scores[i], error));
    }
    return ow_reward_flush(self->scorer, error);
}

ow_status ow_test_set_answer(ow_test_set *self, int64_t batch, ow_error *error) {
    ow_update update;
    OW_TRY(ow_stream_get(self->stream, batch, &update, error));
    self->count = update.record_count;
    for (int32_t i = 0; i < self->count; i++) {
        ow_member *prompt = &self->prompts[i];
        *prompt = update.members[(size_t)i * (size_t)ow_dataset_sequences(self->dataset)];
        prompt->record = update.records[i];
        if (has_examples(self))
            prompt->length = (int32_t)last_targets(prompt->labels, prompt->length).start;
    }
    update.members = self->prompts;
    self->rollouts.batch = batch;
    OW_TRY(ow_roll_out(&self->rollouts, &update, 0, error));
    self->answered += self->count;
    for (int32_t i = 0; i < self->count; i++)
        self->cut += self->rollouts.items[i].state == OW_CUT_SHORT;
    return self->scorer ? score_batch(self, error) : OW_OK;
}

ow_status ow_test_set_mean(ow_test_set *self, double *mean, ow_error *error) {
    double sum = 0;
    self->answered = self->cut = 0;
    for (int64_t batch = 0; batch < ow_stream_update_count(self->stream); batch++) {
        OW_TRY(ow_test_set_answer(self, batch, error));
        for (int32_t i = 0; i < self->count; i++)
            sum += self->scores[i];
    }
    OW_TRY(ow_cluster_sum(self->rollouts.session->cluster, &sum, 1, error));
    *mean = sum / ow_dataset_count(self->dataset);
    return OW_OK;
}

void ow_test_set_tell_of_cuts(const ow_test_set *self, const char *whose) {
    const ow_session *session = self->rollouts.session;
    if (self->cut > 0)
        ow_note(session->report, "%lld of the %lld %s reached --max-new-tokens %lld or --max-length %d, and %s cut",
                (long long)self->cut, (long long)self->answered, whose, (long long)session->options->max_new_tokens,
                ow_session_max_length(session), self->cut == 1 ? "was" : "were");
}

void ow_test_set_close(ow_test_set *self) {
    ow_rollouts_free(&self->rollouts);
    ow_text_free(&self->text);
    ow_text_free(&self->note);
}
