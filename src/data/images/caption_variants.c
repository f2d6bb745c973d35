#include "data/images/caption_variants.h"

#include "base/numbers.h"
#include "base/slice.h"

#include <string.h>

static bool is_word_byte(char byte) {
    return (byte >= '0' && byte <= '9') || ((byte | ' ') >= 'a' && (byte | ' ') <= 'z');
}

bool ow_has_word(const char *text, const char *word) {
    for (const char *at = text; *at && (at = strstr(at, word)); at++)
        if ((at == text || !is_word_byte(at[-1])) && !is_word_byte(at[strlen(word)]))
            return true;
    return false;
}

// A mark that gives way to nothing takes a space with it.
static void replace_marks(ow_slice caption, const char *trigger, ow_text *text) {
    const ow_slice mark = ow_slice_of_string(OW_TRIGGER_MARK);
    size_t done = 0;
    for (size_t at; trigger && (at = ow_slice_find(caption, done, mark)) != OW_NOT_FOUND;) {
        ow_text_append(text, caption.data + done, at - done);
        ow_text_add(text, trigger);
        done = at + mark.length;
        done += !*trigger && done < caption.length && caption.data[done] == ' ';
    }
    ow_text_append(text, caption.data + done, caption.length - done);
}

static ow_status add_variant(ow_slice caption, const ow_caption_rules *rules, ow_names *variants, ow_error *error) {
    OW_SCOPED(ow_text_free) ow_text text = {0}, whole = {0};
    replace_marks(caption, rules->trigger, &text);
    if (!text.failed && rules->trigger && rules->adds_trigger && !ow_has_word(text.data, rules->trigger))
        ow_text_addf(&whole, "%s%s", rules->trigger, text.length > 0 ? " " : "");
    ow_text_append(&whole, text.data, text.failed ? 0 : text.length);
    if (text.failed || whole.failed)
        return ow_out_of_memory(error);
    for (size_t i = 0; i < variants->count; i++)
        if (strcmp(variants->items[i], whole.data) == 0)
            return OW_OK;
    return ow_names_add(variants, whole.data) ? OW_OK : ow_out_of_memory(error);
}

// Takes what precedes the next separator off *rest, without the white space around it.
static ow_slice next_part(ow_slice *rest, const char *separator) {
    const size_t end = OW_MIN(ow_slice_find(*rest, 0, ow_slice_of_string(separator)), rest->length);
    const ow_slice part = ow_slice_trim(ow_slice_part(*rest, 0, end));
    *rest = ow_slice_part(*rest, OW_MIN(end + 1, rest->length), rest->length);
    return part;
}

static ow_status add_orders(ow_slice caption, const ow_caption_rules *rules, ow_names *variants, ow_error *error) {
    OW_TRY(add_variant(caption, rules, variants, error));
    if (rules->orders < 2)
        return OW_OK;
    OW_SCOPED(ow_free_at) ow_slice *tags = ow_alloc(caption.length / 2 + 1, sizeof *tags);
    if (!tags)
        return ow_out_of_memory(error);
    size_t count = 0;
    for (ow_slice rest = caption; rest.length > 0;) {
        tags[count] = next_part(&rest, ",");
        count += tags[count].length > 0;
    }
    const uint64_t key = ow_hash(rules->key, caption.data, caption.length);
    for (int32_t order = 1; order < rules->orders && count > (size_t)rules->kept_tags + 1; order++) {
        OW_SCOPED(ow_text_free) ow_text text = {0};
        for (size_t i = 0; i < count; i++) {
            const size_t other =
                i < (size_t)rules->kept_tags ? i : i + (size_t)(ow_mix(ow_mix(key, (uint64_t)order), i) % (count - i));
            const ow_slice tag = tags[other];
            tags[other] = tags[i];
            tags[i] = tag;
            ow_text_addf(&text, "%s%.*s", i ? ", " : "", (int)tag.length, tag.data);
        }
        OW_TRY(text.failed ? ow_out_of_memory(error) : add_variant(ow_slice_of_text(&text), rules, variants, error));
    }
    return OW_OK;
}

ow_status ow_caption_variants(const char *caption, const ow_caption_rules *rules, ow_names *variants, ow_error *error) {
    ow_slice rest = ow_slice_of_string(caption);
    if (!rules->by_line || ow_slice_trim(rest).length == 0)
        return add_orders(rest, rules, variants, error);
    while (rest.length > 0) {
        const ow_slice line = next_part(&rest, "\n");
        if (line.length > 0)
            OW_TRY(add_orders(line, rules, variants, error));
    }
    return OW_OK;
}
