// What the operation table cannot show of flash attention: that records and decoded rows stay apart, how many blocks
// fit a multiprocessor, and where its head sizes end.
#include "support/test.h"

#include "device/cuda.h"
#include "device/cuda/state.h"
#include "os/library.h"
#include "simulator/counters.h"
#include "support/op_device.h"

#include <math.h>

// In every pack of the table that has it, this segment has rows and no children.
enum { SPOILED = 2, MARGIN_BYTES = 512 };

static op_subject subject;

static int open_device(void **state) {
    (void)state;
    ow_device *device;
    assert_ok(ow_cuda_device_open(0, &device, &test_error));
    assert_ok(op_subject_open_device(device, &subject, &test_error));
    return 0;
}

static int close_device(void **state) {
    (void)state;
    if (!subject.device)
        return 0;
    op_subject_close_device(&subject);
    subject.device->close(subject.device);
    return 0;
}

// Runs a copy of the case whose operands lie in one block, as the subject needs.
static ow_op run_copy(op_case *c) {
    ow_op op = c->op;
    size_t values = 0;
    for (int i = 0; i < OW_MAX_OPERANDS; i++)
        values += (size_t)op.operand[i].rows * (size_t)op.operand[i].cols;
    char *next = (char *)op_alloc(c, values * sizeof(float) + 2 * (size_t)MARGIN_BYTES, 1) + MARGIN_BYTES;
    for (int i = 0; i < ow_op_signature_of(op.kind)->operands; i++) {
        ow_tensor *tensor = &op.operand[i];
        tensor->stride = tensor->cols * (int64_t)sizeof(float);
        if (tensor->data)
            memcpy(next, tensor->data, (size_t)(tensor->rows * tensor->stride));
        tensor->data = next;
        next += tensor->rows * tensor->stride;
    }
    const ow_executor *executor = subject.executors[0];
    executor->workspace_bytes(executor, &op, &c->bounds);
    executor->run(executor, &op, NULL);
    return op;
}

static void spoil(op_case *c) {
    const ow_op_signature *signature = ow_op_signature_of(c->op.kind);
    const ow_segment *segment = &c->pack.segments[SPOILED];
    for (int i = signature->outputs; i < signature->operands; i++) {
        const ow_tensor *tensor = &c->op.operand[i];
        const bool of_keys = i >= signature->operands - 2; // K and V come last
        memset(ow_row(tensor, of_keys ? segment->first_key : segment->first_row), 0xff,
               (size_t)((of_keys ? segment->keys : segment->rows) * tensor->stride));
    }
}

static bool is_ancestor(const ow_pack *pack, int32_t index) {
    int32_t ancestor = pack->segments[SPOILED].parent;
    while (ancestor > index)
        ancestor = pack->segments[ancestor].parent;
    return ancestor == index;
}

static void check_isolation(op_case *c) {
    const ow_op clean = run_copy(c);
    spoil(c);
    const ow_op spoiled = run_copy(c);
    for (int i = 0; i < ow_op_signature_of(c->op.kind)->outputs; i++) {
        const bool sums_descendants = c->op.kind == OW_OP_ATTENTION_BACK && i != OW_ATTN_BACK_DQ;
        for (int32_t s = 0; s < c->pack.segment_count; s++) {
            const ow_segment *segment = &c->pack.segments[s];
            const float *values = ow_row(&spoiled.operand[i], segment->first_row);
            if (s == SPOILED)
                assert_true(isnan(values[0]));
            else if (!sums_descendants || !is_ancestor(&c->pack, s))
                assert_memory_equal(values, ow_row(&clean.operand[i], segment->first_row),
                                    (size_t)(segment->rows * clean.operand[i].stride));
        }
    }
}

static void a_nan_stays_in_its_record(void **state) {
    (void)state;
    for (ow_op_kind kind = OW_OP_ATTENTION; kind <= OW_OP_ATTENTION_BACK; kind++) {
        int checked = 0;
        op_case c;
        for (int index = 0; op_case_make(kind, index, true, &c); index++) {
            if (c.op.attributes.attention.backend == OW_ATTENTION_FLASH && c.pack.segment_count > SPOILED &&
                !op_is_tile(&c) && !subject.device->refusal(subject.device, &c.op)) {
                check_isolation(&c);
                checked++;
            }
            op_case_free(&c);
        }
        assert_true(checked > 0);
    }
}

static bool runs_flash(const op_case *c) {
    return c->op.attributes.attention.backend == OW_ATTENTION_FLASH && !subject.device->refusal(subject.device, &c->op);
}

// A card with many multiprocessors gives each split of a lone row a block. Returns whether it did.
static bool check_row_alone(op_case *c, const ow_op *whole, int32_t index, int32_t row) {
    const ow_pack pack = c->pack;
    const ow_op op = c->op;
    ow_segment *segments = op_alloc(c, (size_t)index + 1, sizeof *segments);
    for (int32_t s = 0; s <= index; s++) {
        segments[s] = pack.segments[s];
        segments[s].first_row = 0;
        segments[s].rows = s == index;
    }
    segments[index].keys -= pack.segments[index].rows - 1 - row;
    row += pack.segments[index].first_row;
    c->pack = (ow_pack){1, index + 1, .segments = segments};
    c->op.operand[OW_ATTN_Q].data = ow_row(&op.operand[OW_ATTN_Q], row);
    for (int i = OW_ATTN_O; i <= OW_ATTN_Q; i++)
        c->op.operand[i].rows = 1;
    if (op.operand[OW_ATTN_BLOCKS].cols) {
        c->op.operand[OW_ATTN_BLOCKS].data = ow_row(&op.operand[OW_ATTN_BLOCKS], row);
        c->op.operand[OW_ATTN_BLOCKS].rows = 1;
    }
    ow_cuda_card *card = &((ow_cuda *)subject.device)->card;
    const int processors = card->processors;
    card->processors = 132;
    subject.device->tally.launches = 0;
    const ow_op alone = run_copy(c);
    card->processors = processors;
    for (int i = OW_ATTN_O; i <= OW_ATTN_LSE; i++)
        assert_memory_equal(alone.operand[i].data, ow_row(&whole->operand[i], row), (size_t)alone.operand[i].stride);
    c->pack = pack;
    c->op = op;
    const uint64_t passes = subject.device->tally.launches - (op.attributes.precision == OW_PRECISION_F32); // staging
    assert_in_range(passes, 1, 2);
    return passes == 2;
}

static void a_decoded_row_depends_on_no_others(void **state) {
    (void)state;
    int split = 0;
    op_case c;
    for (int index = 0; op_case_make(OW_OP_ATTENTION, index, false, &c); index++) {
        if (c.op.attributes.decodes && runs_flash(&c)) {
            const ow_op whole = run_copy(&c);
            for (int32_t s = 0; s < c.pack.segment_count; s++)
                for (int32_t row = c.pack.segments[s].rows - 1; row >= 0; row -= 43)
                    split += check_row_alone(&c, &whole, s, row);
        }
        op_case_free(&c);
    }
    assert_true(split > 0);
}

// A multiprocessor of sm_86, 89 or 120 has 100 KiB, of which the driver takes one for each block; and 65,536 registers,
// of which a thread has at most 256. The backward of the largest heads has more residents than would fit.
static void two_blocks_fit_a_geforce_multiprocessor(void **state) {
    (void)state;
    sim_counters *(*get)(void) = NULL;
    if (ow_library_load("libcuda.so.1", &(ow_symbol){"sim_get_counters", (void *)&get}, 1, &test_error) != OW_OK ||
        subject.device->fastest_float != OW_PRECISION_BF16)
        skip();
    get()->most_threads = get()->most_shared_bytes = 0;
    for (int32_t size = 64; size <= 256; size *= 2) {
        for (int pass = 0; pass < (size < 256 ? 3 : 2); pass++) {
            op_case c;
            int index = 0;
            for (;
                 op_case_make(pass == 2 ? OW_OP_ATTENTION_BACK : OW_OP_ATTENTION, index, true, &c) && c.pack.rows != 1;
                 index++)
                op_case_free(&c);
            c.op.attributes =
                (ow_attributes){1, OW_PRECISION_BF16, .decodes = pass == 1, .attention = {OW_ATTENTION_FLASH, size}};
            for (ow_tensor *tensor = c.op.operand; tensor < c.op.operand + OW_MAX_OPERANDS; tensor++)
                if (tensor->cols > 1) // it has one head
                    *tensor = op_random_tensor(&c, 1, size, OW_F32, 1);
            run_copy(&c);
            op_case_free(&c);
        }
    }
    assert_in_range(2 * (get()->most_shared_bytes + 1024), 64 << 10, 100 << 10);
    assert_in_range(2 * get()->most_threads * 256, 1, 65536);
}

static void larger_heads_are_refused(void **state) {
    (void)state;
    const ow_op op = {OW_OP_ATTENTION, .attributes = {.attention = {OW_ATTENTION_FLASH, .head_size = 257}}};
    const char *refusal = subject.device->refusal(subject.device, &op);
    assert_non_null(refusal);
    assert_contains(refusal, "256");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_nan_stays_in_its_record), cmocka_unit_test(a_decoded_row_depends_on_no_others),
        cmocka_unit_test(two_blocks_fit_a_geforce_multiprocessor), cmocka_unit_test(larger_heads_are_refused)};
    return cmocka_run_group_tests(tests, open_device, close_device);
}
