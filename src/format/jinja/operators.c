// Arithmetic, on numbers, strings and sequences. Integers have 64 bits, and overflow is refused.
#include "format/jinja/value.h"

#include <math.h>

static _Noreturn void refuse_operands(jinja_run *run, jinja_operator operation, jinja_value left, jinja_value right) {
    static const char *const signs[] = {"+", "-", "*", "/", "//", "%", "**"};
    if (left.kind == JINJA_UNDEFINED || right.kind == JINJA_UNDEFINED)
        ow_jinja_wrong_type(run, left.kind == JINJA_UNDEFINED ? left : right, "a value");
    ow_jinja_refuse(run, "cannot work out %s %s %s", ow_jinja_type_name(left), signs[operation],
                    ow_jinja_type_name(right));
}

static bool power_overflows(int64_t base, int64_t exponent, int64_t *result) {
    for (*result = 1; exponent > 0; exponent /= 2)
        if ((exponent % 2 == 1 && __builtin_mul_overflow(*result, base, result)) ||
            (exponent > 1 && __builtin_mul_overflow(base, base, &base)))
            return true;
    return false;
}

// Division rounds down, so a remainder has the divisor's sign.
static bool division_overflows(bool remainder, int64_t left, int64_t right, int64_t *result) {
    if (right == -1)
        return __builtin_mul_overflow(left, remainder ? 0 : -1, result);
    bool rounded_up = left % right != 0 && (left < 0) != (right < 0);
    *result = remainder ? left % right + rounded_up * right : left / right - rounded_up;
    return false;
}

static jinja_value on_integers(jinja_run *run, jinja_operator operation, int64_t left, int64_t right) {
    int64_t result;
    bool overflows;
    if (operation == JINJA_ADD)
        overflows = __builtin_add_overflow(left, right, &result);
    else if (operation == JINJA_SUBTRACT)
        overflows = __builtin_sub_overflow(left, right, &result);
    else if (operation == JINJA_MULTIPLY)
        overflows = __builtin_mul_overflow(left, right, &result);
    else if (operation == JINJA_POWER)
        overflows = power_overflows(left, right, &result);
    else if (right == 0)
        ow_jinja_refuse(run, "division by zero");
    else
        overflows = division_overflows(operation == JINJA_MODULO, left, right, &result);
    if (overflows)
        ow_jinja_refuse(run, "an integer does not fit in 64 bits");
    return jinja_int(result);
}

static double on_reals(jinja_run *run, jinja_operator operation, double left, double right) {
    if (operation == JINJA_ADD)
        return left + right;
    if (operation == JINJA_SUBTRACT)
        return left - right;
    if (operation == JINJA_MULTIPLY)
        return left * right;
    jinja_spend(run, 16);
    if (operation == JINJA_POWER) {
        double power = pow(left, right);
        if (!isfinite(power) && isfinite(left) && isfinite(right))
            ow_jinja_refuse(run, "%g ** %g is not a finite real number", left, right);
        return power;
    }
    if (right == 0)
        ow_jinja_refuse(run, "division by zero");
    if (operation == JINJA_DIVIDE)
        return left / right;
    double remainder = fmod(left, right);
    bool rounded_up = remainder != 0 && (remainder < 0) != (right < 0);
    if (operation == JINJA_MODULO)
        return copysign(rounded_up ? remainder + right : remainder, right);
    return copysign(round((left - remainder) / right) - rounded_up, left / right);
}

// The bytes of `left` and then `right`. They go into the room after `left` if it has some: values that end where that
// room starts do not see them.
static const void *join(jinja_run *run, const void *left, size_t left_size, const void *right, size_t right_size) {
    jinja_spend_bytes(run, right_size);
    size_t size = left_size + right_size, room = 64;
    jinja_spare *entry = run->spares; // the one to replace: left's own, or else that of the shortest value
    for (jinja_spare *spare = run->spares; spare < run->spares + OW_COUNT(run->spares); spare++) {
        if (spare->start != (const char *)left + left_size) {
            entry = spare->size < entry->size ? spare : entry;
            continue;
        }
        // Room is never used up, so that its start cannot be taken for the end of a neighbour.
        if (spare->room > right_size) {
            memcpy(spare->start, right, right_size);
            *spare = (jinja_spare){spare->start + right_size, spare->room - right_size, size};
            return left;
        }
        entry = spare;
        room += size / 2;
        break;
    }
    char *joined = ow_jinja_alloc(run, size + room, 1);
    memcpy(joined, left, left_size);
    memcpy(joined + left_size, right, right_size);
    *entry = (jinja_spare){joined + size, room, size};
    return joined;
}

jinja_value ow_jinja_concatenate(jinja_run *run, jinja_value left, jinja_value right) {
    size_t length = (size_t)left.length + right.length;
    if (left.length == 0 || right.length == 0)
        return jinja_string(left.length ? left.text : right.text, length);
    return jinja_string(join(run, left.text, left.length, right.text, right.length), length);
}

static jinja_value add_strings(jinja_run *run, jinja_value left, jinja_value right) {
    if (left.flavor != JINJA_MARKUP && right.flavor != JINJA_MARKUP)
        return ow_jinja_concatenate(run, left, right);
    jinja_value sum = ow_jinja_concatenate(run, ow_jinja_escape(run, left), ow_jinja_escape(run, right));
    sum.flavor = JINJA_MARKUP;
    return sum;
}

static const jinja_value *items_of(jinja_run *run, jinja_value sequence) {
    return sequence.flavor == JINJA_JSON ? ow_jinja_collect(run, sequence).items : sequence.items;
}

static jinja_value add_sequences(jinja_run *run, jinja_value left, jinja_value right) {
    if (left.length == 0 || right.length == 0)
        return left.length ? left : right;
    const jinja_value *items = join(run, items_of(run, left), left.length * sizeof(jinja_value), items_of(run, right),
                                    right.length * sizeof(jinja_value));
    return jinja_sequence(left.kind, items, (size_t)left.length + right.length);
}

static jinja_value repeat(jinja_run *run, jinja_value value, int64_t count) {
    if (value.kind == JINJA_STRING) {
        size_t start = run->output->length;
        ow_jinja_write_repeated(run, value.text, value.length, count);
        return jinja_derived(ow_jinja_take(run, start), value);
    }
    size_t times = count > 0 ? (size_t)count : 0;
    jinja_value *items = ow_jinja_alloc(run, times, value.length * sizeof *items);
    for (size_t i = 0; i < times * value.length; i++)
        items[i] = ow_jinja_at(run, value, i % value.length);
    return jinja_sequence(value.kind, items, times * value.length);
}

static bool can_be_joined(jinja_value value) {
    return value.kind == JINJA_STRING || value.kind == JINJA_LIST || value.kind == JINJA_TUPLE;
}

jinja_value ow_jinja_arithmetic(jinja_run *run, jinja_operator operation, jinja_value left, jinja_value right) {
    if (operation == JINJA_ADD && left.kind == right.kind && can_be_joined(left))
        return left.kind == JINJA_STRING ? add_strings(run, left, right) : add_sequences(run, left, right);
    if (jinja_is_integer(left) && jinja_is_integer(right) && operation != JINJA_DIVIDE &&
        (operation != JINJA_POWER || right.integer >= 0))
        return on_integers(run, operation, left.integer, right.integer);
    if (jinja_is_number(left) && jinja_is_number(right))
        return jinja_float(on_reals(run, operation, ow_jinja_need_real(run, left), ow_jinja_need_real(run, right)));
    if (operation == JINJA_MULTIPLY && can_be_joined(left) && jinja_is_integer(right))
        return repeat(run, left, right.integer);
    if (operation == JINJA_MULTIPLY && jinja_is_integer(left) && can_be_joined(right))
        return repeat(run, right, left.integer);
    if (operation == JINJA_MODULO && left.kind == JINJA_STRING)
        return ow_jinja_percent(run, left, right);
    refuse_operands(run, operation, left, right);
}
