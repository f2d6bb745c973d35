// Image files against what Pillow makes of them (make_images.py, make_colours.py), and folders of them.
#include "support/test.h"

#include "base/numbers.h"
#include "data/images/caption_variants.h"
#include "data/images/image_set.h"
#include "format/image.h"
#include "os/file.h"
#include "os/folder_tree.h"
#include "os/posix_or_windows.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#define IMAGES SOURCE_FOLDER "/tests/images/files"

enum { MOST_VALUES = 64 * 64 * 3 };

static ow_text fixture(const char *name, const char *ending) {
    char path[1024];
    ow_text file = {0};
    snprintf(path, sizeof path, IMAGES "/%s%s", name, ending);
    assert_ok(ow_read_whole_file(path, OW_MIB, &file.data, &file.length, &test_error));
    return file;
}

static void assert_like_pillow(const ow_image *image, const char *name, int tolerance) {
    char header[32];
    ow_text file = fixture(name, ".ppm");
    const size_t length = (size_t)snprintf(header, sizeof header, "P6\n%d %d\n255\n", image->width, image->height);
    assert_memory_equal(file.data, header, length);
    const uint8_t *expected = (const uint8_t *)file.data + length;
    for (int i = 0; i < image->width * image->height * 3; i++) {
        const int got = image->origin[i / 3 % image->width * image->right + i / 3 / image->width * image->down + i % 3];
        if (abs(got - expected[i]) > tolerance)
            fail_msg("%s: value %d is %d, not %d", name, i, got, expected[i]);
    }
    ow_free(file.data);
}

// Lossy decoders may differ a little between versions.
static void files_decode_as_in_pillow_and_are_refused_when_cut(void **state) {
    ow_names names = {0};
    int count = 0;
    (void)state;
    assert_ok(ow_folder_tree(IMAGES, &names, &test_error));
    for (const char **name = names.items; name < names.items + names.count; name++) {
        if (ow_ends_with(*name, ".ppm"))
            continue;
        ow_text file = fixture(*name, "");
        ow_image_facts facts;
        ow_image image;
        assert_ok(ow_image_examine(file.data, file.length, &facts, &test_error));
        assert_ok(ow_image_decode(file.data, file.length, 255, &image, &test_error));
        assert_true(facts.width == image.width && facts.height == image.height);
        assert_int_equal(facts.animated, ow_starts_with(*name, "animated"));
        assert_like_pillow(&image, *name, ow_ends_with(*name, ".png") ? 0 : 2);
        ow_free(image.memory);
        for (size_t length = 0; length < file.length / (facts.animated ? 3 : 1) * 3 / 4; length += 7)
            assert_refused(ow_image_decode(file.data, length, 255, &image, &test_error), "replace it");
        for (size_t at = 0; at < file.length; at += 11) { // damage may go unnoticed, but must do no harm
            file.data[at] ^= 0x04;
            assert_int_not_equal(ow_image_decode(file.data, file.length, 255, &image, &test_error), OW_FAILED);
            ow_free(image.memory);
            file.data[at] ^= 0x04;
        }
        ow_free(file.data);
        count++;
    }
    assert_int_equal(count, 24);
    ow_names_free(&names);
}

// The files named "plain" need no conversion.
static void colours_become_srgb_in_every_format(void **state) {
    static const char *const names[] = {
        "wide.jpg",
        "wide.png",
        "wide.webp",
        "grey.png",
        "press.jpg",
        "plain_srgb.png",
        "plain_mismatched.jpg",
#ifndef _WIN32 // which does not come with libheif
        "wide.heic",
        "p3.avif",
        "plain_alpha.avif",
        "plain_turned.avif",
#endif
    };
    ow_image image;
    (void)state;
    for (size_t i = 0; i < OW_COUNT(names); i++) {
        char name[64];
        snprintf(name, sizeof name, "../colours/%s", names[i]);
        ow_text file = fixture(name, "");
        assert_ok(ow_image_decode(file.data, file.length, 255, &image, &test_error));
        assert_like_pillow(&image, name, strcmp(names[i], "plain_srgb.png") == 0 ? 0 : 2);
        assert_int_equal(image.converted, !ow_starts_with(names[i], "plain"));
        ow_free(image.memory);
        assert_refused(ow_image_decode(file.data, file.length * 3 / 4, 255, &image, &test_error), "replace it");
        ow_free(file.data);
    }
    ow_text file = fixture("../colours/refused_damaged.jpg", "");
    assert_refused(ow_image_decode(file.data, file.length, 255, &image, &test_error), "colour profile is damaged");
    ow_free(file.data);
    file = fixture("../colours/refused_hdr.avif", "");
    assert_refused(ow_image_decode(file.data, file.length, 255, &image, &test_error),
                   OW_POSIX_OR_WINDOWS("HDR", "libheif"));
    ow_free(file.data);
}

static void fitting_gives_pillows_numbers(void **state) {
    uint8_t rgb[MOST_VALUES];
    ow_image image;
    ow_text file = fixture("turned.png", "");
    (void)state;
    assert_ok(ow_image_decode(file.data, file.length, 255, &image, &test_error));
    const struct {
        const char *name;
        int32_t width, height;
    } sizes[] = {{"shrunk", 8, 8}, {"enlarged", 24, 48}, {"turned.png", 31, 45}};
    for (size_t i = 0; i < OW_COUNT(sizes); i++) {
        assert_ok(ow_image_fit(&image, sizes[i].width, sizes[i].height, rgb, &test_error));
        assert_like_pillow(&(ow_image){sizes[i].width, sizes[i].height, rgb, 3, 3 * sizes[i].width}, sizes[i].name, 0);
    }
    ow_free(image.memory);
    ow_free(file.data);
}

static void written_files_are_clamped_and_rounded(void **state) {
    const float rgb[] = {-1, 1, 0, -3, INFINITY, NAN, 0.5F, -0.5F, 0.999F};
    ow_text png = {0}, jpeg = {0};
    ow_image image;
    (void)state;
    assert_ok(ow_image_encode_png(rgb, 3, 1, &png, &test_error));
    assert_ok(ow_image_decode(png.data, png.length, 0, &image, &test_error));
    assert_memory_equal(image.origin, ((uint8_t[]){0, 255, 128, 0, 255, 0, 191, 64, 255}), 9);
    ow_free(image.memory);
    assert_ok(ow_image_encode_jpeg(rgb + 6, 1, 1, 95, &jpeg, &test_error));
    assert_ok(ow_image_decode(jpeg.data, jpeg.length - 2, 0, &image, &test_error)); // only its end marker is missing
    assert_true(abs(image.origin[0] - 191) < 4 && abs(image.origin[1] - 64) < 4 && image.origin[2] > 251);
    ow_free(image.memory);
    ow_text_free(&png);
    ow_text_free(&jpeg);
}

// ---- Folders ----

static struct {
    test_listener listener;
    ow_image_set *images;
    uint64_t memory;
} opened;

static int close_folder(void **state) {
    (void)state;
    ow_image_set_close(opened.images);
    opened.images = NULL;
    test_listener_free(&opened.listener);
    memset(&opened.listener, 0, sizeof opened.listener);
    return 0;
}

static const char *encoding;
static ow_image_set_options more; // for the next folder alone

static ow_status open_folder(const char *name, const char *caption) {
    const char *path = test_path("%s", name);
    close_folder(NULL);
    test_listen(&opened.listener);
    ow_image_set_options options = more;
    more = (ow_image_set_options){0};
    options.paths = (ow_path_list){&path, 1};
    options.caption = caption;
    options.resolutions[0] = 32;
    options.side = 4;
    options.memory = opened.memory;
    options.threads = 2;
    options.encoding = encoding;
    return ow_image_set_open(&options, &opened.listener.callbacks, &opened.images, &test_error);
}

static const ow_image_entry *at(int32_t index) {
    assert_true(index < ow_image_set_count(opened.images));
    return ow_image_set_at(opened.images, index);
}

// Its left half has one grey, and its right half another.
static void paint(const char *name, int width, int height, float left, float right) {
    ow_text file = {0};
    float *rgb = ow_alloc((size_t)width * (size_t)height * 3, sizeof *rgb);
    for (int i = 0; i < width * height * 3; i++)
        rgb[i] = i / 3 % width < width / 2 ? left : right;
    assert_ok(ow_image_encode_png(rgb, width, height, &file, &test_error));
    test_write_bytes(name, file.data, file.length);
    ow_text_free(&file);
    ow_free(rgb);
}

static void copy(const char *from, const char *to) {
    ow_text file = fixture(from, "");
    test_write_bytes(to, file.data, file.length);
    ow_free(file.data);
}

static void a_folder_is_read_in_order_and_nothing_is_left_out_in_silence(void **state) {
    (void)state;
    copy("turned6.jpg", "Bäume 木 [v2]/b.JPG");
    copy("animated.webp", "Bäume 木 [v2]/a/misnamed.png");
    copy("grey.jpg", "Bäume 木 [v2]/download");
    copy("alpha.png", "Bäume 木 [v2]/out/snapshots/update-000000/sample-1.png");
    test_write("Bäume 木 [v2]/out/oneway-run.json", "{}");
    test_write("Bäume 木 [v2]/b.txt", "a tree");
    test_write("Bäume 木 [v2]/._b.JPG", "resource fork");
    test_write("Bäume 木 [v2]/Thumbs.db", "thumbnails");
    test_write("Bäume 木 [v2]/b.CR2", "the raw file of b.JPG");
    test_write("Bäume 木 [v2]/orphan.txt", "of nothing");
    assert_refused(open_folder("Bäume 木 [v2]", NULL), "a/misnamed.png, download");
    assert_ok(open_folder("Bäume 木 [v2]/", "any"));
    assert_int_equal(ow_image_set_count(opened.images), 3);
    assert_string_equal(at(1)->path, test_path("Bäume 木 [v2]/b.JPG"));
    assert_string_equal(at(1)->caption, "a tree");
    assert_string_equal(at(2)->caption, "any");
    assert_true(at(0)->buckets->width > at(0)->buckets->height && at(1)->buckets->width == at(0)->buckets->height &&
                at(1)->buckets->height == at(0)->buckets->width);
    const char *said = opened.listener.messages.data;
    assert_contains(said, "mask of one (2): b.CR2, orphan.txt");
    assert_contains(said, "first frame is used (1): misnamed.png");
    assert_contains(said, "blurs them (3 of 3)");
    assert_ok(open_folder("Bäume 木 [v2]/b.JPG", NULL));
    assert_int_equal(ow_image_set_count(opened.images), 1);
    test_write("Bäume 木 [v2]/c.jpg", "GIF89a");
    assert_refused(open_folder("Bäume 木 [v2]", "any"), "c.jpg: it is GIF");
    test_write("foreign/x.gif", "GIF89a");
    copy("grey.jpg", "foreign/y.jpg");
    assert_refused(open_folder("foreign", "any"), "convert x.gif");
    test_write("foreign/z.HEIC", "....ftypheic");
    more.by_first_rules = true;
    assert_ok(open_folder("foreign", "any"));
    assert_int_equal(ow_image_set_count(opened.images), 1);
    assert_refused(open_folder("nowhere", "any"), "does not exist");
}

static void folders_names_give_repeats_captions_and_splits(void **state) {
    static const char *const files[] = {"named/12_train station/a.png", "named/2024_trip/b.png", "named/test/c.png",
                                        "named/train/blood-test.png", "named/val/3_x/d.png"};
    (void)state;
    for (size_t i = 0; i < OW_COUNT(files); i++)
        paint(files[i], 8, 8, 0, 0);
    test_write("named/test/left-out.gif", "GIF89a");
    assert_ok(open_folder("named", "any"));
    assert_int_equal(ow_image_set_count(opened.images), 3);
    assert_true(at(0)->repeats == 12 && at(1)->repeats == 1);
    assert_contains(opened.listener.messages.data, "another split (2): test/c.png, val/3_x/d.png");
    more.use = OW_HELD_OUT_IMAGES;
    assert_ok(open_folder("named", NULL));
    assert_true(ow_image_set_count(opened.images) == 1 && at(0)->repeats == 1);
    assert_string_equal(at(0)->caption, "x");
    more.repeats = (const double[]){2};
    assert_ok(open_folder("named/12_train station/", NULL));
    assert_int_equal(at(0)->repeats, 2);
    assert_string_equal(at(0)->caption, "train station");
}

static ow_status open_pairs(void) {
    const char *controls = test_path("pairs/before");
    more.controls = more.elsewhere = (ow_path_list){&controls, 1};
    return open_folder("pairs", "any");
}

static void each_target_has_its_own_control_images(void **state) {
    (void)state;
    paint("pairs/a.png", 8, 8, 0, 0);
    paint("pairs/more/b.png", 8, 8, 0, 0);
    copy("grey.jpg", "pairs/before/a.JPG");
    assert_refused(open_pairs(), "no control image for more/b.png");
    paint("pairs/before/b_0000.png", 8, 16, 0, 0);
    paint("pairs/before/b_0001.png", 8, 8, 0, 0);
    paint("pairs/before/c.png", 8, 8, 0, 0);
    assert_ok(open_pairs());
    assert_true(ow_image_set_count(opened.images) == 2 && at(0)->control_count == 1 && at(1)->control_count == 2);
    const ow_image_entry *control = ow_image_set_at(opened.images, at(1)->first_control);
    assert_string_equal(control->path, test_path("pairs/before/b_0000.png"));
    assert_true(control->buckets->height > control->buckets->width);
    assert_contains(opened.listener.messages.data, "belong to no image (1): c.png");
    paint("pairs/more/a.png", 8, 8, 0, 0);
    assert_refused(open_pairs(), "of both a.png and more/a.png");
}

static void a_caption_takes_the_trigger_and_has_its_tags_shuffled(void **state) {
    static const struct {
        ow_caption_rules rules;
        const char *caption, *variants;
    } cases[] = {
        {{"sks", true}, "two desks", "sks two desks"},
        {{"sks", true}, "a [trigger], [trigger]'s toy", "a sks, sks's toy"},
        {{"sks", true}, "", "sks"},
        {{""}, "a [trigger] dog", "a dog"},
        {{.by_line = true}, "a\n\nb\na", "a, b"},
        {{.orders = 50, .kept_tags = 1}, "k,a, ,b", "k,a, ,b, k, a, b, k, b, a"},
    };
    (void)state;
    for (size_t i = 0; i < OW_COUNT(cases); i++) {
        ow_names variants = {0};
        assert_ok(ow_caption_variants(cases[i].caption, &cases[i].rules, &variants, &test_error));
        ow_names rest = {variants.items + 1, variants.count - 1};
        ow_names_sort(&rest);
        assert_string_equal(ow_names_listed(&variants).text, cases[i].variants);
        ow_names_free(&variants);
    }
}

static void captions_are_utf8_or_in_the_named_encoding(void **state) {
    static const struct {
        const char *bytes;
        size_t size;
        const char *caption, *remark, *encoding;
    } cases[] = {
        {"cat\x92s", 5, "cat’s", "", "cp1252"},
        {"\xef\xbb\xbfone\r\ntwo\r\n", 13, "one\ntwo", "several lines"},
        {"\xff\xfeh\0\xe9\0\r\0\n\0", 10, "hé", "", "UTF-16"},
        {"", 0, "", "is empty (1): a.png"},
    };
    (void)state;
    paint("captions/a.png", 8, 8, 0, 0);
    for (size_t i = 0; i < OW_COUNT(cases); i++) {
        test_write_bytes("captions/a.txt", cases[i].bytes, cases[i].size);
        if (cases[i].encoding)
            assert_refused(open_folder("captions", NULL), "a.txt:1: the text is not UTF-8");
        encoding = cases[i].encoding;
        assert_ok(open_folder("captions", NULL));
        assert_string_equal(at(0)->caption, cases[i].caption);
        assert_contains(opened.listener.messages.data, cases[i].remark);
        encoding = NULL;
    }
}

static void metadata_names_images_within_its_folder(void **state) {
    static const char *const broken[][2] = {
        {"{\"file_name\": \"../outside.png\"}", "metadata.jsonl:1: \"file_name\" is ../outside.png, but there is no"},
        {"{\"file_name\": \"a.png\", \"text\": \"\"}\n{\"text\": \"x\"}", "metadata.jsonl:2: a line must name"},
        {"{\"file_name\": \"a.png\", \"text\": [\"x\"]}", "must be one text"},
        {"{\"file_name\": \"a.png\", \"label\": \"x\"}", "give --caption"},
        {"{\"file_name\": a.png}", "metadata.jsonl:1: broken JSON"},
    };
    (void)state;
    paint("set/outside.png", 8, 8, 0, 0);
    paint("set/train/a.png", 8, 8, 0, 0);
    paint("set/train/m.png", 8, 8, 1, 1);
    paint("set/train/more/b.png", 8, 8, 0, 0);
    paint("set/train/unlisted.png", 8, 8, 0, 0);
    test_write("set/train/metadata.jsonl", "{\"file_name\": \"more\\\\b.png\", \"prompt\": \"second\"}\r\n\r\n"
                                           "{\"file_name\": \"./a.png\", \"text\": \"first\", \"mask\": \"m.png\"}");
    assert_ok(open_folder("set", "loose"));
    assert_int_equal(ow_image_set_count(opened.images), 3);
    assert_string_equal(at(0)->caption, "second");
    assert_true(at(1)->has_mask && !at(0)->has_mask);
    assert_string_equal(at(2)->caption, "loose");
    assert_contains(opened.listener.messages.data, "does not list them (1): train/unlisted.png");
    assert_ok(open_folder("set/train/metadata.jsonl", NULL));
    assert_int_equal(ow_image_set_count(opened.images), 2);
    for (size_t i = 0; i < OW_COUNT(broken); i++) {
        test_write("set/train/metadata.jsonl", broken[i][0]);
        assert_refused(open_folder("set/train", NULL), broken[i][1]);
    }
    test_write("set/train/metadata.csv",
               "file_name,prompt,mask\r\na.png,\"red, round\",\r\nmore/b.png,a|b|c|d|e,m.png\r\n");
    assert_ok(open_folder("set/train/metadata.csv", NULL));
    assert_string_equal(at(0)->caption, "red, round");
    assert_true(at(1)->has_mask && !at(0)->has_mask);
    assert_refused(open_folder("set", NULL), "train/metadata.jsonl is the second");
}

static void a_bucket_keeps_the_area_and_is_its_own_bucket(void **state) {
    static const int sizes[][4] = {
        {100, 100, 32, 32}, {160, 90, 44, 24}, {32, 64, 24, 44}, {300, 2, 256, 4}, {1, 1, 32, 32}};
    (void)state;
    for (size_t i = 0; i < OW_COUNT(sizes); i++) {
        paint("bucket/a.png", sizes[i][0], sizes[i][1], 0, 0);
        paint("bucket/b.png", sizes[i][2], sizes[i][3], -1, 1);
        assert_ok(open_folder("bucket", ""));
        for (int32_t p = 0; p < 2; p++)
            assert_true(at(p)->buckets->width == sizes[i][2] && at(p)->buckets->height == sizes[i][3]);
        float rgb[MOST_VALUES];
        assert_ok(ow_image_entry_read(opened.images, 1, at(1)->buckets[0], rgb, NULL, &test_error));
        for (int v = 0; v < sizes[i][2] * sizes[i][3] * 3; v++)
            assert_true(rgb[v] == (v / 3 % sizes[i][2] < sizes[i][2] / 2 ? -1 : 1));
    }
}

static void a_mask_weighs_pixels_and_keys_follow_content(void **state) {
    float rgb[MOST_VALUES], mask[MOST_VALUES];
    (void)state;
    paint("keys/p.1.png", 32, 32, 0, 1);
    paint("keys/p.2.png", 32, 32, 0, 1);
    assert_ok(open_folder("keys", "x"));
    const ow_image_entry first = *at(0);
    assert_string_equal(first.key, at(1)->key);
    // A stored run resumes only if its images keep their keys.
    assert_string_equal(first.key, "22e7ec029bb2c5932fafae2d4061af5a3894e2c7a12e86e3840e98f79f2517bd");
    assert_ok(ow_image_entry_read(opened.images, 0, at(0)->buckets[0], rgb, mask, &test_error));
    assert_true(mask[0] == 1 && mask[32 * 32 - 1] == 1);
    paint("keys/p.1.png", 32, 32, 1, 0);
    assert_failed(ow_image_entry_read(opened.images, 0, at(0)->buckets[0], rgb, NULL, &test_error),
                  "p.1.png has changed");
    paint("keys/p.2-masklabel.png", 64, 64, -1, 1);
    assert_ok(open_folder("keys", "x"));
    assert_int_equal(ow_image_set_count(opened.images), 2);
    assert_string_not_equal(first.key, at(0)->key);
    assert_string_not_equal(first.key, at(1)->key);
    assert_ok(ow_image_entry_read(opened.images, 1, at(1)->buckets[0], rgb, mask, &test_error));
    assert_true(at(1)->has_mask && mask[0] == 0 && mask[31] == 1 && rgb[31 * 3] == 1 && rgb[0] > 0);
    paint("keys/p.2-masklabel.png", 64, 32, -1, 1);
    assert_refused(open_folder("keys", "x"), "p.2-masklabel.png is 64 x 32");
    paint("keys/p.2-masklabel.png", 32, 32, -1, -1);
    assert_refused(open_folder("keys", "x"), "all black");
}

// Only its header is that large.
static void write_large(uint32_t width, uint32_t height) {
    enum { TYPE = 12, WIDTH = 16, HEIGHT = 20, CHECKSUM = 29 };
    ow_text file = fixture("alpha.png", "");
    uint8_t *bytes = (uint8_t *)file.data;
    for (int i = 0; i < 4; i++) {
        bytes[WIDTH + i] = (uint8_t)(width >> (24 - 8 * i));
        bytes[HEIGHT + i] = (uint8_t)(height >> (24 - 8 * i));
    }
    for (int i = 0; i < 4; i++)
        bytes[CHECKSUM + i] = (uint8_t)(crc32(0, bytes + TYPE, CHECKSUM - TYPE) >> (24 - 8 * i));
    test_write_bytes("large/a.png", bytes, file.length);
    ow_free(file.data);
}

static void size_is_judged_before_decoding(void **state) {
    (void)state;
    write_large(20000, 20000);
    assert_refused(open_folder("large", "x"), "a.png: it has 20000 x 20000 pixels");
    write_large(8660, 5774);
    opened.memory = 128 * OW_MIB;
    assert_refused(open_folder("large", "x"), "a.png: reading it takes --memory 2");
    paint("large/a.png", 64, 64, 0, 0);
    assert_ok(open_folder("large", "x"));
    opened.memory = ow_image_minimum_memory(opened.images);
    assert_ok(open_folder("large", "x"));
    opened.memory--;
    assert_refused(open_folder("large", "x"), "raise the cap");
    opened.memory = 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(files_decode_as_in_pillow_and_are_refused_when_cut),
        cmocka_unit_test(colours_become_srgb_in_every_format),
        cmocka_unit_test(fitting_gives_pillows_numbers),
        cmocka_unit_test(written_files_are_clamped_and_rounded),
        cmocka_unit_test(a_folder_is_read_in_order_and_nothing_is_left_out_in_silence),
        cmocka_unit_test(folders_names_give_repeats_captions_and_splits),
        cmocka_unit_test(each_target_has_its_own_control_images),
        cmocka_unit_test(a_caption_takes_the_trigger_and_has_its_tags_shuffled),
        cmocka_unit_test(captions_are_utf8_or_in_the_named_encoding),
        cmocka_unit_test(metadata_names_images_within_its_folder),
        cmocka_unit_test(a_bucket_keeps_the_area_and_is_its_own_bucket),
        cmocka_unit_test(a_mask_weighs_pixels_and_keys_follow_content),
        cmocka_unit_test(size_is_judged_before_decoding),
    };
    return cmocka_run_group_tests(tests, NULL, close_folder);
}
