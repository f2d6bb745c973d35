#include "task/text/text.h"

#include "base/numbers.h"
#include "format/json.h"
#include "generate/answer.h"
#include "objective/test_set.h"
#include "report/escape.h"

#include <string.h>

enum { USUAL_CHAT_LENGTH = 4096 };  // its KV cache is claimed before the first turn
enum { MOST_BYTES_PER_TOKEN = 32 }; // on average: a turn with more is not tokenized, which would cost memory

#define NOT_FINITE "the model's output is not finite; check the files of the model and the adapter"

// Without the object's braces.
static void add_answer_as_json(ow_text *line, const ow_text *text, const int32_t *ids, int32_t count, bool was_cut) {
    ow_text_add(line, "\"text\": ");
    ow_json_append_string(line, text->data, text->length);
    ow_text_add(line, ", \"token_ids\": [");
    for (int32_t i = 0; i < count; i++)
        ow_text_addf(line, "%s%d", i ? ", " : "", ids[i]);
    ow_text_addf(line, "], \"finish_reason\": \"%s\"", was_cut ? "length" : "stop");
}

static ow_status show_answer(ow_answerer *a, ow_error *error) {
    const ow_session *session = a->session;
    OW_TRY(ow_answer(a, session->options->max_new_tokens, error));
    if (a->outcome == OW_ANSWER_NOT_FINITE)
        return ow_fail(error, NOT_FINITE);
    OW_SCOPED(ow_text_free) ow_text rest = {0};
    if (!a->streams) {
        ow_text_add(&rest, "{");
        add_answer_as_json(&rest, &a->text, a->ids, a->count, a->outcome == OW_ANSWER_CUT);
        ow_text_add(&rest, "}");
    }
    ow_text_add(&rest, "\n");
    if (rest.failed)
        return ow_out_of_memory(error);
    ow_output(session->report, rest.data, rest.length);
    if (a->outcome == OW_ANSWER_CUT && a->streams)
        ow_note(session->report, "the answer was cut after %d token%s, %s", a->count, a->count == 1 ? "" : "s",
                a->count == session->options->max_new_tokens ? "by --max-new-tokens"
                : session->options->prompt                   ? "where the model has no more room"
                                                             : "by --max-length");
    return OW_OK;
}

static ow_status answer_prompt(ow_task *task, ow_answerer *a, ow_error *error) {
    const ow_session *session = a->session;
    OW_TRY(ow_answerer_ask(a, "--prompt", session->options->prompt, error));
    const int32_t length = (int32_t)a->prompt.count;
    a->sampler.seed = ow_prompt_seed(a->sampler.seed, a->prompt.ids, length);
    a->sampler.draws = (uint64_t)length;
    OW_TRY(ow_answerer_reserve(
        a, (int32_t)OW_MIN(length + session->options->max_new_tokens, session->model->max_positions), length, error));
    OW_TRY(ow_task_launch(task, error));
    OW_TRY(show_answer(a, error));
    if (a->count > 1)
        ow_note(session->report, "decoded %d tokens at %.2f tokens/s", a->count, (a->count - 1) / a->seconds);
    return OW_OK;
}

// Makes the prompt of the messages and one more turn, less the oldest exchanges if the answer needs their room.
// OW_REFUSED leaves the messages as they were.
static ow_status add_question(ow_answerer *a, json_t *messages, const char *turn, ow_error *error) {
    const size_t capacity = (size_t)a->decoder.capacity;
    const size_t wanted = capacity - OW_MIN((size_t)a->session->options->max_new_tokens, capacity / 2);
    if (!ow_is_text(turn))
        return ow_refuse(error, "it is not UTF-8 text");
    const bool huge = strlen(turn) > capacity * MOST_BYTES_PER_TOKEN;
    if (!huge)
        OW_TRY(ow_answerer_ask(a, "it", turn, error));
    if (huge || a->prompt.count >= capacity)
        return ow_refuse(error, "it leaves no room for an answer in the %zu tokens of --max-length", capacity);
    OW_TRY(ow_add_question(a, messages, turn, error));
    for (bool said = false;; said = true) {
        if (ow_answerer_encode(a, messages, error) != OW_OK)
            return OW_FAILED;
        if (a->prompt.count <= wanted || json_array_size(messages) == 1)
            return OW_OK;
        json_array_remove(messages, 0);
        json_array_remove(messages, 0);
        if (!said)
            ow_note(a->session->report, "the oldest turns are forgotten, to fit the %zu tokens of --max-length",
                    capacity);
    }
}

static ow_status chat(ow_task *task, ow_answerer *a, ow_error *error) {
    json_auto_t *messages = json_array();
    const ow_session *session = a->session;
    const ow_callbacks *report = session->report;
    const int32_t capacity = session->options->max_length > 0
                                 ? ow_session_max_length(session)
                                 : OW_MIN(USUAL_CHAT_LENGTH, session->model->max_positions);
    if (!messages)
        return ow_out_of_memory(error);
    OW_TRY(ow_answerer_ask(a, "--system", "Hi", error)); // so that what the template refuses costs no loading
    OW_TRY(ow_answerer_reserve(a, capacity, capacity, error));
    OW_TRY(ow_task_launch(task, error));
    ow_note(report, "there is no --prompt, so each line of input is %s",
            a->converses ? "a turn of a chat" : "continued, on its own");
    int64_t turns = 0, refused = 0;
    for (const char *turn; (turn = report->input(report->user));) {
        const ow_status status = add_question(a, messages, turn, error);
        turns++;
        if (status == OW_REFUSED) { // the conversation so far is worth keeping
            ow_warn(report, "turn %lld is not answered: %s", (long long)turns, error->message);
            refused++;
            continue;
        }
        OW_TRY(status);
        OW_TRY(show_answer(a, error));
        OW_TRY(ow_add_turn(messages, "assistant", a->text.data, a->text.length, error));
        if (!a->converses)
            json_array_clear(messages);
    }
    OW_TRY(ow_check_stop(report, error));
    return refused > 0 ? ow_refuse(error, "not answered: %lld of %lld turns", (long long)refused, (long long)turns)
                       : OW_OK;
}

static ow_status show_record(ow_test_set *test, int32_t index, ow_error *error) {
    const ow_session *session = test->rollouts.session;
    const ow_rollout *answer = &test->rollouts.items[index];
    OW_SCOPED(ow_text_free) ow_text place = {0};
    OW_SCOPED(ow_text_free) ow_text line = {0};
    ow_dataset_describe(test->dataset, test->prompts[index].record, &place);
    OW_TRY(place.failed ? ow_out_of_memory(error) : ow_test_set_text(test, index, error));
    if (answer->state == OW_NOT_FINITE)
        return ow_fail(error, "%s: " NOT_FINITE, place.data);
    if (session->options->json) {
        ow_text_add(&line, "{");
        add_answer_as_json(&line, &test->text, answer->ids + answer->prompt_length,
                           answer->length - answer->prompt_length, answer->state == OW_CUT_SHORT);
        ow_text_add(&line, ", \"record\": ");
        ow_json_append_string(&line, place.data, place.length);
        ow_text_add(&line, "}\n");
    } else {
        ow_text_add(&line, "--- ");
        ow_text_add_escaped(&line, place.data, place.length);
        ow_text_add(&line, "\n");
        ow_text_append(&line, test->text.data, test->text.length);
        ow_text_add(&line, "\n");
    }
    if (line.failed)
        return ow_out_of_memory(error);
    ow_output(session->report, line.data, line.length);
    return OW_OK;
}

static ow_status answer_data(ow_task *task, ow_error *error) {
    const ow_options *options = task->options;
    OW_TRY(ow_task_read_data(task, error));
    OW_SCOPED(ow_test_set_close) ow_test_set test = {task->data.dataset, task->data.stream};
    OW_TRY(ow_test_set_open(&test, &task->objective, (ow_sampler){options->temperature, options->top_p}, error));
    OW_TRY(ow_task_launch(task, error));
    for (int64_t batch = 0; batch < ow_stream_update_count(test.stream); batch++) {
        OW_TRY(ow_test_set_answer(&test, batch, error));
        for (int32_t i = 0; i < test.count; i++)
            OW_TRY(show_record(&test, i, error));
    }
    ow_test_set_tell_of_cuts(&test, "answers");
    return OW_OK;
}

ow_status ow_generate_text(ow_task *task, ow_error *error) {
    if (task->options->data)
        return answer_data(task, error);
    if (!task->options->prompt && !task->report->input)
        return ow_refuse(error, "generate needs --prompt TEXT or --data FILE, or an `input` callback to chat through");
    OW_SCOPED(ow_answerer_close) ow_answerer answerer = {0};
    OW_TRY(ow_answerer_open(&task->session, &task->pretrained, &answerer, error));
    answerer.sampler = (ow_sampler){task->options->temperature, task->options->top_p, (uint64_t)task->options->seed};
    answerer.chat.images = ow_images_of(task);
    answerer.streams = !task->options->json;
    return (task->options->prompt ? answer_prompt : chat)(task, &answerer, error);
}
