// Training on pictures, and drawing them.
#include "base/numbers.h"
#include "support/forced_run.h"
#include "support/pipeline_golden.h"
#include "support/test.h"

static const char *const pipelines[] = {"qwen_image", "flux2_klein"};

static void every_stage_matches_diffusers_on_every_schedule(void **state) {
    (void)state;
    for (size_t i = 0; i < OW_COUNT(pipelines); i++) {
        const uint64_t planned = pipeline_golden_check(pipelines[i], "attention=flash", NULL);
        assert_int_equal(pipeline_golden_check(pipelines[i], "attention=flash", &by_block), planned);
        assert_int_equal(pipeline_golden_check(pipelines[i], "attention=flash threads=2", &finest_overlapped), planned);
    }
    pipeline_golden_check(pipelines[0], "attention=math", NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_stage_matches_diffusers_on_every_schedule),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
