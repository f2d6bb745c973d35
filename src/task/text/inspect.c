#include "task/text/inspect.h"

#include "base/memory.h"
#include "base/numbers.h"
#include "format/tokenizer.h"
#include "report/escape.h"

#include <string.h>

#define TARGETS_START "⟦"
#define TARGETS_END "⟧"

enum {
    RECORDS_SHOWN = 3,
    TOKENS_SHOWN = 400, // of one stretch of targets, or between two; the middle of a longer one is left out
    BUCKETS = 32,
    BAR_WIDTH = 40,
    FLUSH_BYTES = 64 * 1024,
};

typedef struct {
    ow_dataset *dataset;
    const ow_record_images *images; // or NULL
    const ow_callbacks *report;
    ow_tokenizer *tokenizer; // or NULL
    int32_t *ids, *labels;   // of the current record
    ow_text output, decoded;
} inspector;

typedef struct {
    int64_t tokens, targets;
    int32_t shortest, longest;
    int32_t buckets[BUCKETS]; // [b] counts the lengths in (2^(b-1), 2^b]
} summary;

static ow_status flush(inspector *self, ow_error *error) {
    if (self->output.failed || self->decoded.failed)
        return ow_out_of_memory(error);
    if (self->output.length > 0)
        ow_output(self->report, self->output.data, self->output.length);
    ow_text_truncate(&self->output, 0);
    return OW_OK;
}

// Where the second sequence of the current record starts, or its length if it is no pair.
static int32_t part_sequences(inspector *self, int32_t length) {
    const int32_t second = ow_sequence_length(self->labels, length);
    if (second < length)
        self->labels[second] = OW_NO_TARGET;
    return second;
}

// The image whose first token is at that place of the current record, or NULL.
static const ow_record_image *image_at(const inspector *self, int32_t place) {
    const int32_t id = self->ids[place];
    const ow_record_image *image = self->images && ow_is_image_id(id) ? ow_image_of_id(self->images, id) : NULL;
    return image && image->first_id == id ? image : NULL;
}

static ow_image_spelling spelling_of(const inspector *self, const ow_record_image *image) {
    ow_image_spelling spelling = {0};
    ow_error ignored; // the image was accepted when it was listed
    self->images->spell(self->images->context, image->facts.width, image->facts.height, &spelling, NULL, &ignored);
    return spelling;
}

// ---- As JSON ----

// Without printf, which would take most of the time.
static void add_numbers(ow_text *text, const int32_t *numbers, int32_t count) {
    for (int32_t i = 0; i < count; i++) {
        char digits[16], *end = digits + sizeof digits, *at = end;
        int32_t rest = numbers[i] < 0 ? -numbers[i] : numbers[i];
        do
            *--at = (char)('0' + rest % 10);
        while ((rest /= 10) > 0);
        if (numbers[i] < 0)
            *--at = '-';
        if (i > 0)
            *--at = ',';
        ow_text_append(text, at, (size_t)(end - at));
    }
}

// Gives their tokens transformers' id, too.
static void add_images_as_json(inspector *self, int32_t first, int32_t end) {
    bool any = false;
    for (int32_t i = first; self->images && i < end; i++) {
        const ow_record_image *image = image_at(self, i);
        if (image) {
            ow_text_addf(&self->output, "%s{\"width\":%d,\"height\":%d,\"tokens\":%d}", any ? "," : "\"images\":[",
                         image->facts.width, image->facts.height, image->tokens);
            any = true;
        }
        self->ids[i] = ow_is_image_id(self->ids[i]) ? self->images->token_id : self->ids[i];
    }
    ow_text_add(&self->output, any ? "]," : "");
}

static void add_sequence_as_json(inspector *self, int32_t first, int32_t end) {
    ow_text_add(&self->output, "{");
    add_images_as_json(self, first, end);
    ow_text_add(&self->output, "\"input_ids\":[");
    add_numbers(&self->output, self->ids + first, end - first);
    ow_text_add(&self->output, "],\"labels\":[");
    add_numbers(&self->output, self->labels + first, end - first);
    ow_text_add(&self->output, "]}");
}

static ow_status print_json(inspector *self, ow_error *error) {
    for (int32_t record = 0; record < ow_dataset_count(self->dataset); record++) {
        int32_t length = ow_dataset_size_of(self->dataset, record).length;
        OW_TRY(ow_check_stop(self->report, error));
        OW_TRY(ow_dataset_read(self->dataset, record, self->ids, self->labels, error));
        const int32_t second = part_sequences(self, length);
        ow_text_add(&self->output, second < length ? "{\"chosen\":" : "");
        add_sequence_as_json(self, 0, second);
        if (second < length) {
            ow_text_add(&self->output, ",\"rejected\":");
            add_sequence_as_json(self, second, length);
        }
        ow_text_add(&self->output, second < length ? "}\n" : "\n");
        if (self->output.length >= FLUSH_BYTES)
            OW_TRY(flush(self, error));
    }
    return flush(self, error);
}

// ---- For people ----

// A target is shown as its label, which a tokenized record may have set to another token.
static void add_tokens(inspector *self, int32_t first, int32_t end) {
    ow_text_truncate(&self->decoded, 0);
    for (int32_t i = first; i < end; i++) {
        int32_t id = self->labels[i] == OW_NO_TARGET ? self->ids[i] : self->labels[i];
        const int32_t run_start = i;
        while (self->images && ow_is_image_id(id) && i + 1 < end && self->ids[i + 1] == self->ids[i] + 1)
            i++;
        if (self->images && ow_is_image_id(id))
            ow_text_addf(&self->decoded, "[%d image tokens]", i + 1 - run_start);
        else if (!self->tokenizer)
            ow_text_addf(&self->decoded, "%s%d", i > first ? " " : "", id);
        else if (id >= ow_tokenizer_size(self->tokenizer))
            ow_text_addf(&self->decoded, "<id %d>", id);
        else
            ow_decode_token(self->tokenizer, id, i == 0, &self->decoded);
    }
    ow_text_add_escaped(&self->output, self->decoded.data, self->decoded.length);
}

static void add_stretch(inspector *self, int32_t first, int32_t end) {
    bool is_target = self->labels[first] != OW_NO_TARGET;
    ow_text_add(&self->output, first > 0 && !self->tokenizer ? " " : "");
    ow_text_add(&self->output, is_target ? TARGETS_START : "");
    int32_t shown = end - first;
    for (int32_t i = first; self->images && i < end; i++)
        shown -= ow_is_image_id(self->ids[i]);
    if (shown > TOKENS_SHOWN) {
        const int32_t kept = TOKENS_SHOWN / 4;
        add_tokens(self, first, first + kept);
        ow_text_addf(&self->output, " … %d more tokens … ", end - first - 2 * kept);
        first = end - kept;
    }
    add_tokens(self, first, end);
    ow_text_add(&self->output, is_target ? TARGETS_END : "");
}

static void add_image(inspector *self, const ow_record_image *image) {
    const ow_image_spelling shown = spelling_of(self, image);
    const char *name = image->path ? image->path : "in the record";
    ow_text_add(&self->output, "image ");
    ow_text_add_escaped(&self->output, name, strlen(name));
    ow_text_addf(&self->output, ": %d x %d, seen as %d view%s of %d x %d, %d tokens\n", image->facts.width,
                 image->facts.height, shown.views, shown.views == 1 ? "" : "s", shown.width, shown.height,
                 image->tokens);
}

static ow_status add_record(inspector *self, int32_t record, ow_error *error) {
    ow_record_size size = ow_dataset_size_of(self->dataset, record);
    OW_TRY(ow_dataset_read(self->dataset, record, self->ids, self->labels, error));
    ow_text_truncate(&self->decoded, 0);
    ow_dataset_describe(self->dataset, record, &self->decoded);
    ow_text_add(&self->output, "--- ");
    ow_text_add_escaped(&self->output, self->decoded.data, self->decoded.length);
    ow_text_addf(&self->output, ": %d tokens, %d trained\n", size.length, size.targets);
    const int32_t second = part_sequences(self, size.length);
    for (int32_t i = 0; i < second; i++)
        if (image_at(self, i))
            add_image(self, image_at(self, i));
    for (int32_t first = 0, end = 1; end <= size.length; end++) {
        if (end < size.length && end != second &&
            (self->labels[end] == OW_NO_TARGET) == (self->labels[first] == OW_NO_TARGET))
            continue;
        if (second < size.length && (first == 0 || first == second))
            ow_text_add(&self->output, first == 0 ? "- chosen:\n" : "\n- rejected:\n");
        add_stretch(self, first, end);
        first = end;
    }
    bool ends_line = !self->output.failed && self->output.data[self->output.length - 1] == '\n';
    ow_text_add(&self->output, ends_line ? "\n" : "\n\n");
    return OW_OK;
}

static int bucket_of(int32_t length) {
    int bucket = 0;
    while (((int64_t)1 << bucket) < length)
        bucket++;
    return bucket;
}

static summary summarise(const ow_dataset *dataset) {
    summary all = {.shortest = INT32_MAX};
    for (int32_t record = 0; record < ow_dataset_count(dataset); record++) {
        ow_record_size size = ow_dataset_size_of(dataset, record);
        all.tokens += size.length;
        all.targets += size.targets;
        all.shortest = OW_MIN(all.shortest, size.length);
        all.longest = OW_MAX(all.longest, size.length);
        all.buckets[bucket_of(size.length)]++;
    }
    return all;
}

static void add_summary(ow_text *text, const summary *all, int32_t records) {
    ow_text_addf(text, "%d record%s, %lld tokens, %lld trained (%.0f%%)\n", records, records == 1 ? "" : "s",
                 (long long)all->tokens, (long long)all->targets, 100.0 * (double)all->targets / (double)all->tokens);
    ow_text_addf(text, "tokens per record: shortest %d, mean %.0f, longest %d\n\n", all->shortest,
                 (double)all->tokens / records, all->longest);
    int32_t most = 1;
    for (int bucket = 0; bucket < BUCKETS; bucket++)
        most = OW_MAX(most, all->buckets[bucket]);
    ow_text_addf(text, "%15s %9s\n", "tokens", "records");
    for (int bucket = bucket_of(all->shortest); bucket <= bucket_of(all->longest); bucket++) {
        long long top = 1LL << bucket;
        int64_t bar = ow_ceil_div((int64_t)all->buckets[bucket] * BAR_WIDTH, most);
        ow_text_addf(text, "%6lld - %6lld %9d%s", top / 2 + 1, top, all->buckets[bucket], bar > 0 ? " " : "");
        while (bar-- > 0)
            ow_text_add(text, "#");
        ow_text_add(text, "\n");
    }
}

static void add_image_summary(ow_text *text, const ow_record_images *images) {
    int32_t count = 0, fewest = INT32_MAX, most = 0;
    for (size_t i = 0; images && i < images->count; i++) {
        if (!images->items[i].is_used)
            continue;
        count++;
        fewest = OW_MIN(fewest, images->items[i].tokens);
        most = OW_MAX(most, images->items[i].tokens);
    }
    if (count > 0)
        ow_text_addf(text, "%d different image%s, of %d to %d tokens\n", count, count == 1 ? "" : "s", fewest, most);
}

static ow_status print_text(inspector *self, const char *model_folder, const summary *all, ow_error *error) {
    if (model_folder && ow_tokenizer_exists(model_folder))
        OW_TRY(ow_tokenizer_load(model_folder, &self->tokenizer, error));
    int32_t count = ow_dataset_count(self->dataset);
    ow_text_add(&self->output, all->targets == 0
                                   ? "These are prompts. The model is trained on its own answers to them.\n\n"
                                   : "The model is trained on what stands between " TARGETS_START " and " TARGETS_END
                                     ".\n\n");
    for (int32_t record = 0; record < OW_MIN(count, RECORDS_SHOWN); record++) {
        OW_TRY(ow_check_stop(self->report, error));
        OW_TRY(add_record(self, record, error));
    }
    add_image_summary(&self->output, self->images);
    add_summary(&self->output, all, count);
    return flush(self, error);
}

ow_status ow_inspect_dataset(ow_dataset *dataset, const ow_record_images *images, const char *model_folder, bool json,
                             const ow_callbacks *report, ow_error *error) {
    summary all = summarise(dataset);
    OW_SCOPED(ow_free_at) int32_t *words = ow_alloc(2 * (size_t)all.longest, sizeof *words);
    if (!words)
        return ow_out_of_memory(error);
    inspector self = {
        .dataset = dataset, .images = images, .report = report, .ids = words, .labels = words + all.longest};
    ow_status status = json ? print_json(&self, error) : print_text(&self, model_folder, &all, error);
    ow_tokenizer_free(self.tokenizer);
    ow_text_free(&self.output);
    ow_text_free(&self.decoded);
    return status;
}
