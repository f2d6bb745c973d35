// Equality, order and membership.
#include "format/jinja/unicode.h"

static bool contains(jinja_run *run, jinja_value whole, jinja_value part) {
    if (whole.kind == JINJA_STRING)
        return ow_jinja_find(run, whole, ow_jinja_need_string(run, part), 0) >= 0;
    if (whole.kind == JINJA_DICT)
        return ow_jinja_lookup(run, whole, part).kind != JINJA_ABSENT;
    jinja_value items = ow_jinja_iterate(run, whole);
    for (size_t i = 0; i < items.length; i++)
        if (ow_jinja_equal(run, ow_jinja_at(run, items, i), part))
            return true;
    return false;
}

// How many items two sequences have in common at their start.
static size_t common_prefix(jinja_run *run, jinja_value left, jinja_value right) {
    size_t count = 0;
    while (count < left.length && count < right.length &&
           ow_jinja_equal(run, ow_jinja_at(run, left, count), ow_jinja_at(run, right, count)))
        count++;
    return count;
}

// Both have the same kind and length.
static bool equal_collections(jinja_run *run, jinja_value left, jinja_value right) {
    if (left.kind == JINJA_VIEW) {
        for (size_t i = 0; i < left.length; i++)
            if (!contains(run, right, ow_jinja_at(run, left, i)))
                return false;
        return left.flavor != JINJA_VALUES;
    }
    if (left.items == right.items)
        return true;
    if (left.kind != JINJA_DICT)
        return common_prefix(run, left, right) == left.length;
    if (left.flavor == JINJA_JSON && right.flavor == JINJA_JSON) {
        // Without copying the entries: templates compare each message with others.
        json_t *object = (json_t *)left.json;
        for (void *member = json_object_iter(object); member; member = json_object_iter_next(object, member))
            if (!ow_jinja_equal(run, ow_jinja_from_json(run, json_object_iter_value(member)),
                                ow_jinja_lookup(run, right, jinja_text(json_object_iter_key(member)))))
                return false;
        return true;
    }
    const jinja_value *entries = ow_jinja_entries(run, left);
    for (size_t i = 0; i < left.length; i++)
        if (!ow_jinja_equal(run, entries[2 * i + 1], ow_jinja_lookup(run, right, entries[2 * i])))
            return false;
    return true;
}

bool ow_jinja_equal(jinja_run *run, jinja_value left, jinja_value right) {
    jinja_spend(run, 1);
    if (left.kind == JINJA_STRING && right.kind == JINJA_STRING) {
        if (left.length == right.length)
            jinja_spend(run, left.length / JINJA_BYTES_PER_STEP);
        return jinja_same_text(left, right);
    }
    if (jinja_is_integer(left) && jinja_is_integer(right))
        return left.integer == right.integer;
    if (jinja_is_number(left) && jinja_is_number(right))
        return ow_jinja_need_real(run, left) == ow_jinja_need_real(run, right);
    if (left.kind != right.kind)
        return false;
    if (left.kind <= JINJA_NONE)
        return true;
    if (left.kind > JINJA_DICT)
        return left.cell == right.cell;
    jinja_enter(run);
    bool equal = left.length == right.length && equal_collections(run, left, right);
    jinja_leave(run);
    return equal;
}

static bool less(jinja_run *run, jinja_value left, jinja_value right, bool or_equal) {
    if (jinja_is_integer(left) && jinja_is_integer(right))
        return or_equal ? left.integer <= right.integer : left.integer < right.integer;
    if (jinja_is_number(left) && jinja_is_number(right)) {
        double first = ow_jinja_need_real(run, left), second = ow_jinja_need_real(run, right);
        return or_equal ? first <= second : first < second;
    }
    if (left.kind == JINJA_UNDEFINED || right.kind == JINJA_UNDEFINED)
        ow_jinja_wrong_type(run, left.kind == JINJA_UNDEFINED ? left : right, "a value");
    if (left.kind != right.kind || left.kind < JINJA_STRING || left.kind > JINJA_TUPLE)
        ow_jinja_refuse(run, "cannot put %s and %s in order", ow_jinja_type_name(left), ow_jinja_type_name(right));
    size_t shorter = OW_MIN(left.length, right.length);
    if (left.kind == JINJA_STRING) {
        jinja_spend_bytes(run, shorter);
        int order = memcmp(left.text, right.text, shorter); // UTF-8 sorts as its code points do
        if (order != 0)
            return order < 0;
    } else {
        size_t common = common_prefix(run, left, right);
        if (common < shorter) {
            jinja_enter(run);
            bool is_less = less(run, ow_jinja_at(run, left, common), ow_jinja_at(run, right, common), or_equal);
            jinja_leave(run);
            return is_less;
        }
    }
    return or_equal ? left.length <= right.length : left.length < right.length;
}

bool ow_jinja_compare(jinja_run *run, jinja_operator operation, jinja_value left, jinja_value right) {
    if (operation == JINJA_EQUAL || operation == JINJA_NOT_EQUAL)
        return ow_jinja_equal(run, left, right) == (operation == JINJA_EQUAL);
    if (operation == JINJA_IN || operation == JINJA_NOT_IN)
        return contains(run, right, left) == (operation == JINJA_IN);
    bool flipped = operation == JINJA_GREATER || operation == JINJA_GREATER_EQUAL;
    return less(run, flipped ? right : left, flipped ? left : right,
                operation == JINJA_LESS_EQUAL || operation == JINJA_GREATER_EQUAL);
}

// `before` is the comparison by which an item overtakes an earlier one. `spare` holds half of the pairs.
static void merge_sort(jinja_run *run, jinja_value *pairs, size_t count, jinja_value *spare, jinja_operator before) {
    if (count < 2)
        return;
    size_t half = count / 2;
    merge_sort(run, pairs, half, spare, before);
    merge_sort(run, pairs + 2 * half, count - half, spare, before);
    jinja_spend(run, count);
    memcpy(spare, pairs, 2 * half * sizeof *pairs);
    for (size_t left = 0, right = half, next = 0; left < half; next++) {
        bool overtakes = right < count && ow_jinja_compare(run, before, pairs[2 * right], spare[2 * left]);
        memcpy(pairs + 2 * next, overtakes ? pairs + 2 * right++ : spare + 2 * left++, 2 * sizeof *pairs);
    }
}

void ow_jinja_sort_pairs(jinja_run *run, jinja_value *pairs, size_t count, bool reverse) {
    merge_sort(run, pairs, count, ow_jinja_alloc(run, count, sizeof *pairs), reverse ? JINJA_GREATER : JINJA_LESS);
}
