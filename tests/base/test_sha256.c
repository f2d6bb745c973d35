#include "base/sha256.h"

#include "support/test.h"

static void assert_digest(const ow_sha256 *hash, const char *expected) {
    char digits[OW_SHA256_DIGITS + 1];
    ow_sha256_hex(hash, digits);
    assert_string_equal(digits, expected);
}

static void matches_the_standard(void **state) {
    (void)state;
    ow_sha256 hash = ow_sha256_start();
    assert_digest(&hash, "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855");
    ow_sha256_add(&hash, "abc", 3);
    assert_digest(&hash, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

// The expected digest of all the digests is from Python's hashlib.
static void pads_every_length_and_joins_pieces(void **state) {
    (void)state;
    uint8_t bytes[200];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (uint8_t)(i * 7 % 251);
    ow_sha256 all = ow_sha256_start();
    for (size_t length = 0; length <= sizeof bytes; length++) {
        ow_sha256 one = ow_sha256_start();
        ow_sha256_add(&one, bytes, length / 3);
        ow_sha256_add(&one, bytes + length / 3, length - length / 3);
        char digits[OW_SHA256_DIGITS + 1];
        ow_sha256_hex(&one, digits);
        ow_sha256_add(&all, digits, OW_SHA256_DIGITS);
    }
    assert_digest(&all, "d5cd984e83ae0fa1800151a17ea3645dd14a3615a69871c8f3227884ab1c8541");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matches_the_standard),
        cmocka_unit_test(pads_every_length_and_joins_pieces),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
