#include "data/load/tally.h"

#include "base/numbers.h"
#include "data/load/lengths.h"

#include <stdio.h>

// What follows "3 records". A %s in it is the length that the event is about.
static const char *const warnings[] = {
    [OW_SPLIT] = "of text over %s split into several",
    [OW_CUT] = "over %s cut to that many tokens",
    [OW_CUT_TO_NOTHING] = "dropped, as %s leaves no target",
    [OW_WITHOUT_TARGETS] = "dropped, having no target to train on",
    [OW_REASONING_LEFT_OUT] = "with reasoning in an earlier turn, which the chat template drops",
    [OW_MESSAGE_LEFT_OUT] = "with a message whose content the chat template drops, as it does when the model is used",
    [OW_TOOLS_LEFT_OUT] = "with a list of tools that the chat template drops, as it does when the model is used",
    [OW_WITHOUT_END_OF_TURN] = "with an answer that the chat template gives no end-of-turn token to learn to stop by",
    [OW_WITHOUT_TEMPLATE] = "joined as plain text, since the model has no chat template (see --chat-template, --raw)",
    [OW_UNKNOWN_ROLE] = "with an unknown role, whose message is not trained as the assistant's would be",
    [OW_EXCLUDED] = "dropped, being marked as not to be learnt (--columns label=,weight= ignores the marks)",
    [OW_ALREADY_FORMATTED] = ("with the chat template's own markers inside a message, which the template wraps again "
                              "(remove them, or use --raw for prompts and completions that are already formatted)"),
    [OW_EMPTY_QUESTION] = "with an empty prompt or user's message",
    [OW_EMPTY_ANSWER] = "with an empty answer, which is not trained (give it \"weight\": 1 if it is meant)",
    [OW_SAME_ANSWERS] = "dropped, as the chosen and rejected answers are the same within %s",
    [OW_WITHOUT_PROMPT] = ("with no prompt, whose chosen and rejected texts are used whole and without a chat template "
                           "(name the prompt's column with --columns prompt=NAME, or give --raw if they hold it)"),
    [OW_RECORDS_AS_TEXT] = "of plain text that starts like JSON (if the file holds records, end its name in .jsonl)",
    [OW_MESSAGES_AS_TEXT] = ("with a list of messages inside a string, which is used as that text "
                             "(if they are meant as messages, save them as lists, in JSON or Parquet)"),
    [OW_MARK_WITHOUT_IMAGE] = ("with <image> in a prompt but no image, so the mark is read as text (name the images' "
                               "column with --columns images=NAME, or if there is none, give --columns images=)"),
    [OW_EMPTY_THINKING_TRAINED] =
        ("with an empty think block that is trained, which teaches the model to skip its reasoning "
         "(--template-arg enable_thinking=false makes it part of the prompt, in most templates)"),
    [OW_EMPTY_THINKING_GIVEN] = "with an empty think block that is part of the prompt, and not trained",
    [OW_TURN_BY_TURN] = ("split into one for each answer, since the chat template writes earlier turns otherwise than "
                         "the model is prompted for them"),
    [OW_LONG] = "over %s kept whole, at a cost in time and memory (--max-length N keeps only the first N)",
};

static ow_label length_in(ow_record_event event, const ow_dataset_options *options) {
    ow_label label;
    if (!options->is_models_limit)
        snprintf(label.text, sizeof label.text, "--max-length %d", options->max_length);
    else if (event == OW_SPLIT || event == OW_LONG)
        snprintf(label.text, sizeof label.text, "%d tokens", ow_text_length(options));
    else
        snprintf(label.text, sizeof label.text, "the model's limit of %d", options->max_length);
    return label;
}

void ow_data_tally_add(ow_data_tally *tally, ow_record_event event, int64_t place) {
    if (tally->counts[event] < OW_LINES_NAMED)
        tally->places[event][tally->counts[event]] = place;
    tally->counts[event]++;
}

void ow_data_tally_merge(ow_data_tally *tally, const ow_data_tally *later) {
    for (ow_record_event event = 0; event < OW_EVENT_COUNT; event++) {
        int64_t named = OW_MIN(later->counts[event], OW_LINES_NAMED);
        for (int64_t i = 0; i < named; i++)
            ow_data_tally_add(tally, event, later->places[event][i]);
        tally->counts[event] += later->counts[event] - named;
    }
}

static void warn_of(const ow_data_tally *tally, ow_record_event event, const ow_names *files,
                    const ow_dataset_options *options, const ow_callbacks *report) {
    int64_t count = tally->counts[event];
    ow_text text = {0};
    ow_text_addf(&text, "%lld record%s ", (long long)count, count == 1 ? "" : "s");
    ow_text_addf(&text, warnings[event], length_in(event, options).text);
    for (int64_t i = 0; i < OW_MIN(count, OW_LINES_NAMED); i++)
        ow_text_addf(&text, "%s %s:%lld", i == 0 ? ":" : ",", OW_PLACE_IN(files, tally->places[event][i]));
    if (count > OW_LINES_NAMED)
        ow_text_addf(&text, " and %lld more", (long long)(count - OW_LINES_NAMED));
    (event >= OW_EMPTY_THINKING_GIVEN ? ow_note : ow_warn)(
        report, "%s", text.failed ? "records were changed or dropped, and there is no memory to say which" : text.data);
    ow_text_free(&text);
}

void ow_data_tally_report(const ow_data_tally *tally, const ow_names *files, const ow_dataset_options *options,
                          const ow_callbacks *report) {
    for (ow_record_event event = 0; event < OW_COUNT(warnings); event++)
        if (tally->counts[event] > 0)
            warn_of(tally, event, files, options, report);
    if (options->is_held_out) // the options are there for the training data
        return;
    if (options->system && tally->counts[OW_USED_SYSTEM] == 0)
        ow_warn(report, "--system has no effect: no record of %s is a conversation without a system message",
                options->path);
    if (options->template_arguments && tally->counts[OW_USED_TEMPLATE] == 0)
        ow_warn(report, "--template-arg has no effect: no record of %s is rendered as a conversation", options->path);
    if (options->chat_template && tally->counts[OW_USED_TEMPLATE] == 0)
        ow_warn(report, "--chat-template has no effect: no record of %s is rendered as a conversation", options->path);
    if (options->raw && tally->counts[OW_USED_RAW] == 0)
        ow_warn(report, "--raw has no effect: no record of %s is a plain prompt and completion", options->path);
    if (options->train_on_all && tally->counts[OW_USED_TRAIN_ON] == 0)
        ow_warn(report, "--train-on has no effect: no record of %s has a prompt or messages", options->path);
}

ow_status ow_data_tally_refuse_empty(const ow_data_tally *tally, const ow_names *files,
                                     const ow_dataset_options *options, ow_error *error) {
    if (tally->counts[OW_CUT_TO_NOTHING] > 0)
        return ow_refuse(error, "%s:%lld: no record has a target within its first %d tokens; %s",
                         OW_PLACE_IN(files, tally->places[OW_CUT_TO_NOTHING][0]), options->max_length,
                         options->is_models_limit ? "the model takes no more, so shorten the prompts"
                                                  : "raise --max-length");
    if (tally->counts[OW_SAME_ANSWERS] > 0)
        return ow_refuse(error, "%s:%lld: no pair has answers that differ within %s",
                         OW_PLACE_IN(files, tally->places[OW_SAME_ANSWERS][0]),
                         length_in(OW_SAME_ANSWERS, options).text);
    if (tally->counts[OW_EXCLUDED] > 0)
        return ow_refuse(error,
                         "%s:%lld: no record is left, as they are marked as not to be learnt; --columns label=,weight= "
                         "ignores the marks",
                         OW_PLACE_IN(files, tally->places[OW_EXCLUDED][0]));
    if (tally->counts[OW_EMPTY_ANSWER] > 0)
        return ow_refuse(error, "%s:%lld: no record has an answer that is not empty",
                         OW_PLACE_IN(files, tally->places[OW_EMPTY_ANSWER][0]));
    if (tally->counts[OW_WITHOUT_TARGETS] > 0 && options->use != OW_EXAMPLES)
        return ow_refuse(error, "%s:%lld: %s", OW_PLACE_IN(files, tally->places[OW_WITHOUT_TARGETS][0]),
                         options->use == OW_PAIRS ? "no pair has two answers of the assistant's to compare"
                                                  : "every prompt is empty");
    if (tally->counts[OW_WITHOUT_TARGETS] > 0)
        return ow_refuse(error,
                         "%s:%lld: no record has a target to train on: a conversation needs an assistant's message "
                         "(or --train-on all), and tokens need a label other than -100 after the first",
                         OW_PLACE_IN(files, tally->places[OW_WITHOUT_TARGETS][0]));
    return ow_refuse(error, "%s has no records", options->path);
}
