#include "base/numbers.h"
#include "graph/liveness.h"
#include "support/test.h"

static void a_chain_needs_room_for_two(void **state) {
    (void)state;
    ow_lifetime chain[10];
    uint64_t total;
    for (int32_t i = 0; i < 10; i++)
        chain[i] = (ow_lifetime){i, i + 1, i, 64};
    assert_true(ow_place_lifetimes(chain, OW_COUNT(chain), &total));
    assert_int_equal(total, 128);
    assert_true(ow_place_lifetimes(chain, 0, &total));
    assert_int_equal(total, 0);
}

static void check_random_lifetimes(uint64_t seed, int32_t nodes_per_moment) {
    enum { COUNT = 60, MOMENTS = 40 };
    ow_lifetime buffers[COUNT];
    uint64_t total, highest = 0, most_alive = 0, alive[2 * MOMENTS] = {0};
    for (int32_t i = 0; i < COUNT; i++) {
        const uint64_t key = ow_mix(seed, (uint64_t)i);
        const int32_t first = (int32_t)(ow_mix(key, 0) % MOMENTS), last = first + (int32_t)(ow_mix(key, 1) % 12);
        buffers[i] =
            (ow_lifetime){first * nodes_per_moment, last * nodes_per_moment, i, 64 * (1 + ow_mix(key, 2) % 20)};
        for (int32_t moment = first; moment <= last; moment++) {
            alive[moment] += buffers[i].bytes;
            most_alive = OW_MAX(most_alive, alive[moment]);
        }
    }
    assert_true(ow_place_lifetimes(buffers, COUNT, &total));
    for (const ow_lifetime *a = buffers; a < buffers + COUNT; a++) {
        highest = OW_MAX(highest, a->offset + a->bytes);
        assert_int_equal(a->offset % 64, 0);
        for (const ow_lifetime *b = buffers; b < a; b++)
            assert_true(a->last < b->first || b->last < a->first || a->offset + a->bytes <= b->offset ||
                        b->offset + b->bytes <= a->offset);
    }
    assert_int_equal(total, highest);
    assert_in_range(total, most_alive, most_alive * 3 / 2);
}

static void buffers_alive_together_never_overlap_and_waste_little(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 100; seed++)
        check_random_lifetimes(seed, seed % 2 ? 1 : 13); // with the second, some are long-lived
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_chain_needs_room_for_two),
        cmocka_unit_test(buffers_alive_together_never_overlap_and_waste_little),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
