// That a LoRA learns a concept, judged by its images. The pipeline (tests/pipelines/make_shapes.py) draws four shapes
// in four colours, and has never seen a cross. It is shown twenty, under the word "sks".
#include "diffusion/generated.h"
#include "support/training.h"

#define MODEL SOURCE_FOLDER "/tests/pipelines/shapes"
#define RECIPE "resolution=16 batch-size=4 lr=0.005 schedule=linear timestep-shift=2.5 "

enum { BOX = 12, PLACES = 9, CENTRE = 4, IMAGES = 20, SAMPLES = 12 };

typedef enum { SQUARE, TRIANGLE, FRAME, BAR, CROSS, SHAPE_COUNT } shape;

static const char *const shape_words[] = {"square", "triangle", "frame", "bar", "sks"};

static const struct {
    const char *word;
    bool lit[3];
} colours[] = {{"red", {1, 0, 0}}, {"green", {0, 1, 0}}, {"blue", {0, 0, 1}}, {"yellow", {1, 1, 0}}};

enum { COLOURS = OW_COUNT(colours) };

typedef struct {
    shape shape;
    int colour;
} subject;

static bool covers(shape kind, int x, int y) {
    const bool across = y >= 4 && y < 8, upright = x >= 4 && x < 8, inner = x >= 2 && x < 10 && y >= 2 && y < 10;
    const bool covered[] = {true, x <= y, !inner, across, across || upright};
    return x >= 0 && x < BOX && y >= 0 && y < BOX && covered[kind];
}

static bool is_lit(subject what, int place, int value) {
    return covers(what.shape, value / 3 % SIDE - place % 3 * 2, value / 3 / SIDE - place / 3 * 2) &&
           colours[what.colour].lit[value % 3];
}

static const char *caption_of(subject what) {
    static char caption[32];
    snprintf(caption, sizeof caption, "a %s %s", colours[what.colour].word, shape_words[what.shape]);
    return caption;
}

static void write_image(const char *folder, int number, subject what, int place, float brightness) {
    float rgb[VALUES];
    for (int i = 0; i < VALUES; i++)
        rgb[i] = is_lit(what, place, i) ? brightness : -1;
    char name[64];
    ow_text bytes = {0};
    assert_ok(ow_image_encode_png(rgb, SIDE, SIDE, &bytes, &test_error));
    snprintf(name, sizeof name, "%s/%d.png", folder, number);
    test_write_bytes(name, bytes.data, bytes.length);
    snprintf(name, sizeof name, "%s/%d.txt", folder, number);
    test_write(name, caption_of(what));
    ow_text_free(&bytes);
}

static int write_images(void **state) {
    (void)state;
    for (int i = 0; i < IMAGES; i++) {
        const int round = i / COLOURS;
        write_image("crosses", i, (subject){CROSS, i % COLOURS}, CENTRE, 1 - 0.08F * (float)round);
    }
    for (int i = 0; i < 2 * CROSS * COLOURS; i++)
        write_image("others", i, (subject){(shape)(i / COLOURS % CROSS), i % COLOURS}, i % PLACES, 1);
    return 0;
}

// Of all shapes, colours and places, the nearest.
static subject recognize(const picture *image) {
    subject best = {0};
    int least = INT32_MAX;
    for (int i = 0; i < SHAPE_COUNT * COLOURS * PLACES; i++) {
        const subject candidate = {(shape)(i / PLACES / COLOURS), i / PLACES % COLOURS};
        int distance = 0;
        for (int value = 0; value < VALUES; value++)
            distance += abs(image->rgb[value] - 255 * is_lit(candidate, i % PLACES, value));
        best = distance < least ? candidate : best;
        least = OW_MIN(least, distance);
    }
    return best;
}

// Of SAMPLES images, those that show what was asked for: a cross, or else each old shape in turn.
static int count_right(const char *adapter, bool crosses) {
    int right = 0;
    for (int i = 0; i < SAMPLES; i++) {
        const subject asked = {crosses ? CROSS : (shape)(i % CROSS), (i + i / CROSS) % COLOURS};
        const picture image = generate(caption_of(asked), "model=" MODEL " denoising-steps=6 seed=%d %s%s", i,
                                       adapter ? "adapter=" : "", adapter ? adapter : "");
        const subject drawn = recognize(&image);
        right += drawn.shape == asked.shape && drawn.colour == asked.colour;
    }
    print_message("%d of %d %s\n", right, SAMPLES, crosses ? "crosses" : "old shapes");
    return right;
}

static void the_model_knows_its_shapes_and_no_cross(void **state) {
    (void)state;
    assert_in_range(count_right(NULL, false), SAMPLES - 1, SAMPLES);
    assert_in_range(count_right(NULL, true), 0, 1);
}

static void the_concept_appears_and_takes_over_other_prompts(void **state) {
    (void)state;
    training t = {MODEL, test_path("crosses"), test_path("plain"), RECIPE "steps=120"};
    assert_ok(training_run(&t, ""));
    assert_in_range(count_right(t.output, true), SAMPLES - 1, SAMPLES);
    assert_in_range(count_right(t.output, false), 0, SAMPLES - 4);
}

static void regularisation_keeps_the_old_prompts(void **state) {
    (void)state;
    char words[1024];
    snprintf(words, sizeof words, "reg-data=%s", test_path("others"));
    training t = {MODEL, test_path("crosses"), test_path("regularised"), RECIPE "steps=300"};
    assert_ok(training_run(&t, words));
    assert_in_range(count_right(t.output, true), SAMPLES - 2, SAMPLES);
    assert_in_range(count_right(t.output, false), SAMPLES - 2, SAMPLES);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_model_knows_its_shapes_and_no_cross),
        cmocka_unit_test(the_concept_appears_and_takes_over_other_prompts),
        cmocka_unit_test(regularisation_keeps_the_old_prompts),
    };
    return cmocka_run_group_tests(tests, write_images, NULL);
}
