#include "data/load/lengths.h"

#include "base/numbers.h"
#include "data/images/record_images.h"

#include <string.h>

// Of tokens [first, first + length) as a record of their own, whose first is never a target.
static int32_t count_targets(const ow_example *example, size_t first, size_t length) {
    int32_t targets = 0;
    for (size_t i = 1; i < length; i++)
        targets += example->labels[first + i] >= 0;
    return targets;
}

// How many of the `length` tokens from `first` on are kept. An image that does not fit is left out whole.
static size_t kept_length(const ow_dataset_options *options, const ow_example *example, size_t first, size_t length,
                          size_t limit) {
    const int32_t *ids = example->ids + first;
    size_t next = limit;
    while (next < length && options->images && !ow_is_image_id(ids[next]))
        next++;
    if (!options->images || next >= length)
        return OW_MIN(length, limit);
    for (const int32_t start = ow_image_of_id(options->images, ids[next])->first_id; ids[next] != start;)
        next--;
    return OW_MIN(next, limit);
}

// Text is split, and anything else is cut.
static ow_status keep_example(const ow_dataset_options *options, ow_example *example, size_t limit, int64_t place,
                              ow_record_store *store, ow_error *error) {
    bool kept = false, is_long = false;
    for (size_t start = 0, end; start < example->length; start = end) {
        end = start + (size_t)ow_sequence_length(example->labels + start, (int32_t)(example->length - start));
        is_long |= end - start > limit;
        for (size_t first = start; first < end && (first == start || example->is_text); first += limit) {
            const size_t length = example->is_text ? OW_MIN(end - first, limit)
                                                   : kept_length(options, example, first, end - first, limit);
            const ow_record_size size = {(int32_t)length, count_targets(example, first, length)};
            if (size.targets > 0 &&
                !ow_record_store_add(store, place, example->ids + first, example->labels + first, size))
                return ow_out_of_memory(error);
            kept |= size.targets > 0;
        }
    }
    if (!kept)
        ow_example_note(example, count_targets(example, 0, example->length) ? OW_CUT_TO_NOTHING : OW_WITHOUT_TARGETS);
    else if (is_long)
        ow_example_note(example, example->is_text ? OW_SPLIT : OW_CUT);
    return OW_OK;
}

// Each of its sequences is cut by itself, and needs a target.
static ow_status keep_pair(const ow_dataset_options *options, ow_example *pair, size_t limit, int64_t place,
                           ow_record_store *store, ow_error *error) {
    const size_t rest = pair->length - pair->second, first = kept_length(options, pair, 0, pair->second, limit),
                 second = kept_length(options, pair, pair->second, rest, limit);
    const int32_t chosen = count_targets(pair, 0, first), rejected = count_targets(pair, pair->second, second);
    if (chosen == 0 || rejected == 0) {
        const bool had_some = count_targets(pair, 0, pair->second) && count_targets(pair, pair->second, rest);
        ow_example_note(pair, had_some ? OW_CUT_TO_NOTHING : OW_WITHOUT_TARGETS);
        return OW_OK;
    }
    if (first == second && memcmp(pair->ids, pair->ids + pair->second, first * sizeof *pair->ids) == 0) {
        ow_example_note(pair, OW_SAME_ANSWERS);
        return OW_OK;
    }
    if (first + second < pair->length)
        ow_example_note(pair, OW_CUT);
    memmove(pair->ids + first, pair->ids + pair->second, second * sizeof *pair->ids);
    memmove(pair->labels + first, pair->labels + pair->second, second * sizeof *pair->labels);
    pair->labels[first] = OW_NEXT_SEQUENCE;
    const ow_record_size size = {(int32_t)(first + second), chosen + rejected};
    return ow_record_store_add(store, place, pair->ids, pair->labels, size) ? OW_OK : ow_out_of_memory(error);
}

// A prompt that was cut would ask something else.
static ow_status keep_prompt(ow_example *prompt, size_t limit, int64_t place, ow_record_store *store, ow_error *error) {
    if (prompt->length == 0 || prompt->length >= limit)
        ow_example_note(prompt, prompt->length > 0 ? OW_CUT_TO_NOTHING : OW_WITHOUT_TARGETS);
    else if (!ow_record_store_add_noted(store, place, prompt->ids, (int32_t)prompt->length, &prompt->note))
        return ow_out_of_memory(error);
    return OW_OK;
}

int32_t ow_text_length(const ow_dataset_options *options) {
    return options->is_models_limit ? OW_MIN(options->max_length, OW_USUAL_LENGTH) : options->max_length;
}

ow_status ow_keep_within_length(const ow_dataset_options *options, ow_example *example, int64_t place,
                                ow_record_store *store, ow_error *error) {
    const bool splits = example->is_text && options->use == OW_EXAMPLES;
    const size_t limit = (size_t)(splits ? ow_text_length(options) : options->max_length);
    if (example->events >> OW_EXCLUDED & 1U)
        return OW_OK;
    if (options->is_test_set && example->length == 0)
        return ow_refuse(error, "the prompt is empty; fill it in, or remove the record");
    if (options->is_test_set && example->length >= limit)
        return ow_refuse(error, "the prompt has %zu tokens, which leave no room for an answer in --max-length %zu",
                         example->length, limit);
    const int32_t longest = store->longest;
    store->longest = 0; // to learn this example's
    const ow_status status = options->use == OW_PAIRS     ? keep_pair(options, example, limit, place, store, error)
                             : options->use == OW_PROMPTS ? keep_prompt(example, limit, place, store, error)
                                                          : keep_example(options, example, limit, place, store, error);
    if (options->is_models_limit && store->longest > OW_USUAL_LENGTH && !(example->events >> OW_CUT & 1U))
        ow_example_note(example, OW_LONG);
    store->longest = OW_MAX(store->longest, longest);
    return status;
}
