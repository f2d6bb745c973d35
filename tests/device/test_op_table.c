// The operation table itself: `ref` keeps the invariants, planted faults are found, and no option goes untried.
#include "support/test.h"

#include "base/numbers.h"
#include "op/index.h"
#include "support/op_check.h"

static ow_executor *ref;

static int open_ref(void **state) {
    (void)state;
    return ow_ref_executor_open(&ref, &test_error) != OW_OK;
}

static int close_ref(void **state) {
    (void)state;
    ref->close(ref);
    return 0;
}

static void the_reference_keeps_the_invariants(void **state) {
    (void)state;
    op_subject subject = {{ref, ref, ref}, .slices_round = true};
    int cases = 0;
    for (int kind = 0; kind < OW_OP_COUNT; kind++)
        assert_int_equal(op_check_kind((ow_op_kind)kind, true, &subject, 1, &cases), 0);
}

// `ref` with a mistake in its linear operation. A fault runs the operation itself.
typedef void fault(ow_op op, void *workspace);
static fault *planted;

static void run_with_fault(const ow_executor *self, const ow_op *op, void *workspace) {
    (void)self;
    if (op->operand[OW_LINEAR_Y].rows > 0)
        planted(*op, workspace);
}

static void loses_a_term(ow_op op, void *workspace) {
    op.operand[OW_LINEAR_X].cols--;
    ref->run(ref, &op, workspace);
}

static void skips_a_row(ow_op op, void *workspace) {
    op.operand[OW_LINEAR_Y].rows--;
    ref->run(ref, &op, workspace);
}

static void trusts_the_workspace(ow_op op, void *workspace) {
    op.attributes.scale += 0 * *(const float *)workspace;
    ref->run(ref, &op, workspace);
}

static void changes_an_input(ow_op op, void *workspace) {
    ref->run(ref, &op, workspace);
    *(float *)op.operand[OW_LINEAR_X].data = 0;
}

static void depends_on_the_address(ow_op op, void *workspace) {
    op.attributes.scale *= (uintptr_t)op.operand[OW_LINEAR_W].data % 2 ? 1.0000002F : 1;
    ref->run(ref, &op, workspace);
}

static void depends_on_the_slice(ow_op op, void *workspace) {
    op.attributes.scale *= op.first_row > 0 ? 1.0000002F : 1;
    ref->run(ref, &op, workspace);
}

// Returns how many cases fail, each of which must do so with `message`.
static int count_failures(fault *mistake, const char *message) {
    ow_executor faulty = {"faulty", .workspace_bytes = ref->workspace_bytes, .run = run_with_fault};
    op_subject subject = {{&faulty, &faulty, &faulty}};
    int failures = 0;
    op_case c;
    planted = mistake;
    for (int index = 0; op_case_make(OW_OP_LINEAR, index, true, &c); index++) {
        if (op_check_case(&c, &subject, 1, &test_error) != OW_OK) {
            assert_contains(test_error.message, message);
            failures++;
        }
        op_case_free(&c);
    }
    return failures;
}

static void planted_faults_are_found(void **state) {
    (void)state;
    const int cases_with_rows = count_failures(skips_a_row, "nan");
    assert_true(cases_with_rows > 100);
    assert_int_equal(count_failures(trusts_the_workspace, "nan"), cases_with_rows);
    assert_int_equal(count_failures(changes_an_input, "of operand 1"), cases_with_rows);
    assert_true(count_failures(loses_a_term, "the reference is") > cases_with_rows * 9 / 10);
    assert_true(count_failures(depends_on_the_address, "padded): output 0") > cases_with_rows / 2);
    assert_true(count_failures(depends_on_the_slice, "slices of one cell") > 20);
}

static void overruns_a_row(ow_op op, void *workspace) {
    const ow_tensor *y = &op.operand[OW_LINEAR_Y];
    ref->run(ref, &op, workspace);
    ((float *)ow_row(y, y->rows - 1))[y->cols] += 0;
}

static void overruns_the_workspace(ow_op op, void *workspace) {
    ref->run(ref, &op, workspace);
    ((char *)workspace)[ref->workspace_bytes(ref, &op, NULL)] = 0;
}

static void planted_overruns_are_found(void **state) {
    (void)state;
#ifdef __SANITIZE_ADDRESS__
    skip(); // the sanitizer would end the program before the guards are read
#endif
    assert_true(count_failures(overruns_a_row, "wrote outside its outputs") > 100);
    assert_true(count_failures(overruns_the_workspace, "wrote past its workspace") > 100);
}

static void every_option_is_tried(void **state) {
    (void)state;
    static const struct {
        uint32_t optional, adds; // as op/op.h marks them with "?" and "+"
    } options[OW_OP_COUNT] = {
        [OW_OP_EMBED_BACK] = {0, 1},
        [OW_OP_RMSNORM_BACK] = {3, 3},
        [OW_OP_LINEAR] = {15U << OW_LINEAR_U, 0},
        [OW_OP_LINEAR_BACK] = {3U << OW_LINEAR_BACK_DU, 1},
        [OW_OP_WEIGHT_GRAD] = {0, 1},
        [OW_OP_BIAS_GRAD] = {0, 1},
        [OW_OP_GLU] = {1U << OW_GLU_UP, 0},
        [OW_OP_GLU_BACK] = {1U << OW_GLU_BACK_DUP | 1U << OW_GLU_BACK_UP, 0},
        [OW_OP_SINK_GRAD] = {0, 1},
        [OW_OP_ATTENTION] = {1U << OW_ATTN_BLOCKS, 0},
        [OW_OP_ATTENTION_BACK] = {1U << OW_ATTN_BACK_BLOCKS, 3U << OW_ATTN_BACK_DK},
        [OW_OP_CONVOLVE] = {1U << OW_CONVOLVE_AFTER | 1U << OW_CONVOLVE_BEFORE, 0},
        [OW_OP_CONVOLVE_BACK] = {7 | 3U << OW_CONVOLVE_BACK_BEFORE, 3},
        [OW_OP_DELTA] = {1U << OW_DELTA_AFTER | 1U << OW_DELTA_BEFORE, 0},
        [OW_OP_DELTA_BACK] = {3U << OW_DELTA_BACK_DA_LOG | 3U << OW_DELTA_BACK_BEFORE, 1U << OW_DELTA_BACK_DA_LOG},
        [OW_OP_ROUTE] = {1U << OW_ROUTE_CHOICES | 3U << OW_ROUTE_SCALES, 0},
        [OW_OP_ROUTE_BACK] = {1U << OW_ROUTE_BACK_DSCALES | 3U << OW_ROUTE_BACK_SCALES, 1U << OW_ROUTE_BACK_DSCALES},
        [OW_OP_COMBINE] = {0, 1},
        [OW_OP_COLUMNS] = {0, 1},
        [OW_OP_REPEAT] = {0, 1},
        [OW_OP_SELECT_BACK] = {0, 1},
        [OW_OP_JOIN] = {3U << OW_JOIN_CONTEXT, 0},
        [OW_OP_MODULATE] = {1U << OW_MODULATE_RESIDUAL, 1},
        [OW_OP_DROPOUT] = {0, 1},
        [OW_OP_SCALE_ROWS] = {7U << OW_FACTORS, 1},
        [OW_OP_ROW_DOT] = {0, 1},
        [OW_OP_HEAD] = {3U << OW_HEAD_DX | 3U << OW_HEAD_U, 0},
        [OW_OP_HEAD_GRAD] = {3U | 3U << OW_HEAD_GRAD_U, 3},
        [OW_OP_SUM_SQUARES] = {0, 1},
        [OW_OP_STEP] = {3U << OW_STEP_M, 0},
        [OW_OP_SAMPLE] = {1U << OW_SAMPLE_SUPPRESSED, 0},
    };
    for (int kind = 0; kind < OW_OP_COUNT; kind++) {
        const ow_op_signature *signature = ow_op_signature_of((ow_op_kind)kind);
        uint32_t present = 0, absent = 0, added = 0, overwritten = 0;
        bool in_place = false, cut = false;
        op_case c;
        for (int index = 0; op_case_make((ow_op_kind)kind, index, true, &c); index++) {
            for (int i = 0; i < signature->operands; i++) {
                *(c.op.operand[i].cols ? &present : &absent) |= 1U << i;
                *(ow_op_adds(&c.op, i) ? &added : &overwritten) |= c.op.operand[i].rows ? 1U << i : 0;
            }
            in_place |= c.in_place;
            cut |= c.op.total_rows > 2 * OW_CELL_ROWS;
            op_case_free(&c);
        }
        assert_int_equal(present, (1U << signature->operands) - 1);
        assert_int_equal(overwritten, present);
        assert_int_equal(absent, options[kind].optional);
        assert_int_equal(added, options[kind].adds);
        assert_int_equal(in_place, signature->in_place[0].input != 0);
        assert_int_equal(cut, signature->sliced != 0);
    }
}

// The sums of the places that torch.topk gave on a CPU, and of their squares. Every device shares this selection.
static void ties_are_decided_as_in_torch(void **state) {
    (void)state;
    static const struct {
        int32_t count, wanted, finished, sum, squares;
    } cases[] = {{11, 4, 9, 15, 71}, {43, 8, 12, 48, 412}, {200, 3, 150, 42, 830}, {700, 128, 140, 9074, 868680}};
    for (size_t i = 0; i < OW_COUNT(cases); i++) {
        ow_candidate all[700];
        for (int32_t block = 0; block < cases[i].count; block++)
            all[block] =
                (ow_candidate){block < cases[i].finished ? (float)OW_MAX(block * 7 % 11 - 6, 0) : -INFINITY, block};
        ow_select_best(all, cases[i].count, cases[i].wanted);
        int32_t sum = 0, squares = 0;
        for (int32_t place = 0; place < cases[i].wanted; place++) {
            sum += all[place].block;
            squares += all[place].block * all[place].block;
        }
        assert_int_equal(sum, cases[i].sum);
        assert_int_equal(squares, cases[i].squares);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_reference_keeps_the_invariants), cmocka_unit_test(planted_faults_are_found),
        cmocka_unit_test(planted_overruns_are_found),         cmocka_unit_test(every_option_is_tried),
        cmocka_unit_test(ties_are_decided_as_in_torch),
    };
    return cmocka_run_group_tests(tests, open_ref, close_ref);
}
